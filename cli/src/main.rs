//! The `drover` binary: arguments and terminal output.

/// The standard one panics if nobody reads any more, which would cut a job, or its cancel, short.
macro_rules! eprintln {
    ($($argument:tt)*) => {{
        let _ = std::io::Write::write_fmt(&mut std::io::stderr(), format_args!("{}\n", format_args!($($argument)*)));
    }};
}

mod arguments;
mod check;
mod client;
mod commands;
mod copy;
mod differences;
mod follow;
mod history;
mod job_file;
mod leftovers;
mod local;
mod migrate;
mod output;
mod passwords;
mod place;
mod progress;
mod redaction;
mod schedule;
mod security;
mod servers;
mod signals;
mod verify;
mod watermark;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use drover_common::{Result, telemetry};

use crate::commands::{Arguments, Command};

fn main() -> ExitCode {
    let command = Arguments::try_parse().unwrap_or_else(|error| redaction::without_values(error).exit()).command;
    let (service, log_level) = match command {
        Command::Coordinator(_) => ("drover-coordinator", "info"),
        Command::Worker(_) => ("drover-worker", "info"),
        _ => ("drover", "warn"),
    };
    drover_worker::raise_descriptor_limit();
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    // As much as a slot has. Unoptimised, checking a job takes most of the usual 2 MiB.
    runtime.thread_stack_size(8 << 20);
    if !matches!(command, Command::Coordinator(_)) {
        // Rows move on threads of their own.
        runtime.worker_threads(2);
    }
    let runtime = runtime.enable_all().build().expect("the system can start threads");
    let result = runtime.block_on(async {
        let _exporting = telemetry::init(service, log_level)?;
        dispatch(command).await
    });
    // A connector's call may still be blocked on a dead server.
    runtime.shutdown_background();
    result.unwrap_or_else(|error| {
        eprintln!("error: {}", redaction::without_logins(&error.to_string()).replace('\n', "\n       "));
        ExitCode::FAILURE
    })
}

async fn dispatch(command: Command) -> Result<ExitCode> {
    match command {
        Command::Run(arguments) => local::run(arguments).await,
        Command::Check(arguments) => check::check(arguments).await,
        Command::Copy(arguments) => copy::copy(*arguments).await,
        Command::Migrate(arguments) => migrate::migrate(arguments).await,
        Command::Verify(arguments) => verify::verify(arguments).await,
        Command::Coordinator(arguments) => servers::coordinator(*arguments).await,
        Command::Worker(arguments) => servers::worker(arguments).await,
        Command::Submit(arguments) => client::submit(arguments).await,
        Command::Jobs(arguments) => history::jobs(arguments).await,
        Command::Rerun(arguments) => history::rerun(arguments).await,
        Command::Schedule(command) => schedule::run(command).await,
        Command::Workers(client) => client::workers(client).await,
        Command::Status { job, splits } => client::status(job, splits).await,
        Command::Watch(job) => client::watch(job).await,
        Command::Cancel(job) => client::cancel(job).await,
        Command::Resume { job, wait, assume } => client::resume(job, wait, assume).await,
        Command::Dirty(job) if local::dirty_rows::print(&job.id).await? => Ok(ExitCode::SUCCESS),
        Command::Dirty(job) => client::dirty(job).await,
        Command::Schema => {
            output::print(format!("{:#}", drover_engine::job_schema::job_schema(drover_connectors::ALL)))
                .map(|()| ExitCode::SUCCESS)
        }
        Command::Watermark(arguments) => watermark::run(arguments).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "drover", &mut script);
            output::print(String::from_utf8_lossy(&script).trim_end()).map(|()| ExitCode::SUCCESS)
        }
    }
}
