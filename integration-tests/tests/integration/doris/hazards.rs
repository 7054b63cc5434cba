//! Jobs that would empty their own source, or whose rows a table would not keep.

use drover_integration_tests::proxy::Proxy;

use super::*;

/// The same plugin, for the same cluster behind another port.
fn at_another_address(system: System, plugin: &Value) -> Value {
    let port = system.stand_in().port("sql");
    let proxy = Proxy::at("127.0.0.1:0", port.parse().unwrap());
    serde_json::from_str(&plugin.to_string().replace(&format!(":{port}/"), &format!(":{}/", proxy.port))).unwrap()
}

#[test]
fn a_job_does_not_empty_its_own_source_under_another_address() {
    for system in System::ALL {
        let ((_source, reader), database) = (three_rows(), system.stand_in_database());
        database.create_table("t", "v string", false);
        database.create_table("other", "v string", false);
        run(&reader, database.writer("t", json!({}))).succeeded();
        database.sql("CREATE VIEW shown AS SELECT id, v FROM t");
        let writer = |table: &str, keys: Value| at_another_address(system, &database.writer(table, keys));

        run(&database.reader("t"), writer("t", json!({}))).failed_with(&["the source is the target"]);
        let dropping = format!("DROP DATABASE {}", database.name);
        for (read, erasing) in [("t", "TRUNCATE TABLE t"), ("shown", "TRUNCATE TABLE T"), ("t", dropping.as_str())] {
            run(&database.reader(read), writer("other", json!({"preSql": [erasing]}))).failed_with(&["own source"]);
        }
        run(&database.reader("t"), writer("other", json!({"preSql": ["TRUNCATE TABLE other"]}))).succeeded();
        assert_eq!([rows(&database, "t"), rows(&database, "other")], [THREE_ROWS; 2]);
    }
}

#[test]
fn a_table_of_the_same_name_in_another_cluster_is_another_table() {
    let ((_source, reader), one) = (three_rows(), System::Doris.stand_in_database());
    let mut other = System::StarRocks.stand_in_database();
    other.sql(&format!("CREATE DATABASE {}", one.name));
    other.name.clone_from(&one.name);
    one.create_table("t", "v string", false);
    other.create_table("t", "v string", false);
    run(&reader, one.writer("t", json!({}))).succeeded();
    run(&one.reader("t"), other.writer("t", json!({"preSql": ["TRUNCATE TABLE t"]}))).succeeded();
    assert_eq!(rows(&other, "t"), THREE_ROWS);
}

#[test]
fn rows_are_merged_into_a_table_with_a_sequence_column_only_on_request() {
    let source = Postgres::with("create table t (id int primary key, version int); insert into t values (1, 1)");
    let (target, reader) = (System::Doris.database(), source.reader("t", json!({})));
    target.sql(
        "CREATE TABLE t (id int NOT NULL, version int) UNIQUE KEY (id) DISTRIBUTED BY HASH (id) BUCKETS 1 \
         PROPERTIES (\"replication_num\" = \"1\", \"function_column.sequence_col\" = \"version\")",
    );
    let copy = |mode| Drover::default().call(&["copy", &source.url(), &target.url(), "--table", "t", "--mode", mode]);
    copy("upsert").failed_with(&["has a sequence column"]);
    run(&reader, target.writer("t", json!({"writeMode": "update"}))).failed_with(&["has a sequence column"]);
    assert_eq!(rows(&target, "t"), "");

    let asking = json!({"writeMode": "update", "loadProps": {"function_column.sequence_col": "version"}});
    run(&reader, target.writer("t", asking)).succeeded();
    assert!(format!("{:?}", copy("append").succeeded()).contains("highest sequence"));
    assert_eq!(rows(&target, "t"), "1|1");
}
