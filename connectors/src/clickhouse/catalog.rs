//! What verifying and `createTable` ask of a server.

use arrow::datatypes::Field;
use async_trait::async_trait;
use drover_common::Result;
use drover_connector_api::convert::source_type;
use drover_connector_api::database::{Catalog, Checksum, Habits, Probe, TypedName};
use drover_connector_api::schema::{TableSchema, Type};

use super::definition::Definition;
use super::{ClickHouse, DIALECT, quote};

#[async_trait]
impl Catalog for ClickHouse {
    fn dialect(&self) -> &'static str {
        DIALECT
    }

    async fn describe(&self, probe: &mut Probe<'_>, table: &str) -> Result<TableSchema> {
        Ok(Definition::read(probe, table).await?.map(|table| table.schema()).unwrap_or_default())
    }

    fn declared_type<'a>(&self, field: &'a Field) -> Option<&'a str> {
        source_type(field).filter(|name| !name.contains("Nothing"))
    }

    fn has_usual_order(&self, type_: &Type) -> bool {
        type_.is_integer()
    }

    /// An enum or an address is read as text too, but is not sorted as one.
    async fn collation(&self, _: &mut Probe<'_>, _: &str, _: &str) -> Result<Option<String>> {
        Ok(None)
    }

    fn bytes_of_text(&self, column: &str) -> String {
        format!("toString({column})")
    }

    fn bytes_literal(&self, bytes: &[u8]) -> String {
        quote::bytes(bytes)
    }

    fn compares_rows_by_index(&self) -> bool {
        false
    }

    async fn checksum(&self, _: &mut Probe<'_>) -> Result<Option<Checksum>> {
        Ok(Some(Checksum { name: DIALECT, sums }))
    }

    async fn habits(&self, _: &mut Probe<'_>) -> Result<Habits> {
        Ok(Habits::default())
    }
}

/// Each value is hashed as if it could be NULL, so that a table and its copy need not agree on that.
fn sums(columns: &[TypedName]) -> String {
    let value = |(name, type_): &TypedName| match super::types::Type::parse(type_).may_be_made_nullable() {
        true => format!("toNullable({})", quote::name(name)),
        false => quote::name(name),
    };
    format!(
        "count(), sum(sipHash64(formatRow('RowBinary', {})))",
        columns.iter().map(value).collect::<Vec<_>>().join(", ")
    )
}
