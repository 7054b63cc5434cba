//! Lists a file's tables for a migration.

use async_trait::async_trait;
use drover_common::Result;
use drover_common::work::Split;
use drover_connector_api::Snapshot;
use drover_connector_api::migration::{Destination, Inventory, Migration, SchemaSource, SourceTable, not_carried_over};

use super::{recreate, translate};
use crate::sqlite::address::Address;
use crate::sqlite::catalog::{self, Definition, Object};
use crate::sqlite::connection::Purpose;
use crate::sqlite::read::{BY_SAMPLE, Depth, File, SplitSpec};
use crate::sqlite::{Sqlite, quote};

#[async_trait]
impl SchemaSource for Sqlite {
    async fn inventory(&self, migration: &Migration<'_>) -> Result<Inventory> {
        let mut file = File::open(&Address::of(migration.source, 0)?, Purpose::Read, Depth::Whole).await?;
        let objects = Object::all(&mut file.probe()).await?;
        let names = |object: &Object| [object.table.clone(), format!("main.{}", object.table)];
        migration.patterns.check(objects.iter().flat_map(names).collect::<Vec<_>>().iter())?;
        let (taken, excluded): (Vec<Object>, Vec<Object>) =
            objects.into_iter().partition(|object| migration.patterns.take(&names(object)));

        // Only tables that are made in another system need types that hold every row.
        let is_translated = migration.makes_tables && matches!(migration.destination, Destination::OtherSystem);
        let (mut inventory, mut definitions) = (Inventory::default(), Vec::new());
        for object in taken.iter().filter(|object| object.kind == "table") {
            let sql = quote::name(&object.name);
            let Some(definition) = Definition::read(&mut file.probe(), &sql).await? else { continue };
            inventory.tables.push(SourceTable {
                name: object.name.clone(),
                from: sql.clone(),
                sql,
                size: catalog::size(&mut file.probe(), &definition).await?,
                schema: definition.schema(&mut file.probe(), if is_translated { "" } else { BY_SAMPLE }).await?,
                ..SourceTable::default()
            });
            definitions.push(definition);
        }
        if is_translated {
            translate::add_details(&mut file, &definitions, &mut inventory).await?;
        }
        let left_behind = match migration.destination {
            Destination::SameSystem(target) if migration.makes_tables => {
                let recreation = recreate::plan(&mut file, &taken, &excluded).await?;
                recreation.work.add_stages(target, migration.overwrite, &mut inventory).await?;
                recreation.left_behind
            }
            Destination::SameSystem(_) => Vec::new(),
            _ => taken.iter().filter(|object| matches!(&*object.kind, "view" | "trigger" | "virtual")).collect(),
        };
        let label = |object: &&Object| format!("{} {}", object.kind.replace("virtual", "virtual table"), object.name);
        inventory.notes.extend(not_carried_over(
            "since they are no plain tables",
            &left_behind.iter().map(label).collect::<Vec<_>>(),
        ));
        Ok(inventory)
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
