//! `drover coordinator` and `drover worker`.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;

use drover_common::listener::{Listener, Protocol};
use drover_common::seal::SealingKey;
use drover_common::telemetry::probes;
use drover_common::tls::Tls;
use drover_common::{Error, Result, state};
use drover_connector_api::FileAccess;
use drover_connectors::ALL;
use drover_coordinator::scheduler::Policy;
use drover_coordinator::store::{EtcdStore, LocalStore, Store};
use drover_coordinator::{Coordinator, Routine};
use futures::future::OptionFuture;

use crate::{arguments, signals};

pub async fn coordinator(arguments: arguments::Coordinator) -> Result<ExitCode> {
    let shutdown = signals::termination()?;
    let tls = arguments.security.tls();
    let tokens = arguments.security.tokens([arguments.listen].into_iter().chain(arguments.http))?;
    if arguments.listen.ip().is_unspecified() && !arguments.etcd.is_empty() && arguments.advertise.is_none() {
        return Err(Error::user(format!("other coordinators cannot call {}: give --advertise", arguments.listen)));
    }
    let http = bind_http(arguments.http, &tls).await?;
    let listener = Listener::bind(arguments.listen, Protocol::Grpc, &tls).await?;
    // A follower must not find out only at an election that it cannot call the leader.
    arguments.advertise.iter().try_for_each(|address| tls.endpoint(address).map(drop))?;
    let key = match &arguments.secret_key {
        Some(secret) => SealingKey::new(secret)?,
        None => SealingKey::kept_in(&state::folder("")?)?,
    };
    let routine =
        Routine::load(arguments.keep_history, arguments.schedules.as_deref(), arguments.alerts.as_deref(), &key)?;
    let config = drover_coordinator::Config {
        connectors: ALL,
        store: open_store(&arguments).await?,
        key,
        address: arguments.advertise.unwrap_or_else(|| listener.url()),
        lease_ttl: arguments.lease_ttl.unsigned_abs(),
        policy: Policy {
            max_running_jobs: arguments.max_jobs.into(),
            retention: arguments.keep_jobs,
            single_run: false,
        },
        datasources: arguments.datasources.load()?,
        tokens,
        tls,
        routine,
    };
    tracing::info!("listening on {}", listener.address());
    let coordinator = Coordinator::new(config);
    tokio::select! {
        result = coordinator.serve(listener, shutdown) => result?,
        Some(result) = OptionFuture::from(http.map(|http| coordinator.serve_http(http))) => result?,
    }
    Ok(signals::TERMINATED.into())
}

async fn bind_http(address: Option<SocketAddr>, tls: &Tls) -> Result<Option<Listener>> {
    OptionFuture::from(address.map(|address| Listener::bind(address, Protocol::Http, tls))).await.transpose()
}

async fn open_store(arguments: &arguments::Coordinator) -> Result<Arc<dyn Store>> {
    if !arguments.etcd.is_empty() {
        let (urls, options) = arguments.security.etcd(&arguments.etcd)?;
        return Ok(Arc::new(EtcdStore::connect(&urls, &arguments.etcd_prefix, options).await?));
    }
    let path = state::folder("")?.join("coordinator.redb");
    let in_use =
        || Error::user(format!("another coordinator uses {}; give both --etcd to run several", path.display()));
    Ok(Arc::new(LocalStore::open(&path)?.ok_or_else(in_use)?))
}

pub async fn worker(arguments: arguments::Worker) -> Result<ExitCode> {
    let drain = signals::termination()?;
    let real = |path: &std::path::PathBuf| {
        path.canonicalize().map_err(|error| Error::user(format!("--allow-path {}: {error}", path.display())))
    };
    let host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
    let config = drover_worker::Config {
        connectors: ALL,
        coordinators: arguments.cluster.connect(arguments.worker_token.as_ref())?,
        name: arguments.name.unwrap_or_else(|| format!("{}-{}", host(), std::process::id())),
        slots: arguments
            .slots
            .unwrap_or_else(|| 2 * std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)),
        files: FileAccess::Below(arguments.allowed_paths.iter().map(real).collect::<Result<_>>()?),
        holds_spares: true,
        dirty_folder: None,
    };
    let http = bind_http(arguments.http, &arguments.cluster.tls.tls()).await?;
    let probes = http.map(|http| probes::serve(http, Arc::new(drover_worker::Probes), Default::default()));
    tokio::select! {
        result = drover_worker::run(config, drain) => result?,
        Some(result) = OptionFuture::from(probes) => result?,
    }
    Ok(signals::TERMINATED.into())
}
