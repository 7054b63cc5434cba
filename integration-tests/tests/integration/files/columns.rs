//! Which column of a file goes where.

use std::fs;

use drover_integration_tests::drover::plugin;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, Finished, job};
use serde_json::{Value, json};

use super::place::Place;
use super::{declare, odd_files, print, printed, writer};

fn with_files(files: &[&str]) -> Drover {
    let drover = Drover::default();
    for (number, contents) in files.iter().enumerate() {
        fs::write(drover.home.join(format!("{number}.csv")), contents).unwrap();
    }
    drover
}

fn csv(extra: Value) -> Value {
    plugin("txtfilereader", json!({"path": "*.csv", "column": ["*"], "skipHeader": true}), extra)
}

fn load(drover: &Drover, reader: Value, database: &Database) -> Finished {
    drover.run(&job(reader, database.writer("t", json!({"preSql": "truncate t"})), json!({})))
}

#[test]
fn a_header_is_matched_with_a_table_by_name_or_refused_before_the_table_is_emptied() {
    let database = Database::with("create table t (first text, last text)");
    let drover = with_files(&["last,first\nLovelace,Ada\n", "FIRST,Last\nAlan,Turing\n"]);
    load(&drover, csv(json!({})), &database).succeeded();
    assert_eq!(database.sql("select * from t order by 1"), "Ada|Lovelace\nAlan|Turing");
    load(&with_files(&["last,given\nHopper,Grace\n"]), csv(json!({})), &database).failed_with(&["last -> first"]);
    assert_eq!(database.sql("select count(*) from t"), "2");
}

#[test]
fn a_file_without_a_header_goes_by_position_whatever_the_tables_names() {
    let database = Database::with("create table t (col1 text, col0 text)");
    load(&with_files(&["a,b\n"]), csv(json!({"skipHeader": false})), &database).succeeded();
    assert_eq!(database.sql("select col1, col0 from t"), "a|b");
}

#[test]
fn files_with_their_columns_in_another_order_are_read_in_the_order_of_the_first() {
    let many = format!("c,a,b\n{}", "3,1,2\n".repeat(100));
    let drover = with_files(&["a,b,c\n1,2,3\n", &many, "B,A,C\n2,1,3\n"]);
    assert_eq!(printed(print(&drover, csv(json!({"splitSize": 200})), json!({}))), ["1|2|3"; 102]);
}

#[test]
fn an_index_that_means_another_column_in_another_file_is_refused() {
    let drover = with_files(&["id,name,city\n1,Ada,London\n", "id,email,name,city\n2,a@b,Alan,Wilmslow\n"]);
    let read = |column: Value| print(&drover, csv(json!({"column": column})), json!({}));
    read(json!([{"index": 0}, {"index": 1}])).failed_with(&["index 1 would be email in one and name in the other"]);
    assert_eq!(printed(read(json!([{"index": 0}]))), ["1", "2"]);
}

#[test]
fn files_that_have_gained_or_lost_columns_are_read_by_name() {
    let drover = with_files(&["id,name,city\n1,Ada,London\n", "ID,email,name\n2,a@b,Alan\n"]);
    let read = |column: Value| print(&drover, csv(json!({"column": column})), json!({}));
    let all = read(json!(["*"]));
    assert!(all.stderr.contains("Column email is NULL for the files that lack it"), "{}", all.stderr);
    assert_eq!(printed(all), ["1|Ada|London|null", "2|Alan|null|a@b"]);
    let mixed = json!(["email", {"name": "NAME"}, {"index": 0, "type": "long"}, {"value": "x"}]);
    assert_eq!(printed(read(mixed)), ["a@b|Alan|2|x", "null|Ada|1|x"]);
    assert_eq!(printed(read(json!(["city"]))), ["London", "null"]);
    read(json!(["id", "mail"])).failed_with(&["column names mail, which no file"]);
}

