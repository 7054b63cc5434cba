use drover_integration_tests::process::Signal;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Cluster, Daemon, Drover, Finished, job, wait_for};
use serde_json::{Value, json};

use super::has_done_a_split;

fn tables() -> Database {
    Database::with(
        "create table source (id int primary key, note text);
         insert into source select g, md5(g::text) from generate_series(1, 8000) g; analyze source;
         create table target (id int, note text)",
    )
}

/// Its preSql would wipe the finished splits if it ran again.
fn copy_job(database: &Database, split_key: &str, speed: Value) -> Value {
    let reader = database.reader("source", json!({"splitPk": split_key}));
    job(reader, database.writer("target", json!({"preSql": ["truncate target"]})), json!({"speed": speed}))
}

fn run_until_killed(user: &Drover, job: &Value, failpoint: &str) {
    let killed: Finished =
        user.command(&["run", user.save(job)]).env("DROVER_FAILPOINT", failpoint).output().unwrap().into();
    assert_eq!(killed.code, None, "{killed:?}");
}

#[test]
fn after_kill_9_resume_copies_only_the_unfinished_splits() {
    for failpoint in ["after-grant=kill@4", "after-commit=kill@4"] {
        let (database, user) = (tables(), Drover::default());
        run_until_killed(&user, &copy_job(&database, "id", json!({"channel": 2})), failpoint);
        database.sql("create table before as select id, xmin::text as written_by from target");
        assert_ne!(database.sql("select count(*) from before"), "0");

        let resumed = user.call(&["run", "job.json", "--resume", "--json"]).succeeded();
        assert_eq!(resumed.count("rowsWritten"), 8000);
        assert_eq!(database.checksum("target"), database.checksum("source"));
        assert_eq!(
            database.sql("select count(*) from before join target using (id) where written_by <> target.xmin::text"),
            "0"
        );

        database.sql("delete from target");
        assert_eq!(
            user.call(&["run", "job.json", "--resume", "--json"]).succeeded().report()["jobId"],
            resumed.report()["jobId"]
        );
        assert_eq!(database.sql("select count(*) from target"), "0", "resuming a finished job does nothing");
    }
}

#[test]
fn resume_is_refused_where_rows_could_have_moved_between_splits() {
    let (database, user) = (tables(), Drover::default());
    database.sql("create index on source (note)");
    run_until_killed(&user, &copy_job(&database, "note", json!({"channel": 1})), "after-commit=kill");
    user.call(&["run", "job.json", "--resume"]).failed_with(&["cannot resume", "primary key", "from the start"]);
    user.call(&["run", "job.json"]).succeeded();
    assert_eq!(database.checksum("target"), database.checksum("source"));
}

#[test]
fn sigterm_cancels_a_run_which_resumes_under_new_settings() {
    let (database, user) = (tables(), Drover::default());
    let slow = copy_job(&database, "id", json!({"channel": 2, "record": 1000}));
    let mut run = Daemon::start(&mut user.command(&["run", user.save(&slow)]), &user.home.join("run.log"));
    wait_for("a split", || (database.sql("select count(*) from target") != "0").then_some(()));
    user.call(&["run", "job.json", "--resume"]).failed_with(&["still running"]);
    run.signal(Signal::TERM);
    assert_eq!(run.wait_for_exit().code(), Some(143));
    assert!(run.log().contains("cancelled"), "{}", run.log());

    let resumed = user
        .call(&["run", user.save(&copy_job(&database, "id", json!({"channel": 3}))), "--resume", "--json"])
        .succeeded();
    assert_eq!(resumed.report()["channels"], 3);
    assert_eq!(database.checksum("target"), database.checksum("source"));
}

#[test]
fn a_cancelled_job_resumes_on_a_cluster() {
    let (database, mut cluster) = (tables(), Cluster::start_with(1, &[]));
    cluster.add_worker(2, None);
    let id = cluster.submit(&copy_job(&database, "id", json!({"channel": 2, "record": 2000})));
    cluster.wait_until(&id, "a split", has_done_a_split);
    let cancelled = cluster.call(&["cancel", &id, "--json"]).succeeded();
    assert_eq!(database.sql("select count(*) from target"), cancelled.count("rowsWritten").to_string());
    cluster.call(&["resume", &id, "--wait"]).succeeded();
    assert_eq!(database.checksum("target"), database.checksum("source"));
}
