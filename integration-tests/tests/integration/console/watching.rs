//! Watching, cancelling and resuming a job that was pasted in.

use drover_integration_tests::browser::Browser;
use drover_integration_tests::browser::keys::{END, ENTER, TAB};
use drover_integration_tests::servers::postgres::{Database, PASSWORD};
use drover_integration_tests::{job, wait_for};
use serde_json::json;

use super::Console;

#[test]
fn a_pasted_job_is_watched_cancelled_and_resumed() {
    // The last row waits in the target until the gate has a row.
    let database = Database::with(
        "create table source (id int primary key); insert into source select generate_series(1, 8000); analyze source;
         create table target (like source); create table gate ();
         create function wait() returns trigger language plpgsql as
           'begin while not exists (select from gate) loop perform pg_sleep(0.05); end loop; return new; end';
         create trigger wait before insert on target for each row when (new.id = 8000) execute function wait()",
    );
    let reader = database.reader("source", json!({"splitPk": "id", "where": "id > ${least}"}));
    let job = job(reader, database.writer("target", json!({})), json!({}));
    let console = Console::start(1, false, &json!({}));
    let browser = Browser::open(&format!("{}/#/new/paste", console.url));

    browser.type_into("#job-text", &format!("{job}{TAB}"));
    browser.click("#check");
    browser.wait_for_text("#findings [role=alert]", "the variable least has no value");
    assert!(!browser.text("#job-text").contains(PASSWORD));
    browser.type_into("input[name=least]", "0");
    browser.type_into("#job-name", "nightly");
    browser.click("#check");
    browser.wait_for_text("#findings", "The job is valid");
    browser.click("#submit");

    let counts = || [".running", ".waiting"].map(|state| browser.count(&format!(".split-map {state}")));
    wait_for("all splits but the last", || {
        (counts() == [1, 0] && browser.count("#throughput .line") == 1).then_some(())
    });
    browser.type_into(".split-map", END);
    browser.wait_for_text("#splits tbody", "Running");
    assert!(browser.text("#splits tbody").contains("mule"));
    assert!(browser.text("#time-shares").contains("sets the pace"));

    browser.click("nav a[href='#/workers']");
    browser.wait_for_text("tbody", "1 / 4");
    browser.click("nav a[href='#/jobs']");
    browser.wait_for_text("tbody", "Running");
    browser.type_into("tbody a", ENTER);
    browser.type_into("#cancel", ENTER);
    browser.press(&format!("{TAB}{ENTER}"));
    browser.wait_for_text("h1", "Cancelled");
    assert_ne!(database.checksum("target"), database.checksum("source"));

    database.sql("insert into gate default values");
    browser.click("#resume");
    browser.wait_for_text("h1", "Succeeded");
    assert_eq!(database.checksum("target"), database.checksum("source"));

    let background = || browser.evaluate("getComputedStyle(document.body).backgroundColor", "");
    let before = background();
    browser.click("#theme");
    browser.click("#language");
    browser.visit(&console.url);
    browser.wait_for_text("tbody", "成功");
    assert_ne!(background(), before);
    assert_eq!(browser.faults(), Vec::<String>::new());
    assert!(!console.cluster.coordinators[0].log().contains(PASSWORD));
}

#[test]
fn a_hundred_thousand_splits_make_a_small_map_that_leads_to_each() {
    let table = |number| format!("create table t{number} as select generate_series(1, 20000) id; analyze t{number};");
    let database = Database::with(&(0..13).map(table).collect::<String>());
    let reader = database.reader("t[0-12]", json!({"splitPk": "id", "splitFactor": 8000}));
    let writer = json!({"name": "streamwriter", "parameter": {"print": false}});
    let console = Console::start(1, false, &json!({}));
    let id = console.cluster.submit(&job(reader, writer, json!({"speed": {"channel": 2, "record": 1}})));
    let browser = Browser::open(&format!("{}/#/jobs/{id}", console.url));

    browser.type_into(".split-map", END);
    browser.wait_for_text("#splits tbody", "Waiting");
    let total = console.call("GetJob", json!({"jobId": id})).unwrap()["splits"]["total"].as_u64().unwrap();
    let (cells, per_cell) = (browser.count(".split-map .cell"), total.div_ceil(1024));
    assert!(total >= 100_000 && cells <= 1024, "{total} splits in {cells} cells");
    assert_eq!(browser.count("#splits tbody tr"), total - (cells - 1) * per_cell);
}
