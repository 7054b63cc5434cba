use std::process::Command;
use std::time::{Duration, Instant};

use drover_integration_tests::live_table::{LiveTable, ROWS};
use drover_integration_tests::process::{Signal, output_of};
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Cluster, Daemon, Drover, Finished, free_port, job, tool, wait_for};
use serde_json::{Value, json};

use super::{has_done_a_split, stream_job};

fn grpcurl(address: &str, request: &Value, method: &str) -> Finished {
    Command::new(tool("grpcurl"))
        .args(["-plaintext", "-d", &request.to_string(), address, method])
        .output()
        .unwrap()
        .into()
}

fn reply(address: &str, request: &Value, method: &str) -> Value {
    serde_json::from_str(&grpcurl(address, request, method).succeeded().stdout).unwrap()
}

#[test]
fn a_job_submitted_by_grpcurl_survives_a_worker_killed_in_the_middle() {
    let (table, mut cluster) = (LiveTable::default(), Cluster::start(1));
    let address = cluster.addresses[0].clone();
    let victim = cluster.add_worker(2, None);
    let id = reply(&address, &json!({"job": table.job(4)}), "drover.v1.Jobs/SubmitJob")["jobId"].clone();

    table.wait_for_a_commit();
    cluster.workers[victim].signal(Signal::KILL);
    assert!(table.copied_rows() < ROWS);
    cluster.add_worker(2, None);

    let job = wait_for("the job's end", || {
        Some(reply(&address, &json!({"jobId": id}), "drover.v1.Jobs/GetJob")).filter(|job| job.get("endedAt").is_some())
    });
    assert_eq!(job["state"], "JOB_STATE_SUCCEEDED", "{job:#}");
    assert_eq!(job["counts"]["rowsWritten"], ROWS.to_string());
    table.assert_copied_once();
}

#[test]
fn a_follower_serves_the_whole_api() {
    let mut cluster = Cluster::start(2);
    let follower = cluster.addresses[1].clone();
    cluster.addresses.remove(0);
    cluster.add_worker(2, None);
    assert_eq!(reply(&follower, &json!({}), "grpc.health.v1.Health/Check")["status"], "SERVING");
    assert!(
        output_of(Command::new(tool("grpcurl")).args(["-plaintext", &follower, "list"])).contains("drover.v1.Jobs")
    );

    let text = stream_job(1, json!({})).to_string().replace("\"sliceRecordCount\":1", "\"sliceRecordCount\":${n}");
    let request = json!({"jobText": text, "params": {"n": "5"}, "requestId": "once"});
    let id = reply(&follower, &request, "drover.v1.Jobs/SubmitJob")["jobId"].as_str().unwrap().to_owned();
    assert_eq!(reply(&follower, &request, "drover.v1.Jobs/SubmitJob")["jobId"], id);
    assert_eq!(cluster.finish(&id).succeeded().count("rowsWritten"), 10);

    assert_eq!(cluster.call(&["jobs", "--json"]).succeeded().stdout.lines().count(), 1);
    assert!(cluster.call(&["workers"]).succeeded().stdout.contains("0/2"));
    assert_eq!(cluster.call(&["status", &id, "--splits"]).succeeded().stdout.matches(" done ").count(), 2);
    let page = reply(&follower, &json!({"jobId": id, "pageSize": 1}), "drover.v1.Jobs/ListSplits");
    assert_eq!((page["splits"].as_array().unwrap().len(), &page["nextPageToken"]), (1, &json!("1")));

    cluster.call(&["status", "nothing"]).failed_with(&["there is no job nothing"]);
    assert!(
        grpcurl(&follower, &json!({"jobText": "{"}), "drover.v1.Jobs/SubmitJob").stderr.contains("InvalidArgument")
    );
    let other = json!({"job": stream_job(9, json!({})), "requestId": "once"});
    assert!(grpcurl(&follower, &other, "drover.v1.Jobs/SubmitJob").stderr.contains("different job"));
}

#[test]
fn without_a_worker_a_job_waits_visibly_and_has_run_no_pre_sql() {
    let (table, mut cluster) = (LiveTable::default(), Cluster::start(1));
    let id = cluster.submit(&table.job(1));
    assert!(cluster.call(&["status", &id]).succeeded().stdout.contains("a worker: none is alive"));
    assert_eq!(table.statements(), "");
    cluster.add_worker(2, None);
    cluster.finish(&id).succeeded();
    table.assert_copied_once();
}

