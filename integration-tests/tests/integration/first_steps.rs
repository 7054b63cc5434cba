//! What the README has a new user do.

use std::process::Command;

use drover_integration_tests::drover::{binary, repository};
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, Finished, job};
use serde_json::json;

#[test]
fn the_demo_copies_a_table() {
    let demo = Command::new(repository().join("scripts/demo")).arg("2000").env("DROVER_BIN", binary()).output();
    let demo = Finished::from(demo.unwrap()).succeeded();
    assert!(demo.stderr.contains("2,000 written") && demo.stdout.contains("The target equals the source"), "{demo:?}");
}

#[test]
fn check_shows_the_mapping_and_the_splits_and_writes_nothing() {
    let database = Database::with(
        "create table s (id int primary key, price numeric(8, 2)); insert into s select generate_series(1, 4000); analyze s;
         create table t (number bigint, amount numeric(8, 2)); insert into t values (0, 0)",
    );
    let writer = database.writer("t", json!({"preSql": ["truncate t"]}));
    let user = Drover::default();
    let file = user.save(&job(database.reader("s", json!({"splitPk": "id"})), writer, json!({})));
    let shown = user.call(&["check", file]).succeeded().stdout;
    let line_of = |column: &str| shown.lines().find(|line| line.starts_with(column)).unwrap();
    assert!(line_of("id ").contains("number") && line_of("price ").contains("amount"), "{shown}");
    assert!(shown.contains("Splits: 4") && shown.contains("preSql"), "{shown}");
    assert_eq!(database.sql("select count(*) from t"), "1");
}
