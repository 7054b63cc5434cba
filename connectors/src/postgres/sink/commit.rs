//! The sink's half of the commit protocol. A receipt is a transaction id, and `txid_status` says what became of it.

use std::sync::Arc;
use std::time::Duration;

use drover_common::retry::{self, Pauses};
use drover_common::work::{Attempt, Outcome, Receipt};
use drover_common::{Error, Result};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::postgres::net::{Answer, Connection, Endpoint, Server, reserve};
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
    pub fn new(server: usize, closed: &Answer, witnessed: Option<u64>) -> Result<Self> {
        let (xid, epoch) = (Some(closed.last()?.number(0)), closed.last()?.text(1).to_owned());
        Ok(Self { server, xid, epoch, durable: witnessed > xid, ..Self::default() })
    }

    pub fn receipt(&self) -> Result<Receipt> {
        Receipt::new(self)
    }

    pub fn read(receipt: &Receipt) -> Result<Self> {
        receipt.decode()
    }
}

/// Queues the start of a transaction under the attempt's name, by which `resolve` finds it. It has one answer.
/// The name ends with the transaction, so no other client of a pooler ever has it.
pub fn begin(connection: &mut Connection, settings: Settings, attempt: &Attempt) {
    connection.begin_writing();
    connection.send(&format!("{}; SELECT txid_current()", settings.with("application_name", attempt).sql(true)));
}

/// SQL for a time that changes when the server recovers from a crash, which resets its statistics.
/// An old server has only its start, which changes with a clean restart too.
pub fn crash_epoch(connection: &Connection) -> &'static str {
    // As a float, its digits would depend on the session's settings.
    match connection.is_at_least(STATUS_SINCE) {
        true => "(SELECT extract(epoch FROM stats_reset)::numeric FROM pg_stat_archiver)",
        false => "extract(epoch FROM pg_postmaster_start_time())::numeric",
    }
}

/// A stored receipt may have the time with more digits. No server restarts within a millisecond.
pub fn is_same_epoch(one: &str, other: &str) -> bool {
    one == other
        || matches!((one.parse::<f64>(), other.parse::<f64>()), (Ok(one), Ok(other)) if (one - other).abs() < 0.001)
}

/// Leaves nothing to fail in the transaction but its commit. Its answer makes a [`Ticket`].
pub fn closing(connection: &Connection) -> String {
    format!("SET CONSTRAINTS ALL IMMEDIATE; SELECT txid_current(), {}", crash_epoch(connection))
}

pub async fn prepare(connection: &mut Connection, witness: &mut Witness, server: usize) -> Result<Ticket> {
    let closing = closing(connection);
    let (closed, witnessed) = tokio::join!(connection.query(&closing), witness.flush());
    Ticket::new(server, &closed?, witnessed)
}

/// A second connection, which makes a transaction's id durable.
///
/// 1. A small split's id may be nowhere on disk when its receipt is stored.
/// 2. The server crashes, and it or its synchronous standby gives the same id to a stranger, who commits.
/// 3. `txid_status` says "committed", and the split is lost.
///
/// So a later id is committed first, with an empty message in the log as its only trace. Where that cannot be done,
/// `resolve` does not believe a "committed" from after a crash.
pub struct Witness {
    /// `None` if the server has no use for a witness, or has refused it.
    endpoint: Option<Arc<Endpoint>>,
    connection: Option<Connection>,
}

impl Witness {
    pub fn of(writer: &Connection) -> Self {
        Self { endpoint: writer.is_at_least(STATUS_SINCE).then(|| writer.endpoint().clone()), connection: None }
    }

    /// The id that it has committed.
    pub async fn flush(&mut self) -> Option<u64> {
        const FLUSH: &str = "BEGIN; \
            SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'; \
            SELECT txid_current(), \
              rolconnlimit < 0 AND datconnlimit < 0 AND 2 * (SELECT count(*) FROM pg_stat_get_backend_idset()) \
                < current_setting('max_connections')::int, \
              pg_logical_emit_message(true, 'drover', '') \
            FROM pg_roles, pg_database WHERE rolname = session_user AND datname = current_database(); COMMIT";
        let endpoint = self.endpoint.take()?;
        let flush = async {
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => reserve::connect(endpoint.clone()).await.ok()?,
            };
            let flushed = connection.query(FLUSH).await.ok()?.rows.pop()?;
            // Where connections are scarce, a channel needs this one more. A pool's size cannot be seen.
            self.connection = (flushed.flag(1) && !endpoint.is_known_to_be_pooled()).then_some(connection);
            Some(flushed.number(0))
        };
        let xid = timeout(WITNESS_PATIENCE, flush).await.ok()??;
        self.endpoint = Some(endpoint);
        Some(xid)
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
    // A backend is usually gone within milliseconds.
    let mut pauses = Pauses::within(retry::FAST.with_min_delay(Duration::from_millis(10)), ENDING_PATIENCE);
    while !connection.query(&sql).await?.rows.is_empty() {
        if !pauses.wait().await {
            return Err(Error::transient(format!("{}: the session {attempt} does not end", connection.endpoint())));
        }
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
    // In a failover the address may lead to a standby that has yet to replay the commit.
    if connection.query("SELECT pg_is_in_recovery()").await?.last()?.flag(0) {
        return Err(Error::transient(format!("{} is a standby, and cannot tell yet", connection.endpoint())));
    }
    let answer = match connection.query(&format!("SELECT {status}, {}", crash_epoch(connection))).await {
        Err(fault) if fault.code() == ID_IN_THE_FUTURE => return Ok(Outcome::Aborted),
        Err(fault) if MISSING_OR_FORBIDDEN.contains(&fault.code()) => return Ok(Outcome::Unknown),
        answer => answer?,
    };
    let is_ours = ticket.durable || is_same_epoch(answer.last()?.text(1), &ticket.epoch);
    match answer.last()?.text(0) {
        "committed" | "t" if is_ours => Ok(Outcome::Committed),
        "aborted" | "f" => Ok(Outcome::Aborted),
        "in progress" => Err(Error::transient(format!("{}: the transaction has not ended yet", connection.endpoint()))),
        _ => Ok(Outcome::Unknown),
    }
}
