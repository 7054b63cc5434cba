//! The two ends of a job that verifies, and the ways to read them.

use std::sync::Arc;

use async_trait::async_trait;
use drover_common::job::Verify;
use drover_common::work::{Attempt, Outcome, Receipt};
use drover_common::{Error, Result};
use drover_connector_api::database::{Access, Catalog, Habits, Probe};
use drover_connector_api::folder::{FileSet, Folder};
use drover_connector_api::{
    Connector, Connectors, Moment, Plan, Sink, SinkSession, Source, SourceSession, Table, Target, Writes,
};

use super::planner::ComparisonPlanner;
use super::{Rows, add_stage, not_verifying};
use crate::assembly::Copying;
use crate::end::{ReadDatabase, ReaderEnd, WriterEnd, WrittenDatabase, read_quietly};
use crate::route::{Checked, Planner, Route};

pub struct Verifier {
    /// `None` for a source that has no catalog, and for a migration, whose own source takes queries.
    pub(super) source: Option<(Arc<ReadDatabase>, &'static dyn Catalog)>,
    pub(super) target: Written,
    pub(super) reader_lists_no_columns: bool,
}

/// Where the copy is.
pub(crate) enum Written {
    /// With the writer's keys and its catalog, unless the job is a migration.
    Database(Access, Option<(Arc<WrittenDatabase>, &'static dyn Catalog)>),
    /// With the files of a job that writes only one set.
    Files(Arc<dyn Folder>, FileSet),
}

impl Verifier {
    pub(crate) fn of_job(reader: &ReaderEnd, writer: &WriterEnd, connectors: Connectors) -> Result<Self> {
        let target = match (writer.database.clone().zip(writer.connector.catalog), writer.connector.folder) {
            (Some((database, catalog)), _) => Written::Database(database.access.clone(), Some((database, catalog))),
            (None, Some(open)) => read_quietly(writer.plugin, |params| {
                let files = FileSet { path: params.required_text("path"), file_name: params.required_text("fileName") };
                open(params, writer.context).map(|folder| Written::Files(folder, files))
            })?,
            (None, None) => {
                let is_able = |other: &Connector| other.catalog.is_some() || other.folder.is_some();
                let lack = connectors.lacking(writer.connector, "read back what it wrote", is_able);
                return Err(lack.context(format!("what {} writes cannot be verified", writer.plugin.name)));
            }
        };
        let source = reader.database.clone().zip(reader.connector.catalog_for_comparing());
        Ok(Self { source, target, reader_lists_no_columns: reader.context.reader_lists_no_columns })
    }

    /// For a job whose source plans the comparisons.
    pub(crate) fn of_migration(target: Written) -> Self {
        Self { source: None, target, reader_lists_no_columns: false }
    }

    /// A session that reads the source for comparisons, or `None` if one that reads splits does as well.
    /// That of a database would check its locks anew for each table, and keep them all.
    pub fn source_session(&self, tokens: &[String]) -> Result<Option<Box<dyn SourceSession>>> {
        let Some((source, _)) = &self.source else { return Ok(None) };
        let servers = source.keys.inputs.iter().map(|input| input.connection).collect();
        Ok(Some(Box::new(source.access.session(tokens)?.for_tables_on(servers))))
    }

    pub(super) fn target_session(&self) -> Result<Box<dyn SourceSession>> {
        let Written::Database(access, _) = &self.target else { return Err(Error::internal("a query for files")) };
        Ok(Box::new(access.session(&[])?))
    }

    /// Those of the server that holds the target's `rows`. Files keep values as they are given.
    pub(super) async fn habits(&self, session: &mut dyn SourceSession, rows: &Rows) -> Result<Habits> {
        match (&self.target, rows) {
            (Written::Database(access, _), Rows::Query { table, .. })
                if let Some(catalog) = access.connector.catalog =>
            {
                catalog.habits(&mut Probe::new(session, *table)).await
            }
            _ => Ok(Habits::default()),
        }
    }

    /// The query by which the job reads one of its tables.
    pub(super) fn select(&self, table: usize) -> Result<String> {
        let keys = self.source.as_ref().map(|(source, _)| &source.keys);
        let found = keys.and_then(|keys| Some(keys.select(keys.inputs.get(table)?, None)));
        found.ok_or_else(|| Error::internal("the plan is another job's"))
    }

    /// A reader of the writer's files. A set without a path stands for the job's own.
    pub(super) fn files(&self, files: &FileSet) -> Result<Box<dyn Source>> {
        let Written::Files(folder, own) = &self.target else { return Err(Error::internal("files in a database")) };
        Ok(folder.source(if files.path.is_empty() { own } else { files }))
    }
}

/// Plans a copy, and the comparisons for the rows that it reads. Leaves out the copy if the job only verifies.
pub(crate) struct Verifying;

#[async_trait]
impl Planner for Verifying {
    async fn plan(&self, route: &Route, checked: &Checked) -> Result<Plan> {
        let verifier = route.verifier.as_ref().ok_or_else(not_verifying)?;
        let mut plan = Copying.plan(route, checked).await?;
        let tokens = plan.snapshot_tokens();
        let mut source = match verifier.source_session(&tokens)? {
            Some(session) => session,
            None => route.source.session(&tokens).await?,
        };
        let mut planner = ComparisonPlanner::new(verifier, route, checked, &plan.splits, source.as_mut());
        let comparisons = planner.comparisons().await?;
        let notes = planner.notes;
        if route.settings.verify == Verify::Only {
            plan.notes.clear();
            plan.splits.clear();
        }
        plan.notes.extend(notes);
        add_stage(&mut plan.after, comparisons);
        Ok(plan)
    }
}

/// The sink of a job that only verifies. It needs no right to write, and asks for no work on the target.
pub(crate) fn untouched(sink: Box<dyn Sink>) -> Box<dyn Sink> {
    Box::new(Untouched(sink))
}

struct Untouched(Box<dyn Sink>);

#[async_trait]
impl Sink for Untouched {
    async fn locate(&self) -> Result<Writes> {
        self.0.locate().await
    }

    async fn check(&self, _: &[Table], _: Moment) -> Result<Target> {
        Ok(Target::default())
    }

    async fn session(&self) -> Result<Box<dyn SinkSession>> {
        Err(Error::internal("a job that only verifies has nothing to write"))
    }

    async fn resolve(&self, _: &Attempt, _: Option<&Receipt>) -> Result<Outcome> {
        Ok(Outcome::Aborted)
    }
}
