//! `filereader` and `filewriter`: one file of a given name, standard input and output, and codecs by extension.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use drover_integration_tests::cluster::Cluster;
use drover_integration_tests::drover::plugin;
use drover_integration_tests::process::{output_of, tool};
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, Finished, job};
use serde_json::{Value, json};

use super::place::Place;
use super::{print, printed};

pub fn from(path: &str, extra: Value) -> Value {
    plugin("filereader", json!({"path": path}), extra)
}

pub fn to(path: &str, extra: Value) -> Value {
    plugin("filewriter", json!({"path": path}), extra)
}

pub fn copy(drover: &Drover, reader: Value, writer: Value) -> Finished {
    drover.run(&job(reader, writer, json!({})))
}

pub fn with_files(files: &[(&str, &str)]) -> Drover {
    let drover = Drover::default();
    for (name, contents) in files {
        fs::create_dir_all(drover.home.join(name).parent().unwrap()).unwrap();
        fs::write(drover.home.join(name), contents).unwrap();
    }
    drover
}

pub fn text_of(drover: &Drover, name: &str) -> String {
    fs::read_to_string(drover.home.join(name)).unwrap()
}

/// Each column of a table, as `name type`.
pub fn columns_of(database: &Database, table: &str) -> String {
    database.sql(&format!(
        "select string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' order by attnum)
         from pg_attribute where attrelid = '{table}'::regclass and attnum > 0"
    ))
}

fn shell(drover: &Drover, script: &str) -> String {
    output_of(Command::new(tool("bash")).args(["-euo", "pipefail", "-c", script]).current_dir(&*drover.home))
}

#[test]
fn a_table_comes_back_the_same_from_every_format() {
    let database = Database::with(
        r#"create table t (id bigint, note text, price numeric(20,2), ratio float8, day date, moment timestamp,
             instant timestamptz, flag bool, bytes bytea, doc jsonb);
           insert into t values
             (1, '', 1.50, 0.1, '2024-02-29', '2024-02-29 01:02:03.456', '2024-11-03 05:30:00+00', true, '\x00ff', '{"a": [1]}'),
             (9007199254740993, E' a;"b",\r\n数据 ', 123456789012345678.91, 'NaN', '0001-01-01', '2024-02-29 01:02:03.000001',
              '2024-11-03 06:30:00+00', false, '', '[]'),
             (3, null, null, null, null, null, null, null, null, null);
           create table copy (like t)"#,
    );
    let drover = Drover::default();
    for name in ["t.csv", "t.TSV", "t.jsonl.gz", "t.xlsx", "t.parquet"] {
        database.sql("truncate copy");
        copy(&drover, database.reader("t", json!({})), to(name, json!({}))).succeeded();
        copy(&drover, from(name, json!({})), database.writer("copy", json!({}))).succeeded();
        let rows = |table| database.sql(&format!("select t::text from {table} t order by id"));
        assert_eq!(rows("copy"), rows("t"), "{name}");
    }
    assert!(
        text_of(&drover, "t.csv").starts_with("id,note,price,ratio,day,moment,instant,flag,bytes,doc\n1,\"\",1.50,")
    );
}

#[test]
fn one_column_comes_back_the_same_whatever_delimiters_it_holds() {
    let database =
        Database::with("create table t as values ('a;b'), ('c;d'), (null), (''), ('e|f'); create table copy (like t)");
    let drover = Drover::default();
    copy(&drover, database.reader("t", json!({})), to("t.csv", json!({}))).succeeded();
    copy(&drover, from("t.csv", json!({})), database.writer("copy", json!({}))).succeeded();
    assert_eq!(database.checksum("copy"), database.checksum("t"));
}

