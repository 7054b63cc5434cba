//! Reads a slot from a position on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use drover_common::{Error, Result};
use drover_connector_api::changes::{Backlog, Commit, Counter, Event, LogReader};
use drover_connector_api::migration::Migration;
use jiff::Timestamp;

use super::copies::Copies;
use super::decoder::Caster;
use super::pgoutput::{self, Message, malformed};
use super::position::{Lsn, Position};
use super::resync::{Lookout, Resync, Sighting, refuse_changed};
use super::routing::{Fit, Router};
use super::site::Site;
use super::stream::{self, Frame, Stream};
use super::tables::Scope;
use super::{Start, finale};
use crate::postgres::net::Connection;

/// How often the catalog is looked at. With many tables it is less often, so that it takes a small share of the time.
const LOOK_INTERVAL: Duration = Duration::from_secs(2);
const PAUSES_PER_LOOK: u32 = 50;
/// A new table often gets its primary key a moment later.
pub const GRACE_FOR_NEW_TABLES: Duration = Duration::from_secs(60);

pub struct Reader {
    site: Arc<Site>,
    connection: Connection,
    start: Start,
    router: Router,
    /// After the last transaction that has been read.
    position: Position,
    /// They come before all else.
    alterations: Vec<Event>,
    /// They come next.
    copies: Option<Copies>,
    /// Before this place, the copied tables are ahead of the others. So no batch may end there.
    splice: Lsn,
    stream: Option<Stream>,
    /// The commit of the transaction that is being read.
    transaction: Option<Lsn>,
    mark: Option<Lsn>,
    next_look: Instant,
    left_out_since: Option<Instant>,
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
        let mut lookout = Lookout { site: &site, connection: &mut connection, scope: &scope, slot: &start.slot };
        let Resync { tables, alterations, copies, checked_at } =
            lookout.resync(migration, &position.tables(&start.tables)?).await?;
        position.amend(&start.tables, &tables)?;
        let (splice, copied) = copies.as_ref().map(|copies| (copies.splice, copies.tables.clone())).unwrap_or_default();
        // Until the copies are read, nobody would answer the server on the stream.
        let is_plain = copies.is_none() && alterations.is_empty();
        Ok(Self {
            router: Router::new(tables, scope, checked_at, copied, Arc::new(Caster::new(site.clone()))),
            stream: is_plain.then(|| Stream::start(replication, &start.slot, position.lsn)),
            alterations: alterations.into_iter().map(|alteration| Event::Alter(Box::new(alteration))).collect(),
            site,
            connection,
            start,
            position,
            copies,
            splice,
            transaction: None,
            mark: None,
            next_look: Instant::now() + LOOK_INTERVAL,
            left_out_since: None,
            is_outdated: false,
        })
    }

    async fn look(&mut self, grace: Duration) -> Result<()> {
        let (began, Router { tables, scope, .. }) = (Instant::now(), &mut self.router);
        let mut lookout = Lookout { site: &self.site, connection: &mut self.connection, scope, slot: &self.start.slot };
        let Sighting { survey, differences, left_out } = lookout.look(tables).await?;
        self.next_look = Instant::now() + LOOK_INTERVAL.max(began.elapsed() * PAUSES_PER_LOOK);
        if left_out.is_empty() {
            self.left_out_since = None;
        } else if self.left_out_since.get_or_insert(began).elapsed() >= grace {
            return refuse_changed(&left_out);
        }
        if !differences.is_empty() {
            self.is_outdated = true;
        } else if survey.tables != *tables {
            *tables = survey.tables;
            self.position.amend(&self.start.tables, tables)?;
        }
        Ok(())
    }

    /// Whether a batch may end after what has been read, which is then all before `lsn`.
    fn reach(&mut self, lsn: Lsn) -> bool {
        let is_news = lsn > self.position.lsn && lsn >= self.splice;
        if is_news {
            self.position.lsn = lsn;
        }
        is_news
    }

    fn interpret(&mut self, frames: Vec<Frame>) -> Result<Vec<Event>> {
        let (mut events, mut boundary, mut fit) = (Vec::with_capacity(frames.len()), None, Fit::Known);
        let mut last_commit = None;
        for frame in frames {
            let reached = match (frame, self.transaction) {
                (Frame::Keepalive(lsn), None) => Some(lsn),
                (Frame::Keepalive(_), Some(_)) => None,
                (Frame::Data(bytes), transaction) => match (pgoutput::parse(bytes)?, transaction) {
                    (Message::Begin(commit), None) => {
                        self.transaction = Some(commit);
                        (commit >= self.splice).then_some(self.splice)
                    }
                    (Message::Commit(end, at), Some(_)) => {
                        (self.transaction, last_commit) = (None, at);
                        Some(end)
                    }
                    (Message::Relation(oid, relation), _) => {
                        self.router.note_relation(oid, relation);
                        None
                    }
                    (Message::Change(oid, change), Some(commit)) => {
                        fit = self.router.change(oid, change, commit, &mut events)?;
                        None
                    }
                    (Message::Truncate(oids), Some(commit)) => {
                        if oids.into_iter().any(|oid| self.router.truncate(oid, commit, &mut events) == Fit::Altered) {
                            fit = Fit::Altered;
                        }
                        None
                    }
                    (Message::Remark, _) => None,
                    _ => return Err(malformed("a message is out of its place")),
                },
            };
            if reached.is_some_and(|lsn| self.reach(lsn)) {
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
            let lsn = self.position.lsn;
            let is_at_mark = !self.is_outdated && self.mark.take_if(|mark| *mark <= lsn).is_some();
            if self.is_outdated {
                events.truncate(events_before);
            }
            events.insert(events_before, Event::Commit(Commit { position: self.position.text()?, at, is_at_mark }));
        }
        // Where it can, it waits for a boundary, so that the work up to there is kept.
        let is_between_batches = self.transaction.is_none() && self.position.lsn >= self.splice;
        if fit == Fit::Altered || self.is_outdated && (is_past_boundary || is_between_batches) {
            events.push(Event::Restart);
        }
        Ok(events)
    }
}

