//! Writes each split in one transaction.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use drover_common::work::{Attempt, Receipt, Step};
use drover_common::{Error, Result};

use super::commit::{self, Witness};
use super::segments::Segments;
use super::stream::Stream;
use super::table::TableFacts;
use super::{Destination, refusal, script, steps};
use crate::database::Script;
use crate::postgres::codec::{Encoder, Format};
use crate::postgres::net::Connection;
use crate::postgres::types::Column;
use crate::{Batch, Gate, Layout, Prepared, Rejects, SinkSession, WriteRequest, Writer};

pub struct Session {
    destination: Arc<Destination>,
    /// By server. A writer borrows its connections, and gives them back only when it has committed.
    idle: HashMap<usize, (Connection, Witness)>,
}

impl Session {
    pub fn new(destination: Arc<Destination>) -> Self {
        Self { destination, idle: HashMap::new() }
    }
}

#[async_trait]
impl SinkSession for Session {
    async fn begin<'a>(&'a mut self, request: WriteRequest<'a>) -> Result<Box<dyn Writer + 'a>> {
        let destination = &*self.destination;
        let (target, listed) = destination.keys.target_for(request.split)?;
        let server = target.connection;
        let (mut connection, witness) = connect(&mut self.idle, destination, server).await?;
        connection.send(&commit::begin(destination.settings().for_copying(), request.attempt));
        let table = TableFacts::read(destination, &mut connection, &target, &listed).await?;
        let (copy, native, encoder, load) = start(destination, &mut connection, table, request.layout).await?;
        let earlier_rows = 0;
        Ok(Box::new(SplitWriter {
            session: self,
            server,
            connection,
            witness,
            copy,
            native,
            encoder,
            load,
            earlier_rows,
        }))
    }

    async fn step(&mut self, attempt: &Attempt, step: &Step, receipts: &[Receipt], gate: &mut dyn Gate) -> Result<()> {
        let Some(script) = Script::of(step) else {
            return steps::run(&self.destination, attempt, step, receipts, gate).await;
        };
        let mut connections = connect(&mut self.idle, &self.destination, script.connection).await?;
        script::run(&self.destination, &mut connections, attempt, &script, gate).await?;
        self.idle.insert(script.connection, connections);
        Ok(())
    }
}

async fn connect(
    idle: &mut HashMap<usize, (Connection, Witness)>,
    destination: &Destination,
    server: usize,
) -> Result<(Connection, Witness)> {
    match idle.remove(&server) {
        Some(idle) => Ok(idle),
        None => Ok((destination.servers[server].connect().await?, Witness::default())),
    }
}

/// Starts loading one table.
async fn start(
    destination: &Destination,
    connection: &mut Connection,
    table: TableFacts,
    layout: &Layout,
) -> Result<(Copy, Option<Format>, Encoder, Load)> {
    let columns = table.columns_for(&layout.schema).map_err(|error| error.context(&destination.keys.columns.place))?;
    let native = native_format(layout, &columns);
    let (rules, empty_as_null) = (&destination.rules, destination.keys.empty_as_null);
    let encoder = Encoder::new(&layout.schema, &columns, &table.locale, rules, empty_as_null);
    let merge = destination.mode.merge(&table, destination.dialect)?;
    let columns = columns.into_iter().map(|(_, column)| column).collect();
    let copy = Copy { table, columns, format: native.unwrap_or(encoder.format()) };
    let load = match merge.is_some() || destination.tolerates_dirty_rows {
        true => Load::Segments(Box::new(Segments::start(connection, &copy, merge).await?)),
        false => Load::Stream(Stream::start(connection, &copy)),
    };
    Ok((copy, native, encoder, load))
}

/// The format in which the source's own bytes mean the same in every column.
fn native_format(layout: &Layout, columns: &[(usize, Column)]) -> Option<Format> {
    let fields = layout.schema.fields();
    let is_alike = fields.len() == columns.len()
        && fields.iter().zip(columns).all(|(field, (_, column))| column.takes_bytes_of(field));
    let is_portable = columns.iter().all(|(_, column)| column.is_portable);
    let mut offered = layout.native.iter().filter_map(|name| Format::named(name));
    offered.find(|format| is_alike && (is_portable || *format == Format::Text))
}

