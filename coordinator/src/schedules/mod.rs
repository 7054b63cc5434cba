//! Schedules: jobs that the leader submits by itself, at the times of a cron expression.

pub mod dates;
pub mod definitions;
mod firing;
pub mod records;
#[cfg(test)]
mod tests;
mod timetable;

use std::collections::{BTreeMap, BTreeSet};

use drover_common::work::JobId;
use drover_common::{Error, Result};
use drover_proto::{self as api, JobState, PlannedRun, RunScheduleRequest, ScheduledRun};
use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};

pub use self::firing::Firing;
use self::records::{Definition, Run, State};
use self::timetable::Timetable;
use crate::scheduler::records::{Origin, Status};
use crate::scheduler::timestamp;
use crate::store::{Write, layout};

pub const SCHEDULES: &str = "schedules/";
const MOST_SCHEDULES: usize = 5000;
/// Of one schedule.
const MOST_ASKED_RUNS: usize = 10_000;

#[derive(Default)]
pub struct Schedules {
    all: BTreeMap<String, Schedule>,
    /// Those whose record cannot be read, with the reason. They can be replaced or removed.
    damaged: BTreeMap<String, String>,
    writes: Vec<Write>,
    last_revision: u64,
}

struct Schedule {
    definition: Definition,
    state: State,
    timetable: Result<Timetable>,
    /// The first time that is not done. `None` while it is paused.
    next: Option<Timestamp>,
    /// Its state has yet to be stored.
    is_changed: bool,
    /// Differs each time that it is stored.
    revision: u64,
}

impl Schedule {
    fn new(definition: Definition, state: State) -> Self {
        let timetable = Timetable::new(&definition.cron, &definition.zone);
        let mut schedule = Self { definition, state, timetable, next: None, is_changed: false, revision: 0 };
        schedule.find_next();
        schedule
    }

    fn pause(&mut self, is_paused: bool, now: Timestamp) {
        let was_paused = std::mem::replace(&mut self.state.is_paused, is_paused);
        if is_paused {
            self.state.asked.clear();
        }
        self.move_to(if was_paused { now } else { Timestamp::MIN });
    }
}

impl Schedules {
    /// Reads back all that is listed under [`SCHEDULES`].
    pub fn stored(listing: &[(String, Vec<u8>)]) -> Result<Self> {
        let values: BTreeMap<&str, &[u8]> = listing.iter().map(|(key, value)| (key.as_str(), &value[..])).collect();
        let mut schedules = Self::default();
        // The state is written first, so one without a definition is that of an addition which was cut off.
        for name in values.keys().filter_map(|key| key.strip_prefix(SCHEDULES)?.strip_suffix("/definition")) {
            let [definition, state] = ["definition", "state"].map(|part| key(name, part));
            let value = |key: &str| values.get(key).copied().unwrap_or_default();
            let read =
                || Ok((layout::decode(&definition, value(&definition))?, layout::decode(&state, value(&state))?));
            match layout::damage_apart(read())? {
                Ok((definition, state)) => {
                    drop(schedules.all.insert(name.to_owned(), Schedule::new(definition, state)))
                }
                Err(error) => drop(schedules.damaged.insert(name.to_owned(), error.to_string())),
            }
        }
        Ok(schedules)
    }

    /// What must be stored, after the scheduler's changes.
    pub fn take_writes(&mut self) -> Result<Vec<Write>> {
        for (name, schedule) in self.all.iter_mut().filter(|(_, schedule)| schedule.is_changed) {
            self.last_revision += 1;
            (schedule.is_changed, schedule.revision) = (false, self.last_revision);
            self.writes.push(Write::Put(key(name, "state"), layout::encode(&schedule.state)?));
        }
        Ok(std::mem::take(&mut self.writes))
    }

    pub fn definition(&self, name: &str) -> Option<&Definition> {
        self.all.get(name).map(|schedule| &schedule.definition)
    }

    /// The values of the dates in a scheduled job. Empty for any other job.
    pub fn dates_of(&self, origin: &Origin) -> BTreeMap<String, String> {
        let schedule = origin.schedule.as_ref().and_then(|name| self.all.get(name));
        match (schedule, origin.time) {
            (Some(Schedule { definition, timetable: Ok(timetable), .. }), Some(time)) => {
                dates::values(&definition.dates, &timetable.zoned(time))
            }
            _ => BTreeMap::new(),
        }
    }

