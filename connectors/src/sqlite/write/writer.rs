//! Writes a split in one transaction.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use drover_common::work::{Attempt, Receipt, Step};
use drover_common::{Error, Result};
use drover_connector_api::{Batch, Gate, Prepared, Rejects, SinkSession, WriteRequest, Writer};

use super::cells::Conversion;
use super::commits::{Commit, Transaction};
use super::table::{self, Insertion};
use super::{Shared, insert, steps};
use crate::sqlite::connection::Purpose;
use crate::sqlite::read::{Depth, File};
use crate::sqlite::values::{NATIVE, WITH_ORIGINALS};

pub struct Session(pub Arc<Shared>);

#[async_trait]
impl SinkSession for Session {
    async fn begin<'a>(&'a mut self, request: WriteRequest<'a>) -> Result<Box<dyn Writer + 'a>> {
        let (sink, connection) = (&self.0, self.0.keys.target_for(request.split)?.0.connection);
        let mut file = File::open(&sink.keys.connections[connection].value, Purpose::Write, Depth::Sample).await?;
        let transaction = Transaction::begin(&file.connection, request.attempt).await?;
        // From here to the commit, a lock is only wanted for emptying the cache early. The split's own reader may be
        // in the way of that, and the cache then grows.
        file.connection.call(|sqlite| Ok(sqlite.busy_timeout(Duration::ZERO)?)).await?;
        let insertion = insertion(sink, &mut file, &request).await?;
        let native = native(&request);
        Ok(Box::new(SplitWriter { sink: sink.clone(), connection, file, transaction, insertion, native, rows: 0 }))
    }

    async fn step(&mut self, attempt: &Attempt, step: &Step, _: &[Receipt], gate: &mut dyn Gate) -> Result<()> {
        steps::run(&self.0.keys, attempt, step, gate).await
    }
}

fn native(request: &WriteRequest<'_>) -> Option<&'static str> {
    [NATIVE, WITH_ORIGINALS].into_iter().find(|name| request.layout.native.contains(name))
}

async fn insertion(sink: &Shared, file: &mut File, request: &WriteRequest<'_>) -> Result<Arc<Insertion>> {
    let (target, columns) = sink.keys.target_for(request.split)?;
    let definition = table::find(file, &target.name).await?;
    let definition = definition.ok_or_else(|| Error::user(format!("there is no table {}", target.name)))?;
    let insertion = Insertion::new(file, &definition, sink.request(&columns.value), &request.layout.schema).await;
    insertion.map(Arc::new).map_err(|error| error.context(&target.place))
}

struct SplitWriter {
    sink: Arc<Shared>,
    /// The file's place among the job's connections.
    connection: usize,
    file: File,
    transaction: Transaction,
    insertion: Arc<Insertion>,
    native: Option<&'static str>,
    rows: u64,
}

#[async_trait]
impl Writer for SplitWriter {
    fn native(&self) -> Option<&'static str> {
        self.native
    }

    fn receipt_in_advance(&self) -> Option<Receipt> {
        None
    }

    async fn write(&mut self, batch: Batch, rejects: &mut Rejects) -> Result<()> {
        let (sink, insertion) = (self.sink.clone(), self.insertion.clone());
        let inserted = self.file.connection.call(move |sqlite| {
            let conversion = Conversion { rules: &sink.rules, empty_as_null: sink.keys.empty_as_null };
            insert::insert(sqlite, &insertion, &conversion, batch)
        });
        let inserted = inserted.await?;
        self.rows += inserted.written + inserted.skipped;
        rejects.tally("rows skipped, since the target has their key", inserted.skipped);
        inserted.dirty.into_iter().try_for_each(|row| rejects.add(row))
    }

    async fn next_part(&mut self, request: WriteRequest<'_>, _: &mut Rejects) -> Result<()> {
        self.insertion = insertion(&self.sink, &mut self.file, &request).await?;
        self.native = native(&request);
        Ok(())
    }

    async fn prepare(&mut self, _: &mut Rejects) -> Result<Prepared> {
        Ok(Prepared {
            receipt: Commit { connection: self.connection, may_be_partial: false }.receipt()?,
            rows: self.rows,
        })
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        let Self { sink, connection, file, transaction, .. } = *self;
        let patience = sink.keys.connections[connection].value.busy_timeout;
        file.connection.call(move |sqlite| Ok(sqlite.busy_timeout(patience)?)).await?;
        transaction.commit(&file.connection).await
    }
}
