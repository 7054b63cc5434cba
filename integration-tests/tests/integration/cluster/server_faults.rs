use drover_integration_tests::live_table::{LiveTable, ROWS};
use drover_integration_tests::proxy::{Fault, Proxy};
use drover_integration_tests::servers::postgres::{Database, Postgres};
use drover_integration_tests::{Cluster, Daemon, Drover, wait_for};
use serde_json::{Value, json};

use super::has_done_a_split;

/// The table's job, with its source reached through `proxy`.
fn job_through(proxy: &Proxy, table: &LiveTable, url_options: &str) -> Value {
    let url = Database { port: proxy.port, ..table.source.clone() }.jdbc_url();
    let mut job = table.job(1);
    job["job"]["content"][0]["reader"]["parameter"]["connection"][0]["jdbcUrl"] =
        json!(format!("{url}?sslmode=disable{url_options}"));
    job
}

fn with_attempts(mut job: Value, attempts: u32) -> Value {
    job["core"] = json!({"container": {"task": {"failOver": {"maxRetryTimes": attempts}}}});
    job
}

#[test]
fn a_source_cut_on_a_row_boundary_never_gives_a_short_split() {
    let table = LiveTable::default();
    let proxy = Proxy::faulty(table.source.port, Fault::CutBetweenRows, 80_000, 3);
    let run = Drover::default().run(&job_through(&proxy, &table, "")).succeeded();
    assert_eq!((proxy.faults_left(), &run.report()["splits"]["retries"]), (0, &json!(3)));
    table.assert_copied_once();
}

#[test]
fn a_source_that_keeps_closing_or_stalls_fails_the_job_in_bounded_time() {
    for (fault, url_options) in [(Fault::Cut, ""), (Fault::Stall, "&socketTimeout=3")] {
        let table = LiveTable::default();
        let proxy = Proxy::faulty(table.source.port, fault, 80_000, u32::MAX);
        let job = with_attempts(job_through(&proxy, &table, url_options), 2);
        Drover::default().run(&job).failed_with(&[&format!("127.0.0.1:{}", proxy.port), "tried 2 times"]);
        assert_eq!(table.statements(), "pre");
    }
}

#[test]
fn a_crash_of_the_target_loses_and_doubles_nothing() {
    let mut target = Postgres::start(&[]);
    let (table, mut cluster) = (LiveTable::between(Postgres::shared(), &target), Cluster::start_with(1, &[]));
    // Frozen between its grant and its commit, the worker holds a receipt from before the crash.
    cluster.add_worker(2, Some("after-grant=freeze@3"));
    let id = cluster.submit(&table.job(2));
    cluster.workers[0].wait_for_log("failpoint");
    target.crash();
    // These take the transaction ids that a careless receipt would name.
    (0..5).for_each(|_| drop(table.target.sql("select txid_current()")));
    cluster.workers[0].signal(drover_integration_tests::process::Signal::CONT);
    assert_eq!(cluster.finish(&id).succeeded().count("rowsWritten"), ROWS);
    table.assert_copied_once();
}

#[test]
fn truncating_the_source_in_mid_job_waits_and_gives_no_short_copy() {
    let (table, mut cluster) = (LiveTable::default(), Cluster::start_with(1, &[]));
    cluster.add_worker(2, None);
    let id = cluster.submit(&table.job(5));
    cluster.wait_until(&id, "a split", has_done_a_split);
    let mut truncate =
        Daemon::start(table.source.psql().args(["-c", "truncate live"]), &cluster.user.home.join("truncate.log"));
    let waiting = "select count(*) from pg_locks where relation = 'live'::regclass and not granted and mode = 'AccessExclusiveLock'";
    wait_for("TRUNCATE to wait", || (table.source.sql(waiting) == "1").then_some(()));
    assert!(table.copied_rows() < ROWS);

    assert_eq!(cluster.finish(&id).succeeded().count("rowsWritten"), ROWS);
    assert!(truncate.wait_for_exit().success());
    table.assert_copied_once();
}

#[test]
fn a_mistake_of_the_user_is_not_retried() {
    let table = LiveTable::default();
    let mut job = table.job(1);
    job["job"]["content"][0]["writer"]["parameter"]["preSql"] = json!(["select nextval('tries') / 0"]);
    table.target.sql("create sequence tries");
    Drover::default().run(&job).failed_with(&["preSql", "division by zero"]);
    assert_eq!(table.target.sql("select nextval('tries')"), "2");
}
