//! `txtfilereader`, on files as people save them.

use std::fs;
use std::process::Command;

use drover_integration_tests::drover::plugin;
use drover_integration_tests::process::output_of;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, Finished, job};
use serde_json::{Value, json};

use super::{print, printed};

fn reader(extra: Value) -> Value {
    plugin("txtfilereader", json!({"path": ["in.csv"], "column": ["*"]}), extra)
}

fn with_file(contents: impl AsRef<[u8]>) -> Drover {
    let drover = Drover::default();
    fs::write(drover.home.join("in.csv"), contents).unwrap();
    drover
}

fn read(contents: impl AsRef<[u8]>, extra: Value) -> Finished {
    print(&with_file(contents), reader(extra), json!({}))
}

#[test]
fn line_ends_marks_quotes_and_empty_lines_change_nothing() {
    let utf16: Vec<u8> = "\u{feff}id,name\r\n1,数据\r\n2,b\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for contents in [
        "id,name\n1,数据\n2,b".as_bytes(),
        "\u{feff}\"id\",\"name\"\r\n\"1\",\"数据\"\r\n\"2\",\"b\"\r\n\x1a".as_bytes(),
        "id,name\r1,数据\r2,b\r".as_bytes(),
        "\n\nid, name\n\n1, \"数据\" \n  \n2 , b,\n\n".as_bytes(),
        &utf16,
    ] {
        assert_eq!(printed(read(contents, json!({"skipHeader": "true"}))), ["1|数据", "2|b"]);
    }
}

#[test]
fn spaces_belong_to_a_value_unless_every_delimiter_has_one_or_the_job_says_so() {
    assert_eq!(printed(read("1, a ,b\n", json!({}))), ["1| a |b"]);
    assert_eq!(printed(read("1, a , b\n", json!({}))), ["1|a|b"]);
    assert_eq!(printed(read("1, a ,b\n", json!({"csvReaderConfig": "{\"trimWhitespace\": true}"}))), ["1|a|b"]);
    assert_eq!(printed(read("1, a , b\n", json!({"csvReaderConfig": {"trimWhitespace": false}}))), ["1| a | b"]);
}

#[test]
fn a_line_of_bare_delimiters_is_a_row_or_not_as_the_job_says() {
    let with = |keys| read("1,a\n,\n", keys);
    assert_eq!(printed(with(json!({}))), ["1|a"]);
    with(json!({"fieldDelimiter": ","})).failed_with(&["line 2: every field is empty", "skipEmptyRecords"]);
    assert_eq!(printed(with(json!({"csvReaderConfig": {"skipEmptyRecords": true}}))), ["1|a"]);
    assert_eq!(printed(with(json!({"csvReaderConfig": {"skipEmptyRecords": false}}))), ["1|a", "|"]);
    assert_eq!(printed(with(json!({"nullFormat": ""}))), ["1|a", "null|null"]);
}

#[test]
fn a_file_that_the_job_describes_wrongly_is_refused_with_the_key_to_set() {
    read("id;price\n1;2,5\n", json!({"skipHeader": true, "fieldDelimiter": ","})).failed_with(&[
        "in.csv",
        "';'",
        "fieldDelimiter",
    ]);
    read(b"\x1f\x8b\x08\0", json!({"compress": "none"})).failed_with(&["set compress to gzip"]);
    for titled in ["Sales \"2024\n\nid,name\n1,a\n", "Sales,\n,\nid,name\n1,a\n"] {
        assert_eq!(printed(read(titled, json!({"skipHeader": true}))), ["1|a"]);
        assert_eq!(printed(read(titled, json!({"skipHeader": true, "skipLines": 2}))), ["1|a"]);
    }
    read("Sales\n1,a\n", json!({"skipHeader": true})).failed_with(&["line 1 looks like a title", "skipLines"]);
    read("", json!({"path": "absent/*.csv"})).failed_with(&["there is no file at absent/*.csv"]);
}

#[test]
fn an_unquoted_empty_field_is_null_and_a_quoted_one_is_empty_text() {
    let database =
        Database::with("create table t (id int, a text, b text); create table n (id int, a smallint, b int)");
    let load = |contents, table, extra| {
        with_file(contents).run(&job(reader(extra), database.writer(table, json!({})), json!({}))).succeeded();
        database.sql(&format!("select t::text from {table} t"))
    };
    assert_eq!(load("1,,\"\"\n", "t", json!({"nullFormat": ""})), "(1,,\"\")");
    assert_eq!(load("1,,\n", "n", json!({})), "(1,,)");
}

