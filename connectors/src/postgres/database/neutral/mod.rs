//! Reads PostgreSQL's tables into schemas for another system, with a list of all that those cannot say.

mod columns;
mod defaults;
mod gauss;
mod keys;
mod language;
mod objects;
mod partitions;
mod survey;

use std::collections::{BTreeMap, HashMap};

use drover_common::{Error, Result};
use drover_connector_api::migration::{Inventory, Losses, Migration, SourceTable};

pub use self::gauss::GaussSchemas;
pub use self::partitions::whole_tables;
use super::catalog::oid_array;
use crate::postgres::net::Connection;

/// By their oids.
type Tables = BTreeMap<u32, SourceTable>;

/// SQL for what a relation is called in a system without schemas.
const NAME_ELSEWHERE: &str =
    "CASE WHEN nspname = current_schema() THEN relname::text ELSE nspname || '_' || relname END";

/// Fills the schemas of [`whole_tables`]. Unless the migration makes tables, only what comparing them needs is complete.
pub async fn complete(
    connection: &mut Connection,
    migration: &Migration<'_>,
    tables: &mut Tables,
    inventory: &mut Inventory,
) -> Result<()> {
    let losses = &mut inventory.losses;
    for (_, table) in tables.extract_if(.., |_, table| table.schema.columns.is_empty()) {
        losses.add("tables without columns", &table.name, "");
    }
    name(connection, tables, losses).await?;
    keys::add_indexes(connection, tables, losses).await?;
    keys::add_constraints(connection, tables, losses).await?;
    let mut columns = columns::complete(connection, tables, migration.shares_dialect, losses).await?;
    let constants = match migration.makes_tables {
        true => defaults::evaluate(connection, &columns).await?,
        false => {
            // Tables are compared in ranges of the key, whose order depends on the type that it was given.
            columns.retain(|column| tables[&column.table].schema.key.contains(&column.name));
            HashMap::new()
        }
    };
    if !migration.shares_dialect {
        survey::choose_types(connection, tables, &columns, &constants, losses).await?;
    }
    if migration.makes_tables {
        defaults::add(tables, &columns, &constants, migration.shares_dialect, losses);
        let mut sequences = objects::sequences(connection).await?;
        defaults::add_counters(tables, &columns, &mut sequences, losses);
        inventory.objects = objects::read(connection, (tables, migration.patterns), sequences, losses).await?;
        inventory.notes.push("not carried over: owners, privileges and the order of collations".to_owned());
    }
    Ok(())
}

/// Names the tables for a system without schemas, and adds what else `pg_class` tells of them.
async fn name(connection: &mut Connection, tables: &mut Tables, losses: &mut Losses) -> Result<()> {
    let partitioning = if connection.is_at_least(10) { "pg_get_partkeydef(c.oid)" } else { "NULL" };
    let sql = format!(
        "SELECT c.oid, {NAME_ELSEWHERE}, obj_description(c.oid, 'pg_class'), \
           EXISTS (SELECT 1 FROM pg_inherits WHERE inhrelid = c.oid), {partitioning} \
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid IN (SELECT unnest({})) ORDER BY 1",
        oid_array(tables.keys())
    );
    let (mut owners, mut clashes) = (HashMap::new(), Vec::new());
    for row in connection.query(&sql).await?.rows {
        let Some(table) = tables.get_mut(&row.number(0)) else { continue };
        let name = row.text(1);
        (table.schema.name, table.schema.comment) = (name.to_owned(), row.text(2).to_owned());
        if let Some(other) = owners.insert(name.to_owned(), table.name.clone()) {
            clashes.push(Error::user(format!(
                "{other} and {} would both be {name} in the target; rename one, or leave it out with --exclude",
                table.name
            )));
        }
        if row.flag(3) {
            losses.add("inheritance, so these tables' rows are not in their parents", name, "");
        }
        if let Some(key) = row.get(4) {
            let what = "partitioning, and the indexes and constraints of single partitions";
            losses.leave(what, (name, ""), &format!("PARTITION BY {key}"), "it is one table with all the rows");
        }
    }
    Error::join(clashes)
}
