//! Writes one split.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use async_trait::async_trait;
use bytes::Bytes;
use drover_common::work::{Attempt, Receipt};
use drover_common::{Error, ErrorKind, Result};
use drover_connector_api::{Batch, Prepared, Rejects, WriteRequest, Writer};
use tokio_util::task::AbortOnDropHandle;

use super::commit::{self, Commit, Effect, Transfer};
use super::insertion::Insertion;
use super::stale::{self, StaleRows};
use crate::clickhouse::definition::Definition;
use crate::clickhouse::link::{Link, Verdict};
use crate::clickhouse::quote::TableName;
use crate::http::Upload;

/// Each insert makes parts that the server must merge later, so it should be large. It is sent only once it is whole,
/// since the server waits just 30 seconds for a slow source.
const INSERT_BYTES: usize = 32 << 20;
const SPOOL_PIECE_BYTES: u64 = 1 << 20;

pub struct SplitWriter<'a> {
    link: &'a Link,
    connection: usize,
    attempt: &'a Attempt,
    table: Definition,
    insertion: Insertion,
    /// If the job replaces rows, and the table would not always do so by itself.
    stale_rows: Option<StaleRows>,
    native: Option<&'static str>,
    blocks: Vec<Bytes>,
    block_bytes: usize,
    rows: u64,
    buffer: Option<Buffer>,
    inserts: u32,
    /// The server sorts and writes one insert while the next is read.
    running: Option<AbortOnDropHandle<Verdict<()>>>,
}

/// Where the rows wait for the commit.
enum Buffer {
    Stage,
    Spool(File),
}

