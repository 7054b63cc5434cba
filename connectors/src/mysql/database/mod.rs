//! MySQL as a whole database: its tables as `information_schema` has them, read in a few queries.

mod abilities;
mod adapt;
pub mod alter;
mod collation;
pub mod constants;
mod defaults;
mod definition;
mod migration_snapshot;
mod neutral;
mod new_table;
mod programs;
mod queries;
mod recreate;
mod rehearsal;
mod rights;
mod shown;
mod stages;
mod staging;
mod tables;
mod target;
mod translate;
pub mod types;

use std::collections::{BTreeMap, HashSet};

use drover_common::Result;
use drover_connector_api::database::Access;
use drover_connector_api::migration::{Patterns, SourceTable, not_carried_over, notes_on};
use drover_connector_api::schema::{Column, IndexPart, TableSchema};

pub use self::defaults::ExactDefault;
pub use self::definition::{ColumnDefinition, Index, TableDefinition};
pub use self::queries::connect;
use self::queries::{Row, connect_to, listing, rows, value};
use self::rights::Rights;
pub use self::shown::Shown;
use super::catalog::estimated_size;
use super::quote;
use super::server::Connection;

const TABLE_TYPES: [&str; 2] = ["BASE TABLE", "SYSTEM VERSIONED"];

pub struct Catalog {
    pub tables: BTreeMap<String, TableDefinition>,
    /// MariaDB writes a default as SQL, and MySQL as its value.
    pub is_mariadb: bool,
    /// Views, and the history of versioned tables.
    others: Vec<String>,
    /// MariaDB's, until a target takes them.
    sequences: Vec<String>,
    /// Such as `view recent`: what is no table, and is dealt with all the same.
    carried: HashSet<String>,
    rights: Rights,
    /// What could not be read from the server exactly.
    doubts: Vec<String>,
    connection: Connection,
}

impl Catalog {
    pub async fn read(access: &Access, patterns: &Patterns) -> Result<Self> {
        let mut connection = connect(access).await?;
        let is_mariadb = value(&mut connection, "SELECT VERSION()").await?.contains("MariaDB");
        let rights = Rights::read(&mut connection).await?;
        let columns = "TABLE_TYPE, TABLE_ROWS, DATA_LENGTH, TABLE_COLLATION, TABLE_COMMENT, TABLE_SCHEMA";
        let all = listing(&mut connection, columns, "TABLES", "1").await?;
        let names = |row: &Row| [row.text(0), format!("{}.{}", row.text(6), row.text(0))];
        let programs = if patterns.is_partial() { programs::list(&mut connection).await? } else { Vec::new() };
        let known = all.iter().flat_map(names).chain(programs.into_iter().map(|program| program.name));
        patterns.check(known.collect::<Vec<_>>().iter())?;
        let mut catalog = Self {
            tables: BTreeMap::new(),
            is_mariadb,
            others: Vec::new(),
            sequences: Vec::new(),
            carried: HashSet::new(),
            rights,
            doubts: Vec::new(),
            connection,
        };
        for row in all.iter().filter(|row| patterns.take(&names(row))) {
            match row.text(1).as_str() {
                "BASE TABLE" => {}
                "SEQUENCE" => catalog.sequences.push(row.text(0)),
                "SYSTEM VERSIONED" => catalog.others.push(format!("history of {}", row.text(0))),
                other => catalog.others.push(format!("{} {}", other.to_lowercase(), row.text(0))),
            }
            if TABLE_TYPES.contains(&row.text(1).as_str()) {
                let table = TableDefinition {
                    size: estimated_size(row.number(2).unwrap_or(0), row.number(3).unwrap_or(0)),
                    collation: row.text(4),
                    comment: row.text(5),
                    ..TableDefinition::default()
                };
                catalog.tables.insert(row.text(0), table);
            }
        }
        let columns = "COLUMN_NAME, COLUMN_TYPE, IS_NULLABLE, COLUMN_DEFAULT, EXTRA, COLLATION_NAME, COLUMN_COMMENT";
        catalog
            .for_each(columns, "COLUMNS", "ORDINAL_POSITION", |table, row| {
                table.columns.push(ColumnDefinition {
                    name: row.text(1),
                    declared: row.text(2),
                    is_nullable: row.text(3) == "YES",
                    default: row.0[4].clone(),
                    exact_default: None,
                    extra: row.text(5).to_lowercase(),
                    collation: row.text(6),
                    comment: row.text(7),
                });
            })
            .await?;
        let columns = "INDEX_NAME, NON_UNIQUE, INDEX_TYPE, COLUMN_NAME, SUB_PART, COLLATION";
        catalog
            .for_each(columns, "STATISTICS", "SEQ_IN_INDEX", |table, row| {
                let index = table.indexes.entry(row.text(1)).or_default();
                (index.is_unique, index.kind) = (row.text(2) == "0", row.text(3));
                index.parts.push(IndexPart {
                    column: row.text(4),
                    prefix: row.number(5),
                    is_descending: row.text(6) == "D",
                });
            })
            .await?;
        catalog.refuse_what_is_hidden(patterns).await?;
        Ok(catalog)
    }

