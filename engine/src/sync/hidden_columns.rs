//! Keeps a pattern from copying a masked table in the clear, once that has another name.

use std::collections::HashMap;

use drover_common::{Error, Result};

use super::Shared;
use super::reading::ReadTable;
use super::survey::Pair;
use crate::lineage::resembles;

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

fn is_shown(table: &ReadTable, column: &str) -> bool {
    !table.masks.contains_key(column) && table.schema().column(column).is_some()
}
