//! Reads a slot of openGauss from a position on.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Buf;
use drover_common::{Error, Result};
use drover_connector_api::changes::{Backlog, Counter, Event, LogReader};
use drover_connector_api::database::Access;
use drover_connector_api::migration::{Destination, Migration, SourceTable};
use jiff::Timestamp;

use super::resync::{self, Resync};
use super::{Start, slot, survey};
use crate::postgres::log::decoder::SourceCaster;
use crate::postgres::log::pgoutput::{self, Message, malformed};
use crate::postgres::log::position::{Lsn, Position};
use crate::postgres::log::resync::refuse_changed;
use crate::postgres::log::routing::{Fit, Router};
use crate::postgres::log::site::Site;
use crate::postgres::log::slot::START_OVER;
use crate::postgres::log::stream::Frame;
use crate::postgres::log::tables::Tables;
use crate::postgres::log::tail::Tail;

/// In the warning that the rest of a transaction is left out.
const GAP_WARNING: &[u8] = b"SKIP_START_LSN";

pub struct Reader {
    tail: Tail,
    source: Access,
    start: Start,
    transaction: Option<Transaction>,
    /// Of the catalog, when it was last found to have the known tables.
    fingerprint: Option<[String; 3]>,
}

/// The one that is being read.
#[derive(Clone, Copy)]
struct Transaction {
    id: u64,
    sequence_number: u64,
    has_gap: bool,
}

/// What some frames of the log come to.
enum Reading {
    /// With the last place among them at which a batch may end.
    Events(Vec<Event>, Option<(usize, Option<Timestamp>)>),
    /// A change does not fit its table.
    Misfit,
    /// The server has left out changes that the target may lack.
    Gap,
}

fn router(site: &Arc<Site>, tables: Tables, migration: &Migration<'_>) -> Router {
    let (scope, caster) = (resync::scope(migration.patterns), Arc::new(SourceCaster::new(site.clone())));
    Router::new(tables, scope, Lsn::default(), Default::default(), caster)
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
            resync::run(&site, &mut connection, migration, &start.slot, &known, false).await?;
        position.amend(&start.tables, &tables)?;
        let router = router(&site, tables, migration);
        let mut tail = Tail::new(site, connection, start.slot.clone(), router, position);
        tail.put_first(alterations, copies);
        Ok(Self { tail, source: migration.source.clone(), start, transaction: None, fingerprint: None })
    }

    /// Copies all tables in the open batch, which undoes whatever that has. Then the log is read from the last boundary.
    async fn bridge_gap(&mut self) -> Result<Vec<Event>> {
        tracing::warn!(
            "the source ran DDL or ANALYZE, and logs nothing after that in a transaction; copying all tables"
        );
        (self.tail.stream, self.transaction) = (None, None);
        let Tail { site, connection, slot, router: old, position, .. } = &mut self.tail;
        slot::wait_until_free(connection, slot).await?;
        let patterns = old.scope.patterns.clone();
        let migration = Migration {
            source: &self.source,
            destination: Destination::OtherSystem,
            shares_dialect: false,
            patterns: &patterns,
            makes_tables: false,
            overwrite: false,
            keep_owners: false,
        };
        let Resync { tables, alterations, copies } =
            resync::run(site, connection, &migration, slot, &old.tables, true).await?;
        if !alterations.is_empty() {
            return Ok(vec![Event::Restart]);
        }
        position.amend(&self.start.tables, &tables)?;
        *old = router(site, tables, &migration);
        self.tail.put_first(alterations, copies);
        Ok(Vec::new())
    }

    /// Whether the tables are no longer the known ones. Changes that were read before it says no, came before any DDL.
    async fn is_outdated(&mut self) -> Result<bool> {
        let Tail { site, connection, slot, router, left_out_since, mark, .. } = &mut self.tail;
        let answer = connection.query(survey::FINGERPRINT).await?;
        let row = answer.last()?;
        let fingerprint = Some([0, 1, 2].map(|place| row.text(place).to_owned()));
        if fingerprint == self.fingerprint && left_out_since.is_none() && mark.is_none() {
            return Ok(false);
        }
        let mut survey = resync::look(site, connection, slot, &router.scope, &router.tables).await?;
        if self.tail.is_out_of_patience(!survey.problems.is_empty()) {
            refuse_changed(&survey.problems)?;
        }
        self.fingerprint = fingerprint;
        Ok(!resync::compare(&self.tail.router.tables, &mut survey, &self.tail.router.scope).is_empty())
    }

    fn interpret(&mut self, frames: Vec<Frame>) -> Result<Reading> {
        let (mut events, mut boundary, mut at) = (Vec::new(), None, None);
        for frame in frames {
            let router = &mut self.tail.router;
            let reached = match (frame, self.transaction) {
                (Frame::Keepalive(lsn), transaction) => transaction.is_none().then_some(lsn),
                (Frame::Warning(fields), Some(open)) if memchr::memmem::find(&fields, GAP_WARNING).is_some() => {
                    if router.tables.values().any(|table| open.sequence_number >= table.copied_before) {
                        return Ok(Reading::Gap);
                    }
                    self.transaction = Some(Transaction { has_gap: true, ..open });
                    None
                }
                (Frame::Warning(_), _) => None,
                // A beginning has a place and a time, and then these two.
                (Frame::Data(bytes), None) if bytes[0] == b'B' && bytes.len() == 33 => {
                    let [id, sequence_number] = [17, 25].map(|start| (&bytes[start..]).get_u64());
                    self.transaction = Some(Transaction { id, sequence_number, has_gap: false });
                    None
                }
                // The addresses of the server's standbys.
                (Frame::Data(bytes), _) if bytes[0] == b'S' => None,
                (Frame::Data(bytes), transaction) => match (pgoutput::parse(bytes)?, transaction) {
                    (Message::Commit(..), Some(open)) if self.start.probe == Some(open.id) && !open.has_gap => {
                        return Err(Error::user(
                            "this server does not say when its log leaves out the writes that follow DDL, as openGauss \
                             5.0.3 does, so it cannot be followed. Use --release, and migrate without following",
                        ));
                    }
                    (Message::Commit(end, time), Some(_)) => {
                        (self.transaction, at) = (None, time);
                        Some(end)
                    }
                    (Message::Relation(oid, relation), _) => {
                        router.note_relation(oid, relation);
                        None
                    }
                    (Message::Change(oid, change), Some(open)) => {
                        let table = router.tables.get(&oid);
                        let is_news = table.is_some_and(|table| open.sequence_number >= table.copied_before);
                        if is_news && router.change(oid, change, Lsn::default(), &mut events)? == Fit::Altered {
                            return Ok(Reading::Misfit);
                        }
                        None
                    }
                    (Message::Remark, _) => None,
                    _ => return Err(malformed("a message is out of its place")),
                },
            };
            if reached.is_some_and(|lsn| self.tail.reach(lsn)) {
                boundary = Some((events.len(), at));
            }
        }
        Ok(Reading::Events(events, boundary))
    }
}

