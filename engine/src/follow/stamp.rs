//! Notices a target that was dropped, restored from a backup, or has lost commits, while its follower's position stayed.
//!
//! 1. After changes are committed, the follower raises a number in a table of its own in the target.
//! 2. That number is stored with the next position.
//! 3. Each attempt first asks the target for it. A lower one means that the target has gone back.

use std::sync::atomic::{AtomicI64, Ordering};

use async_trait::async_trait;
use drover_common::work::{Attempt, Receipt};
use drover_common::{Error, Result};
use drover_connector_api::database::{Probe, Script};
use drover_connector_api::migration::FOLLOWER_TABLE_PREFIX;
use drover_proto::Following;
use jiff::Timestamp;

use super::{BatchGate, Follower, Goal};

/// What stands between a log's position and the stamp. No position has a line end.
const SEPARATOR: &str = "\nstamp ";

/// A gate that stores the stamp with each position.
pub struct Stamper<'a> {
    follower: &'a Follower,
    attempt: &'a Attempt,
    gate: &'a dyn BatchGate,
    /// `None` if the job keeps no stamp.
    table: Option<&'a str>,
    /// 0 until the target has one.
    stamp: AtomicI64,
}

impl Follower {
    /// `None` for a target to which many small writes do harm.
    pub(super) fn stamp_table(&self, log_name: &str) -> Option<String> {
        let name = format!("{FOLLOWER_TABLE_PREFIX}{}", log_name.trim_start_matches("drover_"));
        self.change_target.batch_interval().is_none().then_some(name)
    }

    /// One that stays does no harm.
    pub(super) async fn drop_stamp_table(&self, attempt: &Attempt, table: Option<&str>) {
        let Some(table) = table else { return };
        let script = Script { is_unrecorded: true, ..Script::new(vec![format!("DROP TABLE IF EXISTS {table}")]) };
        if let Err(error) = self.run_scripts(attempt, vec![script]).await {
            tracing::warn!("the target still has the table {table}, which you can drop: {error}");
        }
    }
}

impl<'a> Stamper<'a> {
    /// Also returns the log's own part of the `stored` position.
    pub fn new(
        (follower, attempt): (&'a Follower, &'a Attempt),
        gate: &'a dyn BatchGate,
        table: Option<&'a str>,
        stored: &'a str,
    ) -> Result<(Self, &'a str)> {
        let (position, stamp) = stored.rsplit_once(SEPARATOR).unwrap_or((stored, "0"));
        let stamp = AtomicI64::new(stamp.parse().map_err(Error::internal)?);
        Ok((Self { follower, attempt, gate, table, stamp }, position))
    }

    /// Fails if the target has gone back. The first attempt makes the table.
    pub async fn check(&self) -> Result<()> {
        match self.table {
            Some(table) if self.stamp.load(Ordering::Relaxed) == 0 => self.create(table).await,
            _ => self.refusal().await?.map_or(Ok(()), Err),
        }
    }

    /// `Some` if the target has gone back.
    pub async fn refusal(&self) -> Result<Option<Error>> {
        let stored = self.stamp.load(Ordering::Relaxed);
        let Some(table) = self.table.filter(|_| stored > 0) else { return Ok(None) };
        let mut session = self.follower.target.session(&[])?;
        let mut probe = Probe::new(&mut session, 0);
        let mut found = None;
        if self.follower.target_has(&mut probe, table).await? {
            found =
                probe.value(format!("SELECT stamp FROM {table}")).await?.and_then(|stamp| stamp.parse::<i64>().ok());
        }
        Ok((found < Some(stored)).then(|| {
            Error::user(format!(
                "the target is not as this job left it, by its table {table}: it was dropped, or restored from a \
                 backup, or has lost commits in a crash or a failover. Use --release, and then migrate again with \
                 --overwrite"
            ))
        }))
    }

    async fn create(&self, table: &str) -> Result<()> {
        let stamp = Timestamp::now().as_millisecond();
        let script = Script::new(vec![
            format!("CREATE TABLE IF NOT EXISTS {table} (id int PRIMARY KEY, stamp bigint)"),
            // An attempt that was frozen must not lower it.
            format!("DELETE FROM {table} WHERE id = 1 AND stamp <= {stamp}"),
            format!("INSERT INTO {table} VALUES (1, {stamp})"),
        ]);
        match self.follower.run_scripts(self.attempt, vec![script]).await {
            Ok(()) => self.stamp.store(stamp, Ordering::Relaxed),
            Err(error) if error.is_retryable() => return Err(error),
            // A user who may create tables only in other schemas can still follow.
            Err(error) => tracing::warn!("a target that is dropped or restored would go unnoticed: {error}"),
        }
        Ok(())
    }

    /// It follows the clock, so that a backup from an earlier job has a lower one too.
    pub async fn raise(&self) -> Result<()> {
        let last = self.stamp.load(Ordering::Relaxed);
        let Some(table) = self.table.filter(|_| last > 0) else { return Ok(()) };
        // Any other run ends soon, and the next one checks.
        if self.follower.goal == Goal::Forever {
            self.check().await?;
        }
        let stamp = Timestamp::now().as_millisecond().max(last + 1);
        // One that has gone back meanwhile stays so, for the next attempt to find.
        let update = format!("UPDATE {table} SET stamp = {stamp} WHERE id = 1 AND stamp BETWEEN {last} AND {stamp}");
        self.follower.run_scripts(self.attempt, vec![Script::new(vec![update])]).await?;
        self.stamp.store(stamp, Ordering::Relaxed);
        Ok(())
    }

    pub async fn remove(&self) {
        self.follower.drop_stamp_table(self.attempt, self.table).await;
    }
}

#[async_trait]
impl BatchGate for Stamper<'_> {
    async fn pass(&self, receipt: Option<Receipt>, position: &str, changes: u64) -> Result<()> {
        match self.stamp.load(Ordering::Relaxed) {
            0 => self.gate.pass(receipt, position, changes).await,
            stamp => self.gate.pass(receipt, &format!("{position}{SEPARATOR}{stamp}"), changes).await,
        }
    }

    fn show(&self, lag: Following) {
        self.gate.show(lag);
    }
}
