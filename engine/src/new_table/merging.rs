//! What a writer's `writeMode` needs of a table that is made for it.

use drover_common::{Error, Params, Result};
use drover_connector_api::database::Database;
use drover_connector_api::migration::SchemaTarget;
use drover_connector_api::sql::split_write_mode;

pub struct Merging {
    /// Whether rows are matched with those that the table has.
    pub needs_key: bool,
    /// The columns that the job matches them by, if it names any.
    key: Vec<String>,
    updated: Vec<String>,
    database: &'static dyn Database,
    matches_by_any_key: bool,
    place: String,
}

impl Merging {
    /// The writer has refused a mode that it does not know.
    pub fn read(params: &Params, database: &'static dyn Database, target: &dyn SchemaTarget) -> Self {
        let mode = params.text("writeMode").unwrap_or_default();
        let (verb, listed) = split_write_mode(&mode);
        let verbs = format!("{verb} {}", params.text("conflictMode").unwrap_or_default()).to_lowercase();
        let needs_key = ["update", "upsert", "replace", "ignore", "mirror"].iter().any(|word| verbs.contains(word));
        let names_in = |key: &str| -> Vec<String> {
            let lists = params.texts(key);
            let names = lists.iter().flat_map(|list| list.split(',')).map(str::trim).filter(|name| !name.is_empty());
            names.map(|name| database.column_name(name)).collect()
        };
        let key = match &listed.collect::<Vec<_>>()[..] {
            _ if !needs_key => Vec::new(),
            [] => names_in("uniqueIndexColumn"),
            listed => listed.iter().map(|name| database.column_name(name)).collect(),
        };
        let updated = if needs_key { names_in("updateColumn") } else { Vec::new() };
        let matches_by_any_key = target.matches_by_any_unique_key();
        Self { needs_key, key, updated, database, matches_by_any_key, place: params.place("writeMode") }
    }

    /// The places among `columns` of the unique key that the table needs beside `own_key`, if it needs one.
    pub fn further_key(&self, table: &str, columns: &[String], own_key: &[usize]) -> Result<Vec<usize>> {
        let place_of = |name: &String| {
            let place = columns.iter().position(|column| self.database.is_same_column(column, name));
            place.ok_or_else(|| Error::user(format!("{name} is not among the columns written")).context(&self.place))
        };
        self.updated.iter().try_for_each(|name| place_of(name).map(drop))?;
        let key = self.key.iter().map(place_of).collect::<Result<Vec<_>>>()?;
        if self.needs_key && key.is_empty() && own_key.is_empty() {
            return Err(Error::user(format!(
                "{table} would be made with no key to match rows by, since the source gives none \
                 that is copied unchanged; name one, as in \"update (id)\""
            ))
            .context(&self.place));
        }
        let covers_own = !own_key.is_empty() && own_key.iter().all(|place| key.contains(place));
        let is_served = covers_own && (key.len() == own_key.len() || self.matches_by_any_key);
        Ok(if is_served { Vec::new() } else { key })
    }
}
