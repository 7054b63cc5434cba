//! The coordinator's half of the commit protocol: grants, reports and retries.
//!
//! Why no task commits twice:
//! 1. An attempt commits only after a grant, which is given only while its lease is the task's latest.
//! 2. The grant is stored before the worker hears of it, by a write that only the leader can make.
//! 3. A task is leased again only after the sink has ended the last attempt and found it aborted.

use drover_common::job::ErrorLimit;
use drover_common::work::{JobId, Outcome, Receipt};
use drover_common::{Error, ErrorKind, retry};
use drover_proto::report_request::Result as Reported;
use drover_proto::{AskToCommitRequest, AskToCommitResponse, Counts, LeaseRef, ReportRequest};
use jiff::Timestamp;

use super::containment::MOST_WORKER_LOSSES;
use super::leasing::is_wanted;
use super::records::{Change, Grant, SnapshotRecord, Status, TaskState};
use super::resuming::unknown_outcome;
use super::{Scheduler, clip};

/// How much of a job's dirty rows the store holds.
const MOST_KEPT_ROWS: u32 = 1000;
const MOST_KEPT_BYTES: u32 = 1024 * 1024;

/// About a minute in all, which outlasts the restart of a database.
const MOST_SETTLEMENTS: u32 = 10;
/// Long enough for every holder of a spare snapshot to have polled.
const MOST_ATTEMPTS_WITHOUT_SNAPSHOT: u32 = 5;

impl Scheduler {
    pub fn ask_to_commit(&mut self, request: AskToCommitRequest) -> AskToCommitResponse {
        let refused = AskToCommitResponse::default();
        let Some((id, number)) = request.lease.and_then(|lease| self.current(&lease)) else { return refused };
        let counts = request.counts.unwrap_or_default();
        if let Some(batch) = request.batch {
            let granted = self.grant_batch(&id, number, batch, request.receipt, counts);
            return AskToCommitResponse { granted, ..refused };
        }
        let job = &self.jobs[&id];
        match &job.task(number).record.state {
            // A repeat is stored again, which is how a deposed leader finds out that it must not answer.
            TaskState::Granted { grant, .. } if grant.receipt.0 == request.receipt => {
                self.update_task(&id, number, |_| {})
            }
            &TaskState::Running { worker, .. } if is_wanted(job, number) => {
                if job.dirty_allowance().is_some_and(|allowance| counts.rows_dirty > allowance) {
                    self.refuse_dirty_rows(&id, number, counts.rows_dirty, request.dirty_rows, None);
                    return AskToCommitResponse { over_limit: true, ..refused };
                }
                let (rows, bytes) = self.keep_dirty_rows(&id, number, request.dirty_rows);
                let grant = Grant { receipt: Receipt(request.receipt), counts };
                self.update_task(&id, number, |task| {
                    task.state = TaskState::Granted { worker, grant };
                    (task.kept_rows, task.kept_bytes) = (rows, bytes);
                });
            }
            _ => return refused,
        }
        AskToCommitResponse { granted: true, ..refused }
    }

    /// The jobs that must be loaded for [`Self::report`]. A lost worker may report a commit after its job has ended.
    pub fn needed_to_report(&self, id: &JobId) -> Vec<JobId> {
        let may_take_report =
            self.unloaded.contains_key(id) && self.summary(id).is_some_and(|job| job.tasks.has_open_grant);
        may_take_report.then(|| id.clone()).into_iter().collect()
    }

    pub fn report(&mut self, request: ReportRequest, now: Timestamp) {
        let ReportRequest { lease: Some(lease), counts, dirty_rows, result: Some(result) } = request else { return };
        let counts = counts.unwrap_or_default();
        match (result, self.current(&lease)) {
            (Reported::Done(_), _) => self.done(&lease, counts, dirty_rows),
            (Reported::Paused(_), Some((id, number))) => self.pause(&id, number),
            (Reported::Settled(outcome), Some((id, number))) => {
                self.settled(&id, number, outcome.try_into().unwrap_or(Outcome::Unknown));
            }
            (Reported::Failed(failure), Some((id, number))) if failure.kind() == ErrorKind::TooManyDirtyRows => {
                self.refuse_dirty_rows(&id, number, counts.rows_dirty, dirty_rows, Some(failure.message));
            }
            (Reported::Failed(failure), Some((id, number))) => self.failed(&id, number, failure.into(), Some(now)),
            (_, None) => {}
        }
    }

