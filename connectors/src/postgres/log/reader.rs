//! Reads a slot from a position on.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use drover_common::Result;
use drover_connector_api::changes::{Backlog, Counter, Event, LogReader};
use drover_connector_api::migration::{Migration, SourceTable};
use jiff::Timestamp;

use super::decoder::SourceCaster;
use super::pgoutput::{self, Message, malformed};
use super::position::{Lsn, Position};
use super::resync::{CatalogState, CatalogWatcher, Resync, refuse_changed};
use super::routing::{Fit, Router};
use super::site::Site;
use super::stream::{self, Frame, Stream};
use super::tables::{Scope, Tables};
use super::tail::Tail;
use super::{Start, cutover};

/// How often the catalog is looked at. With many tables it is less often, so that it takes a small share of the time.
const LOOK_INTERVAL: Duration = Duration::from_secs(2);
const PAUSES_PER_LOOK: u32 = 50;

pub struct Reader {
    tail: Tail,
    /// As the slot's snapshot has them.
    first_tables: Tables,
    first_sequences: Option<BTreeSet<u32>>,
    /// The commit of the transaction that is being read.
    transaction: Option<Lsn>,
    next_look: Instant,
    is_outdated: bool,
}

/// The last place among some events at which a batch may end.
struct Boundary {
    events_before: usize,
    at: Option<Timestamp>,
}

impl Reader {
    pub async fn open(
        site: Arc<Site>,
        migration: &Migration<'_>,
        start: Start,
        mut position: Position,
    ) -> Result<Self> {
        let (scope, mut connection) = (Scope::of(migration), site.connect().await?);
        start.slot.claim(&site, &mut connection, position.lsn).await?;
        let mut replication = site.replicate(&mut connection).await?;
        position.timeline = stream::check_history(&mut replication, &position).await?;
        let mut watcher = CatalogWatcher { site: &site, connection: &mut connection, scope: &scope, slot: &start.slot };
        let Resync { tables, alterations, copies, checked_at } =
            watcher.resync(migration, &position.tables(&start.tables)?).await?;
        position.amend(&start.tables, &tables)?;
        let copied = copies.as_ref().map(|copies| copies.tables.clone()).unwrap_or_default();
        let is_plain = copies.is_none() && alterations.is_empty();
        let stream = is_plain.then(|| Stream::start(replication, &start.slot, position.lsn));
        let router = Router::new(tables, scope, checked_at, copied, Arc::new(SourceCaster::new(site.clone())));
        let mut tail = Tail::new(site, connection, start.slot, router, position);
        tail.stream = stream;
        tail.put_first(alterations, copies);
        let next_look = Instant::now() + LOOK_INTERVAL;
        Ok(Self {
            tail,
            first_tables: start.tables,
            first_sequences: start.sequences,
            transaction: None,
            next_look,
            is_outdated: false,
        })
    }

    async fn look(&mut self) -> Result<()> {
        let (began, Tail { site, connection, slot, router, .. }) = (Instant::now(), &mut self.tail);
        let mut watcher = CatalogWatcher { site, connection, scope: &router.scope, slot };
        let CatalogState { survey, differences, left_out } = watcher.look(&router.tables).await?;
        self.next_look = Instant::now() + LOOK_INTERVAL.max(began.elapsed() * PAUSES_PER_LOOK);
        if self.tail.is_out_of_patience(!left_out.is_empty()) {
            return refuse_changed(&left_out);
        }
        let tables = &mut self.tail.router.tables;
        if !differences.is_empty() {
            self.is_outdated = true;
        } else if survey.tables != *tables {
            *tables = survey.tables;
            self.tail.position.amend(&self.first_tables, tables)?;
        }
        Ok(())
    }

