//! Finds out whether an attempt was committed, which SQL Server itself cannot say.
//!
//! 1. If the database has the table `drover_commits`, an attempt adds its name there, in the transaction of its work.
//! 2. That row is locked until the transaction ends.
//! 3. So a query that waits for the row finds it if, and only if, the attempt was committed.
//!
//! Without the table, work that may be repeated is, and any other outcome is unknown.

use drover_common::work::{Attempt, Outcome, Receipt};
use drover_common::{Error, Result};
use serde::{Deserialize, Serialize};

use super::Shared;
use crate::sqlserver::connection::Connection;
use crate::sqlserver::quote;

const COMMITS: &str = "drover_commits";
/// After this wait for a session that is still open, the question is asked again.
const WAIT_MILLISECONDS: u32 = 5000;

/// A receipt.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Commit {
    pub connection: usize,
    /// Its transaction has added its name to the table.
    pub is_recorded: bool,
    /// Doing the work twice leaves what doing it once does.
    pub may_repeat: bool,
}

impl Commit {
    pub fn receipt(&self) -> Result<Receipt> {
        Receipt::new(self)
    }
}

/// `server` is the connection's place among the job's.
pub async fn begin(connection: &mut Connection, server: usize, attempt: &Attempt) -> Result<Commit> {
    let is_recorded = connection.value(&format!("BEGIN TRANSACTION; SELECT OBJECT_ID(N'{COMMITS}')")).await?.is_some();
    if is_recorded {
        let record = format!("INSERT INTO {COMMITS} (attempt) VALUES ('{attempt}')");
        connection.execute(&record).await.map_err(|error| error.context(COMMITS))?;
    }
    Ok(Commit { connection: server, is_recorded, may_repeat: false })
}

pub async fn commit(connection: &mut Connection) -> Result<()> {
    connection.execute("COMMIT TRANSACTION").await?;
    refuse_open_transaction(connection).await
}

/// An inner `COMMIT` commits nothing.
pub async fn refuse_open_transaction(connection: &mut Connection) -> Result<()> {
    match connection.value("SELECT @@TRANCOUNT").await?.as_deref() {
        Some("0") => Ok(()),
        _ => Err(Error::user("the job's SQL has a BEGIN TRANSACTION without a COMMIT, so its work is rolled back")),
    }
}

pub async fn resolve(sink: &Shared, attempt: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome> {
    let Some(receipt) = receipt else {
        for server in 0..sink.keys.connections.len() {
            end_sessions(&mut sink.connect(server, None).await?, attempt).await?;
        }
        return Ok(Outcome::Aborted);
    };
    let commit: Commit = receipt.decode()?;
    let mut connection = sink.connect(commit.connection, None).await?;
    end_sessions(&mut connection, attempt).await?;
    if !commit.is_recorded {
        return Ok(if commit.may_repeat { Outcome::Aborted } else { Outcome::Unknown });
    }
    // The hint makes it wait even where queries read snapshots.
    let sql = format!(
        "SET LOCK_TIMEOUT {WAIT_MILLISECONDS}; SELECT 1 FROM {COMMITS} WITH (READCOMMITTEDLOCK) WHERE attempt = '{attempt}'"
    );
    let found =
        connection.value(&sql).await.map_err(|error| error.context(format!("asking whether {attempt} committed")));
    Ok(if found?.is_some() { Outcome::Committed } else { Outcome::Aborted })
}

/// Frees the locks of a frozen worker, if the account may see and end other sessions. No outcome depends on that.
async fn end_sessions(connection: &mut Connection, attempt: &Attempt) -> Result<()> {
    let unless_refused = |error: Error| if error.is_retryable() { Err(error) } else { Ok(Vec::new()) };
    let name = quote::text(&attempt.to_string());
    let sql = format!("SELECT session_id FROM sys.dm_exec_sessions WHERE program_name = {name}");
    for session in connection.rows(&sql).await.or_else(unless_refused)?.into_iter().flatten().flatten() {
        connection.rows(&format!("KILL {session}")).await.or_else(unless_refused)?;
    }
    Ok(())
}
