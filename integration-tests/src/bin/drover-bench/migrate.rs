//! Whole databases, of a few large indexed tables and 1,000 small ones, against the dump tools, pgcopydb and pgloader.

use drover_integration_tests::row_log::url;
use drover_integration_tests::servers::mysql::{self, Flavor, Mysql};
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::tool;

use crate::race::{Race, measure};
use crate::{Bench, mariadb};

const LARGE_TABLES: u64 = 3;
const SMALL_TABLES: u64 = 1000;
const SMALL_ROWS: u64 = 100;

/// Each table's name and rows.
fn tables(bench: &Bench) -> impl Iterator<Item = (String, u64)> {
    let large = (0..LARGE_TABLES).map(|number| (format!("large_{number}"), bench.rows / LARGE_TABLES));
    large.chain((0..SMALL_TABLES).map(|number| (format!("small_{number}"), SMALL_ROWS)))
}

/// In SQL that both databases take. `numbers` is a table whose column `seq` counts the rows.
pub fn seed(table: &str, numbers: &str, moment: &str) -> String {
    let mut sql = format!(
        "create table {table} (id bigint primary key, account int not null, amount decimal(12,2), made {moment}, \
           code varchar(32), note text); \
         insert into {table} select seq, seq * 7919 % 100003, seq % 100000 / 100.0, \
           timestamp '2024-01-01 12:34:56.789', md5(concat(seq)), concat('a note on row ', seq) \
         from {numbers};"
    );
    if table.starts_with("large") {
        sql +=
            &format!("create index {table}_account on {table} (account); create index {table}_code on {table} (code);");
    }
    sql
}

fn title(bench: &Bench, route: &str) -> String {
    format!("{route}: {LARGE_TABLES} tables of {} rows, and {SMALL_TABLES} small ones", bench.rows / LARGE_TABLES)
}

pub fn recreate(database: &Database) {
    let (server, name) = (Database { name: "postgres".to_owned(), ..database.clone() }, &database.name);
    for sql in [&format!("drop database {name}"), &format!("create database {name}"), "checkpoint"] {
        server.sql(sql);
    }
}

/// A race into a database that is made anew for each run, and must then have every row and index.
fn race_into<'a>(bench: &'a Bench, title: &str, target: &'a Database) -> Race<'a> {
    let reset = move || recreate(target);
    Race::new(bench, title, reset, move |name| {
        // pgloader makes a schema of the database's name.
        let schema = target.sql("select schemaname from pg_tables where tablename = 'large_0'");
        let counts: Vec<String> =
            tables(bench).map(|(table, _)| format!("select count(*) from {schema}.{table}")).collect();
        let found = target.sql(&format!(
            "select sum(count), (select count(*) from pg_indexes where schemaname = '{schema}') from ({}) counts",
            counts.join(" union all ")
        ));
        let rows: u64 = tables(bench).map(|(_, rows)| rows).sum();
        assert_eq!(found, format!("{rows}|{}", 3 * LARGE_TABLES + SMALL_TABLES), "{name} made a wrong copy");
    })
}

/// Migrating, and then verifying against the copy's own time.
fn run_all(bench: &Bench, route: &str, source: &str, target: &Database, peers: &[(&str, String)]) {
    let drover = |flags: &[&str]| measure(bench.drover.command(&["migrate", source, &target.url()]).args(flags));
    let mut race = race_into(bench, &title(bench, route), target);
    race.add("drover migrate", || drover(&[]));
    for (name, script) in peers {
        race.script(name, script.clone());
    }
    race.add("drover verify, of a finished copy", || {
        drover(&[]);
        drover(&["--verify-only"])
    });
    race.run();
}

pub fn from_postgres(bench: &Bench) {
    let (source, target) = (bench.postgres().database(), bench.postgres().database());
    let seeds =
        tables(bench).map(|(table, rows)| seed(&table, &format!("generate_series(1, {rows}::int8) seq"), "timestamp"));
    seeds.collect::<Vec<_>>().chunks(100).for_each(|statements| drop(source.sql(&statements.concat())));
    source.sql("vacuum analyze");
    let [pgcopydb, pg_dump, psql] = ["pgcopydb", "pg_dump", "psql"].map(|name| tool(name).display().to_string());
    let (from, to) = (source.url(), target.url());
    let peers = [
        ("pgcopydb clone", format!("{pgcopydb} clone --source {from} --target {to} --dir work 2>log")),
        ("pg_dump piped to psql", format!("{pg_dump} {from} | {psql} -Xq -v ON_ERROR_STOP=1 {to}")),
    ];
    run_all(bench, "Migrating PostgreSQL", &from, &target, &peers);
}

fn seed_mariadb(bench: &Bench, server: &Mysql) -> mysql::Database {
    let source = server.database();
    let seed = |(table, rows): (String, u64)| {
        seed(&table, &format!("seq_1_to_{rows}"), "datetime(6)") + &format!("analyze table {table};")
    };
    source.sql(&tables(bench).map(seed).collect::<String>());
    source
}

pub fn within_mariadb(bench: &Bench) {
    let server = mariadb::start();
    let (source, target) = (seed_mariadb(bench, &server), server.database());
    let reset = || drop(server.system.sql(&format!("drop database {0}; create database {0}", target.name)));
    let all = tables(bench).map(|(table, _)| table).collect::<Vec<_>>().join(", ");
    let sums = |database: &mysql::Database| database.sql(&format!("checksum table {all}")).replace(&database.name, "");
    let expected = sums(&source);
    let check = |name: &str| assert!(sums(&target) == expected, "{name} made a wrong copy");
    let (dump, flags) = (tool("mariadb-dump"), "--no-defaults -h127.0.0.1 -uroot --single-transaction");
    let piped = format!("{} {flags} -P{} {} | {}", dump.display(), source.port, source.name, mariadb::client(&target));
    Race::new(bench, &title(bench, "Migrating MariaDB"), reset, check)
        .add("drover migrate", || measure(&bench.drover.command(&["migrate", &url(&source), &url(&target)])))
        .script("mariadb-dump piped to mariadb", piped)
        .run();
}

pub fn from_mariadb(bench: &Bench) {
    let server = Mysql::start(Flavor::MariaDb, "UTC", &["innodb-buffer-pool-size=2G"]);
    let (from, target) = (url(&seed_mariadb(bench, &server)), bench.postgres().database());
    // With its default of 100,000 rows it runs out of memory.
    let flags = "--root-dir \"$PWD\" --with 'prefetch rows = 10000'";
    let pgloader = format!("{} {flags} {from} {}", tool("pgloader").display(), target.url());
    run_all(bench, "Migrating MariaDB to PostgreSQL", &from, &target, &[("pgloader", pgloader)]);
}
