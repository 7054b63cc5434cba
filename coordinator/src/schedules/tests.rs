use std::collections::BTreeMap;

use super::*;
use crate::scheduler::records::Sealed;

/// Schedules, their store, and the jobs that they have submitted.
#[derive(Default)]
struct World {
    schedules: Schedules,
    store: BTreeMap<String, Vec<u8>>,
    jobs: BTreeMap<JobId, Status>,
}

fn at(time: &str) -> Timestamp {
    format!("2027-01-{time}:00Z").parse().unwrap()
}

fn definition(cron: &str, dates: &[&str]) -> Definition {
    Definition {
        cron: cron.to_owned(),
        zone: "UTC".to_owned(),
        source: Sealed("".into()),
        dates: dates.iter().map(|date| (*date).to_owned()).collect(),
        skips_missed: false,
        after: Vec::new(),
        late_after_seconds: None,
        starts_paused: false,
        is_from_file: false,
    }
}

impl World {
    fn with(schedules: impl IntoIterator<Item = (&'static str, Definition)>) -> Self {
        let mut world = Self::default();
        for (name, definition) in schedules {
            world.schedules.put(name, definition, 1, at("01T00:00")).unwrap();
        }
        world
    }

    /// What fires at a time. Each step is taken by a new leader.
    fn step(&mut self, now: &str) -> String {
        for write in self.schedules.take_writes().unwrap() {
            let Write::Put(key, value) = write else { unreachable!() };
            self.store.insert(key, value);
        }
        self.schedules = Schedules::stored(&self.store.clone().into_iter().collect::<Vec<_>>()).unwrap();
        self.schedules.follow_jobs(|id| Some((self.jobs[id], None)));
        let mut fired = Vec::new();
        for firing in self.schedules.due(at(now)) {
            let id = JobId(format!("{} {}", firing.schedule, firing.time.strftime("%dT%H:%M")));
            self.jobs.insert(id.clone(), if firing.refusal.is_some() { Status::Failed } else { Status::Running });
            fired.push(format!("{id}{}", if firing.refusal.is_some() { " refused" } else { "" }));
            self.schedules.fired(&firing, id);
        }
        fired.join(", ")
    }

    fn end_jobs(&mut self, status: Status) {
        self.jobs.values_mut().filter(|job| !job.has_ended()).for_each(|job| *job = status);
    }

    /// All that fires at a time, if each job succeeds at once.
    fn drain(&mut self, now: &str) -> String {
        let step = || {
            self.end_jobs(Status::Succeeded);
            Some(self.step(now)).filter(|fired| !fired.is_empty())
        };
        std::iter::from_fn(step).collect::<Vec<_>>().join(", ")
    }
}

#[test]
fn a_time_fires_once_even_if_the_clock_is_set_back() {
    let mut world = World::with([("a", definition("0 2 * * *", &[]))]);
    let fired = ["01T01:59", "01T02:00", "01T01:00", "01T02:00", "02T02:01"].map(|now| world.drain(now));
    assert_eq!(fired, ["", "a 01T02:00", "", "", "a 02T02:00"]);
}

#[test]
fn missed_times_are_run_once_for_each_job_that_they_give() {
    assert_eq!(World::with([("a", definition("0 * * * *", &[]))]).drain("03T05:30"), "a 03T05:00");
    let mut dated = World::with([("a", definition("0 * * * *", &["$bizdate"]))]);
    assert_eq!(dated.drain("03T05:30"), "a 01T23:00, a 02T23:00, a 03T05:00");
}

#[test]
fn runs_never_overlap_and_a_schedule_may_skip_what_it_missed() {
    for (skips_missed, expected) in [(false, "a 01T03:00"), (true, "")] {
        let mut world = World::with([("a", Definition { skips_missed, ..definition("0 * * * *", &[]) })]);
        assert_eq!(["01T01:00", "01T02:00", "01T03:00"].map(|now| world.step(now)), ["a 01T01:00", "", ""]);
        assert_eq!(world.drain("01T03:00"), expected);
        assert_eq!(world.drain("01T04:30").is_empty(), skips_missed);
        assert_eq!(world.drain("01T07:00"), "a 01T07:00");
    }
}

#[test]
fn a_schedule_waits_for_the_other_ones_run_of_its_own_day() {
    let waiting = Definition { after: vec!["a".to_owned()], ..definition("0 3 * * *", &["$bizdate"]) };
    let mut world = World::with([("a", definition("0 2 * * *", &["$bizdate"])), ("b", waiting)]);
    assert_eq!(["01T02:00", "01T03:00"].map(|now| world.step(now)), ["a 01T02:00", ""]);
    assert_eq!(world.drain("01T03:10"), "b 01T03:00");

    world.step("02T02:00");
    world.end_jobs(Status::Failed);
    assert_eq!(world.step("02T03:00"), "");
    assert_eq!(world.schedules.view("b", at("02T03:00")).unwrap().waiting_for, "the schedule a to succeed");
    assert_eq!(world.drain("03T02:00"), "a 03T02:00");
    assert_eq!(world.drain("03T03:00"), "b 02T03:00 refused, b 03T03:00");

    for name in ["b", "a"] {
        let request = RunScheduleRequest { name: name.to_owned(), from: "2027-01-02".to_owned(), ..Default::default() };
        world.schedules.ask_for_runs(&request, at("03T09:00")).unwrap();
    }
    assert_eq!(world.step("03T09:00"), "a 02T02:00");
    assert_eq!(world.drain("03T09:00"), "b 02T03:00");
    assert!(
        world.schedules.check_after("a", &["b".to_owned()]).is_err() && world.schedules.check_removal("a").is_err()
    );
}

#[test]
fn a_past_day_is_not_run_if_it_failed_in_the_other_schedule() {
    let waiting = Definition { after: vec!["a".to_owned()], ..definition("0 3 * * *", &["$bizdate"]) };
    let mut world = World::with([("a", definition("0 2 * * *", &["$bizdate"])), ("b", waiting)]);
    let ask = |world: &mut World, name: &str, from: &str| {
        let (name, from, to) = (name.to_owned(), from.to_owned(), "2026-12-30".to_owned());
        world
            .schedules
            .ask_for_runs(&RunScheduleRequest { name, from, to, ..Default::default() }, at("01T00:00"))
            .unwrap();
    };
    ask(&mut world, "a", "2026-12-30");
    world.step("01T00:00");
    world.end_jobs(Status::Failed);
    ask(&mut world, "b", "2026-12-29");
    assert_eq!(world.drain("01T00:00"), "b 29T03:00, b 30T03:00 refused");
}

#[test]
fn a_schedule_that_is_replaced_stays_paused() {
    let mut world = World::with([("a", Definition { starts_paused: true, ..definition("0 2 * * *", &[]) })]);
    world.schedules.put("a", definition("0 2 * * *", &[]), 1, at("01T01:00")).unwrap();
    assert_eq!(world.drain("01T03:00"), "");
}

#[test]
fn times_during_a_pause_are_not_run() {
    let mut world = World::with([("a", definition("0 2 * * *", &["$bizdate"]))]);
    world.schedules.pause("a", true, at("01T01:00")).unwrap();
    assert_eq!(world.drain("02T05:00"), "");
    world.schedules.pause("a", false, at("02T05:00")).unwrap();
    assert_eq!(world.drain("03T05:00"), "a 03T02:00");
}

#[test]
fn a_run_is_reported_late_once() {
    let mut world = World::with([("a", Definition { late_after_seconds: Some(600), ..definition("0 2 * * *", &[]) })]);
    world.step("01T02:00");
    let late = ["01T02:10", "01T02:11", "01T02:12"].map(|now| world.schedules.newly_late(at(now)).len());
    assert_eq!(late, [0, 1, 0]);
}
