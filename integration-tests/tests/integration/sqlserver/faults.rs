use drover_integration_tests::servers::postgres;
use drover_integration_tests::servers::sqlserver::Database;
use drover_integration_tests::{Drover, job};
use serde_json::{Value, json};

use super::COMMITS;

/// Runs a job of several splits until it is killed at `point`.
fn killed(writer: Value, point: &str) -> Drover {
    let source =
        postgres::Database::with("create table t (id int primary key); insert into t select generate_series(1, 300)");
    let (reader, user) = (source.reader("t", json!({"splitPk": "id", "splitFactor": 3})), Drover::default());
    let file = user.save(&job(reader, writer, json!({"speed": {"channel": 1}})));
    assert_eq!(user.command(&["run", file]).env("DROVER_FAILPOINT", point).output().unwrap().status.code(), None);
    user
}

#[test]
fn with_a_table_of_commits_every_row_and_statement_lands_once_wherever_the_process_is_killed() {
    for point in ["before-grant=kill@2", "after-grant=kill@2", "after-commit=kill@2", "step-after-commit=kill"] {
        let target = Database::with(&format!("create table t (id int); create table runs (n int); {COMMITS}"));
        let user = killed(target.writer("t", json!({"preSql": ["insert into runs values (1)"]})), point);
        user.call(&["run", "job.json", "--resume"]).succeeded();
        assert_eq!(
            target.sql("select count(*), count(distinct id) from t; select n from runs"),
            "300|300\n1",
            "{point}"
        );
    }
}

#[test]
fn without_it_a_death_during_a_commit_stops_the_job_unless_it_merges() {
    let target = Database::with("create table t (id int)");
    let user = killed(target.writer("t", json!({})), "after-commit=kill@2");
    user.call(&["run", "job.json", "--resume"]).failed_with(&["--assume"]);
    user.call(&["run", "job.json", "--resume", "--assume", "committed"]).succeeded();
    assert_eq!(target.sql("select count(*), count(distinct id) from t"), "300|300");

    target.sql("create table keyed (id int primary key)");
    let user = killed(target.writer("keyed", json!({"writeMode": "update"})), "after-commit=kill@2");
    user.call(&["run", "job.json", "--resume"]).succeeded();
    assert_eq!(target.sql("select count(*) from keyed"), "300");
}
