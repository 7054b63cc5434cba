//! Gives tasks to workers, and tells each worker how what it runs differs from what it should run.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use drover_common::work::{JobId, Work};
use drover_proto::{Invitation, Lease, LeaseRef, OpenJob, PollRequest, Settlement, ThrottleRequest};
use jiff::Timestamp;

use super::Scheduler;
use super::containment::LOSSES_BEFORE_ISOLATION;
use super::job::Job;
use super::records::{Status, StreamRecord, TaskRecord, TaskState, WorkerId};
use super::workers::Worker;

#[derive(Default)]
pub struct Instructions {
    /// The leases lack their job and work, which the caller must unseal and encode.
    pub start: Vec<(Lease, Arc<Work>)>,
    pub stop: Vec<LeaseRef>,
    pub close: Vec<OpenJob>,
    /// They too lack their job.
    pub invite: Vec<Invitation>,
}

/// A leased task that has lost a worker before.
struct Suspect {
    worker: WorkerId,
    job: JobId,
    losses: u32,
}

/// Whether a task may share no worker with another job.
fn is_isolated(job: &Job, number: u32) -> bool {
    job.task(number).record.worker_losses >= LOSSES_BEFORE_ISOLATION
}

impl Scheduler {
    pub(super) fn lease_tasks(&mut self, now: Timestamp) {
        // Jobs whose next task has nowhere to go, and the workers that are being emptied for such tasks.
        let (mut unplaced, mut reserved) = (BTreeSet::new(), BTreeSet::new());
        let mut suspects = None;
        loop {
            let jobs = self.active.iter().filter(|id| !unplaced.contains(*id)).map(|id| &self.jobs[id]);
            let wanted = jobs.filter_map(|job| Some((job, job.next_task(now)?)));
            // The job with the fewest running tasks goes first, which shares the workers evenly. But an isolated
            // task would never find an empty worker unless it came before all others.
            // A stream needs no slot, so it must not wait behind a task that does.
            let first = wanted.min_by_key(|(job, number)| {
                (!job.is_stream(*number), !is_isolated(job, *number), job.leased.len(), job.record.number)
            });
            let Some((job, number)) = first else { return };
            let has_room = |worker: &Worker| worker.has_room(job.is_stream(number), now);
            if !self.workers.values().any(has_room) {
                return;
            }
            let (id, losses) = (job.record.id.clone(), job.task(number).record.worker_losses);
            let suspects = suspects.get_or_insert_with(|| self.suspects());
            let free = self.workers.iter().filter(|(id, worker)| has_room(worker) && !reserved.contains(*id));
            let is_able = self.able_to_run(job, number);
            let best = best_worker(free.filter(move |(_, worker)| is_able(worker)), suspects, &id, losses);
            match best {
                Some(worker) => {
                    self.give_lease(&id, number, worker);
                    suspects.extend((losses > 0).then_some(Suspect { worker, job: id, losses }));
                }
                None => {
                    if is_isolated(job, number) {
                        reserved.extend(self.worker_to_empty(job, &reserved, now));
                    }
                    unplaced.insert(id);
                }
            }
        }
    }

    fn suspects(&self) -> Vec<Suspect> {
        let tasks = self.active.iter().flat_map(|id| {
            let job = &self.jobs[id];
            job.leased.iter().map(move |&number| (id, &job.task(number).record))
        });
        let suspect = |(id, task): (&JobId, &TaskRecord)| {
            Some(Suspect { worker: task.state.holder()?, job: id.clone(), losses: task.worker_losses })
        };
        tasks.filter(|(_, task)| task.worker_losses > 0).filter_map(suspect).collect()
    }

    /// The worker that is closest to running no other job.
    fn worker_to_empty(&self, job: &Job, reserved: &BTreeSet<WorkerId>, now: Timestamp) -> Option<WorkerId> {
        let usable = self.workers.iter().filter(|(id, worker)| worker.takes_tasks(now) && !reserved.contains(id));
        let others = |worker: &Worker| worker.leases.iter().filter(|(owner, _)| *owner != job.record.id).count();
        usable.min_by_key(|(_, worker)| others(worker)).map(|(id, _)| *id)
    }

