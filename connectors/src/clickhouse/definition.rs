//! What the server tells of its tables.

use std::collections::BTreeMap;

use drover_common::Result;
use drover_connector_api::database::Probe;
use drover_connector_api::database::tables::cells;
use drover_connector_api::schema::{Column, TableSchema};
use drover_connector_api::sql::{Size, Token, TokenKind};

use super::quote::{self, TableName};
use super::types::{BYTES_MARK, TypedColumn, split_at_commas};
use super::{DIALECT, SYNTAX};

/// Of the tables in which Drover hides rows. They are in no list.
pub const STAGE_PREFIX: &str = "drover-";
/// The hidden columns of a table that Drover made to have rows replaced and deleted.
pub const VERSION: &str = "_drover_version";
pub const DELETED: &str = "_drover_deleted";

/// A guess, since the server tells everybody only the size after compression.
const BYTES_PER_VALUE: u64 = 12;

pub struct Definition {
    /// With its database.
    pub name: TableName,
    pub engine: String,
    /// With its arguments and clauses.
    engine_sql: String,
    pub uuid: String,
    pub sorting_key: String,
    pub partition_key: String,
    /// 0 if the engine does not know.
    pub rows: u64,
    /// A materialized view acts on its inserts.
    pub feeds_views: bool,
    /// Its database repeats all DDL on other servers.
    pub is_in_replicated_database: bool,
    pub comment: String,
    pub columns: Vec<ColumnDefinition>,
}

pub struct ColumnDefinition {
    pub typed: TypedColumn,
    /// `DEFAULT`, `MATERIALIZED`, `ALIAS`, `EPHEMERAL`, or empty.
    pub default_kind: String,
    pub default_sql: String,
    pub comment: String,
}

impl ColumnDefinition {
    /// `*` has it, in a query and in an insert.
    pub fn is_ordinary(&self) -> bool {
        matches!(&*self.default_kind, "" | "DEFAULT")
    }

    pub fn is_generated(&self) -> bool {
        matches!(&*self.default_kind, "MATERIALIZED" | "ALIAS")
    }
}

impl Definition {
    /// `None` unless `written` names a table or a view.
    pub async fn read(probe: &mut Probe<'_>, written: &str) -> Result<Option<Self>> {
        let Some(name) = TableName::parse(written) else { return Ok(None) };
        Ok(Self::read_where(probe, &name.condition("name"), &name.condition("table")).await?.pop())
    }

    /// Those of the URL's database, in the order of their names.
    pub async fn all(probe: &mut Probe<'_>) -> Result<Vec<Self>> {
        Self::read_where(probe, &is_listed("name"), &is_listed("table")).await
    }

    async fn read_where(probe: &mut Probe<'_>, tables: &str, columns: &str) -> Result<Vec<Self>> {
        let tables = format!(
            "SELECT database, name, engine, toString(uuid), sorting_key, total_rows, toUInt8(notEmpty(dependencies_table)), \
             toUInt8(database IN (SELECT name FROM system.databases WHERE engine IN ('Replicated', 'Shared'))), comment, \
             partition_key, engine_full \
             FROM system.tables WHERE {tables}"
        );
        let mut found = BTreeMap::new();
        for row in probe.rows(tables).await? {
            let [
                database,
                table,
                engine,
                uuid,
                sorting_key,
                rows,
                feeds_views,
                is_replicated,
                comment,
                partition_key,
                full,
            ] = cells(&row);
            let definition = Self {
                name: TableName { database: Some(database), table: table.clone() },
                engine,
                engine_sql: full,
                uuid,
                sorting_key,
                partition_key,
                rows: rows.parse().unwrap_or_default(),
                feeds_views: feeds_views == "1",
                is_in_replicated_database: is_replicated == "1",
                comment,
                columns: Vec::new(),
            };
            found.insert(table, definition);
        }
        let columns = format!(
            "SELECT table, name, type, default_kind, default_expression, comment FROM system.columns \
             WHERE {columns} ORDER BY position"
        );
        for row in if found.is_empty() { Vec::new() } else { probe.rows(columns).await? } {
            let [table, name, type_, default_kind, default_sql, comment] = cells(&row);
            let typed = TypedColumn::new(name, &type_, comment.contains(BYTES_MARK));
            if let Some(definition) = found.get_mut(&table) {
                definition.columns.push(ColumnDefinition { typed, default_kind, default_sql, comment });
            }
        }
        Ok(found.into_values().collect())
    }

    pub fn column(&self, name: &str) -> Option<&ColumnDefinition> {
        self.columns.iter().find(|column| column.typed.name == name)
    }

    pub fn is_merge_tree(&self) -> bool {
        self.engine.ends_with("MergeTree")
    }

    /// It is no view, and does not stand for a table elsewhere.
    pub fn stores_rows(&self) -> bool {
        self.is_merge_tree() || matches!(&*self.engine, "Memory" | "Log" | "TinyLog" | "StripeLog" | "EmbeddedRocksDB")
    }

    /// A row takes the place of the one with its sorting key.
    pub fn replaces_rows(&self) -> bool {
        self.engine.ends_with("ReplacingMergeTree")
    }

    /// Rows with one sorting key become one, or none.
    pub fn combines_rows(&self) -> bool {
        self.is_merge_tree() && !matches!(&*self.engine, "MergeTree" | "ReplicatedMergeTree" | "SharedMergeTree")
    }

