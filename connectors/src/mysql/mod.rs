//! `mysqlreader` and `mysqlwriter`, for MySQL and MariaDB.

pub(crate) mod address;
mod aliases;
mod browser;
mod catalog;
mod charset;
mod cursors;
mod database;
mod family;
mod locate;
mod lock_waits;
mod log;
mod mentions;
mod quote;
mod read;
mod series;
mod server;
mod snapshot;
pub(crate) mod wire;
mod write;
mod zone;

use drover_common::Result;
use drover_connector_api::browser::Browsing;
use drover_connector_api::database::{Database, Url};
use drover_connector_api::sql::{ReaderKeys, Syntax, unquote};
use drover_connector_api::{Connector, Context, Source};

pub const MYSQL: Connector = Connector {
    schemes: &address::SCHEMES,
    aliases: aliases::ALIASES,
    reader: Some(read::source),
    writer: Some(write::sink),
    database: Some(&Mysql),
    cursors: Some(&Mysql),
    catalog: Some(&Mysql),
    schema_source: Some(&Mysql),
    schema_target: Some(&Mysql),
    change_log: Some(&Mysql),
    change_target: Some(&Mysql),
    table_catalog: Some(&Mysql),
    lock_waits: Some(&Mysql),
    browser: Some(Browsing { example_url: "jdbc:mysql://host:3306/database", open: browser::open }),
    ..Connector::named("mysql", "MySQL")
};

/// Has the connector's abilities.
struct Mysql;

impl Database for Mysql {
    fn syntax(&self) -> Syntax {
        Syntax::Mysql
    }

    fn has_logins(&self) -> bool {
        true
    }

    /// A snapshot takes a lock, so a table is split only on request.
    fn shares_snapshots(&self) -> bool {
        false
    }

    fn quote(&self, name: &str) -> String {
        quote::name(name)
    }

    fn literal(&self, text: &str) -> String {
        quote::text(text)
    }

    fn table_sql(&self, written: &str) -> String {
        quote::written_name(written).unwrap_or_else(|| written.to_owned())
    }

    fn column_name(&self, written: &str) -> String {
        unquote(written)
    }

    fn is_same_column(&self, one: &str, other: &str) -> bool {
        one.to_lowercase() == other.to_lowercase()
    }

    fn source(&self, keys: ReaderKeys<Url>, context: &Context) -> Result<Box<dyn Source>> {
        read::source_of(keys.parse(|url| address::Address::parse(url, &context.files))?, context)
    }
}
