//! `sqlserverreader` and `sqlserverwriter`, on the driver `tiberius`.

mod address;
mod browser;
mod catalog;
mod concealment;
mod connection;
mod cursors;
mod dictionary;
mod failure;
mod locate;
mod migrate;
mod quote;
mod read;
mod tables;
mod times;
mod types;
mod values;
mod write;

use drover_common::Result;
use drover_connector_api::database::{Database, Url};
use drover_connector_api::sql::{ReaderKeys, Syntax, unquote};
use drover_connector_api::{Connector, Context, Source};

use self::address::Address;

pub const SQL_SERVER: Connector = Connector {
    schemes: address::SCHEMES,
    reader: Some(read::source),
    writer: Some(write::sink),
    database: Some(&SqlServer),
    cursors: Some(&SqlServer),
    catalog: Some(&SqlServer),
    schema_source: Some(&SqlServer),
    schema_target: Some(&SqlServer),
    table_catalog: Some(&SqlServer),
    browser: Some(browser::BROWSING),
    ..Connector::named("sqlserver", "SQL Server")
};

const SYNTAX: Syntax = Syntax::SqlServer;
const DIALECT: &str = "sqlserver";

struct SqlServer;

impl Database for SqlServer {
    fn syntax(&self) -> Syntax {
        SYNTAX
    }

    fn has_logins(&self) -> bool {
        true
    }

    fn shares_snapshots(&self) -> bool {
        false
    }

    fn keeps_time_decimals(&self, count: u32) -> bool {
        count <= types::FINEST.into()
    }

    fn quote(&self, name: &str) -> String {
        quote::name(name)
    }

    fn literal(&self, text: &str) -> String {
        quote::text(text)
    }

    fn table_sql(&self, written: &str) -> String {
        written.to_owned()
    }

    fn column_name(&self, written: &str) -> String {
        unquote(written.trim())
    }

    fn is_same_column(&self, one: &str, other: &str) -> bool {
        one.to_lowercase() == other.to_lowercase()
    }

    fn source(&self, keys: ReaderKeys<Url>, context: &Context) -> Result<Box<dyn Source>> {
        Ok(read::source_of(keys.parse(|url| Address::parse(url, &context.files))?))
    }
}
