//! Runs the scheduler through random histories of deaths, delays, repeats and failovers.
//!
//! The workers, the store and the target are models; the scheduler and its records are real. A failover keeps only a
//! random prefix of the changes that were on their way to the store. In every history:
//!
//! - each task commits once, and only after the stages before it;
//! - a job succeeds only if its comparisons have found no difference;
//! - a job that reserves the target runs alone, and so does a job among those that claim one checkpoint;
//! - the checkpoint has been moved by exactly the jobs that have succeeded, and no job's rows are left out of it;
//! - every job ends, and then leaves memory.

mod disk;
mod jobs;
mod streams;

use drover_common::work::{JobId, Outcome};
use drover_common::{Error, ErrorKind};
use drover_proto::report_request::Result as Reported;
use drover_proto::{Ack, AskToCommitRequest, Assumption, Counts, HeldLease, Lease, PollRequest, ReportRequest};
use jiff::{SignedDuration, Timestamp};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use self::disk::Disk;
use self::jobs::{CHECKPOINT, DIFFERS, JobModel, Kind, ROWS_PER_SPLIT, Transaction, judge, movers};
use super::records::{Status, StoredJob, WorkerId, WorkerRecord};
use super::unloading::KEPT_AFTER_USE;
use super::{LeaderAction, Policy, Scheduler, Version};

#[derive(Clone)]
enum Phase {
    Leased,
    Written,
    Granted,
    Streaming(streams::InBatch),
    Reporting(Reported, Counts),
}

struct Held {
    lease: Lease,
    phase: Phase,
    told_to_stop: bool,
}

/// A worker whose lease has expired goes on as a zombie, until it dies.
struct Process {
    id: WorkerId,
    tasks: Vec<Held>,
}

#[derive(Clone)]
enum Message {
    Ask(AskToCommitRequest),
    Report(ReportRequest),
}

struct World {
    rng: SmallRng,
    now: Timestamp,
    /// The chance of each fault, which drops to zero so that the jobs can end.
    chaos: f64,
    jobs: Vec<JobModel>,
    /// The jobs that can never succeed, and that the user no longer resumes.
    given_up: Vec<JobId>,
    scheduler: Scheduler,
    disk: Disk,
    alive: Vec<WorkerId>,
    processes: Vec<Process>,
    /// Copies of earlier messages, to be delivered late.
    echoes: Vec<Message>,
    /// Ended jobs that this leader has read for other callers, to be loaded late.
    slow_reads: Vec<(StoredJob, Version)>,
}

fn worker_record() -> WorkerRecord {
    WorkerRecord { name: String::new(), slots: 2, allowed_paths: Vec::new() }
}

/// The place of a job's model.
fn place(id: &str) -> usize {
    id.parse().unwrap()
}

