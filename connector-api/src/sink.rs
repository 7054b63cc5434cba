//! What a system implements to be written to, and its half of the commit protocol.
//!
//! 1. The writer puts a split where nobody sees it, and `prepare` returns a receipt.
//! 2. The worker asks the coordinator for permission to commit, and the receipt is stored.
//! 3. The worker calls `commit`, and reports.
//!
//! Every attempt that does not report success is followed by `resolve`, before the task is tried again
//! and before the job ends.

use async_trait::async_trait;
use drover_common::work::{Attempt, Outcome, Receipt, Split, Stage, Step};
use drover_common::{Error, Result};

use crate::{Batch, Layout, Rejects, Table, Writes};

/// A writer plugin with its parameters. Making one does no I/O.
#[async_trait]
pub trait Sink: Send + Sync {
    /// Resolves its names, and says what it would erase. What does not exist is no error here.
    /// It may keep its connection for `check`.
    async fn locate(&self) -> Result<Writes>;

    /// Reads what `check` needs of the target, while the source is checked. `check` follows, and reports any error.
    async fn look_ahead(&self) {}

    /// Checks that the target can take the tables. Changes nothing.
    /// If the source failed its own check there are no tables, and only the target itself is checked.
    async fn check(&self, tables: &[Table], moment: Moment) -> Result<Target>;

    /// A session for running tasks, one after another. It is dropped after any error.
    async fn session(&self) -> Result<Box<dyn SinkSession>>;

    /// Ends whatever is left of an attempt, whose worker may be dead or only frozen, and says what became of it.
    ///
    /// Without a receipt the attempt never had permission to commit, and is to be undone. `Aborted` means that
    /// running the task again is safe. May be called many times, from any worker.
    async fn resolve(&self, attempt: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome>;

    /// Whether the one table that it writes has rows, for a sink that is no database's. `None` if it cannot tell.
    async fn has_rows(&self) -> Result<Option<bool>> {
        Ok(None)
    }

    /// For `overwrite` and `mirror`. A sink that has it writes a split into the table which the split names.
    fn staging(&self) -> Option<&dyn crate::staging::Staging> {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// The `before` stages have yet to run, and may create the target.
    BeforePreparing,
    AfterPreparing,
}

/// What a sink found, and what it needs done around the copy.
#[derive(Debug, Default)]
pub struct Target {
    /// Run before the source is planned.
    pub before: Vec<Stage>,
    /// Run after the copy, if the error limit held.
    pub after: Vec<Stage>,
    /// See `PlanRequest::keep_order`.
    pub keep_order: bool,
    /// It is one file, so the splits are joined: see [`crate::joined`].
    pub takes_one_split: bool,
    /// A row replaces the one with its key, so an incremental run may send a changed row again.
    pub merges_rows: bool,
    /// Lowers the job's channels, for a target whose writers would only get in each other's way.
    pub max_channels: Option<u32>,
    /// The name and type of the column that takes each source column, for `drover check`.
    pub columns: Vec<(String, String)>,
    /// Those of `columns` that it can describe as a source would, to warn of types that do not fit.
    pub fields: Vec<arrow::datatypes::Field>,
    /// The columns of numbers that it wants measured, each with the fewest decimals that it should get.
    pub least_scales: crate::sizing::Scales,
    /// Whether the one table that it writes has rows, if the check has seen that anyway.
    pub has_rows: Option<bool>,
    /// For the report.
    pub notes: Vec<String>,
}

pub struct WriteRequest<'a> {
    pub attempt: &'a Attempt,
    pub split: &'a Split,
    pub layout: &'a Layout,
}

#[async_trait]
pub trait SinkSession: Send {
    /// Starts writing a split. Nothing may become visible yet.
    async fn begin<'a>(&'a mut self, request: WriteRequest<'a>) -> Result<Box<dyn Writer + 'a>>;

    /// Runs a step, passing the gate before its first visible effect.
    /// `receipts` are those of all splits, in order, if the step wants them.
    async fn step(&mut self, attempt: &Attempt, step: &Step, receipts: &[Receipt], gate: &mut dyn Gate) -> Result<()>;
}

/// The coordinator's permission to commit a step.
#[async_trait]
pub trait Gate: Send {
    /// Call it once. After an error, nothing may become visible.
    async fn pass(&mut self, receipt: Receipt) -> Result<()>;

    /// It lets nothing pass, as in a rehearsal, so any receipt will do.
    fn is_closed(&self) -> bool {
        false
    }
}

/// One split being written. Dropping it must commit nothing.
#[async_trait]
pub trait Writer: Send {
    /// The one of the layout's native encodings that this writer wants, or `None` for Arrow.
    fn native(&self) -> Option<&'static str>;

    /// `Some` if rows become visible from the next call on. The worker asks before each `write` and before
    /// `prepare`, and at the first `Some` gets its permission to commit, with this receipt.
    fn receipt_in_advance(&self) -> Option<Receipt>;

    /// A row that the target cannot hold goes to the rejects, now or in a later call.
    async fn write(&mut self, batch: Batch, rejects: &mut Rejects) -> Result<()>;

    /// Goes on with the split's next part, which is for another table and is committed with the earlier ones.
    async fn next_part(&mut self, _request: WriteRequest<'_>, _rejects: &mut Rejects) -> Result<()> {
        Err(Error::internal("this writer takes one table in a split"))
    }

    /// Writes what is buffered, so that only the commit is left.
    async fn prepare(&mut self, rejects: &mut Rejects) -> Result<Prepared>;

    async fn commit(self: Box<Self>) -> Result<()>;
}

#[derive(Debug)]
pub struct Prepared {
    pub receipt: Receipt,
    /// The rows that the target took, by its own count where it gives one.
    /// The worker refuses to commit unless these and the rejects add up to the rows read.
    pub rows: u64,
}
