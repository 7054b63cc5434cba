//! What a job's page tells of its tables, stages and rows, and of what went wrong.

use drover_integration_tests::browser::Browser;
use drover_integration_tests::servers::mysql::{Flavor, Mysql};
use drover_integration_tests::servers::postgres::{self, Database};
use drover_integration_tests::{Cluster, job, wait_for};
use serde_json::{Value, json};

use super::{Console, READ_ONLY_TOKEN};

const NO_FAULTS: [&str; 0] = [];

fn id_of(job: &Value) -> &str {
    job["jobId"].as_str().unwrap()
}

#[test]
fn a_migration_shows_its_tables_stages_and_differing_rows_on_a_phone_and_in_chinese() {
    let source = Database::with(
        "create table orders (id int primary key, note text); insert into orders select g, 'a' from generate_series(1, 700) g;
         create table people (code text primary key); insert into people values ('x'), ('y'); create table empty (id int);
         analyze",
    );
    let (target, console) = (Database::with("select 1"), Console::start(1, false, &json!({})));
    let migrate =
        |flag| console.cluster.call(&["migrate", &source.url(), &target.url(), "--on-cluster", "--json", flag]);
    let copied = migrate("--verify").succeeded().report();
    assert_eq!((&copied["progress"], &copied["counts"]["tables"]), (&json!(1.0), &Value::Null));
    let found = console.call("GetBreakdown", json!({"jobId": id_of(&copied), "table": "PEO"})).unwrap();
    assert_eq!((&found["allTables"], found["tables"].as_array().unwrap().len()), (&json!(3), 1), "{found}");

    let browser = Browser::open(&format!("{}/#/jobs/{}", console.url, id_of(&copied)));
    browser.wait_for_text("#tables", "3 of 3 copied");
    let cells = |row: u32| browser.text(&format!("#tables tbody tr:nth-child({row})")).replace(['\t', '\n'], " ");
    assert!(cells(2).contains("orders") && cells(2).contains("700 700"), "{}", cells(2));
    assert!(cells(3).contains("people") && cells(3).contains(" 2 2 0"), "{}", cells(3));
    let stages = browser.text("#stages");
    assert!(["create", "copy", "verify"].map(|stage| stages.find(stage).unwrap()).is_sorted(), "{stages}");
    assert_eq!(browser.count("#stages li:not(.good)"), 0);
    browser.wait_for_text("#verification", "No row differs");

    target.sql("update orders set note = 'b' where id = 77");
    let differing = migrate("--verify-only").failed_with(&["differs"]).report();
    assert_eq!(differing["stage"], "verify");
    let found = |table| console.call("ListJobs", json!({"table": table})).unwrap()["jobs"].as_array().unwrap().len();
    assert_eq!([found("public.People"), found("persons")], [2, 0]);
    browser.visit(&format!("{}/#/jobs/{}", console.url, id_of(&differing)));
    browser.wait_for_text("#dirty-rows .values", "id\n77");
    assert_eq!((browser.text("#stages").trim(), browser.count("#stages li.bad")), ("verify", 1));
    assert!(
        browser.text("#summary").contains("Rows that differ\n1") && !browser.text("#summary").contains("Dirty rows")
    );
    browser.set_width(390);
    browser.click("#language");
    browser.wait_for_text("#verification", "数据不一致");
    assert!(browser.fits_its_width());

    browser.click("nav a[href='#/jobs']");
    browser.wait_for_text("tbody", "失败");
    assert!(browser.fits_its_width());
    assert_eq!(
        browser.evaluate("(list => list.scrollWidth <= list.clientWidth)(document.querySelector('.table'))", ""),
        true
    );
    browser.evaluate("document.querySelector('tbody a').focus()", "");
    migrate("--verify-only").failed_with(&["differs"]);
    wait_for("the new job's row", || (browser.count("tbody tr") == 3).then_some(()));
    assert_eq!(browser.evaluate("document.activeElement.hash", ""), format!("#/jobs/{}", id_of(&differing)));
    assert_eq!(browser.faults(), NO_FAULTS);
}

