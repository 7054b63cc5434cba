//! One point in time of a MySQL whose application goes on writing.

use drover_integration_tests::process::{Daemon, Scratch, Signal, wait_for};
use drover_integration_tests::servers::mysql::{Database, Flavor, Mysql, PASSWORD};
use drover_integration_tests::servers::postgres::{self, Postgres};
use drover_integration_tests::{Cluster, Drover, Finished, job};
use serde_json::{Value, json};

use super::mysql::url;
use super::{command, migrate};

const TABLES: [&str; 4] = ["a", "b", "c", "d"];
/// Four tables whose sum never changes, and a count of the transfers.
const TOTAL: &str = "select (select sum(v) from a) + (select sum(v) from b) + (select sum(v) from c) + \
    (select sum(v) from d), (select count(*) from moves) - (select -sum(v) from a)";

/// Each transfer takes 3 from `a`, gives them to the others, and is logged three times.
struct Bank {
    _writer: Daemon,
    source: Database,
    _folder: Scratch,
}

impl Bank {
    fn open(source: Database) -> Self {
        let create = |table| {
            format!("create table {table} (id int primary key, v int); insert into {table} select n, 0 from n;")
        };
        source.sql(&format!(
            "create table n (n int); insert into n values (0), (1), (2), (3), (4), (5), (6), (7); {} drop table n;
             create table moves (id int)",
            TABLES.map(create).concat()
        ));
        let transfer = |id: u32| {
            let gives: String =
                TABLES[1..].iter().map(|table| format!("update {table} set v = v + 1 where id = {id};")).collect();
            format!(
                "begin; update a set v = v - 3 where id = {id}; {gives} insert into moves values (1), (2), (3); commit; do sleep(0.02);\n"
            )
        };
        let folder = Scratch::default();
        std::fs::write(folder.join("writer.sql"), (0..8).map(transfer).collect::<String>().repeat(1000)).unwrap();
        // A deadlock would end it in mid-transfer, so it starts again.
        let mut writer = std::process::Command::new("bash");
        writer.args(["-c", r#"while true; do "$@" < "$0"; done"#]).arg(folder.join("writer.sql"));
        writer.arg(source.client().get_program()).args(source.client().get_args());
        let bank = Self { _writer: Daemon::start(&mut writer, &folder.join("log")), source, _folder: folder };
        bank.await_transfer();
        bank
    }

    fn await_transfer(&self) {
        let moves = || self.source.sql("select count(*) from moves");
        let before = moves();
        wait_for("a transfer", || (moves() != before).then_some(()));
    }

    /// Runs a command that freezes after its first split, and lets it go on once the source has changed.
    fn run_slowly(&self, mut run: std::process::Command) -> String {
        let folder = Scratch::default();
        let mut run = Daemon::start(run.env("DROVER_FAILPOINT", "after-commit=freeze"), &folder.join("log"));
        wait_for("the first split", || (run.log().contains("failpoint") || run.exit_status().is_some()).then_some(()));
        self.await_transfer();
        let status = wait_for("its end", || {
            run.exit_status().or_else(|| {
                run.signal(Signal::CONT);
                None
            })
        });
        assert!(status.success(), "{}", run.log());
        run.log()
    }
}

/// An account with `SELECT` on the database, and these rights on the server.
fn with_rights(database: &Database, user: &'static str, rights: &str) -> Database {
    database.sql(&format!(
        "create user if not exists {user} identified by '{PASSWORD}'; grant select on {}.* to {user}; grant {rights} on *.* to {user}",
        database.name
    ));
    database.as_user(user)
}

#[test]
fn a_migration_is_of_one_moment_under_either_lock_and_without_any() {
    for flavor in Flavor::ALL {
        let bank = Bank::open(flavor.shared().database());
        let admin = with_rights(&bank.source, "reloader", "reload, process, replication client");
        for (source, how) in
            [(&admin, "taken under"), (&bank.source, "one snapshot"), (&bank.source.read_only(), "in one session")]
        {
            let (target, user) = (flavor.shared().database(), Drover::default());
            let log = bank.run_slowly(command(&user, &url(source), &url(&target), &["--verify", "--channels", "2"]));
            assert_eq!(target.sql(TOTAL), "0|0", "{flavor:?}: {log}");
            // The global lock waits for no other test's query.
            assert!(log.contains(how) || log.contains("too busy"), "{flavor:?}: {log}");
        }
    }
}

#[test]
fn a_split_job_is_of_one_moment_unless_its_url_says_otherwise() {
    let bank = Bank::open(Flavor::Mysql.shared().database());
    for (source, is_one_moment) in [(bank.source.clone(), true), (bank.source.with_options("snapshot=off"), false)] {
        let (target, user) = (Flavor::Mysql.with("create table t (id int, v int)"), Drover::default());
        let mut reader = source.reader("a", json!({"splitPk": "id", "splitFactor": 2}));
        reader["parameter"]["connection"][0]["table"] = json!(TABLES);
        let job = job(reader, target.writer("t", json!({})), json!({}));
        let log = bank.run_slowly(user.command(&["run", user.save(&job)]));
        assert_eq!(
            target.sql("select count(*), sum(v) = 0 from t"),
            format!("32|{}", u8::from(is_one_moment)),
            "{log}"
        );
    }
}

#[test]
fn the_report_gives_the_log_position_of_the_snapshot() {
    let server = Mysql::start(Flavor::MariaDb, "UTC", &["log-bin=log", "server-id=7"]);
    let source = server.database();
    source.sql("create table a (id int); create table b (id int); insert into a values (1)");
    let status = source.sql("show master status");
    let (place, gtids) =
        (status.split('|').take(2).collect::<Vec<_>>().join(":"), source.sql("select @@gtid_binlog_pos"));
    for source in [&source, &source.read_only()] {
        let run = migrate(&url(source), &Postgres::shared().database().url(), &[]).succeeded();
        assert!(run.stderr.contains(&format!("log position is {place}, GTID {gtids}")), "{}", run.stderr);
    }
    let source =
        with_rights(&Flavor::Mysql.with("create table a (id int)"), "locker", "lock tables, replication client");
    let run = migrate(&url(&source), &Postgres::shared().database().url(), &[]).succeeded();
    assert!(run.stderr.contains("log position is binlog.0"), "{}", run.stderr);
}

#[test]
fn a_transaction_that_stays_open_is_waited_for_only_briefly_and_one_session_reads() {
    let (source, folder) =
        (Flavor::MariaDb.with("create table a (id int); insert into a values (1)"), Scratch::default());
    let open = "begin; insert into a values (2); select get_lock(database(), 0); do sleep(600)";
    let _writer = Daemon::start(source.client().args(["-e", open]), &folder.join("log"));
    wait_for("the open transaction", || (source.sql("select is_free_lock(database())") == "0").then_some(()));
    let target = Postgres::shared().database();
    let run = migrate(&url(&source), &target.url(), &[]).succeeded();
    assert!(run.stderr.contains("in one session, since the source was too busy"), "{}", run.stderr);
    assert_eq!(target.sql("table a"), "1");
    source.sql(&format!("kill {}", source.sql("select is_used_lock(database())")));
}

#[test]
fn a_table_without_transactions_that_changes_stops_the_migration() {
    for flavor in [Flavor::MariaDb, Flavor::Mysql] {
        let source = flavor.with("create table a (id int) engine = MyISAM; insert into a values (1)");
        let (target, user) = (Postgres::shared().database(), Drover::default());
        let run = migrate(&url(&source), &Postgres::shared().database().url(), &["--verify"]).succeeded();
        assert!(
            run.stderr.contains("outside the snapshot, since their engine has no transactions: a"),
            "{}",
            run.stderr
        );
        let mut run = command(&user, &url(&source), &target.url(), &[]);
        let mut run = Daemon::start(run.env("DROVER_FAILPOINT", "step-after-commit=freeze"), &user.home.join("log"));
        run.wait_for_log("failpoint");
        source.sql("update a set id = 2");
        let status = wait_for("its end", || {
            run.exit_status().or_else(|| {
                run.signal(Signal::CONT);
                None
            })
        });
        assert!(status.code() == Some(1) && run.log().contains("a was truncated or changed"), "{}", run.log());
    }
}

#[test]
fn a_split_that_fails_in_mid_query_is_tried_again_in_the_same_session() {
    for flavor in [Flavor::MariaDb, Flavor::Mysql] {
        let source = flavor.with(
            "create table s (id int primary key, pad text); insert into s values (0, repeat('x', 9000));
             set @n = 0; insert into s select @n := @n + 1, pad from s, information_schema.collations, (select 1 union select 2 union select 3) t
             limit 600",
        );
        let rows = source.sql("select count(*) from s");
        // The first two tries end in an error that is retried, while the source still sends.
        let target = postgres::Database::with(
            "create table t (id int, pad text); create sequence tries;
             create function fail() returns trigger language plpgsql as $$ begin
               if nextval('tries') < 3 then raise 'try again' using errcode = '40001'; end if; return null; end $$;
             create trigger fail before insert on t execute function fail()",
        );
        let reader = source.read_only().reader("s", json!({"splitPk": "id", "splitFactor": 1}));
        let run = Drover::default().run(&job(reader, target.writer("t", json!({})), json!({}))).succeeded();
        assert!(run.report()["notes"].to_string().contains("in one session"), "{}", run.stdout);
        assert_eq!(target.sql("select count(*), count(distinct id) from t"), format!("{rows}|{rows}"));
    }
}

fn on_cluster(cluster: &Cluster, source: &Database, target: &Database) -> Daemon {
    let arguments = ["migrate", &url(source), &url(target), "--on-cluster", "--verify", "--channels", "2", "--json"];
    Daemon::start(&mut cluster.command(&arguments), &cluster.user.home.join(format!("{}.log", target.name)))
}

fn report(run: &Daemon) -> Value {
    serde_json::from_str(run.log().lines().rfind(|line| line.starts_with('{')).unwrap()).unwrap()
}

#[test]
fn two_workers_share_a_snapshot_that_outlives_one_of_them() {
    for flavor in [Flavor::MariaDb, Flavor::Mysql] {
        let (bank, target) = (Bank::open(flavor.shared().database()), flavor.shared().database());
        let mut cluster = Cluster::start(1);
        cluster.add_worker(1, Some("mid-copy=kill"));
        cluster.add_worker(1, None);
        let mut run = on_cluster(&cluster, &bank.source, &target);
        cluster.workers[0].wait_for_exit();
        // It has no session in the snapshot, and must be given no split.
        cluster.add_worker(2, None);
        bank.await_transfer();
        assert!(run.wait_for_exit().success(), "{}", run.log());
        assert_eq!(target.sql(TOTAL), "0|0", "{}", run.log());
        assert!(report(&run)["splits"]["retries"] == 1 && run.log().contains("taken under"), "{}", run.log());
    }
}

#[test]
fn a_migration_stops_when_its_only_session_dies_with_its_worker() {
    let (bank, mut cluster) = (Bank::open(Flavor::MariaDb.shared().database()), Cluster::start(1));
    cluster.add_worker(2, Some("after-commit=kill@7"));
    let (source, target) = (bank.source.read_only(), Flavor::MariaDb.shared().database());
    let mut run = on_cluster(&cluster, &source, &target);
    assert!(run.wait_for_exit().success() && run.log().contains("in one session"), "{}", run.log());
    assert_eq!(target.sql(TOTAL), "0|0");

    let target = Flavor::MariaDb.shared().database();
    let mut run = on_cluster(&cluster, &source, &target);
    cluster.workers[0].wait_for_exit();
    cluster.add_worker(2, None);
    let ended = Finished { code: run.wait_for_exit().code(), stdout: String::new(), stderr: run.log() };
    ended.failed_with(&["the job's snapshot is gone"]);
}

#[test]
fn defaults_of_an_empty_table_keep_every_digit_and_character() {
    let long = "🙂".repeat(30);
    for flavor in Flavor::ALL {
        let source = flavor.with(&format!(
            "create table t (f float not null default 1.2345678, s varchar(40) not null default '{long}',
               b varbinary(4) not null default x'ff80')"
        ));
        let (same, other) = (flavor.shared().database(), Postgres::shared().database());
        migrate(&url(&source.read_only()), &url(&same), &[]).succeeded();
        migrate(&url(&source.read_only()), &other.url(), &[]).succeeded();
        let row = same.sql("insert into t values (); select round(f, 7), s, hex(b) from t");
        assert_eq!(row, format!("1.2345678|{long}|FF80"), "{flavor:?}");
        assert_eq!(other.sql("insert into t default values returning *"), format!(r"1.2345678|{long}|\xff80"));
    }
}

#[test]
fn the_workers_snapshot_outlives_the_leader() {
    let (bank, target) = (Bank::open(Flavor::MariaDb.shared().database()), Flavor::MariaDb.shared().database());
    let mut cluster = Cluster::start(0);
    cluster.add_coordinator(Some("after-plan=kill"));
    cluster.add_coordinator(None);
    cluster.add_worker(2, None);
    let mut run = on_cluster(&cluster, &bank.source, &target);
    cluster.coordinators[0].wait_for_exit();
    assert!(run.wait_for_exit().success() && run.log().contains("all equal"), "{}", run.log());
    assert_eq!(target.sql(TOTAL), "0|0");
}

#[test]
fn a_resumed_migration_succeeds_only_if_its_copy_is_of_one_moment_or_its_user_takes_it() {
    for changes in [false, true] {
        let source = Flavor::MariaDb
            .with("create table a (v int); create table b (v int); insert into a values (5); insert into b values (5)");
        let (target, user) = (Flavor::Mysql.shared().database(), Drover::default());
        let run =
            |flags: &[&str]| command(&user, &url(&source), &url(&target), &[&["--channels", "1"], flags].concat());
        let resume = |flags: &[&str]| Finished::from(run(&[&["--resume"], flags].concat()).output().unwrap());
        assert_eq!(run(&[]).env("DROVER_FAILPOINT", "after-commit=kill").output().unwrap().status.code(), None);
        let resumed = if changes {
            source.sql("update a set v = v - 1; update b set v = v + 1");
            resume(&[]).failed_with(&["the copy is not of one moment", "--overwrite"]);
            resume(&["--assume", "committed"])
        } else {
            resume(&[])
        };
        let said = resumed.succeeded().stderr;
        assert_eq!(
            (said.contains("all equal"), said.contains("not from one point in time")),
            (!changes, changes),
            "{said}"
        );
        assert_eq!(target.sql("select a.v + b.v = 10 from a, b"), if changes { "0" } else { "1" });
        let whole = Finished::from(run(&["--overwrite"]).output().unwrap()).succeeded();
        assert!(!whole.stderr.contains("verified"), "{}", whole.stderr);
    }
}
