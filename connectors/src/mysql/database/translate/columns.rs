//! The definitions of a table's columns.

use drover_connector_api::migration::Losses;
use drover_connector_api::schema::{Column, DefaultValue, TableSchema, Type};

use super::formulas::Formulas;
use super::layout::{Field, Layout, Stored, can_be_enum};
use super::names::is_in_catalog;
use super::{Server, spelling};
use crate::mysql::database::collation;
use crate::mysql::database::target::Flavor;
use crate::mysql::quote;

const LONGEST_COMMENT: usize = 1024;

/// A table can have only one. The start of its key is preferred.
pub fn counter(table: &TableSchema) -> Option<&Column> {
    let counted = table.columns.iter().filter(|column| column.counter.is_some());
    let able = counted.filter(|column| column.type_.is_integer() && !column.is_nullable);
    able.min_by_key(|column| table.key.first() != Some(&column.name))
}

/// Also returns the columns that the server generates.
pub fn definitions(
    layout: &Layout,
    server: &Server,
    formulas: &Formulas,
    losses: &mut Losses,
) -> (Vec<String>, Vec<String>) {
    let mut generated = Vec::new();
    let counter = counter(layout.table).map(|column| &column.name);
    let define = |field: &Field| {
        let column = field.column;
        let generation = column.is_generated.then(|| formulas.generation(column, losses)).flatten();
        let computed_default = formulas.default(column, losses);
        let mut lose = |what| losses.add(what, &layout.table.name, &column.name);
        let mut sql = format!("{} {}", quote::name(&column.name), type_sql(field, server));
        if column.ignores_trailing_spaces {
            sql += &format!(" COLLATE {}", collation::PADDING);
        }
        match generation {
            Some(expression) => {
                generated.push(column.name.clone());
                sql += &format!(" GENERATED ALWAYS AS ({expression}) STORED");
                match (column.is_nullable, server.flavor) {
                    (false, Flavor::MariaDb) => lose("NOT NULL of generated columns"),
                    (false, _) => sql += " NOT NULL",
                    (true, _) => {}
                }
            }
            None => sql += if column.is_nullable { " NULL" } else { " NOT NULL" },
        }
        match (column.counter, &column.default) {
            _ if counter == Some(&column.name) => sql += " AUTO_INCREMENT",
            (Some(_), _) => lose("counters beside a table's first, and those that may be NULL"),
            (None, Some(default)) => match default_sql(default, field, server.flavor) {
                Some(default) => sql += &format!(" DEFAULT {default}"),
                None => lose("defaults"),
            },
            (None, None) => sql.extend(computed_default.map(|default| format!(" DEFAULT {default}"))),
        }
        if matches!(column.type_, Type::Decimal(_)) && !matches!(field.stored, Stored::Fixed(..)) {
            lose("numbers of any size, which are copied as text");
        }
        if !column.labels.is_empty() && !can_be_enum(column) {
            lose("lists of allowed values");
        }
        sql + &comment(&column.comment, LONGEST_COMMENT, lose)
    };
    (layout.fields.iter().map(define).collect(), generated)
}

fn type_sql(field: &Field, server: &Server) -> String {
    match &field.stored {
        Stored::Fixed(sql, _) => sql.clone(),
        Stored::Bounded(length) if field.is_binary() => format!("varbinary({length})"),
        Stored::Bounded(length) => format!("varchar({length})"),
        Stored::Unbounded if field.is_binary() => "longblob".to_owned(),
        // MariaDB's JSON is text, with a check that refuses deep documents.
        Stored::Json if server.flavor != Flavor::MariaDb => "json".to_owned(),
        Stored::Unbounded | Stored::Json => "longtext".to_owned(),
    }
}

/// `None` if the column cannot have it.
fn default_sql(default: &DefaultValue, field: &Field, flavor: Flavor) -> Option<String> {
    let expression = |sql: String| (flavor != Flavor::Mysql5).then(|| format!("({sql})"));
    let is_large = matches!(field.stored, Stored::Unbounded | Stored::Json);
    let fits = |length: usize| !matches!(field.stored, Stored::Bounded(most) if length > most as usize);
    match (default, &field.column.type_) {
        (DefaultValue::Boolean(value), _) => Some(u8::from(*value).to_string()),
        (DefaultValue::Text(text), _) if is_large => expression(spelling::text(text)),
        (DefaultValue::Text(text), _) => fits(text.chars().count()).then(|| literal(text)),
        (DefaultValue::Bytes(bytes), _) if is_large => expression(format!("X'{}'", hex::encode(bytes))),
        (DefaultValue::Bytes(bytes), _) => fits(bytes.len()).then(|| format!("X'{}'", hex::encode(bytes))),
        (DefaultValue::CurrentTimestamp, Type::Timestamp(digits)) => {
            Some(format!("CURRENT_TIMESTAMP({})", digits.unwrap_or(6)))
        }
        (DefaultValue::CurrentTimestamp, Type::Instant(digits)) => {
            expression(format!("UTC_TIMESTAMP({})", digits.unwrap_or(6)))
        }
        (_, Type::Date | Type::Timestamp(_)) => expression("CURRENT_DATE".to_owned()),
        _ => None,
    }
}

/// The clause, with as much of the comment as the catalog can keep.
pub fn comment(text: &str, longest: usize, mut lose: impl FnMut(&'static str)) -> String {
    let kept: String = text.chars().filter(|letter| is_in_catalog(*letter)).take(longest).collect();
    if kept != text {
        lose("the ends of long comments, and the emoji in comments");
    }
    if kept.is_empty() { kept } else { format!(" COMMENT {}", literal(&kept)) }
}

/// For where DDL takes only plain quotes. Scripts run under an `sql_mode` in which a backslash escapes.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', "''").replace('\0', r"\0"))
}
