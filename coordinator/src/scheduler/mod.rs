//! The state machine that runs all jobs. It does no I/O and reads no clock.
//!
//! Its caller applies events, calls [`Scheduler::advance`], stores [`Scheduler::take_changes`], and only then
//! lets anyone see a reply. So nothing is acted on that a new leader would not find.

mod admission;
mod breakdown;
mod charts;
mod checkpoints;
mod comparisons;
mod containment;
mod cutover;
mod gathering;
mod history;
mod job;
mod last_writes;
mod leasing;
mod lifecycle;
mod planning;
mod progress;
mod rechecking;
pub mod records;
mod reports;
mod resuming;
mod reverifying;
mod set_aside;
#[cfg(test)]
mod simulation;
mod staging;
mod streams;
mod summary;
mod unloading;
mod upgrading;
mod views;
mod workers;

use std::collections::{BTreeMap, BTreeSet};

use drover_common::work::JobId;
use drover_common::{Error, Result};
use jiff::{SignedDuration, Timestamp};

pub use self::breakdown::{TableIndex, Unindexed};
pub use self::checkpoints::InUse;
pub use self::comparisons::{Compared, Judge, Verdict};
pub use self::history::{History, Run};
use self::job::Job;
pub use self::leasing::Instructions;
pub use self::lifecycle::Submission;
pub use self::planning::{CheckReport, LeaderAction, PlanReport};
use self::records::{Change, CheckpointRecord, JobRecord, Status, StoredJob, TaskRecord, WorkerId, WorkerRecord};
pub use self::summary::Summary;
use self::unloading::UnloadedJob;
pub use self::unloading::Version;
pub use self::upgrading::Unlocated;
pub use self::views::timestamp;
use self::workers::Worker;

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// Further jobs wait in the queue.
    pub max_running_jobs: usize,
    /// How long a job stays listed, and can be resumed, after its end.
    pub retention: SignedDuration,
    /// `drover run`: a worker is sure to come, and unfinished jobs in the store belong to a dead process.
    pub single_run: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self { max_running_jobs: 16, retention: SignedDuration::from_hours(7 * 24), single_run: false }
    }
}

pub struct Scheduler {
    policy: Policy,
    judge: Judge,
    /// All that have not ended, and the ended ones that are in use.
    jobs: BTreeMap<JobId, Job>,
    /// The other ended jobs.
    unloaded: BTreeMap<JobId, UnloadedJob>,
    /// When each ended job in `jobs` is to be unloaded.
    unload_at: BTreeMap<JobId, Timestamp>,
    last_version: Version,
    awaited_job: Option<JobId>,
    /// By submission number.
    queue: BTreeMap<u64, JobId>,
    /// Those of the queue whose names have yet to be resolved.
    unlocated: BTreeMap<u64, JobId>,
    /// Running or stopping.
    active: BTreeSet<JobId>,
    workers: BTreeMap<WorkerId, Worker>,
    checkpoints: BTreeMap<String, CheckpointRecord>,
    /// The runs and checkpoints of other stores.
    elsewhere: History,
    next_number: u64,
    next_expiry: Timestamp,
    changes: Vec<Change>,
    woken: BTreeSet<WorkerId>,
}

impl Scheduler {
    /// Takes over the stored workers and checkpoints. Each stored job must follow, by [`Self::restore_job`].
    pub fn new(
        policy: Policy,
        judge: Judge,
        workers: Vec<(WorkerId, WorkerRecord)>,
        checkpoints: Vec<(String, CheckpointRecord)>,
    ) -> Self {
        Self {
            policy,
            judge,
            jobs: BTreeMap::new(),
            unloaded: BTreeMap::new(),
            unload_at: BTreeMap::new(),
            last_version: Version::default(),
            awaited_job: None,
            queue: BTreeMap::new(),
            unlocated: BTreeMap::new(),
            elsewhere: History::default(),
            active: BTreeSet::new(),
            workers: workers.into_iter().map(|(id, record)| (id, Worker::new(record))).collect(),
            checkpoints: checkpoints.into_iter().collect(),
            next_number: 0,
            next_expiry: Timestamp::MIN,
            changes: Vec::new(),
            woken: BTreeSet::new(),
        }
    }

