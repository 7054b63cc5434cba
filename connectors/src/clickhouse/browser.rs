//! Lists a database's tables and columns, and shows a few rows.

use arrow::datatypes::Field;
use async_trait::async_trait;
use drover_common::{Error, Params, Result};
use drover_connector_api::Context;
use drover_connector_api::browser::{
    Browser, Browsing, Index, ListedColumn, MOST_TABLES, Opening, Row, SAMPLE_CHARS, SAMPLE_ROWS,
};
use drover_connector_api::sql::{self, Login, first_reachable};
use futures::FutureExt;

use super::address::Address;
use super::definition::{ColumnDefinition, Definition, is_listed};
use super::link::Link;
use super::quote;
use super::settings::Purpose;

pub const BROWSING: Browsing = Browsing { example_url: "jdbc:clickhouse://host:8123/database", open };

fn open(params: &Params, context: &Context) -> Result<Opening> {
    let login = Login::read(params);
    let addresses = sql::addresses(params, &|url| Address::parse(url, &login, &context.files));
    let opening = async move {
        let link = first_reachable(&addresses.value, |address| Link::open(address, Purpose::Read));
        Ok(Box::new(link.await?) as Box<dyn Browser>)
    };
    Ok(opening.boxed())
}

#[async_trait]
impl Browser for Link {
    async fn tables(&mut self) -> Result<Vec<String>> {
        let sql =
            format!("SELECT name FROM system.tables WHERE {} ORDER BY name LIMIT {MOST_TABLES}", is_listed("name"));
        Ok(self.column(&sql).await?.iter().map(|name| quote::name(name)).collect())
    }

    async fn columns(&mut self, table: &str) -> Result<Vec<ListedColumn>> {
        let definition = Definition::read(&mut self.probe(), table).await?;
        let definition = definition.ok_or_else(|| Error::user(format!("there is no table {table}")))?;
        let first_sorted = definition.sorting_columns().into_iter().next().flatten();
        let index = if definition.key().is_empty() { Index::Other } else { Index::Primary };
        let listed = |ColumnDefinition { typed, .. }: &ColumnDefinition| ListedColumn {
            field: typed.field(&self.server.zone),
            sql: quote::name(&typed.name),
            leads: (first_sorted.as_ref() == Some(&typed.name)).then_some(index),
            // A column that is left out gets the zero of its type.
            is_required: false,
            is_generated: false,
        };
        Ok(definition.columns.iter().filter(|column| column.is_ordinary()).map(listed).collect())
    }

    async fn expression(&mut self, table: &str, sql: &str) -> Result<Field> {
        match &self.describe(&format!("SELECT {sql}\nFROM {table}")).await?[..] {
            [column] => Ok(column.field(&self.server.zone)),
            _ => Err(Error::user("the expression must give one column")),
        }
    }

    async fn sample(&mut self, table: &str, columns: &[ListedColumn], filter: &str) -> Result<Vec<Row>> {
        let value = |ListedColumn { sql, .. }: &ListedColumn| {
            format!("substringUTF8(toValidUTF8(toString({sql})), 1, {SAMPLE_CHARS})")
        };
        let values = columns.iter().map(value).collect::<Vec<_>>().join(", ");
        let filter = if filter.is_empty() { "1" } else { filter };
        self.probe().rows(format!("SELECT {values} FROM {table}\nWHERE ({filter}\n) LIMIT {SAMPLE_ROWS}")).await
    }

    fn constant(&self, text: &str) -> String {
        quote::text(text)
    }
}
