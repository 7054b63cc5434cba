//! Which tables the entries of a sync file name, and what they say of each. Both jobs of a file that follows ask this.

use std::collections::{BTreeMap, HashMap};

use drover_common::job::nearest;
use drover_common::job::sync::{Mode, SyncTables, TableEntry, TableOptions};
use drover_common::{Error, Result};
use drover_connector_api::database::tables::ListedTable;
use globset::Glob;

/// Of the tables that Drover keeps in a database for its own use.
const OWN_PREFIXES: [&str; 2] = ["drover_", "_drover"];

#[derive(Clone)]
pub struct Choice {
    /// With its schema, unless its name alone finds it.
    pub name: String,
    /// `None` for a query, and for files.
    pub listed: Option<ListedTable>,
    pub options: TableOptions,
    /// The places of the entries that apply to it, the one that counts most last.
    pub entries: Vec<usize>,
    /// That of the last of those.
    pub place: String,
}

impl Choice {
    pub fn mode(&self) -> Mode {
        self.options.mode()
    }
}

pub fn shown_name(table: &ListedTable) -> String {
    if table.is_visible { table.name.clone() } else { full_name(table) }
}

pub fn full_name(table: &ListedTable) -> String {
    table.schema.as_ref().map_or_else(|| table.name.clone(), |schema| format!("{schema}.{}", table.name))
}

/// Finds tables by the names that people write: with or without their schema, and in any case if that tells them apart.
pub struct Finder<'a>(HashMap<String, Vec<(String, &'a ListedTable)>>);

impl<'a> Finder<'a> {
    pub fn new(tables: &'a [ListedTable]) -> Self {
        let mut by_name = HashMap::<String, Vec<_>>::new();
        for table in tables {
            let bare = (table.is_visible && table.schema.is_some()).then(|| table.name.clone());
            for name in bare.into_iter().chain([full_name(table)]) {
                by_name.entry(name.to_lowercase()).or_default().push((name, table));
            }
        }
        Self(by_name)
    }

    pub fn find(&self, written: &str) -> Option<&'a ListedTable> {
        match &self.0.get(&written.to_lowercase())?[..] {
            [(_, only)] => Some(*only),
            several => several.iter().find(|(name, _)| name == written).map(|(_, table)| *table),
        }
    }
}

/// Every table that an entry names, be it skipped or followed, and an error for each entry that names none.
pub fn choose(
    sync: &SyncTables,
    places: &[String],
    listed: &[ListedTable],
    is_files: bool,
) -> (Vec<Choice>, Vec<Error>) {
    let (finder, mut problems) = (Finder::new(listed), Vec::new());
    let mut chosen = BTreeMap::<(String, bool), Choice>::new();
    let mut entries: Vec<(usize, &TableEntry)> = sync.entries.iter().enumerate().collect();
    entries.sort_by_key(|(_, entry)| !entry.is_pattern());
    for (place, entry) in entries {
        let tables = match is_files || entry.options.query.is_some() {
            true => Ok(vec![None]),
            false => named_by(entry, listed, &finder).map(|tables| tables.into_iter().map(Some).collect()),
        };
        let tables = tables.map_err(|error| problems.push(error.context(&places[place])));
        for table in tables.unwrap_or_default() {
            let name = table.map_or_else(|| entry.name.clone(), shown_name);
            let choice = chosen.entry((name.clone(), table.is_some())).or_insert_with(|| Choice {
                name,
                listed: table.cloned(),
                options: sync.defaults.clone(),
                entries: Vec::new(),
                place: String::new(),
            });
            choice.options.overlay(&entry.options);
            choice.entries.push(place);
            choice.place.clone_from(&places[place]);
        }
    }
    (chosen.into_values().collect(), problems)
}

/// A pattern takes no view or partition, and the tables of other schemas only if it has a dot.
fn named_by<'a>(entry: &TableEntry, listed: &'a [ListedTable], finder: &Finder<'a>) -> Result<Vec<&'a ListedTable>> {
    let written = entry.name.as_str();
    if listed.is_empty() {
        return Err(Error::user("the source has no table at all that the user may see; check its URL"));
    }
    if !entry.is_pattern() {
        return finder.find(written).map(|table| vec![table]).ok_or_else(|| {
            let names: Vec<String> = listed.iter().map(shown_name).collect();
            let elsewhere = listed.iter().zip(&names).find(|(table, _)| table.name == written).map(|(_, name)| &**name);
            let right = elsewhere.or_else(|| nearest(written, names.iter().map(String::as_str)));
            let hint = right.map(|right| format!("; did you mean {right}?")).unwrap_or_default();
            Error::user(format!("the source has no table {written} that the user may see{hint}"))
        });
    }
    let pattern = Glob::new(written).map_err(Error::user)?.compile_matcher();
    let is_taken = |table: &&ListedTable| {
        let is_named = match written.contains('.') {
            true => pattern.is_match(full_name(table)),
            false => table.is_visible && pattern.is_match(&table.name),
        };
        is_named && !table.is_derived && !OWN_PREFIXES.iter().any(|prefix| table.name.starts_with(prefix))
    };
    let tables: Vec<&ListedTable> = listed.iter().filter(is_taken).collect();
    if tables.is_empty() { Err(Error::user("the pattern matches no table of the source")) } else { Ok(tables) }
}
