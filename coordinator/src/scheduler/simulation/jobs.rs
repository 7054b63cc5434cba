//! A model of a job: what it submits and plans, and what it has really done to the one target that all jobs share.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use drover_common::checkpoint::{Checkpoint, CheckpointClaim, StartingPoint};
use drover_common::footprint::{Footprint, Increment, Selection};
use drover_common::job::{ErrorLimit, Rate};
use drover_common::location::Location;
use drover_common::work::{Comparison, JobId, Spec, Split, Stage, StageKind, Step, StepKind, Stream, Work};
use drover_proto::{Counts, Verification};
use rand::RngExt;
use rand::rngs::SmallRng;

use super::streams::StreamModel;
use crate::scheduler::records::{Identity, Limits, Sealed};
use crate::scheduler::{CheckReport, Compared, PlanReport, Submission, Verdict};

pub const CHECKPOINT: &str = "shared";
pub const DIFFERS: &str = "the target differs";
pub const ROWS_PER_SPLIT: u64 = 10;
/// One step comes before the plan, and one in it before the splits.
const FIRST_SPLIT: u32 = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Appends,
    ReservesTarget,
    /// The checkpoint's value lists the jobs that have moved it, in order.
    MovesCheckpoint,
    ReadsCheckpoint,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transaction {
    Open,
    Committed,
    Aborted,
}

pub struct JobModel {
    pub id: JobId,
    pub kind: Kind,
    pub limits: Limits,
    pub splits: Range<u32>,
    pub comparisons: Range<u32>,
    pub dirty_per_split: u64,
    /// Its first comparison finds a difference, until the user mends the target.
    pub differs: bool,
    /// The comparisons that have found no difference.
    pub found_equal: BTreeSet<u32>,
    /// It has ended with the warning that a task may yet commit.
    pub has_warned: bool,
    /// By task and attempt.
    pub transactions: BTreeMap<(u32, u32), Transaction>,
    pub stream: Option<StreamModel>,
}

/// A model comparison counts its differences as filtered rows, which shows that the scheduler gives them no meaning.
pub fn judge(compared: Compared) -> Verdict {
    Verdict { view: Verification::default(), failure: (compared.counts.rows_filtered > 0).then(|| DIFFERS.to_owned()) }
}

fn spec() -> Spec {
    Spec::new(&0).unwrap()
}

fn one_step() -> Stage {
    Stage::of_steps(
        StageKind::PreSql,
        [Step { kind: StepKind::JobSql, label: String::new(), wants_receipts: true, spec: spec() }],
    )
}

impl JobModel {
    pub fn random(number: usize, rng: &mut SmallRng) -> Self {
        use Kind::*;
        let kinds = [Appends, ReservesTarget, MovesCheckpoint, MovesCheckpoint, MovesCheckpoint, ReadsCheckpoint];
        let kind = kinds[rng.random_range(0..kinds.len())];
        let splits = FIRST_SPLIT..FIRST_SPLIT + rng.random_range(0..7);
        let errors = ErrorLimit::Records(rng.random_range(3..12));
        Self {
            id: JobId(number.to_string()),
            kind,
            limits: Limits {
                channels: rng.random_range(1..4),
                errors,
                rate: Rate::default(),
                max_attempts: 4,
                has_streams: false,
                is_endless: false,
            },
            comparisons: splits.end..splits.end + rng.random_range(0..3),
            splits,
            // A job that can never succeed would rightly keep all later ones from its checkpoint.
            dirty_per_split: if kind == MovesCheckpoint { 0 } else { rng.random_range(0..2) },
            differs: rng.random_bool(0.3),
            found_equal: BTreeSet::new(),
            has_warned: false,
            transactions: BTreeMap::new(),
            stream: None,
        }
    }

    /// As its last task.
    pub fn add_stream(&mut self) {
        self.stream.insert(StreamModel::default()).task = self.comparisons.end + 1;
        (self.kind, self.dirty_per_split, self.differs, self.limits.has_streams) =
            (Kind::ReservesTarget, 0, false, true);
    }

    fn claim(&self) -> Option<CheckpointClaim> {
        let claim = CheckpointClaim { name: CHECKPOINT.to_owned(), is_read_only: self.kind == Kind::ReadsCheckpoint };
        matches!(self.kind, Kind::MovesCheckpoint | Kind::ReadsCheckpoint).then_some(claim)
    }

