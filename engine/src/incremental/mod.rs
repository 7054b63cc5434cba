//! Incremental runs: a database reader copies only the rows that earlier runs have not.
//!
//! This wraps the reader, and needs nothing of it but [`SourceSession::query`] and its [`CursorSql`]. The coordinator
//! keeps the [`Watermark`], hands it to [`Incremental::plan_from`], and stores the new one when the job succeeds.

mod buckets;
mod census;
mod column;
mod continuity;
mod edge;
mod filters;
mod listing;
mod one_table;
mod options;
mod relation;
mod reshaping;
mod session;
mod sieve;
mod splits;
mod transactions;
mod watermark;
mod window;
mod witnesses;

use std::sync::Arc;

use async_trait::async_trait;
use drover_common::checkpoint::CheckpointClaim;
use drover_common::footprint::Increment;
use drover_common::job::{Findings, Verify};
use drover_common::work::Split;
use drover_common::{Error, Job, Params, Result};
use drover_connector_api::database::{CursorSql, Database, Probe};
use drover_connector_api::{
    Connector, Connectors, Plan, PlanRequest, Query, Reader, Reads, Snapshot, Source, SourceSession, Table,
};

use self::continuity::CreatedTarget;
pub(crate) use self::one_table::TableRun;
pub use self::options::is_name;
use self::options::{Options, derived_name};
pub(crate) use self::options::{TARGET_KEYS, spelling};
use self::relation::Relation;
use self::session::PausingSession;
use self::sieve::SievedReader;
use self::splits::SplitSpec;
pub(crate) use self::watermark::watermark_arguments;
pub use self::watermark::{Position, Watermark};
use self::window::WindowPlanner;
use crate::end::{self, ReaderEnd, WriterEnd};
use crate::route::Checked;

/// Each takes a share of the room in one stored record.
const MOST_TABLES: usize = 500;

#[derive(Clone)]
pub struct Incremental(Arc<Shared>);

struct Shared {
    source: Box<dyn Source>,
    options: Options,
    database: &'static dyn Database,
    cursors: &'static dyn CursorSql,
    relations: Vec<Relation>,
    created_target: Option<CreatedTarget>,
}

/// Asks for the keys that `reader` has if it can be incremental, for the job's schema.
pub(crate) fn ask_for_keys(reader: &Connector, params: &Params) {
    if reader.cursors.is_some() {
        Options::read(&params.object("incremental"), str::to_owned);
    }
}

impl Incremental {
    /// The job's source, wrapped if its reader has the key `incremental`. Problems are noted in `findings`.
    pub(crate) fn wrap(
        source: Box<dyn Source>,
        job: &Job,
        reader: &ReaderEnd,
        writer: Option<&WriterEnd>,
        connectors: Connectors,
        findings: &Findings,
    ) -> (Box<dyn Source>, Option<Self>) {
        let params = end::params(reader.plugin, findings);
        // A job that only verifies compares whole tables, and must not move the watermark.
        if job.settings.verify == Verify::Only {
            params.accept(&["incremental"]);
            return (source, None);
        }
        if params.value("incremental").is_none() {
            return (source, None);
        }
        let Some((read, cursors)) = reader.database.as_ref().zip(reader.connector.cursors) else {
            let lack = connectors.lacking(reader.connector, "read only new rows", |other| other.cursors.is_some());
            params.refuse("incremental", format!("only a database reader can be incremental: {lack}"));
            return (source, None);
        };
        let keys = &read.keys;
        if keys.inputs.len() > MOST_TABLES {
            params.refuse("incremental", format!("takes at most {MOST_TABLES} tables in one job"));
            return (source, None);
        }
        let relations: Vec<Relation> = keys.inputs.iter().map(|input| Relation::new(keys, input, cursors)).collect();
        let first_table = relations.first().and_then(|relation| relation.table.as_deref()).unwrap_or("query");
        let first_table = first_table.rsplit('.').next().unwrap_or_default();
        let derive_name = |column: &str| derived_name(job, first_table, column, cursors.login_is_schema());
        let mut options = Options::read(&params.object("incremental"), derive_name);
        for sql in options.key.iter_mut().chain([&mut options.column]) {
            *sql = keys.syntax.bare(sql);
        }
        options.claim.is_read_only |= job.settings.dry_run;
        let database = read.access.database;
        let created_target = writer.and_then(CreatedTarget::of);
        let incremental = Self(Arc::new(Shared { source, options, database, cursors, relations, created_target }));
        (Box::new(incremental.clone()), Some(incremental))
    }

    pub fn claim(&self) -> &CheckpointClaim {
        &self.0.options.claim
    }

    pub(crate) fn increment(&self) -> Increment {
        let Shared { options, relations, .. } = &*self.0;
        Increment {
            name: options.claim.name.clone(),
            is_named: options.is_named,
            column: options.column.to_lowercase(),
            positions: relations.iter().map(|relation| relation.name.clone()).collect(),
            wipes_target: false,
        }
    }

