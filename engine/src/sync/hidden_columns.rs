//! Keeps a masked or excluded column from being copied in the clear, once it or its table has another name.

use std::collections::{BTreeMap, HashMap};

use drover_common::footprint::{Concealment, LastWrite};
use drover_common::{Error, Result};

use super::Shared;
use super::reading::ReadTable;
use super::survey::Pair;
use crate::lineage::resembles;
use crate::mask::names_column;

const MOST_NAMED_PROBLEMS: usize = 10;

impl Shared {
    /// Refuses a table that is new since the others were copied, and shows what one of those hides. One with an entry
    /// of its own has been seen by the user.
    pub fn refuse_to_uncover(&self, pairs: &[(&ReadTable, &Pair)]) -> Result<()> {
        let is_copied = |pair: &Pair| pair.found.is_some() || self.has_rows(pair) == Some(true);
        let (copied, new): (Vec<(&ReadTable, &Pair)>, Vec<_>) =
            pairs.iter().copied().partition(|(_, pair)| is_copied(pair));
        let mut owners = HashMap::<String, Vec<&ReadTable>>::new();
        for table in copied.iter().map(|(table, _)| *table).filter(|table| hides_columns(table)) {
            for column in table.all_columns.iter().filter(|column| !is_shown(table, column)) {
                owners.entry(column.to_lowercase()).or_default().push(table);
            }
        }
        let problem = |table: &ReadTable| {
            // A table that was renamed out of a pattern need not resemble those that are left.
            let takes_all = table.choice.entries.iter().all(|entry| self.is_catch_all(*entry));
            let may_be = |owner: &&&ReadTable| {
                takes_all && self.is_only_in_patterns(owner) || resembles(&table.all_columns, &owner.all_columns)
            };
            let (column, owner) = table.all_columns.iter().find_map(|column| {
                let owners = owners.get(&column.to_lowercase()).filter(|_| is_shown(table, column))?;
                Some((column, &owners.iter().find(may_be)?.choice.name))
            })?;
            let (name, place) = (&table.choice.name, &table.choice.place);
            let problem = format!(
                "{name} is new, and has no mask for {column}, which is hidden in {owner}. It may be such a table under a \
                 new name, or a copy of one. Give {name} an entry of its own: with masks, without, or with `skip: true`"
            );
            Some(Error::user(problem).context(place))
        };
        let unnamed = new.iter().map(|(table, _)| *table).filter(|table| self.is_only_in_patterns(table));
        Error::join(unnamed.filter_map(problem).take(MOST_NAMED_PROBLEMS))
    }

    /// See `Footprint::concealed`.
    pub async fn concealed(&self) -> Result<Vec<(usize, Concealment)>> {
        if self.tables.all_options().all(|options| options.masks.is_empty() && options.exclude.is_empty()) {
            return Ok(Vec::new());
        }
        let tables = self.read_tables().await?.iter().map(concealment).enumerate();
        Ok(tables.filter(|(_, columns)| !columns.hidden.is_empty()).collect())
    }

    /// Refuses a table whose hidden column is gone or displaced, and that has gained one which would be shown.
    pub async fn refuse_renamed_columns(&self, last_writes: &BTreeMap<usize, LastWrite>) -> Result<()> {
        let problem = |(place, table): (usize, &ReadTable)| {
            let (then, now) = (last_writes.get(&place)?.concealment.as_ref()?, concealment(table));
            let is_new = |name: &String| now.shown.contains(name) && !then.has(name) && !is_harmless(table, name);
            let (old, new) = then.hidden.iter().find_map(|(old, (place, declared))| {
                // A new column of the old name hides the renaming, but not that the old place has another name.
                let in_its_place = table.all_columns.get(*place).filter(|name| {
                    declared.is_empty()
                        || table.schema().column(name).is_some_and(|column| column.declared == *declared)
                });
                let any = || now.shown.iter().find(|name| is_new(name)).filter(|_| !now.has(old)).cloned();
                Some((old, in_its_place.map(|name| name.to_lowercase()).filter(is_new).or_else(any)?))
            })?;
            let problem = format!(
                "{} may have renamed {old}, which was masked or excluded, to {new}, which is neither. So mask or \
                 exclude {new}, or list it in `harmless`",
                table.choice.name
            );
            Some(Error::user(problem).context(&table.choice.place))
        };
        Error::join(self.read_tables().await?.iter().enumerate().filter_map(problem).take(MOST_NAMED_PROBLEMS))
    }

    fn is_only_in_patterns(&self, table: &ReadTable) -> bool {
        table.choice.entries.iter().all(|entry| self.tables.entries[*entry].is_pattern())
    }

    fn is_catch_all(&self, entry: usize) -> bool {
        self.tables.entries[entry].name.rsplit('.').next() == Some("*")
    }
}

pub fn hides_columns(table: &ReadTable) -> bool {
    !table.masks.is_empty() || !table.choice.options.exclude.is_empty()
}

fn concealment(table: &ReadTable) -> Concealment {
    let mut columns = Concealment::default();
    for (place, name) in table.all_columns.iter().enumerate() {
        if is_shown(table, name) {
            columns.shown.insert(name.to_lowercase());
        } else {
            let declared = table.all_types.get(place).cloned().unwrap_or_default();
            columns.hidden.insert(name.to_lowercase(), (place, declared));
        }
    }
    columns
}

pub fn is_harmless(table: &ReadTable, column: &str) -> bool {
    table.choice.options.harmless.iter().any(|written| names_column(written, column))
}

fn is_shown(table: &ReadTable, column: &str) -> bool {
    !table.masks.contains_key(column) && table.schema().column(column).is_some()
}
