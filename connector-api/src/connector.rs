//! A system that Drover can read or write, and what else it can do.

use drover_common::{Error, Params, Result};

use crate::alias::Alias;
use crate::browser::Browsing;
use crate::changes::{ChangeLog, ChangeTarget};
use crate::database::tables::TableCatalog;
use crate::database::{Catalog, CursorSql, Database, LockWaits};
use crate::folder::{MakeFileSink, OpenFolder};
use crate::migration::{SchemaSource, SchemaTarget, TableList};
use crate::sql::scheme_of;
use crate::{Context, Sink, Source};

pub type MakeSource = fn(&Params, &Context) -> Result<Box<dyn Source>>;
pub type MakeSink = fn(&Params, &Context) -> Result<Box<dyn Sink>>;

/// Every ability is optional. A feature works for each connector that has the abilities which it needs.
pub struct Connector {
    /// Its plugins' names, without `reader` and `writer`.
    pub name: &'static str,
    /// For people.
    pub title: &'static str,
    /// Those of its URLs, the usual one first.
    pub schemes: &'static [&'static str],
    /// Further plugins that it serves.
    pub aliases: &'static [Alias],
    pub reader: Option<MakeSource>,
    pub writer: Option<MakeSink>,
    /// It takes SQL queries. The next five abilities build on this one.
    pub database: Option<&'static dyn Database>,
    /// For incremental runs.
    pub cursors: Option<&'static dyn CursorSql>,
    /// For verifying it as a target, and for taking keys and exact types from it as a source.
    pub catalog: Option<&'static dyn Catalog>,
    /// For migrating from it.
    pub schema_source: Option<&'static dyn SchemaSource>,
    /// For `createTable`, and for migrating to it.
    pub schema_target: Option<&'static dyn SchemaTarget>,
    /// For migrating from it to files, if it has no `schema_source`.
    pub table_list: Option<TableList>,
    /// For following it. It builds on `schema_source`.
    pub change_log: Option<&'static dyn ChangeLog>,
    /// For keeping it equal to a source that is followed. It builds on `schema_target` and `catalog`.
    pub change_target: Option<&'static dyn ChangeTarget>,
    /// For a job of many tables, at either end.
    pub table_catalog: Option<&'static dyn TableCatalog>,
    /// For naming who blocks a write to it. It builds on `database`.
    pub lock_waits: Option<&'static dyn LockWaits>,
    /// For the console's wizard.
    pub browser: Option<Browsing>,
    /// It writes files that keep their types: for verifying them, and for migrating to a folder.
    pub folder: Option<OpenFolder>,
    /// It writes a file or folder in the format that its name or keys tell. Its reader reads those.
    pub file_sink: Option<MakeFileSink>,
}

impl Connector {
    /// One with no ability.
    pub const fn named(name: &'static str, title: &'static str) -> Self {
        Self {
            name,
            title,
            schemes: &[],
            aliases: &[],
            reader: None,
            writer: None,
            database: None,
            cursors: None,
            catalog: None,
            schema_source: None,
            schema_target: None,
            table_list: None,
            change_log: None,
            change_target: None,
            table_catalog: None,
            lock_waits: None,
            browser: None,
            folder: None,
            file_sink: None,
        }
    }

    /// The catalog, if queries of its tables find the rows that its splits do.
    pub fn catalog_for_comparing(&self) -> Option<&'static dyn Catalog> {
        self.catalog.filter(|_| self.database.is_some_and(|database| !database.snapshots_only_splits()))
    }

    fn reader_name(&self) -> String {
        format!("{}reader", self.name)
    }

    fn writer_name(&self) -> String {
        format!("{}writer", self.name)
    }
}

/// All that a program has.
#[derive(Clone, Copy)]
pub struct Connectors(pub &'static [Connector]);

impl Connectors {
    pub fn iter(self) -> impl Iterator<Item = &'static Connector> + Clone {
        self.0.iter()
    }

    pub fn readers(self) -> impl Iterator<Item = (String, &'static Connector, MakeSource)> {
        self.iter().filter_map(|connector| Some((connector.reader_name(), connector, connector.reader?)))
    }

    pub fn writers(self) -> impl Iterator<Item = (String, &'static Connector, MakeSink)> {
        self.iter().filter_map(|connector| Some((connector.writer_name(), connector, connector.writer?)))
    }

    pub fn of_url(self, url: &str) -> Option<&'static Connector> {
        let scheme = scheme_of(url)?;
        self.iter().find(|connector| connector.schemes.contains(&scheme.as_str()))
    }

    /// Says what a connector cannot do, and which others can. `ability` follows "cannot": "create tables".
    pub fn lacking(self, connector: &Connector, ability: &str, has_it: impl Fn(&Connector) -> bool) -> Error {
        let able: Vec<&str> = self.iter().filter(|other| has_it(other)).map(|other| other.title).collect();
        Error::user(format!("the connector for {} cannot {ability}; these can: {}", connector.title, able.join(", ")))
    }
}
