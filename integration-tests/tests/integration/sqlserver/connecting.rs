//! URLs, logins and TLS.

use drover_integration_tests::drover::plugin;
use drover_integration_tests::servers::sqlserver::{Database, authority, is_real};
use drover_integration_tests::{Drover, Finished, job};
use serde_json::{Value, json};

fn check(reader: Value) -> Finished {
    let user = Drover::default();
    user.call(&["check", user.save(&job(reader, plugin("streamwriter", json!({}), json!({})), json!({})))])
}

fn check_with(database: &Database, host: &str, options: &str) -> Finished {
    let url = format!("jdbc:sqlserver://{host}:{};DatabaseName={};{options}", database.login.port, database.name);
    check(database.reader("t", json!({"connection": [{"jdbcUrl": [url], "table": ["t"]}]})))
}

#[test]
fn a_certificate_is_checked_when_the_url_asks_for_encryption() {
    let database = Database::with("create table t (a int)");
    let host = &database.login.host;
    for options in ["", "encrypt=false", "encrypt=true;trustServerCertificate=true"] {
        check_with(&database, host, options).succeeded();
    }
    // Only the stand-in's authority is known here.
    if !is_real() {
        check_with(&database, "localhost", "encrypt=true").failed_with(&["TLS failed", "trustServerCertificate"]);
        let trusted = format!("encrypt=true;serverCertificate={}", authority());
        check_with(&database, "localhost", &trusted).succeeded();
        check_with(&database, "localhost", &format!("{trusted};hostNameInCertificate=other.invalid"))
            .failed_with(&["TLS failed"]);
    }
}

#[test]
fn what_cannot_connect_is_refused_with_its_cause_and_without_the_password() {
    let database = Database::with("create table t (a int)");
    let host = &database.login.host;
    let refused = check(database.reader("t", json!({"password": "not-the-s3cret"}))).failed_with(&["18456"]);
    assert!(!refused.stderr.contains("not-the-s3cret"), "{}", refused.stderr);
    check_with(&database, host, "integratedSecurity=true").failed_with(&["SQL Server login"]);
    check_with(&database, host, "encrypt=maybe").failed_with(&["true, false, strict or disable"]);
    check_with(&database, host, "password={open").failed_with(&["write the URL as"]);
    check(database.reader("absent", json!({}))).failed_with(&["absent"]);
}

#[test]
fn a_server_that_says_nothing_is_waited_for_only_so_long() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("jdbc:sqlserver://{};loginTimeout=1", silent.local_addr().unwrap());
    let keys = json!({"username": "u", "column": ["*"], "connection": [{"jdbcUrl": [url], "table": ["t"]}]});
    check(plugin("sqlserverreader", keys, json!({}))).failed_with(&["did not answer in time"]);
}
