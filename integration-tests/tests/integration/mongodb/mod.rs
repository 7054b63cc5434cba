//! MongoDB, on the real server, with pymongo as the judge.

mod access;
mod faults;
mod reading;
mod sync;
mod writing;

use drover_integration_tests::conformance::{COLUMNS, Fixture, Row};
use drover_integration_tests::servers::mongodb::Database;
use drover_integration_tests::{Drover, Finished, conformance, job};
use serde_json::{Value, json};

/// Makes `every`, whose one document has a value of each BSON type that pymongo can write.
const EVERY_TYPE: &str = r#"db.every.insert_one({
    '_id': ObjectId('65a1b2c3d4e5f60718293a4b'), 'int': -7, 'long': Int64(2**62 + 1), 'double': 0.1, 'nan': float('nan'),
    'decimal': Decimal128('1234567890123456789012345678.901230'), 'bool': True, 'text': '数据 "😀"', 'nothing': None,
    'date': datetime(1969, 12, 31, 23, 59, 59, 999000), 'bytes': b'\x00\xff', 'uuid': Binary(bytes(range(16)), 4),
    'custom': Binary(b'ab', 128), 'stamp': Timestamp(5, 6), 'regex': Regex('^a/"', 'i'), 'code': Code('f()'),
    'scoped': Code('f(x)', {'x': 1}), 'least': MinKey(), 'most': MaxKey(), 'list': [1, 2.0, 'three', None, []],
    'nested': {'id': ObjectId('65a1b2c3d4e5f60718293a4b'), 'at': datetime(2024, 2, 29, 1, 2, 3, 40000),
    'old': DatetimeMS(-1), 'price': Decimal128('1.50'), 'big': Int64(2**53 + 1), 'far': float('inf')}})"#;

/// Makes `numbers`, with `n` from 0 up.
fn numbers(count: u32) -> Database {
    Database::with(&format!("db.numbers.insert_many({{'n': n, 'filler': 'x' * 200}} for n in range({count}))"))
}

fn copy(reader: Value, writer: Value) -> Finished {
    Drover::default().run(&job(reader, writer, json!({})))
}

/// Runs a job that may have dirty rows, and gives each one's reason.
#[track_caller]
fn reasons(reader: Value, writer: Value) -> Vec<String> {
    let user = Drover::default();
    let run = user.run(&job(reader, writer, json!({"errorLimit": {"record": 100}}))).succeeded();
    user.dirty_rows(&run).iter().map(|row| row["reason"].as_str().unwrap().to_owned()).collect()
}

fn columns(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().map(|(name, kind)| json!({"name": name, "type": kind})).collect()
}

/// With ids of the rows' own, with upserts, and with ids that the writer makes.
fn fixtures() -> [Fixture; 3] {
    let fixture = |id: &'static str, mode: Value, settles: bool| {
        let database = Database::with("None");
        let names = [id].into_iter().chain(COLUMNS.into_iter().skip(1));
        // A date has only milliseconds.
        let kinds = ["long", "int", "string", "double", "decimal", "date", "string", "bool"];
        let listed = columns(&names.zip(kinds).collect::<Vec<_>>());
        let writer = database.writer("sample", json!({"column": listed, "writeMode": mode}));
        let reader = Some(database.reader("sample", json!({"column": listed})));
        let rows = move || {
            let texts = database.python(&format!(
                "text = lambda value: None if value is None else str(value.date() if type(value) is datetime else value)
                [[text(one[name]) for name in ['{id}'] + {:?}] for one in db.sample.find()]",
                &COLUMNS[1..]
            ));
            serde_json::from_value::<Vec<Row>>(texts).unwrap()
        };
        Fixture { reader, rows: Some(Box::new(rows)), settles, ..Fixture::new(writer) }
    };
    let upsert = json!({"isReplace": "true", "replaceKey": "id"});
    [fixture("_id", Value::Null, true), fixture("id", upsert, true), fixture("id", Value::Null, false)]
}

conformance!(each fixtures);
