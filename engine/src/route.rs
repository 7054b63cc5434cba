//! A job's source, transformers and sink, put together. This is all that coordinators and workers see.

use async_trait::async_trait;
use drover_common::checkpoint::CheckpointClaim;
use drover_common::footprint::Footprint;
use drover_common::job::{Findings, Settings};
use drover_common::work::Split;
use drover_common::{Error, Job, Result};
use drover_connector_api::{
    Connectors, Context, FileAccess, Moment, Plan, Sink, Source, Table, Target, columns, convert, untyped,
};
use drover_proto::TableCounts;
use tokio::sync::OnceCell;

use crate::assembly::{Parts, assemble};
use crate::end::Destination;
use crate::follow::Follower;
use crate::incremental::{Incremental, Watermark};
use crate::locate::{Located, Outline};
use crate::sync::{self, SyncJob};
use crate::transform::Transformers;
use crate::verify::Verifier;

pub struct Route {
    pub source: Box<dyn Source>,
    pub transformers: Transformers,
    pub sink: Box<dyn Sink>,
    planner: Box<dyn Planner>,
    /// If the job is incremental: the same source, which is planned from a watermark.
    pub incremental: Option<Incremental>,
    /// If the job follows a change log: it plans the job, and runs its streams.
    pub follower: Option<Follower>,
    /// If the job is a sync file's: the same source, which knows its tables.
    pub(crate) sync: Option<SyncJob>,
    /// Runs the job's comparisons, if it has any.
    pub verifier: Option<Verifier>,
    /// The database whose tables the writer names.
    pub(crate) written: Destination,
    pub(crate) reader_lists_no_columns: bool,
    pub settings: Settings,
    /// What in the plugins' parameters looks like a mistake.
    pub warnings: Vec<String>,
    files: FileAccess,
    pub(crate) outline: Outline,
    located: OnceCell<Located>,
}

/// How one kind of job finds its tasks.
#[async_trait]
pub(crate) trait Planner: Send + Sync {
    async fn plan(&self, route: &Route, checked: &Checked) -> Result<Plan>;
}

/// What both ends of a route look like.
pub struct Checked {
    pub tables: Vec<Table>,
    pub target: Target,
    /// The job's channels, lowered to what the target can use.
    pub channels: u32,
}

impl Route {
    /// Reads the plugins' parameters, and reports all their problems at once. Does no I/O.
    pub fn new(job: &Job, connectors: Connectors, files: FileAccess) -> Result<Self> {
        let context = Context {
            settings: job.settings.clone(),
            files,
            reader_lists_no_columns: columns::reader_lists_none(&job.reader),
        };
        let findings = Findings::new(job.positions.clone());
        let parts = assemble(job, connectors, &context, &findings);
        let transformers = Transformers::new(&job.transformers, &findings, &context);
        let warnings = findings.finish()?;
        let Parts { source, sink, planner, incremental, follower, sync, verifier, written } =
            parts.ok_or_else(|| Error::internal("a plugin failed without a message"))?;
        Ok(Self {
            planner,
            follower,
            sync,
            verifier,
            written,
            reader_lists_no_columns: context.reader_lists_no_columns,
            outline: Outline::of(job, incremental.as_ref().map(Incremental::increment)),
            located: OnceCell::new(),
            source,
            incremental,
            transformers,
            sink,
            settings: context.settings,
            warnings,
            files: context.files,
        })
    }

    /// The name that an incremental job gives its watermark. Without one, it is found by the job's footprint.
    pub fn stated_watermark(&self) -> Result<Option<String>> {
        if let Some(sync) = &self.sync {
            return sync.claim().map(|_| sync.stated_watermark()).ok_or_else(|| Error::user("no table is incremental"));
        }
        let incremental =
            self.incremental.as_ref().ok_or_else(|| Error::user("the job's reader has no key incremental"))?;
        Ok(Some(incremental.increment()).filter(|increment| increment.is_named).map(|increment| increment.name))
    }

    /// `None` unless the job, or one of its tables, is incremental.
    pub fn watermark_claim(&self) -> Option<&CheckpointClaim> {
        self.incremental.as_ref().map(Incremental::claim).or_else(|| self.sync.as_ref()?.claim())
    }

