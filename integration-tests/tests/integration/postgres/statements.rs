//! `preSql` and `postSql`.

use drover_integration_tests::servers::postgres::Database;
use serde_json::json;

use super::{assert_copied, copy};

#[test]
fn statements_may_create_the_target_and_need_not_fit_in_a_transaction() {
    let database = Database::with(
        "create table s as select 1 id; create table log (note text); \
         create procedure twice() language plpgsql as $$ begin insert into log values ('call'); commit; end $$",
    );
    let writer = json!({
        "preSql": ["create table @table (like s)", "begin; insert into log values ('own'); commit;"],
        "postSql": [
            "create index concurrently on t (id)", "vacuum analyze t", "call twice()",
            "set work_mem = '7MB'", "insert into log select current_setting('work_mem') from t",
        ],
    });
    copy(&database, json!({}), writer, json!({})).succeeded();
    assert_copied(&database);
    assert_eq!(database.sql("select note from log order by 1"), "7MB\ncall\nown");
}

#[test]
fn post_sql_may_drop_the_source() {
    let database = Database::with("create table s as select 1 id; create table t (like s)");
    copy(&database, json!({}), json!({"postSql": ["drop table s", "alter table t rename to s"]}), json!({}))
        .succeeded();
    assert_eq!(database.sql("table s"), "1");
}

#[test]
fn a_failed_statement_is_named_and_stops_the_job() {
    let database = Database::with("create table s as select 1 id; create table t (like s)");
    for (sql, phrase) in [("select 1 / 0", "division by zero"), ("copy t from stdin", "unexpected message")] {
        copy(&database, json!({}), json!({"preSql": ["select 1", sql]}), json!({})).failed_with(&["preSql[1]", phrase]);
    }
    assert_eq!(database.sql("table t"), "");
}
