//! One job in memory: its records, and the sums that spare every event a walk over all its tasks.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use drover_common::footprint::Footprint;
use drover_common::job::ErrorLimit;
use drover_common::pacer::Pacer;
use drover_common::work::Work;
use drover_proto::{Counts, Following};
use jiff::Timestamp;

use super::admission::Blocker;
use super::breakdown::TableIndex;
use super::records::{JobRecord, Sealed, SnapshotRecord, Status, StoredJob, TaskRecord, TaskState};
use super::summary::{Summary, TaskSummary};

pub struct Task {
    pub work: Arc<Work>,
    pub record: TaskRecord,
    pub retries: Retries,
    /// The running attempt's own account, which is never stored.
    pub progress: Option<Box<Counts>>,
    pub lag: Option<Following>,
    /// Whose lock the running attempt waits for; empty if nobody's.
    pub blocker: String,
}

/// Kept in memory only, so a resume or a new leader starts with a clean slate.
#[derive(Default)]
pub struct Retries {
    pub failed_attempts: u32,
    pub failed_settlements: u32,
    pub not_before: Timestamp,
    /// The target could not be reached to settle the task.
    pub given_up: bool,
}

pub struct Job {
    pub record: JobRecord,
    pub definition: Sealed,
    /// `None` until its names are resolved.
    pub footprint: Option<Arc<Footprint>>,
    pub locating_since: Option<Timestamp>,
    pub blocker: Option<Blocker>,
    pub tasks: Vec<Task>,
    /// Each stage's name and tasks, in order.
    pub stages: Vec<(String, Range<u32>)>,
    /// The tasks of the copy stage; empty until the job is planned.
    pub splits: Range<u32>,
    /// The tasks of the verify stage, if there is one.
    pub comparisons: Range<u32>,
    pub streams: BTreeSet<u32>,
    pub leased: BTreeSet<u32>,
    /// Begun, not done and not leased. These keep their channel, so that a failing job backs off as a whole.
    pub parked: BTreeSet<u32>,
    /// The steps that have failed, without stopping the job.
    pub set_aside: BTreeSet<u32>,
    pub invitations: super::gathering::Invitations,
    /// The first task that was never leased.
    pub fresh: u32,
    pub sums: Sums,
    pub pacer: Pacer,
    pub readings: super::charts::Readings,
    /// Made when it is first asked for.
    pub table_index: Arc<OnceLock<TableIndex>>,
    /// Whether it has resumed the unfinished run before it on its checkpoint. It does so only once.
    pub has_resumed_earlier: bool,
    /// Whether this leader has counted its try at the action that is due.
    pub has_begun_action: bool,
}

#[derive(Default)]
pub struct Sums {
    /// Of the splits that are done.
    pub counts: Counts,
    pub done_splits: u32,
    pub done_estimated_rows: u64,
    /// Of the splits that are, or may be, committed.
    pub granted_splits: u32,
    pub granted_dirty_rows: u64,
    pub refused_rows: u64,
    pub retries: u32,
    pub kept_rows: u32,
    pub kept_bytes: u32,
    pub estimated_rows: u64,
    pub work_bytes: usize,
    /// Of the comparisons that are done.
    pub compared: Counts,
    pub done_comparisons: u32,
}

impl Job {
    pub fn new(record: JobRecord, definition: Sealed) -> Self {
        Self {
            pacer: Pacer::new(record.limits.rate),
            record,
            definition,
            footprint: None,
            locating_since: None,
            blocker: None,
            tasks: Vec::new(),
            stages: Vec::new(),
            splits: 0..0,
            comparisons: 0..0,
            streams: BTreeSet::new(),
            leased: BTreeSet::new(),
            parked: BTreeSet::new(),
            set_aside: BTreeSet::new(),
            invitations: Default::default(),
            fresh: 0,
            sums: Sums::default(),
            readings: Default::default(),
            table_index: Arc::default(),
            has_resumed_earlier: false,
            has_begun_action: false,
        }
    }

    pub fn from_store(stored: StoredJob) -> Self {
        let mut job = Self { footprint: stored.footprint, ..Self::new(stored.record, stored.definition) };
        job.extend(stored.work);
        stored.tasks.into_iter().for_each(|(number, task)| job.put_task(number, task));
        job
    }

