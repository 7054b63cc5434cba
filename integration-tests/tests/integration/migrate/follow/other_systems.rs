//! PostgreSQL's log, applied to MySQL, SQLite and GaussDB.

use std::process::Command;

use drover_integration_tests::process::output_of;
use drover_integration_tests::servers::gaussdb;
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::{Database, Release};
use drover_integration_tests::{Drover, Finished};

use super::super::{command, mysql};
use super::logical;

/// In a table with a key and in one without, with values that every system holds.
const VALUES: &str = r#"
    create type mood as enum ('low', 'high');
    create table t (id int primary key, small smallint, big bigint, price numeric(30, 10), single real, ratio float8,
      flag boolean, padded char(4), word varchar(20), note text, bytes bytea, day date, clock time, wall timestamp,
      instant timestamptz, span interval, token uuid, parsed jsonb, numbers int[], mood mood, address inet);
    insert into t (id) values (1);
    insert into t values (2, -32768, -9223372036854775808, -99999.5, 1.5, 0.30000000000000004,
      true, 'a', 'é🙂', E'tab\t line\n slash\\ \\N "'' 中', '\x00ff5c0a', '2024-02-29', '23:59:59.999999',
      '2024-03-10 02:30:00.000001', '2024-11-03 01:30:00.5-05', '1 mon 00:00:00.000001',
      'ffffffff-ffff-4fff-bfff-fffffffffff0', '{"a": [1.10, "🙂"]}', '{1,NULL,-3}', 'high', '10.0.0.1');
    create table bare as table t; alter table bare replica identity full"#;
const BY_THE_LOG: &str = "update t set id = id + 10; update t set small = 7 where id = 11;
    insert into bare table t; insert into bare table t; delete from bare where ctid in (select min(ctid) from bare group by id)";

fn run(user: &Drover, source: &Database, target: &str, flag: &str) -> Finished {
    command(user, &source.url(), target, &[flag]).output().unwrap().into()
}

/// One target gets the rows by the log, and the other by a copy of the result.
fn follow_and_copy(followed: &str, copied: &str) {
    let (source, user) = (logical(Release::V15).database(), Drover::default());
    source.sql(VALUES);
    run(&user, &source, followed, "--catch-up").succeeded();
    source.sql(BY_THE_LOG);
    run(&user, &source, followed, "--cutover").succeeded();
    run(&user, &source, copied, "--verify").succeeded();
}

#[test]
fn mysql_gets_the_same_values_by_the_log_as_by_the_copy() {
    let [followed, copied] = [(); 2].map(|()| Flavor::MariaDb.shared().database());
    follow_and_copy(&mysql::url(&followed), &mysql::url(&copied));
    let rows = "select * from t order by id; select * from bare order by id";
    assert_eq!(followed.sql(rows), copied.sql(rows));
}

#[test]
fn sqlite_gets_the_same_values_by_the_log_as_by_the_copy() {
    let folder = Drover::default().home;
    let [followed, copied] = ["followed", "copied"].map(|name| folder.join(name).display().to_string());
    follow_and_copy(&format!("sqlite:{followed}"), &format!("sqlite:{copied}"));
    let script = "import sqlite3, sys; file = sqlite3.connect(sys.argv[1]); \
        print([file.execute(f'select * from {table} order by id').fetchall() for table in ('t', 'bare')])";
    let rows = |file: &str| output_of(Command::new("python3").args(["-c", script, file]));
    assert_eq!(rows(&followed), rows(&copied));
}

