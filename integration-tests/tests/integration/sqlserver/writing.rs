use drover_integration_tests::servers::postgres;
use drover_integration_tests::servers::sqlserver::Database;
use drover_integration_tests::{Drover, job};
use serde_json::json;

use super::{copy, dirty_ids};

/// Copies a table within one database, and has the server compare the two.
#[track_caller]
fn assert_copied(columns: &str, values: &str, shown: &str) {
    let database = Database::with(&format!(
        "create table [a b] (id int, {columns}); create table copied (id int, {columns}); \
         insert into [a b] values (1, {values}); insert into [a b] (id) values (2)"
    ));
    copy(database.reader("[a b]", json!({})), database.writer("dbo.copied", json!({}))).succeeded();
    let rows = |table: &str| database.sql(&format!("select {shown} from {table} order by id"));
    assert_eq!(rows("copied"), rows("[a b]"));
}

#[test]
fn types_that_are_loaded_directly_arrive_unchanged() {
    assert_copied(
        "a tinyint, b bit, c real, d decimal(38,10), e money, f date, g datetime, h datetime2(2), i uniqueidentifier, \
         j varchar(5), k nvarchar(max), l varbinary(max), m binary(2), n smallmoney, o char(2)",
        "255, 1, 0.1, -1234567890123456789012345678.0123456789, 922337203685477.5807, '0001-01-01', \
         '1753-01-01T23:59:59.997', '9999-12-31T23:59:59.99', '00112233-4455-6677-8899-aabbccddeeff', 'café€', N'', \
         0x00ff, 0x0100, -214748.3647, 'a'",
        "*",
    );
}

#[test]
fn types_that_go_through_a_temporary_table_arrive_unchanged() {
    assert_copied(
        "a smalldatetime, b time(2), c nvarchar(4000), d nchar(3), e decimal(9,9), f xml, g text, h money, i image",
        "'2079-06-06T23:59:00', '23:59:59.12', N'数据 😀', N'é', 0.123456789, '<a>1</a>', 'café', \
         -922337203685477.5807, 0x00ff",
        "*",
    );
}

#[test]
fn a_seventh_decimal_and_an_offset_stay_between_two_servers() {
    assert_copied(
        "a datetime2, b time, c datetimeoffset",
        "'9999-12-31 23:59:59.9999999', '00:00:00.0000001', '2024-01-31 08:00:00.1234567 -09:30'",
        "cast(a as varchar(40)), cast(b as varchar(40)), cast(c as varchar(40))",
    );
}

#[test]
fn values_longer_than_the_driver_loads_arrive_whole() {
    let source = postgres::Database::with(
        "create table t as select repeat('数', 70000) a, repeat('é', 70000) b, decode(repeat('00ff', 70000), 'hex') c",
    );
    let target = Database::with("create table t (a nvarchar(max), b varchar(max), c varbinary(max))");
    copy(source.reader("t", json!({})), target.writer("t", json!({}))).succeeded();
    let expected = format!("{}|{}|0x{}", "数".repeat(70000), "é".repeat(70000), "00ff".repeat(70000));
    assert!(target.sql("select * from t") == expected);
}

#[test]
fn a_value_that_the_column_would_change_is_dirty() {
    let source = postgres::Database::with(
        "create table t (id int, small int default 0, latin text, wide text, ratio float8, at timestamp, raw bytea, \
           price numeric, doc text); \
         insert into t (id, at) values (1, '2024-01-31 23:59:59.9995'); insert into t (id, small) values (2, 256), (3, null); \
         insert into t (id, latin) values (4, '数'), (5, 'abcd'); insert into t (id, wide) values (6, '😀😀'); \
         insert into t (id, ratio) values (7, 'NaN'); insert into t (id, at) values (8, '1752-12-31'), (9, 'infinity'); \
         insert into t (id, raw) values (10, '\\x01'); insert into t (id, price) values (11, 214748.3648); \
         insert into t (id, doc) values (12, '<a>')",
    );
    let target = Database::with(
        "create table t (id int, small tinyint not null, latin varchar(3), wide nvarchar(3), ratio float, at datetime, \
           raw binary(2), price smallmoney, doc xml)",
    );
    assert_eq!(dirty_ids(source.reader("t", json!({})), target.writer("t", json!({}))), Vec::from_iter(2..=12));
    assert_eq!(target.sql("select id, at from t"), "1|2024-02-01 00:00:00");
}

#[test]
fn a_row_that_breaks_a_constraint_costs_only_itself_and_null_is_no_default() {
    let source = postgres::Database::with(
        "create table t as select i id, case i when 7 then -1 when 8 then null else i end n, \
         case i when 20 then 2 else 1 end parent from generate_series(1, 30) i",
    );
    let target = Database::with(
        "create table parents (id int primary key); insert into parents values (1); \
         create table t (id int primary key, n int default 5 check (n > 0), parent int references parents (id)); \
         insert into t values (13, 1, 1)",
    );
    assert_eq!(dirty_ids(source.reader("t", json!({})), target.writer("t", json!({}))), [7, 13, 20]);
    assert_eq!(target.sql("select count(*), count(n) from t"), "28|27");
}

