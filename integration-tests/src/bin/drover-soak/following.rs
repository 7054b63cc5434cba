//! Follows a database that is being written, and cuts over after every few faults.

use drover_integration_tests::row_log::{self, FOLLOWER};
use drover_integration_tests::servers::mysql::{Flavor, Mysql};
use drover_integration_tests::servers::postgres::Postgres;
use drover_integration_tests::{Daemon, wait_for};
use rand::RngExt;

use crate::faults::{COMMON, Fault, Soak};
use crate::writer::{SETUP, TABLES, Writer};

const FAULTS_PER_CUTOVER: u32 = 20;
const FAILPOINTS: [&str; 3] = ["batch-before-grant", "batch-after-grant", "batch-after-commit"];

pub fn run(soak: &mut Soak, total: u32) -> String {
    let mut postgres = [(); 2].map(|()| Postgres::start(&["wal_level=logical"]));
    let mut mariadb = [1, 2].map(|id| row_log::start(Flavor::MariaDb, id, &["sync-binlog=1"]));
    let (mut cutovers, mut changes) = (0, 0);
    while soak.count() < total {
        let until = total.min(soak.count() + FAULTS_PER_CUTOVER.min(total.div_ceil(2)));
        changes += if cutovers % 2 == 0 {
            of_postgres(soak, until, &mut postgres)
        } else {
            of_mariadb(soak, until, &mut mariadb)
        };
        cutovers += 1;
        eprintln!("cutover {cutovers} is exact; {} faults so far", soak.count());
    }
    format!("every cutover of {cutovers} was exact, after {changes} changes")
}

fn of_postgres(soak: &mut Soak, until: u32, servers: &mut [Postgres; 2]) -> u64 {
    let [source, target] = servers.each_ref().map(|server| server.database().as_superuser());
    source.sql(&format!("{SETUP} alter table bare replica identity full"));
    let database = source.clone();
    let writer = Writer::start(soak.rng.random(), move |sql| {
        let mut client = database.psql();
        client.args(["-c", sql]);
        client
    });
    let changes = follow(soak, until, [&source.url(), &target.url()], writer, |fault| {
        if fault == Fault::CutSourceReaders {
            return source.sql("select count(pg_terminate_backend(active_pid)) from pg_replication_slots") != "0";
        }
        servers[usize::from(fault == Fault::CrashTarget)].crash();
        true
    });
    assert_eq!(TABLES.map(|table| source.checksum(table)), TABLES.map(|table| target.checksum(table)));
    assert_eq!(source.sql("select count(*) from pg_replication_slots"), "0");
    changes
}

fn of_mariadb(soak: &mut Soak, until: u32, servers: &mut [Mysql; 2]) -> u64 {
    let (source, target) = (servers[0].database().as_user(FOLLOWER), servers[1].database());
    source.sql(SETUP);
    let database = source.clone();
    let writer = Writer::start(soak.rng.random(), move |sql| {
        let mut client = database.client();
        client.args(["-e", sql]);
        client
    });
    let changes = follow(soak, until, [&row_log::url(&source), &row_log::url(&target)], writer, |fault| {
        if fault == Fault::CutSourceReaders {
            return source.client().args(["-e", &format!("kill user {FOLLOWER}")]).status().unwrap().success();
        }
        servers[usize::from(fault == Fault::CrashTarget)].crash();
        true
    });
    row_log::assert_equal(&source, &target);
    assert_eq!(target.sql("xa recover"), "");
    changes
}

/// Returns the number of changes that were applied.
fn follow(
    soak: &mut Soak,
    until: u32,
    [source, target]: [&str; 2],
    writer: Writer,
    strike: impl FnMut(Fault) -> bool,
) -> u64 {
    let migrate = |goal| ["migrate", source, target, "--on-cluster", "--json", goal];
    let client = Daemon::start(
        &mut soak.cluster.command(&migrate("--follow")),
        &soak.cluster.user.home.join(format!("client-{until}.log")),
    );
    soak.job =
        wait_for("the job's id", || Some(client.log().rsplit_once("Submitted job ")?.1.split_once('\n')?.0.to_owned()));
    // The job goes on without it.
    drop(client);
    // A lost snapshot fails the first copy, and the user then starts it over.
    soak.cluster.wait_until(&soak.job, "following", |job| job["stage"] == "follow");
    soak.harass(until, &[&COMMON[..], &[Fault::CrashSource], &FAILPOINTS.map(Fault::KillWorkerAt)].concat(), strike);
    assert!(writer.stop() > 0, "the writer has written nothing");

    let status = soak.cluster.wait_until(&soak.job, "following", |job| job["stage"] == "follow");
    assert!(status["endedAt"].is_null(), "the follower has ended by itself: {status:#}");
    soak.cluster.call(&["cancel", &soak.job]).succeeded();
    soak.cluster.finish(&soak.job);
    soak.cluster.call(&migrate("--cutover")).succeeded().report()["following"]["changes"].as_u64().unwrap()
}
