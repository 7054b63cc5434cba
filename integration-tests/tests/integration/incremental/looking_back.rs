//! Rows that the watermark alone would pass over: those without a value, below it, or far ahead.

use drover_common::Job;
use drover_common::job::ParseOptions;
use drover_connector_api::{Batch, BatchLimit, FileAccess, Moment, ReadRequest, Rejects};
use drover_engine::Route;
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, job};
use serde_json::{Value, json};

use super::{COPY, Sync, TABLE};

/// Its key says nothing of which rows are new.
const BY_NAME: &str = "create table t (id int8, at timestamptz, v text primary key)";

fn on_at() -> Value {
    json!({"incremental": {"column": "at"}})
}

/// With `splitFactor`, even a small table is counted rather than remembered.
fn counting() -> Value {
    json!({"incremental": {"column": "at"}, "splitFactor": 1})
}

fn merging() -> Value {
    json!({"writeMode": "update"})
}

/// Adds the rows with these ids.
fn add(ids: &str, at: &str) -> String {
    format!("insert into t select n, {at}::timestamptz, n from generate_series({ids}) n;")
}

#[test]
fn new_rows_without_a_value_are_copied_once() {
    for source in [TABLE, BY_NAME, COPY] {
        let sync = Sync::between(source, COPY, on_at(), json!({}));
        assert_eq!(sync.after(&add("1, 2", "null")), 2);
        assert_eq!(sync.after(&(add("3, 3", "now()") + &add("4, 4", "null"))), 2);
        assert_eq!(sync.after("select"), 0);
        assert_eq!(sync.after(&add("0, 0", "null")), 1);
        sync.assert_equal();
    }
}

#[test]
fn more_rows_without_a_value_than_can_be_remembered_are_told_apart_by_their_key() {
    let sync = Sync::between(TABLE, COPY, on_at(), json!({}));
    assert_eq!(sync.after(&add("1, 10", "null")), 10);
    assert_eq!(sync.after(&add("11, 5000", "null")), 4990);
    assert_eq!(sync.after(&(add("5001, 5002", "null") + &add("5003, 5003", "now()"))), 3);
    assert_eq!(sync.after("select"), 0);
    sync.assert_equal();
    sync.source.sql(&add("0, 0", "null"));
    sync.drover.run(&sync.job).failed_with(&["5003 rows have no value, of which 5002 were copied"]);
}

#[test]
fn a_target_that_merges_gets_a_new_row_without_a_value_though_another_has_got_one() {
    for rows in ["1, 3", "1, 5000"] {
        let sync = Sync::between(BY_NAME, BY_NAME, on_at(), merging());
        sync.after(&add(rows, "null"));
        sync.after(&(add("0, 0", "null") + "update t set at = now() where id = 1"));
        sync.assert_equal();
    }
}

#[test]
fn any_backdated_row_of_a_small_table_is_copied_once_and_stays_so_when_the_table_grows() {
    let sync = Sync::between(BY_NAME, COPY, on_at(), json!({}));
    assert_eq!(sync.after(&(add("1, 3", "'2024-01-01'") + &add("4, 4", "now()"))), 4);
    assert_eq!(sync.after(&(add("0, 0", "'2024-01-01'") + "delete from t where id = 1")), 1);
    assert_eq!(sync.after(&add("5, 4100", "'2023-01-01'")), 4096);
    assert_eq!(sync.after("select"), 0);
    assert_eq!(sync.target.sql("select count(*), count(distinct id) from t"), "4101|4101");
    sync.source.sql(&add("-1, -1", "'2020-01-01'"));
    sync.drover.run(&sync.job).failed_with(&["4100 rows have a value below", "of which 4099 were copied"]);
}

