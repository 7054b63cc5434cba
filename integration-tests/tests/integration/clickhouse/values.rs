//! Every value arrives unchanged, or makes a dirty row.

use drover_integration_tests::servers::clickhouse::Database;
use drover_integration_tests::servers::postgres;
use drover_integration_tests::{Drover, job};
use serde_json::{Value, json};

use super::run;

/// A type, and two of its values.
type Case = (&'static str, &'static str, &'static str);

#[rustfmt::skip]
const TYPES: &[Case] = &[
    ("Bool", "true", "false"),
    ("Int8", "-128", "127"),
    ("UInt16", "0", "65535"),
    ("UInt64", "0", "18446744073709551615"),
    ("Int128", "'-170141183460469231731687303715884105728'", "0"),
    ("UInt256", "'115792089237316195423570985008687907853269984665640564039457584007913129639935'", "256"),
    ("Float32", "-0.1", "inf"),
    ("Float64", "nan", "5e-324"),
    ("BFloat16", "1.5", "-2"),
    ("Decimal(9, 2)", "'-9999999.99'", "0.01"),
    ("Decimal(18, 18)", "'0.999999999999999999'", "0"),
    ("Decimal(38, 0)", "'-99999999999999999999999999999999999999'", "1"),
    ("Decimal(76, 10)", "'-123456789012345678901234567890123456789012345678901234567890.5'", "1"),
    ("String", "'数据 😀\\0\\t\\\\'", "repeat('long', 5000)"),
    ("FixedString(3)", "'abc'", "'a'"),
    ("UUID", "'01234567-89ab-cdef-0123-456789abcdef'", "'00000000-0000-0000-0000-000000000000'"),
    ("IPv4", "'1.2.3.4'", "'255.255.255.255'"),
    ("IPv6", "'2001:db8::1'", "'::ffff:1.2.3.4'"),
    ("Date", "'1970-01-01'", "'2149-06-06'"),
    ("Date32", "'1900-01-01'", "'2299-12-31'"),
    ("DateTime('Europe/Berlin')", "1729989000", "4294967295"),
    ("DateTime64(2, 'Asia/Shanghai')", "'1969-12-31 23:59:59.99'", "'2299-12-31 23:59:59.01'"),
    ("DateTime64(8)", "'1900-01-01 00:00:00.00000001'", "'2024-02-29 10:00:00.12345678'"),
    ("DateTime64(9, 'UTC')", "'2262-04-11 00:00:00.999999999'", "0"),
    ("Time64(3)", "'23:59:59.999'", "'00:00:00'"),
    ("Enum8('a,\\'b)' = -128, '' = 5)", "-128", "''"),
    ("Nullable(Enum16('x' = 1000))", "NULL", "'x'"),
    ("LowCardinality(Nullable(String))", "NULL", "''"),
    ("Array(LowCardinality(String))", "[]", "[]"),
    ("Array(Array(Nullable(Int32)))", "[[1, NULL], []]", "[]"),
    ("Map(LowCardinality(String), Array(Date))", "map('a', ['2024-01-01'], 'b', [])", "map()"),
    ("Tuple(a Int8, `b c` Tuple(Nullable(String), UUID))", "(1, (NULL, generateUUIDv4()))", "(2, ('x', generateUUIDv4()))"),
    ("Polygon", "[[(1.5, 2)]]", "[]"),
    ("SimpleAggregateFunction(max, Nullable(Int8))", "NULL", "3"),
    ("JSON", "'{\"a\": {\"b\": [1, 9007199254740993]}}'", "'{}'"),
];

fn all_types() -> Database {
    let list = |item: &dyn Fn(usize, &Case) -> String| {
        TYPES.iter().enumerate().map(|(place, entry)| item(place, entry)).collect::<Vec<_>>().join(", ")
    };
    Database::with(&format!(
        "CREATE TABLE t ({}) ENGINE = MergeTree ORDER BY ();
         INSERT INTO t SELECT {};
         INSERT INTO t SELECT {};
         OPTIMIZE TABLE t FINAL;
         CREATE TABLE copy AS t",
        list(&|place, (type_, ..)| format!("`c``{place}` {type_}")),
        list(&|place, (type_, value, _)| format!("CAST({value} AS {type_}) AS v{place}")),
        list(&|place, (type_, _, value)| format!("CAST({value} AS {type_}) AS v{place}")),
    ))
}

fn dirty_reasons(reader: Value, writer: Value) -> Vec<String> {
    let user = Drover::default();
    let finished = user.run(&job(reader, writer, json!({"errorLimit": {"record": 100}}))).succeeded();
    if finished.count("rowsRead") == finished.count("rowsWritten") {
        return Vec::new();
    }
    user.dirty_rows(&finished).iter().map(|row| row["reason"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn every_type_passes_between_two_servers_into_a_table_that_exists_or_is_made() {
    let database = all_types();
    let setting = json!({"verify": true});
    for (table, extra) in [("copy", json!({})), ("made", json!({"createTable": true}))] {
        let job = job(database.reader("t", json!({})), database.writer(table, extra), setting.clone());
        Drover::default().run(&job).succeeded();
        assert_eq!(
            database.sql(&format!("SELECT * FROM {table} ORDER BY 2")),
            database.sql("SELECT * FROM t ORDER BY 2")
        );
    }
}

#[test]
fn every_type_comes_back_from_parquet() {
    let (database, user) = (all_types(), Drover::default());
    // Parquet's times stop at microseconds here.
    database.sql("ALTER TABLE t DROP COLUMN `c``22`, DROP COLUMN `c``23`;\nALTER TABLE copy DROP COLUMN `c``22`, DROP COLUMN `c``23`");
    user.call(&["copy", &database.url(), "t.parquet", "--table", "t"]).succeeded();
    let reader =
        json!({"name": "parquetreader", "parameter": {"path": [user.home.join("t.parquet")], "column": ["*"]}});
    run(reader, database.writer("copy", json!({}))).succeeded();
    assert_eq!(database.sql("SELECT * FROM copy ORDER BY 2"), database.sql("SELECT * FROM t ORDER BY 2"));
}

#[test]
fn a_value_that_the_server_would_wrap_clamp_or_default_makes_a_dirty_row() {
    // A type, a text that it holds, and one that it does not.
    let cases = [
        ("UInt8", "255", "'256'"),
        ("UInt64", "0", "'-1'"),
        ("Int128", "-1", "'170141183460469231731687303715884105728'"),
        ("Float32", "0.5", "'1e300'"),
        ("Decimal(4, 2)", "99.99", "'100'"),
        ("Int32", "1", "NULL"),
        ("String", "a", "NULL"),
        ("FixedString(2)", "ab", "'abc'"),
        ("Date", "2149-06-06", "'1969-12-31'"),
        ("DateTime('UTC')", "1970-01-01 00:00:00", "'2106-02-08 00:00:00'"),
        ("DateTime('Europe/Berlin')", "2024-03-31 03:00:00", "'2024-03-31 02:30:00'"),
        ("DateTime64(9, 'UTC')", "2262-01-01 00:00:00.000000001", "'2263-01-01 00:00:00'"),
        ("Enum8('a' = 1)", "a", "'b'"),
        ("IPv4", "1.2.3.4", "'1.2.3.0/24'"),
        ("Array(Int8)", "[1,2]", "'[1,null]'"),
        ("Array(Date)", "[]", "'[\"2024-01-01\", \"2200-01-01\"]'"),
        ("Array(String)", "[]", "NULL"),
        ("JSON", "{\"a\":1}", "'[1]'"),
    ];
    let columns: Vec<String> =
        cases.iter().enumerate().map(|(place, (type_, ..))| format!("c{place} {type_}")).collect();
    let database = Database::with(&format!("CREATE TABLE t ({}) ENGINE = MergeTree ORDER BY ()", columns.join(", ")));
    let values =
        cases.iter().enumerate().map(|(place, (_, fit, unfit))| format!("if(number = {place}, {unfit}, '{fit}')"));
    let sql = format!("SELECT {} FROM numbers({})", values.collect::<Vec<_>>().join(", "), cases.len() + 1);
    let reasons = dirty_reasons(database.query(&sql), database.writer("t", json!({})));
    assert_eq!(reasons.len(), cases.len(), "{reasons:#?}");
    assert_eq!(database.sql("SELECT * FROM t"), cases.map(|(_, fit, _)| fit).join("|"));
}

#[test]
fn null_takes_the_default_on_request_and_times_are_rounded_to_their_column() {
    let source = postgres::Database::with(
        "create table t (id int, n int, tags text[], at timestamp, instant timestamptz);
         insert into t values (1, null, null, '2024-01-01 10:00:00.5', '2024-01-01 10:00:00.1235+00'),
           (2, 2, '{a,b}', '2024-01-01 10:00:00.4', '1969-12-31 23:59:59.9994+00')",
    );
    let target = Database::with(
        "CREATE TABLE t (id Int8, n Int8 DEFAULT 7, tags Array(String), at DateTime('Asia/Shanghai'), \
           instant DateTime64(3, 'Asia/Shanghai')) ENGINE = MergeTree ORDER BY id",
    );
    run(source.reader("t", json!({})), target.writer("t", json!({}))).failed_with(&["nullAsDefault"]);
    run(source.reader("t", json!({})), target.writer("t", json!({"nullAsDefault": true}))).succeeded();
    assert_eq!(
        target.sql("SELECT * FROM t ORDER BY id"),
        "1|7|[]|2024-01-01 10:00:01|2024-01-01 18:00:00.124\n2|2|['a','b']|2024-01-01 10:00:00|1970-01-01 07:59:59.999"
    );
}

#[test]
fn a_string_that_is_not_text_is_dirty_unless_its_column_is_marked_or_it_stays_in_clickhouse() {
    let source = Database::with(
        "CREATE TABLE t (id Int8, data String) ENGINE = MergeTree ORDER BY id;
         INSERT INTO t VALUES (1, 'text'), (2, unhex('FF00'));
         CREATE TABLE copy AS t",
    );
    run(source.reader("t", json!({})), source.writer("copy", json!({}))).succeeded();
    assert_eq!(source.checksum("copy"), source.checksum("t"));

    let target = postgres::Database::with("create table t (id int, data bytea)");
    let copy = || dirty_reasons(source.reader("t", json!({})), target.writer("t", json!({"preSql": ["truncate t"]})));
    assert!(matches!(&copy()[..], [reason] if reason.contains("drover:bytes")));
    source.sql("ALTER TABLE t COMMENT COLUMN data 'a photo, drover:bytes'");
    assert_eq!(copy(), [""; 0]);
    assert_eq!(target.sql("select data from t order by id"), "\\x74657874\n\\xff00");
}

#[test]
fn a_variant_is_read_as_text_and_an_aggregate_state_is_refused() {
    let database = Database::with("CREATE TABLE copy (v Nullable(String), d String) ENGINE = Memory");
    let sql = "SELECT CAST(arrayJoin([NULL, 'a']) AS Variant(String, Array(Int8))) AS v, [CAST(1 AS Dynamic)] AS d";
    run(database.query(sql), database.writer("copy", json!({}))).succeeded();
    assert_eq!(database.sql("SELECT * FROM copy"), "\\N|[1]\na|[1]");
    run(database.query("SELECT '', sumState(1) AS s"), database.writer("copy", json!({})))
        .failed_with(&["finalizeAggregation(s)"]);
}

#[test]
fn bytes_that_a_fixed_string_would_fill_up_are_dirty() {
    let source =
        postgres::Database::with(r"create table t (raw bytea); insert into t values ('\x0102'), ('\x01'), (null)");
    let target = Database::with("CREATE TABLE t (raw Nullable(FixedString(2))) ENGINE = Memory");
    let job = job(source.reader("t", json!({})), target.writer("t", json!({})), json!({"errorLimit": {"record": 1}}));
    Drover::default().run(&job).succeeded();
    assert_eq!(target.sql("SELECT count(), max(hex(raw)), count(raw) FROM t"), "2|0102|1");
}
