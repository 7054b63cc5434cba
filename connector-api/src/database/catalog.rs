//! What a database tells of its tables, and how it holds their values.

use arrow::datatypes::Field;
use async_trait::async_trait;
use drover_common::Result;

use super::Probe;
use super::tables::cells;
use crate::schema::{Column, TableSchema, Type};

/// A database that has this also takes what [`crate::sql::Syntax::first_rows`] writes, and `FROM (query) AS name`.
#[async_trait]
pub trait Catalog: Send + Sync {
    /// See [`TableSchema::dialect`].
    fn dialect(&self) -> &'static str;

    /// A table's columns and key. `table` is a name as a job writes it. It has no columns if there is no such table.
    async fn describe(&self, probe: &mut Probe<'_>, table: &str) -> Result<TableSchema>;

    /// SQL for the type of a column of a query's result, if its reader's words for that are SQL.
    fn declared_type<'a>(&self, field: &'a Field) -> Option<&'a str>;

    /// Whether it puts values of this type in the order in which other systems do.
    fn has_usual_order(&self, type_: &Type) -> bool;

    /// A name for the order of a column's text: two columns with the same one are ordered alike. `None` if that
    /// cannot be told.
    async fn collation(&self, probe: &mut Probe<'_>, table: &str, column: &str) -> Result<Option<String>>;

    /// SQL for a quoted column's text as UTF-8 bytes, which every system puts in one order.
    fn bytes_of_text(&self, column: &str) -> String;

    /// Without that, a table whose key is text is cut into ranges only where both ends put it in one order.
    fn has_bytes_of_text(&self) -> bool {
        true
    }

    fn bytes_literal(&self, bytes: &[u8]) -> String;

    /// Whether an index serves `(a, b) < (1, 2)`. Otherwise one serves the same written with `OR`.
    fn compares_rows_by_index(&self) -> bool;

    /// `None` if the server cannot sum its rows.
    async fn checksum(&self, probe: &mut Probe<'_>) -> Result<Option<Checksum>>;

    async fn habits(&self, probe: &mut Probe<'_>) -> Result<Habits>;
}

/// Makes a table's columns and key from a query that gives, for each column: its name, its declared type, then 1 or 0 for
/// whether it is nullable, generated and invisible, and last its place in the key or NULL.
pub async fn read_columns(probe: &mut Probe<'_>, sql: String, neutral_type: fn(&str) -> Type) -> Result<TableSchema> {
    let (mut columns, mut key) = (Vec::new(), Vec::new());
    for row in probe.rows(sql).await? {
        let [name, declared, is_nullable, is_generated, is_invisible, place_in_key] = cells(&row);
        key.extend(place_in_key.parse().map(|place: u32| (place, name.clone())));
        columns.push(Column {
            name,
            type_: neutral_type(&declared),
            declared,
            is_nullable: is_nullable == "1",
            is_generated: is_generated == "1",
            is_invisible: is_invisible == "1",
            ..Column::default()
        });
    }
    key.sort_unstable();
    Ok(TableSchema { columns, key: key.into_iter().map(|(_, name)| name).collect(), ..TableSchema::default() })
}

/// A column's name, and that of its type.
pub type TypedName<'a> = (&'a str, &'a str);

/// A way for a server to count and sum its own rows.
///
/// Equal sums mean equal rows. Unequal ones prove nothing, since the rows are then read and compared.
#[derive(Clone, Copy, Debug)]
pub struct Checksum {
    /// Sums are compared only between servers that give the same name here.
    pub name: &'static str,
    /// The select list that gives the count, and the sum as a whole number.
    pub sums: fn(&[TypedName]) -> String,
}

/// What a server does to the values that it is given.
#[derive(Clone, Copy, Debug, Default)]
pub struct Habits {
    /// It drops the digits of a time that its column lacks, where others round.
    pub cuts_times: bool,
    /// A timestamp before this one, in microseconds since 1970, is rounded down on a tie.
    pub ties_fall_before: Option<i64>,
    /// It has no empty text, but stores NULL for it.
    pub empty_is_null: bool,
    /// A decimal without a declared scale keeps the zeros at its end, and a float the sign of its zero.
    pub keeps_number_forms: bool,
    /// Its type `json` keeps a document's values, and not its text.
    pub parses_json: bool,
    /// It then shows the number 1e2 as 100.0, and not as 100.
    pub keeps_point_zero: bool,
}