    /// Whether the two must not run at the same time.
    pub fn excludes(&self, other: &Self) -> bool {
        let shares_checkpoint = self.claim().is_some() && other.claim().is_some();
        self.id != other.id && (shares_checkpoint || [self.kind, other.kind].contains(&Kind::ReservesTarget))
    }

    pub fn submission(&self) -> Submission {
        let identity = Identity {
            fingerprint: self.id.0.clone(),
            request_id: Some(self.id.0.clone()),
            checkpoint: self.claim(),
            ..Identity::default()
        };
        Submission {
            id: self.id.clone(),
            identity,
            definition: Sealed("".into()),
            starting_over: None,
            limits: self.limits,
            warnings: vec![],
        }
    }

    pub fn footprint(&self) -> Footprint {
        let table = |name: &str| Location { server: Default::default(), path: vec![name.to_owned()] };
        let increment = |claim: CheckpointClaim| Increment {
            name: claim.name,
            is_named: true,
            positions: vec![self.id.0.clone()],
            ..Increment::default()
        };
        Footprint {
            sources: vec![Selection { location: table(&self.id.0), filter: String::new() }],
            targets: vec![table("target")],
            written: vec![table("target")],
            reserved: (self.kind == Kind::ReservesTarget).then(|| table("target")).into_iter().collect(),
            incremental: self.claim().map(increment),
            ..Footprint::default()
        }
    }

    pub fn check(&self) -> CheckReport {
        CheckReport { before: vec![one_step()], target_channels: None, notes: Vec::new(), is_dry_run: false }
    }

    pub fn plan(&self, start: Option<StartingPoint>) -> PlanReport {
        let split = Split { table: 0, label: String::new(), estimated_rows: 0, spec: spec() };
        let comparison = Work::Compare(Comparison { label: String::new(), spec: spec() });
        let compare = Stage { tasks: vec![comparison; self.comparisons.len()], ..one_step() };
        let next = |start: StartingPoint| Checkpoint::new(&[movers(&start.checkpoint), vec![self.id.clone()]].concat());
        let stream = Work::Stream(Stream { label: String::new(), spec: spec() });
        let follow = self.stream.as_ref().map(|_| Stage { kind: StageKind::Follow, tasks: vec![stream] });
        PlanReport {
            before: vec![one_step()],
            splits: vec![split; self.splits.len()],
            after: [compare, one_step()].into_iter().chain(follow).collect(),
            target_channels: None,
            snapshot: Some("token".to_owned()),
            rows_stay_put: true,
            shape: None,
            staged_splits: 0,
            leftovers: String::new(),
            tables: Vec::new(),
            checkpoint: start.map(|start| next(start).unwrap()),
            notes: Vec::new(),
        }
    }

    pub fn counts(&self, task: u32) -> Counts {
        let rows_dirty = if self.splits.contains(&task) { self.dirty_per_split } else { 0 };
        Counts { rows_read: ROWS_PER_SPLIT, rows_dirty, ..Counts::default() }
    }

    pub fn compare(&mut self, task: u32) -> Counts {
        assert!((0..self.splits.end).all(|earlier| self.is_done(earlier)), "task {task} compares an unfinished copy");
        let differs = self.differs && task == self.comparisons.start;
        self.found_equal.extend((!differs).then_some(task));
        Counts { rows_filtered: differs.into(), ..Counts::default() }
    }

    pub fn commit(&mut self, (task, attempt): (u32, u32)) {
        assert!(!self.is_done(task), "task {task} commits twice");
        let mut earlier_stages = if self.splits.contains(&task) { 0..FIRST_SPLIT } else { 0..task };
        assert!(earlier_stages.all(|earlier| self.is_done(earlier)), "task {task} commits before its turn");
        self.transactions.insert((task, attempt), Transaction::Committed);
    }

    pub fn is_done(&self, task: u32) -> bool {
        let mut attempts = self.transactions.range((task, 0)..(task + 1, 0));
        self.found_equal.contains(&task) || attempts.any(|(_, state)| *state == Transaction::Committed)
    }

    pub fn committed_splits(&self) -> u64 {
        self.splits.clone().filter(|task| self.is_done(*task)).count() as u64
    }

    pub fn dirty_limit(&self) -> u64 {
        let ErrorLimit::Records(limit) = self.limits.errors else { unreachable!() };
        limit
    }

    pub fn all_dirty_rows(&self) -> u64 {
        self.splits.len() as u64 * self.dirty_per_split
    }
}

/// The jobs that have moved a checkpoint. Its first value is no list.
pub fn movers(checkpoint: &Checkpoint) -> Vec<JobId> {
    checkpoint.decode().unwrap_or_default()
}
