//! What the server tells of the tables that are refreshed.

use std::collections::BTreeSet;

use drover_common::{Error, Result};
use drover_connector_api::staging::{Columns, Reference, StagedTable};

use crate::mysql::quote;
use crate::mysql::wire::{Client, Reply};

pub struct Definition {
    pub schema: String,
    pub name: String,
    pub bytes: u64,
    pub is_transactional: bool,
    /// It keeps the history of its rows.
    pub is_versioned: bool,
    /// The answers to `SHOW CREATE TABLE`, `SHOW FULL COLUMNS` and `SHOW INDEX`.
    pub sql: String,
    pub columns: Reply,
    pub indexes: Reply,
}

fn qualified(schema: &str, name: &str) -> String {
    format!("{}.{}", quote::name(schema), quote::name(name))
}

fn cell(row: &[Option<String>], at: usize) -> &str {
    row.get(at).and_then(Option::as_deref).unwrap_or_default()
}

impl Definition {
    /// Also fills in the table's names and keys.
    pub async fn read(client: &mut Client, table: &mut StagedTable) -> Result<Self> {
        let definition = Self::of(client, &table.name).await?;
        table.place(&definition.name, |name| definition.beside(name));
        let indexes = &definition.indexes;
        let is_plain = |row: &usize| {
            let get = |name| indexes.get(*row, name);
            get("Non_unique") == Some("0") && get("Sub_part").is_none() && get("Index_type") == Some("BTREE")
        };
        let columns = |rows: Vec<usize>| {
            let column = |row: &usize| indexes.get(*row, "Column_name").filter(|_| is_plain(row)).map(str::to_owned);
            rows.iter().map(column).collect::<Option<Vec<String>>>()
        };
        table.choose_key(definition.index_rows().into_iter().filter_map(columns).collect())?;
        let is_json = |name: &&String| definition.of_column(name, "Type") == Some("json");
        table.loosely_updated = table.columns.iter().filter(is_json).cloned().collect();
        Ok(definition)
    }

    /// `written` is a name as a job has it, or as SQL.
    pub async fn of(client: &mut Client, written: &str) -> Result<Self> {
        let missing = || Error::user(format!("{written} is no table; for a view, name the table that holds its rows"));
        let (schema, name) = quote::schema_and_name(written).ok_or_else(missing)?;
        let found = format!(
            "SELECT TABLE_SCHEMA, TABLE_NAME, DATA_LENGTH, TABLE_TYPE, \
               (SELECT SAVEPOINTS FROM information_schema.ENGINES e WHERE e.ENGINE = t.ENGINE) \
             FROM information_schema.TABLES t WHERE TABLE_SCHEMA = {schema} AND TABLE_NAME = {} AND TABLE_TYPE <> 'VIEW'",
            quote::text(&name)
        );
        let row = client.query(&found).await?.rows.pop().ok_or_else(missing)?;
        let (schema, name) = (cell(&row, 0).to_owned(), cell(&row, 1).to_owned());
        let table = qualified(&schema, &name);
        let created = client.query(&format!("SHOW CREATE TABLE {table}")).await?;
        Ok(Self {
            bytes: cell(&row, 2).parse().unwrap_or_default(),
            is_transactional: cell(&row, 4) == "YES",
            is_versioned: cell(&row, 3) == "SYSTEM VERSIONED",
            sql: created.get(0, "Create Table").unwrap_or_default().to_owned(),
            columns: client.query(&format!("SHOW FULL COLUMNS FROM {table}")).await?,
            indexes: client.query(&format!("SHOW INDEX FROM {table}")).await?,
            schema,
            name,
        })
    }

    /// SQL for a table of the same database.
    pub fn beside(&self, name: &str) -> String {
        qualified(&self.schema, name)
    }

    /// The rows of `indexes` for each index, the primary key's first.
    pub fn index_rows(&self) -> Vec<Vec<usize>> {
        let name = |row: &usize| self.indexes.get(*row, "Key_name");
        Vec::from_iter(0..self.indexes.rows.len())
            .chunk_by(|one, next| name(one) == name(next))
            .map(<[_]>::to_vec)
            .collect()
    }

    /// See [`StagedTable::choose_resets`].
    pub fn default_of(&self, name: &str) -> Option<String> {
        let is_counter = self.of_column(name, "Extra")?.contains("auto_increment");
        let has_default = self.of_column(name, "Null") == Some("YES") || self.of_column(name, "Default").is_some();
        (has_default && !is_counter).then(|| "DEFAULT".to_owned())
    }

    /// What `SHOW FULL COLUMNS` says of a column under a heading.
    pub fn of_column(&self, name: &str, heading: &str) -> Option<&str> {
        let row = (0..self.columns.rows.len()).find(|row| self.columns.get(*row, "Field") == Some(name))?;
        self.columns.get(row, heading)
    }
}

/// The database and name of each of Drover's tables beside these.
pub async fn leftovers(client: &mut Client, tables: &[Definition]) -> Result<Vec<(String, String)>> {
    let mut found = Vec::new();
    for schema in tables.iter().map(|table| &table.schema).collect::<BTreeSet<_>>() {
        let shown = client.query(&format!("SHOW TABLES FROM {} LIKE 'drover%'", quote::name(schema))).await?;
        found.extend(shown.rows.iter().map(|row| (schema.clone(), cell(row, 0).to_owned())));
    }
    Ok(found)
}

/// All foreign keys that the user may see, since one in any database may refer to a table.
pub async fn references(client: &mut Client) -> Result<Vec<Reference>> {
    const ALL: &str = "SELECT CONSTRAINT_NAME, TABLE_SCHEMA, TABLE_NAME, COLUMN_NAME, \
          REFERENCED_TABLE_SCHEMA, REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME \
        FROM information_schema.KEY_COLUMN_USAGE WHERE REFERENCED_TABLE_NAME IS NOT NULL \
          AND TABLE_SCHEMA NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema') \
        ORDER BY CAST(TABLE_SCHEMA AS BINARY), CAST(TABLE_NAME AS BINARY), CONSTRAINT_NAME, ORDINAL_POSITION";
    let reference = |rows: &[Vec<Option<String>>]| {
        let end = |at: usize| Columns {
            table: qualified(cell(&rows[0], at), cell(&rows[0], at + 1)),
            columns: rows.iter().map(|row| cell(row, at + 2).to_owned()).collect(),
        };
        Reference { name: cell(&rows[0], 0).to_owned(), child: end(1), parent: end(4), acts: true }
    };
    Ok(client.query(ALL).await?.rows.chunk_by(|one, next| one[..3] == next[..3]).map(reference).collect())
}
