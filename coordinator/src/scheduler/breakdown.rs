//! A job by its stages and its tables.

use std::sync::{Arc, OnceLock};

use drover_common::work::{JobId, Work};
use drover_proto::{Breakdown, Counts, SplitState, StageProgress, TableProgress};

use super::Scheduler;
use super::job::Job;
use super::records::Sealed;
use super::resuming::{named, unknown_tasks};

const MOST_STAGES: usize = 100;
const MOST_TABLES: usize = 200;

/// Which tables each split copies. Only the engine can read that from a plan.
#[derive(Default)]
pub struct TableIndex {
    /// With only their names and modes.
    pub tables: Vec<TableProgress>,
    /// For each split, the places of its tables in the order in which it copies them.
    pub of_splits: Vec<Vec<usize>>,
}

/// What it takes to make a job's index, and where that goes.
pub struct Unindexed {
    pub definition: Sealed,
    pub splits: Vec<Arc<Work>>,
    pub index: Arc<OnceLock<TableIndex>>,
}

impl Scheduler {
    /// `None` if the job has its index, or no splits. The job must be loaded.
    pub fn unindexed(&self, id: &JobId) -> Option<Unindexed> {
        let job = self.jobs.get(id).filter(|job| !job.splits.is_empty() && job.table_index.get().is_none())?;
        Some(Unindexed {
            definition: job.definition.clone(),
            splits: job.splits.clone().map(|number| job.task(number).work.clone()).collect(),
            index: job.table_index.clone(),
        })
    }

    /// Lists the tables that have `search` in their name. The job must be loaded.
    pub fn breakdown(&self, id: &JobId, search: &str) -> Option<Breakdown> {
        let job = self.jobs.get(id)?;
        let mut tables = job.table_index.get().map(|index| tables(job, index)).unwrap_or_default();
        let all_tables = tables.len() as u32;
        let copied_tables = tables.iter().filter(|table| table.done == table.splits).count() as u32;
        let search = search.to_lowercase();
        tables.retain(|table| [&table.name, &table.source].iter().any(|name| name.to_lowercase().contains(&search)));
        let urgency = |table: &TableProgress| (table.failed == 0, table.running == 0);
        tables.sort_by(|one, other| urgency(one).cmp(&urgency(other)).then_with(|| one.name.cmp(&other.name)));
        tables.truncate(MOST_TABLES);
        let unknown_tasks = named(job, &unknown_tasks(job));
        Some(Breakdown { stages: stages(job), tables, all_tables, copied_tables, unknown_tasks })
    }
}

/// Stages of one name that follow each other are shown as one.
fn stages(job: &Job) -> Vec<StageProgress> {
    let is_skipped =
        |first: u32| job.comparisons.contains(&first) && job.reverifies() && !job.record.has_mixed_snapshots;
    let has_failed = |number: &&u32| {
        matches!(job.task(**number).record.shown_state(job.record.status), SplitState::Failed | SplitState::Unknown)
    };
    let stage = |alike: &[(String, std::ops::Range<u32>)]| {
        let ((name, first), (_, last)) = (alike.first()?, alike.last()?);
        let tasks = Some(first.start..last.end).filter(|tasks| !tasks.is_empty() && !is_skipped(tasks.start))?;
        let set_aside = job.set_aside.range(tasks.clone()).count() as u32;
        Some(StageProgress {
            name: name.clone(),
            tasks: tasks.len() as u32,
            done: job.done_among(&tasks).saturating_sub(set_aside),
            running: job.leased.range(tasks.clone()).count() as u32,
            failed: set_aside + job.parked.range(tasks).filter(has_failed).count() as u32,
        })
    };
    job.stages.chunk_by(|one, next| one.0 == next.0).filter_map(stage).take(MOST_STAGES).collect()
}

fn tables(job: &Job, index: &TableIndex) -> Vec<TableProgress> {
    let mut tables = index.tables.clone();
    let staged = if job.has_staged_work_left() { job.staged_splits() } else { 0..0 };
    for (number, places) in job.splits.clone().zip(&index.of_splits) {
        let task = job.task(number);
        let state = task.record.shown_state(job.record.status);
        let done = task.record.state.grant().filter(|_| state == SplitState::Done).map(|grant| &grant.counts);
        let counts = done.or(task.progress.as_deref());
        let mut rest = counts.map(rows_without_table).unwrap_or_default();
        for place in places {
            let table = &mut tables[*place];
            table.splits += 1;
            table.is_staged |= staged.contains(&number);
            match state {
                SplitState::Done => table.done += 1,
                SplitState::Failed | SplitState::Unknown => table.failed += 1,
                SplitState::Running | SplitState::Committing | SplitState::Settling => table.running += 1,
                SplitState::Waiting | SplitState::Unspecified => {}
            }
            // The first table that has no line yet is the one being copied.
            let [read, written, dirty] = match counts.and_then(|counts| counts.tables.get(&table.name)) {
                Some(line) => [line.rows_read, line.rows_written, line.rows_dirty],
                None => std::mem::take(&mut rest),
            };
            table.rows_read += read;
            table.rows_written += written;
            table.rows_dirty += dirty;
        }
    }
    tables
}

/// Those read, written and dirty.
fn rows_without_table(counts: &Counts) -> [u64; 3] {
    counts.tables.values().fold(
        [counts.rows_read, counts.rows_written, counts.rows_dirty],
        |[read, written, dirty], line| {
            [
                read.saturating_sub(line.rows_read),
                written.saturating_sub(line.rows_written),
                dirty.saturating_sub(line.rows_dirty),
            ]
        },
    )
}
