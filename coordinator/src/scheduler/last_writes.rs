//! Which runs wrote each table of a sync file last. Their footprints say which columns were hidden or hashed, and
//! whether rows were replaced.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use drover_common::footprint::{Footprint, LastWrite, MASK_SECRET};
use drover_common::location::{Likeness, Location};
use drover_common::work::JobId;
use jiff::{SignedDuration, Timestamp};

use super::{History, Run, Scheduler};

/// Long enough for a yearly job. One whose tables have a date in their names must not pile up its runs for ever.
const LONGEST_KEPT: SignedDuration = SignedDuration::from_hours(400 * 24);

/// A table, as one of a run's targets.
struct Write<'a> {
    run: &'a Run,
    footprint: &'a Footprint,
    target: usize,
}

impl<'a> Write<'a> {
    fn location(&self) -> &'a Location {
        &self.footprint.targets[self.target]
    }
}

impl Run {
    pub fn has_concealed(&self) -> bool {
        // Earlier releases stored only the hashed columns.
        self.footprint.iter().any(|own| !own.concealed.is_empty() || own.hashed.iter().flatten().next().is_some())
    }
}

impl History {
    /// What the runs of sync files have written, the latest first.
    fn writes(&self) -> impl Iterator<Item = Write<'_>> {
        let mut runs: Vec<&Run> = self.runs.iter().filter(|run| run.has_written && !run.must_start_over).collect();
        runs.sort_by_key(|run| std::cmp::Reverse(run.last_active()));
        let tells = |own: &&Footprint| {
            !own.written.is_empty() && (own.hashed.is_some() || own.options.contains_key(MASK_SECRET))
        };
        let told = runs.into_iter().filter_map(move |run| Some((run, run.footprint.as_deref().filter(tells)?)));
        told.flat_map(|(run, footprint)| {
            (0..footprint.targets.len()).map(move |target| Write { run, footprint, target })
        })
    }

    /// By the tables' paths: one for each server.
    fn last_writes(&self) -> HashMap<&[String], Vec<Write<'_>>> {
        let mut last = HashMap::<&[String], Vec<Write>>::new();
        for write in self.writes() {
            let writes = last.entry(&write.location().path).or_default();
            if writes.iter().all(|later| !later.location().server.is_same(&write.location().server)) {
                writes.push(write);
            }
        }
        last
    }

    /// The runs that must not expire yet, since only they know how some table's rows are masked.
    pub fn last_to_conceal(&self, now: Timestamp) -> BTreeSet<JobId> {
        let is_needed =
            |write: &Write| write.footprint.conceals_in(write.target) && write.run.last_active() > now - LONGEST_KEPT;
        self.last_writes().into_values().flatten().filter(is_needed).map(|write| write.run.id.clone()).collect()
    }
}

impl Scheduler {
    /// Those of a sync file's incremental tables whose target another run has replaced rows of, or found empty, since
    /// their own last run.
    pub(super) fn outdated_positions(&self, own: &Footprint) -> BTreeSet<String> {
        let Some(increment) = own.incremental.as_ref().filter(|_| own.hashed.is_some()) else { return BTreeSet::new() };
        let targets = own.targets.iter().take(increment.positions.len()).enumerate();
        let mut open: HashMap<&[String], usize> = targets.map(|(place, target)| (&target.path[..], place)).collect();
        let (history, mut replaced_at) = (self.history(), BTreeMap::<usize, Timestamp>::new());
        for write in history.writes() {
            let is_it = |place: &usize| own.targets[*place].likeness(write.location()) == Likeness::Same;
            let Some(place) = open.get(&write.location().path[..]).copied().filter(is_it) else { continue };
            if write.footprint.reads_alike(write.target, own, place) {
                open.remove(&own.targets[place].path[..]);
                // Two first runs at the same time both find the table empty.
                replaced_at.retain(|other, time| *other != place || *time > write.run.last_active());
            } else if write.footprint.has_replaced_rows_of(write.target) {
                let latest = replaced_at.entry(place).or_insert(write.run.started_at);
                *latest = write.run.started_at.max(*latest);
            }
        }
        replaced_at.into_keys().map(|place| increment.positions[place].clone()).collect()
    }

    /// The places of a job's targets whose last writer is known.
    pub fn last_writes(&self, id: &JobId) -> BTreeMap<usize, LastWrite> {
        let footprint = self.jobs.get(id).and_then(|job| job.footprint.as_deref());
        let Some(own) = footprint.filter(|own| own.hashed.is_some()) else { return BTreeMap::new() };
        let history = self.history();
        if !history.runs.iter().any(Run::has_concealed) && !own.options.contains_key(MASK_SECRET) {
            return BTreeMap::new();
        }
        let (last, mut found) = (history.last_writes(), BTreeMap::new());
        for (place, location) in own.targets.iter().enumerate() {
            // A server that was moved or upgraded still has its rows.
            let may_be_it = |write: &&Write| write.location().likeness(location) != Likeness::Different;
            let Some(write) = last.get(&location.path[..]).and_then(|writes| writes.iter().find(may_be_it)) else {
                continue;
            };
            found.insert(place, write.footprint.write_before(write.target, own, place));
        }
        found
    }
}
