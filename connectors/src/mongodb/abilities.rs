//! What sync files and incremental runs need of MongoDB.

use async_trait::async_trait;
use drover_common::{Error, Result};
use drover_connector_api::database::cursor::{Kind, OpenTransactions, Value};
use drover_connector_api::database::tables::{
    Changes, Description, ListedTable, Listing, MakeCollectionSink, TableCatalog, cells,
};
use drover_connector_api::database::{Access, CursorSql, Database, Probe, Url};
use drover_connector_api::schema::TableSchema;
use drover_connector_api::sql::{ReaderKeys, Syntax, unquote};
use drover_connector_api::{Context, Source};

use super::{ID, SYNTAX, read, sql, write};

pub struct Mongo;

impl Database for Mongo {
    fn syntax(&self) -> Syntax {
        SYNTAX
    }

    fn has_logins(&self) -> bool {
        false
    }

    fn shares_snapshots(&self) -> bool {
        false
    }

    fn quote(&self, name: &str) -> String {
        sql::quote(name)
    }

    fn literal(&self, text: &str) -> String {
        sql::literal(text)
    }

    fn table_sql(&self, written: &str) -> String {
        sql::quote(&unquote(written))
    }

    fn column_name(&self, written: &str) -> String {
        unquote(written.trim())
    }

    fn is_same_column(&self, one: &str, other: &str) -> bool {
        one == other
    }

    fn source(&self, keys: ReaderKeys<Url>, context: &Context) -> Result<Box<dyn Source>> {
        read::source_for_features(keys, context)
    }
}

#[async_trait]
impl CursorSql for Mongo {
    async fn primary_key(&self, _: &mut Probe<'_>, _: &str) -> Result<Vec<String>> {
        Ok(vec![ID.to_owned()])
    }

    fn compare(&self, column: &str, operator: &str, kind: Kind, value: Value) -> String {
        format!("{column} {operator} {}", kind.literal(value))
    }

    fn clock(&self, _: Kind) -> &'static str {
        sql::CLOCK
    }

    async fn open_transactions(&self, _: &mut Probe<'_>) -> Result<Option<OpenTransactions>> {
        Ok(None)
    }

    fn queries_share_snapshots(&self) -> bool {
        false
    }
}

#[async_trait]
impl TableCatalog for Mongo {
    async fn list(&self, probe: &mut Probe<'_>) -> Result<Listing> {
        let listed = |[name, kind]: [String; 2]| ListedTable {
            id: name.clone(),
            schema: None,
            name,
            is_visible: true,
            is_derived: kind == "view",
        };
        let rows = probe.rows(sql::COLLECTIONS.to_owned()).await?;
        Ok(Listing { tables: rows.iter().map(cells).map(listed).collect(), ..Listing::default() })
    }

    /// Only the reader can tell a collection's columns.
    async fn describe(&self, _: &mut Probe<'_>, tables: &[&ListedTable]) -> Result<Vec<Description>> {
        let describe = |table: &&ListedTable| {
            let key = Vec::from_iter((!table.is_derived).then(|| ID.to_owned()));
            Description { schema: TableSchema { key, ..TableSchema::default() }, ..Description::default() }
        };
        Ok(tables.iter().map(describe).collect())
    }

    async fn alter_statements(&self, _: &Access, _: &str, _: &Changes) -> Result<Vec<String>> {
        Err(Error::internal("a collection has no columns to alter"))
    }

    fn collection_sink(&self) -> Option<MakeCollectionSink> {
        Some(write::sink_for_sync)
    }
}