    /// Of a job that has ended, it keeps only the summary.
    pub fn restore_job(&mut self, stored: StoredJob) {
        let job = Job::from_store(stored);
        let (id, has_ended) = (job.record.id.clone(), job.record.status.has_ended());
        self.next_number = self.next_number.max(job.record.number + 1);
        if job.record.is_damaged {
            self.distrust_checkpoint_of(&id);
        }
        let holder = |&number: &u32| Some((number, job.task(number).record.state.holder()?));
        let leases: Vec<(u32, WorkerId)> = job.leased.iter().filter_map(holder).collect();
        self.jobs.insert(id.clone(), job);
        if has_ended {
            self.move_checkpoint(&id);
            return self.unload(&id);
        }
        self.index(&id);
        if self.policy.single_run {
            self.fail(&id, "its process ended before it did".to_owned());
        }
        for (number, holder) in leases {
            match self.workers.get_mut(&holder) {
                Some(worker) => worker.take_lease((id.clone(), number), self.jobs[&id].is_stream(number)),
                None => self.lose_lease(&id, number),
            }
        }
    }

    /// Does all that has become possible: ends jobs, admits others, and leases tasks.
    pub fn advance(&mut self, now: Timestamp) {
        for id in self.active.clone() {
            self.conclude(&id, now);
        }
        self.admit(now);
        self.begin_actions();
        self.lease_tasks(now);
        self.unload_ended_jobs(now);
        self.expire_jobs(now);
        self.take_readings(now);
    }

    /// What must be stored, in order.
    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    /// The workers whose instructions may have changed.
    pub fn take_woken(&mut self) -> BTreeSet<WorkerId> {
        std::mem::take(&mut self.woken)
    }

    fn find(&self, id: &JobId) -> Result<&JobRecord> {
        self.record(id).ok_or_else(|| Error::user(format!("there is no job {id}")))
    }

    /// For an id that comes from the scheduler's own indexes.
    fn job_mut(&mut self, id: &JobId) -> &mut Job {
        self.jobs.get_mut(id).expect("the indexes name only known jobs")
    }

    fn index(&mut self, id: &JobId) {
        let Job { record, footprint, .. } = &self.jobs[id];
        self.queue.remove(&record.number);
        self.unlocated.remove(&record.number);
        self.active.remove(id);
        if record.status == Status::Queued {
            self.queue.insert(record.number, id.clone());
            if footprint.is_none() {
                self.unlocated.insert(record.number, id.clone());
            }
        } else if !record.status.has_ended() {
            self.active.insert(id.clone());
        }
        if record.status.has_ended() {
            self.unload_at.entry(id.clone()).or_insert(Timestamp::MIN);
        } else {
            self.unload_at.remove(id);
        }
    }

    fn save_job(&mut self, id: &JobId) {
        self.index(id);
        self.wake_workers_of(id);
        self.changes.push(Change::Job(Box::new(self.jobs[id].record.clone())));
    }

    fn update_task(&mut self, id: &JobId, number: u32, update: impl FnOnce(&mut TaskRecord)) {
        let job = self.job_mut(id);
        let (was_reading, is_stream) = (job.is_reading(), job.is_stream(number));
        let mut record = job.task(number).record.clone();
        let old_holder = record.state.holder();
        update(&mut record);
        job.put_task(number, record.clone());
        if was_reading && !job.is_reading() {
            self.wake_workers_of(id);
        }
        let new_holder = record.state.holder();
        if old_holder != new_holder {
            if let Some(worker) = old_holder.and_then(|holder| self.workers.get_mut(&holder)) {
                worker.end_lease(&(id.clone(), number));
                worker.last_job = Some(id.clone());
            }
            if let Some(worker) = new_holder.and_then(|holder| self.workers.get_mut(&holder)) {
                worker.take_lease((id.clone(), number), is_stream);
            }
            self.woken.extend(old_holder.into_iter().chain(new_holder));
        }
        self.changes.push(Change::Task(id.clone(), number, record));
    }
}

/// Bounds text from outside, so that every record fits the store.
fn clip(mut text: String) -> String {
    const MOST_BYTES: usize = 2000;
    if text.len() > MOST_BYTES {
        text.truncate(text.floor_char_boundary(MOST_BYTES));
        text.push('…');
    }
    text
}
