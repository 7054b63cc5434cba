//! What `drover run` needs beyond the API: it keeps each job in a store of its own, and chooses among them.

use std::time::Duration;

use drover_common::footprint::Footprint;
use drover_common::{Error, Result};
use drover_engine::Route;
use drover_proto::{SubmitJobRequest, SubmitJobResponse};

use crate::Coordinator;
use crate::election::Role;
use crate::leader::{LeaderHandle, verification};
use crate::locating::Locator;
use crate::scheduler::records::Status;
use crate::scheduler::{History, Policy, Scheduler};
use crate::store::{Store, layout};

const PLAN_POLL: Duration = Duration::from_millis(100);

/// A job whose names were resolved before its store was chosen.
pub struct Prelocated {
    pub footprint: Result<Footprint>,
    /// Holds the connections that did so, for the check.
    pub route: Option<Route>,
}

impl Coordinator {
    async fn as_leader(&self) -> Result<LeaderHandle> {
        let mut roles = self.role.subscribe();
        let role = roles.wait_for(|role| matches!(role, Role::Leader(_))).await.map_err(Error::internal)?;
        let Role::Leader(handle) = &*role else { return Err(Error::internal("a leader without a handle")) };
        Ok(handle.clone())
    }

    /// Tells it of the runs and checkpoints in other stores.
    pub async fn know_of(&self, elsewhere: History) -> Result<()> {
        self.as_leader().await?.call(move |leader, _| leader.scheduler.know_of(elsewhere)).await
    }

    /// Waits until the job that runs has its plan. If it follows a log, gives the history in which it holds a position.
    pub async fn history_of_follower(&self) -> Result<Option<History>> {
        let leader = self.as_leader().await?;
        loop {
            tokio::time::sleep(PLAN_POLL).await;
            let found = leader.call(|leader, _| {
                let scheduler = &leader.scheduler;
                let running = scheduler.summaries().map(|job| job.record).find(|job| job.status == Status::Running)?;
                match running.limits.has_streams {
                    true => running.plan.is_some().then(|| Some(scheduler.own_history())),
                    false => Some(None),
                }
            });
            if let Some(history) = found.await? {
                return Ok(history);
            }
        }
    }

    pub async fn submit_prelocated(&self, request: SubmitJobRequest, job: Prelocated) -> Result<SubmitJobResponse> {
        self.as_leader().await?;
        Ok(self.submit(request, "", Some(job)).await?)
    }
}

/// A store that no coordinator runs on.
pub struct IdleStore<'a> {
    store: &'a dyn Store,
    scheduler: Scheduler,
}

impl<'a> IdleStore<'a> {
    pub async fn load(store: &'a dyn Store) -> Result<Self> {
        let checkpoints = layout::stored_checkpoints(&store.list(layout::CHECKPOINTS).await?)?;
        let mut scheduler = Scheduler::new(Policy::default(), verification::judge, Vec::new(), checkpoints);
        layout::stored_jobs(store.list(layout::JOBS).await?, |job| scheduler.restore_job(job))?;
        // The next leader finds the same things to do.
        scheduler.take_changes();
        Ok(Self { store, scheduler })
    }

    pub fn history(&self) -> History {
        self.scheduler.own_history()
    }

    /// Resolves the names of the runs that were stored without a footprint.
    pub async fn locate_earlier(&mut self, locator: &Locator<'_>, footprint: &Footprint) -> Result<()> {
        let runs = self.scheduler.unlocated_runs(&locator.job.writer.name);
        let found = locator.locate_earlier(self.store, runs, footprint).await?;
        if found.is_empty() {
            return Ok(());
        }
        self.scheduler.located_earlier(found);
        let mut term = self.store.campaign(Vec::new(), Duration::ZERO).await?;
        term.commit(layout::writes(self.scheduler.take_changes())?).await
    }
}
