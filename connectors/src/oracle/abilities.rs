//! Oracle as a database that takes queries, and what incremental runs need of it.

use async_trait::async_trait;
use drover_common::Result;
use drover_connector_api::database::cursor::{Kind, OpenTransactions, SECOND, Value, clock_text};
use drover_connector_api::database::{CursorSql, Database, Probe, Url};
use drover_connector_api::migration::TableList;
use drover_connector_api::sql::{ReaderKeys, Syntax, unquote};
use drover_connector_api::{Connector, Context, Source};

use super::Oracle;
use super::planner::{date_literal, primary_key_query};
use super::url::Address;

pub const ORACLE: Connector = Connector {
    schemes: &["oracle"],
    reader: Some(super::source),
    writer: Some(super::write::sink),
    database: Some(&OracleSql),
    cursors: Some(&OracleSql),
    schema_source: Some(&OracleSql),
    catalog: Some(&OracleSql),
    schema_target: Some(&OracleSql),
    table_catalog: Some(&OracleSql),
    table_list: Some(TABLES),
    ..Connector::named("oracle", "Oracle")
};

pub const TABLES: TableList = TableList {
    tables: "SELECT t.owner, t.table_name FROM all_tables t JOIN all_users u ON u.username = t.owner \
        WHERE u.oracle_maintained = 'N' AND t.temporary = 'N' AND t.secondary = 'N' AND t.nested = 'NO' \
          AND t.dropped = 'NO' AND t.iot_name IS NULL ORDER BY 1, 2",
    others: None,
    unseen: Some("not seen: any table on which the user has no right, since Oracle does not list those"),
};

pub struct OracleSql;

impl Database for OracleSql {
    fn syntax(&self) -> Syntax {
        Syntax::Oracle
    }

    fn has_logins(&self) -> bool {
        true
    }

    fn shares_snapshots(&self) -> bool {
        true
    }

    fn snapshots_only_splits(&self) -> bool {
        true
    }

    fn keeps_time_decimals(&self, _: u32) -> bool {
        true
    }

    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    /// A name in small letters would have to be quoted for ever.
    fn usual_name(&self, name: &str) -> String {
        let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        if is_plain { name.to_uppercase() } else { name.to_owned() }
    }

    fn literal(&self, text: &str) -> String {
        format!("'{}'", text.replace('\'', "''"))
    }

    fn table_sql(&self, written: &str) -> String {
        written.to_owned()
    }

    fn column_name(&self, written: &str) -> String {
        if written.starts_with('"') { unquote(written) } else { written.to_uppercase() }
    }

    fn is_same_column(&self, one: &str, other: &str) -> bool {
        one == other
    }

    fn source(&self, keys: ReaderKeys<Url>, context: &Context) -> Result<Box<dyn Source>> {
        Ok(Box::new(Oracle::new(keys.parse(|url| Address::parse(url, &context.files))?, None, context)?))
    }
}

#[async_trait]
impl CursorSql for OracleSql {
    async fn primary_key(&self, probe: &mut Probe<'_>, table: &str) -> Result<Vec<String>> {
        match primary_key_query(table) {
            Some(sql) => probe.column(sql).await,
            None => Ok(Vec::new()),
        }
    }

    fn compare(&self, column: &str, operator: &str, kind: Kind, value: Value) -> String {
        let literal = match kind {
            Kind::WallClock if value % SECOND == 0 => date_literal(&clock_text(value)),
            Kind::Instant => format!("TIMESTAMP '{} +00:00'", clock_text(value)),
            _ => kind.literal(value),
        };
        format!("{column} {operator} {literal}")
    }

    fn clock(&self, kind: Kind) -> &'static str {
        match kind {
            Kind::Instant => "SELECT CAST(SYSTIMESTAMP AT TIME ZONE '+00:00' AS TIMESTAMP) FROM dual",
            _ => "SELECT LOCALTIMESTAMP FROM dual",
        }
    }

    async fn open_transactions(&self, _: &mut Probe<'_>) -> Result<Option<OpenTransactions>> {
        Ok(None)
    }

    /// Only a split's own query is given an `AS OF SCN`.
    fn queries_share_snapshots(&self) -> bool {
        false
    }

    /// Oracle takes nothing beside a bare star.
    fn all_columns(&self, from: &str) -> String {
        let last_word = from.rsplit(char::is_whitespace).next().filter(|_| !from.ends_with('"'));
        format!("{}.*", last_word.unwrap_or(from))
    }

    fn login_is_schema(&self) -> bool {
        true
    }
}
