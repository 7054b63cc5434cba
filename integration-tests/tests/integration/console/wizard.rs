//! Building a job by clicks and keys.

use drover_integration_tests::browser::Browser;
use drover_integration_tests::browser::keys::{ENTER, SELECT_ALL, TAB};
use drover_integration_tests::servers::postgres::{Database, PASSWORD, USER};
use serde_json::{Value, json};

use super::{Console, TOKEN};

const MARKUP: &str = "<img src=x onerror=alert(1)>";

#[test]
fn a_job_built_in_the_wizard_copies_the_table_and_shows_its_dirty_rows() {
    let source = Database::with(&format!(
        r#"create table "{MARKUP}" (id int primary key, user_name text, "Price" numeric(8,2), born date);
           insert into "{MARKUP}" select i, 'name ' || i, i / 4.0, date '2020-01-01' + i from generate_series(1, 9000) i;
           update "{MARKUP}" set user_name = '=1+1' || repeat('!', 40) where id = 8;
           update "{MARKUP}" set user_name = '{MARKUP}' where id = 7;
           cluster "{MARKUP}" using "{MARKUP}_pkey"; analyze"#
    ));
    let target = Database::with(
        r#"create table copy (id int8 primary key, username varchar(30), "Price" numeric(8,2), born int, shop text not null)"#,
    );
    let datasources = json!({"shop": {"jdbcUrl": source.jdbc_url(), "username": USER, "password": PASSWORD}});
    let console = Console::start(2, true, &datasources);
    let browser = Browser::open(&console.url);

    browser.type_into("#token", &format!("wrong{ENTER}"));
    browser.wait_for_text("[role=alert]", "does not accept this token");
    browser.type_into("#token", &format!("{SELECT_ALL}{TOKEN}{ENTER}"));
    browser.wait_for_text("main", "No jobs yet");
    browser.click("main a[href='#/new']");

    browser.choose("#source-choice", "datasource:shop");
    browser.type_into("#source-table", &format!("\"{MARKUP}\""));
    browser.wait_for_text("#preview", MARKUP);
    assert_eq!((browser.count("main img"), browser.text("#split-key").as_str()), (0, "id"));
    browser.type_into("#filter", &format!("nonsense{TAB}"));
    browser.wait_for_text("#preview [role=alert]", "\"nonsense\" does not exist");
    browser.type_into("#filter", &format!("{SELECT_ALL}id > 5{TAB}"));
    browser.wait_for_text("#preview tbody tr", "name 6");

    browser.choose("#target-choice", "system:postgresql");
    browser.type_into("#target-url", &format!("{}{TAB}{USER}{TAB}wrong{ENTER}", target.jdbc_url()));
    browser.wait_for_text("[role=alert]", "password authentication failed");
    browser.type_into("#target-password", &format!("{SELECT_ALL}{PASSWORD}{ENTER}"));
    browser.type_into("#target-table", "copy");
    browser.click("#next");

    let row = |target: &str| format!("#mapping tr:has([data-target={target}])");
    browser.wait_for_text(&row("username"), "too long");
    browser.wait_for_text(&row("born"), "cannot be converted");
    browser.wait_for_text(&row("shop"), "needs a value");
    assert_eq!(browser.count("#next:disabled"), 1);
    browser.choose("[data-target=born]", "expression");
    browser.type_into("input[data-target=born]", "extract(year from born)::int");
    browser.choose("[data-target=shop]", "constant");
    browser.type_into("input[data-target=shop]", "Joe's 商店");
    browser.click("#next");

    browser.type_into("#channels", &format!("{SELECT_ALL}2"));
    browser.choose("#error-unit", "rows");
    browser.type_into("#error-limit", &format!("1{ENTER}"));

    browser.wait_for_text("#findings", "The job is valid");
    browser.wait_for_text("#findings", "too long");
    browser.click("#download-job");
    let file = browser.downloaded("job.json");
    assert!(!file.contains(PASSWORD) && file.trim() == browser.text("#job-text"), "{file}");
    let setting = &serde_json::from_str::<Value>(&file).unwrap()["job"]["setting"];
    assert_eq!(*setting, json!({"speed": {"channel": 2}, "errorLimit": {"record": 1}}));
    assert!(!browser.evaluate("document.documentElement.outerHTML", "").to_string().contains(PASSWORD));
    browser.click("#submit");

    browser.wait_for_text("h1", "Succeeded");
    let expected = format!(
        r#"(select id, user_name, "Price", extract(year from born)::int, 'Joe''s 商店'::text
            from "{MARKUP}" where id > 5 and id <> 8)"#
    );
    assert_eq!(target.checksum("copy"), source.checksum(&expected));
    assert!(browser.text("#summary").contains("8,994"));
    let cells = browser.count(".split-map .cell");
    assert!(cells > 1 && browser.count(".split-map .done") == cells);
    browser.wait_for_text("#dirty-rows", "too long");
    browser.click("#download-csv");
    assert!(browser.downloaded("dirty-rows.csv").contains(",\"8\",\"'=1+1!"));
    browser.click("#download-jsonl");
    let line: Value = serde_json::from_str(&browser.downloaded("dirty-rows.jsonl")).unwrap();
    assert!(line["row"][1].as_str().unwrap().starts_with("=1+1!"));
    assert_eq!((browser.count("main img"), browser.faults()), (0, Vec::new()));
}
