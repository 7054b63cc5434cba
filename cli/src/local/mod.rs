//! `drover run`: a coordinator and a worker in this process, with their state in a local file.

mod cluster;
pub mod dirty_rows;
mod ledger;
mod turn;
pub mod watermarks;

use std::process::ExitCode;

use drover_common::job::{Datasources, ParseOptions};
use drover_common::{Error, Job, Result, state};
use drover_connector_api::FileAccess;
use drover_connector_api::context::SingleRun;
use drover_connectors::ALL;
use drover_coordinator::store::LocalStore;
use drover_coordinator::{Locator, Prelocated};
use drover_engine::Route;
use drover_engine::migrate::is_migration;
use drover_proto::{SubmitJobRequest, VerifyMode};

use self::cluster::{LocalCluster, sealing_key};
use self::turn::{Applicant, Turn};
use crate::arguments::Run;
use crate::follow::each_job;
use crate::{output, signals};

pub async fn run(arguments: Run) -> Result<ExitCode> {
    let mut request = arguments.file.request(arguments.file.text()?, &arguments.resuming);
    if arguments.verify {
        request.set_verify(VerifyMode::AfterCopying);
    }
    let datasources = arguments.datasources.load()?;
    each_job(request, async |request, _| run_request(request, datasources.clone(), arguments.json).await).await
}

pub async fn run_request(request: SubmitJobRequest, datasources: Datasources, json: bool) -> Result<ExitCode> {
    let options = ParseOptions { variables: request.params.clone(), datasources };
    let mut job = Job::parse(&request.job_text, &options)?.job;
    job.settings.override_verify(request.verify());
    let termination = signals::termination()?;
    // A migration runs programs such as `pg_dump`, whose places on a server no idle connection may take.
    let _single_run = (!is_migration(&job)).then(SingleRun::begin);
    let Some(prepared) = termination.run_until_cancelled(prepare(&job, &request)).await else {
        eprintln!("The job was cancelled before it began");
        return Ok(signals::TERMINATED.into());
    };
    let (Turn { store, elsewhere, .. }, prelocated, _scratch) = prepared?;
    let cluster = LocalCluster::new(store, options.datasources)?;
    let run = cluster.run(async |coordinator, api| {
        coordinator.know_of(elsewhere).await?;
        let submitted = coordinator.submit_prelocated(request, prelocated).await?;
        output::warn(&submitted.warnings);
        Ok((api.wait(&submitted.job_id, Some(&termination)).await?, submitted.had_succeeded))
    });
    let (job, had_succeeded) = run.await?;
    if had_succeeded {
        return output::conclude_without_work(&job, json);
    }
    let dirty_folder = state::folder("dirty")?;
    let dirty_rows = dirty_rows::gather(&dirty_folder, &job);
    let status = output::conclude(&job, json, termination.is_cancelled());
    if let Some(path) = dirty_rows.map_err(|error| Error::system(format!("{}: {error}", dirty_folder.display())))? {
        let differs = job.verification.is_some_and(|found| found.differences() > 0);
        eprintln!("The {} are in {}", if differs { "differences" } else { "dirty rows" }, path.display());
    }
    status
}

/// A job whose servers cannot be asked fails like any other, with a report, but in a state file that is thrown away.
async fn prepare(job: &Job, request: &SubmitJobRequest) -> Result<(Turn, Prelocated, Option<tempfile::TempDir>)> {
    let (files, key) = (FileAccess::Anywhere, sealing_key()?);
    let route = Route::new(job, ALL, files.clone())?;
    let footprint = route.locate().await.cloned();
    let Ok(located) = &footprint else {
        let scratch = tempfile::tempdir_in(state::folder("")?).map_err(Error::system)?;
        let store =
            LocalStore::open(&scratch.path().join("state"))?.ok_or_else(|| Error::internal("a new file in use"))?;
        let turn = Turn { store, elsewhere: Default::default(), has_waited: false };
        return Ok((turn, Prelocated { footprint, route: None }, Some(scratch)));
    };
    let locator = Locator { connectors: ALL, job, key: &key, files: &files, is_resuming: request.resume };
    let turn =
        Applicant { locator, footprint: located, name: &request.name, visited: Default::default() }.take_turn().await?;
    // After a wait, its connections may have been closed.
    let route = Some(route).filter(|_| !turn.has_waited);
    Ok((turn, Prelocated { footprint, route }, None))
}
