//! Writes one split, a chunk at a time.
//!
//! `LOAD DATA LOCAL` turns bad values into warnings and skips duplicates. So each chunk follows a savepoint, and
//! counts only if the server took every row without a warning. Otherwise it is rolled back and written again by
//! strict `INSERT`s, which grow shorter until the rows at fault stand alone.

use async_trait::async_trait;
use drover_common::work::Receipt;
use drover_common::{Error, Result};
use drover_connector_api::{Batch, Prepared, Rejects, WriteRequest, Writer};

use super::chunk::Chunk;
use super::commit::Transaction;
use super::encode::Encoder;
use super::link::Link;
use super::mode::Mode;
use super::statements::Statements;
use super::{Shared, table, triggers};
use crate::mysql::family::Family;
use crate::mysql::wire::{self, Failure, Reply, optional};

/// Large enough that the round trips between chunks hardly count.
const LOAD_BYTES: usize = 4 << 20;
/// A server parses a whole statement before it writes a row, in many times the memory.
const INSERT_BYTES: usize = 1 << 20;
const DUPLICATE_KEY: [u16; 3] = [1022, 1062, 1586];
/// Warnings about the statement, not its rows: unsafe for the binary log, or deprecated.
const HARMLESS: [u16; 3] = [1592, 1287, 1681];

pub struct SplitWriter<'a> {
    /// Goes back to `kept` after the commit. Dropped before that, it rolls back whatever is not yet prepared.
    pub link: Link,
    pub kept: &'a mut Option<Link>,
    pub transaction: Transaction,
    pub part: Part,
    pub progress: Progress,
    /// For a writer whose split may go on in another table.
    pub(super) sink: Option<&'a Shared>,
}

/// What a writer needs for one table.
pub struct Part {
    pub encoder: Encoder,
    pub statements: Statements,
    pub mode: Mode,
    /// Quoted.
    pub table: String,
    /// For errors.
    pub name: String,
    pub native: Option<&'static str>,
}

#[derive(Default)]
pub struct Progress {
    filling: Chunk,
    /// The server works on this one while the next is read and printed.
    sent: Chunk,
    sent_as: Option<Way>,
    sql: Vec<u8>,
    written: u64,
    skipped: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Load,
    Insert,
}

enum Verdict {
    /// With this many rows left out, whose keys the target has.
    Taken(u64),
    Refused(String),
}

impl<'a> SplitWriter<'a> {
    pub fn new(part: Part, link: Link, transaction: Transaction, kept: &'a mut Option<Link>) -> Self {
        Self { link, kept, transaction, part, progress: Progress::default(), sink: None }
    }

    /// Sees to it that every row so far is either written or rejected.
    pub async fn flush(&mut self, rejects: &mut Rejects) -> Result<()> {
        self.send(rejects).await?;
        self.settle(rejects).await
    }

    fn load_statement(&self) -> Option<&String> {
        self.part.statements.load.as_ref().filter(|_| self.link.can_load && self.transaction.is_two_phase())
    }

    async fn look_for_triggers(&mut self, rejects: &mut Rejects) -> Result<()> {
        // The server must first answer for the chunk that it has.
        self.settle(rejects).await?;
        // This may be a view, which does not show the triggers of its table.
        let is_table = self.transaction.can_roll_back();
        self.part.encoder.lacks_triggers =
            Some(is_table && triggers::are_ruled_out(self.link.client(), &self.part.table).await?);
        Ok(())
    }

    /// Hands the filled chunk to the server, without waiting for its answer.
    async fn send(&mut self, rejects: &mut Rejects) -> Result<()> {
        self.settle(rejects).await?;
        std::mem::swap(&mut self.progress.filling, &mut self.progress.sent);
        let rows = self.progress.sent.rows();
        if rows > 0 && self.transaction.can_roll_back() {
            self.link.client().execute("SAVEPOINT drover").await?;
            let load = self.load_statement().filter(|_| !self.progress.sent.needs_insert).cloned();
            let largest = self.link.largest_statement;
            let Progress { sent, sent_as, sql, .. } = &mut self.progress;
            if let Some(load) = load {
                // A proxy or the login's rights may forbid what the server allows.
                self.link.can_load =
                    optional(self.link.client().send_load(&load, &sent.text, largest).await)?.is_some();
                *sent_as = self.link.can_load.then_some(Way::Load);
            } else if sent.insert(0..rows, &self.part.statements, largest, sql) == rows {
                self.link.client().send(sql).await?;
                *sent_as = Some(Way::Insert);
            }
        }
        Ok(())
    }