    /// Why parts that are made in another table cannot stand for an insert into this one. It completes "since …".
    pub fn why_not_staged(&self) -> Option<String> {
        if !self.is_merge_tree() || self.engine.starts_with("Replicated") || self.engine.starts_with("Shared") {
            Some(format!("its engine is {}", self.engine))
        } else if self.is_in_replicated_database {
            Some("its database is replicated".to_owned())
        } else {
            self.feeds_views.then(|| "a materialized view reads it".to_owned())
        }
    }

    /// For each part of the sorting key, its column if it is nothing more.
    pub fn sorting_columns(&self) -> Vec<Option<String>> {
        self.sorting_parts().iter().map(|part| self.column_named_by(part)).collect()
    }

    fn column_named_by(&self, part: &[Token]) -> Option<String> {
        let [name] = part else { return None };
        Some(quote::unquote(name.text)).filter(|name| self.column(name).is_some())
    }

    /// The columns that some SQL uses, each once.
    pub fn columns_in(&self, sql: &str) -> Vec<String> {
        let tokens = SYNTAX.tokens(sql);
        let is_used = |name: &&String| {
            tokens.iter().any(|token| token.kind != TokenKind::String && quote::unquote(token.text) == **name)
        };
        self.columns.iter().map(|column| &column.typed.name).filter(is_used).cloned().collect()
    }

    /// The parts of the sorting key by which a row replaces another: its columns, and the expressions that do not
    /// follow from those.
    pub fn merge_key(&self) -> Vec<String> {
        let sorted = self.sorting_columns();
        let part = |tokens: &Vec<Token>| {
            let sql = self.sorting_key.get(tokens.first()?.start..tokens.last()?.end())?;
            let follows = self.columns_in(sql).into_iter().all(|name| sorted.contains(&Some(name)));
            self.column_named_by(tokens).or_else(|| (!follows).then(|| sql.to_owned()))
        };
        self.sorting_parts().iter().filter(|_| self.replaces_rows()).filter_map(part).collect()
    }

    fn sorting_parts(&self) -> Vec<Vec<Token<'_>>> {
        let tokens = SYNTAX.tokens(&self.sorting_key);
        // The server keeps the parentheses around a key of one column.
        let parts = match &tokens[..] {
            [open, _, _] if open.is("(") => &tokens[1..2],
            all => all,
        };
        split_at_commas(parts).into_iter().map(<[Token]>::to_vec).collect()
    }

    /// The columns by which a row replaces another. Empty if none does.
    pub fn replacing_key(&self) -> Vec<String> {
        let columns = self.sorting_columns().into_iter().collect::<Option<Vec<_>>>();
        columns.filter(|_| self.replaces_rows()).unwrap_or_default()
    }

    /// The column by which a `ReplacingMergeTree` chooses among the rows of a key, if not by their arrival.
    pub fn version_column(&self) -> Option<String> {
        let tokens = SYNTAX.tokens(&self.engine_sql);
        let arguments = tokens.get(1..).filter(|rest| rest.first().is_some_and(|open| open.is("(")))?;
        let names = arguments.iter().take_while(|token| !token.is(")")).filter(|token| token.kind != TokenKind::String);
        names.map(|token| quote::unquote(token.text)).find(|name| self.column(name).is_some())
    }

    /// Whether rows with one sorting key are always in one partition. No merge ever combines those of two.
    pub fn keeps_keys_together(&self) -> bool {
        let sorted = self.sorting_columns();
        self.columns_in(&self.partition_key).into_iter().all(|name| sorted.contains(&Some(name)))
    }

    /// Whether a row may outlast a later one with its key, by its version or in another partition.
    pub fn may_keep_old_rows(&self) -> bool {
        let has_own_versions = self.version_column().is_some_and(|column| column != VERSION);
        self.replaces_rows() && (has_own_versions || !self.keeps_keys_together())
    }

    /// The columns that tell its rows apart, once they are merged.
    pub fn key(&self) -> Vec<String> {
        if self.keeps_keys_together() { self.replacing_key() } else { Vec::new() }
    }

    /// Whether `FINAL` gives what merges would, under any settings. It may also combine the rows of two partitions.
    pub fn takes_final(&self) -> bool {
        self.combines_rows() && self.keeps_keys_together()
    }

    pub fn size(&self) -> Size {
        Size { rows: self.rows, bytes: self.rows.saturating_mul(BYTES_PER_VALUE * self.columns.len() as u64) }
    }

    /// What follows `FROM` to read it as if it were merged.
    pub fn sql_for_reading(&self) -> String {
        quote::name(&self.name.table) + if self.takes_final() { " FINAL" } else { "" }
    }

    /// Its columns and key.
    pub fn schema(&self) -> TableSchema {
        let column = |column: &ColumnDefinition| Column {
            name: column.typed.name.clone(),
            type_: column.typed.neutral(),
            is_retyped: column.typed.is_finer_than_microseconds(),
            declared: column.typed.bare_type().to_owned(),
            is_nullable: column.typed.type_.is_nullable() || column.typed.type_.is_read_as_text(),
            is_generated: column.is_generated(),
            is_invisible: column.is_generated(),
            ..Column::default()
        };
        let is_own = |column: &&ColumnDefinition| {
            column.default_kind != "EPHEMERAL" && ![VERSION, DELETED].contains(&column.typed.name.as_str())
        };
        let columns = self.columns.iter().filter(is_own).map(column).collect();
        TableSchema { name: self.name.table.clone(), dialect: DIALECT, columns, key: self.key(), ..Default::default() }
    }
}

/// Picks a user's own tables of the URL's database from a system table, in which the table's name is in `column`.
pub fn is_listed(column: &str) -> String {
    format!(
        "database = currentDatabase() AND NOT startsWith({column}, '.inner') AND NOT startsWith({column}, '{STAGE_PREFIX}')"
    )
}
