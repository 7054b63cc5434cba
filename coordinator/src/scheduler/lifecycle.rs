//! A job's way into the queue, and to its end.

use drover_common::job::ErrorLimit;
use drover_common::work::JobId;
use drover_common::{Error, Result};
use jiff::{SignedDuration, Timestamp};

use super::Scheduler;
use super::job::Job;
use super::records::{Change, Identity, JobRecord, Limits, Sealed, Status, TaskState};
use super::resuming::{UNKNOWN_OUTCOME, unknown_outcomes};

const MOST_QUEUED_JOBS: usize = 10_000;
/// Limits on what the store holds of ended jobs. Past any of them, the oldest jobs expire early.
const MOST_ENDED_JOBS: usize = 10_000;
const MOST_ENDED_TASKS: usize = 1_000_000;
const MOST_ENDED_BYTES: usize = 256 << 20;

pub struct Submission {
    pub id: JobId,
    pub identity: Identity,
    pub definition: Sealed,
    /// For a job with streams: its definition for replacing what a run has written that cannot go on.
    pub starting_over: Option<Sealed>,
    pub limits: Limits,
    pub warnings: Vec<String>,
}

impl Scheduler {
    pub fn submit(&mut self, submission: Submission, now: Timestamp) -> Result<JobId> {
        let Submission { id, identity, definition, limits, warnings, .. } = submission;
        if let Some(first) = identity.request_id.as_deref().and_then(|request_id| self.job_of_request(request_id)) {
            if first.identity.fingerprint != identity.fingerprint {
                return Err(Error::user(format!("this request id belongs to a different job, {}", first.id)));
            }
            return Ok(first.id.clone());
        }
        if self.queue.len() >= MOST_QUEUED_JOBS {
            return Err(Error::system(format!("the queue is full, at {MOST_QUEUED_JOBS} jobs")));
        }
        let record = JobRecord::queued(id.clone(), self.next_number, identity, limits, now);
        self.next_number += 1;
        let mut job = Job::new(record, definition.clone());
        job.note(warnings);
        self.jobs.insert(id.clone(), job);
        self.changes.push(Change::Definition(id.clone(), definition));
        self.save_job(&id);
        Ok(id)
    }

    pub fn job_of_request(&self, request_id: &str) -> Option<&JobRecord> {
        self.records().find(|job| job.identity.request_id.as_deref() == Some(request_id))
    }

    pub fn cancel(&mut self, id: &JobId) -> Result<()> {
        if matches!(self.find(id)?.status, Status::Queued | Status::Running) {
            self.job_mut(id).record.status = Status::Cancelling;
            self.save_job(id);
        }
        Ok(())
    }

    /// Stops a job. Only the first reason is kept, since the others usually follow from it.
    pub(super) fn fail(&mut self, id: &JobId, error: String) {
        let record = &mut self.job_mut(id).record;
        if matches!(record.status, Status::Queued | Status::Running) {
            record.status = Status::Failing;
            record.error = Some(super::clip(error));
            self.save_job(id);
        }
    }

    /// Ends an active job if nothing is left for it to do.
    pub(super) fn conclude(&mut self, id: &JobId, now: Timestamp) {
        self.skip_needless_comparisons(id);
        let job = &self.jobs[id];
        if job.record.status == Status::Running && job.has_copied() {
            match broken_limit(job).or_else(|| self.failed_comparison(job)).or_else(|| job.held_up()) {
                Some(error) => self.fail(id, error),
                None if job.stage().is_none() && job.record.recheck.is_none() => {
                    return self.end(id, Status::Succeeded, now);
                }
                None => {}
            }
        }
        let job = &self.jobs[id];
        if !job.record.status.is_stopping() || !job.leased.is_empty() {
            return;
        }
        let can_settle = self.policy.single_run || !self.workers.is_empty();
        if can_settle && job.awaits_discard() {
            return;
        }
        let mut errors: Vec<String> = job.record.error.iter().cloned().collect();
        for &number in &job.parked {
            let task = job.task(number);
            match &task.record.state {
                // An attempt without a grant can never commit, so tidying up after it is not worth a wait for a worker.
                TaskState::CutOff { grant, .. } if !task.retries.given_up && (can_settle || grant.is_some()) => return,
                TaskState::CutOff { grant: Some(_), .. } => {
                    errors.push(format!("{} may or may not be committed; resuming finds out", job.describe(number)));
                }
                _ => {}
            }
        }
        errors.truncate(20);
        // The first such task stopped the job, and the others have been found since.
        errors.retain(|error| !error.starts_with(UNKNOWN_OUTCOME));
        errors.extend(unknown_outcomes(job));
        errors.extend(job.failures());
        let status = if job.record.status == Status::Cancelling { Status::Cancelled } else { Status::Failed };
        self.job_mut(id).record.error = (!errors.is_empty()).then(|| errors.join("\n"));
        self.end(id, status, now);
    }

