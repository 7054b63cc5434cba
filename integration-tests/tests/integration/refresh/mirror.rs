//! `mirror` on PostgreSQL.

use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Finished, job};
use serde_json::json;

use super::{Client, assert_equal, filled, refresh_job, run, with_writer_key};

/// The rows of `t` that were written after its first was.
fn rewritten(target: &Database) -> String {
    target.sql("select count(*) from t where xmin::text::bigint > (select min(xmin::text::bigint) from t)")
}

fn splits(run: &Finished) -> u64 {
    run.report()["splits"]["total"].as_u64().unwrap()
}

#[test]
fn only_the_rows_that_differ_are_written_all_at_once_whatever_the_key() {
    for (type_, value, key) in [
        ("int", "g", "k"),
        ("text", "md5(g::text)", "k"),
        ("uuid", "md5(g::text)::uuid", "k"),
        ("int", "g % 2", "k, n"),
    ] {
        let setup = format!(
            "create table t (k {type_}, n int, v text, primary key ({key}));
             insert into t select {value}, g, 'old' from generate_series(1, 41000) g; analyze t"
        );
        let (source, target) = (Database::with(&setup), Database::with(&setup));
        source.sql(&format!(
            "update t set v = 'new' where n % 1000 = 1; delete from t where n % 1000 = 2;
             insert into t select {value}, g, 'new' from generate_series(50001, 50009) g"
        ));
        let job = refresh_job(&source, &target, "t", "mirror");
        let seen =
            Client::open(target.psql()).answers_during("select count(*), count(nullif(v, 'old')) from t", || {
                let first = run(&job).succeeded();
                assert_eq!((first.count("rowsWritten"), splits(&first)), (50, 2), "{type_} {key}");
            });
        assert_eq!(seen, ["41000|0", "40968|50"]);
        assert_equal(&source, &target, "t");
        assert_eq!(run(&job).succeeded().count("rowsWritten"), 0);
        assert_eq!(rewritten(&target), "50");
    }
}

