//! The scheduler's state as the API shows it.

use drover_common::work::{JobId, StageKind};
use drover_proto::{self as api, Counts, JobState, SplitCounts};
use jiff::Timestamp;

use super::Scheduler;
use super::job::{Job, Retries};
use super::records::{SnapshotRecord, Status, TaskState};

impl Scheduler {
    pub fn job(&self, id: &JobId) -> Option<api::Job> {
        let job = match self.unloaded.get(id) {
            Some(job) => api::Job { notes: job.record.notes.clone(), ..job.view.clone() },
            None => self.view(self.jobs.get(id)?),
        };
        let ended = self.record(id).filter(|record| record.status.has_ended());
        Some(api::Job { leftovers: ended.map(|record| record.leftovers.clone()).unwrap_or_default(), ..job })
    }

    pub fn traceparent(&self, id: &JobId) -> &str {
        self.jobs.get(id).map_or("", |job| &job.record.identity.traceparent)
    }

    pub fn active_jobs(&self) -> Vec<api::Job> {
        self.active.iter().filter_map(|id| self.job(id)).collect()
    }

    pub fn unfinished_jobs(&self) -> Vec<api::Job> {
        self.active.iter().chain(self.queue.values()).filter_map(|id| self.job(id)).collect()
    }

    /// Up to `count` splits from task number `first` on, and where the next page starts. The job must be loaded.
    pub fn splits(&self, id: &JobId, first: u32, count: usize) -> Option<(Vec<api::Split>, Option<u32>)> {
        let job = self.jobs.get(id)?;
        let mut numbers = first.max(job.splits.start)..job.splits.end;
        let splits = numbers.by_ref().take(count).map(|number| split_view(job, number)).collect();
        Some((splits, numbers.next()))
    }

    /// The splits whose dirty rows count, and are in the store. The job must be loaded.
    pub fn splits_with_dirty_rows(&self, id: &JobId) -> Option<Vec<u32>> {
        let job = self.jobs.get(id)?;
        let counts = |number: &u32| {
            let task = &job.task(*number).record;
            task.kept_rows > 0 && (task.refused_rows > 0 || matches!(task.state, TaskState::Done(_)))
        };
        Some(job.splits.clone().chain(job.comparisons.clone()).filter(counts).collect())
    }

    pub fn workers(&self) -> Vec<api::Worker> {
        let views = self.workers.iter().map(|(id, worker)| api::Worker {
            worker_id: format!("{:x}", id.0),
            name: worker.record.name.clone(),
            slots: worker.record.slots,
            running: worker.leases.len() as u32,
            draining: worker.draining,
        });
        views.collect()
    }

    pub(super) fn view(&self, job: &Job) -> api::Job {
        let (record, sums) = (&job.record, &job.sums);
        let mut counts = sums.counts.clone();
        counts.rows_read += sums.refused_rows;
        counts.rows_dirty += sums.refused_rows;
        let mut running = 0;
        for &number in job.leased.range(job.splits.clone()) {
            running += 1;
            job.task(number).progress.iter().for_each(|progress| counts += progress);
        }
        job.discount_staged_rows(&mut counts);
        let total = job.splits.len() as u32;
        let waiting = total - running - sums.done_splits;
        api::Job {
            job_id: record.id.0.clone(),
            name: record.identity.name.clone(),
            state: JobState::from(record.shown_status()).into(),
            stage: self.failed_comparison(job).map_or(stage_name(job), |_| StageKind::Verify.name()).to_owned(),
            waiting_for: self.waiting_for(job).unwrap_or_default(),
            error: record.error.clone().unwrap_or_default(),
            notes: record.notes.clone(),
            counts: Some(counts),
            estimated_rows: sums.estimated_rows,
            splits: Some(SplitCounts { total, waiting, running, done: sums.done_splits, retries: sums.retries }),
            channels: job.channels(),
            submitted_at: Some(timestamp(record.submitted_at)),
            started_at: record.started_at.map(timestamp),
            ended_at: record.ended_at.map(timestamp),
            reader: record.identity.reader.clone(),
            writer: record.identity.writer.clone(),
            verification: self.verdict(job).map(|verdict| verdict.view),
            leftovers: String::new(),
            following: job.following(),
            progress: job.progress(),
            copied: job.copied(),
            paused_seconds: record.paused_for.as_secs_f64(),
            paused_at: record.paused_at.map(timestamp),
            lost_workers: record.lost_workers.clone(),
            snapshot_at: match &record.snapshot {
                SnapshotRecord::Taken { at, .. } => Some(timestamp(*at)),
                SnapshotRecord::None | SnapshotRecord::Wanted => None,
            },
            ..api::Job::default()
        }
    }

    fn waiting_for(&self, job: &Job) -> Option<String> {
        if job.record.status.has_ended() {
            return None;
        }
        if self.workers.values().all(|worker| worker.draining) {
            return (!self.policy.single_run).then(|| "a worker: none is alive".to_owned());
        }
        if job.record.status == Status::Queued {
            let is_full = self.running_jobs() >= self.policy.max_running_jobs;
            let blocker = self.blocker(job).map(|blocker| format!("job {}, which {}", blocker.job, blocker.reason));
            return blocker.or_else(|| is_full.then(|| format!("its turn: {} jobs are running", self.running_jobs())));
        }
        if let Some(&number) = job.leased.iter().find(|number| !job.task(**number).blocker.is_empty()) {
            return Some(format!("a lock in the target: {} blocks {}", job.task(number).blocker, job.describe(number)));
        }
        // A task keeps its error from before a resume, which nobody waits on.
        let has_failed = |retries: &Retries| retries.failed_attempts + retries.failed_settlements > 0;
        let mut retried = job.parked.iter().filter(|&&number| has_failed(&job.task(number).retries));
        let retried = retried.find_map(|&number| Some((number, job.task(number).record.error.as_ref()?)));
        retried.map(|(number, error)| format!("another try at {}: {error}", job.describe(number)))
    }
}

fn stage_name(job: &Job) -> &str {
    match (job.stage(), &job.record) {
        (Some((name, _)), _) => name,
        (None, record) if record.status == Status::Succeeded || record.started_at.is_none() => "",
        (None, record) if record.preparation.is_none() => "check",
        (None, record) if record.plan.is_none() => "plan",
        (None, _) => "copy",
    }
}

fn split_view(job: &Job, number: u32) -> api::Split {
    let task = job.task(number);
    let counts = task.progress.as_deref().or(task.record.state.grant().map(|grant| &grant.counts));
    api::Split {
        task: number,
        label: task.work.label().to_owned(),
        state: task.record.shown_state(job.record.status).into(),
        attempts: task.record.attempts,
        worker: task.record.worker.clone(),
        counts: counts.map(|counts| Counts { tables: Default::default(), ..counts.clone() }),
        error: task.record.error.clone().unwrap_or_default(),
    }
}

pub fn timestamp(time: Timestamp) -> prost_types::Timestamp {
    prost_types::Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() }
}