#[test]
fn an_identity_keeps_the_values_that_are_written_and_numbers_the_rest() {
    let source = postgres::Database::with("create table t as select 40 id, 'a' name, 0 twice");
    for name in ["nvarchar(9)", "nchar(1)"] {
        let target =
            Database::with(&format!("create table t (id int identity primary key, name {name}, twice as id * 2)"));
        copy(source.reader("t", json!({})), target.writer("t", json!({}))).succeeded();
        let only_name = || json!({"column": ["name"]});
        copy(source.reader("t", only_name()), target.writer("t", only_name())).succeeded();
        assert_eq!(target.sql("select * from t order by id"), "40|a|80\n41|a|82");
    }
}

#[test]
fn an_upsert_matches_as_the_key_compares_and_the_last_row_of_a_key_wins() {
    let source = postgres::Database::with(
        "create table t (code text, n int); insert into t values ('A', 1), ('b', 2), ('c', 3), ('B', 4), ('d', -1)",
    );
    let target = Database::with(
        "create table t (code varchar(5) primary key, n int check (n >= 0), kept int default 9); \
         insert into t values ('a', 0, 7), ('z', 0, 7)",
    );
    let writer = |mode: &str| target.writer("t", json!({"column": ["code", "n"], "writeMode": mode}));
    let job = job(source.reader("t", json!({})), writer("update"), json!({"errorLimit": {"record": 1}}));
    Drover::default().run(&job).succeeded();
    assert_eq!(target.sql("select * from t order by code"), "A|1|7\nB|4|9\nc|3|9\nz|0|7");
    copy(source.reader("t", json!({})), writer("update (n)")).failed_with(&["no primary key or unique index on (n)"]);
    copy(source.reader("t", json!({})), writer("replace")).failed_with(&["not one of insert, update"]);
}

#[test]
fn nothing_is_emptied_before_the_check_or_if_it_is_the_source() {
    let database = Database::with(
        "create table t (id int identity, n int); insert into t (n) values (1); \
         create table u (id int identity, n int); insert into u (n) values (2)",
    );
    database.sql("create view v as select * from t");
    for (read, statement) in [("t", "truncate table [dbo].[T]"), ("v", "set nocount on delete t")] {
        let writer = database.writer("u", json!({"preSql": [statement]}));
        copy(database.reader(read, json!({})), writer).failed_with(&["preSql"]);
    }
    let account = database.account("loader", &["SELECT ON dbo.u", "INSERT ON dbo.u", "DELETE ON dbo.u"]);
    let writer = |keys| account.writer("u", keys);
    copy(database.reader("t", json!({})), writer(json!({"preSql": ["delete from u"]}))).failed_with(&["right ALTER"]);
    assert_eq!(database.sql("select n from t; select n from u"), "1\n2");
    copy(database.reader("t", json!({"column": ["n"]})), writer(json!({"column": ["n"], "preSql": ["delete from u"]})))
        .succeeded();
    assert_eq!(database.sql("select n from u"), "1");
}

#[test]
fn a_statement_that_fails_undoes_its_whole_entry() {
    let database = Database::with("create table s (n int); create table t (n int not null); insert into t values (1)");
    let writer = database.writer("t", json!({"preSql": ["delete from t; insert into t values (null); select 1"]}));
    copy(database.reader("s", json!({})), writer).failed_with(&["preSql[0]", "515"]);
    assert_eq!(database.sql("select n from t"), "1");
}

#[test]
fn names_may_hold_brackets_and_quotes() {
    let database = Database::with(
        "create table [it's] ([a]]; --] int primary key, [b'] nchar(1)); insert into [it's] values (1, 'x')",
    );
    let writer = database.writer("[a.copy]", json!({"createTable": true, "writeMode": "update"}));
    copy(database.reader("[it's]", json!({"splitPk": "auto"})), writer).succeeded();
    assert_eq!(database.sql("select [a]]; --], [b'] from [a.copy]"), "1|x");
}

#[test]
fn an_upsert_into_a_created_table_loses_no_key_that_differs_only_by_spaces() {
    let source = postgres::Database::with(
        "create table t (n int, code text primary key); insert into t values (1, 'a'), (2, 'a ')",
    );
    let target = Database::with("");
    let writer = target.writer("t", json!({"createTable": true, "writeMode": "update"}));
    let job = job(source.reader("t", json!({})), writer, json!({"errorLimit": {"record": 1}}));
    let written = Drover::default().run(&job).succeeded().count("rowsWritten");
    // The stand-in tells the two apart. For SQL Server the second is dirty.
    assert_eq!(target.sql("select count(*), min(n) from t"), format!("{written}|1"));
}

#[test]
fn an_upsert_merges_no_rows_whose_keys_are_null_or_differ_by_zeros() {
    let source = postgres::Database::with(
        "create table t (id int, code bytea); insert into t values (1, null), (2, null), (3, '\\x01'), (4, '\\x0100')",
    );
    let target = Database::with("create table t (id int, code varbinary(9) unique)");
    let dirty = dirty_ids(source.reader("t", json!({})), target.writer("t", json!({"writeMode": "update (code)"})));
    assert_eq!(dirty[..2], [1, 2]);
    // The stand-in tells the last two apart. For SQL Server the second is dirty.
    assert_eq!(target.sql("select count(*), min(id) from t"), format!("{}|3", 4 - dirty.len()));
}