impl World {
    fn new(seed: u64, jobs: usize) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        Self {
            chaos: rng.random_range(0.0..0.06),
            jobs: (0..jobs).map(|number| JobModel::random(number, &mut rng)).collect(),
            given_up: Vec::new(),
            rng,
            now: Timestamp::UNIX_EPOCH,
            scheduler: Scheduler::new(Policy::default(), judge, Vec::new(), Vec::new()),
            disk: Disk::default(),
            alive: Vec::new(),
            processes: Vec::new(),
            echoes: Vec::new(),
            slow_reads: Vec::new(),
        }
    }

    fn fault(&mut self) -> bool {
        self.rng.random_bool(self.chaos)
    }

    fn status(&self, job: &JobModel) -> Option<Status> {
        self.disk.record(&job.id).map(|record| record.status)
    }

    /// One call to the leader. `None` if the leader dies on the way, or its reply is lost.
    fn call<T>(&mut self, act: impl FnOnce(&mut Scheduler, Timestamp) -> T) -> Option<T> {
        let reply = act(&mut self.scheduler, self.now);
        self.scheduler.advance(self.now);
        for job in self.scheduler.jobs.values() {
            assert!(job.leased.len() <= job.record.limits.channels as usize, "over the channel cap");
        }
        let mut changes = self.scheduler.take_changes();
        let (dies, has_changed) = (self.fault(), !changes.is_empty());
        if dies {
            changes.truncate(self.rng.random_range(0..=changes.len()));
        }
        changes.into_iter().for_each(|change| self.disk.write(change));
        if dies {
            self.fail_over();
        }
        if has_changed {
            self.check_stored_state();
        }
        (!dies && !self.fault()).then_some(reply)
    }

    /// As the leader's call of that name.
    fn call_with_jobs<T>(
        &mut self,
        needs: impl Fn(&Scheduler) -> Vec<JobId>,
        act: impl Fn(&mut Scheduler, Timestamp) -> T,
    ) -> Option<T> {
        let mut read = Vec::new();
        loop {
            let attempt = self.call(|scheduler, now| {
                read.drain(..).for_each(|(job, version)| scheduler.load(job, version, now));
                let missing = scheduler.unloaded_among(&needs(scheduler), now);
                if missing.is_empty() { Ok(act(scheduler, now)) } else { Err(missing) }
            });
            let missing = match attempt? {
                Ok(value) => return Some(value),
                Err(missing) => missing,
            };
            for (record, version) in missing {
                read.push((self.disk.read(&record), version));
                self.slow_reads.push((self.disk.read(&record), version));
            }
        }
    }

    fn fail_over(&mut self) {
        let workers = self.alive.iter().map(|&id| (id, worker_record())).collect();
        self.scheduler =
            Scheduler::new(Policy::default(), judge, workers, self.disk.checkpoints.clone().into_iter().collect());
        self.disk.records().for_each(|record| self.scheduler.restore_job(self.disk.read(record)));
        self.slow_reads.clear();
        assert!(
            self.scheduler.jobs.values().all(|job| !job.record.status.has_ended()),
            "a new leader keeps an ended job"
        );
    }

    fn check_stored_state(&mut self) {
        for job in &mut self.jobs {
            let error = self.disk.record(&job.id).and_then(|record| record.error.as_deref());
            job.has_warned |= error.is_some_and(|error| error.contains("may or may not"));
        }
        for job in self.jobs.iter().filter(|job| self.status(job) == Some(Status::Running)) {
            self.assert_runs_alone(job);
        }
        let has_moved =
            |job: &&JobModel| job.kind == Kind::MovesCheckpoint && self.status(job) == Some(Status::Succeeded);
        let succeeded: Vec<JobId> = self.jobs.iter().filter(has_moved).map(|job| job.id.clone()).collect();
        let checkpoint = self.scheduler.checkpoints().get(CHECKPOINT);
        let mut moved_by = checkpoint.map(|record| movers(&record.current)).unwrap_or_default();
        moved_by.sort();
        assert_eq!(moved_by, succeeded, "the checkpoint moves exactly when its job succeeds");
    }

    fn assert_runs_alone(&self, job: &JobModel) {
        let rival = self.jobs.iter().find(|other| job.excludes(other) && self.status(other) == Some(Status::Running));
        assert_eq!(rival.map(|other| &other.id), None, "job {} does not run alone", job.id);
    }

    /// Whether a request to commit was granted, or a report taken.
    fn send(&mut self, message: Message) -> Option<bool> {
        if self.fault() {
            self.echoes.push(message.clone());
        }
        match message {
            Message::Ask(request) => self.call(|scheduler, _| scheduler.ask_to_commit(request).granted),
            Message::Report(request) => {
                let id = JobId(request.lease.clone().unwrap().job_id);
                let report = |scheduler: &mut Scheduler, now| scheduler.report(request.clone(), now);
                self.call_with_jobs(|scheduler| scheduler.needed_to_report(&id), report).map(|()| true)
            }
        }
    }

    fn step(&mut self) {
        self.now += SignedDuration::from_millis(self.rng.random_range(0..400));
        if !self.alive.is_empty() && self.fault() {
            let id = self.alive.swap_remove(0);
            self.call(|scheduler, _| scheduler.worker_lost(id));
            let is_frozen = self.rng.random_bool(0.6);
            self.processes.retain(|process| process.id != id || is_frozen);
        }
        if self.alive.len() < 2 {
            let id = WorkerId(self.rng.random());
            self.alive.push(id);
            self.processes.push(Process { id, tasks: Vec::new() });
        }
        if !self.echoes.is_empty() && self.rng.random_bool(0.1) {
            let echo = self.echoes.swap_remove(self.rng.random_range(0..self.echoes.len()));
            self.send(echo);
        }
        if !self.slow_reads.is_empty() && self.rng.random_bool(0.03) {
            let (job, version) = self.slow_reads.swap_remove(0);
            self.call(|scheduler, now| scheduler.load(job, version, now));
        }
        self.act_as_user();
        self.act_as_leader();
        self.processes.retain(|process| self.alive.contains(&process.id) || !process.tasks.is_empty());
        let index = self.rng.random_range(0..self.processes.len());
        if self.alive.contains(&self.processes[index].id) {
            self.poll(index);
        }
        if !self.processes[index].tasks.is_empty() {
            let task = self.rng.random_range(0..self.processes[index].tasks.len());
            let mut held = self.processes[index].tasks.swap_remove(task);
            if let Some(phase) = self.work(&held) {
                held.phase = phase;
                self.processes[index].tasks.push(held);
            }
        }
    }

    /// Submits, cancels or resumes one of the jobs, or does nothing.
    fn act_as_user(&mut self) {
        let place = self.rng.random_range(0..self.jobs.len());
        let id = self.jobs[place].id.clone();
        let Some((status, error)) = self.disk.record(&id).map(|record| (record.status, record.error.clone())) else {
            let submission = self.jobs[place].submission();
            self.call(|scheduler, now| scheduler.submit(submission, now).unwrap());
            return;
        };
        if self.fault() && self.rng.random_bool(0.1 * self.jobs.len() as f64) {
            self.call(|scheduler, _| scheduler.cancel(&id).unwrap());
        } else if status == Status::Running && self.jobs[place].stream.is_some() && self.fault() {
            self.redirect(place);
        } else if matches!(status, Status::Failed | Status::Cancelled)
            && !self.given_up.contains(&id)
            && self.rng.random_bool(0.2)
        {
            self.resume(place, &error.unwrap_or_default());
        }
    }

    fn resume(&mut self, place: usize, error: &str) {
        let job = &mut self.jobs[place];
        let id = job.id.clone();
        job.differs &= error != DIFFERS;
        if error.contains("errorLimit") {
            assert!(job.all_dirty_rows() > job.dirty_limit(), "a dirty row was counted twice");
            return self.given_up.push(id);
        }
        let resume = |scheduler: &mut Scheduler, _| scheduler.resume(&id, Assumption::Unspecified);
        if let Some(Err(refusal)) = self.call_with_jobs(|scheduler| scheduler.needed_to_resume(&id), resume) {
            if refusal.to_string().contains("stopped during its copy") {
                return self.given_up.push(id);
            }
            assert!(refusal.to_string().contains("has gone on without it"), "{refusal}");
            assert_eq!(self.jobs[place].committed_splits(), 0, "the checkpoint went on without a job's rows");
            self.given_up.push(id);
        }
    }

    fn act_as_leader(&mut self) {
        if let Some(id) = self.scheduler.awaited_job().cloned() {
            self.call_with_jobs(|_| vec![id.clone()], |_, _| ());
        }
        let due = self.scheduler.actions().find(|(_, _, action)| *action != LeaderAction::HoldSnapshot);
        let Some((id, run, action)) = due.map(|(id, run, action)| (id.clone(), run, action)) else { return };
        let job = &self.jobs[place(&id.0)];
        match action {
            LeaderAction::Locate => {
                let footprint = job.footprint();
                self.call(|scheduler, now| scheduler.located(&id, Ok(footprint), now))
            }
            LeaderAction::Check => {
                let report = job.check();
                self.call(|scheduler, now| scheduler.checked(&id, run, Ok(report), now))
            }
            LeaderAction::Plan => {
                let report = job.plan(self.scheduler.starting_point(&id));
                self.call(|scheduler, now| scheduler.planned(&id, run, Ok(report), now))
            }
            LeaderAction::Recheck => self.call(|scheduler, _| scheduler.rechecked(&id, run, Ok(Vec::new()))),
            LeaderAction::TakeSnapshot => {
                self.call(|scheduler, now| scheduler.snapshot_taken(&id, run, Ok(Some("token".to_owned())), now))
            }
            LeaderAction::Discard => self.call(|scheduler, _| scheduler.discarded(&id, run, Ok(()))),
            LeaderAction::HoldSnapshot => None,
        };
    }

    fn poll(&mut self, index: usize) {
        let process = &self.processes[index];
        let held = |task: &Held| HeldLease {
            lease: task.lease.lease.clone(),
            stopping: task.told_to_stop,
            ..HeldLease::default()
        };
        let poll = PollRequest {
            worker_id: process.id.0,
            leases: process.tasks.iter().map(held).collect(),
            ..PollRequest::default()
        };
        let heard = self.call(|scheduler, now| {
            scheduler.worker_joined(WorkerId(poll.worker_id), worker_record());
            scheduler.polled(&poll, now)
        });
        let Some(instructions) = heard.and_then(|_| self.scheduler.instructions(&poll)) else { return };
        let tasks = &mut self.processes[index].tasks;
        tasks.extend(instructions.start.into_iter().map(|(lease, _)| Held {
            lease,
            phase: Phase::Leased,
            told_to_stop: false,
        }));
        for task in tasks {
            task.told_to_stop |= instructions.stop.iter().any(|lease| Some(lease) == task.lease.lease.as_ref());
        }
    }

    /// The task's next phase, or `None` once it is reported.
    fn work(&mut self, held: &Held) -> Option<Phase> {
        let lease = held.lease.lease.clone().unwrap();
        let (place, key) = (place(&lease.job_id), (lease.task, lease.number));
        let is_stream = self.jobs[place].stream.as_ref().is_some_and(|stream| stream.task == lease.task);
        if is_stream && !matches!(held.phase, Phase::Reporting(..)) {
            return Some(self.stream(held));
        }
        let (loses_snapshot, fails) = (self.fault(), self.fault());
        let job = &mut self.jobs[place];
        let counts = job.counts(lease.task);
        let report = |result| Some(Phase::Reporting(result, counts.clone()));
        let failure = |kind| report(Reported::Failed(Error::new(kind, "").into()));
        match (&held.phase, &held.lease.settle) {
            (Phase::Reporting(result, counts), _) => {
                let (counts, result) = (Some(counts.clone()), Some(result.clone()));
                let report = ReportRequest { lease: Some(lease), counts, dirty_rows: Vec::new(), result };
                self.send(Message::Report(report)).map_or(Some(held.phase.clone()), |_| None)
            }
            (Phase::Streaming(_), _) => unreachable!(),
            (Phase::Leased | Phase::Written, _) if held.told_to_stop => failure(ErrorKind::Stopped),
            (Phase::Leased, _) if loses_snapshot => failure(ErrorKind::SnapshotLost),
            _ if fails => failure(ErrorKind::Transient),
            (_, Some(settlement)) => {
                let transaction = job.transactions.get_mut(&(lease.task, settlement.attempt));
                let is_committed = transaction.as_deref() == Some(&Transaction::Committed);
                assert!(!is_committed || settlement.receipt.is_some(), "a commit has no stored receipt");
                transaction.into_iter().filter(|_| !is_committed).for_each(|open| *open = Transaction::Aborted);
                report(Reported::Settled(if is_committed { Outcome::Committed } else { Outcome::Aborted }.into()))
            }
            (Phase::Leased, None) if job.comparisons.contains(&lease.task) => {
                Some(Phase::Reporting(Reported::Done(Ack {}), job.compare(lease.task)))
            }
            (Phase::Leased, None) => {
                assert_eq!(job.transactions.insert(key, Transaction::Open), None, "an attempt ran twice");
                Some(Phase::Written)
            }
            (Phase::Written, None) => {
                let (receipt, counts) = (format!("{key:?}"), Some(counts.clone()));
                let ask = AskToCommitRequest { lease: Some(lease), receipt, counts, ..AskToCommitRequest::default() };
                match self.send(Message::Ask(ask)) {
                    Some(true) => Some(Phase::Granted),
                    Some(false) => failure(ErrorKind::Stopped),
                    None => Some(Phase::Written),
                }
            }
            (Phase::Granted, None) if job.transactions[&key] == Transaction::Aborted => failure(ErrorKind::Transient),
            (Phase::Granted, None) => {
                job.commit(key);
                self.check_commit(&self.jobs[place], lease.task);
                if self.fault() { failure(ErrorKind::Transient) } else { report(Reported::Done(Ack {})) }
            }
        }
    }

    fn check_commit(&self, job: &JobModel, task: u32) {
        assert!(job.committed_splits() * job.dirty_per_split <= job.dirty_limit(), "the error limit was passed");
        if !job.has_warned {
            assert!(!self.status(job).unwrap().has_ended(), "task {task} commits after the job has ended");
            self.assert_runs_alone(job);
        }
        if job.kind == Kind::MovesCheckpoint && job.splits.contains(&task) {
            let (owner, next) = self.disk.checkpoints[CHECKPOINT].pending.as_ref().unwrap();
            assert_eq!(*owner, job.id, "a job copies under a plan that is void");
            let covered = movers(next);
            let mut writers =
                self.jobs.iter().filter(|job| job.kind == Kind::MovesCheckpoint && job.committed_splits() > 0);
            assert!(
                writers.all(|writer| covered.contains(&writer.id)),
                "a plan ignores rows that were copied before it"
            );
        }
    }

    fn run(&mut self) {
        for step in 0.. {
            assert!(step < 5000 * self.jobs.len(), "a job does not end");
            if step == 150 * self.jobs.len() {
                self.chaos = 0.0;
            }
            self.step();
            if self
                .jobs
                .iter()
                .all(|job| self.status(job) == Some(Status::Succeeded) || self.given_up.contains(&job.id))
            {
                break;
            }
        }
        self.scheduler.advance(self.now + KEPT_AFTER_USE);
        assert!(self.scheduler.jobs.is_empty(), "an ended job stays in memory");
        for job in self.jobs.iter().filter(|job| !self.given_up.contains(&job.id)) {
            assert!((0..=job.comparisons.end).all(|task| job.is_done(task)), "a task is lost");
            let counts = self.scheduler.job(&job.id).unwrap().counts.unwrap();
            let rows = job.splits.len() as u64 * ROWS_PER_SPLIT;
            assert_eq!((counts.rows_read, counts.rows_dirty), (rows, job.all_dirty_rows()));
        }
    }
}

