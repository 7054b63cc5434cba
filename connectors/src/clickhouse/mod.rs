//! `clickhousereader` and `clickhousewriter`, over HTTP. Rows travel in the server's own format, Native.

mod address;
mod browser;
mod catalog;
mod cursors;
mod definition;
mod failure;
mod link;
mod locate;
mod migrate;
mod native;
mod quote;
mod read;
mod settings;
mod types;
mod write;

use drover_common::Result;
use drover_connector_api::database::{Database, Url};
use drover_connector_api::sql::{ReaderKeys, Syntax};
use drover_connector_api::{Connector, Context, Source};

pub const CLICKHOUSE: Connector = Connector {
    schemes: address::SCHEMES,
    reader: Some(read::source),
    writer: Some(write::sink),
    database: Some(&ClickHouse),
    cursors: Some(&ClickHouse),
    catalog: Some(&ClickHouse),
    schema_source: Some(&ClickHouse),
    schema_target: Some(&ClickHouse),
    table_catalog: Some(&ClickHouse),
    change_target: Some(&ClickHouse),
    browser: Some(browser::BROWSING),
    ..Connector::named("clickhouse", "ClickHouse")
};

/// ClickHouse quotes and comments nearly as MySQL does.
const SYNTAX: Syntax = Syntax::Mysql;
const DIALECT: &str = "clickhouse";

struct ClickHouse;

impl Database for ClickHouse {
    fn syntax(&self) -> Syntax {
        SYNTAX
    }

    fn has_logins(&self) -> bool {
        true
    }

    fn shares_snapshots(&self) -> bool {
        false
    }

    /// A time with over six decimals travels as nanoseconds, whose range lacks years that SQL Server's times have.
    fn keeps_time_decimals(&self, count: u32) -> bool {
        count == 9
    }

    fn quote(&self, name: &str) -> String {
        quote::name(name)
    }

    fn literal(&self, text: &str) -> String {
        quote::text(text)
    }

    fn table_sql(&self, written: &str) -> String {
        quote::TableName::parse(written).map_or_else(|| written.to_owned(), |name| name.to_string())
    }

    fn column_name(&self, written: &str) -> String {
        quote::unquote(written.trim())
    }

    fn is_same_column(&self, one: &str, other: &str) -> bool {
        one == other
    }

    fn source(&self, keys: ReaderKeys<Url>, context: &Context) -> Result<Box<dyn Source>> {
        read::source_for_features(keys, context)
    }
}
