//! The units of work that connectors plan, the coordinator stores and workers run.
//!
//! These are stored, so a later release must still read them: add fields with a default, and rename none.
//! That holds for what connectors put into a `spec` or a receipt, too.

use std::fmt;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::{Error, Result};

/// Unique across clusters and runs. At most 24 characters: lower-case letters, digits and `-`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId(pub String);

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One try at one task. No two tries share all three parts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Attempt {
    pub job: JobId,
    pub task: u32,
    pub number: u32,
}

/// A name for the attempt's session, transaction or file: at most 53 bytes, and safe in SQL and paths.
impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "drover-{}-{}-{}", self.job, self.task, self.number)
    }
}

/// A connector's own description of a split or step, opaque to everything else.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec(Box<RawValue>);

impl Spec {
    pub fn new(spec: &impl Serialize) -> Result<Self> {
        serde_json::value::to_raw_value(spec).map(Self).map_err(Error::internal)
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(self.0.get()).map_err(|error| Error::internal(format!("unreadable plan: {error}")))
    }
}

/// A part of a source that is read, written and committed as one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Split {
    /// The place of its table in what `Source::check` returned.
    pub table: usize,
    /// For people: `orders, id from 100 to 200`.
    pub label: String,
    /// A guess, for the progress bar; 0 if there is none.
    pub estimated_rows: u64,
    pub spec: Spec,
}

/// Work on the target other than copying: one `preSql` statement, or publishing files.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "StoredStep")]
pub struct Step {
    pub kind: StepKind,
    /// For people: `preSql[0]`.
    pub label: String,
    /// Whether the step is to be given the receipts of all splits.
    pub wants_receipts: bool,
    pub spec: Spec,
}

/// What a step's spec is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StepKind {
    /// Points to statements of the job's `preSql` or `postSql`.
    JobSql,
    /// Holds DDL that Drover wrote.
    Script,
    /// Only the connector that planned it knows.
    Own,
    /// Works on staging tables, or puts them in place. A job that stops before the last of these may start over.
    Staging,
    /// Drops staging tables: after the last of those steps, or when the job stops before it.
    Discarding,
}

/// The first steps were stored without their kind.
#[derive(Deserialize)]
struct StoredStep {
    kind: Option<StepKind>,
    label: String,
    wants_receipts: bool,
    spec: Spec,
}

impl From<StoredStep> for Step {
    fn from(StoredStep { kind, label, wants_receipts, spec }: StoredStep) -> Self {
        let kind = kind.unwrap_or_else(|| match spec.decode::<serde_json::Value>().unwrap_or_default() {
            fields if fields.get("statements").is_some() => StepKind::Script,
            fields if fields.get("statement").is_some() => StepKind::JobSql,
            _ => StepKind::Own,
        });
        Self { kind, label, wants_receipts, spec }
    }
}

/// Rows of the source that are compared with the target's, under the copy's snapshot. It changes nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Comparison {
    pub label: String,
    pub spec: Spec,
}

/// A task that commits batch after batch, each with the position to go on from, and that may never end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stream {
    pub label: String,
    pub spec: Spec,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Work {
    Split(Split),
    Step(Step),
    Compare(Comparison),
    Stream(Stream),
}

impl Work {
    pub fn as_step(&self) -> Option<&Step> {
        if let Self::Step(step) = self { Some(step) } else { None }
    }

    pub fn label(&self) -> &str {
        match self {
            Self::Split(split) => &split.label,
            Self::Step(step) => &step.label,
            Self::Compare(comparison) => &comparison.label,
            Self::Stream(stream) => &stream.label,
        }
    }

    pub fn label_mut(&mut self) -> &mut String {
        match self {
            Self::Split(Split { label, .. }) | Self::Step(Step { label, .. }) => label,
            Self::Compare(Comparison { label, .. }) | Self::Stream(Stream { label, .. }) => label,
        }
    }

    /// About as much as it takes in memory, in the store and in a lease.
    pub fn bytes(&self) -> usize {
        let (Self::Split(Split { spec, .. })
        | Self::Step(Step { spec, .. })
        | Self::Compare(Comparison { spec, .. })
        | Self::Stream(Stream { spec, .. })) = self;
        self.label().len() + spec.0.get().len()
    }
}

