//! Waits for the transactions that would see only a part of a swapped table.
//!
//! 1. A `REPEATABLE READ` transaction takes its snapshot while the staging table is half loaded.
//! 2. The table is swapped in, which that transaction does not hinder unless it has read the old one.
//! 3. It reads the table, and finds only the splits that were committed before its snapshot.
//!
//! Nobody can see another session's isolation level, so every snapshot of the database counts.

use std::time::Duration;

use drover_common::Result;
use drover_common::retry::{self, Pauses};
use drover_connector_api::staging::StagedTable;

use crate::postgres::literal;
use crate::postgres::net::Connection;

const LEAST_PATIENCE: Duration = Duration::from_secs(3);
const MOST_PATIENCE: Duration = Duration::from_secs(600);
/// About the pace of a merge.
const ROWS_PER_SECOND: u64 = 50_000;

/// How long a swap is worth waiting for.
pub fn patience(tables: &[&StagedTable]) -> Duration {
    let rows = tables.iter().fold(0_u64, |rows, table| rows.saturating_add(table.estimated_rows));
    Duration::from_secs(rows / ROWS_PER_SECOND).clamp(LEAST_PATIENCE, MOST_PATIENCE)
}

/// `last_load` is the last transaction that wrote a staging table. Returns an obstacle if some snapshot stays.
pub async fn outwait(
    connection: &mut Connection,
    tables: &[&StagedTable],
    last_load: Option<u64>,
) -> Result<Option<String>> {
    let Some(last_load) = last_load else { return Ok(None) };
    // Autovacuum has no user. Ages count from this transaction's own id.
    let older = format!(
        "SELECT virtualxid FROM pg_stat_activity JOIN pg_locks USING (pid) \
         WHERE datname = current_database() AND usesysid IS NOT NULL AND pid <> pg_backend_pid() \
           AND locktype = 'virtualxid' AND virtualxid = virtualtransaction \
           AND age(backend_xmin) >= txid_current() - {last_load}"
    );
    let older: Vec<String> = connection.query(&older).await?.rows.iter().map(|row| literal(row.text(0))).collect();
    if older.is_empty() {
        return Ok(None);
    }
    let left = format!(
        "SELECT pid FROM pg_locks WHERE virtualxid = virtualtransaction AND virtualxid IN ({})",
        older.join(", ")
    );
    let mut pauses = Pauses::within(retry::FAST.with_min_delay(Duration::from_millis(10)), patience(tables));
    while let Some(row) = connection.query(&left).await?.rows.pop() {
        let obstacle = format!("the session {} has a snapshot from before its load ended", row.text(0));
        if !pauses.wait().await {
            return Ok(Some(obstacle));
        }
    }
    Ok(None)
}
