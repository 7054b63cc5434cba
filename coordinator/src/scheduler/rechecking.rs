//! A job that resumes its plan does no more work until the leader has seen that the plan still holds.

use std::sync::Arc;

use drover_common::Result;
use drover_common::footprint::Shape;
use drover_common::work::{JobId, Work};

use super::job::Job;
use super::records::{Recheck, TaskState};
use super::{LeaderAction, Scheduler};

/// What a resumed job takes for granted.
#[derive(Default)]
pub struct Premises {
    /// `None` if no split is left, or the plan was stored without it.
    pub shape: Option<Shape>,
    /// The finished splits, each with the rows that must still be in the target.
    pub committed: Vec<(Arc<Work>, u64)>,
    pub has_copied: bool,
    /// All splits, finished or not.
    pub planned: Vec<Arc<Work>>,
}

impl Job {
    /// Whether every attempt's outcome is known, so that all committed rows are counted.
    pub(super) fn is_settled(&self) -> bool {
        let is_cut_off = |number: &u32| matches!(self.task(*number).record.state, TaskState::CutOff { .. });
        self.leased.is_empty() && !self.parked.iter().any(is_cut_off)
    }

    fn premises(&self) -> Premises {
        let has_copied = self.has_copied();
        let shape = self.record.shape.clone().filter(|_| !has_copied);
        let planned = self.splits.clone().map(|number| self.task(number).work.clone()).collect();
        let mut premises = Premises { shape, has_copied, planned, committed: Vec::new() };
        let may_erase = self.footprint.as_ref().is_none_or(|footprint| !footprint.reserved.is_empty());
        // Its own last steps may have taken the rows elsewhere.
        if self.record.recheck != Some(Recheck::ShapeAndRows) || may_erase && self.summary().tasks.has_begun_finishing {
            return premises;
        }
        for task in self.splits.clone().map(|number| self.task(number)) {
            if let TaskState::Done(grant) = &task.record.state {
                premises.committed.push((task.work.clone(), grant.counts.rows_written));
            }
        }
        premises
    }
}

impl Scheduler {
    pub fn premises(&self, id: &JobId) -> Premises {
        self.jobs.get(id).map(Job::premises).unwrap_or_default()
    }

    pub fn rechecked(&mut self, id: &JobId, run: u32, notes: Result<Vec<String>>) {
        let Some(notes) = self.accept(id, run, LeaderAction::Recheck, notes) else { return };
        let job = self.job_mut(id);
        job.note(notes);
        job.record.recheck = None;
        self.save_job(id);
    }
}
