//! MySQL as a whole database: its tables as `information_schema` has them, read in a few queries.

mod recreate;

use std::collections::BTreeMap;

use drover_common::{Error, Result};

use super::address::Address;
use super::quote;
use super::server::{Connection, Server};
use crate::convert::Rules;
use crate::database::Access;
use crate::migrate::{Listed, ListedColumn, Patterns, not_carried_over};
use crate::sql::{ReaderKeys, Size};

/// Statistics lag behind a table that has just been filled, so no row is taken to be smaller.
const LEAST_ROW_BYTES: u64 = 64;
const TABLE_TYPES: [&str; 2] = ["BASE TABLE", "SYSTEM VERSIONED"];

pub struct Catalog {
    pub tables: BTreeMap<String, TableDefinition>,
    /// MariaDB writes a default as SQL, and MySQL as its value.
    pub is_mariadb: bool,
    /// Views and sequences, and the history of versioned tables.
    others: Vec<String>,
    connection: Connection,
}

#[derive(Default)]
pub struct TableDefinition {
    pub size: Size,
    pub next_auto_increment: Option<u64>,
    pub comment: String,
    pub is_partitioned: bool,
    pub columns: Vec<ColumnDefinition>,
    pub indexes: BTreeMap<String, Index>,
    pub foreign_keys: BTreeMap<String, ForeignKey>,
    pub checks: Vec<String>,
}

#[derive(Default)]
pub struct ColumnDefinition {
    pub name: String,
    /// Such as `int(10) unsigned`.
    pub declared: String,
    pub is_nullable: bool,
    pub default: Option<String>,
    /// In lower case: `auto_increment`, `on update …`, `virtual generated`.
    pub extra: String,
    pub collation: String,
    pub comment: String,
}

#[derive(Default)]
pub struct Index {
    pub is_unique: bool,
    /// Such as `BTREE` or `FULLTEXT`.
    pub kind: String,
    pub parts: Vec<IndexPart>,
}

pub struct IndexPart {
    /// Empty for an expression.
    pub column: String,
    pub prefix: Option<u32>,
    pub is_descending: bool,
}

#[derive(Default)]
pub struct ForeignKey {
    pub columns: Vec<String>,
    /// `None` if it is in another database.
    pub parent: Option<String>,
    pub parent_columns: Vec<String>,
    pub on_update: String,
    pub on_delete: String,
}

impl ColumnDefinition {
    pub fn type_name(&self) -> &str {
        self.declared.split(['(', ' ']).next().unwrap_or_default()
    }

    pub fn is_generated(&self) -> bool {
        ["virtual", "stored", "persistent"].iter().any(|word| self.extra.contains(word))
    }

    pub fn is_auto_increment(&self) -> bool {
        self.extra.contains("auto_increment")
    }
}

/// A row of text, in which NULL is empty.
struct Row(Vec<Option<String>>);

impl Row {
    fn text(&self, column: usize) -> String {
        self.0.get(column).cloned().flatten().unwrap_or_default()
    }

    fn number<T: std::str::FromStr>(&self, column: usize) -> Option<T> {
        self.text(column).parse().ok()
    }
}

async fn connect(access: &Access) -> Result<Connection> {
    let server = access.servers.bare(|params, context| {
        let keys = ReaderKeys::read(params, |url| Address::parse(url, &context.files));
        let addresses = keys.connections.first().cloned().unwrap_or_default();
        Ok(Server::new(addresses, &keys.login, Rules::new(&context.settings.column)?.zone()))
    })?;
    let mut connection = server.connect().await?;
    if connection.address.database.is_none() {
        return Err(Error::user(format!("the URL of {} names no database", connection.address)));
    }
    // Some modes change what SHOW CREATE TABLE writes.
    connection.client.execute("SET sql_mode = '', sql_quote_show_create = 1").await?;
    Ok(connection)
}

async fn rows(connection: &mut Connection, sql: &str) -> Result<Vec<Row>> {
    Ok(connection.client.query(sql).await?.rows.into_iter().map(Row).collect())
}

/// The rows of a table of `information_schema` that are about this database. The first column names a table.
async fn listing(connection: &mut Connection, columns: &str, from: &str, order: &str) -> Result<Vec<Row>> {
    let schema = if from == "REFERENTIAL_CONSTRAINTS" { "CONSTRAINT_SCHEMA" } else { "TABLE_SCHEMA" };
    let sql = format!("SELECT TABLE_NAME, {columns} FROM information_schema.{from} WHERE {schema} = DATABASE()");
    rows(connection, &format!("{sql} ORDER BY {order}")).await
}

