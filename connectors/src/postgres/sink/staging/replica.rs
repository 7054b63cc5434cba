//! A staging table that is made like its target, so that it can take its place.

use std::collections::HashMap;

use drover_common::Result;
use drover_connector_api::staging::{Reference, Setup, StagedTable};

use super::catalog::{by_table, listed};
use crate::postgres::net::{Connection, Record};
use crate::postgres::{identifier, literal};

/// The first version whose `LIKE` and catalog are those that this file and the swap know.
const SWAPS_SINCE: u32 = 11;

pub struct Replica {
    /// What a swap would lose. It completes "since …".
    pub obstacle: Option<String>,
    /// A digest of all that the staging table copies when it is made.
    pub definition: String,
    rows: Vec<Record>,
    has_generated: bool,
    has_compression: bool,
}

/// The name of an index until the swap.
pub fn index_name(run: &str, original_oid: &str) -> String {
    format!("drover_index_{run}_{original_oid}")
}

impl Replica {
    /// By target.
    pub async fn read(connection: &mut Connection, tables: &[&StagedTable]) -> Result<HashMap<String, Self>> {
        if tables.is_empty() || !connection.is_at_least(SWAPS_SINCE) {
            return Ok(HashMap::new());
        }
        let listed = listed(tables.iter().map(|table| &table.target));
        let membership = if connection.is_at_least(16) { "SET" } else { "MEMBER" };
        let sql = include_str!("replica.sql").replace("{membership}", membership).replace("{listed}", &listed);
        let lists = by_table(connection, tables.len(), &sql).await?;
        let (has_generated, has_compression) = (connection.is_at_least(12), connection.is_at_least(14));
        let replica = |(table, rows): (&&StagedTable, Vec<Record>)| {
            let text = |column| rows.first().and_then(|row: &Record| row.get(column)).map(str::to_owned);
            let (obstacle, definition) = (text(2), text(3).unwrap_or_default());
            (table.target.clone(), Self { obstacle, definition, rows, has_generated, has_compression })
        };
        Ok(tables.iter().zip(lists).map(replica).collect())
    }

    /// With `keys_first`, unique indexes are made before the load, so that a repeated key is a dirty row.
    pub fn add_to(&self, setup: &mut Setup, table: &StagedTable, keys_first: bool) {
        let StagedTable { target, rows: staging, .. } = table;
        let tagged = |tag: &'static str| self.rows.iter().filter(move |row| row.text(1) == tag);
        let generated = if self.has_generated { "INCLUDING GENERATED" } else { "" };
        let compression = if self.has_compression { "INCLUDING COMPRESSION" } else { "" };
        for own in tagged("table") {
            let (unlogged, options, tablespace) = (own.text(4), own.text(5), literal(own.text(6)));
            setup.create.push(format!(
                "SET LOCAL default_tablespace = {tablespace}; CREATE {unlogged} TABLE {staging} (LIKE {target} \
                 INCLUDING DEFAULTS INCLUDING CONSTRAINTS INCLUDING IDENTITY INCLUDING STORAGE {generated} {compression}) \
                 {options}; SET LOCAL default_tablespace TO DEFAULT"
            ));
        }
        setup.create.extend(tagged("setting").map(|row| format!("ALTER TABLE {staging} {}", row.text(2))));
        // An identity column that the job does not write goes on counting where it was.
        setup.create.extend(tagged("identity").map(|row| {
            let (table, column, old) = (literal(staging), literal(row.text(2)), row.text(3));
            format!("SELECT setval(pg_get_serial_sequence({table}, {column}), last_value, is_called) FROM {old}")
        }));
        for index in tagged("index") {
            let (name, is_unique) = (identifier(&index_name(&table.run, index.text(2))), index.flag(3));
            let (unique, rest, tablespace) =
                (if is_unique { "UNIQUE" } else { "" }, index.text(4), literal(index.text(5)));
            let create = format!(
                "SET LOCAL default_tablespace = {tablespace}; CREATE {unique} INDEX {name} ON {staging} {rest}; \
                 SET LOCAL default_tablespace TO DEFAULT"
            );
            if is_unique && keys_first { &mut setup.create } else { &mut setup.indexes }.push(create);
            if let Some(kind) = index.get(6) {
                setup.finish.push(format!(
                    "ALTER TABLE {staging} ADD CONSTRAINT {name} {kind} USING INDEX {name} {}",
                    index.text(7)
                ));
            }
            setup.finish.extend(index.flag(8).then(|| format!("ALTER TABLE {staging} CLUSTER ON {name}")));
        }
        // Readers need statistics from the first moment.
        setup.finish.push(format!("ANALYZE {staging}"));
    }

    /// The table's foreign keys, between the staging tables. All that they refer to are swapped too.
    pub fn foreign_keys(&self, table: &StagedTable, all: &[StagedTable], references: &[Reference]) -> Vec<String> {
        let add = |row: &Record| {
            let is_this =
                |reference: &&Reference| reference.child.table == table.target && reference.name == row.text(2);
            let parent = &references.iter().find(is_this)?.parent.table;
            let parent = &all.iter().find(|other| other.target == *parent)?.rows;
            let definition =
                row.text(3).replacen(&format!(") REFERENCES {}(", row.text(4)), &format!(") REFERENCES {parent}("), 1);
            Some(format!("ALTER TABLE {} ADD CONSTRAINT {} {definition}", table.rows, identifier(row.text(2))))
        };
        self.rows.iter().filter(|row| row.text(1) == "reference").filter_map(add).collect()
    }
}
