//! `drover schedule`: jobs that the coordinator submits by itself.

use std::process::ExitCode;

use clap::{Args, Subcommand};
use drover_common::Result;
use drover_proto::{AddScheduleRequest, ListSchedulesRequest, RunScheduleRequest, Schedule, ScheduleName};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::arguments::{Client, JobFile, at_least_a_second};
use crate::client::{Api, new_request_id};
use crate::output::{self, Row};

#[derive(Subcommand)]
pub enum Command {
    /// Run a job at the times of a cron expression
    Add(Box<Add>),
    /// List the schedules, with their next and last runs
    List(Client),
    /// Start no more runs; those that were asked for and have not begun are dropped
    Pause(Named),
    /// Go on with the next time; those that passed meanwhile are not run
    Resume(Named),
    /// Ask for a run now, or for those of past days
    Run(Run),
    /// Remove a schedule; its jobs stay in the history
    Remove(Named),
}

#[derive(Args)]
pub struct Named {
    /// The schedule's name
    name: String,
    #[command(flatten)]
    client: Client,
}

#[derive(Args)]
pub struct Add {
    #[command(flatten)]
    schedule: Named,
    #[command(flatten)]
    file: JobFile,
    /// Minute, hour, day, month and weekday, such as "30 2 * * *"
    #[arg(long, value_name = "EXPR")]
    cron: String,
    /// The zone of the times and of the job's dates, such as Asia/Shanghai [default: this machine's]
    #[arg(long)]
    zone: Option<String>,
    /// Leave out a time at which the job could not start, instead of running it late
    #[arg(long)]
    skip_missed: bool,
    /// Wait for this schedule's run to succeed
    #[arg(long, value_name = "NAME")]
    after: Vec<String>,
    /// Alert if a run has not ended so long after its time
    #[arg(long, value_name = "SPAN", value_parser = at_least_a_second)]
    late_after: Option<SignedDuration>,
    /// Compare each copy with the source
    #[arg(long)]
    verify: bool,
    /// Start no run until it is resumed
    #[arg(long)]
    paused: bool,
    /// Change the schedule of this name, if there is one
    #[arg(long)]
    replace: bool,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    schedule: Named,
    /// The first day whose times are to be run, such as 2027-01-31; its ${bizdate} is the day before
    #[arg(long, value_name = "DAY")]
    from: Option<String>,
    /// The last such day [default: the first]
    #[arg(long, value_name = "DAY", requires = "from")]
    to: Option<String>,
    /// List the runs with their dates, and start none
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(command: Command) -> Result<ExitCode> {
    let named = |Named { name, client }: &Named| Api::of(client).map(|api| (api, ScheduleName { name: name.clone() }));
    let (schedules, client) = match command {
        Command::Add(arguments) => (vec![add(&arguments).await?], arguments.schedule.client),
        Command::List(client) => {
            let api = Api::of(&client)?;
            let listing = api.call(|to| async { to.schedules().list_schedules(ListSchedulesRequest {}).await }).await?;
            (listing.schedules, client)
        }
        Command::Pause(schedule) => {
            let (api, name) = named(&schedule)?;
            (vec![api.call(|to| async { to.schedules().pause_schedule(name.clone()).await }).await?], schedule.client)
        }
        Command::Resume(schedule) => {
            let (api, name) = named(&schedule)?;
            (vec![api.call(|to| async { to.schedules().resume_schedule(name.clone()).await }).await?], schedule.client)
        }
        Command::Remove(schedule) => {
            let (api, name) = named(&schedule)?;
            api.call(|to| async { to.schedules().remove_schedule(name.clone()).await }).await?;
            eprintln!("Removed the schedule {}", name.name);
            return Ok(ExitCode::SUCCESS);
        }
        Command::Run(arguments) => return ask_for_runs(arguments).await.map(|()| ExitCode::SUCCESS),
    };
    output::list(&schedules, client.json, schedule_row)?;
    Ok(ExitCode::SUCCESS)
}

async fn add(arguments: &Add) -> Result<Schedule> {
    let own_zone = || TimeZone::system().iana_name().unwrap_or("UTC").to_owned();
    let job_text = arguments.file.text()?;
    let request = AddScheduleRequest {
        name: arguments.schedule.name.clone(),
        cron: arguments.cron.clone(),
        zone: arguments.zone.clone().unwrap_or_else(own_zone),
        params: arguments.file.variables(&job_text),
        job_text,
        verify: arguments.verify,
        skip_missed: arguments.skip_missed,
        after: arguments.after.clone(),
        late_after_seconds: arguments.late_after.map_or(0, |span| span.as_secs().try_into().unwrap_or(u32::MAX)),
        paused: arguments.paused,
        replace: arguments.replace,
    };
    let api = Api::of(&arguments.schedule.client)?;
    let schedule = api.call(|to| async { to.schedules().add_schedule(request.clone()).await }).await?;
    output::warn(&schedule.warnings);
    Ok(schedule)
}

async fn ask_for_runs(Run { schedule: Named { name, client }, from, to, dry_run }: Run) -> Result<()> {
    let (from, to) = (from.unwrap_or_default(), to.unwrap_or_default());
    let request = RunScheduleRequest { name, from, to, request_id: new_request_id(), dry_run, describe: false };
    let runs = Api::of(&client)?.call(|to| async { to.schedules().run_schedule(request.clone()).await }).await?.runs;
    output::list(&runs, client.json, |run| {
        let dates: Vec<String> = run.dates.iter().map(|(date, value)| format!("{date}={value}")).collect();
        vec![("TIME", run.time.clone()), ("DATES", dates.join(" "))]
    })?;
    if !dry_run {
        eprintln!("They start one after another. To see them: drover jobs --schedule {}", request.name);
    }
    Ok(())
}

fn schedule_row(schedule: &Schedule) -> Row {
    let shown = |seconds: Option<i64>| {
        let time = seconds.and_then(|seconds| Timestamp::from_second(seconds).ok()?.in_tz(&schedule.zone).ok());
        time.map_or("-".to_owned(), |time| time.strftime("%Y-%m-%d %H:%M:%S").to_string())
    };
    let last = schedule.runs.first().map(|run| format!("{:?} {}", run.state(), run.job_id).to_lowercase());
    let mut remarks = Vec::new();
    remarks.extend(schedule.is_late.then(|| "late".to_owned()));
    remarks.extend((!schedule.waiting_for.is_empty()).then(|| format!("waits for {}", schedule.waiting_for)));
    remarks.extend((schedule.queued > 0).then(|| format!("{} more runs asked for", schedule.queued)));
    vec![
        ("NAME", schedule.name.clone()),
        ("CRON", schedule.cron.clone()),
        ("ZONE", schedule.zone.clone()),
        ("NEXT", if schedule.paused { "paused".to_owned() } else { shown(schedule.next_at.map(|time| time.seconds)) }),
        ("LAST SUCCESS", shown(schedule.last_success_at.map(|time| time.seconds))),
        ("LAST RUN", last.unwrap_or("-".to_owned())),
        ("", remarks.join("; ")),
    ]
}
