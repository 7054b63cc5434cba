//! Copies a changing table again and again through a cluster, while faults strike at random.
#![allow(clippy::unwrap_used, reason = "a soak fails by panicking")]

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::Parser;
use drover_integration_tests::live_table::{LiveTable, ROWS};
use drover_integration_tests::process::Signal;
use drover_integration_tests::servers::postgres::Postgres;
use drover_integration_tests::{Cluster, wait_for};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value_t = 200)]
    faults: u32,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

const LEASE: Duration = Duration::from_secs(2);
const WORKERS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillWorker,
    KillWorkerAt(&'static str),
    FreezeWorker,
    DrainWorker,
    KillLeader,
    FreezeLeader,
    RestartEtcd,
    CutSourceReaders,
    CrashTarget,
}

const FAULTS: &[Fault] = &[
    Fault::KillWorker,
    Fault::KillWorkerAt("before-grant"),
    Fault::KillWorkerAt("after-grant"),
    Fault::KillWorkerAt("after-commit"),
    Fault::FreezeWorker,
    Fault::DrainWorker,
    Fault::KillLeader,
    Fault::FreezeLeader,
    Fault::RestartEtcd,
    Fault::CutSourceReaders,
    Fault::CrashTarget,
];

struct Soak {
    rng: SmallRng,
    cluster: Cluster,
    table: LiveTable,
    target: Postgres,
    job: String,
}

impl Soak {
    fn has_ended(&self) -> bool {
        let status = self.cluster.call(&["status", &self.job, "--json"]);
        status.code == Some(0) && !status.report()["endedAt"].is_null()
    }

    fn leader(&self) -> usize {
        wait_for("a leader", || {
            let line = self.cluster.etcd.etcdctl(&[
                "get",
                "--prefix",
                "/drover/leader/",
                "--sort-by",
                "CREATE",
                "--limit",
                "1",
            ]);
            self.cluster.addresses.iter().position(|address| line.contains(address))
        })
    }

    /// False if the job ended before the fault could strike.
    fn strike(&mut self, fault: Fault) -> bool {
        let worker = self.rng.random_range(0..WORKERS);
        let mut has_struck = true;
        match fault {
            Fault::KillWorker => drop(self.cluster.workers.remove(worker)),
            Fault::KillWorkerAt(failpoint) => {
                let doomed = self.cluster.add_worker(2, Some(&format!("{failpoint}=kill")));
                has_struck = wait_for("the failpoint", || {
                    let has_died = self.cluster.workers[doomed].exit_status().is_some();
                    (has_died || self.has_ended()).then_some(has_died)
                });
                self.cluster.workers.remove(doomed);
            }
            Fault::DrainWorker => {
                let mut leaving = self.cluster.workers.remove(worker);
                leaving.signal(Signal::TERM);
                leaving.wait_for_exit();
            }
            Fault::FreezeWorker | Fault::FreezeLeader => {
                let frozen = if fault == Fault::FreezeWorker {
                    &self.cluster.workers[worker]
                } else {
                    &self.cluster.coordinators[self.leader()]
                };
                frozen.signal(Signal::STOP);
                sleep(LEASE.mul_f64(self.rng.random_range(1.3..2.0)));
                frozen.signal(Signal::CONT);
            }
            Fault::KillLeader => self.cluster.start_coordinator(self.leader(), None),
            Fault::RestartEtcd => self.cluster.etcd.restart(),
            Fault::CutSourceReaders => {
                let readers = "from pg_stat_activity where query ilike '%copy (%' and pid <> pg_backend_pid()";
                has_struck =
                    self.table.source.sql(&format!("select count(pg_terminate_backend(pid)) {readers}")) != "0";
            }
            Fault::CrashTarget => self.target.crash(),
        }
        if self.cluster.workers.len() < WORKERS {
            self.cluster.add_worker(1, None);
        }
        has_struck
    }
}

fn main() {
    let Arguments { faults, seed } = Arguments::parse();
    let target = Postgres::start(&[]);
    let mut soak = Soak {
        rng: SmallRng::seed_from_u64(seed),
        cluster: Cluster::start_with(2, &["--lease-ttl", &format!("{}s", LEASE.as_secs())]),
        table: LiveTable::between(Postgres::shared(), &target),
        target,
        job: String::new(),
    };
    (0..WORKERS).for_each(|_| _ = soak.cluster.add_worker(1, None));
    let mut job = soak.table.job(6);
    job["job"]["setting"]["speed"]["channel"] = 4.into();
    job["job"]["content"][0]["reader"]["parameter"]["splitFactor"] = 10.into();

    let (started, mut struck, mut jobs, mut retries) = (Instant::now(), BTreeMap::<Fault, u32>::new(), 0, 0);
    while struck.values().sum::<u32>() < faults {
        soak.job = soak.cluster.submit(&job);
        // The target is not reachable during a crash, which at the very start is taken for a mistake in the job.
        soak.cluster.wait_until(&soak.job, "the check", |job| !["", "check"].contains(&job["stage"].as_str().unwrap()));
        while struck.values().sum::<u32>() < faults && !soak.has_ended() {
            let fault = *FAULTS.choose(&mut soak.rng).unwrap();
            if soak.strike(fault) {
                *struck.entry(fault).or_default() += 1;
            }
            sleep(Duration::from_millis(soak.rng.random_range(200..1500)));
        }
        let run = soak.cluster.finish(&soak.job).succeeded();
        assert_eq!(run.count("rowsWritten"), ROWS);
        soak.table.assert_copied_once();
        soak.table.empty_target();
        jobs += 1;
        retries += run.report()["splits"]["retries"].as_u64().unwrap();
        eprintln!("job {jobs} is exact; {} faults so far", struck.values().sum::<u32>());
    }
    println!(
        "{faults} faults in {jobs} jobs, {retries} splits tried again, {:.0?}: every copy was exact",
        started.elapsed()
    );
    struck.iter().for_each(|(fault, count)| println!("{count:4} {fault:?}"));
}
