//! The data for the console's charts of a job's splits and speed. Its size does not grow with the job's.

use std::collections::BTreeMap;

use drover_common::work::JobId;
use drover_proto::{Reading, SplitCell, SplitMap, SplitState, Throughput};
use jiff::Timestamp;

use super::Scheduler;
use super::records::{Status, TaskRecord};

const MOST_CELLS: usize = 1024;
const MOST_READINGS: usize = 240;
const FIRST_INTERVAL_MILLIS: i64 = 1000;

/// A job's counts over time. It is never stored.
#[derive(Default)]
pub struct Readings {
    samples: Vec<Reading>,
    /// How often every other reading has been dropped.
    halvings: u32,
}

impl Readings {
    fn is_due(&self, unix_millis: i64) -> bool {
        let interval = FIRST_INTERVAL_MILLIS << self.halvings;
        self.samples.last().is_none_or(|last| unix_millis - last.unix_millis >= interval)
    }

    fn add(&mut self, reading: Reading) {
        // One place stays free, for the reading at the job's end.
        if self.samples.len() + 1 >= MOST_READINGS {
            self.samples = self.samples.iter().step_by(2).copied().collect();
            self.halvings += 1;
        }
        self.samples.push(reading);
    }
}

impl Scheduler {
    pub(super) fn take_readings(&mut self, now: Timestamp) {
        let unix_millis = now.as_millisecond();
        let is_due = |id: &&JobId| !self.jobs[*id].splits.is_empty() && self.jobs[*id].readings.is_due(unix_millis);
        for id in self.active.iter().filter(is_due).cloned().collect::<Vec<_>>() {
            let reading = self.reading(&id, unix_millis);
            self.job_mut(&id).readings.add(reading);
        }
    }

    fn reading(&self, id: &JobId, unix_millis: i64) -> Reading {
        let job = self.job(id).unwrap_or_default();
        let (counts, paused_millis) = (job.counts.unwrap_or_default(), (job.paused_seconds * 1000.0) as i64);
        Reading { unix_millis, rows: counts.rows_read, bytes: counts.bytes, paused_millis }
    }

    pub fn throughput(&self, id: &JobId) -> Option<Throughput> {
        let readings = self.jobs.get(id).map(|job| &job.readings).or_else(|| Some(&self.unloaded.get(id)?.readings))?;
        let end = self.record(id)?.ended_at.filter(|_| !readings.samples.is_empty());
        let last = end.map(|end| self.reading(id, end.as_millisecond()));
        Some(Throughput { readings: readings.samples.iter().copied().chain(last).collect() })
    }

    /// The job must be loaded.
    pub fn split_map(&self, id: &JobId) -> Option<SplitMap> {
        let job = self.jobs.get(id)?;
        Some(split_map(job.splits.clone().map(|number| (number, &job.task(number).record)), job.record.status))
    }
}

fn split_map<'a>(splits: impl ExactSizeIterator<Item = (u32, &'a TaskRecord)>, status: Status) -> SplitMap {
    let per_cell = splits.len().div_ceil(MOST_CELLS);
    let mut cells: Vec<(SplitCell, Option<&str>)> = Vec::new();
    for (place, (number, task)) in splits.enumerate() {
        if place % per_cell == 0 {
            cells
                .push((SplitCell { first_task: number, page_token: number.to_string(), ..SplitCell::default() }, None));
        }
        let (cell, worker) = &mut cells[place / per_cell];
        let state = task.shown_state(status);
        let is_running = matches!(state, SplitState::Running | SplitState::Committing | SplitState::Settling);
        if !task.worker.is_empty() && (is_running || cell.running == 0) {
            *worker = Some(&task.worker);
        }
        cell.retried += u32::from(task.attempts > 1);
        match state {
            SplitState::Waiting | SplitState::Unspecified => cell.waiting += 1,
            SplitState::Running | SplitState::Committing | SplitState::Settling => cell.running += 1,
            SplitState::Unknown => cell.unknown += 1,
            SplitState::Failed => cell.failed += 1,
            SplitState::Done => cell.done += 1,
        }
    }
    let mut places: BTreeMap<&str, u32> = cells.iter().filter_map(|(_, worker)| Some(((*worker)?, 0))).collect();
    places.values_mut().zip(0..).for_each(|(place, number)| *place = number);
    SplitMap {
        workers: places.keys().map(|&name| name.to_owned()).collect(),
        cells: cells
            .into_iter()
            .map(|(cell, name)| SplitCell { worker: name.map(|name| places[name]), ..cell })
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::super::records::{TaskState, WorkerId};
    use super::*;

    #[test]
    fn a_hundred_thousand_splits_make_a_small_map_that_counts_each_once() {
        let mut tasks = vec![TaskRecord::default(); 100_000];
        let running = TaskState::Running { worker: WorkerId(1), run: 0 };
        tasks[98] = TaskRecord { state: running, attempts: 2, worker: "b".into(), ..TaskRecord::default() };
        tasks[99].worker = "a".into();
        tasks[99_999].worker = "a".into();
        let map = split_map(tasks.iter().enumerate().map(|(place, task)| (place as u32 + 3, task)), Status::Running);
        assert_eq!((map.cells.len(), &map.workers[..]), (1021, &["a".to_owned(), "b".to_owned()][..]));
        let second = SplitCell { page_token: "101".into(), waiting: 97, running: 1, retried: 1, ..Default::default() };
        assert_eq!(map.cells[1], SplitCell { first_task: 101, worker: Some(1), ..second });
        assert_eq!(map.cells.iter().map(|cell| cell.waiting + cell.running).sum::<u32>(), 100_000);
        assert_eq!(split_map(std::iter::empty(), Status::Running), SplitMap::default());
    }

    #[test]
    fn readings_thin_out_but_span_the_whole_job() {
        let mut history = Readings::default();
        for unix_millis in (0..86_400_000).step_by(1000) {
            if history.is_due(unix_millis) {
                history.add(Reading { unix_millis, ..Reading::default() });
            }
        }
        let times: Vec<i64> = history.samples.iter().map(|reading| reading.unix_millis).collect();
        assert!((MOST_READINGS / 2..MOST_READINGS).contains(&times.len()));
        assert!(times[0] == 0 && times[times.len() - 1] > 85_000_000);
    }
}
