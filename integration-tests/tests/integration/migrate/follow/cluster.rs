//! A follower on a cluster.

use drover_integration_tests::process::{Daemon, Signal, wait_for};
use drover_integration_tests::{Cluster, job};
use serde_json::json;

use super::{BANK, Pair};

#[test]
fn a_follower_takes_no_slot_outlives_workers_and_leaders_and_is_cut_over_while_it_runs() {
    let (pair, mut cluster) = (Pair::with(BANK), Cluster::start(2));
    cluster.add_worker(1, Some("batch-after-commit=kill@3"));
    let (source, target, writer) = (pair.source.url(), pair.target.url(), pair.start_writer());
    let migrate = |cluster: &Cluster, flag| cluster.command(&["migrate", &source, &target, "--on-cluster", flag]);
    let mut client = Daemon::start(&mut migrate(&cluster, "--follow"), &cluster.user.home.join("client.log"));
    cluster.workers[0].wait_for_exit();
    let id = cluster.call(&["jobs", "--json"]).report()["jobId"].as_str().unwrap().to_owned();
    let goes_on = |cluster: &Cluster| {
        let changes = |job: &serde_json::Value| job["following"]["changes"].as_u64().unwrap_or_default();
        let before = changes(&cluster.wait_until(&id, "a status", |_| true));
        cluster.wait_until(&id, "more changes", |job| changes(job) > before + 50 && job["following"]["heldBytes"] != 0);
    };

    let frozen = cluster.add_worker(1, Some("batch-after-grant=freeze@2"));
    cluster.workers[frozen].wait_for_log("failpoint");
    let drained = cluster.add_worker(1, None);
    goes_on(&cluster);
    let copy = job(
        pair.target.reader("accounts", json!({})),
        json!({"name": "streamwriter", "parameter": {"print": false}}),
        json!({}),
    );
    cluster.run(&copy).succeeded();
    cluster.workers[frozen].signal(Signal::CONT);
    cluster.workers[drained].signal(Signal::TERM);
    assert_eq!(cluster.workers[drained].wait_for_exit().code(), Some(143));
    cluster.coordinators[0].signal(Signal::KILL);
    goes_on(&cluster);
    assert!(cluster.call(&["status", &id]).stdout.contains("changes/s"));

    pair.stop_writer(writer);
    let cutover = migrate(&cluster, "--cutover").output().unwrap();
    assert!(cutover.status.success(), "{cutover:?}");
    assert!(wait_for("the first client's end", || client.exit_status()).success());
    pair.assert_equal();
    assert_eq!(pair.kept(), "0|0");
}
