//! `drover run`: a coordinator and a worker in this process, with their state in a local file.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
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
use drover_proto::{Job, SubmitJobRequest, VerifyMode};
use drover_worker::dirty_files;
use tokio_util::sync::CancellationToken;

use crate::arguments::Run;
use crate::client::Api;
use crate::{output, signals, watermark};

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
        None => open_store(&job.fingerprint(), request.resume)?,
    };
    let dirty_folder = state::folder("dirty")?;
    let coordinator = coordinator(store, options)?;
    let coordinators = Coordinators::local(coordinator.routes());
    let worker = drover_worker::Config {
        coordinators: coordinators.clone(),
        name: "local".to_owned(),
        slots: MOST_CHANNELS,
        files: FileAccess::Anywhere,
        holds_spares: false,
        dirty_folder: Some(dirty_folder.clone()),
    };
    let termination = signals::termination()?;
    let job = tokio::select! {
        job = see_through(Api::new(coordinators), request, &termination) => job?,
        Err(error) = coordinator.run(CancellationToken::new()) => return Err(error),
        Err(error) = drover_worker::run(worker, CancellationToken::new()) => return Err(error),
    };
    let dirty_rows = gather_dirty_rows(&dirty_folder, &job);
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

async fn see_through(api: Api, request: SubmitJobRequest, termination: &CancellationToken) -> Result<Job> {
    // What a killed run left open, such as a prepared transaction, is settled before anything new starts.
    for earlier in api.jobs(usize::MAX).await?.into_iter().filter(|job| !job.state().has_ended()) {
        api.follow(&earlier.job_id, |_| {}).await?;
    }
    let id = api.submit(request).await?;
    api.wait(&id, Some(termination)).await
}

/// Runs of one job share a file. One that starts while another is under way takes the next that is free.
fn open_store(fingerprint: &str, resume: bool) -> Result<LocalStore> {
    let folder = state::folder("runs")?;
    remove_expired(&folder);
    for lane in 0.. {
        match LocalStore::open(&folder.join(format!("{fingerprint}-{lane}.redb")))? {
            Some(store) => return Ok(store),
            None if resume => break,
            None => {}
        }
    }
    Err(Error::user("this job is still running in another process, so it cannot be resumed"))
}

/// A job with a date among its variables is a new job every day, and their files must not pile up.
fn remove_expired(folder: &Path) {
    let retention = Policy::default().retention.unsigned_abs();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let age = entry.metadata().and_then(|metadata| metadata.modified()).ok().and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age > retention)
            && let Ok(Some(_unused)) = LocalStore::open(&entry.path())
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// Joins the splits' files into one. They stay until the job succeeds, since a resumed job adds to them.
fn gather_dirty_rows(folder: &Path, job: &Job) -> io::Result<Option<PathBuf>> {
    let (parts, whole) = (folder.join(&job.job_id), folder.join(format!("{}.jsonl", job.job_id)));
    if parts.exists() {
        let mut file = BufWriter::new(File::create(&whole)?);
        concatenate(&parts, &mut file)?;
        file.into_inner()?.sync_all()?;
        if job.state() == drover_proto::JobState::Succeeded {
            fs::remove_dir_all(parts)?;
        }
    }
    Ok(whole.metadata().is_ok_and(|metadata| metadata.len() > 0).then_some(whole))
}

fn concatenate(parts: &Path, output: &mut impl Write) -> io::Result<()> {
    dirty_files::of_job(parts)?.values().try_for_each(|part| io::copy(&mut File::open(part)?, output).map(drop))
}

/// False if no job of this id left dirty rows on this machine.
pub fn print_dirty_rows(id: &str) -> Result<bool> {
    let Ok(folder) = state::folder("dirty") else { return Ok(false) };
    if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
        return Ok(false);
    }
    let (parts, whole) = (folder.join(id), folder.join(format!("{id}.jsonl")));
    let printed = match File::open(whole) {
        _ if parts.exists() => concatenate(&parts, &mut io::stdout()),
        Ok(mut whole) => io::copy(&mut whole, &mut io::stdout()).map(drop),
        Err(_) => return Ok(false),
    };
    output::written(printed).map(|()| true)
}
