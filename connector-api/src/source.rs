//! What a system implements to be read from.

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use drover_common::work::{Split, Stage};
use drover_common::{Error, Result};

use crate::database::TextRow;
use crate::{Batch, BatchLimit, Layout, Reads, Rejects};

/// A reader plugin with its parameters. Making one does no I/O. It may keep a connection from one call for the next.
#[async_trait]
pub trait Source: Send + Sync {
    /// Resolves its names, so that two spellings of one table are one, and one name in two schemas is two.
    /// What does not exist is no error here.
    async fn locate(&self) -> Result<Reads>;

    /// Checks all that can be checked without reading rows, and describes what will be read.
    async fn check(&self) -> Result<Vec<Table>>;

    /// Cuts the tables into splits that together hold every row once, and takes the snapshot if there is one.
    async fn plan(&self, request: &PlanRequest<'_>) -> Result<Plan>;

    /// Holds the snapshot that any of `tokens` stands for, or takes a new one if there are no tokens.
    /// Fails with `SnapshotLost` if no token works. `None` if this source shares no snapshots.
    async fn hold(&self, tokens: &[String]) -> Result<Option<Box<dyn Snapshot>>>;

    /// Adds a snapshot to the plan of a whole job, if `plan` takes none because taking one holds up the source's writers.
    async fn add_snapshot(&self, _plan: &mut Plan) -> Result<()> {
        Ok(())
    }

    /// A session for reading splits, one after another, under the snapshot of any of `tokens`.
    /// It is dropped after any error.
    async fn session(&self, tokens: &[String]) -> Result<Box<dyn SourceSession>>;

    /// For a resume: what the source holds now that the `planned` splits would not read, such as a new file.
    async fn unplanned(&self, _planned: &[&Split]) -> Result<Option<String>> {
        Ok(None)
    }

    /// What a split is read as, one after another. Small tables may share a split, and so its commit.
    fn parts(&self, split: &Split) -> Result<Vec<Split>> {
        Ok(vec![split.clone()])
    }
}

/// A table, query or set of files.
#[derive(Clone, Debug)]
pub struct Table {
    pub name: String,
    pub schema: SchemaRef,
}

pub struct PlanRequest<'a> {
    /// What `check` returned.
    pub tables: &'a [Table],
    pub channels: u32,
    /// The target expects a table's rows in one run, in order: split only where the job asks for it.
    pub keep_order: bool,
}

#[derive(Default)]
pub struct Plan {
    /// They are leased in this order.
    pub splits: Vec<Split>,
    /// How many of them, from the first, are written only to staging tables.
    pub staged_splits: usize,
    pub snapshot: Option<Box<dyn Snapshot>>,
    /// Work on the target that follows from what the snapshot holds: before the splits, and after them.
    pub before: Vec<Stage>,
    pub after: Vec<Stage>,
    /// Whether a changed row stays in its split, so that the job may resume under another snapshot.
    pub rows_stay_put: bool,
    /// For the report: how the source was split, and how consistent the copy is.
    pub notes: Vec<String>,
    /// For a migration: a file of SQL with all that is not carried over.
    pub leftovers: String,
    /// For a migration: the tables that it makes in place of any of those names, as SQL or as the names of folders.
    pub made_tables: Vec<String>,
}

impl Plan {
    /// What a session joins its snapshot by. Empty if it has none.
    pub fn snapshot_tokens(&self) -> Vec<String> {
        self.snapshot.iter().map(|snapshot| snapshot.token()).collect()
    }
}

/// Keeps one point in time readable until it is dropped.
#[async_trait]
pub trait Snapshot: Send + Sync {
    /// What other processes join it by.
    fn token(&self) -> String;

    /// For the report: how it was taken, and where it is in the source's log.
    fn notes(&self) -> Vec<String> {
        Vec::new()
    }

    /// Keeps the snapshot alive, and returns only when it is lost.
    async fn lost(&self);
}

#[async_trait]
pub trait SourceSession: Send {
    /// Gets ready to read a split.
    async fn open<'a>(&'a mut self, split: &'a Split) -> Result<Box<dyn Reader + 'a>>;

    /// Gets ready to read any query, on the server of one of the tables. A `Database` must have this.
    async fn query<'a>(&'a mut self, _table: usize, _query: Query) -> Result<Box<dyn Reader + 'a>> {
        Err(Error::internal("a query for a reader that is no database"))
    }

    /// The rows of queries for text and integers, all in one round trip. `None` if they must be read one by one.
    async fn texts(&mut self, _table: usize, _queries: &[String]) -> Result<Option<Vec<Vec<TextRow>>>> {
        Ok(None)
    }
}

/// A query's text. If it reads a table's rows, it is cut where its select list ends, so that a reader can add to that.
pub struct Query {
    pub head: String,
    pub tail: Option<String>,
}

impl Query {
    /// For rows that are copied or compared, with which a reader takes the same care as with a table's.
    pub fn for_rows(sql: impl Into<String>) -> Self {
        Self { head: sql.into(), tail: Some(String::new()) }
    }

    pub fn sql(&self) -> String {
        format!("{}{}", self.head, self.tail.as_deref().unwrap_or_default())
    }
}

impl From<String> for Query {
    fn from(head: String) -> Self {
        Self { head, tail: None }
    }
}

pub struct ReadRequest<'a> {
    /// One of the layout's native encodings, or `None` for Arrow. The same in every call.
    pub native: Option<&'static str>,
    pub limit: BatchLimit,
    pub rejects: &'a mut Rejects,
}

/// One split being read. Dropping it early must stop the query on the server.
#[async_trait]
pub trait Reader: Send {
    fn layout(&self) -> Layout;

    /// The next rows; `None` only when the source has confirmed that the split is whole.
    /// A row that cannot be read goes to the rejects, and not into a batch.
    async fn next(&mut self, request: ReadRequest<'_>) -> Result<Option<Batch>>;
}
