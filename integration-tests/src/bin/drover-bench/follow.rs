//! Backlogs of changes, against `CREATE SUBSCRIPTION`, and how soon a running follower shows a change.

use std::cell::RefCell;
use std::process::Command;
use std::time::{Duration, Instant};

use drover_integration_tests::process::{Daemon, output_of, wait_for};
use drover_integration_tests::servers::postgres::{Database, Postgres};
use drover_integration_tests::{Drover, tool};

use crate::Bench;
use crate::race::{Cost, Race, measure};

const SETTINGS: [&str; 4] = ["wal_level=logical", "shared_buffers=1GB", "max_wal_size=16GB", "autovacuum=off"];
const BANK_TABLES: [&str; 4] = ["pgbench_accounts", "pgbench_branches", "pgbench_tellers", "pgbench_history"];
/// Each of pgbench's transactions makes four changes.
const TRANSACTIONS_PER_SECOND: u32 = 1250;
const LATENCY_SECONDS: u32 = 20;

/// Two servers, with a fresh database on each for every run.
struct Servers {
    source: Postgres,
    target: Postgres,
    databases: RefCell<Option<(Database, Database)>>,
}

impl Servers {
    fn start() -> Self {
        Self {
            source: Postgres::start(&SETTINGS),
            target: Postgres::start(&SETTINGS[1..]),
            databases: RefCell::default(),
        }
    }

    fn renew(&self, seed: &dyn Fn(&Database)) {
        let fresh = (self.source.database(), self.target.database());
        seed(&fresh.0);
        self.databases.replace(Some(fresh));
    }

    fn databases(&self) -> (Database, Database) {
        self.databases.borrow().clone().unwrap()
    }

    fn checkpoint(&self) {
        let (source, target) = self.databases();
        [source, target].iter().for_each(|database| drop(database.sql("checkpoint")));
    }

    fn migrate(&self, user: &Drover, flags: &[&str]) -> Command {
        let (source, target) = self.databases();
        let mut command = user.command(&["migrate", &source.url(), &target.url()]);
        command.args(flags);
        command
    }

    fn by_drover(&self, write: &dyn Fn(&Database)) -> Cost {
        let user = Drover::default();
        output_of(&mut self.migrate(&user, &["--catch-up"]));
        write(&self.databases().0);
        self.checkpoint();
        let cost = measure(&self.migrate(&user, &["--catch-up"]));
        output_of(&mut self.migrate(&user, &["--release"]));
        cost
    }

    /// The same first copy. The subscription is made once the backlog is there, so that its worker starts at once.
    fn by_subscription(&self, write: &dyn Fn(&Database)) -> Cost {
        let (source, target) = self.databases();
        let marks = "create table marks (id int primary key)";
        source.sql(marks);
        output_of(&mut self.migrate(&Drover::default(), &[]));
        source.sql("create publication everything for all tables");
        source.sql("select pg_create_logical_replication_slot('peer', 'pgoutput')");
        write(&source);
        source.sql("insert into marks values (1)");
        self.checkpoint();
        let subscribe = format!(
            "create subscription peer connection '{}' publication everything with (create_slot = false, copy_data = false)",
            source.url()
        );
        let wait = "do $$ begin while not exists (table marks) loop perform pg_sleep(0.005); end loop; end $$";
        let cost = measure(target.psql().args(["-c", &subscribe, "-c", wait]));
        target.sql("drop subscription peer");
        cost
    }

    fn race(&self, bench: &Bench, title: &str, tables: &[&str], seed: &dyn Fn(&Database), write: &dyn Fn(&Database)) {
        let check = |name: &str| {
            let (source, target) = self.databases();
            for table in tables {
                assert_eq!(target.checksum(table), source.checksum(table), "{name} made a wrong {table}");
            }
        };
        let mut race = Race::new(bench, title, || self.renew(seed), check);
        race.add("drover migrate --catch-up", || self.by_drover(write));
        race.add("CREATE SUBSCRIPTION", || self.by_subscription(write));
        race.run();
    }
}

