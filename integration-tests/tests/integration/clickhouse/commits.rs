//! Every row once, or a job that stops and says so.

use drover_integration_tests::servers::clickhouse::{ClickHouse, Database};
use drover_integration_tests::{Drover, job};
use serde_json::{Value, json};

use super::{NUMBERED, finish, run};

const VIEW: &str = "CREATE MATERIALIZED VIEW ids ENGINE = Memory AS SELECT id FROM copy";

fn in_splits(database: &Database, writer: Value) -> Value {
    job(database.reader("t", json!({"splitPk": "id", "splitFactor": 2})), database.writer("copy", writer), json!({}))
}

fn die_at(user: &Drover, job: &Value, failpoint: &str) {
    let killed = finish(user.command(&["run", user.save(job)]).env("DROVER_FAILPOINT", failpoint));
    assert_eq!(killed.code, None, "{failpoint}: {}", killed.stderr);
}

#[test]
fn a_job_that_is_killed_anywhere_resumes_to_every_row_once_and_leaves_no_table() {
    for failpoint in ["before-grant=kill@2", "after-grant=kill@2", "between-partitions=kill@2", "after-commit=kill"] {
        let (database, user) = (Database::with(NUMBERED), Drover::default());
        let job = in_splits(&database, json!({}));
        die_at(&user, &job, failpoint);
        user.call(&["run", "job.json", "--resume"]).succeeded();
        assert_eq!(database.checksum("copy"), database.checksum("t"), "{failpoint}");
        assert_eq!(database.tables(), "copy t", "{failpoint}");
    }
}

#[test]
fn a_materialized_view_sees_every_row_and_a_death_in_its_commit_stops_the_job() {
    let (database, user) = (Database::with(&format!("{NUMBERED};\n{VIEW}")), Drover::default());
    let job = job(database.reader("t", json!({})), database.writer("copy", json!({})), json!({}));
    die_at(&user, &job, "before-grant=kill");
    assert_eq!(database.sql("SELECT count() FROM copy"), "0");
    let resume = ["run", "job.json", "--resume"];
    assert_eq!(finish(user.command(&resume).env("DROVER_FAILPOINT", "after-commit=kill")).code, None);
    user.call(&resume).failed_with(&["--assume"]);
    user.call(&["run", "job.json", "--resume", "--assume", "committed"]).succeeded();
    assert_eq!(database.checksum("copy"), database.checksum("t"));
    assert_eq!(database.sql("SELECT count() FROM ids"), "5000");
}

#[test]
fn an_account_that_may_only_insert_loads_without_a_staging_table() {
    let database = ClickHouse::front().with(NUMBERED);
    let loaded = run(database.reader("t", json!({})), database.as_user("loader").writer("copy", json!({}))).succeeded();
    assert!(loaded.stdout.contains("no staging table"), "{}", loaded.stdout);
    assert_eq!(database.checksum("copy"), database.checksum("t"));
}

#[test]
fn the_same_rows_are_loaded_twice_into_a_table_that_drops_repeated_blocks() {
    for view in ["", VIEW] {
        let window = "ALTER TABLE copy MODIFY SETTING non_replicated_deduplication_window = 100";
        let database = Database::with(&format!("{NUMBERED};\n{window};\n{view}"));
        for _ in 0..2 {
            run(database.reader("t", json!({})), database.writer("copy", json!({}))).succeeded();
        }
        assert_eq!(database.sql("SELECT count() FROM copy"), "10000", "{view}");
    }
}

#[test]
fn a_split_of_several_inserts_arrives_whole() {
    let database = Database::with("CREATE TABLE copy (id UInt64, note String) ENGINE = MergeTree ORDER BY id");
    let rows = "(SELECT number, repeat(toString(number % 10), 100000) FROM numbers(700) SETTINGS max_block_size = 10)";
    run(database.query(&format!("SELECT * FROM {rows}")), database.writer("copy", json!({}))).succeeded();
    assert_eq!(database.checksum("copy"), database.checksum(rows));
}

#[test]
fn a_refused_insert_leaves_nothing_and_gives_the_servers_reason() {
    let database = Database::with(&format!("{NUMBERED};\nALTER TABLE copy ADD CONSTRAINT small CHECK id < 4000"));
    run(database.reader("t", json!({})), database.writer("copy", json!({}))).failed_with(&["small"]);
    assert_eq!((database.sql("SELECT count() FROM copy"), database.tables()), ("0".into(), "copy t".into()));
}

#[test]
fn statements_run_in_order_with_their_settings_and_one_that_was_refused_runs_again() {
    let (database, user) =
        (Database::with(&format!("{NUMBERED};\nINSERT INTO copy VALUES (-1, 'old')")), Drover::default());
    let post = ["SET max_threads = 3", "INSERT INTO log SELECT count(), getSetting('max_threads') FROM @table"];
    let job = in_splits(&database, json!({"preSql": ["ALTER TABLE @table DELETE WHERE id < 0"], "postSql": post}));
    let failed = user.run(&job).failed_with(&["postSql[1]", "log"]);
    assert!(!failed.stderr.contains("--assume"), "{}", failed.stderr);
    database.sql("CREATE TABLE log (rows UInt64, threads UInt64) ENGINE = Memory");
    user.call(&["run", "job.json", "--resume"]).succeeded();
    assert_eq!(database.sql("SELECT * FROM log"), "5000|3");
}

#[test]
fn an_overwrite_shows_the_old_rows_or_the_new_whenever_it_is_killed() {
    for (failpoint, is_swapped) in
        [("after-commit=kill", false), ("before-swap-commit=kill", false), ("between-tables=kill", true)]
    {
        let old = "INSERT INTO copy VALUES (-1, 'old');\nALTER TABLE copy MODIFY COMMENT 'kept'";
        let (database, user) = (Database::with(&format!("{NUMBERED};\n{old}")), Drover::default());
        die_at(&user, &in_splits(&database, json!({"writeMode": "overwrite"})), failpoint);
        assert_eq!(database.sql("SELECT count() FROM copy"), if is_swapped { "5000" } else { "1" }, "{failpoint}");
        user.call(&["run", "job.json", "--resume"]).succeeded();
        assert_eq!(database.checksum("copy"), database.checksum("t"), "{failpoint}");
        assert_eq!(database.tables(), "copy t", "{failpoint}");
        assert!(database.sql("SHOW CREATE TABLE copy").contains("kept"));
    }
}
