//! Waits out PostgreSQL's open transactions, any of which may yet commit a row with an earlier value.
//!
//! `pg_locks` shows every transaction to every role, even one that has written nothing yet but has read `now()`.

use std::time::{Duration, Instant};

use drover_common::{Error, Result};

use super::probe::Probe;

const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const TELL_AFTER: Duration = Duration::from_secs(1);

/// Sessions of other databases, the server's own, and Drover's readers cannot write the table.
const OPEN: &str = "SELECT l.virtualtransaction, 'process ' || l.pid FROM pg_locks l \
    LEFT JOIN pg_stat_activity a ON a.pid = l.pid \
    WHERE l.locktype = 'virtualxid' AND l.virtualxid = l.virtualtransaction AND l.pid <> pg_backend_pid() \
    AND (a.pid IS NULL OR a.datname = current_database() AND a.usename IS NOT NULL \
    AND a.application_name <> 'drover')";
const PREPARED: &str =
    "SELECT gid, 'prepared transaction ' || gid FROM pg_prepared_xacts WHERE database = current_database()";

/// A standby does not know what is open on its primary.
pub async fn are_visible(probe: &mut Probe<'_>) -> Result<bool> {
    Ok(probe.value("SELECT 1 WHERE NOT pg_is_in_recovery()".to_owned()).await?.is_some())
}

/// Returns once every transaction that is open now has ended.
pub async fn wait_out(probe: &mut Probe<'_>, patience: Duration) -> Result<()> {
    let started = Instant::now();
    let mut told = false;
    // In this order, since an open transaction may become a prepared one.
    for listing in [OPEN, PREPARED] {
        let mut awaited = probe.rows(listing.to_owned()).await?;
        while !awaited.is_empty() {
            let names = awaited.iter().take(5).filter_map(|row| row[1].as_deref()).collect::<Vec<_>>().join(", ");
            let waited = started.elapsed();
            if waited > patience {
                return Err(Error::system(format!(
                    "a transaction that may yet commit earlier rows is still open after {patience:?} ({names}); \
                     end it, or raise incremental.maxWait"
                )));
            }
            if waited > TELL_AFTER && !std::mem::replace(&mut told, true) {
                tracing::warn!("waiting for open transactions that may yet commit earlier rows: {names}");
            }
            probe.pause((waited / 4).clamp(Duration::from_millis(50), LONGEST_PAUSE)).await;
            let still = probe.rows(listing.to_owned()).await?;
            awaited.retain(|transaction| still.contains(transaction));
        }
    }
    probe.pause(Duration::ZERO).await;
    Ok(())
}
