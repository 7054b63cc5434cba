//! What a report, `drover check` and `drover dirty` say of a sync file.

use drover_integration_tests::process::free_port;
use drover_integration_tests::servers::postgres::Database;
use serde_json::json;

use super::{Sync, written};

#[test]
fn rows_that_were_only_staged_count_as_neither_written_nor_replaced() {
    let tables = "create table a (id int primary key, n int); create table b (like a including all);
        create table c (like a including all); insert into a values (1, 1); insert into b values (1, 1), (2, 2);";
    let source =
        Database::with(&format!("{tables} update a set n = 7; delete from b where id = 2; insert into c table a"));
    let target =
        Database::with(&format!("{tables} create table child (id int references b); insert into child values (2)"));
    let sync = Sync::between(&source.url(), &target.url());
    let job = "tables: {a: {mode: mirror}, b: {mode: overwrite}, c: {mode: upsert}}";
    let failed = sync.run(job).failed_with(&["child", "1 written, 2 staged but not applied"]);
    assert_eq!(failed.report()["counts"]["tallies"], json!({"staged but not applied": 2}));
    assert_eq!(["a", "b", "c"].map(|table| written(&failed, table)), [0, 0, 1]);
    assert_eq!(target.sql("select n from a"), "1");

    target.sql("drop table child");
    let mended = sync.run(job).succeeded();
    assert!(
        mended.stderr.contains("3 written, 1 replaced or deleted") && !mended.stderr.contains("staged but"),
        "{mended:?}"
    );
}

#[test]
fn a_check_names_the_tables_that_it_would_create_and_copy() {
    let source = Database::with("create table a (id int); create table b (id int); create table c (id int)");
    let target = Database::with("select 1");
    let told = Sync::between(&source.url(), &target.url()).call("check", "tables: [a, b, c]", &[]).succeeded().stdout;
    assert!(told.contains("\n  creating a, b, c\n") && told.contains("\n  a, b, c\n"), "{told}");
    assert!(!told.contains("createTable"), "{told}");
}

#[test]
fn a_clean_run_on_this_machine_is_known_to_have_no_dirty_rows() {
    let (source, target) = (Database::with("create table t (id int primary key)"), Database::with("select 1"));
    let sync = Sync::between(&source.url(), &target.url());
    let nobody = format!("127.0.0.1:{}", free_port());
    let dirty = |id: &str| sync.user.call(&["dirty", id, "--coordinator", &nobody]);
    for run in [(); 3].map(|()| sync.run("tables: {t: {mode: upsert}}").succeeded()) {
        let told = dirty(run.report()["jobId"].as_str().unwrap()).succeeded();
        assert!(told.stdout.is_empty() && told.stderr.contains("had no dirty rows"), "{told:?}");
    }
    dirty("another").failed_with(&[&nobody]);
}

#[test]
fn a_job_that_a_dirty_row_stops_does_not_claim_to_have_read_only_that() {
    let source = Database::with("create table t (id int primary key); insert into t values (1), (2), (3)");
    let target = Database::with("create table t (id int primary key check (id <> 2))");
    let failed = Sync::between(&source.url(), &target.url()).run("tables: {t: {mode: upsert}}");
    failed.failed_with(&["rows     0 written by the splits that finished, 1 dirty"]);
}
