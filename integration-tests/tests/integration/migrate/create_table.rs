//! A single job whose writer makes its table.

use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::{Database, Postgres};
use drover_integration_tests::{Drover, job};
use serde_json::{Value, json};

const DEFINITION: &str = "select string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' order by attnum), \
    (select pg_get_constraintdef(oid) from pg_constraint where conrelid = 't'::regclass) \
    from pg_attribute where attrelid = 't'::regclass and attnum > 0";

fn copy(reader: Value, writer: Value) {
    Drover::default().run(&job(reader, writer, json!({"verify": true}))).succeeded();
}

#[test]
fn a_missing_table_is_made_with_the_sources_types_and_key_and_an_existing_one_is_kept() {
    let source = Database::with(
        "create type mood as enum ('sad'); create table s (id int primary key, v varchar(9), m mood, n numeric(5,2)[]);
         insert into s values (1, 'a', 'sad', '{1.5}')",
    );
    let target = Postgres::shared().database();
    for _ in 0..2 {
        let extra = json!({"createTable": true, "preSql": ["delete from @table"]});
        copy(source.reader("s", json!({})), target.writer("t", extra));
    }
    assert_eq!(target.sql(DEFINITION), "id integer, v character varying(9), m text, n numeric(5,2)[]|PRIMARY KEY (id)");
}

#[test]
fn types_are_mapped_between_kinds_and_named_as_the_writer_lists_them() {
    let mysql = Flavor::MariaDb.with(
        "create table s (id int unsigned primary key, v varchar(9), at datetime(3), b blob) charset utf8mb4;
         insert into s values (4294967295, '😀', '2024-02-29 01:02:03.456', x'00')",
    );
    let postgres = Postgres::shared().database();
    let extra = json!({"createTable": true, "column": ["\"Key\"", "v", "at", "b"]});
    copy(mysql.reader("s", json!({})), postgres.writer("t", extra));
    assert_eq!(
        postgres.sql(DEFINITION),
        "Key bigint, v character varying(9), at timestamp(3) without time zone, b bytea|PRIMARY KEY (\"Key\")"
    );
    copy(postgres.reader("t", json!({})), mysql.writer("back", json!({"createTable": true})));
    copy(mysql.reader("s", json!({})), mysql.writer("twin", json!({"createTable": true})));
    assert_eq!(mysql.sql("select count(*) from back natural join twin natural join s where `Key` = id"), "1");
}

#[test]
fn a_table_that_exists_is_checked_before_pre_sql_empties_it() {
    let source = Database::with("create table s0 (id int); create table s1 (id int, added int)");
    let setup = "create table t1 (id int); insert into t1 values (7)";
    let (postgres, mysql) = (Database::with(setup), Flavor::MariaDb.with(setup));
    let extra = json!({"createTable": true, "preSql": ["truncate @table"]});
    for writer in [postgres.writer("t[0-1]", extra.clone()), mysql.writer("t[0-1]", extra)] {
        Drover::default().run(&job(source.reader("s[0-1]", json!({})), writer, json!({}))).failed_with(&["2 columns"]);
    }
    assert_eq!(postgres.sql("select id, to_regclass('t0') from t1"), "7|");
    assert_eq!(mysql.sql("select id from t1; show tables"), "7\nt1");
}

#[test]
fn a_table_that_could_not_be_made_or_written_is_refused_by_the_check() {
    let source = Database::with("create table s (id int, mail text)");
    let (postgres, mysql, user) =
        (Postgres::shared().database(), Flavor::MariaDb.shared().database(), Drover::default());
    for (table, mut extra, phrase) in [
        ("t", json!({"writeMode": "update"}), "no key to match rows by"),
        ("t", json!({"writeMode": "update (absent)"}), "absent is not among the columns"),
        ("t", json!({"writeMode": "update (id)", "updateColumn": ["absent"]}), "absent is not among the columns"),
        ("t", json!({"preSql": ["drop table if exists @table"]}), "TRUNCATE instead"),
        ("t", json!({"column": ["id", "ID"]}), "CREATE TABLE"),
        ("absent.t", json!({}), "absent"),
    ] {
        extra["createTable"] = true.into();
        for writer in [postgres.writer(table, extra.clone()), mysql.writer(table, extra)] {
            user.call(&["check", user.save(&job(source.reader("s", json!({})), writer, json!({})))])
                .failed_with(&[phrase]);
        }
    }
    assert_eq!(postgres.sql("select to_regclass('t')") + &mysql.sql("show tables"), "");
}

#[test]
fn the_key_that_an_upsert_names_gets_its_unique_index() {
    let source = Database::with(
        "create table s (id int primary key, mail text, n int); insert into s values (1, 'a@x', 1);
         create table loose (code int unique); insert into loose values (null)",
    );
    let (postgres, mysql) = (Postgres::shared().database(), Flavor::MariaDb.shared().database());
    let extra = json!({"createTable": true, "writeMode": "update (mail)"});
    for _ in 0..2 {
        source.sql("update s set id = id + 1, n = n + 1");
        copy(source.reader("s", json!({})), postgres.writer("t", extra.clone()));
        copy(source.reader("s", json!({})), mysql.writer("t", extra.clone()));
    }
    assert_eq!([postgres.sql("select * from t"), mysql.sql("select * from t")], ["3|a@x|3"; 2]);
    // A unique key that may be NULL makes no primary key.
    copy(source.reader("loose", json!({})), postgres.writer("loose", json!({"createTable": true})));
    assert_eq!(postgres.sql("select count(*), count(code) from loose"), "1|0");
}

#[test]
fn an_incremental_job_makes_its_table_on_the_first_run() {
    let source = Database::with("create table s (id int primary key); insert into s values (1)");
    let (target, user) = (Postgres::shared().database(), Drover::default());
    let reader = source.reader("s", json!({"incremental": {"column": "id"}}));
    let job = job(reader, target.writer("t", json!({"createTable": true})), json!({}));
    user.run(&job).succeeded();
    source.sql("insert into s values (2)");
    user.run(&job).succeeded();
    assert_eq!(target.sql("select id from t order by 1"), "1\n2");
}

#[test]
fn keys_that_differ_only_in_trailing_spaces_stay_apart_in_mysql() {
    let source =
        Database::with("create table s (k text primary key, c char(3)); insert into s values ('a', 'x'), ('a ', 'x')");
    for flavor in [Flavor::MariaDb, Flavor::Mysql, Flavor::Mysql57] {
        let target = flavor.shared().database();
        copy(source.reader("s", json!({})), target.writer("t", json!({"createTable": true, "writeMode": "update"})));
        assert_eq!(target.sql("select length(k) from t where c = 'x' order by 1"), "1\n2");
    }
}
