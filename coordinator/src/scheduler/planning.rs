//! What the coordinator itself must do for a job, and what comes of it.
//!
//! The action that is due follows from the job's state, so a new leader finds the same one. No action changes a target,
//! though one drops the staging tables of a job that has stopped.

use std::sync::Arc;

use drover_common::Result;
use drover_common::checkpoint::Checkpoint;
use drover_common::footprint::Shape;
use drover_common::work::{JobId, Split, Stage, StageKind, Work};
use jiff::Timestamp;

use super::Scheduler;
use super::job::Job;
use super::records::{Change, Sealed, Section, SnapshotRecord, StageRecord, Status};

/// The job's record is stored whole at each change.
const MOST_KEPT_TABLES: usize = 1000;

/// Work on a job's servers that the leader does itself, and leases to no worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LeaderAction {
    Locate,
    Check,
    Plan,
    Recheck,
    TakeSnapshot,
    HoldSnapshot,
    Discard,
}

pub struct CheckReport {
    pub before: Vec<Stage>,
    pub target_channels: Option<u32>,
    pub notes: Vec<String>,
    /// The job ends with its check.
    pub is_dry_run: bool,
}

pub struct PlanReport {
    /// Run before the splits, while the snapshot is held.
    pub before: Vec<Stage>,
    pub splits: Vec<Split>,
    pub staged_splits: usize,
    pub after: Vec<Stage>,
    pub target_channels: Option<u32>,
    pub snapshot: Option<String>,
    pub rows_stay_put: bool,
    pub shape: Option<Shape>,
    /// For a job that claims a checkpoint: the value that holds once the job has succeeded.
    pub checkpoint: Option<Checkpoint>,
    pub leftovers: String,
    /// Those that the job's footprint does not name.
    pub tables: Vec<String>,
    pub notes: Vec<String>,
}

pub(super) fn due_action(job: &Job) -> Option<LeaderAction> {
    let record = &job.record;
    match &record.snapshot {
        _ if record.status == Status::Queued && job.footprint.is_none() => Some(LeaderAction::Locate),
        _ if job.awaits_discard() => Some(LeaderAction::Discard),
        _ if record.status != Status::Running => None,
        _ if record.preparation.is_none() => Some(LeaderAction::Check),
        _ if record.plan.is_none() => job.stage().is_none().then_some(LeaderAction::Plan),
        _ if record.recheck.is_some() => job.is_settled().then_some(LeaderAction::Recheck),
        _ if !job.is_reading() => None,
        SnapshotRecord::None => None,
        SnapshotRecord::Wanted => Some(LeaderAction::TakeSnapshot),
        SnapshotRecord::Taken { .. } => Some(LeaderAction::HoldSnapshot),
    }
}

impl Scheduler {
    /// `None` unless the job is loaded, as all are that have not ended.
    pub fn definition(&self, id: &JobId) -> Option<Sealed> {
        Some(self.jobs.get(id)?.definition.clone())
    }

    pub fn checked(&mut self, id: &JobId, run: u32, result: Result<CheckReport>, now: Timestamp) {
        let Some(report) = self.accept(id, run, LeaderAction::Check, result) else { return };
        let job = self.job_mut(id);
        job.note(report.notes);
        job.record.target_channels = report.target_channels;
        if report.is_dry_run {
            job.note(["dryRun: the job was checked, and nothing was written".to_owned()]);
            return self.end(id, Status::Succeeded, now);
        }
        self.add_stages(id, Section::Preparation, report.before);
    }

    pub fn planned(&mut self, id: &JobId, run: u32, result: Result<PlanReport>, now: Timestamp) {
        let Some(report) = self.accept(id, run, LeaderAction::Plan, result) else { return };
        let job = self.job_mut(id);
        job.note(report.notes);
        job.record.target_channels = report.target_channels;
        job.record.snapshot = taken(report.snapshot, now);
        job.record.rows_stay_put = report.rows_stay_put;
        job.record.staged_splits = report.staged_splits as u32;
        job.record.shape = report.shape;
        job.record.leftovers = report.leftovers;
        job.record.planned_tables = report.tables[..report.tables.len().min(MOST_KEPT_TABLES)].join("\n");
        job.record.stages_before_copy = report.before.len();
        if let Some(next) = report.checkpoint {
            self.propose_checkpoint(id, next);
        }
        let copy = Stage { kind: StageKind::Copy, tasks: report.splits.into_iter().map(Work::Split).collect() };
        self.add_stages(id, Section::Plan, report.before.into_iter().chain([copy]).chain(report.after).collect());
    }

    pub fn snapshot_taken(&mut self, id: &JobId, run: u32, result: Result<Option<String>>, now: Timestamp) {
        let Some(token) = self.accept(id, run, LeaderAction::TakeSnapshot, result) else { return };
        self.job_mut(id).record.snapshot = taken(token, now);
        self.save_job(id);
    }

    /// The tokens by which a job's snapshot may be joined: a few workers' spares, and the original.
    pub fn snapshot_tokens(&self, id: &JobId) -> Vec<String> {
        const MOST_SPARES: usize = 8;
        let Some(record) = self.jobs.get(id).map(|job| &job.record) else { return Vec::new() };
        let SnapshotRecord::Taken { token, .. } = &record.snapshot else { return Vec::new() };
        let spares = self.workers.values().filter_map(|worker| worker.spare(id, record.run)).take(MOST_SPARES);
        let mut tokens: Vec<String> = std::iter::once(token.as_str()).chain(spares).map(str::to_owned).collect();
        tokens.dedup();
        tokens
    }

    /// An action's value, if the job still wants it. An error fails the job.
    pub(super) fn accept<T>(&mut self, id: &JobId, run: u32, action: LeaderAction, result: Result<T>) -> Option<T> {
        self.jobs.get(id).filter(|job| job.record.run == run && due_action(job) == Some(action))?;
        self.job_mut(id).end_action();
        result.map_err(|error| self.fail(id, error.to_string())).ok()
    }

    /// The work is stored before the record that counts it, so a half-stored plan is never seen.
    fn add_stages(&mut self, id: &JobId, section: Section, stages: Vec<Stage>) {
        let record = |stage: &Stage| StageRecord {
            name: stage.kind.name().to_owned(),
            tasks: stage.tasks.len() as u32,
            tolerance: stage.kind.tolerance(),
            is_for_resume: stage.kind == StageKind::Reverify,
        };
        let records = Some(stages.iter().map(record).collect());
        let mut work: Vec<Work> = stages.into_iter().flat_map(|stage| stage.tasks).collect();
        if let Err(error) = self.fit_to_limits(&mut work) {
            return self.fail(id, error.to_string());
        }
        let work: Vec<Arc<Work>> = work.into_iter().map(Arc::new).collect();
        self.changes.push(Change::Work(id.clone(), section, work.clone()));
        let job = self.job_mut(id);
        match section {
            Section::Preparation => job.record.preparation = records,
            Section::Plan => job.record.plan = records,
        }
        job.extend(work);
        self.save_job(id);
    }
}

fn taken(token: Option<String>, at: Timestamp) -> SnapshotRecord {
    token.map_or(SnapshotRecord::None, |token| SnapshotRecord::Taken { token, at })
}