#[test]
fn channels_cap_a_job_across_workers_and_jobs_share_the_workers() {
    let mut cluster = Cluster::start_with(1, &[]);
    for _ in 0..2 {
        cluster.add_worker(2, None);
    }
    let database = Database::with(
        "create table t (id int primary key); insert into t select generate_series(1, 60000); analyze t",
    );
    let slow_job = |target: &str, channels: u32| {
        database.sql(&format!("create table {target} (id int)"));
        let reader = database.reader("t", json!({"splitPk": "id", "splitFactor": 200}));
        job(reader, database.writer(target, json!({})), json!({"speed": {"channel": channels, "record": 200}}))
    };
    let running = |job: &Value| job["splits"]["running"].as_u64().unwrap();
    let first = cluster.submit(&slow_job("a", 3));
    cluster.wait_until(&first, "several splits", |job| {
        assert!(running(job) <= 3);
        running(job) == 3 && job["splits"]["done"].as_u64() > Some(3)
    });
    let second = cluster.submit(&slow_job("b", 4));
    cluster.wait_until(&second, "half of the slots", |job| running(job) == 2 && has_done_a_split(job));
    cluster.wait_until(&first, "half of the slots", |job| running(job) == 2);
}

#[test]
fn cancel_stops_a_running_query_and_skips_post_sql() {
    let mut cluster = Cluster::start_with(1, &[]);
    cluster.add_worker(2, None);
    let database = Database::with("create table t (id int)");
    let connection = json!([{"jdbcUrl": [database.jdbc_url()], "querySql": ["select 1 from pg_sleep(600)"]}]);
    let writer = database.writer("t", json!({"postSql": ["insert into t values (0)"]}));
    let id =
        cluster.submit(&job(database.reader("", json!({"connection": connection, "column": null})), writer, json!({})));
    let sleepers =
        "select count(*) from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'";
    wait_for("the query to start", || (database.sql(sleepers) == "1").then_some(()));

    assert_eq!(cluster.call(&["cancel", &id, "--json"]).succeeded().report()["state"], "JOB_STATE_CANCELLED");
    wait_for("the query to end", || (database.sql(sleepers) == "0").then_some(()));
    assert_eq!(database.sql("select count(*) from t"), "0");
}

#[test]
fn a_lone_coordinator_needs_no_etcd_and_finishes_its_job_after_a_kill() {
    let (table, user) = (LiveTable::default(), Drover::default());
    let address = format!("127.0.0.1:{}", free_port());
    let start = |log: &str| {
        let coordinator =
            Daemon::start(&mut user.command(&["coordinator", "--listen", &address]), &user.home.join(log));
        coordinator.wait_for_log("leading");
        coordinator
    };
    let coordinator = start("first.log");
    let _worker =
        Daemon::start(&mut user.command(&["worker", "--coordinator", &address]), &user.home.join("worker.log"));
    let id = user.call(&["submit", user.save(&table.job(3)), "--coordinator", &address]).succeeded().stdout;
    table.wait_for_a_commit();
    drop(coordinator);
    let _coordinator = start("second.log");
    user.call(&["watch", id.trim(), "--coordinator", &address]).succeeded();
    table.assert_copied_once();
}

#[test]
fn bad_usage_exits_2_and_an_absent_cluster_is_named() {
    let user = Drover::default();
    assert_eq!(user.call(&["run"]).code, Some(2));
    assert_eq!(user.call(&["run", "job.json", "-p", "name"]).code, Some(2));
    user.call(&["run", "absent.json"]).failed_with(&["cannot read absent.json"]);
    let address = format!("127.0.0.1:{}", free_port());
    user.call(&["jobs", "--coordinator", &address]).failed_with(&[&address, "refused", "start one"]);
    assert!(user.call(&["completions", "bash"]).succeeded().stdout.contains("--coordinator"));
}

#[test]
fn a_rate_limit_holds_for_the_whole_job_and_not_for_each_worker() {
    let mut cluster = Cluster::start(1);
    (0..2).for_each(|_| _ = cluster.add_worker(1, None));
    let started = Instant::now();
    let run = cluster.run(&stream_job(1500, json!({"speed": {"channel": 2, "record": 1000}})));
    assert_eq!(run.succeeded().count("rowsWritten"), 3000);
    assert!(started.elapsed() >= Duration::from_millis(2700), "{:?}", started.elapsed());
}