    /// Adds what only making the tables needs: foreign keys, checks, counters and exact defaults.
    pub async fn read_definitions(&mut self) -> Result<()> {
        for (name, table) in &mut self.tables {
            table.shown = Shown::read(&mut self.connection, name).await?;
            self.doubts.extend(defaults::read_exact(&mut self.connection, name, table).await?);
        }
        Ok(())
    }

    async fn for_each(
        &mut self,
        columns: &str,
        from: &str,
        order: &str,
        take: impl Fn(&mut TableDefinition, &Row),
    ) -> Result<()> {
        for row in listing(&mut self.connection, columns, from, order).await? {
            if let Some(table) = self.tables.get_mut(&row.text(0)) {
                take(table, &row);
            }
        }
        Ok(())
    }

    /// For each condition, whether any row of the table meets it. One scan answers them all.
    pub async fn any_row(&mut self, table: &str, conditions: &[String]) -> Result<Vec<bool>> {
        if conditions.is_empty() {
            return Ok(Vec::new());
        }
        let answers: Vec<String> = conditions.iter().map(|condition| format!("MAX({condition})")).collect();
        let (answers, table, any) = (answers.join(", "), quote::name(table), conditions.join(" OR "));
        let found = rows(&mut self.connection, &format!("SELECT {answers} FROM {table} WHERE {any}")).await?;
        Ok((0..conditions.len()).map(|place| found.iter().any(|row| row.text(place) == "1")).collect())
    }

    /// The tables with their columns and keys.
    pub fn listed(&self) -> Vec<SourceTable> {
        let column = |column: &ColumnDefinition| Column {
            name: column.name.clone(),
            type_: column.neutral_type(),
            declared: column.declared.clone(),
            is_nullable: column.is_nullable,
            is_generated: column.is_generated(),
            ..Column::default()
        };
        let listed = |(name, table): (&String, &TableDefinition)| {
            let key = table.indexes.get("PRIMARY").into_iter().flat_map(|key| &key.parts);
            let schema = TableSchema {
                name: name.clone(),
                dialect: types::DIALECT,
                columns: table.columns.iter().map(column).collect(),
                key: key.map(|part| part.column.clone()).collect(),
                ..TableSchema::default()
            };
            let sql = quote::name(name);
            SourceTable {
                name: name.clone(),
                from: sql.clone(),
                sql,
                size: table.size,
                schema,
                ..SourceTable::default()
            }
        };
        self.tables.iter().map(listed).collect()
    }

    /// Notes on all that is not a table, and on what the user could not see.
    pub async fn left_behind(&mut self) -> Result<Vec<String>> {
        let programs = "SELECT CONCAT(LOWER(ROUTINE_TYPE), ' ', ROUTINE_NAME) FROM information_schema.ROUTINES \
              WHERE ROUTINE_SCHEMA = DATABASE()";
        let events =
            "SELECT CONCAT('event ', EVENT_NAME) FROM information_schema.EVENTS WHERE EVENT_SCHEMA = DATABASE()";
        let triggers = "SELECT CONCAT('trigger ', TRIGGER_NAME), EVENT_OBJECT_TABLE FROM information_schema.TRIGGERS \
              WHERE EVENT_OBJECT_SCHEMA = DATABASE()";
        let mut names = self.others.clone();
        names.extend(self.sequences.iter().map(|name| format!("sequence {name}")));
        for sql in [programs, events, triggers] {
            let found = rows(&mut self.connection, sql).await?;
            let is_taken = |row: &&Row| row.0.len() == 1 || self.tables.contains_key(&row.text(1));
            names.extend(found.iter().filter(is_taken).map(|row| row.text(0)));
        }
        names.retain(|name| !self.carried.contains(name));
        let doubts = notes_on("the server shows a ? in these, which may stand for another character", &self.doubts);
        Ok([self.rights.notes(), doubts, not_carried_over("since only tables are", &names)].concat())
    }
}
