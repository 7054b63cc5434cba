//! `drover check`: all that a run does before it changes anything, and the plan it would make.

use std::process::ExitCode;

use drover_common::Result;
use drover_common::job::Parsed;
use drover_common::work::Stage;
use drover_connectors::route::Checked;
use drover_connectors::{FileAccess, Moment, Route};
use indicatif::HumanCount;

use crate::arguments::Check;
use crate::output::{print, table};

const MOST_LISTED: usize = 20;

pub async fn check(arguments: Check) -> Result<ExitCode> {
    let Parsed { job, warnings } = arguments.file.parse(&arguments.file.text()?)?;
    warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    let route = Route::new(&job, FileAccess::Anywhere)?;
    route.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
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

fn print_columns(checked: &Checked) -> Result<()> {
    let Some(first) = checked.tables.first() else { return Ok(()) };
    let mut rows = vec![["SOURCE", "TYPE", "TARGET", "TYPE"].map(str::to_owned).to_vec()];
    for (index, field) in first.schema.fields().iter().enumerate() {
        let (name, kind) = checked.target.columns.get(index).cloned().unwrap_or_default();
        rows.push(vec![field.name().clone(), field.data_type().to_string(), name, kind]);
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
