//! Plans jobs, leases their tasks to workers and serves the API.
//!
//! `api` turns calls into events for the `leader`, which runs the pure `scheduler` and writes to the `store`.

mod alerts;
mod api;
mod archive;
mod console;
mod election;
mod embedded;
mod http;
mod leader;
mod locating;
mod metrics;
pub mod scheduler;
mod schedules;
mod source;
pub mod store;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use drover_common::error::with_causes;
use drover_common::listener::Listener;
use drover_common::seal::SealingKey;
use drover_common::tls::Tls;
use drover_common::{Error, Result};
use drover_connector_api::Connectors;
use jiff::SignedDuration;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::transport::Server;

use crate::alerts::AlertSettings;
pub use crate::api::Tokens;
use crate::election::Role;
pub use crate::embedded::{IdleStore, Prelocated};
pub use crate::locating::Locator;
use crate::scheduler::Policy;
use crate::schedules::definitions::{Proposal, read_schedules};
use crate::store::Store;

pub struct Config {
    pub connectors: Connectors,
    pub store: Arc<dyn Store>,
    pub key: SealingKey,
    /// The URL at which the other coordinators reach this one.
    pub address: String,
    /// How long a silent worker or leader keeps its place.
    pub lease_ttl: Duration,
    pub policy: Policy,
    /// What jobs may name in place of an address and a login.
    pub datasources: drover_common::job::Datasources,
    pub tokens: Tokens,
    /// For calls to the leader.
    pub tls: Tls,
    pub routine: Routine,
}

/// The operator's settings for the history, schedules and alerts, which `drover run` has none of.
#[derive(Default)]
pub struct Routine {
    history_retention: SignedDuration,
    /// `None` if this coordinator has no such file, and so leaves the stored ones alone.
    schedules: Option<Vec<Proposal>>,
    alerts: Arc<AlertSettings>,
}

impl Routine {
    pub fn load(
        history_retention: SignedDuration,
        schedules: Option<&Path>,
        alerts: Option<&Path>,
        key: &SealingKey,
    ) -> Result<Self> {
        let schedules = schedules.map(|path| read_schedules(path, key)).transpose()?;
        let alerts = alerts.map(AlertSettings::load).transpose()?.unwrap_or_default();
        Ok(Self { history_retention, schedules, alerts: alerts.into() })
    }
}

#[derive(Clone)]
pub struct Coordinator {
    config: Arc<Config>,
    role: watch::Sender<Role>,
    counters: metrics::Counters,
    store_health: store::Health,
}

impl Coordinator {
    pub fn new(config: Config) -> Self {
        Self {
            config: Arc::new(config),
            role: watch::Sender::new(Role::Undecided),
            counters: Default::default(),
            store_health: Default::default(),
        }
    }

    /// The gRPC services, each behind its token. They answer while [`Self::run`] runs.
    pub fn routes(&self) -> Routes {
        api::routes(self.clone())
    }

    /// Leads whenever it can, until `shutdown`. Fails only for what no retry will mend.
    pub async fn run(&self, shutdown: CancellationToken) -> Result<()> {
        election::take_part(self, shutdown).await
    }

    /// Runs, and serves the API with health and reflection.
    pub async fn serve(&self, listener: Listener, shutdown: CancellationToken) -> Result<()> {
        let routes = api::with_introspection(self.routes()).await?;
        let incoming = futures::stream::unfold(listener, |mut listener| async {
            Some((Ok::<_, std::convert::Infallible>(listener.next().await), listener))
        });
        let server = Server::builder().http2_keepalive_interval(Some(Duration::from_secs(30))).add_routes(routes);
        tokio::select! {
            result = self.run(shutdown) => result,
            result = server.serve_with_incoming(incoming) => result.map_err(|error| Error::system(with_causes(&error))),
        }
    }
}
