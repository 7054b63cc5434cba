//! Building a job by clicks and keys.

mod checking;
mod many_tables;
mod one_table;
mod schedules;

use drover_integration_tests::browser::Browser;
use drover_integration_tests::servers::{mysql, postgres};
use serde_json::{Value, json};

fn postgres_source(database: &postgres::Database) -> Value {
    json!({"jdbcUrl": database.jdbc_url(), "username": postgres::USER, "password": postgres::PASSWORD})
}

fn mysql_source(database: &mysql::Database) -> Value {
    json!({"jdbcUrl": database.jdbc_url(), "username": mysql::USER, "password": mysql::PASSWORD})
}

/// Submits a job that asks first, waits for its success, and returns the question.
#[track_caller]
fn submit(browser: &Browser) -> String {
    browser.click("#submit");
    browser.wait_for_text("#question", "Start this job now?");
    let question = browser.text("#question");
    browser.click("#confirm");
    browser.wait_for_text("h1", "Succeeded");
    question
}