    fn interpret(&mut self, frames: Vec<Frame>) -> Result<Vec<Event>> {
        let (mut events, mut boundary, mut fit) = (Vec::with_capacity(frames.len()), None, Fit::Known);
        let mut last_commit = None;
        for frame in frames {
            let reached = match (frame, self.transaction) {
                (Frame::Keepalive(lsn), None) => Some(lsn),
                (Frame::Keepalive(_) | Frame::Warning(_), _) => None,
                (Frame::Data(bytes), transaction) => match (pgoutput::parse(bytes)?, transaction) {
                    (Message::Begin(commit), None) => {
                        self.transaction = Some(commit);
                        (commit >= self.tail.splice).then_some(self.tail.splice)
                    }
                    (Message::Commit(end, at), Some(_)) => {
                        (self.transaction, last_commit) = (None, at);
                        Some(end)
                    }
                    (Message::Relation(oid, relation), _) => {
                        self.tail.router.note_relation(oid, relation);
                        None
                    }
                    (Message::Change(oid, change), Some(commit)) => {
                        fit = self.tail.router.change(oid, change, commit, &mut events)?;
                        None
                    }
                    (Message::Truncate(oids), Some(commit)) => {
                        if oids
                            .into_iter()
                            .any(|oid| self.tail.router.truncate(oid, commit, &mut events) == Fit::Altered)
                        {
                            fit = Fit::Altered;
                        }
                        None
                    }
                    (Message::Remark, _) => None,
                    _ => return Err(malformed("a message is out of its place")),
                },
            };
            if reached.is_some_and(|lsn| self.tail.reach(lsn)) {
                boundary = Some(Boundary { events_before: events.len(), at: last_commit });
            }
            if fit == Fit::Altered {
                events.truncate(boundary.as_ref().map_or(0, |boundary| boundary.events_before));
                self.is_outdated = true;
                break;
            }
        }
        let is_past_boundary = boundary.is_some();
        if let Some(Boundary { events_before, at }) = boundary {
            if self.is_outdated {
                events.truncate(events_before);
            }
            events.insert(events_before, self.tail.commit(at, !self.is_outdated)?);
        }
        // Where it can, it waits for a boundary, so that the work up to there is kept.
        let is_between_batches = self.transaction.is_none() && self.tail.position.lsn >= self.tail.splice;
        if fit == Fit::Altered || self.is_outdated && (is_past_boundary || is_between_batches) {
            events.push(Event::Restart);
        }
        Ok(events)
    }
}

#[async_trait]
impl LogReader for Reader {
    async fn next(&mut self) -> Result<Vec<Event>> {
        if let Some(events) = self.tail.first_events().await? {
            return Ok(events);
        }
        if self.transaction.is_none() && !self.is_outdated && Instant::now() >= self.next_look {
            self.look().await?;
        }
        let frames = self.tail.frames().await?;
        self.interpret(frames)
    }

    async fn confirm(&mut self, position: &str) -> Result<()> {
        self.tail.confirm(position).await
    }

    async fn mark_end(&mut self) -> Result<()> {
        // Committing a message writes to disk all before it, and only what is on disk is sent.
        let sql = "SELECT pg_logical_emit_message(true, 'drover', '')";
        let marked = self.tail.site.write(&mut self.tail.connection, sql).await?;
        self.tail.mark = Some(Lsn::parse(marked.last()?.text(0))?);
        self.look().await
    }

    async fn backlog(&mut self, position: &str) -> Result<Backlog> {
        let found = self.tail.slot.backlog(&mut self.tail.connection, Position::read(position)?.lsn).await?;
        self.tail.unless_dropped(found)
    }

    async fn open_writers(&mut self) -> Result<Vec<String>> {
        self.tail.open_writers().await
    }

    fn tables(&self) -> Vec<SourceTable> {
        self.tail.router.scope.owners(&self.tail.router.tables)
    }

    async fn counters(&mut self) -> Result<Vec<Counter>> {
        let Tail { site, connection, router, .. } = &mut self.tail;
        cutover::counters(site, connection, router, (&self.first_tables, self.first_sequences.as_ref())).await
    }

    fn has_late_counters(&self) -> bool {
        self.tail.router.scope.is_same_system
    }
}
