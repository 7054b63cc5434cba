//! Lists a database's collections and their fields, and shows a few documents.

use arrow::datatypes::Field;
use async_trait::async_trait;
use drover_common::{Error, Params, Result};
use drover_connector_api::browser::{
    Browser, Browsing, Index, ListedColumn, MOST_TABLES, Opening, Row, SAMPLE_CHARS, SAMPLE_ROWS,
};
use drover_connector_api::convert::Rules;
use drover_connector_api::database::texts;
use drover_connector_api::sql::{self, Login, unquote};
use drover_connector_api::{Context, Rejects};
use futures::FutureExt;
use mongodb::bson::{RawDocument, doc};

use super::ID;
use super::abilities::Mongo;
use super::address::Address;
use super::connection::Connection;
use super::read::{Columns, Decoder, Survey, existing, paths_to_survey};
use super::sql::{Select, literal, quote, select};

pub const BROWSING: Browsing = Browsing { example_url: "mongodb://host:27017/database", open };

/// The wizard must answer at once, so it shows the fields of only so many documents.
const SURVEYED_DOCUMENTS: i64 = 1000;

fn open(params: &Params, context: &Context) -> Result<Opening> {
    let login = Login::of(&Mongo, params);
    let addresses = sql::addresses(params, &|url| Address::parse(url, &login, &context.files));
    let opening = async move {
        let address = addresses.value.first().ok_or_else(|| Error::user("a URL is required"))?;
        let connection = Connection::open(address).await?;
        connection.greeting().await?;
        Ok(Box::new(connection) as Box<dyn Browser>)
    };
    Ok(opening.boxed())
}

fn select_from(list: &str, table: &str, filter: &str) -> Result<Select> {
    let filter = if filter.is_empty() { "1 = 1" } else { filter };
    let query = select(&format!("SELECT {list} FROM {} WHERE ({filter})", quote(&unquote(table))))?;
    if query.is_plain() { Ok(query) } else { Err(Error::user("give a field or a constant")) }
}

async fn columns_of(connection: &Connection, query: &Select) -> Result<Columns> {
    let (collection, nested) = (query.collection(), paths_to_survey(&query.items).unwrap_or_default());
    existing(connection, collection).await?;
    let documents = connection.read(doc! {"find": collection, "limit": SURVEYED_DOCUMENTS}).await?;
    Columns::new(&query.items, &Survey::of(documents, &nested).await?)
}

#[async_trait]
impl Browser for Connection {
    async fn tables(&mut self) -> Result<Vec<String>> {
        Ok(self.collections().await?.iter().take(MOST_TABLES).map(|collection| quote(&collection.name)).collect())
    }

    async fn columns(&mut self, table: &str) -> Result<Vec<ListedColumn>> {
        let listed = |field: &std::sync::Arc<Field>| ListedColumn {
            field: Field::clone(field),
            sql: quote(field.name()),
            leads: (field.name() == ID).then_some(Index::Primary),
            is_required: false,
            is_generated: false,
        };
        Ok(columns_of(self, &select_from("*", table, "")?).await?.schema().fields().iter().map(listed).collect())
    }

    async fn expression(&mut self, table: &str, sql: &str) -> Result<Field> {
        match &columns_of(self, &select_from(sql, table, "")?).await?.schema().fields()[..] {
            [field] => Ok(Field::clone(field)),
            _ => Err(Error::user("the expression must give one column")),
        }
    }

    async fn sample(&mut self, table: &str, columns: &[ListedColumn], filter: &str) -> Result<Vec<Row>> {
        let list: Vec<String> = columns.iter().map(|column| column.sql.clone()).collect();
        let query = select_from(&list.join(", "), table, filter)?;
        let find = doc! {"find": query.collection(), "filter": query.filter.filter(), "limit": SAMPLE_ROWS as i64};
        let found = self.read(find).await?.all().await?;
        let documents: Vec<&RawDocument> = found.iter().map(|document| &**document).collect();
        let mut survey = Survey::new(&paths_to_survey(&query.items).unwrap_or_default());
        documents.iter().for_each(|document| survey.add(document));
        let decoder = Decoder::new(Columns::new(&query.items, &survey)?, &Rules::default());
        let batch = decoder.decode(&documents, false, &mut Rejects::default())?;
        let columns = (0..batch.num_columns()).map(|place| texts(&decoder.schema, &batch, place));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let cut = |text: &Option<String>| text.as_ref().map(|text| text.chars().take(SAMPLE_CHARS).collect());
        Ok((0..batch.num_rows()).map(|row| columns.iter().map(|column| cut(&column[row])).collect()).collect())
    }

    fn constant(&self, text: &str) -> String {
        literal(text)
    }
}