    /// Plans such a job from the watermark `name`, and returns the watermark that holds once it has succeeded.
    pub async fn plan_from(&self, name: &str, watermark: &Watermark, checked: &Checked) -> Result<(Plan, Watermark)> {
        match (&self.incremental, &self.sync) {
            (Some(incremental), _) => incremental.plan_from(name, watermark, checked).await,
            (None, Some(sync)) => sync.plan_from(name, watermark, checked).await,
            (None, None) => Err(Error::internal("a watermark for a job that is not incremental")),
        }
    }

    /// The line of the report to which a part's rows count, and its name, if the job has a line for each table.
    pub fn table_line(&self, part: &Split) -> Result<Option<(String, TableCounts)>> {
        match (&self.sync, &self.written) {
            (Some(_), _) => sync::table_line(part).map(Some),
            (None, Destination::Migrated(_)) => crate::table_lines::of_migration(part).map(Some),
            (None, _) => Ok(None),
        }
    }

    /// Asks the servers what the job's names resolve to, once. Changes nothing.
    pub async fn locate(&self) -> Result<&Footprint> {
        Ok(&self.located().await?.footprint)
    }

    async fn located(&self) -> Result<&Located> {
        let locate = async || {
            // An end that can be reached is checked even so, so that the user hears of both at once.
            let errors = match tokio::join!(self.source.locate(), self.sink.locate()) {
                (Ok(reads), Ok(writes)) => {
                    let mut located = self.outline.resolved(reads, writes);
                    if let Some(sync) = &self.sync {
                        sync.complete(&mut located.footprint).await?;
                    }
                    if let Some(follower) = &self.follower {
                        follower.narrow(&mut located.footprint).await?;
                    }
                    return Ok(located);
                }
                (Err(source), Err(sink)) => [Some(source), Some(sink)],
                (Err(source), Ok(_)) => [Some(source), self.sink.check(&[], Moment::BeforePreparing).await.err()],
                (Ok(_), Err(sink)) => [self.source.check().await.err(), Some(sink)],
            };
            Error::join(errors.into_iter().flatten())?;
            Err(Error::internal("a plugin failed without a message"))
        };
        self.located.get_or_try_init(locate).await
    }

    /// Checks both ends against their servers. Changes nothing.
    pub async fn check(&self, moment: Moment) -> Result<Checked> {
        if let Some(folder) = &self.settings.dirty_path {
            self.files.permit(folder.as_ref()).map_err(|error| error.context("errorLimit.path"))?;
        }
        let hazard = match moment {
            Moment::BeforePreparing => self.located().await?.safety.clone().err(),
            Moment::AfterPreparing => None,
        };
        let checked = self.check_ends(moment).await;
        Error::join(hazard.into_iter().chain(checked.as_ref().err().cloned()))?;
        checked
    }

    async fn check_ends(&self, moment: Moment) -> Result<Checked> {
        let (tables, ()) = tokio::join!(self.source.check(), self.sink.look_ahead());
        let mut tables = match tables {
            Ok(tables) => tables,
            Err(error) => {
                // With no tables the sink checks what it can, so that the user hears of both ends at once.
                let sink_error = self.sink.check(&[], moment).await.err();
                return Err(Error::join([error.clone()].into_iter().chain(sink_error)).err().unwrap_or(error));
            }
        };
        let transformed =
            |table: &Table| Ok(Table { name: table.name.clone(), schema: self.transformers.schema(&table.schema)? });
        let written = tables.iter().map(transformed).collect::<Result<Vec<_>>>()?;
        let target = self.sink.check(&written, moment).await?;
        self.check_shards(&tables, &target)?;
        drover_connector_api::sizing::ask(&mut tables, &target);
        let is_json = |(_, declared): &(String, String)| convert::is_json_type(declared);
        for table in &mut tables {
            untyped::ask_for_json(table, |place, _| target.columns.get(place).is_some_and(is_json));
        }
        let channels = self.settings.channels.min(target.max_channels.unwrap_or(u32::MAX));
        Ok(Checked { tables, target, channels })
    }

    /// The plan's `after` holds the target's stages too.
    pub async fn plan(&self, checked: &Checked) -> Result<Plan> {
        match &self.follower {
            Some(follower) => follower.preview(checked.channels).await,
            None => self.planner.plan(self, checked).await,
        }
    }

    /// The same for a job that is about to run. The source of one that follows keeps its log from here on.
    pub async fn plan_to_run(&self, checked: &Checked) -> Result<Plan> {
        match &self.follower {
            Some(follower) => follower.start(self.locate().await?, checked.channels).await,
            None => self.plan(checked).await,
        }
    }
}
