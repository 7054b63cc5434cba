//! PostgreSQL, and GaussDB as a dialect of it. Rows travel by COPY in both directions.

mod aliases;
mod browser;
mod catalog;
mod codec;
mod cursors;
mod database;
mod dialect;
mod locate;
mod lock_waits;
mod log;
pub mod net;
mod sink;
mod source;
mod transaction;
mod types;

use drover_common::Result;
use drover_connector_api::browser::Browsing;
use drover_connector_api::database::{Database, Url};
use drover_connector_api::sql::{ReaderKeys, Syntax};
use drover_connector_api::{Connector, Context, Source};

pub use self::dialect::Dialect;
use self::dialect::{column_name, identifier, identifiers, literal, with_family};
use self::sink::PostgresSink;
use self::source::PostgresSource;

pub const POSTGRES: Connector = Connector {
    schemes: &["postgresql", "postgres"],
    aliases: aliases::ALIASES,
    reader: Some(|params, context| Ok(Box::new(PostgresSource::read(Dialect::Postgres, params, context)?))),
    writer: Some(|params, context| Ok(Box::new(PostgresSink::read(Dialect::Postgres, params, context)?))),
    database: Some(&Dialect::Postgres),
    cursors: Some(&Dialect::Postgres),
    catalog: Some(&Dialect::Postgres),
    schema_source: Some(&database::PostgresSchemas),
    schema_target: Some(&Dialect::Postgres),
    change_log: Some(&log::PostgresLog),
    change_target: Some(&Dialect::Postgres),
    table_catalog: Some(&Dialect::Postgres),
    lock_waits: Some(&Dialect::Postgres),
    browser: Some(Browsing {
        example_url: "jdbc:postgresql://host:5432/database",
        open: |params, context| browser::open(Dialect::Postgres, params, context),
    }),
    ..Connector::named("postgresql", "PostgreSQL")
};

pub const GAUSS: Connector = Connector {
    schemes: &["opengauss", "gaussdb"],
    reader: Some(|params, context| Ok(Box::new(PostgresSource::read(Dialect::Gauss, params, context)?))),
    writer: Some(|params, context| Ok(Box::new(PostgresSink::read(Dialect::Gauss, params, context)?))),
    database: Some(&Dialect::Gauss),
    cursors: Some(&Dialect::Gauss),
    catalog: Some(&Dialect::Gauss),
    schema_source: Some(&database::GaussSchemas),
    schema_target: Some(&Dialect::Gauss),
    change_log: Some(&log::GaussLog),
    change_target: Some(&Dialect::Gauss),
    table_catalog: Some(&Dialect::Gauss),
    lock_waits: Some(&Dialect::Gauss),
    table_list: Some(catalog::GAUSS_TABLES),
    browser: Some(Browsing {
        example_url: "jdbc:opengauss://host:5432/database",
        open: |params, context| browser::open(Dialect::Gauss, params, context),
    }),
    ..Connector::named("gaussdb", "GaussDB")
};

impl Database for Dialect {
    fn syntax(&self) -> Syntax {
        Syntax::Postgres
    }

    fn has_logins(&self) -> bool {
        true
    }

    fn shares_snapshots(&self) -> bool {
        true
    }

    fn quote(&self, name: &str) -> String {
        identifier(name)
    }

    fn literal(&self, text: &str) -> String {
        literal(text)
    }

    fn table_sql(&self, written: &str) -> String {
        written.to_owned()
    }

    fn column_name(&self, written: &str) -> String {
        column_name(written)
    }

    fn is_same_column(&self, one: &str, other: &str) -> bool {
        one == other
    }

    fn source(&self, keys: ReaderKeys<Url>, context: &Context) -> Result<Box<dyn Source>> {
        Ok(Box::new(PostgresSource::of_keys(*self, keys, context)?))
    }
}