    /// Adds the work of the stages that the record has gained.
    pub fn extend(&mut self, work: Vec<Arc<Work>>) {
        for work in work {
            self.sums.work_bytes += work.bytes();
            self.streams.extend(matches!(*work, Work::Stream(_)).then_some(self.tasks.len() as u32));
            let (record, retries) = Default::default();
            let task = Task { work, record, retries, progress: None, lag: None, blocker: String::new() };
            self.sums.estimated_rows = self.sums.estimated_rows.saturating_add(task.estimated_rows());
            self.tasks.push(task);
        }
        let preparation = self.record.preparation.as_deref().unwrap_or_default();
        let mut end = 0;
        let stages = preparation.iter().chain(self.record.plan.iter().flatten()).map(|stage| {
            end += stage.tasks;
            (stage.name.clone(), end - stage.tasks..end)
        });
        self.stages = stages.collect();
        let mut planned = self.stages.iter().skip(preparation.len()).map(|(_, tasks)| tasks.clone());
        self.splits = planned.nth(self.record.stages_before_copy).unwrap_or(0..0);
        let compares =
            |tasks: &Range<u32>| !tasks.is_empty() && matches!(*self.task(tasks.start).work, Work::Compare(_));
        self.comparisons = planned.find(compares).unwrap_or(0..0);
    }

    pub fn task(&self, number: u32) -> &Task {
        &self.tasks[number as usize]
    }

    pub fn task_mut(&mut self, number: u32) -> &mut Task {
        &mut self.tasks[number as usize]
    }

    /// The only way in which a task's record changes. Of the tasks that are done, only comparisons and steps that
    /// are set aside ever do.
    pub fn put_task(&mut self, number: u32, new: TaskRecord) {
        if matches!(new.state, TaskState::CutOff { .. }) {
            self.record.furthest = Some(self.progress());
        }
        let estimated_rows = self.task(number).estimated_rows();
        let old = std::mem::replace(&mut self.task_mut(number).record, new.clone());
        self.leased.remove(&number);
        self.parked.remove(&number);
        self.set_aside.remove(&number);
        self.set_aside.extend(new.failure.as_ref().map(|_| number));
        if new.state.holder().is_some() {
            self.leased.insert(number);
        } else if !matches!(new.state, TaskState::Done(_)) {
            self.parked.insert(number);
        }
        if !matches!(new.state, TaskState::Running { .. } | TaskState::Granted { .. }) {
            let task = self.task_mut(number);
            (task.progress, task.lag, task.blocker) = Default::default();
        }
        while self.tasks.get(self.fresh as usize).is_some_and(|task| task.record.lease > 0) {
            self.fresh += 1;
        }
        let sums = &mut self.sums;
        sums.kept_rows = sums.kept_rows + new.kept_rows - old.kept_rows;
        sums.kept_bytes = sums.kept_bytes + new.kept_bytes - old.kept_bytes;
        if let (TaskState::Done(grant), true) = (&new.state, self.comparisons.contains(&number)) {
            sums.compared += &grant.counts;
            sums.done_comparisons += 1;
        }
        if !self.splits.contains(&number) {
            return;
        }
        let dirty = |task: &TaskRecord| task.state.grant().map_or(0, |grant| grant.counts.rows_dirty);
        let granted = |task: &TaskRecord| u32::from(task.state.grant().is_some());
        sums.granted_dirty_rows = sums.granted_dirty_rows + dirty(&new) - dirty(&old);
        sums.granted_splits = sums.granted_splits + granted(&new) - granted(&old);
        sums.refused_rows = sums.refused_rows + new.refused_rows - old.refused_rows;
        sums.retries = sums.retries + new.attempts.saturating_sub(1) - old.attempts.saturating_sub(1);
        if let TaskState::Done(grant) = &new.state {
            sums.counts += &grant.counts;
            sums.done_splits += 1;
            sums.done_estimated_rows = sums.done_estimated_rows.saturating_add(estimated_rows);
        }
    }

    /// The first task that is not done, or the number of tasks if all are.
    pub fn frontier(&self) -> u32 {
        self.leased.first().into_iter().chain(self.parked.first()).fold(self.fresh, |first, &task| first.min(task))
    }

    /// The stage that is under way, unless all known ones are done.
    pub fn stage(&self) -> Option<&(String, Range<u32>)> {
        let frontier = self.frontier();
        self.stages.get(self.stages.partition_point(|(_, tasks)| tasks.end <= frontier))
    }

    pub fn has_copied(&self) -> bool {
        self.record.plan.is_some() && self.frontier() >= self.splits.end
    }

    /// Whether no task is left that reads the source.
    pub fn has_read(&self) -> bool {
        self.has_copied() && self.sums.done_comparisons as usize == self.comparisons.len()
    }

