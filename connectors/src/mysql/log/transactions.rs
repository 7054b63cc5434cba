//! Gathers events into committed transactions, and drops those of other tables.
//!
//! A log also has rows that never count: those before a `ROLLBACK` or a `ROLLBACK TO`, and those of an XA transaction,
//! which are written when it is prepared.

use std::collections::HashMap;
use std::sync::Arc;

use drover_common::{Error, Result};
use mysql_common::io::ParseBuf;

use super::compression::for_each_event;
use super::events::{Event, kinds, unreadable};
use super::gtids::Gtid;
use super::held::Held;
use super::query::Query;
use super::scope::Scope;
use super::table_map::{TableMap, table_id};

/// How a group of events ends.
pub enum Ending {
    /// With the table maps, rows and statements that count. There may be none.
    Committed(Held),
    /// An XA transaction of this name was committed, which was prepared before the first event that was seen.
    CommittedEarlierRows(String),
}

pub struct Transactions {
    scope: Arc<Scope>,
    /// Of the group that is open, or has just ended.
    pub gtid: Option<Gtid>,
    is_open: bool,
    /// The group is MariaDB's early notice of an `ALTER`, or takes one back.
    is_provisional: bool,
    held: Held,
    followed_ids: Vec<u64>,
    savepoints: Vec<(String, u64)>,
    /// By their names, as `XA COMMIT` has them.
    pub prepared: HashMap<String, Held>,
}

impl Transactions {
    pub fn new(scope: Arc<Scope>) -> Self {
        let (held, followed_ids, savepoints, prepared) = Default::default();
        Self { scope, gtid: None, is_open: false, is_provisional: false, held, followed_ids, savepoints, prepared }
    }

    /// Whether the last event was outside any transaction.
    pub fn is_between(&self) -> bool {
        !self.is_open && self.gtid.is_none()
    }

    pub fn take(&mut self, event: Event) -> Result<Option<Ending>> {
        let is_followed = || table_id(event.body).is_some_and(|id| self.followed_ids.contains(&id));
        match event.kind {
            kind if kinds::has_rows(kind) || kind == kinds::PARTIAL_UPDATE => {
                if is_followed() {
                    self.held.push(kind, event.body)?;
                }
            }
            kinds::TABLE_MAP => {
                let map = TableMap::parse(event.body).ok_or_else(|| unreadable("a table map"))?;
                self.followed_ids.retain(|id| *id != map.id);
                if self.scope.has_table(map.database, map.table) {
                    self.followed_ids.push(map.id);
                    self.held.push(event.kind, event.body)?;
                }
            }
            kinds::COMMIT => return Ok(Some(Ending::Committed(self.end()))),
            kinds::QUERY | kinds::COMPRESSED_QUERY | kinds::LOAD_QUERY => return self.take_query(event),
            kinds::GTID | kinds::TAGGED_GTID | kinds::MARIADB_GTID => {
                self.begin(event).ok_or_else(|| unreadable("a GTID"))?;
            }
            kinds::XA_PREPARE => {
                let (commits, name) = prepared(ParseBuf(event.body)).ok_or_else(|| unreadable("an XA PREPARE"))?;
                let rows = self.end();
                if commits {
                    return Ok(Some(Ending::Committed(rows)));
                }
                self.prepared.insert(name, rows);
                return Ok(Some(Ending::Committed(Held::default())));
            }
            kinds::COMPRESSED_TRANSACTION => {
                let mut ending = None;
                for_each_event(event.body, |inner| self.take(inner).map(|ended| ending = ended))?;
                return Ok(ending);
            }
            // A server that crashed has rolled back what its last file leaves open.
            kinds::FORMAT => (_, self.gtid) = (self.end(), None),
            kinds::INCIDENT => {
                return Err(Error::user(
                    "the source has noted in its binary log that changes are missing from it, so the tables must be \
                     copied again: use --release, and then --overwrite",
                ));
            }
            kind if kinds::is_harmless(kind) || event.may_be_skipped() => {}
            kind => {
                return Err(Error::user(format!(
                    "the binary log has an event of type {kind}, which Drover does not know and which may hold changes"
                )));
            }
        }
        Ok(None)
    }

