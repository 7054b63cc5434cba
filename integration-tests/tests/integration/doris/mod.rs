//! Doris and StarRocks, against stand-ins unless real servers are named.

mod faults;
mod features;
mod following;
mod hazards;
mod values;

use drover_integration_tests::conformance::{Fixture, Row};
use drover_integration_tests::servers::doris::{Database, System};
use drover_integration_tests::servers::postgres::Database as Postgres;
use drover_integration_tests::{Drover, Finished, job};
use serde_json::{Value, json};

fn datetime(system: System) -> &'static str {
    if system == System::Doris { "datetime(6)" } else { "datetime" }
}

/// A table `t` of three rows, and a reader of it.
fn three_rows() -> (Postgres, Value) {
    let source = Postgres::with(
        "create table t (id int primary key, v text); insert into t values (1, 'a'), (2, 'b'), (3, null)",
    );
    let reader = source.reader("t", json!({}));
    (source, reader)
}

const THREE_ROWS: &str = "1|a\n2|b\n3|NULL";

fn run(reader: &Value, writer: Value) -> Finished {
    Drover::default().run(&job(reader.clone(), writer, json!({})))
}

fn rows(target: &Database, table: &str) -> String {
    target.sql(&format!("SELECT * FROM {table} ORDER BY id"))
}

/// The tables have no unique key, so a row that is loaded twice shows twice.
fn fixtures() -> [Fixture; 2] {
    System::ALL.map(|system| {
        let (target, moment) = (system.database(), datetime(system));
        let columns = format!(
            "quantity int, note string, ratio double, price decimal(12, 2), `day` date, moment {moment}, flag boolean"
        );
        target.create_table("t", &columns, false);
        let (writer, reader) = (target.writer("t", json!({})), target.reader("t"));
        let row = |line: &str| -> Row {
            line.split('|').map(|cell| (cell != "NULL").then(|| cell.replace("\\\\", "\\"))).collect()
        };
        let all = move || rows(&target, "t").lines().map(row).collect::<Vec<Row>>();
        Fixture { reader: Some(reader), rows: Some(Box::new(all)), ..Fixture::new(writer) }
    })
}

drover_integration_tests::conformance!(each fixtures);

#[test]
fn what_the_makers_client_loads_is_read_back() {
    let (database, copy) = (System::Doris.database(), Postgres::with("create table t (id int, v text)"));
    database.create_table("t", "v varchar(10)", false);
    database.load_by_pydoris("t", "{\"id\": 1, \"v\": \"数据\"}\n{\"id\": 2, \"v\": null}");
    run(&database.reader("t"), copy.writer("t", json!({}))).succeeded();
    assert_eq!(copy.sql("select id, coalesce(v, 'none') from t order by id"), "1|数据\n2|none");
}
