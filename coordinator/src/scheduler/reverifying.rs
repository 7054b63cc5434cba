//! Comparisons that run only if a job's splits were committed under several snapshots. If the target equals the source
//! under the last one, the copy is of that one moment after all.

use drover_common::work::JobId;

use super::Scheduler;
use super::comparisons::Verdict;
use super::job::Job;
use super::records::{Grant, TaskState};

impl Job {
    pub(super) fn reverifies(&self) -> bool {
        self.record.plan.iter().flatten().any(|stage| stage.is_for_resume)
    }

    /// What such comparisons say. They count the rows that were set aside as missing.
    pub(super) fn after_resume(&self, Verdict { view, failure }: Verdict) -> Option<Verdict> {
        let failure = failure.filter(|_| view.differences() > self.sums.counts.rows_dirty).map(|failure| {
            format!(
                "the source has changed since the job stopped, so the copy is not of one moment: {failure}. Start again \
                 with --overwrite, or keep the copy as it is with `--resume --assume committed`"
            )
        });
        self.record.has_mixed_snapshots.then_some(Verdict { view, failure })
    }
}

impl Scheduler {
    /// At once, so that the snapshot is not held for them.
    pub(super) fn skip_needless_comparisons(&mut self, id: &JobId) {
        let job = &self.jobs[id];
        if !job.is_reading() || !job.has_copied() || job.record.has_mixed_snapshots || !job.reverifies() {
            return;
        }
        for number in job.comparisons.clone() {
            if matches!(self.jobs[id].task(number).record.state, TaskState::Waiting) {
                self.update_task(id, number, |task| {
                    (task.lease, task.state) = (task.lease + 1, TaskState::Done(Grant::default()))
                });
            }
        }
    }
}
