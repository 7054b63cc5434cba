//! Writes each split in one transaction.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use drover_common::work::{Attempt, Receipt, Step, StepKind};
use drover_common::{Error, Result};
use drover_connector_api::database::Script;
use drover_connector_api::{Batch, Gate, Layout, Prepared, Rejects, SinkSession, WriteRequest, Writer};
use futures::FutureExt;

use super::commit::{self, Ticket, Witness};
use super::copy::Copy;
use super::destination::Destination;
use super::merge::Merge;
use super::segments::Segments;
use super::stream::Stream;
use super::table::TableFacts;
use super::{refusal, script, steps};
use crate::postgres::codec::{Encoder, Format, WITH_RAW_TEXT};
use crate::postgres::net::{Answer, Connection, Fault, reserve};
use crate::postgres::types::{Column, Kind, is_plain_text};

pub struct Session {
    destination: Arc<Destination>,
    /// By server. A writer borrows its connections, and gives them back only when it has committed.
    idle: HashMap<usize, (Connection, Witness)>,
}

impl Session {
    pub async fn open(destination: Arc<Destination>) -> Result<Self> {
        let mut session = Self { destination, idle: HashMap::new() };
        if session.destination.servers.len() == 1 {
            let connections = session.connections(0).await?;
            session.idle.insert(0, connections);
        }
        Ok(session)
    }

    async fn connections(&mut self, server: usize) -> Result<(Connection, Witness)> {
        if let Some(idle) = self.idle.remove(&server) {
            return Ok(idle);
        }
        let connection = self.destination.servers[server].connect().await?;
        let witness = Witness::of(&connection);
        Ok((connection, witness))
    }
}

#[async_trait]
impl SinkSession for Session {
    async fn begin<'a>(&'a mut self, request: WriteRequest<'a>) -> Result<Box<dyn Writer + 'a>> {
        let destination = &*self.destination.clone();
        let (target, listed) = destination.keys.target_for(request.split)?;
        let server = target.connection;
        let (mut connection, witness) = self.connections(server).await?;
        commit::begin(&mut connection, destination.settings().for_copying(), request.attempt);
        let (table, _) = destination.read_table(&mut connection, &target, &listed).await?;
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
        if let Some(script) = Script::of(step)? {
            let mut connections = self.connections(script.connection).await?;
            let ran = script::run(&self.destination, &mut connections, attempt, &script, gate).await;
            if ran.is_ok() {
                self.idle.insert(script.connection, connections);
            } else if gate.is_closed() {
                self.destination.servers[script.connection].release(connections.0);
            }
            return ran;
        }
        if step.kind == StepKind::Own {
            self.idle.clear();
            return steps::check_for_crash(&self.destination, receipts, gate).await;
        }
        // A user's statement may leave anything set, so its connection is not used again.
        let statement = self.destination.keys.statement(step)?;
        let (connection, witness) = self.connections(statement.connection).await?;
        let ran = steps::run(connection, witness, self.destination.settings(), &statement, attempt, gate).await;
        // It may have changed what a login gets, as `ALTER ROLE … SET` does.
        reserve::clear();
        ran
    }
}

/// Starts loading one table.
async fn start(
    destination: &Destination,
    connection: &mut Connection,
    table: TableFacts,
    layout: &Layout,
) -> Result<(Copy, Option<&'static str>, Encoder, Load)> {
    let columns = table.columns_for(&layout.schema).map_err(|error| error.context(&destination.keys.columns.place))?;
    let (format, native, encoder) = encoding(destination, connection, &table, layout, &columns);
    let merge = Merge::of(&destination.mode, &table)?;
    let columns = columns.into_iter().map(|(_, column)| column).collect();
    let copy = Copy { table, columns, format };
    let load = match merge.is_some() || destination.tolerates_dirty_rows {
        true => Load::Segments(Box::new(Segments::start(connection, &copy, merge).await?)),
        false => Load::Stream(Stream::start(connection, &copy)),
    };
    Ok((copy, native, encoder, load))
}

