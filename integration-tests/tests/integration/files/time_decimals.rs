//! A file's values, and not its types, say how many decimals the target's times need.

use drover_integration_tests::drover::plugin;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, Finished, job};
use serde_json::json;

use super::odd_files;

const FINE_AND_COARSE: &str = "1|1970-01-01 00:00:01|1970-01-01 00:00:01.000001|timestamp without time zone\n\
    2|1970-01-01 00:00:01.000000123|1970-01-01 00:00:02|timestamp without time zone";

fn load(user: &Drover, file: &str, target: &Database, table: &str) -> Finished {
    user.call(&["copy", file, &target.url(), "--to", table, "--mode", "append"])
}

fn rows(target: &Database, table: &str) -> String {
    target.sql(&format!("select id, fine, coarse, pg_typeof(coarse) from {table} order by id"))
}

#[test]
fn a_new_column_keeps_nanoseconds_and_is_a_timestamp_if_there_are_none() {
    let (user, target) = (odd_files("times"), Database::with(""));
    for (table, file) in [("a", "nanos.parquet"), ("b", "int96.parquet"), ("c", "nanos.orc"), ("d", "mixed/")] {
        let told = format!("{:?}", load(&user, file, &target, table).succeeded());
        assert!(told.contains("made as text") && told.contains(".fine") && !told.contains(".coarse"), "{told}");
        assert_eq!(rows(&target, table), FINE_AND_COARSE, "{file}");

        let (reader, table) = (plugin("filereader", json!({"path": file}), json!({})), format!("{table}_by_job"));
        user.run(&job(reader, target.writer(&table, json!({"createTable": true})), json!({}))).succeeded();
        assert_eq!(rows(&target, &table), FINE_AND_COARSE, "{file}");
    }
    target.sql("create table grown (id bigint)");
    load(&user, "nanos.orc", &target, "grown").succeeded();
    assert_eq!(rows(&target, "grown"), FINE_AND_COARSE);

    load(&user, "list.orc", &target, "listed").succeeded();
    assert_eq!(target.sql("select moments::jsonb ->> 1 from listed"), "1970-01-01 00:00:01.000000123");
}

#[test]
fn a_later_files_nanoseconds_are_not_rounded_into_a_column_that_was_made_without_them() {
    let (user, target) = (odd_files("times"), Database::with(""));
    load(&user, "mixed/1.parquet", &target, "t").succeeded();
    for file in ["nanos.parquet", "int96.parquet", "nanos.orc"] {
        load(&user, file, &target, "t").failed_with(&["00:00:01.000000123 would be rounded to 6 decimals"]);
    }
    assert_eq!(target.sql("select id, pg_typeof(fine) from t"), "1|timestamp without time zone");
}

#[test]
fn a_workbook_widens_only_the_times_that_its_values_outgrow() {
    let source = Database::with(
        "create table t (whole timestamp, opens time, split timestamp); \
         insert into t values ('2024-01-31 08:00:01', '09:30:05', '2024-01-31 08:00:01.25')",
    );
    let (user, target) =
        (Drover::default(), Database::with("create table t (whole timestamp(0), opens time(0), split timestamp(0))"));
    user.call(&["copy", &source.url(), "t.xlsx", "--table", "t"]).succeeded();
    load(&user, "t.xlsx", &target, "t").succeeded();
    assert_eq!(target.sql("table t"), source.sql("table t"));
    let decimals =
        "select datetime_precision from information_schema.columns where table_name = 't' order by ordinal_position";
    assert_eq!(target.sql(decimals), "0\n0\n6");
}
