//! Makes target tables equal to their sources in one step: `overwrite`, `mirror`, and the deletes of an incremental run.
//!
//! All three load staging tables, which the target's [`Staging`] then applies together. An overwrite stages every row.
//! A mirror reads each range of the target beside the source's, and stages only the rows that differ.

mod comparing;
mod ends;
mod job;
mod keys;
mod plan;
mod sink;
mod stages;

use drover_common::work::Stage;
use drover_common::{Error, Result};
use drover_connector_api::Sink;
use drover_connector_api::database::Access;
use drover_connector_api::sql::{NamedTarget, split_write_mode};
use drover_connector_api::staging::Staging;

pub use self::comparing::Comparing;
pub(crate) use self::keys::{Refreshing, ask_for_reader_keys, ask_for_writer_keys};
pub use self::plan::{check, plan};
pub use self::sink::{discard, sink};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Overwrite,
    Mirror,
    /// Only deletes the rows whose keys the source lacks.
    Deletes,
}

impl Mode {
    /// `None` for a `writeMode` that writes straight to the target.
    pub(crate) fn of_write_mode(text: &str) -> Option<Self> {
        match split_write_mode(text).0.as_str() {
            "overwrite" => Some(Self::Overwrite),
            "mirror" => Some(Self::Mirror),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct RefreshedTable {
    /// The target, as a writer would name it.
    pub name: String,
    pub connection: usize,
    /// The unquoted name of the target's column that takes each of the source's.
    pub columns: Vec<String>,
    /// Empty for the target's own.
    pub key: Vec<String>,
    pub mode: Mode,
    pub allow_shrink: bool,
    pub estimated_rows: u64,
    /// `None` if the source's rows can only be read by its own splits.
    pub source: Option<SourceQuery>,
}

/// A query for all of a table's rows, which can be a part of other queries.
#[derive(Clone, Debug)]
pub struct SourceQuery {
    /// The table that it reads, as SQL. Empty if there is no single one.
    pub table: String,
    pub connection: usize,
    pub sql: String,
    /// The names in its result.
    pub columns: Vec<String>,
    /// The places of the columns that are changed on their way to the writer.
    pub edited: Vec<usize>,
}

pub struct Request<'a> {
    pub source: Option<&'a Access>,
    /// Those of the snapshot that the source is read under.
    pub tokens: &'a [String],
    pub target: &'a Access,
    pub tables: &'a [RefreshedTable],
    pub channels: u32,
}

#[derive(Default)]
pub struct Planned {
    pub before: Vec<Stage>,
    pub after: Vec<Stage>,
    pub notes: Vec<String>,
    /// One for each table.
    pub loads: Vec<Load>,
}

/// How a table's rows are staged.
pub enum Load {
    /// All of them, by the source's own splits.
    Whole(NamedTarget),
    /// By these, each of which must be a split by itself.
    Ranges(Vec<MirroredRange>),
    /// By the plan's steps.
    Nothing,
}

/// A split's spec must have `into` and `mirror` under these names, for [`sink`] to find them.
pub struct MirroredRange {
    pub label: String,
    pub estimated_rows: u64,
    /// Reads it from the source.
    pub sql: String,
    pub into: NamedTarget,
    pub mirror: Comparing,
}

fn staging_of(sink: &dyn Sink) -> Result<&dyn Staging> {
    sink.staging().ok_or_else(|| Error::user("this kind of target cannot be overwritten or mirrored"))
}