    /// Plans the rows that the watermark `name` lacks, and returns the watermark that holds once they are copied.
    pub async fn plan_from(&self, name: &str, watermark: &Watermark, checked: &Checked) -> Result<(Plan, Watermark)> {
        let Shared { source, options, cursors, relations, .. } = &*self.0;
        let request =
            PlanRequest { tables: &checked.tables, channels: checked.channels, keep_order: checked.target.keep_order };
        let mut plan = Plan { rows_stay_put: true, after: checked.target.after.clone(), ..Plan::default() };
        let mut next = watermark.clone();
        let mut session = PausingSession::new(&**source);
        for (table, relation) in relations.iter().enumerate() {
            let mut planner = self.planner(&mut session, name, table, checked.target.merges_rows);
            let (old, start) = watermark.position_and_start(&relation.name);
            let start = start.or(options.start.as_deref());
            let place = |error: Error| error.context(format!("{}, watermark {name}", relation.name));
            let mut window = planner.window(old, start).await.map_err(place)?;
            plan.splits.extend(planner.splits(&mut window, &request).await.map_err(place)?);
            let from = old.map_or(start, |old| old.highest.as_deref()).unwrap_or("the beginning");
            let to = window.position.highest.as_deref().unwrap_or(from);
            plan.notes.push(format!("watermark {name}: {} is read from {from} to {to}", relation.name));
            plan.notes.extend(window.notes);
            next.tables.insert(relation.name.clone(), window.position);
        }
        drop(session);
        // Taken last, so that it holds every row that was waited for or listed.
        if cursors.queries_share_snapshots() && plan.splits.len() > 1 {
            plan.snapshot = source.hold(&[]).await?;
        }
        Ok((plan, next))
    }

    fn planner<'a, 'b>(
        &'a self,
        session: &'b mut PausingSession<'a>,
        name: &'a str,
        table: usize,
        target_merges: bool,
    ) -> WindowPlanner<'a, 'b> {
        let Shared { options, database, cursors, relations, .. } = &*self.0;
        let (relation, tables) = (&relations[table], relations.len() as u64);
        let probe = Probe { session, table };
        WindowPlanner { probe, name, relation, options, database: *database, cursors: *cursors, target_merges, tables }
    }
}

#[async_trait]
impl Source for Incremental {
    async fn locate(&self) -> Result<Reads> {
        self.0.source.locate().await
    }

    async fn check(&self) -> Result<Vec<Table>> {
        let tables = self.0.source.check().await?;
        let mut session = PausingSession::new(&*self.0.source);
        for table in 0..tables.len() {
            let column = self.planner(&mut session, &self.claim().name, table, false).column().await?;
            if let Some(start) = &self.0.options.start {
                column.parse(start).map_err(|error| error.context("incremental.start"))?;
            }
        }
        Ok(tables)
    }

    /// For `drover check`, which has no watermark at hand.
    async fn plan(&self, _: &PlanRequest<'_>) -> Result<Plan> {
        let Options { column, claim, is_named, .. } = &self.0.options;
        // Without a stated name, only the stored watermarks tell which one is the job's.
        let watermark = if *is_named { format!("the watermark {}", claim.name) } else { "its watermark".to_owned() };
        let note = format!("incremental on {column}: each run plans its splits from {watermark}");
        Ok(Plan { notes: vec![note], ..Plan::default() })
    }

    async fn hold(&self, tokens: &[String]) -> Result<Option<Box<dyn Snapshot>>> {
        self.0.source.hold(tokens).await
    }

    async fn session(&self, tokens: &[String]) -> Result<Box<dyn SourceSession>> {
        Ok(Box::new(Session { inner: self.0.source.session(tokens).await?, shared: self.0.clone() }))
    }
}

struct Session {
    inner: Box<dyn SourceSession>,
    shared: Arc<Shared>,
}

#[async_trait]
impl SourceSession for Session {
    async fn open<'a>(&'a mut self, split: &'a Split) -> Result<Box<dyn Reader + 'a>> {
        let relation =
            self.shared.relations.get(split.table).ok_or_else(|| Error::internal("a split of an unknown table"))?;
        let SplitSpec { condition, sieve } = split.spec.decode()?;
        let extras = sieve.as_ref().map(|sieve| sieve.extras()).unwrap_or_default();
        let reader = self.inner.query(split.table, relation.rows(&extras, &condition)).await?;
        Ok(match sieve {
            Some(sieve) => Box::new(SievedReader::new(reader, sieve)),
            None => reader,
        })
    }

    async fn query<'a>(&'a mut self, table: usize, query: Query) -> Result<Box<dyn Reader + 'a>> {
        self.inner.query(table, query).await
    }
}
