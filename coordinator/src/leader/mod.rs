//! The I/O around the scheduler: one task that applies events in batches, stores their changes, and then replies.

mod actions;
mod listing;
mod polls;
mod routine;
mod takeover;
pub mod verification;
pub mod watermarks;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use drover_common::client::NO_LEADER;
use drover_common::telemetry::traces;
use drover_common::work::JobId;
use drover_common::{Error, Result, failpoint};
use jiff::Timestamp;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::actions::Actions;
pub use self::listing::Search;
use self::polls::Polls;
pub use self::takeover::RefusedPlans;
use self::takeover::take_over;
use crate::Coordinator;
use crate::alerts::{self, ALERTS, Alerts};
use crate::archive::{Archive, PAST_RUNS};
use crate::election::Role;
use crate::scheduler::Scheduler;
use crate::scheduler::records::{Change, Status, WorkerId};
use crate::schedules::{SCHEDULES, Schedules};
use crate::store::{Store, Term, Write, layout};

/// How often time alone may move things on: back-offs end, and polls are answered.
const TICK: Duration = Duration::from_millis(50);
const WORKER_CHECK: Duration = Duration::from_millis(250);
const MOST_CALLS_PER_BATCH: usize = 1024;

/// Returns what to do once its changes are stored.
type Call = Box<dyn FnOnce(&mut Leader, Timestamp) -> Box<dyn FnOnce() + Send> + Send>;

pub struct Leader {
    pub scheduler: Scheduler,
    pub polls: Polls,
    pub actions: Actions,
    pub archive: Archive,
    pub schedules: Schedules,
    pub alerts: Alerts,
}

#[derive(Clone)]
pub struct LeaderHandle {
    calls: mpsc::UnboundedSender<Call>,
    job_changes: watch::Receiver<()>,
    pub store: Arc<dyn Store>,
}

impl LeaderHandle {
    /// Runs `act` on the leader, and returns its value once all that it saw and did is stored.
    pub async fn call<T: Send + 'static>(
        &self,
        act: impl FnOnce(&mut Leader, Timestamp) -> T + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let _ = self.calls.send(Box::new(move |leader, now| {
            let value = act(leader, now);
            Box::new(move || drop(reply.send(value)))
        }));
        answer.await.map_err(|_| deposed())
    }

    /// As [`Self::call`], once the jobs that `needs` names are in memory. Those that have ended are read from the store,
    /// while the leader goes on with other calls.
    pub async fn call_with_jobs<T: Send + 'static>(
        &self,
        mut needs: impl Fn(&Scheduler) -> Vec<JobId> + Send + 'static,
        mut act: impl FnOnce(&mut Leader, Timestamp) -> T + Send + 'static,
    ) -> Result<T> {
        let mut read = Vec::new();
        loop {
            let jobs = std::mem::take(&mut read);
            let attempt = self.call(move |leader, now| {
                jobs.into_iter().for_each(|(job, version)| leader.scheduler.load(job, version, now));
                let needed = needs(&leader.scheduler);
                let missing = leader.scheduler.unloaded_among(&needed, now);
                if missing.is_empty() { Ok(act(leader, now)) } else { Err((missing, needs, act)) }
            });
            let missing;
            (missing, needs, act) = match attempt.await? {
                Ok(value) => return Ok(value),
                Err(unfinished) => unfinished,
            };
            for (record, version) in missing {
                let listing = self.store.list(&layout::job_prefix(&record.id)).await?;
                let decoded = tokio::task::spawn_blocking(|| layout::ended_job(record, listing));
                read.push((decoded.await.map_err(Error::internal)?, version));
            }
        }
    }

    /// Fires when the record of any job changes.
    pub fn job_changes(&self) -> watch::Receiver<()> {
        self.job_changes.clone()
    }
}

pub fn deposed() -> Error {
    Error::transient(format!("{NO_LEADER}: another is taking over"))
}

