//! `--overwrite`: the new tables are loaded beside the old ones, and one `RENAME` puts them all in place.

use std::collections::{BTreeMap, HashSet};

use drover_common::Result;
use drover_common::footprint::digest;
use drover_common::work::{Stage, StageKind};
use drover_connector_api::database::Script;

use super::shown::ForeignKey;
use super::stages::{NewTable, Schema};
use crate::mysql::quote;

const NEW: &str = "drover_new_";
const OLD: &str = "drover_old_";
/// It leaves room for a prefix, and for the `_ibfk_1` or `_chk_1` of constraints that are renamed with their table.
const LONGEST_KEPT_NAME: usize = 40;

pub struct Staging {
    /// The new table that takes the place of each old one.
    pub replaced: BTreeMap<String, String>,
    /// In lower case: the names of the old tables' checks, if the server allows each only once in a database.
    pub taken_checks: HashSet<String>,
}

pub fn is_scratch(table: &str) -> bool {
    table.starts_with(NEW) || table.starts_with(OLD)
}

fn prefixed(prefix: &str, name: &str) -> String {
    match name.len() <= LONGEST_KEPT_NAME {
        true => format!("{prefix}{name}"),
        false => {
            format!("{prefix}{}_{:.12}", &name[..name.floor_char_boundary(LONGEST_KEPT_NAME - 13)], digest([name]))
        }
    }
}

pub fn staged_name(table: &str) -> String {
    prefixed(NEW, table)
}

impl Staging {
    /// The same table under its name for the load.
    pub fn stand_in<'a>(&self, table: &NewTable<'a>) -> NewTable<'a> {
        let mut shown = table.shown.clone();
        for (check, _) in &mut shown.checks {
            if let Some(suffix) = self.numbered(table, check) {
                *check = format!("{}{suffix}", staged_name(table.name));
            } else if self.taken_checks.contains(&check.to_lowercase()) {
                *check = prefixed(NEW, check);
            }
        }
        NewTable { shown, ..*table }
    }

    /// The end of a name such as `orders_chk_1`, which the server changes with its table's.
    fn numbered<'a>(&self, table: &NewTable, check: &'a str) -> Option<&'a str> {
        let is_taken = self.taken_checks.contains(&check.to_lowercase());
        check.strip_prefix(table.name).filter(|suffix| is_taken && suffix.starts_with("_chk_"))
    }

    /// What an earlier migration may have left.
    pub fn leftovers(table: &str) -> String {
        format!("DROP TABLE IF EXISTS {}, {}", quote::name(&staged_name(table)), quote::name(&prefixed(OLD, table)))
    }

    /// Gives a table's checks the names that the old table's had.
    pub fn rename_checks(&self, table: &NewTable, name: &str) -> Vec<String> {
        let checks = table.shown.checks.iter().filter(|(check, _)| self.numbered(table, check).is_none());
        let renamed =
            checks.filter(|(check, _)| self.taken_checks.contains(&check.to_lowercase())).map(|(check, sql)| {
                format!(
                    "DROP CHECK {}, ADD CONSTRAINT {} {sql}",
                    quote::name(&prefixed(NEW, check)),
                    quote::name(check)
                )
            });
        let renamed: Vec<String> = renamed.collect();
        (!renamed.is_empty()).then(|| format!("ALTER TABLE {name} {}", renamed.join(", "))).into_iter().collect()
    }

    /// If the `RENAME` runs again, it fails on its first name, and the step passes over that.
    pub fn swap(&self, schema: &Schema) -> Result<Vec<Stage>> {
        let old_name = |new: &String| quote::name(&prefixed(OLD, new));
        let away = self.replaced.iter().map(|(old, new)| format!("{} TO {}", quote::name(old), old_name(new)));
        let into_place =
            |table: &NewTable| format!("{} TO {}", quote::name(&staged_name(table.name)), quote::name(table.name));
        let moves: Vec<String> = away.chain(schema.tables.iter().map(into_place)).collect();
        let drops = self.replaced.values().map(|new| format!("DROP TABLE IF EXISTS {}", old_name(new)));
        // The foreign keys of tables that stay, in any database, have followed the old ones. A new one fetches them by
        // taking that name for a moment.
        let fetch = |new: &String| format!("{0} TO {1}, {1} TO {0}", quote::name(new), old_name(new));
        let fetches: Vec<String> = self.replaced.values().map(fetch).collect();
        let opening = || schema.settings.iter().cloned().chain(["SET lock_wait_timeout = 5".to_owned()]);
        let rename = opening().chain([format!("RENAME TABLE {}", moves.join(", "))]).collect();
        let tidying = opening().chain(drops).chain([format!("RENAME TABLE {}", fetches.join(", "))]).collect();
        let keys = schema.referring.iter().flat_map(|(table, keys)| keys.iter().map(move |key| orphans(table, key)));
        let mut stages = Vec::from_iter(Script::stage(StageKind::Constraints, keys)?);
        stages.extend(Script::series(StageKind::Swap, [Script::new(rename), Script::new(tidying)])?);
        Ok(stages)
    }
}

/// Fails if a table that stays has rows whose parents the new table lacks. The server would not look.
fn orphans(table: &str, key: &ForeignKey) -> Script {
    let own: Vec<String> = key.columns.iter().map(|column| format!("c.{}", quote::name(column))).collect();
    let pairs = own.iter().zip(&key.parent_columns).map(|(own, other)| format!("p.{} = {own}", quote::name(other)));
    let query = format!(
        "SELECT DISTINCT LEFT(CONCAT_WS(', ', {}), 60) FROM {} c WHERE {} IS NOT NULL \
         AND NOT EXISTS (SELECT 1 FROM {} p WHERE {}) LIMIT 10",
        own.join(", "),
        quote::name(table),
        own.join(" IS NOT NULL AND "),
        quote::name(&staged_name(&key.parent)),
        pairs.collect::<Vec<_>>().join(" AND ")
    );
    let problem =
        format!("foreign key {} of the target's table {table} has rows that the new {} lacks", key.name, key.parent);
    Script { must_find_nothing: vec![(query, problem)], ..Script::default() }
}
