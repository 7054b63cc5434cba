//! The SQL of incremental runs.

use async_trait::async_trait;
use drover_common::Result;
use drover_connector_api::database::cursor::{Kind, OpenTransactions, Value, clock_text};
use drover_connector_api::database::{CursorSql, Probe};

use super::ClickHouse;
use super::definition::Definition;

#[async_trait]
impl CursorSql for ClickHouse {
    async fn primary_key(&self, probe: &mut Probe<'_>, table: &str) -> Result<Vec<String>> {
        Ok(Definition::read(probe, table).await?.map(|table| table.key()).unwrap_or_default())
    }

    fn compare(&self, column: &str, operator: &str, kind: Kind, value: Value) -> String {
        let constant = match kind {
            // A longer constant would be read as a float.
            Kind::Number if i64::try_from(value).is_err() && u64::try_from(value).is_err() => {
                format!("toInt128('{value}')")
            }
            Kind::Number => value.to_string(),
            Kind::Date => format!("toDate32('{}')", kind.show(value)),
            Kind::WallClock | Kind::Instant => {
                format!("toDateTime64('{}', {}, 'UTC')", clock_text(value), if value % 1000 == 0 { 6 } else { 9 })
            }
        };
        format!("{column} {operator} {constant}")
    }

    fn clock(&self, kind: Kind) -> &'static str {
        if kind == Kind::Instant { "SELECT toString(now64(6, 'UTC'))" } else { "SELECT toString(now64(6))" }
    }

    async fn open_transactions(&self, _: &mut Probe<'_>) -> Result<Option<OpenTransactions>> {
        Ok(None)
    }

    fn queries_share_snapshots(&self) -> bool {
        false
    }

    fn hash(&self, columns: &[String]) -> Option<String> {
        Some(format!("toUInt64(toUInt32(sipHash64(formatRow('RowBinary', {}))))", columns.join(", ")))
    }
}
