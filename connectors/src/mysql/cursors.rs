//! What incremental runs need of MySQL and MariaDB.

use async_trait::async_trait;
use drover_common::Result;
use drover_connector_api::database::cursor::{Kind, OpenTransactions, SECOND, Value, clock_text};
use drover_connector_api::database::{Catalog, CursorSql, Probe};

use super::Mysql;

#[async_trait]
impl CursorSql for Mysql {
    async fn primary_key(&self, probe: &mut Probe<'_>, table: &str) -> Result<Vec<String>> {
        Ok(self.describe(probe, table).await?.key)
    }

    fn compare(&self, column: &str, operator: &str, kind: Kind, value: Value) -> String {
        match kind {
            Kind::Instant => compare_instant(column, operator, value),
            _ => format!("{column} {operator} {}", kind.literal(value)),
        }
    }

    fn clock(&self, kind: Kind) -> &'static str {
        if kind == Kind::Instant { "SELECT UTC_TIMESTAMP(6)" } else { "SELECT NOW(6)" }
    }

    /// Only an account with `PROCESS` sees those of others.
    async fn open_transactions(&self, _: &mut Probe<'_>) -> Result<Option<OpenTransactions>> {
        Ok(None)
    }

    fn queries_share_snapshots(&self) -> bool {
        true
    }

    /// As bytes, since columns of different collations cannot be joined.
    fn hash(&self, columns: &[String]) -> Option<String> {
        let columns: Vec<String> = columns.iter().map(|column| format!("CAST({column} AS BINARY)")).collect();
        Some(format!("CRC32(CONCAT_WS(',', {}))", columns.join(", ")))
    }

    /// To `IS NULL`, a zero date is null too.
    fn is_null(&self, column: &str) -> String {
        format!("{column} <=> NULL")
    }

    /// An instant is shown on a clock that repeats an hour each autumn.
    fn exact_seconds(&self, column: &str) -> Option<String> {
        Some(format!("UNIX_TIMESTAMP({column})"))
    }
}

/// MySQL compares on the session's clock, which repeats an hour each autumn. So the index narrows the rows down,
/// and the seconds since 1970 decide.
fn compare_instant(column: &str, operator: &str, value: Value) -> String {
    // A zero date lies below all else. MySQL takes it for 0 seconds, and MariaDB for NULL.
    let value = value.max(SECOND / 1_000_000);
    let seconds = format!("{}.{:06}", value / SECOND, value % SECOND / 1000);
    let mut parts = vec![format!("COALESCE(UNIX_TIMESTAMP({column}), 0) {operator} {seconds}")];
    // No zone is a day away from UTC.
    if !operator.starts_with('<') {
        parts.push(format!("{column} >= TIMESTAMP '{}' - INTERVAL 1 DAY", clock_text(value)));
    }
    if !operator.starts_with('>') {
        parts.push(format!("{column} <= TIMESTAMP '{}' + INTERVAL 1 DAY", clock_text(value)));
    }
    format!("({})", parts.join(" AND "))
}
