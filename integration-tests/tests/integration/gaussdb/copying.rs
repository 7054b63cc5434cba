//! Splits, snapshots, dirty rows, upserts and resuming.

use drover_integration_tests::process::Signal;
use drover_integration_tests::servers::gaussdb::Database;
use drover_integration_tests::{Daemon, Drover, job};
use serde_json::json;

use super::{assert_copied, copy, copy_job};
use crate::postgres::upserts;

/// The target has no key, so that a doubled row shows.
const TABLES: &str = "create table s (id int primary key, v text); create table t (id int, v text); \
    insert into s select g, nullif(g % 1000, 0) from generate_series(1, 3000) g order by md5(g::text)";

#[test]
fn a_table_is_split_on_its_key_and_its_dirty_rows_are_isolated() {
    for database in Database::each(&format!("{TABLES}; alter table t alter v set not null")) {
        let (drover, limit) = (Drover::default(), json!({"errorLimit": {"record": 3}}));
        let run = drover.run(&copy_job(&database, json!({"splitFactor": 2}), json!({}), limit)).succeeded();
        let notes = run.report()["notes"].to_string();
        assert!(notes.contains("4 ranges of id"), "{notes}");
        assert_eq!(database.checksum("t"), database.checksum("(select * from s where v is not null)"));
        assert_eq!(drover.dirty_rows(&run).iter().map(|row| &row["column"]).collect::<Vec<_>>(), ["v"; 3]);
    }
}

#[test]
fn each_kind_of_dirty_row_is_the_right_one_and_names_its_column() {
    let tables = "create table s (id int, v text, n int8); \
        insert into s values (1, 'a', 1), (2, 'too long', 1), (3, 'a', 1), (1, 'dup', 1), (4, 'a', -1), (5, 'a', 1), \
          (6, 'a', 3000000000), (7, 'a', 1); \
        create table t (id int primary key, v varchar(3), n int check (n > 0))";
    for database in Database::each(tables) {
        let drover = Drover::default();
        let run =
            drover.run(&copy_job(&database, json!({}), json!({}), json!({"errorLimit": {"record": 4}}))).succeeded();
        assert_eq!(database.sql("select id, v from t order by id"), "1|a\n3|a\n5|a\n7|a");
        let mut dirty: Vec<String> =
            drover.dirty_rows(&run).iter().map(|row| format!("{} {}", row["row"][0], row["column"])).collect();
        dirty.sort();
        assert_eq!(dirty, [r#""1" "id""#, r#""2" "v""#, r#""4" null"#, r#""6" "n""#]);
    }
}

#[test]
fn all_splits_read_one_snapshot() {
    for database in Database::each(TABLES) {
        let (drover, before) = (Drover::default(), database.checksum("s"));
        let job = copy_job(&database, json!({"splitPk": "id", "splitFactor": 2}), json!({}), json!({}));
        let mut command = drover.command(&["run", drover.save(&job)]);
        let mut run = Daemon::start(command.env("DROVER_FAILPOINT", "before-grant=freeze"), &drover.home.join("log"));
        run.wait_for_log("failpoint");
        database.sql("update s set v = 'later'; delete from s where id % 7 = 0");
        run.signal(Signal::CONT);
        assert!(run.wait_for_exit().success(), "{}", run.log());
        assert_eq!(database.checksum("t"), before);
    }
}

#[test]
fn a_killed_run_resumes_and_doubles_nothing() {
    for database in Database::each(TABLES) {
        for failpoint in ["before-grant=kill@3", "after-grant=kill@3", "after-commit=kill@3"] {
            let drover = Drover::default();
            let job = copy_job(&database, json!({"splitFactor": 3}), json!({"preSql": ["truncate t"]}), json!({}));
            let killed =
                drover.command(&["run", drover.save(&job)]).env("DROVER_FAILPOINT", failpoint).output().unwrap();
            assert_eq!(killed.status.code(), None, "{killed:?}");
            drover.call(&["run", "job.json", "--resume"]).succeeded();
            assert_copied(&database);
        }
    }
}

#[test]
fn upserts_merge() {
    for database in Database::each(upserts::TABLES) {
        for (mode, expected) in
            [("update", upserts::UPDATED), ("update (id)", upserts::UPDATED), ("ignore", upserts::IGNORED)]
        {
            copy(&database, json!({}), json!({"writeMode": mode, "preSql": upserts::RESET}), json!({})).succeeded();
            assert_eq!(database.sql(upserts::VALUES), expected, "{mode}");
        }
    }
}

#[test]
fn many_splits_merge_into_a_half_filled_table() {
    let filled = "alter table t add primary key (id); insert into t select id, 'old' from s where id % 2 = 0";
    for database in Database::each(&format!("{TABLES}; {filled}")) {
        copy(&database, json!({"splitFactor": 3}), json!({"writeMode": "update"}), json!({})).succeeded();
        assert_copied(&database);
    }
}

#[test]
fn statements_between_begin_and_commit_are_one_transaction() {
    for database in Database::each(TABLES) {
        let post = ["begin", "delete from t", "insert into t values (1 / (select count(*) from t))", "commit"];
        copy(&database, json!({}), json!({"postSql": post}), json!({})).failed_with(&["division by zero"]);
        assert_copied(&database);
    }
}

#[test]
fn a_table_is_not_emptied_to_be_copied_into_itself() {
    for database in Database::each(TABLES) {
        let writer = database.writer("public.s", json!({"preSql": ["truncate s"]}));
        let job = drover_integration_tests::job(database.reader("s", json!({})), writer, json!({}));
        Drover::default().run(&job).failed_with(&["source"]);
        assert_eq!(database.sql("select count(*) from s"), "3000");
    }
}

#[test]
fn a_job_file_cannot_cut_over_from_opengauss_without_a_comparison() {
    let end = |name: &str, url: &str| json!({"name": name, "parameter": {"username": "app", "connection": [{"jdbcUrl": url}]}});
    let mut reader = end("databasereader", "opengauss://127.0.0.1/old");
    reader["parameter"]["follow"] = json!("cutover");
    let (user, cutover) =
        (Drover::default(), job(reader, end("databasewriter", "postgresql://127.0.0.1/new"), json!({})));
    user.call(&["check", "--offline", user.save(&cutover)]).failed_with(&["may lack changes", "verifiedCutover"]);
}
