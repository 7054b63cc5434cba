//! Random sequences of commands and changes around one job. A case is one history.
//!
//! After each command with status 0 the target is what the model says, or the report says that it is not. Status 1
//! needs a cause that the model knows, so a needless refusal fails too.

use drover_integration_tests::Finished;
use rand::prelude::*;

use super::history_model::{Contents, Kind, Run};
use super::history_tables::{Alteration, Design, Table, Tables};
use super::{Failures, any, any_mysql, any_postgres, seeds, summary};
use crate::matrix::host::{Blow, Host, Interruption};

const STEPS: usize = 14;
const NOTHING_DONE: &str = "Nothing was done";
const ALTERED: &str = "columns have changed since it was planned";
const ADDED_TWICE: &str = "added a second time";
/// What a report says of a resumed run, and of a source that shares no snapshot.
const NOT_ONE_MOMENT: [&str; 2] = ["not from one point in time", "own point in time"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Side {
    Source,
    Target,
    Both,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Run(Option<Interruption>),
    Resume(Option<Interruption>),
    /// On a cluster, by the id of a run that stopped before a later one succeeded.
    ResumeReplaced,
    ChangeLogin(Side),
    Respell(Side),
    ChangeRows,
    Alter(Side, Alteration),
    MendTarget,
}

struct History<'a> {
    host: Host,
    tables: Tables,
    random: StdRng,
    story: &'a mut Vec<String>,
    /// The runs that `--resume` may go on with. An earlier one stays while no later one has changed the target.
    unfinished: Vec<Run>,
    /// Whether a process was killed, and no command has settled its commits since.
    is_in_doubt: bool,
    has_succeeded: bool,
    stopped_ids: Vec<String>,
    replaced_ids: Vec<String>,
}