impl<'a> SplitWriter<'a> {
    pub fn new(
        (link, connection): (&'a Link, usize),
        table: Definition,
        insertion: Insertion,
        stale_rows: Option<StaleRows>,
        request: &WriteRequest<'a>,
    ) -> Self {
        Self {
            link,
            connection,
            attempt: request.attempt,
            table,
            native: insertion.native(request.layout),
            insertion,
            stale_rows,
            blocks: Vec::new(),
            block_bytes: 0,
            rows: 0,
            buffer: None,
            inserts: 0,
            running: None,
        }
    }

    fn transfer(&self) -> Transfer {
        Transfer { from: commit::stage_name(&self.table.name, self.attempt, "rows"), to: self.table.name.clone() }
    }

    /// Makes the staging table, and rehearses its move. The server's refusal of either only rules it out.
    async fn open_buffer(&self) -> Result<Buffer> {
        let Transfer { from: stage, to: target } = self.transfer();
        if self.table.why_not_staged().is_none() {
            let rehearsal = async {
                self.link.execute(&format!("CREATE TABLE {stage} AS {target}")).await?;
                self.link.execute(&format!("ALTER TABLE {stage} MOVE PARTITION ID 'all' TO TABLE {target}")).await
            };
            match rehearsal.await {
                Ok(()) => return Ok(Buffer::Stage),
                Err(error) if error.kind() == ErrorKind::User => {
                    tracing::info!("no staging table for {target}: {error}")
                }
                Err(error) => return Err(error),
            }
            commit::discard(self.link, &stage).await?;
        }
        tempfile::tempfile().map(Buffer::Spool).map_err(spool_failure)
    }

    async fn flush(&mut self) -> Result<()> {
        if self.blocks.is_empty() {
            return Ok(());
        }
        self.wait_for_insert().await?;
        if self.buffer.is_none() {
            self.buffer = Some(self.open_buffer().await?);
        }
        let blocks = std::mem::take(&mut self.blocks);
        (self.block_bytes, self.inserts) = (0, self.inserts + 1);
        match &mut self.buffer {
            Some(Buffer::Spool(file)) => {
                blocks.iter().try_for_each(|block| file.write_all(block)).map_err(spool_failure)
            }
            Some(Buffer::Stage) => {
                let stage = self.transfer().from;
                let token = format!("{}-{}", self.attempt, self.inserts);
                let upload =
                    send(self.link, self.insertion.statement(&stage), &token, blocks.into_iter().map(Ok)).await?;
                let link = self.link.clone();
                let running = tokio::spawn(async move { link.outcome(upload.finish().await?).await });
                self.running = Some(AbortOnDropHandle::new(running));
                Ok(())
            }
            None => Ok(()),
        }
    }

    async fn wait_for_insert(&mut self) -> Result<()> {
        let Some(running) = self.running.take() else { return Ok(()) };
        Ok(running.await.map_err(Error::internal)???)
    }

    /// Inserts all rows that wait in the file.
    async fn insert_spool(&mut self, table: &TableName) -> Result<()> {
        let Some(Buffer::Spool(file)) = &mut self.buffer else { return Ok(()) };
        file.rewind().map_err(spool_failure)?;
        let pieces = std::iter::from_fn(|| {
            let mut piece = Vec::new();
            let read = Read::take(&mut *file, SPOOL_PIECE_BYTES).read_to_end(&mut piece).map_err(spool_failure);
            read.map(|length| (length > 0).then(|| Bytes::from(piece))).transpose()
        });
        let upload = send(self.link, self.insertion.statement(table), &self.attempt.to_string(), pieces).await?;
        Ok(self.link.outcome(upload.finish().await?).await??)
    }

    fn effect(&self) -> Effect {
        match (&self.buffer, &self.stale_rows) {
            (None, _) => Effect::Repeatable,
            (Some(Buffer::Spool(_)), _) => Effect::Untraceable,
            (Some(Buffer::Stage), None) => Effect::Move(self.transfer()),
            (Some(Buffer::Stage), Some(stale_rows)) => Effect::Replace(self.transfer(), stale_rows.clone()),
        }
    }
}

/// Starts an insert, and sends all of it but its end.
///
/// Its `token` is like no other. Without one, some tables drop a block whose rows they have had before.
pub async fn send(
    link: &Link,
    statement: String,
    token: &str,
    blocks: impl Iterator<Item = Result<Bytes>>,
) -> Result<Upload> {
    let mut upload =
        link.client.upload(link.request(&[("insert_deduplication_token", token), ("wait_end_of_query", "1")]));
    for piece in [Ok(statement.into())].into_iter().chain(blocks) {
        if !upload.send(piece?).await? {
            break;
        }
    }
    Ok(upload)
}

fn spool_failure(error: io::Error) -> Error {
    Error::system(format!("cannot keep a split in the temporary folder, which TMPDIR names: {error}"))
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
        let batch = batch.into_arrow()?;
        let (block, rows) = self.insertion.block(&batch, rejects)?;
        (self.rows, self.block_bytes) = (self.rows + rows as u64, self.block_bytes + block.len());
        self.blocks.extend((rows > 0).then_some(block));
        if self.block_bytes >= INSERT_BYTES {
            self.flush().await?;
        }
        // A reader of files never waits, and the running insert must still get its turns.
        if self.running.is_some() {
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    async fn prepare(&mut self, rejects: &mut Rejects) -> Result<Prepared> {
        self.flush().await?;
        self.wait_for_insert().await?;
        let transfer = self.transfer();
        if matches!(self.buffer, Some(Buffer::Spool(_))) {
            rejects.tally("rows inserted with no staging table", self.rows);
            if self.stale_rows.is_some() {
                stale::create_scratch(self.link, &self.table, &transfer.from).await?;
                self.insert_spool(&transfer.from).await?;
            }
        }
        if let Some(stale_rows) = &self.stale_rows
            && self.buffer.is_some()
            && !self.table.keeps_keys_together()
        {
            stale_rows.refuse_split_keys(self.link, &transfer).await?;
        }
        Ok(Prepared { receipt: Commit::new(self.link, self.connection, self.effect()).receipt()?, rows: self.rows })
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        if !matches!(self.buffer, Some(Buffer::Spool(_))) {
            return self.effect().complete(self.link).await;
        }
        let transfer = self.transfer();
        if let Some(stale_rows) = &self.stale_rows {
            stale_rows.delete(self.link, &transfer).await?;
            commit::drop_table(self.link, &transfer.from).await?;
        }
        self.insert_spool(&transfer.to).await
    }
}
