//! What a database implements so that a job for it can be put together by picking from lists.

use arrow::datatypes::Field;
use async_trait::async_trait;
use drover_common::{Params, Result};
use futures::future::BoxFuture;

use crate::Context;
use crate::sql::Located;

pub const MOST_TABLES: usize = 10_000;
pub const SAMPLE_ROWS: usize = 10;
/// The server cuts values to this length, so that a large one never travels.
pub const SAMPLE_CHARS: usize = 200;

/// One read-only session. Tables, filters and expressions are SQL, as in a job.
#[async_trait]
pub trait Browser: Send {
    /// Up to [`MOST_TABLES`] tables and views, named as a job would name them.
    async fn tables(&mut self) -> Result<Vec<String>>;

    async fn columns(&mut self, table: &str) -> Result<Vec<ListedColumn>>;

    /// The type of one entry of a select list. After an error the session can still be used.
    async fn expression(&mut self, table: &str, sql: &str) -> Result<Field>;

    /// Up to [`SAMPLE_ROWS`] rows, as the server's own text. An empty filter is none.
    async fn sample(&mut self, table: &str, columns: &[ListedColumn], filter: &str) -> Result<Vec<Row>>;

    /// The SQL for a text.
    fn constant(&self, text: &str) -> String;

    /// Fails at the first entry of a `preSql` or `postSql` that the server cannot parse. None is run, and a name that
    /// does not exist is no fault, since an earlier entry may make it. A system that cannot tell passes them all.
    async fn check_syntax(&mut self, _entries: &[Located<String>]) -> Result<()> {
        Ok(())
    }
}

pub type Row = Vec<Option<String>>;

pub struct ListedColumn {
    /// As the system's source would describe it.
    pub field: Field,
    /// Its name as a job writes it.
    pub sql: String,
    pub leads: Option<Index>,
    /// It takes no NULL, and has no default.
    pub is_required: bool,
    pub is_generated: bool,
}

/// The best index that a column comes first in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Index {
    Primary,
    Unique,
    Other,
}

/// A connection that has yet to be made.
pub type Opening = BoxFuture<'static, Result<Box<dyn Browser>>>;

#[derive(Clone, Copy)]
pub struct Browsing {
    pub example_url: &'static str,
    /// Reads `jdbcUrl`, `username`, `password` and `session`.
    pub open: fn(&Params, &Context) -> Result<Opening>,
}
