//! Writes a neutral schema as SQL Server's DDL, in types that change no value.

use drover_connector_api::schema::{Column, DefaultValue, Index, IndexPart, TableSchema, Type};

use crate::sqlserver::types::SqlType;
use crate::sqlserver::{DIALECT, quote};

const LONGEST_NVARCHAR: u32 = 4000;
/// What a clustered index holds.
const KEY_BYTES: u32 = 900;
const MOST_DIGITS: u32 = 38;
const LONGEST_NAME: usize = 128;

/// The `CREATE TABLE`, with its primary key.
pub fn create_table(sql: &str, table: &TableSchema) -> String {
    let mut definitions: Vec<String> = table.columns.iter().map(|column| column_definition(table, column)).collect();
    if table.has_primary_key() {
        definitions.push(format!("PRIMARY KEY ({})", quote::names(&table.key)));
    }
    format!("CREATE TABLE {sql} ({})", definitions.join(", "))
}

/// For all its indexes but the primary key.
pub fn create_indexes(sql: &str, table: &TableSchema, only_unique: bool) -> Vec<String> {
    let key = (!table.key.is_empty() && !table.has_primary_key()).then(|| Index::unique(table.key.clone()));
    let statement = |(place, index): (usize, &Index)| {
        let part = |part: &IndexPart| quote::name(&part.column) + if part.is_descending { " DESC" } else { "" };
        let parts = index.parts.iter().map(part).collect::<Vec<_>>().join(", ");
        let is_named = !index.name.is_empty();
        let name =
            quote::name(&shortened(&if is_named { index.name.clone() } else { format!("unique_{}", place + 1) }));
        if !index.is_unique {
            return format!("CREATE INDEX {name} ON {sql} ({parts})");
        }
        let conditions: Vec<String> = nullable_parts(table, index.parts.iter().map(|part| &part.column))
            .map(|name| format!("{} IS NOT NULL", quote::name(name)))
            .collect();
        let keyword = if conditions.is_empty() { "" } else { " WHERE " };
        format!("CREATE UNIQUE INDEX {name} ON {sql} ({parts}){keyword}{}", conditions.join(" AND "))
    };
    key.iter()
        .chain(&table.indexes)
        .filter(|index| index.is_unique || !only_unique)
        .enumerate()
        .map(statement)
        .collect()
}

/// Other systems let any number of rows have NULL in a unique key, which here only a filtered index does.
pub fn nullable_parts<'a>(
    table: &'a TableSchema,
    key: impl Iterator<Item = &'a String>,
) -> impl Iterator<Item = &'a String> {
    key.filter(|name| table.dialect != DIALECT && table.column(name).is_some_and(|column| column.is_nullable))
}

/// Leaves room for a number that tells it from another.
pub fn shortened(name: &str) -> String {
    name.chars().take(LONGEST_NAME - 8).collect()
}

/// The one column that the server can number.
pub fn identity(table: &TableSchema) -> Option<&Column> {
    table.columns.iter().find(|column| column.counter.is_some() && column.type_.is_integer() && !column.is_nullable)
}

pub fn column_definition(table: &TableSchema, column: &Column) -> String {
    let mut sql = format!("{} {}", quote::name(&column.name), type_sql(table, column));
    // The database's own collation most often takes `a` and `A` for one key.
    if is_in_key(table, column)
        && own_type(table, column).is_none()
        && sql.ends_with(')')
        && sql.contains("] nvarchar(")
    {
        sql += match (column.ignores_case, column.ignores_accents) {
            (false, _) => " COLLATE Latin1_General_100_BIN2",
            (true, false) => " COLLATE Latin1_General_100_CI_AS_SC",
            (true, true) => " COLLATE Latin1_General_100_CI_AI_SC",
        };
    }
    let counter = identity(table).filter(|identity| identity.name == column.name).and_then(|column| column.counter);
    sql.extend(counter.map(|next| format!(" IDENTITY({next},1)")));
    sql += if column.is_nullable { " NULL" } else { " NOT NULL" };
    let default = column.default.as_ref().filter(|_| counter.is_none());
    sql.extend(default.map(|default| format!(" DEFAULT {}", default_sql(default, &column.type_))));
    sql
}

fn is_in_key(table: &TableSchema, column: &Column) -> bool {
    table.is_in_any_key(&column.name) || table.foreign_keys.iter().any(|key| key.columns.contains(&column.name))
}

/// The source's own words, if it is SQL Server too and the column can be written.
fn own_type<'a>(table: &TableSchema, column: &'a Column) -> Option<&'a str> {
    match SqlType::parse(&column.declared) {
        _ if table.dialect != DIALECT || column.declared.is_empty() || column.is_retyped => None,
        SqlType::RowVersion => Some("binary(8)"),
        SqlType::Variant | SqlType::Decimal(None) => None,
        _ => Some(&column.declared),
    }
}

pub fn type_sql(table: &TableSchema, column: &Column) -> String {
    if let Some(own) = own_type(table, column) {
        return own.to_owned();
    }
    let is_in_key = is_in_key(table, column);
    let sized = |name: &str, digits: &Option<u32>| format!("{name}({})", digits.unwrap_or(7));
    match &column.type_ {
        Type::Boolean => "bit",
        Type::Int8 | Type::Int16 => "smallint",
        Type::Int32 => "int",
        Type::Int64 => "bigint",
        Type::UInt64 => "decimal(20,0)",
        Type::Decimal(Some((digits @ ..=MOST_DIGITS, scale))) => return format!("decimal({digits},{scale})"),
        Type::Float32 => "real",
        Type::Float64 => "float",
        Type::Bytes if is_in_key => return format!("varbinary({KEY_BYTES})"),
        Type::Bytes => "varbinary(max)",
        Type::Date => "date",
        Type::Time(digits) => return sized("time", digits),
        Type::Timestamp(digits) => return sized("datetime2", digits),
        Type::Instant(digits) => return sized("datetimeoffset", digits),
        Type::Uuid => "uniqueidentifier",
        // A length counts units of UTF-16, of which an emoji takes two.
        Type::Text(Some(length @ 1..)) if *length <= LONGEST_NVARCHAR / 2 => {
            return format!("nvarchar({})", 2 * length);
        }
        _ if is_in_key => return format!("nvarchar({})", KEY_BYTES / 2),
        _ => "nvarchar(max)",
    }
    .to_owned()
}

fn default_sql(default: &DefaultValue, type_: &Type) -> String {
    match (default, type_) {
        (DefaultValue::Boolean(flag), _) => u8::from(*flag).to_string(),
        // With its `T`, a time is read alike in every language. An offset needs its minutes.
        (DefaultValue::Text(text), Type::Timestamp(_) | Type::Instant(_)) => {
            quote::text(&(text.replacen(' ', "T", 1) + if text.ends_with("+00") { ":00" } else { "" }))
        }
        (DefaultValue::Text(text), _) => quote::text(text),
        (DefaultValue::Bytes(bytes), _) => quote::bytes(bytes),
        (DefaultValue::CurrentTimestamp, Type::Instant(_)) => "SYSDATETIMEOFFSET()".to_owned(),
        (DefaultValue::CurrentTimestamp, _) => "SYSDATETIME()".to_owned(),
        (DefaultValue::CurrentDate, _) => "CAST(SYSDATETIME() AS date)".to_owned(),
    }
}
