//! Partitioned Parquet against DuckDB, and Delta against deltalake.

use std::fs;
use std::path::Path;
use std::process::Command;

use drover_integration_tests::drover::{plugin, repository};
use drover_integration_tests::job;
use drover_integration_tests::process::{Scratch, output_of, tools_folder};
use serde_json::json;

use crate::Bench;
use crate::files::{add_drover, peer, run};
use crate::race::Race;
use crate::shapes::Shape;

/// Orders whose rows are spread evenly over 100 days, in no order.
fn seed(bench: &Bench) -> Shape {
    let (source, rows) = (bench.postgres().database(), bench.rows);
    source.sql(&format!(
        "create table orders as select g::bigint id, date '2024-01-01' + (g::bigint * 7919 % 100)::int dt, g % 50000 customer,
           (g % 99991 / 100.0)::numeric(12,2) amount, md5(g::text) note, (array['new', 'paid', 'sent'])[g % 3 + 1] status
         from generate_series(1, {rows}) g;
         alter table orders add primary key (id)"
    ));
    source.sql("vacuum (freeze, analyze) orders");
    Shape { table: "orders", source, rows }
}

/// A task of `lake_peers.py`, in the Python that has its library.
fn lake_peer(task: &str, from: &Path, to: &Path) -> String {
    let python =
        tools_folder().join(if task.contains("delta") { "deltalake" } else { "file-peers" }).join("bin/python");
    let script = repository().join("integration-tests/python/lake_peers.py");
    format!("{} {} {task} {} {}", python.display(), script.display(), from.display(), to.display())
}

/// A race into the folder `out`, whose rows must then add up as the source's do. `judge` is the task that adds them.
fn race_into<'a>(bench: &'a Bench, route: &str, shape: &Shape, out: &'a Path, judge: &'a str) -> Race<'a> {
    let expected = shape.source.sql(
        "select count(*), sum(id), sum(id * (dt - date '2024-01-01')), sum(amount), sum(length(note || status)) from orders",
    );
    let reset = move || {
        fs::remove_dir_all(out).and_then(|()| fs::create_dir(out)).unwrap();
        run("sync");
    };
    let check = move |name: &str| {
        let sums = output_of(Command::new("bash").args(["-c", &lake_peer(judge, out, out)]));
        assert_eq!(sums.trim(), expected, "{name} made a wrong copy");
    };
    Race::new(bench, &shape.title(route), reset, check)
}

/// The table as one Parquet file, in a folder of its own.
fn exported(shape: &Shape) -> Scratch {
    let folder = Scratch::default();
    run(&peer("duckdb-parquet", &shape.source, shape.table, &folder));
    folder
}

pub fn partitions(bench: &Bench) {
    let (shape, out) = (seed(bench), Scratch::default());
    let keys = json!({"path": &*out, "fileName": "part", "writeMode": "truncate", "partitionBy": ["dt"]});
    let (writer, file) = (plugin("parquetwriter", keys, json!({})), exported(&shape));

    let mut race = race_into(bench, "PostgreSQL to 100 partitions of Parquet", &shape, &out, "add-up-parquet");
    add_drover(&mut race, job(shape.source.reader(shape.table, json!({})), writer.clone(), json!({})));
    race.script("DuckDB", peer("duckdb-partitions", &shape.source, shape.table, &out)).run();

    let mut race = race_into(bench, "Parquet to 100 partitions of Parquet", &shape, &out, "add-up-parquet");
    add_drover(&mut race, job(plugin("parquetreader", json!({"path": &*file}), json!({})), writer, json!({})));
    race.script("DuckDB", lake_peer("duckdb-partitions", &file, &out)).run();
}

pub fn delta(bench: &Bench) {
    let (shape, out, table) = (seed(bench), Scratch::default(), Scratch::default());
    let file = exported(&shape);
    let reader = |folder: &Path| plugin("parquetreader", json!({"path": folder}), json!({}));
    for (route, task, partition_by) in [
        ("Parquet to Delta", "deltalake-write", json!([])),
        ("Parquet to 100 partitions of Delta", "deltalake-partitions", json!(["dt"])),
    ] {
        let keys = json!({"path": &*out, "writeMode": "append", "partitionBy": partition_by});
        let mut race = race_into(bench, route, &shape, &out, "add-up-delta");
        add_drover(&mut race, job(reader(&file), plugin("deltawriter", keys, json!({})), json!({})));
        race.script("deltalake", lake_peer(task, &file, &out)).run();
    }

    run(&lake_peer("deltalake-write", &file, &table));
    let keys = json!({"path": &*out, "fileName": "part", "writeMode": "truncate"});
    let mut race = race_into(bench, "Delta to Parquet", &shape, &out, "add-up-parquet");
    add_drover(&mut race, job(reader(&table), plugin("parquetwriter", keys, json!({})), json!({})));
    race.script("deltalake and pyarrow", lake_peer("deltalake-read", &table, &out)).run();
}
