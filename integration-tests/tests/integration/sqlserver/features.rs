//! Incremental runs, verifying, `createTable`, `drover copy`, and the wizard's lists.

use drover_common::job::Findings;
use drover_connector_api::Context;
use drover_connector_api::browser::Index;
use drover_integration_tests::servers::postgres;
use drover_integration_tests::servers::sqlserver::Database;
use drover_integration_tests::{Drover, job};
use serde_json::json;

use super::numbers;

#[test]
fn incremental_runs_copy_each_row_once_whatever_the_type_of_the_column() {
    for (type_, values) in [
        ("datetime", ["2024-01-31T08:00:00.003", "2024-01-31T08:00:00.007", "2024-01-31T08:00:00.007"]),
        ("datetime2", ["2024-01-31T08:00:00.0000001", "2024-01-31T08:00:00.0000002", "2024-01-31T08:00:01"]),
        ("datetimeoffset", ["2024-01-31T20:00:00+14:00", "2024-01-31T08:00:00+00:00", "2024-01-31T01:00:00-08:00"]),
    ] {
        let source = Database::with(&format!("create table t (id int primary key, at {type_})"));
        let (target, user) = (postgres::Database::with("create table t (id int)"), Drover::default());
        let reader = source.reader("t", json!({"column": ["id"], "incremental": {"column": "at"}}));
        let job = job(reader, target.writer("t", json!({})), json!({}));
        for (id, value) in values.iter().enumerate() {
            source.sql(&format!("insert into t values ({id}, '{value}')"));
            user.run(&job).succeeded();
        }
        assert_eq!(target.sql("select id from t order by id"), "0\n1\n2", "{type_}");
    }
}

#[test]
fn a_created_table_keeps_its_key_and_values_and_verify_sees_a_change() {
    let source = postgres::Database::with(
        "create table t (code varchar(2) primary key, price numeric(30,2), n numeric, at timestamptz, uid uuid, raw bytea); \
         insert into t values ('a', 12345678901234567890.10, 0.1234567890123, '2024-01-31 08:00:00.5+08', \
           '00112233-4455-6677-8899-aabbccddeeff', '\\x00ff'), ('A', null, null, null, null, null), \
           ('😀😀', 0, 0, null, null, '')",
    );
    let (target, user) = (Database::with(""), Drover::default());
    let job = job(source.reader("t", json!({})), target.writer("t", json!({"createTable": true})), json!({}));
    user.call(&["check", user.save(&job)]).succeeded();
    assert_eq!(target.sql("select object_id('t')"), "NULL");
    user.call(&["run", "job.json", "--verify"]).succeeded();
    assert_eq!(
        target.sql("select count(*) from t; select price, n, raw from t where code = 'a'"),
        "3\n12345678901234567890.10|0.1234567890123|0x00ff"
    );
    target.sql("update t set price = price + 0.01 where code = 'a'");
    user.call(&["verify", "job.json"]).failed_with(&["changed in t: (a), column price"]);
}

#[test]
fn verify_finds_a_missing_row_in_any_range_of_a_sparse_key() {
    let source = Database::with(&format!(
        "create table t (id bigint primary key); insert into t select 100 * i from {}",
        numbers(41_000)
    ));
    let (target, user) = (postgres::Database::with("create table t (id bigint primary key)"), Drover::default());
    user.run(&job(source.reader("t", json!({})), target.writer("t", json!({})), json!({}))).succeeded();
    target.sql("delete from t where id = 4000000");
    user.call(&["verify", "job.json"]).failed_with(&["missing in t: (4000000)"]);
}

#[test]
fn copy_makes_fills_widens_and_merges_tables() {
    let source =
        postgres::Database::with("create table t (id int primary key, name varchar(2)); insert into t values (1, 'a')");
    let (target, user) = (Database::with(""), Drover::default());
    let copy = |flags: &[&str]| user.call(&[&["copy", &source.url(), &target.url(), "--table", "t"], flags].concat());
    copy(&[]).succeeded();
    copy(&[]).failed_with(&["rows"]);
    source.sql("alter table t add n int, alter name type varchar(9); update t set name = 'a longer', n = 5");
    copy(&["--mode", "upsert"]).succeeded();
    assert_eq!(target.sql("select * from t"), "1|a longer|5");
    copy(&["--mode", "overwrite"]).failed_with(&["cannot be overwritten"]);
}

#[test]
fn copy_merges_no_keys_that_only_the_targets_collation_takes_for_one() {
    let source = postgres::Database::with(
        "create table t (code varchar(9) primary key, n int); insert into t values ('e', 1), ('E', 2), ('x', 4)",
    );
    let target = Database::with("create table t (code nvarchar(9) collate Latin1_General_CI_AS primary key, n int)");
    let arguments = ["copy", &source.url(), &target.url(), "--table", "t", "--mode", "upsert", "--error-limit", "1"];
    (0..2).for_each(|_| drop(Drover::default().call(&arguments).succeeded()));
    assert_eq!(target.sql("select * from t order by n"), "e|1\nx|4");
}

