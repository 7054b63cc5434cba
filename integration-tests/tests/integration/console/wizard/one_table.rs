//! A job of one table.

use drover_integration_tests::browser::Browser;
use drover_integration_tests::browser::keys::{ENTER, SELECT_ALL, TAB};
use drover_integration_tests::servers::mysql::{self, Flavor};
use drover_integration_tests::servers::postgres::{Database, PASSWORD, USER};
use serde_json::{Value, json};

use super::{mysql_source, postgres_source, submit};
use crate::console::{Console, TOKEN};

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
    browser.wait_for_text("#filter + [role=alert]", "\"nonsense\" does not exist");
    assert_eq!(browser.count("#filter[aria-invalid=true]"), 1);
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

#[test]
fn odd_names_constants_and_statements_outlive_a_mistake_and_a_reload() {
    let source = Database::with(
        r#"create table "t[1-2]" ("$id" int primary key, price int); insert into "t[1-2]" values (1, 10), (2, 20);
           create table t1 as select 8 "$id", 8 price; create table t2 as table t1"#,
    );
    let target = Flavor::Mysql.with(
        "create table copy (`$id` int primary key, price int, unit text); insert into copy values (9, 9, 'old');
         create table log (line text)",
    );
    let console = Console::start(1, false, &json!({"shop": postgres_source(&source)}));
    let browser = Browser::open(&format!("{}/#/new", console.url));
    browser.choose("#source-choice", "datasource:shop");
    browser.type_into("#source-table", r#""t[1-2]""#);
    browser.choose("#target-choice", "system:mysql");
    browser.type_into("#target-url", &[&target.jdbc_url(), TAB, mysql::USER, TAB, mysql::PASSWORD, ENTER].concat());
    browser.type_into("#target-table", "`copy`");
    browser.type_into("#pre-sql-0", "insert into log values ('a;b')");
    browser.click("#add-pre-sql");
    browser.type_into("#pre-sql-1", "truncat table @table");
    browser.wait_for_text("#preview", "20");
    browser.click("#next");

    browser.set_width(390);
    browser.choose("[data-target=unit]", "constant");
    browser.type_into("input[data-target=unit]", "$USD");
    browser.choose("[data-target=price]", "expression");
    browser.type_into("input[data-target=price]", "price * ${rate}");
    browser.type_into("input[name=rate]", "3");
    let target_is_in_view = "document.querySelector('#mapping .name').getBoundingClientRect().right < 390";
    assert!(browser.fits_its_width() && browser.evaluate(target_is_in_view, "") == true);
    browser.set_width(1280);
    browser.click("#next");
    browser.type_into("#channels", ENTER);

    browser.wait_for_text("#findings", "error in your SQL syntax");
    assert_eq!(browser.count("#submit:disabled"), 1);
    browser.click("button[name=mend]");
    browser.type_into("#pre-sql-1[aria-invalid=true]:focus", &format!("{SELECT_ALL}truncate table @table"));

    browser.reload();
    browser.wait_for_text("footer", "Type the password again");
    assert!(!browser.evaluate("JSON.stringify(sessionStorage)", "").to_string().contains(mysql::PASSWORD));
    browser.type_into("#target-password", &format!("{}{ENTER}", mysql::PASSWORD));
    browser.click("#next");
    browser.wait_for_text("input[data-target=unit]", "$USD");
    browser.click("#next");
    browser.type_into("#channels", ENTER);

    let question = submit(&browser);
    assert!(question.contains("removes all rows of") && question.contains("truncate table `copy`"), "{question}");
    assert_eq!(target.sql("select group_concat(`$id`, ' ', price, unit order by 1) from copy"), "1 30$USD,2 60$USD");
    assert_eq!((target.sql("select line from log").as_str(), browser.faults()), ("a;b", Vec::new()));
}

#[test]
fn a_missing_table_is_made_and_edits_to_the_text_are_not_dropped_unasked() {
    let source = Database::with(
        "create table people (id int primary key, name text, secret text);
         insert into people values (1, 'Ann', 'x'), (2, 'Bo', 'y')",
    );
    let target = Flavor::MariaDb.with("select 1");
    let console = Console::start(1, false, &json!({"from": postgres_source(&source), "to": mysql_source(&target)}));
    let browser = Browser::open(&format!("{}/#/new", console.url));
    browser.choose("#source-choice", "datasource:from");
    browser.type_into("#source-table", "people");
    browser.wait_for_text("#preview", "Ann");
    browser.choose("#target-choice", "datasource:to");
    browser.type_into("#target-table", &format!("folk{ENTER}"));
    browser.click("#create-table");
    browser.click("#next");
    browser.click("#column-2");
    browser.click("#next");
    browser.type_into("#channels", ENTER);
    browser.wait_for_text("#findings", "CREATE TABLE");

    let edited = browser.text("#job-text").replace(r#""splitPk""#, r#""where": "id = 2", "splitPk""#);
    browser.type_into("#job-text", &format!("{SELECT_ALL}{}", edited.split_whitespace().collect::<String>()));
    browser.evaluate("history.back()", "");
    browser.type_into("#channels", &format!("{SELECT_ALL}2{ENTER}"));
    browser.click("#keep-text");
    browser.click("#submit");
    browser.wait_for_text("h1", "Succeeded");
    assert_eq!((target.sql("select * from folk").as_str(), browser.faults()), ("2|Bo", Vec::new()));
}
