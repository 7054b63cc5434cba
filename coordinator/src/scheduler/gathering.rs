//! A snapshot that no session can join later. Some workers are invited while it is taken, and only they read under it.
//!
//! None of this is stored: a new leader learns from the polls who holds sessions.

use std::collections::BTreeMap;

use drover_common::work::{JobId, Work};
use drover_common::{Error, Result};
use drover_connector_api::gathering::{Invitation, Readers};
use drover_proto::{self as api, OpenJob, PollRequest};
use jiff::Timestamp;

use super::Scheduler;
use super::job::Job;
use super::planning::{LeaderAction, due_action};
use super::records::{TaskState, WorkerId};
use super::workers::Worker;

/// The latest for a job. They lack its definition, which the caller must unseal.
pub type Invitations = BTreeMap<WorkerId, api::Invitation>;

impl Job {
    fn is_taking_snapshot(&self) -> bool {
        matches!(due_action(self), Some(LeaderAction::Plan | LeaderAction::TakeSnapshot))
    }

    /// Whether a worker is to keep what it has open of this job.
    pub(super) fn needs(&self, open: &OpenJob) -> bool {
        let is_latest = self.invitations.values().any(|invitation| invitation.token == open.invitation);
        let is_replaced = !is_latest && !open.invitation.is_empty() && !self.invitations.is_empty();
        self.record.run == open.run && !is_replaced && (self.is_reading() || is_latest && self.is_taking_snapshot())
    }
}

impl Worker {
    fn sessions(&self, job: &Job) -> usize {
        let open = self.open_jobs.iter().find(|open| open.job_id == job.record.id.0 && job.needs(open));
        open.map_or(0, |open| open.sessions as usize)
    }
}

impl Scheduler {
    /// Chooses the least busy workers, and returns their number.
    pub fn invite(&mut self, id: &JobId, run: u32, snapshot: &str, readers: Readers, now: Timestamp) -> Result<u32> {
        let job = self.jobs.get(id).filter(|job| job.record.run == run && job.is_taking_snapshot());
        let channels = job.ok_or_else(|| Error::transient("the job no longer wants a snapshot"))?.channels();
        let mut invited: Vec<_> = self.workers.iter().filter(|(_, worker)| worker.takes_tasks(now)).collect();
        invited.sort_by_key(|(_, worker)| worker.leases.len());
        invited.truncate(if readers == Readers::One { 1 } else { channels.max(2) as usize });
        if invited.is_empty() {
            return Err(Error::transient("no worker is alive to share the source's snapshot"));
        }
        // All but one of them can fill the job's channels.
        let share = if readers == Readers::One { 1 } else { channels.div_ceil((invited.len() as u32 - 1).max(1)) };
        let mut invitations = Invitations::new();
        for ((worker_id, worker), seat) in invited.into_iter().zip(0..) {
            let sessions = share.min(worker.record.slots);
            let token = Invitation { snapshot: snapshot.to_owned(), readers, seat, sessions }.token()?;
            let job_id = id.0.clone();
            invitations.insert(*worker_id, api::Invitation { job_id, run, job: String::new(), token, sessions });
        }
        self.woken.extend(invitations.keys());
        let count = invitations.len() as u32;
        self.job_mut(id).invitations = invitations;
        Ok(count)
    }

    /// Those that the worker has yet to take up.
    pub(super) fn invitations(&self, poll: &PollRequest) -> Vec<api::Invitation> {
        let pending = |job: &Job| {
            let invitation = job.invitations.get(&WorkerId(poll.worker_id))?;
            let is_taken_up = poll.jobs.iter().any(|open| open.invitation == invitation.token);
            (invitation.run == job.record.run && job.is_taking_snapshot() && !is_taken_up).then(|| invitation.clone())
        };
        self.active.iter().filter_map(|id| pending(&self.jobs[id])).collect()
    }

    /// Which workers may run a task. Once none holds a session any may, and finds the snapshot lost.
    pub(super) fn able_to_run<'a>(&self, job: &'a Job, number: u32) -> impl Fn(&Worker) -> bool + use<'a> {
        let task = job.task(number);
        let reads = matches!(*task.work, Work::Split(_) | Work::Compare(_))
            && !matches!(task.record.state, TaskState::CutOff { .. });
        let needs_session = reads && self.workers.values().any(|worker| worker.sessions(job) > 0);
        move |worker| {
            !needs_session || worker.leases.iter().filter(|(id, _)| *id == job.record.id).count() < worker.sessions(job)
        }
    }
}