#[test]
fn an_unmatched_quote_never_merges_rows() {
    for contents in ["1\t\"abc\n2\tdef\n", "1\t\"abc\n2\t\"def\n"] {
        let run =
            print(&with_file(contents), reader(json!({"fieldDelimiter": "\t"})), json!({"errorLimit": {"record": 9}}));
        run.failed_with(&["line 1: a quote is not closed", "useTextQualifier"]);
    }
    let keys = json!({"fieldDelimiter": "\\t", "csvReaderConfig": {"useTextQualifier": false, "safetySwitch": false}});
    assert_eq!(printed(read("1\t\"abc\n2\tdef\n", keys)), ["1|\"abc", "2|def"]);
}

#[test]
fn text_in_another_encoding_is_decoded_or_dirty() {
    let gbk = b"1,\xca\xfd\xbe\xdd\xcd\xac\xb2\xbd\n";
    assert_eq!(printed(read(gbk, json!({"encoding": "GBK"}))), ["1|数据同步"]);
    read(gbk, json!({})).failed_with(&["line 1", "not valid UTF-8", "encoding"]);
    read(b"1,a\n2,\x81\n", json!({"encoding": "gbk"})).failed_with(&["line 2", "not valid GBK"]);
}

#[test]
fn columns_are_picked_and_typed_and_bad_rows_are_kept_whole() {
    let drover = with_file("7,2024.02.29,true,1.5\n8,2024.02.30,true,1\n9,2024.03.01\n");
    let columns = json!([
        {"index": 3, "type": "DOUBLE"}, {"value": "x", "type": "string"}, {"index": "0", "type": "long"},
        {"index": 1, "type": "date", "format": "yyyy.MM.dd"}, {"index": 2, "type": "boolean"},
    ]);
    let run = print(&drover, reader(json!({"column": columns})), json!({"errorLimit": {"record": 2}}));
    let dirty = drover.dirty_rows(&run);
    assert_eq!(printed(run), ["1.5|x|7|2024-02-29 00:00:00|true"]);
    assert_eq!(
        (&dirty[0]["row"], &dirty[0]["reason"]),
        (&json!(["9", "2024.03.01"]), &json!("line 3: the row has 2 fields, but 4 are expected"))
    );
    assert_eq!(dirty[1]["row"], json!(["1", "x", "8", "2024.02.30", "true"]));
}

#[test]
fn the_coarse_types_of_datax_lose_no_digit_and_no_offset() {
    let database = Database::with("create table t (a numeric, b numeric, c timestamptz)");
    let drover = with_file("123456789012345678901,12345678901234567.89,2024-01-01 08:00:00.123456+08\n");
    let columns = json!([{"index": 0, "type": "long"}, {"index": 1, "type": "double"}, {"index": 2, "type": "date"}]);
    drover.run(&job(reader(json!({"column": columns})), database.writer("t", json!({})), json!({}))).succeeded();
    let row = database.sql("select a, b, c at time zone 'UTC' from t");
    assert_eq!(row, "123456789012345678901|12345678901234567.89|2024-01-01 00:00:00.123456");
}

#[test]
fn a_date_keeps_its_nanoseconds() {
    let columns =
        json!([{"index": 0, "type": "date"}, {"index": 1, "type": "date", "format": "dd/MM/yyyy HH:mm:ss.SSSSSSSSS"}]);
    let run = read("2024-02-29 01:02:03.123456789,29/02/2024 01:02:03.000000001\n", json!({"column": columns}));
    assert_eq!(printed(run), ["2024-02-29 01:02:03.123456789|2024-02-29 01:02:03.000000001"]);
}

#[test]
fn compressed_files_are_read_whole_or_refused() {
    let drover = with_file("id\n1\n");
    let script = r#"
import bz2, gzip, pathlib, zipfile, zlib
def save(name, contents): pathlib.Path(name).write_bytes(contents)
save("gzip", gzip.compress(b"id\n1\n") + gzip.compress(b"2\n"))
save("bzip2", bz2.compress(b"id\n1\n") + bz2.compress(b"2\n"))
save("deflate", zlib.compress(b"id\n1\n2\n"))
save("hadoop-snappy", b"\0\0\0\x07\0\0\0\x09\x07\x18id\n1\n2\n")
with zipfile.ZipFile("zip", "w") as archive:
    archive.writestr("a.csv", "id\n1", zipfile.ZIP_DEFLATED)
    archive.writestr("__MACOSX/._a.csv", "litter")
    archive.writestr("more/b.csv", "id\n2")
"#;
    output_of(Command::new("python3").args(["-c", script]).current_dir(&*drover.home));
    for name in ["gzip", "bzip2", "deflate", "hadoop-snappy", "zip"] {
        let run = || print(&drover, reader(json!({"path": name, "compress": name, "skipHeader": true})), json!({}));
        assert_eq!(printed(run()), ["1", "2"], "{name}");
        let whole = fs::read(drover.home.join(name)).unwrap();
        fs::write(drover.home.join(name), &whole[..whole.len() - 5]).unwrap();
        run().failed_with(&[name]);
    }
}

