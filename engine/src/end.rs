//! One end of a job, for the features that need more of it than its rows.

use std::sync::Arc;

use drover_common::Params;
use drover_common::job::{Findings, Plugin};
use drover_connector_api::database::Access;
use drover_connector_api::sql::{Login, ReaderKeys, WriterKeys};
use drover_connector_api::{Connector, Connectors, Context};

/// A plugin, with the keys that all databases have. Those are read once, for all features.
pub struct End<'a, D> {
    pub plugin: &'a Plugin,
    pub connector: &'static Connector,
    pub context: &'a Context,
    /// `None` unless the connector is a database.
    pub database: Option<Arc<D>>,
}

pub type ReaderEnd<'a> = End<'a, ReadDatabase>;
pub type WriterEnd<'a> = End<'a, WrittenDatabase>;

/// A reader of a database, and what its job says of the tables.
pub struct ReadDatabase {
    pub access: Access,
    pub keys: ReaderKeys<()>,
}

pub struct WrittenDatabase {
    pub access: Access,
    pub keys: WriterKeys<()>,
}

/// Where a job's rows can be counted.
pub enum Destination {
    /// The tables that the writer names.
    Tables(Arc<WrittenDatabase>),
    /// The tables that a migration's splits name. `None` if they are folders.
    Migrated(Option<Access>),
    /// The tables that the splits of a sync file name.
    Synced(Access),
    Other,
}

/// Where a plugin's keys stand in its job.
pub fn params<'a>(plugin: &'a Plugin, findings: &'a Findings) -> Params<'a> {
    findings.params(&format!("{}.parameter", plugin.key), &plugin.parameter)
}

/// The connector that a connection's first URL names.
pub fn connector_of(connection: &Params, connectors: Connectors) -> Option<&'static Connector> {
    connectors.of_url(connection.texts("jdbcUrl").first()?)
}

/// Reads a plugin's keys without noting their problems, which its connector reports.
pub fn read_quietly<T>(plugin: &Plugin, read: impl FnOnce(&Params) -> T) -> T {
    read(&params(plugin, &Findings::default()))
}

impl<'a> ReaderEnd<'a> {
    pub fn new(plugin: &'a Plugin, connector: &'static Connector, context: &'a Context) -> Self {
        let database = read_quietly(plugin, |params| {
            let access = Access::read(connector, params, context)?;
            let login = Login::of(access.database, params);
            let keys = ReaderKeys::read(params, access.database.syntax(), login, |_| Ok(()));
            Some(Arc::new(ReadDatabase { access, keys }))
        });
        Self { plugin, connector, context, database }
    }
}

impl<'a> WriterEnd<'a> {
    pub fn new(plugin: &'a Plugin, connector: &'static Connector, context: &'a Context) -> Self {
        let database = read_quietly(plugin, |params| {
            let access = Access::read(connector, params, context)?;
            let login = Login::of(access.database, params);
            let keys = WriterKeys::read(params, access.database.syntax(), login, |_| Ok(()));
            Some(Arc::new(WrittenDatabase { access, keys }))
        });
        Self { plugin, connector, context, database }
    }
}
