//! Makes tables.

use async_trait::async_trait;
use drover_common::work::StageKind;
use drover_common::{Error, Result};
use drover_connector_api::database::{Access, Probe, Script, Url};
use drover_connector_api::migration::{Inventory, Losses, NewTable, SchemaTarget, SourceTable};
use drover_connector_api::schema::TableSchema;
use drover_connector_api::schema::translation::leave_all;
use drover_connector_api::sql::WriterKeys;
use drover_connector_api::{Context, Sink};

use super::ddl;
use crate::clickhouse::address::Address;
use crate::clickhouse::definition::STAGE_PREFIX;
use crate::clickhouse::link::Link;
use crate::clickhouse::quote::{self, TableName};
use crate::clickhouse::settings::Purpose;
use crate::clickhouse::{ClickHouse, SYNTAX, write};

#[async_trait]
impl SchemaTarget for ClickHouse {
    fn sink(&self, keys: WriterKeys<Url>, context: &Context) -> Result<Box<dyn Sink>> {
        write::sink_for_features(keys, context)
    }

    fn takes_tables_together(&self) -> bool {
        false
    }

    fn matches_by_any_unique_key(&self) -> bool {
        false
    }

    async fn create_statements(&self, _: &mut Probe<'_>, tables: &[NewTable]) -> Result<Vec<String>> {
        let statement = |NewTable { sql, schema }: &NewTable| {
            format!("CREATE TABLE IF NOT EXISTS {sql} {}", ddl::definition(schema))
        };
        Ok(tables.iter().map(statement).collect())
    }

    /// Each table is made under another name, and dropped.
    async fn rehearse(&self, target: &Access, script: &Script) -> Result<()> {
        let link = Link::open(&Address::of(target, script.connection)?, Purpose::Write).await?;
        write::refuse_filled(&link, &script.must_be_empty).await?;
        for sql in &script.statements {
            let (table, definition) = created_by(sql).ok_or_else(|| Error::internal("only tables are rehearsed"))?;
            let trial = table.beside(format!("{STAGE_PREFIX}trial-{}", uuid::Uuid::new_v4().simple()));
            let made = link.execute(&format!("CREATE TABLE {trial} {definition}")).await;
            made.map_err(|error| error.context(&table.table))?;
            link.execute(&format!("DROP TABLE {trial} SYNC")).await?;
        }
        Ok(())
    }

    async fn add_stages(&self, target: &Access, overwrite: bool, inventory: &mut Inventory) -> Result<()> {
        if inventory.is_followed {
            refuse_keyless(&inventory.tables)?;
        }
        let link = Link::open(&Address::of(target, 0)?, Purpose::Write).await?;
        let existing = link.column("SELECT name FROM system.tables WHERE database = currentDatabase()").await?;
        let mut script = Script::default();
        for SourceTable { schema, .. } in &inventory.tables {
            note_losses(schema, &mut inventory.losses);
            let made = TableSchema { merges_rows: inventory.is_followed, indexes: Vec::new(), ..schema.clone() };
            let verb = if existing.contains(&schema.name) { "OR REPLACE TABLE" } else { "TABLE IF NOT EXISTS" };
            script.statements.push(format!("CREATE {verb} {} {}", quote::name(&schema.name), ddl::definition(&made)));
            script.must_be_empty.extend((!overwrite).then(|| quote::name(&schema.name)));
        }
        leave_all(&inventory.tables, &inventory.objects, &mut inventory.losses);
        self.rehearse(target, &script).await?;
        inventory.before.extend(Script::stage(StageKind::Create, [script])?);
        Ok(())
    }
}

/// The table of one of the statements above, and what follows its name.
fn created_by(sql: &str) -> Option<(TableName, &str)> {
    let tokens = SYNTAX.tokens(sql);
    let list = tokens.iter().position(|token| token.is("("))?;
    let name = tokens[..list].iter().find(|token| !token.is("create or replace table if not exists"))?;
    Some((TableName::parse(&sql[name.start..tokens[list].start])?, &sql[tokens[list].start..]))
}

fn refuse_keyless(tables: &[SourceTable]) -> Result<()> {
    let keyless = tables.iter().filter(|table| !table.schema.has_primary_key());
    Error::join(keyless.map(|table| {
        Error::user(format!(
            "{} has no primary key, and ClickHouse replaces and deletes rows only by one; add a key, or use --exclude",
            table.name
        ))
    }))
}

fn note_losses(table: &TableSchema, losses: &mut Losses) {
    for index in &table.indexes {
        losses.add("indexes and unique keys", &table.name, &index.name);
    }
    for key in &table.foreign_keys {
        losses.add("foreign keys", &table.name, &key.name);
    }
    for column in &table.columns {
        if column.counter.is_some() {
            losses.add("counters", &table.name, &column.name);
        }
        if !column.labels.is_empty() {
            losses.add("the lists of an enum's values", &table.name, &column.name);
        }
    }
}
