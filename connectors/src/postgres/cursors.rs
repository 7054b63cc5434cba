//! What incremental runs need of PostgreSQL and GaussDB.
//!
//! `pg_locks` shows every transaction to every role, even one that has written nothing yet but has read `now()`.

use async_trait::async_trait;
use drover_common::Result;
use drover_connector_api::database::cursor::{Kind, OpenTransactions, Value};
use drover_connector_api::database::{CursorSql, Probe};

use super::{Dialect, literal};

/// Sessions of other databases, the server's own, and Drover's readers cannot write the table.
const MAY_WRITE: &str = "LEFT JOIN pg_stat_activity a ON a.pid = l.pid WHERE (a.pid IS NULL \
    OR a.datname = current_database() AND a.usename IS NOT NULL AND a.application_name <> 'drover')";
/// The same for openGauss, whose `pg_stat_activity` hides the sessions of other users.
const GAUSS_MAY_WRITE: &str = "LEFT JOIN pg_thread_wait_status a ON a.sessionid = l.sessionid WHERE (a.sessionid IS NULL \
    OR a.db_name = current_database() AND coalesce(a.thread_name, '?') NOT IN ('drover', 'workload', 'AutoVacWorker'))";
const PREPARED: &str = "SELECT CAST(gid AS text), 'prepared transaction ' || gid FROM pg_prepared_xacts \
    WHERE database = current_database()";

/// Whether this is a standby, and which of the catalogs that only some servers have can be read.
const FEATURES: &str = "SELECT CAST(relname AS text) FROM pg_class WHERE relnamespace = 11 \
    AND relname IN ('pg_thread_wait_status', 'pg_subscription_rel', 'pgxc_node') AND has_table_privilege(oid, 'select') \
    UNION ALL SELECT 'standby' WHERE pg_is_in_recovery()";
/// Signs that rows are first committed elsewhere. The probe's transaction has locked all that the job's views read.
const WRITTEN_ELSEWHERE: &str = "SELECT 1 FROM pg_locks JOIN pg_class c ON c.oid = relation \
    WHERE pid = pg_backend_pid() AND relkind IN ('f', 'm') \
    UNION ALL SELECT 1 FROM pg_extension WHERE extname IN ('pglogical', 'spock', 'bdr', 'pgactive', 'citus')";

#[async_trait]
impl CursorSql for Dialect {
    /// In the table's order, and with the columns that the key's index only includes, as stored watermarks have them.
    async fn primary_key(&self, probe: &mut Probe<'_>, table: &str) -> Result<Vec<String>> {
        let sql = format!(
            "SELECT CAST(attname AS text) FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey) \
             WHERE indisprimary AND indrelid = CAST({} AS regclass) ORDER BY attnum",
            literal(table)
        );
        probe.column(sql).await
    }

    fn compare(&self, column: &str, operator: &str, kind: Kind, value: Value) -> String {
        format!("{column} {operator} {}", kind.literal(value))
    }

    fn clock(&self, kind: Kind) -> &'static str {
        match kind {
            Kind::Instant => "SELECT clock_timestamp() AT TIME ZONE 'UTC'",
            _ => "SELECT CAST(clock_timestamp() AS timestamp)",
        }
    }

    async fn open_transactions(&self, probe: &mut Probe<'_>) -> Result<Option<OpenTransactions>> {
        let features = probe.column(FEATURES.to_owned()).await?;
        let has = |feature: &str| features.iter().any(|found| found == feature);
        if has("standby") {
            return Ok(Some(OpenTransactions { listings: Vec::new(), are_all: false }));
        }
        let mut elsewhere = WRITTEN_ELSEWHERE.to_owned();
        // Subscribed tables, and the nodes of a distributed GaussDB.
        for catalog in ["pg_subscription_rel", "pgxc_node"].into_iter().filter(|catalog| has(catalog)) {
            elsewhere += &format!(" UNION ALL SELECT 1 FROM {catalog}");
        }
        let open = format!(
            "SELECT l.virtualtransaction, 'process ' || l.pid FROM pg_locks l {} AND l.locktype = 'virtualxid' \
             AND l.virtualxid = l.virtualtransaction AND l.pid <> pg_backend_pid()",
            if has("pg_thread_wait_status") { GAUSS_MAY_WRITE } else { MAY_WRITE }
        );
        let are_all = probe.value(format!("{elsewhere} LIMIT 1")).await?.is_none();
        // In this order, since an open transaction may become a prepared one.
        Ok(Some(OpenTransactions { listings: vec![open, PREPARED.to_owned()], are_all }))
    }

    fn hash(&self, columns: &[String]) -> Option<String> {
        Some(format!("(hashtext(concat_ws(',', {}) COLLATE \"C\") & 2147483647)", columns.join(", ")))
    }

    fn queries_share_snapshots(&self) -> bool {
        true
    }
}
