//! One point in time, shared by any number of sessions.
//!
//! A snapshot does not protect against DDL: after a TRUNCATE it sees an empty table. So every holder locks the tables,
//! and then proves that none was rewritten between the snapshot and the locks.

use std::time::Duration;

use async_trait::async_trait;
use drover_common::{Error, ErrorKind, Result};
use drover_connector_api::Snapshot;
use drover_connector_api::sql::Input;
use futures::future::select_all;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::{LOCK_PATIENCE, Origin};
use crate::postgres::Dialect;
use crate::postgres::net::{Answer, Connection, Fault};
use crate::postgres::transaction::Locale;

/// DDL that waits for the holder makes new readers queue behind it, while the holder waits for them.
/// The server cannot see that circle, so those who join give up soon.
const JOIN_LOCK_PATIENCE: Duration = Duration::from_secs(5);
/// The place of the snapshot's horizon in the row that begins with the locale.
const HORIZON: usize = 4;
const PING: Duration = Duration::from_secs(15);

/// The locked tables whose storage is not what the snapshot sees. Null is one that the snapshot does not see at all.
const REWRITTEN: &str = "SELECT relation::regclass, c.oid IS NULL FROM pg_locks LEFT JOIN pg_class c ON c.oid = relation \
    WHERE pid = pg_backend_pid() AND locktype = 'relation' \
    AND (c.oid IS NULL OR relkind IN ('r', 'm') AND relfilenode NOT IN (0, pg_relation_filenode(c.oid)))";

/// One server's part of a token.
#[derive(Clone, Serialize, Deserialize)]
struct Ticket {
    /// A snapshot means something only on the host that took it.
    host: usize,
    /// `None` where the server shares no snapshots.
    id: Option<String>,
    /// A restarted server uses ids again, so the snapshot's own horizon is checked too, if it is known.
    horizon: String,
}

/// For joining a snapshot that a replication slot has just exported.
pub fn token_of_export(host: usize, id: &str) -> Result<String> {
    serde_json::to_string(&[Ticket { host, id: Some(id.to_owned()), horizon: String::new() }]).map_err(Error::internal)
}

/// Queues statements that share the round trip which opens a view.
pub type Questions<'a> = &'a (dyn Fn(&mut Connection) -> Result<(), Fault> + Sync);
type Answers = Vec<Result<Answer, Fault>>;

/// A read-only transaction on one server.
pub struct View {
    pub connection: Connection,
    pub locale: Locale,
    ticket: Ticket,
}

impl View {
    /// A view that others can join, with all its inputs locked.
    pub async fn hold(origin: &Origin, server: usize, tokens: &[String]) -> Result<Self> {
        Ok(Self::hold_and_ask(origin, server, tokens, &|_| Ok(())).await?.0)
    }

    pub async fn hold_and_ask(
        origin: &Origin,
        server: usize,
        tokens: &[String],
        questions: Questions<'_>,
    ) -> Result<(Self, Answers)> {
        let inputs: Vec<&Input> = origin.inputs(server).map(|(_, input)| input).collect();
        match Self::open(origin, server, tokens, &inputs, true, questions).await? {
            (view, answers) if view.is_shared() => Ok((view, answers)),
            // The export was refused, which ended the transaction.
            _ => Self::open(origin, server, &[], &inputs, false, questions).await,
        }
    }

