//! Runs the scheduler's actions against the job's servers: checks, plans, and holds snapshots.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use drover_common::checkpoint::StartingPoint;
use drover_common::footprint::Footprint;
use drover_common::retry::{self, Backoff, Retryable};
use drover_common::telemetry::traces;
use drover_common::work::{JobId, Work};
use drover_common::{Error, Result, failpoint};
use drover_connector_api::gathering::{Readers, Workers, with_workers};
use drover_connector_api::{FileAccess, Moment, Snapshot};
use drover_engine::Checked;
use drover_engine::Route;
use futures::FutureExt;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info_span};

use super::{LeaderHandle, watermarks};
use crate::Config;
use crate::locating::{Locator, unsealed};
use crate::scheduler::records::Sealed;
use crate::scheduler::{CheckReport, LeaderAction, PlanReport, Scheduler};

const MOST_SPLITS: usize = 1_000_000;
/// A quarter of a minute in all.
const MOST_RETRIES: usize = 6;
/// A snapshot is at risk while only workers hold it.
const REJOINING: Backoff = retry::SLOW.with_max_delay(Duration::from_millis(500));

pub struct Actions {
    config: Arc<Config>,
    leader: LeaderHandle,
    running: BTreeMap<(JobId, u32), Running>,
    /// The route of a job that was located before its submission.
    prelocated: Option<(JobId, Route)>,
}

struct Running {
    action: LeaderAction,
    _task: AbortOnDropHandle<()>,
    handover: Arc<Mutex<Handover>>,
}

/// What one action of a job's run leaves for the next.
#[derive(Default)]
struct Handover {
    located: Option<Route>,
    checked: Option<(Route, Checked)>,
    snapshot: Option<Box<dyn Snapshot>>,
    /// Set while this coordinator holds the snapshot.
    token: Option<String>,
}

fn lock(handover: &Mutex<Handover>) -> MutexGuard<'_, Handover> {
    handover.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Actions {
    pub fn new(config: Arc<Config>, leader: LeaderHandle) -> Self {
        Self { config, leader, running: BTreeMap::new(), prelocated: None }
    }

    pub fn hand_over(&mut self, job: JobId, route: Route) {
        self.prelocated = Some((job, route));
    }

    pub fn token(&self, job: &JobId, run: u32) -> Option<String> {
        lock(&self.running.get(&(job.clone(), run))?.handover).token.clone()
    }

    /// Starts the actions that the scheduler wants, and ends the others, which lets go of their snapshots.
    pub fn reconcile(&mut self, scheduler: &Scheduler) {
        let mut before = std::mem::take(&mut self.running);
        for (job, run, action) in scheduler.actions() {
            let key = (job.clone(), run);
            let running = match before.remove(&key) {
                Some(running) if running.action == action => Some(running),
                earlier => {
                    let handover = earlier.map(|earlier| earlier.handover).unwrap_or_default();
                    if let Some((_, route)) = self.prelocated.take_if(|(located, _)| located == job) {
                        lock(&handover).located = Some(route).filter(|_| action == LeaderAction::Check);
                    }
                    self.start(scheduler, job, run, action, handover)
                }
            };
            self.running.extend(running.map(|running| (key, running)));
        }
    }

    fn start(
        &self,
        scheduler: &Scheduler,
        job: &JobId,
        run: u32,
        action: LeaderAction,
        handover: Arc<Mutex<Handover>>,
    ) -> Option<Running> {
        let files = match scheduler.allowed_paths() {
            _ if self.config.policy.single_run => FileAccess::Anywhere,
            Some(paths) => FileAccess::Below(paths),
            None if !matches!(action, LeaderAction::TakeSnapshot | LeaderAction::HoldSnapshot) => return None,
            None => FileAccess::Below(Vec::new()),
        };
        let runner = Runner {
            config: self.config.clone(),
            leader: self.leader.clone(),
            job: job.clone(),
            run,
            definition: scheduler.definition(job)?,
            start: scheduler.starting_point(job),
            files,
            handover: handover.clone(),
        };
        let span = match action {
            LeaderAction::Locate => info_span!("locate", %job),
            LeaderAction::Check | LeaderAction::Recheck => info_span!("check", %job),
            LeaderAction::Discard => info_span!("discard", %job),
            LeaderAction::Plan => info_span!("plan", %job),
            LeaderAction::TakeSnapshot | LeaderAction::HoldSnapshot => info_span!("snapshot", %job),
        };
        let task = tokio::spawn(runner.run(action).instrument(traces::below(scheduler.traceparent(job), span)));
        Some(Running { action, _task: AbortOnDropHandle::new(task), handover })
    }
}

