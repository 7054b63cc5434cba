//! From GaussDB and Oracle to folders of Parquet.

use drover_integration_tests::drover::plugin;
use drover_integration_tests::servers::gaussdb::{self, Mode, PLAIN};
use drover_integration_tests::servers::oracle::Oracle;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Cluster, Drover, job};
use serde_json::json;

/// Loads a table's folder into a new table, and returns its database.
fn load(user: &Drover, folder: &str, columns: &str) -> Database {
    let target = Database::with(&format!("create table t ({columns})"));
    let reader = plugin("parquetreader", json!({"path": user.home.join("out").join(folder)}), json!({}));
    user.run(&job(reader, target.writer("t", json!({})), json!({}))).succeeded();
    target
}

#[test]
fn a_cluster_exports_gaussdb_under_one_snapshot_and_verifies_it() {
    // Only a real server keeps a materialized view's books in tables, and only the stand-in has inheritance.
    let source = gaussdb::Database::with(
        Mode::Pg,
        PLAIN,
        r#"create table large (id int primary key, note text);
           insert into large select g, repeat(md5(g::text), 8) from generate_series(1, 50000) g;
           create schema "a b"; create table "a b"."Parent" (id int); insert into "a b"."Parent" values (1);
           create table heir (id int); insert into heir values (2); create table skipped (id int)"#,
    );
    source.sql("analyze large");
    source.sql(match gaussdb::is_real() {
        true => "create incremental materialized view counted as select id from skipped",
        false => r#"create materialized view counted as select 1 as n; alter table heir inherit "a b"."Parent""#,
    });
    let url = source.url();
    let mut cluster = Cluster::start(1);
    cluster.add_worker(2, None);
    let run = cluster.call(&["migrate", &url, "out", "--exclude", "skip*", "--verify", "--on-cluster", "--json"]);
    let report = run.succeeded().report();
    assert_eq!(report["verification"]["rows"], 50_002);
    let notes = report["notes"].to_string();
    assert!(
        ["3 tables", "ranges of id", "one snapshot", "materialized view public.counted"]
            .iter()
            .all(|phrase| notes.contains(phrase)),
        "{notes}"
    );

    let user = &cluster.user;
    let is_whole = "select count(distinct id), bool_and(note = repeat(md5(id::text), 8)) from t";
    assert_eq!(load(user, "public.large", "id int, note text").sql(is_whole), "50000|t");
    assert_eq!(load(user, "a b.Parent", "id int").sql("table t"), "1");
    assert!(!user.home.join("out/public.skipped").exists());
    source.sql("delete from heir");
    user.call(&["migrate", &url, "out", "--exclude", "skip*", "--verify-only"]).failed_with(&["extra in public.heir"]);
    source.sql(r#"create table "t[1-2]" (id int); insert into "t[1-2]" values (7)"#);
    user.call(&["migrate", &url, "out", "--include", "t?1-2?"]).succeeded();
    assert_eq!(load(user, "public.t%5B1-2%5D", "id int").sql("table t"), "7");
}

#[test]
fn oracle_is_exported_at_one_scn() {
    let (oracle, user) = (Oracle::emulator(), Drover::default());
    for (table, value) in [("exported_a", "1.50"), ("exported_b", "-2.25")] {
        oracle.create(table, "id NUMBER(9) PRIMARY KEY, amount NUMBER(8,2)");
        oracle.sql(&format!("INSERT INTO {table} VALUES (1, {value})"));
    }
    let run = user.call(&["migrate", &oracle.url(), "out", "--include", "EXPORTED_*", "--verify", "--json"]);
    assert_eq!(run.succeeded().report()["verification"]["rows"], 2);
    assert_eq!(load(&user, "DROVER.EXPORTED_B", "id int, amount numeric").sql("table t"), "1|-2.25");

    let mut reads = oracle.statements();
    reads.retain(|sql| sql.starts_with("SELECT * FROM \"DROVER\".\"EXPORTED_") && sql.contains("AS OF SCN"));
    let scns: Vec<&str> = reads.iter().filter_map(|sql| sql.rsplit(' ').next()).collect();
    assert!(scns.len() >= 2 && scns.iter().all(|scn| *scn == scns[0]), "{reads:?}");
    user.call(&["migrate", &oracle.url(), "out", "--include", "absent"]).failed_with(&["absent matches no table"]);
}
