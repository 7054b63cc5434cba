//! One end of a job, for the features that need more of it than its rows.

use drover_common::Params;
use drover_common::job::{Findings, Plugin};
use drover_connector_api::database::Access;
use drover_connector_api::sql::{Login, ReaderKeys, WriterKeys};
use drover_connector_api::{Connector, Context};

#[derive(Clone, Copy)]
pub struct End<'a> {
    pub plugin: &'a Plugin,
    pub connector: &'static Connector,
    pub context: &'a Context,
}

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
    Tables(Box<WrittenDatabase>),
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

impl End<'_> {
    /// Reads the plugin's own keys once more. It has reported their problems already.
    pub fn reread<T>(&self, read: impl FnOnce(&Params) -> T) -> T {
        read(&params(self.plugin, &Findings::default()))
    }

    /// `None` unless the connector is a database.
    pub fn as_read_database(&self) -> Option<ReadDatabase> {
        self.reread(|params| {
            let access = Access::read(self.connector, params, self.context)?;
            let keys =
                ReaderKeys::read(params, access.database.syntax(), Login::of(access.database, params), |_| Ok(()));
            Some(ReadDatabase { access, keys })
        })
    }

    pub fn as_written_database(&self) -> Option<WrittenDatabase> {
        self.reread(|params| {
            let access = Access::read(self.connector, params, self.context)?;
            let keys =
                WriterKeys::read(params, access.database.syntax(), Login::of(access.database, params), |_| Ok(()));
            Some(WrittenDatabase { access, keys })
        })
    }
}
