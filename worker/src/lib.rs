//! Runs the tasks that a coordinator leases to it. A worker keeps no state, and never talks to the store.
//!
//! `membership` keeps its lease, `polling` fetches tasks, and each runs on the thread of a `slot`.

mod comparing;
pub mod dirty_files;
mod membership;
mod metrics;
mod open_job;
mod pipeline;
mod polling;
mod resources;
mod slot;
mod spans;
mod streaming;
mod target_wait;
mod task;

use std::path::PathBuf;
use std::sync::Arc;

use drover_common::client::Coordinators;
use drover_common::{Error, Result};
use drover_connector_api::{Connectors, FileAccess};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::membership::Membership;
use crate::metrics::METRICS;
pub use crate::metrics::Probes;
use crate::polling::Worker;
pub use crate::resources::raise_descriptor_limit;

pub struct Config {
    pub connectors: Connectors,
    pub coordinators: Coordinators,
    pub name: String,
    /// How many tasks it runs at once.
    pub slots: u32,
    pub files: FileAccess,
    /// Whether to hold each job's snapshot too, so that it outlives the coordinator's process.
    pub holds_spares: bool,
    /// Where the dirty rows of all jobs go, besides a job's own `errorLimit.path`.
    pub dirty_folder: Option<PathBuf>,
}

/// Works until `drain`, then finishes its tasks and leaves.
pub async fn run(config: Config, drain: CancellationToken) -> Result<()> {
    let config = Arc::new(Config { slots: resources::affordable_slots(config.slots), ..config });
    let mut worker = Worker::new(config.clone());
    while let Some(membership) = drain.run_until_cancelled(Membership::join(&config)).await.transpose()? {
        METRICS.joined.set(1);
        // Apart from the lease loop, which a large task may keep busy for longer than the lease lasts.
        let renewal = AbortOnDropHandle::new(tokio::spawn(membership.clone().renew_until_expired()));
        let has_drained = tokio::select! {
            result = worker.poll(membership.worker_id, &drain) => result?,
            result = renewal => result.map_err(Error::internal)?.map(|()| false)?,
        };
        METRICS.joined.set(0);
        if has_drained {
            membership.leave().await;
            break;
        }
        tracing::warn!("this worker's lease expired, so its tasks go to others; joining again");
        worker.abandon_tasks().await;
    }
    Ok(())
}