/// Tasks that may run at the same time. A stage starts when the one before it is done.
#[derive(Clone, Debug)]
pub struct Stage {
    pub kind: StageKind,
    pub tasks: Vec<Work>,
}

impl Stage {
    pub fn of_steps(kind: StageKind, steps: impl IntoIterator<Item = Step>) -> Self {
        Self { kind, tasks: steps.into_iter().map(Work::Step).collect() }
    }
}

/// What a stage is for, in the order in which they usually run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StageKind {
    CreateTable,
    PreSql,
    /// Makes a place for files.
    Prepare,
    Drop,
    Create,
    Copy,
    /// Makes sure that the target still has what was copied.
    Check,
    /// Makes the files visible.
    Publish,
    Sequences,
    Indexes,
    Constraints,
    Statistics,
    /// Adds what would have hindered the load, such as privileges and policies.
    Finish,
    Verify,
    /// As `Verify`, but only in a job that has resumed its copy under a new snapshot.
    Reverify,
    /// Gets tables that were loaded beside the old ones ready to take their place.
    Staging,
    /// Puts tables that were loaded beside the old ones in their place.
    Swap,
    /// Makes views and routines.
    Programs,
    /// Makes what changes rows by itself: triggers and scheduled events.
    Triggers,
    /// Applies the source's changes.
    Follow,
    /// Has the source stop keeping its changes.
    Release,
    PostSql,
    /// Removes what the writer kept in the target for its own use.
    Cleanup,
}

/// How a stage stands to steps that fail for good.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Tolerance {
    /// A step of its own stops the job.
    #[default]
    Stops,
    /// A step of its own is set aside. The job goes on, and fails at its end.
    GoesOn,
    /// As `Stops`, and it does not start while an earlier step is set aside.
    NeedsAll,
}

impl StageKind {
    pub fn tolerance(self) -> Tolerance {
        match self {
            Self::Sequences | Self::Indexes | Self::Constraints | Self::Statistics => Tolerance::GoesOn,
            Self::Programs | Self::Triggers => Tolerance::GoesOn,
            Self::Swap | Self::PostSql | Self::Follow | Self::Release | Self::Cleanup => Tolerance::NeedsAll,
            _ => Tolerance::Stops,
        }
    }

    /// As users see it.
    pub fn name(self) -> &'static str {
        match self {
            Self::CreateTable => "createTable",
            Self::PreSql => "preSql",
            Self::Prepare => "prepare",
            Self::Drop => "drop",
            Self::Create => "create",
            Self::Copy => "copy",
            Self::Check => "check",
            Self::Publish => "publish",
            Self::Sequences => "sequences",
            Self::Indexes => "indexes",
            Self::Constraints => "constraints",
            Self::Statistics => "statistics",
            Self::Finish => "finish",
            Self::Verify | Self::Reverify => "verify",
            Self::Staging => "staging",
            Self::Swap => "swap",
            Self::Programs => "programs",
            Self::Triggers => "triggers",
            Self::Follow => "follow",
            Self::Release => "release",
            Self::PostSql => "postSql",
            Self::Cleanup => "cleanup",
        }
    }
}

/// What a sink needs in order to find out later whether an attempt was committed. Keep it short.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt(pub String);

impl Receipt {
    pub fn new(contents: &impl Serialize) -> Result<Self> {
        serde_json::to_string(contents).map(Self).map_err(Error::internal)
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(&self.0).map_err(|error| Error::internal(format!("unreadable receipt: {error}")))
    }
}

/// What became of an attempt that was cut off.
pub use drover_proto::Outcome;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_that_was_stored_without_its_kind_gets_it_from_its_spec() {
        let kind = |spec: &str| {
            let stored = format!(r#"{{"label": "", "wants_receipts": false, "spec": {spec}}}"#);
            serde_json::from_str::<Step>(&stored).unwrap().kind
        };
        assert_eq!(kind(r#"{"statements": ["DROP TABLE t"], "connection": 0}"#), StepKind::Script);
        assert_eq!(kind(r#"{"post": false, "table": 0, "statement": 2}"#), StepKind::JobSql);
        assert_eq!([kind(r#""publish""#), kind("null")], [StepKind::Own; 2]);
    }
}