struct Runner {
    config: Arc<Config>,
    leader: LeaderHandle,
    job: JobId,
    run: u32,
    definition: Sealed,
    start: Option<StartingPoint>,
    files: FileAccess,
    handover: Arc<Mutex<Handover>>,
}

impl Runner {
    async fn run(self, action: LeaderAction) {
        let (job, run) = (self.job.clone(), self.run);
        // An error here means that this coordinator no longer leads, and its successor will do the action again.
        let _ = match action {
            LeaderAction::Locate => {
                let footprint = catching_panics(self.locate()).await;
                self.leader.call(move |leader, now| leader.scheduler.located(&job, footprint, now)).await
            }
            LeaderAction::Check => {
                let report = catching_panics(self.check()).await;
                self.leader.call(move |leader, now| leader.scheduler.checked(&job, run, report, now)).await
            }
            LeaderAction::Plan => {
                failpoint::reach("before-plan");
                let report = with_workers(self.workers(), with_retries(|| self.plan())).await;
                self.leader.call(move |leader, now| leader.scheduler.planned(&job, run, report, now)).await
            }
            LeaderAction::Recheck => {
                let notes = with_retries(|| self.recheck()).await;
                self.leader.call(move |leader, _| leader.scheduler.rechecked(&job, run, notes)).await
            }
            LeaderAction::Discard => {
                let result = catching_panics(self.discard()).await;
                self.leader.call(move |leader, _| leader.scheduler.discarded(&job, run, result)).await
            }
            LeaderAction::TakeSnapshot => {
                let take = || async { Ok(self.keep(self.route()?.source.hold(&[]).await?)) };
                let token = with_workers(self.workers(), with_retries(take)).await;
                self.leader.call(move |leader, now| leader.scheduler.snapshot_taken(&job, run, token, now)).await
            }
            LeaderAction::HoldSnapshot => {
                failpoint::reach("after-plan");
                self.hold_snapshot().await
            }
        };
    }

    fn workers(&self) -> Option<Arc<dyn Workers>> {
        let workers = JobWorkers { leader: self.leader.clone(), job: self.job.clone(), run: self.run };
        if self.config.policy.single_run { None } else { Some(Arc::new(workers)) }
    }

    fn route(&self) -> Result<Route> {
        Route::new(&unsealed(&self.definition, &self.config.key)?, self.config.connectors, self.files.clone())
    }

    /// Neither this nor the check is retried: a server that cannot be reached at the start is most often a mistake.
    async fn locate(&self) -> Result<Footprint> {
        let (key, files) = (&self.config.key, &self.files);
        let job = unsealed(&self.definition, key)?;
        let route = Route::new(&job, self.config.connectors, files.clone())?;
        let footprint = Locator { connectors: self.config.connectors, job: &job, key, files, is_resuming: false }
            .locate(&route, &self.leader)
            .await?;
        lock(&self.handover).located = Some(route);
        Ok(footprint)
    }

    async fn check(&self) -> Result<CheckReport> {
        // An unreadable checkpoint must stop the job before its first step.
        self.start.as_ref().map(watermarks::read).transpose()?;
        let located = lock(&self.handover).located.take();
        let route = located.map_or_else(|| self.route(), Ok)?;
        let mut checked = route.check(Moment::BeforePreparing).await?;
        watermarks::check(&route, &checked, self.start.as_ref()).await?;
        let job = self.job.clone();
        let last_writes = self.leader.call(move |leader, _| leader.scheduler.last_writes(&job)).await?;
        route.check_against(&last_writes).await?;
        let before = std::mem::take(&mut checked.target.before);
        let (target_channels, notes) = (checked.target.max_channels, checked.target.notes.clone());
        let is_dry_run = route.settings.dry_run;
        if before.iter().all(|stage| stage.tasks.is_empty()) {
            lock(&self.handover).checked = Some((route, checked));
        }
        Ok(CheckReport { before, target_channels, notes, is_dry_run })
    }

