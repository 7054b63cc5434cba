//! Which run wrote each table of a sync file last. Its footprint says which columns were hidden or hashed.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use drover_common::footprint::{Footprint, LastWrite, MASK_SECRET};
use drover_common::location::Likeness;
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

impl Run {
    pub fn has_concealed(&self) -> bool {
        // Earlier releases stored only the hashed columns.
        self.footprint.iter().any(|own| !own.concealed.is_empty() || own.hashed.iter().flatten().next().is_some())
    }
}

impl History {
    /// By the tables' paths: one for each server.
    fn last_writes(&self) -> HashMap<&[String], Vec<Write<'_>>> {
        let mut runs: Vec<&Run> = self.runs.iter().filter(|run| run.has_written && !run.must_start_over).collect();
        runs.sort_by_key(|run| std::cmp::Reverse(run.last_active()));
        let mut last = HashMap::<&[String], Vec<Write>>::new();
        for run in runs {
            let tells = |own: &&Footprint| {
                !own.written.is_empty() && (own.hashed.is_some() || own.options.contains_key(MASK_SECRET))
            };
            let Some(footprint) = run.footprint.as_deref().filter(tells) else { continue };
            for (target, location) in footprint.targets.iter().enumerate() {
                let writes = last.entry(&location.path).or_default();
                if writes.iter().all(|later| !later.footprint.targets[later.target].server.is_same(&location.server)) {
                    writes.push(Write { run, footprint, target });
                }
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
    /// The places of a job's targets whose last writer is known.
    pub fn last_writes(&self, id: &JobId) -> BTreeMap<usize, LastWrite> {
        let footprint = self.jobs.get(id).and_then(|job| job.footprint.as_deref());
        let Some(own) = footprint.filter(|own| own.hashed.is_some()) else { return BTreeMap::new() };
        let history = self.history();
        if !history.runs.iter().any(Run::has_concealed)
            && !own.options.contains_key(MASK_SECRET)
            && own.incremental.is_none()
        {
            return BTreeMap::new();
        }
        let (last, mut found) = (history.last_writes(), BTreeMap::new());
        for (place, location) in own.targets.iter().enumerate() {
            // A server that was moved or upgraded still has its rows.
            let may_be_it =
                |write: &&Write| write.footprint.targets[write.target].likeness(location) != Likeness::Different;
            let Some(write) = last.get(&location.path[..]).and_then(|writes| writes.iter().find(may_be_it)) else {
                continue;
            };
            found.insert(place, write.footprint.write_before(write.target, own, place));
        }
        found
    }
}
