//! SQL Server, judged by Microsoft's client. The server is a stand-in, unless `DROVER_TEST_SQLSERVER` names a real one.

mod concealment;
mod connecting;
mod faults;
mod features;
mod migrate;
mod reading;
mod writing;

use drover_integration_tests::conformance::{Fixture, Row};
use drover_integration_tests::servers::sqlserver::Database;
use drover_integration_tests::{Drover, Finished, conformance, job};
use serde_json::{Value, json};

const COMMITS: &str = "create table drover_commits (attempt varchar(100) primary key)";

/// A table `n` of the numbers from 1 to `count`, which is at most 100,000, in the column `i`.
fn numbers(count: u32) -> String {
    let digits = |name: &str| format!("(values (0), (1), (2), (3), (4), (5), (6), (7), (8), (9)) as {name} (d)");
    let from = ["a", "b", "c", "e", "f"].map(digits).join(" cross join ");
    let all = format!("select 1 + a.d + 10 * b.d + 100 * c.d + 1000 * e.d + 10000 * f.d as i from {from}");
    format!("(select i from ({all}) as every where i <= {count}) as n")
}

fn copy(reader: Value, writer: Value) -> Finished {
    Drover::default().run(&job(reader, writer, json!({})))
}

/// Copies with an error limit, and returns the first value of each dirty row.
#[track_caller]
fn dirty_ids(reader: Value, writer: Value) -> Vec<u32> {
    let user = Drover::default();
    let run = user.run(&job(reader, writer, json!({"errorLimit": {"record": 100}}))).succeeded();
    let mut ids: Vec<u32> =
        user.dirty_rows(&run).iter().map(|row| row["row"][0].as_str().unwrap().parse().unwrap()).collect();
    ids.sort_unstable();
    ids
}

fn with_query(mut reader: Value, sql: &str) -> Value {
    let parameter = reader["parameter"].as_object_mut().unwrap();
    parameter.remove("column");
    parameter["connection"][0] = json!({"jdbcUrl": parameter["connection"][0]["jdbcUrl"], "querySql": [sql]});
    reader
}

fn fixture() -> Fixture {
    let database = Database::with(&format!(
        "create table sample (id bigint primary key, quantity int, note nvarchar(100), ratio float, \
         price decimal(12,2), day date, moment datetime2(6), flag bit); {COMMITS}"
    ));
    let (writer, reader) = (database.writer("sample", json!({})), database.reader("sample", json!({})));
    let rows = move || -> Vec<Row> {
        let cell = |text: &str| (text != "NULL").then(|| text.to_owned());
        database.sql("select * from sample").lines().map(|line| line.split('|').map(cell).collect()).collect()
    };
    Fixture { reader: Some(reader), rows: Some(Box::new(rows)), ..Fixture::new(writer) }
}

conformance!(fixture);