    async fn plan(&self) -> Result<PlanReport> {
        let still_valid = lock(&self.handover).checked.take();
        let (route, checked) = match still_valid {
            Some(both) => both,
            None => {
                let route = self.route()?;
                let checked = route.check(Moment::AfterPreparing).await?;
                (route, checked)
            }
        };
        let (plan, checkpoint) = watermarks::plan(&route, &checked, self.start.as_ref()).await?;
        if plan.splits.len() > MOST_SPLITS {
            return Err(Error::user(format!(
                "the job has {} splits, and the limit is {MOST_SPLITS}",
                plan.splits.len()
            )));
        }
        Ok(PlanReport {
            shape: route.shape(&checked),
            splits: plan.splits,
            staged_splits: plan.staged_splits,
            before: plan.before,
            after: plan.after,
            target_channels: checked.target.max_channels,
            snapshot: self.keep(plan.snapshot),
            rows_stay_put: plan.rows_stay_put,
            checkpoint,
            leftovers: plan.leftovers,
            tables: plan.made_tables,
            notes: [checked.target.notes, plan.notes].concat(),
        })
    }

    async fn recheck(&self) -> Result<Vec<String>> {
        let (job, route) = (self.job.clone(), self.route()?);
        let premises = self.leader.call(move |leader, _| leader.scheduler.premises(&job)).await?;
        if let Some(shape) = &premises.shape {
            route.recheck_shape(shape).await?;
        }
        let splits = premises.committed.iter().filter_map(|(work, rows)| match &**work {
            Work::Split(split) => Some((split, *rows)),
            Work::Step(_) | Work::Compare(_) | Work::Stream(_) => None,
        });
        let splits: Vec<_> = splits.collect();
        let planned = premises.planned.iter().filter_map(|work| match &**work {
            Work::Split(split) => Some(split),
            Work::Step(_) | Work::Compare(_) | Work::Stream(_) => None,
        });
        let planned: Vec<_> = planned.collect();
        let mut notes = route.recheck_source(&planned, premises.has_copied).await?;
        notes.extend(route.recheck_rows(&splits, premises.has_copied).await?);
        Ok(notes)
    }

    async fn discard(&self) -> Result<()> {
        let job = self.job.clone();
        let steps = self.leader.call(move |leader, _| leader.scheduler.discarding_steps(&job)).await?;
        drover_engine::refresh::discard(&*self.route()?.sink, &self.job, &steps).await
    }

    fn keep(&self, snapshot: Option<Box<dyn Snapshot>>) -> Option<String> {
        let token = snapshot.as_ref().map(|snapshot| snapshot.token());
        lock(&self.handover).snapshot = snapshot;
        token
    }

    /// Holds the snapshot that it was handed. After a failover or a loss, it joins the snapshot again.
    async fn hold_snapshot(&self) -> Result<()> {
        let mut handed = lock(&self.handover).snapshot.take();
        loop {
            let snapshot = match handed.take() {
                Some(snapshot) => snapshot,
                // The retries end with this action, when the job no longer reads or the coordinator no longer leads.
                None => (|| self.join_snapshot()).retry(REJOINING).await?,
            };
            lock(&self.handover).token = Some(snapshot.token());
            snapshot.lost().await;
            lock(&self.handover).token = None;
            tracing::warn!("lost the connection that held the snapshot");
        }
    }

    /// Joins the job's snapshot through a worker that holds it.
    async fn join_snapshot(&self) -> Result<Box<dyn Snapshot>> {
        let job = self.job.clone();
        let tokens = self.leader.call(move |leader, _| leader.scheduler.snapshot_tokens(&job)).await?;
        let snapshot = if tokens.is_empty() { None } else { self.route()?.source.hold(&tokens).await? };
        snapshot.ok_or_else(|| Error::transient("nobody holds the snapshot"))
    }
}

struct JobWorkers {
    leader: LeaderHandle,
    job: JobId,
    run: u32,
}

#[tonic::async_trait]
impl Workers for JobWorkers {
    async fn invite(&self, snapshot: &str, readers: Readers) -> Result<u32> {
        let (job, run, snapshot) = (self.job.clone(), self.run, snapshot.to_owned());
        self.leader.call(move |leader, now| leader.scheduler.invite(&job, run, &snapshot, readers, now)).await?
    }
}

/// A panic must fail the job, and not leave it waiting.
async fn catching_panics<T>(action: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(action)
        .catch_unwind()
        .await
        .unwrap_or_else(|_| Err(Error::internal("the coordinator panicked; see its log")))
}

async fn with_retries<T, F: Future<Output = Result<T>>>(action: impl Fn() -> F) -> Result<T> {
    (|| catching_panics(action()))
        .retry(retry::SLOW.with_max_times(MOST_RETRIES))
        .when(Error::is_retryable)
        .notify(|error, _| tracing::warn!("{error}; trying again"))
        .await
}
