//! What happens to a row whose key the target already has.

use drover_common::{Error, Params, Result};
use drover_connector_api::sql::{Located, split_write_mode, unquote};

use crate::sqlite::catalog::Definition;
use crate::sqlite::quote;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It is a dirty row.
    Insert,
    /// It is skipped, and counted.
    Ignore,
    /// The old row is deleted.
    Replace,
    /// The old row gets the written columns. It is found by these columns, or the primary key, or any unique key.
    Update(Vec<String>),
}

impl Mode {
    pub fn read(params: &Params, text: Option<&Located<String>>) -> Self {
        let text = text.map_or("insert", |text| &text.value);
        let (verbs, key) = split_write_mode(text);
        match verbs.split_whitespace().collect::<Vec<_>>()[..] {
            ["insert"] => Self::Insert,
            ["ignore"] | ["insert", "ignore"] | ["insert", "or", "ignore"] => Self::Ignore,
            ["replace"] | ["insert", "or", "replace"] => Self::Replace,
            ["update"] => Self::Update(key.map(unquote).collect()),
            _ => {
                params.refuse(
                    "writeMode",
                    format!("{text:?} is not one of insert, ignore, replace, update, overwrite, mirror"),
                );
                Self::Insert
            }
        }
    }

    pub fn merges_rows(&self) -> bool {
        matches!(self, Self::Replace | Self::Update(_))
    }

    /// The statement that writes one row of these columns.
    pub fn statement(&self, table: &Definition, columns: &[&str]) -> Result<String> {
        self.check_key(table, columns)?;
        let verb = match self {
            Self::Replace => "INSERT OR REPLACE",
            // The table's own `ON CONFLICT` could drop rows without a word. Overriding it overrides its triggers' too.
            _ if table.count_of("conflict") > 0 => "INSERT OR ABORT",
            _ => "INSERT",
        };
        let on_conflict = match self {
            Self::Insert | Self::Replace => String::new(),
            // `OR IGNORE` would also skip a row that breaks a check.
            Self::Ignore => " ON CONFLICT DO NOTHING".to_owned(),
            Self::Update(key) => {
                // A match by another unique key would rewrite the primary key.
                let is_written = |name: &String| columns.contains(&name.as_str());
                let primary = Some(table.key()).filter(|primary| key.is_empty() && primary.iter().all(is_written));
                let key = primary.as_ref().unwrap_or(key);
                let key = if key.is_empty() { String::new() } else { format!(" ({})", quote::names(key)) };
                let set = |column: &&str| format!("{0} = excluded.{0}", quote::name(column));
                format!(" ON CONFLICT{key} DO UPDATE SET {}", columns.iter().map(set).collect::<Vec<_>>().join(", "))
            }
        };
        let (name, values) = (quote::name(&table.name), vec!["?"; columns.len()].join(", "));
        Ok(format!("{verb} INTO main.{name} AS drover ({}) VALUES ({values}){on_conflict}", quote::names(columns)))
    }

    /// Without a key among the written columns, every row would be added again.
    fn check_key(&self, table: &Definition, columns: &[&str]) -> Result<()> {
        let is_written = |name: &String| {
            let is_listed = columns.iter().any(|column| column.eq_ignore_ascii_case(name));
            is_listed || table.column(name).is_some_and(|column| column.is_generated)
        };
        let has_key = match self {
            Self::Insert => true,
            Self::Update(key) if !key.is_empty() => key.iter().all(is_written),
            _ => {
                let mut unique = table.indexes.iter().filter(|index| index.is_unique);
                // A part that is an expression has no name.
                table.has_rowid_key && table.key().iter().all(is_written)
                    || unique
                        .any(|index| index.parts.iter().all(|part| part.column.is_empty() || is_written(&part.column)))
            }
        };
        match has_key {
            true => Ok(()),
            false => Err(Error::user(format!(
                "writeMode matches rows by a key, but {} has no primary key or unique index among the columns written",
                table.name
            ))),
        }
    }
}
