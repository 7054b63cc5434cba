//! How much of a job is done, and what has become of each task, as users see it.

use std::ops::Range;

use drover_common::work::{Tolerance, Work};
use drover_proto::SplitState;

use super::job::{Job, Task};
use super::records::{Status, TaskRecord, TaskState};

/// How long the work after the copy is taken to last, where the copy lasts 1.
const BUILDING_STEPS: f64 = 0.4;
const OTHER_STEPS: f64 = 0.02;
const COMPARISONS: f64 = 0.4;
/// An estimate may be low, so a split that runs counts for no more than this part of it.
const MOST_OF_A_RUNNING_SPLIT: f64 = 0.9;
/// An estimate may be missing, so each split counts for this part of the average one besides.
const LEAST_OF_A_SPLIT: f64 = 0.05;
const MOST_BEFORE_SUCCESS: f64 = 0.99;

impl Task {
    pub(super) fn estimated_rows(&self) -> u64 {
        if let Work::Split(split) = &*self.work { split.estimated_rows } else { 0 }
    }
}

impl TaskRecord {
    /// `status` is the job's.
    pub(super) fn shown_state(&self, status: Status) -> SplitState {
        let has_failed = self.error.is_some() && matches!(status, Status::Failing | Status::Failed);
        match self.state {
            TaskState::Running { .. } => SplitState::Running,
            TaskState::Granted { .. } => SplitState::Committing,
            TaskState::CutOff { .. } if !status.has_ended() => SplitState::Settling,
            TaskState::CutOff { grant: Some(_), .. } | TaskState::Unknown { .. } => SplitState::Unknown,
            TaskState::Waiting | TaskState::CutOff { .. } if has_failed => SplitState::Failed,
            TaskState::Waiting | TaskState::CutOff { .. } => SplitState::Waiting,
            TaskState::Done(_) => SplitState::Done,
        }
    }
}

impl Job {
    pub(super) fn done_among(&self, tasks: &Range<u32>) -> u32 {
        let begun = self.fresh.clamp(tasks.start, tasks.end) - tasks.start;
        let open = self.leased.range(tasks.clone()).count() + self.parked.range(tasks.clone()).count();
        begun.saturating_sub(open as u32)
    }

    /// How much of the copy is done, from 0 to 1.
    pub(super) fn copied(&self) -> f64 {
        if self.splits.is_empty() {
            return self.has_copied().into();
        }
        let (splits, rows) = (self.splits.len() as f64, self.sums.estimated_rows as f64);
        let least = (LEAST_OF_A_SPLIT * rows / splits).max(1.0);
        let so_far = |task: &Task| {
            let read = task.progress.as_ref().map_or(0, |counts| counts.rows_read);
            (read as f64).min(MOST_OF_A_RUNNING_SPLIT * task.estimated_rows() as f64)
        };
        let running: f64 = self.leased.range(self.splits.clone()).map(|number| so_far(self.task(*number))).sum();
        let done = self.sums.done_estimated_rows as f64 + least * f64::from(self.sums.done_splits);
        (done + running) / (rows + least * splits)
    }

    /// From 0 to 1. A stream has no end to measure against, so this covers what comes before the first.
    pub(super) fn progress(&self) -> f64 {
        let plan = match &self.record.plan {
            _ if self.record.shown_status() == Status::Succeeded => return 1.0,
            Some(plan) => plan,
            None => return 0.0,
        };
        let end = self.streams.first().map_or(self.tasks.len() as u32, |stream| *stream);
        let later = self.splits.end..end.max(self.splits.end);
        let (comparisons, compared) = (self.comparisons.len(), self.done_among(&self.comparisons));
        let steps = later.len().saturating_sub(comparisons);
        let steps_done = self.done_among(&later).saturating_sub(compared);
        let builds = plan.iter().any(|stage| stage.tolerance == Tolerance::GoesOn && stage.tasks > 0);
        let share = |done: u32, all: usize| f64::from(done) / all.max(1) as f64;
        let parts = [
            (!self.splits.is_empty(), 1.0, self.copied()),
            (steps > 0, if builds { BUILDING_STEPS } else { OTHER_STEPS }, share(steps_done, steps)),
            (comparisons > 0 && !self.reverifies(), COMPARISONS, share(compared, comparisons)),
        ];
        let (mut done, mut all) = (0.0, 0.0);
        for (_, weight, part) in parts.into_iter().filter(|(is_planned, ..)| *is_planned) {
            (done, all) = (done + weight * part, all + weight);
        }
        let now: f64 = if all > 0.0 { done / all } else { 0.0 };
        now.max(self.record.furthest.unwrap_or(0.0)).min(MOST_BEFORE_SUCCESS)
    }
}
