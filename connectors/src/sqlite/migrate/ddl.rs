//! Writes a neutral schema as SQLite's DDL, in types that change no value.

use drover_common::{Error, Result};
use drover_connector_api::schema::{Column, DefaultValue, Index, IndexPart, TableSchema, Type};

use crate::sqlite::catalog::Definition;
use crate::sqlite::declared::DECIMAL_TEXT;
use crate::sqlite::{DIALECT, quote};

/// The list of a `CREATE TABLE`: its columns, its key and its foreign keys.
pub fn definitions(table: &TableSchema) -> Vec<String> {
    let mut definitions: Vec<String> = table.columns.iter().map(|column| column_definition(table, column)).collect();
    if !table.key.is_empty() && counter(table).is_none() {
        let kind = if table.has_primary_key() { "PRIMARY KEY" } else { "UNIQUE" };
        definitions.push(format!("{kind} ({})", quote::names(&table.key)));
    }
    for key in &table.foreign_keys {
        let (columns, parent_columns) = (quote::names(&key.columns), quote::names(&key.parent_columns));
        let parent = quote::name(&key.parent);
        definitions.push(format!("FOREIGN KEY ({columns}) REFERENCES {parent} ({parent_columns}){}", key.rules));
    }
    definitions
}

/// The column that SQLite can number: a whole primary key of integers.
pub fn counter(table: &TableSchema) -> Option<&Column> {
    let [key] = &table.key[..] else { return None };
    table.column(key).filter(|column| column.counter.is_some() && type_name(&column.type_) == "INTEGER")
}

pub fn index_parts(index: &Index) -> String {
    let part = |part: &IndexPart| quote::name(&part.column) + if part.is_descending { " DESC" } else { "" };
    index.parts.iter().map(part).collect::<Vec<_>>().join(", ")
}

impl Definition {
    /// The statements that add another system's column to it. SQLite cannot change a column, but most are wide enough.
    pub fn alter_column(&self, column: &Column, is_new: bool) -> Result<Vec<String>> {
        if is_new {
            let definition = column_definition(&TableSchema::default(), column);
            return Ok(vec![format!("ALTER TABLE {} ADD COLUMN {definition}", quote::name(&self.name))]);
        }
        let without_precision = |name: &str| name.split(['(', ',']).step_by(2).collect::<String>();
        let is_wide_enough = self.column(&column.name).is_some_and(|old| {
            without_precision(&old.declared) == without_precision(&type_name(&column.type_))
                && !(old.is_not_null && column.is_nullable)
        });
        match is_wide_enough {
            true => Ok(Vec::new()),
            false => Err(Error::user(format!(
                "the source has widened {}.{}, and SQLite cannot change a column; copy the tables again: use --release, and then --overwrite",
                self.name, column.name
            ))),
        }
    }
}

fn column_definition(table: &TableSchema, column: &Column) -> String {
    let type_ = if table.dialect == DIALECT { column.declared.clone() } else { type_name(&column.type_) };
    let mut words = vec![quote::name(&column.name), type_];
    if counter(table).is_some_and(|counter| counter.name == column.name) {
        words.push("PRIMARY KEY AUTOINCREMENT".to_owned());
    }
    if !column.is_nullable {
        words.push("NOT NULL".to_owned());
    }
    words.extend(column.default.as_ref().map(|default| format!("DEFAULT {}", default_sql(default))));
    words.retain(|word| !word.is_empty());
    words.join(" ")
}

fn type_name(type_: &Type) -> String {
    let name = match type_ {
        Type::Boolean => "BOOLEAN",
        Type::Int8 | Type::Int16 | Type::Int32 | Type::Int64 => "INTEGER",
        Type::UInt64 => return format!("{DECIMAL_TEXT}(20,0)"),
        Type::Decimal(Some((precision, scale))) => return format!("{DECIMAL_TEXT}({precision},{scale})"),
        Type::Decimal(None) => DECIMAL_TEXT,
        Type::Float32 | Type::Float64 => "REAL",
        Type::Bytes => "BLOB",
        Type::Date => "DATE",
        Type::Time(_) => "TIME",
        Type::Timestamp(_) => "DATETIME",
        Type::Instant(_) => "TIMESTAMPTZ",
        Type::Text(_) | Type::Duration(_) | Type::Json | Type::Uuid | Type::List(_) | Type::Other => "TEXT",
    };
    name.to_owned()
}

/// A column's affinity makes a number of a text.
fn default_sql(default: &DefaultValue) -> String {
    match default {
        DefaultValue::Boolean(flag) => u8::from(*flag).to_string(),
        DefaultValue::Text(text) if text.contains('\0') => format!("({})", quote::text(text)),
        DefaultValue::Text(text) => quote::text(text),
        DefaultValue::Bytes(bytes) => quote::bytes(bytes),
        DefaultValue::CurrentTimestamp => "CURRENT_TIMESTAMP".to_owned(),
        DefaultValue::CurrentDate => "CURRENT_DATE".to_owned(),
    }
}
