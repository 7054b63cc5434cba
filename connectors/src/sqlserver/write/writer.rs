//! Writes a split in one transaction.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use drover_common::Result;
use drover_common::work::{Attempt, Receipt, Step};
use drover_connector_api::database::tables::cells;
use drover_connector_api::{Batch, Gate, Prepared, Rejects, SinkSession, WriteRequest, Writer};

use super::cells::{Encoded, Encoder};
use super::charset::Charset;
use super::commits::{self, Commit};
use super::destination::{Destination, missing_table};
use super::load::Load;
use super::{Shared, statements, steps};
use crate::sqlserver::connection::Connection;
use crate::sqlserver::dictionary::Definition;
use crate::sqlserver::read::WITH_OFFSETS;

/// Each load takes four round trips, so batches are gathered up to this size.
const LOAD_BYTES: usize = 4 << 20;

pub struct Session(pub Arc<Shared>);

#[async_trait]
impl SinkSession for Session {
    async fn begin<'a>(&'a mut self, request: WriteRequest<'a>) -> Result<Box<dyn Writer + 'a>> {
        let (sink, server) = (&*self.0, self.0.keys.target_for(request.split)?.0.connection);
        let mut connection = sink.connect(server, Some(request.attempt)).await?;
        let part = Part::new(sink, &mut connection, &request).await?;
        let mut commit = commits::begin(&mut connection, server, request.attempt).await?;
        commit.may_repeat = sink.keys.merges_on.is_some() && part.destination.is_plain;
        let native = request.layout.native.contains(&WITH_OFFSETS).then_some(WITH_OFFSETS);
        Ok(Box::new(SplitWriter { sink, connection, commit, part, native, gathered: Vec::new(), bytes: 0, rows: 0 }))
    }

    async fn step(&mut self, attempt: &Attempt, step: &Step, _: &[Receipt], gate: &mut dyn Gate) -> Result<()> {
        steps::run(&self.0, attempt, step, gate).await
    }
}

/// One table of a split.
struct Part {
    source: SchemaRef,
    destination: Destination,
    charsets: Vec<Charset>,
    is_direct: bool,
}

impl Part {
    async fn new(sink: &Shared, connection: &mut Connection, request: &WriteRequest<'_>) -> Result<Self> {
        let ((target, columns), source) = (sink.keys.target_for(request.split)?, request.layout.schema.clone());
        let definition = Definition::read(&mut connection.probe(), &target.name).await?;
        let definition = definition.ok_or_else(|| missing_table(&target.name))?;
        let destination = Destination::new(&definition, &sink.request(&target.name, &columns.value), &source);
        let destination = destination.map_err(|error| error.context(&target.place))?;
        let charsets = Charset::of_columns(connection, &destination).await?;
        let sql = "SELECT collation_name, @@VERSION FROM sys.databases WHERE name = DB_NAME()";
        let [database_collation, version] = connection.rows(sql).await?.first().map(cells::<2>).unwrap_or_default();
        let server = statements::Server { database_collation, is_babelfish: version.contains("Babelfish") };
        let is_direct = destination.is_plain
            && destination.key.is_empty()
            && charsets.iter().all(|charset| matches!(charset, Charset::Utf16 | Charset::Page(_)))
            && destination.columns().all(|(_, column)| statements::is_direct(column, &server));
        Ok(Self { source, destination, charsets, is_direct })
    }
}

/// Dropping it closes the connection, and the server then rolls back.
struct SplitWriter<'a> {
    sink: &'a Shared,
    connection: Connection,
    commit: Commit,
    part: Part,
    native: Option<&'static str>,
    gathered: Vec<Encoded>,
    bytes: usize,
    rows: u64,
}

impl SplitWriter<'_> {
    async fn flush(&mut self, rejects: &mut Rejects) -> Result<()> {
        let Part { destination, is_direct, .. } = &self.part;
        let batches = std::mem::take(&mut self.gathered);
        let mut load = Load { connection: &mut self.connection, destination, is_direct: *is_direct, batches: &batches };
        self.rows += load.run(rejects).await?;
        self.bytes = 0;
        Ok(())
    }
}

#[async_trait]
impl Writer for SplitWriter<'_> {
    fn native(&self) -> Option<&'static str> {
        self.native
    }

    fn receipt_in_advance(&self) -> Option<Receipt> {
        None
    }

    async fn write(&mut self, batch: Batch, rejects: &mut Rejects) -> Result<()> {
        self.bytes += batch.bytes();
        let batch = batch.into_arrow()?;
        let Part { source, destination, charsets, .. } = &self.part;
        let (rules, empty_as_null) = (&self.sink.rules, self.sink.keys.empty_as_null);
        let encoded = Encoder { destination, charsets, source, rules, empty_as_null }.encode(batch, rejects)?;
        self.gathered.push(encoded);
        if self.bytes >= LOAD_BYTES {
            self.flush(rejects).await?;
        }
        Ok(())
    }

    async fn next_part(&mut self, request: WriteRequest<'_>, rejects: &mut Rejects) -> Result<()> {
        self.flush(rejects).await?;
        self.part = Part::new(self.sink, &mut self.connection, &request).await?;
        self.commit.may_repeat &= self.part.destination.is_plain;
        self.native = request.layout.native.contains(&WITH_OFFSETS).then_some(WITH_OFFSETS);
        Ok(())
    }

    async fn prepare(&mut self, rejects: &mut Rejects) -> Result<Prepared> {
        self.flush(rejects).await?;
        Ok(Prepared { receipt: self.commit.receipt()?, rows: self.rows })
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        commits::commit(&mut self.connection).await
    }
}
