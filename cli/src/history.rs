//! `drover jobs` and `drover rerun`: a cluster's past jobs.

use std::process::ExitCode;

use clap::{Args, ValueEnum};
use drover_common::Result;
use drover_proto::{GetJobTextRequest, JobState, ListJobsRequest, RerunJobRequest};
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::arguments::{Client, JobOnCluster};
use crate::client::{Api, new_request_id};
use crate::{output, signals};

#[derive(Args)]
pub struct Jobs {
    #[command(flatten)]
    client: Client,
    /// The most jobs to list
    #[arg(long, default_value_t = 50)]
    limit: usize,
    /// Only those whose name holds this
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,
    /// Only those that read or write a table or folder whose name holds this
    #[arg(long, value_name = "TEXT")]
    table: Option<String>,
    /// Only the runs of this schedule
    #[arg(long, value_name = "NAME")]
    schedule: Option<String>,
    #[arg(long)]
    state: Option<State>,
    /// Only those submitted from then on: a day, a time, or a span such as 12h
    #[arg(long, value_name = "TIME", value_parser = |text: &str| moment(text, 0))]
    since: Option<Timestamp>,
    /// Only those submitted up to then; a day counts whole
    #[arg(long, value_name = "TIME", value_parser = |text: &str| moment(text, 1))]
    until: Option<Timestamp>,
}

#[derive(Clone, Copy, ValueEnum)]
enum State {
    Queued,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

#[derive(Args)]
pub struct Rerun {
    #[command(flatten)]
    job: JobOnCluster,
    /// Follow the new job to its end, and cancel it on SIGTERM or Ctrl-C
    #[arg(long)]
    wait: bool,
    /// Start nothing, and print the job's text without its passwords
    #[arg(long, conflicts_with = "wait")]
    print_job: bool,
}

/// Without an offset, it is on this machine's clock. A bare day stands for the start of the one `days_later`.
fn moment(text: &str, days_later: i64) -> Result<Timestamp, &'static str> {
    let local = |time: DateTime| time.to_zoned_datetime(TimeZone::system()).map(|time| time.timestamp());
    let day = || local(text.parse::<Date>()?.checked_add(jiff::Span::new().days(days_later))?.into());
    let time = text.parse().or_else(|_| if text.contains(':') { local(text.parse()?) } else { day() });
    let time = time.or_else(|_| Timestamp::now().checked_sub(text.parse::<SignedDuration>()?));
    time.map_err(|_| "give a day such as 2027-01-31, a time such as '2027-01-31 08:00', or a span such as 12h")
}

pub async fn jobs(arguments: Jobs) -> Result<ExitCode> {
    let state = match arguments.state {
        None => JobState::Unspecified,
        Some(State::Queued) => JobState::Queued,
        Some(State::Running) => JobState::Running,
        Some(State::Succeeded) => JobState::Succeeded,
        Some(State::Failed) => JobState::Failed,
        Some(State::Cancelled) => JobState::Cancelled,
    };
    let [since, until] =
        [arguments.since, arguments.until].map(|time| time.map(|time| time.to_string()).unwrap_or_default());
    let request = ListJobsRequest {
        name: arguments.name.unwrap_or_default(),
        table: arguments.table.unwrap_or_default(),
        schedule: arguments.schedule.unwrap_or_default(),
        state: state.into(),
        since,
        until,
        ..ListJobsRequest::default()
    };
    let jobs = Api::of(&arguments.client)?.search(request, arguments.limit).await?;
    output::list(&jobs, arguments.client.json, output::job_row)?;
    Ok(ExitCode::SUCCESS)
}

pub async fn rerun(Rerun { job: JobOnCluster { id, client }, wait, print_job }: Rerun) -> Result<ExitCode> {
    let api = Api::of(&client)?;
    if print_job {
        let request = GetJobTextRequest { job_id: id, ..GetJobTextRequest::default() };
        let job = api.call(|to| async { to.jobs().get_job_text(request.clone()).await }).await?;
        if client.json { output::print_json(&job) } else { output::print(job.text) }?;
        return Ok(ExitCode::SUCCESS);
    }
    let request = RerunJobRequest { job_id: id, request_id: new_request_id() };
    let termination = signals::termination()?;
    let submitted = api.call(|to| async { to.jobs().rerun_job(request.clone()).await }).await?;
    output::warn(&submitted.warnings);
    match wait {
        true => api.wait_for_submitted(&submitted.job_id, &termination, client.json).await,
        false => api.print_submitted(&submitted.job_id, client.json).await,
    }
}
