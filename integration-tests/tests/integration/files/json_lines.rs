//! JSON Lines, both ways.

use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, job};
use serde_json::json;

use super::by_path::{columns_of, copy, from, text_of, to, with_files};
use super::{print, printed};

#[test]
fn a_new_table_has_every_key_and_loses_no_digit() {
    let lines = concat!(
        "\u{feff}",
        r#"{"id": 9007199254740993, "code": "12", "price": 0.10000000000000000001, "day": "2024-02-29", "doc": {"a": [1]}}"#,
        "\r\n\n",
        r#"{"doc": "text", "id": 2, "code": "\u00e9\"\n", "price": 1e3, "late": true, "none": null}"#,
    );
    let (drover, database) = (with_files(&[("in.ndjson", lines)]), Database::with(""));
    copy(&drover, from("in.ndjson", json!({})), database.writer("t", json!({"createTable": true}))).succeeded();
    assert!(columns_of(&database, "t").starts_with("id bigint, code text, price numeric, day date, doc jsonb"));
    let rows = database.sql("select id, to_json(code), price, day, doc::jsonb, late, none from t order by id");
    let expected =
        "2|\"é\\\"\\n\"|1000||\"text\"|t|\n9007199254740993|\"12\"|0.10000000000000000001|2024-02-29|{\"a\": [1]}||";
    assert_eq!(rows, expected);
}

#[test]
fn a_file_from_postgresql_is_loaded_in_parallel_and_unchanged() {
    let database = Database::with(
        r#"create table t as select g id, case g % 3 when 0 then E'a\n"b"' when 1 then '' end note, g / 7.0::float8 ratio,
             timestamptz '2024-01-01' + g * interval '1.000001 s' moment from generate_series(1, 2000) g;
           create table copy (like t)"#,
    );
    let drover =
        with_files(&[("in.jsonl", &database.sql("select json_strip_nulls(row_to_json(t)) from t order by id"))]);
    let run =
        copy(&drover, from("in.jsonl", json!({"splitSize": 40_000})), database.writer("copy", json!({}))).succeeded();
    assert!(run.stderr.contains("read in 4 splits"), "{}", run.stderr);
    assert_eq!(database.checksum("copy"), database.checksum("t"));
}

#[test]
fn a_line_that_is_no_sound_object_is_dirty_and_brings_no_column() {
    let drover = with_files(&[("in.jsonl", "{\"a\":1}\n{\"b\":2,\n7\n{\"a\":1,\"a\":2}\n{\"a\":3} x\n{\"a\":4}\n")]);
    let run = print(&drover, from("in.jsonl", json!({})), json!({"errorLimit": {"record": 4}}));
    let dirty = drover.dirty_rows(&run);
    assert_eq!(printed(run), ["1", "4"]);
    assert_eq!((dirty.len(), &dirty[2]["reason"]), (4, &json!("line 4: the key \"a\" comes twice")));
}

#[test]
fn a_nested_value_comes_back_as_json_and_one_that_repeats_a_key_is_dirty() {
    let sound = r#"{"o":{"a":{"a":"\":}"},"b":[{"a":1},{"a":2}]}}"#;
    let lines = [sound, r#"{"o":[{"k":{},"k":2}]}"#, r#"{"o":{"k":1,"\u006b":2}}"#].join("\n");
    let (drover, database) = (with_files(&[("in.jsonl", &lines)]), Database::with(""));
    let (reader, writer) = (from("in.jsonl", json!({})), database.writer("t", json!({"createTable": true})));
    let run = drover.run(&job(reader, writer, json!({"errorLimit": {"record": 2}}))).succeeded();
    assert_eq!(drover.dirty_rows(&run).len(), 2);
    drover.run(&job(database.reader("t", json!({})), to("out.jsonl", json!({})), json!({}))).succeeded();
    assert_eq!(text_of(&drover, "out.jsonl").replace(' ', ""), format!("{sound}\n"));
}

#[test]
fn keys_that_differ_only_in_case_keep_their_names() {
    let (database, drover) = (Database::with(r#"create view t as select 1 "Name", 2 "name""#), Drover::default());
    drover.run(&job(database.reader("t", json!({})), to("t.jsonl", json!({})), json!({}))).succeeded();
    assert_eq!(text_of(&drover, "t.jsonl"), "{\"Name\":1,\"name\":2}\n");
}

#[test]
fn one_json_document_is_refused() {
    for contents in ["[{\"a\": 1}]", "{\n  \"a\": 1\n}\n"] {
        print(&with_files(&[("in.json", contents)]), from("in.json", json!({})), json!({}))
            .failed_with(&["JSON Lines"]);
    }
}

#[test]
fn written_values_have_their_own_json_types() {
    let database = Database::with(
        r#"create view t as select 1 id, '' "a""b", null::text c, 1.50 d, true e, array[1, 2] f, '{"x": 1}'::jsonb g"#,
    );
    let drover = Drover::default();
    drover.run(&job(database.reader("t", json!({})), to("t.jsonl", json!({})), json!({}))).succeeded();
    let line = text_of(&drover, "t.jsonl").replace(' ', "");
    assert_eq!(line, concat!(r#"{"id":1,"a\"b":"","c":null,"d":1.50,"e":true,"f":[1,2],"g":{"x":1}}"#, "\n"));
}
