//! What earlier runs mean for a new one: which it goes on with, and which have been replaced.
//!
//! `drover run` stores these, so a later release must still read them: add fields with a default, and rename none.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_common::checkpoint::tracking::{self, Tracked};
use drover_common::footprint::Footprint;
use drover_common::work::JobId;
use drover_common::{Error, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Scheduler;
use super::records::Status;
use super::summary::Summary;

const FOLLOW_ANEW: &str = "To start anew, run the old job with --release, and then the new one with --overwrite";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct History {
    pub runs: Vec<Run>,
    /// What each checkpoint tracks, by its name.
    #[serde(rename = "watermarks")]
    pub checkpoints: BTreeMap<String, Arc<[Tracked]>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub id: JobId,
    pub writer: String,
    pub fingerprint: String,
    pub status: Status,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    /// Whether it has left anything in the target that a run from the start would not expect.
    pub has_written: bool,
    pub rows_written: u64,
    /// Its streams have yet to end, and only it knows how far they have come. So it does not expire.
    #[serde(default)]
    pub holds_position: bool,
    /// It can apply no more changes.
    #[serde(default)]
    pub has_begun_cutover: bool,
    /// It stopped with only staged work to go on with, and has lost that. A new run takes its place.
    #[serde(default)]
    pub must_start_over: bool,
    /// When it last removed rows, if it has.
    pub erased_at: Option<Timestamp>,
    /// `None` if its names were never resolved.
    pub footprint: Option<Arc<Footprint>>,
}

impl Run {
    fn is_stopped(&self) -> bool {
        matches!(self.status, Status::Failed | Status::Cancelled)
    }

    pub fn last_active(&self) -> Timestamp {
        self.ended_at.unwrap_or(Timestamp::MAX)
    }

    pub fn is_run_of(&self, footprint: &Footprint) -> bool {
        self.footprint.as_ref().is_some_and(|own| own.is_same(footprint))
    }

    fn is_same_job(&self, other: &Self) -> bool {
        match (&self.footprint, &other.footprint) {
            (Some(one), Some(other)) => one.is_same(other),
            _ => self.fingerprint == other.fingerprint,
        }
    }

    fn has_erased_work_of(&self, earlier: &Self) -> bool {
        let footprints = self.footprint.as_ref().zip(earlier.footprint.as_ref());
        earlier.has_written
            && self.erased_at.is_some_and(|erased_at| erased_at > earlier.started_at)
            && footprints.is_some_and(|(own, earlier)| own.erases_work_of(earlier).is_some())
    }
}

impl History {
    pub fn extend(&mut self, other: &Self) {
        self.runs.extend_from_slice(&other.runs);
        self.checkpoints.extend(other.checkpoints.clone());
    }

    /// The run that `--resume` goes on with, or `None` if it is safe to start from the beginning.
    pub fn to_resume(&self, footprint: &Footprint) -> Result<Option<&Run>> {
        let same = || self.runs.iter().filter(|run| run.is_run_of(footprint));
        let latest = same().max_by_key(|run| run.last_active());
        let last_writer = same().filter(|run| run.has_written).max_by_key(|run| run.last_active());
        // A run that stopped before it wrote anything must not hide one that is half done.
        let is_hidden = |writer: &&Run| writer.is_stopped() && latest.is_some_and(Run::is_stopped);
        let mut chosen = last_writer.filter(is_hidden).or(latest).filter(|run| !run.must_start_over);
        if let Some(run) = chosen
            && let changed @ [_, ..] =
                &run.footprint.iter().flat_map(|own| own.changed_options(footprint)).collect::<Vec<_>>()[..]
        {
            if run.has_written && run.holds_position {
                let (id, changed) = (&run.id, changed.join(", "));
                return Err(Error::user(format!(
                    "job {id} is half done, and the job has since changed in {changed}. Change that back to go on. \
                     {FOLLOW_ANEW}"
                )));
            }
            if run.has_written && run.status != Status::Succeeded {
                return Err(Error::user(format!(
                    "job {} is half done, and the job has since changed in {}. Change that back to resume it, or \
                     remove the rows it wrote and run without --resume",
                    run.id,
                    changed.join(", ")
                )));
            }
            chosen = None;
        }
        match self.unfinished().find(|other| stands_in_the_way(other, chosen, footprint)) {
            Some(other) => Err(refusal_beside(other, footprint)),
            None => Ok(chosen),
        }
    }

    /// A later run that has copied the same rows as `run`, or removed those it wrote. Then `run` must not resume.
    pub fn replacement(&self, run: &Run) -> Option<&Run> {
        let has_redone = |later: &Run| later.has_written && later.started_at > run.started_at && later.is_same_job(run);
        self.runs.iter().find(|later| later.id != run.id && (has_redone(later) || later.has_erased_work_of(run)))
    }

    /// Runs that stopped with part of their work in the target.
    pub fn unfinished(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(|run| {
            run.is_stopped() && run.has_written && !run.must_start_over && self.replacement(run).is_none()
        })
    }

    /// The name of an incremental job's checkpoint.
    pub fn checkpoint_for(&self, footprint: &Footprint) -> Result<Option<String>> {
        tracking::name_for(footprint, self.checkpoints.iter().map(|(name, tracked)| (name, &**tracked)).collect())
    }

    /// Whether runs whose names were never resolved could change what a job does.
    pub fn may_matter_to(&self, footprint: &Footprint, is_resuming: bool) -> bool {
        let is_tracked = |name: String| self.checkpoints.get(&name).is_some_and(|tracked| !tracked.is_empty());
        is_resuming
            || footprint.incremental.is_some() && !self.checkpoint_for(footprint).ok().flatten().is_some_and(is_tracked)
    }
}

/// Whether an unfinished run of another job forbids `--resume` to settle for `chosen`.
fn stands_in_the_way(other: &Run, chosen: Option<&Run>, footprint: &Footprint) -> bool {
    let Some(theirs) = &other.footprint else { return false };
    match chosen {
        Some(run) if run.status == Status::Succeeded => other.has_erased_work_of(run),
        Some(run) if run.has_written || !run.is_stopped() => false,
        // An incremental run finishes the one before it by itself.
        _ if footprint.incremental.as_ref().zip(theirs.incremental.as_ref()).is_some_and(|(a, b)| a.name == b.name) => {
            false
        }
        _ => theirs.shared_target(footprint).is_some(),
    }
}

fn refusal_beside(other: &Run, footprint: &Footprint) -> Error {
    let target = other.footprint.as_ref().and_then(|theirs| Some(theirs.shared_target(footprint)?.to_string()));
    if other.holds_position {
        return Error::user(format!(
            "job {} follows into {}, with other tables or from another source. Go on with its own command or file. \
             {FOLLOW_ANEW}",
            other.id,
            target.as_deref().unwrap_or("this target")
        ));
    }
    Error::user(format!(
        "there is no run of this job to go on with, but job {} stopped half done on {}. Its source, filter or server \
         differs from this job's. Resume it with its own job file, or run this job without --resume to start from the \
         beginning",
        other.id,
        target.as_deref().unwrap_or("this target")
    ))
}

impl Scheduler {
    /// The history of the jobs in this scheduler's own store.
    pub fn own_history(&self) -> History {
        let checkpoints = self.checkpoints.iter().map(|(name, record)| (name.clone(), record.tracked.clone()));
        History { runs: self.summaries().map(|job| job.as_run()).collect(), checkpoints: checkpoints.collect() }
    }

    pub fn history(&self) -> History {
        let mut history = self.own_history();
        history.extend(&self.elsewhere);
        history
    }

    /// `drover run` keeps each job in a store of its own, and tells the scheduler of the others.
    pub fn know_of(&mut self, elsewhere: History) {
        self.elsewhere = elsewhere;
    }
}

impl Summary<'_> {
    pub(super) fn as_run(&self) -> Run {
        let Self { record, footprint, tasks } = *self;
        let started_at = record.started_at.unwrap_or(record.submitted_at);
        let erased_early = footprint.is_some_and(|own| own.erases_early) && tasks.has_begun_preparing;
        let erased_late = footprint.is_some_and(|own| own.erases_late) && tasks.has_begun_finishing;
        let has_copied = record.status == Status::Succeeded && record.plan.is_some();
        Run {
            id: record.id.clone(),
            writer: record.identity.writer.clone(),
            fingerprint: record.identity.fingerprint.clone(),
            status: record.status,
            started_at,
            ended_at: record.ended_at,
            has_written: tasks.has_begun_copying || erased_early || has_copied || record.is_damaged,
            rows_written: tasks.rows_written,
            has_begun_cutover: tasks.has_begun_cutover,
            must_start_over: tasks.must_start_over,
            holds_position: record.limits.has_streams && record.plan.is_some() && record.status != Status::Succeeded,
            erased_at: erased_late
                .then(|| record.ended_at.unwrap_or(Timestamp::MAX))
                .or(erased_early.then_some(started_at)),
            footprint: footprint.cloned(),
        }
    }
}
