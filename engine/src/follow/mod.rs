//! Keeps a migration's target equal to its source, from the source's change log.
//!
//! The job is a migration whose copy is of the log's own snapshot, with two streams among its later stages:
//!
//! ```text
//! create → copy → indexes → follow → sequences, and what was held back → release
//! ```
//!
//! `--follow`, `--catch-up` and `--cutover` all resume that one job. They differ only in when `follow` ends.

mod alterations;
mod batches;
mod compaction;
mod cutover;
mod division;
mod footprint;
mod hidden_columns;
mod json_keys;
mod plan;
mod reading;
mod stamp;
mod tables;

use async_trait::async_trait;
use drover_common::job::{ErrorLimit, Settings};
use drover_common::work::{Attempt, Receipt, Spec, Stream};
use drover_common::{Error, Job, Params, Result};
use drover_connector_api::Connectors;
use drover_connector_api::changes::{ChangeLog, ChangeTarget};
use drover_connector_api::database::Access;
use drover_proto::Following;
use serde::{Deserialize, Serialize};

pub(crate) use self::division::Division;
use self::stamp::Stamper;
use crate::migrate::Ends;

const VERSION: u32 = 1;

pub struct Follower {
    ends: Ends,
    target: Access,
    log: &'static dyn ChangeLog,
    change_target: &'static dyn ChangeTarget,
    pub goal: Goal,
    /// If a sync file gives other tables to another job.
    division: Option<Division>,
}

/// The reader's key `follow`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Forever,
    /// Stop once the changes up to now are applied.
    CatchUp,
    /// Catch up, finish the target, and release the source.
    Cutover,
    /// The same, once the tables have been found equal. A log that is not complete needs this.
    VerifiedCutover,
    /// Only release the source.
    Release,
}

impl Goal {
    pub const ALL: [(&str, Self); 5] = [
        ("forever", Self::Forever),
        ("catchUp", Self::CatchUp),
        ("cutover", Self::Cutover),
        ("verifiedCutover", Self::VerifiedCutover),
        ("release", Self::Release),
    ];

    pub(crate) fn read(reader: &Params) -> Option<Self> {
        reader.choice("follow", &Self::ALL)
    }
}

/// The same job, for a target that holds part of a copy which cannot be finished.
pub fn starting_over(job: &Job) -> Job {
    let mut job = job.clone();
    job.writer.parameter.insert("overwrite".to_owned(), true.into());
    job
}

/// A stream's spec.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StreamSpec {
    version: u32,
    duty: Duty,
    log: Spec,
    /// The position of the copy's snapshot.
    start: String,
    /// See [`stamp`].
    #[serde(default)]
    stamp_table: Option<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Duty {
    Apply,
    Release,
}

/// The coordinator, as a stream sees it.
#[async_trait]
pub trait BatchGate: Send + Sync {
    /// Gets permission to commit a batch of so many changes, and says that the one before it is committed.
    /// Without a receipt nothing is left to commit, and the position holds at once.
    async fn pass(&self, receipt: Option<Receipt>, position: &str, changes: u64) -> Result<()>;

    fn show(&self, lag: Following);
}

/// How a stream has ended by itself. Its last position holds.
pub enum Ending {
    /// The job stops here, and goes on when it is resumed.
    Paused,
    Done,
}

/// One attempt at a stream.
#[derive(Clone, Copy)]
struct Run<'a> {
    follower: &'a Follower,
    attempt: &'a Attempt,
    gate: &'a Stamper<'a>,
    log_spec: &'a Spec,
}

impl Follower {
    pub(crate) fn new(
        ends: &Ends,
        goal: Goal,
        division: Option<Division>,
        settings: &Settings,
        connectors: Connectors,
    ) -> Result<Self> {
        let target = ends.target_database().ok_or_else(|| Error::user("files cannot follow a change log"))?;
        let (from, to) = (ends.source.connector, target.connector);
        let log = from.change_log;
        let log = log.ok_or_else(|| connectors.lacking(from, "be followed", |other| other.change_log.is_some()))?;
        let no_changes = || connectors.lacking(to, "take changes", |other| other.change_target.is_some());
        let change_target = to.change_target.ok_or_else(no_changes)?;
        if settings.error_limit != ErrorLimit::Records(0) {
            return Err(Error::user("a job that follows takes no errorLimit: a later change may need any row"));
        }
        if goal == Goal::Cutover && !log.is_complete() {
            return Err(Error::user(format!(
                "{}'s log may lack changes. Compare the tables first, and then set follow to verifiedCutover; \
                 `drover migrate --cutover` does both",
                from.title
            )));
        }
        let goal = if goal == Goal::VerifiedCutover { Goal::Cutover } else { goal };
        Ok(Self { ends: ends.clone(), target: target.clone(), log, change_target, goal, division })
    }

    /// `position` is the last that any of the job's streams has reached.
    pub async fn run(
        &self,
        attempt: &Attempt,
        stream: &Stream,
        position: Option<&str>,
        gate: &dyn BatchGate,
    ) -> Result<Ending> {
        let StreamSpec { version, duty, log, start, stamp_table } = stream.spec.decode()?;
        if version > VERSION {
            return Err(Error::user("this job was planned by a later release of Drover; go on with that release"));
        }
        let (gate, position) = Stamper::new((self, attempt), gate, stamp_table.as_deref(), position.unwrap_or(&start))?;
        let run = Run { follower: self, attempt, gate: &gate, log_spec: &log };
        match duty {
            Duty::Apply => match run.apply_from(position).await {
                // A missing table or row may only be the first sign.
                Err(error) if !error.is_retryable() => Err(gate.refusal().await.ok().flatten().unwrap_or(error)),
                ending => ending,
            },
            Duty::Release => run.release_after(position).await,
        }
    }
}
