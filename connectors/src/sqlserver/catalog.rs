//! What verifying needs to know of SQL Server.

use arrow::datatypes::Field;
use async_trait::async_trait;
use drover_common::Result;
use drover_connector_api::database::{Catalog, Checksum, Habits, Probe};
use drover_connector_api::schema::{TableSchema, Type};

use super::dictionary::Definition;
use super::types::SqlType;
use super::{DIALECT, SqlServer, quote};

#[async_trait]
impl Catalog for SqlServer {
    fn dialect(&self) -> &'static str {
        DIALECT
    }

    async fn describe(&self, probe: &mut Probe<'_>, table: &str) -> Result<TableSchema> {
        Ok(Definition::read(probe, table).await?.map(|table| table.table_schema()).unwrap_or_default())
    }

    fn declared_type<'a>(&self, _: &'a Field) -> Option<&'a str> {
        None
    }

    /// UUIDs are ordered from their last bytes, and a `datetime` cannot be compared with a text of six decimals.
    fn has_usual_order(&self, type_: &Type) -> bool {
        type_.is_integer() || matches!(type_, Type::Decimal(Some(_)) | Type::Date)
    }

    /// Beside a Unicode constant, a `varchar` may be compared by other rules than its own.
    async fn collation(&self, probe: &mut Probe<'_>, table: &str, column: &str) -> Result<Option<String>> {
        let table = Definition::read(probe, table).await?;
        let column = table.as_ref().and_then(|table| table.column(column));
        let unicode = column.filter(|column| matches!(column.type_, SqlType::Text { is_unicode: true, .. }));
        Ok(unicode.map(|column| format!("{DIALECT} {}", column.collation)))
    }

    fn bytes_of_text(&self, column: &str) -> String {
        format!("CAST(CAST({column} COLLATE Latin1_General_100_BIN2_UTF8 AS varchar(max)) AS varbinary(max))")
    }

    /// Servers before 2019 have no UTF-8, and a UUID's text is in capitals.
    fn has_bytes_of_text(&self) -> bool {
        false
    }

    fn bytes_literal(&self, bytes: &[u8]) -> String {
        quote::bytes(bytes)
    }

    fn compares_rows_by_index(&self) -> bool {
        false
    }

    /// The server's own checksums pass over some types, and often give different rows one sum.
    async fn checksum(&self, _: &mut Probe<'_>) -> Result<Option<Checksum>> {
        Ok(None)
    }

    async fn habits(&self, _: &mut Probe<'_>) -> Result<Habits> {
        Ok(Habits::default())
    }
}
