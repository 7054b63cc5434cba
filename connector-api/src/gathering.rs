//! For a source whose snapshot no session can join later. All of a job's sessions are then opened together, so on a
//! cluster the workers must take part while the leader takes the snapshot.

use std::sync::Arc;

use async_trait::async_trait;
use drover_common::{Error, Result};
use serde::{Deserialize, Serialize};

tokio::task_local! {
    static WORKERS: Option<Arc<dyn Workers>>;
}

/// The workers that could run a job.
#[async_trait]
pub trait Workers: Send + Sync {
    /// Has some of them call `Source::hold` with an [`Invitation`]'s token, and returns how many. The job's splits and
    /// comparisons then go only to those. A later call takes the place of an earlier one.
    async fn invite(&self, snapshot: &str, readers: Readers) -> Result<u32>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Readers {
    /// One session, on one worker.
    One,
    /// Enough for all the job's channels, even after the loss of a worker.
    Many,
}

/// What one worker is asked to open.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Invitation {
    pub snapshot: String,
    pub readers: Readers,
    /// The worker's place among those invited, from 0.
    pub seat: u32,
    pub sessions: u32,
}

impl Invitation {
    pub fn token(&self) -> Result<String> {
        serde_json::to_string(self).map_err(Error::internal)
    }

    pub fn among(tokens: &[String]) -> Option<Self> {
        tokens.iter().find_map(|token| serde_json::from_str(token).ok())
    }
}

/// Runs a leader's planning. `workers` is `None` where the job's only worker is in this process.
pub async fn with_workers<T>(workers: Option<Arc<dyn Workers>>, planning: impl Future<Output = T>) -> T {
    WORKERS.scope(workers, planning).await
}

/// `Some` only while a cluster's leader plans a job, or takes its snapshot.
pub fn workers() -> Option<Arc<dyn Workers>> {
    WORKERS.try_with(Option::clone).ok().flatten()
}
