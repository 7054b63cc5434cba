//! The followed tables as they were at a position. The log names no column, sign, character set or label, and the
//! catalog only tells how they are now.

use std::collections::BTreeMap;

use drover_connector_api::migration::SourceTable;
use drover_connector_api::schema::{Column, TableSchema};
use serde::{Deserialize, Serialize};

use super::scope::Scope;
use crate::mysql::database::constants::quoted_texts;
use crate::mysql::database::{ColumnDefinition, Index, TableDefinition, types};
use crate::mysql::quote;

/// As the catalog has them.
pub type Tables = BTreeMap<String, TableDefinition>;

/// The spec of a start.
#[derive(Clone, Serialize, Deserialize)]
pub struct Definitions {
    pub version: u32,
    /// The database's, which new tables inherit.
    pub collation: String,
    pub tables: BTreeMap<String, Definition>,
    /// MariaDB's. Each is a table of one row in the log.
    pub sequences: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Definition {
    /// New columns inherit it.
    pub collation: String,
    pub columns: Vec<LoggedColumn>,
    pub key: Vec<String>,
    /// The most columns that the log may have after the last. MariaDB hides one for each unique key on long values.
    pub hidden_columns: usize,
    /// The columns that foreign keys refer to which cascade, or set NULL.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cascading: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoggedColumn {
    pub name: String,
    /// As the catalog writes it: `int(10) unsigned`.
    pub declared: String,
    /// Empty if it holds no text.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub collation: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
    /// The catalog shows a character beyond three bytes as `?`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_doubtful_labels: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_nullable: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_generated: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_counter: bool,
}

/// What a statement in the log has changed. A position lists all since the start.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Redefinition {
    Table {
        table: String,
        definition: Definition,
        /// The table and the columns that each of its cascading foreign keys refers to.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        parents: Vec<(String, Vec<String>)>,
    },
    /// It replaces the column of its name, if there is one.
    Column {
        table: String,
        place: usize,
        column: LoggedColumn,
    },
    DroppedTable {
        table: String,
    },
    DroppedColumn {
        table: String,
        column: String,
    },
}

impl Definitions {
    pub fn of(tables: &Tables, collation: String, sequences: Vec<String>) -> Self {
        let each = tables.iter().map(|(name, table)| (name.clone(), Definition::of(table)));
        let mut definitions = Self { version: 1, collation, tables: each.collect(), sequences };
        for key in tables.values().flat_map(|table| &table.shown.foreign_keys).filter(|key| cascades(&key.rules)) {
            if let Some(parent) = key.local_parent() {
                definitions.add_cascade(parent, &key.parent_columns);
            }
        }
        definitions
    }

    fn add_cascade(&mut self, parent: &str, columns: &[String]) {
        if let Some(parent) = self.tables.get_mut(parent) {
            parent.cascading.extend_from_slice(columns);
        }
    }

    pub fn find(&self, name: &str, scope: &Scope) -> Option<(&String, &Definition)> {
        self.tables
            .get_key_value(name)
            .or_else(|| self.tables.iter().find(|(known, _)| scope.is_same_name(known, name)))
    }

    pub fn redefine(&mut self, change: &Redefinition) {
        match change {
            Redefinition::Table { table, definition, parents } => {
                self.tables.insert(table.clone(), definition.clone());
                parents.iter().for_each(|(parent, columns)| self.add_cascade(parent, columns));
            }
            Redefinition::DroppedTable { table } => _ = self.tables.remove(table),
            Redefinition::DroppedColumn { table, column } => {
                if let Some(definition) = self.tables.get_mut(table) {
                    definition.remove(column);
                }
            }
            Redefinition::Column { table, place, column } => {
                if let Some(definition) = self.tables.get_mut(table) {
                    definition.put(*place, column.clone());
                }
            }
        }
    }
}

impl Definition {
    fn of(table: &TableDefinition) -> Self {
        let names = |index: &Index| index.parts.iter().map(|part| part.column.clone()).collect::<Vec<_>>();
        let unique = || table.indexes.values().filter(|index| index.is_unique);
        let mut definition = Self {
            collation: table.collation.clone(),
            columns: table.columns.iter().map(LoggedColumn::of).collect(),
            key: table.indexes.get("PRIMARY").map(names).unwrap_or_default(),
            hidden_columns: unique().filter(|index| index.kind == "HASH").count(),
            cascading: Vec::new(),
        };
        let is_plain = |index: &&Index| index.kind == "BTREE" && index.parts.iter().all(|part| part.prefix.is_none());
        definition.choose_key(unique().filter(is_plain).map(names));
        definition
    }

