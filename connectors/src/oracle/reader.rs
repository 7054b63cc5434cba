//! Reads one split. The connection's thread fetches and decodes, at most two batches ahead of the writer.

use arrow::array::RecordBatch;
use async_trait::async_trait;
use drover_common::work::Split;
use drover_common::{Error, Result};
use drover_connector_api::{Batch, BatchLimit, Layout, Query, ReadRequest, Reader, SourceSession};
use oracledb::Metadata;
use tokio::sync::mpsc;

use super::connection::{Connection, driver_crash, error};
use super::decode::Decoder;
use super::lobs;

const FETCH_ROWS: u32 = 4096;
/// What a fetch may hold if every column is full.
const FETCH_BYTES: u32 = 32 << 20;
/// LOBs come whole with their rows, and nothing says how large they are.
const FETCH_ROWS_WITH_LOBS: u32 = 32;
/// Before 23ai, the driver parses a reply anew after each of its packets of 8 KB. So a fetch costs the square of its
/// size, and must be small.
const SMALL_FETCH_BYTES: u32 = 128 << 10;
const SMALL_FETCH_ROWS: std::ops::RangeInclusive<u32> = 50..=1000;
const SMALL_FETCH_ROWS_WITH_LOBS: u32 = 8;

/// `Ok(None)` ends a whole split. A channel that closes without it means that the driver has crashed.
type Message = Result<Option<RecordBatch>>;

pub struct SplitReader<'a> {
    connection: &'a Connection,
    sql: String,
    decoder: Decoder,
    fetch_rows: u32,
    batches: Option<mpsc::Receiver<Message>>,
}

impl<'a> SplitReader<'a> {
    pub async fn open(connection: &'a Connection, sql: String, fetch_size: Option<u32>) -> Result<Self> {
        let columns = connection.describe(sql.clone()).await?;
        let decoder = Decoder::new(&columns, &connection.zones)?;
        let fetch_rows = fetch_size.unwrap_or_else(|| usual_fetch_rows(&columns, connection.marks_reply_ends));
        let sql = lobs::with_marks(sql, &columns, &decoder.lobs);
        Ok(Self { connection, sql, decoder, fetch_rows, batches: None })
    }

    fn start(&self, limit: BatchLimit) -> Result<mpsc::Receiver<Message>> {
        let (sender, batches) = mpsc::channel(1);
        let (sql, decoder, fetch_rows) = (self.sql.clone(), self.decoder.clone(), self.fetch_rows);
        let fetch = move |connection: &oracledb::Connection, sender: &mpsc::Sender<Message>| {
            let statement = connection.statement(&sql).map_err(error)?.exclude_from_cache();
            let statement = statement.prefetch_rows(fetch_rows).fetch_array_size(fetch_rows).build().map_err(error)?;
            let mut cursor = statement.query(&[]).map_err(error)?.peekable();
            let (mut rows, mut bytes) = (Vec::new(), 0);
            while let Some(row) = cursor.next() {
                let row = row.map_err(error)?;
                bytes += decoder.size(&row);
                rows.push(row);
                if rows.len() >= limit.rows || bytes >= limit.bytes || cursor.peek().is_none() {
                    let batch = decoder.batch(&rows)?;
                    sender.blocking_send(Ok(Some(batch))).map_err(|_| Error::transient("the reader is gone"))?;
                    rows.clear();
                    bytes = 0;
                }
            }
            Ok(None)
        };
        self.connection.start(move |connection| drop(sender.blocking_send(fetch(connection, &sender))))?;
        Ok(batches)
    }
}

fn usual_fetch_rows(columns: &[Metadata], may_be_large: bool) -> u32 {
    let has_lobs =
        columns.iter().any(|column| ["LOB", "LONG"].iter().any(|word| column.db_type().name().contains(word)));
    let row_bytes = columns.iter().fold(1u32, |sum, column| sum.saturating_add(column.buffer_size()));
    match (has_lobs, may_be_large) {
        (true, true) => FETCH_ROWS_WITH_LOBS,
        (true, false) => SMALL_FETCH_ROWS_WITH_LOBS,
        (false, true) => (FETCH_BYTES / row_bytes).clamp(FETCH_ROWS_WITH_LOBS, FETCH_ROWS),
        (false, false) => (SMALL_FETCH_BYTES / row_bytes).clamp(*SMALL_FETCH_ROWS.start(), *SMALL_FETCH_ROWS.end()),
    }
}

/// So that a [`drover_connector_api::database::Probe`] can ask any connection.
#[async_trait]
impl SourceSession for Connection {
    async fn open<'a>(&'a mut self, _: &'a Split) -> Result<Box<dyn Reader + 'a>> {
        Err(Error::internal("a split for a connection that only answers questions"))
    }

    async fn query<'a>(&'a mut self, _: usize, query: Query) -> Result<Box<dyn Reader + 'a>> {
        Ok(Box::new(SplitReader::open(self, query.sql(), None).await?))
    }
}

#[async_trait]
impl Reader for SplitReader<'_> {
    fn layout(&self) -> Layout {
        Layout { schema: self.decoder.schema.clone(), native: Vec::new() }
    }

    async fn next(&mut self, request: ReadRequest<'_>) -> Result<Option<Batch>> {
        let batches = match &mut self.batches {
            Some(batches) => batches,
            None => self.batches.insert(self.start(request.limit)?),
        };
        Ok(batches.recv().await.ok_or_else(driver_crash)??.map(Batch::Arrow))
    }
}