#[test]
fn a_backdated_row_with_a_new_key_is_copied_once_though_another_is_deleted() {
    let sync = Sync::between(TABLE, COPY, counting(), json!({}));
    assert_eq!(sync.after(&(add("1, 3", "'2024-01-01'") + &add("4, 4", "now()"))), 4);
    assert_eq!(sync.after(&(add("5, 5", "'2020-01-01'") + "delete from t where id = 1")), 1);
    assert_eq!(sync.after(&add("6, 6", "'-infinity'")), 1);
    assert_eq!(sync.after("select"), 0);
    assert_eq!(sync.ids(), "1 2 3 4 5 6");
}

#[test]
fn a_backdated_row_is_found_though_others_leave_its_range() {
    let first = add("1, 50", "'2024-01-01'") + &add("51, 51", "now()");
    let change = add("0, 0", "'2024-01-01'") + "update t set at = now() where id between 1 and 5";
    let sync = Sync::between(BY_NAME, BY_NAME, counting(), merging());
    sync.after(&first);
    sync.after(&change);
    sync.assert_equal();
    assert_eq!(sync.after("delete from t where id between 6 and 20"), 0);

    for source in [BY_NAME, TABLE, COPY] {
        let sync = Sync::between(source, COPY, counting(), json!({}));
        sync.after(&first);
        sync.source.sql(&(add("0, 0", "'2023-01-01'") + "delete from t where id = 1"));
        sync.drover.run(&sync.job).failed_with(&["50 rows have a value below", "of which 49 were copied"]);
    }
}

#[test]
fn a_backdated_row_of_mysql_is_found_though_another_is_deleted() {
    for flavor in [Flavor::MariaDb, Flavor::Mysql] {
        let table = "create table t (v varchar(9) primary key, at datetime)";
        let (source, target, user) = (flavor.with(table), flavor.with(table), Drover::default());
        let sync = job(source.reader("t", counting()), target.writer("t", merging()), json!({}));
        source.sql("insert into t values ('a', '2020-01-01'), ('b', '2020-01-01'), ('z', '2024-01-01')");
        user.run(&sync).succeeded();
        source.sql("insert into t values ('c', '2020-01-01'); delete from t where v = 'a'");
        user.run(&sync).succeeded();
        assert_eq!(target.sql("select group_concat(v order by v) from t"), "a,b,c,z");
    }
}

#[test]
fn tenants_that_share_a_named_watermark_neither_lose_rows_nor_get_them_twice() {
    let rows = add("1, 9", "'2024-01-01'") + &add("10, 11", "'2024-06-01'");
    let reader =
        |split_factor: Value| json!({"incremental": {"column": "at", "name": "all"}, "splitFactor": split_factor});
    let tenant = |sync: &mut Sync, tenant: u8| {
        sync.reader()["where"] = json!(format!("id % 2 = {tenant}"));
        sync.drover.run(&sync.job)
    };
    let mut merged = Sync::between(&format!("{TABLE}; {rows}"), TABLE, reader(json!(1)), merging());
    for turn in [1, 0, 1] {
        tenant(&mut merged, turn).succeeded();
    }
    merged.assert_equal();

    let mut counted = Sync::between(&format!("{TABLE}; {rows}"), COPY, reader(json!(1)), json!({}));
    tenant(&mut counted, 1).succeeded();
    tenant(&mut counted, 0).failed_with(&["now picks other rows", "incremental.name"]);

    let mut remembered = Sync::between(&format!("{TABLE}; {rows}"), COPY, reader(Value::Null), json!({}));
    tenant(&mut remembered, 1).succeeded();
    tenant(&mut remembered, 0).succeeded();
    tenant(&mut remembered, 1).failed_with(&["an earlier run had this filter"]);
    remembered.assert_equal();
}

