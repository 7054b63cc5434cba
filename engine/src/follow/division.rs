//! Makes sure that the two jobs of a sync file divide its tables between them: none is in both, and none in neither.
//!
//! A follower must decide on tables that are made later, so it goes by patterns, which match in every schema and heed
//! case. The file's other job goes by the search path. So the patterns are held against the file's own choice.

use std::collections::HashMap;

use drover_common::job::sync::{ENTRIES, Mode, SyncTables, TableEntry};
use drover_common::{Error, Params, Result};
use drover_connector_api::database::tables::{ListedTable, Listing};
use globset::{Glob, GlobSet, GlobSetBuilder};

use crate::entries::{Choice, choose, full_name, shown_name};
use crate::lineage::Lineage;
use crate::migrate::Ends;

const MOST_NAMED_PROBLEMS: usize = 10;

pub struct Division {
    sync: SyncTables,
    /// The entries that are followed.
    followed: Vec<String>,
    included: GlobSet,
    skipped: GlobSet,
}

fn globs<'a>(patterns: impl Iterator<Item = &'a String>) -> Result<GlobSet> {
    let mut all = GlobSetBuilder::new();
    for pattern in patterns {
        all.add(Glob::new(pattern).map_err(Error::user)?);
    }
    all.build().map_err(Error::user)
}

fn is_skipped(choice: &Choice) -> bool {
    choice.options.skip == Some(true)
}

fn is_of_other_job(choice: &Choice) -> bool {
    !is_skipped(choice) && choice.mode() != Mode::Follow
}

/// In lower case.
fn target_name(choice: &Choice) -> String {
    let own = choice.listed.as_ref().map_or(&choice.name, |table| &table.name);
    choice.options.to.as_ref().map_or_else(|| choice.name.clone(), |to| to.replace('*', own)).to_lowercase()
}

impl Division {
    /// `None` unless the job has some of a sync file's entries.
    pub fn read(reader: &Params) -> Result<Option<Self>> {
        let Some(entries) = reader.value(ENTRIES) else { return Ok(None) };
        let sync: SyncTables = serde_json::from_value(entries.clone()).map_err(|why| reader.error(ENTRIES, why))?;
        let skipped = sync.entries.iter().filter(|entry| entry.options.skip.or(sync.defaults.skip) == Some(true));
        let followed = reader.texts("include");
        let (included, skipped) = (globs(followed.iter())?, globs(skipped.map(|entry| &entry.name))?);
        Ok(Some(Self { sync, followed, included, skipped }))
    }

    /// An entry whose table is gone stops the other job, and need not stop this one.
    fn choices(&self, listing: &Listing) -> Vec<Choice> {
        let places: Vec<String> = self.sync.entries.iter().map(|entry| format!("tables.{}", entry.name)).collect();
        choose(&self.sync, &places, &listing.tables, false).0
    }

    /// Whether it masks or excludes a column of tables that are not followed.
    fn hides_columns(&self, TableEntry { name, options }: &TableEntry) -> bool {
        let hides = !options.masks.is_empty() || !options.exclude.is_empty();
        hides && options.query.is_none() && !self.followed.contains(name)
    }

    /// Each such entry's name with each of those columns.
    pub(super) fn hidden_columns(&self) -> Vec<(String, String)> {
        let mut hidden = Vec::new();
        for TableEntry { name, options } in self.sync.entries.iter().filter(|entry| self.hides_columns(entry)) {
            let columns = options.masks.keys().chain(&options.exclude);
            hidden.extend(columns.map(|column| (name.clone(), column.clone())));
        }
        hidden
    }

    pub(super) fn refuse_masks_without_table(&self, listing: &Listing) -> Result<()> {
        Error::join(self.masks_without_table(&self.choices(listing)).into_iter().map(Error::user))
    }

    pub(super) fn check(&self, ends: &Ends, listing: &Listing) -> Result<()> {
        let choices = self.choices(listing);
        let by_id: HashMap<&String, &Choice> =
            choices.iter().filter_map(|choice| Some((&choice.listed.as_ref()?.id, choice))).collect();
        let by_target: HashMap<String, &Choice> = choices
            .iter()
            .filter(|choice| is_of_other_job(choice))
            .map(|choice| (target_name(choice), choice))
            .collect();
        let (lineage, mut problems) = (Lineage::of(listing), self.masks_without_table(&choices));
        for table in &listing.tables {
            let family = lineage.upwards_from(table);
            // Of the derived tables, only a partition has rows of its own. It goes by its parents' names too.
            let named = match (table.is_derived, family.len()) {
                (true, 1) => continue,
                (true, _) => &family[..],
                (false, _) => &family[..1],
            };
            let names: Vec<String> = named.iter().flat_map(|one| [one.name.clone(), full_name(one)]).collect();
            let own = by_id.get(&table.id).copied();
            let other = family.iter().filter_map(|one| by_id.get(&one.id).copied()).find(|one| is_of_other_job(one));
            let matches = |globs: &GlobSet| names.iter().any(|name| globs.is_match(name));
            if ends.patterns.take(&names) {
                let keeps_schema = ends.is_within_one_system() && !table.is_visible;
                let mut targets = [full_name(table)].into_iter().chain((!keeps_schema).then(|| table.name.clone()));
                let rival = targets.find_map(|name| by_target.get(&name.to_lowercase()).copied());
                problems.extend(problem_with_following(table, other.or(own.filter(|own| is_skipped(own))), rival));
            } else if other.is_none()
                && !matches(&self.skipped)
                && own.map_or(matches(&self.included), |own| !is_skipped(own))
            {
                problems.push(format!(
                    "{} would be neither followed nor copied: following heeds case, and leaves out another mode's name \
                     or pattern in every schema. Write that entry with its schema, or give this table a mode or `skip: true`",
                    shown_name(table)
                ));
            }
        }
        Error::join(problems.into_iter().take(MOST_NAMED_PROBLEMS).map(Error::user))
    }

    /// Under a new name, such a table could be followed without its masks.
    fn masks_without_table(&self, choices: &[Choice]) -> Vec<String> {
        let mut is_used = vec![false; self.sync.entries.len()];
        choices.iter().flat_map(|choice| &choice.entries).for_each(|entry| is_used[*entry] = true);
        let unused = self.sync.entries.iter().zip(is_used).filter(|(_, is_used)| !is_used).map(|(entry, _)| entry);
        unused
            .filter(|entry| self.hides_columns(entry))
            .map(|entry| {
                format!(
                    "tables.{} has {}, but names no table of the source. If that was renamed, it could be followed \
                     without them",
                    entry.name,
                    if entry.options.masks.is_empty() { "excluded columns" } else { "masks" }
                )
            })
            .collect()
    }
}

/// `keeper` is what the file says of the table's rows, if not that they are followed. `rival` has the table's target.
fn problem_with_following(table: &ListedTable, keeper: Option<&Choice>, rival: Option<&Choice>) -> Option<String> {
    let name = shown_name(table);
    Some(match (keeper, rival) {
        (Some(keeper), _) if keeper.name == name => {
            format!(
                "{}: {name} would be followed even so, since following heeds case; write it as {name}",
                keeper.place
            )
        }
        (Some(Choice { name: parent, place, .. }), _) => {
            format!("{place}: {parent} is read with the rows of {name}, which is followed; follow both, or skip {name}")
        }
        (None, Some(Choice { name: rival, place, .. })) => {
            format!("{place}: {rival} would be written to the table of {name}, which is followed; give it another `to`")
        }
        (None, None) => return None,
    })
}
