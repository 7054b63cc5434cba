//! Which tables the entries name, and what they say of each.

use std::collections::{BTreeMap, HashMap};

use drover_common::job::nearest;
use drover_common::job::sync::{Mode, TableEntry, TableOptions};
use drover_common::{Error, Result};
use drover_connector_api::database::tables::{ListedTable, cells};
use drover_connector_api::database::{Access, Database, Probe};
use globset::Glob;

use super::Shared;
use super::ends::Origin;

/// Each has a line in every report of its job.
const MOST_TABLES: usize = 20_000;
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

fn full_name(table: &ListedTable) -> String {
    table.schema.as_ref().map_or_else(|| table.name.clone(), |schema| format!("{schema}.{}", table.name))
}

pub fn table_sql(database: &dyn Database, schema: Option<&String>, name: &String) -> String {
    schema.into_iter().chain([name]).map(|part| database.quote(part)).collect::<Vec<_>>().join(".")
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

impl Shared {
    /// The incremental tables first, since a footprint pairs its first sources with the watermark's positions.
    pub async fn choices(&self) -> Result<&[Choice]> {
        let choose = async {
            let listed = match &self.origin {
                Origin::Database(access) => list(access).await.map_err(|error| error.context("the source"))?,
                Origin::Files(_) => Vec::new(),
            };
            self.choose(&listed)
        };
        Ok(self.choices.get_or_try_init(|| choose).await?.as_slice())
    }

    fn choose(&self, listed: &[ListedTable]) -> Result<Vec<Choice>> {
        let (finder, mut problems) = (Finder::new(listed), Vec::new());
        let mut chosen = BTreeMap::<(String, bool), Choice>::new();
        let mut entries: Vec<(usize, &TableEntry)> = self.tables.entries.iter().enumerate().collect();
        entries.sort_by_key(|(_, entry)| !entry.is_pattern());
        for (place, entry) in entries {
            let tables = match self.origin.is_files() || entry.options.query.is_some() {
                true => Ok(vec![None]),
                false => named_by(entry, listed, &finder).map(|tables| tables.into_iter().map(Some).collect()),
            };
            let tables = tables.map_err(|error| problems.push(error.context(&self.places[place])));
            for table in tables.unwrap_or_default() {
                let name = table.map_or_else(|| entry.name.clone(), shown_name);
                let choice = chosen.entry((name.clone(), table.is_some())).or_insert_with(|| Choice {
                    name,
                    listed: table.cloned(),
                    options: self.tables.defaults.clone(),
                    entries: Vec::new(),
                    place: String::new(),
                });
                choice.options.overlay(&entry.options);
                choice.entries.push(place);
                choice.place.clone_from(&self.places[place]);
            }
        }
        Error::join(problems)?;
        // The followed tables are a job of their own.
        let is_taken = |one: &Choice| one.options.skip != Some(true) && one.mode() != Mode::Follow;
        let mut chosen: Vec<Choice> = chosen.into_values().filter(is_taken).collect();
        chosen.sort_by_key(|choice| choice.mode() != Mode::Incremental);
        match chosen.len() {
            0 => Err(Error::user("tables: every table is skipped; `skip: false` takes one back from a pattern")),
            1..=MOST_TABLES => Ok(chosen),
            count => Err(Error::user(format!("the job has {count} tables, and the limit is {MOST_TABLES}; divide it"))),
        }
    }
}

async fn list(source: &Access) -> Result<Vec<ListedTable>> {
    let mut session = source.session(&[])?;
    let mut probe = Probe::new(&mut session, 0);
    if let Some(catalog) = source.connector.table_catalog {
        return Ok(catalog.list(&mut probe).await?.tables);
    }
    let list = source.connector.table_list.ok_or_else(|| Error::internal("a source that lists no tables"))?;
    let username = source.keys_for_queries().login.username;
    let listed = |[schema, name]: [String; 2]| ListedTable {
        is_visible: schema.eq_ignore_ascii_case(&username),
        schema: Some(schema),
        name,
        ..ListedTable::default()
    };
    Ok(probe.rows(list.tables.to_owned()).await?.iter().map(cells).map(listed).collect())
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