    /// Without a primary key, a unique one serves whose columns are never NULL.
    pub fn choose_key(&mut self, mut unique: impl Iterator<Item = Vec<String>>) {
        let serves =
            |name: &String| self.column(name).is_some_and(|column| !column.is_nullable && !column.is_generated);
        if self.key.is_empty() {
            self.key = unique.find(|names| names.iter().all(serves)).unwrap_or_default();
        }
    }

    pub fn place(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.is_named(name))
    }

    pub fn column(&self, name: &str) -> Option<&LoggedColumn> {
        self.columns.get(self.place(name)?)
    }

    pub fn remove(&mut self, name: &str) {
        self.columns.retain(|column| column.name != name);
    }

    pub fn put(&mut self, place: usize, column: LoggedColumn) {
        self.remove(&column.name);
        self.columns.insert(place.min(self.columns.len()), column);
    }

    pub fn source_table(&self, name: &str) -> SourceTable {
        let schema = TableSchema {
            name: name.to_owned(),
            dialect: types::DIALECT,
            columns: self.columns.iter().map(LoggedColumn::neutral).collect(),
            key: self.key.clone(),
            ..TableSchema::default()
        };
        let sql = quote::name(name);
        SourceTable { name: name.to_owned(), from: sql.clone(), sql, schema, ..SourceTable::default() }
    }
}

impl LoggedColumn {
    pub const DOUBTFUL_LABELS: &str = "has a label with a ?, which is also how the server shows a character such as an \
        emoji. The log tells them apart in a utf8mb4 column, after SET GLOBAL binlog_row_metadata = FULL";

    fn of(column: &ColumnDefinition) -> Self {
        let has_labels = ["enum", "set"].contains(&column.type_name());
        let has_wide_characters =
            ["utf8mb4", "utf16", "utf32", "gb18030"].iter().any(|set| column.collation.starts_with(set));
        Self {
            name: column.name.clone(),
            declared: column.declared.clone(),
            collation: column.collation.clone(),
            labels: if has_labels { quoted_texts(&column.declared) } else { Vec::new() },
            has_doubtful_labels: has_labels && has_wide_characters && column.declared.contains('?'),
            is_nullable: column.is_nullable,
            is_generated: column.is_generated(),
            is_counter: column.is_auto_increment(),
        }
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name.to_lowercase() == name.to_lowercase()
    }

    pub fn type_name(&self) -> &str {
        self.declared.split(['(', ' ']).next().unwrap_or_default()
    }

    /// One of the numbers in its type's parentheses.
    pub fn size(&self, place: usize) -> Option<u32> {
        self.declared.split_once('(')?.1.split([',', ')']).nth(place)?.parse().ok()
    }

    pub fn is_unsigned(&self) -> bool {
        self.labels.is_empty() && self.declared.contains("unsigned")
    }

    /// Of the `TEXT` or the `BLOB` family.
    pub fn is_large(&self) -> bool {
        self.type_name().ends_with("text") || self.type_name().ends_with("blob")
    }

    pub fn is_spatial(&self) -> bool {
        types::is_spatial(self.type_name())
    }

    pub fn charset(&self) -> &str {
        charset_of(&self.collation)
    }

    pub fn neutral(&self) -> Column {
        Column {
            name: self.name.clone(),
            type_: types::neutral_type(&self.declared),
            declared: self.declared.clone(),
            is_nullable: self.is_nullable,
            is_generated: self.is_generated,
            counter: self.is_counter.then_some(1),
            ignores_case: self.collation.ends_with("_ci"),
            ..Column::default()
        }
    }
}

/// Whether a foreign key with these rules changes rows by itself.
pub fn cascades(rules: &str) -> bool {
    rules.contains("CASCADE") || rules.contains("SET")
}

/// Older servers call `utf8mb3` just `utf8`.
pub fn charset_of(collation: &str) -> &str {
    collation.split('_').next().map_or("", |name| if name == "utf8" { "utf8mb3" } else { name })
}
