//! Deaths at each stage, and what changes meanwhile.

use drover_integration_tests::process::{Daemon, Signal, wait_for};
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::{Database, Postgres};
use drover_integration_tests::{Cluster, Drover, Finished};
use serde_json::{Value, json};

use super::{Client, LARGE, TABLE, assert_equal, filled, mysql, refresh_job, rows, with_writer_key};

const STATE: &str = "select count(*), min(v), max(v) from t";

/// False if the job ended before it came to that point.
fn is_killed(user: &Drover, job: &Value, failpoint: &str) -> bool {
    let run =
        Finished::from(user.command(&["run", user.save(job)]).env("DROVER_FAILPOINT", failpoint).output().unwrap());
    assert!(matches!(run.code, None | Some(0)), "{failpoint}: {run:?}");
    run.code.is_none()
}

/// Kills the job at each point, each time on rows that `reset` has made old, and resumes it or runs it anew in turn.
fn kill_everywhere(job: &Value, reset: impl Fn(), state: impl Fn() -> String, has_leftovers: impl Fn() -> bool) {
    let (new, mut resumes) = (format!("{LARGE}|new|new"), false);
    let mut survives = |failpoint: &str| {
        reset();
        let (old, user) = (state(), Drover::default());
        if !is_killed(&user, job, failpoint) {
            return false;
        }
        let left = state();
        assert!(left == old || left == new, "{failpoint} left {left}");
        resumes = !resumes;
        user.call(&[&["run", user.save(job)][..], if resumes { &["--resume"] } else { &[] }].concat()).succeeded();
        assert!(state() == new && !has_leftovers(), "after {failpoint}");
        true
    };
    for failpoint in ["after-grant=kill", "mid-copy=kill", "before-swap-commit=kill"] {
        assert!(survives(failpoint), "{failpoint} was not reached");
    }
    let steps = (1..).take_while(|step| survives(&format!("step-after-commit=kill@{step}"))).count();
    assert!(steps >= 3, "{steps} steps");
}

#[test]
fn a_job_that_is_killed_at_any_stage_leaves_the_old_rows_or_the_new_in_postgresql() {
    let (source, target) = (filled(LARGE, "new"), Database::with(TABLE));
    for mode in ["overwrite", "mirror"] {
        let reset = || drop(target.sql(&format!("truncate t; {}", rows(3, "old"))));
        let job = refresh_job(&source, &target, "t", mode);
        kill_everywhere(&job, reset, || target.sql(STATE), || super::staging_tables(&target) != "0");
    }
}

#[test]
fn a_job_that_is_killed_at_any_stage_leaves_the_old_rows_or_the_new_in_mariadb() {
    let (source, target) = (filled(LARGE, "new"), Flavor::MariaDb.with(mysql::TABLE));
    for mode in ["overwrite", "mirror"] {
        let reset = || drop(target.sql("truncate t; insert into t values (1, 'c1', 'old')"));
        kill_everywhere(
            &mysql::job_into(&source, &target, mode),
            reset,
            || target.sql(STATE),
            || target.sql("show tables") != "t",
        );
    }
}

fn finish(mut run: Daemon) -> (bool, String) {
    let status = wait_for("its end", || {
        run.signal(Signal::CONT);
        run.exit_status()
    });
    (status.success(), run.log())
}

fn frozen(user: &Drover, job: &Value, failpoint: &str) -> Daemon {
    let mut command = user.command(&["run", user.save(job)]);
    let run = Daemon::start(command.env("DROVER_FAILPOINT", format!("{failpoint}=freeze")), &user.home.join("log"));
    run.wait_for_log("failpoint");
    run
}

#[test]
fn what_is_added_to_a_table_during_its_load_is_kept() {
    let (source, target, user) = (filled(LARGE, "new"), filled(3, "old"), Drover::default());
    let run = frozen(&user, &refresh_job(&source, &target, "t", "overwrite"), "after-commit");
    target.sql("create index late on t (v)");
    let (succeeded, log) = finish(run);
    assert!(succeeded, "{log}");
    assert_eq!(target.sql("select count(*) from pg_indexes where indexname = 'late'"), "1");
    assert_equal(&source, &target, "t");
}

#[test]
fn a_run_whose_staging_table_another_has_taken_fails_and_changes_nothing() {
    let (stale, source, target, user) =
        (filled(LARGE, "stale"), filled(LARGE, "new"), filled(3, "old"), Drover::default());
    let first = frozen(&user, &refresh_job(&stale, &target, "t", "overwrite"), "after-commit");
    super::run(&refresh_job(&source, &target, "t", "overwrite")).succeeded();
    assert!(!finish(first).0);
    assert_equal(&source, &target, "t");
}

#[test]
fn a_crash_that_empties_the_staging_tables_empties_no_target() {
    let (mut server, source, user) = (Postgres::start(&["fsync=off"]), filled(5, "new"), Drover::default());
    let target = server.database();
    target.sql(&format!("{TABLE}; {}", rows(3, "old")));
    let job = with_writer_key(refresh_job(&source, &target, "t", "overwrite"), "allowShrink", json!(true));
    let run = frozen(&user, &job, "after-commit");
    server.crash();
    let (succeeded, log) = finish(run);
    assert!(!succeeded && log.contains("crashed during the job"), "{log}");
    assert_eq!(target.sql(STATE), "3|old|old");
    user.call(&["run", user.save(&job), "--resume"]).succeeded();
    assert_equal(&source, &target, "t");
}

#[test]
fn a_job_that_fails_drops_its_staging_tables_and_resumes_from_the_start() {
    let (source, target, user) = (filled(LARGE, "new"), filled(3, "old"), Drover::default());
    target.sql("alter table t add constraint picky check (id <> 77)");
    let job = refresh_job(&source, &target, "t", "overwrite");
    user.run(&job).failed_with(&["picky"]);
    assert_eq!((target.sql(STATE), super::staging_tables(&target)), ("3|old|old".into(), "0".into()));
    source.sql("delete from t where id = 77");
    user.call(&["run", user.save(&job), "--resume"]).succeeded();
    assert_equal(&source, &target, "t");
}

#[test]
fn a_cluster_finishes_a_swap_whose_worker_freezes_with_the_locks_and_then_a_mirror() {
    let (source, target, mut cluster) = (filled(LARGE, "new"), filled(3, "old"), Cluster::start(1));
    let first = cluster.add_worker(2, Some("mid-swap=freeze"));
    let seen = Client::open(target.psql()).answers_during(STATE, || {
        let id = cluster.submit(&refresh_job(&source, &target, "t", "overwrite"));
        cluster.workers[first].wait_for_log("failpoint");
        cluster.add_worker(2, Some("after-grant=kill"));
        cluster.finish(&id).succeeded();
    });
    assert_eq!(seen, ["3|old|old".to_owned(), format!("{LARGE}|new|new")]);
    source.sql("delete from t where id = 1; update t set v = 'newer' where id = 2");
    let id = cluster.submit(&refresh_job(&source, &target, "t", "mirror"));
    cluster.workers[first + 1].wait_for_exit();
    cluster.add_worker(2, None);
    assert_eq!(cluster.finish(&id).succeeded().count("rowsWritten"), 1);
    assert_equal(&source, &target, "t");

    let refused = cluster.run(&refresh_job(&filled(0, "none"), &target, "t", "mirror")).failed_with(&["allowShrink"]);
    assert_equal(&source, &target, "t");
    cluster.call(&["resume", refused.report()["jobId"].as_str().unwrap()]).failed_with(&["run it again"]);
}
