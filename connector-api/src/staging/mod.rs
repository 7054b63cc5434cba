//! What a database implements so that its tables can be refreshed in one step.
//!
//! Rows are loaded into staging tables beside their targets, where no reader looks. One last step then applies them
//! all, in one of two ways:
//!
//! - A *swap* puts the staging table in its target's place. Only the connector knows when that keeps all that the
//!   target had.
//! - A *merge* deletes, updates and inserts the rows that differ, in one transaction. It works for every table.

mod checks;
mod merge;

use async_trait::async_trait;
use drover_common::footprint::digest;
use drover_common::work::{Attempt, Receipt};
use drover_common::{Error, Result};
use serde::{Deserialize, Serialize};

pub use self::checks::{Checks, Queries, Reference};
pub use self::merge::{Merge, MergeSyntax};
use crate::Gate;

/// A smaller table is merged, which then costs less than a swap does and holds up no reader.
const LEAST_ROWS_TO_SWAP: u64 = 10_000;
const LEAST_BYTES_TO_SWAP: u64 = 1 << 20;

#[async_trait]
pub trait Staging: Send + Sync {
    /// Whether rows keep every difference as Arrow batches, so that equal ones may be left out before they are staged.
    fn takes_differences(&self) -> bool;

    /// Fills in what the tables' server knows of them, and says how to stage each. Changes nothing.
    async fn prepare(&self, connection: usize, tables: &mut [StagedTable]) -> Result<Vec<Setup>>;

    /// Applies all the tables or none. It is settled by the sink's `resolve`. `receipts` are those of all splits.
    async fn apply(&self, attempt: &Attempt, staged: &Staged, receipts: &[Receipt], gate: &mut dyn Gate) -> Result<()>;
}

/// The staged tables of one server. It is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Staged {
    pub version: u32,
    pub connection: usize,
    pub tables: Vec<StagedTable>,
}

/// What a table's staging tables hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Contents {
    /// `rows` has every row of the source.
    #[default]
    AllRows,
    /// `rows` has the source's rows that equal none of the target's, and `stale` the keys of the target's that equal
    /// none of the source's. A key in both has changed.
    Differences,
    /// The same, where only the keys were compared. Rows are deleted, and none is written.
    Keys,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StagedTable {
    /// As the job writes it.
    pub name: String,
    /// Tells this run's staging tables from those of any other.
    pub run: String,
    pub contents: Contents,
    /// Those that are written. Like all names of columns here, they are unquoted.
    pub columns: Vec<String>,
    /// Those for which rows come with values too, though the server computes them.
    pub generated: Vec<String>,
    /// The others that hold values of their own, if the table is overwritten.
    pub unwritten: Vec<String>,
    /// What rows are matched by. `prepare` chooses one if this is empty, and may find none.
    pub key: Vec<String>,
    /// The job overwrites it. Otherwise it has a key, and rows that are equal must be left alone.
    pub may_replace: bool,
    pub allow_shrink: bool,
    /// Of the source; 0 if there is no guess.
    pub estimated_rows: u64,

    /// SQL for the target, and for its staging tables. These and the rest are set by `prepare`.
    pub target: String,
    pub rows: String,
    pub stale: String,
    /// The target's other unique keys among the written columns.
    pub other_keys: Vec<Vec<String>>,
    /// Written columns that an `UPDATE` cannot set.
    pub fixed: Vec<String>,
    /// Written columns in which the server skips an update to an equal value, such as from 1.10 to 1.1.
    pub loosely_updated: Vec<String>,
    /// Unwritten columns, each with SQL for its default, which a merge gives them as a swap does.
    pub reset: Vec<(String, String)>,
    /// `Some` if `rows` is made to be swapped in: what the connector needs to see that it still fits.
    pub swap: Option<String>,
}

/// The statements that stage one table.
#[derive(Default)]
pub struct Setup {
    /// Drops what earlier runs have left, and makes the staging tables.
    pub create: Vec<String>,
    /// After the load. They may run at the same time.
    pub indexes: Vec<String>,
    /// After those, in order.
    pub finish: Vec<String>,
    /// After every table is finished.
    pub foreign_keys: Vec<String>,
    /// After the tables are applied.
    pub drop: Vec<String>,
    /// Why a table that is overwritten, and large, is merged all the same. It completes "since …".
    pub obstacle: Option<String>,
    /// Whether a foreign key refers to the table.
    pub is_referenced: bool,
}

