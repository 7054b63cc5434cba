//! Changing a schedule, and what its runs are said to do.

use drover_integration_tests::browser::Browser;
use drover_integration_tests::browser::keys::SELECT_ALL;
use drover_integration_tests::servers::postgres::Database;
use serde_json::json;

use super::postgres_source;
use crate::console::Console;

#[test]
fn an_edited_schedule_keeps_its_dates_and_rules_and_each_past_day_names_its_own_table() {
    let database = Database::with("create table s as select 1 id");
    let console = Console::start(1, false, &json!({"shop": postgres_source(&database)}));
    let text = "source: shop\ntarget: shop\ntables: {s: {mode: overwrite, to: 'o_${day}', where: 'id < $[yyyy]'}}";
    let mut schedule = json!({"name": "daily", "cron": "0 2 1 1 *", "jobText": text, "params": {"day": "${bizdate}"}});
    (schedule["verify"], schedule["paused"], schedule["lateAfterSeconds"]) = (json!(true), json!(true), json!(77));
    console.call("AddSchedule", schedule).unwrap();

    let browser = Browser::open(&format!("{}/#/schedules", console.url));
    browser.click("button[name=edit]");
    browser.wait_for_text("#job-text", "o_${bizdate}");
    browser.type_into("#cron", &format!("{SELECT_ALL}0 3 * * *"));
    browser.wait_for_text("footer", "Replace schedule");
    browser.click("#check");
    browser.click("#submit");
    browser.click("#confirm");
    browser.wait_for_text("tbody", "0 3 * * *");
    let changed = &console.call("ListSchedules", json!({})).unwrap()["schedules"][0];
    assert_eq!([&changed["paused"], &changed["lateAfterSeconds"]], [&json!(true), &json!(77)]);
    let job = console.call("GetJobText", json!({"schedule": "daily"})).unwrap();
    assert!(job["verify"] == true && job["text"].as_str().unwrap().contains("id < $[yyyy]"), "{job}");

    let days = json!({"name": "daily", "from": "2024-01-01", "to": "2024-01-02", "dryRun": true, "describe": true});
    let planned = console.call("RunSchedule", days).unwrap();
    let erased = planned["erases"].as_array().unwrap().iter().filter_map(|table| table.as_str()?.rsplit('/').next());
    assert_eq!(erased.collect::<Vec<_>>(), ["o_20231231", "o_20240101"], "{planned}");
    assert_eq!(browser.faults(), Vec::<String>::new());
}
