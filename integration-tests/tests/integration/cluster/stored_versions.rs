//! What earlier releases stored must open in this one. The files beside this are never edited, only added to.

use drover_integration_tests::Cluster;

#[test]
fn a_half_copied_job_and_a_watermark_of_version_1_are_taken_up() {
    let mut cluster = Cluster::start_in(&[("DROVER_SECRET_KEY", "the key of the version 1 records")], 0, &[]);
    for (key, value) in include_str!("version-1.tsv").lines().filter_map(|line| line.split_once('\t')) {
        cluster.etcd.etcdctl(&["put", key, value]);
    }
    cluster.add_coordinator(None);
    cluster.add_worker(1, None);
    assert_eq!(cluster.finish("20270101-0810-yrhvsgza").succeeded().count("rowsWritten"), 6);
    assert_eq!(cluster.workers[0].log().matches("1\tx\n").count(), 3, "only the second split was left");
    assert!(cluster.call(&["watermark", "show", "orders"]).succeeded().stdout.contains("42"));
}

#[test]
fn a_record_of_a_later_version_is_refused_and_left_alone() {
    let cluster = Cluster::start(0);
    let (key, value) = ("/drover/watermarks/orders/record", r#"{"version":2,"record":{}}"#);
    cluster.etcd.etcdctl(&["put", key, value]);
    let coordinator = cluster.user.call(&["coordinator", "--listen", "127.0.0.1:0", "--etcd", &cluster.etcd.url]);
    coordinator.failed_with(&["version 2", "a later Drover"]);
    assert!(cluster.etcd.etcdctl(&["get", key]).contains(value));
}
