//! Lists, describes and alters a file's tables.

use async_trait::async_trait;
use drover_common::{Error, Result};
use drover_connector_api::database::tables::{Changes, Description, ListedTable, Listing, TableCatalog};
use drover_connector_api::database::{Access, Probe};
use drover_connector_api::schema::{TableSchema, Type};

use super::ddl;
use crate::sqlite::catalog::{self, Definition, Object};
use crate::sqlite::read::BY_SAMPLE;
use crate::sqlite::{Sqlite, quote};

#[async_trait]
impl TableCatalog for Sqlite {
    async fn list(&self, probe: &mut Probe<'_>) -> Result<Listing> {
        let objects = Object::all(probe).await?.into_iter();
        let listed = |object: Object| ListedTable {
            id: object.name.to_ascii_lowercase(),
            schema: None,
            name: object.name,
            is_visible: true,
            is_derived: object.kind != "table",
        };
        let tables = objects.filter(|object| !matches!(&*object.kind, "index" | "trigger")).map(listed).collect();
        Ok(Listing { tables, ..Listing::default() })
    }

    async fn describe(&self, probe: &mut Probe<'_>, tables: &[&ListedTable]) -> Result<Vec<Description>> {
        let mut descriptions = Vec::new();
        for table in tables {
            let from = quote::name(&table.name);
            let gone = || Error::transient(format!("{} was dropped while the job started", table.name));
            let definition = Definition::read(probe, &from).await?.ok_or_else(gone)?;
            let mut schema = definition.schema(probe, BY_SAMPLE).await?;
            schema.columns.retain(|column| !column.is_invisible);
            // A column takes any value, so only its rows tell its type, and it is never widened.
            schema.columns.iter_mut().for_each(|column| column.type_ = Type::Other);
            let defaulted =
                definition.columns.iter().filter(|column| column.default.is_some() || definition.is_rowid(column));
            let parents = format!("SELECT lower(\"table\") FROM pragma_foreign_key_list({})", quote::text(&table.name));
            descriptions.push(Description {
                schema,
                size: if definition.is_stored { Some(catalog::size(probe, &definition).await?) } else { None },
                from,
                is_plain: definition.is_stored,
                defaulted: defaulted.map(|column| column.name.clone()).collect(),
                parents: probe.column(parents).await?,
                ..Description::default()
            });
        }
        Ok(descriptions)
    }

    async fn alter_statements(&self, _: &Access, table: &str, changes: &Changes) -> Result<Vec<String>> {
        let added = TableSchema { dialect: changes.dialect, columns: changes.added.clone(), ..TableSchema::default() };
        Ok(ddl::definitions(&added).iter().map(|column| format!("ALTER TABLE {table} ADD COLUMN {column}")).collect())
    }
}
