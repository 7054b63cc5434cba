//! Proves that a target holds the source's rows, and names the keys of those that differ.
//!
//! Each range of a table is compared in up to three ways, and the first that finds no difference ends it:
//! 1. Between databases of one kind, each server counts and sums its own rows.
//! 2. Both sides are read, the source's rows are converted as a copy would, and hashes are summed in buckets.
//! 3. The rows of the buckets that differ are read again, and matched by key.

mod compare;
pub(crate) mod cutting;
pub(crate) mod hashes;
mod hashing;
mod job;
mod ledger;
mod planner;
pub(crate) mod ranges;
mod spill;

use drover_common::work::{Comparison, Spec, Split, Stage, StageKind, Work};
use drover_common::{Error, Result};
use drover_connector_api::folder::FileSet;
use serde::{Deserialize, Serialize};

pub use self::compare::compare;
pub(crate) use self::compare::shared_native;
pub use self::job::Verifier;
pub(crate) use self::job::{Verifying, Written, untouched};
pub(crate) use self::planner::written_columns;
pub(crate) use self::ranges::{Comparisons, Pairing, SideQuery};

/// The names under which a comparison tallies its differences.
pub const MISSING: &str = "missing";
pub const EXTRA: &str = "extra";
pub const CHANGED: &str = "changed";
pub const UNNAMED: &str = "unnamed";

/// The same rows on both sides. A comparison's spec is a list of these.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Range {
    pub table: String,
    pub source: Vec<Rows>,
    pub target: Vec<Rows>,
    /// The place among the source's columns of each of the target's. Empty if it is the same.
    pub places: Vec<usize>,
    /// Places among the target's columns. Without a key, a row is known by all its values.
    pub key: Vec<usize>,
    /// Target columns that keep less than microseconds, in a job that may round.
    pub clocks: Vec<hashes::Clock>,
    /// Whether the job promises not to round, so that a rounded value is a difference.
    pub is_exact: bool,
    /// The places of the target's columns that may round even so, since the user chose their types.
    pub cast: Vec<usize>,
    /// Whether the target has no empty text, but stores NULL for it.
    pub empty_is_null: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Rows {
    Query {
        /// The table whose server is asked.
        table: usize,
        sql: String,
        /// A query for the count and checksum of the same rows.
        checksum: Option<String>,
    },
    /// A query for each of these tables of the job's reader. It is written when it runs, as they may be thousands.
    Inputs {
        tables: std::ops::Range<usize>,
        /// What picks the range's rows from each.
        condition: Option<String>,
        /// The select list that counts and sums them.
        sums: Option<String>,
    },
    /// Of a source that takes no queries.
    Split(Split),
    /// The files that a writer made.
    Files(FileSet),
}

pub(crate) fn comparison(label: String, ranges: &[Range]) -> Result<Comparison> {
    Ok(Comparison { label, spec: Spec::new(&ranges)? })
}

/// Verifying follows all that the target needs in order to be whole, and precedes what its user does with it.
pub(crate) fn add_stage(after: &mut Vec<Stage>, comparisons: Vec<Comparison>) {
    let place = after.iter().position(|stage| stage.kind == StageKind::PostSql).unwrap_or(after.len());
    after.insert(place, Stage { kind: StageKind::Verify, tasks: comparisons.into_iter().map(Work::Compare).collect() });
}

fn not_verifying() -> Error {
    Error::internal("a comparison belongs to a job that does not verify")
}
