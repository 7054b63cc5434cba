//! Writes one split.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use async_trait::async_trait;
use bytes::Bytes;
use drover_common::work::{Attempt, Receipt};
use drover_common::{Error, ErrorKind, Result};
use drover_connector_api::{Batch, Prepared, Rejects, WriteRequest, Writer};
use tokio_util::task::AbortOnDropHandle;

use super::commit::{self, Claim, Effect, Transfer};
use super::insertion::Insertion;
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
    native: Option<&'static str>,
    blocks: Vec<Bytes>,
    block_bytes: usize,
    rows: u64,
    hiding: Option<Hiding>,
    inserts: u32,
    /// The server sorts and writes one insert while the next is read.
    running: Option<AbortOnDropHandle<Verdict<()>>>,
}

/// Where the rows wait for the commit.
enum Hiding {
    Stage(TableName),
    Spool(File),
}

impl<'a> SplitWriter<'a> {
    pub fn new(
        (link, connection): (&'a Link, usize),
        table: Definition,
        insertion: Insertion,
        request: &WriteRequest<'a>,
    ) -> Self {
        Self {
            link,
            connection,
            attempt: request.attempt,
            table,
            native: insertion.native(request.layout),
            insertion,
            blocks: Vec::new(),
            block_bytes: 0,
            rows: 0,
            hiding: None,
            inserts: 0,
            running: None,
        }
    }

    /// Makes the staging table, and rehearses its move. The server's refusal of either only rules it out.
    async fn hide(&self) -> Result<Hiding> {
        let (target, stage) = (&self.table.name, commit::stage_name(&self.table.name, self.attempt, "rows"));
        if self.table.why_not_staged().is_none() {
            let rehearsal = async {
                self.link.execute(&format!("CREATE TABLE {stage} AS {target}")).await?;
                self.link.execute(&format!("ALTER TABLE {stage} MOVE PARTITION ID 'all' TO TABLE {target}")).await
            };
            match rehearsal.await {
                Ok(()) => return Ok(Hiding::Stage(stage)),
                Err(error) if error.kind() == ErrorKind::User => {
                    tracing::info!("no staging table for {target}: {error}")
                }
                Err(error) => return Err(error),
            }
            commit::discard(self.link, &stage).await?;
        }
        tempfile::tempfile().map(Hiding::Spool).map_err(spool_failure)
    }

    async fn flush(&mut self) -> Result<()> {
        if self.blocks.is_empty() {
            return Ok(());
        }
        self.wait_for_insert().await?;
        if self.hiding.is_none() {
            self.hiding = Some(self.hide().await?);
        }
        let blocks = std::mem::take(&mut self.blocks);
        (self.block_bytes, self.inserts) = (0, self.inserts + 1);
        match &mut self.hiding {
            Some(Hiding::Spool(file)) => {
                blocks.iter().try_for_each(|block| file.write_all(block)).map_err(spool_failure)
            }
            Some(Hiding::Stage(stage)) => {
                let token = format!("{}-{}", self.attempt, self.inserts);
                let upload =
                    send(self.link, self.insertion.statement(stage), &token, blocks.into_iter().map(Ok)).await?;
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

    fn claim(&self) -> Claim {
        let effect = match &self.hiding {
            None => Effect::Repeatable,
            Some(Hiding::Spool(_)) => Effect::Untraceable,
            Some(Hiding::Stage(stage)) => Effect::Move(Transfer { from: stage.clone(), to: self.table.name.clone() }),
        };
        Claim::new(self.link, self.connection, effect)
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
        let Batch::Arrow(batch) = batch else { return Err(Error::internal("native rows that nobody asked for")) };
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
        if matches!(self.hiding, Some(Hiding::Spool(_))) {
            rejects.tally("rows inserted with no staging table", self.rows);
        }
        Ok(Prepared { receipt: self.claim().receipt()?, rows: self.rows })
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        let Some(Hiding::Spool(file)) = &mut self.hiding else { return self.claim().effect.complete(self.link).await };
        file.rewind().map_err(spool_failure)?;
        let pieces = std::iter::from_fn(|| {
            let mut piece = Vec::new();
            let read = Read::take(&mut *file, SPOOL_PIECE_BYTES).read_to_end(&mut piece).map_err(spool_failure);
            read.map(|length| (length > 0).then(|| Bytes::from(piece))).transpose()
        });
        let statement = self.insertion.statement(&self.table.name);
        let upload = send(self.link, statement, &self.attempt.to_string(), pieces).await?;
        Ok(self.link.outcome(upload.finish().await?).await??)
    }
}
