//! What happens to a row whose key the target already has.

use drover_common::{Error, Params, Result};
use drover_connector_api::database::Database;
use drover_connector_api::schema::TableSchema;
use drover_connector_api::sql::{Located, split_write_mode};

use crate::oracle::abilities::OracleSql;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It is a dirty row.
    Insert,
    /// The old row gets the written columns. It is found by these columns, or else by the table's best key.
    Update(Vec<String>),
}

impl Mode {
    pub fn read(params: &Params, text: Option<&Located<String>>) -> Self {
        let text = text.map_or("insert", |text| &text.value);
        let (verb, key) = split_write_mode(text);
        match verb.as_str() {
            "update" => Self::Update(key.map(|name| OracleSql.column_name(name)).collect()),
            "insert" | "" => Self::Insert,
            _ => {
                params.refuse("writeMode", format!("{text:?} is not one of insert, update and update (key, …)"));
                Self::Insert
            }
        }
    }

    pub fn merges_rows(&self) -> bool {
        *self != Self::Insert
    }
}

/// The columns by which rows are matched. Without a unique key on them, two splits could both insert a row.
pub fn merge_key(named: &[String], table: &TableSchema, written: &[&str]) -> Result<Vec<String>> {
    let is_written = |name: &String| written.contains(&name.as_str());
    if named.is_empty() {
        let key = table.unique_keys().find(|key| key.iter().copied().all(is_written));
        return key.map(|key| key.into_iter().cloned().collect()).ok_or_else(|| {
            Error::user(
                "rows are matched by a key, but the table has no primary or unique key among the columns written",
            )
        });
    }
    // A sync file names the key of a new table as its source does.
    let spelled = |name: &String| if is_written(name) { name.clone() } else { OracleSql.usual_name(name) };
    let key: Vec<String> = named.iter().map(spelled).collect();
    if let Some(name) = key.iter().find(|name| !is_written(name)) {
        return Err(Error::user(format!("the key has {name}, which is not among the columns written")));
    }
    match table.unique_keys().any(|unique| unique.iter().all(|part| key.contains(part))) {
        true => Ok(key),
        false => {
            Err(Error::user(format!("rows are matched by ({}), but no unique key is on that; add one", key.join(", "))))
        }
    }
}
