//! What lists, schedules and the history need to know of each job.

use drover_common::footprint::Footprint;
use drover_common::work::JobId;

use super::Scheduler;
use super::records::JobRecord;

pub type Listed<'a> = (&'a JobRecord, Option<&'a Footprint>);

impl Scheduler {
    pub fn listed(&self, id: &JobId) -> Option<Listed<'_>> {
        let loaded = self.jobs.get(id).map(|job| (&job.record, job.footprint.as_deref()));
        loaded.or_else(|| self.unloaded.get(id).map(|job| (&job.record, job.footprint.as_deref())))
    }

    pub fn all_listed(&self) -> impl Iterator<Item = Listed<'_>> {
        let loaded = self.jobs.values().map(|job| (&job.record, job.footprint.as_deref()));
        loaded.chain(self.unloaded.values().map(|job| (&job.record, job.footprint.as_deref())))
    }

    pub fn job_of_request(&self, request_id: &str) -> Option<&JobRecord> {
        self.records().find(|job| job.identity.request_id.as_deref() == Some(request_id))
    }

    pub fn active_jobs(&self) -> Vec<drover_proto::Job> {
        self.active.iter().filter_map(|id| self.job(id)).collect()
    }
}
