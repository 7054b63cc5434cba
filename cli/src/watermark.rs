//! `drover watermark`, on a cluster or on the state files of this machine.

use std::process::ExitCode;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Subcommand};
use drover_common::{Error, Result};
use drover_engine::incremental::is_name;
use drover_proto::{JobText, ListWatermarksRequest, ResetWatermarkRequest, SetWatermarkRequest, Watermark};

use crate::arguments::{Client, DatasourceFile, JobFile, name_and_value};
use crate::client::Api;
use crate::local::watermarks::{self as local, Intent};
use crate::output;

const COORDINATOR_HELP: &str = "Any of a cluster's coordinators [default: the watermarks of `drover run` here]";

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
        /// Move only this table, named as `show` prints it [default: all]
        #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
        table: Option<String>,
    },
    /// Make the next run start from the beginning
    Reset {
        /// A job file, or a watermark's name
        job: String,
        /// Move only this table, named as `show` prints it [default: all]
        #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
        table: Option<String>,
    },
}

pub async fn run(arguments: Arguments) -> Result<ExitCode> {
    let (Action::Show { job: Some(given) } | Action::Set { job: given, .. } | Action::Reset { job: given, .. }) =
        &arguments.action
    else {
        return print(&all(&arguments).await?, arguments.client.json);
    };
    let file = JobFile { path: given.into(), params: arguments.params.clone() };
    let is_file = file.path.is_file() || [".json", ".yaml", ".yml"].iter().any(|extension| given.ends_with(extension));
    let (mut name, job) = match is_name(given) && given != "-" && !is_file {
        true => (given.clone(), None),
        false => {
            let text = file.text()?;
            (String::new(), Some(JobText { params: file.variables(&text), text, verify: false }))
        }
    };
    if let Some(job) = job.as_ref().filter(|_| arguments.is_here()) {
        name = local::name_of(job, &arguments.datasources.load()?).await?;
    }
    match &act_on(&name, job.as_ref(), &arguments).await?[..] {
        [] if job.is_some() => Err(Error::user(format!("there is no watermark of {given}"))),
        [] => Err(Error::user(format!("there is no watermark {name}"))),
        watermarks => print(watermarks, arguments.client.json),
    }
}

impl Arguments {
    fn is_here(&self) -> bool {
        self.client.cluster.coordinators.is_empty()
    }
}

async fn all(arguments: &Arguments) -> Result<Vec<Watermark>> {
    if !arguments.is_here() {
        return act_on("", None, arguments).await;
    }
    let mut watermarks = Vec::new();
    for name in local::names().await? {
        match act_on(&name, None, arguments).await {
            Ok(found) => watermarks.extend(found),
            Err(error) => eprintln!("warning: {error}"),
        }
    }
    Ok(watermarks)
}

async fn act_on(name: &str, job: Option<&JobText>, arguments: &Arguments) -> Result<Vec<Watermark>> {
    let action = &arguments.action;
    if !arguments.is_here() {
        return call(&Api::of(&arguments.client)?, name, job, action).await;
    }
    let intent = match action {
        Action::Show { .. } => Intent::Show,
        Action::Set { table: Some(_), .. } | Action::Reset { table: Some(_), .. } => Intent::MoveTable,
        Action::Set { .. } => Intent::Set,
        Action::Reset { .. } => Intent::Reset,
    };
    // The name is known by now. The job only tells a new watermark what it tracks.
    let job = job.filter(|_| intent == Intent::Set);
    let answer =
        local::with_file(name, intent, arguments.datasources.load()?, async |api| call(api, name, job, action).await);
    Ok(answer.await?.unwrap_or_else(|| vec![Watermark { name: name.to_owned(), ..Watermark::default() }]))
}

async fn call(api: &Api, name: &str, job: Option<&JobText>, action: &Action) -> Result<Vec<Watermark>> {
    let (name, job) = (|| name.to_owned(), || job.cloned());
    Ok(match action {
        Action::Show { .. } => {
            let request = || ListWatermarksRequest { name: name(), job: job() };
            api.call(|to| async { to.jobs().list_watermarks(request()).await }).await?.watermarks
        }
        Action::Set { value, table, .. } => {
            let table = || table.clone().unwrap_or_default();
            let request = || SetWatermarkRequest { name: name(), job: job(), value: value.clone(), table: table() };
            vec![api.call(|to| async { to.jobs().set_watermark(request()).await }).await?]
        }
        Action::Reset { table, .. } => {
            let request =
                || ResetWatermarkRequest { name: name(), job: job(), table: table.clone().unwrap_or_default() };
            vec![api.call(|to| async { to.jobs().reset_watermark(request()).await }).await?]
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
