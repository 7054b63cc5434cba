//! Reports and tables.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::SystemTime;

use drover_common::{Error, Result};
use drover_proto::{Counts, Job, JobState, Split, TableCounts, Worker};
use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;

use crate::signals;

pub fn print(line: impl Display) -> Result<()> {
    written(writeln!(io::stdout(), "{line}"))
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(serde_json::to_string(value).map_err(Error::internal)?)
}

/// A reader that has seen enough, such as `head`, is no error.
pub fn written(result: io::Result<()>) -> Result<()> {
    match result {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error::system(format!("cannot print: {error}"))),
        _ => Ok(()),
    }
}

/// Reports the end of a job, and gives the exit status for it.
pub fn conclude(job: &Job, json: bool, was_signalled: bool) -> Result<ExitCode> {
    eprintln!("{}", summary(job));
    crate::leftovers::save(job)?;
    if json {
        print_json(job)?;
    }
    Ok(match job.state() {
        JobState::Succeeded => ExitCode::SUCCESS,
        _ if was_signalled => signals::TERMINATED.into(),
        _ => ExitCode::FAILURE,
    })
}

/// For a job that was to be resumed, but had succeeded already.
pub fn conclude_without_work(job: &Job, json: bool) -> Result<ExitCode> {
    let ended = job.ended_at.map(|time| format!(" at {time}")).unwrap_or_default();
    eprintln!(
        "Nothing was done: job {} had already succeeded{ended}. To copy again, run it without resuming",
        job.job_id
    );
    if json {
        let nothing = Job {
            counts: Some(Default::default()),
            splits: Some(Default::default()),
            verification: None,
            ..job.clone()
        };
        print_json(&Job { notes: vec!["nothing was done: the job had already succeeded".to_owned()], ..nothing })?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
}

pub fn show(job: &Job, json: bool) -> Result<()> {
    if json { print_json(job) } else { print(summary(job)) }
}

fn summary(job: &Job) -> String {
    let (counts, splits) = (job.counts.clone().unwrap_or_default(), job.splits.unwrap_or_default());
    let seconds = seconds(job);
    let mut lines = vec![match job.state() {
        JobState::Queued => format!("Job {} is queued", job.job_id),
        JobState::Running | JobState::Stopping => {
            format!("Job {} is {}, at {}, after {seconds:.1} s", job.job_id, state(job), job.stage)
        }
        _ => format!("Job {} {} after {seconds:.2} s", job.job_id, state(job)),
    }];
    let mut add = |label: &str, text: &str| lines.push(format!("  {label:<8} {}", text.replace('\n', "\n           ")));
    if splits.total > 0 {
        // Of a split that did not finish, only the dirty rows are counted. So nothing tells how many were read.
        let is_cut_short = job.state().has_ended() && splits.done < splits.total;
        let read = if is_cut_short { String::new() } else { format!("{} read, ", HumanCount(counts.rows_read)) };
        let by = if is_cut_short { " by the splits that finished" } else { "" };
        let mut rows = format!("{read}{} written{by}", HumanCount(counts.rows_written));
        let others = [("dirty", &counts.rows_dirty), ("filtered", &counts.rows_filtered)];
        let tallies = counts.tallies.iter().map(|(name, count)| (name.as_str(), count));
        for (name, count) in others.into_iter().chain(tallies).filter(|(_, count)| **count > 0) {
            rows += &format!(", {} {name}", HumanCount(*count));
        }
        if job.following.is_some() {
            rows += ", in the first copy";
        }
        add("rows", &rows);
        let per_second = |amount: u64| (amount as f64 / seconds.max(0.001)) as u64;
        // A follower's time is not that of its copy.
        if job.following.is_none() && !is_cut_short {
            let (rows, bytes) = (HumanCount(per_second(counts.rows_read)), HumanBytes(per_second(counts.bytes)));
            add("speed", &format!("{rows} rows/s, {bytes}/s"));
        }
        let retries = if splits.retries > 0 { format!(", {} retried", splits.retries) } else { String::new() };
        add("splits", &format!("{} of {} done{retries}, at most {} at once", splits.done, splits.total, job.channels));
    }
    table_lines(&counts).iter().for_each(|line| add("table", line));
    let is_following = job.state() == JobState::Running && job.stage == "follow";
    job.following.iter().for_each(|following| add("follow", &crate::follow::summary(following, is_following)));
    // Every later run of a follower is the same job, and has the same result.
    let when = if job.following.is_some() { " at the first copy" } else { "" };
    job.verification.iter().for_each(|found| add("verified", &format!("{}{when}", crate::differences::summary(found))));
    let times =
        [("source", counts.source_micros), ("target", counts.target_micros), ("rate limit", counts.throttle_micros)];
    let total: u64 = times.iter().map(|(_, micros)| micros).sum();
    if total > 0 {
        let shares = times
            .iter()
            .filter(|(_, micros)| *micros > 0)
            .map(|(name, micros)| format!("{name} {:.0}%", 100.0 * *micros as f64 / total as f64));
        add("time", &shares.collect::<Vec<_>>().join(", "));
    }
    if !job.lost_workers.is_empty() {
        add("lost", &format!("these workers, while they ran its tasks: {}", job.lost_workers.join(", ")));
    }
    job.notes.iter().for_each(|note| add("note", note));
    if job.state().has_ended() && job.stage == "follow" {
        let flags = "go on with --follow, --catch-up or --cutover, or give up with --release";
        add("next", &format!("the position is kept: {flags}. A sync file has the key `follow` for these"));
    }
    if job.state() == JobState::Succeeded && job.following.is_some() && job.stage.is_empty() {
        add("cutover", "done: the target is ready for the application, and the source keeps no log for it any more");
    }
    for (label, text) in [("waits", &job.waiting_for), ("error", &job.error)] {
        if !text.is_empty() {
            add(label, text);
        }
    }
    lines.join("\n")
}

/// One for each table of a sync file, in aligned columns.
fn table_lines(counts: &Counts) -> Vec<String> {
    let name = |(target, table): (&String, &TableCounts)| match *target == table.source {
        true => target.clone(),
        false => format!("{} -> {target}", table.source),
    };
    let names: Vec<String> = counts.tables.iter().map(name).collect();
    let width = names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
    let line = |(name, table): (&String, &TableCounts)| {
        let mode = if table.mode == "none" { "copy" } else { &table.mode };
        let dirty =
            if table.rows_dirty > 0 { format!(", {} dirty", HumanCount(table.rows_dirty)) } else { String::new() };
        let (read, written) = (HumanCount(table.rows_read), HumanCount(table.rows_written));
        format!("{name:<width$}  {mode:<11}  {read} read, {written} written{dirty}")
    };
    names.iter().zip(counts.tables.values()).map(line).collect()
}

/// Without the time between a stop and a resume.
pub fn seconds(job: &Job) -> f64 {
    let time = |time: Option<_>| time.and_then(|time| SystemTime::try_from(time).ok()).unwrap_or_else(SystemTime::now);
    let span = time(job.paused_at.or(job.ended_at)).duration_since(time(job.started_at)).unwrap_or_default();
    (span.as_secs_f64() - job.paused_seconds).max(0.0)
}

fn state(job: &Job) -> String {
    format!("{:?}", job.state()).to_lowercase()
}

/// A table's row: each cell with its column's heading.
pub type Row = Vec<(&'static str, String)>;

pub fn job_row(job: &Job) -> Row {
    let (counts, splits) = (job.counts.clone().unwrap_or_default(), job.splits.unwrap_or_default());
    vec![
        ("ID", job.job_id.clone()),
        ("STATE", state(job)),
        ("WRITTEN", HumanCount(counts.rows_written).to_string()),
        ("DIRTY", HumanCount(counts.rows_dirty).to_string()),
        ("SPLITS", format!("{}/{}", splits.done, splits.total)),
        ("TIME", format!("{:.1} s", seconds(job))),
        ("NAME", job.name.clone()),
    ]
}

pub fn worker_row(worker: &Worker) -> Row {
    vec![
        ("ID", worker.worker_id.clone()),
        ("STATE", if worker.draining { "draining" } else { "ready" }.to_owned()),
        ("TASKS", format!("{}/{}", worker.running, worker.slots)),
        ("NAME", worker.name.clone()),
    ]
}

pub fn split_row(split: &Split) -> Row {
    vec![
        ("TASK", split.task.to_string()),
        ("STATE", format!("{:?}", split.state()).to_lowercase()),
        ("TRIES", split.attempts.to_string()),
        ("ROWS", HumanCount(split.counts.as_ref().map_or(0, |counts| counts.rows_read)).to_string()),
        ("WORKER", split.worker.clone()),
        ("SPLIT", split.label.clone()),
    ]
}

/// A table, or a line of JSON for each item.
pub fn list<T: Serialize + Default>(items: &[T], json: bool, row: fn(&T) -> Row) -> Result<()> {
    if json {
        return items.iter().try_for_each(print_json);
    }
    let headings = row(&T::default()).into_iter().map(|(heading, _)| heading.to_owned()).collect();
    let rows = items.iter().map(|item| row(item).into_iter().map(|(_, cell)| cell).collect());
    table(&std::iter::once(headings).chain(rows).collect::<Vec<_>>())
}

pub fn table(rows: &[Vec<String>]) -> Result<()> {
    let width = |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    rows.iter().try_for_each(|row| {
        let cells: Vec<String> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:<width$}")).collect();
        print(cells.join("  ").trim_end())
    })
}
