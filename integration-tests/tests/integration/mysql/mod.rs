//! `mysqlreader` and `mysqlwriter`, against MariaDB and MySQL.

/// Makes two tests of each function that takes a [`Flavor`].
macro_rules! on_both {
    ($($case:ident),* $(,)?) => {
        mod mariadb {
            $(#[test] fn $case() { super::$case(super::Flavor::MariaDb) })*
        }
        mod mysql {
            $(#[test] fn $case() { super::$case(super::Flavor::Mysql) })*
        }
    };
}

/// The same for every version of the server.
macro_rules! on_all {
    ($($case:ident),* $(,)?) => {
        on_both!($($case),*);
        mod mysql57 {
            $(#[test] fn $case() { super::$case(super::Flavor::Mysql57) })*
        }
        mod mysql96 {
            $(#[test] fn $case() { super::$case(super::Flavor::Mysql96) })*
        }
    };
}

mod binlog;
mod charsets;
mod checks;
mod conformance;
mod connecting;
mod faults;
mod keys;
mod splits;
mod statements;
mod values;
mod writing;

use drover_integration_tests::servers::mysql::{Database, Flavor};
use drover_integration_tests::{Drover, Finished, job};
use serde_json::{Value, json};

fn run(reader: Value, writer: Value) -> Finished {
    Drover::default().run(&job(reader, writer, json!({})))
}

/// Runs a job that may have any number of dirty rows, and returns them too.
#[track_caller]
fn run_leniently(reader: Value, writer: Value) -> (Finished, Vec<Value>) {
    let drover = Drover::default();
    let run = drover.run(&job(reader, writer, json!({"errorLimit": {"record": 100_000}}))).succeeded();
    let dirty = if run.count("rowsDirty") > 0 { drover.dirty_rows(&run) } else { Vec::new() };
    (run, dirty)
}

/// The rows as `streamwriter` prints them.
#[track_caller]
fn printed(reader: Value) -> String {
    let drover = Drover::default();
    let job = job(reader, json!({"name": "streamwriter", "parameter": {"fieldDelimiter": "|"}}), json!({}));
    drover.call(&["run", drover.save(&job)]).succeeded().stdout.trim_end_matches('\n').to_owned()
}

/// A subquery with the column `n`, from 1 to `count`, which is at most 100,000.
fn numbers(count: u32) -> String {
    let digits = (0..10).map(|digit| format!("select {digit} d")).collect::<Vec<_>>().join(" union all ");
    let places = 0..=count.ilog10().min(4);
    let sum: Vec<_> = places.clone().map(|place| format!("p{place}.d * {}", 10u32.pow(place))).collect();
    let tables: Vec<_> = places.map(|place| format!("({digits}) p{place}")).collect();
    format!(
        "(select n from (select 1 + {} n from {}) x where n <= {count}) numbers",
        sum.join(" + "),
        tables.join(", ")
    )
}

/// The database as written by `LOAD DATA`, and by `INSERT`.
fn both_ways(database: &Database) -> [Database; 2] {
    [database.clone(), database.with_options("allowLoadLocalInfile=false")]
}

fn notes(run: &Finished) -> String {
    run.report()["notes"].to_string()
}
