//! The sink's half of the commit protocol. A receipt is a transaction id, and `txid_status` says what became of it.

use std::sync::Arc;
use std::time::Duration;

use drover_common::work::{Attempt, Outcome, Receipt};
use drover_common::{Error, Result};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use crate::postgres::net::{Connection, Endpoint, Fault, Server};
use crate::postgres::transaction::Settings;
use crate::postgres::{Dialect, literal};

/// `txid_status` came with this version.
const STATUS_SINCE: u32 = 10;
const ENDING_PATIENCE: Duration = Duration::from_secs(30);
const WITNESS_PATIENCE: Duration = Duration::from_secs(10);

/// What a receipt holds.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ticket {
    pub server: usize,
    /// `None` for work outside a transaction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub xid: Option<u64>,
    /// See [`crash_epoch`].
    pub epoch: String,
    /// No crash can make the server give the id to another transaction.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub durable: bool,
    /// A crash empties the table.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unlogged: bool,
    /// Writing the rows twice does no harm.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub repeatable: bool,
}

impl Ticket {
    pub fn receipt(&self) -> Result<Receipt> {
        serde_json::to_string(self).map(Receipt).map_err(Error::internal)
    }

    pub fn read(receipt: &Receipt) -> Result<Self> {
        serde_json::from_str(&receipt.0).map_err(|error| Error::internal(format!("unreadable receipt: {error}")))
    }
}

/// Starts a transaction under the attempt's name, by which `resolve` finds it.
pub fn begin(settings: Settings, attempt: &Attempt) -> String {
    let settings = settings.with("application_name", attempt).sql(true);
    format!("START TRANSACTION ISOLATION LEVEL READ COMMITTED; {settings}; SELECT txid_current()")
}

/// SQL for a value that changes when the server recovers from a crash, which resets its statistics.
/// An old server has only its start, which changes with a clean restart too.
pub fn crash_epoch(connection: &Connection) -> &'static str {
    match connection.is_at_least(STATUS_SINCE) {
        true => "(SELECT extract(epoch FROM stats_reset) FROM pg_stat_archiver)",
        false => "extract(epoch FROM pg_postmaster_start_time())",
    }
}

/// Leaves nothing to fail in the transaction but its commit.
pub async fn prepare(connection: &mut Connection, witness: &mut Witness, server: usize) -> Result<Ticket, Fault> {
    let sql = format!("SET CONSTRAINTS ALL IMMEDIATE; SELECT txid_current(), {}", crash_epoch(connection));
    let endpoint = connection.is_at_least(STATUS_SINCE).then(|| connection.endpoint().clone());
    let (answer, witnessed) = tokio::join!(connection.query(&sql), witness.flush(endpoint));
    let answer = answer?;
    let (xid, epoch) = (answer.last()?.number(0), answer.last()?.text(1).to_owned());
    Ok(Ticket { server, xid: Some(xid), epoch, durable: witnessed > Some(xid), ..Ticket::default() })
}

/// A second connection, which makes a transaction's id durable.
///
/// 1. A small split's id may be nowhere on disk when its receipt is stored.
/// 2. The server crashes, and gives the same id to a stranger, who commits.
/// 3. `txid_status` says "committed", and the split is lost.
///
/// So a later id is committed first, with an empty message in the log as its only trace. Where that cannot be done,
/// `resolve` does not believe a "committed" from after a crash.
#[derive(Default)]
pub struct Witness {
    connection: Option<Connection>,
    is_refused: bool,
}

impl Witness {
    /// The id that it has committed.
    async fn flush(&mut self, endpoint: Option<Arc<Endpoint>>) -> Option<u64> {
        const FLUSH: &str = "BEGIN; SET LOCAL synchronous_commit = local; \
            SELECT txid_current(), pg_logical_emit_message(true, 'drover', ''); COMMIT";
        let endpoint = endpoint.filter(|_| !self.is_refused)?;
        let flush = async {
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => Connection::open(endpoint).await.ok()?,
            };
            let xid = connection.query(FLUSH).await.ok()?.last().ok()?.number(0);
            self.connection = Some(connection);
            Some(xid)
        };
        let xid = timeout(WITNESS_PATIENCE, flush).await.ok().flatten();
        self.is_refused = xid.is_none();
        xid
    }
}

pub async fn resolve(servers: &[Server], attempt: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome> {
    let Some(ticket) = receipt.map(Ticket::read).transpose()? else {
        for server in servers {
            end_session(server, attempt).await?;
        }
        return Ok(Outcome::Aborted);
    };
    let server = servers.get(ticket.server).ok_or_else(|| Error::internal("the receipt is another job's"))?;
    let outcome = status(&mut end_session(server, attempt).await?, &ticket).await?;
    Ok(if outcome == Outcome::Unknown && ticket.repeatable { Outcome::Aborted } else { outcome })
}

/// A frozen worker keeps its transaction open, and could still commit it.
async fn end_session(server: &Server, attempt: &Attempt) -> Result<Connection> {
    let (_, mut connection) = server.log_in(None).await?;
    let name = literal(&attempt.to_string());
    let sql = format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = {name}");
    let started = Instant::now();
    while !connection.query(&sql).await?.rows.is_empty() {
        if started.elapsed() > ENDING_PATIENCE {
            return Err(Error::transient(format!("{}: the session {attempt} does not end", connection.endpoint())));
        }
        sleep(Duration::from_millis(10) + started.elapsed() / 4).await;
    }
    Ok(connection)
}

async fn status(connection: &mut Connection, ticket: &Ticket) -> Result<Outcome> {
    const ID_IN_THE_FUTURE: &str = "22023";
    const MISSING_OR_FORBIDDEN: [&str; 3] = ["42883", "42501", "0A000"];
    let status = match (ticket.xid, connection.endpoint().dialect()) {
        (Some(xid), Dialect::Postgres) if connection.is_at_least(STATUS_SINCE) => format!("txid_status({xid})"),
        (Some(xid), Dialect::Gauss) => format!("pgxc_is_committed('{xid}'::xid)"),
        _ => return Ok(Outcome::Unknown),
    };
    let answer = match connection.query(&format!("SELECT {status}, {}", crash_epoch(connection))).await {
        Err(fault) if fault.code() == ID_IN_THE_FUTURE => return Ok(Outcome::Aborted),
        Err(fault) if MISSING_OR_FORBIDDEN.contains(&fault.code()) => return Ok(Outcome::Unknown),
        answer => answer?,
    };
    let is_ours = ticket.durable || answer.last()?.text(1) == ticket.epoch;
    match answer.last()?.text(0) {
        "committed" | "t" if is_ours => Ok(Outcome::Committed),
        "aborted" | "f" => Ok(Outcome::Aborted),
        "in progress" => Err(Error::transient(format!("{}: the transaction has not ended yet", connection.endpoint()))),
        _ => Ok(Outcome::Unknown),
    }
}
