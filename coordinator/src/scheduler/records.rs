//! What the scheduler stores. Later releases must read these: add fields with a default, and rename none.

use std::sync::Arc;

use drover_common::checkpoint::tracking::Tracked;
use drover_common::checkpoint::{Checkpoint, CheckpointClaim};
use drover_common::footprint::{Footprint, Shape};
use drover_common::job::{ErrorLimit, Rate, Settings};
use drover_common::location::Location;
use drover_common::work::{JobId, Receipt, Tolerance, Work};
use drover_proto::{Counts, JobState};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// The id of the worker's lease in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WorkerId(pub u64);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkerRecord {
    pub name: String,
    pub slots: u32,
    pub allowed_paths: Vec<String>,
}

/// The `Job`, encrypted, since it holds passwords.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sealed(pub Arc<str>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub name: String,
    pub reader: String,
    pub writer: String,
    pub fingerprint: String,
    pub request_id: Option<String>,
    #[serde(default, rename = "watermark")]
    pub checkpoint: Option<CheckpointClaim>,
    /// The submission's span, below which all others hang; empty if traces were off.
    #[serde(default)]
    pub traceparent: String,
    #[serde(default)]
    pub origin: Origin,
}

/// How a job came to be submitted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Origin {
    /// The schedule that it is a run of, and for which time.
    pub schedule: Option<String>,
    pub time: Option<Timestamp>,
    pub rerun_of: Option<JobId>,
    /// What its text takes in the history.
    pub source_bytes: usize,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Limits {
    pub channels: u32,
    pub errors: ErrorLimit,
    pub rate: Rate,
    pub max_attempts: u32,
    /// Its plan has streams. It is kept until it succeeds, and takes a new definition even while it runs.
    #[serde(default)]
    pub has_streams: bool,
    /// It is to stream until it is cancelled.
    #[serde(default)]
    pub is_endless: bool,
}

