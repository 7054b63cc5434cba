//! Reads the log from a position on, a piece at a time.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use drover_common::{Error, Result};
use drover_connector_api::changes::{Backlog, Commit, Counter, Event, LogReader};
use drover_connector_api::migration::SourceTable;
use jiff::Timestamp;

use super::definitions::Definitions;
use super::dump::{Dump, LONGEST_SILENCE, lost_log};
use super::held::Held;
use super::interpreter::Interpreter;
use super::position::{Place, Position};
use super::transactions::{Ending, Transactions};
use super::{Origin, checks, facts};
use crate::mysql::quote;
use crate::mysql::wire::optional;

/// Of the log, for one call.
const PIECE_BYTES: usize = 512 * 1024;
const IDLE_WAIT: Duration = Duration::from_millis(250);

pub struct BinlogReader {
    dump: Dump,
    last_heard: Instant,
    transactions: Transactions,
    /// The rest of the committed transaction that is being given, and its time. The dump stands just after it.
    giving: Option<(Held, u32)>,
    body: Vec<u8>,
    interpreter: Interpreter,
    /// After the last transaction that has been given whole.
    position: Position,
    mark: Option<Place>,
    /// It is told once all before it has been given.
    failure: Option<Error>,
}

#[derive(Default)]
struct Piece {
    events: Vec<Event>,
    /// If no commit has told the position yet: how many of the events come before it.
    untold: Option<usize>,
    /// Of the last transaction.
    time: Option<u32>,
}

impl BinlogReader {
    pub async fn open(mut origin: Origin, mut definitions: Definitions, mut position: Position) -> Result<Self> {
        checks::settings(&origin.facts)?;
        checks::filters(&mut origin.connection, &origin.facts, &origin.scope.database).await?;
        let identity = origin.facts.identity();
        match &position.gtids {
            None if position.server != identity => {
                return Err(lost_log("this is another server, and without GTIDs a position means nothing there"));
            }
            // MySQL would just send what it has. MariaDB refuses by itself.
            Some(gtids) if !origin.facts.is_mariadb => {
                let sql = format!("SELECT GTID_SUBTRACT({}, @@GLOBAL.gtid_executed)", quote::text(&gtids.to_string()));
                let lacking: String = origin.connection.client.query(&sql).await?.value().unwrap_or_default();
                if !lacking.is_empty() {
                    return Err(lost_log(format!("the server lacks the transactions {lacking}")));
                }
            }
            _ => {}
        }
        let dump = Dump::open(&mut origin.connection, &position.place, position.gtids.as_ref()).await?;
        (position.server, position.place) = (identity, dump.place.clone());
        position.redefinitions.iter().for_each(|change| definitions.redefine(change));
        Ok(Self {
            dump,
            last_heard: Instant::now(),
            transactions: Transactions::new(origin.scope.clone()),
            giving: None,
            body: Vec::new(),
            interpreter: Interpreter::new(origin, definitions),
            position,
            mark: None,
            failure: None,
        })
    }

    async fn fill(&mut self, piece: &mut Piece) -> Result<()> {
        let mut bytes = 0;
        while bytes < PIECE_BYTES {
            let is_at_mark = self.is_at_mark();
            match &mut self.giving {
                Some((held, time)) if held.is_read() => {
                    piece.time = Some(*time);
                    self.end_transaction(piece);
                }
                Some((held, _)) => {
                    let (kind, given) = (held.pop(&mut self.body)?, piece.events.len());
                    bytes += self.body.len();
                    self.interpreter.take(kind, &self.body, &mut piece.events).await?;
                    if matches!(piece.events.get(given), Some(Event::Alter(_))) {
                        self.tell_position(piece, false)?;
                    }
                }
                None if is_at_mark => break,
                None => {
                    let wait = if bytes == 0 && piece.untold.is_none() { IDLE_WAIT } else { Duration::ZERO };
                    if !self.dump.has_event_within(wait).await? {
                        return match bytes == 0 && self.last_heard.elapsed() > LONGEST_SILENCE {
                            true => Err(Error::transient("the source has sent neither its log nor a heartbeat")),
                            false => Ok(()),
                        };
                    }
                    bytes += self.receive(piece).await?;
                }
            }
        }
        Ok(())
    }

    /// Takes one event from the server, and returns its size.
    async fn receive(&mut self, piece: &mut Piece) -> Result<usize> {
        let event = self.dump.next().await?;
        let (size, time) = (event.body.len() + 1, event.time);
        self.last_heard = Instant::now();
        match self.transactions.take(event)? {
            Some(Ending::Committed(held)) => self.giving = Some((held, time)),
            Some(Ending::CommittedEarlierRows(name)) => self.giving = Some((self.prepared_earlier(&name).await?, time)),
            None if self.transactions.is_between() && self.dump.place != self.position.place => {
                self.end_transaction(piece)
            }
            None => {}
        }
        Ok(size)
    }

