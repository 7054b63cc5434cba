//! Schedules, history and alerts.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_integration_tests::Cluster;
use drover_integration_tests::process::Signal;
use drover_integration_tests::row_log;
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::{Database, PASSWORD};

use super::*;

const EACH_SECOND: &str = "* * * * * *";
const NEW_YEAR: &str = "0 0 1 1 *";

fn cluster_with(coordinators: usize, flags: &[&str]) -> Cluster {
    let mut cluster = Cluster::start_in(&[ANY_HTTP_PORT], coordinators, &[&["--lease-ttl", "3s"], flags].concat());
    cluster.add_worker(4, None);
    cluster
}

/// Adds one row with `value` to the table `t`.
fn adding(database: &Database, value: &str) -> Value {
    let reader = json!({"name": "streamreader", "parameter": {"sliceRecordCount": 1, "column": [{"type": "string", "value": value}]}});
    job(reader, database.writer("t", json!({})), json!({"speed": {"channel": 1}}))
}

fn add(cluster: &Cluster, name: &str, job: &Value, cron: &str, flags: &[&str]) -> Finished {
    cluster.call(&[&["schedule", "add", name, cluster.user.save(job), "--cron", cron], flags].concat())
}

fn lines(cluster: &Cluster, arguments: &[&str]) -> Vec<Value> {
    let listing = cluster.call(&[arguments, &["--json"]].concat()).succeeded();
    listing.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn wait_for_jobs(cluster: &Cluster, filter: &[&str], count: usize) -> Vec<Value> {
    wait_for("the jobs", || Some(lines(cluster, &[&["jobs"], filter].concat())).filter(|jobs| jobs.len() >= count))
}

fn rows(database: &Database) -> usize {
    database.sql("select count(*) from t").parse().unwrap()
}

#[test]
fn each_time_fires_once_though_leaders_die_between_the_job_and_the_schedule() {
    let (mut cluster, database) = (cluster_with(2, &[]), Database::with("create table t (at timestamp)"));
    let job = adding(&database, "$[yyyy-mm-dd] $[hh24:mi:ss]");
    add(&cluster, "tick", &job, "*/2 * * * * *", &[]).succeeded();
    wait_for("a run", || (rows(&database) > 0).then_some(()));
    cluster.start_coordinator(1, Some("before-schedule-stored=kill"));
    cluster.coordinators[0].signal(Signal::KILL);
    cluster.coordinators[1].wait_for_exit();
    cluster.start_coordinator(0, None);
    let before = rows(&database);
    wait_for("the missed runs", || (rows(&database) > before + 3).then_some(()));
    cluster.call(&["schedule", "pause", "tick"]).succeeded();
    let gaps =
        "select string_agg(distinct gap::text, ' ') from (select at - lag(at) over (order by at) as gap from t) g";
    assert_eq!(database.sql(gaps), "00:00:02");
    let jobs = lines(&cluster, &["jobs", "--schedule", "tick"]);
    assert!(jobs.windows(2).all(|pair| pair[0]["submittedAt"].as_str() > pair[1]["endedAt"].as_str()), "{jobs:#?}");
}

#[test]
fn past_days_are_filled_in_once_each_and_a_run_can_be_found_and_repeated_after_it_has_expired() {
    let (mut cluster, database) =
        (cluster_with(1, &["--keep-jobs", "1s"]), Database::with("create table t (day text)"));
    let flags = ["--zone", "Asia/Shanghai", "-p", "month=$[add_months(yyyymm,-1)]"];
    add(
        &cluster,
        "daily",
        &adding(&database, "${bizdate} ${month}"),
        "0 */12 * * *",
        &[&flags[..], &["--paused"]].concat(),
    )
    .succeeded();
    let days = ["schedule", "run", "daily", "--from", "2024-02-29", "--to", "2024-03-01"];
    assert_eq!(lines(&cluster, &[&days[..], &["--dry-run"]].concat())[1]["dates"]["${bizdate}"], "20240229");
    cluster.call(&days).succeeded();
    let found = wait_for_jobs(&cluster, &["--table", "PUBLIC.t", "--state", "succeeded", "--since", "1h"], 2);
    assert_eq!(database.sql("select string_agg(day, ', ' order by day) from t"), "20240228 202401, 20240229 202402");
    for filter in [["--table", "other"], ["--state", "failed"], ["--until", "2020-01-01"], ["--name", "weekly"]] {
        assert!(lines(&cluster, &[&["jobs"], &filter[..]].concat()).is_empty(), "{filter:?}");
    }

    let first = found[1]["jobId"].as_str().unwrap();
    wait_for("its expiry", || (lines(&cluster, &["status", first])[0]["hasExpired"] == true).then_some(()));
    cluster.start_coordinator(0, None);
    cluster.call(&["status", first, "--splits"]).failed_with(&["expired", "drover rerun"]);
    let text = cluster.call(&["rerun", first, "--print-job"]).succeeded().stdout;
    assert!(text.contains("20240228 202401") && text.contains("${password1}") && !text.contains(PASSWORD), "{text}");
    assert_eq!(cluster.call(&["rerun", first, "--wait", "--json"]).succeeded().report()["rerunOf"], first);
    assert_eq!(database.sql("select count(*) from t where day = '20240228 202401'"), "2");
    assert_eq!(lines(&cluster, &["jobs", "--name", "DAI"]).len(), 3);

    let metrics = wait_for("the metric", || {
        let metrics = curl(&[&format!("http://{}/metrics", cluster.coordinators[0].http_address())]).1;
        metrics.contains("drover_schedule_last_success_timestamp_seconds{schedule=\"daily\"} 1").then_some(metrics)
    });
    assert!(metrics.contains("drover_schedule_late{schedule=\"daily\"} 0"), "{metrics}");
}

#[test]
fn a_schedule_that_cannot_work_is_refused_with_the_cause() {
    let cluster = Cluster::start(1);
    add(&cluster, "a", &small_job(), "0 25 * * *", &[]).failed_with(&["no cron expression"]);
    add(&cluster, "a", &small_job(), "0 0 30 2 *", &[]).failed_with(&["no time to come"]);
    add(&cluster, "a", &small_job(), NEW_YEAR, &["--zone", "Mars"]).failed_with(&["no time zone"]);
    add(&cluster, "a/b", &small_job(), NEW_YEAR, &[]).failed_with(&["name takes"]);
    add(&cluster, "a", &json!({"job": {}}), NEW_YEAR, &[]).failed_with(&["content"]);
    add(&cluster, "a", &small_job(), NEW_YEAR, &["-p", "day=$[yyyymmd]"]).failed_with(&["$[yyyymmd] is no date"]);
    add(&cluster, "a", &small_job(), NEW_YEAR, &["--after", "b"]).failed_with(&["no schedule b"]);
    for _ in 0..2 {
        add(&cluster, "a", &small_job(), NEW_YEAR, &[]).succeeded();
    }
    add(&cluster, "a", &small_job(), "0 0 2 1 *", &[]).failed_with(&["--replace"]);
    add(&cluster, "b", &small_job(), NEW_YEAR, &["--after", "a"]).succeeded();
    add(&cluster, "a", &small_job(), NEW_YEAR, &["--after", "b", "--replace"]).failed_with(&["wait for itself"]);
    cluster.call(&["schedule", "run", "a", "--from", "2024-01-01"]).failed_with(&["uses no date"]);
    cluster.call(&["schedule", "remove", "a"]).failed_with(&["b waits for a"]);
    cluster.call(&["schedule", "remove", "b"]).succeeded();
    assert_eq!(lines(&cluster, &["schedule", "list"]).len(), 1);
}

#[test]
fn the_operators_file_adds_changes_and_removes_its_schedules() {
    let mut cluster = Cluster::start(0);
    let path = cluster.user.home.join("schedules.json");
    cluster.coordinator_flags.push(format!("--schedules={}", path.display()));
    let entry = |job| json!({"schedule": NEW_YEAR, "job": job});
    std::fs::write(&path, json!({"good": entry(small_job()), "bad": entry(json!("{}"))}).to_string()).unwrap();
    cluster.add_coordinator(None);
    cluster.add_worker(2, None);
    for name in ["bad", "good"] {
        cluster.call(&["schedule", "run", name]).succeeded();
    }
    wait_for_jobs(&cluster, &["--schedule", "good", "--state", "succeeded"], 1);
    wait_for_jobs(&cluster, &["--schedule", "bad", "--state", "failed"], 1);
    cluster.call(&["schedule", "remove", "bad"]).failed_with(&["--schedules"]);
    cluster.call(&["schedule", "pause", "good"]).succeeded();

    std::fs::write(&path, json!({"good": entry(job(made_up_rows(1), nowhere(), json!({})))}).to_string()).unwrap();
    cluster.start_coordinator(0, None);
    let schedules = lines(&cluster, &["schedule", "list"]);
    assert!(schedules.len() == 1 && schedules[0]["paused"] == true, "{schedules:#?}");
    assert_eq!(schedules[0]["runs"].as_array().unwrap().len(), 1);
}

struct Received {
    target: String,
    signature: String,
    body: String,
}

/// A webhook on loopback. It refuses what it gets while it is closed, as each service does.
#[derive(Clone, Default)]
struct Receiver {
    taken: Arc<Mutex<Vec<Received>>>,
    refusals: Arc<Mutex<Option<usize>>>,
}

impl Receiver {
    fn listen(&self) -> String {
        let (listener, receiver) = (TcpListener::bind("127.0.0.1:0").unwrap(), self.clone());
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || listener.incoming().for_each(|stream| drop(receiver.answer(stream.unwrap()))));
        url
    }

    fn answer(&self, stream: std::net::TcpStream) -> std::io::Result<()> {
        let mut reader = BufReader::new(stream);
        let head: Vec<String> =
            reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name)).unwrap_or_default().to_owned();
        let (target, mut body) = (header("POST "), String::new());
        reader.by_ref().take(header("content-length: ").parse().unwrap_or(0)).read_to_string(&mut body)?;
        let is_closed = self.refusals.lock().unwrap().as_mut().map(|refusals| *refusals += 1).is_some();
        let status = if is_closed && (target.starts_with("/json") || target.starts_with("/slack")) { 503 } else { 200 };
        if !is_closed {
            self.taken.lock().unwrap().push(Received { target, signature: header("drover-signature: "), body });
        }
        let reply = json!({"errcode": u8::from(is_closed), "code": u8::from(is_closed)}).to_string();
        write!(
            reader.get_mut(),
            "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{reply}",
            reply.len()
        )
    }

    fn wait_for(&self, count: usize) -> Vec<Received> {
        wait_for("alerts", || {
            let mut taken = self.taken.lock().unwrap();
            (taken.len() >= count).then(|| std::mem::take(&mut *taken))
        })
    }

    fn cluster(&self, webhooks: impl Fn(&str) -> Value) -> Cluster {
        let mut cluster = Cluster::start(0);
        let path = cluster.user.home.join("alerts.json");
        std::fs::write(&path, json!({"followerLag": "1s", "webhooks": webhooks(&self.listen())}).to_string()).unwrap();
        cluster.coordinator_flags.push(format!("--alerts={}", path.display()));
        cluster.add_coordinator(None);
        cluster
    }
}

