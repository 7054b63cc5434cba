//! A system that takes SQL, as the features see it that span both ends of a job.
//!
//! They move all rows through the ordinary readers and writers, which [`Access`] makes as it needs them.

mod access;
mod catalog;
pub mod cursor;
mod lock_waits;
mod probe;
mod rehearsal;
mod renewing;
mod script;
pub mod tables;

use drover_common::Result;
use serde_json::{Map, Value};

pub use self::access::{Access, Url};
pub use self::catalog::{Catalog, Checksum, Habits, TypedName, read_columns};
pub use self::cursor::CursorSql;
pub use self::lock_waits::LockWaits;
pub use self::probe::{Probe, TextRow, texts};
pub use self::renewing::RenewingSession;
pub use self::script::Script;
use crate::schema::TableSchema;
use crate::sql::{ReaderKeys, Syntax};
use crate::{Context, Source};

/// How a system writes names and text, and how to read from it.
pub trait Database: Send + Sync {
    fn syntax(&self) -> Syntax;

    /// Whether a connection needs a user's name.
    fn has_logins(&self) -> bool;

    /// Whether several sessions can read at one point in time.
    fn shares_snapshots(&self) -> bool;

    /// Whether it has a type for all times with so many decimals, which are more than six.
    fn keeps_time_decimals(&self, _count: u32) -> bool {
        false
    }

    /// Whether its splits are read at one point in time that other queries cannot share.
    fn snapshots_only_splits(&self) -> bool {
        false
    }

    fn quote(&self, name: &str) -> String;

    /// What a new table or column is called that has this name elsewhere.
    fn usual_name(&self, name: &str) -> String {
        name.to_owned()
    }

    /// Any text as an SQL constant.
    fn literal(&self, text: &str) -> String;

    /// SQL for a table that a writer names.
    fn table_sql(&self, written: &str) -> String;

    /// The name of a column that a job lists, with or without quotes.
    fn column_name(&self, written: &str) -> String;

    fn is_same_column(&self, one: &str, other: &str) -> bool;

    /// The reader that a job with these keys would have.
    fn source(&self, keys: ReaderKeys<Url>, context: &Context) -> Result<Box<dyn Source>>;

    /// A writer's keys in the form that [`crate::sql::WriterKeys`] reads, if DataX's plugin takes them in another.
    fn usual_writer_keys(&self, _given: &Map<String, Value>) -> Option<Map<String, Value>> {
        None
    }
}

impl dyn Database {
    /// The table, with the usual names for its columns.
    pub fn with_usual_names(&self, mut table: TableSchema) -> TableSchema {
        let columns = table.columns.iter_mut().map(|column| &mut column.name);
        let parts = table.indexes.iter_mut().flat_map(|index| &mut index.parts).map(|part| &mut part.column);
        columns.chain(parts).chain(&mut table.key).for_each(|name| *name = self.usual_name(name));
        table
    }

    pub fn quote_all(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
        names.into_iter().map(|name| self.quote(name.as_ref())).collect::<Vec<_>>().join(", ")
    }
}
