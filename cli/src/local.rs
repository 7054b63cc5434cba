//! `drover run`: a coordinator and a worker in this process, with their state in a local file.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use drover_common::client::Coordinators;
use drover_common::job::{Datasources, ParseOptions};
use drover_common::seal::SealingKey;
use drover_common::{Error, Result, state};
use drover_connectors::FileAccess;
use drover_coordinator::Coordinator;
use drover_coordinator::scheduler::Policy;
use drover_coordinator::store::LocalStore;
use drover_proto::{SubmitJobRequest, VerifyMode};
use tokio_util::sync::CancellationToken;

use crate::arguments::Run;
use crate::client::Api;
use crate::run_files::{self, Mark};
use crate::{local_dirty_rows, output, signals, watermark};

/// No lease may run out because the machine slept.
const LEASE_TTL: Duration = Duration::from_secs(365 * 24 * 3600);
const MOST_CHANNELS: u32 = 1024;

pub async fn run(arguments: Run) -> Result<ExitCode> {
    let mut request = arguments.file.request(arguments.file.text()?, &arguments.resuming);
    if arguments.verify {
        request.set_verify(VerifyMode::AfterCopying);
    }
    run_request(request, arguments.datasources.load()?, arguments.json).await
}

pub async fn run_request(request: SubmitJobRequest, datasources: Datasources, json: bool) -> Result<ExitCode> {
    let options = ParseOptions { variables: request.params.clone(), datasources };
    let job = drover_common::Job::parse(&request.job_text, &options)?.job;
    let store = match watermark::name_of(&job)?.filter(|_| request.verify() != VerifyMode::Only) {
        Some(name) => watermark::open_store(&name)?,
        None => run_files::open(&job.fingerprint(), request.resume)?,
    };
    for (mark, store) in Mark::of_killed_runs(&job.writer.name)? {
        if let Err(error) = with_engine(store, ParseOptions::default(), settle).await {
            eprintln!("warning: an earlier run that was killed cannot be settled: {error}");
        }
        mark.clear();
    }
    let mark = Mark::set(&job.writer.name, &store)?;
    let termination = signals::termination()?;
    let job = with_engine(store, options, async |api| {
        settle(api).await?;
        let id = api.submit(request).await?;
        api.wait(&id, Some(&termination)).await
    });
    let job = job.await;
    mark.clear();
    let (job, dirty_folder) = (job?, state::folder("dirty")?);
    let dirty_rows = local_dirty_rows::gather(&dirty_folder, &job);
    let status = output::conclude(&job, json, termination.is_cancelled());
    if let Some(path) = dirty_rows.map_err(|error| Error::system(format!("{}: {error}", dirty_folder.display())))? {
        let differs = job.verification.is_some_and(|found| found.differences() > 0);
        eprintln!("The {} are in {}", if differs { "differences" } else { "dirty rows" }, path.display());
    }
    status
}

pub fn coordinator(store: LocalStore, options: ParseOptions) -> Result<Coordinator> {
    Ok(Coordinator::new(drover_coordinator::Config {
        store: Arc::new(store),
        key: SealingKey::kept_in(&state::folder("")?)?,
        address: String::new(),
        lease_ttl: LEASE_TTL,
        policy: Policy { single_run: true, ..Policy::default() },
        datasources: options.datasources,
        tokens: Default::default(),
        tls: Default::default(),
    }))
}

/// Runs a coordinator on `store`, and a worker, for as long as `act` takes.
async fn with_engine<T>(
    store: LocalStore,
    options: ParseOptions,
    act: impl AsyncFnOnce(&Api) -> Result<T>,
) -> Result<T> {
    let coordinator = coordinator(store, options)?;
    let coordinators = Coordinators::local(coordinator.routes());
    let worker = drover_worker::Config {
        coordinators: coordinators.clone(),
        name: "local".to_owned(),
        slots: MOST_CHANNELS,
        files: FileAccess::Anywhere,
        holds_spares: false,
        dirty_folder: Some(state::folder("dirty")?),
    };
    let api = Api::new(coordinators);
    tokio::select! {
        result = act(&api) => result,
        Err(error) = coordinator.run(CancellationToken::new()) => Err(error),
        Err(error) = drover_worker::run(worker, CancellationToken::new()) => Err(error),
    }
}

/// Waits until what a killed run left open, such as a prepared transaction, is settled.
async fn settle(api: &Api) -> Result<()> {
    for earlier in api.jobs(usize::MAX).await?.into_iter().filter(|job| !job.state().has_ended()) {
        api.follow(&earlier.job_id, |_| {}).await?;
    }
    Ok(())
}
