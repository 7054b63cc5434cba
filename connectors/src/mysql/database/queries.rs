//! Connects to a database, and reads rows of its catalog.

use drover_common::{Error, Result};
use drover_connector_api::convert::Rules;
use drover_connector_api::database::Access;

use crate::mysql::address::Address;
use crate::mysql::server::{Connection, Server};

/// A row of text, in which NULL is empty.
pub struct Row(pub Vec<Option<String>>);

impl Row {
    pub fn text(&self, column: usize) -> String {
        self.0.get(column).cloned().flatten().unwrap_or_default()
    }

    pub fn number<T: std::str::FromStr>(&self, column: usize) -> Option<T> {
        self.text(column).parse().ok()
    }
}

pub async fn connect_to(access: &Access, connection: usize) -> Result<Connection> {
    let keys = access.keys_for_queries().parse(|url| Address::parse(url, &access.context.files))?;
    let addresses = keys.connections.get(connection).cloned().unwrap_or_default();
    let server = Server::new(addresses, &keys.login, Rules::new(&access.context.settings.column)?.stated_zone());
    let mut connection = server.connect().await?;
    // Some modes change what SHOW CREATE TABLE writes.
    connection.client.execute("SET sql_mode = '', sql_quote_show_create = 1").await?;
    Ok(connection)
}

/// To the one database of a migration's end.
pub async fn connect(access: &Access) -> Result<Connection> {
    let connection = connect_to(access, 0).await?;
    match connection.address.database {
        Some(_) => Ok(connection),
        None => Err(Error::user(format!("the URL of {} names no database", connection.address))),
    }
}

pub async fn value(connection: &mut Connection, sql: &str) -> Result<String> {
    Ok(connection.client.query(sql).await?.value().unwrap_or_default())
}

pub async fn rows(connection: &mut Connection, sql: &str) -> Result<Vec<Row>> {
    const UNKNOWN_TABLE: u16 = 1109;
    match connection.client.query(sql).await {
        // Not every relative of MySQL has scheduled events.
        Err(failure) if failure.code() == Some(UNKNOWN_TABLE) && sql.contains("information_schema.EVENTS") => {
            Ok(Vec::new())
        }
        reply => Ok(reply?.rows.into_iter().map(Row).collect()),
    }
}

/// The rows of a table of `information_schema` that are about this database. The first column names a table.
pub async fn listing(connection: &mut Connection, columns: &str, from: &str, order: &str) -> Result<Vec<Row>> {
    let sql = format!("SELECT TABLE_NAME, {columns} FROM information_schema.{from} WHERE TABLE_SCHEMA = DATABASE()");
    rows(connection, &format!("{sql} ORDER BY {order}")).await
}

/// What `SHOW CREATE TABLE` says of a table whose name is quoted.
pub async fn show_create_table(connection: &mut Connection, table: &str) -> Result<String> {
    let shown = rows(connection, &format!("SHOW CREATE TABLE {table}")).await?;
    Ok(shown.first().map(|row| row.text(1)).unwrap_or_default())
}
