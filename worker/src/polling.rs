//! The lease loop: says what this worker runs, and starts and stops tasks as it is told.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use drover_common::retry::{self, Backoff};
use drover_common::work::Work;
use drover_common::{Error, Result};
use drover_engine::Route;
use drover_proto::{HeldLease, Lease, PollRequest, PollResponse};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::Code;

use crate::Config;
use crate::membership::is_shut_out;
use crate::open_job::{OpenJob, Spare, route_of};
use crate::resources::error_of_panic;
use crate::slot::{RunKey, Slot};
use crate::task::{Assignment, Task, TaskHandle};

const POLL_TIMEOUT: Duration = Duration::from_secs(10);
/// For a large lease on a slow link.
const LONGEST_POLL_TIMEOUT: Duration = Duration::from_secs(160);
/// How long a worker whose lease has expired waits for its tasks to stop, before it joins again.
const ABANDON_WAIT: Duration = Duration::from_secs(15);
/// For a poll that a coordinator has refused. A worker that stays silent for seconds is given no tasks.
const AFTER_REFUSAL: Backoff = retry::SLOW.with_max_delay(Duration::from_secs(1));
/// How long an idle, draining worker waits for the coordinator's word that its spare snapshots are not the last.
const HANDOVER_WAIT: Duration = Duration::from_secs(20);

pub struct Worker {
    config: Arc<Config>,
    jobs: HashMap<RunKey, OpenJob>,
    tasks: Vec<TaskHandle>,
    slots: Vec<Slot>,
}

impl Worker {
    pub fn new(config: Arc<Config>) -> Self {
        Self { config, jobs: HashMap::new(), tasks: Vec::new(), slots: Vec::new() }
    }

    /// True once the worker has drained, and false if its lease has expired.
    pub async fn poll(&mut self, worker_id: u64, drain: &CancellationToken) -> Result<bool> {
        let (mut last_busy, mut timeout, mut failures) = (Instant::now(), POLL_TIMEOUT, 0_u32);
        loop {
            // Only a task whose report was taken is left out, or it would be leased to this worker again.
            self.tasks.retain(|task| !task.reported.is_cancelled());
            self.slots.retain_mut(Slot::is_in_use);
            let draining = drain.is_cancelled();
            if !draining || !self.tasks.is_empty() {
                last_busy = Instant::now();
            }
            // A stream would never end by itself, and goes on elsewhere.
            self.tasks.iter().filter(|task| draining && task.is_stream).for_each(|task| task.stop.cancel());
            let request = &self.request(worker_id, draining);
            let asked_at = Instant::now();
            let call = self.config.coordinators.call(timeout, |to| async { to.tasks().poll(request.clone()).await });
            let answer = tokio::select! {
                answer = call => answer,
                () = drain.cancelled(), if !draining => continue,
            };
            let has_timed_out = answer.is_err() && asked_at.elapsed() >= timeout;
            timeout = if has_timed_out { LONGEST_POLL_TIMEOUT.min(timeout * 2) } else { POLL_TIMEOUT };
            failures = if answer.is_ok() { 0 } else { failures.saturating_add(1) };
            let has_nothing_to_hand_over =
                self.tasks.is_empty() && request.jobs.iter().all(|job| job.snapshot.is_none());
            match answer {
                Ok(response) if response.may_leave => return Ok(true),
                Ok(response) => self.obey(response).await,
                Err(status) if status.code() == Code::NotFound => return Ok(false),
                Err(status) if is_shut_out(&status) => return Err(status.into()),
                Err(_) if draining && has_nothing_to_hand_over => return Ok(true),
                Err(status) if status.code() == Code::Unavailable => {
                    tokio::time::sleep(retry::pause(retry::FAST, failures)).await
                }
                Err(status) => {
                    tracing::warn!("a poll failed: {}", status.message());
                    tokio::time::sleep(retry::pause(AFTER_REFUSAL, failures)).await;
                }
            }
            if draining && self.tasks.is_empty() && last_busy.elapsed() > HANDOVER_WAIT {
                return Ok(true);
            }
        }
    }