#[test]
fn a_file_is_replaced_only_if_the_mode_says_so_and_the_job_succeeds() {
    let drover = with_files(&[("in.csv", "id\n1\n"), ("bad.csv", "id,a\n1,2\n2,3,4\n"), ("out/t.csv", "old")]);
    fs::set_permissions(drover.home.join("out/t.csv"), fs::Permissions::from_mode(0o600)).unwrap();
    let run = |source, keys| copy(&drover, from(source, json!({})), to("out/t.csv", keys));
    run("in.csv", json!({})).failed_with(&["out/t.csv exists", "overwrite"]);
    run("in.csv", json!({"writeMode": "append"})).failed_with(&["cannot be added to one file"]);
    run("bad.csv", json!({"writeMode": "overwrite"})).failed_with(&["line 3"]);
    run("out/t.csv", json!({"writeMode": "overwrite"})).failed_with(&["the source is the target"]);
    assert_eq!(text_of(&drover, "out/t.csv"), "old");
    run("in.csv", json!({"writeMode": "overwrite"})).succeeded();
    assert_eq!(text_of(&drover, "out/t.csv"), "id\n1\n");
    assert_eq!(Place::local(&drover.home).names(), ["t.csv"]);
    assert_eq!(drover.home.join("out/t.csv").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    copy(&drover, from("in.csv", json!({})), to("out", json!({}))).failed_with(&["gives no format"]);
}

#[test]
fn many_files_become_one_on_each_store_even_if_the_run_is_killed() {
    for place in [Place::local, Place::s3] {
        let drover = with_files(&[("in/1.csv", "id,name\n1,a\n"), ("in/2.csv", "name;id\nb;2\n"), ("in/_SUCCESS", "")]);
        let place = place(&drover.home);
        let path = format!("{}/all.csv", place.keys()["path"].as_str().unwrap());
        let writer = plugin("filewriter", place.keys(), json!({"path": path, "writeMode": "overwrite"}));
        copy(&drover, from("in/1.csv", json!({})), writer.clone()).succeeded();
        let job = drover.save(&job(from("in/", json!({})), writer, json!({})));
        let run = |flags: &[&str], failpoint: &str| -> Finished {
            drover.command(&["run", job]).args(flags).env("DROVER_FAILPOINT", failpoint).output().unwrap().into()
        };
        assert_eq!(run(&[], "mid-copy=kill@2").code, None);
        assert_eq!(place.text(), "id,name\n1,a\n");
        assert_eq!(run(&["--resume"], "mid-publish=kill").code, None);
        run(&["--resume"], "").succeeded();
        assert_eq!((place.names(), place.text()), (vec!["all.csv".to_owned()], "id,name\n1,a\n2,b\n".to_owned()));
    }
}

#[test]
fn a_file_of_an_unknown_kind_is_read_only_if_the_path_asks_for_its_kind() {
    let drover = with_files(&[("in/1.dat", "id\n1\n"), ("in/README.md", "Notes\nby Ann\n")]);
    print(&drover, from("in/", json!({})), json!({})).failed_with(&["names no format", "fileType"]);
    assert_eq!(printed(print(&drover, from("in/*.dat", json!({})), json!({}))), ["1"]);
}

#[test]
fn a_cluster_writes_one_file_and_has_no_standard_input() {
    let drover = with_files(&[("in/1.jsonl", "{\"id\": 1}\n"), ("in/2.jsonl", "{\"id\": 2}\n")]);
    let mut cluster = Cluster::start_with(1, &[]);
    cluster.add_worker_with(2, None, drover.home.to_path_buf());
    let at = |name: &str| drover.home.join(name).display().to_string();
    let submit = |source: &str| -> Finished {
        let job = job(from(source, json!({"inferTypes": true})), to(&at("all.csv"), json!({})), json!({}));
        cluster.command(&["submit", cluster.user.save(&job), "--wait"]).output().unwrap().into()
    };
    submit("-").failed_with(&["no standard input"]);
    submit(&at("in")).succeeded();
    assert_eq!(text_of(&drover, "all.csv"), "id\n1\n2\n");
}

#[test]
fn standard_input_and_output_carry_any_format() {
    let drover = with_files(&[("in.csv", "id;name\n1;a\n"), ("in.jsonl", "{\"id\":1,\"name\":\"a\"}\n")]);
    copy(&drover, from("in.csv", json!({})), to("in.parquet", json!({}))).succeeded();
    shell(&drover, "gzip -k in.jsonl");
    let job = drover.save(&job(from("-", json!({})), to("-", json!({})), json!({})));
    for name in ["in.csv", "in.jsonl.gz", "in.parquet"] {
        let input = fs::File::open(drover.home.join(name)).unwrap();
        let run = Finished::from(drover.command(&["run", job]).stdin(input).output().unwrap()).succeeded();
        assert_eq!(run.stdout, "id,name\n1,a\n", "{name}");
    }
}

#[test]
fn each_codec_agrees_with_its_own_program_and_notices_a_cut_file() {
    let drover = with_files(&[("head", "id\n1\n"), ("tail", "2\n"), ("all.csv", "id\n1\n2\n")]);
    for (extension, program) in [("gz", "gzip"), ("zst", "zstd"), ("xz", "xz"), ("lz4", "lz4"), ("br", "brotli")] {
        let (name, written) = (format!("in.csv.{extension}"), format!("out.csv.{extension}"));
        let streams = if program == "brotli" { "all.csv" } else { "head tail" };
        shell(&drover, &format!("for text in {streams}; do {program} -c <$text; done >{name}"));
        copy(&drover, from(&name, json!({})), to(&written, json!({}))).succeeded();
        assert_eq!(shell(&drover, &format!("{program} -dc <{written}")), "id\n1\n2\n");
        // Without its end mark and checksum, an LZ4 file ends between two blocks.
        shell(&drover, &format!("truncate -s -{} {name}", if program == "lz4" { 8 } else { 2 }));
        print(&drover, from(&name, json!({})), json!({})).failed_with(&[&name, "cannot unpack"]);
    }
    fs::write(drover.home.join("hadoop.lz4"), b"\0\0\0\x05\0\0\0\x06\x50id\n1\n").unwrap();
    assert_eq!(printed(print(&drover, from("hadoop.lz4", json!({})), json!({}))), ["1"]);
}

#[test]
fn a_large_gzip_file_keeps_its_rows_in_order_across_threads() {
    let noise = |row: u64| format!("{:x}", row.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let rows = (0..40_000).map(|row| format!("{row},{}\n", noise(row).repeat(7)));
    let text: String = ["id,note\n".to_owned()].into_iter().chain(rows).collect();
    let drover = with_files(&[("in.csv", &text)]);
    copy(&drover, from("in.csv", json!({})), to("t.csv.gz", json!({}))).succeeded();
    copy(&drover, from("t.csv.gz", json!({})), to("out.csv", json!({}))).succeeded();
    shell(&drover, "cmp in.csv out.csv; gzip -dc t.csv.gz | cmp in.csv");
}

const TYPED: &str = "id,zip,price,mixed,day,odd_day,flag,shout,huge,signed,late\n\
                     1,01234,1.50,1.5,2024-02-29,2024-2-9,true,TRUE,12345678901234567890,+1,1\n\
                     -2,12345,-10.25,2.25,,2024-02-10,false,FALSE,1,-0,\"\"\n";

#[test]
fn a_new_table_gets_a_type_only_where_every_value_comes_back_unchanged() {
    let (drover, database) = (with_files(&[("in.csv", TYPED)]), Database::with(""));
    copy(&drover, from("in.csv", json!({})), database.writer("t", json!({"createTable": true}))).succeeded();
    let expected = "id bigint, zip text, price numeric(18,2), mixed numeric, day date, odd_day text, flag boolean, \
                    shout text, huge numeric(38,0), signed text, late text";
    assert_eq!(columns_of(&database, "t"), expected);
    let mysql = Flavor::MariaDb.with("");
    copy(&drover, from("in.csv", json!({})), mysql.writer("t", json!({"createTable": true}))).succeeded();
    assert_eq!(mysql.sql("select sum(flag) from t"), "1");
    copy(&drover, from("in.csv", json!({"inferTypes": true})), to("typed.csv", json!({}))).succeeded();
    copy(&drover, database.reader("t", json!({})), to("back.csv", json!({}))).succeeded();
    assert_eq!([text_of(&drover, "typed.csv"), text_of(&drover, "back.csv")], [TYPED; 2]);
}

#[test]
fn the_last_value_of_the_last_file_counts_for_a_type() {
    let numbers: String = (0..20_000).map(|row| format!("{row},{row}\n")).collect();
    let drover = with_files(&[("in/1.csv", "a,b\n1,1\n"), ("in/2.csv", &format!("a,b\n{numbers}7,007\n"))]);
    let database = Database::with("");
    let reader = plugin("txtfilereader", json!({"path": "in", "skipHeader": true}), json!({}));
    copy(&drover, reader, database.writer("t", json!({"createTable": true}))).succeeded();
    assert_eq!(columns_of(&database, "t"), "a bigint, b text");
}
