//! Processes die and freeze, and the target still gets every row once, and keeps no prepared transaction.

use drover_integration_tests::cluster::Cluster;
use drover_integration_tests::process::Signal;
use drover_integration_tests::proxy::{Fault, Proxy};
use drover_integration_tests::servers::mysql::{Mysql, PASSWORD, USER};
use drover_integration_tests::{Daemon, wait_for};

use super::*;

on_all!(a_killed_run_is_settled_by_its_resume, an_empty_split_is_settled_too);

const ROWS: u32 = 2000;

/// A job of several splits into a table without a key, which would show a row written twice.
fn copy_job(database: &Database) -> Value {
    database.sql(&format!(
        "create table s (id int primary key, v text); create table t (id int, v text); insert into s select n, sha2(n, 256) from {}",
        numbers(ROWS)
    ));
    let reader = database.reader("s", json!({"splitPk": "id", "splitFactor": 2}));
    job(reader, database.writer("t", json!({"preSql": ["truncate t"]})), json!({}))
}

/// Other tests have transactions on the same server, so the table is asked: one that wrote to it holds locks.
#[track_caller]
fn assert_copied_once(database: &Database, job_id: &str) {
    assert_eq!(
        database.sql("select count(*), count(distinct id), sum(v = sha2(id, 256)) from t"),
        format!("{ROWS}|{ROWS}|{ROWS}")
    );
    assert_eq!(
        database.sql("set transaction isolation level read uncommitted; select count(*) from t"),
        ROWS.to_string()
    );
    assert!(!database.sql("xa recover").contains(job_id));
}

#[track_caller]
fn run_until_killed(drover: &Drover, job: &Value, failpoint: &str) {
    let mut run = drover.command(&["run", drover.save(job)]);
    let killed = Finished::from(run.env("DROVER_FAILPOINT", failpoint).output().unwrap());
    assert_eq!(killed.code, None, "{}", killed.stderr);
}

fn id_of(run: &Finished) -> String {
    run.report()["jobId"].as_str().unwrap().to_owned()
}

fn a_killed_run_is_settled_by_its_resume(flavor: Flavor) {
    for failpoint in
        ["mid-copy=kill@3", "before-grant=kill@3", "after-grant=kill@3", "after-commit=kill@3", "step-after-grant=kill"]
    {
        let (database, drover) = (flavor.shared().database(), Drover::default());
        run_until_killed(&drover, &copy_job(&database), failpoint);
        let resumed = drover.call(&["run", "job.json", "--resume", "--json"]).succeeded();
        assert_eq!(resumed.count("rowsWritten"), u64::from(ROWS), "{failpoint}");
        assert_copied_once(&database, &id_of(&resumed));
    }
}

fn an_empty_split_is_settled_too(flavor: Flavor) {
    for failpoint in ["before-grant=kill", "after-grant=kill"] {
        let (database, drover) = (flavor.with("create table s (id int); create table t (id int)"), Drover::default());
        run_until_killed(
            &drover,
            &job(database.reader("s", json!({})), database.writer("t", json!({})), json!({})),
            failpoint,
        );
        let resumed = drover.call(&["run", "job.json", "--resume", "--json"]).succeeded();
        assert!(!database.sql("xa recover").contains(&id_of(&resumed)));
    }
}

/// A prepared transaction would block the new run's `truncate` for good.
#[test]
fn the_next_run_first_settles_what_a_killed_one_left_prepared() {
    for failpoint in ["before-grant=kill@2", "after-grant=kill@2"] {
        let (database, drover) = (Flavor::Mysql.shared().database(), Drover::default());
        let job = copy_job(&database);
        run_until_killed(&drover, &job, failpoint);
        let hidden = "select count(*) from t; set transaction isolation level read uncommitted; select count(*) from t";
        let counts = database.sql(hidden);
        assert_ne!(counts.lines().next(), counts.lines().last(), "nothing was left prepared");
        assert_copied_once(&database, &id_of(&drover.run(&job).succeeded()));
    }
}

#[test]
fn a_run_of_another_job_settles_it_too() {
    let (database, drover) = (Flavor::MariaDb.shared().database(), Drover::default());
    let mut job = copy_job(&database);
    run_until_killed(&drover, &job, "before-grant=kill@2");
    job["job"]["content"][0]["reader"]["parameter"]["where"] = json!("'the next day' <> ''");
    assert_copied_once(&database, &id_of(&drover.run(&job).succeeded()));
}

