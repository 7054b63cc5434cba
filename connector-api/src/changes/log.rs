//! The source's side: a log of committed transactions, which goes on exactly where a copy's snapshot ends.

use std::sync::Arc;

use async_trait::async_trait;
use drover_common::Result;
use drover_common::work::Spec;
use jiff::Timestamp;

use super::Row;
use crate::Reader;
use crate::migration::{Inventory, Migration, SourceTable};

/// `name` stands for the pair of source and target. It has at most 32 lower-case letters, digits and `_`.
#[async_trait]
pub trait ChangeLog: Send + Sync {
    /// Says all that the server, the account or a table lacks for following, and how to set it. Changes nothing.
    async fn check(&self, migration: &Migration<'_>) -> Result<()>;

    /// False if the server leaves some changes out of its log, so that only comparing all rows makes a cutover safe.
    fn is_complete(&self) -> bool {
        true
    }

    /// For the foreign keys whose cascades the log leaves to the target: each column, and the one that it refers to.
    /// Both are the name of a table and of its column.
    async fn unlogged_cascades(&self, _migration: &Migration<'_>) -> Result<Vec<[(String, String); 2]>> {
        Ok(Vec::new())
    }

    /// Has the source keep its log, and takes the inventory under the snapshot at which that log starts.
    /// After an error, it keeps nothing.
    async fn start(&self, migration: &Migration<'_>, name: &str) -> Result<LogStart>;

    /// Reads on from `position`. It fails for good if any of the log after that is lost.
    async fn open(&self, migration: &Migration<'_>, spec: &Spec, position: &str) -> Result<Box<dyn LogReader>>;

    /// At the end of a cutover: for people, the changes of the schema since the start that the log did not give, and
    /// that the target is not known to have.
    async fn drift(&self, _migration: &Migration<'_>, _spec: &Spec) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Lets go of what the source keeps for the start that gave `spec`. It may be gone already.
    async fn release(&self, migration: &Migration<'_>, spec: &Spec) -> Result<()>;

    /// The same for all starts under `name`, but for the one to `keep`. Returns what it removed, for people.
    async fn release_all(&self, migration: &Migration<'_>, name: &str, keep: Option<&Spec>) -> Result<Vec<String>>;
}

pub struct LogStart {
    pub inventory: Inventory,
    /// Stored once, with the plan. It may be large, and is the place for the tables as the snapshot has them.
    pub spec: Spec,
    /// See [`Commit::position`].
    pub position: String,
}

/// No call is cancelled, unless the reader is then dropped.
#[async_trait]
pub trait LogReader: Send {
    /// The next events, in the log's order, of about a megabyte at most. It returns within a second, with none if
    /// none has come, unless it has work to do. Events of tables that are not followed are left out.
    async fn next(&mut self) -> Result<Vec<Event>>;

    /// Tells the source that the target has all up to `position` for good. It is called about once a second, also
    /// while `next` is not, and so keeps the connection alive.
    async fn confirm(&mut self, position: &str) -> Result<()>;

    /// Notes where the log ends now. A [`Commit`] that `is_at_mark` follows, even if the source is idle, once every
    /// transaction and every change of the schema up to now has been given.
    async fn mark_end(&mut self) -> Result<()>;

    async fn backlog(&mut self, position: &str) -> Result<Backlog>;

    /// For people: the transactions that have written a followed table, and have not ended.
    async fn open_writers(&mut self) -> Result<Vec<String>>;

    /// Those that the target has a table for, as far as the log has been read. Only their names and `from` are needed.
    fn tables(&self) -> Vec<SourceTable>;

    /// The columns that the source numbers, as they stand now.
    async fn counters(&mut self) -> Result<Vec<Counter>>;

    /// Whether the target may get a counter only once `ChangeLog::drift` has named it. They are then set once more.
    fn has_late_counters(&self) -> bool {
        false
    }
}

/// The reader's own number for a table.
pub type TableId = u64;

pub enum Event {
    /// Comes before a table's first change, and again when its columns have changed.
    Table(TableId, Arc<LoggedTable>),
    Insert(TableId, Row),
    Update {
        table: TableId,
        /// It has a cell for each column, of which only the key's need values. `None` if the key is the same as in
        /// `new`. A table without a key always has it, and whole.
        old: Option<Row>,
        new: Row,
    },
    /// With the row as in `old` above.
    Delete(TableId, Row),
    Truncate(TableId),
    /// Changes whose foreign keys have changed further rows, which the log leaves out. Only for a table with a key, and
    /// a target of the source's own system.
    Cascading(TableId, Cascading),
    /// A batch may end here, and nowhere else. It may be left out where another soon follows, and may come with no
    /// change before it.
    Commit(Commit),
    /// Comes only after a `Commit`, or before any change. It is not part of a batch, so after a crash it comes again.
    Alter(Box<Alteration>),
    /// The reader cannot go on. What is not committed is rolled back, and the log is opened again.
    Restart,
}

/// With whole rows.
pub enum Cascading {
    Deletes(Vec<Row>),
    Update { old: Row, new: Row },
}

#[derive(Clone, Debug)]
pub struct Commit {
    /// Where to read on from. It is stored with every batch, so it holds only what has changed since the start's spec.
    pub position: String,
    /// When the source committed the transaction. `None` if there was none.
    pub at: Option<Timestamp>,
    /// See [`LogReader::mark_end`].
    pub is_at_mark: bool,
}

pub struct LoggedTable {
    /// Its names are as in the inventory. Its schema has a column for each cell of a row, and the key by which rows
    /// are found: unique at every moment, and never NULL. Without one, rows are found by all their values.
    pub table: SourceTable,
    pub decoder: Box<dyn RowDecoder>,
}

#[async_trait]
pub trait RowDecoder: Send + Sync {
    /// A reader that gives these rows just as the copy's would. Each has a cell for each of `columns`, and none is
    /// `Unchanged`. Those are places in the table's schema, in any order, and may repeat.
    async fn reader(&self, columns: &[usize], rows: Vec<Row>) -> Result<Box<dyn Reader>>;
}

pub struct Alteration {
    /// As it is afterwards. For a change of one column, only its names and that column need to be complete.
    pub table: SourceTable,
    pub kind: AlterationKind,
    /// The statements for a target of the source's own system. They are not run if it has the new table or column.
    pub statements: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AlterationKind {
    /// It is empty. Its rows follow as changes.
    NewTable,
    /// The table's rows take the column's default.
    NewColumn(String),
    /// The column takes more values than before.
    WiderColumn(String),
    /// The same for a column of bytes, whose values have all been filled with zeros to this length.
    PaddedColumn(String, u32),
    /// Labels of an enum in its type were renamed. The statements fail until the target has the source's labels.
    RelabelledColumn(String),
    /// It is gone, or has another name. The job stops while the target has it with rows.
    DroppedTable,
    /// The same. The job stops while the target has it.
    DroppedColumn(String),
    /// It has another name, and another column has its old one. The job stops until the target has both, in their order.
    ReplacedColumn {
        name: String,
        renamed_to: String,
        /// Whether it comes before the other.
        is_first: bool,
    },
}

impl AlterationKind {
    /// Whether it is of a table or a column as that was before.
    pub fn is_removal(&self) -> bool {
        matches!(self, Self::DroppedTable | Self::DroppedColumn(_) | Self::ReplacedColumn { .. })
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    /// The log after the position.
    pub behind_bytes: u64,
    /// The log that the source keeps only for this follower.
    pub held_bytes: u64,
}

pub struct Counter {
    /// Only its names are needed.
    pub table: SourceTable,
    pub column: String,
    /// The number that the source would give next.
    pub next: i128,
}
