//! Which queued job starts next. Its names are resolved first, and it waits for any job that it would collide with.

use std::sync::Arc;

use drover_common::Result;
use drover_common::checkpoint::tracking;
use drover_common::footprint::Footprint;
use drover_common::location::Likeness;
use drover_common::work::JobId;
use jiff::{SignedDuration, Timestamp};

use super::Scheduler;
use super::checkpoints::Readiness;
use super::job::Job;
use super::planning::{LeaderAction, due_action};
use super::records::{Change, Status};

const MOST_LOCATED_AT_ONCE: usize = 16;
/// How long later jobs wait for an earlier one's names to be resolved. Jobs on one target should start in the order of
/// their submission, but a server that does not answer must not hold up the queue.
const LOCATING_GRACE: SignedDuration = SignedDuration::from_secs(2);

/// Why a queued job does not start.
#[derive(Clone)]
pub struct Blocker {
    pub job: JobId,
    /// Completes "job X, which …".
    pub reason: String,
}

impl Scheduler {
    /// The queued jobs whose names are to be resolved now.
    pub(super) fn to_locate(&self) -> impl Iterator<Item = &Job> {
        let has_room = self.running_jobs() < self.policy.max_running_jobs && !self.workers.is_empty();
        let first = self.unlocated.values().take(MOST_LOCATED_AT_ONCE).map(|id| &self.jobs[id]);
        first.filter(move |job| has_room || job.has_begun_action)
    }

    pub fn located(&mut self, id: &JobId, result: Result<Footprint>, now: Timestamp) {
        if self.jobs.get(id).is_none_or(|job| due_action(job) != Some(LeaderAction::Locate)) {
            return;
        }
        self.job_mut(id).end_action();
        match result {
            Ok(footprint) => self.put_footprint(id, footprint.into()),
            Err(error) => {
                self.job_mut(id).record.started_at.get_or_insert(now);
                self.fail(id, error.to_string());
            }
        }
    }

    pub(super) fn put_footprint(&mut self, id: &JobId, footprint: Arc<Footprint>) {
        self.changes.push(Change::Footprint(id.clone(), footprint.clone()));
        if let Some(job) = self.unloaded.get_mut(id) {
            job.footprint = Some(footprint);
        } else {
            self.job_mut(id).footprint = Some(footprint);
            self.index(id);
        }
    }

    pub(super) fn admit(&mut self, now: Timestamp) {
        self.awaited_job = None;
        for id in self.to_locate().map(|job| job.record.id.clone()).collect::<Vec<_>>() {
            self.job_mut(&id).locating_since.get_or_insert(now);
        }
        while self.running_jobs() < self.policy.max_running_jobs
            && !self.workers.is_empty()
            && let Some(id) = self.first_unblocked(now)
        {
            match self.prepare_to_start(&id) {
                Ok(Readiness::Ready) => {
                    let record = &mut self.job_mut(&id).record;
                    record.status = Status::Running;
                    record.started_at.get_or_insert(now);
                    record.paused_for += record.paused_at.take().map(|at| now.duration_since(at)).unwrap_or_default();
                    self.save_job(&id);
                }
                Ok(Readiness::AfterEarlierRun) => continue,
                Ok(Readiness::AfterLoading(earlier)) => {
                    self.awaited_job = Some(earlier);
                    break;
                }
                Err(error) => self.fail(&id, error.to_string()),
            }
            self.conclude(&id, now);
        }
    }

    fn prepare_to_start(&mut self, id: &JobId) -> Result<Readiness> {
        self.refuse_if_replaced(id)?;
        self.refuse_after_cutover(id)?;
        self.note_doubled_rows(id);
        self.take_checkpoint(id)
    }

    fn first_unblocked(&mut self, now: Timestamp) -> Option<JobId> {
        let (mut ahead, mut blocked): (Vec<&Job>, _) =
            (self.active.iter().map(|id| &self.jobs[id]).collect(), Vec::new());
        let mut found = None;
        for job in self.queue.values().map(|id| &self.jobs[id]) {
            if job.footprint.is_none() {
                if job.locating_since.is_some_and(|since| now < since + LOCATING_GRACE) {
                    break;
                }
                // One that is resumed may hold a checkpoint.
                ahead.extend(job.record.plan.is_some().then_some(job));
                continue;
            }
            if self.blocker(job).is_none() {
                let checkpoint = self.checkpoint_name(job).ok().flatten();
                let Some(blocker) = ahead.iter().find_map(|other| collision(job, checkpoint.as_deref(), other)) else {
                    found = Some(job.record.id.clone());
                    break;
                };
                blocked.push((job.record.id.clone(), blocker));
            }
            ahead.push(job);
        }
        blocked.into_iter().for_each(|(id, blocker)| self.job_mut(&id).blocker = Some(blocker));
        found
    }

    /// What a job was found to wait for, if that is still ahead of it.
    pub(super) fn blocker<'a>(&self, job: &'a Job) -> Option<&'a Blocker> {
        let is_ahead = |other: &Job| match other.record.status {
            Status::Queued => other.record.number < job.record.number,
            status => !status.has_ended(),
        };
        job.blocker.as_ref().filter(|blocker| self.jobs.get(&blocker.job).is_some_and(is_ahead))
    }

    /// A run from the start cannot take back what an unfinished one has appended.
    fn note_doubled_rows(&mut self, id: &JobId) {
        let job = &self.jobs[id];
        let Some(footprint) = job.footprint.as_ref().filter(|own| own.appends && own.incremental.is_none()) else {
            return;
        };
        let history = self.history();
        let earlier =
            history.unfinished().find(|run| run.id != *id && run.rows_written > 0 && run.is_run_of(footprint));
        if let Some(earlier) = earlier.filter(|_| job.record.plan.is_none() && !footprint.written.is_empty()) {
            let note = format!(
                "job {} stopped after it had added {} of these rows to the target. Unless they were removed, they are \
                 added a second time: --resume would have gone on with that job",
                earlier.id, earlier.rows_written
            );
            self.job_mut(id).note([note]);
        }
    }
}

fn collision(job: &Job, checkpoint: Option<&str>, other: &Job) -> Option<Blocker> {
    let ours = job.footprint.as_deref()?;
    let shares_rows =
        |theirs| tracking::likeness(&tracking::tracked_by(ours), &tracking::tracked_by(theirs)) == Likeness::Same;
    let reason = match (other.footprint.as_deref(), &other.record.identity.checkpoint) {
        (theirs, Some(claim)) if checkpoint == Some(&claim.name) || theirs.is_some_and(shares_rows) => {
            format!("uses {claim}")
        }
        (Some(theirs), _) => {
            format!("also writes {}, and one of the two empties or replaces it", ours.contention(theirs)?)
        }
        (None, _) if !ours.reserved.is_empty() && other.record.identity.writer == job.record.identity.writer => {
            "may write the same target".to_owned()
        }
        (None, _) => return None,
    };
    Some(Blocker { job: other.record.id.clone(), reason })
}