#[test]
fn copy_reads_tables_of_any_schema_into_files_and_mirrors() {
    let source = Database::with("create schema sales");
    source.sql("create table sales.orders (id int primary key, price money); insert into sales.orders values (1, 2.5)");
    let (target, user) = (postgres::Database::with(""), Drover::default());
    user.call(&["copy", &source.url(), "orders.csv", "--table", "sales.orders"]).succeeded();
    assert_eq!(std::fs::read_to_string(user.home.join("orders.csv")).unwrap(), "id,price\n1,2.5000\n");
    for price in ["2.5000", "3.0000"] {
        source.sql(&format!("update sales.orders set price = {price}"));
        user.call(&[
            "copy",
            &source.url(),
            &target.url(),
            "--table",
            "sales.orders",
            "--to",
            "orders",
            "--mode",
            "mirror",
        ])
        .succeeded();
        assert_eq!(target.sql("select price from orders"), price);
    }
}

#[tokio::test]
async fn the_browser_lists_and_samples_and_runs_no_other_statement() {
    let database = Database::with(
        "create table t (id int identity primary key, name nvarchar(max) not null, raw varbinary(9), price money); \
         insert into t (name, raw, price) values (replicate(N'x', 300), 0x00ff, 1.5)",
    );
    let login = &database.login;
    let keys = json!({"jdbcUrl": database.jdbc_url(), "username": login.user, "password": login.password});
    let (findings, connector) = (Findings::default(), drover_connectors::ALL.of_url(&database.jdbc_url()).unwrap());
    let opening =
        (connector.browser.unwrap().open)(&findings.params("", keys.as_object().unwrap()), &Context::default());
    let mut browser = opening.unwrap().await.unwrap();
    assert_eq!(browser.tables().await.unwrap(), ["[t]"]);
    let columns = browser.columns("[t]").await.unwrap();
    let facts: Vec<_> = columns.iter().map(|column| (column.leads, column.is_required)).collect();
    assert_eq!(facts, [(Some(Index::Primary), false), (None, true), (None, false), (None, false)]);
    let shown = ["1", &"x".repeat(200), "0x00ff", "1.5000"].map(|text| Some(text.to_owned()));
    assert_eq!(browser.sample("[t]", &columns, "id = 1").await.unwrap(), [shown]);
    assert!(browser.expression("[t]", "absent").await.is_err());
    assert!(browser.sample("[t]", &columns, "1 = 1) delete from t where (1 = 1").await.is_err());
    assert!(browser.expression("[t]", "id + 1").await.unwrap().data_type().is_integer());
    assert_eq!(database.sql("select count(*) from t"), "1");
}

#[test]
fn a_new_column_keeps_a_seventh_decimal_and_the_report_says_how() {
    let source = Database::with(
        "create table t (id int primary key, at datetime2, clock time, coarse datetime2(6)); \
         insert into t values (1, '2024-01-31T08:00:00.1234567', '08:00:00.0000001', '2024-01-31T08:00:00.123456')",
    );
    let target = postgres::Database::with("create table own (id int, at timestamp, coarse timestamp)");
    let user = Drover::default();
    let copy = |to: &str| user.call(&["copy", &source.url(), &target.url(), "--table", "t", "--to", to, "--verify"]);
    let creating =
        job(source.reader("t", json!({})), target.writer("created", json!({"createTable": true})), json!({}));
    for (table, finished) in [("created", user.run(&creating)), ("copied", copy("copied"))] {
        let told = format!("{:?}", finished.succeeded());
        assert!(told.contains("made as text") && told.contains(&format!("{table}.at")), "{told}");
        assert_eq!(
            target.sql(&format!("select at, clock, pg_typeof(coarse) from {table}")),
            "2024-01-31 08:00:00.1234567|08:00:00.0000001|timestamp without time zone"
        );
    }
    let told = format!("{:?}", copy("own").failed_with(&["changed in own: (1), column at"]));
    assert!(told.contains("rounded to the decimals of the target's column: own.at"), "{told}");
    assert_eq!(target.sql("select at, clock from own"), "2024-01-31 08:00:00.123457|08:00:00.0000001");
}

#[test]
fn an_offset_survives_a_mask_and_an_incremental_run() {
    let source = Database::with(
        "create table t (id int primary key, at datetimeoffset, secret datetimeoffset); \
         insert into t values (1, '2024-01-31 08:00:00.0000000 -09:30', '2024-01-31 08:00:00.0000000 +01:00')",
    );
    let (target, user) = (Database::with(""), Drover::default());
    let flags = ["--table", "t", "--mask", "secret=null", "--mode", "incremental", "--column", "id"];
    for change in ["select 1", "insert into t (id, at) values (2, '2024-01-31 08:00:00.0000000 +05:45')"] {
        source.sql(change);
        user.call(&[&["copy", &source.url(), &target.url()], &flags[..]].concat()).succeeded();
    }
    let times = "select cast(at as varchar(40)) from t order by id";
    assert_eq!(target.sql(times), source.sql(times));
    assert_eq!(target.sql("select count(secret) from t"), "0");
}
