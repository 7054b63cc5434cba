//! Reads a slot of openGauss from a position on.

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use bytes::Buf;
use drover_common::{Error, Result};
use drover_connector_api::changes::{Backlog, Commit, Counter, Event, LogReader};
use drover_connector_api::migration::Migration;

use super::resync::{self, Resync};
use super::{Start, slot, survey};
use crate::postgres::log::copies::Copies;
use crate::postgres::log::decoder::Caster;
use crate::postgres::log::finale;
use crate::postgres::log::pgoutput::{self, Message, malformed};
use crate::postgres::log::position::{Lsn, Position};
use crate::postgres::log::reader::GRACE_FOR_NEW_TABLES;
use crate::postgres::log::resync::refuse_changed;
use crate::postgres::log::routing::{Fit, Router};
use crate::postgres::log::site::Site;
use crate::postgres::log::slot::START_OVER;
use crate::postgres::log::stream::{Frame, Stream};
use crate::postgres::net::Connection;

pub struct Reader {
    site: Arc<Site>,
    connection: Connection,
    start: Start,
    router: Router,
    position: Position,
    /// They come before all else, and the copies next.
    alterations: Vec<Event>,
    copies: Option<Copies>,
    /// Before this place, the copied tables are ahead of the others. So no batch may end there.
    splice: Lsn,
    stream: Option<Stream>,
    /// The commit sequence number of the transaction that is being read.
    transaction: Option<u64>,
    mark: Option<Lsn>,
    /// Of the catalog, when it was last found to have the known tables.
    fingerprint: Option<[String; 3]>,
    left_out_since: Option<Instant>,
}

impl Reader {
    pub async fn open(
        site: Arc<Site>,
        migration: &Migration<'_>,
        start: Start,
        mut position: Position,
    ) -> Result<Self> {
        let mut connection = site.connect().await?;
        slot::claim(&mut connection, &start.slot, position.lsn).await?;
        let known = position.tables(&start.tables)?;
        let Resync { tables, alterations, copies } =
            resync::run(&site, &mut connection, migration, &start.slot, &known).await?;
        position.amend(&start.tables, &tables)?;
        let (scope, caster) = (resync::scope(migration.patterns), Arc::new(Caster::new(site.clone())));
        Ok(Self {
            router: Router::new(tables, scope, Lsn::default(), Default::default(), caster),
            alterations: alterations.into_iter().map(|alteration| Event::Alter(Box::new(alteration))).collect(),
            splice: copies.as_ref().map(|copies| copies.splice).unwrap_or_default(),
            site,
            connection,
            start,
            position,
            copies,
            stream: None,
            transaction: None,
            mark: None,
            fingerprint: None,
            left_out_since: None,
        })
    }

    /// Whether the tables are no longer the known ones. Changes that were read before it says no, came before any DDL.
    async fn is_outdated(&mut self) -> Result<bool> {
        let answer = self.connection.query(survey::FINGERPRINT).await?;
        let row = answer.last()?;
        let fingerprint = Some([0, 1, 2].map(|place| row.text(place).to_owned()));
        if fingerprint == self.fingerprint && self.left_out_since.is_none() && self.mark.is_none() {
            return Ok(false);
        }
        let Router { tables, scope, .. } = &mut self.router;
        let mut survey = resync::look(&self.site, &mut self.connection, &self.start.slot, scope, tables).await?;
        if survey.problems.is_empty() {
            self.left_out_since = None;
        } else if self.mark.is_some()
            || self.left_out_since.get_or_insert_with(Instant::now).elapsed() > GRACE_FOR_NEW_TABLES
        {
            refuse_changed(&survey.problems)?;
        }
        self.fingerprint = fingerprint;
        Ok(!resync::compare(tables, &mut survey, scope).is_empty())
    }