#[test]
fn the_least_change_of_a_value_arrives() {
    const TABLE: &str =
        "create table t (id int primary key, n numeric, f float8, j json, b jsonb, s text, a int[], at timestamptz,
        twice int generated always as (id * 2) stored)";
    let row = |id| format!(r#"({id}, 1.10, 0, '{{"a": 1}}', '[1.10]', '', '{{1}}', 'infinity')"#);
    let setup = format!("{TABLE}; insert into t values {}", (1..=9).map(row).collect::<Vec<_>>().join(", "));
    let (source, target) = (Database::with(&setup), Database::with(&setup));
    let changes =
        ["n = 1.1", "f = '-0'", r#"j = '{"a":1}'"#, "b = '[1.1]'", "s = null", "a = '[0:0]={1}'", "at = '-infinity'"];
    for (id, change) in (1..).zip(changes) {
        source.sql(&format!("update t set {change} where id = {id}"));
    }
    assert_eq!(run(&refresh_job(&source, &target, "t", "mirror")).succeeded().count("rowsWritten"), 7);
    assert_equal(&source, &target, "t");
    assert_eq!(rewritten(&target), "7");
}

#[test]
fn rows_may_exchange_unique_values_and_parents_in_any_order() {
    let setup = |action: &str| {
        format!(
            "create table t (id int primary key, code text unique, boss int references t);
             create table line (id int generated always as identity primary key, t_id int references t {action});
             insert into t values (1, 'a', null), (2, 'b', 1), (3, 'c', 2); insert into line (t_id) values (1), (3), (3)"
        )
    };
    let exchange = "update t set code = null where id = 1; update t set code = 'a' where id = 2; update t set code = 'b' where id = 1";
    for (action, more) in [("", exchange), ("on delete cascade", "select 1")] {
        for mode in ["mirror", "overwrite"] {
            let (source, target) = (Database::with(&setup(action)), Database::with(&setup(action)));
            source.sql(&format!(
                "insert into t values (5, 'e', 4), (4, null, 5); update line set t_id = 4 where id = 2; delete from line where id = 3;
                 delete from t where id = 3; update t set code = 'c' where id = 4; {more}"
            ));
            run(&refresh_job(&source, &target, "line,t", mode)).succeeded();
            assert_equal(&source, &target, "t");
            assert_equal(&source, &target, "line");
        }
    }
}

#[test]
fn no_delete_cascades_into_a_table_that_is_not_refreshed() {
    for mode in ["mirror", "overwrite"] {
        let (source, target) = (filled(2, "new"), filled(3, "old"));
        target.sql("create table child (id int references t on delete cascade); insert into child values (1), (3)");
        run(&refresh_job(&source, &target, "t", mode)).failed_with(&[
            "child_id_fkey",
            "(id) = (3)",
            "nothing was changed",
        ]);
        assert_eq!(target.sql("select count(*), max(v) from t; delete from child where id = 3"), "3|old");
        run(&refresh_job(&source, &target, "t", mode)).succeeded();
        assert_eq!(target.sql("select * from child"), "1");
    }
}

#[test]
fn no_delete_cascades_from_a_row_whose_value_moves_to_another_key() {
    let (source, target) = (filled(2, "old"), filled(2, "old"));
    source.sql("update t set id = 9 where id = 1");
    target.sql("create table child (code text references t (code) on delete cascade); insert into child values ('c1')");
    run(&refresh_job(&source, &target, "t", "mirror")).failed_with(&["(code) = (c1) would move"]);
    run(&refresh_job(&source, &target, "t", "mirror (code)")).succeeded();
    assert_equal(&source, &target, "t");
    assert_eq!(target.sql("select * from child"), "c1");
}

#[test]
fn two_source_rows_with_one_key_fail_the_job_even_if_one_is_there_already() {
    let target = filled(2, "old");
    for twin in ["old", "other"] {
        let source = Database::with(&format!(
            "create table t (id int, code text, v text); insert into t values (1, 'c1', '{twin}'), (1, 'c9', 'new'), (2, 'c2', 'old')"
        ));
        run(&refresh_job(&source, &target, "t", "mirror")).failed_with(&["two rows would have the key (id) = (1)"]);
    }
}

#[test]
fn filters_transformers_and_a_table_that_the_job_makes_are_mirrored_as_they_are_copied() {
    // The second changes the key, so that no range of the source is one of the target.
    for (column, key, expected) in [(2, "mirror", "1|c1|ew\n2|c2|hanged"), (1, "mirror (code)", "1|1|new\n2|2|changed")]
    {
        let (source, target) = (filled(4, "new"), Database::with("select 1"));
        let reader = source.reader("t", json!({"where": "v <> 'hidden'"}));
        let mut job = with_writer_key(
            job(reader, target.writer("t", json!({"writeMode": key})), json!({})),
            "createTable",
            json!(true),
        );
        job["job"]["content"][0]["transformer"] =
            json!([{"name": "dx_substr", "parameter": {"columnIndex": column, "paras": ["1", "9"]}}]);
        run(&job).succeeded();
        source.sql("update t set v = 'hidden' where id = 3; update t set v = 'changed' where id = 2; delete from t where id = 4");
        run(&job).succeeded();
        assert_eq!(target.sql("select * from t order by id"), expected);
        assert_eq!(rewritten(&target), "1");
    }
}

#[test]
fn shards_are_mirrored_into_one_table_whose_other_columns_stay() {
    let source = Database::with(
        "create table s0 (id int, v text); create table s1 (id int, v text); insert into s0 values (1, 'a'); insert into s1 values (2, 'b')",
    );
    let target = Database::with(
        "create table t (id int primary key, note text default 'fresh', v text); insert into t values (1, 'kept', 'x'), (3, null, 'y')",
    );
    let writer = target.writer("t", json!({"writeMode": "mirror", "column": ["id", "v"]}));
    run(&job(source.reader("s[0-1]", json!({})), writer, json!({}))).succeeded();
    assert_eq!(target.sql("select * from t order by id"), "1|kept|a\n2|fresh|b");
}
