//! Applies a log in batches of whole transactions, each under a grant that stores its position.
//!
//! Why every change is applied once:
//! 1. A batch is one transaction of the target. Its receipt and its position are stored before it commits.
//! 2. After a death, the target says what became of the receipt, and so whether the position holds.
//! 3. The source hears of a position only once it holds, so it still has all that comes after.

use std::time::{Duration, Instant};

use drover_common::{Error, Result, failpoint};
use drover_connector_api::changes::{Applier, Commit, Event, LogReader, Row};
use jiff::Timestamp;
use tokio::sync::{Mutex, mpsc, watch};

use super::reading::{Progress, Reading};
use super::tables::Tables;
use super::{BatchGate, Ending, Goal, Run};

/// Chunks of events that are read ahead.
const READ_AHEAD: usize = 32;
/// Changes past this go to the target, where they stay hidden until their batch ends. So a transaction of any size
/// takes the same memory.
const MOST_PENDING_BYTES: usize = 32 << 20;
/// So many go early, if there is nothing else to do.
const LEAST_PART_BYTES: usize = 4 << 20;
/// What a pending change takes beside its values.
const BYTES_PER_CHANGE: usize = 256;
/// Each batch costs the store a write and the target a commit.
const SHORTEST_BATCH: Duration = Duration::from_millis(100);
/// While there is a backlog, a batch ends with the first transaction after this long.
const LONGEST_BATCH: Duration = Duration::from_secs(1);
/// How often a position is stored that has moved without any change, so that the source can drop its log.
const IDLE_INTERVAL: Duration = Duration::from_secs(2);

type Chunks = mpsc::Receiver<Result<Vec<Event>>>;

impl Run<'_> {
    pub(super) async fn apply_from(self, position: &str) -> Result<Ending> {
        let progress = watch::Sender::new(Progress { position: position.to_owned(), ..Progress::default() });
        let mut prepared = 0;
        self.gate.check().await?;
        loop {
            let (follower, position) = (self.follower, progress.borrow().position.clone());
            let mut reader = follower.log.open(&follower.ends.migration(), self.log_spec, &position).await?;
            if follower.goal != Goal::Forever {
                reader.mark_end().await?;
            }
            let (reader, (sender, chunks)) = (Mutex::new(reader), mpsc::channel(READ_AHEAD));
            let ends_at_mark = follower.goal == Goal::CatchUp;
            let reading = Reading { reader: &reader, progress: progress.subscribe(), gate: self.gate, ends_at_mark };
            let mut batches = Batches {
                run: self,
                reader: &reader,
                chunks,
                progress: &progress,
                prepared: &mut prepared,
                tables: Tables::default(),
                applier: None,
                batch: Batch::default(),
                boundary: Some(position),
                last_grant: Instant::now(),
                has_open_grant: false,
                unstamped_since: None,
            };
            let ending = tokio::select! {
                ending = batches.apply() => ending?,
                never = reading.feed(sender) => match never {},
            };
            if let Some(ending) = ending {
                return Ok(ending);
            }
            // Rolling back is left to the target, and it must not meet the next batch of this attempt.
            drop(batches);
            tokio::time::sleep(SHORTEST_BATCH).await;
        }
    }
}

pub(super) struct Batches<'a> {
    pub run: Run<'a>,
    pub reader: &'a Mutex<Box<dyn LogReader>>,
    pub progress: &'a watch::Sender<Progress>,
    chunks: Chunks,
    /// How many batches this attempt has prepared.
    prepared: &'a mut u64,
    tables: Tables,
    applier: Option<Box<dyn Applier>>,
    batch: Batch,
    /// The position after the last event, unless that is in the middle of a transaction.
    boundary: Option<String>,
    last_grant: Instant,
    /// The coordinator has yet to hear that the last batch was committed.
    has_open_grant: bool,
    /// When the first batch was committed that the target's stamp does not cover.
    unstamped_since: Option<Instant>,
}

#[derive(Default)]
struct Batch {
    changes: u64,
    pending_bytes: usize,
    first_change: Option<Instant>,
    /// The target's transaction has begun.
    is_open: bool,
    last_commit: Option<Timestamp>,
}

