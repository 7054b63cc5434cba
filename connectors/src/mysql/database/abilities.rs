//! MySQL as the source and the target of a migration, and of `createTable`.

use async_trait::async_trait;
use drover_common::Result;
use drover_common::work::Split;
use drover_connector_api::database::{Access, Probe, Script, Url};
use drover_connector_api::migration::{
    Destination, Inventory, Migration, Named, NewTable, SchemaSource, SchemaTarget, SourceTable,
};
use drover_connector_api::sql::WriterKeys;
use drover_connector_api::{Context, Sink, Snapshot};

use super::migration_snapshot::MigrationSnapshot;
use super::{Catalog, neutral, new_table, rehearsal, translate};
use crate::mysql::{Mysql, read, write};

#[async_trait]
impl SchemaSource for Mysql {
    async fn inventory(&self, migration: &Migration<'_>) -> Result<Inventory> {
        let held = MigrationSnapshot::hold(migration, &[]).await?;
        let mut source = Catalog::read(migration.source, migration.patterns).await?;
        let mut inventory = Inventory { tables: source.listed(), ..Inventory::default() };
        held.hand_to(&mut inventory)?;
        match migration.destination {
            _ if !migration.makes_tables => {}
            Destination::SameSystem(target) => source.recreate(migration, target, &mut inventory).await?,
            Destination::OtherSystem | Destination::Files => neutral::complete(&mut source, &mut inventory).await?,
        }
        inventory.notes.splice(..0, source.left_behind().await?);
        Ok(inventory)
    }

    async fn hold(&self, migration: &Migration<'_>, tokens: &[String]) -> Result<Option<Box<dyn Snapshot>>> {
        Ok(MigrationSnapshot::hold(migration, tokens).await?.snapshot)
    }

    fn guard(&self, _: &[&SourceTable]) -> Option<String> {
        None
    }

    fn condition(&self, split: &Split) -> Result<Option<String>> {
        read::condition(split)
    }
}

#[async_trait]
impl SchemaTarget for Mysql {
    fn sink(&self, keys: WriterKeys<Url>, context: &Context) -> Result<Box<dyn Sink>> {
        write::inserting_sink(keys, context)
    }

    fn takes_tables_together(&self) -> bool {
        false
    }

    fn matches_by_any_unique_key(&self) -> bool {
        true
    }

    fn usable_name(&self, _: Named, name: &str) -> String {
        translate::usable_name(name)
    }

    fn ignores_case_of_columns(&self) -> bool {
        true
    }

    async fn create_statements(&self, probe: &mut Probe<'_>, tables: &[NewTable]) -> Result<Vec<String>> {
        new_table::create_statements(probe, tables).await
    }

    async fn rehearse(&self, target: &Access, script: &Script) -> Result<()> {
        rehearsal::rehearse_new_tables(target, script).await
    }

    async fn add_stages(&self, target: &Access, overwrite: bool, inventory: &mut Inventory) -> Result<()> {
        translate::add_stages(target, overwrite, inventory).await
    }
}
