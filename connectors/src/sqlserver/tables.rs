//! Lists, describes and alters many tables at once.

use std::collections::HashSet;

use async_trait::async_trait;
use drover_common::{Error, Result};
use drover_connector_api::database::tables::{Changes, Description, ListedTable, Listing, TableCatalog};
use drover_connector_api::database::{Access, Probe};
use drover_connector_api::schema::TableSchema;

use super::dictionary::{Definition, IS_USERS_OWN, OBJECTS, ask};
use super::migrate::ddl;
use super::{SqlServer, quote};

const TABLES_PER_QUERY: usize = 1000;

/// Where a table with a bare name is made, and first looked for.
pub async fn current_schema(probe: &mut Probe<'_>) -> Result<String> {
    Ok(ask(probe, "SELECT SCHEMA_NAME()").await?.pop().map(|[name]| name).unwrap_or_default())
}

#[async_trait]
impl TableCatalog for SqlServer {
    async fn list(&self, probe: &mut Probe<'_>) -> Result<Listing> {
        let current = current_schema(probe).await?;
        let schemas = ask(probe, "SELECT name FROM sys.schemas").await?.into_iter().map(|[name]| name).collect();
        let sql = format!(
            "SELECT o.object_id, s.name, o.name, o.type FROM {OBJECTS} \
             WHERE o.type IN ('U', 'V') AND {IS_USERS_OWN} ORDER BY s.name, o.name"
        );
        let rows: Vec<[String; 4]> = ask(probe, &sql).await?;
        // A bare name is looked for in the user's own schema, and then in `dbo`.
        let own = rows.iter().filter(|[_, schema, ..]| *schema == current);
        let own: HashSet<String> = own.map(|[_, _, name, _]| name.to_lowercase()).collect();
        let listed = |[id, schema, name, kind]: [String; 4]| ListedTable {
            is_visible: schema == current || schema == "dbo" && !own.contains(&name.to_lowercase()),
            is_derived: kind.trim() == "V",
            id,
            schema: Some(schema),
            name,
        };
        let tables = rows.into_iter().map(listed).collect();
        Ok(Listing { current_schema: Some(current), schemas, tables, ..Listing::default() })
    }

    async fn describe(&self, probe: &mut Probe<'_>, tables: &[&ListedTable]) -> Result<Vec<Description>> {
        let mut descriptions = Vec::new();
        for tables in tables.chunks(TABLES_PER_QUERY) {
            let ids = tables.iter().map(|table| table.id.as_str()).collect::<Vec<_>>().join(", ");
            let definitions = Definition::read_all(probe, "", &format!("o.object_id IN ({ids})")).await?;
            let sql = format!(
                "SELECT parent_object_id, referenced_object_id FROM sys.foreign_keys WHERE parent_object_id IN ({ids})"
            );
            let references: Vec<[String; 2]> = ask(probe, &sql).await?;
            for table in tables {
                let gone = || Error::transient(format!("{} was dropped while the job started", table.name));
                let definition = definitions.get(&table.id).ok_or_else(gone)?;
                let mut schema = definition.table_schema();
                schema.columns.retain(|column| !column.is_invisible);
                let defaulted = definition.columns.iter().filter(|column| column.has_default || column.is_identity);
                let own_references = references.iter().filter(|[child, _]| *child == table.id);
                descriptions.push(Description {
                    schema,
                    size: (!definition.is_view).then(|| definition.size_of(definition.rows)),
                    from: definition.sql(),
                    // Whether the account may insert, and set an identity, is for the writer to check.
                    is_plain: false,
                    defaulted: defaulted.map(|column| column.name.clone()).collect(),
                    parents: own_references.map(|[_, parent]| parent.clone()).collect(),
                    ..Description::default()
                });
            }
        }
        Ok(descriptions)
    }

    async fn alter_statements(&self, target: &Access, table: &str, changes: &Changes) -> Result<Vec<String>> {
        let definition = Definition::read(&mut Probe::new(&mut target.session(&[])?, 0), table).await?;
        let changed = TableSchema { dialect: changes.dialect, ..TableSchema::default() };
        let mut statements = Vec::new();
        for column in &changes.added {
            statements.push(format!("ALTER TABLE {table} ADD {}", ddl::column_definition(&changed, column)));
        }
        for (old, new) in &changes.widened {
            // What is not said again goes back to the database's default.
            let own = definition.as_ref().and_then(|table| table.column(&old.name)).map(|column| &column.collation);
            let collation = own.filter(|name| !name.is_empty()).map(|name| format!(" COLLATE {name}"));
            statements.push(format!(
                "ALTER TABLE {table} ALTER COLUMN {} {}{} {}",
                quote::name(&old.name),
                ddl::type_sql(&changed, new),
                collation.unwrap_or_default(),
                if old.is_nullable { "NULL" } else { "NOT NULL" }
            ));
        }
        Ok(statements)
    }
}
