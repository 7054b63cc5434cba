//! Between PostgreSQL and CSV or Parquet, against `psql`, DuckDB and ConnectorX.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use drover_integration_tests::drover::{plugin, repository};
use drover_integration_tests::process::{Scratch, output_of, tools_folder};
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{job, tool};
use serde_json::{Value, json};

use crate::Bench;
use crate::postgres::race_into;
use crate::race::{Race, in_parallel};
use crate::shapes::{self, Shape};

pub fn csv(bench: &Bench) {
    shapes::seeded(bench, &["pref_test"]).for_each(|shape| csv_both_ways(bench, shape));
}

pub fn parquet(bench: &Bench) {
    shapes::portable(bench).for_each(|shape| parquet_both_ways(bench, shape));
}

fn csv_both_ways(bench: &Bench, shape: Shape) {
    let folder = Scratch::default();
    let (table, target) = (shape.table, shape.empty_target(bench.postgres()));
    let copy = |database: &Database, what: &str| {
        format!("{} -Xq {} -c \"\\copy {what} csv\"", tool("psql").display(), database.url())
    };
    let files = ["0", "1"].map(|name| folder.join(name).display().to_string());
    let exports = in_parallel(
        shape
            .halves()
            .iter()
            .zip(&files)
            .map(|(half, file)| copy(&shape.source, &format!("(select * from {table} where {half}) to '{file}'"))),
    );
    let load = |file: &Path| copy(&target, &format!("{table} from '{}'", file.display()));

    let keys = json!({"fileFormat": "csv", "nullFormat": ""});
    let export =
        job(shape.source.reader(table, json!({"splitPk": "id"})), writer("txtfilewriter", &folder, keys), json!({}));
    race_out(
        bench,
        "PostgreSQL to CSV",
        &shape,
        &target,
        &folder,
        || files_in(&folder).iter().for_each(|file| run(&load(file))),
        |race| {
            add_drover(race, export);
            // Drover's files are on the disk when it ends. The peers' are only in the page cache.
            race.script("two psql exports", exports.clone())
                .script("two psql exports, then sync", format!("{exports}\nsync {}", files.join(" ")))
                .script("DuckDB", peer("duckdb-csv", &shape.source, table, &folder));
        },
    );

    // Drover gets the harder task: one file, which it must cut by itself.
    let whole = Scratch::default();
    empty(&folder);
    run(&format!("{exports}\ncat {} > {}/all", files.join(" "), whole.display()));
    let keys = json!({"path": &*whole, "column": ["*"], "nullFormat": ""});
    let import = job(plugin("txtfilereader", keys, json!({})), target.writer(table, json!({})), json!({}));
    race_into(bench, &shape.title("CSV to PostgreSQL"), &shape, &target)
        .drover_run("drover run", import.clone())
        .drover_cluster("drover cluster", import)
        .script("two psql \\copy", in_parallel(files.iter().map(|file| load(file.as_ref()))))
        .run();
}

fn parquet_both_ways(bench: &Bench, shape: Shape) {
    let folder = Scratch::default();
    let (table, target) = (shape.table, shape.empty_target(bench.postgres()));

    let export = job(shape.source.reader(table, json!({})), writer("parquetwriter", &folder, json!({})), json!({}));
    let (by_duckdb, load) =
        (peer("duckdb-parquet", &shape.source, table, &folder), peer("duckdb-load", &target, table, &folder));
    race_out(
        bench,
        "PostgreSQL to Parquet",
        &shape,
        &target,
        &folder,
        || run(&load),
        |race| {
            add_drover(race, export);
            race.script("DuckDB", by_duckdb.clone());
            race.script("ConnectorX and pyarrow", peer("connectorx", &shape.source, table, &folder));
        },
    );

    empty(&folder);
    run(&by_duckdb);
    let import =
        job(plugin("parquetreader", json!({"path": &*folder}), json!({})), target.writer(table, json!({})), json!({}));
    race_into(bench, &shape.title("Parquet to PostgreSQL"), &shape, &target)
        .drover_run("drover run", import.clone())
        .drover_cluster("drover cluster", import)
        .script("DuckDB", load.clone())
        .run();
}

/// A race into `folder`. After each run a peer loads the files into `target`, which must then equal the source.
fn race_out(
    bench: &Bench,
    route: &str,
    shape: &Shape,
    target: &Database,
    folder: &Path,
    load: impl Fn(),
    add_tools: impl FnOnce(&mut Race),
) {
    let (expected, sizes) = (shape.source.checksum(shape.table), RefCell::new(BTreeMap::new()));
    let check = |name: &str| {
        let bytes: u64 = files_in(folder).iter().map(|file| file.metadata().unwrap().len()).sum();
        sizes.borrow_mut().insert(name.to_owned(), bytes);
        load();
        assert_eq!(target.checksum(shape.table), expected, "{name} made a wrong copy");
        target.sql(&format!("truncate {}", shape.table));
    };
    let reset = || {
        empty(folder);
        target.sql("checkpoint");
        run("sync");
    };
    let mut race = Race::new(bench, &shape.title(route), reset, check);
    add_tools(&mut race);
    race.run();
    let sizes: Vec<String> =
        sizes.borrow().iter().map(|(name, bytes)| format!("{name} {:.1}", *bytes as f64 / 1e6)).collect();
    println!("\nSize of the files in MB: {}.", sizes.join(", "));
}

fn writer(name: &str, folder: &Path, extra: Value) -> Value {
    plugin(name, json!({"path": folder, "fileName": "part", "writeMode": "truncate"}), extra)
}

/// The last is only as durable as the peers' files.
pub fn add_drover(race: &mut Race, mut job: Value) {
    race.drover_run("drover run", job.clone()).drover_cluster("drover cluster", job.clone());
    job["job"]["content"][0]["writer"]["parameter"]["sync"] = false.into();
    race.drover_run("drover run, sync off", job);
}

pub fn peer(task: &str, database: &Database, table: &str, folder: &Path) -> String {
    let (python, script) =
        (tools_folder().join("file-peers/bin/python"), repository().join("integration-tests/python/file_peers.py"));
    format!("{} {} {task} {} {table} {}", python.display(), script.display(), database.url(), folder.display())
}

pub fn run(script: &str) {
    output_of(Command::new("bash").args(["-euo", "pipefail", "-c", script]));
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn empty(folder: &Path) {
    files_in(folder).iter().for_each(|file| fs::remove_file(file).unwrap());
}
