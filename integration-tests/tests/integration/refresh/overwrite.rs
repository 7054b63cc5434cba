//! `overwrite` on PostgreSQL and GaussDB.

use std::process::Command;

use drover_integration_tests::drover::plugin;
use drover_integration_tests::process::output_of;
use drover_integration_tests::servers::gaussdb;
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::{Database, Postgres, Release};
use drover_integration_tests::{Drover, job};
use serde_json::json;

use super::{Client, LARGE, TABLE, assert_equal, filled, refresh_job, rows, run, staging_tables, with_writer_key};

fn schema(release: Release, database: &Database) -> Vec<String> {
    let dump = output_of(Command::new(release.tool("pg_dump")).args(["--schema-only", &database.as_superuser().url()]));
    let mut lines: Vec<String> =
        dump.lines().filter(|line| !line.starts_with(['\\', '-'])).map(str::to_owned).collect();
    // Rights may be granted again in another order.
    lines.sort();
    lines
}

fn oid(database: &Database, table: &str) -> String {
    database.sql(&format!("select '{table}'::regclass::oid"))
}

#[test]
fn a_swap_keeps_all_that_the_tables_had_and_a_reader_sees_only_the_old_rows_or_the_new() {
    let source = Database::with(&format!(
        "{TABLE}; {}; create table \"Line s\" (id int, t_id int, n int); insert into \"Line s\" values (5, 1, 1), (6, {LARGE}, 2)",
        rows(LARGE, "new")
    ));
    for release in Release::ALL {
        let target = Postgres::shared_of(release).owned_database();
        let guest = target.account("guest").user;
        target.sql(&format!(
            r#"create table t (id serial primary key, code text collate "C" unique deferrable, v text not null check (v <> ''))
                 with (fillfactor = 90, toast.autovacuum_enabled = false);
               create table "Line s" (id int generated always as identity (start 7) primary key,
                 t_id int constraint "to t" references t on delete cascade, n int default 3);
               create index "by v" on t (lower(v)) include (code) where id > 0; alter table t cluster on t_pkey;
               alter table t alter v set statistics 50, alter v set storage main, alter code set (n_distinct = -1);
               create view totals with (security_barrier) as
                 select count(*) as rows, min(v) as low, max(v) as high, (select count(*) from "Line s") as lines from t;
               create view outermost as select * from totals; create view grouped as select id, v from t group by id;
               grant select, update (v) on t to {guest} with grant option; grant select on totals to public;
               grant usage on all sequences in schema public to {guest};
               comment on table t is 'it''s t'; comment on column t.v is 'v'; comment on index "by v" is 'i';
               comment on constraint "to t" on "Line s" is 'f'; comment on constraint t_v_check on t is 'c';
               alter default privileges grant insert on tables to {guest};
               insert into t (code, v) values ('a', 'old'), ('b', 'old'); insert into "Line s" (t_id) values (1)"#
        ));
        let (before, old) = (schema(release, &target), oid(&target, "t"));
        let job = refresh_job(&source, &target, "t,\"Line s\"", "overwrite");
        let seen =
            Client::open(target.psql()).answers_during("select * from outermost", || drop(run(&job).succeeded()));
        assert_eq!(seen, ["2|old|old|1".to_owned(), format!("{LARGE}|new|new|2")], "{release:?}");
        assert_ne!(oid(&target, "t"), old, "{release:?} merged");
        assert_eq!(schema(release, &target), before, "{release:?}");
        assert_equal(&source, &target, "\"Line s\"");
        assert_equal(&source, &target, "t");
        assert_eq!(target.sql(r#"select nextval('t_id_seq'), nextval('"Line s_id_seq"')"#), "3|8");
    }
}

#[test]
fn a_table_that_a_swap_would_harm_is_overwritten_in_place() {
    let source = filled(LARGE, "new");
    let partitioned = "create table t (id int primary key, code text, v text) partition by hash (id);
        create table t0 partition of t for values with (modulus 1, remainder 0)";
    let logging = "create table log (id int); create function f() returns trigger language plpgsql as
        'begin insert into log values (new.id); return new; end'; create trigger f before update on t for each row execute function f()";
    for (setup, reason) in [
        (partitioned.to_owned(), "has partitions"),
        (format!("{TABLE}; {logging}"), "triggers"),
        (format!("{TABLE}; create publication p for all tables"), "publication"),
        (format!("{TABLE}; create policy p on t using (id > 0)"), "policy p on table t depends"),
        (format!("{TABLE}; create materialized view m as select count(*) from t"), "materialized view m depends"),
        (format!("{TABLE}; create function g(t) returns int language sql as 'select 1'"), "function g(t) depends"),
        (format!("{TABLE}; create table child (id int references t on delete cascade)"), "a foreign key"),
    ] {
        let target = Database::with(&format!("{setup}; {}; insert into t values (-1, 'gone', 'old')", rows(3, "old")));
        let (before, old) = (schema(Release::V15, &target), oid(&target, "t"));
        let notes = run(&refresh_job(&source, &target, "t", "overwrite")).succeeded().report()["notes"].to_string();
        assert!(notes.contains("not swapped") && notes.contains(reason), "{notes}");
        assert_eq!((schema(Release::V15, &target), oid(&target, "t")), (before, old));
        assert_equal(&source, &target, "t");
    }
}

#[test]
fn a_reader_that_keeps_the_table_is_not_waited_for_and_keeps_its_rows() {
    let (source, target) = (filled(LARGE, "new"), filled(3, "old"));
    let mut holder = Client::open(target.psql());
    assert_eq!(holder.ask("begin; select count(*) from t"), "3");
    let mut other = Client::open(target.psql());
    other.ask("set lock_timeout = '1500ms'; select 1");
    let job = refresh_job(&source, &target, "t", "overwrite");
    let seen = other.answers_during("select count(*) from t", || drop(run(&job).succeeded()));
    assert_eq!(seen, ["3".to_owned(), LARGE.to_string()]);
    assert_equal(&source, &target, "t");
}

#[test]
fn a_snapshot_from_before_the_load_sees_the_old_rows_and_not_none() {
    let (source, target) = (filled(LARGE, "new"), filled(3, "old"));
    let mut reader = Client::open(target.psql());
    reader.ask("begin isolation level repeatable read; select 1");
    run(&refresh_job(&source, &target, "t", "overwrite")).succeeded();
    assert_eq!(reader.ask("select count(*) from t"), "3");
    assert_equal(&source, &target, "t");
}

#[test]
fn an_empty_or_much_smaller_source_needs_the_users_word() {
    for (mode, count) in [("overwrite", 0), ("overwrite", 99), ("mirror", 0), ("mirror", 99)] {
        let (source, target) = (filled(count, "old"), filled(200, "old"));
        let job = refresh_job(&source, &target, "t", mode);
        run(&job).failed_with(&[&format!("would be left with {count}"), "allowShrink"]);
        assert_eq!(target.sql("select count(*) from t"), "200");
        run(&with_writer_key(job, "allowShrink", json!(true))).succeeded();
        assert_equal(&source, &target, "t");
    }
}

#[test]
fn a_bad_row_fails_the_job_and_leaves_the_old_rows_unless_the_error_limit_allows_it() {
    for (mode, count) in [("overwrite", LARGE), ("overwrite", 10), ("mirror", 10)] {
        let source = Database::with(&format!(
            "create table t (id int primary key, code text, v text); {}; update t set v = null where id = 2;
             update t set code = 'c4' where id = 5",
            rows(count, "new")
        ));
        let (target, user) = (filled(3, "old"), Drover::default());
        let mut job = refresh_job(&source, &target, "t", mode);
        user.run(&job).failed_with(&["dirty"]);
        assert_eq!(target.sql("select count(*), max(v) from t"), "3|old");
        job["job"]["setting"]["errorLimit"] = json!({"record": 2});
        assert_eq!(user.run(&job).succeeded().count("rowsDirty"), 2);
        assert_eq!(target.sql("select count(*), min(v), max(v) from t"), format!("{}|new|new", count - 2));
        assert_eq!(staging_tables(&target), "0");
    }
}

#[test]
fn a_file_overwrites_a_table_that_the_job_makes_and_is_verified() {
    let (target, user) = (Database::with("select 1"), Drover::default());
    let columns = json!([{"index": 0, "type": "long"}, {"index": 1, "type": "string"}]);
    let reader = plugin("txtfilereader", json!({"path": [user.home.join("in.csv")], "column": columns}), json!({}));
    let writer = json!({"writeMode": "overwrite", "createTable": true, "column": ["id", "v"], "postSql": ["insert into t values (0)"]});
    let job = job(reader, target.writer("t", writer), json!({"verify": true}));
    for (text, expected) in [("1,a\n1,a\n", "0|\n1|a\n1|a"), ("2,b\n", "0|\n2|b")] {
        std::fs::write(user.home.join("in.csv"), text).unwrap();
        user.call(&["check", user.save(&job)]).succeeded();
        user.run(&job).succeeded();
        assert_eq!(target.sql("select * from t order by id"), expected);
    }
}

#[test]
fn what_cannot_work_is_refused_before_pre_sql() {
    let source = filled(3, "new");
    let target =
        Database::with(&format!("{TABLE}; {}; create table bare (like t); create view v as table t", rows(3, "old")));
    let guest = target.account("guest");
    target.sql(&format!("grant all on t to {}", guest.user));
    let to = |target: &Database, table: &str, mode: &str| {
        let writer = target.writer(table, json!({"writeMode": mode, "preSql": ["update t set v = 'touched'"]}));
        job(source.reader("t", json!({})), writer, json!({}))
    };
    run(&to(&target, "bare", "mirror")).failed_with(&["no primary key or unique index"]);
    run(&to(&target, "v", "overwrite")).failed_with(&["is a view"]);
    run(&to(&guest, "t", "overwrite")).failed_with(&["needs CREATE on the schema public"]);
    run(&to(&source, "t", "mirror")).failed_with(&["the source is the target"]);
    let mut incremental = to(&target, "t", "overwrite");
    incremental["job"]["content"][0]["reader"]["parameter"]["incremental"] = json!({"column": "id"});
    run(&incremental).failed_with(&["would remove all others"]);
    assert_eq!(target.sql("select distinct v from t"), "old");
}

#[test]
fn gaussdb_takes_both_modes() {
    let setup = "create table s (id int primary key, code varchar(9) unique, boss int);
        create table t (id int primary key, code varchar(9) unique, boss int references t (id));
        insert into s values (1, 'b', 4), (2, 'a', null), (4, 'c', 2); insert into t values (1, 'a', 3), (2, 'b', null), (3, 'c', null)";
    for mode in ["overwrite", "mirror"] {
        for database in gaussdb::Database::each(setup) {
            run(&job(database.reader("s", json!({})), database.writer("t", json!({"writeMode": mode})), json!({})))
                .succeeded();
            assert_eq!(database.checksum("t"), database.checksum("s"));
        }
    }
}

#[test]
fn a_column_that_is_not_written_gets_its_default_in_a_merge_as_in_a_swap() {
    const WIDER: &str = "create table t (id int primary key, code text, v text, secret text, n int not null default 7);
        insert into t values (1, 'c1', 'old', 'kept', 1)";
    let (source, keys) = (filled(2, "old"), json!({"writeMode": "overwrite", "column": ["id", "code", "v"]}));
    let state = "select count(*), count(secret), min(n) from t";
    let target = Database::with(WIDER);
    run(&job(source.reader("t", json!({})), target.writer("t", keys.clone()), json!({}))).succeeded();
    assert_eq!(target.sql(state), "2|0|7");
    for flavor in [Flavor::MariaDb, Flavor::Mysql57, Flavor::Mysql] {
        let target = flavor.with(WIDER);
        run(&job(source.reader("t", json!({})), target.writer("t", keys.clone()), json!({}))).succeeded();
        assert_eq!(target.sql(state), "2|0|7", "{flavor:?}");
    }
}
