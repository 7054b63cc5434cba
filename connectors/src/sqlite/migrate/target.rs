//! Makes tables in a file.

use std::collections::HashSet;

use async_trait::async_trait;
use drover_common::Result;
use drover_common::work::StageKind;
use drover_connector_api::database::{Access, Probe, Script, Url};
use drover_connector_api::migration::{Inventory, Losses, NewTable, SchemaTarget};
use drover_connector_api::schema::translation::leave_all;
use drover_connector_api::schema::{Index, TableSchema};
use drover_connector_api::sql::WriterKeys;
use drover_connector_api::sql::commits::Cleanup;
use drover_connector_api::{Context, Sink};

use super::ddl;
use crate::sqlite::address::Address;
use crate::sqlite::{Sqlite, quote, write};

/// The statements before and after a migration's rows.
#[derive(Default)]
pub struct SchemaWork {
    /// Those that are made, as SQL.
    pub tables: Vec<String>,
    pub create: Vec<String>,
    /// The last number of each table, by its bare name.
    pub counters: Vec<(String, u64)>,
    pub finish: Vec<String>,
}

impl SchemaWork {
    /// For a table with `AUTOINCREMENT`, whose highest numbers may have been deleted.
    pub fn set_counter(&mut self, table: &str, last: u64) {
        self.counters.push((table.to_owned(), last.min(i64::MAX.cast_unsigned())));
    }

    /// Rehearses all of it first.
    pub async fn add_stages(self, target: &Access, overwrite: bool, inventory: &mut Inventory) -> Result<()> {
        let (work, last_stage) = match overwrite && !self.tables.is_empty() {
            true => (self.staged(&mut inventory.tables)?, StageKind::Swap),
            false => (self, StageKind::Indexes),
        };
        let drops = work.tables.iter().map(|table| format!("DROP TABLE IF EXISTS {table}"));
        // Inserts raise a counter that is there, and never lower it.
        let counter = |(table, last): &(String, u64)| {
            format!("INSERT INTO sqlite_sequence (name, seq) VALUES ({}, {last})", quote::text(table))
        };
        let statements = drops.chain(work.create).chain(work.counters.iter().map(counter)).collect();
        let must_be_empty = if overwrite { Vec::new() } else { work.tables };
        let create = Script { must_be_empty, ..Script::new(statements) };
        let all = Script { statements: [&create.statements[..], &work.finish].concat(), ..create.clone() };
        Sqlite.rehearse(target, &all).await?;
        if all.statements.is_empty() {
            return Ok(());
        }
        inventory.before.extend(Script::stage(StageKind::Create, [create])?);
        inventory.after.extend(Script::stage(last_stage, [Script::new(work.finish)])?);
        inventory.after.push(Cleanup::stage([0])?);
        Ok(())
    }
}

#[async_trait]
impl SchemaTarget for Sqlite {
    fn sink(&self, keys: WriterKeys<Url>, context: &Context) -> Result<Box<dyn Sink>> {
        write::sink_for_features(keys, context)
    }

    fn ignores_case_of_columns(&self) -> bool {
        true
    }

    fn max_channels(&self) -> Option<u32> {
        Some(1)
    }

    fn takes_tables_together(&self) -> bool {
        true
    }

    fn matches_by_any_unique_key(&self) -> bool {
        false
    }

    async fn create_statements(&self, _: &mut Probe<'_>, tables: &[NewTable]) -> Result<Vec<String>> {
        let statement = |NewTable { sql, schema }: &NewTable| {
            let unique = schema.indexes.iter().filter(|index| index.is_unique);
            let mut definitions = ddl::definitions(schema);
            definitions.extend(unique.map(|index| format!("UNIQUE ({})", ddl::index_parts(index))));
            format!("CREATE TABLE IF NOT EXISTS {sql} ({})", definitions.join(", "))
        };
        Ok(tables.iter().map(statement).collect())
    }

    async fn rehearse(&self, target: &Access, script: &Script) -> Result<()> {
        write::rehearse(&Address::of(target, script.connection)?, script).await
    }

    async fn add_stages(&self, target: &Access, overwrite: bool, inventory: &mut Inventory) -> Result<()> {
        for table in &mut inventory.tables {
            leave_out_keys_that_ignore_case(&mut table.schema, &mut inventory.losses);
        }
        let mut work = SchemaWork::default();
        let schemas = || inventory.tables.iter().map(|table| &table.schema);
        let mut names: HashSet<String> = schemas().map(|table| table.name.to_ascii_lowercase()).collect();
        for table in schemas() {
            let sql = quote::name(&table.name);
            work.create.push(format!("CREATE TABLE {sql} ({})", ddl::definitions(table).join(", ")));
            if let Some(next) = ddl::counter(table).and_then(|column| column.counter) {
                work.set_counter(&table.name, next.saturating_sub(1));
            }
            for index in &table.indexes {
                let (name, unique) =
                    (index_name(table, index, &mut names), if index.is_unique { "UNIQUE " } else { "" });
                work.finish.push(format!("CREATE {unique}INDEX {name} ON {sql} ({})", ddl::index_parts(index)));
            }
            work.tables.push(sql);
            note_losses(table, &mut inventory.losses);
        }
        leave_all(&inventory.tables, &inventory.objects, &mut inventory.losses);
        work.add_stages(target, overwrite, inventory).await
    }
}

/// A file's tables and indexes all need different names.
fn index_name(table: &TableSchema, index: &Index, taken: &mut HashSet<String>) -> String {
    let own = if index.name.is_empty() { "index" } else { &index.name };
    let mut name = if own.starts_with(&table.name) { own.to_owned() } else { format!("{}_{own}", table.name) };
    while !taken.insert(name.to_ascii_lowercase()) {
        name.push('_');
    }
    quote::name(&name)
}

/// A child's `A` would no longer find its parent's `a`.
fn leave_out_keys_that_ignore_case(table: &mut TableSchema, losses: &mut Losses) {
    for key in std::mem::take(&mut table.foreign_keys) {
        match key.columns.iter().any(|name| table.column(name).is_some_and(|column| column.ignores_case)) {
            true => losses.add("foreign keys on text that ignores case", &table.name, &key.name),
            false => table.foreign_keys.push(key),
        }
    }
}

fn note_losses(table: &TableSchema, losses: &mut Losses) {
    if !table.comment.is_empty() || table.columns.iter().any(|column| !column.comment.is_empty()) {
        losses.add("comments", &table.name, "");
    }
    for column in &table.columns {
        let is_numbered = ddl::counter(table).is_some_and(|counter| counter.name == column.name);
        for (is_lost, what) in [
            (column.counter.is_some() && !is_numbered, "counters that are not a whole primary key of 64-bit integers"),
            (column.is_generated, "the formulas of generated columns"),
            (!column.labels.is_empty(), "the lists of an enum's values"),
        ] {
            if is_lost {
                losses.add(what, &table.name, &column.name);
            }
        }
    }
    for index in table.indexes.iter().filter(|index| index.parts.iter().any(|part| part.prefix.is_some())) {
        losses.add("the prefix lengths of indexes", &table.name, &index.name);
    }
}