    /// Spare snapshots are kept, since they may be the last.
    pub async fn abandon_tasks(&mut self) {
        self.tasks.iter().for_each(|task| task.stop.cancel());
        let reports = futures::future::join_all(self.tasks.iter().map(|task| task.reported.cancelled()));
        // A task that is stuck can commit nothing any more, and must not keep the other slots idle.
        let _ = tokio::time::timeout(ABANDON_WAIT, reports).await;
    }

    fn request(&self, worker_id: u64, draining: bool) -> PollRequest {
        let leases = self.tasks.iter().map(|task| HeldLease {
            lease: Some(task.lease.clone()),
            progress: Some(task.counts()),
            blocker: task.wait.blocker(),
            lag: *task.lag.borrow(),
            stopping: task.stop.is_cancelled(),
        });
        let jobs = self.jobs.iter().map(|((job_id, run), job)| drover_proto::OpenJob {
            job_id: job_id.clone(),
            run: *run,
            sessions: job.sessions(),
            invitation: job.invitation.clone(),
            snapshot: job.spare.borrow().token(),
        });
        PollRequest { worker_id, leases: leases.collect(), jobs: jobs.collect(), draining }
    }

    async fn obey(&mut self, response: PollResponse) {
        for job in response.close {
            let key = (job.job_id, job.run);
            self.jobs.remove(&key);
            self.slots.iter().for_each(|slot| slot.close(&key));
        }
        for invitation in response.invite {
            match catch_unwind(AssertUnwindSafe(|| route_of(&invitation.job, &self.config))) {
                Ok(Ok(route)) => {
                    self.jobs.insert((invitation.job_id.clone(), invitation.run), OpenJob::invited(route, invitation));
                }
                // The leader goes on without this worker, and meanwhile repeats the invitation.
                _ => tokio::time::sleep(retry::pause(retry::FAST, u32::MAX)).await,
            }
        }
        for lease in response.start {
            self.start(lease).await;
        }
        self.tasks.iter().filter(|task| response.stop.contains(&task.lease)).for_each(|task| task.stop.cancel());
    }

    async fn start(&mut self, lease: Lease) {
        let key = (lease.lease.as_ref().map(|lease| lease.job_id.clone()).unwrap_or_default(), lease.run);
        let assignment = catch_unwind(AssertUnwindSafe(|| self.assignment(&key, &lease)));
        let assignment = assignment.unwrap_or_else(|panic| Err(error_of_panic(panic)));
        let (task, handle) = Task::new(self.config.clone(), lease, assignment);
        match self.slot_for(&key).await {
            Ok(slot) => slot.run(key, task, handle.finished.clone()),
            Err(error) => drop(tokio::spawn(task.give_back(error))),
        }
        self.tasks.push(handle);
    }

    async fn slot_for(&mut self, key: &RunKey) -> Result<&mut Slot> {
        // A slot that has sent its report is as good as free, and one that ran this job has its connections.
        let free = self.slots.iter().enumerate().filter(|(_, slot)| slot.is_free());
        let best = free.max_by_key(|(_, slot)| slot.last_ran(key)).map(|(index, _)| index);
        let index = match best {
            Some(index) => index,
            None => {
                self.slots.push(Slot::spawn(self.slots.len()).await?);
                self.slots.len() - 1
            }
        };
        Ok(&mut self.slots[index])
    }

    fn assignment(&mut self, key: &RunKey, lease: &Lease) -> Result<Assignment> {
        let work: Work = serde_json::from_str(&lease.work).map_err(Error::internal)?;
        let route: Arc<Route> = match self.jobs.get(key) {
            Some(job) => job.route.clone(),
            None => route_of(&lease.job, &self.config)?,
        };
        let mut spare = watch::channel(Spare::Absent).1;
        if matches!(work, Work::Split(_) | Work::Compare(_)) && lease.settle.is_none() {
            let job = self.jobs.entry(key.clone()).or_insert_with(|| OpenJob::new(route.clone()));
            if self.config.holds_spares {
                job.hold_spare(&lease.snapshots);
            }
            spare = job.spare.clone();
        }
        Ok(Assignment { route, work, spare })
    }
}
