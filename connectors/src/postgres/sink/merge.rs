//! `writeMode`, and the SQL that moves rows from a temporary table into the target.

use std::sync::LazyLock;

use drover_common::{Error, Params, Result};
use regex::Regex;

use super::table::TableFacts;
use crate::postgres::{Dialect, column_name, identifier};

pub const STAGE: &str = "drover_stage";

/// What becomes of a row whose key the target has already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum OnConflict {
    Refuse,
    Update,
    Ignore,
}

pub struct Mode {
    on_conflict: OnConflict,
    /// Empty for the primary key.
    key: Vec<String>,
    /// Empty for all but the key.
    updated: Vec<String>,
    place: String,
}

/// Statements for the rows in [`STAGE`], which take them in the order in which they were copied there.
pub struct Merge {
    pub create: String,
    pub apply: String,
    /// For rows among which a key repeats, if `apply` cannot take those.
    pub apply_repeats: Option<String>,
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
                    format!("{text:?} is not one of insert, copy, update, update (key, …), ignore"),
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

    pub fn is_insert(&self) -> bool {
        self.on_conflict == OnConflict::Refuse
    }

    pub fn updates(&self) -> bool {
        self.on_conflict == OnConflict::Update
    }

    /// Whether writing rows twice leaves what writing them once does. A key with a NULL never conflicts.
    pub fn is_repeatable(&self, table: &TableFacts) -> bool {
        let is_required =
            |name: &String| table.written().any(|written| written.column.name == *name && written.is_required);
        !self.is_insert() && self.key_of(table).is_ok_and(|key| key.iter().all(is_required))
    }

    /// `None` if COPY does it all.
    pub fn merge(&self, table: &TableFacts, dialect: Dialect) -> Result<Option<Merge>> {
        if self.is_insert() && table.takes_copy {
            return Ok(None);
        }
        let (name, columns) = (&table.name, table.column_list());
        let declared =
            table.written().map(|written| format!("{} {}", identifier(&written.column.name), written.declared));
        let create = format!("CREATE TEMPORARY TABLE {STAGE} ({})", declared.collect::<Vec<_>>().join(", "));
        let overriding =
            if table.written().any(|written| written.is_identity) { "OVERRIDING SYSTEM VALUE" } else { "" };
        let insert = |from: &str| format!("INSERT INTO {name} ({columns}) {overriding} SELECT {columns} FROM {from}");
        let simply = |apply| Ok(Some(Merge { create: create.clone(), apply, apply_repeats: None }));
        match (self.on_conflict, dialect) {
            (OnConflict::Refuse, _) => return simply(insert(STAGE)),
            (OnConflict::Ignore, Dialect::Postgres) if self.key.is_empty() => {
                return simply(format!("{} ON CONFLICT DO NOTHING", insert(STAGE)));
            }
            _ => {}
        }
        let key = self.key_of(table).map_err(|error| error.context(&self.place))?;
        let updated = self.updated_of(table, key).map_err(|error| error.context(&self.place))?;
        let each = |names: &[String], separator: &str, form: &dyn Fn(String) -> String| {
            names.iter().map(|name| form(identifier(name))).collect::<Vec<_>>().join(separator)
        };
        let key_list = each(key, ", ", &|name| name);
        // GaussDB reserves the word `excluded`.
        let new_row = if dialect == Dialect::Gauss { "incoming" } else { "excluded" };
        let assignments = each(&updated, ", ", &|name| format!("{name} = {new_row}.{name}"));
        // One row for each key: the last for an update, else the first. Keys with a NULL never conflict.
        let survivors = format!(
            "(SELECT {columns} FROM (SELECT *, row_number() OVER (PARTITION BY {key_list} ORDER BY ctid {}) AS drover_rank \
             FROM {STAGE}) AS ranked WHERE drover_rank = 1 OR {}) AS incoming",
            if self.updates() { "DESC" } else { "ASC" },
            each(key, " OR ", &|name| format!("{name} IS NULL")),
        );
        if dialect == Dialect::Gauss {
            let same = each(key, " AND ", &|name| format!("drover.{name} = incoming.{name}"));
            let update =
                if updated.is_empty() { String::new() } else { format!("WHEN MATCHED THEN UPDATE SET {assignments}") };
            let written: Vec<String> = table.written().map(|written| written.column.name.clone()).collect();
            let values = each(&written, ", ", &|name| format!("incoming.{name}"));
            return simply(format!(
                "MERGE INTO {name} drover USING {survivors} ON ({same}) {update} \
                 WHEN NOT MATCHED THEN INSERT ({columns}) VALUES ({values})"
            ));
        }
        let action = if updated.is_empty() { "NOTHING".to_owned() } else { format!("UPDATE SET {assignments}") };
        let upsert = |from: &str| format!("{} ON CONFLICT ({key_list}) DO {action}", insert(from));
        Ok(Some(Merge {
            create,
            apply: upsert(STAGE),
            apply_repeats: Some(upsert(&survivors.replace(") AS incoming", ") AS latest"))),
        }))
    }

    /// A key that the table enforces and the job writes.
    fn key_of<'a>(&self, table: &'a TableFacts) -> Result<&'a [String]> {
        let is_written = |name: &String| table.written().any(|written| written.column.name == *name);
        let is_named = |key: &[String]| key.len() == self.key.len() && key.iter().all(|name| self.key.contains(name));
        let mut usable = table.unique_keys.iter().filter(|key| key.iter().all(is_written));
        let key = usable.find(|key| self.key.is_empty() || is_named(key));
        key.map(Vec::as_slice).ok_or_else(|| {
            let which = if self.key.is_empty() { String::new() } else { format!(" on ({})", self.key.join(", ")) };
            Error::user(format!("{} has no primary key or unique index{which} among the columns written", table.name))
        })
    }

    fn updated_of(&self, table: &TableFacts, key: &[String]) -> Result<Vec<String>> {
        let settable = table.written().filter(|written| !written.is_identity).map(|written| &written.column.name);
        let settable: Vec<String> = settable.cloned().collect();
        if let Some(unknown) = self.updated.iter().find(|name| !settable.contains(name)) {
            return Err(Error::user(format!("updateColumn {unknown} is not among the columns written")));
        }
        let is_wanted = |name: &String| self.updates() && (self.updated.is_empty() || self.updated.contains(name));
        Ok(settable.into_iter().filter(|name| is_wanted(name) && !key.contains(name)).collect())
    }
}