    fn end_transaction(&mut self, piece: &mut Piece) {
        self.giving = None;
        self.interpreter.mapped.clear();
        self.position.place.clone_from(&self.dump.place);
        self.position.redefinitions.append(&mut self.interpreter.redefinitions);
        if let (Some(gtid), Some(gtids)) = (self.transactions.gtid.take(), &mut self.position.gtids) {
            gtids.add(gtid);
        }
        piece.untold = Some(piece.events.len());
    }

    fn is_at_mark(&self) -> bool {
        self.giving.is_none() && self.mark.as_ref().is_some_and(|mark| self.position.place.order() >= mark.order())
    }

    fn tell_position(&self, piece: &mut Piece, is_at_mark: bool) -> Result<()> {
        if let Some(place) = piece.untold.take().or(is_at_mark.then_some(piece.events.len())) {
            let at = piece.time.take().and_then(|time| Timestamp::from_second(time.into()).ok());
            piece.events.insert(place, Event::Commit(Commit { position: self.position.encode()?, at, is_at_mark }));
        }
        Ok(())
    }

    /// The rows of the XA transaction whose commit has just come. They are before the position, so the log is read
    /// again up to here: from the start of this file, and then from ever further back.
    async fn prepared_earlier(&mut self, name: &str) -> Result<Held> {
        let (origin, commit) = (&mut self.interpreter.origin, self.dump.place.order());
        let mut files = facts::file_ends(&mut origin.connection.client).await?;
        files.retain(|file| file.order().0 <= commit.0);
        let mut count = 0;
        while count < files.len() {
            count = (2 * count).clamp(1, files.len());
            let start = Place::start_of(&files[files.len() - count].file);
            let mut dump = Dump::open(&mut origin.connection, &start, None).await?;
            let (mut transactions, mut ending) = (Transactions::new(origin.scope.clone()), None);
            while dump.place.order() < commit {
                ending = transactions.take(dump.next().await?)?;
            }
            if let Some(Ending::Committed(held)) = ending {
                return Ok(held);
            }
        }
        Err(lost_log(format!("the XA transaction {name} was committed, but the file with its rows is gone")))
    }
}

#[async_trait]
impl LogReader for BinlogReader {
    async fn next(&mut self) -> Result<Vec<Event>> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let mut piece = Piece::default();
        if let Err(error) = self.fill(&mut piece).await {
            self.failure = Some(error.context(format!("reading the binary log after {}", self.position.place)));
        }
        let is_at_mark = self.is_at_mark() && self.mark.take().is_some();
        self.tell_position(&mut piece, is_at_mark)?;
        Ok(piece.events)
    }

    async fn confirm(&mut self, _position: &str) -> Result<()> {
        Ok(())
    }

    async fn mark_end(&mut self) -> Result<()> {
        self.mark = facts::file_ends(&mut self.interpreter.origin.connection.client).await?.pop();
        Ok(())
    }

    async fn backlog(&mut self, position: &str) -> Result<Backlog> {
        let stored = Position::decode(position)?;
        let (file, offset) =
            (if stored.server == self.position.server { &stored } else { &self.position }).place.order();
        let behind = |end: &Place| match end.order() {
            (number, size) if number == file => size.saturating_sub(offset),
            (number, size) => size * u64::from(number > file),
        };
        let ends = facts::file_ends(&mut self.interpreter.origin.connection.client).await?;
        Ok(Backlog { behind_bytes: ends.iter().map(behind).sum(), held_bytes: 0 })
    }

    /// Only an account with the `PROCESS` right is shown the sessions, and not which tables they have written.
    async fn open_writers(&mut self) -> Result<Vec<String>> {
        let sql = "SELECT CONCAT('session ', ID, ' of ', USER) FROM information_schema.INNODB_TRX \
            JOIN information_schema.PROCESSLIST ON ID = trx_mysql_thread_id WHERE trx_rows_modified > 0 AND DB = DATABASE()";
        let sessions = optional(self.interpreter.origin.connection.client.query(sql).await)?.unwrap_or_default();
        let prepared = self.transactions.prepared.iter().filter(|(_, rows)| rows.size() > 0);
        let prepared = prepared.map(|(name, _)| format!("the prepared XA transaction {name}"));
        Ok(sessions.into_values().chain(prepared).collect())
    }

    fn tables(&self) -> Vec<SourceTable> {
        self.interpreter.source_tables()
    }

    async fn counters(&mut self) -> Result<Vec<Counter>> {
        self.interpreter.counters().await
    }
}
