//! What the leader of a cluster does beside running jobs: it keeps their history, fires schedules and raises alerts.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use drover_common::work::JobId;
use drover_common::{Error, Result};
use jiff::Timestamp;

use super::{Leader, LeaderHandle};
use crate::Config;
use crate::alerts::{Alert, Event};
use crate::api::submission::Prepared;
use crate::archive::PastRun;
use crate::scheduler::records::{Change, Origin, Status};
use crate::schedules::{Firing, dates};
use crate::source::JobSource;
use crate::store::{Write, layout};

const ROUND: Duration = Duration::from_millis(200);

impl Leader {
    /// Queues a job and keeps its text. A request that is repeated gives the first one's job.
    pub fn submit(&mut self, Prepared { submission, source }: Prepared, now: Timestamp) -> Result<JobId> {
        let own_id = submission.id.clone();
        let id = self.scheduler.submit(submission, now)?;
        source.filter(|_| id == own_id).map_or(Ok(()), |source| self.archive.keep_source(&id, &source))?;
        Ok(id)
    }

    /// All that is to be stored before the schedules, in an order of which any prefix is valid. A job's end comes after
    /// its alert and its place in the history, so the next leader has either both, or the job to end again.
    pub(super) fn writes(&mut self, changes: Vec<Change>, config: &Config, now: Timestamp) -> Result<Vec<Write>> {
        for change in changes.iter().filter(|_| !config.policy.single_run) {
            if let Change::Job(record) = change
                && record.status.has_ended()
            {
                self.record_end(&record.id, now)?;
            }
        }
        let mut writes = self.alerts.take_writes();
        writes.extend(self.archive.take_writes());
        writes.extend(layout::writes(changes)?);
        Ok(writes)
    }

    fn record_end(&mut self, id: &JobId, now: Timestamp) -> Result<()> {
        let Some((job, report)) = self.scheduler.summary(id).zip(self.job(id)) else { return Ok(()) };
        let (record, run) = (job.record, PastRun::new(job.record, job.footprint.map(Arc::as_ref), &report));
        if !record.status.has_ended() || self.archive.get(id).is_some_and(|known| known.ended_at == run.ended_at) {
            return Ok(());
        }
        let dates = |run: &PastRun| self.schedules.dates_of(&run.origin);
        let event = match run.status {
            Status::Failed => Some(Event::Failed),
            Status::Succeeded if self.alerts.are_wanted() && self.archive.mends_last_failure(&run, dates) => {
                Some(Event::Recovered)
            }
            _ => None,
        };
        if let Some(event) = event {
            self.alerts.raise(Alert::of_job(event, &report, record.run.into(), now))?;
        }
        self.archive.add(run)
    }

    pub fn follow_scheduled_jobs(&mut self) {
        let Self { scheduler, schedules, archive, .. } = self;
        schedules.follow_jobs(|id| {
            let live = scheduler.record(id).map(|record| (record.shown_status(), record.ended_at));
            live.or_else(|| archive.get(id).map(|run| (run.status, Some(run.ended_at))))
        });
    }

    /// Returns the runs that are due.
    fn make_round(&mut self, config: &Config, now: Timestamp) -> Result<Vec<Firing>> {
        self.follow_scheduled_jobs();
        let Self { scheduler, schedules, archive, alerts, .. } = self;
        archive.expire(config.routine.history_retention, now, |id| scheduler.record(id).is_some());
        let due = schedules.due(now);
        for (schedule, time, job) in schedules.newly_late(now) {
            alerts.raise(Alert::of_late_run(schedule, time, job, now))?;
        }
        if alerts.are_wanted() {
            alerts.watch_followers(&scheduler.active_jobs(), now)?;
        }
        Ok(due)
    }

    /// A run that cannot start becomes a job that has failed, so that it is listed and alerted like any other.
    fn fire(&mut self, mut firing: Firing, prepared: Prepared, refusal: Option<Error>, now: Timestamp) -> Result<()> {
        if !self.schedules.is_current(&firing) {
            return Ok(());
        }
        let id = match self.scheduler.job_of_request(&firing.request_id) {
            Some(job) => {
                firing.time = job.identity.origin.time.unwrap_or(firing.time);
                job.id.clone()
            }
            None => {
                let id = self.submit(prepared, now)?;
                refusal.iter().for_each(|refusal| self.scheduler.fail_for(&id, refusal));
                id
            }
        };
        self.schedules.fired(&firing, id);
        Ok(())
    }
}

/// Ends when the leader's term does.
pub async fn make_rounds(config: Arc<Config>, leader: LeaderHandle) -> Result<Infallible> {
    loop {
        tokio::time::sleep(ROUND).await;
        let shared = config.clone();
        let due = leader.call(move |leader, now| leader.make_round(&shared, now)).await?;
        for firing in due.inspect_err(|error| tracing::error!("{error}")).unwrap_or_default() {
            let (config, schedule) = (config.clone(), firing.schedule.clone());
            // Reading a job may read the files that hold its datasources' passwords.
            let prepared = tokio::task::spawn_blocking(move || (prepare(&firing, &config), firing)).await;
            let Ok(((prepared, refusal), firing)) = prepared else { continue };
            if let Err(error) = leader.call(move |leader, now| leader.fire(firing, prepared, refusal, now)).await? {
                tracing::warn!(schedule, "a run is due, but cannot be queued yet: {error}");
            }
        }
    }
}

fn prepare(firing: &Firing, config: &Config) -> (Prepared, Option<Error>) {
    let origin = Origin { schedule: Some(firing.schedule.clone()), time: Some(firing.time), ..Origin::default() };
    let time = firing.timetable.zoned(firing.time);
    let source = JobSource::unseal(&firing.source, &config.key).and_then(|source| dates::fill(&source, &time));
    let read = source.as_ref().map_err(Clone::clone).and_then(|source| Prepared::read(source, config));
    let (mut prepared, refusal) = match read {
        Ok((prepared, _)) => (prepared, firing.refusal.clone().map(Error::user)),
        Err(error) => (Prepared::unreadable(source.ok().and_then(|source| source.seal(&config.key).ok())), Some(error)),
    };
    prepared.identify(firing.schedule.clone(), firing.request_id.clone(), origin);
    (prepared, refusal)
}
