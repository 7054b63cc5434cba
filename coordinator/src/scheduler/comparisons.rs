//! The stage that compares the target with the source. A job that fails it goes no further.
//!
//! The scheduler adds up the counts of the stage's tasks, and leaves their meaning to its caller's [`Judge`].

use drover_common::work::JobId;
use drover_proto::{Counts, Verification};

use super::Scheduler;
use super::job::Job;
use super::records::{TaskRecord, TaskState};

pub type Judge = fn(Compared) -> Verdict;

/// How far a job's comparisons have come.
pub struct Compared<'a> {
    pub tasks: u32,
    pub done: u32,
    /// The sum over those that are done.
    pub counts: &'a Counts,
}

pub struct Verdict {
    /// What the API shows.
    pub view: Verification,
    /// Why the job must fail, by what has been found so far.
    pub failure: Option<String>,
}

impl Scheduler {
    /// `None` unless the job's plan has comparisons.
    pub(super) fn verdict(&self, job: &Job) -> Option<Verdict> {
        let (tasks, done) = (job.comparisons.len() as u32, job.sums.done_comparisons);
        let verdict = (tasks > 0).then(|| (self.judge)(Compared { tasks, done, counts: &job.sums.compared }))?;
        if job.reverifies() { job.after_resume(verdict) } else { Some(verdict) }
    }

    /// Why the job fails. It does so only once all its comparisons are done, so that the report is complete.
    pub(super) fn failed_comparison(&self, job: &Job) -> Option<String> {
        self.verdict(job).filter(|_| job.sums.done_comparisons as usize == job.comparisons.len())?.failure
    }

    /// Repeats all comparisons if any has failed: the rows that differed may have been mended, and others changed too.
    pub(super) fn compare_again(&mut self, id: &JobId) {
        if self.verdict(&self.jobs[id]).is_none_or(|verdict| verdict.failure.is_none()) {
            return;
        }
        let job = self.job_mut(id);
        (job.sums.compared, job.sums.done_comparisons) = Default::default();
        for number in job.comparisons.clone() {
            if matches!(self.jobs[id].task(number).record.state, TaskState::Done(_)) {
                self.update_task(id, number, |task| *task = TaskRecord { lease: task.lease, ..TaskRecord::default() });
            }
        }
    }
}