    pub fn names_from_file(&self) -> Vec<String> {
        self.all.iter().filter(|(_, schedule)| schedule.definition.is_from_file).map(|(name, _)| name.clone()).collect()
    }

    /// Adds a schedule, or replaces its definition and keeps its runs. `id` is for a new one.
    pub fn put(&mut self, name: &str, definition: Definition, id: u64, now: Timestamp) -> Result<()> {
        if self.all.len() >= MOST_SCHEDULES && !self.all.contains_key(name) {
            return Err(Error::user(format!("a cluster may have at most {MOST_SCHEDULES} schedules")));
        }
        let old = self.all.remove(name);
        let was = old.as_ref().map(|old| &old.definition);
        let is_retimed = was.is_none_or(|was| (&was.cron, &was.zone) != (&definition.cron, &definition.zone));
        // Only a change to the operator's file lifts a pause.
        let changes_pause = match definition.is_from_file {
            true => was.is_none_or(|was| was.starts_paused != definition.starts_paused),
            false => definition.starts_paused,
        };
        let mut schedule = Schedule::new(definition, old.map_or(State { id, ..State::default() }, |old| old.state));
        // Times of the new expression that are past were never promised.
        schedule.move_to(if is_retimed { now } else { Timestamp::MIN });
        if changes_pause {
            schedule.pause(schedule.definition.starts_paused, now);
        }
        self.writes.push(Write::Put(key(name, "state"), layout::encode(&schedule.state)?));
        self.writes.push(Write::Put(key(name, "definition"), layout::encode(&schedule.definition)?));
        self.damaged.remove(name);
        self.all.insert(name.to_owned(), schedule);
        Ok(())
    }

    /// Fails unless a schedule `name` can wait for those in `after`.
    pub fn check_after(&self, name: &str, after: &[String]) -> Result<()> {
        after.iter().filter(|other| *other != name).try_for_each(|other| self.find(other).map(drop))?;
        let (mut pending, mut reached): (Vec<&String>, _) = (after.iter().collect(), BTreeSet::new());
        while let Some(other) = pending.pop() {
            if other == name {
                return Err(Error::user(format!("the schedule {name} would wait for itself")));
            }
            pending.extend(
                self.definition(other).filter(|_| reached.insert(other)).into_iter().flat_map(|other| &other.after),
            );
        }
        Ok(())
    }

