//! Writes a neutral schema as ClickHouse's DDL, in types that change no value.

use drover_common::{Error, Result};
use drover_connector_api::convert::decimal_type;
use drover_connector_api::schema::{Column, DefaultValue, TableSchema, Type};

use crate::clickhouse::definition::{DELETED, VERSION};
use crate::clickhouse::types::{self, BYTES_MARK};
use crate::clickhouse::{DIALECT, quote};

/// What follows the name in a `CREATE TABLE`.
pub fn definition(table: &TableSchema) -> String {
    let mut columns: Vec<String> = table.columns.iter().map(|column| column_sql(column, table.dialect)).collect();
    let (mut engine, mut key) = ("MergeTree".to_owned(), table.key.clone());
    if table.merges_rows {
        // The clock makes a later insert win, whoever makes it. `*` leaves both columns out.
        columns.push(format!("{VERSION} UInt64 MATERIALIZED toUnixTimestamp64Micro(now64(6)) CODEC(Delta, LZ4)"));
        columns.push(format!("{DELETED} UInt8 MATERIALIZED 0"));
        engine = format!("ReplacingMergeTree({VERSION}, {DELETED})");
        if let Some(index) = table.indexes.iter().find(|index| index.is_unique) {
            key = index.parts.iter().map(|part| part.column.clone()).collect();
        }
    }
    let mut sql = format!("({}) ENGINE = {engine} ORDER BY ({})", columns.join(", "), quote::names(&key));
    if key.iter().any(|part| table.column(part).is_some_and(|column| column.is_nullable)) {
        sql += " SETTINGS allow_nullable_key = 1";
    }
    if !table.comment.is_empty() {
        sql += &format!(" COMMENT {}", quote::text(&table.comment));
    }
    sql
}

/// `table` is SQL, and `dialect` that of the column's declared type.
pub fn add_column(table: &str, column: &Column, dialect: &str) -> Result<String> {
    if matches!(column.default, Some(DefaultValue::CurrentTimestamp | DefaultValue::CurrentDate)) {
        return Err(Error::user(
            "its default is the clock, and ClickHouse would give the old rows another time than the source did; copy \
             the tables again",
        ));
    }
    Ok(format!("ALTER TABLE {table} ADD COLUMN IF NOT EXISTS {}", column_sql(column, dialect)))
}

fn column_sql(column: &Column, dialect: &str) -> String {
    let type_ = type_sql(column, dialect);
    let mut sql = format!("{} {type_}", quote::name(&column.name));
    if let Some(default) = column.default.as_ref().and_then(|default| default_sql(default, &column.type_, &type_)) {
        sql += &format!(" DEFAULT {default}");
    }
    let is_bytes = column.type_ == Type::Bytes || column.type_ == Type::List(Box::new(Type::Bytes));
    let mark = if is_bytes && !(column.is_nullable && column.type_ != Type::Bytes) { BYTES_MARK } else { "" };
    let comment = format!("{} {mark}", column.comment.replace(BYTES_MARK, ""));
    if !comment.trim().is_empty() {
        sql += &format!(" COMMENT {}", quote::text(comment.trim()));
    }
    sql
}

pub fn type_sql(column: &Column, dialect: &str) -> String {
    let own = (dialect == DIALECT && !column.declared.is_empty()).then(|| types::Type::parse(&column.declared));
    let name = match own.filter(|own| !own.has(|part| matches!(part, types::Type::Other(_)))) {
        Some(own) if !own.may_be_made_nullable() => return column.declared.clone(),
        Some(_) => column.declared.clone(),
        // An array cannot be NULL, so a list that may be is kept as its text.
        None if column.is_nullable && matches!(column.type_, Type::List(_)) => "String".to_owned(),
        None => type_name(&column.type_),
    };
    if column.is_nullable { format!("Nullable({name})") } else { name }
}

fn type_name(type_: &Type) -> String {
    let name = match type_ {
        Type::Boolean => "Bool",
        Type::Int8 => "Int8",
        Type::Int16 => "Int16",
        Type::Int32 => "Int32",
        Type::Int64 => "Int64",
        Type::UInt64 => "UInt64",
        Type::Float32 => "Float32",
        Type::Float64 => "Float64",
        Type::Date => "Date32",
        Type::Uuid => "UUID",
        &Type::Decimal(Some((precision, scale))) if decimal_type(precision, scale.cast_signed()).is_some() => {
            return format!("Decimal({precision}, {scale})");
        }
        // A wall clock's time needs a zone that skips no hour.
        Type::Timestamp(digits) | Type::Instant(digits) => {
            return format!("DateTime64({}, 'UTC')", digits.unwrap_or(6));
        }
        Type::List(item) if !matches!(**item, Type::List(_)) => return format!("Array(Nullable({}))", type_name(item)),
        Type::Decimal(_) | Type::Text(_) | Type::Bytes | Type::Time(_) | Type::Duration(_) => "String",
        Type::Json | Type::List(_) | Type::Other => "String",
    };
    name.to_owned()
}

fn default_sql(default: &DefaultValue, type_: &Type, type_sql: &str) -> Option<String> {
    Some(match (default, type_) {
        (_, Type::List(_)) if type_sql.starts_with("Array") => return None,
        (DefaultValue::Boolean(flag), _) => u8::from(*flag).to_string(),
        (DefaultValue::Bytes(bytes), _) => quote::bytes(bytes),
        (DefaultValue::CurrentTimestamp, _) => "now64(6)".to_owned(),
        (DefaultValue::CurrentDate, _) => "today()".to_owned(),
        (DefaultValue::Text(text), Type::Instant(_)) => {
            format!("parseDateTime64BestEffort({}, 6, 'UTC')", quote::text(text))
        }
        (DefaultValue::Text(text), _) => format!("CAST({} AS {type_sql})", quote::text(text)),
    })
}