    /// Sees to it that each row of the sent chunk is either written or rejected.
    async fn settle(&mut self, rejects: &mut Rejects) -> Result<()> {
        let rows = self.progress.sent.rows();
        let verdict = match self.progress.sent_as.take() {
            Some(way) => Some(self.verdict(way, rows).await?),
            None => None,
        };
        match verdict {
            Some(Verdict::Taken(skipped)) => self.progress.took(rows, skipped),
            _ => self.insert_carefully(rejects).await?,
        }
        self.progress.sent.clear();
        Ok(())
    }

    async fn insert_carefully(&mut self, rejects: &mut Rejects) -> Result<()> {
        let rows = self.progress.sent.rows();
        // Without a rollback, nobody knows how much of a failed statement of several rows was written.
        // In AnalyticDB, which has no triggers, it does no harm to replace those rows again.
        let may_repeat = self.link.connection.family == Family::AnalyticDb
            && matches!(self.part.mode, Mode::Replace | Mode::Update(_));
        let longest = if self.transaction.can_roll_back() || may_repeat { rows } else { 1 };
        let (mut next, mut run) = (0, longest.div_ceil(2));
        while next < rows {
            let (largest, Progress { sent, sql, .. }) = (self.link.largest_statement, &mut self.progress);
            let count =
                match sent.insert(next..rows.min(next + run), &self.part.statements, largest.min(INSERT_BYTES), sql) {
                    0 => sent.insert(next..next + 1, &self.part.statements, largest, sql),
                    count => count,
                };
            let verdict = if count == 0 {
                Verdict::Refused("the row is larger than the server's max_allowed_packet".into())
            } else {
                if self.transaction.can_roll_back() {
                    self.link.client().execute("SAVEPOINT drover").await?;
                }
                self.link.client().send(sql).await?;
                self.verdict(Way::Insert, count).await?
            };
            match verdict {
                Verdict::Taken(skipped) => {
                    self.progress.took(count, skipped);
                    (next, run) = (next + count, longest.min(2 * count));
                }
                Verdict::Refused(_) if count > 1 => run = count / 2,
                Verdict::Refused(reason) => {
                    let reason = self.part.encoder.identity.collision(&reason).unwrap_or(reason);
                    let row = self.progress.sent.original(next);
                    rejects.add(self.part.encoder.dirty_row(&row, self.column_named_in(&reason), reason))?;
                    next += 1;
                }
            }
        }
        Ok(())
    }

    /// Reads the answer to a statement of `rows` rows. If they are refused, none of them is left in the table.
    async fn verdict(&mut self, way: Way, rows: usize) -> Result<Verdict> {
        let verdict = match self.link.client().reply().await {
            // A strict statement leaves only notes, and those of no value that the encoder lets through.
            Ok(_) if !self.transaction.can_roll_back() => Verdict::Taken(0),
            Ok(reply) => self.judge(&reply, way, rows as u64).await?,
            Err(Failure::Refused(refusal)) if refusal.is_about_a_row() => {
                let is_skipped = self.part.mode == Mode::Ignore && rows == 1 && DUPLICATE_KEY.contains(&refusal.code);
                if is_skipped { Verdict::Taken(1) } else { Verdict::Refused(refusal.message) }
            }
            Err(failure) => return Err(failure.into()),
        };
        if matches!(verdict, Verdict::Refused(_)) && self.transaction.can_roll_back() {
            self.transaction.roll_back_to_savepoint(self.link.client()).await?;
        }
        Ok(verdict)
    }

    /// The server has fitted a value of its own making to the column's scale, as it does for any client.
    fn rounds_generated_column(&self, warnings: &Reply, row: usize, code: u16) -> bool {
        const TRUNCATED: u16 = 1265;
        let message = warnings.get(row, "Message").unwrap_or_default();
        code == TRUNCATED
            && warnings.get(row, "Level") == Some("Note")
            && self.part.statements.generated.iter().any(|name| message.contains(name.as_str()))
    }