    pub fn check_removal(&self, name: &str) -> Result<()> {
        let waiting = self.all.iter().find(|(_, other)| other.definition.after.iter().any(|awaited| awaited == name));
        match waiting {
            Some((other, _)) => {
                Err(Error::user(format!("the schedule {other} waits for {name}; change or remove it first")))
            }
            None => Ok(()),
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.all.remove(name);
        self.damaged.remove(name);
        self.writes.push(Write::DeletePrefix(key(name, "")));
    }

    pub fn pause(&mut self, name: &str, is_paused: bool, now: Timestamp) -> Result<()> {
        self.find(name)?;
        self.all.get_mut(name).into_iter().for_each(|schedule| schedule.pause(is_paused, now));
        Ok(())
    }

    pub fn ask_for_runs(&mut self, request: &RunScheduleRequest, now: Timestamp) -> Result<Vec<PlannedRun>> {
        let Schedule { definition, state, timetable, .. } = self.find(&request.name)?;
        let timetable = timetable.as_ref().map_err(Clone::clone)?;
        let times = match (request.from.as_str(), request.to.as_str()) {
            ("", "") => vec![Timestamp::from_second(now.as_second()).map_err(Error::internal)?],
            _ if definition.dates.is_empty() => {
                return Err(Error::user(
                    "the job uses no date, such as ${bizdate}, so a past day's run would be today's",
                ));
            }
            (from, to) => times_of_days(timetable, from, if to.is_empty() { from } else { to }, now)?,
        };
        let mut runs: Vec<_> =
            times.into_iter().map(|time| (time, dates::values(&definition.dates, &timetable.zoned(time)))).collect();
        runs.dedup_by(|(_, dates), (_, earlier)| dates == earlier);
        if state.asked.len() + runs.len() > MOST_ASKED_RUNS {
            return Err(too_many_runs());
        }
        let shown = |time| timetable.zoned(time).strftime("%Y-%m-%d %H:%M:%S%:z").to_string();
        let planned =
            runs.iter().map(|(time, dates)| PlannedRun { time: shown(*time), dates: dates.clone() }).collect();
        let is_repeated = !request.request_id.is_empty() && request.request_id == state.last_request_id;
        if let Some(schedule) = self.all.get_mut(&request.name).filter(|_| !request.dry_run && !is_repeated) {
            schedule.state.asked.extend(runs.iter().map(|(time, _)| *time));
            schedule.state.last_request_id.clone_from(&request.request_id);
            schedule.is_changed = true;
        }
        Ok(planned)
    }

    /// Fails if a schedule's job cannot be run again by hand just now.
    pub fn check_idle(&self, name: &str) -> Result<()> {
        match self.all.get(name).and_then(Schedule::running) {
            Some(run) => {
                Err(Error::user(format!("the schedule {name} is running job {}; wait for it, or cancel it", run.job)))
            }
            None => Ok(()),
        }
    }

    /// Counts a job that a user has run again as the schedule's own.
    pub fn adopt(&mut self, name: &str, time: Timestamp, job: JobId) {
        let Some(schedule) = self.all.get_mut(name) else { return };
        let first_time = schedule.state.runs.iter().find(|run| run.time == time).map_or(time, |run| run.first_time);
        schedule.add_run(Run { first_time, time, was_asked_for: true, job, status: Status::Queued, ended_at: None });
    }

    pub fn views(&self, now: Timestamp) -> Vec<api::Schedule> {
        let names: BTreeSet<&String> = self.all.keys().chain(self.damaged.keys()).collect();
        names.into_iter().filter_map(|name| self.view(name, now).ok()).collect()
    }

    pub fn view(&self, name: &str, now: Timestamp) -> Result<api::Schedule> {
        let mended = |fault: &str| format!("a user to add it again: {fault}");
        if let Some(damage) = self.damaged.get(name) {
            return Ok(api::Schedule {
                name: name.to_owned(),
                waiting_for: mended(damage),
                is_late: true,
                ..Default::default()
            });
        }
        let Schedule { definition, state, timetable, next, .. } = self.find(name)?;
        let run = |run: &Run| ScheduledRun {
            time: Some(timestamp(run.time)),
            job_id: run.job.0.clone(),
            state: JobState::from(run.status).into(),
        };
        let fault = timetable.as_ref().err().map(|error| mended(&error.to_string()));
        Ok(api::Schedule {
            name: name.to_owned(),
            cron: definition.cron.clone(),
            zone: definition.zone.clone(),
            paused: state.is_paused,
            skip_missed: definition.skips_missed,
            after: definition.after.clone(),
            late_after_seconds: definition.late_after_seconds.unwrap_or_default(),
            is_from_file: definition.is_from_file,
            next_at: next.map(timestamp),
            is_late: state.is_late || fault.is_some(),
            waiting_for: fault.or_else(|| self.next_firing(name, now).err()).unwrap_or_default(),
            queued: state.asked.len() as u32,
            last_success_at: state.last_success_at.map(timestamp),
            runs: state.runs.iter().rev().map(run).collect(),
            warnings: Vec::new(),
        })
    }

    fn find(&self, name: &str) -> Result<&Schedule> {
        self.all.get(name).ok_or_else(|| Error::user(format!("there is no schedule {name}")))
    }
}

fn key(name: &str, part: &str) -> String {
    format!("{SCHEDULES}{name}/{part}")
}

fn too_many_runs() -> Error {
    Error::user(format!("at most {MOST_ASKED_RUNS} runs of a schedule may wait; ask for fewer days at a time"))
}

/// Those that are past.
fn times_of_days(timetable: &Timetable, from: &str, to: &str, now: Timestamp) -> Result<Vec<Timestamp>> {
    let start = |day: &str, days_later: i64| {
        let start = || {
            day.parse::<Date>()?
                .checked_add(jiff::Span::new().days(days_later))?
                .to_zoned_datetime(timetable.zone.clone())
        };
        start()
            .map(|start| start.timestamp())
            .map_err(|_| Error::user(format!("{day:?} is no day, such as 2027-01-31")))
    };
    let (start, end) = (start(from, 0)?, start(to, 1)?);
    let before = start.checked_sub(SignedDuration::from_secs(1)).map_err(Error::user)?;
    let times = timetable.all_after(before).take_while(|time| *time < end && *time <= now);
    match times.take(MOST_ASKED_RUNS + 1).collect::<Vec<_>>() {
        times if times.is_empty() => Err(Error::user(format!("the schedule has no past time from {from} to {to}"))),
        times if times.len() > MOST_ASKED_RUNS => Err(too_many_runs()),
        times => Ok(times),
    }
}
