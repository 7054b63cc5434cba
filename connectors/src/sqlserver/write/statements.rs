//! The SQL that takes rows from a temporary table into the target, for all that a plain bulk load cannot do.
//!
//! The driver declares some types wrongly when it starts a bulk load, and names no collation. So such a column is
//! loaded as a type that it declares rightly and that holds the same values.

use drover_connector_api::sql::respelled_key;

use super::destination::Destination;
use crate::sqlserver::dictionary::ColumnDefinition;
use crate::sqlserver::quote;
use crate::sqlserver::types::{FINEST, SqlType};

pub const STAGE: &str = "#drover_rows";
/// The temporary table's first column.
pub const ROW_NUMBER: &str = "[number]";
/// The driver declares an `nvarchar` by its bytes, which must be a valid length too.
const LONGEST_DIRECT_NVARCHAR: u32 = 2000;

pub struct Server {
    pub database_collation: String,
    /// It takes the bytes after a short decimal for more of its digits.
    pub is_babelfish: bool,
}

/// Whether the driver can load the column as it is.
pub fn is_direct(column: &ColumnDefinition, server: &Server) -> bool {
    use SqlType::*;
    let is_legacy = !column.declared.contains('(');
    match column.type_ {
        Bit | TinyInt | SmallInt | Int | BigInt | Real | Float | Money | SmallMoney => true,
        Date | DateTime | DateTime2(_) | Uuid => true,
        // It takes 0.5 for a number of two digits.
        Decimal(size) => !server.is_babelfish && size.is_some_and(|(precision, scale)| precision > scale),
        Time(digits) | DateTimeOffset(digits) => digits == FINEST,
        Text { .. } | Binary { .. } if is_legacy => false,
        Text { is_unicode: true, is_fixed, length } => {
            !is_fixed && length.is_none_or(|length| length <= LONGEST_DIRECT_NVARCHAR)
        }
        Text { .. } => column.collation == server.database_collation,
        Binary { .. } => true,
        SmallDateTime | RowVersion | Xml | Variant | Clr => false,
    }
}

pub fn stage_column(place: usize) -> String {
    format!("[c{place}]")
}

pub fn create_stage(destination: &Destination) -> String {
    let definition = |(place, column): (usize, &ColumnDefinition)| {
        use SqlType::*;
        let type_ = match column.type_ {
            Decimal(_) | Money | SmallMoney => "nvarchar(50)",
            Time(_) => "time(7)",
            SmallDateTime => "datetime",
            DateTimeOffset(_) => "datetimeoffset(7)",
            Text { .. } | Xml => "nvarchar(max)",
            Binary { .. } | Clr => "varbinary(max)",
            _ => &column.declared,
        };
        format!("{} {type_} NULL", stage_column(place))
    };
    format!("CREATE TABLE {STAGE} ({ROW_NUMBER} int NOT NULL, {})", join(destination.columns().map(definition), ", "))
}

/// Its parameter is a value that a bulk load cannot carry.
pub fn set_long_value(place: usize, row_number: usize) -> String {
    format!("UPDATE {STAGE} SET {} = @P1 WHERE {ROW_NUMBER} = {row_number}", stage_column(place))
}

/// Queries that count the staged rows which would end the transaction or lose another row, each with what is wrong with them.
pub fn guards(destination: &Destination) -> Vec<(String, String)> {
    let mut guards = Vec::new();
    for (place, column) in destination.columns().filter(|(_, column)| column.type_ == SqlType::Xml) {
        let text = stage_column(place);
        let sql = format!("SELECT COUNT(*) FROM {STAGE} WHERE {text} IS NOT NULL AND TRY_CONVERT(xml, {text}) IS NULL");
        guards.push((sql, format!("the value for {} is not XML that the server takes", column.name)));
    }
    if !destination.key.is_empty() {
        let key = join(destination.key.iter().map(|place| key_value(destination, *place)), ", ");
        let repeated = format!("SELECT 1 AS one FROM {STAGE} AS s GROUP BY {key} HAVING COUNT(*) > 1");
        guards.push((format!("SELECT COUNT(*) FROM ({repeated}) AS repeated"), "its key is repeated".to_owned()));
    }
    // Even a collation that heeds all else takes `a` and `a ` for one key, and 0x01 is 0x0100. One row would take the
    // other's place.
    for (place, column) in destination.columns().filter(|(place, _)| destination.key.contains(place)) {
        let (own, new) = (quote::name(&column.name), stage_column(place));
        let padded =
            |padding: &str| format!("its {} differs from another row's only by {padding} at its end", column.name);
        let (differs, problem) = match column.type_ {
            SqlType::Text { is_fixed: false, .. } if column.collation.contains("_BIN") => {
                (format!("LEN(t.{own} + N'.') <> LEN(s.{new} + N'.')"), padded("spaces"))
            }
            SqlType::Text { is_fixed, .. } if destination.exact_texts.contains(&column.name) => {
                let lengths =
                    if is_fixed { String::new() } else { format!(" OR LEN(t.{own} + N'.') <> LEN(s.{new} + N'.')") };
                let differs =
                    format!("CAST(t.{own} AS nvarchar(max)) COLLATE Latin1_General_100_BIN2 <> s.{new}{lengths}");
                (differs, respelled_key(&column.name))
            }
            SqlType::Binary { is_fixed: false, .. } => {
                (format!("DATALENGTH(t.{own}) <> DATALENGTH(s.{new})"), padded("zeros"))
            }
            _ => continue,
        };
        let (table, same_key) = (&destination.table, same_key(destination));
        let sql = format!("SELECT COUNT(*) FROM {STAGE} AS s JOIN {table} AS t ON {same_key} WHERE {differs}");
        guards.push((sql, problem));
    }
    guards
}

