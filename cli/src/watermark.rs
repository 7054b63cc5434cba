//! `drover watermark`, and the state files of incremental jobs that run on this machine.
//!
//! Each watermark has a file of its own, which also holds its runs. The lock on it keeps two runs apart.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Subcommand};
use drover_common::client::Coordinators;
use drover_common::{Error, Job, Result, state};
use drover_connectors::incremental::is_name;
use drover_connectors::{FileAccess, Route};
use drover_coordinator::store::LocalStore;
use drover_proto::{ListWatermarksRequest, ResetWatermarkRequest, SetWatermarkRequest, Watermark};
use tokio_util::sync::CancellationToken;

use crate::arguments::{Client, DatasourceFile, JobFile, name_and_value};
use crate::client::Api;
use crate::{local, output};

const COORDINATOR_HELP: &str = "Any of a cluster's coordinators [default: the watermarks of `drover run` here]";
const EXTENSION: &str = "redb";

#[derive(Args)]
#[command(mut_args(|flag| flag.global(true)))]
#[command(mut_arg("coordinators", |flag| flag.default_value(None).help(COORDINATOR_HELP)))]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// A value for ${NAME} in the job
    #[arg(short, long = "param", value_name = "NAME=VALUE", value_parser = name_and_value)]
    params: Vec<(String, String)>,
    #[command(flatten)]
    datasources: DatasourceFile,
    #[command(flatten)]
    client: Client,
}

#[derive(Subcommand)]
enum Action {
    /// Show one watermark, or all
    Show {
        /// A job file, or a watermark's name
        job: Option<String>,
    },
    /// Make the next run copy the rows above a value
    Set {
        /// A job file, or a watermark's name
        job: String,
        /// A whole number, a date or a time
        #[arg(allow_negative_numbers = true)]
        value: String,
    },
    /// Make the next run start from the beginning
    Reset {
        /// A job file, or a watermark's name
        job: String,
    },
}

/// The name of a job's watermark, if it is incremental.
pub fn name_of(job: &Job) -> Result<Option<String>> {
    if !job.reader.parameter.contains_key("incremental") {
        return Ok(None);
    }
    Ok(Route::new(job, FileAccess::Anywhere)?.incremental.map(|incremental| incremental.claim().name.clone()))
}

fn state_file(name: &str) -> Result<PathBuf> {
    Ok(state::folder("watermarks")?.join(format!("{name}.{EXTENSION}")))
}

pub fn open_store(name: &str) -> Result<LocalStore> {
    let in_use = || Error::user(format!("another run with the watermark {name} is under way"));
    LocalStore::open(&state_file(name)?)?.ok_or_else(in_use)
}

pub async fn run(arguments: Arguments) -> Result<ExitCode> {
    let (Action::Show { job: Some(job) } | Action::Set { job, .. } | Action::Reset { job }) = &arguments.action else {
        return print(&all(&arguments).await?, arguments.client.json);
    };
    let name = resolve(job, &arguments)?;
    let unknown = || Error::user(format!("there is no watermark {name}"));
    let is_here = arguments.client.cluster.coordinators.is_empty();
    if is_here && !matches!(arguments.action, Action::Set { .. }) && !state_file(&name)?.exists() {
        return Err(unknown());
    }
    let watermarks = act_on(&name, &arguments).await?;
    if watermarks.is_empty() { Err(unknown()) } else { print(&watermarks, arguments.client.json) }
}

fn resolve(job: &str, arguments: &Arguments) -> Result<String> {
    let file = JobFile { path: job.into(), params: arguments.params.clone() };
    if is_name(job) && job != "-" && !file.path.is_file() && !job.ends_with(".json") {
        return Ok(job.to_owned());
    }
    name_of(&Job::parse(&file.text()?, &file.options(&arguments.datasources)?)?.job)?
        .ok_or_else(|| Error::user(format!("the reader of {job} has no key incremental")))
}

async fn all(arguments: &Arguments) -> Result<Vec<Watermark>> {
    if !arguments.client.cluster.coordinators.is_empty() {
        return act_on("", arguments).await;
    }
    let folder = state::folder("watermarks")?;
    let entries =
        std::fs::read_dir(&folder).map_err(|error| Error::system(format!("{}: {error}", folder.display())))?;
    let mut files: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    files.sort();
    let mut watermarks = Vec::new();
    for file in files.iter().filter(|file| file.extension().is_some_and(|extension| extension == EXTENSION)) {
        match act_on(&file.file_stem().unwrap_or_default().to_string_lossy(), arguments).await {
            Ok(found) => watermarks.extend(found),
            Err(error) => eprintln!("warning: {error}"),
        }
    }
    Ok(watermarks)
}

async fn act_on(name: &str, arguments: &Arguments) -> Result<Vec<Watermark>> {
    if !arguments.client.cluster.coordinators.is_empty() {
        return call(Api::of(&arguments.client)?, name, &arguments.action).await;
    }
    let coordinator = local::coordinator(open_store(name)?, Default::default())?;
    tokio::select! {
        answer = call(Api::new(Coordinators::local(coordinator.routes())), name, &arguments.action) => answer,
        Err(error) = coordinator.run(CancellationToken::new()) => Err(error),
    }
}

async fn call(api: Api, name: &str, action: &Action) -> Result<Vec<Watermark>> {
    let name = || name.to_owned();
    Ok(match action {
        Action::Show { .. } => {
            api.call(|to| async { to.jobs().list_watermarks(ListWatermarksRequest { name: name() }).await })
                .await?
                .watermarks
        }
        Action::Set { value, .. } => {
            let request = || SetWatermarkRequest { name: name(), value: value.clone() };
            vec![api.call(|to| async { to.jobs().set_watermark(request()).await }).await?]
        }
        Action::Reset { .. } => {
            vec![
                api.call(|to| async { to.jobs().reset_watermark(ResetWatermarkRequest { name: name() }).await })
                    .await?,
            ]
        }
    })
}

fn print(watermarks: &[Watermark], json: bool) -> Result<ExitCode> {
    for watermark in watermarks {
        if json {
            output::print_json(watermark)?;
            continue;
        }
        let shown = |value: &str| if value.is_empty() { "the beginning".to_owned() } else { value.to_owned() };
        if watermark.tables.is_empty() {
            output::print(format!("{}: at {}", watermark.name, shown(&watermark.value)))?;
        }
        for table in &watermark.tables {
            output::print(format!(
                "{}: {} of {} is at {}",
                watermark.name,
                table.column,
                table.table,
                shown(&table.value)
            ))?;
        }
        if !watermark.unfinished_job_id.is_empty() {
            output::print(format!("{}: run {} is unfinished", watermark.name, watermark.unfinished_job_id))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
