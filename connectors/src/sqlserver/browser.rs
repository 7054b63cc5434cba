//! Lists a database's tables and columns, and shows a few rows.

use arrow::datatypes::Field;
use async_trait::async_trait;
use drover_common::{Error, Params, Result};
use drover_connector_api::Context;
use drover_connector_api::browser::{
    Browser, Browsing, Index, ListedColumn, MOST_TABLES, Opening, Row, SAMPLE_CHARS, SAMPLE_ROWS,
};
use drover_connector_api::convert::source_type;
use drover_connector_api::database::tables::{ListedTable, TableCatalog};
use drover_connector_api::sql::{self, Login, first_reachable};
use futures::FutureExt;

use super::address::Address;
use super::connection::Connection;
use super::dictionary::{ColumnDefinition, Definition, IndexDefinition};
use super::types::SqlType;
use super::{SqlServer, quote};

pub const BROWSING: Browsing = Browsing { example_url: "jdbc:sqlserver://host:1433;databaseName=database", open };

fn open(params: &Params, context: &Context) -> Result<Opening> {
    let (login, addresses) = (Login::read(params), sql::addresses(params, &|url| Address::parse(url, &context.files)));
    let opening = async move {
        let connection = first_reachable(&addresses.value, |one| Connection::for_reading(one, &login)).await?;
        Ok(Box::new(connection) as Box<dyn Browser>)
    };
    Ok(opening.boxed())
}

/// SQL Server has no read-only session, and needs no semicolon before another statement.
fn refuse_statements(pieces: &[&str]) -> Result<()> {
    const VERBS: &str = "; insert update delete merge truncate drop create alter exec execute grant revoke deny commit \
        rollback begin into backup restore dbcc kill shutdown waitfor use set declare reconfigure openrowset openquery";
    match pieces.iter().flat_map(|sql| super::SYNTAX.tokens(sql)).find(|token| token.is(VERBS)) {
        Some(token) => Err(Error::user(format!("{} has no place in a table, a column or a filter", token.text))),
        None => Ok(()),
    }
}

#[async_trait]
impl Browser for Connection {
    async fn tables(&mut self) -> Result<Vec<String>> {
        let sql = |table: &ListedTable| match table.schema.as_ref().filter(|_| !table.is_visible) {
            Some(schema) => format!("{}.{}", quote::name(schema), quote::name(&table.name)),
            None => quote::name(&table.name),
        };
        Ok(SqlServer.list(&mut self.probe()).await?.tables.iter().take(MOST_TABLES).map(sql).collect())
    }

    async fn columns(&mut self, table: &str) -> Result<Vec<ListedColumn>> {
        let definition = Definition::read(&mut self.probe(), table).await?;
        let definition = definition.ok_or_else(|| Error::user(format!("there is no table {table}")))?;
        let listed = |column: &ColumnDefinition| ListedColumn {
            field: column.type_.field(&column.name, &column.declared),
            sql: quote::name(&column.name),
            leads: definition.indexes.iter().filter_map(|index| lead_of(index, column)).min(),
            is_required: column.is_required(),
            is_generated: column.is_generated,
        };
        Ok(definition.columns.iter().map(listed).collect())
    }

    async fn expression(&mut self, table: &str, sql: &str) -> Result<Field> {
        refuse_statements(&[table, sql])?;
        match &self.probe().schema(format!("SELECT TOP 0 {sql}\nFROM {table}")).await?.fields()[..] {
            [field] => Ok((**field).clone()),
            _ => Err(Error::user("the expression must give one column")),
        }
    }

    async fn sample(&mut self, table: &str, columns: &[ListedColumn], filter: &str) -> Result<Vec<Row>> {
        let value = |ListedColumn { sql, field, .. }: &ListedColumn| match SqlType::parse(
            source_type(field).unwrap_or_default(),
        ) {
            SqlType::Text { .. } | SqlType::Xml => format!("LEFT(CAST({sql} AS nvarchar(max)), {SAMPLE_CHARS})"),
            SqlType::Binary { .. } | SqlType::Clr => {
                format!("SUBSTRING(CAST({sql} AS varbinary(max)), 1, {})", SAMPLE_CHARS / 2 - 1)
            }
            SqlType::Money => format!("CAST({sql} AS decimal(19,4))"),
            _ => sql.clone(),
        };
        let values = columns.iter().map(value).collect::<Vec<_>>().join(", ");
        refuse_statements(&[table, &values, filter])?;
        let filter = if filter.is_empty() { "1 = 1" } else { filter };
        self.rows(&format!("SELECT TOP {SAMPLE_ROWS} {values} FROM {table}\nWHERE ({filter}\n)")).await
    }

    fn constant(&self, text: &str) -> String {
        quote::text(text)
    }
}

fn lead_of(index: &IndexDefinition, column: &ColumnDefinition) -> Option<Index> {
    let leads = index.is_ordinary && index.filter.is_none() && index.parts.first()?.column == column.name;
    leads.then_some(match index {
        IndexDefinition { is_primary: true, .. } => Index::Primary,
        IndexDefinition { is_unique: true, .. } => Index::Unique,
        _ => Index::Other,
    })
}
