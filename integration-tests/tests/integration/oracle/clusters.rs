//! One database behind several hosts. A session tells the emulator which server to be.

use drover_integration_tests::proxy::Proxy;
use drover_integration_tests::servers::oracle::Oracle;
use drover_integration_tests::{Drover, job};
use serde_json::{Value, json};

fn session(facts: &[(&str, &str)]) -> Value {
    facts
        .iter()
        .map(|(name, value)| format!("SELECT set_config('drover.{name}', '{value}', false) FROM dual"))
        .collect()
}

#[test]
fn a_job_does_not_empty_its_own_source_through_another_node_or_its_primary() {
    let oracle = Oracle::emulator();
    oracle.create("shared_by_nodes", "id NUMBER(9)");
    oracle.create("filled_by_nodes", "id NUMBER(9)");
    oracle.sql("INSERT INTO shared_by_nodes VALUES (1)");
    let proxy = Proxy::at("127.0.0.1:0", oracle.port.parse().unwrap());
    let url = oracle.jdbc_url().replace(&format!(":{}/", oracle.port), &format!(":{}/", proxy.port));
    let run = |facts: &[(&str, &str)]| {
        let connection = json!([{"jdbcUrl": [url], "table": ["shared_by_nodes"]}]);
        let facts = [facts, &[("server_host", "second")]].concat();
        let reader = oracle.reader("", json!({"connection": connection, "session": session(&facts)}));
        let writer = oracle.writer("filled_by_nodes", json!({"preSql": ["DELETE FROM shared_by_nodes"]}));
        Drover::default().run(&job(reader, writer, json!({})))
    };
    run(&[("rac", "TRUE")]).failed_with(&["own source"]);
    run(&[("database_role", "PHYSICAL STANDBY")]).failed_with(&["own source"]);
    assert_eq!(oracle.sql("SELECT id FROM shared_by_nodes"), "1");
    // Another cluster, and a copy of the database's files.
    run(&[("rac", "TRUE"), ("dbid", "7")]).succeeded();
    run(&[]).succeeded();
}
