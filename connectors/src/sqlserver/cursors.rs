//! The SQL of incremental runs.

use async_trait::async_trait;
use drover_common::Result;
use drover_connector_api::database::cursor::{Kind, OpenTransactions, SECOND, Value, clock_text};
use drover_connector_api::database::{CursorSql, Probe};

use super::SqlServer;
use super::dictionary::Definition;

#[async_trait]
impl CursorSql for SqlServer {
    async fn primary_key(&self, probe: &mut Probe<'_>, table: &str) -> Result<Vec<String>> {
        Ok(Definition::read(probe, table).await?.map(|table| table.primary_key()).unwrap_or_default())
    }

    /// A `datetime` that shows as .003 is .00333 beside a `datetime2`, and equal only to a plain text, which takes the
    /// column's type. Such a text may have three decimals at most. With its `T` it is read alike in every language.
    fn compare(&self, column: &str, operator: &str, kind: Kind, value: Value) -> String {
        let clock = || clock_text(value).replace(' ', "T");
        let constant = match kind {
            Kind::Number => value.to_string(),
            Kind::Date => format!("'{}'", kind.show(value)),
            Kind::WallClock if value % (SECOND / 1000) == 0 => format!("'{}'", clock()),
            Kind::WallClock => format!("CAST('{}' AS datetime2(7))", clock()),
            Kind::Instant => format!("CAST('{}+00:00' AS datetimeoffset(7))", clock()),
        };
        format!("{column} {operator} {constant}")
    }

    fn clock(&self, kind: Kind) -> &'static str {
        match kind {
            Kind::Instant => "SELECT CAST(SYSUTCDATETIME() AS datetime2(3))",
            _ => "SELECT CAST(SYSDATETIME() AS datetime2(3))",
        }
    }

    /// Only an account with `VIEW SERVER STATE` sees those of other sessions.
    async fn open_transactions(&self, _: &mut Probe<'_>) -> Result<Option<OpenTransactions>> {
        Ok(None)
    }

    fn queries_share_snapshots(&self) -> bool {
        false
    }

    fn hash(&self, columns: &[String]) -> Option<String> {
        Some(format!("(CAST(CHECKSUM({}) AS bigint) + CAST(2147483648 AS bigint))", columns.join(", ")))
    }
}
