//! A coordinator and a worker in this process, on one state file.

use std::sync::Arc;
use std::time::Duration;

use drover_common::client::Coordinators;
use drover_common::job::Datasources;
use drover_common::seal::SealingKey;
use drover_common::{Result, Secret, state};
use drover_connector_api::FileAccess;
use drover_connectors::ALL;
use drover_coordinator::Coordinator;
use drover_coordinator::scheduler::Policy;
use drover_coordinator::store::LocalStore;
use tokio_util::sync::CancellationToken;

use super::ledger;
use crate::client::Api;

/// No lease may run out because the machine slept.
const LEASE_TTL: Duration = Duration::from_secs(365 * 24 * 3600);
const MOST_CHANNELS: u32 = 1024;

pub struct LocalCluster {
    store: Arc<LocalStore>,
    coordinator: Coordinator,
}

pub fn sealing_key() -> Result<SealingKey> {
    let given = std::env::var("DROVER_SECRET_KEY").ok().filter(|secret| !secret.is_empty()).map(Secret::new);
    SealingKey::given_or_kept_in(given.as_ref(), &state::folder("")?)
}

impl LocalCluster {
    pub fn new(store: LocalStore, datasources: Datasources) -> Result<Self> {
        let store = Arc::new(store);
        let coordinator = Coordinator::new(drover_coordinator::Config {
            connectors: ALL,
            store: store.clone(),
            key: sealing_key()?,
            address: String::new(),
            lease_ttl: LEASE_TTL,
            policy: Policy { single_run: true, ..Policy::default() },
            datasources,
            tokens: Default::default(),
            tls: Default::default(),
            routine: Default::default(),
        });
        Ok(Self { store, coordinator })
    }

    /// Settles what a killed run left open, such as a prepared transaction, and then runs for as long as `act` takes.
    pub async fn run<T>(&self, act: impl AsyncFnOnce(&Coordinator, &Api) -> Result<T>) -> Result<T> {
        let worker = drover_worker::Config {
            connectors: ALL,
            coordinators: Coordinators::local(self.coordinator.routes()),
            name: "local".to_owned(),
            slots: MOST_CHANNELS,
            files: FileAccess::Anywhere,
            holds_spares: false,
            dirty_folder: Some(state::folder("dirty")?),
        };
        self.coordinate(async |coordinator, api| {
            let settle_and_act = async {
                for earlier in api.jobs(usize::MAX).await?.into_iter().filter(|job| !job.state().has_ended()) {
                    api.follow(&earlier.job_id, |_| {}).await?;
                }
                act(coordinator, api).await
            };
            tokio::select! {
                result = settle_and_act => result,
                Err(error) = self.announce_follower() => Err(error),
                Err(error) = drover_worker::run(worker, CancellationToken::new()) => Err(error),
            }
        })
        .await
    }

    /// A summary is made when its run ends. A follower's may never end, yet the other job of its file must know of it.
    async fn announce_follower(&self) -> Result<()> {
        let history = self.coordinator.history_of_follower().await?;
        history.map_or(Ok(()), |history| ledger::update_history(self.store.path(), history))
    }

    /// Runs the coordinator alone for as long as `act` takes.
    pub async fn coordinate<T>(&self, act: impl AsyncFnOnce(&Coordinator, &Api) -> Result<T>) -> Result<T> {
        let api = Api::new(Coordinators::local(self.coordinator.routes()));
        let result = tokio::select! {
            result = act(&self.coordinator, &api) => result,
            Err(error) = self.coordinator.run(CancellationToken::new()) => Err(error),
        };
        // The next run makes a summary that this one could not.
        if let Err(error) = ledger::summarize(&self.store).await {
            tracing::debug!("{error}");
        }
        result
    }
}
