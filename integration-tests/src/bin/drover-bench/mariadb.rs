//! From and to MariaDB, against DuckDB, pgloader, DataX, and a plain read piped into `LOAD DATA`.

use std::process::Command;

use drover_integration_tests::process::{output_of, tools_folder};
use drover_integration_tests::servers::mysql::{Database, Flavor, Mysql, PASSWORD, USER};
use drover_integration_tests::servers::postgres;
use drover_integration_tests::{job, tool};
use serde_json::{Value, json};

use crate::Bench;
use crate::race::{Race, in_parallel};

/// Those of `pref_test` but for its bits and money, which the peers cannot carry.
const COLUMNS: &str = "id, a_bigint, a_boolean, a_char, a_date, a_double, a_integer, a_num, a_real, a_smallint, a_text, a_time, a_timestamp";
const DEFINITION: &str = "id int primary key, a_bigint bigint, a_boolean boolean, a_char char(5), a_date date, \
    a_double double, a_integer int, a_num decimal(10,2), a_real float, a_smallint smallint, a_text text, a_time time, \
    a_timestamp datetime(6)";

/// A durable server with room for both tables, and `pref_test` as PostgreSQL has it.
fn seed(bench: &Bench) -> (Mysql, Database) {
    let server = Mysql::start(Flavor::MariaDb, "UTC", &["innodb-buffer-pool-size=2G", "innodb-log-file-size=2G"]);
    let source = server.database();
    source.sql(&format!("create table pref_test ({DEFINITION})"));
    let pipe = format!("{} | {}", copy_out(bench.pref_test(), "true"), load(&source));
    output_of(Command::new("bash").args(["-o", "pipefail", "-c", &pipe]));
    source.sql("analyze table pref_test");
    (server, source)
}

pub fn to_postgres(bench: &Bench) {
    let (_server, source) = seed(bench);
    let (original, target) = (bench.pref_test(), bench.postgres().database());
    let columns = original.sql(
        "select string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' order by attnum) from pg_attribute \
         where attrelid = 'pref_test'::regclass and attnum > 0 and attname not in ('a_bit', 'a_money')",
    );
    target.sql(&format!("create table pref_test ({columns})"));
    let expected = original.checksum(&format!("(select {COLUMNS} from pref_test)"));
    let reset = || drop([target.sql("truncate pref_test"), target.sql("checkpoint")]);
    let check = |name: &str| match name.starts_with("drover") {
        true => assert_eq!(target.checksum("pref_test"), expected, "{name} made a wrong copy"),
        // They read six digits of a FLOAT.
        false => assert_eq!(target.sql("select count(*) from pref_test"), bench.rows.to_string(), "{name}"),
    };
    let job = job(split_reader(&source), target.writer("pref_test", json!({})), json!({}));
    Race::new(bench, &title(bench, "MariaDB to PostgreSQL"), reset, check)
        .drover_run("drover run", job.clone())
        .drover_cluster("drover cluster", job.clone())
        .script("DuckDB", in_parallel(halves(bench).map(|half| duckdb(&source, &target, &half))))
        .script("pgloader", pgloader(&source, &target))
        .datax(job)
        .run();
}

pub fn into_mariadb(bench: &Bench) {
    let (server, source) = seed(bench);
    let target = server.database();
    target.sql(&format!("create table pref_test ({DEFINITION})"));
    let expected = source.checksum("pref_test");
    let check = |name: &str| match name.starts_with("drover") {
        true => assert_eq!(target.checksum("pref_test"), expected, "{name} made a wrong copy"),
        false => assert_eq!(target.sql("select count(*) from pref_test"), bench.rows.to_string(), "{name}"),
    };
    let plain_read = |half: &str| format!("{} --quick -e 'select * from pref_test where {half}'", client(&source));
    let from_postgres = bench.pref_test().reader("pref_test", json!({"column": [COLUMNS], "splitPk": "id"}));
    for (route, reader, reads) in [
        ("MariaDB to MariaDB", split_reader(&source), halves(bench).map(|half| plain_read(&half))),
        ("PostgreSQL to MariaDB", from_postgres, halves(bench).map(|half| copy_out(bench.pref_test(), &half))),
    ] {
        let job = |target: &Database| job(reader.clone(), target.writer("pref_test", json!({})), json!({}));
        Race::new(bench, &title(bench, route), || drop(target.sql("truncate pref_test")), check)
            .drover_run("drover run", job(&target))
            .script("plain read and LOAD DATA", in_parallel(reads.map(|read| format!("{read} | {}", load(&target)))))
            .drover_run("drover by INSERT", job(&target.with_options("allowLoadLocalInfile=false")))
            .datax(job(&target))
            .run();
    }
}

fn title(bench: &Bench, route: &str) -> String {
    format!("{route}: pref_test, {} rows", bench.rows)
}

fn split_reader(source: &Database) -> Value {
    source.reader("pref_test", json!({"splitPk": "id"}))
}

fn halves(bench: &Bench) -> [String; 2] {
    ["<=", ">"].map(|side| format!("id {side} {}", bench.rows / 2))
}

fn client(database: &Database) -> String {
    format!("{} --no-defaults -h127.0.0.1 -P{} -uroot -BN {}", tool("mariadb").display(), database.port, database.name)
}

/// With an enclosing character, the client's bare `NULL` is NULL too.
fn load(target: &Database) -> String {
    let statement = r#"load data local infile '/dev/stdin' into table pref_test fields enclosed by '\"'"#;
    format!("{} --local-infile -e \"{statement}\"", client(target))
}

fn copy_out(source: &postgres::Database, condition: &str) -> String {
    let (psql, columns) = (tool("psql"), COLUMNS.replace("a_boolean", "a_boolean::int"));
    let copy = format!("copy (select {columns} from pref_test where {condition}) to stdout");
    format!("{} -Xq {} -c '{copy}'", psql.display(), source.url())
}

fn duckdb(source: &Database, target: &postgres::Database, condition: &str) -> String {
    let folder = tools_folder().join("duckdb-mysql");
    let load = |name| format!("load '$(find {} -name {name}_scanner.duckdb_extension)';", folder.display());
    format!(
        "{}/bin/python -c 'import sys, duckdb; duckdb.execute(sys.argv[1])' \"{} {} \
         attach 'host=127.0.0.1 port={} user={USER} password={PASSWORD} database={}' as source (type mysql, read_only); \
         attach '{}' as target (type postgres); \
         insert into target.pref_test select * from source.pref_test where {condition}\"",
        folder.display(),
        load("mysql"),
        load("postgres"),
        source.port,
        source.name,
        target.url()
    )
}

fn pgloader(source: &Database, target: &postgres::Database) -> String {
    format!(
        "echo \"load database from mysql://{USER}:{PASSWORD}@127.0.0.1:{}/{name} into {} \
         with data only, multiple readers per thread, concurrency = 2, workers = 4, rows per range = 100000 \
         alter schema '{name}' rename to 'public';\" >job.load; {} --root-dir \"$PWD/\" job.load",
        source.port,
        target.url(),
        tool("pgloader").display(),
        name = source.name
    )
}
