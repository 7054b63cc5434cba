//! The coordinator alone: a real etcd, and simulated workers whose splits take no time.

use std::time::Instant;

use drover_integration_tests::{Cluster, simulated};

use crate::Bench;
use crate::race::{cpu_seconds_of, peak_megabytes_of};

const WORKERS: usize = 500;

pub fn grants(bench: &Bench) {
    let cluster = Cluster::start_with(1, &["--lease-ttl", "30s"]);
    let splits = (bench.rows / 30).max(100);
    let id = cluster.submit(&simulated::job_of_splits(&bench.postgres().database(), splits, 1000));
    let workers = simulated::Workers::start(&cluster, WORKERS, 2);
    cluster.wait_until(&id, "the first grant", |job| job["splits"]["done"].as_u64() > Some(0));
    let (started, granted_before) = (Instant::now(), workers.grants());
    let report = cluster.call(&["watch", &id, "--json"]).succeeded().report();
    let rate = (workers.grants() - granted_before) as f64 / started.elapsed().as_secs_f64();
    let (coordinator, etcd) = (cluster.coordinators[0].id(), cluster.etcd.daemon.id());
    println!("\n### Coordinator: {} splits, {WORKERS} simulated workers\n", report["splits"]["done"]);
    println!(
        "| Grants a second | Coordinator's CPU s | Coordinator's peak MB | etcd's CPU s | etcd's size MB |\n|--:|--:|--:|--:|--:|"
    );
    let (cpu, peak, size) =
        (cpu_seconds_of(coordinator), peak_megabytes_of(coordinator), cluster.etcd.size_in_bytes() >> 20);
    println!("| {rate:.0} | {cpu:.1} | {peak:.0} | {:.1} | {size} |", cpu_seconds_of(etcd));
}
