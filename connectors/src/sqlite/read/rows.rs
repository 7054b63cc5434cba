//! Runs one query. Its connection's thread reads ahead by a chunk.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use drover_common::{Error, Result};
use drover_connector_api::batch::{KEEPS_VALUE_TYPES, WITH_VALUE_TYPES};
use drover_connector_api::{Batch, BatchLimit, Layout, ReadRequest, Reader};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};

use super::arrays;
use super::columns::{self, KnownKinds};
use super::survey::Depth;
use crate::sqlite::connection::Connection;
use crate::sqlite::declared::{Affinity, Declared, Kind};
use crate::sqlite::failure::Fallible;
use crate::sqlite::values::{self, Chunk, NATIVE, Values, WITH_ORIGINALS};

pub struct Rows<'a> {
    connection: &'a Connection,
    /// The name and the declared type of each column.
    columns: Vec<(String, Declared)>,
    pub kinds: Vec<Kind>,
    /// What is left of the last chunk.
    pending: Chunk,
    chunks: mpsc::Receiver<Chunk>,
    /// Tells whether the chunks were all. `None` once it has.
    outcome: Option<BoxFuture<'static, Result<()>>>,
}

impl<'a> Rows<'a> {
    pub async fn start(connection: &'a Connection, known: KnownKinds, depth: Depth, sql: String) -> Result<Self> {
        let ((sender, chunks), (described, description)) = (mpsc::channel(1), oneshot::channel());
        let outcome = connection.call(move |sqlite| {
            let mut statement = sqlite.prepare(&sql)?;
            if !statement.readonly() || statement.column_count() == 0 {
                return Err(Error::user("a reader takes only a query that gives rows and changes nothing").into());
            }
            let columns = known.columns(sqlite, &statement, depth)?;
            let mut rows = statement.raw_query();
            let mut chunk = read_chunk(&mut rows, columns.len())?;
            let kinds = columns::kinds(&columns, &chunk);
            described.send((columns.iter().map(|column| (column.name.clone(), column.declared)).collect(), kinds)).ok();
            while chunk.rows > 0 && sender.blocking_send(chunk).is_ok() {
                chunk = read_chunk(&mut rows, columns.len())?;
            }
            Ok(())
        });
        let (columns, kinds, pending) = Default::default();
        let mut rows = Self { connection, columns, kinds, pending, chunks, outcome: Some(outcome.boxed()) };
        match description.await {
            Ok(description) => (rows.columns, rows.kinds) = description,
            Err(_) => rows.finish().await?,
        }
        Ok(rows)
    }

    pub fn schema(&self) -> SchemaRef {
        let field = |((name, declared), kind): (&(String, Declared), &Kind)| {
            let mut field = kind.field(name);
            if declared.affinity == Affinity::None {
                field.metadata_mut().insert(KEEPS_VALUE_TYPES.to_owned(), declared.kind.is_none().to_string());
            }
            field
        };
        Arc::new(Schema::new(self.columns.iter().zip(&self.kinds).map(field).collect::<Vec<_>>()))
    }

    async fn finish(&mut self) -> Result<()> {
        let Some(outcome) = &mut self.outcome else { return Ok(()) };
        let outcome = outcome.await;
        self.outcome = None;
        outcome
    }

    fn take(&mut self, limit: BatchLimit) -> Chunk {
        let (mut rest, mut rows, all) = (Values(&self.pending.bytes), 0, self.pending.bytes.len());
        while rows < self.pending.rows && (rows == 0 || rows < limit.rows && all - rest.0.len() < limit.bytes) {
            rest.nth(self.kinds.len() - 1);
            rows += 1;
        }
        let length = all - rest.0.len();
        self.pending.rows -= rows;
        Chunk { bytes: self.pending.bytes.split_to(length), rows }
    }
}

/// It has no rows at the query's end.
fn read_chunk(rows: &mut rusqlite::Rows, width: usize) -> Fallible<Chunk> {
    let (limit, mut bytes, mut count) = (BatchLimit::default(), Vec::new(), 0);
    while count < limit.rows
        && bytes.len() < limit.bytes
        && let Some(row) = rows.next()?
    {
        for place in 0..width {
            values::encode(row.get_ref(place)?, &mut bytes);
        }
        count += 1;
    }
    Ok(Chunk { bytes: bytes.into(), rows: count })
}

#[async_trait]
impl Reader for Rows<'_> {
    fn layout(&self) -> Layout {
        Layout { schema: self.schema(), native: vec![NATIVE, WITH_ORIGINALS, WITH_VALUE_TYPES] }
    }

    async fn next(&mut self, request: ReadRequest<'_>) -> Result<Option<Batch>> {
        if self.pending.rows == 0 {
            match self.chunks.recv().await {
                Some(chunk) => self.pending = chunk,
                None => return self.finish().await.map(|()| None),
            }
        }
        let chunk = self.take(request.limit);
        Ok(Some(match request.native {
            Some(NATIVE) => Batch::Native { bytes: chunk.bytes, rows: chunk.rows },
            other => Batch::Arrow(arrays::batch(&self.schema(), &self.kinds, &chunk, other, request.rejects)?),
        }))
    }
}

impl Drop for Rows<'_> {
    fn drop(&mut self) {
        if self.outcome.is_some() {
            self.connection.interrupt();
        }
    }
}