#[async_trait]
impl LogReader for Reader {
    async fn next(&mut self) -> Result<Vec<Event>> {
        if let Some(events) = self.tail.first_events().await? {
            return Ok(events);
        }
        let frames = self.tail.frames().await?;
        let reading = self.interpret(frames)?;
        if matches!(&reading, Reading::Events(events, None) if events.is_empty()) {
            return Ok(Vec::new());
        }
        // The log does not say where among these events a TRUNCATE was, so none may pass before the catalog is asked.
        if self.is_outdated().await? {
            return Ok(vec![Event::Restart]);
        }
        match reading {
            Reading::Events(mut events, boundary) => {
                if let Some((place, at)) = boundary {
                    events.insert(place, self.tail.commit(at, true)?);
                }
                Ok(events)
            }
            Reading::Misfit => {
                Err(Error::user(format!("a table had another replica identity for a while. {START_OVER}")))
            }
            Reading::Gap => self.bridge_gap().await,
        }
    }

    async fn confirm(&mut self, position: &str) -> Result<()> {
        self.tail.confirm(position).await
    }

    async fn mark_end(&mut self) -> Result<()> {
        self.tail.mark = Some(slot::mark(&self.tail.site, &mut self.tail.connection).await?);
        Ok(())
    }

    async fn backlog(&mut self, position: &str) -> Result<Backlog> {
        let found = slot::backlog(&mut self.tail.connection, &self.tail.slot, Position::read(position)?.lsn).await?;
        self.tail.unless_dropped(found)
    }

    async fn open_writers(&mut self) -> Result<Vec<String>> {
        self.tail.open_writers().await
    }

    fn tables(&self) -> Vec<SourceTable> {
        self.tail.router.scope.owners(&self.tail.router.tables)
    }

    async fn counters(&mut self) -> Result<Vec<Counter>> {
        survey::counters(&self.tail.site, &mut self.tail.connection, &self.tail.router.tables).await
    }
}