fn pgbench(database: &Database, arguments: &[&str]) -> Command {
    let mut command = Command::new(tool("pgbench"));
    command.args(arguments).arg(database.url()).env("PGOPTIONS", "-c synchronous_commit=off");
    command
}

fn seed_bank(bench: &Bench, database: &Database) {
    output_of(&mut pgbench(database, &["-iq", "-s", &(bench.rows / 300_000).max(1).to_string()]));
    database.sql("alter table pgbench_history replica identity full");
}

fn seed_rows(database: &Database, rows: u64, value: &str) {
    database.sql(&format!(
        "create table t (id int primary key, n int, v text); insert into t select g, 0, {value} from generate_series(1, {rows}) g; analyze t"
    ));
}

pub fn backlogs(bench: &Bench) {
    let (servers, transactions) = (Servers::start(), (bench.rows / 30).max(2));
    servers.race(
        bench,
        &format!("A backlog of {transactions} pgbench transactions"),
        &BANK_TABLES,
        &|source| seed_bank(bench, source),
        &|source| {
            drop(output_of(&mut pgbench(
                source,
                &["-n", "-M", "prepared", "-c", "2", "-t", &(transactions / 2).to_string()],
            )))
        },
    );
    let wide = "(select string_agg(md5((g * 50 + part)::text), '') from generate_series(1, 50) part)";
    for (shape, rows, value) in [("narrow", bench.rows / 3, "md5(g::text)"), ("1.6 KB", bench.rows / 30, wide)] {
        let title = format!("One UPDATE of {rows} {shape} rows");
        servers.race(bench, &title, &["t"], &|source| seed_rows(source, rows, value), &|source| {
            drop(source.sql("update t set n = 1"))
        });
    }
}

/// Its peak memory is the figure.
pub fn large_transaction(bench: &Bench) {
    let (servers, rows) = (Servers::start(), bench.rows * 10 / 3);
    let insert = |source: &Database| {
        drop(source.sql(&format!("insert into t select g, 0, md5(g::text) from generate_series(1, {rows}) g")))
    };
    servers.race(bench, &format!("One INSERT of {rows} rows"), &["t"], &|source| seed_rows(source, 0, "''"), &insert);
}

/// Each row of the history has the time of its transaction, and the target knows when it committed the row.
pub fn latency(bench: &Bench) {
    let target = Postgres::start(&[&SETTINGS[1..], &["track_commit_timestamp=on"]].concat());
    let (servers, user) =
        (Servers { source: Postgres::start(&SETTINGS), target, databases: RefCell::default() }, Drover::default());
    servers.renew(&|source| seed_bank(bench, source));
    let (source, target) = servers.databases();
    output_of(&mut servers.migrate(&user, &["--catch-up"]));
    let _follower = Daemon::start(&mut servers.migrate(&user, &["--follow"]), &user.home.join("log"));
    wait_for("the stream", || {
        (source.sql("select count(*) from pg_stat_replication where state = 'streaming'") == "1").then_some(())
    });
    let seconds = u64::from(LATENCY_SECONDS).min(bench.rows / 10_000).max(1);
    let started = Instant::now();
    output_of(&mut pgbench(
        &source,
        &["-n", "-M", "prepared", "-c", "2", "-R", &TRANSACTIONS_PER_SECOND.to_string(), "-T", &seconds.to_string()],
    ));
    let (took, count) = (started.elapsed().max(Duration::from_secs(1)), "select count(*) from pgbench_history");
    let transactions = source.sql(count);
    wait_for("the last change", || (target.sql(count) == transactions).then_some(()));
    let delays = target.sql(
        "select array_to_string(percentile_disc(array[0.5, 0.99, 1]) within group ( \
           order by round(1000 * extract(epoch from pg_xact_commit_timestamp(xmin) - mtime::timestamptz))), ' | ') from pgbench_history",
    );
    let rate = 4.0 * transactions.parse::<f64>().unwrap() / took.as_secs_f64();
    println!("\n### From the start of a pgbench transaction to its commit in the target\n");
    println!(
        "| Changes a second | Median ms | 99th percentile ms | Longest ms |\n|--:|--:|--:|--:|\n| {rate:.0} | {delays} |"
    );
}
