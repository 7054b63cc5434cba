//! CSV as spreadsheets, Hive and Spark save it.

use drover_integration_tests::drover::plugin;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, Finished};
use serde_json::{Value, json};

use super::by_path::{copy, from, text_of, to, with_files};
use super::place::Place;
use super::{print, printed};

fn read(contents: &str, keys: Value) -> Finished {
    print(&with_files(&[("in.csv", contents)]), from("in.csv", keys), json!({}))
}

#[test]
fn delimiters_titles_and_empty_rows_change_nothing() {
    let clean = "id,name,price\n1,a;b,\"1,5\"\n2,c,3\n";
    for contents in [
        clean,
        "id;name;price\r\n1;\"a;b\";1,5\r\n2;c;3\r\n",
        "id\tname\tprice\n1\ta;b\t1,5\n2\tc\t3\n",
        "id|name|price|\n1|a;b|1,5|\n2|c|3|\n",
        "\u{feff}sep=;\nid;name;price\n1;\"a;b\";1,5\n;;\n2;c;3\n;;\n;;\n",
        "Sales, 2024;;\n;;\nid;name;price\n1;\"a;b\";1,5\n2;c;3\n",
        &format!("Sales\n{clean}"),
        &format!("Made by,Ann\nOn,2024-01-31\n\n{clean}"),
        &format!(",,\n{clean}"),
    ] {
        let drover = with_files(&[("in.csv", contents)]);
        let datax = plugin("txtfilereader", json!({"path": "in.csv", "skipHeader": true, "splitSize": 10}), json!({}));
        copy(&drover, datax, to("out.csv", json!({}))).succeeded();
        assert_eq!(text_of(&drover, "out.csv"), clean, "{contents:?}");
    }
}

#[test]
fn what_is_ambiguous_is_refused_with_the_key_to_set() {
    read("a;b,c\n1;2,5\n3;4,5\n", json!({"skipHeader": false, "column": ["*"]}))
        .failed_with(&["';'", "fieldDelimiter"]);
    assert_eq!(printed(read("1,a;b,2,3\n4,c;d,5,6\n", json!({"skipHeader": false}))), ["1|a;b|2|3", "4|c;d|5|6"]);
    let titled = "Sales,2024\nid,name,price\n1,a,2\n";
    read(titled, json!({})).failed_with(&["line 2 looks like the header", "skipLines to 1"]);
    assert_eq!(printed(read(titled, json!({"skipLines": 1}))), ["1|a|2"]);
    for titled in
        ["Sales,2024\nid,name\n1,a\n", "Sales,Ann\n\nid,name\n1,a\n", "Sales,Ann,\n,,\nland,2023,2024\nNO,1,2\n"]
    {
        read(titled, json!({})).failed_with(&["looks like the header", "skipLines"]);
    }
    read("name\nSmith; John\nDoe; Jane\n", json!({})).failed_with(&["skipLines", "fieldDelimiter"]);
}

#[test]
fn a_header_with_a_gap_is_no_title() {
    assert_eq!(printed(read(",a,b\nx,y,z\nu,v,w\n", json!({}))), ["u|v|w", "x|y|z"]);
    assert_eq!(printed(read("a,b,\n1,2,\n3,4,5\n", json!({}))), ["1|2|null", "3|4|5"]);
}

#[test]
fn spaces_after_every_delimiter_are_values_under_a_header_that_has_none() {
    assert_eq!(printed(read("id,name\n1, a\n2, b\n", json!({}))), ["1| a", "2| b"]);
}

#[test]
fn a_stray_delimiter_never_moves_a_value_into_a_listed_column() {
    let keys = json!({"column": [{"index": 0}, {"index": 2}]});
    read("id,name,city\n1,Ann,Oslo\n2,Smith, John,Rome\n", keys).failed_with(&["line 3: the row has 4 fields"]);
}

#[test]
fn sparks_dialect_is_read_and_written() {
    let spark = "a,b\n\"say \\\"hi\\\"\",C:\\dir\n\"C:\\\\dir,x\",\n";
    read(spark, json!({})).failed_with(&["dialect to spark"]);
    let drover = with_files(&[("in.csv", spark)]);
    let dialect = json!({"dialect": "spark"});
    copy(&drover, from("in.csv", dialect.clone()), to("plain.csv", json!({}))).succeeded();
    assert_eq!(text_of(&drover, "plain.csv"), "a,b\n\"say \"\"hi\"\"\",C:\\dir\n\"C:\\dir,x\",\n");
    copy(&drover, from("plain.csv", json!({})), to("out.csv", dialect)).succeeded();
    assert_eq!(text_of(&drover, "out.csv"), spark);
}

#[test]
fn a_comma_in_hives_only_column_cuts_no_value() {
    let read = |contents: &str, column: Value| {
        let drover = with_files(&[("out/000000_0", contents)]);
        print(
            &drover,
            Place::local(&drover.home).reader("hdfsreader", json!({"fileType": "text", "column": column})),
            json!({}),
        )
    };
    assert_eq!(printed(read("a,b\nc\n", json!([{"index": 0}]))), ["a,b", "c"]);
    read("a,b\nc,d\n", json!([{"index": 0}])).failed_with(&["each line has a comma", "fieldDelimiter"]);
    assert_eq!(printed(read("a,b\nc,d\n", json!([{"index": 1}]))), ["b", "d"]);
}

#[test]
fn hives_text_keeps_null_empty_text_and_bytes_apart_by_default() {
    let database = Database::with(
        r#"create table t as values (1, '', '\x00ff'::bytea), (2, null, null), (3, '"a, b', ''); create table copy (like t)"#,
    );
    let drover = Drover::default();
    let place = Place::local(&drover.home);
    copy(&drover, database.reader("t", json!({})), place.writer("hdfswriter", json!({"fileType": "text"}))).succeeded();
    assert_eq!(place.text(), "1\u{1}\u{1}AP8=\n2\u{1}\\N\u{1}\\N\n3\u{1}\"a, b\u{1}\n");
    copy(&drover, place.reader("hdfsreader", json!({"fileType": "text"})), database.writer("copy", json!({})))
        .succeeded();
    assert_eq!(database.checksum("copy"), database.checksum("t"));
}