#[test]
fn a_backdated_row_that_nothing_singles_out_stops_the_run_unless_the_target_merges() {
    let first = add("1, 3", "'2024-01-01'") + &add("4, 4", "now()");
    let sync = Sync::between(BY_NAME, BY_NAME, counting(), merging());
    sync.after(&first);
    sync.after(&add("5, 5", "'2020-01-01'"));
    sync.assert_equal();
    assert_eq!(sync.after("select"), 0);

    let mut sync = Sync::between(BY_NAME, COPY, counting(), json!({}));
    sync.after(&first);
    sync.source.sql(&add("5, 5", "'2020-01-01'"));
    sync.drover.run(&sync.job).failed_with(&["4 rows have a value below", "of which 3 were copied", "lookBack"]);
    sync.reader()["incremental"]["lookBack"] = json!(false);
    assert_eq!(sync.after(&add("6, 6", "now()")), 1);
    sync.reader()["incremental"]["lookBack"] = json!(true);
    assert_eq!(sync.after("select"), 0);
    assert_eq!(sync.ids(), "1 2 3 4 6");
}

#[test]
fn rows_are_still_counted_after_many_runs() {
    let sync = Sync::between(BY_NAME, COPY, counting(), json!({}));
    for day in 1..=27 {
        assert_eq!(sync.after(&add(&format!("{day}, {day}"), &format!("'2024-01-{day:02}'"))), 1);
    }
    sync.source.sql(&(add("0, 0", "'2024-01-25'") + "delete from t where id < 5 and id > 0"));
    sync.drover.run(&sync.job).failed_with(&["2 rows have a value from 2024-01-2"]);
}

#[test]
fn a_row_that_appears_below_the_start_is_reported_and_not_copied() {
    let sync = Sync::on(json!({"column": "at", "start": "2024-01-01 00:00:00+00"}));
    assert_eq!(sync.after(&(add("1, 1", "null") + &add("2, 2", "'2023-01-01'") + &add("3, 3", "now()"))), 1);
    sync.source.sql(&(add("4, 4", "'2023-01-01'") + &add("5, 5", "null")));
    let notes = sync.drover.run(&sync.job).succeeded().report()["notes"].to_string();
    assert!(notes.contains("1 rows of t have appeared") && notes.contains("not copied"), "{notes}");
    assert_eq!(sync.ids(), "3 5");
}

#[test]
fn rows_dated_far_ahead_are_all_copied_once_and_crowd_out_no_row_of_now() {
    for far in ["'2099-01-01'", "'infinity'"] {
        let sync = Sync::between(TABLE, COPY, on_at(), json!({}));
        assert_eq!(sync.after(&add("1, 10", far)), 10);
        assert_eq!(sync.after(&(add("11, 50000", far) + &add("50001, 50001", "now()"))), 49_991);
        assert_eq!(sync.after(&(add("50002, 50002", far) + &add("50003, 50003", "now()"))), 2);
        assert_eq!(sync.after("select"), 0);
        sync.assert_equal();
    }
}

#[test]
fn rows_dated_a_little_ahead_wait_for_their_time_and_crowd_out_no_row_of_now() {
    let sync = Sync::between(TABLE, COPY, on_at(), json!({}));
    assert_eq!(sync.after(&add("1, 40010", "(now() + interval '8 hours')")), 40_000);
    sync.source.sql(&add("0, 0", "now()"));
    let run = sync.drover.run(&sync.job).succeeded();
    assert!(run.report()["notes"].to_string().contains("10 rows of t are left for a later run"));
    assert_eq!((run.count("rowsWritten"), sync.target.sql("select min(id) from t").as_str()), (1, "0"));
}

#[test]
fn a_row_below_all_time_is_not_doubled_when_the_first_real_one_comes() {
    let sync = Sync::between(TABLE, COPY, on_at(), json!({}));
    assert_eq!(sync.after(&add("1, 1", "'-infinity'")), 1);
    assert_eq!(sync.after(&add("2, 2", "now()")), 1);
    assert_eq!(sync.after("select"), 0);
}