#[test]
fn a_worker_that_wakes_after_its_attempt_was_settled_prepares_nothing() {
    let database = Flavor::MariaDb.shared().database();
    let mut cluster = Cluster::start(1);
    let id = cluster.submit(&copy_job(&database));
    cluster.add_worker(1, Some("before-begin=freeze"));
    cluster.workers[0].wait_for_log("failpoint");
    cluster.add_worker(2, None);
    cluster.finish(&id).succeeded();
    cluster.workers[0].signal(Signal::CONT);
    wait_for("the worker to join again", || (cluster.workers[0].log().matches("joined").count() > 1).then_some(()));
    assert!(!database.sql("xa recover").contains(&id));
}

#[test]
fn a_cluster_outlives_workers_that_die_or_freeze() {
    let database = Flavor::MariaDb.shared().database();
    let mut cluster = Cluster::start(1);
    // No worker lasts, so no snapshot would.
    let id = cluster.submit(&copy_job(&database.with_options("snapshot=off")));
    for failpoints in [["mid-copy=freeze", "before-grant=freeze"], ["after-grant=freeze", "after-commit=kill"]] {
        for worker in failpoints.map(|failpoint| cluster.add_worker(1, Some(failpoint))) {
            cluster.workers[worker].wait_for_log("failpoint");
        }
    }
    cluster.add_worker(2, None);
    assert_eq!(cluster.finish(&id).succeeded().count("rowsWritten"), u64::from(ROWS));
    for frozen in &cluster.workers[..3] {
        frozen.signal(Signal::CONT);
        wait_for("the worker to join again", || (frozen.log().matches("joined").count() > 1).then_some(()));
    }
    assert_copied_once(&database, &id);
}

/// This server also refuses `LOAD DATA LOCAL`, as MySQL does by default.
#[test]
fn a_granted_split_survives_a_crash_of_the_target() {
    let mut server = Mysql::start(Flavor::MariaDb, "UTC", &["local-infile=0"]);
    // It is the source too.
    let (database, drover) = (server.database().with_options("snapshot=off"), Drover::default());
    let mut command = drover.command(&["run", drover.save(&copy_job(&database)), "--json"]);
    let mut run = Daemon::start(command.env("DROVER_FAILPOINT", "after-grant=freeze@2"), &drover.home.join("log"));
    run.wait_for_log("failpoint");
    server.crash();
    assert!(database.sql("xa recover").contains("drover-"));
    run.signal(Signal::CONT);
    assert!(run.wait_for_exit().success(), "{}", run.log());
    assert!(run.log().contains("written by INSERT"));
    assert_copied_once(&database, "drover-");
}

#[test]
fn a_cut_off_write_without_transactions_stops_the_job_unless_it_may_be_repeated() {
    for (mode, resumes) in [("insert", false), ("replace", true)] {
        let database = Flavor::MariaDb.with("create table t (id int primary key) engine MyISAM");
        let (drover, writer) = (Drover::default(), database.writer("t", json!({"writeMode": mode})));
        run_until_killed(&drover, &job(database.query("select 1"), writer, json!({})), "after-grant=kill");
        let resumed = drover.call(&["run", "job.json", "--resume"]);
        if resumes {
            resumed.succeeded()
        } else {
            resumed.failed_with(&["querySql[0]"])
        };
        assert_eq!(database.sql("select * from t"), "1");
    }
}

#[test]
fn a_source_that_stalls_or_fails_midway_commits_nothing() {
    let database = Flavor::MariaDb.with("create table t (id int, v text)");
    let rows = |value: &str| format!("select seq, if(seq < 2000, repeat('x', 1000), {value}) from seq_1_to_2000");
    for (value, phrase) in [
        ("sleep(600)", "socketTimeout"),
        ("(select seq from seq_1_to_2 x where x.seq < seq_1_to_2000.seq)", "more than 1 row"),
    ] {
        let reader = database.with_options("socketTimeout=3000").query(&rows(value));
        let mut job =
            job(reader, database.writer("t", json!({"postSql": "insert into t values (0, 'done')"})), json!({}));
        job["core"] = json!({"container": {"task": {"failOver": {"maxRetryTimes": 1}}}});
        Drover::default().run(&job).failed_with(&["reading querySql[0] from 127.0.0.1", phrase]);
        assert_eq!(database.sql("select count(*) from t"), "0");
    }
}