    /// Joins the snapshot of any of `tokens`, or takes a new one if there are none, and locks `inputs`.
    pub async fn open(
        origin: &Origin,
        server: usize,
        tokens: &[String],
        inputs: &[&Input],
        export: bool,
        questions: Questions<'_>,
    ) -> Result<(Self, Answers)> {
        let ticket = |token: &String| serde_json::from_str::<Vec<Ticket>>(token).ok()?.into_iter().nth(server);
        let tickets: Vec<Ticket> = tokens.iter().filter_map(ticket).collect();
        let (host, mut connection) =
            origin.servers[server].connect_to(tickets.first().map(|ticket| ticket.host)).await?;
        let is_new = tokens.is_empty() || tickets.iter().any(|ticket| ticket.id.is_none());
        let patience = if is_new { LOCK_PATIENCE } else { JOIN_LOCK_PATIENCE };
        let settings = origin.settings.clone().with_lock_timeout(patience).sql(true);
        let facts = format!("SELECT {}, txid_snapshot_xmax(txid_current_snapshot())", Locale::COLUMNS);
        let candidates: Vec<Option<&Ticket>> = if is_new { vec![None] } else { tickets.iter().map(Some).collect() };
        for wanted in candidates {
            let id = wanted.and_then(|ticket| ticket.id.as_deref());
            connection.begin_reading(id);
            connection.send(&format!("{settings}; {facts}"));
            inputs.iter().for_each(|input| connection.send(&origin.touch(input)));
            connection.send(REWRITTEN);
            connection.send(if export { "SELECT pg_export_snapshot()" } else { "" });
            questions(&mut connection)?;
            let mut answers = locking(&mut connection, inputs, patience).await?.into_iter();
            let mut next = || answers.next().unwrap_or_else(|| Err(Error::internal("an answer is missing").into()));
            let opening = match next() {
                Err(fault) if id.is_some() && matches!(fault.code(), "22023" | "42704" | "55000") => None,
                opening => Some(opening?),
            };
            let opening = opening.as_ref().map(|answer| answer.last()).transpose()?;
            let Some(opening) = opening.filter(|facts| {
                wanted.is_none_or(|ticket| ticket.horizon.is_empty() || ticket.horizon == facts.text(HORIZON))
            }) else {
                connection.roll_back();
                continue;
            };
            inputs.iter().try_for_each(|input| next().map(drop).map_err(|fault| not_locked(input, fault)))?;
            // What a joiner's snapshot does not see is an index or a partition made since, which does no harm.
            if let Some(table) = next()?.rows.iter().find(|table| is_new || !table.flag(1)) {
                let message = format!("{} was truncated or altered after the snapshot was taken", table.text(0));
                return Err(Error::new(if is_new { ErrorKind::Transient } else { ErrorKind::SnapshotLost }, message));
            }
            let id = match next() {
                Err(fault) if matches!(fault.code(), "0A000" | "42883" | "55000") => None,
                exported => exported?.rows.first().map(|row| row.text(0).to_owned()),
            };
            let ticket = Ticket { host, id, horizon: opening.text(HORIZON).to_owned() };
            return Ok((Self { connection, locale: Locale::read(opening), ticket }, answers.collect()));
        }
        let message = format!("the job's snapshot of {} is gone: nothing holds it any more", connection.endpoint());
        Err(Error::new(ErrorKind::SnapshotLost, message))
    }

    /// Locks one more input of a view that has been joined.
    pub async fn lock(&mut self, origin: &Origin, input: &Input) -> Result<()> {
        self.connection.send(&format!("{}; {REWRITTEN}", origin.touch(input)));
        let answer = locking(&mut self.connection, &[input], JOIN_LOCK_PATIENCE).await?.remove(0);
        let answer = answer.map_err(|fault| not_locked(input, fault))?;
        match answer.rows.iter().find(|table| !table.flag(1)) {
            Some(table) => {
                Err(Error::new(ErrorKind::SnapshotLost, format!("{} was truncated or altered", table.text(0))))
            }
            None => Ok(()),
        }
    }

    pub fn is_shared(&self) -> bool {
        self.ticket.id.is_some()
    }
}

/// The answers to statements that lock `inputs`. GaussDB lets no user limit the wait for a lock, so that is done here.
async fn locking(connection: &mut Connection, inputs: &[&Input], patience: Duration) -> Result<Answers> {
    let limit = match connection.endpoint().dialect() {
        Dialect::Postgres => Duration::MAX,
        Dialect::Gauss => 2 * patience + Duration::from_millis(100) * inputs.len() as u32,
    };
    let name = if let [input] = inputs { &input.name } else { "the tables" };
    Ok(tokio::time::timeout(limit, connection.answers()).await.map_err(|_| blocked(name))??)
}

fn not_locked(input: &Input, fault: Fault) -> Error {
    if matches!(fault.code(), "55P03" | "YY003") { blocked(&input.name) } else { fault.at(&input.place) }
}

fn blocked(table: &str) -> Error {
    Error::transient(format!(
        "cannot lock {table} for reading: a TRUNCATE, ALTER or other DDL holds it, or waits for this job to end; \
         cancel the one or the other"
    ))
}

/// The snapshot of one view for each server. `None` if no server shares its own.
pub fn keep(views: Vec<View>) -> Result<Option<Box<dyn Snapshot>>> {
    if !views.iter().any(View::is_shared) {
        return Ok(None);
    }
    let tickets: Vec<&Ticket> = views.iter().map(|view| &view.ticket).collect();
    let token = serde_json::to_string(&tickets).map_err(Error::internal)?;
    let connections = Mutex::new(views.into_iter().map(|view| view.connection).collect());
    Ok(Some(Box::new(Holder { token, connections })))
}

struct Holder {
    token: String,
    connections: Mutex<Vec<Connection>>,
}

#[async_trait]
impl Snapshot for Holder {
    fn token(&self) -> String {
        self.token.clone()
    }

    async fn lost(&self) {
        let mut connections = self.connections.lock().await;
        select_all(connections.iter_mut().map(|connection| Box::pin(keep_alive(connection)))).await;
    }
}

async fn keep_alive(connection: &mut Connection) {
    while tokio::time::timeout(PING, connection.closed()).await.is_err() && connection.query("SELECT 1").await.is_ok() {
    }
}