#[test]
fn folders_and_wildcards_find_each_visible_file_once() {
    let drover = Drover::default();
    for name in ["d/a.csv", "d/b.txt", "d/x-1/c.csv", "d/x-2/[d].csv", "d/.hidden/e.csv", "d/_temporary/f.txt"] {
        fs::create_dir_all(drover.home.join(name).parent().unwrap()).unwrap();
        fs::write(drover.home.join(name), name).unwrap();
    }
    let found = |reader| printed(print(&drover, reader, json!({})));
    assert_eq!(found(reader(json!({"path": ["d/*.csv", "d/a.csv"]}))), ["d/a.csv", "d/x-1/c.csv", "d/x-2/[d].csv"]);
    assert_eq!(found(reader(json!({"path": "d/x-?/[d].csv"}))), ["d/x-2/[d].csv"]);
    let hadoop = |path: &str| {
        let keys = json!({"defaultFS": "file:///", "fileType": "text", "path": drover.home.join(path)});
        found(plugin("hdfsreader", keys, json!({})))
    };
    assert_eq!(hadoop("d/*.csv"), ["d/a.csv"]);
    assert_eq!(hadoop("d/x-{1,3}"), ["d/x-1/c.csv"]);
    assert_eq!(hadoop("d/"), ["d/a.csv", "d/b.txt", "d/x-1/c.csv", "d/x-2/[d].csv"]);
}

#[test]
fn compression_that_the_job_denies_is_never_read_as_a_header() {
    let drover = Drover::default();
    let script = r#"
import lzma, pathlib, zlib
text = b"id,name\n1,a\n"
files = {"deflate": zlib.compress(text) + zlib.compress(b"2,b\n"), "xz": lzma.compress(text), "zstd": b"\x28\xb5\x2f\xfd..",
         "hadoop-snappy": b"\0\0\0\x04\0\0\0\x06\x04\x0cid,a", "encoding and compress": b"\x1b\x9f\x03\xf8"}
for name, contents in files.items(): pathlib.Path(name).write_bytes(contents)
"#;
    output_of(Command::new("python3").args(["-c", script]).current_dir(&*drover.home));
    let read = |keys: Value| print(&drover, plugin("txtfilereader", keys, json!({"skipHeader": true})), json!({}));
    for name in ["deflate", "xz", "zstd", "hadoop-snappy", "encoding and compress"] {
        let run = read(json!({"path": name, "compress": "none", "column": [{"index": 0}]})).failed_with(&[]);
        assert!(run.stderr.lines().any(|line| line.matches(name).count() > 1), "{}", run.stderr);
    }
    assert_eq!(printed(read(json!({"path": "deflate", "compress": "deflate"}))), ["1|a", "2|b"]);
    assert_eq!(printed(self::read("x^2,x\u{1}\n", json!({"fieldDelimiter": ","}))), ["x^2|x\u{1}"]);
}

#[test]
fn in_a_file_of_one_column_an_empty_line_is_the_null_that_postgresql_wrote() {
    assert_eq!(printed(read("\na\n\n\"\"\n", json!({"nullFormat": ""}))), ["", "a", "null", "null"]);
    assert_eq!(printed(read("\n\n", json!({"nullFormat": ""}))), ["null", "null"]);
}

#[test]
fn a_csv_from_postgresql_is_loaded_in_parallel_and_unchanged() {
    let database = Database::with(
        r#"create table t as select g id, case g % 4 when 0 then E'a\n9,"b"\r\n' when 1 then '' when 2 then ' c ' end note,
             timestamp '2024-01-01' + g * interval '1.000001 s' moment from generate_series(1, 3000) g;
           create table copy (like t)"#,
    );
    let drover = with_file(database.sql("copy t to stdout csv header"));
    let keys = json!({"skipHeader": true, "nullFormat": "", "splitSize": 20_000});
    let run = drover.run(&job(reader(keys), database.writer("copy", json!({})), json!({}))).succeeded();
    assert!(run.stderr.contains("read in 6 splits"), "{}", run.stderr);
    assert_eq!(database.checksum("copy"), database.checksum("t"));
}
