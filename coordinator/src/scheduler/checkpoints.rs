//! Named checkpoints, and the order in which the jobs that claim one run. Their values are opaque here.
//!
//! A checkpoint moves exactly when its job succeeds, though the store has no transactions:
//!
//! 1. The next value is stored as *pending*, before the plan that leads to it.
//! 2. The job's record says that it has succeeded.
//! 3. The pending value becomes the current one. If a crash comes first, the next leader does that.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_common::checkpoint::{Checkpoint, CheckpointClaim, StartingPoint, tracking};
use drover_common::footprint::Footprint;
use drover_common::location::{Server, overlap};
use drover_common::work::JobId;
use drover_common::{Error, Result};
use drover_proto::Assumption;
use jiff::Timestamp;

use super::Scheduler;
use super::job::Job;
use super::records::{Change, CheckpointRecord, Status};
use super::summary::Summary;

/// Whether a job at the head of the queue may start.
pub(super) enum Readiness {
    Ready,
    /// An unfinished run has been put back into the queue, and comes first.
    AfterEarlierRun,
    /// This unfinished run comes first, and must be read from the store before it can be resumed.
    AfterLoading(JobId),
}

/// The job that keeps a checkpoint from being set.
pub struct InUse(pub JobId);

impl Scheduler {
    pub fn checkpoints(&self) -> &BTreeMap<String, CheckpointRecord> {
        &self.checkpoints
    }

    /// `None` unless the job claims a checkpoint.
    pub fn starting_point(&self, id: &JobId) -> Option<StartingPoint> {
        let (claim, footprint) = (self.claim(id)?.clone(), self.jobs.get(id)?.footprint.as_deref());
        let record = self.checkpoints.get(&claim.name).cloned().unwrap_or_default();
        let stored_names = footprint.and_then(|footprint| tracking::stored_names(footprint, &record.tracked));
        let outdated = footprint.map(|footprint| self.outdated_positions(footprint)).unwrap_or_default();
        Some(StartingPoint { claim, checkpoint: record.current, stored_names, tracked: record.tracked, outdated })
    }

    /// Replaces a checkpoint, or removes it. A plan that was left unfinished is given up.
    pub fn set_checkpoint(
        &mut self,
        name: &str,
        value: Option<Checkpoint>,
        footprint: Option<&Footprint>,
        now: Timestamp,
    ) -> Result<(), InUse> {
        let is_user = |id: &&JobId| {
            !self.jobs[*id].record.status.is_stopping() && self.claim(id).is_some_and(|claim| claim.name == name)
        };
        if let Some(id) = self.active.iter().chain(self.queue.values()).find(is_user) {
            return Err(InUse(id.clone()));
        }
        let tracked = self.checkpoints.get(name).map(|record| record.tracked.clone()).unwrap_or_default();
        let tracked = footprint.map_or(tracked.clone(), |footprint| tracking::merged(footprint, &tracked).into());
        let record = |current| CheckpointRecord { current, moved_at: Some(now), tracked, ..Default::default() };
        self.put_checkpoint(name.to_owned(), value.map(record));
        Ok(())
    }

    /// Step 1.
    pub(super) fn propose_checkpoint(&mut self, id: &JobId, next: Checkpoint) {
        let Some(claim) = self.claim(id).cloned() else { return };
        if claim.is_read_only {
            return self.job_mut(id).note([format!("a test run: {claim} stays where it is")]);
        }
        let mut record = self.checkpoints.get(&claim.name).cloned().unwrap_or_default();
        if let Some(footprint) = &self.jobs[id].footprint {
            record.tracked = tracking::merged(footprint, &record.tracked).into();
        }
        self.put_checkpoint(claim.name, Some(CheckpointRecord { pending: Some((id.clone(), next)), ..record }));
    }

    /// Step 3, if the job has succeeded.
    pub(super) fn move_checkpoint(&mut self, id: &JobId) {
        let Some((name, (_, next))) = self.pending(id).filter(|(_, (owner, _))| owner == id) else { return };
        let Job { record: job, footprint, .. } = &self.jobs[id];
        if job.status == Status::Succeeded {
            let record = CheckpointRecord {
                current: next.clone(),
                moved_at: job.ended_at,
                moved_by: Some(id.clone()),
                pending: None,
                filled: footprint.iter().flat_map(|footprint| footprint.targets.clone()).collect(),
                ..self.checkpoints[name].clone()
            };
            self.put_checkpoint(name.clone(), Some(record));
        }
    }