/// Leads until `shutdown`. After an error, all that was not stored is forgotten, as if the process had died.
pub async fn lead(
    coordinator: &Coordinator,
    term: &mut dyn Term,
    action_threads: &Handle,
    refused_plans: &mut RefusedPlans,
    shutdown: &CancellationToken,
) -> Result<()> {
    let config = &coordinator.config;
    let (calls, mut incoming) = mpsc::unbounded_channel();
    let job_changes = watch::Sender::new(());
    let handle = LeaderHandle { calls, job_changes: job_changes.subscribe(), store: config.store.clone() };
    let scheduler = take_over(config, term, refused_plans).await?;
    // `drover run` has no history, schedules or alerts.
    let is_cluster = !config.policy.single_run;
    let stored =
        |prefix: &'static str| async move { if is_cluster { config.store.list(prefix).await } else { Ok(Vec::new()) } };
    let mut leader = Leader {
        scheduler,
        polls: Polls::default(),
        actions: Actions::new(config.clone(), handle.clone()),
        archive: Archive::stored(&stored(PAST_RUNS).await?)?,
        schedules: Schedules::stored(&stored(SCHEDULES).await?)?,
        alerts: Alerts::stored(&stored(ALERTS).await?, config.routine.alerts.clone())?,
    };
    if let Some(proposals) = &config.routine.schedules {
        leader.schedules.take_from_file(proposals, &config.key, Timestamp::now())?;
    }
    let _routine = is_cluster.then(|| {
        let rounds = tokio::spawn(routine::make_rounds(config.clone(), handle.clone()));
        let alerting = tokio::spawn(alerts::deliver(config.routine.alerts.clone(), handle.clone()));
        (AbortOnDropHandle::new(rounds), AbortOnDropHandle::new(alerting))
    });
    let _expiry = AbortOnDropHandle::new(tokio::spawn(track_workers(config.store.clone(), handle.clone())));
    coordinator.role.send_replace(Role::Leader(handle.clone()));
    tracing::info!("leading");

    let mut tick = tokio::time::interval(TICK);
    tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let mut batch: Vec<Call> = Vec::new();
    let mut loading: Option<AbortOnDropHandle<()>> = None;
    loop {
        tokio::select! {
            _ = incoming.recv_many(&mut batch, MOST_CALLS_PER_BATCH) => {}
            _ = tick.tick() => {}
        }
        if shutdown.is_cancelled() {
            leader.scheduler.hand_back_actions();
            let changes = leader.scheduler.take_changes();
            return term.commit(leader.writes(changes, config, Timestamp::now())?).await;
        }
        let now = Timestamp::now();
        let replies: Vec<_> = batch.drain(..).map(|call| call(&mut leader, now)).collect();
        leader.scheduler.advance(now);

        let changes = leader.scheduler.take_changes();
        let changes_a_job = changes.iter().any(|change| matches!(change, Change::Job(_)));
        let adds_a_job = changes.iter().any(|change| matches!(change, Change::Definition(..)));
        log_jobs(&changes);
        changes.iter().for_each(|change| coordinator.counters.count(change));
        let mut large_plans = RefusedPlans::candidates(&changes);
        let [of_jobs, of_schedules] = [leader.writes(changes, config, now)?, leader.schedules.take_writes()?];
        let mut commit = async |writes: Vec<Write>| {
            let result = if writes.is_empty() { Ok(()) } else { term.commit(writes).await };
            let large_plans = std::mem::take(&mut large_plans);
            if let Some(error) = result.as_ref().err().filter(|error| !error.is_retryable()) {
                // Before the replies are dropped, so that their callers learn why and do not try again.
                coordinator.store_health.report(error);
                refused_plans.add(large_plans, error);
            }
            result
        };
        commit(of_jobs).await?;
        if adds_a_job && !of_schedules.is_empty() {
            failpoint::reach("before-schedule-stored");
        }
        commit(of_schedules).await?;
        if changes_a_job {
            job_changes.send_replace(());
        }
        {
            let _spawn_there = action_threads.enter();
            leader.actions.reconcile(&leader.scheduler);
        }
        if let Some(id) = leader.scheduler.awaited_job()
            && loading.as_ref().is_none_or(AbortOnDropHandle::is_finished)
        {
            loading = Some(AbortOnDropHandle::new(tokio::spawn(load_job(handle.clone(), id.clone()))));
        }
        replies.into_iter().for_each(|reply| reply());
        leader.polls.answer(&mut leader.scheduler, &leader.actions, &config.key);
    }
}

/// If this fails, the scheduler goes on asking for the job.
async fn load_job(leader: LeaderHandle, id: JobId) {
    if let Err(error) = leader.call_with_jobs(move |_| vec![id.clone()], |_, _| ()).await {
        tracing::warn!("cannot read an ended job: {error}");
    }
}

/// Tells the scheduler of each worker whose lease has ended.
async fn track_workers(store: Arc<dyn Store>, leader: LeaderHandle) -> Result<Infallible> {
    loop {
        tokio::time::sleep(WORKER_CHECK).await;
        // Asked first, so that a worker that joins during the listing is not taken for lost.
        let known: Vec<WorkerId> = leader.call(|leader, _| leader.scheduler.worker_ids().collect()).await?;
        let Ok(alive) = store.workers().await else { continue };
        let alive: std::collections::HashSet<WorkerId> = alive.into_iter().map(|(id, _)| id).collect();
        for id in known.into_iter().filter(|id| !alive.contains(id)) {
            tracing::info!("worker {:x} is gone", id.0);
            leader.call(move |leader, _| leader.scheduler.worker_lost(id)).await?;
        }
    }
}

fn log_jobs(changes: &[Change]) {
    for change in changes {
        if let Change::Job(record) = change
            && record.status.has_ended()
        {
            let span = tracing::info_span!("end", job = %record.id, status = ?record.status);
            let span = traces::below(&record.identity.traceparent, span);
            // Its error may quote a row, and logs hold no values.
            tracing::info!(parent: &span, "job ended");
            if record.status == Status::Failed {
                traces::mark_failed(&span, "`drover status` has the message".to_owned());
            }
        }
    }
}