    fn give_lease(&mut self, id: &JobId, number: u32, worker: WorkerId) {
        let (run, name) = (self.jobs[id].record.run, self.workers[&worker].record.name.clone());
        let is_stream = self.jobs[id].is_stream(number);
        self.update_task(id, number, |task| {
            task.lease += 1;
            if let TaskState::CutOff { settler, .. } = &mut task.state {
                *settler = Some(worker);
            } else {
                *task = TaskRecord {
                    lease: task.lease,
                    attempts: task.attempts + 1,
                    worker_losses: task.worker_losses,
                    state: TaskState::Running { worker, run },
                    worker: name,
                    error: task.error.take(),
                    stream: StreamRecord {
                        position: task.stream.position.take(),
                        rows: task.stream.rows,
                        run: if is_stream { run } else { 0 },
                        ..StreamRecord::default()
                    },
                    ..TaskRecord::default()
                };
            }
        });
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
            // A worker that has had a grant has heard of its lease, so this poll is older than that.
            let has_had_grant = match task.record.state {
                TaskState::Running { .. } => task.record.stream.batch > 0,
                ref state => matches!(state, TaskState::Granted { .. }),
            };
            if !is_held && !has_had_grant {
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
            job.is_none_or(|job| !job.needs(open))
        };
        instructions.close = poll.jobs.iter().filter(is_over).cloned().collect();
        instructions.invite = self.invitations(poll);
        Some(instructions)
    }

    fn lease(&self, job: &Job, lease: LeaseRef) -> Lease {
        let (number, task) = (lease.task, job.task(lease.task));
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
                // A staged split that was skipped has none.
                let grants = grants.filter(|grant| job.record.staged_splits == 0 || !grant.receipt.0.is_empty());
                lease.receipts = grants.map(|grant| grant.receipt.0.clone()).collect();
            }
            (_, Work::Step(_)) => {}
            (_, Work::Stream(_)) => lease.position = job.position(number),
        }
        lease
    }

    /// How long a worker must wait before it writes a batch.
    pub fn throttle(&mut self, request: &ThrottleRequest, now: Timestamp) -> Duration {
        let job = self.jobs.get_mut(&JobId(request.job_id.clone()));
        job.map(|job| job.pacer.charge(request.rows, request.bytes, now)).unwrap_or_default()
    }
}

/// The place for a task of `job` that has lost `losses` workers: the emptiest, unless suspects are involved.
fn best_worker<'a>(
    free: impl Iterator<Item = (&'a WorkerId, &'a Worker)>,
    suspects: &[Suspect],
    job: &JobId,
    losses: u32,
) -> Option<WorkerId> {
    let ranked = free.filter_map(|(&id, worker)| {
        let mut here = suspects.iter().filter(|suspect| suspect.worker == id);
        let threat = here.clone().filter(|suspect| suspect.job != *job).map(|suspect| suspect.losses).max();
        let threatens_others = losses > 0 && worker.leases.iter().any(|(owner, _)| owner != job);
        let risk = threat.unwrap_or(0).max(if threatens_others { losses } else { 0 });
        // A job's suspects stay together, so that they do not take every worker at once. They avoid workers that
        // have just started, since those may keep dying whatever they run.
        let for_a_suspect = (losses > 0).then(|| (!here.any(|suspect| suspect.job == *job), worker.first_poll));
        let rank = (risk, for_a_suspect, worker.leases.len(), worker.last_job.as_ref() != Some(job));
        (risk < LOSSES_BEFORE_ISOLATION).then_some((rank, id))
    });
    ranked.min().map(|(_, id)| id)
}

/// Whether a leased task should go on.
pub(super) fn is_wanted(job: &Job, number: u32) -> bool {
    let is_running = job.record.status == Status::Running;
    match job.task(number).record.state {
        TaskState::Running { run, .. } => is_running && run == job.record.run,
        TaskState::CutOff { .. } => true,
        _ if job.is_stream(number) => is_running && job.task(number).record.stream.run == job.record.run,
        _ => is_running,
    }
}
