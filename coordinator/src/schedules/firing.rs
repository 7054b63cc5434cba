//! Which run of a schedule is due. Like the scheduler, this does no I/O and reads no clock.
//!
//! A time fires exactly once, whenever the leader dies:
//!
//! 1. The job is stored, under a request id that names the schedule and the time.
//! 2. The schedule's state is stored.
//!
//! A leader that finds only the first takes the same time for due, finds that job by its request id, and goes on at 2.

use drover_common::work::JobId;
use jiff::{SignedDuration, Timestamp};

use super::records::Run;
use super::timetable::Timetable;
use super::{Schedule, Schedules, dates};
use crate::scheduler::records::{Sealed, Status};

/// A schedule that skips missed times still runs one that is this late, as after a failover.
const GRACE: SignedDuration = SignedDuration::from_secs(60);
/// Unless the schedule says otherwise, a run is late if it has not started by the first of these, or has not ended by
/// both the second and its next time.
const USUAL_TIME_TO_START: SignedDuration = SignedDuration::from_hours(1);
const LEAST_TIME_TO_END: SignedDuration = SignedDuration::from_mins(15);
const KEPT_RUNS: usize = 32;
/// Of missed times that are looked at for one run.
const MOST_JOINED: usize = 10_000;

/// A run that is to be submitted.
pub struct Firing {
    pub schedule: String,
    pub revision: u64,
    pub request_id: String,
    pub source: Sealed,
    pub timetable: Timetable,
    pub first_time: Timestamp,
    pub time: Timestamp,
    pub was_asked_for: bool,
    /// Why it is to be recorded as failed instead.
    pub refusal: Option<String>,
}

/// What another schedule has done for a time.
#[derive(PartialEq)]
enum Upstream {
    Succeeded,
    Pending,
    /// After this or the next, only a user can still make it succeed.
    Failed,
    NotRun,
}

impl Schedules {
    /// `job` gives a job's status and end.
    pub fn follow_jobs(&mut self, job: impl Fn(&JobId) -> Option<(Status, Option<Timestamp>)>) {
        for schedule in self.all.values_mut() {
            let state = &mut schedule.state;
            for run in &mut state.runs {
                // A job that the scheduler has forgotten must not hold the schedule up for ever.
                let forgotten = (if run.status.has_ended() { run.status } else { Status::Failed }, run.ended_at);
                let now = job(&run.job).unwrap_or(forgotten);
                if now == (run.status, run.ended_at) {
                    continue;
                }
                (run.status, run.ended_at) = now;
                if run.status == Status::Succeeded {
                    state.last_success_at = state.last_success_at.max(run.ended_at);
                    state.succeeded_until = state.succeeded_until.max(Some(run.time));
                }
                schedule.is_changed = true;
            }
        }
    }

    pub fn due(&mut self, now: Timestamp) -> Vec<Firing> {
        self.all.values_mut().for_each(|schedule| schedule.skip_missed(now));
        self.all.keys().filter_map(|name| self.next_firing(name, now).ok().flatten()).collect()
    }

    /// The error says what a run that is due waits for.
    pub(super) fn next_firing(&self, name: &str, now: Timestamp) -> Result<Option<Firing>, String> {
        let schedule = &self.all[name];
        let (own, asked) = (schedule.next.filter(|next| *next <= now), schedule.state.asked.front().copied());
        let Some(timetable) = schedule.timetable.as_ref().ok().filter(|_| own.or(asked).is_some()) else {
            return Ok(None);
        };
        if let Some(run) = schedule.running() {
            return Err(format!("its job {} to end", run.job));
        }
        let firing = |first_time: Timestamp, time, was_asked_for, refusal| Firing {
            schedule: name.to_owned(),
            revision: schedule.revision,
            request_id: match was_asked_for {
                true => format!("schedule {:x}, run {}", schedule.state.id, schedule.state.asked_before),
                false => format!("schedule {:x}, {first_time}", schedule.state.id),
            },
            source: schedule.definition.source.clone(),
            timetable: timetable.clone(),
            first_time,
            time,
            was_asked_for,
            refusal,
        };
        let first_in =
            |state: Upstream, time| schedule.definition.after.iter().find(|other| self.upstream(other, time) == state);
        let awaited = |other: &String| format!("the schedule {other} to succeed");
        let refusal =
            |other: &String| format!("it was not run, since the schedule {other} has not succeeded for this time");
        let mut wait = None;
        if let Some(first_time) = own {
            let time = schedule.last_alike(timetable, first_time, now);
            let is_overtaken = timetable.after(time).is_some_and(|next| next <= now);
            let lacking = first_in(Upstream::Failed, time).or_else(|| first_in(Upstream::NotRun, time));
            match (lacking, first_in(Upstream::Pending, time)) {
                (None, None) => return Ok(Some(firing(first_time, time, false, None))),
                (Some(other), _) if is_overtaken => {
                    return Ok(Some(firing(first_time, time, false, Some(refusal(other)))));
                }
                (Some(other), _) | (_, Some(other)) => wait = Some(awaited(other)),
            }
        }
        // A user who asks for a past time knows whether it can run, if the other schedule has no run for it.
        match asked.map(|time| (time, first_in(Upstream::Pending, time))) {
            Some((time, None)) => Ok(Some(firing(time, time, true, first_in(Upstream::Failed, time).map(refusal)))),
            Some((_, Some(other))) => Err(wait.unwrap_or_else(|| awaited(other))),
            None => wait.map_or(Ok(None), Err),
        }
    }