/// The part that a table of Drover's plays.
#[derive(Clone, Copy)]
pub enum Role {
    Rows,
    Stale,
    /// The target itself, once it is swapped out.
    Past,
}

impl StagedTable {
    /// The name of one of its tables, which stand in the target's schema.
    pub fn name_for(&self, role: Role) -> String {
        format!("{}{}", self.prefix(role), self.run)
    }

    /// Whether a table of that schema is one that any run has made for the same target.
    pub fn is_leftover(&self, name: &str) -> bool {
        [Role::Rows, Role::Stale, Role::Past].into_iter().any(|role| name.starts_with(&self.prefix(role)))
    }

    fn prefix(&self, role: Role) -> String {
        let role = match role {
            Role::Rows => "rows",
            Role::Stale => "stale",
            Role::Past => "past",
        };
        format!("drover_{role}_{:.12}_", digest([&self.target]))
    }

    /// Sets `target`, `rows` and `stale`. `in_schema` gives the SQL for a table of the target's schema.
    pub fn place(&mut self, own_name: &str, in_schema: impl Fn(&str) -> String) {
        self.target = in_schema(own_name);
        (self.rows, self.stale) = (in_schema(&self.name_for(Role::Rows)), in_schema(&self.name_for(Role::Stale)));
    }

    /// Sets `key` and `other_keys` from the table's unique keys, of which the primary one comes first.
    pub fn choose_key(&mut self, mut unique_keys: Vec<Vec<String>>) -> Result<()> {
        unique_keys.retain(|key| self.writes(key));
        let is_asked =
            |key: &Vec<String>| key.len() == self.key.len() && key.iter().all(|name| self.key.contains(name));
        match unique_keys.iter().position(|key| self.key.is_empty() || is_asked(key)) {
            Some(place) if self.key.is_empty() => self.key = unique_keys.remove(place),
            Some(place) => drop(unique_keys.remove(place)),
            None if self.may_replace && self.key.is_empty() => {}
            None => {
                let which = if self.key.is_empty() { String::new() } else { format!(" on ({})", self.key.join(", ")) };
                return Err(Error::user(format!(
                    "{} has no primary key or unique index{which} among the columns written, so its rows cannot be \
                     matched. Write the columns of one, create one, or use overwrite",
                    self.name
                )));
            }
        }
        self.other_keys = unique_keys;
        Ok(())
    }

    /// Sets `reset`. `default` gives none for a counter, or for a column that can be neither NULL nor left out.
    /// Those keep their values, and so do columns that rows are referred to by.
    pub fn choose_resets(&mut self, references: &[Reference], default: impl Fn(&str) -> Option<String>) {
        let is_referenced = |name: &String| {
            references
                .iter()
                .any(|Reference { parent, .. }| parent.table == self.target && parent.columns.contains(name))
        };
        let free = self.unwritten.iter().filter(|name| !is_referenced(name));
        self.reset = free.filter_map(|name| Some((name.clone(), default(name)?))).collect();
    }

    pub fn writes(&self, columns: &[String]) -> bool {
        columns.iter().all(|name| self.columns.contains(name))
    }

    /// The columns of `rows`, if it is made to be merged.
    pub fn loaded(&self) -> impl Iterator<Item = &String> {
        self.columns.iter().chain(&self.generated)
    }

    pub fn has_stale(&self) -> bool {
        self.contents != Contents::AllRows
    }

    /// Whether a swap would be quicker than a merge, into a target of that size.
    pub fn is_worth_swapping(&self, target_bytes: u64) -> bool {
        let may_be_large = self.estimated_rows == 0 && target_bytes == 0;
        self.may_replace
            && (may_be_large || self.estimated_rows >= LEAST_ROWS_TO_SWAP || target_bytes >= LEAST_BYTES_TO_SWAP)
    }

    /// The lists of columns by which a merge looks up rows of `rows`, other than by its keys.
    pub fn lookups<'a>(&self, references: &'a [Reference]) -> Vec<&'a [String]> {
        let ends = references.iter().flat_map(|reference| [&reference.child, &reference.parent]);
        let mut lookups: Vec<&[String]> =
            ends.filter(|end| end.table == self.target).map(|end| &end.columns[..]).collect();
        lookups.retain(|columns| self.writes(columns) && *columns != self.key);
        lookups.sort();
        lookups.dedup();
        lookups
    }
}

/// A table and some of its columns.
#[derive(Clone, Debug, Default)]
pub struct Columns {
    /// As [`StagedTable::target`] would have it.
    pub table: String,
    pub columns: Vec<String>,
}
