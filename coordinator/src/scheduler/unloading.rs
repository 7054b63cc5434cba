//! Ended jobs leave memory. A summary of each stays, and the rest is read from the store when it is needed.
//!
//! The scheduler does no I/O, so its caller does the reading:
//!
//! 1. It asks [`Scheduler::unloaded_among`] which of the jobs that an event needs are missing.
//! 2. It stores all changes so far, and then reads those jobs.
//! 3. It gives them to [`Scheduler::load`], and goes back to step 1. Once none is missing, it applies the event.

use std::sync::Arc;

use drover_common::footprint::Footprint;
use drover_common::work::JobId;
use drover_common::{Error, Result};
use jiff::{SignedDuration, Timestamp};

use super::Scheduler;
use super::charts::Readings;
use super::job::Job;
use super::records::{JobRecord, StoredJob};
use super::summary::{Summary, TaskSummary};

/// How long an ended job stays loaded after its last use, so that a client that pages through it causes one read.
pub(super) const KEPT_AFTER_USE: SignedDuration = SignedDuration::from_secs(10);

/// What stays in memory of an ended job.
pub(super) struct UnloadedJob {
    pub record: JobRecord,
    pub footprint: Option<Arc<Footprint>>,
    /// Without its notes, which the record has.
    pub view: drover_proto::Job,
    pub readings: Readings,
    tasks: TaskSummary,
    version: Version,
}

/// Differs each time that a job is unloaded. By it, a read is refused if the job may have changed since.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Version(u64);

impl UnloadedJob {
    fn summary(&self) -> Summary<'_> {
        Summary { record: &self.record, footprint: self.footprint.as_ref(), tasks: self.tasks }
    }
}

impl Scheduler {
    /// Those of the jobs that must be read from the store. The others stay in memory for a while.
    pub fn unloaded_among(&mut self, ids: &[JobId], now: Timestamp) -> Vec<(JobRecord, Version)> {
        for id in ids {
            self.unload_at.get_mut(id).into_iter().for_each(|time| *time = now + KEPT_AFTER_USE);
        }
        ids.iter().filter_map(|id| self.unloaded.get(id)).map(|job| (job.record.clone(), job.version)).collect()
    }

    /// An ended job that the head of the queue waits for. It is to be loaded like those of an event.
    pub fn awaited_job(&self) -> Option<&JobId> {
        self.awaited_job.as_ref()
    }

    pub fn load(&mut self, stored: StoredJob, version: Version, now: Timestamp) {
        let id = stored.record.id.clone();
        if self.unloaded.get(&id).is_none_or(|job| job.version != version) {
            return;
        }
        let Some(UnloadedJob { footprint, readings, .. }) = self.unloaded.remove(&id) else { return };
        if stored.record.is_damaged {
            self.distrust_checkpoint_of(&id);
        }
        // An unloaded job can gain a footprint, and the read may be older than that.
        self.jobs.insert(id.clone(), Job { footprint, readings, ..Job::from_store(stored) });
        self.unload_at.insert(id, now + KEPT_AFTER_USE);
    }

    pub(super) fn unload_ended_jobs(&mut self, now: Timestamp) {
        let due: Vec<JobId> =
            self.unload_at.iter().filter(|(_, time)| **time <= now).map(|(id, _)| id.clone()).collect();
        due.iter().for_each(|id| self.unload(id));
    }

    pub(super) fn unload(&mut self, id: &JobId) {
        self.unload_at.remove(id);
        let Some(job) = self.jobs.remove(id) else { return };
        let (view, tasks) = (drover_proto::Job { notes: Vec::new(), ..self.view(&job) }, job.summary().tasks);
        let Job { record, footprint, readings, .. } = job;
        self.last_version.0 += 1;
        let version = self.last_version;
        self.unloaded.insert(id.clone(), UnloadedJob { record, footprint, view, readings, tasks, version });
    }

    pub fn record(&self, id: &JobId) -> Option<&JobRecord> {
        self.jobs.get(id).map(|job| &job.record).or_else(|| Some(&self.unloaded.get(id)?.record))
    }

    pub(super) fn records(&self) -> impl Iterator<Item = &JobRecord> {
        self.jobs.values().map(|job| &job.record).chain(self.unloaded.values().map(|job| &job.record))
    }

    pub fn summary(&self, id: &JobId) -> Option<Summary<'_>> {
        self.jobs.get(id).map(Job::summary).or_else(|| self.unloaded.get(id).map(UnloadedJob::summary))
    }

    pub fn summaries(&self) -> impl Iterator<Item = Summary<'_>> {
        self.jobs.values().map(Job::summary).chain(self.unloaded.values().map(UnloadedJob::summary))
    }

    /// For a job that the caller had to load.
    pub(super) fn loaded(&self, id: &JobId) -> Result<&Job> {
        self.jobs.get(id).ok_or_else(|| Error::internal(format!("job {id} is not loaded")))
    }
}
