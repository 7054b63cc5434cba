//! Between Parquet and ClickHouse, both ways, against the makers' Python client.

use std::fs;
use std::path::Path;

use drover_integration_tests::job;
use drover_integration_tests::process::Scratch;
use drover_integration_tests::servers::clickhouse::Database;
use serde_json::{Value, json};

use crate::Bench;
use crate::race::{Race, measure};

/// Only types that the client's Arrow path carries unchanged.
fn seed(bench: &Bench) -> Database {
    Database::with(&format!(
        "CREATE TABLE orders (id Int64, customer Int32, status LowCardinality(String), amount Decimal(12, 2), \
           ratio Nullable(Float64), day Date32, at DateTime64(6, 'UTC'), note String) ENGINE = MergeTree ORDER BY id;
         INSERT INTO orders SELECT number, number % 50000, ['new', 'paid', 'sent'][number % 3 + 1], number % 99991 / 100, \
           if(number % 10 = 0, NULL, number / 7), 19000 + number % 900, 1700000000 + number / 8, hex(MD5(toString(number))) \
           FROM numbers({});
         OPTIMIZE TABLE orders FINAL;
         CREATE TABLE copy AS orders",
        bench.rows
    ))
}

fn parquet_reader(path: &Path) -> Value {
    json!({"name": "parquetreader", "parameter": {"path": [path], "column": ["*"]}})
}

pub fn load(bench: &Bench) {
    let (database, folder) = (seed(bench), Scratch::default());
    let (file, expected) = (folder.join("orders.parquet"), database.checksum("orders"));
    bench.drover.call(&["copy", &database.url(), file.to_str().unwrap(), "--table", "orders"]).succeeded();
    let reset = || drop(database.sql("TRUNCATE TABLE copy"));
    let check = |name: &str| assert_eq!(database.checksum("copy"), expected, "{name} made a wrong copy");
    let client = |task: &str| measure(database.makers_client().args([task, "copy"]).arg(&file));
    Race::new(bench, &format!("Parquet to ClickHouse, {} rows", bench.rows), reset, check)
        .drover_run("drover run", job(parquet_reader(&file), database.writer("copy", json!({})), json!({})))
        .add("clickhouse-connect, insert_arrow", || client("load"))
        .add("clickhouse-connect, insert_df", || client("load-frames"))
        .run();
}

pub fn export(bench: &Bench) {
    let (database, folder) = (seed(bench), Scratch::default());
    let (out, expected) = (folder.join("out"), database.checksum("orders"));
    let reset = || {
        let _ = fs::remove_dir_all(&out);
        fs::create_dir(&out).unwrap();
    };
    let check = |name: &str| {
        let writer = database.writer("copy", json!({"preSql": ["TRUNCATE TABLE copy"]}));
        bench.drover.run(&job(parquet_reader(&out), writer, json!({}))).succeeded();
        assert_eq!(database.checksum("copy"), expected, "{name} made a wrong copy");
    };
    let writer =
        json!({"name": "parquetwriter", "parameter": {"path": out, "fileName": "rows", "writeMode": "append"}});
    let client = || measure(database.makers_client().args(["export", "orders"]).arg(out.join("rows.parquet")));
    Race::new(bench, &format!("ClickHouse to Parquet, {} rows", bench.rows), reset, check)
        .drover_run("drover run", job(database.reader("orders", json!({"splitPk": "auto"})), writer, json!({})))
        .add("clickhouse-connect, query_arrow_stream", client)
        .run();
}
