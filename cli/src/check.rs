//! `drover check`: all that a run does before it changes anything, and the plan it would make.

use std::process::ExitCode;

use drover_common::job::{ParseOptions, sync};
use drover_common::{Error, Job, Result};
use drover_connector_api::FileAccess;
use drover_connectors::ALL;
use drover_engine::Route;
use drover_engine::inspection::inspect;
use drover_proto::{ColumnPair, Excerpt, Fit};
use indicatif::HumanCount;

use crate::arguments::Check;
use crate::output::{print, table};

pub async fn check(arguments: Check) -> Result<ExitCode> {
    let text = arguments.file.text()?;
    let mut options = arguments.file.options(&text, &arguments.datasources)?;
    let mut parts = sync::parts(&text, &options.variables);
    parts.retain(|part| !part.is_repeated());
    for part in &parts {
        options.variables.insert(sync::PART.to_owned(), part.name.to_owned());
        check_job(&text, &options, arguments.offline).await?;
    }
    if parts.is_empty() {
        check_job(&text, &options, arguments.offline).await?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn check_job(text: &str, options: &ParseOptions, is_offline: bool) -> Result<()> {
    let (job, route) = read(text, options)?;
    let ends = if job.sync.is_some() {
        "a sync file".to_owned()
    } else {
        format!("{} to {}", job.reader.name, job.writer.name)
    };
    if is_offline {
        return print(format!("The job is valid: {ends}. No server was asked."));
    }
    let report = inspect(&job, &route).await?;
    print(format!("The job is valid: {ends}, on at most {} channels.\n", report.channels))?;
    print_columns(&report.columns)?;

    print_list("Before the copy", report.before)?;
    let (rows, splits) = (report.estimated_rows, report.splits.as_ref().map_or(0, |splits| splits.total));
    let estimate = if rows > 0 { format!(", of about {} rows in all", HumanCount(rows)) } else { String::new() };
    print_list(&format!("Splits: {splits}{estimate}"), report.splits)?;
    print_list("After the copy", report.after)?;
    print_list("Notes", report.notes)
}

/// Prints the warnings. A mistake in the settings does not hide one in a plugin.
fn read(text: &str, options: &ParseOptions) -> Result<(Job, Route)> {
    let (job, warnings) = Job::parse_as_far_as_possible(text, options);
    let route = job.as_ref().map(|job| Route::new(job, ALL, FileAccess::Anywhere)).transpose();
    let route_warnings = route.iter().flatten().flat_map(|route| &route.warnings);
    warnings.iter().flatten().chain(route_warnings).for_each(|warning| eprintln!("warning: {warning}"));
    Error::join(warnings.err().into_iter().chain(route.as_ref().err().cloned()))?;
    job.zip(route?).ok_or_else(|| Error::internal("a job failed without a message"))
}

fn print_columns(pairs: &[ColumnPair]) -> Result<()> {
    if pairs.is_empty() {
        return Ok(());
    }
    let mut rows = vec![["SOURCE", "TYPE", "TARGET", "TYPE"].map(str::to_owned).to_vec()];
    for ColumnPair { source, source_type, target, target_type, .. } in pairs {
        rows.push([source, source_type, target, target_type].map(String::clone).to_vec());
    }
    table(&rows)?;
    let doubts = pairs.iter().filter_map(|pair| Some(format!("{}: {}", pair.target, doubt(pair.fit())?)));
    let first: Vec<String> = doubts.collect();
    print_list("Types that differ", Some(Excerpt { total: first.len() as u64, first }))
}

fn doubt(fit: Fit) -> Option<&'static str> {
    Some(match fit {
        Fit::Unspecified | Fit::Exact => return None,
        Fit::Narrower => "values that the target cannot hold become dirty rows",
        Fit::Shorter => "values that are too long become dirty rows",
        Fit::Parsed => "values that are not of the target's form become dirty rows",
        Fit::Rounded => "values are rounded to the target's scale",
        Fit::Inexact => "the target is floating-point, with too few digits for some values",
        Fit::Zoned => "values are converted through a time zone",
        Fit::Impossible => "no value can be converted",
    })
}

fn print_list(title: &str, list: Option<Excerpt>) -> Result<()> {
    let Excerpt { first, total } = list.unwrap_or_default();
    if total > 0 {
        print(format!("\n{title}"))?;
    }
    first.iter().try_for_each(|item| print(format!("  {item}")))?;
    match total - first.len() as u64 {
        0 => Ok(()),
        more => print(format!("  and {more} more")),
    }
}
