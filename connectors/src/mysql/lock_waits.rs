//! Finds who blocks an attempt, whose session holds a lock of its name.
//!
//! Every account sees that its own session waits for a table. Who holds the table, and any wait for a row, take the
//! right `PROCESS` or that to read `performance_schema`.

use async_trait::async_trait;
use drover_common::Result;
use drover_common::work::Attempt;
use drover_connector_api::database::{LockWaits, Probe};

use super::{Mysql, quote};

/// Each gives the sessions that wait, and those that they wait for.
const TABLE_WAITS: &str = "SELECT w.PROCESSLIST_ID waiter, h.PROCESSLIST_ID holder \
    FROM performance_schema.metadata_locks wanted JOIN performance_schema.metadata_locks held \
    ON held.OBJECT_TYPE = wanted.OBJECT_TYPE AND held.OBJECT_SCHEMA <=> wanted.OBJECT_SCHEMA \
    AND held.OBJECT_NAME <=> wanted.OBJECT_NAME AND held.OWNER_THREAD_ID <> wanted.OWNER_THREAD_ID \
    JOIN performance_schema.threads w ON w.THREAD_ID = wanted.OWNER_THREAD_ID \
    JOIN performance_schema.threads h ON h.THREAD_ID = held.OWNER_THREAD_ID \
    WHERE wanted.LOCK_STATUS = 'PENDING' AND held.LOCK_STATUS = 'GRANTED'";
const ROW_WAITS: &str = "SELECT w.trx_mysql_thread_id waiter, h.trx_mysql_thread_id holder \
    FROM information_schema.INNODB_LOCK_WAITS JOIN information_schema.INNODB_TRX w ON w.trx_id = requesting_trx_id \
    JOIN information_schema.INNODB_TRX h ON h.trx_id = blocking_trx_id";
const ROW_WAITS_SINCE_MYSQL_8: &str = "SELECT w.trx_mysql_thread_id waiter, h.trx_mysql_thread_id holder \
    FROM performance_schema.data_lock_waits \
    JOIN information_schema.INNODB_TRX w ON w.trx_id = REQUESTING_ENGINE_TRANSACTION_ID \
    JOIN information_schema.INNODB_TRX h ON h.trx_id = BLOCKING_ENGINE_TRANSACTION_ID";

#[async_trait]
impl LockWaits for Mysql {
    async fn blockers(&self, probe: &mut Probe<'_>, attempt: &Attempt) -> Result<Vec<String>> {
        let own = format!(
            "SELECT ID, COALESCE(STATE, ''), VERSION() FROM information_schema.PROCESSLIST WHERE ID = IS_USED_LOCK({})",
            quote::text(&attempt.to_string())
        );
        let own = probe.rows(own).await?.pop().unwrap_or_default();
        let [Some(id), Some(state), Some(version)] = &own[..] else { return Ok(Vec::new()) };
        let waits_for_table = state.starts_with("Waiting for") && state.ends_with("lock");
        let is_mysql_8 = !version.contains("MariaDB") && !version.starts_with("5.");
        let row_waits = if is_mysql_8 { ROW_WAITS_SINCE_MYSQL_8 } else { ROW_WAITS };
        let waits = if waits_for_table { TABLE_WAITS } else { row_waits };
        let holders = format!(
            "SELECT DISTINCT IF(holder > 0, CONCAT('session ', holder, \
             COALESCE(CONCAT(' (user ', p.USER, ', from ', p.HOST, ')'), '')), 'a prepared XA transaction') \
             FROM ({waits}) waits LEFT JOIN information_schema.PROCESSLIST p ON p.ID = holder WHERE waiter = {id}"
        );
        match probe.column(holders).await {
            Ok(holders) if !holders.is_empty() => Ok(holders),
            _ if waits_for_table => Ok(vec!["another session (performance_schema would tell which)".to_owned()]),
            found => found,
        }
    }
}
