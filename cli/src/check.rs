//! `drover check`: all that a run does before it changes anything, and the plan it would make.

use std::process::ExitCode;

use drover_common::work::Stage;
use drover_common::{Error, Job, Result};
use drover_connectors::convert::{source_type, type_name};
use drover_connectors::route::Checked;
use drover_connectors::{FileAccess, Moment, Route};
use indicatif::HumanCount;

use crate::arguments::Check;
use crate::output::{print, table};

const MOST_LISTED: usize = 20;

pub async fn check(arguments: Check) -> Result<ExitCode> {
    let (job, route) = read(&arguments)?;
    if arguments.offline {
        print(format!("The job is valid: {} to {}. No server was asked.", job.reader.name, job.writer.name))?;
        return Ok(ExitCode::SUCCESS);
    }
    let checked = route.check(Moment::BeforePreparing).await?;
    let plan = route.plan(&checked).await?;
    print(format!(
        "The job is valid: {} to {}, on at most {} channels.\n",
        job.reader.name, job.writer.name, checked.channels
    ))?;
    print_columns(&checked)?;

    print_steps("Before the copy", &checked.target.before)?;
    let rows = plan.splits.iter().fold(0_u64, |rows, split| rows.saturating_add(split.estimated_rows));
    let estimate = if rows > 0 { format!(", of about {} rows in all", HumanCount(rows)) } else { String::new() };
    print_list(
        &format!("Splits: {}{estimate}", plan.splits.len()),
        plan.splits.iter().map(|split| split.label.as_str()),
    )?;
    print_steps("After the copy", &checked.target.after)?;
    print_list("Notes", checked.target.notes.iter().chain(&plan.notes).map(String::as_str))?;
    Ok(ExitCode::SUCCESS)
}

/// Prints the warnings. A mistake in the settings does not hide one in a plugin.
fn read(arguments: &Check) -> Result<(Job, Route)> {
    let options = arguments.file.options(&arguments.datasources)?;
    let (job, warnings) = Job::parse_as_far_as_possible(&arguments.file.text()?, &options);
    let route = job.as_ref().map(|job| Route::new(job, FileAccess::Anywhere)).transpose();
    let route_warnings = route.iter().flatten().flat_map(|route| &route.warnings);
    warnings.iter().flatten().chain(route_warnings).for_each(|warning| eprintln!("warning: {warning}"));
    Error::join(warnings.err().into_iter().chain(route.as_ref().err().cloned()))?;
    job.zip(route?).ok_or_else(|| Error::internal("a job failed without a message"))
}

fn print_columns(checked: &Checked) -> Result<()> {
    let Some(first) = checked.tables.first() else { return Ok(()) };
    let mut rows = vec![["SOURCE", "TYPE", "TARGET", "TYPE"].map(str::to_owned).to_vec()];
    for (index, field) in first.schema.fields().iter().enumerate() {
        let (name, kind) = checked.target.columns.get(index).cloned().unwrap_or_default();
        rows.push(vec![
            field.name().clone(),
            source_type(field).map_or_else(|| type_name(field.data_type()), str::to_owned),
            name,
            kind,
        ]);
    }
    table(&rows)
}

fn print_steps(title: &str, stages: &[Stage]) -> Result<()> {
    print_list(title, stages.iter().flat_map(|stage| &stage.tasks).map(|task| task.label()))
}

fn print_list<'a>(title: &str, items: impl Iterator<Item = &'a str>) -> Result<()> {
    let items: Vec<&str> = items.collect();
    if !items.is_empty() {
        print(format!("\n{title}"))?;
    }
    items.iter().take(MOST_LISTED).try_for_each(|item| print(format!("  {item}")))?;
    match items.len().saturating_sub(MOST_LISTED) {
        0 => Ok(()),
        more => print(format!("  and {more} more")),
    }
}
