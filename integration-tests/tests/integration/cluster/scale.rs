use std::time::Duration;

use drover_common::client::Coordinators;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Cluster, simulated, wait_for};
use drover_proto::SubmitJobRequest;
use serde_json::json;

use super::stream_job;

/// The benchmark runs such a plan to its end; here it is enough that a new leader takes it up.
#[test]
fn a_hundred_thousand_splits_and_a_thousand_queued_jobs_fit_a_default_etcd() {
    let mut cluster = Cluster::start_with(1, &["--max-jobs", "1", "--lease-ttl", "10s"]);
    let id = cluster.submit(&simulated::job_of_splits(&Database::with("select 1"), 100_000, 100));
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let coordinators = Coordinators::remote(&cluster.addresses, &Default::default()).unwrap();
        let (coordinators, job_text) = (&coordinators, &stream_job(1, json!({})).to_string());
        // A busy machine may stall etcd, and so cost the leader its term.
        let submit = |number: u32| async move {
            let request =
                &SubmitJobRequest { job_text: job_text.clone(), request_id: number.to_string(), ..Default::default() };
            coordinators
                .call_until_answered(Duration::from_secs(120), |to| async {
                    to.jobs().submit_job(request.clone()).await
                })
                .await
        };
        futures::future::try_join_all((0..1000).map(submit)).await.unwrap();
    });
    let workers = simulated::Workers::start(&cluster, 10, 10);
    let done = |job: &serde_json::Value| job["splits"]["done"].as_u64().unwrap();
    let before = cluster.wait_until(&id, "a thousand splits", |job| done(job) > 1000);
    assert!(before["splits"]["total"].as_u64() >= Some(100_000), "{before:#}");

    cluster.coordinators[0].signal(drover_integration_tests::process::Signal::TERM);
    cluster.coordinators[0].wait_for_exit();
    let granted = workers.grants();
    cluster.start_coordinator(0, None);
    let after = cluster.wait_until(&id, "more splits", |job| done(job) > granted);
    drop(workers);
    assert_eq!(after["splits"]["total"], before["splits"]["total"]);
    assert_eq!(cluster.call(&["jobs", "--limit", "5000"]).succeeded().stdout.matches("queued").count(), 1000);
}

#[test]
fn an_old_job_expires_with_all_its_keys() {
    let mut cluster = Cluster::start_with(1, &["--keep-jobs", "3s", "--keep-history", "3s"]);
    cluster.add_worker(2, None);
    let id = cluster.submit(&stream_job(1, json!({})));
    wait_for("the job to expire", || cluster.call(&["status", &id]).stderr.contains("there is no job").then_some(()));
    assert!(!cluster.etcd.etcdctl(&["get", "--prefix", "/drover/", "--keys-only"]).contains(&id));
}
