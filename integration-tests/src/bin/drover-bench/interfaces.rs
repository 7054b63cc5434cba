//! Each feature of a sync file through `drover run`, `drover copy` and a cluster, on a small table and a large one.

use std::process::Command;

use drover_integration_tests::process::{Scratch, output_of};
use drover_integration_tests::servers::postgres::{Database, PASSWORD};
use drover_integration_tests::{Cluster, Drover};

use crate::Bench;
use crate::race::{measure, median};

const SMALL_ROWS: u64 = 1000;
const MASK_KEY: &str = "the secret of the benchmark";
const TABLE: &str = "create table events (tenant smallint, id bigint, kind text, email text, payload jsonb, \
    amount numeric(12, 2), tags int[], at timestamptz not null, primary key (tenant, id)); create index on events (at)";
/// What a mask leaves as it is.
const UNMASKED: &str = "(select tenant, id, kind, payload, amount, tags, at from events)";

#[derive(Clone, Copy, PartialEq)]
enum Target {
    /// It lacks the table.
    Empty,
    /// The same job has run before, and the source has changed by 1% since.
    Stale,
    Folder(&'static str),
}

#[rustfmt::skip]
const FEATURES: &[(&str, &str, Target)] = &[
    ("A new table", "", Target::Empty),
    ("With `--verify`", "--verify", Target::Empty),
    ("With a mask", "--mask email=hash", Target::Empty),
    ("With an error limit", "--error-limit 10", Target::Empty),
    ("`upsert`", "--mode upsert", Target::Stale),
    ("`overwrite`", "--mode overwrite", Target::Stale),
    ("`mirror`", "--mode mirror", Target::Stale),
    ("`incremental`", "--mode incremental --column at", Target::Stale),
    ("To CSV", "--format csv", Target::Folder("csv")),
    ("To JSON Lines", "--format jsonl", Target::Folder("jsonl")),
    ("To Parquet", "--format parquet", Target::Folder("parquet")),
    ("To Delta, in partitions", "--format delta --partition-by kind", Target::Folder("delta")),
];

#[derive(Clone, Copy)]
enum Interface<'a> {
    Run,
    Copy,
    Cluster(&'a Cluster),
}

pub fn features(bench: &Bench) {
    let mut cluster = Cluster::start_in(&[("DROVER_MASK_KEY", MASK_KEY)], 1, &[]);
    cluster.add_worker_with(4, None, std::env::temp_dir());
    for rows in [SMALL_ROWS, bench.rows / 6] {
        let source = seed(bench, rows);
        println!("\n### Seconds for {rows} events\n\n| Feature | `run` | `copy` | Cluster |\n|---|--:|--:|--:|");
        for &(name, flags, target) in FEATURES {
            let seconds = [Interface::Run, Interface::Copy, Interface::Cluster(&cluster)].map(|interface| {
                let runs = (0..bench.runs).map(|_| time(bench, &source, flags, target, interface));
                format!("{:.2}", median(runs))
            });
            println!("| {name} | {} |", seconds.join(" | "));
        }
    }
}

/// The key's first column has few values, and the rows do not lie in its order.
fn seed(bench: &Bench, rows: u64) -> Database {
    let source = bench.postgres().database();
    source.sql(&format!(
        "{TABLE}; insert into events select g % 7, g, (array['view', 'click', 'buy'])[1 + g % 3], \
           'user' || g % 50021 || '@example.com', jsonb_build_object('page', left(md5(g::text), 12), 'n', g % 97), \
           case when g % 3 = 2 then g % 99991 / 100.0 end, array[g % 5, g % 11], \
           timestamptz '2024-01-01 00:00+00' + g * interval '1 second' from generate_series(1, {rows}) g"
    ));
    source.sql("vacuum (freeze, analyze) events");
    source
}

fn time(bench: &Bench, source: &Database, flags: &str, target: Target, interface: Interface) -> f64 {
    let (drover, database, folder) = (Drover::default(), bench.postgres().database(), Scratch::default());
    let path = format!("{}/events/", folder.display());
    let to = if let Target::Folder(_) = target { path.clone() } else { database.url() };
    let mut command = command(&drover, &source.url(), &to, flags, interface);
    command.env("DROVER_MASK_KEY", MASK_KEY);
    if target == Target::Stale {
        output_of(&mut command);
        source.sql("update events set at = (select max(at) from events) + id * interval '1 ms' where id % 100 = 7");
        source.sql("vacuum analyze events");
    }
    database.sql("checkpoint");
    let seconds = measure(&command).wall_seconds;
    if let Target::Folder(format) = target {
        database.sql(TABLE);
        drover.call(&["copy", &path, &database.url(), "--to", "events", "--format", format]).succeeded();
    }
    assert_eq!(database.checksum(UNMASKED), source.checksum(UNMASKED), "{flags} made a wrong copy");
    database.sql("drop table events");
    seconds
}

fn command(drover: &Drover, from: &str, to: &str, flags: &str, interface: Interface) -> Command {
    let copy: Vec<&str> = ["copy", from, to, "--table", "events"].into_iter().chain(flags.split_whitespace()).collect();
    let sync_file = || {
        let printed = output_of(drover.command(&copy).arg("--print-job").env("DROVER_MASK_KEY", MASK_KEY));
        // It is printed without passwords.
        let job = printed.replace("  username:", &format!("  password: {PASSWORD}\n  username:"));
        let path = drover.home.join("sync.yaml");
        std::fs::write(&path, job).unwrap();
        path.display().to_string()
    };
    match interface {
        Interface::Run => drover.command(&["run", &sync_file()]),
        Interface::Copy => drover.command(&copy),
        Interface::Cluster(cluster) => cluster.command(&["submit", &sync_file(), "--wait"]),
    }
}