    /// The other schedule's run that counts is that for its last time up to `time`, or one asked for before its next.
    fn upstream(&self, name: &str, time: Timestamp) -> Upstream {
        let Some(Schedule { definition, state, timetable: Ok(timetable), next, .. }) = self.all.get(name) else {
            return Upstream::NotRun;
        };
        let Some(needed) = timetable.up_to(time) else { return Upstream::NotRun };
        // Without dates, any later run does the same work.
        let end = timetable.after(needed).filter(|_| !definition.dates.is_empty()).unwrap_or(Timestamp::MAX);
        let runs = || state.runs.iter().filter(|run| run.time >= needed && run.first_time < end);
        let is_forgotten =
            state.runs.len() == KEPT_RUNS && runs().next().is_none() && state.succeeded_until >= Some(needed);
        if runs().any(|run| !run.status.has_ended()) && !runs().any(|run| run.status == Status::Succeeded)
            || next.is_some_and(|next| next <= needed)
            || state.asked.iter().any(|asked| (needed..end).contains(asked))
        {
            Upstream::Pending
        } else if is_forgotten || runs().any(|run| run.status == Status::Succeeded) {
            Upstream::Succeeded
        } else if runs().next().is_some() {
            Upstream::Failed
        } else {
            Upstream::NotRun
        }
    }

    /// Whether nothing has changed since the firing was found to be due.
    pub fn is_current(&self, firing: &Firing) -> bool {
        self.all
            .get(&firing.schedule)
            .is_some_and(|schedule| schedule.revision == firing.revision && !schedule.is_changed)
    }

    pub fn fired(&mut self, firing: &Firing, job: JobId) {
        let Some(schedule) = self.all.get_mut(&firing.schedule) else { return };
        let Firing { first_time, time, was_asked_for, .. } = *firing;
        if was_asked_for {
            schedule.state.asked.pop_front();
            schedule.state.asked_before += 1;
        } else {
            schedule.move_to(time);
        }
        schedule.add_run(Run { first_time, time, was_asked_for, job, status: Status::Queued, ended_at: None });
    }

    /// Each schedule that has just become late, with the time that it is late for.
    pub fn newly_late(&mut self, now: Timestamp) -> Vec<(String, Timestamp, Option<JobId>)> {
        let mut late = Vec::new();
        for (name, schedule) in &mut self.all {
            let overdue = schedule.overdue(now);
            if schedule.state.is_late != overdue.is_some() {
                (schedule.state.is_late, schedule.is_changed) = (overdue.is_some(), true);
                late.extend(overdue.map(|(time, job)| (name.clone(), time, job)));
            }
        }
        late
    }
}

impl Schedule {
    pub(super) fn running(&self) -> Option<&Run> {
        self.state.runs.iter().find(|run| !run.status.has_ended())
    }

    pub(super) fn add_run(&mut self, run: Run) {
        self.state.runs.push_back(run);
        if self.state.runs.len() > KEPT_RUNS {
            self.state.runs.pop_front();
        }
        self.is_changed = true;
    }

    /// Takes all times up to `time` as done.
    pub(super) fn move_to(&mut self, time: Timestamp) {
        self.state.done_until = self.state.done_until.max(time);
        self.find_next();
        self.is_changed = true;
    }

    pub(super) fn find_next(&mut self) {
        let timetable = self.timetable.as_ref().ok().filter(|_| !self.state.is_paused);
        self.next = timetable.and_then(|timetable| timetable.after(self.state.done_until));
    }

    /// The last of the times that are due and give the same job as `first`. Times with other dates each get their run.
    fn last_alike(&self, timetable: &Timetable, first: Timestamp, now: Timestamp) -> Timestamp {
        if self.definition.dates.is_empty() {
            return timetable.up_to(now).unwrap_or(first).max(first);
        }
        let dates_at = |time| dates::values(&self.definition.dates, &timetable.zoned(time));
        let dates = dates_at(first);
        let alike = timetable.all_after(first).take_while(|&time| time <= now && dates_at(time) == dates);
        alike.take(MOST_JOINED).last().unwrap_or(first)
    }

    fn skip_missed(&mut self, now: Timestamp) {
        let is_due = self.next.is_some_and(|next| next <= now);
        let timetable = self.timetable.as_ref().ok().filter(|_| self.definition.skips_missed && is_due);
        let Some(latest) = timetable.and_then(|timetable| timetable.up_to(now)) else { return };
        // To wait for another schedule is not to miss a time.
        let is_stale = self.definition.after.is_empty() && now.duration_since(latest) > GRACE;
        if is_stale || self.running().is_some() {
            self.move_to(latest);
        } else if self.next < Some(latest) {
            self.move_to(latest - SignedDuration::from_secs(1));
        }
    }

    fn overdue(&self, now: Timestamp) -> Option<(Timestamp, Option<JobId>)> {
        let running = self.running().filter(|run| !run.was_asked_for);
        let time = running.map(|run| run.first_time).or(self.next).filter(|time| *time <= now)?;
        let allowed = match self.definition.late_after_seconds {
            Some(seconds) => SignedDuration::from_secs(seconds.into()),
            None => {
                let next = self.timetable.as_ref().ok()?.after(time).unwrap_or(Timestamp::MAX);
                let to_end = next.duration_since(time).max(LEAST_TIME_TO_END);
                let has_started = running.is_some_and(|run| run.status != Status::Queued);
                if has_started { to_end } else { to_end.min(USUAL_TIME_TO_START) }
            }
        };
        (now.duration_since(time) > allowed).then(|| (time, running.map(|run| run.job.clone())))
    }
}
