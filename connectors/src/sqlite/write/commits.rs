//! Finds out whether an attempt was committed, which SQLite itself cannot say.
//!
//! 1. An attempt takes the file's one write lock, and adds its name to a table in the same transaction as its work.
//! 2. It keeps the lock from before its permission to commit until it commits or dies.
//! 3. So whoever gets the lock afterwards finds its name there if, and only if, it was committed.
//! 4. The job's last stage removes its names, and the table if no other job has any.
//!
//! A follower's attempt commits many batches. Each has a name of its own, and removes that of the one before.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use drover_common::work::{Attempt, Outcome, Receipt};
use drover_common::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::sqlite::address::Address;
use crate::sqlite::connection::{Closer, Connection, Purpose};
use crate::sqlite::quote;

pub const COMMITS: &str = "drover_commits";

/// This process's open transactions. The lock of another process ends only with that process.
static OPEN: Mutex<BTreeMap<Attempt, Closer>> = Mutex::new(BTreeMap::new());

fn open_transactions() -> MutexGuard<'static, BTreeMap<Attempt, Closer>> {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A receipt.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Commit {
    pub connection: usize,
    /// The work is not one transaction, so some of it may have been done even if its name is not there.
    pub may_be_partial: bool,
}

impl Commit {
    pub fn receipt(&self) -> Result<Receipt> {
        Receipt::new(self)
    }
}

/// The receipt of a follower's batch.
#[derive(Serialize, Deserialize)]
struct BatchCommit {
    #[serde(flatten)]
    commit: Commit,
    batch: Option<u64>,
}

fn name_of(attempt: &Attempt, batch: Option<u64>) -> String {
    batch.map_or_else(|| attempt.to_string(), |batch| format!("{attempt}/{batch}"))
}

/// An attempt's transaction, which is rolled back if its connection is dropped.
pub struct Transaction(Attempt);

impl Drop for Transaction {
    fn drop(&mut self) {
        open_transactions().remove(&self.0);
    }
}

impl Transaction {
    pub async fn begin(connection: &Connection, attempt: &Attempt) -> Result<Self> {
        Self::begin_named(connection, attempt, &name_of(attempt, None)).await
    }

    pub async fn begin_batch(connection: &Connection, attempt: &Attempt, batch: u64) -> Result<(Self, Receipt)> {
        let name = name_of(attempt, Some(batch));
        let transaction = Self::begin_named(connection, attempt, &name).await?;
        let (all, name) = (quote::text(&format!("{attempt}/*")), quote::text(&name));
        connection
            .execute(format!("DELETE FROM main.{COMMITS} WHERE attempt GLOB {all} AND attempt <> {name}"))
            .await?;
        let commit = BatchCommit { commit: Commit { connection: 0, may_be_partial: false }, batch: Some(batch) };
        Ok((transaction, Receipt::new(&commit)?))
    }

    async fn begin_named(connection: &Connection, attempt: &Attempt, name: &str) -> Result<Self> {
        open_transactions().insert(attempt.clone(), connection.closer());
        let transaction = Self(attempt.clone());
        let (job, attempt) = (quote::text(&attempt.job.0), quote::text(name));
        let record = format!(
            "BEGIN IMMEDIATE; \
             CREATE TABLE IF NOT EXISTS main.{COMMITS} (attempt TEXT PRIMARY KEY, job TEXT NOT NULL) WITHOUT ROWID; \
             INSERT OR REPLACE INTO main.{COMMITS} VALUES ({attempt}, {job})"
        );
        connection.execute(record).await?;
        Ok(transaction)
    }

    pub async fn commit(self, connection: &Connection) -> Result<()> {
        connection.execute("COMMIT").await
    }
}

pub async fn resolve(files: &[&Address], attempt: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome> {
    if let Some(connection) = open_transactions().get(attempt) {
        connection.close();
    }
    // A cleanup's receipt is empty, since it may be repeated.
    let Some(receipt) = receipt.filter(|receipt| !receipt.0.is_empty()) else { return Ok(Outcome::Aborted) };
    let BatchCommit { commit, batch } = receipt.decode()?;
    let file = files.get(commit.connection).ok_or_else(|| Error::internal("the receipt is another job's"))?;
    let (connection, name) = (Connection::open(file, Purpose::Write).await?, name_of(attempt, batch));
    let is_recorded = connection.call(move |sqlite| {
        sqlite.execute_batch("BEGIN IMMEDIATE")?;
        let is_recorded = sqlite.table_exists(Some("main"), COMMITS)?
            && sqlite.prepare(&format!("SELECT 1 FROM main.{COMMITS} WHERE attempt = ?1"))?.exists([name])?;
        sqlite.execute_batch("ROLLBACK")?;
        Ok(is_recorded)
    });
    Ok(match is_recorded.await? {
        true => Outcome::Committed,
        false if commit.may_be_partial => Outcome::Unknown,
        false => Outcome::Aborted,
    })
}

/// Removes the names of the attempt's job, in the attempt's transaction.
pub async fn forget(connection: &Connection, attempt: &Attempt) -> Result<()> {
    let job = attempt.job.0.clone();
    let forgotten = connection.call(move |sqlite| {
        sqlite.execute(&format!("DELETE FROM main.{COMMITS} WHERE job = ?1"), [job])?;
        if !sqlite.prepare(&format!("SELECT 1 FROM main.{COMMITS}"))?.exists([])? {
            sqlite.execute_batch(&format!("DROP TABLE main.{COMMITS}"))?;
        }
        Ok(())
    });
    forgotten.await
}
