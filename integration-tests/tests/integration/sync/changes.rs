//! Sources whose columns change from one night to the next.

use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::{Database, Postgres};

use super::{Sync, mysql_url, written};

#[test]
fn new_columns_are_added_and_types_widened_in_every_mode() {
    let tables = ["o", "m", "i", "u"];
    let each = |sql: &str| tables.map(|table| sql.replace('@', table)).concat();
    let source = Database::with(&each(
        "create table @ (id int primary key, name varchar(3), amount numeric(4,1), at timestamp(0));
         insert into @ values (1, 'a', 1.5, '2024-01-01');",
    ));
    let target = Postgres::shared().database();
    let sync = Sync::between(&source.url(), &target.url());
    let job =
        "tables: {o: {mode: overwrite}, m: {mode: mirror}, i: {mode: incremental, column: id}, u: {mode: upsert}}";
    sync.run(job).succeeded();
    source.sql(&each(
        "alter table @ alter id type bigint, alter name type text, alter amount type numeric(9,4), alter at type timestamp,
           add tags int[] not null default '{1}';
         insert into @ values (5000000000, 'longer', 12345.6789, '2024-01-01 00:00:00.5', '{2}');",
    ));
    let check = sync.call("check", job, &[]).succeeded();
    assert!(check.stdout.contains("ADD COLUMN \"tags\" integer[]"), "{}", check.stdout);
    sync.run(job).succeeded();
    for table in tables {
        assert_eq!(target.checksum(table), source.checksum(table), "{table}");
    }
    let again = sync.run(job).succeeded();
    assert!(written(&again, "i") == 0 && !again.stderr.contains("ALTER"), "{}", again.stderr);
}

#[test]
fn a_widened_mysql_column_keeps_the_rest_of_its_definition() {
    for flavor in [Flavor::MariaDb, Flavor::Mysql57, Flavor::Mysql96] {
        let table = |id: &str, name: u32, kind: &str, digits: u32| {
            format!(
                "create table t (id {id} auto_increment primary key, name varchar({name}) not null default 'x' comment 'who',
                 kind enum({kind}), at datetime({digits}) default current_timestamp({digits})"
            )
        };
        let source = flavor.with(&format!(
            "{}, extra int); insert into t values (5000000000, 'longer', 'b', '2024-01-01 00:00:00.125', 1)",
            table("bigint", 9, "'a','b'", 3)
        ));
        let target = flavor.with(&format!("{})", table("int", 3, "'a'", 0)));
        Sync::between(&mysql_url(&source), &mysql_url(&target)).run("tables: {t: {mode: upsert}}").succeeded();
        let rows =
            "insert into t () values (); select id, name, kind, at > '2024-01-01 00:00:00.1', extra from t order by 1";
        assert_eq!(target.sql(rows), "5000000000|longer|b|1|1\n5000000001|x|NULL|1|NULL", "{flavor:?}");
        assert!(target.sql("show create table t").contains("COMMENT 'who'"));
    }
}

#[test]
fn columns_go_by_name_and_the_targets_own_are_left_to_it() {
    let source = Database::with("create table t (a int, \"B\" text, twice int); insert into t values (1, 'b', 0)");
    let target = Database::with(
        "create table t (loaded date default '2024-01-01', b text, twice int generated always as (a * 2) stored, a int)",
    );
    Sync::between(&source.url(), &target.url()).call("run", "tables: [t]", &["--verify"]).succeeded();
    assert_eq!(target.sql("select * from t"), "2024-01-01|b|2|1");
}