/// A batch whose last result is the number of rows that the target has taken.
pub fn apply_stage(destination: &Destination) -> String {
    let table = &destination.table;
    let name = |place: usize| quote::name(&destination.listed[place].name);
    let names = join(destination.written.iter().copied().map(name), ", ");
    let values = join(destination.written.iter().map(|place| value(destination, *place)), ", ");
    let statement = if destination.key.is_empty() {
        format!(
            "INSERT INTO {table} ({names}) SELECT {values} FROM {STAGE} AS s ORDER BY s.{ROW_NUMBER}; SELECT @@ROWCOUNT"
        )
    } else {
        // A key's text may be equal to the target's and yet differ from it, as in its case.
        let changes = |(place, column): &(usize, &ColumnDefinition)| {
            !destination.key.contains(place) || matches!(column.type_, SqlType::Text { .. })
        };
        let set = |(place, _): (usize, &ColumnDefinition)| format!("{} = {}", name(place), value(destination, place));
        let (update, count) = match join(destination.columns().filter(changes).map(set), ", ").as_str() {
            "" => (String::new(), format!("COUNT(*) FROM {STAGE}")),
            sets => (format!(" WHEN MATCHED THEN UPDATE SET {sets}"), "@@ROWCOUNT".to_owned()),
        };
        format!(
            "MERGE INTO {table} WITH (HOLDLOCK) AS t USING {STAGE} AS s ON {}{update} \
             WHEN NOT MATCHED THEN INSERT ({names}) VALUES ({values}); SELECT {count}",
            same_key(destination)
        )
    };
    match destination.sets_identity() {
        true => format!("SET IDENTITY_INSERT {table} ON; {statement}; SET IDENTITY_INSERT {table} OFF"),
        false => statement,
    }
}

/// Of a target's row `t` and a staged row `s`.
fn same_key(destination: &Destination) -> String {
    let equal = |place: &usize| {
        format!("t.{} = {}", quote::name(&destination.listed[*place].name), key_value(destination, *place))
    };
    join(destination.key.iter().map(equal), " AND ")
}

/// The server converts text and bytes as it stores them, and then fails where a cast would cut them.
fn value(destination: &Destination, place: usize) -> String {
    let (column, staged) = (&destination.listed[place], format!("s.{}", stage_column(place)));
    match column.type_ {
        SqlType::Decimal(_) | SqlType::Money | SqlType::SmallMoney | SqlType::Clr => {
            format!("CAST({staged} AS {})", column.declared)
        }
        // Style 1 keeps white space.
        SqlType::Xml => format!("CONVERT(xml, {staged}, 1)"),
        _ => staged,
    }
}

/// In the column's own type and collation, so that it is compared as the column's index compares.
fn key_value(destination: &Destination, place: usize) -> String {
    let (column, value) = (&destination.listed[place], value(destination, place));
    match column.type_ {
        SqlType::Text { .. } => {
            format!("CAST({value} COLLATE {0} AS {1}) COLLATE {0}", column.collation, column.declared)
        }
        _ => format!("CAST({value} AS {})", column.declared),
    }
}

fn join(items: impl Iterator<Item = String>, separator: &str) -> String {
    items.collect::<Vec<_>>().join(separator)
}