#[test]
fn a_failed_job_shows_the_split_at_fault_and_its_named_values_and_asks_before_it_erases() {
    let database = Database::with(
        "create table a (id int, note text); insert into a values (1, 'ok');
         create table b (like a); insert into b values (2, E'first line\\nsecond line'), (3, E'also\\ntoo long');
         create table c (like a); create table target (id int, note varchar(3))",
    );
    let mut reader = database.reader("a", json!({}));
    reader["parameter"]["connection"][0]["table"] = json!(["a", "b", "c"]);
    let writer = database.writer("target", json!({"preSql": ["truncate target"]}));
    let copy = job(reader, writer, json!({"speed": {"channel": 1}, "errorLimit": {"record": 1}}));
    let console = Console::start(1, true, &json!({}));
    let submitted = console.call("SubmitJob", json!({"jobText": copy.to_string()})).unwrap();
    let browser = Browser::open(&format!("{}/#/jobs/{}", console.url, id_of(&submitted)));
    browser.type_into("#token", &format!("{}\n", super::TOKEN));

    browser.wait_for_text("h1", "Failed");
    browser.wait_for_text("#dirty-rows tbody tr:nth-child(2) .values", "note");
    assert!(browser.text("#dirty-rows .values").contains("id\n2\nnote\nfirst line\nsecond line"));
    let is_whole = "(value => value.scrollHeight <= value.clientHeight)(document.querySelector('.values .bad .datum'))";
    assert_eq!(browser.evaluate(is_whole, ""), true);
    assert_eq!([".failed", ".running"].map(|state| browser.count(&format!(".split-map {state}"))), [1, 0]);
    assert!(browser.text("#tables tbody tr").starts_with('b') && browser.text("#tables tbody .badge") == "Failed");
    for action in ["#rerun", "#resume"] {
        browser.click(action);
        browser.wait_for_text("#question", if action == "#rerun" { "from the start" } else { "Resume this job" });
        let question = browser.text("#question");
        assert!(question.contains("removes"), "{question}");
        assert!(question.contains("public/target") && question.contains("truncate target"), "{question}");
    }
    let watched = console.request("GetBreakdown", &submitted).bearer_auth(READ_ONLY_TOKEN).send().unwrap();
    assert!(watched.status().is_success() && !watched.text().unwrap().contains("first line"));
    assert_eq!(browser.faults(), NO_FAULTS);
}

#[test]
fn a_commit_in_doubt_on_a_server_without_xa_is_settled_by_the_user() {
    let source = Flavor::Mysql.with("create table s (id int primary key); insert into s values (1), (2), (3)");
    let server = Mysql::start(Flavor::MariaDb, "UTC", &["version=10.4.34-MariaDB"]);
    let target = server.database();
    target.sql("create table t (id int)");
    let mut cluster = Cluster::start_with(1, &["--lease-ttl", "3s", "--http", "127.0.0.1:0"]);
    cluster.add_worker(1, Some("after-grant=kill"));
    let id = cluster.submit(&job(source.reader("s", json!({})), target.writer("t", json!({})), json!({})));
    cluster.workers[0].wait_for_exit();
    // The new worker must keep its lease however busy the machine is.
    cluster.coordinator_flags[1] = "60s".to_owned();
    cluster.wait_until(&id, "the loss", |job| job["lostWorkers"] != json!([]));
    cluster.stop_coordinator(0);
    cluster.start_coordinator(0, None);
    cluster.add_worker(1, None);
    cluster.finish(&id).failed_with(&["cannot tell", "these workers"]);

    let browser = Browser::open(&format!("http://{}/#/jobs/{id}", cluster.coordinators[0].http_address()));
    browser.wait_for_text("#unknown", "split 0 (");
    browser.wait_for_text("main", "These workers were lost");
    assert_eq!(["#resume", ".split-map .unknown"].map(|part| browser.count(part)), [0, 1]);
    browser.click("#assume-committed");
    browser.wait_for_text("#question", "stay missing");
    browser.click("#question button:not(#confirm)");
    browser.click("#assume-aborted");
    browser.wait_for_text("#question", "then there twice");
    assert_eq!(target.sql("select count(*) from t"), "0");
    browser.click("#confirm");
    browser.wait_for_text("h1", "Succeeded");
    assert_eq!(target.sql("select group_concat(id order by id) from t"), "1,2,3");
    assert_eq!(browser.faults(), NO_FAULTS);
}

