//! Writes a split in one transaction.

use std::sync::Arc;

use async_trait::async_trait;
use drover_common::Result;
use drover_common::work::{Attempt, Receipt, Step};
use drover_connector_api::convert::dirty_row;
use drover_connector_api::{Batch, Gate, Prepared, Rejects, SinkSession, WriteRequest, Writer};

use super::commits::{self, Commit, Repeat};
use super::table::{Insertion, TargetColumns};
use super::{Shared, insert, steps};
use crate::oracle::connection::Connection;

/// A connection's place, a table, and its listed columns.
type TargetName = (usize, String, Option<Vec<String>>);

pub struct Session {
    sink: Arc<Shared>,
    /// That of the last split.
    known: Option<(TargetName, TargetColumns)>,
}

impl Session {
    pub fn new(sink: Arc<Shared>) -> Self {
        Self { sink, known: None }
    }

    async fn insertion(
        &mut self,
        connection: &mut Connection,
        name: TargetName,
        request: &WriteRequest<'_>,
    ) -> Result<Insertion> {
        let columns = match self.known.take().filter(|(last, _)| *last == name) {
            Some((_, columns)) => columns,
            None => TargetColumns::read(connection, &name.1, name.2.as_deref(), &self.sink.mode).await?,
        };
        Insertion::new(&self.sink, &self.known.insert((name, columns)).1, &request.layout.schema)
    }
}

#[async_trait]
impl SinkSession for Session {
    async fn begin<'a>(&'a mut self, request: WriteRequest<'a>) -> Result<Box<dyn Writer + 'a>> {
        let (table, columns) = self.sink.keys.target_for(request.split)?;
        let mut connection = commits::connect(&self.sink.servers, table.connection, request.attempt).await?;
        let insertion = self.insertion(&mut connection, (table.connection, table.name, columns.value), &request).await;
        let insertion = Arc::new(insertion.map_err(|error| error.context(&table.place))?);
        let repeat = if self.sink.mode.merges_rows() { Repeat::Always } else { Repeat::Never };
        let is_recorded = commits::record(&connection, request.attempt).await?;
        let receipt = Commit { is_recorded, ..Commit::new(table.connection, repeat) }.receipt()?;
        Ok(Box::new(SplitWriter { connection, insertion, receipt, rows: 0 }))
    }

    async fn step(&mut self, attempt: &Attempt, step: &Step, _: &[Receipt], gate: &mut dyn Gate) -> Result<()> {
        self.known = None;
        steps::run(&self.sink, attempt, step, gate).await
    }
}

/// The driver rolls its transaction back when the connection is dropped.
struct SplitWriter {
    connection: Connection,
    insertion: Arc<Insertion>,
    receipt: Receipt,
    rows: u64,
}

#[async_trait]
impl Writer for SplitWriter {
    fn native(&self) -> Option<&'static str> {
        None
    }

    fn receipt_in_advance(&self) -> Option<Receipt> {
        None
    }

    async fn write(&mut self, batch: Batch, rejects: &mut Rejects) -> Result<()> {
        let batch = batch.into_arrow()?;
        let (insertion, rows) = (self.insertion.clone(), batch.clone());
        let inserted = self.connection.call(move |oracle| Ok(insert::insert(oracle, &insertion, &rows))).await??;
        self.rows += inserted.written;
        rejects.tally("empty values written as NULL", inserted.emptied);
        inserted.faults.reject(&batch, rejects)?;
        inserted.refused.into_iter().try_for_each(|(row, reason)| rejects.add(dirty_row(&batch, row, None, reason)))
    }

    async fn prepare(&mut self, _: &mut Rejects) -> Result<Prepared> {
        commits::check_constraints(&self.connection).await?;
        Ok(Prepared { receipt: self.receipt.clone(), rows: self.rows })
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.connection.commit().await
    }
}
