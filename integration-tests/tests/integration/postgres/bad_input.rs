//! A mistake gets one message that names its key or server, before `preSql` runs.

use drover_integration_tests::servers::postgres::{Database, PASSWORD};
use drover_integration_tests::{Drover, free_port, job};
use serde_json::json;

use super::{at, copy};

#[test]
fn mistakes_are_named_before_pre_sql_runs() {
    let database = Database::with(
        "create table s as select 1 id, now() at, '{}'::json j; create table t (like s); insert into t table s; \
         create table other (id uuid, at int, j json)",
    );
    let stranger = format!("{}_stranger", database.name);
    database.sql(&format!("create user {stranger} password '{PASSWORD}'"));
    let reader = |extra| database.reader("s", extra);
    let writer = |table, mut extra: serde_json::Value| {
        extra["preSql"] = json!(["truncate t"]);
        database.writer(table, extra)
    };
    let (good_reader, good_writer) = (reader(json!({})), writer("t", json!({})));
    let nowhere = format!("127.0.0.1:{}", free_port());
    let readers = [
        (reader(json!({"password": "wr0ng"})), vec!["jdbcUrl", "password authentication failed"]),
        (at(good_reader.clone(), format!("jdbc:postgresql://{nowhere}/x")), vec!["jdbcUrl", &nowhere, "refused"]),
        (at(good_reader.clone(), format!("{}x", database.jdbc_url())), vec!["does not exist"]),
        (at(good_reader.clone(), format!("{}?sslmode=require", database.jdbc_url())), vec!["does not offer TLS"]),
        (at(good_reader.clone(), format!("{}?sslmode=yes", database.jdbc_url())), vec!["sslmode must be"]),
        (database.reader("missing", json!({})), vec!["reader.parameter.connection[0].table", "\"missing\""]),
        (reader(json!({"column": ["id", "at", "nope"]})), vec!["reader.parameter.column", "nope"]),
        (reader(json!({"where": "nope > 1"})), vec!["reader.parameter.where", "nope"]),
        (reader(json!({"splitPk": "nope"})), vec!["splitPk", "nope"]),
        (reader(json!({"splitPk": "j"})), vec!["splitPk", "json"]),
        (reader(json!({"splitPk": "id, at"})), vec!["splitPk", "one column"]),
        (reader(json!({"session": ["set nope = 1"]})), vec!["session[0]", "nope"]),
        (reader(json!({"username": stranger})), vec!["permission denied for table s"]),
        (reader(json!({"column": ["id"]})), vec!["gives 1 columns", "takes 3"]),
    ];
    let writers = [
        (writer("missing", json!({})), vec!["writer.parameter.connection[0].table", "missing"]),
        (writer("t", json!({"column": ["id", "at", "nope"]})), vec!["writer.parameter.column", "nope"]),
        (writer("t", json!({"username": stranger})), vec!["may not INSERT"]),
        (writer("other", json!({})), vec!["column id", "cannot become uuid", "column at"]),
        (writer("t", json!({"writeMode": "merge"})), vec!["writeMode", "\"merge\""]),
        (writer("t", json!({"writeMode": "update"})), vec!["writeMode", "no primary key"]),
    ];
    let readers = readers.into_iter().map(|(reader, phrases)| (reader, good_writer.clone(), phrases));
    let writers = writers.into_iter().map(|(writer, phrases)| (good_reader.clone(), writer, phrases));
    for (reader, writer, phrases) in readers.chain(writers) {
        let run = Drover::default().run(&job(reader, writer, json!({}))).failed_with(&phrases);
        assert!(![PASSWORD, "wr0ng"].iter().any(|secret| format!("{run:?}").contains(secret)), "{run:?}");
    }
    assert_eq!(database.sql("select count(*) from t"), "1");
}

#[test]
fn a_source_that_fails_midway_commits_nothing_and_is_not_retried() {
    let database = Database::with(
        "create view s as select 1 / (g - 50000) n from generate_series(1, 50000) g; create table t (n int)",
    );
    copy(&database, json!({}), json!({}), json!({"errorLimit": {"record": 9}}))
        .failed_with(&["reading s", "division by zero"]);
    assert_eq!(database.sql("select count(*) from t"), "0");
}

#[test]
fn row_security_hides_no_row_unless_the_job_says_so() {
    let database = Database::with("create table s as select generate_series(1, 4) id; create table t (like s)");
    let role = format!("{}_tenant", database.name);
    database.sql(&format!(
        "create user {role} password '{PASSWORD}'; grant select, insert on s, t to {role}; \
         alter table s enable row level security; create policy few on s using (id < 3); \
         alter table t enable row level security; create policy any_row on t using (true)"
    ));
    let writer = json!({"username": role});
    copy(&database, writer.clone(), writer.clone(), json!({}))
        .failed_with(&["row-level security", "set row_security = on"]);
    copy(&database, json!({"username": role, "session": ["set row_security = on"]}), writer, json!({})).succeeded();
    assert_eq!(database.sql("table t"), "1\n2");
}
