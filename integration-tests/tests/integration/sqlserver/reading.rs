use drover_integration_tests::servers::postgres;
use drover_integration_tests::servers::sqlserver::Database;
use serde_json::json;

use super::{copy, dirty_ids, numbers, with_query};

#[test]
fn every_type_reaches_postgresql_unchanged() {
    let source = Database::with(
        "create table t (id tinyint, flag bit, big bigint, single real, exact decimal(38,10), price money, \
           small smallmoney, day date, at datetime, coarse smalldatetime, fine datetime2(6), zoned datetimeoffset(3), \
           clock time(3), uid uniqueidentifier, code char(3), latin varchar(10), wide nvarchar(max), raw varbinary(4)); \
         insert into t values (255, 1, -9223372036854775807, 0.1, -1234567890123456789012345678.0123456789, \
           922337203685477.5807, -214748.3647, '0001-01-01', '1753-01-01T23:59:59.997', '2079-06-06T23:59:00', \
           '9999-12-31T23:59:59.999999', '2024-01-31T08:00:00.5+08:00', '23:59:59.123', \
           '00112233-4455-6677-8899-aabbccddeeff', 'a', 'café', N'数据 😀', 0x00ff); \
         insert into t (id) values (0)",
    );
    let target = postgres::Database::with("");
    copy(source.reader("t", json!({})), target.writer("t", json!({"createTable": true}))).succeeded();
    assert_eq!(
        target.sql("set timezone = 'UTC'; select * from t order by id").trim_start_matches("SET\n"),
        "0|||||||||||||||||\n\
         255|t|-9223372036854775807|0.1|-1234567890123456789012345678.0123456789|922337203685477.5807|-214748.3647|\
         0001-01-01|1753-01-01 23:59:59.997|2079-06-06 23:59:00|9999-12-31 23:59:59.999999|2024-01-31 00:00:00.5+00|\
         23:59:59.123|00112233-4455-6677-8899-aabbccddeeff|a  |café|数据 😀|\\x00ff"
    );
}

#[test]
fn money_that_a_query_cannot_give_exactly_is_dirty() {
    let source = Database::with(
        "create table t (id int, price money); insert into t values (1, 99999999999.9999), (2, 922337203685477.5807)",
    );
    let target = postgres::Database::with("create table t (id int, price numeric)");
    // With its own first statement, it cannot stand inside another query.
    let query = with_query(source.reader("t", json!({})), "set nocount on; select id, price from t");
    assert_eq!(dirty_ids(query, target.writer("t", json!({}))), [2]);
    assert_eq!(target.sql("select * from t"), "1|99999999999.9999");
}

#[test]
fn splits_on_any_kind_of_key_hold_every_row_once() {
    let source = Database::with(&format!(
        "create table t (id int primary key, spread bigint, name nvarchar(20), at datetime); \
         insert into t select i, case when i % 10 > 0 then cast(i as bigint) * i * i end, \
           N'it''s ' + cast(i % 50 as nvarchar(9)), cast(case i % 3 when 0 then '2024-01-31T08:00:00.003' \
           when 1 then '2024-01-31T08:00:00.007' end as datetime) from {}",
        numbers(400)
    ));
    let target = postgres::Database::with("create table t (id int)");
    for key in ["auto", "spread", "[name]", "at"] {
        let keys = json!({"column": ["id"], "splitPk": key, "splitFactor": 2, "where": "id <> 7"});
        let run = copy(source.reader("t", keys), target.writer("t", json!({"preSql": ["truncate t"]}))).succeeded();
        assert!(run.stdout.contains(" splits on "), "{key}: {}", run.stdout);
        assert_eq!(target.sql("select count(*), count(distinct id) from t"), "399|399", "{key}");
    }
}

#[test]
fn with_snapshot_isolation_a_writer_neither_holds_up_the_reader_nor_shows() {
    let source = Database::with("create table t (id int primary key); insert into t values (1), (2)");
    let target = postgres::Database::with("create table t (id int)");
    let run = || copy(source.reader("t", json!({})), target.writer("t", json!({"preSql": ["truncate t"]}))).succeeded();
    assert!(run().stdout.contains("ALLOW_SNAPSHOT_ISOLATION is off"));
    source.sql("alter database current set allow_snapshot_isolation on");
    let mut application = source.session();
    application.sql("begin transaction; update t set id = 3 where id = 1");
    assert!(run().stdout.contains("at one point in time"));
    assert_eq!(target.sql("select id from t order by id"), "1\n2");
    assert!(source.statements().is_none_or(|sent| sent.iter().any(|sql| sql.contains("ISOLATION LEVEL SNAPSHOT"))));
}

#[test]
fn an_error_after_some_rows_fails_the_job() {
    let source =
        Database::with(&format!("create table t (id int primary key); insert into t select i from {}", numbers(50)));
    let target = postgres::Database::with("create table t (id int)");
    for (sql, cause) in
        [("select 1 / (50 - id) from t", "8134"), ("select id from t; select 1", "more than one result")]
    {
        copy(with_query(source.reader("t", json!({})), sql), target.writer("t", json!({}))).failed_with(&[cause]);
    }
    assert_eq!(target.sql("select count(*) from t"), "0");
}