fn signed(key: &str, text: &str) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), text.as_bytes())
}

#[test]
fn a_failure_reaches_every_webhook_through_outages_and_holds_no_value() {
    let (receiver, database) = (Receiver::default(), Database::with("create table t (v text check (v = 'other'))"));
    *receiver.refusals.lock().unwrap() = Some(0);
    let mut cluster = receiver.cluster(|url| {
        let secret = |format| ["json", "dingtalk", "feishu"].contains(&format).then_some("key");
        let webhook =
            |format| json!({"format": format, "url": format!("{url}/{format}?token=hush"), "secret": secret(format)});
        ["json", "slack", "dingtalk", "feishu", "wecom"].map(webhook).into()
    });
    cluster.add_worker(2, None);
    let submit = ["submit", cluster.user.save(&adding(&database, "a-cell")), "--wait", "--name", "<!channel> load"];
    cluster.call(&submit).failed_with(&["dirty"]);
    wait_for("refusals", || receiver.refusals.lock().unwrap().filter(|refusals| *refusals >= 10));
    assert!(!cluster.coordinators[0].log().contains("hush"));
    cluster.start_coordinator(0, None);
    *receiver.refusals.lock().unwrap() = None;

    for Received { target, signature, body } in receiver.wait_for(5) {
        assert!(body.contains("load failed at copy") && !body.contains("a-cell"), "{body}");
        let sent: Value = serde_json::from_str(&body).unwrap();
        let url = reqwest::Url::parse(&format!("http://localhost{}", target.split(' ').next().unwrap())).unwrap();
        let option = |name| url.query_pairs().find(|(key, _)| key == name).unwrap().1.into_owned();
        assert_eq!(body.contains("<!channel>"), url.path() == "/json", "{body}");
        match url.path() {
            "/json" => assert_eq!(signature, format!("sha256={}", hex::encode(signed("key", &body)))),
            "/slack" => assert!(sent["text"].is_string()),
            "/dingtalk" => assert_eq!(
                option("sign"),
                BASE64_STANDARD.encode(signed("key", &format!("{}\nkey", option("timestamp"))))
            ),
            "/feishu" => {
                let key = format!("{}\nkey", sent["timestamp"].as_str().unwrap());
                assert_eq!(sent["sign"], BASE64_STANDARD.encode(signed(&key, "")));
            }
            _ => assert!(sent["msgtype"] == "text" && sent["text"]["content"].is_string()),
        }
    }
    database.sql("alter table t drop constraint t_v_check");
    cluster.call(&submit).succeeded();
    assert!(receiver.wait_for(5).iter().all(|alert| alert.body.contains("load has succeeded again")));
}

