//! Gives tasks to workers, and tells each worker how what it runs differs from what it should run.

use std::sync::Arc;
use std::time::Duration;

use drover_common::work::{JobId, Work};
use drover_proto::{Lease, LeaseRef, OpenJob, PollRequest, Settlement, ThrottleRequest};
use jiff::Timestamp;

use super::Scheduler;
use super::job::Job;
use super::records::{Status, TaskRecord, TaskState, WorkerId};

#[derive(Default)]
pub struct Instructions {
    /// The leases lack their job and work, which the caller must unseal and encode.
    pub start: Vec<(Lease, Arc<Work>)>,
    pub stop: Vec<LeaseRef>,
    pub close: Vec<OpenJob>,
}

impl Scheduler {
    pub(super) fn lease_tasks(&mut self, now: Timestamp) {
        loop {
            // The job with the fewest running tasks goes first, which shares the workers evenly.
            let wanted = self.active.iter().map(|id| &self.jobs[id]).filter_map(|job| Some((job, job.next_task(now)?)));
            let Some((job, number)) = wanted.min_by_key(|(job, _)| (job.leased.len(), job.record.number)) else {
                return;
            };
            let (id, run) = (job.record.id.clone(), job.record.run);
            let free = self.workers.iter().filter(|(_, worker)| worker.has_free_slot(now));
            let best = free.min_by_key(|(_, worker)| (worker.leases.len(), worker.last_job.as_ref() != Some(&id)));
            let Some((worker, name)) = best.map(|(id, worker)| (*id, worker.record.name.clone())) else { return };
            self.update_task(&id, number, |task| {
                task.lease += 1;
                if let TaskState::CutOff { settler, .. } = &mut task.state {
                    *settler = Some(worker);
                } else {
                    *task = TaskRecord {
                        lease: task.lease,
                        attempts: task.attempts + 1,
                        state: TaskState::Running { worker, run },
                        worker: name,
                        error: task.error.take(),
                        ..TaskRecord::default()
                    };
                }
            });
        }
    }

    pub fn stands(&self, lease: &LeaseRef) -> bool {
        self.current(lease).is_some()
    }

    /// The task of a lease that still stands.
    pub(super) fn current(&self, lease: &LeaseRef) -> Option<(JobId, u32)> {
        let id = JobId(lease.job_id.clone());
        let record = &self.jobs.get(&id)?.tasks.get(lease.task as usize)?.record;
        (record.lease == lease.number && record.state.holder().is_some()).then_some((id, lease.task))
    }

    /// The answer to a poll, or `None` if the worker is unknown. A lost answer does no harm: the next is the same.
    pub fn instructions(&self, poll: &PollRequest) -> Option<Instructions> {
        let worker = self.workers.get(&WorkerId(poll.worker_id))?;
        let mut instructions = Instructions::default();
        for (id, number) in &worker.leases {
            let job = &self.jobs[id];
            let task = job.task(*number);
            let lease = LeaseRef { job_id: id.0.clone(), task: *number, number: task.record.lease };
            let is_held = poll.leases.iter().any(|held| held.lease.as_ref() == Some(&lease));
            if !is_held && !matches!(task.record.state, TaskState::Granted { .. }) {
                instructions.start.push((self.lease(job, lease.clone()), task.work.clone()));
                if !is_wanted(job, *number) {
                    instructions.stop.push(lease);
                }
            }
        }
        let running = poll.leases.iter().filter(|held| !held.stopping).filter_map(|held| held.lease.as_ref());
        let is_unwanted =
            |lease: &&LeaseRef| self.current(lease).is_none_or(|(id, task)| !is_wanted(&self.jobs[&id], task));
        instructions.stop.extend(running.filter(is_unwanted).cloned());
        let is_over = |open: &&OpenJob| {
            let job = self.jobs.get(&JobId(open.job_id.clone()));
            job.is_none_or(|job| job.record.run != open.run || !job.is_reading())
        };
        instructions.close = poll.jobs.iter().filter(is_over).cloned().collect();
        Some(instructions)
    }

    fn lease(&self, job: &Job, lease: LeaseRef) -> Lease {
        let task = job.task(lease.task);
        let mut lease = Lease { lease: Some(lease), run: job.record.run, ..Lease::default() };
        lease.traceparent.clone_from(&job.record.identity.traceparent);
        match (&task.record.state, &*task.work) {
            (TaskState::CutOff { attempt, grant, .. }, _) => {
                let receipt = grant.as_ref().map(|grant| grant.receipt.0.clone());
                lease.settle = Some(Settlement { attempt: *attempt, receipt });
            }
            (_, Work::Split(_) | Work::Compare(_)) => {
                lease.snapshots = self.snapshot_tokens(&job.record.id);
                lease.dirty_allowance = job.dirty_allowance();
            }
            (_, Work::Step(step)) if step.wants_receipts => {
                let grants = job.splits.clone().filter_map(|split| job.task(split).record.state.grant());
                lease.receipts = grants.map(|grant| grant.receipt.0.clone()).collect();
            }
            (_, Work::Step(_)) => {}
        }
        lease
    }

    /// How long a worker must wait before it writes a batch.
    pub fn throttle(&mut self, request: &ThrottleRequest, now: Timestamp) -> Duration {
        let job = self.jobs.get_mut(&JobId(request.job_id.clone()));
        job.map(|job| job.pacer.charge(request.rows, request.bytes, now)).unwrap_or_default()
    }
}

/// Whether a leased task should go on.
pub(super) fn is_wanted(job: &Job, number: u32) -> bool {
    let is_running = job.record.status == Status::Running;
    match job.task(number).record.state {
        TaskState::Running { run, .. } => is_running && run == job.record.run,
        TaskState::CutOff { .. } => true,
        _ => is_running,
    }
}