    pub(super) fn lose_lease(&mut self, id: &JobId, number: u32) {
        const LOST: &str = "its worker was lost";
        let job = &self.jobs[id];
        let task = &job.task(number).record;
        if matches!(task.state, TaskState::CutOff { .. }) || !is_wanted(job, number) {
            return self.failed(id, number, Error::transient(LOST), None);
        }
        // Apart from the job's own tries, since the worker may have died of another job's task.
        let losses = task.worker_losses + 1;
        if losses >= MOST_WORKER_LOSSES {
            let error = format!(
                "{}: {losses} workers were lost while they ran it, so it most likely kills them. Look at their logs \
                 and memory limit, then resume the job",
                job.describe(number)
            );
            self.fail(id, error);
        }
        self.cut_off(id, number, Some(LOST.to_owned()));
        self.update_task(id, number, |task| task.worker_losses = losses);
        self.note_lost_worker(id, number);
    }

    fn note_lost_worker(&mut self, id: &JobId, number: u32) {
        const MOST_NAMED: usize = 20;
        let (is_cluster, job) = (!self.policy.single_run, self.job_mut(id));
        let (name, lost) = (job.task(number).record.worker.clone(), &mut job.record.lost_workers);
        if is_cluster && !lost.contains(&name) {
            lost.drain(..lost.len().saturating_sub(MOST_NAMED - 1));
            lost.push(name);
            self.save_job(id);
        }
    }

    fn done(&mut self, lease: &LeaseRef, counts: Counts, dirty_rows: Vec<String>) {
        let (id, number) = (JobId(lease.job_id.clone()), lease.task);
        let Some(job) = self.jobs.get(&id) else { return };
        let Some(task) = job.tasks.get(number as usize).map(|task| &task.record) else { return };
        let receipt = match &task.state {
            TaskState::Granted { grant, .. } if task.lease == lease.number => grant.receipt.clone(),
            // A worker that was given up for lost knows best what it committed.
            TaskState::CutOff { attempt, grant: Some(grant), .. } | TaskState::Unknown { attempt, grant }
                if *attempt == lease.number =>
            {
                grant.receipt.clone()
            }
            // A step that changes nothing asks for no grant.
            TaskState::Running { .. } if task.lease == lease.number && !job.splits.contains(&number) => {
                Receipt::default()
            }
            _ => return,
        };
        // Only a writer that took its grant in advance has dirty rows to send now.
        let kept = (!dirty_rows.is_empty()).then(|| self.keep_dirty_rows(&id, number, dirty_rows));
        self.update_task(&id, number, |task| {
            task.state = TaskState::Done(Grant { receipt, counts });
            (task.kept_rows, task.kept_bytes) = kept.unwrap_or((task.kept_rows, task.kept_bytes));
        });
        let job = &self.jobs[&id];
        if matches!(job.record.limits.errors, ErrorLimit::Records(limit) if job.sums.granted_dirty_rows > limit) {
            self.fail(&id, over_limit(job.record.limits.errors));
        }
    }

    fn settled(&mut self, id: &JobId, number: u32, outcome: Outcome) {
        let job = self.job_mut(id);
        let TaskState::CutOff { attempt, grant, .. } = job.task(number).record.state.clone() else { return };
        job.task_mut(number).retries.failed_settlements = 0;
        let state = match (outcome, grant) {
            (Outcome::Committed, Some(grant)) => return self.update_task(id, number, |task| task.commit(grant)),
            (Outcome::Unknown, Some(grant)) => {
                let error = unknown_outcome(job, &[number]);
                self.fail(id, error);
                TaskState::Unknown { attempt, grant }
            }
            _ if job.set_aside.contains(&number) => TaskState::Done(Grant::default()),
            (Outcome::Aborted, _) | (_, None) => TaskState::Waiting,
        };
        self.update_task(id, number, |task| task.state = state);
    }

