//! Rows that would arrive cut short, or twice.

use std::fs;

use drover_integration_tests::drover::plugin;
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, job};
use serde_json::json;

#[test]
fn text_that_is_too_long_for_a_one_byte_char_or_a_name_is_dirty() {
    let database = Database::with(
        r#"create table s (c text, n text); create table t (c "char", n name);
           insert into s values ('a', repeat('n', 63)), ('abc', 'n'), ('é', 'n'), ('b', repeat('n', 64))"#,
    );
    let (drover, setting) = (Drover::default(), json!({"errorLimit": {"record": 3}}));
    let run = drover.run(&job(database.reader("s", json!({})), database.writer("t", json!({})), setting)).succeeded();
    assert_eq!(drover.dirty_rows(&run).len(), 3);
    assert_eq!(database.sql("select c, length(n) from t"), "a|63");
}

#[test]
fn an_item_that_its_array_would_cut_makes_a_dirty_row() {
    for (from, to, fitting, cut) in [
        ("text[]", r#""char"[]"#, r#"{a,NULL,"\""}"#, "{a,bc}"),
        ("text", r#""char"[]"#, "{{a},{b}}", r#"[0:0]={"é"}"#),
        ("text[]", "name[]", "{a}", &format!("{{{}}}", "n".repeat(64))),
        ("varchar(9)[]", "varchar(2)[]", r#"{"a "}"#, r#"{"ab "}"#),
    ] {
        let database = Database::with(&format!(
            "create table s (v {from}); create table t (v {to}); insert into s values ('{fitting}'), ('{cut}')"
        ));
        let (reader, writer) = (database.reader("s", json!({})), database.writer("t", json!({})));
        Drover::default().run(&job(reader, writer, json!({"errorLimit": {"record": 1}}))).succeeded();
        assert_eq!(database.sql("select v from t"), fitting, "{from} to {to}");
    }
}

#[test]
fn mariadb_rounds_a_time_to_its_columns_decimals_as_mysql_does() {
    let source = Database::with(
        "create table s as select timestamp '2024-02-29 23:59:59.5' a, time '01:02:03.456' b, \
         timestamp '2024-01-01 00:00:00.1234' c",
    );
    for flavor in [Flavor::MariaDb, Flavor::Mysql] {
        for options in ["allowLoadLocalInfile=true", "allowLoadLocalInfile=false"] {
            let target = flavor.with("create table t (a datetime, b time(2), c datetime(3))").with_options(options);
            let copy = job(source.reader("s", json!({})), target.writer("t", json!({})), json!({"verify": true}));
            Drover::default().run(&copy).succeeded();
            assert_eq!(target.sql("select * from t"), "2024-03-01 00:00:00|01:02:03.46|2024-01-01 00:00:00.123");
        }
    }
}

#[test]
fn a_file_that_several_spellings_reach_is_read_once() {
    let (drover, database) = (Drover::default(), Database::with("create table t (id int)"));
    fs::create_dir(drover.home.join("in")).unwrap();
    fs::write(drover.home.join("in/a.csv"), "1\n2\n").unwrap();
    std::os::unix::fs::symlink("in", drover.home.join("link")).unwrap();
    let paths = json!(["in", "in/../in/a.csv", "./in/*.csv", "link", drover.home.join("in")]);
    let reader = plugin("txtfilereader", json!({"path": paths, "column": ["*"]}), json!({}));
    drover.run(&job(reader, database.writer("t", json!({})), json!({}))).succeeded();
    assert_eq!(database.sql("select count(*) from t"), "2");
}
