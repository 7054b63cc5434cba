//! Finds out whether an attempt was committed, which Oracle tells no ordinary account.
//!
//! It takes the table `DROVER_COMMITS`, which the user may make:
//!
//! 1. An attempt inserts its name there, in the same transaction as its work, before it has permission to commit.
//! 2. Whoever inserts that name again waits until that transaction has ended.
//! 3. The name is then a duplicate if, and only if, the attempt was committed.

use std::time::Duration;

use drover_common::footprint::digest;
use drover_common::work::{Attempt, Outcome, Receipt};
use drover_common::{Error, Result};
use drover_connector_api::database::tables::cells;
use drover_connector_api::database::{Database, Probe};
use drover_connector_api::sql::commits::refused_attempts;
use serde::{Deserialize, Serialize};

use super::NO_SUCH_TABLE;
use crate::oracle::abilities::OracleSql;
use crate::oracle::connection::{Connection, has_code};
use crate::oracle::{Oracle, PROGRAM};

pub const COMMITS: &str = "DROVER_COMMITS";
const DUPLICATE_KEY: u32 = 1;
const NO_SUCH_SESSION: u32 = 30;
const LOCK_PATIENCE: Duration = Duration::from_secs(10);

/// Whether it is safe to do work again that may have been done.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Repeat {
    Never,
    /// A frozen worker that woke up later would do harm, as by a `TRUNCATE` after the copy.
    IfSessionEnded,
    Always,
}

/// A receipt.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Commit {
    pub version: u32,
    pub connection: usize,
    pub repeat: Repeat,
    /// The attempt's name is inserted with its work.
    pub is_recorded: bool,
    /// It is inserted only afterwards, so some of the work may have been done even if it is not there.
    pub may_be_partial: bool,
}

impl Commit {
    pub fn new(connection: usize, repeat: Repeat) -> Self {
        Self { version: 1, connection, repeat, is_recorded: false, may_be_partial: false }
    }

    pub fn receipt(&self) -> Result<Receipt> {
        Receipt::new(self)
    }
}

/// An attempt's own name is too long for the list of sessions.
fn program(attempt: &Attempt) -> String {
    format!("{PROGRAM}-{}", digest([attempt.to_string()]))
}

pub async fn connect(servers: &Oracle, connection: usize, attempt: &Attempt) -> Result<Connection> {
    servers.connect(connection, &program(attempt)).await
}

pub async fn has_table(connection: &Connection) -> Result<bool> {
    exists(connection.describe(format!("SELECT attempt, job FROM {COMMITS}")).await.map(drop))
}

/// Returns whether there is a table to record it in.
pub async fn record(connection: &Connection, attempt: &Attempt) -> Result<bool> {
    exists(insert_name(connection, attempt).await)
}

async fn insert_name(connection: &Connection, attempt: &Attempt) -> Result<()> {
    let (name, job) = (attempt.to_string(), attempt.job.0.clone());
    let sql = format!("INSERT INTO {COMMITS} (attempt, job) VALUES (:1, :2)");
    connection.call(move |oracle| oracle.execute(&sql, &[&name, &job]).map(drop)).await
}

fn exists(outcome: Result<()>) -> Result<bool> {
    match outcome {
        Ok(()) => Ok(true),
        Err(error) if has_code(&error, NO_SUCH_TABLE) => Ok(false),
        Err(error) => Err(error.context(COMMITS)),
    }
}

/// A deferred constraint must not wait for the commit: nobody might know then that it failed.
pub async fn check_constraints(connection: &Connection) -> Result<()> {
    connection.execute("SET CONSTRAINTS ALL IMMEDIATE").await
}

pub async fn resolve(servers: &Oracle, attempt: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome> {
    let Some(receipt) = receipt else {
        for index in 0..servers.keys.connections.len() {
            end_session(&mut servers.connect(index, PROGRAM).await?, attempt).await?;
        }
        return Ok(Outcome::Aborted);
    };
    if refused_attempts().contains(attempt) {
        return Ok(Outcome::Aborted);
    }
    let commit: Commit = receipt.decode()?;
    if commit.connection >= servers.keys.connections.len() {
        return Err(Error::internal("the receipt is another job's"));
    }
    let mut connection = servers.connect(commit.connection, PROGRAM).await?;
    let has_ended = end_session(&mut connection, attempt).await?;
    if commit.is_recorded {
        match is_committed(&connection, attempt).await? {
            Some(true) => return Ok(Outcome::Committed),
            Some(false) if !commit.may_be_partial => return Ok(Outcome::Aborted),
            _ => {}
        }
    }
    let may_repeat = commit.repeat == Repeat::Always || commit.repeat == Repeat::IfSessionEnded && has_ended;
    Ok(if may_repeat { Outcome::Aborted } else { Outcome::Unknown })
}

/// `None` if the table is gone.
async fn is_committed(connection: &Connection, attempt: &Attempt) -> Result<Option<bool>> {
    let inserted = tokio::time::timeout(LOCK_PATIENCE, insert_name(connection, attempt)).await.map_err(|_| {
        Error::transient(format!("the session of the program {} still has its transaction; end it", program(attempt)))
    })?;
    if inserted.as_ref().is_err_and(|error| has_code(error, DUPLICATE_KEY)) {
        return Ok(Some(true));
    }
    connection.call(oracledb::Connection::rollback).await?;
    Ok(exists(inserted)?.then_some(false))
}

/// Returns whether the session is known to be gone. To see it takes a right, and to end it another.
async fn end_session(connection: &mut Connection, attempt: &Attempt) -> Result<bool> {
    let query = format!("SELECT sid, serial#, inst_id FROM gv$session WHERE program = '{}'", program(attempt));
    let sessions = match Probe::new(connection, 0).rows(query).await {
        Err(error) if !error.is_retryable() => return Ok(false),
        sessions => sessions?,
    };
    for [id, serial, instance] in sessions.iter().map(cells) {
        match connection.execute(format!("ALTER SYSTEM KILL SESSION '{id},{serial},@{instance}' IMMEDIATE")).await {
            Err(error) if error.is_retryable() => return Err(error),
            Err(error) if !has_code(&error, NO_SUCH_SESSION) => return Ok(false),
            _ => {}
        }
    }
    Ok(true)
}

pub async fn forget(connection: &Connection, attempt: &Attempt) -> Result<()> {
    let sql = format!("DELETE FROM {COMMITS} WHERE job = {}", OracleSql.literal(&attempt.job.0));
    exists(connection.execute(sql).await)?;
    connection.commit().await
}
