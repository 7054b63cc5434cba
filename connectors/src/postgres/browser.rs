//! Lists a database's tables and columns, and shows a few rows.

use arrow::datatypes::Field;
use async_trait::async_trait;
use drover_common::{Error, Params, Result};
use drover_connector_api::Context;
use drover_connector_api::browser::{
    Browser, Index, ListedColumn, MOST_TABLES, Opening, Row, SAMPLE_CHARS, SAMPLE_ROWS,
};
use drover_connector_api::sql::{self, Located, Login};
use futures::FutureExt;

use super::net::{Address, Connection, Server};
use super::transaction::{Locale, Settings};
use super::types::{self, Column};
use super::{Dialect, literal};

struct PostgresBrowser {
    dialect: Dialect,
    connection: Connection,
    locale: Locale,
}

pub fn open(dialect: Dialect, params: &Params, context: &Context) -> Result<Opening> {
    let addresses = sql::addresses(params, &|url| Address::parse(url, dialect, &context.files));
    let server = Server::new(&addresses.value, &Login::read(params), &addresses.place);
    let opening = async move {
        let mut connection = server.connect().await?;
        let locale = Locale::read(connection.ask(&format!("SELECT {}", Locale::COLUMNS)).await?.last()?);
        Ok(Box::new(PostgresBrowser { dialect, connection, locale }) as Box<dyn Browser>)
    };
    Ok(opening.boxed())
}

impl PostgresBrowser {
    /// The columns of a query, which is thus known to be one statement.
    async fn describe(&mut self, query: &str) -> Result<Vec<Field>> {
        self.connection.begin_reading(None);
        let described = self.connection.describe(&[query.to_owned()]).await;
        self.connection.roll_back();
        let statement = described?.remove(0)?;
        let schema = types::schema(&Column::all_of(&statement, self.dialect, &self.locale), &self.locale);
        Ok(schema.fields().iter().map(|field| field.as_ref().clone()).collect())
    }
}

#[async_trait]
impl Browser for PostgresBrowser {
    async fn tables(&mut self) -> Result<Vec<String>> {
        let query = format!(
            "SELECT c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
             WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^pg_' AND nspname <> 'information_schema' \
               AND has_schema_privilege(n.oid, 'usage') AND has_any_column_privilege(c.oid, 'select, insert') \
             ORDER BY pg_table_is_visible(c.oid) DESC, nspname, relname LIMIT {MOST_TABLES}"
        );
        Ok(self.connection.ask(&query).await?.rows.iter().map(|row| row.text(0).to_owned()).collect())
    }

    async fn columns(&mut self, table: &str) -> Result<Vec<ListedColumn>> {
        let fields = self.describe(&format!("SELECT * FROM {table}")).await?;
        let [has_identities, has_generated] =
            [10, 12].map(|version| self.dialect == Dialect::Postgres && self.connection.is_at_least(version));
        let is_identity = if has_identities { "attidentity <> ''" } else { "false" };
        let is_generated = if has_generated { "attgenerated <> ''" } else { "false" };
        let query = format!(
            "SELECT attname, quote_ident(attname), attnotnull AND NOT atthasdef AND NOT {is_identity}, {is_generated}, \
               (SELECT min(CASE WHEN indisprimary THEN 1 WHEN indisunique THEN 2 ELSE 3 END) FROM pg_index \
                WHERE indrelid = attrelid AND indkey[0] = attnum AND indisvalid AND indpred IS NULL) \
             FROM pg_attribute WHERE attrelid = {}::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
            literal(table)
        );
        let facts = self.connection.ask(&query).await?.rows;
        let listed = |field: Field| {
            let row = facts.iter().find(|row| row.text(0) == field.name())?;
            let leads = [None, Some(Index::Primary), Some(Index::Unique), Some(Index::Other)];
            let (sql, leads) = (row.text(1).to_owned(), *leads.get(row.number::<usize>(4))?);
            Some(ListedColumn { field, sql, leads, is_required: row.flag(2), is_generated: row.flag(3) })
        };
        Ok(fields.into_iter().filter_map(listed).collect())
    }

    async fn expression(&mut self, table: &str, sql: &str) -> Result<Field> {
        let fields = <[Field; 1]>::try_from(self.describe(&format!("SELECT {sql}\nFROM {table}")).await?);
        fields.map(|[field]| field).map_err(|_| Error::user("the expression must give one column"))
    }

    async fn sample(&mut self, table: &str, columns: &[ListedColumn], filter: &str) -> Result<Vec<Row>> {
        let values: Vec<String> =
            columns.iter().map(|column| format!("substr({}::text, 1, {SAMPLE_CHARS})", column.sql)).collect();
        let filter = if filter.is_empty() { "true" } else { filter };
        let query = format!("SELECT {} FROM {table}\nWHERE ({filter}\n) LIMIT {SAMPLE_ROWS}", values.join(", "));
        self.describe(&query).await?;
        let settings = Settings::new(None).with("statement_timeout", "20s").sql(true);
        self.connection.begin_reading(None);
        self.connection.send(&settings);
        let answer = self.connection.query(&query).await;
        self.connection.roll_back();
        let row = |row: &super::net::Record| (0..columns.len()).map(|place| row.get(place).map(Into::into)).collect();
        Ok(answer?.rows.iter().map(row).collect())
    }

    fn constant(&self, text: &str) -> String {
        literal(text)
    }

    /// The server parses several statements and then refuses to prepare them, so it looks up and locks nothing.
    /// That refusal points to no place in the text, as a syntax error does.
    async fn check_syntax(&mut self, entries: &[Located<String>]) -> Result<()> {
        if self.dialect != Dialect::Postgres {
            return Ok(());
        }
        let texts: Vec<String> = entries.iter().map(|entry| format!("SELECT 1;SELECT 1;{}", entry.value)).collect();
        for (entry, answer) in entries.iter().zip(self.connection.describe(&texts).await?) {
            if let Err(fault) = answer
                && let Some(refusal) = fault.server.filter(|refusal| refusal.position().is_some())
            {
                return Err(Error::user(refusal.message()).context(&entry.place));
            }
        }
        Ok(())
    }
}
