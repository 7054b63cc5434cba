//! SQL Server at either end of a migration, and as the target of `createTable`.

mod columns;
mod constraints;
pub mod ddl;
mod language;
mod objects;
mod source;
mod target;

use std::collections::BTreeMap;

use drover_connector_api::migration::SourceTable;

use super::dictionary::Definition;

/// The tables of a migration, by their ids.
type Tables = BTreeMap<String, (Definition, SourceTable)>;

/// What an object is called in the target, where all are in one schema.
fn name_elsewhere(current_schema: &str, schema: &str, name: &str) -> String {
    if schema == current_schema { name.to_owned() } else { format!("{schema}_{name}") }
}