#[test]
fn a_schedule_has_recovered_only_once_no_day_is_missing() {
    let setup = "create table t (day text constraint late check (day not in ('20240101', '20240103')))";
    let (receiver, database) = (Receiver::default(), Database::with(setup));
    let mut cluster = receiver.cluster(|url| json!([{"url": format!("{url}/json")}]));
    cluster.add_worker(2, None);
    add(&cluster, "daily", &adding(&database, "${gmtdate}"), "0 2 * * *", &["--zone", "UTC", "--paused"]).succeeded();
    let run = |from: &str, to: &str, succeeded: usize| {
        cluster.call(&["schedule", "run", "daily", "--from", from, "--to", to]).succeeded();
        wait_for_jobs(&cluster, &["--state", "succeeded"], succeeded);
    };
    run("2024-01-01", "2024-01-04", 2);
    database.sql("alter table t drop constraint late");
    run("2024-01-03", "2024-01-03", 3);
    run("2024-01-01", "2024-01-01", 4);
    let shown = |alert: &Received| {
        let sent: Value = serde_json::from_str(&alert.body).unwrap();
        format!("{} {:.10}", sent["event"].as_str().unwrap(), sent["scheduledFor"].as_str().unwrap())
    };
    let alerts: Vec<String> = receiver.wait_for(3).iter().map(shown).collect();
    assert_eq!(alerts, ["failed 2024-01-01", "failed 2024-01-03", "recovered 2024-01-01"]);
}