    pub(super) fn end(&mut self, id: &JobId, status: Status, now: Timestamp) {
        let furthest = self.jobs[id].progress();
        let record = &mut self.job_mut(id).record;
        (record.status, record.furthest) = (status, Some(furthest));
        record.ended_at = Some(now);
        self.save_job(id);
        self.move_checkpoint(id);
    }

    pub(super) fn expire_jobs(&mut self, now: Timestamp) {
        if now < self.next_expiry {
            return;
        }
        self.next_expiry = now + self.policy.retention.min(SignedDuration::from_mins(1));
        let mut ended: Vec<_> = self.summaries().filter_map(|job| Some((job.record.ended_at?, job))).collect();
        ended.sort_by_key(|(ended_at, _)| std::cmp::Reverse(*ended_at));
        let (mut newer_tasks, mut newer_bytes) = (0, 0);
        let mut expired = Vec::new();
        for (newer_jobs, (ended_at, job)) in ended.into_iter().enumerate() {
            let is_old = now.duration_since(ended_at) > self.policy.retention;
            let is_crowded_out =
                newer_jobs >= MOST_ENDED_JOBS || newer_tasks >= MOST_ENDED_TASKS || newer_bytes >= MOST_ENDED_BYTES;
            // A damaged job may be all that stands between its checkpoint and a second copy of its rows.
            if (is_old || is_crowded_out) && !job.record.is_damaged {
                expired.push(job.record.id.clone());
            }
            newer_tasks += job.tasks.count;
            newer_bytes += job.tasks.work_bytes;
        }
        let needed_for_upgrade = self.needed_for_upgrade();
        let history = std::cell::LazyCell::new(|| self.history());
        let holds_position = |id: &JobId| {
            let run = self.summary(id).map(|job| job.as_run());
            run.is_some_and(|run| run.holds_position && history.replacement(&run).is_none())
        };
        let last_to_conceal = std::cell::LazyCell::new(|| history.last_to_conceal(now));
        let knows_masks = |id: &JobId| {
            self.summary(id).is_some_and(|job| job.as_run().has_concealed()) && last_to_conceal.contains(id)
        };
        expired.retain(|id| !holds_position(id) && !knows_masks(id));
        drop(last_to_conceal);
        drop(history);
        expired.retain(|id| !self.is_pending(id) && !needed_for_upgrade.contains(id));
        for id in expired {
            self.unload(&id);
            self.unloaded.remove(&id);
            self.changes.push(Change::Forget(id));
        }
    }
}

/// Judges the whole copy against `errorLimit`.
fn broken_limit(job: &Job) -> Option<String> {
    let (dirty, read) = (job.sums.counts.rows_dirty, job.sums.counts.rows_read);
    let limit = match job.record.limits.errors {
        ErrorLimit::Records(limit) if dirty > limit => format!("errorLimit.record is {limit}"),
        ErrorLimit::Fraction(limit) if dirty as f64 / read as f64 > limit => {
            format!("errorLimit.percentage is {limit}")
        }
        _ => return None,
    };
    Some(format!("{dirty} of {read} rows are dirty, and {limit}"))
}
