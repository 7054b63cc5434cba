//! The target's side: batches of changes, each in one transaction.
//!
//! An attempt commits many batches, one after another. `Sink::resolve` gets the receipt of the last one that had
//! permission, if that may not have been committed. It must also undo a later batch that was only prepared.
//!
//! A warehouse has no transaction over several tables. It hides each table's changes by itself, in a staging table or
//! a prepared load, and its receipt lists them all. `commit` then shows them one after another, and `resolve` shows
//! the rest and answers `Committed`. So no batch is applied twice, though a reader may see one table before another.
//! Repeating a batch instead would be wrong: the log leaves unchanged values out, and the target has moved past them.

use std::time::Duration;

use async_trait::async_trait;
use drover_common::work::{Attempt, Receipt, Stage};
use drover_common::{Error, Result};

use crate::database::Access;
use crate::schema::Column;
use crate::{Reader, Rejects};

#[async_trait]
pub trait ChangeTarget: Send + Sync {
    /// Takes out of the stages after a migration's copy those that must wait for the cutover, and returns them: all
    /// that would act on a change or refuse it, such as triggers. It also checks that the account can apply changes.
    async fn hold_back(&self, target: &Access, after: &mut Vec<Stage>) -> Result<Vec<Stage>>;

    /// For a source of another system: the statements that add a column, or else widen it. `table` is SQL.
    async fn alter_column(&self, target: &Access, table: &str, column: &Column, is_new: bool) -> Result<Vec<String>>;

    /// For a source of another system: the statement that fills a column's shorter values with zeros to `length` bytes.
    fn pad_bytes(&self, _table: &str, _column: &str, _length: u32) -> Result<String> {
        Err(Error::user("this target cannot fill its values with zeros, as the source has; copy the tables again"))
    }

    /// The statements that make a column's counter give no number below `next`, and none that a row has.
    /// `table` is SQL, and `column` a name. They do nothing to a column without a counter.
    fn advance_counter(&self, table: &str, column: &str, next: i128) -> Vec<String>;

    /// The least time from one batch to the next, for a target to which many small writes do harm.
    fn batch_interval(&self) -> Option<Duration> {
        None
    }

    /// It is dropped after any error, and before any change of the schema. Dropping it must commit nothing.
    async fn applier(&self, target: &Access) -> Result<Box<dyn Applier>>;
}

#[async_trait]
pub trait Applier: Send {
    /// Starts a batch. `batch` is the number of those that the attempt has prepared before.
    async fn begin(&mut self, attempt: &Attempt, batch: u64) -> Result<()>;

    /// Whether a row that keeps its key is to come as an update. If not, it is deleted and inserted where the log has
    /// all its values. Updates come in no order, so this is safe only for a table with no other unique key.
    async fn prefers_updates(&mut self, table: &ChangedTable) -> Result<bool>;

    /// Removes all rows of a table, as part of the batch.
    async fn truncate(&mut self, table: &ChangedTable) -> Result<()>;

    /// May be called for one table many times in a batch, and for tables in any order. It fails if a row to delete or
    /// update is not there. A row that the target cannot hold goes to the rejects, which take none.
    async fn apply(&mut self, table: &ChangedTable, changes: TableChanges, rejects: &mut Rejects) -> Result<()>;

    /// Changes rows one after another, so that the target's foreign keys cascade. Each has its key, and then its new
    /// values; with none it is deleted. Only a system whose own log gives `Event::Cascading` needs this.
    async fn cascade(&mut self, _table: &ChangedTable, _rows: ChangedRows, _rejects: &mut Rejects) -> Result<()> {
        Err(Error::internal("a cascade for a target that repeats none"))
    }

    /// Leaves only the commit. The receipt is never empty.
    async fn prepare(&mut self) -> Result<Receipt>;

    /// Returns once the batch is durable.
    async fn commit(&mut self) -> Result<()>;
}

/// A table of the target, by the target's own names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ChangedTable {
    /// As a split names it.
    pub sql: String,
    /// The names of the columns by which a row is found. Empty if rows are found by all their values.
    pub key: Vec<String>,
}

/// The net effect of many changes on one table. Each row of the target is deleted or updated at most once.
///
/// The table is valid before and after. It stays so if the deletes run first, then the updates, and last the inserts.
/// But updates may trade values of a unique key among them, if they move keys or the table has other unique keys.
#[derive(Default)]
pub struct TableChanges {
    /// Keys. For a table without a key they are whole rows, each of which removes one row that has exactly its
    /// values, NULLs included.
    pub deleted: Option<ChangedRows>,
    pub updated: Vec<Updates>,
    pub inserted: Option<ChangedRows>,
}

/// Rows that set the same columns. The columns that they leave out keep their values.
pub struct Updates {
    /// Each has the key that the row has now, and then the new values.
    pub rows: ChangedRows,
    /// Whether the key's columns are among those set, and so are listed twice.
    pub moves_keys: bool,
}

pub struct ChangedRows {
    /// The name of the target's column for each of the reader's.
    pub columns: Vec<String>,
    /// Never 0.
    pub count: usize,
    pub reader: Box<dyn Reader>,
}
