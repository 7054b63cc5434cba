//! `incremental.deletes`.

use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, job};
use serde_json::{Value, json};

use super::{TABLE, assert_equal, filled};

fn deleting_job(source: &Database, writer: Value) -> Value {
    job(source.reader("t", json!({"incremental": {"column": "id", "deletes": true}})), writer, json!({}))
}

#[test]
fn rows_that_the_source_has_lost_go_before_new_ones_take_their_unique_values() {
    let (source, target, user) = (filled(41_000, "old"), Database::with("select 1"), Drover::default());
    let job = deleting_job(&source, target.writer("t", json!({"createTable": true})));
    user.run(&job).succeeded();
    target.sql("create unique index on t (code)");
    source.sql("delete from t where id % 1000 = 7; insert into t values (50000, 'c7', 'new')");
    assert_eq!(user.run(&job).succeeded().count("rowsWritten"), 1);
    assert_equal(&source, &target, "t");

    source.sql("delete from t where id < 30000");
    user.run(&job).failed_with(&["allowShrink"]);
    assert_eq!(target.sql("select count(*) from t"), "40960");
    user.run(&super::with_writer_key(job, "allowShrink", json!(true))).succeeded();
    assert_equal(&source, &target, "t");
}

#[test]
fn deletes_reach_mysql_and_a_table_that_others_refer_to() {
    let source = filled(5, "old");
    let mysql = Flavor::Mysql.with("create table t (id bigint primary key, code text, v text)");
    let postgres = Database::with(&format!("{TABLE}; create table child (id int references t)"));
    let jobs = [mysql.writer("t", json!({"writeMode": "update"})), postgres.writer("t", json!({}))]
        .map(|writer| deleting_job(&source, writer));
    let user = Drover::default();
    jobs.iter().for_each(|job| drop(user.run(job).succeeded()));
    source.sql("delete from t where id in (1, 4)");
    jobs.iter().for_each(|job| drop(user.run(job).succeeded()));
    assert_eq!(mysql.sql("select id from t order by id; show tables"), "2\n3\n5\nt");
    assert_equal(&source, &postgres, "t");
}

#[test]
fn a_target_without_a_key_is_refused() {
    let (source, target) = (filled(5, "old"), Database::with("create table t (id int, code text, v text)"));
    Drover::default()
        .run(&deleting_job(&source, target.writer("t", json!({}))))
        .failed_with(&["deletes cannot be found for t"]);
    assert_eq!(target.sql("select count(*) from t"), "0");
}

#[test]
fn deletes_that_were_refused_after_the_copy_do_not_hold_up_the_next_run() {
    let (source, user) = (filled(5, "old"), Drover::default());
    let target = Database::with(&format!("{TABLE}; create table child (id int references t)"));
    let job = deleting_job(&source, target.writer("t", json!({"writeMode": "update"})));
    user.run(&job).succeeded();
    target.sql("insert into child values (2)");
    source.sql("delete from t where id = 2; insert into t values (6, 'c6', 'new')");
    user.run(&job).failed_with(&["child_id_fkey"]);
    source.sql("insert into t values (2, 'c2', 'old'), (7, 'c7', 'new'); delete from t where id = 3");
    user.run(&job).succeeded();
    assert_equal(&source, &target, "t");
}
