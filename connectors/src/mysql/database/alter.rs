//! Adds or widens one column of a table that was made for another system's.

use std::sync::LazyLock;

use drover_common::{Error, Result, pattern};
use drover_connector_api::database::Access;
use drover_connector_api::schema::{Column, DefaultValue, Type};
use regex::Regex;

use super::queries::show_create_table;
use super::shown::Unquoted;
use super::types::type_sql;
use super::{connect, rows};
use crate::mysql::quote;

/// `table` is SQL. The table's rows take the default.
pub fn add_column(table: &str, column: &Column) -> String {
    let type_ = type_sql(&column.type_, false);
    let default = column.default.as_ref().map(|default| match default {
        DefaultValue::Boolean(value) => u8::from(*value).to_string(),
        // A large column takes only an expression, and the server garbles the escapes in one.
        DefaultValue::Text(text) if type_.starts_with("long") => {
            format!("(CONVERT(X'{}' USING utf8mb4))", hex::encode(text))
        }
        DefaultValue::Text(text) => format!("'{}'", text.replace('\\', r"\\").replace('\'', "''")),
        DefaultValue::Bytes(bytes) => format!("(X'{}')", hex::encode(bytes)),
        DefaultValue::CurrentTimestamp => "CURRENT_TIMESTAMP(6)".to_owned(),
        DefaultValue::CurrentDate => "(CURRENT_DATE)".to_owned(),
    });
    let default = default.map(|sql| format!(" DEFAULT {sql}")).unwrap_or_default();
    let null = if column.is_nullable { "NULL" } else { "NOT NULL" };
    format!("ALTER TABLE {table} ADD COLUMN {} {type_} {null}{default}", quote::name(&column.name))
}

/// For a follower, which knows the column only as it is in the source.
pub async fn widen_column(target: &Access, table: &str, column: &Column) -> Result<String> {
    let mut connection = connect(target).await?;
    let columns = rows(&mut connection, &format!("SHOW COLUMNS FROM {table}")).await?;
    let old = columns.iter().find(|row| row.text(0).to_lowercase() == column.name.to_lowercase());
    let old = old.ok_or_else(|| Error::user(format!("{table} in the target has no column {}", column.name)))?;
    let old = Column { name: old.text(0), declared: old.text(1), is_nullable: column.is_nullable, ..Column::default() };
    let type_ = match (old.declared.split('(').next().unwrap_or_default(), &column.type_) {
        ("longtext" | "longblob" | "json" | "enum", _) | ("varbinary", Type::Bytes) => old.declared.clone(),
        ("varbinary", _) => return Err(cannot_widen(&old, "the target keeps it as bytes")),
        // One that an index may hold stays a `varchar`.
        (_, type_) => type_sql(type_, matches!(type_, Type::Text(Some(_)))),
    };
    let definition = show_create_table(&mut connection, table).await?;
    Ok(format!("ALTER TABLE {table} {}", retyping(&definition, &old, &type_)?))
}

/// The action that gives a column another type. `MODIFY` drops all that it does not repeat, so this repeats the
/// column's line of the table's `definition`, but for a `NOT NULL` if `column` is nullable.
pub(super) fn retyping(definition: &str, column: &Column, type_: &str) -> Result<String> {
    static NOW: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)(DEFAULT|ON UPDATE) current_timestamp(\(\d?\))?"));
    let name = quote::name(&column.name);
    let start = format!("{name} {}", column.declared);
    let rest = definition.lines().find_map(|line| line.trim_start().strip_prefix(&start));
    let rest = rest.ok_or_else(|| cannot_widen(column, "its definition is not understood"))?;
    let mut rest = rest.trim_end_matches(',').to_owned();
    if ["timestamp(6)", "datetime(6)"].contains(&type_) {
        rest = NOW.replace_all(&rest, "$1 CURRENT_TIMESTAMP(6)").into_owned();
    }
    if column.is_nullable {
        rest = Unquoted::new("NOT NULL").replace(&rest, |_| "NULL".to_owned());
    }
    Ok(format!("MODIFY {name} {type_}{rest}"))
}

pub(super) fn cannot_widen(column: &Column, why: &str) -> Error {
    Error::user(format!("{} cannot be widened, since {why}; alter it yourself", column.name))
}
