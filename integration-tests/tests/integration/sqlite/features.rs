//! `createTable`, incremental runs, verifying, and the wizard's lists.

use drover_common::job::Findings;
use drover_connector_api::Context;
use drover_connector_api::browser::Index;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, job};
use serde_json::json;

use super::{File, copy, numbers};

#[test]
fn a_created_table_keeps_every_digit_and_verify_sees_a_change() {
    let source = Database::with(
        "create table t (id int primary key, price numeric(30,2), n numeric, at timestamptz, day date, ok bool, raw bytea); \
         insert into t values (1, 12345678901234567890.10, 1.10, '2024-01-31 08:00:00.5+08', 'infinity', true, '\\x00ff'), \
         (2, null, 'NaN', null, '2024-02-29', false, '')",
    );
    let (target, user) = (File::missing(), Drover::default());
    let job = job(source.reader("t", json!({})), target.writer("t", json!({"createTable": true})), json!({}));
    user.call(&["check", user.save(&job)]).succeeded();
    assert!(!target.path.exists());
    user.call(&["run", "job.json", "--verify"]).succeeded();
    assert_eq!(
        target.constants("select *, time(at) from t"),
        "1,'12345678901234567890.10','1.10','2024-01-31 00:00:00.5+00:00','infinity',1,X'00ff','00:00:00'\n\
         2,NULL,'NaN',NULL,'2024-02-29',0,X'',NULL"
    );
    target.sql("update t set price = '12345678901234567890.11' where id = 1");
    user.call(&["verify", "job.json"]).failed_with(&["changed in t: (1), column price"]);
}

#[test]
fn a_writer_makes_no_file_unless_the_job_asks_and_its_check_passes() {
    let (source, target) = (File::with("create table t (a)"), File::missing());
    copy(source.reader("t", json!({})), target.writer("t", json!({}))).failed_with(&["no such file"]);
    copy(source.reader("absent", json!({})), target.writer("t", json!({"createTable": true}))).failed_with(&["absent"]);
    assert!(!target.path.exists());
}

#[test]
fn verify_finds_a_missing_row_of_a_sqlite_source_in_any_range() {
    let source = File::with(&format!(
        "create table t (id integer primary key, v); {} insert into t select i, i from n",
        numbers(45_000)
    ));
    let (target, user) = (Database::with("create table t (id bigint primary key, v int)"), Drover::default());
    user.run(&job(source.reader("t", json!({})), target.writer("t", json!({})), json!({"verify": true}))).succeeded();
    target.sql("delete from t where id = 44000");
    user.call(&["verify", "job.json"]).failed_with(&["missing in t: (44000)"]);
}

#[test]
fn incremental_runs_compare_times_in_any_spelling() {
    let cases = [
        (
            "datetime",
            "at",
            ["2024-01-31T08:00", "2024-01-31 09:00:00.000", "2024-01-31T09:00:00", "2024-01-31 10:00:00.123456789"],
        ),
        (
            "datetime",
            "at",
            ["2024-02-01 01:00+14:00", "2024-01-31T12:00:00Z", "2024-01-31 12:00+00:00", "2024-01-31 03:00:00.5-10:00"],
        ),
        ("text", "datetime(at)", ["2024-01-31T08:00", "2024-01-31 09:00", "2024-01-31T09:00", "2024-01-31 10:00"]),
        ("datetime", "at", ["1700000000", "1700000100", "1700000100", "1700000200"]),
    ];
    for (declared, column, times) in cases {
        let source = File::with(&format!("create table t (id text primary key, at {declared})"));
        let (target, user) = (File::with("create table t (id)"), Drover::default());
        let reader =
            source.reader("t", json!({"column": ["id"], "incremental": {"column": column, "lookBack": false}}));
        let job = job(reader, target.writer("t", json!({})), json!({}));
        for (id, time) in times.iter().enumerate() {
            source.sql(&format!("insert into t values ({id}, '{time}')"));
            assert_eq!(user.run(&job).succeeded().count("rowsWritten"), 1, "{time}");
        }
        assert_eq!(user.run(&job).succeeded().count("rowsWritten"), 0);
        assert_eq!(target.sql("select group_concat(id) from t"), "0,1,2,3");
    }
}

#[test]
fn an_incremental_run_merges_changes_and_stops_at_a_value_that_is_no_time() {
    let source =
        File::with("create table t (id integer primary key, at datetime); insert into t values (1, '2024-01-01')");
    let (target, user) = (File::missing(), Drover::default());
    let writer = target.writer("t", json!({"createTable": true, "writeMode": "update"}));
    let job = job(source.reader("t", json!({"incremental": {"column": "at"}})), writer, json!({}));
    user.run(&job).succeeded();
    source.sql("update t set at = '2024-03-01 08:00:00'; insert into t values (2, '2023-01-01 00:00:00'), (3, null)");
    user.run(&job).succeeded();
    assert_eq!(target.sql("select * from t"), source.sql("select * from t"));
    source.sql(&format!(
        "{} insert into t select i + 3, '2024-01-01' from n; insert into t values (20000, 'soon')",
        numbers(10_000)
    ));
    user.run(&job).failed_with(&["soon", "no time"]);
}

#[tokio::test]
async fn the_wizard_sees_the_users_tables_with_their_keys_and_first_rows() {
    let file = File::with(
        "create table t (id integer primary key autoincrement, mail text not null unique, photo blob); \
         create table drover_commits (attempt, job); create view v as select 1; insert into t values (1, 'a', x'ff')",
    );
    let (keys, findings) = (json!({"jdbcUrl": file.url()}), Findings::default());
    let browsing = drover_connectors::ALL.of_url(&file.url()).unwrap().browser.unwrap();
    let opening = (browsing.open)(&findings.params("", keys.as_object().unwrap()), &Context::default());
    let mut browser = opening.unwrap().await.unwrap();
    assert_eq!(browser.tables().await.unwrap(), ["\"t\"", "\"v\""]);
    let columns = browser.columns("t").await.unwrap();
    let facts: Vec<_> = columns.iter().map(|column| (column.leads, column.is_required)).collect();
    assert_eq!(facts, [(Some(Index::Primary), false), (Some(Index::Unique), true), (None, false)]);
    assert!(browser.expression("t", "absent").await.is_err());
    assert!(browser.expression("t", "id + 1").await.unwrap().data_type().is_integer());
    let first = ["1", "a", "X'FF'"].map(|text| Some(text.to_owned()));
    assert_eq!(browser.sample("t", &columns, "id = 1").await.unwrap(), [first]);
}

#[test]
fn no_job_erases_its_source_by_a_cascade_or_a_trigger() {
    let file = File::with(
        "create table parent (id integer primary key); create table log (id int); create table t (id int);
         create table s (id int references Parent on delete cascade); insert into parent values (1); insert into s values (1);
         create trigger follow after delete on log begin select 1; delete from s; end",
    );
    for pre_sql in ["delete from parent", "drop table parent", "delete from log"] {
        let copy = job(file.reader("s", json!({})), file.writer("t", json!({"preSql": [pre_sql]})), json!({}));
        Drover::default().run(&copy).failed_with(&["own source"]);
    }
    assert_eq!(file.sql("select count(*) from s"), "1");
}