    fn begin(&mut self, event: Event) -> Option<()> {
        const STANDS_ALONE: u8 = 1;
        const HAS_COMMIT_ID: u8 = 2;
        const IS_XA: u8 = 64 | 128;
        const STARTS_OR_UNDOES_ALTER: u8 = 2 | 8;
        self.end();
        let mut body = ParseBuf(event.body);
        self.gtid = Some(match event.kind {
            kinds::GTID => Gtid::of_plain_event(body)?,
            kinds::TAGGED_GTID => Gtid::of_tagged_event(body)?,
            _ => {
                let (number, domain) = (body.checked_eat_u64_le()?, body.checked_eat_u32_le()?);
                let flags = body.checked_eat_u8()?;
                let more_flags =
                    body.0.get(if flags & HAS_COMMIT_ID == 0 { 0 } else { 8 }).filter(|_| flags & IS_XA == 0);
                self.is_open = flags & STANDS_ALONE == 0;
                self.is_provisional = more_flags.is_some_and(|flags| flags & STARTS_OR_UNDOES_ALTER != 0);
                Gtid::MariaDb { domain, server: event.server, number }
            }
        });
        Some(())
    }

    /// The server writes the statements that steer a transaction itself, always in these words.
    fn take_query(&mut self, event: Event) -> Result<Option<Ending>> {
        let query = Query::parse(event.kind, event.body).ok_or_else(|| unreadable("a statement"))?;
        let after =
            |start: &str| Some(String::from_utf8_lossy(query.text.strip_prefix(start.as_bytes())?).to_lowercase());
        let savepoint = |start| after(start).map(|name| name.trim_matches(['`', '"']).to_owned());
        if *query.text == *b"BEGIN" || query.text.starts_with(b"XA START ") {
            self.end();
            self.is_open = true;
        } else if *query.text == *b"COMMIT" {
            return Ok(Some(Ending::Committed(self.end())));
        } else if let Some(name) = after("XA COMMIT ") {
            self.end();
            return Ok(Some(self.prepared.remove(&name).map_or(Ending::CommittedEarlierRows(name), Ending::Committed)));
        } else if *query.text == *b"ROLLBACK" || query.text.starts_with(b"XA ROLLBACK ") || self.is_provisional {
            self.end();
            self.prepared.remove(&after("XA ROLLBACK ").unwrap_or_default());
            return Ok(Some(Ending::Committed(Held::default())));
        } else if let Some(name) = savepoint("SAVEPOINT ") {
            self.savepoints.push((name, self.held.size()));
        } else if let Some(name) = savepoint("ROLLBACK TO ") {
            // One that was set before the first change may not be in the log.
            let kept = self.savepoints.iter().rposition(|(known, _)| *known == name).map_or(0, |place| place + 1);
            self.savepoints.truncate(kept);
            self.held.truncate(self.savepoints.last().map_or(0, |(_, size)| *size))?;
        } else if !query.text.starts_with(b"XA END ") {
            self.held.push(event.kind, event.body)?;
            if !self.is_open {
                return Ok(Some(Ending::Committed(self.end())));
            }
        }
        Ok(None)
    }

    fn end(&mut self) -> Held {
        (self.is_open, self.is_provisional) = (false, false);
        self.followed_ids.clear();
        self.savepoints.clear();
        std::mem::take(&mut self.held)
    }
}

/// Whether the event commits at once, and the transaction's name.
fn prepared(mut body: ParseBuf) -> Option<(bool, String)> {
    let (commits, format) = (body.checked_eat_u8()? != 0, body.checked_eat_i32_le()?);
    let (global, branch) = (body.checked_eat_u32_le()?, body.checked_eat_u32_le()?);
    let (global, branch) = (body.checked_eat(global as usize)?, body.checked_eat(branch as usize)?);
    Some((commits, format!("x'{}',x'{}',{format}", hex::encode(global), hex::encode(branch))))
}
