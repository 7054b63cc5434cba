//! From and to MariaDB, against DuckDB, pgloader, DataX, and a plain read piped into `LOAD DATA`.

use drover_integration_tests::process::tools_folder;
use drover_integration_tests::servers::mysql::{Database, Flavor, Mysql, PASSWORD, USER};
use drover_integration_tests::servers::postgres;
use drover_integration_tests::{job, tool};
use serde_json::json;

use crate::Bench;
use crate::race::{Race, in_parallel};
use crate::shapes::{self, Shape};

/// A durable server with room for both tables.
pub fn start() -> Mysql {
    Mysql::start(Flavor::MariaDb, "UTC", &["innodb-buffer-pool-size=2G", "innodb-log-file-size=2G"])
}

/// A database with the shape's table, or with only the rows of it that pass `filter`.
pub fn seed(bench: &Bench, server: &Mysql, shape: &Shape, filter: &str) -> Database {
    let (database, reader) = (server.database(), shape.source.reader(shape.table, json!({"where": filter})));
    bench.drover.run(&job(reader, database.writer(shape.table, json!({"createTable": true})), json!({}))).succeeded();
    database.sql(&format!("analyze table {}", shape.table));
    database
}

pub fn to_postgres(bench: &Bench) {
    for shape in shapes::portable(bench) {
        let (server, table) = (start(), shape.table);
        let (source, target) = (seed(bench, &server, &shape, "true"), shape.empty_target(bench.postgres()));
        let expected = shape.source.checksum(table);
        let reset = || drop([target.sql(&format!("truncate {table}")), target.sql("checkpoint")]);
        let check = |name: &str| match name.starts_with("drover") {
            true => assert_eq!(target.checksum(table), expected, "{name} made a wrong copy"),
            // They read six digits of a FLOAT.
            false => assert_eq!(target.sql(&format!("select count(*) from {table}")), shape.rows.to_string(), "{name}"),
        };
        let job = job(source.reader(table, json!({"splitPk": "id"})), target.writer(table, json!({})), json!({}));
        Race::new(bench, &shape.title("MariaDB to PostgreSQL"), reset, check)
            .drover_run("drover run", job.clone())
            .drover_cluster("drover cluster", job.clone())
            .script("DuckDB", in_parallel(shape.halves().map(|half| duckdb(&source, &target, table, &half))))
            .script("pgloader", pgloader(&source, &target))
            .datax(job)
            .run();
    }
}

pub fn into_mariadb(bench: &Bench) {
    for shape in shapes::portable(bench) {
        let (server, table) = (start(), shape.table);
        let [source, target] = ["true", "false"].map(|filter| seed(bench, &server, &shape, filter));
        let expected = source.checksum(table);
        let check = |name: &str| match name.starts_with("drover") {
            true => assert_eq!(target.checksum(table), expected, "{name} made a wrong copy"),
            false => assert_eq!(target.sql(&format!("select count(*) from {table}")), shape.rows.to_string(), "{name}"),
        };
        let plain_read = |half| format!("{} --quick -e \"select * from {table} where {half}\"", client(&source));
        let keys = json!({"splitPk": "id"});
        for (route, reader, reads) in [
            ("MariaDB to MariaDB", source.reader(table, keys.clone()), shape.halves().map(plain_read)),
            (
                "PostgreSQL to MariaDB",
                shape.source.reader(table, keys),
                shape.halves().map(|half| copy_out(&shape, &half)),
            ),
        ] {
            let job = |target: &Database| job(reader.clone(), target.writer(table, json!({})), json!({}));
            let pipes = in_parallel(reads.map(|read| format!("{read} | {}", load(&target, table))));
            Race::new(bench, &shape.title(route), || drop(target.sql(&format!("truncate {table}"))), check)
                .drover_run("drover run", job(&target))
                .drover_cluster("drover cluster", job(&target))
                .script("plain read and LOAD DATA", pipes)
                .drover_run("drover by INSERT", job(&target.with_options("allowLoadLocalInfile=false")))
                .datax(job(&target))
                .run();
        }
    }
}

pub fn client(database: &Database) -> String {
    format!(
        "{} --no-defaults --default-character-set=utf8mb4 -h127.0.0.1 -P{} -uroot -BN {}",
        tool("mariadb").display(),
        database.port,
        database.name
    )
}

/// With an enclosing character, the client's bare `NULL` is NULL too.
pub fn load(target: &Database, table: &str) -> String {
    let statement = format!(r#"load data local infile '/dev/stdin' into table {table} fields enclosed by '\"'"#);
    format!("{} --local-infile -e \"{statement}\"", client(target))
}

fn copy_out(shape: &Shape, condition: &str) -> String {
    let columns = shape.source.sql(&format!(
        "select string_agg(attname || case atttypid::regtype::text when 'boolean' then '::int' \
           when 'timestamp with time zone' then '::timestamp' else '' end, ', ' order by attnum) \
         from pg_attribute where attrelid = '{}'::regclass and attnum > 0 and not attisdropped",
        shape.table
    ));
    let copy = format!("copy (select {columns} from {} where {condition}) to stdout", shape.table);
    format!("{} -Xq {} -c \"{copy}\"", tool("psql").display(), shape.source.url())
}

fn duckdb(source: &Database, target: &postgres::Database, table: &str, condition: &str) -> String {
    let folder = tools_folder().join("duckdb-mysql");
    let load = |name| format!("load '$(find {} -name {name}_scanner.duckdb_extension)';", folder.display());
    format!(
        "{}/bin/python -c 'import sys, duckdb; duckdb.execute(sys.argv[1])' \"{} {} \
         attach 'host=127.0.0.1 port={} user={USER} password={PASSWORD} database={}' as source (type mysql, read_only); \
         attach '{}' as target (type postgres); \
         insert into target.{table} select * from source.{table} where {condition}\"",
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
