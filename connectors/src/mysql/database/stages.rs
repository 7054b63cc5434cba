//! The stages that make tables, with their secondary keys put off until they are loaded.

use std::collections::BTreeMap;

use drover_common::Result;
use drover_common::work::StageKind;
use drover_connector_api::database::Script;
use drover_connector_api::migration::{Inventory, bundles};

use super::Shown;
use super::programs::Programs;
use super::shown::ForeignKey;
use super::staging::{Staging, staged_name};
use crate::mysql::quote;

/// A table of up to this size is loaded with its plain keys, which takes less time than altering it afterwards.
const TINY_BYTES: u64 = 128 << 10;

/// All that is to be made in the target.
pub struct Schema<'a> {
    /// Statements that go before any other.
    pub settings: Vec<String>,
    /// The name of each, and what follows that in its `CREATE`.
    pub sequences: Vec<(String, String)>,
    pub tables: Vec<NewTable<'a>>,
    /// The target's other tables that refer to these, with their foreign keys.
    pub referring: BTreeMap<String, Vec<ForeignKey>>,
    pub programs: Programs,
    /// `Some` if there are old tables that stay until the new ones are whole.
    pub staging: Option<Staging>,
}

pub struct NewTable<'a> {
    pub name: &'a str,
    /// Of its rows in the source.
    pub bytes: u64,
    /// Its `AUTO_INCREMENT` column.
    pub counter: Option<&'a str>,
    pub shown: Shown,
}

impl Schema<'_> {
    pub fn add_stages(&self, overwrite: bool, inventory: &mut Inventory) -> Result<()> {
        let staging = self.staging.as_ref();
        let loaded_name = |table: &str| quote::name(&staging.map_or(table.to_owned(), |_| staged_name(table)));
        let bundles = bundles(self.tables.iter().collect(), |table| table.bytes);
        let stage = |stage: StageKind, statements: &dyn Fn(&NewTable, &str) -> Vec<String>| {
            let script = |bundle: &Vec<&NewTable>| {
                let names: Vec<String> = bundle.iter().map(|table| loaded_name(table.name)).collect();
                let mut all: Vec<_> =
                    bundle.iter().zip(&names).flat_map(|(table, name)| statements(table, name)).collect();
                if !all.is_empty() && [StageKind::Create, StageKind::Constraints].contains(&stage) {
                    all.splice(..0, self.settings.iter().cloned());
                }
                Script {
                    must_be_empty: if stage == StageKind::Drop && !overwrite { names } else { Vec::new() },
                    ..Script::new(all)
                }
            };
            Script::stage(stage, bundles.iter().map(script))
        };
        let Inventory { tables, before, after, .. } = inventory;
        // All go first, since a new table must fit the foreign keys of the old ones.
        let drop = |table: &NewTable, name: &str| match staging {
            Some(_) => vec![Staging::leftovers(table.name)],
            None => vec![format!("DROP TABLE IF EXISTS {name}")],
        };
        before.extend(stage(StageKind::Drop, &drop)?);
        let create = |(name, options): &(String, String)| {
            format!("CREATE SEQUENCE IF NOT EXISTS {}{options}", quote::name(name))
        };
        before.extend(Script::stage(StageKind::Create, [Script::new(self.sequences.iter().map(create).collect())])?);
        let create = |table: &NewTable, name: &str| match staging {
            Some(staging) => vec![self.create(&staging.stand_in(table), name)],
            None => vec![self.create(table, name)],
        };
        before.extend(stage(StageKind::Create, &create)?);

        after.extend(Script::stage(StageKind::Sequences, self.sequences.iter().map(|(name, _)| catch_up(name)))?);
        after.extend(stage(StageKind::Indexes, &|table, name| self.indexes(table, name))?);
        after.extend(stage(StageKind::Statistics, &|_, name| vec![format!("ANALYZE TABLE {name}")])?);
        if let Some(staging) = staging {
            tables.iter_mut().for_each(|table| table.staged_as = Some(loaded_name(&table.schema.name)));
            after.extend(staging.swap(self)?);
        }
        // No row is checked, and their names may have been the old tables' until now.
        let constraints = |table: &NewTable, _: &str| {
            let name = quote::name(table.name);
            let checks = staging.map(|staging| staging.rename_checks(table, &name)).unwrap_or_default();
            table.shown.foreign_keys.iter().map(|key| add_foreign_key(&name, key)).chain(checks).collect()
        };
        after.extend(stage(StageKind::Constraints, &constraints)?);
        after.extend(self.programs.stages()?);
        Ok(())
    }
}

/// A sequence is read after the copy, so that it is ahead of every row. `SETVAL` never sets one back.
fn catch_up(sequence: &str) -> Script {
    let name = quote::name(sequence);
    let start = quote::text(&format!("DO SETVAL({name}, "));
    let question = format!("SELECT CONCAT({start}, next_not_cached_value, ', 0, ', cycle_count, ')') FROM {name}");
    Script { ask_source: Some(question), ..Script::default() }
}

pub fn add_foreign_key(table: &str, key: &ForeignKey) -> String {
    let parent: Vec<String> = key.database.iter().chain([&key.parent]).map(|part| quote::name(part)).collect();
    format!(
        "ALTER TABLE {table} ADD CONSTRAINT {} FOREIGN KEY ({}) REFERENCES {} ({}){}",
        quote::name(&key.name),
        quote::names(&key.columns),
        parent.join("."),
        quote::names(&key.parent_columns),
        key.rules
    )
}

impl Schema<'_> {
    /// `name` is quoted, here and below.
    pub fn create(&self, table: &NewTable, name: &str) -> String {
        let Shown { columns, keys, checks, options, .. } = &table.shown;
        let checks = checks.iter().map(|(check, sql)| format!("CONSTRAINT {} {sql}", quote::name(check)));
        let keys = keys.iter().filter(|key| !self.is_put_off(table, key));
        let items: Vec<String> = columns.iter().chain(keys).cloned().chain(checks).collect();
        format!("CREATE TABLE {name} (\n  {}\n){options}", items.join(",\n  "))
    }

    /// The server adds ordinary keys together, but the others only one at a time.
    pub fn indexes(&self, table: &NewTable, name: &str) -> Vec<String> {
        let later = table.shown.keys.iter().filter(|key| self.is_put_off(table, key)).map(|key| format!("ADD {key}"));
        let (special, ordinary): (Vec<_>, Vec<_>) = later.partition(|add| is_special(&add["ADD ".len()..]));
        let together = (!ordinary.is_empty()).then(|| ordinary.join(", "));
        together.into_iter().chain(special).map(|adds| format!("ALTER TABLE {name} {adds}")).collect()
    }

    /// Rows are stored in the order of a unique key where there is no primary one. A counter needs its key from the
    /// start, and so does a foreign key of a table that stays.
    fn is_put_off(&self, table: &NewTable, key: &str) -> bool {
        let is_referred_to = self.referring.values().flatten().any(|key| key.parent == table.name);
        let is_needed = is_referred_to || table.counter.is_some_and(|counter| key.contains(&quote::name(counter)));
        let has_primary_key = table.shown.keys.iter().any(|key| key.starts_with("PRIMARY KEY "));
        // A size of 0 may be unknown.
        let is_tiny = (1..=TINY_BYTES).contains(&table.bytes);
        let is_secondary = key.starts_with("KEY ") && !is_tiny || key.starts_with("UNIQUE KEY ") && has_primary_key;
        is_special(key) || is_secondary && !is_needed
    }
}

fn is_special(key: &str) -> bool {
    key.starts_with("FULLTEXT KEY ") || key.starts_with("SPATIAL KEY ")
}