fn simulate(histories: u64, jobs: usize) {
    for seed in 0..histories {
        let history = std::panic::catch_unwind(|| World::new(seed, jobs).run());
        assert!(history.is_ok(), "the history with seed {seed} failed");
    }
}

#[test]
fn in_ten_thousand_histories_every_task_commits_once_and_the_job_ends() {
    simulate(10_000, 1);
}

#[test]
fn in_two_thousand_histories_jobs_on_one_target_and_one_checkpoint_take_turns() {
    simulate(2_000, 3);
}

#[test]
fn an_ended_job_shows_the_same_from_its_summary_as_from_the_store() {
    for seed in 0..100 {
        let mut world = World::new(seed, 1);
        world.run();
        let (id, scheduler) = (&world.jobs[0].id, &mut world.scheduler);
        let shown =
            |scheduler: &Scheduler| (scheduler.job(id), scheduler.throughput(id), format!("{:?}", scheduler.history()));
        let from_summary = shown(scheduler);
        assert!(scheduler.definition(id).is_none() && scheduler.splits(id, 0, 10).is_none());

        let (record, version) = scheduler.unloaded_among(std::slice::from_ref(id), world.now).remove(0);
        scheduler.load(world.disk.read(&record), version, world.now);
        assert_eq!(shown(scheduler), from_summary);
        assert_eq!(scheduler.splits(id, 0, 10).unwrap().0.len(), world.jobs[0].splits.len());
    }
}