#[async_trait]
impl LogReader for Reader {
    async fn next(&mut self) -> Result<Vec<Event>> {
        if !self.alterations.is_empty() {
            return Ok(std::mem::take(&mut self.alterations));
        }
        if let Some(copies) = &mut self.copies {
            match copies.next(&mut self.router).await? {
                Some(events) => return Ok(events),
                None => self.copies = None,
            }
        }
        if self.transaction.is_none() && !self.is_outdated && Instant::now() >= self.next_look {
            self.look(GRACE_FOR_NEW_TABLES).await?;
        }
        let stream = match &mut self.stream {
            Some(stream) => stream,
            none => none.insert(Stream::start(
                self.site.replicate(&mut self.connection).await?,
                &self.start.slot,
                self.position.lsn,
            )),
        };
        let frames = stream.frames().await?;
        self.interpret(frames)
    }

    async fn confirm(&mut self, position: &str) -> Result<()> {
        match &mut self.stream {
            Some(stream) => stream.confirm(Position::read(position)?.lsn).await,
            None => Ok(()),
        }
    }

    async fn mark_end(&mut self) -> Result<()> {
        // Committing a message writes to disk all before it, and only what is on disk is sent.
        let marked =
            self.site.write(&mut self.connection, "SELECT pg_logical_emit_message(true, 'drover', '')").await?;
        self.mark = Some(Lsn::parse(marked.last()?.text(0))?);
        self.look(Duration::ZERO).await
    }

    async fn backlog(&mut self, position: &str) -> Result<Backlog> {
        let (backlog, is_read) = self.start.slot.backlog(&mut self.connection, Position::read(position)?.lsn).await?;
        match is_read || !self.stream.as_ref().is_some_and(Stream::has_begun) {
            true => Ok(backlog),
            false => Err(Error::transient(format!("{} has ended the stream of its log", self.connection.endpoint()))),
        }
    }

    async fn open_writers(&mut self) -> Result<Vec<String>> {
        finale::open_writers(&self.site, &mut self.connection, &self.router.tables).await
    }

    async fn counters(&mut self) -> Result<Vec<Counter>> {
        finale::counters(&self.site, &mut self.connection, &self.router, &self.start.tables).await
    }
}
