//! On seekdb, which has no XA and claims to be MySQL 5.7.

use drover_integration_tests::conformance::Fixture;
use drover_integration_tests::servers::postgres;
use drover_integration_tests::servers::seekdb::Database;
use drover_integration_tests::{Drover, conformance, job};
use serde_json::json;

const READER: &str = "oceanbasev10reader";
const WRITER: &str = "oceanbasev10writer";
const NUMBERS: &str = "create table source (id int primary key, note varchar(9));
    create table digits (d int); insert into digits values (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
    insert into source select a.d * 100 + b.d * 10 + c.d, 'x' from digits a, digits b, digits c";

fn fixtures() -> [Fixture; 2] {
    [("update", true), ("insert", false)].map(|(mode, settles)| {
        let database = Database::with(
            "create table sample (id bigint primary key, quantity int, note text, ratio double, price decimal(12,2),
             day date, moment datetime(6), flag boolean)",
        );
        let writer = database.plugin(WRITER, "sample", json!({"obWriteMode": mode}));
        let reader = Some(database.plugin(READER, "sample", json!({})));
        let rows = move || {
            let cells = |line: &str| line.split('|').map(|cell| (cell != "NULL").then(|| cell.to_owned())).collect();
            database.sql("select * from sample").lines().map(cells).collect()
        };
        Fixture { reader, rows: Some(Box::new(rows)), settles, ..Fixture::new(writer) }
    })
}

conformance!(each fixtures);

#[test]
fn a_killed_job_resumes_with_every_row_once_or_says_that_it_cannot_tell() {
    let database =
        Database::with(&format!("{NUMBERS}; create table bare (id int, note text); create table keyed like source"));
    for (table, mode, point) in [
        ("bare", "insert", "before-grant=kill@2"),
        ("bare", "insert", "after-commit=kill@2"),
        ("keyed", "update", "after-commit=kill@2"),
    ] {
        database.sql(&format!("delete from {table}"));
        let (user, reader) =
            (Drover::default(), database.plugin(READER, "source", json!({"splitPk": "id", "splitFactor": 3})));
        let writer = database.plugin(WRITER, table, json!({"obWriteMode": mode}));
        let file = user.save(&job(reader, writer, json!({"speed": {"channel": 1}})));
        let killed = user.command(&["run", file]).env("DROVER_FAILPOINT", point).output().unwrap();
        assert_eq!(killed.status.code(), None, "{point}: {}", String::from_utf8_lossy(&killed.stderr));
        let mut resumed = user.call(&["run", file, "--resume"]);
        if mode == "insert" && point.starts_with("after") {
            resumed.failed_with(&["--assume"]);
            resumed = user.call(&["run", file, "--resume", "--assume", "committed"]);
        }
        resumed.succeeded();
        assert_eq!(database.sql(&format!("select count(*), count(distinct id) from {table}")), "1000|1000", "{point}");
    }
}

#[test]
fn a_query_may_outlast_the_servers_limit_of_ten_seconds() {
    let (database, target) = (
        Database::with("create table one (id int); insert into one values (1)"),
        postgres::Database::with("create table t (micros bigint)"),
    );
    let reader = database.plugin("mysqlreader", "one", json!({"column": ["@@ob_query_timeout"]}));
    // The server is told by its version, and not by the plugin's name.
    Drover::default().run(&job(reader, target.writer("t", json!({})), json!({}))).succeeded();
    assert_eq!(target.sql("select micros > 86400e6 from t"), "t");
}

#[test]
fn tables_are_made_copied_verified_and_migrated_but_not_followed() {
    let source = postgres::Database::with(
        r#"create table t (id int primary key, note text, price numeric(30,10), ratio float8, body bytea, at_ timestamp, doc jsonb);
           insert into t values (1, '数据😀\', 1.0000000001, 0.1, '\x00ff', '2024-02-29 01:02:03.000004', '{"a": [1]}'),
             (2, '', null, 123456789.12345679, '', null, null)"#,
    );
    let (middle, target, user) = (Database::with("select 1"), postgres::Database::with("select 1"), Drover::default());
    user.call(&["copy", &source.url(), &middle.url(), "--table", "t", "--verify"]).succeeded();
    user.call(&["copy", &source.url(), &middle.url(), "--table", "t", "--mode", "overwrite"]).succeeded();
    user.call(&["migrate", &middle.url(), &target.url(), "--catch-up"]).failed_with(&["cannot follow"]);
    user.call(&["migrate", &middle.url(), &target.url(), "--verify"]).succeeded();
    assert_eq!(target.sql("select * from t order by id"), source.sql("select * from t order by id"));
}