/// What a split's COPY statements have in common.
pub struct Copy {
    pub table: TableFacts,
    pub columns: Vec<Column>,
    pub format: Format,
}

impl Copy {
    pub fn statement(&self, into: &str) -> String {
        format!("COPY {into} ({}) FROM STDIN{}", self.table.column_list(), self.format.clause())
    }

    /// How many of the rows `sent` the target took, if it `counted` so many.
    pub fn accepted(&self, sent: usize, counted: u64, rejects: &mut Rejects) -> u64 {
        let diverted = if self.table.diverts_rows { (sent as u64).saturating_sub(counted) } else { 0 };
        rejects.tally("rows that a trigger of the target diverted or left out", diverted);
        counted + diverted
    }
}

enum Load {
    Stream(Stream),
    Segments(Box<Segments>),
}

struct SplitWriter<'a> {
    session: &'a mut Session,
    server: usize,
    connection: Connection,
    witness: Witness,
    copy: Copy,
    native: Option<Format>,
    encoder: Encoder,
    load: Load,
    /// Of the split's parts before this one.
    earlier_rows: u64,
}

impl SplitWriter<'_> {
    /// Ends the table's load, and returns the rows of all parts so far.
    async fn finish(&mut self, rejects: &mut Rejects) -> Result<u64> {
        let rows = match &mut self.load {
            Load::Stream(stream) => stream.finish(&mut self.connection, &self.copy, rejects).await?,
            Load::Segments(segments) => segments.finish(&mut self.connection, &self.copy, rejects).await?,
        };
        Ok(self.earlier_rows + rows)
    }
}

#[async_trait]
impl Writer for SplitWriter<'_> {
    fn native(&self) -> Option<&'static str> {
        self.native.map(Format::name)
    }

    fn receipt_in_advance(&self) -> Option<Receipt> {
        None
    }

    async fn write(&mut self, batch: Batch, rejects: &mut Rejects) -> Result<()> {
        let (rows, count) = match (batch, self.native) {
            (Batch::Native { bytes, rows }, Some(_)) => (bytes, rows),
            (Batch::Arrow(batch), None) => self.encoder.encode(&batch, rejects)?,
            _ => return Err(Error::internal("a batch is not in the encoding that the writer chose")),
        };
        match &mut self.load {
            _ if count == 0 => Ok(()),
            Load::Stream(stream) => stream.write(&mut self.connection, &self.copy, rows, count, rejects).await,
            Load::Segments(segments) => segments.write(&mut self.connection, &self.copy, rows, count, rejects).await,
        }
    }

    async fn next_part(&mut self, request: WriteRequest<'_>, rejects: &mut Rejects) -> Result<()> {
        self.earlier_rows = self.finish(rejects).await?;
        let destination = &self.session.destination;
        let (target, listed) = destination.keys.target_for(request.split)?;
        let table =
            self.copy.table.sibling(&mut self.connection, &target.name, &listed.value.unwrap_or_default()).await?;
        (self.copy, self.native, self.encoder, self.load) =
            start(destination, &mut self.connection, table, request.layout).await?;
        Ok(())
    }

    async fn prepare(&mut self, rejects: &mut Rejects) -> Result<Prepared> {
        let rows = self.finish(rejects).await?;
        let mut ticket = commit::prepare(&mut self.connection, &mut self.witness, self.server)
            .await
            .map_err(|fault| if fault.is_about_rows() { refusal::without_row(&fault) } else { fault.into() })?;
        ticket.unlogged = self.copy.table.is_unlogged;
        ticket.repeatable = !self.session.destination.mode.is_insert() && !self.copy.table.unique_keys.is_empty();
        Ok(Prepared { receipt: ticket.receipt()?, rows })
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        self.connection.query("COMMIT").await?;
        self.session.idle.insert(self.server, (self.connection, self.witness));
        Ok(())
    }
}
