//! ClickHouse as a source and as a target, judged by its own SQL.

mod commits;
mod features;
mod follow;
mod reading;
mod upserts;
mod values;

use std::process::Command;

use drover_integration_tests::conformance::Fixture;
use drover_integration_tests::process::output_of;
use drover_integration_tests::servers::certificates::Certificates;
use drover_integration_tests::servers::clickhouse::{ClickHouse, Database};
use drover_integration_tests::{Drover, Finished, conformance, job};
use serde_json::{Value, json};

const SAMPLE: &str = "CREATE TABLE sample (id Int64, quantity Nullable(Int32), note Nullable(String), \
    ratio Nullable(Float64), price Nullable(Decimal(12, 2)), day Nullable(Date32), \
    moment Nullable(DateTime64(6, 'UTC')), flag Nullable(Bool)) ENGINE = MergeTree PARTITION BY id % 3 ORDER BY id";

/// `t` has 5,000 rows, and `copy` none.
const NUMBERED: &str = "CREATE TABLE t (id Int64, note String) ENGINE = MergeTree PARTITION BY id % 3 ORDER BY id;
    INSERT INTO t SELECT number, toString(number * 7) FROM numbers(5000);
    CREATE TABLE copy AS t";

fn fixture(setup: &str, settles: bool) -> Fixture {
    let database = Database::with(&format!("{SAMPLE};\n{setup}"));
    let (writer, reader) = (database.writer("sample", json!({})), database.reader("sample", json!({})));
    let rows = move || database.rows("SELECT * FROM sample");
    Fixture { reader: Some(reader), rows: Some(Box::new(rows)), settles, ..Fixture::new(writer) }
}

fn fixtures() -> [Fixture; 2] {
    [fixture("", true), fixture("CREATE MATERIALIZED VIEW ids ENGINE = Memory AS SELECT id FROM sample", false)]
}

conformance!(each fixtures);

fn run(reader: Value, writer: Value) -> Finished {
    Drover::default().run(&job(reader, writer, json!({})))
}

fn finish(command: &mut Command) -> Finished {
    command.output().unwrap().into()
}

fn with_url(mut plugin: Value, url: &str) -> Value {
    plugin["parameter"]["connection"][0]["jdbcUrl"] = url.into();
    plugin
}

#[test]
fn the_makers_client_reads_what_drover_wrote() {
    let database = Database::with(NUMBERED);
    run(database.reader("t", json!({})), database.writer("copy", json!({}))).succeeded();
    let seen = output_of(database.makers_client().args(["query", "SELECT count(), sum(id), max(note) FROM copy"]));
    assert_eq!(seen.trim(), "5000|12497500|9996");
}

#[test]
fn tls_checks_the_issuer_and_the_name_unless_told_not_to() {
    let certificates = Certificates::default();
    let server = ClickHouse::start(Some(&certificates));
    let (port, root) = (server.address.split_once(':').unwrap().1, certificates.path("ca.crt"));
    let reader = ClickHouse::front().with("").query("SELECT 'over ' || 'TLS'");
    let read = |url: String| run(with_url(reader.clone(), &url), json!({"name": "streamwriter", "parameter": {}}));
    for url in [
        format!("jdbc:clickhouse://localhost:{port}/default?ssl=true&sslrootcert={root}"),
        format!("jdbc:ch:https://127.0.0.1:{port}?sslmode=none"),
    ] {
        assert!(read(url).succeeded().stdout.contains("over TLS"));
    }
    read(format!("jdbc:clickhouse:https://localhost:{port}")).failed_with(&["UnknownIssuer"]);
    read(format!("jdbc:clickhouse://127.0.0.1:{port}?ssl=true&sslrootcert={root}"))
        .failed_with(&["not valid for name"]);
    read(format!("jdbc:clickhouse://localhost:{port}?sslrootcert={root}")).failed_with(&["add ssl=true"]);
}

#[test]
fn a_mistake_is_named_before_anything_is_changed() {
    let database = Database::with(&format!("{NUMBERED};\nINSERT INTO copy VALUES (1, 'kept')"));
    let emptying = |mut extra: Value| {
        extra["preSql"] = json!(["TRUNCATE TABLE copy"]);
        database.writer("copy", extra)
    };
    for (writer, phrase) in [
        (emptying(json!({"password": "wrong-s3cret"})), "Authentication failed"),
        (emptying(json!({"column": ["id", "Note"]})), "Note is no column of copy"),
        (emptying(json!({"postSql": ["OPTIMIZE TABEL copy"]})), "Syntax error"),
        (emptying(json!({"postSql": ["USE other"]})), "no session"),
        (emptying(json!({"session": ["SET no_such_setting = 1"]})), "no_such_setting"),
        (emptying(json!({"writeMode": "update"})), "only in a ReplacingMergeTree"),
        (with_url(emptying(json!({})), "jdbc:clickhouse:tcp://127.0.0.1:1"), "over HTTP"),
        (database.writer("absent", json!({})), "there is no table absent"),
    ] {
        let failed = run(database.reader("t", json!({})), writer).failed_with(&[phrase]);
        assert!(!failed.stderr.contains("s3cret"), "{}", failed.stderr);
    }
    let own_source = database.writer("t", json!({"preSql": ["TRUNCATE TABLE t"]}));
    run(database.reader("t", json!({})), own_source).failed_with(&[]);
    assert_eq!(database.sql("SELECT (SELECT count() FROM t), note FROM copy"), "5000|kept");
}
