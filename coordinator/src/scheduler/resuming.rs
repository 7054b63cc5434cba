//! Brings a failed or cancelled job back into the queue, to run the tasks that it has left.

use std::sync::Arc;

use drover_common::footprint::Footprint;
use drover_common::pacer::Pacer;
use drover_common::work::JobId;
use drover_common::{Error, Result};
use drover_proto::Assumption;
use jiff::Timestamp;

use super::job::{Job, Retries};
use super::records::{Change, Limits, Recheck, Sealed, SnapshotRecord, Status, TaskState};
use super::{Scheduler, Submission};

pub(super) const UNKNOWN_OUTCOME: &str = "the target cannot tell how much of";
const MOST_NAMED_TASKS: usize = 20;

impl Scheduler {
    /// The jobs that must be loaded for [`Self::resume`].
    pub fn needed_to_resume(&self, id: &JobId) -> Vec<JobId> {
        match self.record(id).map(|record| record.status) {
            Some(Status::Failed | Status::Cancelled) => {
                std::iter::once(id.clone()).chain(self.unfinished_before(id)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The jobs that must be loaded for [`Self::resume_or_submit`].
    pub fn needed_to_resume_or_submit(&self, footprint: &Footprint) -> Vec<JobId> {
        match self.history().to_resume(footprint) {
            Ok(Some(run)) => self.needed_to_resume(&run.id),
            Ok(None) | Err(_) => Vec::new(),
        }
    }

    /// Resumes the run that copies the same data, under the submission's settings and logins.
    pub fn resume_or_submit(
        &mut self,
        submission: Submission,
        footprint: Footprint,
        assume: Assumption,
        now: Timestamp,
    ) -> Result<JobId> {
        let earlier = self.history().to_resume(&footprint)?.map(|run| run.id.clone());
        let replacing = earlier.as_ref().and_then(|id| self.replacing_definition(id, &submission));
        let Some(id) = earlier.filter(|_| replacing.is_none()) else {
            let definition = replacing.unwrap_or(submission.definition);
            let id = self.submit(Submission { definition, ..submission }, now)?;
            self.located(&id, Ok(footprint), now);
            return Ok(id);
        };
        if self.needs_resuming(&id, assume)? {
            self.redefine(&id, submission.definition, footprint.into(), submission.limits);
            self.resume(&id, assume)?;
        } else if submission.limits.has_streams {
            self.redirect(&id, submission)?;
        }
        Ok(id)
    }

    pub(super) fn redefine(&mut self, id: &JobId, definition: Sealed, footprint: Arc<Footprint>, limits: Limits) {
        self.changes.push(Change::Definition(id.clone(), definition.clone()));
        // Its plan is still of the tables as they were then.
        let planned = self.jobs[id].footprint.as_ref().filter(|_| self.jobs[id].record.plan.is_some());
        let footprint = match planned.filter(|planned| !planned.concealed.is_empty() || !planned.found_empty.is_empty())
        {
            Some(planned) => {
                let (concealed, found_empty) = (planned.concealed.clone(), planned.found_empty.clone());
                Footprint { concealed, found_empty, ..Footprint::clone(&footprint) }.into()
            }
            None => footprint,
        };
        self.put_footprint(id, footprint);
        let job = self.job_mut(id);
        (job.definition, job.record.limits) = (definition, limits);
    }

    pub fn resume(&mut self, id: &JobId, assume: Assumption) -> Result<()> {
        if !self.needs_resuming(id, assume)? {
            return Ok(());
        }
        self.prepare_to_resume(id, assume)?;
        self.renew_tries(id);
        self.assume(id, assume);
        self.compare_again(id);
        // Its user was asked to mend the target, and may have deleted rows for that.
        let was_mended = !self.jobs[id].set_aside.is_empty();
        self.take_up_again(id);
        let job = self.job_mut(id);
        for number in job.parked.clone() {
            job.task_mut(number).retries = Retries::default();
        }
        if job.record.snapshot != SnapshotRecord::None && !job.has_read() {
            job.record.snapshot = SnapshotRecord::Wanted;
            job.record.has_mixed_snapshots = job.sums.granted_splits > 0 && assume != Assumption::Committed;
            if job.reverifies() && assume != Assumption::Committed {
                let note = "resumed under a new snapshot, so the whole copy is compared with that";
                job.note(job.record.has_mixed_snapshots.then(|| note.to_owned()));
            } else if job.sums.granted_splits > 0 && job.has_copied() && !job.reverifies() {
                job.note([
                    "verified under a new snapshot, so rows changed since the copy count as differences".to_owned()
                ]);
            } else if job.sums.granted_splits > 0 || job.record.stages_before_copy > 0 {
                job.note(["resumed under a new snapshot, so the copy is not from one point in time".to_owned()]);
            }
        }
        // What other jobs did to the target matters only from this one's first change on.
        if job.summary().as_run().has_written {
            job.record.paused_at = job.record.paused_at.or(job.record.ended_at);
        } else {
            (job.record.started_at, job.record.paused_at, job.record.paused_for) = Default::default();
            job.readings = Default::default();
        }
        let recheck =
            if was_mended || assume == Assumption::Committed { Recheck::Shape } else { Recheck::ShapeAndRows };
        job.record.recheck = job.record.plan.is_some().then_some(recheck);
        job.pacer = Pacer::new(job.record.limits.rate);
        job.record.run += 1;
        job.record.status = Status::Queued;
        (job.record.error, job.record.is_paused) = (None, false);
        job.record.ended_at = None;
        self.save_job(id);
        Ok(())
    }

    fn needs_resuming(&self, id: &JobId, assume: Assumption) -> Result<bool> {
        match self.find(id)?.status {
            Status::Queued | Status::Running | Status::Succeeded => return Ok(false),
            Status::Failing | Status::Cancelling => return Err(Error::user(format!("job {id} is still stopping"))),
            Status::Failed | Status::Cancelled => {}
        }
        let job = self.loaded(id)?;
        if job.record.is_damaged {
            let cause = job.record.error.as_deref().unwrap_or_default();
            return Err(Error::user(format!("job {id} cannot resume: {cause}")));
        }
        self.refuse_if_replaced(id)?;
        if job.must_start_over() {
            return Err(Error::user(format!(
                "job {id} cannot resume, since what it had staged is gone or out of date; run it again"
            )));
        }
        job.refuse_if_start_is_lost()?;
        if let Some(error) = unknown_outcomes(job).filter(|_| assume == Assumption::Unspecified) {
            return Err(Error::user(error));
        }
        if !job.record.rows_stay_put && job.has_part_copied_table() {
            return Err(Error::user(format!(
                "job {id} cannot resume: it is not split on a primary key, so rows may have moved between its \
                 splits since it stopped. Remove the rows it wrote from the target, and run it again from the start"
            )));
        }
        Ok(true)
    }

    pub(super) fn refuse_if_replaced(&self, id: &JobId) -> Result<()> {
        let job = &self.jobs[id];
        let run = job.summary().as_run();
        // An incremental run's checkpoint says whether it is still wanted.
        if job.record.identity.checkpoint.is_some() || !job.record.status.has_ended() && !run.has_written {
            return Ok(());
        }
        match self.history().replacement(&run) {
            Some(later) => Err(Error::user(format!(
                "job {id} cannot resume: job {} has since replaced its work, by copying the same rows or by removing \
                 rows from its target. To copy them again, run the job from the start",
                later.id
            ))),
            None => Ok(()),
        }
    }

    fn assume(&mut self, id: &JobId, assume: Assumption) {
        let unknown = unknown_tasks(&self.jobs[id]);
        if unknown.is_empty() {
            return;
        }
        let is_committed = assume == Assumption::Committed;
        let (outcome, effect) = if is_committed { ("committed", "skipped") } else { ("aborted", "run again") };
        let job = self.job_mut(id);
        job.note([format!("assumed to be {outcome} on the user's word, and so {effect}: {}", named(job, &unknown))]);
        // The note is stored first, so that no task is skipped without it.
        self.save_job(id);
        for number in unknown {
            self.update_task(id, number, |task| match task.state.grant().filter(|_| is_committed).cloned() {
                Some(grant) => task.commit(grant),
                None => task.state = TaskState::Waiting,
            });
        }
    }
}

pub(super) fn unknown_tasks(job: &Job) -> Vec<u32> {
    job.parked
        .iter()
        .copied()
        .filter(|number| matches!(job.task(*number).record.state, TaskState::Unknown { .. }))
        .collect()
}

pub(super) fn named(job: &Job, tasks: &[u32]) -> String {
    let names: Vec<String> = tasks.iter().take(MOST_NAMED_TASKS).map(|number| job.describe(*number)).collect();
    match tasks.len() - names.len() {
        0 => names.join("; "),
        more => format!("{}; and {more} more, which `drover status --splits` lists", names.join("; ")),
    }
}

pub(super) fn unknown_outcomes(job: &Job) -> Option<String> {
    Some(unknown_tasks(job)).filter(|tasks| !tasks.is_empty()).map(|tasks| unknown_outcome(job, &tasks))
}

pub(super) fn unknown_outcome(job: &Job, tasks: &[u32]) -> String {
    let them = if tasks.len() == 1 { "it".to_owned() } else { format!("all {}", tasks.len()) };
    format!(
        "{UNKNOWN_OUTCOME} {} was committed. Look there, then resume with `--assume committed` \
         to skip {them}, or remove what was left and resume with `--assume aborted` to run {them} again",
        named(job, tasks)
    )
}
