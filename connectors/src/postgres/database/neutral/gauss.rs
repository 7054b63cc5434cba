//! GaussDB as the source of a migration. It has no `pg_dump`, so its schema is translated even for another GaussDB.

use std::collections::HashSet;

use async_trait::async_trait;
use drover_common::work::Split;
use drover_common::{Error, Result};
use drover_connector_api::Snapshot;
use drover_connector_api::migration::{Destination, Inventory, Migration, SchemaSource, SourceTable, list_tables};
use drover_connector_api::schema::{Column, TableSchema};

use super::{Tables, columns};
use crate::postgres::catalog::GAUSS_TABLES;
use crate::postgres::database::catalog::{estimated_size, oid_array};
use crate::postgres::database::types::DIALECT;
use crate::postgres::literal;
use crate::postgres::net::Connection;
use crate::postgres::source::{self, Whole};

pub struct GaussSchemas;

#[async_trait]
impl SchemaSource for GaussSchemas {
    async fn inventory(&self, migration: &Migration<'_>) -> Result<Inventory> {
        let listed = list_tables(migration.source, GAUSS_TABLES, migration.patterns).await?;
        // The reader refuses a table of which a policy hides rows, and locks the tables under its snapshot.
        let reader = migration.source.source_of(listed.iter().map(|table| &table.from))?;
        reader.check().await?;
        let mut inventory = Inventory { snapshot: reader.hold(&[]).await?, ..Inventory::default() };
        let tokens = Vec::from_iter(inventory.snapshot.as_ref().map(|snapshot| snapshot.token()));
        let mut whole = Whole::hold(migration.source, &tokens).await?;
        let mut tables = describe(whole.connection(), listed).await?;
        if !matches!(migration.destination, Destination::Files) {
            super::complete(whole.connection(), migration, &mut tables, &mut inventory).await?;
            inventory.notes.push("not carried over: partitions and kinds of storage, if tables have any".to_owned());
        }
        inventory.tables = tables.into_values().collect();
        Ok(inventory)
    }

    fn recreates_itself(&self) -> bool {
        false
    }

    async fn hold(&self, migration: &Migration<'_>, tokens: &[String]) -> Result<Option<Box<dyn Snapshot>>> {
        let listed = list_tables(migration.source, GAUSS_TABLES, migration.patterns).await?;
        migration.source.source_of(listed.iter().map(|table| &table.from))?.hold(tokens).await
    }

    fn guard(&self, _: &[&SourceTable]) -> Option<String> {
        None
    }

    fn condition(&self, split: &Split) -> Result<Option<String>> {
        source::condition(split)
    }
}

/// Adds sizes, columns and primary keys.
async fn describe(connection: &mut Connection, listed: Vec<SourceTable>) -> Result<Tables> {
    let measure = |table: &SourceTable| {
        let oid = format!("{}::regclass", literal(&table.sql));
        format!(
            "SELECT oid, pg_table_size(oid), reltuples::int8, relpersistence = 'u' FROM pg_class WHERE oid = {oid};"
        )
    };
    let sizes = connection.query(&listed.iter().map(measure).collect::<String>()).await?.rows;
    if sizes.len() != listed.len() {
        return Err(Error::transient("a table was made anew while the source's tables were listed"));
    }
    let mut tables = Tables::new();
    for (table, row) in listed.into_iter().zip(sizes) {
        let size = estimated_size(row.number(2), row.number(1));
        let schema = TableSchema { dialect: DIALECT, ..table.schema };
        tables.insert(row.number(0), SourceTable { size, is_unlogged: row.flag(3), schema, ..table });
    }
    let sql = "SELECT table_schema || '.' || table_name, column_name FROM information_schema.columns WHERE is_generated = 'ALWAYS'";
    let generated = connection.query(sql).await?.rows;
    let generated: HashSet<(&str, &str)> = generated.iter().map(|row| (row.text(0), row.text(1))).collect();
    let oids = oid_array(tables.keys());
    let sql = format!(
        "SELECT attrelid, attname, typname, attnotnull FROM pg_attribute JOIN pg_type t ON t.oid = atttypid \
         WHERE attrelid IN (SELECT unnest({oids})) AND attnum > 0 AND NOT attisdropped ORDER BY attrelid, attnum"
    );
    for row in connection.query(&sql).await?.rows {
        let Some(table) = tables.get_mut(&row.number(0)) else { continue };
        table.schema.columns.push(Column {
            name: row.text(1).to_owned(),
            type_: columns::usual_type(row.text(2)),
            declared: row.text(2).to_owned(),
            is_nullable: !row.flag(3),
            is_generated: generated.contains(&(&*table.name, row.text(1))),
            ..Column::default()
        });
    }
    let sql = "SELECT conrelid, attname FROM pg_constraint, generate_series(1, 32) AS places(place), pg_attribute \
        WHERE contype = 'p' AND attrelid = conrelid AND attnum = conkey[place] ORDER BY conrelid, place";
    for row in connection.query(sql).await?.rows {
        if let Some(table) = tables.get_mut(&row.number(0)) {
            table.schema.key.push(row.text(1).to_owned());
        }
    }
    Ok(tables)
}
