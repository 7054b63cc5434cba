//! Lists a database's tables for a migration.

use async_trait::async_trait;
use drover_common::Result;
use drover_common::work::Split;
use drover_connector_api::Snapshot;
use drover_connector_api::database::Probe;
use drover_connector_api::migration::{Inventory, Migration, SchemaSource, SourceTable, not_carried_over};

use crate::clickhouse::definition::Definition;
use crate::clickhouse::read::SplitSpec;
use crate::clickhouse::{ClickHouse, quote};

#[async_trait]
impl SchemaSource for ClickHouse {
    async fn inventory(&self, migration: &Migration<'_>) -> Result<Inventory> {
        let all = Definition::all(&mut Probe::new(&mut migration.source.session(&[])?, 0)).await?;
        let names = |table: &Definition| {
            [
                table.name.table.clone(),
                format!("{}.{}", table.name.database.as_deref().unwrap_or_default(), table.name.table),
            ]
        };
        migration.patterns.check(all.iter().flat_map(names).collect::<Vec<_>>().iter())?;
        let (mut inventory, mut left_behind) = (Inventory::default(), Vec::new());
        for table in all.iter().filter(|table| migration.patterns.take(&names(table))) {
            let name = table.name.table.clone();
            if !table.stores_rows() {
                left_behind.push(format!("{} {name}", table.engine));
                continue;
            }
            let mut schema = table.schema();
            schema.comment.clone_from(&table.comment);
            for column in &mut schema.columns {
                let Some(own) = table.column(&column.name) else { continue };
                column.comment.clone_from(&own.comment);
                // A computed column's values are copied like any others.
                (column.is_generated, column.is_invisible) = (false, false);
                if migration.makes_tables && !own.default_sql.is_empty() {
                    let why = "ClickHouse's SQL is not translated";
                    inventory.losses.leave("defaults and formulas", (&name, &column.name), &own.default_sql, why);
                }
            }
            if migration.makes_tables {
                inventory.losses.add("engines, sorting keys, partitions, indexes and TTLs", &name, "");
            }
            let (sql, from, size) = (quote::name(&name), table.sql_for_reading(), table.size());
            inventory.tables.push(SourceTable { name, sql, from, size, schema, ..SourceTable::default() });
        }
        inventory.notes.extend(not_carried_over("since they store no rows of their own", &left_behind));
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
