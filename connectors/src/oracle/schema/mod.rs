//! Oracle as the source of a migration to another system, read from its data dictionary.

mod columns;
mod dictionary;
mod keys;
mod language;
mod objects;

use std::collections::{BTreeMap, HashMap};

use async_trait::async_trait;
use drover_common::work::Split;
use drover_common::{Error, Result};
use drover_connector_api::Snapshot;
use drover_connector_api::database::Probe;
use drover_connector_api::migration::{Inventory, Migration, SchemaSource, SourceTable, list_tables};
use drover_connector_api::sql::Size;

pub use self::columns::neutral_type;
use self::dictionary::Dictionary;
use super::abilities::{OracleSql, TABLES};
use super::planner::{GUESSED_ROW_BYTES, SplitSpec};

/// By their owners' names and their own.
type Tables = BTreeMap<(String, String), SourceTable>;

#[async_trait]
impl SchemaSource for OracleSql {
    async fn inventory(&self, migration: &Migration<'_>) -> Result<Inventory> {
        let listed = list_tables(migration.source, TABLES, migration.patterns).await?;
        // It refuses the types that it cannot read.
        let reader = migration.source.source_of(listed.iter().map(|table| &table.sql))?;
        reader.check().await?;
        let snapshot = reader.hold(&[]).await?.ok_or_else(|| {
            Error::user(
                "the tables cannot be read at one point in time; grant the source's user EXECUTE on DBMS_FLASHBACK, \
                 or SELECT on V$DATABASE",
            )
        })?;
        let mut session = migration.source.session(&[])?;
        let mut dictionary = Dictionary::open(Probe::new(&mut session, 0), &listed).await?;
        let mut tables = Tables::new();
        for table in listed {
            let key = (dictionary::owner_of(&table).to_owned(), table.schema.name.clone());
            let mut table = SourceTable { from: format!("{} AS OF SCN {}", table.sql, snapshot.token()), ..table };
            table.schema.name = dictionary.name_elsewhere(&key.0, &key.1);
            tables.insert(key, table);
        }
        refuse_clashes(&tables)?;
        measure(&mut dictionary, &mut tables).await?;
        let mut inventory = Inventory { snapshot: Some(snapshot), ..Inventory::default() };
        let losses = &mut inventory.losses;
        let of_views = columns::add(&mut dictionary, &mut tables, losses).await?;
        keys::add(&mut dictionary, &mut tables, losses).await?;
        inventory.objects = objects::read(&mut dictionary, (&mut tables, migration.patterns), of_views, losses).await?;
        inventory.notes.extend(TABLES.unseen.map(str::to_owned));
        inventory.notes.push("not carried over: owners, privileges, partitions and synonyms".to_owned());
        inventory.tables = tables.into_values().collect();
        Ok(inventory)
    }

    fn recreates_itself(&self) -> bool {
        false
    }

    /// Each query names the plan's SCN, which takes no session to hold.
    async fn hold(&self, migration: &Migration<'_>, tokens: &[String]) -> Result<Option<Box<dyn Snapshot>>> {
        migration.source.source()?.hold(tokens).await
    }

    fn guard(&self, _: &[&SourceTable]) -> Option<String> {
        None
    }

    fn condition(&self, split: &Split) -> Result<Option<String>> {
        Ok(split.spec.decode::<SplitSpec>()?.condition)
    }
}

fn refuse_clashes(tables: &Tables) -> Result<()> {
    let mut owners = HashMap::new();
    Error::join(tables.values().filter_map(|SourceTable { name, schema, .. }| {
        let other = owners.insert(&schema.name, name)?;
        Some(Error::user(format!(
            "{other} and {name} would both be {} in the target; leave one out with --exclude",
            schema.name
        )))
    }))
}

/// Takes the sizes from the statistics, or else counts. It also proves that each table can be read as of the SCN.
async fn measure(dictionary: &mut Dictionary<'_>, tables: &mut Tables) -> Result<()> {
    for [owner, name, rows, row_bytes] in
        dictionary.rows("t.owner, t.table_name, t.num_rows, t.avg_row_len FROM all_tables t", "t.owner", "").await?
    {
        let Some(table) = tables.get_mut(&(owner, name)) else { continue };
        let known = rows.parse().ok().filter(|rows| *rows > 0);
        let sql =
            format!("SELECT COUNT(*) FROM {}{}", table.from, if known.is_some() { " WHERE ROWNUM <= 1" } else { "" });
        let counted = dictionary.probe.value(sql).await.map_err(|error| {
            error.context(format!("{} cannot be read at one point in time, which needs FLASHBACK on it", table.name))
        })?;
        let rows: u64 = known.or(counted.and_then(|count| count.parse().ok())).unwrap_or(0);
        table.size = Size { rows, bytes: rows.saturating_mul(row_bytes.parse().unwrap_or(GUESSED_ROW_BYTES)) };
    }
    Ok(())
}