#[test]
fn a_stop_lowers_no_progress_and_is_left_out_of_the_jobs_time() {
    // The last row waits in the target until the gate has a row.
    let database = Database::with(
        "create table source (id int primary key); insert into source select generate_series(1, 8000); analyze source;
         create table target (like source); create table gate ();
         create function wait() returns trigger language plpgsql as
           'begin while not exists (select from gate) loop perform pg_sleep(0.05); end loop; return new; end';
         create trigger wait before insert on target for each row when (new.id = 8000) execute function wait()",
    );
    let mut cluster = Cluster::start_with(1, &[]);
    cluster.add_worker(4, None);
    let reader = database.reader("source", json!({"splitPk": "id"}));
    let id = cluster.submit(&job(reader, database.writer("target", json!({})), json!({})));
    let held = cluster.wait_until(&id, "all rows read", |job| {
        job["counts"]["rowsRead"] == 8000 && job["splits"]["running"] == 1 && job["splits"]["waiting"] == 0
    });
    let cancelled = cluster.call(&["cancel", &id, "--json"]).succeeded().report();
    let part = |job: &Value, name: &str| job[name].as_f64().unwrap();
    assert!(part(&cancelled, "copied") < part(&held, "copied"), "{cancelled}");
    assert!(part(&cancelled, "progress") >= part(&held, "progress") && part(&held, "progress") > 0.5, "{cancelled}");
    assert!(!cluster.call(&["status", &id, "--splits"]).succeeded().stdout.contains("running"));

    cluster.stop_coordinator(0);
    cluster.start_coordinator(0, None);
    let stored = cluster.call(&["status", &id, "--json"]).report();
    assert!((part(&stored, "progress") - part(&cancelled, "progress")).abs() < 1e-9, "{stored}");
    database.sql("insert into gate default values");
    let time = |job: &Value, name: &str| job[name].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let stop = jiff::Timestamp::now().duration_since(time(&cancelled, "endedAt")).as_secs_f64();
    let resumed = cluster.call(&["resume", &id, "--wait", "--json"]).succeeded().report();
    let since_the_stop = time(&resumed, "endedAt").duration_since(time(&cancelled, "endedAt")).as_secs_f64();
    assert!((stop..=since_the_stop).contains(&part(&resumed, "pausedSeconds")), "{stop}: {resumed}");
}

#[test]
fn resuming_and_running_again_name_the_tables_that_a_pattern_takes_now() {
    let source = Database::with("create table other (id int)");
    let target = Database::with("create table pat_a as select 7 id; create table pat_b as table pat_a");
    let login = |database: &Database| json!({"jdbcUrl": database.jdbc_url(), "username": postgres::USER, "password": postgres::PASSWORD});
    let console = Console::start(1, false, &json!({"from": login(&source), "to": login(&target)}));
    let text = "source: from\ntarget: to\ntables: {'pat_*': {mode: overwrite}}";
    let id = console.call("SubmitJob", json!({"jobText": text})).unwrap()["jobId"].clone();
    let browser = Browser::open(&format!("{}/#/jobs/{}", console.url, id.as_str().unwrap()));
    browser.wait_for_text("h1", "Failed");

    source.sql("create table pat_a as select 1 id");
    browser.click("#resume");
    browser.wait_for_text("#question", "public/pat_a");
    assert_eq!(target.sql("table pat_a"), "7");
    browser.click("#confirm");
    browser.wait_for_text("h1", "Succeeded");

    source.sql("create table pat_b as select 2 id");
    browser.click("#rerun");
    browser.wait_for_text("#question", "public/pat_b");
    assert_eq!(target.sql("select (table pat_a), (table pat_b)"), "1|7");
}
