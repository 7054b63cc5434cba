//! Lists a database's tables for a migration.

use std::collections::HashMap;

use async_trait::async_trait;
use drover_common::work::Split;
use drover_common::{Error, Result};
use drover_connector_api::Snapshot;
use drover_connector_api::database::Probe;
use drover_connector_api::migration::{Inventory, Migration, SchemaSource, SourceTable};
use drover_connector_api::schema::TableSchema;

use super::{Tables, columns, constraints, name_elsewhere, objects};
use crate::sqlserver::SqlServer;
use crate::sqlserver::dictionary::{Definition, IS_USERS_OWN};
use crate::sqlserver::read::SplitSpec;
use crate::sqlserver::tables::current_schema;

#[async_trait]
impl SchemaSource for SqlServer {
    async fn inventory(&self, migration: &Migration<'_>) -> Result<Inventory> {
        let mut session = migration.source.session(&[])?;
        let probe = &mut Probe::new(&mut session, 0);
        let schema = current_schema(probe).await?;
        let all = Definition::read_all(probe, "", IS_USERS_OWN).await?;
        let names = |table: &Definition| [format!("{}.{}", table.schema, table.name), table.name.clone()];
        migration.patterns.check(all.values().flat_map(names).collect::<Vec<_>>().iter())?;
        let taken = all.into_iter().filter(|(_, table)| !table.is_view && migration.patterns.take(&names(table)));
        let mut tables: Tables = taken.map(|(id, table)| (id, with_source_table(table, &schema))).collect();
        if tables.is_empty() {
            return Err(Error::user("the source has no table that the user may read and the patterns take"));
        }
        refuse_clashes(&tables)?;
        let whole: Vec<&String> = tables.values().map(|(_, table)| &table.sql).collect();
        migration.source.source_of(whole)?.check().await?;

        let mut inventory = Inventory::default();
        if !migration.shares_dialect {
            columns::keep_seventh_decimals(probe, &mut tables, &mut inventory.losses).await?;
        }
        if migration.makes_tables {
            let losses = &mut inventory.losses;
            columns::add_details(probe, &mut tables, migration.shares_dialect, losses).await?;
            constraints::add(probe, &mut tables, losses).await?;
            inventory.objects = objects::read(probe, (&schema, migration.patterns), &mut tables, losses).await?;
            inventory.notes.push("not carried over: owners, privileges, partitions and included columns".to_owned());
        }
        inventory.notes.push("not seen: any table on which the user has no right, as SQL Server lists none".to_owned());
        inventory.tables = tables.into_values().map(|(_, table)| table).collect();
        inventory.tables.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(inventory)
    }

    fn recreates_itself(&self) -> bool {
        false
    }

    async fn hold(&self, _: &Migration<'_>, _: &[String]) -> Result<Option<Box<dyn Snapshot>>> {
        Ok(None)
    }

    fn guard(&self, _: &[&SourceTable]) -> Option<String> {
        None
    }

    fn condition(&self, split: &Split) -> Result<Option<String>> {
        Ok(split.spec.decode::<SplitSpec>()?.condition)
    }
}

fn with_source_table(definition: Definition, current_schema: &str) -> (Definition, SourceTable) {
    let name = name_elsewhere(current_schema, &definition.schema, &definition.name);
    let table = SourceTable {
        name: format!("{}.{}", definition.schema, definition.name),
        sql: definition.sql(),
        from: definition.sql(),
        size: definition.size_of(definition.rows),
        schema: TableSchema { name, ..definition.table_schema() },
        ..SourceTable::default()
    };
    (definition, table)
}

fn refuse_clashes(tables: &Tables) -> Result<()> {
    let mut owners = HashMap::new();
    Error::join(tables.values().filter_map(|(_, SourceTable { name, schema, .. })| {
        let other = owners.insert(&schema.name, name)?;
        let taken = &schema.name;
        Some(Error::user(format!("{other} and {name} would both be {taken} in the target; --exclude one of them")))
    }))
}
