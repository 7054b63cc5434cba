//! Jobs that are large in some way, each beside a healthy one. Those that take minutes are ignored by default.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_integration_tests::browser::http_client;
use drover_integration_tests::drover::plugin;
use drover_integration_tests::process::output_of;
use drover_integration_tests::proxy::{Fault, Proxy};
use drover_integration_tests::servers::postgres::{Database, Postgres};
use drover_integration_tests::{Cluster, Finished, job, simulated, tool, wait_for};
use serde_json::{Value, json};

use super::bystander::beside_a_healthy_job;

fn migrate(cluster: &Cluster, source: &str, target: &Database, flags: &[&str]) -> Finished {
    cluster.call(&[&["migrate", source, &target.url(), "--on-cluster", "--json"], flags].concat())
}

fn run_and_verify(cluster: &Cluster, job: &Value) -> Finished {
    cluster.call(&["submit", cluster.user.save(job), "--verify", "--wait", "--json"])
}

fn text_reader(cluster: &Cluster, name: &str, extra: Value) -> Value {
    plugin("txtfilereader", json!({"path": [cluster.user.home.join(name)], "column": ["*"]}), extra)
}

fn nowhere() -> Value {
    plugin("streamwriter", json!({"print": false}), json!({}))
}

/// Runs each statement that `query` gives in a transaction of its own.
fn run_each(database: &Database, query: &str) {
    output_of(database.psql().args([
        "-c",
        &format!("do $$ declare s text; begin for s in {query} loop execute s; commit; end loop; end $$"),
    ]));
}

fn migrate_a_function_of(bytes: usize, cluster: &Cluster) -> (Database, Finished) {
    let (source, target) = (Database::with("create table t as select 1 id"), Database::with("select 1"));
    run_each(
        &source,
        &format!(
            "select format('create function f() returns text language sql as %L', format('select %L', repeat('x', {bytes})))"
        ),
    );
    let run = migrate(cluster, &source.url(), &target, &[]);
    (target, run)
}

#[test]
fn a_function_larger_than_a_request_to_etcd_is_migrated() {
    beside_a_healthy_job(|cluster| {
        let (target, run) = migrate_a_function_of(1_700_000, cluster);
        run.succeeded();
        assert_eq!(target.sql("select length(f())"), "1700000");
    });
}

#[test]
#[ignore = "takes minutes"]
fn a_task_within_the_limit_runs_and_one_past_it_fails_its_job_before_any_change() {
    beside_a_healthy_job(|cluster| {
        let (target, run) = migrate_a_function_of(60 << 20, cluster);
        run.succeeded();
        assert_eq!(target.sql("select length(f()) >> 20"), "60");
        let (target, run) = migrate_a_function_of(65 << 20, cluster);
        run.failed_with(&["limit is 64 MiB"]);
        assert_eq!(target.sql("select to_regclass('t')"), "");
    });
}

#[test]
fn a_table_is_split_on_texts_of_900_kilobytes() {
    beside_a_healthy_job(|cluster| {
        let database = Database::with(
            "create table source as select lpad(g::text, 2, '0') || repeat('x', 900000) id from generate_series(1, 12) g;
             create table copy (id text); analyze",
        );
        let reader = database.reader("source", json!({"splitPk": "id", "splitFactor": 2}));
        let run = run_and_verify(cluster, &job(reader, database.writer("copy", json!({})), json!({}))).succeeded();
        assert_eq!(database.checksum("copy"), database.checksum("source"));
        let splits = cluster.call(&["status", run.report()["jobId"].as_str().unwrap(), "--splits"]).succeeded();
        assert!(splits.stdout.len() < 20_000);
    });
}

#[test]
fn a_definition_of_megabytes_with_a_hundred_thousand_stages_is_stored() {
    beside_a_healthy_job(|cluster| {
        let database = Database::with("create table source as select 1 id; create table copy (id int)");
        let writer = database.writer("copy", json!({"preSql": vec!["${s}"; 100_000]}));
        let job = job(database.reader("source", json!({})), writer, json!({}));
        fs::write(cluster.user.home.join("long.json"), job.to_string()).unwrap();
        let id = cluster.call(&["submit", "long.json", "-p", "s=select 1+1"]).succeeded().stdout;
        cluster.wait_until(id.trim(), "preSql", |job| job["stage"] == "preSql");
        assert_eq!(cluster.call(&["cancel", id.trim(), "--json"]).succeeded().report()["state"], "JOB_STATE_CANCELLED");
    });
}

