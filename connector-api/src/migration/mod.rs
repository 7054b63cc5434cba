//! What a database implements to be migrated from, and to have tables made in it.
//!
//! Between servers of one system, the source plans the target's stages itself, from the server's own DDL.
//! Between two systems, the source fills a [`TableSchema`] for each table, and the target plans from those.

mod bundles;
mod listing;
mod notes;
mod patterns;
mod reshaping;

use async_trait::async_trait;
use drover_common::Result;
use drover_common::work::{Split, Stage};

pub use self::bundles::{BUNDLE_BYTES, SPLIT_BYTES, bundle_label, bundles};
pub use self::listing::list_tables;
pub use self::notes::{Losses, not_carried_over, notes_on};
pub use self::patterns::{FOLLOWER_TABLE_PREFIX, Patterns};
pub use self::reshaping::{Conversion, Converting, Named, Reshaping};
use crate::database::{Access, Probe, Script, Url};
use crate::schema::{Objects, TableSchema};
use crate::sql::{Size, WriterKeys};
use crate::{Context, Sink, Snapshot};

#[async_trait]
pub trait SchemaSource: Send + Sync {
    /// Lists the tables, under the snapshot that their rows will be read under. Changes nothing.
    async fn inventory(&self, migration: &Migration<'_>) -> Result<Inventory>;

    /// Whether it plans the stages for a target of its own system. If not, that is a target like any other.
    fn recreates_itself(&self) -> bool {
        true
    }

    /// As `Source::hold`, for all tables of the migration. Like `guard` it has no default, since a source that takes a
    /// snapshot and forgot either would copy rows from outside it.
    async fn hold(&self, migration: &Migration<'_>, tokens: &[String]) -> Result<Option<Box<dyn Snapshot>>>;

    /// A query that locks the tables, and names those whose rows the snapshot no longer sees.
    fn guard(&self, tables: &[&SourceTable]) -> Option<String>;

    /// What picks the rows of a split that the connector's reader planned. `None` for all of them.
    fn condition(&self, split: &Split) -> Result<Option<String>>;
}

#[async_trait]
pub trait SchemaTarget: Send + Sync {
    /// The writer that a job with these keys would have. It inserts, and its steps may be [`Script`]s.
    fn sink(&self, keys: WriterKeys<Url>, context: &Context) -> Result<Box<dyn Sink>>;

    /// Whether it has `add_stages`.
    fn takes_migrations(&self) -> bool {
        true
    }

    /// See `Target::max_channels`.
    fn max_channels(&self) -> Option<u32> {
        None
    }

    /// Whether its writer takes several tables in one split: see `Writer::next_part`.
    fn takes_tables_together(&self) -> bool;

    /// Whether an upsert on some columns is served by a unique key on only a part of them.
    fn matches_by_any_unique_key(&self) -> bool;

    /// The nearest name that it takes, which is the name itself for one that it takes.
    fn usable_name(&self, _: Named, name: &str) -> String {
        name.to_owned()
    }

    /// Whether `a` and `A` are one column's name.
    fn ignores_case_of_columns(&self) -> bool {
        false
    }

    /// For `createTable`: a statement for each table that makes it, with its columns and keys, unless it exists.
    async fn create_statements(&self, probe: &mut Probe<'_>, tables: &[NewTable]) -> Result<Vec<String>>;

    /// Fails as those statements would. Leaves nothing behind.
    async fn rehearse(&self, target: &Access, script: &Script) -> Result<()>;

    /// For a migration from another system: checks all that can be checked, and adds to the inventory the stages that
    /// make its tables and finish them. Without `overwrite`, it refuses a table that holds rows. Changes nothing.
    async fn add_stages(&self, target: &Access, overwrite: bool, inventory: &mut Inventory) -> Result<()>;
}

pub struct Migration<'a> {
    pub source: &'a Access,
    pub destination: Destination<'a>,
    /// Whether another system's types are written as the source's are, so that it keeps those that it has.
    pub shares_dialect: bool,
    pub patterns: &'a Patterns,
    /// False if the tables are only compared, or go to files. Their columns and keys are then all that is needed.
    pub makes_tables: bool,
    /// Whether tables that hold rows are replaced.
    pub overwrite: bool,
    /// Whether owners and privileges are carried over.
    pub keep_owners: bool,
}

#[derive(Clone, Copy)]
pub enum Destination<'a> {
    SameSystem(&'a Access),
    OtherSystem,
    Files,
}

/// A source's tables at one point in time, and the work on the target before and after their rows are copied.
#[derive(Default)]
pub struct Inventory {
    pub tables: Vec<SourceTable>,
    pub objects: Objects,
    pub snapshot: Option<Box<dyn Snapshot>>,
    pub before: Vec<Stage>,
    pub after: Vec<Stage>,
    pub losses: Losses,
    /// Some stages will wait for a cutover, so they cannot be part of a `Swap` that comes before it.
    pub is_followed: bool,
    pub notes: Vec<String>,
}

/// A table whose rows are copied.
#[derive(Clone, Debug, Default)]
pub struct SourceTable {
    /// For people and folders: without quotes, and with its schema where the source has schemas.
    pub name: String,
    /// As SQL for the source, and for a target of the same system.
    pub sql: String,
    /// What follows `FROM` to read its rows, and none that another table of the migration has.
    pub from: String,
    pub size: Size,
    /// A crash of the server empties it.
    pub is_unlogged: bool,
    pub schema: TableSchema,
    /// A query that names it if it has changed since the snapshot, in place of `SchemaSource::guard`.
    pub guard: Option<String>,
    /// As SQL: the table that takes its rows, if the target's own stays until a `Swap` stage.
    pub staged_as: Option<String>,
}

pub struct NewTable {
    /// Its name as SQL for the target.
    pub sql: String,
    pub schema: TableSchema,
}

/// Queries that list a database's tables, for a system whose schema Drover does not read.
#[derive(Clone, Copy)]
pub struct TableList {
    /// Gives schema, name, and `ONLY` if the name alone stands for other tables' rows too.
    pub tables: &'static str,
    /// Names what has rows, but is no table.
    pub others: Option<&'static str>,
    /// A note on what `tables` cannot know of.
    pub unseen: Option<&'static str>,
}
