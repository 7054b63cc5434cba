//! Sync files and migrations.

use drover_integration_tests::browser::Browser;
use drover_integration_tests::browser::keys::{ENTER, SELECT_ALL, TAB};
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::wait_for;
use serde_json::json;

use super::{mysql_source, postgres_source, submit};
use crate::console::Console;

/// A field of a table's entry.
fn of(table: &str, field: &str) -> String {
    format!(":is(li:has([data-table='{table}']) [name={field}])")
}

fn begin(browser: &Browser, kind: &str, source: &str, target: &str) {
    browser.click("nav a[href='#/new']");
    browser.click(&format!("#kind-{kind}"));
    browser.choose("#source-choice", source);
    browser.choose("#target-choice", target);
}

#[test]
fn several_tables_get_a_mode_each_and_only_those_that_lose_rows_are_named() {
    let source = Database::with(
        r#"create table stock (id int primary key); create table orders (like stock including all);
           create table "a*${b}" (id int); create table "ab${b}" (id int); create table users (like stock including all);
           insert into stock values (1), (2); insert into orders table stock; insert into users table stock;
           insert into "a*${b}" table stock"#,
    );
    let target = Flavor::MariaDb.with("create table stock (id int primary key); insert into stock values (7)");
    let console = Console::start(1, false, &json!({"from": postgres_source(&source), "to": mysql_source(&target)}));
    let browser = Browser::open(&console.url);
    begin(&browser, "tables", "datasource:from", "datasource:to");
    browser.click("#next");
    for table in ["stock", "orders", "users", "a*${b}"] {
        browser.click(&format!("[data-table='{table}']"));
    }
    browser.choose(&of("users", "mode"), "overwrite");
    browser.type_into(&of("users", "to"), "dim_users");
    browser.type_into(&of("a*${b}", "to"), "odd");
    browser.choose(&of("orders", "mode"), "upsert");
    browser.reload();
    browser.click("#next");
    browser.type_into("#channels", ENTER);

    browser.wait_for_text("#findings", "already has rows in stock");
    browser.click("button[name=mend]");
    browser.choose(&of("stock", "mode"), "mirror");
    browser.click("#next");
    browser.type_into("#channels", ENTER);
    browser.wait_for_text("#findings", "CREATE TABLE");
    let question = submit(&browser);
    assert!(question.contains("/stock") && !question.contains("dim_users"), "{question}");
    assert_eq!(target.sql("show tables").lines().filter(|name| !name.contains("drover")).count(), 4);
    for table in ["stock", "orders", "dim_users", "odd"] {
        assert_eq!(target.sql(&format!("select group_concat(id order by id) from {table}")), "1,2", "{table}");
    }
    assert_eq!(browser.faults(), Vec::<String>::new());
}

#[test]
fn a_table_goes_to_a_file_and_a_schedule_loads_each_days_file() {
    let database = Database::with("create table s as select i id, 'name ' || i as name from generate_series(1, 3) i");
    let console = Console::start(1, false, &json!({"shop": postgres_source(&database)}));
    let browser = Browser::open(&console.url);
    let file = console.folder.join("s-1.csv");
    begin(&browser, "tables", "datasource:shop", "files");
    browser.type_into("#target-path", file.to_str().unwrap());
    browser.click("#next");
    browser.click("[data-table=s]");
    browser.click("#next");
    browser.type_into("#channels", ENTER);
    browser.click("#submit");
    browser.wait_for_text("h1", "Succeeded");
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "id,name\n1,name 1\n2,name 2\n3,name 3\n");

    begin(&browser, "tables", "files", "datasource:shop");
    browser.type_into("#source-path", console.folder.join("s-${part}.csv").to_str().unwrap());
    browser.click("#next");
    browser.type_into("input[name=to]", "_${bizdate}");
    browser.click("#next");
    browser.type_into("#channels", ENTER);
    browser.type_into("input[name=part][aria-invalid=true]", "1");
    browser.type_into("#cron", &format!("61 2 * * *{TAB}"));
    browser.click("#check");
    browser.type_into("#cron[aria-invalid=true]", &format!("{SELECT_ALL}0 2 1 1 *"));
    browser.click("#check");
    browser.wait_for_text("#findings", "1231");
    browser.click("#submit");
    browser.wait_for_text("h1", "Schedules");
    let name = console.call("ListSchedules", json!({})).unwrap()["schedules"][0]["name"].clone();
    console.call("RunSchedule", json!({"name": name, "from": "2024-01-01", "requestId": "1"})).unwrap();
    wait_for("the run", || {
        let jobs = console.call("ListJobs", json!({"schedule": name})).unwrap();
        (jobs["jobs"][0]["state"] == "JOB_STATE_SUCCEEDED").then_some(())
    });
    assert_eq!(
        database.sql("select string_agg(id || name, ',' order by id) from s_20231231"),
        "1name 1,2name 2,3name 3"
    );
}

#[test]
fn a_migration_names_the_tables_that_it_drops_and_spares_the_others() {
    let source = Flavor::Mysql.with(
        "create table a (id int primary key); create table b like a; create table tmp_c like a;
         insert into a values (1); insert into b values (2)",
    );
    let target = Database::with("create table a as select 7 id; create table own as select 8 id");
    let console = Console::start(1, false, &json!({"old": mysql_source(&source), "new": postgres_source(&target)}));
    let browser = Browser::open(&console.url);
    begin(&browser, "database", "datasource:old", "datasource:new");
    browser.click("#next");
    browser.type_into("#exclude", &format!("tmp_*{ENTER}"));
    browser.type_into("#channels", ENTER);
    browser.wait_for_text("#findings", "already has rows");
    browser.click("button[name=mend]");
    browser.click("#overwrite");
    browser.click("#next");
    browser.click("#verifies");
    browser.click("#next");

    let question = submit(&browser);
    assert!(question.contains("made anew") && question.contains("/a\n") && !question.contains("/b"), "{question}");
    let rows = "select (table a), (table b), (table own), to_regclass('tmp_c') is null";
    assert_eq!((target.sql(rows).as_str(), browser.faults()), ("1|2|8|t", Vec::new()));
}
