//! What the last step learns of a job, and keeps of it.

use drover_integration_tests::browser::Browser;
use drover_integration_tests::browser::keys::TAB;
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{job, wait_for};
use serde_json::{Value, json};

use super::postgres_source;
use crate::console::Console;

const TABLES: &str =
    "create table s (id int primary key); create table t (id int primary key); insert into t values (1)";

fn check(console: &Console, reader: Value, writer: Value) -> Result<Value, String> {
    console.call("CheckJob", json!({"jobText": job(reader, writer, json!({})).to_string()}))
}

#[test]
fn each_server_parses_a_jobs_statements_and_runs_none() {
    let console = Console::start(1, false, &json!({}));
    let source = Database::with(TABLES);
    let try_on = |writer: &dyn Fn(Value) -> Value| {
        let sound = json!(["delete from t;", "create table later (a int)", "insert into later values (1) -- done"]);
        check(&console, source.reader("s", json!({})), writer(json!({"preSql": sound}))).unwrap();
        let faulty = json!({"preSql": sound, "postSql": ["drop table later", "delete form t where"]});
        let refusal = check(&console, source.reader("s", json!({})), writer(faulty)).unwrap_err();
        assert!(refusal.contains("postSql[1] (line 1") && refusal.contains("syntax"), "{refusal}");
    };
    try_on(&|keys| source.writer("t", keys));
    assert_eq!(source.sql("select count(*) from t"), "1");
    for flavor in [Flavor::MariaDb, Flavor::Mysql] {
        let target = flavor.with(TABLES);
        try_on(&|keys| target.writer("t", keys));
        assert_eq!(target.sql("select count(*) from t"), "1");
    }
}

#[test]
fn a_check_names_the_tables_that_a_cascade_empties_too() {
    let database =
        Database::with(&format!("{TABLES}; create table child (id int references t); create table log (a int)"));
    let console = Console::start(1, false, &json!({}));
    let keys = json!({"preSql": ["truncate @table cascade"], "postSql": ["delete from log where a < 3"]});
    let report = check(&console, database.reader("s", json!({})), database.writer("t", keys)).unwrap();
    let tables = |list: &str| -> Vec<&str> {
        let places = report[list]["first"].as_array().unwrap();
        places.iter().filter_map(|place| place.as_str()?.rsplit('/').next()).collect()
    };
    assert_eq!([tables("emptied"), tables("reduced"), tables("replaced")], [vec!["child", "t"], vec!["log"], vec![]]);
    assert_eq!(report["preSql"]["first"], json!(["truncate t cascade"]));
}

#[test]
fn only_the_tables_that_are_added_to_or_merged_by_key_are_named_as_such() {
    let tables = "create table a (id int primary key); create table b (like a including all); create table c (like a including all)";
    let (source, target) = (Database::with(tables), Database::with(tables));
    let console = Console::start(1, false, &json!({"from": postgres_source(&source), "to": postgres_source(&target)}));
    let run = |target: &str, modes: &str| {
        let request = json!({"jobText": format!("source: from\ntarget: {target}\ntables: {{{modes}}}")});
        let report = console.call("CheckJob", request.clone()).unwrap();
        let id = console.call("SubmitJob", request).unwrap();
        let ended =
            || console.call("GetJob", json!({"jobId": id["jobId"]})).ok().filter(|job| !job["endedAt"].is_null());
        (report, wait_for("the job's end", ended))
    };
    let only = |list: &Value| match list.as_array().map(Vec::as_slice) {
        Some([Value::String(one)]) => one.clone(),
        _ => panic!("not one table: {list}"),
    };

    let (report, job) = run("to", "a: {mode: overwrite}, b: {mode: append}, c: {mode: upsert}");
    assert!(only(&job["erases"]).ends_with("/a") && only(&job["appendsTo"]).ends_with("/b"), "{job}");
    assert!(only(&job["mergesInto"]).ends_with("/c") && only(&report["merged"]["first"]).ends_with("/c"), "{job}");

    let (_, job) =
        run(&format!("{}/", console.folder.join("lake").display()), "a: {mode: overwrite}, b: {mode: append}");
    let folder = only(&job["appendsTo"]);
    assert!(folder.starts_with('/') && folder.contains("/lake/b/"), "{job}");
}

#[test]
fn no_password_of_a_pasted_sync_file_is_shown_or_kept() {
    let console = Console::start(1, false, &json!({}));
    let browser = Browser::open(&format!("{}/#/new/paste", console.url));
    let file = "source: postgresql://app:s3cret$1@127.0.0.1/a\n\
                target: {url: mysql://127.0.0.1/b, username: u, password: s3cret2}\n\
                maskKey: s3cret3, and more # note\n\
                tables: {t: {mask: {password: hash}, where: \"k > ${start_key}\"}}\n";
    browser.type_into("#job-text", &format!("{file}{TAB}"));
    browser.type_into("input[name=start_key]:not([type])", "77");
    let values = "[...document.querySelectorAll('[type=password]')].map(field => field.value)";
    assert_eq!(browser.evaluate(values, ""), json!(["s3cret$1", "s3cret2", "s3cret3, and more"]));
    browser.reload();
    browser.wait_for_text("input[name=start_key]", "77");
    assert!(browser.text("#job-text").contains("{password: hash}"));
    assert!(!browser.evaluate("JSON.stringify(sessionStorage)", "").to_string().contains("s3cret"));
}
