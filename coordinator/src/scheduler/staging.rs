//! Staged work: tasks that change nothing which a reader sees, until the last of them puts it all in place.
//!
//! A job that stops before that drops what it has staged, and is then run again from the start.

use std::sync::Arc;

use drover_common::Result;
use drover_common::job::sync::Mode;
use drover_common::work::{JobId, StepKind, Work};
use drover_connector_api::rejects::REPLACED;
use drover_proto::Counts;

use super::job::Job;
use super::planning::due_action;
use super::records::{Grant, TaskState};
use super::{LeaderAction, Scheduler};

impl Job {
    pub(super) fn is_done(&self, number: u32) -> bool {
        matches!(self.task(number).record.state, TaskState::Done(_))
    }

    fn steps_of(&self, kind: StepKind) -> impl Iterator<Item = u32> {
        let others = (0..self.splits.start).chain(self.splits.end..self.tasks.len() as u32);
        others.filter(move |number| matches!(&*self.task(*number).work, Work::Step(step) if step.kind == kind))
    }

    /// They are the first of the copy.
    pub(super) fn staged_splits(&self) -> std::ops::Range<u32> {
        self.splits.start..self.splits.start + self.record.staged_splits
    }

    pub(super) fn has_staged_work_left(&self) -> bool {
        self.steps_of(StepKind::Staging).any(|number| !self.is_done(number))
    }

    /// A split counts its rows as written and replaced once it has staged them. That holds only after the last step.
    pub(super) fn discount_staged_rows(&self, counts: &mut Counts) {
        if self.record.staged_splits == 0 || !self.record.is_discarded && !self.has_staged_work_left() {
            return;
        }
        let replaced = counts.tallies.remove(REPLACED);
        if !self.record.status.has_ended() {
            counts.tallies.extend(replaced.map(|rows| (format!("to be {REPLACED}"), rows)));
            return;
        }
        let done = self.staged_splits().filter(|number| self.is_done(*number));
        let staged: u64 = done
            .filter_map(|number| self.task(number).record.state.grant())
            .map(|grant| grant.counts.rows_written)
            .sum();
        counts.rows_written = counts.rows_written.saturating_sub(staged);
        let is_staged = |mode: &str| [Mode::Overwrite, Mode::Mirror].iter().any(|staged| staged.name() == mode);
        counts.tables.values_mut().filter(|line| is_staged(&line.mode)).for_each(|line| line.rows_written = 0);
        // A step that was skipped has a grant too, but no receipt.
        let may_have_applied = |number: u32| {
            let task = self.task(number);
            matches!(&*task.work, Work::Step(step) if step.wants_receipts)
                && task.record.state.grant().is_some_and(|grant| !grant.receipt.0.is_empty())
        };
        let is_in_doubt = self.steps_of(StepKind::Staging).any(may_have_applied);
        let name = if is_in_doubt { "staged and perhaps not applied" } else { "staged but not applied" };
        counts.tallies.insert(name.to_owned(), staged);
    }

    /// Whether a new run would leave nothing twice. One that claims a checkpoint finishes this one first.
    fn may_start_over(&self) -> bool {
        self.record.identity.checkpoint.is_some() || self.staged_splits() == self.splits
    }

    /// Whether it cannot resume, and a new run is to take its place.
    pub(super) fn must_start_over(&self) -> bool {
        let has_lost_rows = || !self.record.rows_stay_put && self.has_part_copied_table();
        self.has_staged_work_left() && self.may_start_over() && (self.record.is_discarded || has_lost_rows())
    }

    /// An attempt that may yet prove to have put the work in place must be settled first.
    pub(super) fn awaits_discard(&self) -> bool {
        let is_open = |number: &u32| {
            matches!(self.task(*number).record.state, TaskState::CutOff { .. } | TaskState::Unknown { .. })
        };
        self.record.status.is_stopping()
            && !self.record.is_discarded
            && self.leased.is_empty()
            && !self.parked.iter().any(is_open)
            && self.may_start_over()
            && self.has_staged_work_left()
            && self.steps_of(StepKind::Staging).any(|number| self.task(number).record.lease > 0)
    }
}

impl Scheduler {
    /// The steps that drop what the job has staged.
    pub fn discarding_steps(&self, id: &JobId) -> Vec<(u32, Arc<Work>)> {
        let Some(job) = self.jobs.get(id) else { return Vec::new() };
        let left = job.steps_of(StepKind::Discarding).filter(|number| !job.is_done(*number));
        left.map(|number| (number, job.task(number).work.clone())).collect()
    }

    pub fn discarded(&mut self, id: &JobId, run: u32, result: Result<()>) {
        if self.jobs.get(id).is_none_or(|job| job.record.run != run || due_action(job) != Some(LeaderAction::Discard)) {
            return;
        }
        let job = self.job_mut(id);
        job.record.is_discarded = true;
        job.note(result.err().map(|error| format!("its staging tables are left for the next run to drop: {error}")));
        self.save_job(id);
    }

    /// For a run that a later one finishes, which then stages newer rows itself.
    pub(super) fn skip_staged_work(&mut self, id: &JobId) {
        let job = &self.jobs[id];
        if !job.has_staged_work_left() {
            return;
        }
        // The last step goes first, so that a crash in between cannot leave it to put a part in place.
        let mut staged: Vec<u32> = job.steps_of(StepKind::Staging).chain(job.staged_splits()).collect();
        staged.sort_unstable_by_key(|number| std::cmp::Reverse(*number));
        staged.retain(|number| matches!(job.task(*number).record.state, TaskState::Waiting));
        self.job_mut(id)
            .note(["its overwritten and mirrored tables, and its deletes, were left to the next run".to_owned()]);
        for number in staged {
            self.update_task(id, number, |task| {
                task.state = TaskState::Done(Grant { receipt: Default::default(), counts: Default::default() });
                task.lease += 1;
            });
        }
    }
}