#[test]
fn a_change_that_would_lose_data_stops_the_job_before_it_writes() {
    let source = Database::with(
        "create table a (id int); create table t (id int primary key, n int, old text);
         insert into a values (1); insert into t values (1, 1, 'kept')",
    );
    let target = Postgres::shared().database();
    let (sync, job) = (Sync::between(&source.url(), &target.url()), "defaults: {mode: overwrite}\ntables: ['*']");
    sync.run(job).succeeded();
    source.sql("alter table a add b int; alter table t alter n type float8; update t set n = 1.5");
    sync.run(job).failed_with(&["n is float8 in the source", "integer"]);
    source.sql("alter table t alter n type int, drop old");
    sync.run(job).failed_with(&["t.old has values that an overwrite would erase"]);
    assert_eq!(target.sql("select * from a, t"), "1|1|1|kept");
    sync.run("defaults: {mode: overwrite}\ntables: {a: , t: {exclude: old}}").succeeded();
    assert_eq!(target.sql("select a.*, n from a, t"), "1||2");
}

#[test]
fn a_key_that_would_merge_rows_stops_the_job() {
    let source =
        Database::with("create table t (a int, b int, primary key (a, b)); insert into t values (1, 1), (1, 2)");
    let target = Database::with("create table t (a int primary key, b int)");
    Sync::between(&source.url(), &target.url()).run("tables: {t: {mode: upsert}}").failed_with(&["source's is (a, b)"]);
}

#[test]
fn arrays_and_types_of_postgres_alone_are_widened_too() {
    let table = |types: [&str; 5]| {
        let [ids, prices, tags, bits, span] = types;
        format!(
            "create table t (id int primary key, ids {ids}, prices {prices}, tags {tags}, bits {bits}, span {span})"
        )
    };
    let narrow = table(["int[]", "numeric(4,1)[]", "varchar(1)[]", "varbit(2)", "interval(0)"]);
    let wide = table(["bigint[]", "numeric(8,3)[]", "text[]", "varbit(9)", "interval"]);
    let row = "insert into t values (1, '{5000000000}', '{1.125}', '{long}', '10101', '1.5 s')";
    let (source, target) = (Database::with(&format!("{wide}; {row}")), Database::with(&narrow));
    let job = "tables: {t: {mode: upsert}}";
    Sync::between(&source.url(), &target.url()).run(job).succeeded();
    assert_eq!(target.sql("table t"), source.sql("table t"));
    let narrowed = Sync::between(&Database::with(&narrow).url(), &target.url()).call("run", job, &[]).succeeded();
    assert!(!narrowed.stderr.contains("ALTER"), "{}", narrowed.stderr);
}

#[test]
fn keys_that_only_the_targets_collation_takes_for_one_are_not_merged() {
    let source = Database::with(
        "create table t (code varchar(9) primary key, n int); insert into t values ('e', 1), ('E', 2), ('é', 3), ('e ', 4), ('x', 5)",
    );
    for flavor in [Flavor::MariaDb, Flavor::Mysql57, Flavor::Mysql96] {
        let target = flavor.with("create table t (code varchar(9) collate utf8mb4_general_ci primary key, n int)");
        let sync = Sync::between(&source.url(), &mysql_url(&target));
        sync.run("tables: {t: {mode: upsert}}").failed_with(&["spelt otherwise", "name it in `key`"]);
        for _ in 0..2 {
            let run = sync.run("errorLimit: 9\ntables: {t: {mode: upsert}}").succeeded();
            assert_eq!([run.count("rowsWritten"), run.count("rowsDirty")], [2, 3], "{flavor:?}");
            assert_eq!(target.sql("select code, n from t order by n"), "e|1\nx|5");
        }
        sync.run("tables: {t: {mode: upsert, query: table t}}").failed_with(&["spelt otherwise"]);
        sync.run("tables: {t: {mode: upsert, key: code}}").succeeded();
    }
}

#[test]
fn a_source_that_ignores_case_too_may_respell_a_key() {
    let table = "create table t (code varchar(9) collate utf8mb4_general_ci primary key)";
    let [source, target] =
        ["ANN", "ann"].map(|code| Flavor::MariaDb.with(&format!("{table}; insert into t values ('{code}')")));
    Sync::between(&mysql_url(&source), &mysql_url(&target)).run("tables: {t: {mode: upsert}}").succeeded();
    assert_eq!(target.sql("select * from t"), "ANN");
}
