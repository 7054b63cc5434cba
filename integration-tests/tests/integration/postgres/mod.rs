//! `postgresqlreader` and `postgresqlwriter`, against real servers.

mod bad_input;
mod checks;
mod columns;
mod dirty_rows;
mod encodings;
mod errors;
mod logins;
mod planner;
mod pooler;
mod protocol;
mod releases;
mod sharing;
mod statements;
mod types;
mod unchanged_rows;
pub mod upserts;

use drover_integration_tests::conformance::Fixture;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, Finished, conformance, job};
use serde_json::{Value, json};

pub const SAMPLE_TABLE: &str = "create table t (id bigint primary key, quantity int, note text, ratio float8, \
    price numeric(12,2), day date, moment timestamp, flag boolean)";

fn fixture() -> Fixture {
    let database = Database::with(SAMPLE_TABLE);
    let (reader, writer) = (database.reader("t", json!({})), database.writer("t", json!({})));
    let rows = move || {
        let cell = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let table = database.sql("select id, quantity, note, ratio, price, day, moment, flag::text from t order by id");
        table.lines().map(|line| line.split('|').map(cell).collect()).collect()
    };
    Fixture { reader: Some(reader), rows: Some(Box::new(rows)), ..Fixture::new(writer) }
}

conformance!(fixture);

/// Copies table `s` to table `t`, with `reader` and `writer` laid over the plugins' parameters.
fn copy(database: &Database, reader: Value, writer: Value, setting: Value) -> Finished {
    Drover::default().run(&job(database.reader("s", reader), database.writer("t", writer), setting))
}

#[track_caller]
fn assert_copied(database: &Database) {
    assert_eq!(database.checksum("t"), database.checksum("s"));
}

/// The plugin with its one connection at another URL, or URLs.
pub fn at(mut plugin: Value, url: impl Into<Value>) -> Value {
    plugin["parameter"]["connection"][0]["jdbcUrl"] = url.into();
    plugin
}
