use drover_integration_tests::live_table::{LiveTable, ROWS};
use drover_integration_tests::process::Signal;
use drover_integration_tests::{Cluster, wait_for};

use super::has_done_a_split;

fn leader_is_killed_at(failpoint: &str) {
    let (table, mut cluster) = (LiveTable::default(), Cluster::start(0));
    cluster.add_coordinator(Some(failpoint));
    cluster.add_coordinator(None);
    cluster.add_worker(2, None);
    let run = cluster.run(&table.job(1)).succeeded();
    assert!(cluster.coordinators[0].log().contains("failpoint"));
    assert_eq!(run.count("rowsWritten"), ROWS);
    table.assert_copied_once();
}

#[test]
fn a_leader_killed_after_pre_sql_is_replaced_and_pre_sql_runs_once() {
    leader_is_killed_at("before-plan=kill");
}

#[test]
fn a_leader_killed_with_the_only_hold_on_a_fresh_snapshot_costs_nothing() {
    leader_is_killed_at("after-plan=kill");
}

/// A job that is part copied, on a cluster of two coordinators and a worker.
fn under_way() -> (LiveTable, Cluster, String) {
    let (table, mut cluster) = (LiveTable::default(), Cluster::start(2));
    cluster.add_worker(2, None);
    let id = cluster.submit(&table.job(6));
    cluster.wait_until(&id, "a split", has_done_a_split);
    (table, cluster, id)
}

#[test]
fn the_snapshot_outlives_the_leader_and_then_every_worker_that_held_it() {
    let (table, mut cluster, id) = under_way();
    cluster.coordinators[0].signal(Signal::KILL);
    // A worker leaves only once the new leader holds the snapshot.
    cluster.workers[0].signal(Signal::TERM);
    cluster.workers[0].wait_for_exit();
    assert!(table.copied_rows() < ROWS);
    cluster.add_worker(2, None);
    cluster.finish(&id).succeeded();
    table.assert_copied_once();
}

#[test]
fn a_frozen_leader_wakes_as_a_follower() {
    let (table, cluster, id) = under_way();
    cluster.coordinators[0].signal(Signal::STOP);
    cluster.coordinators[1].wait_for_log("leading");
    cluster.coordinators[0].signal(Signal::CONT);
    cluster.coordinators[0].wait_for_log("following");
    cluster.finish(&id).succeeded();
    table.assert_copied_once();
}

#[test]
fn a_job_goes_on_through_a_restart_of_etcd() {
    let (table, mut cluster, id) = under_way();
    cluster.etcd.restart();
    cluster.finish(&id).succeeded();
    table.assert_copied_once();
}

#[test]
fn a_job_whose_snapshot_is_lost_stops_and_resumes_under_a_new_one() {
    let (table, mut cluster, id) = under_way();
    cluster.workers.clear();
    cluster.coordinators[0].signal(Signal::KILL);
    let sessions =
        "select count(*) from pg_stat_activity where datname = current_database() and application_name like 'drover%'";
    wait_for("the holders' sessions to end", || (table.source.sql(sessions) == "0").then_some(()));
    cluster.add_worker(2, None);
    cluster.finish(&id).failed_with(&["snapshot"]);
    assert_eq!(table.statements(), "pre");

    let resumed = cluster.call(&["resume", &id, "--wait", "--json"]).succeeded();
    assert!(resumed.stderr.contains("not from one point in time"), "{}", resumed.stderr);
    assert_eq!((resumed.count("rowsWritten"), table.statements().as_str()), (table.copied_rows(), "pre,post"));
}

#[test]
fn a_coordinator_with_another_secret_key_refuses_to_join() {
    let cluster = Cluster::start(1);
    let mut stranger = cluster.user.command(&["coordinator", "--listen", "127.0.0.1:0", "--etcd", &cluster.etcd.url]);
    let refused: drover_integration_tests::Finished =
        stranger.env("DROVER_SECRET_KEY", "a key that is not the leader's").output().unwrap().into();
    refused.failed_with(&["DROVER_SECRET_KEY"]);
}
