//! Which workers are alive, and what each has said of itself.

use std::collections::BTreeSet;
use std::path::PathBuf;

use drover_common::work::JobId;
use drover_proto::{OpenJob, PollRequest};
use jiff::{SignedDuration, Timestamp};

use super::Scheduler;
use super::records::{WorkerId, WorkerRecord};

/// A worker that has not polled for this long gets no new task, although it keeps those it has.
const LONGEST_SILENCE: SignedDuration = SignedDuration::from_secs(3);

pub struct Worker {
    pub record: WorkerRecord,
    pub leases: BTreeSet<(JobId, u32)>,
    /// Those of its leases that take no slot.
    streams: BTreeSet<(JobId, u32)>,
    pub draining: bool,
    pub open_jobs: Vec<OpenJob>,
    /// The job whose connections it most likely still has.
    pub last_job: Option<JobId>,
    pub first_poll: Option<Timestamp>,
    last_poll: Option<Timestamp>,
}

impl Worker {
    pub fn new(record: WorkerRecord) -> Self {
        Self {
            record,
            leases: BTreeSet::new(),
            streams: BTreeSet::new(),
            draining: false,
            open_jobs: Vec::new(),
            last_job: None,
            first_poll: None,
            last_poll: None,
        }
    }

    pub fn take_lease(&mut self, task: (JobId, u32), is_stream: bool) {
        self.streams.extend(is_stream.then(|| task.clone()));
        self.leases.insert(task);
    }

    pub fn end_lease(&mut self, task: &(JobId, u32)) {
        self.streams.remove(task);
        self.leases.remove(task);
    }

    pub fn has_room(&self, is_stream: bool, now: Timestamp) -> bool {
        (is_stream || self.leases.len() - self.streams.len() < self.record.slots as usize) && self.takes_tasks(now)
    }

    pub fn takes_tasks(&self, now: Timestamp) -> bool {
        !self.draining && self.last_poll.is_some_and(|last_poll| now < last_poll + LONGEST_SILENCE)
    }

    pub fn spare(&self, job: &JobId, run: u32) -> Option<&str> {
        self.open_jobs.iter().find(|open| open.job_id == job.0 && open.run == run)?.snapshot.as_deref()
    }
}

impl Scheduler {
    pub fn worker_joined(&mut self, id: WorkerId, record: WorkerRecord) {
        self.workers.entry(id).or_insert_with(|| Worker::new(record));
    }

    /// The worker's lease has expired, or it has left.
    pub fn worker_lost(&mut self, id: WorkerId) {
        let Some(worker) = self.workers.remove(&id) else { return };
        self.woken.insert(id);
        for (job, number) in worker.leases {
            self.lose_lease(&job, number);
        }
    }

    pub fn worker_ids(&self) -> impl ExactSizeIterator<Item = WorkerId> {
        self.workers.keys().copied()
    }

    /// The folders that any worker allows, or `None` while there is no worker to ask.
    pub fn allowed_paths(&self) -> Option<Vec<PathBuf>> {
        let paths: BTreeSet<&String> = self.workers.values().flat_map(|worker| &worker.record.allowed_paths).collect();
        (!self.workers.is_empty()).then(|| paths.into_iter().map(PathBuf::from).collect())
    }

    /// Takes in a poll. False if the worker is unknown.
    pub fn polled(&mut self, poll: &PollRequest, now: Timestamp) -> bool {
        let id = WorkerId(poll.worker_id);
        let Some(worker) = self.workers.get_mut(&id) else { return false };
        worker.first_poll.get_or_insert(now);
        worker.last_poll = Some(now);
        // Polls can overtake each other, and a worker never stops draining.
        worker.draining |= poll.draining;
        worker.open_jobs.clone_from(&poll.jobs);
        for held in &poll.leases {
            if let Some((job, number)) = held.lease.as_ref().and_then(|lease| self.current(lease)) {
                let task = self.job_mut(&job).task_mut(number);
                (task.progress, task.lag) = (held.progress.clone().map(Box::new), held.lag);
                task.blocker = super::clip(held.blocker.clone());
            }
        }
        self.woken.insert(id);
        true
    }

    pub(super) fn wake_workers_of(&mut self, id: &JobId) {
        let is_involved = |worker: &Worker| {
            worker.leases.iter().any(|(job, _)| job == id) || worker.open_jobs.iter().any(|open| open.job_id == id.0)
        };
        self.woken.extend(self.workers.iter().filter(|(_, worker)| is_involved(worker)).map(|(id, _)| id));
    }
}