impl History<'_> {
    fn any_interruption(&mut self) -> Interruption {
        let random = &mut self.random;
        let blow = any(random, &[Blow::Kill, Blow::KillAndCancel, Blow::Cancel]);
        if random.random_bool(0.2) {
            let failpoint =
                any(random, &["before-plan", "after-plan", "step-after-grant", "step-after-commit", "before-begin"]);
            return Interruption { blow, failpoint, hit: 1 };
        }
        let hit = if self.tables.design.is_split { random.random_range(1..=4) } else { 1 };
        Interruption { blow, failpoint: any(random, &Interruption::IN_A_SPLIT), hit }
    }

    /// Most changes come while a run is unfinished, where they can do most harm.
    fn any_step(&mut self) -> Step {
        let interruption = Some(self.any_interruption());
        let side = any(&mut self.random, &[Side::Source, Side::Target, Side::Both]);
        let alteration = any(&mut self.random, &Alteration::ALL);
        let is_unfinished = !self.unfinished.is_empty();
        let weighted = [
            (Step::Run(interruption), if is_unfinished { 2 } else { 10 }),
            (Step::Run(None), 2),
            (Step::Resume(interruption), if is_unfinished { 2 } else { 0 }),
            (Step::Resume(None), if is_unfinished { 4 } else { 1 }),
            (Step::ResumeReplaced, 2 * self.replaced_ids.len()),
            (Step::ChangeLogin(side), 1),
            (Step::Respell(side), 1),
            (Step::ChangeRows, 4),
            (Step::Alter(side, alteration), 4),
            (Step::MendTarget, if self.tables.columns_differ() { 6 } else { 0 }),
        ];
        weighted.choose_weighted(&mut self.random, |(_, weight)| *weight).unwrap().0
    }

    fn on(&mut self, side: Side, change: impl Fn(&mut Table)) {
        if side != Side::Target {
            change(&mut self.tables.source);
        }
        if side != Side::Source {
            change(&mut self.tables.target);
        }
    }

    fn play(&mut self, step: Step) {
        // A killed run's prepared transaction keeps its locks, so ALTER would wait for the next command.
        let is_target_locked = self.is_in_doubt && self.tables.design.target.pick(false, true);
        if is_target_locked && matches!(step, Step::Alter(Side::Target | Side::Both, _) | Step::MendTarget) {
            return;
        }
        self.story.push(format!("{step:?}"));
        match step {
            Step::Run(interruption) => self.command(false, interruption),
            Step::Resume(interruption) => self.command(true, interruption),
            Step::ResumeReplaced => self.resume_replaced(),
            Step::ChangeLogin(side) => self.on(side, |table| table.uses_second_login ^= true),
            Step::Respell(side) => self.on(side, |table| table.is_respelled ^= true),
            Step::ChangeRows => self.tables.change_rows(&mut self.random),
            Step::Alter(side, alteration) => self.on(side, |table| table.alter(alteration)),
            Step::MendTarget => self.tables.mend_target(),
        }
        if matches!(step, Step::Alter(..) | Step::MendTarget) {
            self.unfinished.iter_mut().for_each(|run| run.saw_alteration = true);
        }
    }

    fn resume_replaced(&mut self) {
        let (Host::Cluster(cluster), before) = (&self.host, self.tables.target.contents()) else { return };
        let resumed = cluster.call(&["resume", &self.replaced_ids.pop().unwrap(), "--wait"]);
        assert!(resumed.code == Some(1) || resumed.stderr.contains(NOTHING_DONE), "{}", resumed.stderr);
        assert!(self.tables.target.contents() == before, "a replaced run changed the target: {}", resumed.stderr);
    }

    fn command(&mut self, is_resume: bool, interruption: Option<Interruption>) {
        let (source, before) = (self.tables.source.contents(), self.tables.target.contents());
        let has_nothing_to_do = is_resume && self.has_succeeded && self.unfinished.is_empty();
        let starts_afresh = !has_nothing_to_do && self.enter(is_resume, &source, &before);

        let (job, flags) = (self.tables.job(), Vec::from_iter(is_resume.then_some("--resume")));
        let finished = match interruption {
            Some(interruption) => self.host.run_interrupted(&job, &flags, interruption),
            None => self.host.run(&job, &flags),
        };
        let after = self.tables.target.contents();
        self.story.push(summary(&finished));

        if has_nothing_to_do {
            assert!(finished.succeeded().stderr.contains(NOTHING_DONE) && after == before, "a finished run did more");
            return;
        }
        let has_written = after != before && !self.is_in_doubt;
        assert!(
            !(starts_afresh && self.tables.columns_differ() && has_written),
            "it wrote before it checked the columns"
        );
        self.is_in_doubt = finished.code.is_none();
        match finished.code {
            Some(0) => return self.judge_success(&finished, is_resume, starts_afresh, &after),
            // No later worker can join a snapshot of MySQL.
            Some(1) if interruption.is_some() && finished.stderr.contains("snapshot is gone") => {}
            Some(1) if finished.stderr.contains(ALTERED) && self.unfinished.iter().any(|run| run.saw_alteration) => {}
            Some(1) => assert!(self.has_cause_to_fail(), "it failed for no cause"),
            None | Some(143) => assert!(interruption.is_some(), "nothing interrupted it"),
            Some(other) => panic!("it ended with status {other}"),
        }
        if starts_afresh && has_written {
            self.unfinished.drain(..self.unfinished.len() - 1);
        }
        if matches!(self.host, Host::Cluster(_)) && !finished.stdout.is_empty() {
            self.stopped_ids.push(finished.report()["jobId"].as_str().unwrap().to_owned());
        }
    }

    /// Tells the model of a command, and returns whether that begins a run.
    fn enter(&mut self, is_resume: bool, source: &Contents, target: &Contents) -> bool {
        let kind = self.tables.design.kind;
        if !self.unfinished.is_empty() && (is_resume || kind.is_incremental()) {
            self.unfinished.iter_mut().for_each(|run| run.sources.push(source.clone()));
            return false;
        }
        let in_doubt = self.unfinished.iter().filter(|_| self.is_in_doubt).flat_map(Run::outcomes);
        let targets = [target.clone()].into_iter().chain(in_doubt).collect();
        let follows_half_done_run = self.unfinished.iter().any(|run| run.targets[0] != *target);
        let sources = vec![source.clone()];
        self.unfinished.push(Run { kind, targets, sources, follows_half_done_run, saw_alteration: false });
        true
    }

    fn has_cause_to_fail(&self) -> bool {
        let (tables, run) = (&self.tables, self.unfinished.last().unwrap());
        let meets_its_keys = run.kind == Kind::Append
            && tables.design.has_target_key
            && run.targets.iter().any(|target| !target.is_empty());
        tables.columns_differ() || tables.target_is_too_narrow_for(run.sources.last().unwrap()) || meets_its_keys
    }

    fn judge_success(&mut self, finished: &Finished, is_resume: bool, is_fresh: bool, target: &Contents) {
        let runs = std::mem::take(&mut self.unfinished);
        let candidates = if is_resume { &runs[..] } else { &runs[runs.len() - 1..] };
        let faults: Vec<_> = candidates.iter().map(|run| run.fault_in(target, is_resume)).collect();
        let Some(place) = faults.iter().position(Option::is_none) else { panic!("the target is wrong: {faults:?}") };
        let (run, says) = (&candidates[place], |phrase| finished.stderr.contains(phrase));

        let has_caught_up = run.kind.is_incremental() && !is_resume;
        if run.saw_changes() && !has_caught_up && !run.shows_one_moment(target) {
            assert!(
                NOT_ONE_MOMENT.into_iter().any(says),
                "the report does not say that the rows are of several moments"
            );
        }
        if run.kind == Kind::Append && run.follows_half_done_run {
            assert!(says(ADDED_TWICE), "the report does not say that rows were doubled");
        }
        if is_fresh {
            assert!(!self.tables.columns_differ(), "a column was left out");
            if matches!(run.kind, Kind::Reload | Kind::Upsert) {
                let lacking = self.tables.ids_without_spare();
                assert!(!lacking.iter().any(|id| run.sources[0].contains_key(id)), "the added column was not copied");
            }
        }
        self.has_succeeded = true;
        self.replaced_ids.append(&mut self.stopped_ids);
    }
}

