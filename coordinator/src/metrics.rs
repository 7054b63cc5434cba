//! The state of the cluster as Prometheus metrics. Only the leader reports it, so sums over coordinators are right.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use drover_proto::{Following, Job, JobState, Schedule, SplitCounts, Worker};
use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use crate::Coordinator;
use crate::scheduler::records::{Change, Status, TaskState};

/// A leader that waits for its store answers nothing, and is then reported as not leading.
const LEADER_WAIT: Duration = Duration::from_secs(2);

type ByState<M> = Family<[(&'static str, &'static str); 1], M>;

/// What happened while this process led.
#[derive(Clone, Default)]
pub struct Counters {
    succeeded: Counter,
    failed: Counter,
    cancelled: Counter,
    retries: Counter,
}

impl Counters {
    pub fn count(&self, change: &Change) {
        let counter = match change {
            Change::Job(job) if job.status == Status::Succeeded => &self.succeeded,
            Change::Job(job) if job.status == Status::Failed => &self.failed,
            Change::Job(job) if job.status == Status::Cancelled => &self.cancelled,
            Change::Task(_, _, task) if task.attempts > 1 && matches!(task.state, TaskState::Running { .. }) => {
                &self.retries
            }
            _ => return,
        };
        counter.inc();
    }
}

pub async fn measure(coordinator: &Coordinator, registry: &mut Registry) {
    let counters = &coordinator.counters;
    let ended = ByState::<Counter>::default();
    for (state, counter) in
        [("succeeded", &counters.succeeded), ("failed", &counters.failed), ("cancelled", &counters.cancelled)]
    {
        ended.get_or_create(&[("state", state)]).inc_by(counter.get());
    }
    registry.register("jobs_ended", "Jobs that have ended", ended);
    registry.register("retries", "Attempts at a task after its first", counters.retries.clone());

    let state = coordinator.on_leader(|leader, now| {
        let routine = (leader.schedules.views(now), leader.alerts.count());
        (leader.scheduler.unfinished_jobs(), leader.scheduler.workers(), routine, now)
    });
    let state = tokio::time::timeout(LEADER_WAIT, state).await.ok().and_then(Result::ok);
    registry.register("leader", "1 on the coordinator that leads", ConstGauge::new(i64::from(state.is_some())));
    if let Some((jobs, workers, (schedules, waiting_alerts), now)) = state {
        measure_routine(registry, &schedules, waiting_alerts);
        measure_cluster(registry, &jobs, &workers, now);
        measure_followers(registry, &jobs);
    }
}

fn measure_routine(registry: &mut Registry, schedules: &[Schedule], waiting_alerts: usize) {
    let [last_success, late] = [(); 2].map(|()| Family::<[(&str, String); 1], Gauge>::default());
    for schedule in schedules {
        let label = [("schedule", schedule.name.clone())];
        last_success.get_or_create(&label).set(schedule.last_success_at.map_or(0, |time| time.seconds));
        late.get_or_create(&label).set(schedule.is_late.into());
    }
    registry.register("schedule_last_success_timestamp_seconds", "When a run last succeeded, or 0", last_success);
    registry.register("schedule_late", "1 while a run of the schedule is late", late);
    registry.register(
        "alerts_waiting",
        "Alerts that a webhook has yet to take",
        ConstGauge::new(waiting_alerts as i64),
    );
}

fn measure_cluster(registry: &mut Registry, jobs: &[Job], workers: &[Worker], now: Timestamp) {
    let in_state = |state| jobs.iter().filter(move |job| job.state() == state);
    let states = [("queued", JobState::Queued), ("running", JobState::Running), ("stopping", JobState::Stopping)];
    let counts = states.map(|(name, state)| (name, in_state(state).count() as i64));
    registry.register("jobs", "Jobs that have not ended", by_state(counts));

    let splits = |count: fn(SplitCounts, u32) -> u32| -> i64 {
        in_state(JobState::Running).map(|job| i64::from(count(job.splits.unwrap_or_default(), job.channels))).sum()
    };
    let counts = [("waiting", splits(|splits, _| splits.waiting)), ("running", splits(|splits, _| splits.running))];
    registry.register("splits", "Unfinished splits of running jobs", by_state(counts));

    let mut gauge = |name, help, value: i64| registry.register(name, help, ConstGauge::new(value));
    // Waiting splits alone would ask for workers that the jobs' channels cannot use.
    let wanted = splits(|splits, channels| channels.min(splits.waiting + splits.running));
    gauge("slots_wanted", "Splits that would run at once if there were workers enough", wanted);
    let alive = workers.iter().filter(|worker| !worker.draining);
    gauge("workers", "Workers that take tasks", alive.clone().count() as i64);
    gauge("slots", "Tasks that these workers can run at once", alive.map(|worker| i64::from(worker.slots)).sum());
    let copying = in_state(JobState::Running).filter(|job| job.splits.is_some_and(|splits| splits.done < splits.total));
    let age = copying.filter_map(|job| job.snapshot_at).map(|taken| now.as_second() - taken.seconds).max();
    gauge("snapshot_age_seconds", "Age of the oldest snapshot that a job holds", age.unwrap_or_default());
}

/// Prometheus keeps the label `job` for itself.
fn measure_followers(registry: &mut Registry, jobs: &[Job]) {
    let mut gauges = |name: &str, help: &str, value: fn(&Following) -> f64| {
        let family = Family::<[(&str, String); 1], Gauge<f64, AtomicU64>>::default();
        for (job, following) in jobs.iter().filter_map(|job| Some((job, job.following.as_ref()?))) {
            family.get_or_create(&[("job_id", job.job_id.clone())]).set(value(following));
        }
        registry.register(name, help, family);
    };
    gauges("follow_lag_seconds", "Age of the oldest change that a follower's target lacks", |lag| lag.lag_seconds);
    gauges("follow_lag_bytes", "Log that a follower has yet to apply", |lag| lag.lag_bytes as f64);
    gauges("follow_held_bytes", "Log that the source keeps only for a follower", |lag| lag.held_bytes as f64);
    gauges("follow_changes_per_second", "Changes that a follower applies", |lag| lag.changes_per_second);
}

fn by_state(counts: impl IntoIterator<Item = (&'static str, i64)>) -> ByState<Gauge> {
    let family = ByState::<Gauge>::default();
    for (state, count) in counts {
        family.get_or_create(&[("state", state)]).set(count);
    }
    family
}
