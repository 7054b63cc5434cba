use drover_integration_tests::Cluster;
use drover_integration_tests::live_table::{LiveTable, ROWS};
use drover_integration_tests::process::Signal;
use serde_json::json;

use super::{has_done_a_split, stream_job};

/// A job whose only worker has just reached `failpoint`.
fn stopped_at(failpoint: &str, seconds: u64) -> (LiveTable, Cluster, String) {
    let (table, mut cluster) = (LiveTable::default(), Cluster::start(1));
    cluster.add_worker(2, Some(failpoint));
    let id = cluster.submit(&table.job(seconds));
    cluster.workers[0].wait_for_log("failpoint");
    (table, cluster, id)
}

fn another_worker_finishes_after(failpoint: &str) {
    let (table, mut cluster, id) = stopped_at(failpoint, 1);
    cluster.add_worker(2, None);
    assert_eq!(cluster.finish(&id).succeeded().count("rowsWritten"), ROWS);
    table.assert_copied_once();
}

#[test]
fn a_worker_killed_in_mid_copy_costs_no_row() {
    another_worker_finishes_after("mid-copy=kill@9");
}

#[test]
fn a_worker_killed_before_its_grant_costs_no_row() {
    another_worker_finishes_after("before-grant=kill@3");
}

#[test]
fn a_worker_killed_after_its_grant_costs_no_row() {
    another_worker_finishes_after("after-grant=kill@3");
}

#[test]
fn a_worker_killed_after_its_commit_doubles_no_row() {
    another_worker_finishes_after("after-commit=kill@3");
}

#[test]
fn pre_sql_runs_once_if_its_worker_is_killed_before_the_commit() {
    another_worker_finishes_after("step-after-grant=kill");
}

#[test]
fn pre_sql_runs_once_if_its_worker_is_killed_after_the_commit() {
    another_worker_finishes_after("step-after-commit=kill");
}

fn wakes_during_the_retry(failpoint: &str) {
    let (table, mut cluster, id) = stopped_at(failpoint, 4);
    cluster.add_worker(2, None);
    cluster.wait_until(&id, "the retry", |job| job["splits"]["retries"].as_u64() > Some(0));
    cluster.workers[0].signal(Signal::CONT);
    cluster.workers[0].wait_for_log("joining again");
    assert_eq!(cluster.finish(&id).succeeded().count("rowsWritten"), ROWS);
    table.assert_copied_once();
}

#[test]
fn a_worker_frozen_before_its_grant_commits_nothing_when_it_wakes() {
    wakes_during_the_retry("before-grant=freeze@2");
}

#[test]
fn a_worker_frozen_with_a_grant_commits_nothing_when_it_wakes() {
    wakes_during_the_retry("after-grant=freeze@2");
}

#[test]
fn a_worker_frozen_with_a_grant_commits_nothing_after_a_cancel() {
    let (table, mut cluster, id) = stopped_at("after-grant=freeze@3", 2);
    cluster.add_worker(2, None);
    assert_eq!(cluster.call(&["cancel", &id, "--json"]).succeeded().report()["state"], "JOB_STATE_CANCELLED");
    let at_cancel = table.target.checksum("live");

    cluster.workers[0].signal(Signal::CONT);
    // It joins again only once each of its old tasks has ended.
    drover_integration_tests::wait_for("it to join again", || {
        (cluster.workers[0].log().matches("joined as").count() > 1).then_some(())
    });
    assert_eq!(table.target.checksum("live"), at_cancel);
    assert_eq!(cluster.finish(&id).count("rowsWritten"), table.copied_rows());
}

#[test]
fn sigterm_drains_a_worker_so_that_no_split_is_tried_twice() {
    let (table, mut cluster) = (LiveTable::default(), Cluster::start_with(1, &["--lease-ttl", "60s"]));
    cluster.add_worker(2, None);
    let id = cluster.submit(&table.job(4));
    cluster.wait_until(&id, "a split", has_done_a_split);
    cluster.workers[0].signal(Signal::TERM);
    assert_eq!(cluster.workers[0].wait_for_exit().code(), Some(143));
    cluster.wait_until(&id, "a wait for a worker", |job| job["waitingFor"].as_str().unwrap().contains("worker"));

    cluster.add_worker(2, None);
    assert_eq!(cluster.finish(&id).succeeded().report()["splits"]["retries"], 0);
    table.assert_copied_once();
}

#[test]
fn work_that_cannot_be_hidden_is_never_silently_repeated() {
    let mut cluster = Cluster::start(1);
    cluster.add_worker(1, Some("mid-copy=kill"));
    let id = cluster.submit(&stream_job(3, json!({"speed": {"channel": 1}})));
    cluster.workers[0].wait_for_exit();
    cluster.add_worker(1, None);
    cluster.finish(&id).failed_with(&["cannot tell", "split 0"]);
    assert!(!cluster.workers[1].log().contains("\n7\n"));

    cluster.call(&["resume", &id]).failed_with(&["--assume"]);
    assert_eq!(
        cluster.call(&["resume", &id, "--assume", "aborted", "--wait", "--json"]).succeeded().count("rowsWritten"),
        3
    );
}