fn play_histories(default_cases: u64, host: fn() -> Host) {
    let mut failures = Failures::default();
    for seed in seeds(default_cases) {
        failures.watch(seed, |story| {
            let mut random = StdRng::seed_from_u64(seed);
            let kind = Kind::ALL[seed as usize % Kind::ALL.len()];
            let [source, target] = [(); 2].map(|()| any(&mut random, &[any_postgres, any_mysql])(&mut random));
            let design = Design {
                kind,
                has_target_key: kind.merges() || seed % 4 == 3,
                lists_columns: random.random_bool(0.3),
                is_split: random.random_bool(0.85),
                source,
                target,
            };
            let tables = Tables::create(design);
            story.extend([format!("{design:?}"), tables.job().to_string()]);
            let mut history = History {
                host: host(),
                tables,
                random,
                story,
                unfinished: Vec::new(),
                is_in_doubt: false,
                has_succeeded: false,
                stopped_ids: Vec::new(),
                replaced_ids: Vec::new(),
            };
            for _ in 0..STEPS {
                let step = history.any_step();
                history.play(step);
            }
            // Whatever has happened, the job can be brought to a good end.
            for step in [Step::Resume(None), Step::MendTarget, Step::Run(None)] {
                history.play(step);
            }
        });
    }
    failures.assert_none();
}

#[test]
fn after_any_history_on_one_machine_a_job_is_exact_or_says_that_it_is_not() {
    play_histories(10, Host::local);
}

#[test]
fn after_any_history_on_a_cluster_a_job_is_exact_or_says_that_it_is_not() {
    play_histories(5, Host::cluster);
}