    /// Also says whether all the changes fit the known tables.
    fn interpret(&mut self, frames: Vec<Frame>) -> Result<(Vec<Event>, Fit)> {
        let (mut events, mut boundary, mut at) = (Vec::new(), None, None);
        for frame in frames {
            let reached = match (frame, self.transaction) {
                (Frame::Keepalive(lsn), transaction) => transaction.is_none().then_some(lsn),
                // It ends with the transaction's sequence number.
                (Frame::Data(bytes), None) if bytes[0] == b'B' && bytes.len() == 33 => {
                    self.transaction = Some((&bytes[25..]).get_u64());
                    None
                }
                // The addresses of the server's standbys.
                (Frame::Data(bytes), _) if bytes[0] == b'S' => None,
                (Frame::Data(bytes), transaction) => match (pgoutput::parse(bytes)?, transaction) {
                    (Message::Commit(end, time), Some(_)) => {
                        (self.transaction, at) = (None, time);
                        Some(end)
                    }
                    (Message::Relation(oid, relation), _) => {
                        self.router.note_relation(oid, relation);
                        None
                    }
                    (Message::Change(oid, change), Some(number)) => {
                        let is_news = self.router.tables.get(&oid).is_some_and(|table| number >= table.copied_before);
                        if is_news && self.router.change(oid, change, Lsn::default(), &mut events)? == Fit::Altered {
                            return Ok((Vec::new(), Fit::Altered));
                        }
                        None
                    }
                    (Message::Remark, _) => None,
                    _ => return Err(malformed("a message is out of its place")),
                },
            };
            if let Some(lsn) = reached.filter(|lsn| *lsn > self.position.lsn && *lsn >= self.splice) {
                (self.position.lsn, boundary) = (lsn, Some(events.len()));
            }
        }
        let lsn = self.position.lsn;
        if let Some(place) = boundary {
            let is_at_mark = self.mark.is_some_and(|mark| mark <= lsn);
            events.insert(place, Event::Commit(Commit { position: self.position.text()?, at, is_at_mark }));
        }
        Ok((events, Fit::Known))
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
        let stream = match &mut self.stream {
            Some(stream) => stream,
            none => none.insert(Stream::start(
                self.site.replicate(&mut self.connection).await?,
                &self.start.slot,
                self.position.lsn,
            )),
        };
        let frames = stream.frames().await?;
        let (events, fit) = self.interpret(frames)?;
        if events.is_empty() && fit == Fit::Known {
            return Ok(events);
        }
        // The log does not say where among these events a TRUNCATE was, so none may pass before the catalog is asked.
        if self.is_outdated().await? {
            return Ok(vec![Event::Restart]);
        }
        if fit == Fit::Altered {
            return Err(Error::user(format!("a table had another replica identity for a while. {START_OVER}")));
        }
        let lsn = self.position.lsn;
        if events.iter().any(|event| matches!(event, Event::Commit(_))) {
            self.mark.take_if(|mark| *mark <= lsn);
        }
        Ok(events)
    }

    async fn confirm(&mut self, position: &str) -> Result<()> {
        match &mut self.stream {
            Some(stream) => stream.confirm(Position::read(position)?.lsn).await,
            None => Ok(()),
        }
    }

    async fn mark_end(&mut self) -> Result<()> {
        self.mark = Some(slot::mark(&self.site, &mut self.connection).await?);
        Ok(())
    }

    async fn backlog(&mut self, position: &str) -> Result<Backlog> {
        let (backlog, is_read) =
            slot::backlog(&mut self.connection, &self.start.slot, Position::read(position)?.lsn).await?;
        match is_read || !self.stream.as_ref().is_some_and(Stream::has_begun) {
            true => Ok(backlog),
            false => Err(Error::transient(format!("{} has ended the stream of its log", self.connection.endpoint()))),
        }
    }

    async fn open_writers(&mut self) -> Result<Vec<String>> {
        finale::open_writers(&self.site, &mut self.connection, &self.router.tables).await
    }

    async fn counters(&mut self) -> Result<Vec<Counter>> {
        survey::counters(&self.site, &mut self.connection, &self.router.tables).await
    }
}
