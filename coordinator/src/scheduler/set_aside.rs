//! A step that makes one object, such as an index, costs only itself. If it fails for good it is set aside: it counts
//! as done, the job fails once the rest is done too, and a resume runs it again.

use drover_common::work::{JobId, Tolerance};

use super::Scheduler;
use super::job::Job;
use super::records::TaskState;

const MOST_NAMED: usize = 20;

impl Job {
    /// That of a task's stage.
    fn tolerance(&self, number: u32) -> Option<Tolerance> {
        let place = self.stages.partition_point(|(_, tasks)| tasks.end <= number);
        let mut stages = self.record.preparation.iter().chain(&self.record.plan).flatten();
        stages.nth(place).map(|stage| stage.tolerance)
    }

    pub(super) fn may_set_aside(&self, number: u32) -> bool {
        number >= self.splits.end && self.tolerance(number) == Some(Tolerance::GoesOn)
    }

    /// Why the job can go no further, once it has done all that it can without the steps that are set aside.
    pub(super) fn held_up(&self) -> Option<String> {
        if self.set_aside.is_empty() {
            return None;
        }
        let rest = match (self.tolerance(self.frontier()), self.stage()) {
            (None, _) => "all else is done".to_owned(),
            (Some(Tolerance::NeedsAll), Some((name, _))) => format!("the stage {name} waits for that"),
            _ => return None,
        };
        Some(format!("the target refused what follows, and {rest}. Fix the cause, and go on with --resume"))
    }

    pub(super) fn failures(&self) -> Vec<String> {
        let named =
            self.set_aside.iter().take(MOST_NAMED).filter_map(|&number| self.task(number).record.failure.clone());
        let more = self.set_aside.len().saturating_sub(MOST_NAMED);
        named.chain((more > 0).then(|| format!("and {more} more steps"))).collect()
    }
}

impl Scheduler {
    pub(super) fn take_up_again(&mut self, id: &JobId) {
        for number in self.jobs[id].set_aside.clone() {
            self.update_task(id, number, |task| {
                task.failure = None;
                if matches!(task.state, TaskState::Done(_)) {
                    task.state = TaskState::Waiting;
                }
            });
        }
    }
}