#[test]
fn a_terminated_run_stops_its_query_on_the_server() {
    let (database, drover) = (Flavor::MariaDb.with("create table t (id int)"), Drover::default());
    // It waits without using the processor, and unlike SLEEP never looks at its socket.
    let mut holder = database.client();
    let _holder = Daemon::start(
        holder.args(["-e", "begin; insert into t values (1); do sleep(600)"]),
        &drover.home.join("holder"),
    );
    let sessions = |like: &str| {
        database.sql(&format!(
            "select count(*) from information_schema.processlist where db = database() and info like '{like}%'"
        ))
    };
    wait_for("the row's lock", || (sessions("do sleep") == "1").then_some(()));
    let mut reader = database.query("select id from t for update");
    reader["parameter"]["session"] = json!("set innodb_lock_wait_timeout = 3600");
    let job = job(reader, json!({"name": "streamwriter", "parameter": {}}), json!({}));
    let mut run = Daemon::start(&mut drover.command(&["run", drover.save(&job)]), &drover.home.join("log"));
    wait_for("the query", || (sessions("select id") == "1").then_some(()));
    run.signal(Signal::TERM);
    assert_eq!(run.wait_for_exit().code(), Some(143));
    wait_for("the query to end", || (sessions("select id") == "0").then_some(()));
}

#[test]
fn a_server_without_lasting_xa_stops_the_job_only_when_a_commit_is_in_doubt() {
    let server = Mysql::start(Flavor::MariaDb, "UTC", &["version=10.4.34-MariaDB"]);
    for (failpoint, is_in_doubt) in [("before-grant=kill", false), ("after-grant=kill", true)] {
        let (database, drover) = (server.database(), Drover::default());
        run_until_killed(&drover, &copy_job(&database), failpoint);
        let resumed = drover.call(&["run", "job.json", "--resume", "--json"]);
        if is_in_doubt {
            resumed.failed_with(&["s, id "]);
        } else {
            assert!(notes(&resumed).contains("keeps no XA transactions"));
            assert_copied_once(&database, &id_of(&resumed.succeeded()));
        }
    }
}

#[test]
fn a_split_whose_source_connection_is_cut_is_read_again() {
    let database = Flavor::MariaDb.shared().database();
    let (mut job, mut through_proxy) = (copy_job(&database), database.clone());
    let proxy = Proxy::faulty(database.port, Fault::Cut, 40_000, 1);
    through_proxy.port = proxy.port;
    job["job"]["content"][0]["reader"] = through_proxy.reader("s", json!({}));
    assert_copied_once(&database, &id_of(&Drover::default().run(&job).succeeded()));
    assert_eq!(proxy.faults_left(), 0);
}

#[test]
fn a_target_that_is_read_only_or_out_of_connections_for_a_while_is_waited_for() {
    let server = Mysql::start(Flavor::MariaDb, "UTC", &[]);
    let (database, drover) = (server.database(), Drover::default());
    let mut command = drover.command(&["run", drover.save(&copy_job(&database))]);

    database.sql(&format!("alter user {USER} with max_user_connections 1"));
    let mut holder = database.client();
    holder.args([format!("-u{USER}"), format!("-p{PASSWORD}"), "-edo sleep(600)".to_owned()]);
    let _holder = Daemon::start(&mut holder, &drover.home.join("holder"));
    let held = format!("select count(*) from information_schema.processlist where user = '{USER}'");
    wait_for("the only connection", || (database.sql(&held) == "1").then_some(()));
    let refused = || database.sql("show global status like 'Aborted_connects'");
    let refused_before = refused();
    let mut run = Daemon::start(command.env("DROVER_FAILPOINT", "before-begin=freeze"), &drover.home.join("log"));
    wait_for("a refused login", || (refused() != refused_before).then_some(()));
    database.sql(&format!("alter user {USER} with max_user_connections 0"));

    run.wait_for_log("failpoint");
    database.sql("set global read_only = 1");
    run.signal(Signal::CONT);
    run.wait_for_log("MySQL error 1290");
    database.sql("set global read_only = 0");
    assert!(run.wait_for_exit().success(), "{}", run.log());
    assert_copied_once(&database, "drover-");
}