    async fn judge(&mut self, reply: &Reply, way: Way, rows: u64) -> wire::Result<Verdict> {
        let mut duplicates = 0;
        if reply.warnings > 0 {
            let warnings = self.link.client().query("SHOW WARNINGS").await?;
            for row in 0..warnings.rows.len() {
                let code = warnings.get(row, "Code").and_then(|code| code.parse().ok()).unwrap_or_default();
                if self.part.mode == Mode::Ignore && DUPLICATE_KEY.contains(&code) {
                    duplicates += 1;
                } else if !HARMLESS.contains(&code) && !self.rounds_generated_column(&warnings, row, code) {
                    return Ok(Verdict::Refused(warnings.get(row, "Message").unwrap_or_default().into()));
                }
            }
            if warnings.rows.len() < reply.warnings.into() || reply.warnings == u16::MAX {
                return Ok(Verdict::Refused(
                    "the server has more warnings than its max_error_count lets it list".into(),
                ));
            }
        }
        // The records, deleted and skipped rows of a load, in that order in every language.
        let counts: Vec<u64> =
            reply.info.split(|c: char| !c.is_ascii_digit()).filter_map(|word| word.parse().ok()).collect();
        Ok(match (way, &counts[..]) {
            (Way::Load, &[records, _, skipped, ..]) if records == rows && skipped == duplicates => {
                Verdict::Taken(skipped)
            }
            (Way::Load, _) => Verdict::Refused(reply.info.clone()),
            (Way::Insert, _) if self.part.mode == Mode::Ignore => Verdict::Taken(rows.saturating_sub(reply.affected)),
            (Way::Insert, _) => Verdict::Taken(0),
        })
    }

    fn column_named_in(&self, message: &str) -> Option<&str> {
        let message = message.replace("Column '", "column '");
        let is_named = |name: &&str| {
            [format!("column '{name}'"), format!(".`{name}`"), format!(".{name}'")]
                .iter()
                .any(|form| message.contains(form))
        };
        let names = self.part.encoder.pairs.iter().map(|(_, column)| column.name.as_str());
        names.filter(|_| !message.starts_with("Duplicate")).find(is_named)
    }

    async fn finish(&mut self, rejects: &mut Rejects) -> Result<Receipt> {
        self.flush(rejects).await?;
        rejects.tally("rows skipped by insert ignore, since the target has their keys", self.progress.skipped);
        self.transaction.prepare(self.link.client()).await?;
        self.transaction.receipt()
    }

    /// The error of too many dirty rows is passed on as it is.
    fn placed(&self, error: Error) -> Error {
        if error.kind() == drover_common::ErrorKind::TooManyDirtyRows { error } else { error.context(&self.part.name) }
    }
}

impl Progress {
    fn took(&mut self, rows: usize, skipped: u64) {
        self.written += rows as u64;
        self.skipped += skipped;
    }
}

#[async_trait]
impl Writer for SplitWriter<'_> {
    fn native(&self) -> Option<&'static str> {
        self.part.native
    }

    fn receipt_in_advance(&self) -> Option<Receipt> {
        (!self.transaction.can_roll_back()).then(|| self.transaction.receipt().unwrap_or_default())
    }

    async fn write(&mut self, batch: Batch, rejects: &mut Rejects) -> Result<()> {
        let batch = batch.into_arrow()?;
        if self.part.encoder.lacks_triggers.is_none() && self.part.encoder.depends_on_triggers(&batch) {
            self.look_for_triggers(rejects).await.map_err(|error| self.placed(error))?;
        }
        self.part.encoder.encode(batch, &mut self.progress.filling, rejects)?;
        if self.progress.filling.reaches(if self.load_statement().is_some() { LOAD_BYTES } else { INSERT_BYTES }) {
            self.send(rejects).await.map_err(|error| self.placed(error))?;
        }
        Ok(())
    }

    async fn next_part(&mut self, request: WriteRequest<'_>, rejects: &mut Rejects) -> Result<()> {
        let sink = self.sink.ok_or_else(|| Error::internal("this writer takes one table"))?;
        self.flush(rejects).await.map_err(|error| self.placed(error))?;
        let (target, listed) = sink.keys.target_for(request.split)?;
        let next = sink.describe(&mut self.link, &target, &listed).await?;
        if next.transactional != self.transaction.can_roll_back() {
            return Err(Error::internal("tables with and without transactions in one split"));
        }
        let pairs = table::pairs(next.target_columns(&request.layout.schema, sink.reader_lists_no_columns)?);
        self.part = sink.part(&mut self.link, &next, pairs, request.layout).await?;
        Ok(())
    }

    async fn prepare(&mut self, rejects: &mut Rejects) -> Result<Prepared> {
        let receipt = self.finish(rejects).await.map_err(|error| self.placed(error))?;
        Ok(Prepared { receipt, rows: self.progress.written })
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        let Self { mut link, kept, transaction, part, .. } = *self;
        transaction.commit(&mut link).await.map_err(|failure| failure.at(part.name))?;
        *kept = Some(link);
        Ok(())
    }
}
