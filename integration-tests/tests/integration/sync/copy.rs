//! `drover copy`, with files and pipes as its ends.

use std::fs::{self, File};

use drover_integration_tests::Drover;
use drover_integration_tests::servers::postgres::{Database, Postgres};

use super::finish;

const NOTES: &str = "create table notes (id int primary key, body text, at timestamptz, day date);
    insert into notes values (1, '', '2024-01-01 10:00:00.5+00', '2024-01-01'), (2, null, null, '2024-01-02'),
      (3, E'a,\"b\"\\n${c}', null, '2024-01-02'); create table other (n int); insert into other values (7)";

#[test]
fn a_table_becomes_one_file_that_is_replaced_only_by_a_mode() {
    let (source, user) = (Database::with(NOTES), Drover::default());
    let copy = |flags: &[&str]| user.call(&[&["copy", &source.url(), "out.csv", "--table", "notes"], flags].concat());
    let saved = || fs::read_to_string(user.home.join("out.csv")).unwrap();
    copy(&["--exclude", "at,day"]).succeeded();
    assert_eq!(saved(), "id,body\n1,\"\"\n2,\n3,\"a,\"\"b\"\"\n${c}\"\n");
    copy(&[]).failed_with(&["overwrite"]);
    copy(&["--mode", "overwrite", "--exclude", "at,body", "--where", "body like '%${c}'"]).succeeded();
    assert_eq!(saved(), "id,day\n3,2024-01-02\n");
    copy(&["--table", "other"]).failed_with(&["takes one table"]);
}

#[test]
fn many_new_tables_are_all_rehearsed_before_any_is_made() {
    let source = Database::with(
        "do $$ begin for n in 100..219 loop execute format('create table t%s as select 1 id', n); end loop; end $$",
    );
    let target = Database::with("create type t219 as enum ()");
    let copy = || Drover::default().call(&["copy", &source.url(), &target.url(), "--table", "*"]);
    let made = || target.sql("select count(*) from pg_tables where schemaname = 'public'");
    copy().failed_with(&["making a table", "t219"]);
    assert_eq!(made(), "0");
    target.sql("drop type t219");
    copy().succeeded();
    assert_eq!(made(), "120");
}

#[test]
fn rows_come_back_from_a_file_as_they_were() {
    let (source, user) = (Database::with(NOTES), Drover::default());
    for file in ["notes.csv", "notes.csv.gz", "notes.parquet", "notes.jsonl"] {
        let target = Database::with("create table notes (day date, at timestamptz, body text, id int)");
        user.call(&["copy", &source.url(), file, "--table", "notes"]).succeeded();
        user.call(&["copy", file, &target.url(), "--verify"]).succeeded();
        assert_eq!(target.checksum("(select id, body, at, day from notes)"), source.checksum("notes"), "{file}");
        user.call(&["copy", file, &target.url()]).failed_with(&["already has rows in notes"]);
    }
}

#[test]
fn a_query_goes_through_a_pipe_into_a_new_table() {
    let (source, target, user) = (Database::with(NOTES), Postgres::shared().database(), Drover::default());
    let printed = user.call(&["copy", &source.url(), "-", "--query", "select id, day from notes order by 1 desc"]);
    let printed = printed.succeeded().stdout;
    assert_eq!(printed, "id,day\n3,2024-01-02\n2,2024-01-02\n1,2024-01-01\n");
    fs::write(user.home.join("piped"), printed).unwrap();
    let mut load = user.command(&["copy", "-", &target.url(), "--to", "days"]);
    finish(load.stdin(File::open(user.home.join("piped")).unwrap())).succeeded();
    user.call(&["copy", "-", &target.url(), "--to", "days", "--mode", "overwrite"])
        .failed_with(&["the source is empty"]);
    user.call(&["copy", "-", &target.url(), "--to", "days", "--mode", "append"]).succeeded();
    assert_eq!(target.sql("select sum(id), max(day) - min(day) from days"), "6|1");
}