#[test]
#[ignore = "takes minutes"]
fn ten_thousand_files_are_copied_and_verified() {
    beside_a_healthy_job(|cluster| {
        let folder = format!("in/{}", "a-long-name".repeat(20));
        fs::create_dir_all(cluster.user.home.join(&folder)).unwrap();
        (0..10_000)
            .for_each(|n| fs::write(cluster.user.home.join(format!("{folder}/{n}.csv")), format!("{n},a\n")).unwrap());
        let target = Database::with("create table t (id int primary key, name text)");
        let job = job(text_reader(cluster, &folder, json!({})), target.writer("t", json!({})), json!({}));
        run_and_verify(cluster, &job).succeeded();
        assert_eq!(target.sql("select count(*) from t"), "10000");
    });
}

fn migrate_and_verify_tables(server: &Postgres, tables: usize, columns: usize) {
    beside_a_healthy_job(|cluster| {
        let (source, target) = (server.database(), server.database());
        let columns: String =
            (1..columns).map(|n| format!(", a_column_with_a_long_name_{n} int default {n}")).collect();
        let create = format!("create table t_%1$s (id int primary key{columns}); insert into t_%1$s values (%1$s)");
        run_each(&source, &format!("select format('{create}', g) from generate_series(1, {tables}) g"));
        migrate(cluster, &source.url(), &target, &["--verify"]).succeeded();
        assert_eq!(target.sql("select count(*) from pg_tables where schemaname = 'public'"), tables.to_string());
        assert_eq!(target.checksum(&format!("t_{tables}")), source.checksum(&format!("t_{tables}")));
    });
}

#[test]
fn thirty_tables_of_800_columns_are_migrated_and_verified() {
    migrate_and_verify_tables(Postgres::shared(), 30, 800);
}

#[test]
#[ignore = "takes minutes"]
fn ten_thousand_tables_are_migrated_and_verified() {
    migrate_and_verify_tables(&Postgres::start(&["fsync=off", "max_locks_per_transaction=2048"]), 10_000, 2);
}

#[test]
#[ignore = "takes minutes"]
fn the_receipts_of_a_hundred_thousand_splits_reach_the_step_that_wants_them() {
    let cluster = Cluster::start_with(1, &["--lease-ttl", "60s"]);
    let database = Database::with("select 1");
    let job = simulated::job_of_splits(&database, 100_000, 200);
    database.sql("alter table target set unlogged");
    let (id, workers) = (cluster.submit(&job), simulated::Workers::start(&cluster, 4, 50));
    (1..10).for_each(|tenth| wait_for("more splits", || (workers.grants() > tenth * 10_000).then_some(())));
    assert_eq!(cluster.finish(&id).succeeded().report()["splits"]["total"], workers.most_receipts());
}

#[test]
fn a_line_of_a_million_commas_is_refused_packed_or_not() {
    beside_a_healthy_job(|cluster| {
        fs::write(cluster.user.home.join("line.csv"), ",".repeat(1 << 20)).unwrap();
        fs::write(cluster.user.home.join("first.csv"), ",".repeat(48 << 20)).unwrap();
        // Past what the check reads, so that a worker meets it.
        fs::write(cluster.user.home.join("later.csv"), "a,b\n".repeat(300_000) + &",".repeat(48 << 20)).unwrap();
        output_of(Command::new(tool("gzip")).args(["-1", "first.csv", "later.csv"]).current_dir(&*cluster.user.home));
        for name in ["line.csv", "first.csv.gz", "later.csv.gz"] {
            cluster.run(&job(text_reader(cluster, name, json!({})), nowhere(), json!({}))).failed_with(&[name]);
        }
    });
}

#[test]
fn splits_of_one_byte_are_refused() {
    beside_a_healthy_job(|cluster| {
        fs::write(cluster.user.home.join("in.csv"), "a,b\n".repeat(2 << 20)).unwrap();
        let reader = text_reader(cluster, "in.csv", json!({"splitSize": 1}));
        cluster.run(&job(reader, nowhere(), json!({}))).failed_with(&["splitSize"]);
    });
}

