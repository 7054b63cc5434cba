//! `sqlitereader` and `sqlitewriter`, on the SQLite library that is built into Drover.

mod address;
mod browser;
mod catalog;
mod connection;
mod cursors;
mod declared;
mod failure;
mod functions;
mod locate;
mod migrate;
mod quote;
mod read;
mod times;
mod values;
mod write;

use drover_common::Result;
use drover_connector_api::database::{Database, Url};
use drover_connector_api::sql::{ReaderKeys, Syntax, unquote};
use drover_connector_api::{Connector, Context, Source};

pub const SQLITE: Connector = Connector {
    schemes: &["sqlite"],
    reader: Some(read::source),
    writer: Some(write::sink),
    database: Some(&Sqlite),
    cursors: Some(&Sqlite),
    catalog: Some(&Sqlite),
    schema_source: Some(&Sqlite),
    schema_target: Some(&Sqlite),
    table_catalog: Some(&Sqlite),
    change_target: Some(&Sqlite),
    browser: Some(browser::BROWSING),
    ..Connector::named("sqlite", "SQLite")
};

/// SQLite quotes and comments nearly as PostgreSQL does.
const SYNTAX: Syntax = Syntax::Sqlite;
const DIALECT: &str = "sqlite";

struct Sqlite;

impl Database for Sqlite {
    fn syntax(&self) -> Syntax {
        SYNTAX
    }

    fn has_logins(&self) -> bool {
        false
    }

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
        quote::table_name(written).map_or_else(|| written.to_owned(), |name| quote::name(&name))
    }

    fn column_name(&self, written: &str) -> String {
        unquote(written.trim())
    }

    fn is_same_column(&self, one: &str, other: &str) -> bool {
        one.eq_ignore_ascii_case(other)
    }

    fn source(&self, keys: ReaderKeys<Url>, context: &Context) -> Result<Box<dyn Source>> {
        read::source_for_features(keys, context)
    }
}
