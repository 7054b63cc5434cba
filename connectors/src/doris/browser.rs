//! Lists a database's tables and columns, and shows a few rows.

use arrow::datatypes::Field;
use async_trait::async_trait;
use drover_common::{Error, Params, Result};
use drover_connector_api::browser::{
    Browser, Index, ListedColumn, MOST_TABLES, Opening, Row, SAMPLE_CHARS, SAMPLE_ROWS,
};
use drover_connector_api::sql::{self, Login, Syntax};
use drover_connector_api::{Context, Reader};
use futures::FutureExt;

use super::address::Address;
use super::catalog::TABLES;
use super::definition::Definition;
use super::rows::Rows;
use super::{System, literal, quote};
use crate::mysql::wire::Client;

struct FrontBrowser {
    address: Address,
    login: Login,
    client: Client,
}

pub fn open(system: System, params: &Params, context: &Context) -> Result<Opening> {
    let addresses = sql::addresses(params, &|url| Address::parse(system, url, &context.files));
    let login = Login::read(params);
    let opening = async move {
        let address = addresses.value.into_iter().next().ok_or_else(|| Error::user("jdbcUrl is required"))?;
        let client = connect(&address, &login).await?;
        Ok(Box::new(FrontBrowser { address, login, client }) as Box<dyn Browser>)
    };
    Ok(opening.boxed())
}

async fn connect(address: &Address, login: &Login) -> Result<Client> {
    let mut client = address.connect(login).await?;
    client.execute("SET query_timeout = 20").await?;
    Ok(client)
}

/// The servers run every statement of a text, and have no read-only sessions.
fn one_query(sql: String) -> Result<String> {
    let has_more = Syntax::Mysql.tokens(&sql).iter().any(|token| token.is("; outfile"));
    if has_more { Err(Error::user("the SQL must be a part of one query")) } else { Ok(sql) }
}

#[async_trait]
impl Browser for FrontBrowser {
    async fn tables(&mut self) -> Result<Vec<String>> {
        let rows = self.client.query(&format!("{TABLES} LIMIT {MOST_TABLES}")).await?.rows;
        Ok(rows.iter().filter_map(|row| row.first()?.as_deref()).map(quote).collect())
    }

    async fn columns(&mut self, table: &str) -> Result<Vec<ListedColumn>> {
        let table = Definition::read(self.address.system, &mut self.client, self.address.table(table)?).await?;
        let listed = table.existing()?.columns.into_iter().enumerate().map(|(place, column)| ListedColumn {
            field: column.field(),
            sql: quote(&column.name),
            leads: (place == 0 && column.is_key).then_some(Index::Primary),
            is_required: column.is_key && !column.is_nullable,
            is_generated: column.is_generated,
        });
        Ok(listed.collect())
    }

    async fn expression(&mut self, table: &str, sql: &str) -> Result<Field> {
        let (query, mut home) = (one_query(format!("SELECT {sql}\nFROM {table}\nLIMIT 0"))?, None);
        let client = connect(&self.address, &self.login).await?;
        let schema = Rows::open(client, &mut home, &query).await?.layout().schema;
        match &schema.fields()[..] {
            [field] => Ok(field.as_ref().clone()),
            _ => Err(Error::user("the expression must give one column")),
        }
    }

    async fn sample(&mut self, table: &str, columns: &[ListedColumn], filter: &str) -> Result<Vec<Row>> {
        let value = |column: &ListedColumn| format!("LEFT(CAST({} AS STRING), {SAMPLE_CHARS})", column.sql);
        let values = columns.iter().map(value).collect::<Vec<_>>().join(", ");
        let filter = if filter.is_empty() { "true" } else { filter };
        let query = one_query(format!("SELECT {values} FROM {table}\nWHERE ({filter}\n) LIMIT {SAMPLE_ROWS}"))?;
        Ok(self.client.query(&query).await?.rows)
    }

    fn constant(&self, text: &str) -> String {
        literal(text)
    }
}
