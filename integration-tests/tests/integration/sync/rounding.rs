//! Jobs that promise not to round: what they refuse, and what their verification finds.

use std::fs;

use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, job};
use serde_json::json;

use super::{Sync, mysql_url};

const PAY: &str = "create table pay (id int primary key, x numeric, fine numeric(70, 35));
    insert into pay values (1, 1.25, 0.5), (2, 2.5, null)";

#[test]
fn a_rounded_number_is_a_difference_except_to_a_datax_job_and_a_cast() {
    let (source, target) = (Database::with(PAY), Flavor::MariaDb.with(""));
    let (from, to) = (source.url(), mysql_url(&target));
    let sync = Sync::between(&from, &to);
    let migrate = |flags: &[&str]| sync.user.call(&[&["migrate", &from, &to], flags].concat());
    migrate(&["--verify"]).succeeded();
    source.sql("update pay set x = 2.5000 where id = 2");
    migrate(&["--verify-only"]).succeeded();

    source.sql("update pay set x = 1.251 where id = 1");
    migrate(&["--verify-only"]).failed_with(&["pay: (1), column x"]);
    sync.call("verify", "tables: [pay]", &[]).failed_with(&["changed in pay: (1), column x"]);
    let datax = job(source.reader("pay", json!({})), target.writer("pay", json!({})), json!({"verify": "only"}));
    sync.user.run(&datax).succeeded();
    migrate(&["--overwrite", "--verify", "--cast", "pay.x=decimal(12,2)"]).succeeded();
    assert_eq!(target.sql("select x from pay where id = 1"), "1.25");
}

#[test]
fn a_rounded_time_or_item_of_a_list_is_a_difference_to_a_sync_file() {
    let source = Database::with(
        "create table t (id int primary key, at timestamp, list numeric(9, 3)[]);
         insert into t values (1, '2024-01-31 08:00:00.4', '{1}'), (2, null, '{1, 2.001}'), (3, '2024-01-31', '{3.1}')",
    );
    let target = Database::with(
        "create table t (id int primary key, at timestamp(0), list numeric(9, 2)[]);
         insert into t values (1, '2024-01-31 08:00:00', '{1}'), (2, null, '{1, 2}'), (3, '2024-01-31', '{3.1}')",
    );
    let found = Sync::between(&source.url(), &target.url()).call("verify", "tables: [t]", &[]);
    let found = found.failed_with(&["changed in t: (1), column at", "changed in t: (2), column list"]);
    assert!(!found.stderr.contains("(3)"), "{}", found.stderr);
}

#[test]
fn a_bare_numeric_goes_into_the_column_that_a_migration_made_if_its_values_fit() {
    let (source, target) = (Database::with(PAY), Flavor::MariaDb.with(""));
    let sync = Sync::between(&source.url(), &mysql_url(&target));
    sync.user.call(&["migrate", &source.url(), &mysql_url(&target)]).succeeded();
    let values = || target.sql("select group_concat(x order by id) from pay");
    for (mode, value) in [("mirror", "7.10"), ("upsert", "8.10"), ("overwrite", "9.10")] {
        let job = format!("verify: true\ntables: {{pay: {{mode: {mode}}}}}");
        source.sql(&format!("update pay set x = {value}000 where id = 2"));
        sync.run(&job).succeeded();
        assert_eq!(values(), format!("1.25,{value}"));
        source.sql(&format!("update pay set x = {value}1 where id = 2"));
        sync.run(&job).failed_with(&[&format!("{value}1 would be rounded to 2 decimals")]);
        assert_eq!(values(), format!("1.25,{value}"));
    }
}

#[test]
fn a_time_in_a_text_file_is_not_rounded() {
    let (target, user) = (Database::with("create table t (at timestamptz(3), clock time)"), Drover::default());
    let load = |row: &str| {
        fs::write(user.home.join("t.csv"), format!("at,clock\n{row}\n")).unwrap();
        user.call(&["copy", "t.csv", &target.url(), "--mode", "append"])
    };
    let loaded = load("2024-01-31 08:00:00.123000+05:30,08:00:00.1234560").succeeded();
    assert!(!loaded.stderr.contains("leading zeros"), "{}", loaded.stderr);
    load("2024-01-31 08:00:00.1234+05:30,08:00:00").failed_with(&["would be rounded to 3 decimals"]);
    load("2024-01-31 08:00:00Z,08:00:00.1234567").failed_with(&["would be rounded to 6 decimals"]);
    assert_eq!(target.sql("select at at time zone 'UTC', clock from t"), "2024-01-31 02:30:00.123|08:00:00.123456");
}

#[test]
fn decimals_come_back_from_sqlite_as_numbers() {
    let table = "create table t (id int primary key, a numeric, b numeric(10, 2), c numeric(50, 10))";
    let source = Database::with(&format!("{table}; insert into t values (1, 1.50, 1.25, 1e30)"));
    let (target, user) = (Database::with(table), drover_integration_tests::Drover::default());
    user.call(&["copy", &source.url(), "sqlite:t.db", "--table", "t"]).succeeded();
    user.call(&["copy", "sqlite:t.db", &target.url(), "--table", "t"]).succeeded();
    assert_eq!(target.sql("table t"), source.sql("table t"));
}
