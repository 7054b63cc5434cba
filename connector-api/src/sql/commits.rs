//! What the writers share whose servers cannot say whether a transaction was committed.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use drover_common::Result;
use drover_common::work::{Attempt, Spec, Stage, StageKind, Step, StepKind};
use serde::{Deserialize, Serialize};

static REFUSED: Mutex<BTreeSet<Attempt>> = Mutex::new(BTreeSet::new());

/// This process's attempts that had permission to commit, and that the server refused before they changed anything.
pub fn refused_attempts() -> MutexGuard<'static, BTreeSet<Attempt>> {
    REFUSED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The spec of a step that removes a job's rows from the table `drover_commits` of one connection.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cleanup {
    pub forget_commits_on: usize,
}

impl Cleanup {
    /// It must follow all of the job's other work on those connections.
    pub fn stage(connections: impl IntoIterator<Item = usize>) -> Result<Stage> {
        let step = |forget_commits_on| {
            let (label, spec) = (StageKind::Cleanup.name().to_owned(), Spec::new(&Self { forget_commits_on })?);
            Ok(Step { kind: StepKind::Own, label, wants_receipts: false, spec })
        };
        Ok(Stage::of_steps(StageKind::Cleanup, connections.into_iter().map(step).collect::<Result<Vec<_>>>()?))
    }
}
