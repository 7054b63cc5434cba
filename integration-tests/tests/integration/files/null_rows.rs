//! Rows of nothing but NULLs, and the empty rows of spreadsheets that look like them.

use drover_integration_tests::Drover;
use drover_integration_tests::servers::postgres::Database;
use serde_json::json;

use super::by_path::{copy, from, text_of, to, with_files};
use super::{print, printed};

#[test]
fn rows_of_nulls_come_back_wherever_they_stand() {
    let database = Database::with(
        "create table wide (a int, b text, c date);
         insert into wide values (null, null, null), (1, '', null), (null, null, null), (null, null, null), (2, 'x', null),
           (null, null, null), (null, null, null);
         create table narrow as select b from wide; create table only_nulls as select a, b from wide where a is null",
    );
    let drover = Drover::default();
    for table in ["wide", "narrow", "only_nulls"] {
        database.sql(&format!("drop table if exists copy; create table copy (like {table})"));
        for (format, keys) in
            [("csv", json!({"splitSize": 4})), ("tsv.gz", json!({})), ("xlsx", json!({"sheet": "Ann's rows!"}))]
        {
            let (name, own) = (format!("{table}.{format}"), if format == "xlsx" { keys.clone() } else { json!({}) });
            database.sql("truncate copy");
            copy(&drover, database.reader(table, json!({})), to(&name, own)).succeeded();
            copy(&drover, from(&name, keys), database.writer("copy", json!({}))).succeeded();
            assert_eq!(database.checksum("copy"), database.checksum(table), "{name}");
        }
    }
    database.sql("create table by_server (like wide)");
    let load = format!("\\copy by_server from '{}' csv header", drover.home.join("wide.csv").display());
    drover_integration_tests::process::output_of(database.psql().args(["-c", &load]));
    assert_eq!(database.checksum("by_server"), database.checksum("wide"));
}

#[test]
fn a_wide_table_that_is_mostly_null_keeps_each_value_in_its_place() {
    let value = |place: usize| match place % 5 {
        0 => "g",
        1 => "repeat('x', g % 40)",
        2 => "((g - 150) / 7.0)::numeric(12, 3)",
        3 => "g % 3 = 0",
        _ => "date '2024-02-01' + g",
    };
    // Gaps of every length, across the words of 64 rows and of 64 columns.
    let column = |place| format!("case when g % {} = 0 then {} end c{place}", place + 2, value(place));
    let columns: Vec<String> = (0..131).map(column).collect();
    let database = Database::with(&format!(
        "create table sparse as select {} from generate_series(1, 300) g; create table copy (like sparse)",
        columns.join(", ")
    ));
    let drover = Drover::default();
    for (name, keys) in [
        ("plain.csv", json!({})),
        ("marked.csv", json!({"nullFormat": "\\N", "fieldDelimiter": "||"})),
        ("sparse.parquet", json!({})),
    ] {
        database.sql("truncate copy");
        copy(&drover, database.reader("sparse", json!({})), to(name, keys.clone())).succeeded();
        copy(&drover, from(name, keys), database.writer("copy", json!({}))).succeeded();
        assert_eq!(database.checksum("copy"), database.checksum("sparse"), "{name}");
    }
    let load = format!("\\copy copy from '{}' csv header", drover.home.join("plain.csv").display());
    drover_integration_tests::process::output_of(database.psql().args(["-c", "truncate copy", "-c", &load]));
    assert_eq!(database.checksum("copy"), database.checksum("sparse"));
}

#[test]
fn runs_of_null_rows_that_are_longer_than_a_batch_keep_their_place() {
    let nulls = ",\n".repeat(150_000);
    let text = format!("a,b\n1,2\n{nulls}3,4\n{nulls},");
    let drover = with_files(&[("in.csv", &text)]);
    copy(&drover, from("in.csv", json!({})), to("out.csv", json!({}))).succeeded();
    assert!(text_of(&drover, "out.csv") == text);
}

#[test]
fn the_empty_rows_of_a_spreadsheet_are_no_rows() {
    for (text, keys) in [
        ("a,b\n1,2\n3,4\n,\n,\n\n", json!({})),
        ("a,b\n1,2\n3,4\n,\n,\n,\n,\n,\n,\n", json!({"splitSize": 4})),
        ("a;b\r\n1;2\r\n;\r\n3;4\r\n;\r\n;", json!({})),
        ("Sales,\n,\na,b\n1,2\n,\n3,4\n", json!({})),
        ("a,b\n1,2\n\n3,4\n", json!({})),
        ("a,b\n1,2\n,\n3,4\n,", json!({"csvReaderConfig": {"skipEmptyRecords": true}})),
    ] {
        let run = print(&with_files(&[("in.csv", text)]), from("in.csv", keys), json!({}));
        assert_eq!(printed(run), ["1|2", "3|4"], "{text:?}");
    }
}

#[test]
fn a_row_of_nulls_among_windows_line_ends_needs_a_null_format() {
    let drover = with_files(&[("in.csv", "a,b\n,\n1,2\n")]);
    let write = |keys| copy(&drover, from("in.csv", json!({})), to("out.csv", keys));
    write(json!({"lineDelimiter": "\r\n"})).failed_with(&["nothing but NULLs", "set nullFormat"]);
    write(json!({"lineDelimiter": "\r\n", "nullFormat": ""})).succeeded();
    assert_eq!(printed(print(&drover, from("out.csv", json!({"nullFormat": ""})), json!({}))), ["1|2", "null|null"]);
}
