//! Both modes on MySQL and MariaDB.

use drover_integration_tests::job;
use drover_integration_tests::servers::mysql::{Database, Flavor};
use drover_integration_tests::servers::postgres;
use serde_json::{Value, json};

use super::{Client, LARGE, filled, run};

pub const TABLE: &str = "create table t (id int auto_increment primary key, code varchar(9) unique, v varchar(9) not null comment 'v',
    key `by v` (v, code desc), check (v <> '')) comment 'it''s t'; insert into t values (1, 'c1', 'old'), (99999, 'c2', 'old')";

pub fn job_into(source: &postgres::Database, target: &Database, mode: &str) -> Value {
    job(source.reader("t", json!({})), target.writer("t", json!({"writeMode": mode})), json!({}))
}

fn session(database: &Database) -> Client {
    let mut client = database.client();
    client.arg("--unbuffered");
    Client::open(client)
}

#[test]
fn a_swap_keeps_the_definition_and_no_reader_sees_a_part() {
    let source = filled(LARGE, "new");
    for flavor in Flavor::ALL {
        let target = flavor.with(&format!("{TABLE}; create view totals as select count(*), min(v), max(v) from t"));
        let before = target.sql("show create table t");
        let mut early = session(&target);
        early.ask("start transaction with consistent snapshot; select 1");
        let seen = session(&target).answers_during("select * from totals", || {
            let run = run(&job_into(&source, &target, "overwrite")).succeeded();
            assert!(!format!("{run:?}").contains("not swapped"), "{flavor:?}: {run:?}");
        });
        assert_eq!(seen, ["2|old|old".to_owned(), format!("{LARGE}|new|new")], "{flavor:?}");
        assert_eq!(early.ask("select count(*) from t"), "", "{flavor:?} gave an old snapshot the new table");
        assert_eq!((target.sql("show create table t"), target.sql("show tables")), (before, "t\ntotals".to_owned()));
    }
}

#[test]
fn a_table_with_a_trigger_is_overwritten_in_place_and_one_without_transactions_is_only_swapped() {
    let source = filled(LARGE, "new");
    let target = Flavor::Mysql.with(&format!(
        "{TABLE}; create table log (id int); create trigger f after delete on t for each row insert into log values (old.id)"
    ));
    let notes = run(&job_into(&source, &target, "overwrite")).succeeded().report()["notes"].to_string();
    assert!(notes.contains("t has triggers"), "{notes}");
    assert_eq!(
        target.sql("select count(*), min(v), max(v), (select id from log) from t"),
        format!("{LARGE}|new|new|99999")
    );

    let (source, target) = (filled(3, "new"), Flavor::MariaDb.with(&format!("{TABLE}; alter table t engine MyISAM")));
    run(&job_into(&source, &target, "mirror")).failed_with(&["has no transactions"]);
    run(&job_into(&source, &target, "overwrite")).succeeded();
    assert_eq!(target.sql("select count(*), max(v) from t"), "3|new");
}

#[test]
fn tables_that_refer_to_each_other_are_mirrored_to_the_last_bit() {
    const TABLES: &str = "create table t (id varchar(9) primary key, code int unique, boss varchar(9), f float, d date,
          g varchar(9) charset gbk, foreign key (boss) references t (id));
        create table line (id int primary key, t_id varchar(9), foreign key (t_id) references t (id) on delete cascade);
        insert into t (id, code) values ('a', 1), ('b', 2), ('c', 3), ('d', 4), ('same', 9);
        insert into t values ('f', 5, null, 1.0000001, null, null), ('g', 6, null, 0, null, x'FE9F'), ('z', 7, 'a', 0, null, null);
        insert into line values (1, 'a'), (2, 'c'), (3, 'c')";
    for flavor in Flavor::ALL {
        let (source, target) = (flavor.with(TABLES), flavor.with(TABLES));
        source.sql(
            "set foreign_key_checks = 0; delete from t where id = 'c'; delete from line where id = 3;
             insert into t (id, code, boss) values ('m', 3, 'n'), ('n', 8, 'm'); update line set t_id = 'm' where id = 2;
             update t set code = null where id = 'a'; update t set code = 1 where id = 'b'; update t set code = 2 where id = 'a';
             update t set id = 'D' where id = 'd'; update t set f = 1.0000002 where id = 'f';
             update t set g = x'FE9E' where id = 'g'; update t set d = '0000-00-00' where id = 'z'",
        );
        let of = |tables: &str| {
            job(source.reader(tables, json!({})), target.writer(tables, json!({"writeMode": "mirror"})), json!({}))
        };
        run(&of("t")).failed_with(&["(id) = (c)", "nothing was changed"]);
        assert_eq!(run(&of("line,t")).succeeded().count("rowsWritten"), 9, "{flavor:?}");
        let all =
            "select id, code, boss, f + 0e0, d, hex(g) from t order by id; select * from line order by id; show tables";
        assert_eq!(target.sql(all), source.sql(all), "{flavor:?}");
        assert_eq!(run(&of("line,t")).succeeded().count("rowsWritten"), 0);
    }
}

#[test]
fn a_document_that_differs_only_in_a_zero_is_mirrored() {
    let source = postgres::Database::with(
        "create table t (id int primary key, j jsonb); insert into t values (1, '[1.10]'), (2, null)",
    );
    let target =
        Flavor::Mysql.with("create table t (id int primary key, j json); insert into t values (1, '[1.1]'), (2, '1')");
    run(&job_into(&source, &target, "mirror")).succeeded();
    assert_eq!(target.sql("select j from t order by id"), "[1.10]\nNULL");
}

#[test]
fn a_text_key_is_mirrored_in_ranges_between_systems_that_order_it_differently() {
    let postgres = postgres::Database::with(
        "create table t (k varchar(40) primary key, n int);
         insert into t select case g % 2 when 0 then upper(md5(g::text)) else md5(g::text) end, g from generate_series(1, 45000) g; analyze t",
    );
    let mariadb = Flavor::MariaDb.with("create table t (k varchar(40) primary key, n int)");
    run(&job_into(&postgres, &mariadb, "mirror")).succeeded();
    mariadb.sql("update t set n = -n where n % 1000 = 1; delete from t where n % 1000 = 2; analyze table t");
    let back =
        run(&job(mariadb.reader("t", json!({})), postgres.writer("t", json!({"writeMode": "mirror"})), json!({})))
            .succeeded();
    assert_eq!((back.count("rowsWritten"), back.report()["splits"]["total"].as_u64()), (45, Some(2)));
    let sums = "select count(*), sum(n), sum(ascii(k)) from t";
    assert_eq!(postgres.sql(sums), mariadb.sql(sums));
}
