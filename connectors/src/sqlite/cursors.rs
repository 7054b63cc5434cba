//! The SQL of incremental runs.

use async_trait::async_trait;
use drover_common::Result;
use drover_connector_api::database::cursor::{DAY, Kind, OpenTransactions, Value, clock_text};
use drover_connector_api::database::{CursorSql, Probe};

use super::Sqlite;
use super::catalog::Definition;
use super::functions::{CRC, SECONDS, TIME};

#[async_trait]
impl CursorSql for Sqlite {
    async fn primary_key(&self, probe: &mut Probe<'_>, table: &str) -> Result<Vec<String>> {
        Ok(Definition::read(probe, table).await?.map(|table| table.key()).unwrap_or_default())
    }

    /// As texts, `2024-01-31T08:00` would come after `2024-01-31 09:00`, so times are compared in one spelling.
    /// No offset moves a time by more than a day, which gives bounds on the text that an index can serve.
    fn compare(&self, column: &str, operator: &str, kind: Kind, value: Value) -> String {
        if kind == Kind::Number {
            return format!("{column} {operator} {value}");
        }
        let mut conditions = Vec::new();
        if matches!(operator, ">" | ">=" | "=") {
            conditions.push(format!("{column} >= '{}'", Kind::Date.show(value - DAY)));
        }
        if matches!(operator, "<" | "<=" | "=") {
            // `~` comes after all that may follow a date.
            conditions.push(format!("{column} < '{}~'", Kind::Date.show(value + DAY)));
        }
        conditions.push(format!("{TIME}({column}) {operator} '{}'", clock_text(value)));
        format!("({})", conditions.join(" AND "))
    }

    /// SQLite's own clock is always in UTC.
    fn clock(&self, _: Kind) -> &'static str {
        "SELECT strftime('%Y-%m-%d %H:%M:%f', 'now')"
    }

    async fn open_transactions(&self, _: &mut Probe<'_>) -> Result<Option<OpenTransactions>> {
        Ok(None)
    }

    fn queries_share_snapshots(&self) -> bool {
        false
    }

    fn hash(&self, columns: &[String]) -> Option<String> {
        Some(format!("{CRC}({})", columns.join(", ")))
    }

    fn exact_seconds(&self, column: &str) -> Option<String> {
        Some(format!("{SECONDS}({column})"))
    }
}
