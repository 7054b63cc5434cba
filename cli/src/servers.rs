//! `drover coordinator` and `drover worker`.

use std::process::ExitCode;
use std::sync::Arc;

use drover_common::seal::SealingKey;
use drover_common::{Error, Result, state};
use drover_connectors::FileAccess;
use drover_coordinator::Coordinator;
use drover_coordinator::scheduler::Policy;
use drover_coordinator::store::{EtcdStore, LocalStore, Store};
use tokio::net::TcpListener;

use crate::{arguments, signals};

pub async fn coordinator(arguments: arguments::Coordinator) -> Result<ExitCode> {
    let shutdown = signals::termination()?;
    let listen = arguments.listen;
    if !listen.ip().is_loopback() {
        return Err(Error::user(format!("--listen {listen}: the API has no login, so it is served on loopback only")));
    }
    let cannot_listen = |error| Error::user(format!("cannot listen on {listen}: {error}"));
    let listener = TcpListener::bind(listen).await.map_err(cannot_listen)?;
    let address = listener.local_addr().map_err(cannot_listen)?;
    let config = drover_coordinator::Config {
        store: open_store(&arguments).await?,
        key: match &arguments.secret_key {
            Some(secret) => SealingKey::new(secret)?,
            None => SealingKey::kept_in(&state::folder("")?)?,
        },
        address: arguments.advertise.unwrap_or_else(|| format!("http://{address}")),
        lease_ttl: arguments.lease_ttl.unsigned_abs(),
        policy: Policy {
            max_running_jobs: arguments.max_jobs.into(),
            retention: arguments.keep_jobs,
            single_run: false,
        },
        datasources: arguments.datasources.load()?,
    };
    tracing::info!("listening on {address}");
    Coordinator::new(config).serve(listener, shutdown).await?;
    Ok(signals::TERMINATED.into())
}

async fn open_store(arguments: &arguments::Coordinator) -> Result<Arc<dyn Store>> {
    if !arguments.etcd.is_empty() {
        let options = etcd_client::ConnectOptions::new();
        return Ok(Arc::new(EtcdStore::connect(&arguments.etcd, &arguments.etcd_prefix, options).await?));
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
        coordinators: arguments.cluster.connect()?,
        name: arguments.name.unwrap_or_else(|| format!("{}-{}", host(), std::process::id())),
        slots: arguments
            .slots
            .unwrap_or_else(|| 2 * std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)),
        files: FileAccess::Below(arguments.allowed_paths.iter().map(real).collect::<Result<_>>()?),
        holds_spares: true,
        dirty_folder: None,
    };
    drover_worker::run(config, drain).await?;
    Ok(signals::TERMINATED.into())
}
