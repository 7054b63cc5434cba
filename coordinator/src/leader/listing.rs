//! Finds jobs among those that the scheduler has and those in the history.

use std::cmp::Reverse;
use std::sync::Arc;

use drover_common::footprint::{Footprint, MOST_SHOWN};
use drover_common::location::Location;
use drover_common::work::JobId;
use drover_proto::{Job, JobState, ListJobsRequest};
use jiff::Timestamp;

use super::Leader;
use crate::archive::{Place, searchable, searchable_tables, tables_of};
use crate::scheduler::records::{Origin, Status};
use crate::scheduler::{Summary, timestamp};

/// What a job must have to be listed. An empty text matches all.
pub struct Search {
    name: String,
    table: String,
    schedule: String,
    state: JobState,
    pub since: Timestamp,
    pub before: Place,
}

impl Search {
    pub fn new(request: &ListJobsRequest, since: Timestamp, before: Place) -> Self {
        let (name, table) = (request.name.to_lowercase(), searchable(&request.table));
        Self { name, table, schedule: request.schedule.clone(), state: request.state(), since, before }
    }

    fn matches(&self, id: &JobId, name: &str, status: Status, origin: &Origin) -> bool {
        (self.state == JobState::Unspecified || self.state == status.into())
            && (self.schedule.is_empty() || origin.schedule.as_ref() == Some(&self.schedule))
            && (self.name.is_empty() || id.0 == self.name || name.to_lowercase().contains(&self.name))
    }
}

/// The first footprints said only whether a job appends at all.
fn appended(footprint: &Footprint) -> &[Location] {
    let is_unlisted = footprint.appended.is_empty() && footprint.appends && footprint.incremental.is_none();
    if is_unlisted { &footprint.targets } else { &footprint.appended }
}

impl Leader {
    pub fn job(&self, id: &JobId) -> Option<Job> {
        let Some((job, Summary { record, footprint, .. })) = self.scheduler.job(id).zip(self.scheduler.summary(id))
        else {
            return self.archive.get(id).map(|run| run.report());
        };
        let (origin, footprint) = (&record.identity.origin, footprint.map(Arc::as_ref));
        let shown = |tables: Vec<&Location>| tables.into_iter().take(MOST_SHOWN).map(Location::short_name).collect();
        let [reads, writes] = tables_of(footprint).map(shown);
        Some(Job {
            reads,
            writes,
            erases: shown(footprint.iter().flat_map(|footprint| &footprint.erased).collect()),
            appends_to: shown(footprint.into_iter().flat_map(appended).collect()),
            merges_into: shown(footprint.iter().flat_map(|footprint| &footprint.merged).collect()),
            schedule: origin.schedule.clone().unwrap_or_default(),
            scheduled_for: origin.time.map(timestamp),
            rerun_of: origin.rerun_of.as_ref().map(|id| id.0.clone()).unwrap_or_default(),
            ..job
        })
    }

    /// The name and the origin of a job.
    pub fn origin(&self, id: &JobId) -> Option<(String, Origin)> {
        let live = self.scheduler.record(id).map(|record| (&record.identity.name, &record.identity.origin));
        let found = live.or_else(|| self.archive.get(id).map(|run| (&run.name, &run.origin)));
        found.map(|(name, origin)| (name.clone(), origin.clone()))
    }

    /// Up to `count` jobs, newest first, and the place before which the next page starts.
    pub fn jobs(&self, search: &Search, count: usize) -> (Vec<Job>, Option<Place>) {
        let mut found: Vec<(Place, &JobId)> = Vec::new();
        for Summary { record, footprint, .. } in self.scheduler.summaries() {
            let (place, identity) = ((record.submitted_at, record.number), &record.identity);
            if place < search.before
                && place.0 >= search.since
                && search.matches(&record.id, &identity.name, record.shown_status(), &identity.origin)
                && (search.table.is_empty()
                    || searchable_tables(record, footprint.map(Arc::as_ref)).contains(&search.table))
            {
                found.push((place, &record.id));
            }
        }
        let past = self.archive.before(search.before).take_while(|run| run.place.0 >= search.since).filter(|run| {
            search.matches(&run.id, &run.name, run.status, &run.origin)
                && run.tables.contains(&search.table)
                && self.scheduler.record(&run.id).is_none()
        });
        found.extend(past.take(count + 1).map(|run| (run.place, &run.id)));
        found.sort_by_key(|(place, _)| Reverse(*place));
        let next = (found.len() > count).then(|| found[count - 1].0);
        let listed = |(_, id)| {
            let mut job = Job { leftovers: String::new(), ..self.job(id)? };
            job.counts.iter_mut().for_each(|counts| counts.tables.clear());
            Some(job)
        };
        (found.into_iter().take(count).filter_map(listed).collect(), next)
    }
}
