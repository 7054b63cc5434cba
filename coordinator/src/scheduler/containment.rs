//! Keeps a bad job from taking the cluster with it: limits on its plan, and on the processes that may die of it.
//!
//! When a process dies, nothing tells which job killed it, so every job that it was working on is a suspect. A suspect
//! makes its last tries apart from other jobs. That way only the job at fault runs out of tries.

use drover_common::work::{JobId, Work};
use drover_common::{Error, Result};

use super::Scheduler;
use super::job::Job;
use super::planning::{LeaderAction, due_action};

/// How many leaders may die during one action of a job. Only one job at a time makes its last try.
const MOST_ACTION_TRIES: u32 = 3;
/// A task that has lost this many workers shares none with another job.
pub const LOSSES_BEFORE_ISOLATION: u32 = 2;
/// More than a run of bad luck, such as nodes that are replaced one after another.
pub const MOST_WORKER_LOSSES: u32 = 5;

const MOST_TASK_BYTES: usize = 64 << 20;
const MOST_PLAN_BYTES: usize = 256 << 20;
/// A label may quote a key of any length, and is part of every message about its task.
const MOST_LABEL_BYTES: usize = 500;

/// Whether the job has an action that must wait until its try is counted. Holding a snapshot is never counted, since
/// it must last through any number of failovers, and nor is discarding, whose job has stopped already.
fn has_uncounted_try(job: &Job) -> bool {
    !job.has_begun_action
        && due_action(job).is_some_and(|action| !matches!(action, LeaderAction::HoldSnapshot | LeaderAction::Discard))
}

impl Scheduler {
    /// Counts a try at each action that may start. The count is stored before the action runs.
    pub(super) fn begin_actions(&mut self) {
        // A check needs to know which folders the workers allow.
        if self.workers.is_empty() && !self.policy.single_run {
            return;
        }
        let mut waiting: Vec<JobId> =
            self.jobs_with_actions().filter(|job| has_uncounted_try(job)).map(|job| job.record.id.clone()).collect();
        waiting.sort_by_key(|id| self.jobs[id].record.number);
        let is_on_last_try = |job: &Job| {
            job.has_begun_action && job.record.action_tries == MOST_ACTION_TRIES && due_action(job).is_some()
        };
        for id in waiting {
            let tries = self.jobs[&id].record.action_tries;
            if let Some(error) = self.checkpoint_damage(&id).filter(|_| self.active.contains(&id)) {
                self.fail_for(&id, &error);
            } else if tries >= MOST_ACTION_TRIES {
                let error = format!(
                    "the coordinator was lost {tries} times while it checked or planned this job, so the job most \
                     likely exhausts it. Look at the coordinators' logs and memory limit, then resume the job"
                );
                self.fail(&id, error);
            } else if tries + 1 < MOST_ACTION_TRIES || !self.jobs_with_actions().any(is_on_last_try) {
                let job = self.job_mut(&id);
                (job.has_begun_action, job.record.action_tries) = (true, tries + 1);
                self.save_job(&id);
            }
        }
    }

    /// Each action that may run, with its job and the job's run.
    pub fn actions(&self) -> impl Iterator<Item = (&JobId, u32, LeaderAction)> {
        let jobs = self.jobs_with_actions().filter(|job| !has_uncounted_try(job));
        jobs.filter_map(|job| Some((&job.record.id, job.record.run, due_action(job)?)))
    }

    /// The jobs that may have an action.
    fn jobs_with_actions(&self) -> impl Iterator<Item = &Job> {
        self.active.iter().map(|id| &self.jobs[id]).chain(self.to_locate())
    }

    /// For a leader that was told to stop. Its unfinished actions did not kill it, so their tries do not count.
    pub fn hand_back_actions(&mut self) {
        for id in self.jobs_with_actions().map(|job| job.record.id.clone()).collect::<Vec<_>>() {
            let job = self.job_mut(&id);
            if std::mem::take(&mut job.has_begun_action) {
                job.record.action_tries -= 1;
                self.save_job(&id);
            }
        }
    }

    /// A job that is resumed has all its tries again.
    pub(super) fn renew_tries(&mut self, id: &JobId) {
        self.job_mut(id).end_action();
        for number in self.jobs[id].parked.clone() {
            if self.jobs[id].task(number).record.worker_losses > 0 {
                self.update_task(id, number, |task| task.worker_losses = 0);
            }
        }
    }

    /// Fails a restored job for a fault that the leader has found in storing or loading it.
    pub fn fail_for(&mut self, id: &JobId, error: &Error) {
        self.fail(id, error.to_string());
    }

    /// Shortens the labels, and refuses work that would burden the store and the other jobs.
    pub(super) fn fit_to_limits(&self, work: &mut [Work]) -> Result<()> {
        let too_large = |what: &str, bytes: usize, limit: usize| {
            Error::user(format!(
                "{what} takes {} MiB to store, and a cluster's limit is {} MiB. Divide the job, or use `drover run`",
                bytes.div_ceil(1 << 20),
                limit >> 20
            ))
        };
        let mut total = 0;
        for work in work {
            let label = work.label_mut();
            if label.len() > MOST_LABEL_BYTES {
                *label = format!("{}…", &label[..label.floor_char_boundary(MOST_LABEL_BYTES)]);
            }
            if work.bytes() > MOST_TASK_BYTES && !self.policy.single_run {
                return Err(too_large(&format!("the task \"{}\"", work.label()), work.bytes(), MOST_TASK_BYTES));
            }
            total += work.bytes();
        }
        if total > MOST_PLAN_BYTES && !self.policy.single_run {
            return Err(too_large("the job's plan", total, MOST_PLAN_BYTES));
        }
        Ok(())
    }
}

impl Job {
    pub(super) fn end_action(&mut self) {
        (self.has_begun_action, self.record.action_tries) = (false, 0);
    }
}