impl Catalog {
    pub async fn read(access: &Access, patterns: &Patterns) -> Result<Self> {
        let mut connection = connect(access).await?;
        let is_mariadb =
            rows(&mut connection, "SELECT VERSION()").await?.iter().any(|row| row.text(0).contains("MariaDB"));
        let columns =
            "TABLE_TYPE, TABLE_ROWS, DATA_LENGTH, AUTO_INCREMENT, TABLE_COMMENT, CREATE_OPTIONS, TABLE_SCHEMA";
        let all = listing(&mut connection, columns, "TABLES", "1").await?;
        let names = |row: &Row| [row.text(0), format!("{}.{}", row.text(7), row.text(0))];
        patterns.check(all.iter().flat_map(names).collect::<Vec<_>>().iter())?;
        let mut catalog = Self { tables: BTreeMap::new(), is_mariadb, others: Vec::new(), connection };
        for row in all.iter().filter(|row| patterns.take(&names(row))) {
            match row.text(1).as_str() {
                "BASE TABLE" => {}
                "SYSTEM VERSIONED" => catalog.others.push(format!("history of {}", row.text(0))),
                other => catalog.others.push(format!("{} {}", other.to_lowercase(), row.text(0))),
            }
            if TABLE_TYPES.contains(&row.text(1).as_str()) {
                let rows: u64 = row.number(2).unwrap_or_default();
                let table = TableDefinition {
                    size: Size { rows, bytes: rows.saturating_mul(LEAST_ROW_BYTES).max(row.number(3).unwrap_or(0)) },
                    next_auto_increment: row.number(4),
                    comment: row.text(5),
                    is_partitioned: row.text(6).contains("partitioned"),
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
        Ok(catalog)
    }

    /// Adds foreign keys and checks, which only a translation needs.
    pub async fn read_constraints(&mut self) -> Result<()> {
        let columns = "CONSTRAINT_NAME, COLUMN_NAME, REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME, \
            REFERENCED_TABLE_SCHEMA = DATABASE()";
        self.for_each(columns, "KEY_COLUMN_USAGE", "ORDINAL_POSITION", |table, row| {
            if row.0[3].is_some() {
                let key = table.foreign_keys.entry(row.text(1)).or_default();
                key.parent = Some(row.text(3)).filter(|_| row.text(5) == "1");
                key.columns.push(row.text(2));
                key.parent_columns.push(row.text(4));
            }
        })
        .await?;
        self.for_each("CONSTRAINT_NAME, UPDATE_RULE, DELETE_RULE", "REFERENTIAL_CONSTRAINTS", "1", |table, row| {
            let key = table.foreign_keys.entry(row.text(1)).or_default();
            (key.on_update, key.on_delete) = (row.text(2), row.text(3));
        })
        .await?;
        self.for_each("CONSTRAINT_NAME, CONSTRAINT_TYPE", "TABLE_CONSTRAINTS", "2", |table, row| {
            table.checks.extend((row.text(2) == "CHECK").then(|| row.text(1)));
        })
        .await
    }

    async fn for_each(
        &mut self,
        columns: &str,
        from: &str,
        order: &str,
        take: impl Fn(&mut TableDefinition, &Row),
    ) -> Result<()> {
        for row in listing(&mut self.connection, columns, from, order).await? {
            self.tables.get_mut(&row.text(0)).into_iter().for_each(|table| take(table, &row));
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

    pub fn listed(&self) -> Vec<Listed> {
        let column = |column: &ColumnDefinition| ListedColumn {
            name: column.name.clone(),
            type_name: column.type_name().to_owned(),
            is_generated: column.is_generated(),
        };
        let listed = |(name, table): (&String, &TableDefinition)| Listed {
            name: name.clone(),
            sql: quote::name(name),
            columns: table.columns.iter().map(column).collect(),
            key: table
                .indexes
                .get("PRIMARY")
                .iter()
                .flat_map(|key| &key.parts)
                .map(|part| part.column.clone())
                .collect(),
            size: table.size,
            is_unlogged: false,
        };
        self.tables.iter().map(listed).collect()
    }

    /// Notes on all that is not a table.
    pub async fn left_behind(&mut self) -> Result<Vec<String>> {
        let programs = "SELECT CONCAT(LOWER(ROUTINE_TYPE), ' ', ROUTINE_NAME) FROM information_schema.ROUTINES \
              WHERE ROUTINE_SCHEMA = DATABASE()";
        let events =
            "SELECT CONCAT('event ', EVENT_NAME) FROM information_schema.EVENTS WHERE EVENT_SCHEMA = DATABASE()";
        let triggers = "SELECT CONCAT('trigger ', TRIGGER_NAME), EVENT_OBJECT_TABLE FROM information_schema.TRIGGERS \
              WHERE EVENT_OBJECT_SCHEMA = DATABASE()";
        let mut names = self.others.clone();
        for sql in [programs, events, triggers] {
            let found = rows(&mut self.connection, sql).await?;
            let is_taken = |row: &&Row| row.0.len() == 1 || self.tables.contains_key(&row.text(1));
            names.extend(found.iter().filter(is_taken).map(|row| row.text(0)));
        }
        Ok(not_carried_over("since only tables are", &names))
    }
}
