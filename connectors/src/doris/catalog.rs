//! What Doris and StarRocks tell of their tables.

use arrow::datatypes::Field;
use async_trait::async_trait;
use drover_common::{Error, Result};
use drover_connector_api::database::tables::{Changes, Description, ListedTable, Listing, TableCatalog, cells};
use drover_connector_api::database::{Access, Catalog, Checksum, Habits, Probe};
use drover_connector_api::schema::{TableSchema, Type};

use super::definition::Definition;
use super::{System, literal, quote, split_name};

pub const TABLES: &str =
    "SELECT TABLE_NAME, TABLE_TYPE FROM information_schema.tables WHERE TABLE_SCHEMA = DATABASE() ORDER BY TABLE_NAME";

impl System {
    pub(super) async fn definition(self, probe: &mut Probe<'_>, table: &str) -> Result<Definition> {
        let (database, name) = split_name(table);
        let rows = probe.rows(Definition::query(database.as_deref(), &name)).await?;
        Ok(Definition::from_rows(self, database.unwrap_or_default(), name, &rows))
    }
}

#[async_trait]
impl Catalog for System {
    fn dialect(&self) -> &'static str {
        self.name()
    }

    async fn describe(&self, probe: &mut Probe<'_>, table: &str) -> Result<TableSchema> {
        Ok(self.definition(probe, table).await?.neutral())
    }

    fn declared_type<'a>(&self, _: &'a Field) -> Option<&'a str> {
        None
    }

    fn has_usual_order(&self, type_: &Type) -> bool {
        type_.is_integer() || matches!(type_, Type::Date | Type::Timestamp(_) | Type::Decimal(_))
    }

    async fn collation(&self, _: &mut Probe<'_>, _: &str, _: &str) -> Result<Option<String>> {
        Ok(None)
    }

    /// Text is always compared by its bytes.
    fn bytes_of_text(&self, column: &str) -> String {
        column.to_owned()
    }

    /// No column holds bytes, so these are those of a text.
    fn bytes_literal(&self, bytes: &[u8]) -> String {
        literal(&String::from_utf8_lossy(bytes))
    }

    fn compares_rows_by_index(&self) -> bool {
        false
    }

    async fn checksum(&self, _: &mut Probe<'_>) -> Result<Option<Checksum>> {
        Ok(None)
    }

    async fn habits(&self, _: &mut Probe<'_>) -> Result<Habits> {
        Ok(Habits { parses_json: true, ..Habits::default() })
    }
}

#[async_trait]
impl TableCatalog for System {
    async fn list(&self, probe: &mut Probe<'_>) -> Result<Listing> {
        let listed = |[name, kind]: [String; 2]| ListedTable {
            id: name.clone(),
            schema: None,
            name,
            is_visible: true,
            is_derived: kind.contains("VIEW"),
        };
        let tables = probe.rows(TABLES.to_owned()).await?.iter().map(cells).map(listed).collect();
        Ok(Listing { tables, ..Listing::default() })
    }

    async fn describe(&self, probe: &mut Probe<'_>, tables: &[&ListedTable]) -> Result<Vec<Description>> {
        let mut descriptions = Vec::new();
        for table in tables {
            let from = quote(&table.name);
            let schema = self.definition(probe, &from).await?.neutral();
            descriptions.push(Description { schema, from, ..Description::default() });
        }
        Ok(descriptions)
    }

    async fn alter_statements(&self, _: &Access, table: &str, changes: &Changes) -> Result<Vec<String>> {
        Error::join(changes.widened.iter().map(|(_, wanted)| self.refusal_to_widen(table, wanted)))?;
        changes.added.iter().map(|column| self.addition(table, column)).collect()
    }
}
