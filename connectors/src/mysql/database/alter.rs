//! Adds or widens one column of a table that was made for another system's.

use drover_common::{Error, Result};
use drover_connector_api::database::Access;
use drover_connector_api::schema::{Column, DefaultValue, Type};
use drover_connector_api::sql::unquote;

use super::shown::Unquoted;
use super::types::type_sql;
use super::{Shown, connect};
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

/// `MODIFY` takes a whole definition, so all but the type is kept from the old one.
pub async fn widen_column(target: &Access, table: &str, column: &Column) -> Result<String> {
    let (shown, name) = (Shown::read(&mut connect(target).await?, &unquote(table)).await?, quote::name(&column.name));
    let old = shown.columns.iter().find_map(|definition| definition.strip_prefix(&format!("{name} ")));
    let old = old.ok_or_else(|| Error::user(format!("{table} in the target has no column {name}")))?;
    let (old_type, rest) = old.split_once(' ').unwrap_or((old, ""));
    let (new_type, rest) = match (old_type.split('(').next().unwrap_or_default(), &column.type_) {
        ("longtext" | "longblob" | "json" | "enum", _) | ("varbinary", Type::Bytes) => (old_type.to_owned(), rest),
        ("varbinary", _) => {
            return Err(Error::user(format!(
                "{name} of {table} is kept as bytes in the target, and cannot be widened there"
            )));
        }
        // One that an index may hold stays a `varchar`.
        (_, type_) => (type_sql(type_, matches!(type_, Type::Text(Some(_)))), rest.trim_start_matches("unsigned")),
    };
    let null = if column.is_nullable { "NULL" } else { "NOT NULL" };
    let rest = Unquoted::new("NOT NULL").replace(rest, |_| null.to_owned());
    Ok(format!("ALTER TABLE {table} MODIFY COLUMN {name} {new_type} {rest}"))
}