impl From<&Settings> for Limits {
    fn from(settings: &Settings) -> Self {
        Self {
            channels: settings.channels,
            errors: settings.error_limit,
            rate: settings.job_rate,
            max_attempts: settings.max_attempts,
            has_streams: false,
            is_endless: false,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobRecord {
    pub id: JobId,
    /// Its place in the order of submission.
    pub number: u64,
    pub identity: Identity,
    pub limits: Limits,
    /// The most channels that the target can use.
    pub target_channels: Option<u32>,
    pub status: Status,
    pub error: Option<String>,
    pub notes: Vec<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub leftovers: String,
    /// For searches: a line for each of the first tables that only its plan names.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub planned_tables: String,
    /// Rises when the job resumes or gives up its snapshot. Work begun in an earlier run may not commit.
    pub run: u32,
    /// The stages before the copy; known once the job is checked.
    pub preparation: Option<Vec<StageRecord>>,
    /// The copy, and the stages around it; known once the job is planned.
    pub plan: Option<Vec<StageRecord>>,
    /// The copy's place in `plan`.
    #[serde(default)]
    pub stages_before_copy: usize,
    pub snapshot: SnapshotRecord,
    /// It has resumed its copy under a new snapshot, and its user has not vouched for the result.
    #[serde(default)]
    pub has_mixed_snapshots: bool,
    pub rows_stay_put: bool,
    /// How many of the splits, from the first, are written only to staging tables.
    #[serde(default)]
    pub staged_splits: u32,
    /// It has stopped, and its staging tables have been dropped.
    #[serde(default)]
    pub is_discarded: bool,
    #[serde(default)]
    pub shape: Option<Shape>,
    /// Due from a resume on. No task starts meanwhile.
    #[serde(default)]
    pub recheck: Option<Recheck>,
    /// It was cancelled by its own stream, which had come as far as it was to. The API shows that as a success.
    #[serde(default)]
    pub is_paused: bool,
    pub submitted_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// The time between its stops and its resumes, and the last stop until the job runs again.
    #[serde(default, skip_serializing_if = "SignedDuration::is_zero")]
    pub paused_for: SignedDuration,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paused_at: Option<Timestamp>,
    /// Its progress before it last lost any work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub furthest: Option<f64>,
    /// The names of the last workers that were lost while they ran its tasks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lost_workers: Vec<String>,
    /// How many leaders have begun the check or the plan that is due, and not finished it.
    #[serde(default, rename = "errandTries")]
    pub action_tries: u32,
    /// What the store holds of the job cannot be read, so nobody knows what it has committed.
    #[serde(skip)]
    pub is_damaged: bool,
}

impl JobRecord {
    pub fn queued(id: JobId, number: u64, identity: Identity, limits: Limits, now: Timestamp) -> Self {
        Self {
            id,
            number,
            identity,
            limits,
            target_channels: None,
            status: Status::Queued,
            error: None,
            notes: Vec::new(),
            leftovers: String::new(),
            planned_tables: String::new(),
            run: 0,
            preparation: None,
            plan: None,
            stages_before_copy: 0,
            snapshot: SnapshotRecord::None,
            has_mixed_snapshots: false,
            rows_stay_put: false,
            staged_splits: 0,
            is_discarded: false,
            shape: None,
            recheck: None,
            is_paused: false,
            submitted_at: now,
            started_at: None,
            ended_at: None,
            paused_for: SignedDuration::ZERO,
            paused_at: None,
            furthest: None,
            lost_workers: Vec::new(),
            action_tries: 0,
            is_damaged: false,
        }
    }

    /// As users see it.
    pub fn shown_status(&self) -> Status {
        if self.status == Status::Cancelled && self.is_paused { Status::Succeeded } else { self.status }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Status {
    Queued,
    Running,
    Failing,
    Cancelling,
    Succeeded,
    Failed,
    Cancelled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Recheck {
    ShapeAndRows,
    /// The user has vouched for the rows.
    Shape,
}

impl Status {
    pub fn is_stopping(self) -> bool {
        matches!(self, Self::Failing | Self::Cancelling)
    }

    pub fn has_ended(self) -> bool {
        JobState::from(self).has_ended()
    }
}

impl From<Status> for JobState {
    fn from(status: Status) -> Self {
        match status {
            Status::Queued => Self::Queued,
            Status::Running => Self::Running,
            Status::Failing | Status::Cancelling => Self::Stopping,
            Status::Succeeded => Self::Succeeded,
            Status::Failed => Self::Failed,
            Status::Cancelled => Self::Cancelled,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StageRecord {
    pub name: String,
    pub tasks: u32,
    #[serde(default)]
    pub tolerance: Tolerance,
    /// It is skipped unless the job has mixed snapshots.
    #[serde(default, rename = "isForResume")]
    pub is_for_resume: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SnapshotRecord {
    /// The source shares none.
    None,
    /// No split may start until one is taken.
    Wanted,
    Taken {
        token: String,
        at: Timestamp,
    },
}

/// Stored from the task's first lease on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TaskRecord {
    /// The number of its latest lease, whether for work or for settling.
    pub lease: u32,
    pub attempts: u32,
    /// How many workers were lost while they ran it, since the job was submitted or resumed.
    pub worker_losses: u32,
    pub state: TaskState,
    /// The name of the worker that made the latest attempt.
    pub worker: String,
    pub error: Option<String>,
    /// Why the step is set aside.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// The dirty rows of an attempt that broke the error limit, and so was not committed.
    pub refused_rows: u64,
    /// How much of its dirty rows the store holds.
    pub kept_rows: u32,
    pub kept_bytes: u32,
    #[serde(skip_serializing_if = "StreamRecord::is_unused")]
    pub stream: StreamRecord,
}

/// How far a stream has come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StreamRecord {
    /// After the last batch that is known to be committed.
    pub position: Option<String>,
    /// Of all batches up to there.
    pub rows: u64,
    /// After the batch that has the task's grant.
    pub pending: Option<String>,
    /// The number of the latest attempt's last batch.
    pub batch: u64,
    /// The job's run when that attempt began.
    pub run: u32,
}

impl StreamRecord {
    fn is_unused(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TaskState {
    #[default]
    Waiting,
    Running {
        worker: WorkerId,
        run: u32,
    },
    Granted {
        worker: WorkerId,
        grant: Grant,
    },
    /// The attempt ended without success, and the sink has yet to say what became of it.
    CutOff {
        attempt: u32,
        grant: Option<Grant>,
        settler: Option<WorkerId>,
    },
    /// The sink cannot say.
    Unknown {
        attempt: u32,
        grant: Grant,
    },
    Done(Grant),
}

/// Permission to commit. It is stored before the worker hears of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Grant {
    pub receipt: Receipt,
    pub counts: Counts,
}

impl TaskState {
    /// The worker that holds the task's lease.
    pub fn holder(&self) -> Option<WorkerId> {
        match self {
            Self::Running { worker, .. } | Self::Granted { worker, .. } => Some(*worker),
            Self::CutOff { settler, .. } => *settler,
            Self::Waiting | Self::Unknown { .. } | Self::Done(_) => None,
        }
    }

    /// `Some` if the task is, or may be, committed.
    pub fn grant(&self) -> Option<&Grant> {
        match self {
            Self::Granted { grant, .. } | Self::Unknown { grant, .. } | Self::Done(grant) => Some(grant),
            Self::CutOff { grant, .. } => grant.as_ref(),
            Self::Waiting | Self::Running { .. } => None,
        }
    }
}

/// It never expires.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CheckpointRecord {
    pub current: Checkpoint,
    pub moved_at: Option<Timestamp>,
    /// `None` if a user set it.
    pub moved_by: Option<JobId>,
    /// A job that is planned but has not succeeded, and the value that holds once it has.
    pub pending: Option<(JobId, Checkpoint)>,
    /// What each position stands for. Empty if it was stored without that, or set by name before any run.
    pub tracked: Arc<[Tracked]>,
    /// The targets of the run that moved it last.
    pub filled: Vec<Location>,
    /// Why the stored value cannot be trusted. Its jobs fail until a user sets or removes it.
    #[serde(skip)]
    pub damage: Option<String>,
}

/// Which of a job's two lists of stages some work belongs to.
#[derive(Clone, Copy, Debug)]
pub enum Section {
    Preparation,
    Plan,
}

/// A write to the store. The state is valid after any prefix of the changes that the scheduler makes.
#[derive(Clone, Debug)]
pub enum Change {
    Definition(JobId, Sealed),
    Footprint(JobId, Arc<Footprint>),
    Job(Box<JobRecord>),
    Work(JobId, Section, Vec<Arc<Work>>),
    Task(JobId, u32, TaskRecord),
    DirtyRows(JobId, u32, Vec<String>),
    Forget(JobId),
    /// `None` removes it.
    Checkpoint(String, Option<CheckpointRecord>),
}

/// A job as the store holds it.
pub struct StoredJob {
    pub record: JobRecord,
    pub definition: Sealed,
    pub footprint: Option<Arc<Footprint>>,
    pub work: Vec<Arc<Work>>,
    pub tasks: Vec<(u32, TaskRecord)>,
}
