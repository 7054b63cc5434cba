//! Sessions that read: one file, or each of a job's.

use std::sync::Arc;

use async_trait::async_trait;
use drover_common::work::Split;
use drover_common::{Error, Result};
use drover_connector_api::database::Probe;
use drover_connector_api::sql::TablePlanner;
use drover_connector_api::{Plan, PlanRequest, Query, Reader, SourceSession};

use super::columns::KnownKinds;
use super::plan::{self, SplitSpec};
use super::rows::Rows;
use super::{Depth, Shared};
use crate::sqlite::address::Address;
use crate::sqlite::connection::{Connection, Purpose};

/// Starts a query whose columns go by a sample, even in a session that reads whole tables for them.
pub const BY_SAMPLE: &str = "/* by sample */ ";

/// An open file that takes queries. Each is a transaction of its own.
pub struct File {
    pub connection: Connection,
    known: KnownKinds,
    depth: Depth,
}

impl File {
    pub async fn open(address: &Address, purpose: Purpose, depth: Depth) -> Result<Self> {
        Ok(Self { connection: Connection::open(address, purpose).await?, known: KnownKinds::default(), depth })
    }

    pub(super) fn sharing(self, known: &KnownKinds) -> Self {
        Self { known: known.clone(), ..self }
    }

    pub fn probe(&mut self) -> Probe<'_> {
        Probe::new(self, 0)
    }

    pub async fn rows(&self, sql: String) -> Result<Rows<'_>> {
        let depth = if sql.starts_with(BY_SAMPLE) { Depth::Sample } else { self.depth };
        Rows::start(&self.connection, self.known.clone(), depth, sql).await
    }
}

#[async_trait]
impl SourceSession for File {
    async fn open<'a>(&'a mut self, _: &'a Split) -> Result<Box<dyn Reader + 'a>> {
        Err(Error::internal("a split for a session that takes only queries"))
    }

    async fn query<'a>(&'a mut self, _: usize, query: Query) -> Result<Box<dyn Reader + 'a>> {
        Ok(Box::new(self.rows(query.sql()).await?))
    }
}

pub(super) struct Session {
    source: Arc<Shared>,
    /// The file that was read last, and its place among the job's connections.
    open: Option<(usize, File)>,
}

impl Session {
    pub fn new(source: &Arc<Shared>) -> Self {
        Self { source: source.clone(), open: None }
    }

    pub async fn file_of(&mut self, table: usize) -> Result<&mut File> {
        let input = self.source.keys.inputs.get(table).ok_or_else(|| Error::internal("the plan is another job's"))?;
        let file = match self.open.take() {
            Some((connection, file)) if connection == input.connection => file,
            _ => self.source.open(input.connection).await?.1,
        };
        Ok(&mut self.open.insert((input.connection, file)).1)
    }
}

#[async_trait]
impl TablePlanner for Session {
    async fn add_splits(&mut self, place: usize, request: &PlanRequest<'_>, plan: &mut Plan) -> Result<()> {
        let source = self.source.clone();
        plan::add_splits(&source.keys, place, self.file_of(place).await?, request, plan).await
    }
}

#[async_trait]
impl SourceSession for Session {
    async fn open<'a>(&'a mut self, split: &'a Split) -> Result<Box<dyn Reader + 'a>> {
        let (source, spec) = (self.source.clone(), split.spec.decode::<SplitSpec>()?);
        let file = self.file_of(split.table).await?;
        let mut rows =
            file.rows(source.keys.select(&source.keys.inputs[split.table], spec.condition.as_deref())).await?;
        if spec.kinds.len() == rows.kinds.len() {
            rows.kinds = spec.kinds;
        }
        Ok(Box::new(rows))
    }

    async fn query<'a>(&'a mut self, table: usize, query: Query) -> Result<Box<dyn Reader + 'a>> {
        self.file_of(table).await?.query(table, query).await
    }
}