#[test]
fn files_that_share_no_name_or_have_none_and_differ_are_refused() {
    print(&with_files(&["a,b\n1,2\n", "c,d\n3,4\n"]), csv(json!({})), json!({}))
        .failed_with(&["1.csv", "files of one table"]);
    print(&with_files(&["1,2\n", "3,4,5\n"]), csv(json!({"skipHeader": false})), json!({}))
        .failed_with(&["files of one table"]);
}

#[test]
fn every_file_that_is_written_has_the_types_that_hold_all_that_are_read() {
    let drover = odd_files("meanings");
    let reader = plugin("parquetreader", json!({"path": "drift"}), json!({}));
    drover.run(&job(reader, writer("parquetwriter", json!({})), json!({}))).succeeded();
    let read = Place::local(&drover.home).by_pyarrow("parquet");
    assert_eq!(read["types"], json!(["id int64", "price decimal128(5, 3)", "note int64"]));
    assert_eq!(read["rows"], json!([["1", "1.500", null], ["1099511627776", "12.345", "7"]]));
}

#[test]
fn a_new_table_holds_the_values_of_every_file() {
    let (drover, database) = (odd_files("meanings"), Database::with("select"));
    let reader = plugin("parquetreader", json!({"path": "drift"}), json!({}));
    drover.run(&job(reader, database.writer("t", json!({"createTable": true})), json!({}))).succeeded();
    assert_eq!(database.sql("select id, price, note from t order by 1"), "1|1.500|\n1099511627776|12.345|7");
}

#[test]
fn a_writers_declared_columns_and_header_take_the_readers_by_name_unless_it_lists_them() {
    let drover = with_files(&["id,last,first\n1,Lovelace,Ada\n"]);
    let place = Place::local(&drover.home);
    let write = |reader, name: &str, keys| drover.run(&job(csv(reader), writer(name, keys), json!({})));
    let columns = |names| json!({"column": declare(names)});
    write(json!({}), "parquetwriter", columns("first string; ID int; last string")).succeeded();
    assert_eq!(place.by_pyarrow("parquet")["rows"], json!([["Ada", "1", "Lovelace"]]));
    write(json!({}), "parquetwriter", columns("id int; first string; surname string")).failed_with(&["last -> first"]);

    let header = json!({"header": ["id", "first", "last"]});
    write(json!({}), "txtfilewriter", header.clone()).succeeded();
    assert_eq!(place.text(), "id,first,last\n1,Ada,Lovelace\n");
    write(json!({"column": [{"index": 0}, {"index": 1}, {"index": 2}]}), "txtfilewriter", header).succeeded();
    assert_eq!(place.text(), "id,first,last\n1,Lovelace,Ada\n");
}

#[test]
fn a_header_has_the_readers_names_or_one_for_each_column() {
    let drover = with_files(&["id,\"a,b\",c\n1,2,3\n"]);
    let write = |header| {
        let keys = json!({"header": header, "fileFormat": "csv"});
        drover.run(&job(csv(json!({})), writer("txtfilewriter", keys), json!({})))
    };
    for header in [json!(true), json!("true"), json!(["*"])] {
        write(header).succeeded();
        assert_eq!(Place::local(&drover.home).text(), "id,\"a,b\",c\n1,2,3\n");
    }
    write(json!(false)).succeeded();
    write(json!(["x", "y"])).failed_with(&["header has 2 names, but there are 3 columns"]);
    assert_eq!(Place::local(&drover.home).text(), "1,2,3\n");
}

#[test]
fn tables_with_their_columns_in_different_orders_are_not_mixed_in_text_files() {
    let database = Database::with("create table a as select 1 x, 2 y; create table b as select 2 y, 1 x");
    let reader = database.reader("", json!({"connection": [{"jdbcUrl": [database.jdbc_url()], "table": ["a", "b"]}]}));
    let drover = Drover::default();
    let write = |keys| drover.run(&job(reader.clone(), writer("txtfilewriter", keys), json!({})));
    write(json!({})).failed_with(&["b has its columns in another order than a"]);
    write(json!({"header": ["x", "y"]})).succeeded();
    assert!(Place::local(&drover.home).text().lines().all(|line| ["x,y", "1,2"].contains(&line)));
}
