//! What happens to a row whose key the target already has. The table's engine decides that, so a mode only checks it.

use drover_common::{Error, Params, Result};
use drover_connector_api::sql::{Located, split_write_mode};

use crate::clickhouse::definition::Definition;
use crate::clickhouse::quote;
use crate::clickhouse::types::TypedColumn;

/// A key is empty if the job names none.
pub enum Mode {
    Insert,
    Replace(Vec<String>),
    /// The same, but the old row must lose no value for which the job has none.
    Update(Vec<String>),
}

impl Mode {
    pub fn read(params: &Params, text: Option<&Located<String>>) -> Self {
        let text = text.map_or("insert", |text| &text.value);
        let (verb, key) = split_write_mode(text);
        match verb.as_str() {
            "insert" | "overwrite" | "mirror" => Self::Insert,
            "replace" => Self::Replace(key.map(quote::unquote).collect()),
            "update" | "upsert" => Self::Update(key.map(quote::unquote).collect()),
            _ => {
                params.refuse("writeMode", "must be insert, replace, update or overwrite");
                Self::Insert
            }
        }
    }

    pub fn merges_rows(&self) -> bool {
        !matches!(self, Self::Insert)
    }

    pub fn check(&self, table: &Definition, written: &[TypedColumn]) -> Result<()> {
        let (Self::Replace(key) | Self::Update(key)) = self else { return Ok(()) };
        let (name, own_key) = (&table.name.table, table.columns_in(&table.sorting_key));
        if !table.replaces_rows() {
            return Err(Error::user(format!(
                "{name} is a {}, which would keep the old row beside the new one. Rows are replaced only in a \
                 ReplacingMergeTree that is ordered by their key; make it one, or drop it and let Drover make it",
                table.engine
            )));
        }
        if own_key.is_empty() {
            return Err(Error::user(format!("{name} is ordered by no column, so all its rows would become one")));
        }
        if !key.is_empty() && (key.len() != own_key.len() || key.iter().any(|part| !own_key.contains(part))) {
            let (sorting_key, key) = (&table.sorting_key, key.join(", "));
            return Err(Error::user(format!("{name} replaces rows by ({sorting_key}), and not by ({key})")));
        }
        let ordinary = table.columns.iter().filter(|column| column.is_ordinary()).map(|column| &column.typed.name);
        let unwritten: Vec<&String> = ordinary.filter(|name| written.iter().all(|one| one.name != **name)).collect();
        if let Some(part) = unwritten.iter().find(|name| own_key.contains(name)) {
            return Err(Error::user(format!("{name} replaces rows by {part}, which is not among the columns written")));
        }
        match (self, unwritten.first()) {
            (Self::Update(_), Some(column)) => Err(Error::user(format!(
                "ClickHouse replaces whole rows, so an update would lose their {column}; write that column too, or \
                 set writeMode to replace"
            ))),
            _ => Ok(()),
        }
    }
}
