//! What MySQL and MariaDB tell of a table, and how they sum its rows.

use arrow::datatypes::Field;
use async_trait::async_trait;
use drover_common::Result;
use drover_connector_api::database::{Catalog, Checksum, Habits, Probe, TypedName, read_columns};
use drover_connector_api::schema::{TableSchema, Type};
use drover_connector_api::sql::{Size, name_parts, unquote};

use super::database::types::{DIALECT, neutral_type};
use super::{Mysql, quote};

#[async_trait]
impl Catalog for Mysql {
    fn dialect(&self) -> &'static str {
        DIALECT
    }

    async fn describe(&self, probe: &mut Probe<'_>, table: &str) -> Result<TableSchema> {
        let mut parts = name_parts(table).unwrap_or_default();
        let (Some(name), schema) = (parts.pop(), parts.pop()) else { return Ok(TableSchema::default()) };
        let read = read_columns(probe, columns_query(schema, name), neutral_type).await?;
        Ok(TableSchema { name: unquote(name), dialect: DIALECT, ..read })
    }

    /// A result's description lacks the labels of an `ENUM`, among much else.
    fn declared_type<'a>(&self, _: &'a Field) -> Option<&'a str> {
        None
    }

    /// MariaDB has an order of its own for UUIDs, and the constants of instants are in each session's zone.
    fn has_usual_order(&self, type_: &Type) -> bool {
        !matches!(type_, Type::Uuid | Type::Instant(_) | Type::Text(_) | Type::Json | Type::Other)
    }

    /// An `ENUM` is sorted in one order and compared in another. Other character sets lack an exact constant.
    async fn collation(&self, probe: &mut Probe<'_>, table: &str, column: &str) -> Result<Option<String>> {
        let mut parts = name_parts(table).unwrap_or_default();
        let (Some(name), schema) = (parts.pop(), parts.pop()) else { return Ok(None) };
        let sql = format!(
            "SELECT CAST(CONCAT(COLLATION_NAME, ' ', DATA_TYPE, ' ', VERSION() LIKE '%MariaDB%') AS CHAR) \
             FROM information_schema.COLUMNS WHERE {} AND COLUMN_NAME = {} AND DATA_TYPE IN ('char', 'varchar') \
               AND (CHARACTER_SET_NAME LIKE 'utf8%' OR CHARACTER_SET_NAME IN ('ascii', 'latin1'))",
            of_table(schema, name),
            quote::text(column)
        );
        probe.value(sql).await
    }

    fn bytes_of_text(&self, column: &str) -> String {
        format!("CAST(CAST({column} AS CHAR CHARACTER SET utf8mb4) AS BINARY)")
    }

    fn bytes_literal(&self, bytes: &[u8]) -> String {
        format!("X'{}'", hex::encode(bytes))
    }

    fn compares_rows_by_index(&self) -> bool {
        false
    }

    async fn checksum(&self, _: &mut Probe<'_>) -> Result<Option<Checksum>> {
        Ok(Some(Checksum { name: "mysql", sums }))
    }

    async fn habits(&self, probe: &mut Probe<'_>) -> Result<Habits> {
        // Only a MariaDB that is too old to have `TIME_ROUND_FRACTIONAL`.
        let cuts_times = probe.whether("VERSION() LIKE '%MariaDB%' /*M!100401 AND FALSE */").await?;
        let version = probe.value("SELECT CAST(VERSION() AS CHAR)".to_owned()).await?.unwrap_or_default();
        let (is_mariadb, keeps_point_zero) = (version.contains("MariaDB"), !version.starts_with("5."));
        Ok(Habits { cuts_times, parses_json: !is_mariadb, keeps_point_zero, ..Habits::default() })
    }
}

/// Picks a table's rows from `information_schema`, by the parts of its name as a job writes them.
/// A table's size by its statistics. They lag behind a table that has just been filled, so rows have a least size.
pub fn estimated_size(rows: u64, bytes: u64) -> Size {
    const LEAST_ROW_BYTES: u64 = 64;
    Size { rows, bytes: bytes.max(rows.saturating_mul(LEAST_ROW_BYTES)) }
}

fn of_table(schema: Option<&str>, name: &str) -> String {
    let text = |part| quote::text(&unquote(part));
    let schema = schema.map_or("DATABASE()".to_owned(), text);
    format!("TABLE_SCHEMA = {schema} AND TABLE_NAME = {}", text(name))
}

fn columns_query(schema: Option<&str>, name: &str) -> String {
    let of_table = of_table(schema, name);
    format!(
        "SELECT CAST(COLUMN_NAME AS CHAR), CAST(COLUMN_TYPE AS CHAR), IS_NULLABLE = 'YES', \
           EXTRA REGEXP 'VIRTUAL|STORED|PERSISTENT', EXTRA LIKE '%INVISIBLE%', \
           (SELECT SEQ_IN_INDEX FROM information_schema.STATISTICS s \
            WHERE {of_table} AND INDEX_NAME = 'PRIMARY' AND s.COLUMN_NAME = c.COLUMN_NAME) \
         FROM information_schema.COLUMNS c WHERE {of_table} ORDER BY ORDINAL_POSITION"
    )
}

/// SHA-2 is the only hash that every release has.
fn sums(columns: &[TypedName]) -> String {
    let value = |(name, type_name): &TypedName| {
        exact_text(&quote::name(name), type_name.split(['(', ' ']).next().unwrap_or_default())
    };
    let values = columns.iter().map(value).collect::<Vec<_>>().join(", ");
    format!("COUNT(*), SUM(CAST(CONV(LEFT(SHA2(CONCAT_WS(',', {values}), 256), 15), 16, 10) AS UNSIGNED))")
}

/// Short, exact, and never taken for a separator or for NULL's mark.
fn exact_text(name: &str, base: &str) -> String {
    let text = match base {
        // Printed as it is, it has six digits.
        "float" => format!("{name} + 0e0"),
        "bit" => format!("{name} + 0"),
        "timestamp" => format!("UNIX_TIMESTAMP({name})"),
        "double" | "decimal" | "date" | "time" | "datetime" | "year" => name.to_owned(),
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => name.to_owned(),
        "char" | "varchar" => format!("CONCAT(LENGTH({name}), ':', CAST({name} AS BINARY))"),
        _ => format!("SHA2({name}, 256)"),
    };
    // Converting text would turn what Unicode lacks into `?`. So its bytes count, with the name of their character
    // set, which is `utf8` for both utf8mb3 and utf8mb4.
    match base.ends_with("text") || ["char", "varchar", "enum", "set"].contains(&base) {
        true => format!("IFNULL({text}, 'N'), CAST(SUBSTRING_INDEX(CHARSET({name}), 'mb', 1) AS BINARY)"),
        false => format!("IFNULL({text}, 'N')"),
    }
}