impl Batches<'_> {
    /// `None` if the log is to be opened again.
    async fn apply(&mut self) -> Result<Option<Ending>> {
        if !self.apply_to_mark().await? {
            return Ok(None);
        }
        let goal = self.run.follower.goal;
        let ending = match goal {
            Goal::Cutover if self.cut_over().await? => Ending::Done,
            Goal::Cutover => return Ok(None),
            _ => Ending::Paused,
        };
        let position = self.progress.borrow().position.clone();
        let mut reader = self.reader.lock().await;
        reader.confirm(&position).await?;
        // The round trip also gives the source the time to take that in.
        let held_bytes = reader.backlog(&position).await?.held_bytes;
        self.run.gate.show(drover_proto::Following { held_bytes, ..Default::default() });
        Ok(Some(ending))
    }

    /// Applies changes up to the reader's mark, whose position then holds. False if the log is to be opened again.
    pub(super) async fn apply_to_mark(&mut self) -> Result<bool> {
        loop {
            let events = match tokio::time::timeout(IDLE_INTERVAL, self.chunks.recv()).await {
                Ok(Some(Ok(events))) => events,
                Ok(Some(Err(error))) => {
                    if !error.is_retryable() {
                        self.commit(true).await?;
                    }
                    return Err(error);
                }
                Ok(None) => return Err(Error::internal("the log's reader has ended")),
                Err(_) => {
                    self.commit(false).await?;
                    continue;
                }
            };
            let last_commit = events.iter().rposition(|event| matches!(event, Event::Commit(_)));
            let mut is_at_mark = false;
            for (place, event) in events.into_iter().enumerate() {
                match event {
                    Event::Restart => return Ok(false),
                    Event::Commit(commit) => {
                        is_at_mark |= commit.is_at_mark;
                        self.end_transaction(commit);
                        if last_commit == Some(place) && (is_at_mark || self.is_due()) {
                            self.commit(is_at_mark).await?;
                        }
                    }
                    event => self.take(event).await?,
                }
            }
            if is_at_mark {
                return Ok(true);
            }
            if self.has_idle_target() {
                self.flush().await?;
            }
            if self.has_open_grant && self.boundary.is_some() && self.chunks.is_empty() {
                let interval = self.run.follower.change_target.batch_interval().unwrap_or(SHORTEST_BATCH);
                tokio::time::sleep(interval.saturating_sub(self.last_grant.elapsed())).await;
            }
        }
    }

    /// In a large transaction, the target can work while the source decodes the rest. But each part costs a table
    /// without a key a scan, and a warehouse a write.
    fn has_idle_target(&self) -> bool {
        self.batch.pending_bytes >= LEAST_PART_BYTES
            && self.chunks.is_empty()
            && self.tables.all_pending_have_keys()
            && self.run.follower.change_target.batch_interval().is_none()
    }

    fn is_due(&self) -> bool {
        self.chunks.is_empty() || self.batch.first_change.is_some_and(|first| first.elapsed() >= LONGEST_BATCH)
    }

    fn end_transaction(&mut self, Commit { position, at, .. }: Commit) {
        self.boundary = Some(position);
        if let Some(at) = at.filter(|_| self.batch.changes > 0)
            && self.batch.last_commit.replace(at).is_none()
        {
            self.progress.send_modify(|progress| progress.behind_since = Some(at));
        }
    }

    async fn take(&mut self, event: Event) -> Result<()> {
        let follower = self.run.follower;
        let bytes = match event {
            Event::Insert(id, row) => {
                let bytes = row.size();
                self.tables.change(id, |pending, shape| pending.insert(shape, row)).map(|()| bytes)?
            }
            Event::Update { table, old, new } => {
                let bytes = old.as_ref().map_or(0, Row::size) + new.size();
                self.tables.change(table, |pending, shape| pending.update(shape, old, new)).map(|()| bytes)?
            }
            Event::Delete(id, row) => {
                let bytes = row.size();
                self.tables.change(id, |pending, shape| pending.delete(shape, row)).map(|()| bytes)?
            }
            Event::Truncate(id) => {
                let (tables, applier) = self.open().await?;
                tables.truncate(id, applier).await.map(|()| 0)?
            }
            Event::Cascading(id, changes) => {
                // They act on the rows as those stand now.
                self.flush().await?;
                let (tables, applier) = self.open().await?;
                let count = tables.cascade(id, changes, applier).await?;
                self.count(count, 0);
                return Ok(());
            }
            Event::Table(id, table) => {
                if self.tables.has_pending(id) {
                    self.flush().await?;
                }
                return self.tables.describe(&follower.ends, id, table);
            }
            Event::Alter(alteration) if self.boundary.is_some() => {
                // The grant also proves that this attempt is still the latest.
                self.commit(true).await?;
                self.applier = None;
                follower.refuse_to_uncover(&alteration).await?;
                return self.run.alter(*alteration).await;
            }
            Event::Alter(_) | Event::Commit(_) | Event::Restart => {
                return Err(Error::internal("the log has an event out of its place"));
            }
        };
        self.count(1, bytes + BYTES_PER_CHANGE);
        if self.batch.pending_bytes >= MOST_PENDING_BYTES {
            self.flush().await?;
        }
        Ok(())
    }

    fn count(&mut self, changes: u64, pending_bytes: usize) {
        if self.batch.changes == 0 {
            self.batch.first_change = Some(Instant::now());
            self.progress
                .send_modify(|progress| progress.behind_since = progress.behind_since.or(Some(Timestamp::now())));
        }
        self.boundary = None;
        self.batch.changes += changes;
        self.batch.pending_bytes += pending_bytes;
    }

    /// Begins the target's transaction, unless it has begun.
    async fn open(&mut self) -> Result<(&mut Tables, &mut dyn Applier)> {
        let follower = self.run.follower;
        let applier = match &mut self.applier {
            Some(applier) => applier,
            none => none.insert(follower.change_target.applier(&follower.target).await?),
        };
        if !self.batch.is_open {
            applier.begin(self.run.attempt, *self.prepared).await?;
            self.batch.is_open = true;
        }
        Ok((&mut self.tables, applier.as_mut()))
    }

    async fn flush(&mut self) -> Result<&mut dyn Applier> {
        self.batch.pending_bytes = 0;
        let (tables, applier) = self.open().await?;
        tables.flush(applier).await?;
        Ok(applier)
    }

    /// Ends the batch, if it is between two transactions. With `settle`, the coordinator then knows that it holds.
    async fn commit(&mut self, settle: bool) -> Result<()> {
        let (Some(position), gate) = (self.boundary.clone(), self.run.gate) else { return Ok(()) };
        let changes = self.batch.changes;
        if changes > 0 {
            self.open().await?;
            *self.prepared += 1;
            let applier = self.flush().await?;
            let receipt = applier.prepare().await?;
            failpoint::reach("batch-before-grant");
            gate.pass(Some(receipt), &position, changes).await?;
            failpoint::reach("batch-after-grant");
            applier.commit().await?;
            failpoint::reach("batch-after-commit");
            let behind_since = std::mem::take(&mut self.batch).last_commit.filter(|_| !self.chunks.is_empty());
            self.progress.send_modify(|progress| {
                *progress = Progress { position: position.clone(), changes: progress.changes + changes, behind_since };
            });
            (self.last_grant, self.has_open_grant) = (Instant::now(), true);
            self.unstamped_since.get_or_insert(self.last_grant);
        }
        let has_news = self.has_open_grant || self.progress.borrow().position != position;
        let settle = settle || has_news && self.last_grant.elapsed() >= IDLE_INTERVAL;
        if self.unstamped_since.take_if(|since| settle || since.elapsed() >= IDLE_INTERVAL).is_some() {
            gate.raise().await?;
        }
        if settle {
            gate.pass(None, &position, 0).await?;
            self.progress.send_modify(|progress| (progress.position, progress.behind_since) = (position, None));
            (self.last_grant, self.has_open_grant) = (Instant::now(), false);
        }
        Ok(())
    }
}
