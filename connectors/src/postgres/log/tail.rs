//! What the readers of PostgreSQL and openGauss share: a slot's stream, and how far it has been read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use drover_common::{Error, Result};
use drover_connector_api::changes::{Alteration, Backlog, Commit, Event};
use jiff::Timestamp;

use super::copies::Copies;
use super::cutover;
use super::position::{Lsn, Position};
use super::routing::Router;
use super::site::Site;
use super::slot::Slot;
use super::stream::{Frame, Stream};
use crate::postgres::net::Connection;

/// A new table often gets its primary key a moment later.
const GRACE_FOR_NEW_TABLES: Duration = Duration::from_secs(60);

pub struct Tail {
    pub site: Arc<Site>,
    pub connection: Connection,
    pub slot: Slot,
    pub router: Router,
    /// After the last transaction that has been read.
    pub position: Position,
    /// Before this place, the copied tables are ahead of the others. So no batch may end there.
    pub splice: Lsn,
    pub stream: Option<Stream>,
    pub mark: Option<Lsn>,
    /// Since when the source has had a new table that cannot be followed.
    pub left_out_since: Option<Instant>,
    /// They come before all else, and the copies next.
    alterations: Vec<Event>,
    copies: Option<Copies>,
}

impl Tail {
    pub fn new(site: Arc<Site>, connection: Connection, slot: Slot, router: Router, position: Position) -> Self {
        let (splice, stream, mark, left_out_since, alterations, copies) = Default::default();
        Self { site, connection, slot, router, position, splice, stream, mark, left_out_since, alterations, copies }
    }

    /// Has these come before any more of the log. Until they have, nobody would answer the server on a stream.
    pub fn put_first(&mut self, alterations: Vec<Alteration>, copies: Option<Copies>) {
        self.alterations = alterations.into_iter().map(|alteration| Event::Alter(Box::new(alteration))).collect();
        self.splice = copies.as_ref().map(|copies| copies.splice).unwrap_or_default();
        self.copies = copies;
    }

    /// The next events of those that were put first. `None` once the log is to be read.
    pub async fn first_events(&mut self) -> Result<Option<Vec<Event>>> {
        if !self.alterations.is_empty() {
            return Ok(Some(std::mem::take(&mut self.alterations)));
        }
        let Some(copies) = &mut self.copies else { return Ok(None) };
        let events = copies.next(&mut self.router).await?;
        if events.is_none() {
            self.copies = None;
        }
        Ok(events)
    }

    pub async fn frames(&mut self) -> Result<Vec<Frame>> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            none => {
                let replication = self.site.replicate(&mut self.connection).await?;
                none.insert(Stream::start(replication, &self.slot, self.position.lsn))
            }
        };
        stream.frames().await
    }

    /// Whether a batch may end after what has been read, which is then all before `lsn`.
    pub fn reach(&mut self, lsn: Lsn) -> bool {
        let is_news = lsn > self.position.lsn && lsn >= self.splice;
        if is_news {
            self.position.lsn = lsn;
        }
        is_news
    }

    /// For the place that was last reached. The mark is passed only if the tables are `is_current`.
    pub fn commit(&mut self, at: Option<Timestamp>, is_current: bool) -> Result<Event> {
        let lsn = self.position.lsn;
        let is_at_mark = is_current && self.mark.take_if(|mark| *mark <= lsn).is_some();
        Ok(Event::Commit(Commit { position: self.position.text()?, at, is_at_mark }))
    }

    /// Takes note of whether a new table is left out, and says if the job must stop for it. A mark cannot wait.
    pub fn is_out_of_patience(&mut self, has_left_out: bool) -> bool {
        self.left_out_since = has_left_out.then(|| self.left_out_since.unwrap_or_else(Instant::now));
        self.left_out_since.is_some_and(|since| self.mark.is_some() || since.elapsed() >= GRACE_FOR_NEW_TABLES)
    }

    pub async fn confirm(&mut self, position: &str) -> Result<()> {
        match &mut self.stream {
            Some(stream) => stream.confirm(Position::read(position)?.lsn).await,
            None => Ok(()),
        }
    }

    /// Takes the slot's backlog, with whether somebody reads it. Fails if that is no longer this reader.
    pub fn unless_dropped(&self, (backlog, is_read): (Backlog, bool)) -> Result<Backlog> {
        match is_read || !self.stream.as_ref().is_some_and(Stream::has_begun) {
            true => Ok(backlog),
            false => Err(Error::transient(format!("{} has ended the stream of its log", self.connection.endpoint()))),
        }
    }

    pub async fn open_writers(&mut self) -> Result<Vec<String>> {
        cutover::open_writers(&self.site, &mut self.connection, &self.router.tables).await
    }
}