    /// Whether the job needs its snapshot: from its plan to its last split or comparison.
    pub fn is_reading(&self) -> bool {
        self.record.status == Status::Running && self.record.plan.is_some() && !self.has_read()
    }

    /// Whether some table has splits that are committed and others that are not.
    pub fn has_part_copied_table(&self) -> bool {
        let mut seen = HashMap::new();
        self.splits.clone().map(|number| self.task(number)).any(|task| {
            let Work::Split(split) = &*task.work else { return false };
            let is_done = matches!(task.record.state, TaskState::Done(_));
            let (splits, granted, done) = seen.entry(split.table).or_insert((0, false, true));
            (*splits, *granted, *done) =
                (*splits + 1, *granted || task.record.state.grant().is_some(), *done && is_done);
            *splits > 1 && *granted && !*done
        })
    }

    pub fn summary(&self) -> Summary<'_> {
        let is_granted = |number: u32| self.task(number).record.state.grant().is_some();
        let is_planned = self.record.plan.is_some();
        let mut before_copy = 0..if is_planned { self.splits.start } else { self.tasks.len() as u32 };
        let mut after_copy = (self.splits.end..self.fresh).filter(|number| !self.comparisons.contains(number));
        let tasks = TaskSummary {
            count: self.tasks.len(),
            work_bytes: self.sums.work_bytes,
            rows_written: self.sums.counts.rows_written,
            has_begun_preparing: before_copy.any(is_granted),
            has_begun_copying: self.sums.granted_splits > 0,
            has_begun_finishing: is_planned && (after_copy.any(is_granted) || self.position(u32::MAX).is_some()),
            has_begun_cutover: self.streams.first().is_some_and(|stream| self.is_done(*stream)),
            has_open_grant: self.parked.iter().chain(&self.leased).copied().any(is_granted),
            must_start_over: self.record.status.has_ended() && self.must_start_over(),
        };
        Summary { record: &self.record, footprint: self.footprint.as_ref(), tasks }
    }

    pub fn channels(&self) -> u32 {
        self.record.limits.channels.min(self.record.target_channels.unwrap_or(u32::MAX))
    }

    /// How many more dirty rows may be committed.
    pub fn dirty_allowance(&self) -> Option<u64> {
        match self.record.limits.errors {
            ErrorLimit::Records(limit) => Some(limit.saturating_sub(self.sums.granted_dirty_rows)),
            ErrorLimit::Fraction(fraction) if fraction <= 0.0 => Some(0),
            ErrorLimit::Fraction(_) | ErrorLimit::Unlimited => None,
        }
    }

    /// The task to lease next, if one may start now.
    pub fn next_task(&self, now: Timestamp) -> Option<u32> {
        let channels = self.channels() as usize;
        if self.leased.len() >= channels {
            return None;
        }
        let awaits_snapshot = self.record.snapshot == SnapshotRecord::Wanted && self.is_reading();
        let may_work = self.record.status == Status::Running && !awaits_snapshot && self.record.recheck.is_none();
        let is_due = |number: &u32| {
            let Task { record, retries, .. } = self.task(*number);
            retries.not_before <= now
                && match record.state {
                    // Steps that were set aside come back together, and may be of several stages.
                    TaskState::Waiting => may_work && self.stage().is_some_and(|(_, tasks)| tasks.contains(number)),
                    TaskState::CutOff { .. } => !retries.given_up,
                    _ => false,
                }
        };
        self.parked.iter().copied().find(is_due).or_else(|| {
            let has_channel = self.leased.len() + self.parked.len() < channels;
            (may_work && has_channel && self.stage()?.1.contains(&self.fresh)).then_some(self.fresh)
        })
    }

    /// For messages: `split 7 (orders, id from 100 to 200)`, or `preSql[0]`.
    pub fn describe(&self, number: u32) -> String {
        match &*self.task(number).work {
            Work::Split(split) => format!("split {number} ({})", split.label),
            work @ (Work::Step(_) | Work::Stream(_)) => work.label().to_owned(),
            Work::Compare(comparison) => format!("comparison {number} ({})", comparison.label),
        }
    }

    pub fn note(&mut self, notes: impl IntoIterator<Item = String>) {
        const MOST_NOTES: usize = 500;
        for note in notes {
            if self.record.notes.len() < MOST_NOTES && !self.record.notes.contains(&note) {
                self.record.notes.push(super::clip(note));
            }
        }
    }
}
