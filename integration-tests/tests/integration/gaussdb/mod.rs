//! `gaussdbreader` and `gaussdbwriter`, on a real openGauss or its stand-in: in each mode, and by each account.

mod copying;
mod following;
mod incremental;
mod logins;
mod real;
mod values;

use drover_integration_tests::conformance::Fixture;
use drover_integration_tests::servers::gaussdb::Database;
use drover_integration_tests::{Drover, Finished, conformance, job};
use serde_json::{Value, json};

use crate::postgres::SAMPLE_TABLE;

fn fixtures() -> impl Iterator<Item = Fixture> {
    Database::each(SAMPLE_TABLE).map(|database| {
        let (reader, writer) = (database.reader("t", json!({})), database.writer("t", json!({})));
        let rows = move || {
            let table = database.sql(
                "set extra_float_digits = 3; \
                 select id, quantity, note, ratio, price, to_char(day, 'YYYY-MM-DD'), moment, flag from t order by id",
            );
            let cell = |text: &str| (!text.is_empty()).then(|| text.to_owned());
            table.lines().map(|line| line.split('|').map(cell).collect()).collect()
        };
        Fixture { reader: Some(reader), rows: Some(Box::new(rows)), ..Fixture::new(writer) }
    })
}

conformance!(each fixtures);

/// Copies table `s` to table `t`, with `reader` and `writer` laid over the plugins' parameters.
fn copy_job(database: &Database, reader: Value, writer: Value, setting: Value) -> Value {
    job(database.reader("s", reader), database.writer("t", writer), setting)
}

fn copy(database: &Database, reader: Value, writer: Value, setting: Value) -> Finished {
    Drover::default().run(&copy_job(database, reader, writer, setting))
}

#[track_caller]
fn assert_copied(database: &Database) {
    assert_eq!(database.checksum("t"), database.checksum("s"));
}