#[test]
fn each_table_gets_a_folder_and_one_table_the_folder_itself() {
    let (source, target, user) = (Database::with(NOTES), Postgres::shared().database(), Drover::default());
    let copy = |flags: &[&str]| user.call(&[&["copy", &source.url()], flags].concat());
    copy(&["lake/", "--table", "*"]).succeeded();
    copy(&["lake/", "--table", "*"]).failed_with(&["lake/notes"]);
    copy(&["lake/", "--table", "*", "--mode", "append"]).succeeded();
    user.call(&["copy", "lake/other/", &target.url()]).succeeded();
    assert_eq!(target.sql("select n from other"), "7\n7");
    copy(&["days/", "--table", "notes", "--partition-by", "day"]).succeeded();
    assert!(user.home.join("days/day=2024-01-02").is_dir());
    user.call(&["copy", "days/", &target.url(), "--where", "day = '2024-01-02'"]).succeeded();
    assert_eq!(target.sql("select sum(id) from days"), "5");
}

#[test]
fn a_large_table_goes_to_a_folder_of_text_files_in_several_splits() {
    let source = Database::with(
        "create table t as select g id, repeat(md5(g::text), 20) note from generate_series(1, 60000) g; analyze t",
    );
    let (target, user) = (Postgres::shared().database(), Drover::default());
    user.call(&["copy", &source.url(), "out/", "--table", "t", "--format", "csv"]).succeeded();
    assert!(fs::read_dir(user.home.join("out")).unwrap().count() > 1);
    user.call(&["copy", "out/", &target.url(), "--to", "t"]).succeeded();
    assert_eq!(target.checksum("t"), source.checksum("t"));
}

#[test]
fn new_rows_are_added_to_a_folder() {
    let (source, target, user) = (Database::with(NOTES), Postgres::shared().database(), Drover::default());
    let copy = ["copy", &source.url(), "new/", "--table", "notes", "--mode", "incremental", "--column", "id"];
    user.call(&copy).succeeded();
    source.sql("insert into notes values (4)");
    user.call(&copy).succeeded();
    user.call(&["copy", "new/", &target.url(), "--to", "notes"]).succeeded();
    assert_eq!(target.checksum("notes"), source.checksum("notes"));
}

#[test]
fn a_sqlite_file_is_made_and_kept_fresh() {
    let (source, target, user) = (Database::with(NOTES), Postgres::shared().database(), Drover::default());
    let copy = |mode: &str| user.call(&["copy", &source.url(), "sqlite:local.db", "--table", "notes", "--mode", mode]);
    copy("none").succeeded();
    for (n, mode) in ["upsert", "mirror", "overwrite"].into_iter().enumerate() {
        source.sql(&format!(
            "alter table notes add more{n} int default {n}; update notes set body = '{mode}' where id = 1"
        ));
        copy(mode).succeeded();
    }
    user.call(&["copy", "sqlite:local.db", &target.url(), "--table", "*"]).succeeded();
    assert_eq!(target.checksum("notes"), source.checksum("notes"));
}

#[test]
fn the_printed_job_does_the_same_and_holds_no_password() {
    let (source, target, user) = (Database::with(NOTES), Postgres::shared().database(), Drover::default());
    let flags =
        ["--table", "notes", "--to", "n", "--where", "body like '%${c}'", "--mask", "body=value:a: #b", "--print-job"];
    let printed = user.call(&[&["copy", &source.url(), &target.url()], &flags[..]].concat()).succeeded().stdout;
    assert!(!printed.contains("s3cret"), "{printed}");
    fs::write(user.home.join("job.yaml"), printed).unwrap();
    let password = drover_integration_tests::servers::postgres::PASSWORD;
    finish(user.command(&["run", "job.yaml"]).env("PGPASSWORD", password)).succeeded();
    assert_eq!(target.sql("select id, body from n"), "3|a: #b");
}

#[test]
fn a_number_of_no_declared_size_reaches_parquet_as_a_decimal() {
    let source = Database::with("create table t (n numeric); insert into t values (1.25)");
    let (target, user) = (Postgres::shared().database(), Drover::default());
    user.call(&["copy", &source.url(), "t.parquet", "--table", "t"]).succeeded();
    user.call(&["copy", "t.parquet", &target.url()]).succeeded();
    assert_eq!(
        target.sql(
            "select n = 1.25, (select numeric_precision from information_schema.columns where table_name = 't') from t"
        ),
        "t|38"
    );
}
