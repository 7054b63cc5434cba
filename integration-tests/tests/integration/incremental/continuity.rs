//! A watermark holds only for the source and the target that it was taken from.

use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, job};
use serde_json::{Value, json};

use super::{COPY, Sync, TABLE};

const TENANTS: &str = "create schema a; create table a.t as select generate_series(1, 10) id;
    create schema b; create table b.t as select generate_series(1, 12) id";

fn tenants(incremental: Value) -> Sync {
    let reader = json!({"incremental": incremental, "session": ["set search_path = a"]});
    Sync::between(TENANTS, "create table t (id int)", reader, json!({}))
}

fn on_id() -> Value {
    json!({"incremental": {"column": "id"}})
}

#[test]
fn a_named_watermark_goes_to_another_source_only_if_that_has_moved() {
    for is_query in [false, true] {
        let mut sync = tenants(json!({"column": "id", "name": "orders"}));
        if is_query {
            sync.reader()["connection"] =
                json!([{"jdbcUrl": [sync.source.jdbc_url()], "querySql": ["select * from t"]}]);
        }
        assert_eq!(sync.after("select"), 10);
        sync.reader()["session"] = json!(["set search_path = b"]);
        sync.drover.run(&sync.job).failed_with(&["the watermark orders follows", "incremental.moved"]);
        sync.reader()["incremental"]["moved"] = json!(true);
        assert_eq!(sync.after("select"), 2);
        sync.reader()["incremental"]["moved"] = json!(false);
        assert_eq!(sync.after("insert into b.t values (13)"), 1);
        sync.reader()["where"] = json!("id > 0");
        assert_eq!(sync.after("insert into b.t values (14)"), 1);
    }
}

#[test]
fn a_report_names_the_watermark_that_its_run_used() {
    let mut sync = tenants(json!({"column": "id"}));
    sync.after("select");
    sync.reader()["session"] = json!(["set search_path = b"]);
    let report = sync.drover.run(&sync.job).succeeded().report().to_string();
    let name = sync.watermark("show", &[]).succeeded().report()["name"].as_str().unwrap().to_owned();
    assert!(name.ends_with("-2") && report.contains(&format!("watermark {name}: ")), "{name} in {report}");
}

#[test]
fn a_target_that_was_dropped_is_not_made_anew_with_only_the_new_rows() {
    let sync = Sync::between(TABLE, "select", on_id(), json!({"createTable": true}));
    assert_eq!(sync.after("insert into t select generate_series(1, 10)"), 10);
    sync.target.sql("drop table t");
    sync.source.sql("insert into t values (11)");
    for _ in 0..2 {
        sync.drover.run(&sync.job).failed_with(&["which is gone", "drover watermark reset"]);
    }
    sync.watermark("reset", &[]).succeeded();
    assert_eq!(sync.after("select"), 11);
    sync.assert_equal();
}

#[test]
fn a_staging_table_or_a_target_for_each_run_is_still_created() {
    let writer = json!({"createTable": true, "postSql": ["insert into kept select id from t", "drop table t"]});
    let reader = json!({"incremental": {"column": "id", "name": "w"}});
    let mut sync = Sync::between(TABLE, "create table kept (id int8)", reader, writer);
    assert_eq!([sync.after("insert into t values (1)"), sync.after("insert into t values (2)")], [1, 1]);
    for id in [3, 4] {
        sync.job["job"]["content"][0]["writer"] = sync.target.writer(&format!("day{id}"), json!({"createTable": true}));
        assert_eq!(sync.after(&format!("insert into t values ({id})")), 1);
    }
}

#[test]
fn a_source_that_was_refilled_with_the_same_ids_stops_the_run() {
    for (before, after, runs_between) in [(10, 12, false), (10, 3, false), (5000, 5001, true)] {
        let fill = |rows, text| format!("insert into t select generate_series(1, {rows}), null, '{text}'");
        let sync = Sync::between(TABLE, COPY, on_id(), json!({}));
        assert_eq!(sync.after(&fill(before, "old")), before);
        assert_eq!(sync.after("update t set v = 'updated' where id > 1"), 0);
        sync.source.sql("truncate t");
        if runs_between {
            assert_eq!(sync.after("select"), 0);
        }
        sync.source.sql(&fill(after, "new"));
        sync.drover.run(&sync.job).failed_with(&["emptied and filled again", "drover watermark reset"]);
        sync.watermark("reset", &[]).succeeded();
        assert_eq!(sync.after("select"), after);
    }
}

#[test]
fn a_mysql_table_whose_rows_all_changed_goes_on_after_a_run_that_does_not_look_back() {
    let source = Flavor::ALL[0].with("create table t (id int primary key, v text)");
    source.sql("insert into t (id) values (1), (2), (3), (4), (5)");
    let (drover, target) = (Drover::default(), Database::with("create table t (id int, v text)"));
    let run = |looks_back: bool| {
        let reader = source.reader("t", json!({"incremental": {"column": "id", "lookBack": looks_back}}));
        drover.run(&job(reader, target.writer("t", json!({})), json!({})))
    };
    run(true).succeeded();
    source.sql("update t set v = 'filled in'; insert into t (id) values (6)");
    run(true).failed_with(&["all 5 rows", "incremental.lookBack"]);
    assert_eq!([false, true].map(|looks_back| run(looks_back).succeeded().count("rowsWritten")), [1, 0]);
}

#[test]
fn a_constant_in_column_copies_no_row_again_unless_the_name_holds_it_too() {
    for (is_in_name, rows) in [(false, [2, 0]), (true, [2, 2])] {
        let mut sync = Sync::on(json!({"column": "id"}));
        sync.source.sql("insert into t values (1), (2)");
        let written = ["x", "y"].map(|label| {
            sync.reader()["column"] = json!(["id", "at", format!("'{label}'")]);
            if is_in_name {
                sync.reader()["incremental"]["name"] = json!(label);
            }
            sync.after("select")
        });
        assert_eq!(written, rows);
    }
}

#[test]
fn a_table_that_is_spelled_another_way_goes_on_though_its_last_row_is_gone() {
    let mut sync = Sync::on(json!({"column": "id"}));
    assert_eq!(sync.after("insert into t values (1), (2)"), 2);
    sync.reader()["connection"][0]["table"] = json!(["public.t"]);
    assert_eq!(sync.after("delete from t where id = 2; insert into t values (3)"), 1);
}
