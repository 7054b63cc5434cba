//! The conformance suite on PostgreSQL.

use drover_integration_tests::conformance;
use drover_integration_tests::conformance::Fixture;
use drover_integration_tests::servers::postgres::Database;
use serde_json::json;

const ROWS: &str = "select coalesce(json_agg(array[id::text, quantity::text, note, ratio::text, price::text,
                    day::text, moment::text, flag::text]), '[]') from sample";

fn fixture() -> Fixture {
    let database = Database::with(
        "create table sample (id bigint primary key, quantity int, note text, ratio float8, price numeric(12,2),
                              day date, moment timestamp, flag boolean)",
    );
    let (writer, reader) = (database.writer("sample", json!({})), database.reader("sample", json!({})));
    let rows = move || serde_json::from_str(&database.sql(ROWS)).unwrap();
    Fixture { reader: Some(reader), rows: Some(Box::new(rows)), ..Fixture::new(writer) }
}

conformance!(fixture);