#[test]
fn a_run_that_no_worker_takes_is_reported_late() {
    let receiver = Receiver::default();
    let cluster = receiver.cluster(|url| json!([{"url": url, "events": ["late"]}]));
    add(&cluster, "stuck", &small_job(), EACH_SECOND, &["--late-after", "1s"]).succeeded();
    let alert: Value = serde_json::from_str(&receiver.wait_for(1)[0].body).unwrap();
    assert_eq!((&alert["event"], &alert["schedule"]), (&json!("late"), &json!("stuck")));
    assert!(cluster.call(&["schedule", "list"]).stdout.contains("late; waits for its job"));
    assert_eq!(lines(&cluster, &["jobs"]).len(), 1);
}

#[test]
fn a_follower_that_is_held_up_is_reported_as_lagging() {
    let (receiver, server) = (Receiver::default(), row_log::shared(Flavor::MariaDb));
    let (source, target) = (server.database().as_user(row_log::FOLLOWER), server.database());
    source.sql("create table items (id int primary key, v text); insert into items values (1, 'old')");
    let mut cluster = receiver.cluster(|url| json!([{"url": url, "events": ["lagging"]}]));
    cluster.add_worker(2, None);
    let mut follow =
        cluster.command(&["migrate", &row_log::url(&source), &row_log::url(&target), "--follow", "--on-cluster"]);
    let _client = Daemon::start(&mut follow, &cluster.user.home.join("client.log"));
    let id = wait_for_jobs(&cluster, &[], 1)[0]["jobId"].as_str().unwrap().to_owned();
    cluster.wait_until(&id, "following", |job| job["stage"] == "follow");

    let lock = format!("'{}'", target.name);
    target.sql(&format!("xa start {lock}; delete from items; xa end {lock}; xa prepare {lock}"));
    source.sql("update items set v = 'a-cell'");
    let body = receiver.wait_for(1).remove(0).body;
    target.sql(&format!("xa rollback {lock}"));
    let alert: Value = serde_json::from_str(&body).unwrap();
    assert_eq!((&alert["event"], &alert["jobId"]), (&json!("lagging"), &json!(id)));
    assert!(
        alert["lagSeconds"].as_u64() >= Some(1) && body.contains("behind its source") && !body.contains("a-cell"),
        "{body}"
    );
    wait_for("the change", || (target.sql("select v from items") == "a-cell").then_some(()));
}

