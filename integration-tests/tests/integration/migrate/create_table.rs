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
