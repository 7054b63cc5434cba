//! `writeMode`, and the keys by which it finds a table's rows.

use std::sync::LazyLock;

use drover_common::{Error, Params, Result};
use regex::Regex;

use super::keys::UniqueKey;
use super::table::TableFacts;
use crate::postgres::column_name;

/// What becomes of a row whose key the target has already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnConflict {
    #[default]
    Refuse,
    Update,
    Ignore,
}

#[derive(Default)]
pub struct Mode {
    pub on_conflict: OnConflict,
    /// Empty for the table's best.
    key: Vec<String>,
    /// Empty for all but the key.
    updated: Vec<String>,
    place: String,
}

/// How a mode applies to one table.
#[derive(Default)]
pub struct Matching<'a> {
    /// A row is found by the first of these that binds it.
    pub keys: Vec<&'a UniqueKey>,
    /// SQL for whether any unique key binds a row. One that none binds would be added again by every run.
    /// `None` if there can be no such row.
    pub requirement: Option<String>,
    /// The columns that may be updated.
    pub updated: Vec<String>,
    /// Writing rows twice leaves what writing them once does.
    pub is_repeatable: bool,
}

impl Mode {
    pub fn read(params: &Params) -> Self {
        static FORM: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?s)^\s*([A-Za-z ]+?)\s*(?:\((.*)\))?\s*$").expect("the pattern is a constant")
        });
        let text = params.text("writeMode").unwrap_or_else(|| "insert".to_owned());
        let found = FORM.captures(&text);
        let part = |group| found.as_ref().and_then(|found| found.get(group)).map_or("", |part| part.as_str());
        let conflict_modes = [
            ("reject", OnConflict::Refuse),
            ("replace", OnConflict::Update),
            ("update", OnConflict::Update),
            ("upsert", OnConflict::Update),
            ("ignore", OnConflict::Ignore),
        ];
        let conflict_mode = params.choice("conflictMode", &conflict_modes);
        let on_conflict = match part(1).to_ascii_lowercase().as_str() {
            "insert" | "copy" => conflict_mode.unwrap_or(OnConflict::Refuse),
            "update" | "upsert" | "replace" => OnConflict::Update,
            "ignore" | "insert ignore" => OnConflict::Ignore,
            _ => {
                params.refuse(
                    "writeMode",
                    format!("{text:?} is not one of insert, copy, update, update (key, …), ignore, overwrite, mirror"),
                );
                OnConflict::Refuse
            }
        };
        let names = |lists: &[String]| -> Vec<String> {
            let names = lists.iter().flat_map(|list| list.split(',')).map(str::trim);
            names.filter(|name| !name.is_empty()).map(column_name).collect()
        };
        let key = [names(&[part(2).to_owned()]), names(&params.texts("uniqueIndexColumn"))];
        let key = key.into_iter().find(|key| !key.is_empty()).unwrap_or_default();
        Self { on_conflict, key, updated: names(&params.texts("updateColumn")), place: params.place("writeMode") }
    }

    pub fn updating(key: Vec<String>) -> Self {
        Self { on_conflict: OnConflict::Update, key, updated: Vec::new(), place: "the target".to_owned() }
    }

    pub fn is_insert(&self) -> bool {
        self.on_conflict == OnConflict::Refuse
    }

    pub fn updates(&self) -> bool {
        self.on_conflict == OnConflict::Update
    }

    pub fn ignores_on_any_key(&self) -> bool {
        self.on_conflict == OnConflict::Ignore && self.key.is_empty()
    }

    /// Refuses an upsert that has no key: one that the table enforces and the job writes.
    pub fn matching<'a>(&self, table: &'a TableFacts) -> Result<Matching<'a>> {
        if self.is_insert() {
            return Ok(Matching::default());
        }
        let mut keys: Vec<&UniqueKey> =
            table.usable_keys().filter(|key| self.key.is_empty() || key.is_on(&self.key)).collect();
        let may_conflict_otherwise = self.ignores_on_any_key() && table.may_conflict_otherwise();
        if keys.is_empty() && !may_conflict_otherwise {
            let which = if self.key.is_empty() { String::new() } else { format!(" on ({})", self.key.join(", ")) };
            let problem = format!(
                "{} has no primary key or unique index{which} among the columns written, so no row would be found \
                 again. Write the columns of one, create one, or use insert",
                table.name
            );
            return Err(Error::user(problem).context(&self.place));
        }
        let bound: Option<Vec<String>> = table.usable_keys().map(UniqueKey::binds).collect();
        let requirement = bound.filter(|_| !may_conflict_otherwise).map(|bound| bound.join(" OR "));
        let whole = keys.iter().copied().find(|key| key.binds_every_row());
        let is_repeatable = whole.is_some() || requirement.is_some() && keys.len() == table.usable_keys().count();
        if let Some(key) = whole.filter(|_| !self.ignores_on_any_key()) {
            keys = vec![key];
        }
        let updated = self.updated_of(table).map_err(|error| error.context(&self.place))?;
        Ok(Matching { keys, requirement, updated, is_repeatable })
    }

    fn updated_of(&self, table: &TableFacts) -> Result<Vec<String>> {
        let settable = table.written().filter(|written| !written.attribute.is_always_identity);
        let mut settable: Vec<String> = settable.map(|written| written.column.name.clone()).collect();
        if let Some(unknown) = self.updated.iter().find(|name| !settable.contains(name)) {
            return Err(Error::user(format!("updateColumn {unknown} is not among the columns written")));
        }
        settable.retain(|name| self.updates() && (self.updated.is_empty() || self.updated.contains(name)));
        Ok(settable)
    }
}