    /// Nobody knows what a damaged job has committed, so no job may go on from the checkpoint that it was about to move.
    pub(super) fn distrust_checkpoint_of(&mut self, damaged: &JobId) {
        for record in self.checkpoints.values_mut() {
            if record.pending.take_if(|(owner, _)| owner == damaged).is_some() {
                record.damage = Some(format!("its unfinished run {damaged} cannot be read"));
            }
        }
    }

    pub(super) fn checkpoint_damage(&self, id: &JobId) -> Option<Error> {
        let claim = self.claim(id)?;
        Some(claim.unreadable(self.checkpoints.get(&claim.name)?.damage.as_ref()?))
    }

    /// Whether the job has proposed its checkpoint's next value. Then a later run needs its plan, and it must not expire.
    pub(super) fn is_pending(&self, id: &JobId) -> bool {
        self.pending(id).is_some_and(|(_, (owner, _))| owner == id)
    }

    /// The checkpoint that a job would run from, if it started now.
    pub(super) fn checkpoint_name(&self, job: &Job) -> Result<Option<String>> {
        let Some(claim) = &job.record.identity.checkpoint else { return Ok(None) };
        let Some(footprint) = job.footprint.as_ref().filter(|_| job.record.plan.is_none()) else {
            return Ok(Some(claim.name.clone()));
        };
        let own = self.checkpoints.iter().map(|(name, record)| (name, &*record.tracked));
        let elsewhere = self.elsewhere.checkpoints.iter().map(|(name, tracked)| (name, &**tracked));
        tracking::name_for(footprint, elsewhere.chain(own).collect())
    }

    /// Gives a job that is about to start its checkpoint. A run that left that checkpoint half moved must finish first.
    pub(super) fn take_checkpoint(&mut self, id: &JobId) -> Result<Readiness> {
        let Some(name) = self.checkpoint_name(&self.jobs[id])? else { return Ok(Readiness::Ready) };
        self.job_mut(id).record.identity.checkpoint.iter_mut().for_each(|claim| claim.name.clone_from(&name));
        self.refuse_if_overtaken(id)?;
        self.refuse_to_wipe(id, &name)?;
        let Some(earlier) = self.unfinished_before(id).and_then(|earlier| self.summary(&earlier)) else {
            return Ok(Readiness::Ready);
        };
        if self.has_left_nothing(&earlier) {
            // A new plan covers its rows.
            let record = CheckpointRecord { pending: None, ..self.checkpoints[&name].clone() };
            self.put_checkpoint(name, Some(record));
            return Ok(Readiness::Ready);
        }
        let footprints = earlier.footprint.zip(self.jobs[id].footprint.as_ref());
        let changed = footprints.filter(|(theirs, ours)| !theirs.changed_options(ours).is_empty());
        if let Some(column) = changed.and_then(|(theirs, ours)| theirs.shows_what_is_hidden_by(ours)) {
            return Err(Error::user(format!(
                "the earlier run {} is unfinished, and would copy {column} as it is. Finish it with the file as it was, \
                 or give it up with `drover watermark reset {name}`",
                earlier.record.id
            )));
        }
        let (unfinished, earlier) = (earlier.record, earlier.record.id.clone());
        let resumed = if self.jobs[id].has_resumed_earlier || !unfinished.status.has_ended() {
            Err(Error::user(unfinished.error.as_deref().unwrap_or("it was cancelled")))
        } else if self.jobs.contains_key(&earlier) {
            self.skip_staged_work(&earlier);
            self.resume_for(&earlier, id, Assumption::Unspecified)
        } else {
            return Ok(Readiness::AfterLoading(earlier));
        };
        let context = format!(
            "the earlier run {earlier} has copied part of its rows, and must finish first, unless `drover watermark \
             reset` or `set` gives it up"
        );
        resumed.map(|()| Readiness::AfterEarlierRun).map_err(|error| error.context(context))
    }

