//! An upsert leaves each key once, with its new row, whatever the table's versions and partitions.

use drover_integration_tests::servers::clickhouse::{ClickHouse, Database};
use drover_integration_tests::servers::postgres;
use drover_integration_tests::{Drover, job};
use serde_json::{Value, json};

use super::{finish, run};

/// In `new`, the row 1 changes its partition, 2 and NULL get lower versions, 3 keeps both, and 5 is added.
const TABLES: &str = "CREATE TABLE t (id Nullable(Int8), month UInt8, version UInt8, note String)
      ENGINE = ReplacingMergeTree(version) PARTITION BY month ORDER BY id SETTINGS allow_nullable_key = 1;
    INSERT INTO t VALUES (1, 1, 5, 'old'), (2, 1, 5, 'old'), (3, 1, 5, 'old'), (4, 1, 5, 'old'), (NULL, 2, 5, 'old');
    INSERT INTO t VALUES (2, 1, 9, 'old');
    CREATE TABLE new AS t;
    INSERT INTO new VALUES (1, 2, 6, 'new'), (2, 1, 4, 'new'), (3, 1, 5, 'new'), (5, 1, 1, 'new'), (NULL, 2, 4, 'new')";
const UPSERTED: &str = "1|2|6|new\n2|1|4|new\n3|1|5|new\n4|1|5|old\n5|1|1|new\n\\N|2|4|new";

fn upsert(database: &Database) -> Value {
    job(database.reader("new", json!({})), database.writer("t", json!({"writeMode": "update (id)"})), json!({}))
}

/// As the server's merges leave them.
fn merged_rows(database: &Database) -> String {
    database.sql("OPTIMIZE TABLE t FINAL;\nSELECT * FROM t ORDER BY id")
}

#[test]
fn a_row_is_replaced_though_its_partition_changes_or_its_version_falls() {
    // A table that a view reads takes no staged parts.
    for view in ["", "CREATE MATERIALIZED VIEW ids TO log AS SELECT id FROM t"] {
        let log = "CREATE TABLE log (id Nullable(Int8)) ENGINE = Memory";
        let database = Database::with(&format!("{TABLES};\n{log};\n{view}"));
        for _ in 0..2 {
            Drover::default().run(&upsert(&database)).succeeded();
            assert_eq!(merged_rows(&database), UPSERTED, "{view}");
        }
        assert!(!database.tables().contains("drover-"), "{}", database.tables());
    }
}

#[test]
fn an_upsert_that_is_killed_in_its_commit_resumes_to_the_same_rows() {
    for failpoint in ["after-grant=kill", "between-deletes=kill", "between-partitions=kill"] {
        let (database, user) = (Database::with(TABLES), Drover::default());
        let killed = finish(user.command(&["run", user.save(&upsert(&database))]).env("DROVER_FAILPOINT", failpoint));
        assert_eq!(killed.code, None, "{failpoint}: {}", killed.stderr);
        user.call(&["run", "job.json", "--resume"]).succeeded();
        assert_eq!((merged_rows(&database), database.tables()), (UPSERTED.into(), "new t".into()), "{failpoint}");
    }
}

#[test]
fn an_upsert_that_could_not_leave_each_key_once_changes_nothing() {
    let database = ClickHouse::front().with(TABLES);
    let (before, mode) = (merged_rows(&database), || json!({"writeMode": "replace"}));
    run(database.reader("new", json!({})), database.as_user("loader").writer("t", mode()))
        .failed_with(&["must find and delete", "ALTER DELETE"]);
    run(database.query("SELECT 1, arrayJoin([2, 3]), 7, 'twice'"), database.writer("t", mode()))
        .failed_with(&["different partitions"]);
    assert_eq!(merged_rows(&database), before);

    database.sql("CREATE TABLE unordered (id Int8) ENGINE = ReplacingMergeTree ORDER BY ()");
    run(database.query("SELECT 1"), database.writer("unordered", mode())).failed_with(&["ordered by no column"]);
}

#[test]
fn a_copy_moves_a_row_between_partitions_but_refuses_a_sorting_key_that_could_change() {
    let source = postgres::Database::with(
        "create table t (id int primary key, day date not null); insert into t values (1, '2024-01-01')",
    );
    let table = |name: &str, key: &str| {
        format!(
            "CREATE TABLE {name} (id Int32, day Date) ENGINE = ReplacingMergeTree PARTITION BY day ORDER BY ({key})"
        )
    };
    let tables = [table("t", "intHash32(id), id"), table("by_day", "day, id"), table("by_month", "toYYYYMM(day), id")];
    let (target, user) = (Database::with(&tables.join(";\n")), Drover::default());
    let copy = |flags: &[&str]| {
        user.call(&[&["copy", &source.url(), &target.url(), "--table", "t", "--mode", "upsert"], flags].concat())
    };
    copy(&[]).succeeded();
    source.sql("update t set day = '2024-02-01'");
    copy(&[]).succeeded();
    assert_eq!(merged_rows(&target), "1|2024-02-01");
    for name in ["by_day", "by_month"] {
        copy(&["--to", name]).failed_with(&["could be kept twice"]);
        copy(&["--to", name, "--key", "day,id"]).succeeded();
    }
}
