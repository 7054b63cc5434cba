//! The connections that the parts of a `drover run` open ahead and pass on.

use drover_integration_tests::servers::postgres::{Database, Postgres};
use drover_integration_tests::{Drover, job};
use serde_json::json;

use super::{assert_copied, copy};

/// Each row of `t` shows a setting of the session that wrote it.
const TAGGED: &str = "create table s as select 1 id; \
    create table t (id int, tag text default coalesce(nullif(current_setting('app.tag', true), ''), 'none'))";

#[test]
fn a_default_that_pre_sql_gives_new_sessions_reaches_the_copy() {
    let database = Database::with(TAGGED);
    let alter = format!("alter database {} set app.tag = 'new'", database.name);
    copy(&database, json!({}), json!({"column": ["id"], "preSql": [alter]}), json!({})).succeeded();
    assert_eq!(database.sql("select tag from t"), "new");
}

#[test]
fn the_session_statements_of_one_end_never_reach_the_other() {
    let database = Database::with(TAGGED);
    copy(&database, json!({"session": ["set app.tag = 'reader'"]}), json!({"column": ["id"]}), json!({})).succeeded();
    assert_eq!(database.sql("select tag from t"), "none");
    let writer = json!({"column": ["id"], "session": ["set app.tag = 'writer'"]});
    let reader = json!({"where": "current_setting('app.tag', true) is null"});
    copy(&database, reader, writer, json!({})).succeeded();
    assert_eq!(database.sql("select string_agg(tag, ' ' order by tag) from t"), "none writer");
}

#[test]
fn a_job_needs_no_more_than_two_connections_to_read_and_one_to_write() {
    let owner = Postgres::shared().owned_database();
    owner.sql("create table s as select generate_series(1, 100) id; create table t (like s)");
    let (reader, writer, admin) = (owner.select_only(), owner.account("writer"), owner.as_superuser());
    admin.sql(&format!(
        "grant insert on t to {0}; alter role {0} connection limit 1; alter role {1} connection limit 2",
        writer.user, reader.user
    ));
    Drover::default().run(&job(reader.reader("s", json!({})), writer.writer("t", json!({})), json!({}))).succeeded();
    assert_copied(&owner);
}

#[test]
fn a_refused_row_is_named_though_other_tables_follow_it_in_its_split() {
    let source = Database::with(
        "create table a as select generate_series(1, 2000) id; create table b as select 1 id; create table c (like a)",
    );
    let target =
        Database::with("create table a (id int check (id <> 1234)); create table b (id int); create table c (id int)");
    Drover::default()
        .call(&["copy", &source.url(), &target.url(), "--table", "*"])
        .failed_with(&["a_id_check", "1234"]);
    assert_eq!(target.sql("select count(*) from a"), "0");
}