#[test]
fn partitions_share_one_table_in_mysql_through_every_change_of_theirs() {
    let (source, target, user) =
        (logical(Release::V15).database(), Flavor::MariaDb.shared().database(), Drover::default());
    for change in [
        "create table t (id serial primary key, v text) partition by range (id); create table low partition of t for values from (0) to (10);
         create table high (v text, id int not null); alter table t attach partition high for values from (10) to (20);
         insert into t values (1, 'a'), (2, 'b'), (11, 'c')",
        "update t set id = 12 where id = 1",
        "truncate low; insert into t values (3, 'd')",
        "create table top partition of t for values from (20) to (99); insert into t values (21, 'e')",
        "drop table high",
        "alter table t add n int; update t set n = 1 where id = 3",
    ] {
        source.sql(change);
        run(&user, &source, &mysql::url(&target), "--catch-up").succeeded();
        let rows = "select concat(id, v) from t order by id";
        assert_eq!(target.sql(rows), source.sql(rows), "{change}");
    }
    source.sql("create table late (id serial primary key, v text); insert into late (v) values ('a'); select setval('t_id_seq', 50)");
    run(&user, &source, &mysql::url(&target), "--cutover").succeeded();
    let numbered = "insert into t (v) values ('f'); insert into late (v) values ('b'); select max(id), sum(n) from t; select max(id) from late";
    assert_eq!(target.sql(numbered).split_whitespace().collect::<String>().replace('|', ""), "5112");
}

#[test]
fn gaussdb_takes_every_kind_of_change_in_each_of_its_modes() {
    for target in gaussdb::Database::each("") {
        let (source, user) = (logical(Release::V15).database(), Drover::default());
        for (change, flag) in [
            (
                "create table t (id serial primary key, v varchar(2) unique, at timestamp, large text);
                 insert into t (v, large) select g, (select string_agg(md5(g || '.' || h), '') from generate_series(1, 300) h) from generate_series(1, 4) g;
                 create table bare (a int, v text); alter table bare replica identity full; insert into bare values (1, 'a'), (1, 'a'), (null, 'b')",
                "--catch-up",
            ),
            (
                "update t set v = 'x' where id = 1; update t set v = '1' where id = 2; update t set v = '2', at = '2024-02-29' where id = 1;
                 update t set id = 0 where id = 3; delete from t where id = 4; insert into t (v) values ('n');
                 delete from bare where a is null or ctid = (select min(ctid) from bare)",
                "--catch-up",
            ),
            ("alter table t alter v type varchar(9), add n int; update t set v = 'longer', n = 1 where id = 0", "--cutover"),
        ] {
            source.sql(change);
            run(&user, &source, &target.url(), flag).succeeded();
            for rows in ["select id, v, at, md5(large) from t order by id", "select a, v from bare order by 1, 2"] {
                assert_eq!(target.sql(rows), source.sql(rows), "{change}");
            }
        }
        assert_eq!(target.sql("insert into t (v) values ('m'); select max(id), sum(n) from t"), "6|1");
    }
}

#[test]
fn a_cutover_that_cannot_see_the_targets_schema_advises_only_what_works() {
    let (source, user) = (logical(Release::V15).database(), Drover::default());
    let target = format!("sqlite:{}", user.home.join("target").display());
    source.sql(super::ONE_TABLE);
    run(&user, &source, &target, "--catch-up").succeeded();
    source.sql("create index late on t (v)");
    let stopped = run(&user, &source, &target, "--cutover").failed_with(&["public.late is new", "end with --release"]);
    assert!(!stopped.stderr.contains("--cutover again"), "{}", stopped.stderr);
    run(&user, &source, &target, "--release").succeeded();
}

#[test]
fn a_number_with_more_decimals_than_the_first_copy_saw_is_not_rounded() {
    let (source, target, user) = (logical(Release::V15).database(), Flavor::MariaDb.with(""), Drover::default());
    let catch_up = || run(&user, &source, &mysql::url(&target), "--catch-up");
    source.sql(
        "create table pay (id int primary key, x numeric, fine numeric(38, 37)); insert into pay values (1, 1.25)",
    );
    catch_up().succeeded();
    source.sql("insert into pay values (2, 2.500, 0.5)");
    catch_up().succeeded();
    source.sql("insert into pay values (3, 1.255)");
    catch_up().failed_with(&["1.255 would be rounded", "The position is kept"]);
    target.sql("alter table pay modify x decimal(38, 3)");
    catch_up().succeeded();
    assert_eq!(target.sql("select group_concat(x order by id) from pay"), "1.250,2.500,1.255");
    source.sql("update pay set fine = 1e-37 where id = 1");
    catch_up().failed_with(&["would be rounded to 30 decimals"]);
    run(&user, &source, &mysql::url(&target), "--release").succeeded();
}