#[test]
fn the_read_only_token_can_watch_but_neither_act_nor_read_a_value() {
    const WATCHER: &str = "token-of-watchers-0123";
    let mut cluster = Cluster::start_in(&[TOKENS[0], TOKENS[1], ("DROVER_READ_ONLY_TOKEN", WATCHER)], 2, &[]);
    cluster.add_worker(2, None);
    let database = Database::with("create table t (v int)");
    let id = cluster.submit(&adding(&database, "a-cell"));
    cluster.finish(&id).failed_with(&["a-cell"]);
    for address in &cluster.addresses {
        let call = |arguments: &[&str]| {
            finish(cluster.command(arguments).env("DROVER_TOKEN", WATCHER).env("DROVER_COORDINATOR", address))
        };
        for arguments in [&["jobs", "--json"][..], &["status", &id, "--splits", "--json"], &["watch", &id, "--json"]] {
            let Finished { stdout, stderr, .. } = call(arguments);
            assert!(stdout.contains("JOB_STATE_FAILED") && !(stdout + &stderr).contains("a-cell"), "{arguments:?}");
        }
        call(&["schedule", "list"]).succeeded();
        for arguments in [
            &["submit", "job.json"][..],
            &["cancel", &id],
            &["resume", &id],
            &["rerun", &id],
            &["rerun", &id, "--print-job"],
            &["dirty", &id],
            &["schedule", "add", "a", "job.json", "--cron", NEW_YEAR],
        ] {
            call(arguments).failed_with(&["read-only token"]);
        }
    }
}
