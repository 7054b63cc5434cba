//! What more workers gain, how closely rate limits hold, and what telemetry costs.

use std::time::Instant;

use drover_integration_tests::servers::otlp::Receiver;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Cluster, job, wait_for};
use serde_json::{Value, json};

use crate::race::measure;
use crate::shapes::Shape;
use crate::{Bench, postgres};

const SLOTS: u32 = 2;
const MOST_WORKERS: u32 = 8;

/// The source pauses at each row, so a connection's speed is fixed and no core is the limit.
fn slow_job(database: &Database, pause_seconds: f64) -> Value {
    let column = ["id", &format!("pg_sleep({pause_seconds})::text")];
    let reader = database.reader("source", json!({"column": column, "splitPk": "id", "splitFactor": 5}));
    job(reader, database.writer("target", json!({})), json!({"speed": {"channel": SLOTS * MOST_WORKERS}}))
}

pub fn scaling_out(bench: &Bench) {
    let (database, rows) = (bench.postgres().database(), (bench.rows / 250).max(400));
    database.sql(&format!(
        "create table source (id int primary key); insert into source select generate_series(1, {rows});
         create table target (id int, pause text); analyze"
    ));
    let mut cluster = Cluster::start_with(1, &[]);
    println!("\n### Scaling out: {rows} rows of 10 ms each, {SLOTS} slots a worker\n");
    println!("| Workers | Wall s | Speed-up | Share of linear |\n|--:|--:|--:|--:|");
    let mut alone = None;
    for workers in [1, 2, 4, MOST_WORKERS] {
        while cluster.workers.len() < workers as usize {
            cluster.add_worker(SLOTS, None);
        }
        let wall = measure(&cluster.command(&["submit", cluster.user.save(&slow_job(&database, 0.01)), "--wait"]))
            .wall_seconds;
        assert_eq!(database.checksum("(select id from target)"), database.checksum("source"));
        database.sql("truncate target");
        let speed_up = *alone.get_or_insert(wall) / wall;
        println!("| {workers} | {wall:.2} | {speed_up:.2} | {:.0}% |", 100.0 * speed_up / f64::from(workers));
    }
    println!("\nA worker added in mid-job runs a split {:.2} s after its process starts.", joining_seconds(&database));
}

fn joining_seconds(database: &Database) -> f64 {
    let mut cluster = Cluster::start_with(1, &[]);
    cluster.add_worker(SLOTS, None);
    let id = cluster.submit(&slow_job(database, 60.0));
    let readers = || database.sql("select count(*) from pg_stat_activity where wait_event = 'PgSleep'").parse::<u32>();
    wait_for("the first worker's splits", || (readers() == Ok(SLOTS)).then_some(()));
    let started = Instant::now();
    cluster.add_worker(SLOTS, None);
    wait_for("a split on the second", || (readers().unwrap() > SLOTS).then_some(()));
    let seconds = started.elapsed().as_secs_f64();
    cluster.call(&["cancel", &id]).succeeded();
    seconds
}

/// Each limit should make the job last five seconds.
pub fn rate_limits(bench: &Bench) {
    let shape = Shape::seed(bench, "pref_test");
    let (target, rows) = (shape.empty_target(bench.postgres()), bench.rows / 10);
    let mut cluster = Cluster::start_with(1, &[]);
    (0..2).for_each(|_| _ = cluster.add_worker(1, None));
    let reader = shape.source.reader(shape.table, json!({"where": format!("id <= {rows}"), "splitPk": "id"}));
    let copy = |speed: Value| job(reader.clone(), target.writer(shape.table, json!({})), json!({"speed": speed}));
    let bytes = cluster.run(&copy(json!({"channel": 2}))).succeeded().count("bytes");
    let mut per_channel = copy(json!({"channel": 2}));
    per_channel["core"] = json!({"transport": {"channel": {"speed": {"record": rows / 10}}}});
    println!("\n### Rate limits: {rows} rows, two workers\n\n| Limit | Rate, as a share of the limit |\n|---|--:|");
    for (name, job) in [
        ("speed.record", copy(json!({"channel": 2, "record": rows / 5}))),
        ("speed.byte", copy(json!({"channel": 2, "byte": bytes / 5}))),
        ("Rows for each channel", per_channel),
    ] {
        let wall = measure(&cluster.command(&["submit", cluster.user.save(&job), "--wait"])).wall_seconds;
        println!("| {name} | {:.0}% |", 100.0 * 5.0 / wall);
    }
}

/// The counters behind the metrics are always on, so both sides pay for them.
pub fn telemetry(bench: &Bench) {
    let (shape, receiver) = (Shape::seed(bench, "pref_test"), Receiver::start());
    let target = shape.empty_target(bench.postgres());
    let copy = job(shape.source.reader(shape.table, json!({})), target.writer(shape.table, json!({})), json!({}));
    let run = || bench.drover.command(&["run", bench.drover.save(&copy)]);
    let on = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.http_url.as_str()),
        ("DROVER_LOG", "info"),
        ("DROVER_LOG_FORMAT", "json"),
    ];
    let mut race = postgres::race_into(bench, &shape.title("The cost of telemetry"), &shape, &target);
    race.add("drover run", || measure(&run()))
        .add("drover run, with traces and JSON logs", || measure(run().envs(on)))
        .run();
    assert!(!bench.tools.is_empty() || receiver.spans().iter().any(|span| span["name"] == "split"));
}