/// The format of a COPY into these columns, the source's own encoding to ask for, and what encodes any other batch.
pub(super) fn encoding(
    destination: &Destination,
    connection: &Connection,
    table: &TableFacts,
    layout: &Layout,
    columns: &[(usize, Column)],
) -> (Format, Option<&'static str>, Encoder) {
    let nulls_empty_text = table.stores_empty_text_as_null;
    let minds_values =
        |column: &Column| column.renumbers_zero || nulls_empty_text && matches!(column.kind, Kind::Text | Kind::Raw);
    let passed = native_format(layout, columns).filter(|_| !columns.iter().any(|(_, column)| minds_values(column)));
    let raw_text = (connection.has_raw_text() && takes_raw_text(layout, columns)).then_some(WITH_RAW_TEXT);
    let (rules, empty_as_null) = (&destination.rules, destination.keys.empty_as_null);
    let encoder = Encoder::new(&layout.schema, columns, &table.locale, rules, empty_as_null, nulls_empty_text);
    (passed.unwrap_or(encoder.format()), passed.map(Format::name).or(raw_text), encoder)
}

/// The format in which the source's own bytes mean the same in every column.
fn native_format(layout: &Layout, columns: &[(usize, Column)]) -> Option<Format> {
    let fields = layout.schema.fields();
    let is_alike = fields.len() == columns.len()
        && fields
            .iter()
            .zip(columns)
            .all(|(field, (_, column))| column.takes_bytes_of(field) && column.cuts_spaces_of(field).is_none());
    let is_portable = columns.iter().all(|(_, column)| column.is_portable);
    let mut offered = layout.native.iter().filter_map(|name| Format::named(name));
    offered.find(|format| is_alike && (is_portable || *format == Format::Text))
}

/// Whether the source offers text that is not UTF-8, and all its text goes to text.
fn takes_raw_text(layout: &Layout, columns: &[(usize, Column)]) -> bool {
    let takes =
        |(place, column): &(usize, Column)| column.kind == Kind::Text || !is_plain_text(layout.schema.field(*place));
    layout.native.contains(&WITH_RAW_TEXT) && columns.iter().all(takes)
}

enum Load {
    Stream(Stream),
    Segments(Box<Segments>),
}

impl Load {
    /// Ends the table's load and runs `closing`. Returns the rows that the table took, and the answer.
    async fn finish(
        &mut self,
        connection: &mut Connection,
        copy: &Copy,
        closing: &str,
        rejects: &mut Rejects,
    ) -> Result<(u64, Answer)> {
        let rows = match self {
            Self::Stream(stream) => stream.finish(connection, copy, closing, rejects).await?,
            Self::Segments(segments) => segments.finish(connection, copy, closing, rejects).await?,
        };
        let refused = |fault: Fault| if fault.is_about_rows() { refusal::without_row(&fault) } else { fault.into() };
        Ok((rows, connection.answer().await.map_err(refused)?))
    }
}

struct SplitWriter<'a> {
    session: &'a mut Session,
    server: usize,
    connection: Connection,
    witness: Witness,
    copy: Copy,
    native: Option<&'static str>,
    encoder: Encoder,
    load: Load,
    /// Of the split's parts before this one.
    earlier_rows: u64,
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
        let (rows, count) = match (batch, self.native.and_then(Format::named)) {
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
        let (destination, connection, copy) = (&self.session.destination, &mut self.connection, &self.copy);
        let (target, listed) = destination.keys.target_for(request.split)?;
        let columns = listed.value.unwrap_or_default();
        let table = match &mut self.load {
            // In one round trip. If the COPY has failed then so has the question, so its answer is looked at first.
            Load::Stream(stream) => {
                connection.send_copy_end(copy.format);
                let table = copy.table.sibling(connection, &target.name, &columns).await;
                self.earlier_rows += stream.count(connection, copy, rejects).await?;
                table?
            }
            load => {
                self.earlier_rows += load.finish(connection, copy, "", rejects).await?.0;
                copy.table.sibling(connection, &target.name, &columns).await?
            }
        };
        (self.copy, self.native, self.encoder, self.load) =
            start(destination, &mut self.connection, table, request.layout).await?;
        Ok(())
    }

    async fn prepare(&mut self, rejects: &mut Rejects) -> Result<Prepared> {
        let closing = commit::closing(&self.connection);
        let finish = self.load.finish(&mut self.connection, &self.copy, &closing, rejects);
        let ((rows, closed), witnessed) = tokio::try_join!(finish, self.witness.flush().map(Ok::<_, Error>))?;
        let (rows, mut ticket) = (self.earlier_rows + rows, Ticket::new(self.server, &closed, witnessed)?);
        ticket.unlogged = self.copy.table.is_unlogged;
        ticket.repeatable = self.session.destination.mode.matching(&self.copy.table)?.is_repeatable;
        Ok(Prepared { receipt: ticket.receipt()?, rows })
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        self.connection.commit().await?;
        self.session.idle.insert(self.server, (self.connection, self.witness));
        Ok(())
    }
}
