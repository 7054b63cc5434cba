//! Folders and Delta tables as a sync file's target over several nights, and text files as its source.

use std::fs;

use drover_integration_tests::Drover;
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::Database;

use super::{Sync, mysql_url, written};

const TABLE: &str = "create table t (id int primary key, price numeric(6, 2)); insert into t values (1, 1.25), (2, 2)";
const FORMATS: [&str; 3] = ["parquet", "csv", "delta"];
const INCREMENTAL: &str = "tables: {t: {mode: incremental, column: id}}";

fn lake(source: &Database, format: &str) -> Sync {
    Sync::between(&source.url(), &format!("{{path: lake/, fileType: {format}}}"))
}

#[test]
fn an_empty_source_empties_a_folder_only_if_the_file_allows_it() {
    for format in FORMATS {
        let source = Database::with(TABLE);
        let (sync, job) = (lake(&source, format), "tables: {t: {mode: overwrite}}");
        sync.run(job).succeeded();
        source.sql("delete from t");
        sync.run(job).failed_with(&["allowShrink"]);
        sync.user.call(&["copy", "lake/t/", &source.url(), "--to", "kept"]).succeeded();
        assert_eq!(source.sql("select count(*) from kept"), "2");
        sync.run("tables: {t: {mode: overwrite, allowShrink: true}}").succeeded();
        sync.run(job).succeeded();
    }
}

#[test]
fn an_incremental_table_whose_folder_is_gone_is_read_from_its_start() {
    for format in FORMATS {
        let sync = lake(&Database::with(TABLE), format);
        sync.run(INCREMENTAL).succeeded();
        assert_eq!(sync.run(INCREMENTAL).succeeded().count("rowsWritten"), 0);
        fs::remove_dir_all(sync.user.home.join("lake/t")).unwrap();
        assert_eq!(written(&sync.run(INCREMENTAL).succeeded(), "t"), 2);
    }
}

#[test]
fn a_column_that_outgrows_its_delta_table_stops_the_job() {
    for type_ in ["numeric(12, 4)", "text"] {
        let source = Database::with(TABLE);
        let sync = lake(&source, "delta");
        sync.run(INCREMENTAL).succeeded();
        source.sql(&format!("alter table t alter price type {type_}; insert into t values (3, '4.1234')"));
        sync.run(INCREMENTAL).failed_with(&["price is", "cannot hold unchanged"]);
    }
}

#[test]
fn an_overwrite_refuses_a_folder_with_the_files_of_another_program() {
    let sync = lake(&Database::with(TABLE), "parquet");
    fs::create_dir_all(sync.user.home.join("lake/t")).unwrap();
    fs::write(sync.user.home.join("lake/t/data_0.parquet"), "rows").unwrap();
    sync.run("tables: {t: {mode: overwrite}}").failed_with(&["data_0.parquet"]);
}

#[test]
fn a_later_file_is_not_rounded_to_the_types_of_the_first() {
    let (target, user) = (Flavor::MariaDb.with(""), Drover::default());
    let load = |row: &str| {
        fs::write(user.home.join("t.csv"), format!("zip,amount,paid\n{row}\n")).unwrap();
        user.call(&["copy", "t.csv", &mysql_url(&target), "--mode", "append"])
    };
    load("12345,1.50,false").succeeded();
    load("1,1.239,true").failed_with(&["1.239 would be rounded"]);
    assert!(load("01234,2.500,TRUE").succeeded().stderr.contains("lost leading zeros"));
    assert_eq!(target.sql("select concat(sum(amount), ' ', sum(paid)) from t"), "4.00 1");
}