#[test]
fn a_migration_whose_source_stalls_while_its_schema_is_read_ends() {
    beside_a_healthy_job(|cluster| {
        let (source, target) = (Database::with("create table t as select 1 id"), Database::with("select 1"));
        let proxy = Proxy::faulty(source.port, Fault::Stall, 50_000, 1);
        let url = format!("{}?sslmode=disable&socketTimeout=3", Database { port: proxy.port, ..source }.url());
        migrate(cluster, &url, &target, &[]).succeeded();
        assert_eq!((proxy.faults_left(), target.sql("select * from t").as_str()), (0, "1"));
    });
}

#[test]
#[ignore = "takes minutes"]
fn a_million_differing_rows_are_verified_in_little_memory() {
    beside_a_healthy_job(|cluster| {
        let database = Database::with(
            "create table source (id int primary key, note text); create table copy (like source including all);
             insert into source select g, md5(g::text) from generate_series(1, 1000000) g;
             insert into copy select id, upper(note) || '!' from source; analyze",
        );
        let job =
            job(database.reader("source", json!({})), database.writer("copy", json!({})), json!({"verify": "only"}));
        cluster.run(&job).failed_with(&["differs from the source"]);
        assert!(cluster.workers[0].peak_memory() < 250 << 20, "{} MiB", cluster.workers[0].peak_memory() >> 20);
    });
}

#[test]
#[ignore = "takes minutes"]
fn a_value_of_300_megabytes_goes_into_parquet() {
    beside_a_healthy_job(|cluster| {
        let database = Database::with("create table source as select repeat('x', 300000000) note");
        let folder = json!({"path": cluster.user.home.join("out"), "fileName": "t", "writeMode": "truncate"});
        let job = job(database.reader("source", json!({})), plugin("parquetwriter", folder, json!({})), json!({}));
        assert_eq!(cluster.run(&job).succeeded().count("rowsWritten"), 1);
    });
}

#[test]
#[ignore = "takes minutes"]
fn a_hundred_thousand_past_runs_are_listed_and_searched_quickly() {
    let mut cluster = Cluster::start_with(1, &["--lease-ttl", "60s"]);
    cluster.add_worker(1, None);
    let database = Database::with("create table s as select 1 id; create table t (like s)");
    cluster.run(&job(database.reader("s", json!({})), database.writer("t", json!({})), json!({}))).succeeded();
    cluster.stop_coordinator(0);
    let stored = cluster.etcd.etcdctl(&["get", "--prefix", "--print-value-only", "/drover/history/runs/"]);
    let (mut run, now): (Value, _) = (serde_json::from_str(&stored).unwrap(), jiff::Timestamp::now());
    let mut put = |age: u64| {
        let (id, record) = (format!("past-{age}"), &mut run["record"]);
        (record["id"], record["name"]) = (json!(id), json!(format!("Load {age} of many")));
        record["place"] = json!([now - Duration::from_secs(60 * age), age]);
        record["tables"] = json!(format!("shop/public/table_{age}_copy\n"));
        let [key, value] =
            [format!("/drover/history/runs/{id}/"), run.to_string()].map(|text| BASE64_STANDARD.encode(text));
        json!({"requestPut": {"key": key, "value": value}})
    };
    let (client, url) = (http_client(), format!("{}/v3/kv/txn", cluster.etcd.url));
    for first in (1..=100_000).step_by(125) {
        let puts: Vec<Value> = (first..first + 125).map(&mut put).collect();
        client.post(&url).body(json!({"success": puts}).to_string()).send().unwrap().error_for_status().unwrap();
    }
    let started = Instant::now();
    cluster.start_coordinator(0, None);
    eprintln!("the takeover took {:?}, and {} MiB", started.elapsed(), cluster.coordinators[0].peak_memory() >> 20);

    let searches: [(&[&str], usize); 4] = [
        (&["--limit", "50"], 50),
        (&["--name", "load 100000 "], 1),
        (&["--table", "public.table_99999_"], 1),
        (&["--state", "failed"], 0),
    ];
    for (search, count) in searches {
        let started = Instant::now();
        let found = cluster.call(&[&["jobs", "--json"], search].concat()).succeeded().stdout.lines().count();
        eprintln!("{search:?} took {:?}", started.elapsed());
        assert!(found == count && started.elapsed() < Duration::from_secs(5), "{search:?} found {found}");
    }
}