    /// Whether an unfinished run wrote no rows, or only into a staging table that another job has emptied since.
    fn has_left_nothing(&self, job: &Summary) -> bool {
        let is_staged = job.footprint.is_some_and(|own| own.erases_work_of(own).is_some());
        let is_emptied = || self.history().replacement(&job.as_run()).is_some();
        !job.tasks.has_begun_copying || is_staged && !job.tasks.has_begun_finishing && is_emptied()
    }

    /// A plan is void once its proposal is no longer pending: another job's plan covers its rows.
    fn refuse_if_overtaken(&self, id: &JobId) -> Result<()> {
        match self.claim(id) {
            Some(claim) if !claim.is_read_only && self.jobs[id].record.plan.is_some() && !self.is_pending(id) => {
                Err(Error::user(format!("job {id} cannot resume, since {claim} has gone on without it")))
            }
            _ => Ok(()),
        }
    }

    fn refuse_to_wipe(&self, id: &JobId, name: &str) -> Result<()> {
        let (job, record) = (&self.jobs[id], self.checkpoints.get(name));
        let wipes = |own: &&Arc<Footprint>| own.incremental.as_ref().is_some_and(|increment| increment.wipes_target);
        let both = job.footprint.as_ref().filter(wipes).filter(|_| job.record.plan.is_none()).zip(record);
        match both.and_then(|(footprint, record)| overlap(&record.filled, &footprint.targets, Server::is_same)) {
            Some((filled, _)) => Err(Error::user(format!(
                "an incremental run copies only new rows, and this one would remove those that the last run put into \
                 {filled}. Append or merge instead, or give each run a target of its own"
            ))),
            None => Ok(()),
        }
    }

    /// What resuming a job means for its checkpoint. The user's assumption also applies to an unfinished run before it.
    pub(super) fn prepare_to_resume(&mut self, id: &JobId, assume: Assumption) -> Result<()> {
        self.refuse_if_overtaken(id)?;
        self.job_mut(id).has_resumed_earlier = false;
        match self.unfinished_before(id) {
            Some(earlier) if assume != Assumption::Unspecified => self.resume_for(&earlier, id, assume),
            _ => Ok(()),
        }
    }

    /// Resumes `earlier` on behalf of the job `id`, under that job's limits. If the two are the same job, that one's
    /// logins apply too.
    fn resume_for(&mut self, earlier: &JobId, id: &JobId, assume: Assumption) -> Result<()> {
        let later = self.job_mut(id);
        later.has_resumed_earlier = true;
        later.note([format!("the unfinished run {earlier} came first; its rows are counted there")]);
        let (later, job) = (&self.jobs[id], self.loaded(earlier)?);
        let is_same = |ours: &Arc<Footprint>| match &job.footprint {
            Some(theirs) => theirs.is_same(ours) && theirs.changed_options(ours).is_empty(),
            None => job.record.identity.fingerprint == later.record.identity.fingerprint,
        };
        let limits = later.record.limits;
        match later.footprint.clone().filter(is_same) {
            Some(footprint) => self.redefine(earlier, later.definition.clone(), footprint, limits),
            None => self.job_mut(earlier).record.limits = limits,
        }
        self.resume(earlier, assume)
    }

    fn claim(&self, id: &JobId) -> Option<&CheckpointClaim> {
        self.record(id)?.identity.checkpoint.as_ref()
    }

    /// What is pending on a job's checkpoint, whichever job proposed it.
    fn pending(&self, id: &JobId) -> Option<(&String, &(JobId, Checkpoint))> {
        let name = &self.claim(id)?.name;
        Some((name, self.checkpoints.get(name)?.pending.as_ref()?))
    }

    /// Another job that has proposed the next value of this one's checkpoint, and has not succeeded.
    pub(super) fn unfinished_before(&self, id: &JobId) -> Option<JobId> {
        let (_, (owner, _)) = self.pending(id)?;
        (owner != id && !self.claim(id)?.is_read_only && self.record(owner).is_some()).then(|| owner.clone())
    }

    pub(super) fn put_checkpoint(&mut self, name: String, record: Option<CheckpointRecord>) {
        match &record {
            Some(record) => self.checkpoints.insert(name.clone(), record.clone()),
            None => self.checkpoints.remove(&name),
        };
        self.changes.push(Change::Checkpoint(name, record));
    }
}
