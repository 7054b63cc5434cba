//! A cluster, and the faults that strike it and its databases.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use drover_integration_tests::process::Signal;
use drover_integration_tests::{Cluster, wait_for};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

const LEASE: Duration = Duration::from_secs(2);
const WORKERS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillWorker,
    KillWorkerAt(&'static str),
    FreezeWorker,
    DrainWorker,
    KillLeader,
    FreezeLeader,
    RestartEtcd,
    CutSourceReaders,
    CrashSource,
    CrashTarget,
}

/// Those that any job can meet.
pub const COMMON: [Fault; 8] = [
    Fault::KillWorker,
    Fault::FreezeWorker,
    Fault::DrainWorker,
    Fault::KillLeader,
    Fault::FreezeLeader,
    Fault::RestartEtcd,
    Fault::CutSourceReaders,
    Fault::CrashTarget,
];

pub struct Soak {
    pub rng: SmallRng,
    pub cluster: Cluster,
    pub job: String,
    pub struck: BTreeMap<Fault, u32>,
}

impl Soak {
    pub fn start(seed: u64) -> Self {
        let mut cluster = Cluster::start_with(2, &["--lease-ttl", &format!("{}s", LEASE.as_secs())]);
        (0..WORKERS).for_each(|_| _ = cluster.add_worker(1, None));
        Self { rng: SmallRng::seed_from_u64(seed), cluster, job: String::new(), struck: BTreeMap::new() }
    }

    pub fn count(&self) -> u32 {
        self.struck.values().sum()
    }

    /// Strikes until the job ends, or there have been `total` faults in all. `strike_database` deals the faults of the
    /// source and the target, and says whether one has struck.
    pub fn harass(&mut self, total: u32, faults: &[Fault], mut strike_database: impl FnMut(Fault) -> bool) {
        // A database is not reachable during a crash, which at the very start is taken for a mistake in the job.
        self.cluster.wait_until(&self.job, "the check", |job| !["", "check"].contains(&job["stage"].as_str().unwrap()));
        while self.count() < total && !self.has_ended() {
            let fault = *faults.choose(&mut self.rng).unwrap();
            if self.strike(fault, &mut strike_database) {
                *self.struck.entry(fault).or_default() += 1;
            }
            sleep(Duration::from_millis(self.rng.random_range(200..1500)));
        }
    }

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
    fn strike(&mut self, fault: Fault, strike_database: &mut impl FnMut(Fault) -> bool) -> bool {
        let worker = self.rng.random_range(0..WORKERS);
        let mut has_struck = true;
        match fault {
            Fault::KillWorker => drop(self.cluster.workers.remove(worker)),
            Fault::KillWorkerAt(failpoint) => {
                let doomed = self.cluster.add_worker(2, Some(&format!("{failpoint}=kill")));
                // A follower stays with its worker for as long as that lives.
                if failpoint.starts_with("batch") {
                    self.cluster.workers.drain(..doomed);
                }
                let doomed = self.cluster.workers.len() - 1;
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
            Fault::CutSourceReaders | Fault::CrashSource | Fault::CrashTarget => has_struck = strike_database(fault),
        }
        while self.cluster.workers.len() < WORKERS {
            self.cluster.add_worker(1, None);
        }
        has_struck
    }
}
