//! PostgreSQL as a whole database: its tables, its schema as `pg_dump` writes it, and the stages that make a schema.

mod archive;
mod catalog;
mod entries;
pub mod evolution;
mod neutral;
mod new_table;
mod owners;
mod programs;
mod rehearsal;
mod relay;
mod restore;
mod sample;
mod stages;
mod staging;
mod tables;
mod target;
mod translate;
pub mod types;

use async_trait::async_trait;
use drover_common::Result;
use drover_common::work::Split;
use drover_connector_api::database::{Access, Probe, Script, Url};
use drover_connector_api::migration::{
    Destination, Inventory, Migration, Named, NewTable, SchemaSource, SchemaTarget, SourceTable,
};
use drover_connector_api::sql::WriterKeys;
use drover_connector_api::{Context, Sink, Snapshot};

pub use self::catalog::{Catalog, Relation, oid_array};
pub use self::neutral::GaussSchemas;
pub use self::translate::column_statements;
use super::Dialect;
use super::sink::PostgresSink;
use super::source::{self, Whole};

pub struct PostgresSchemas;

pub async fn inventory_under(mut source: Whole, migration: &Migration<'_>, is_followed: bool) -> Result<Inventory> {
    let catalog = Catalog::lock(source.connection(), migration.patterns, true).await?;
    let mut inventory =
        Inventory { notes: catalog::left_behind(source.connection()).await?, is_followed, ..Inventory::default() };
    let (connection, notes) = (source.connection(), &mut inventory.notes);
    let mut tables = match migration.destination {
        Destination::OtherSystem => neutral::whole_tables(connection, &catalog).await?,
        Destination::SameSystem(_) => catalog.stored_tables(connection).await?,
        Destination::Files => catalog.describe(connection, |table| !table.is_partitioned).await?,
    };
    notes.extend(catalog.check_rows_are_whole(connection, &tables).await?);
    match migration.destination {
        Destination::SameSystem(access) if migration.makes_tables => {
            let mut target = Whole::hold(access, &[]).await?;
            let servers = (connection, target.connection());
            restore::add_stages(migration, access, servers, &catalog, &mut tables, &mut inventory).await?;
        }
        Destination::SameSystem(_) => {}
        Destination::OtherSystem => {
            neutral::complete(connection, migration, &mut tables, &mut inventory).await?;
        }
        Destination::Files => notes.extend(catalog::other_relations(connection).await?),
    }
    inventory.tables = tables.into_values().collect();
    inventory.snapshot = source.keep()?;
    Ok(inventory)
}

#[async_trait]
impl SchemaSource for PostgresSchemas {
    async fn inventory(&self, migration: &Migration<'_>) -> Result<Inventory> {
        inventory_under(Whole::hold(migration.source, &[]).await?, migration, false).await
    }

    async fn hold(&self, migration: &Migration<'_>, tokens: &[String]) -> Result<Option<Box<dyn Snapshot>>> {
        let mut source = Whole::hold(migration.source, tokens).await?;
        Catalog::lock(source.connection(), migration.patterns, tokens.is_empty()).await?;
        source.keep()
    }

    fn guard(&self, tables: &[&SourceTable]) -> Option<String> {
        Some(catalog::guard(tables))
    }

    fn condition(&self, split: &Split) -> Result<Option<String>> {
        source::condition(split)
    }
}

#[async_trait]
impl SchemaTarget for Dialect {
    fn sink(&self, keys: WriterKeys<Url>, context: &Context) -> Result<Box<dyn Sink>> {
        Ok(Box::new(PostgresSink::inserting(*self, keys, context)?))
    }

    fn takes_tables_together(&self) -> bool {
        true
    }

    fn matches_by_any_unique_key(&self) -> bool {
        false
    }

    fn usable_name(&self, named: Named, name: &str) -> String {
        translate::usable_name(*self, named, name)
    }

    async fn create_statements(&self, probe: &mut Probe<'_>, tables: &[NewTable]) -> Result<Vec<String>> {
        new_table::create_statements(*self, probe, tables).await
    }

    async fn rehearse(&self, target: &Access, script: &Script) -> Result<()> {
        target.rehearse_in_transaction(script.clone()).await
    }

    async fn add_stages(&self, target: &Access, overwrite: bool, inventory: &mut Inventory) -> Result<()> {
        translate::add_stages(target, overwrite, inventory).await?;
        if overwrite && !inventory.is_followed {
            staging::divert_translated(target, inventory).await?;
        }
        Ok(())
    }
}
