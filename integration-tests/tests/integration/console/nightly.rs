//! Schedules, searching, running again, and what the console does when things go wrong.

use drover_integration_tests::browser::Browser;
use drover_integration_tests::browser::keys::{ENTER, SELECT_ALL, TAB};
use drover_integration_tests::process::Signal;
use drover_integration_tests::servers::postgres::{Database, PASSWORD};
use drover_integration_tests::{job, wait_for};
use serde_json::json;

use super::{Console, READ_ONLY_TOKEN};

const ESCAPE: &str = "\u{e00c}";

#[test]
fn a_job_is_scheduled_filled_in_found_and_run_again_and_nothing_starts_unasked() {
    let database = Database::with("create table s as select 1 id; create table t (day text)");
    let reader = database.reader("s", json!({"column": ["'${bizdate}'"]}));
    let job = job(reader, database.writer("t", json!({"preSql": ["delete from t where day = 'old'"]})), json!({}));
    let days = || database.sql("select string_agg(day, ' ' order by day) from t");
    let console = Console::start(1, false, &json!({}));
    let browser = Browser::open(&format!("{}/#/new/paste", console.url));

    browser.type_into("#job-text", &format!("{job}{TAB}"));
    browser.type_into("input[name=bizdate]", "sample");
    browser.type_into("#job-name", "daily load");
    browser.type_into("#cron", "0 2 1 1 *");
    browser.reload();
    let is_restored = || browser.text("input[name=password1]").is_empty() && browser.text("#job-name") == "daily load";
    wait_for("the draft without its password", || is_restored().then_some(()));
    assert!(!browser.evaluate("JSON.stringify(sessionStorage)", "").to_string().contains(PASSWORD));
    assert_eq!(browser.count("#submit:disabled"), 1);
    ["password1", "password2"].iter().for_each(|name| browser.type_into(&format!("input[name={name}]"), PASSWORD));
    browser.click("#check");
    browser.wait_for_text("#findings", "delete from t where day = 'old'");
    browser.evaluate("document.querySelector('#submit').dispatchEvent(new MouseEvent('click', {detail: 2}))", "");
    assert_eq!(console.call("ListSchedules", json!({})).unwrap()["schedules"], json!([]));
    assert_eq!(browser.count("#question"), 0);
    browser.click("#submit");
    browser.wait_for_text("#question", "Some rows are deleted from");
    browser.click("#confirm");

    browser.click("button[name=days]");
    for (field, day) in [("#from", "2023-01-01"), ("#to", "2024-01-01")] {
        let set = format!("Object.assign(document.querySelector('{field}'), {{value: '{day}'}})");
        browser.evaluate(&format!("{set}.dispatchEvent(new Event('input'))"), "");
    }
    browser.click("#plan-days");
    browser.wait_for_text("#question", "2 runs, from 2023-01-01 02:00");
    browser.click("#confirm");
    wait_for("both days", || (days() == "20221231 20231231").then_some(()));

    browser.click("tbody a.name");
    browser.type_into("#find-table", "nothing");
    browser.wait_for_text("main", "No job matches");
    browser.type_into("#find-table", &format!("{SELECT_ALL}public.t"));
    browser.click("tbody a.name");
    browser.wait_for_text("#definition", "'20231231'");
    assert!(!browser.text("#definition").contains(PASSWORD));
    browser.click("#rerun");
    browser.wait_for_text("#question", "public/t");
    browser.press(ESCAPE);
    assert_eq!(browser.count("#question"), 0);
    browser.click("#rerun");
    browser.click("#confirm");
    browser.wait_for_text("main", "Repeats");
    browser.wait_for_text("h1", "Succeeded");
    assert_eq!(days(), "20221231 20231231 20231231");

    console.cluster.coordinators[0].signal(Signal::STOP);
    browser.wait_for_text("main", "The coordinator does not answer");
    console.cluster.coordinators[0].signal(Signal::CONT);
    wait_for("the warning to go", || (!browser.text("main").contains("does not answer")).then_some(()));
    browser.click("#edit-copy");
    browser.wait_for_text("#job-text", "${password1}");
}

#[test]
fn the_read_only_token_sees_a_failed_verification_but_no_row_and_no_button() {
    let database = Database::with("create table s as select 'a-cell' v; create table t (v text)");
    let copy = job(database.reader("s", json!({})), database.writer("t", json!({})), json!({"verify": "only"}));
    let console = Console::start(1, true, &json!({}));
    let id = console.call("SubmitJob", json!({"jobText": copy.to_string()})).unwrap()["jobId"].clone();
    let browser = Browser::open(&format!("{}/#/jobs/{}", console.url, id.as_str().unwrap()));
    browser.type_into("#token", &format!("{READ_ONLY_TOKEN}{ENTER}"));
    browser.wait_for_text("#verification", "Rows differ");
    browser.wait_for_text("h1", "Failed");
    assert_eq!(browser.count("main .heading button, #definition, a[href='#/new']"), 0);
    assert!(!browser.text("main").contains("a-cell"));
}