    /// `failed_at` is `None` if the worker, and not the work, was at fault: there is no need to back off then.
    fn failed(&mut self, id: &JobId, number: u32, error: Error, failed_at: Option<Timestamp>) {
        let job = self.job_mut(id);
        let is_attempt = !matches!(job.task(number).record.state, TaskState::CutOff { .. });
        if is_attempt && !error.is_retryable() && is_wanted(job, number) && job.may_set_aside(number) {
            self.update_task(id, number, |task| task.failure = Some(clip(error.to_string())));
            return self.cut_off(id, number, None);
        }
        let name = job.describe(number);
        let (is_stopping, was_wanted) = (job.record.status != Status::Running, is_wanted(job, number));
        let lost_snapshot = error.kind() == ErrorKind::SnapshotLost;
        // Stages before the copy were planned from what the snapshot holds.
        let can_start_over =
            job.sums.granted_splits == 0 && job.record.stages_before_copy == 0 && job.streams.is_empty();
        let (max_attempts, most_settlements) = match job.never_gives_up(number) {
            true => (u32::MAX, u32::MAX),
            false => (job.record.limits.max_attempts, MOST_SETTLEMENTS),
        };
        let task = job.task_mut(number);
        let retries = &mut task.retries;
        let (failures, most, name) = match &task.record.state {
            TaskState::CutOff { grant, .. } => {
                retries.failed_settlements += 1;
                let most = if is_stopping && grant.is_none() { 3 } else { most_settlements };
                retries.given_up = !error.is_retryable() || retries.failed_settlements >= most;
                (retries.failed_settlements, most, format!("settling {name}"))
            }
            // It stopped because it was told to.
            _ if !was_wanted => return self.cut_off(id, number, None),
            _ => {
                retries.failed_attempts += 1;
                let most = if lost_snapshot { MOST_ATTEMPTS_WITHOUT_SNAPSHOT } else { max_attempts };
                (retries.failed_attempts, most, name)
            }
        };
        if !error.is_retryable() {
            self.fail(id, format!("{name}: {error}"));
        } else if failures >= most {
            self.fail(id, format!("{name}: {error} (tried {failures} times)"));
        } else {
            retries.not_before = failed_at.map_or(retries.not_before, |now| now + retry::pause(retry::SLOW, failures));
            if lost_snapshot && can_start_over && job.record.snapshot != SnapshotRecord::None {
                // Nothing read under the old snapshot was or will be committed, so any other serves as well.
                job.record.snapshot = SnapshotRecord::Wanted;
                job.record.run += 1;
                self.save_job(id);
            }
        }
        self.cut_off(id, number, Some(error.to_string()));
    }

    fn cut_off(&mut self, id: &JobId, number: u32, error: Option<String>) {
        self.update_task(id, number, |task| {
            let attempt = if let TaskState::CutOff { attempt, .. } = task.state { attempt } else { task.lease };
            task.state = TaskState::CutOff { attempt, grant: task.state.grant().cloned(), settler: None };
            task.error = error.map(clip).or(task.error.take());
        });
    }

    /// Fails the job for an attempt's dirty rows, and keeps them to be looked at.
    fn refuse_dirty_rows(&mut self, id: &JobId, number: u32, count: u64, rows: Vec<String>, last: Option<String>) {
        let job = &self.jobs[id];
        let last = last.map(|row| format!("{row}\n")).unwrap_or_default();
        self.fail(id, format!("{}: {last}{}", job.describe(number), over_limit(job.record.limits.errors)));
        let (rows, bytes) = self.keep_dirty_rows(id, number, rows);
        self.update_task(id, number, |task| {
            (task.refused_rows, task.kept_rows, task.kept_bytes) = (count, rows, bytes)
        });
        self.cut_off(id, number, Some("too many dirty rows".to_owned()));
    }

    /// Stores as many of the rows as the job has room for, and returns their number and size.
    fn keep_dirty_rows(&mut self, id: &JobId, number: u32, mut rows: Vec<String>) -> (u32, u32) {
        let sums = &self.jobs[id].sums;
        rows.truncate(MOST_KEPT_ROWS.saturating_sub(sums.kept_rows) as usize);
        let mut bytes = 0;
        let fitting = rows.iter().take_while(|row| {
            let fits = (sums.kept_bytes + bytes) as usize + row.len() <= MOST_KEPT_BYTES as usize;
            bytes += if fits { row.len() as u32 } else { 0 };
            fits
        });
        let count = fitting.count();
        rows.truncate(count);
        if count > 0 {
            self.changes.push(Change::DirtyRows(id.clone(), number, rows));
        }
        (count as u32, bytes)
    }
}

fn over_limit(limit: ErrorLimit) -> String {
    match limit {
        ErrorLimit::Records(limit) if limit > 0 => {
            format!("the job has more dirty rows than errorLimit.record, {limit}")
        }
        _ => "the job allows no dirty row; set errorLimit.record or errorLimit.percentage, a sync file's errorLimit, \
              or --error-limit, to set such rows aside. In a migration between two systems, \
              --cast 'TABLE.COLUMN=TYPE else null' keeps such a row without the value"
            .to_owned(),
    }
}