#[test]
fn zero_dates_and_nulls_of_mysql_are_copied_once() {
    for flavor in Flavor::ALL {
        let source = flavor.with("create table t (id int primary key, stamp timestamp null, clock datetime not null)");
        let (drover, target) = (Drover::default(), Database::with("create table t (id int)"));
        for rows in [
            "(1, 0, 0), (2, null, 0)",
            "(3, '2024-01-01', '2024-01-01'), (4, 0, 0), (5, '2024-02-01', '2024-02-01'), (6, now(), now())",
            "(7, 0, 0), (8, null, '2024-01-00')",
        ] {
            source.sql(&format!("insert into t values {rows}"));
            for column in ["stamp", "clock"] {
                let keys = json!({"column": ["id"], "incremental": {"column": column}, "splitFactor": 2});
                let job = job(source.read_only().reader("t", keys), target.writer("t", json!({})), json!({}));
                let written = drover.run(&job).succeeded().count("rowsWritten");
                assert_eq!(written as usize, rows.split("), (").count(), "{flavor:?}, {column} after {rows}");
            }
        }
        assert_eq!(target.sql("select count(*), count(distinct id) from t"), "16|8");
    }
}

#[test]
fn a_changed_row_without_a_key_stops_the_run_and_is_not_doubled() {
    let mut sync = Sync::between(COPY, COPY, json!({"incremental": {"column": "id", "name": "w"}}), json!({}));
    assert_eq!(sync.after(&add("1, 3", "now()")), 3);
    sync.source.sql("update t set v = 'changed'");
    sync.drover.run(&sync.job).failed_with(&["whose id is 3 has changed", "incremental.key", "watermark set w '3'"]);
    sync.reader()["incremental"]["key"] = json!(["id"]);
    sync.watermark("set", &["3"]).succeeded();
    assert_eq!(sync.after(&add("4, 4", "now()")), 1);
    assert_eq!(sync.after("update t set v = 'again'"), 0);
}

#[tokio::test]
async fn a_watermark_without_a_census_carries_on() {
    // As the first release stored it after copying rows 1 to 5.
    const STORED: &str = r#"{"start": null, "tables": {"t": {"column": "at", "highest": "2999-01-01 00:00:00+00:00",
        "settled": "2024-01-02 00:00:00+00:00", "closed": false, "closedRows": null,
        "seen": "zxxIHvmbuGE8O6+kwu7PkM5IZ5FuXygo", "identity": "b0e77fc578241961", "mark": null}}}"#;
    let sync = Sync::between(TABLE, COPY, on_at(), json!({}));
    sync.source.sql(
        "insert into t values (1, null), (2, '2024-01-01+00'), (3, '2024-01-02+00'), (4, '2999-01-01+00'), (5, 'infinity')",
    );
    let job = Job::parse(&sync.job.to_string(), &ParseOptions::default()).unwrap().job;
    let route = Route::new(&job, drover_connectors::ALL, FileAccess::Anywhere).unwrap();
    let mut watermark = serde_json::from_str(STORED).unwrap();
    for (change, expected) in [("(6, '2024-01-02+00'), (7, now())", 2), ("(8, null), (9, '2020-01-01')", 2)] {
        sync.source.sql(&format!("insert into t values {change}"));
        let checked = route.check(Moment::AfterPreparing).await.unwrap();
        let (plan, next) = route.incremental.as_ref().unwrap().plan_from("w", &watermark, &checked).await.unwrap();
        let (mut session, mut rows) = (route.source.session(&[]).await.unwrap(), 0);
        for split in &plan.splits {
            let (mut reader, rejects) = (session.open(split).await.unwrap(), &mut Rejects::default());
            let limit = BatchLimit::default();
            while let Some(Batch::Arrow(batch)) =
                reader.next(ReadRequest { native: None, limit, rejects }).await.unwrap()
            {
                rows += batch.num_rows();
            }
        }
        assert_eq!(rows, expected, "after {change}");
        watermark = next;
    }
}
