//! PostgreSQL to PostgreSQL, against `psql` pipes, pgcopydb and DataX.

use std::time::Duration;

use drover_integration_tests::proxy::Proxy;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{job, tool};
use serde_json::{Value, json};

use crate::Bench;
use crate::race::{Race, in_parallel};
use crate::shapes::{self, Shape};

const ROUTE: &str = "PostgreSQL to PostgreSQL";

pub fn usual_shapes(bench: &Bench) {
    for shape in shapes::seeded(bench, shapes::USUAL) {
        let target = shape.empty_target(bench.postgres());
        let mut race = against_pipes(bench, &shape.title(ROUTE), &shape, &target, Database::clone);
        race.drover_cluster("drover cluster", copy_job(&shape.source, &target, shape.table));
        race.script("pgcopydb", pgcopydb(&shape, &target));
        if ["pref_test", "order_lines"].contains(&shape.table) {
            race.datax(job_for_datax(&shape, &target));
        }
        race.run();
    }
}

pub fn other_shapes(bench: &Bench) {
    for shape in shapes::seeded(bench, shapes::OTHERS) {
        let target = shape.empty_target(bench.postgres());
        let mut race = against_pipes(bench, &shape.title(ROUTE), &shape, &target, Database::clone);
        race.drover_cluster("drover cluster", copy_job(&shape.source, &target, shape.table)).run();
    }
}

pub fn indexed_target(bench: &Bench) {
    let shape = Shape::seed(bench, "pref_test");
    let target = shape.empty_target(bench.postgres());
    target.sql("alter table pref_test add primary key (id); create index on pref_test (a_bigint)");
    against_pipes(bench, &shape.title("Into a target with two indexes"), &shape, &target, Database::clone).run();
}

pub fn delayed_link(bench: &Bench) {
    let proxy = Proxy::delaying(bench.postgres().port, Duration::from_millis(10));
    for shape in shapes::seeded(bench, &["pref_test", "one_row"]) {
        let target = shape.empty_target(bench.postgres());
        let title = shape.title("With 20 ms to each database and back");
        against_pipes(bench, &title, &shape, &target, |database| Database { port: proxy.port, ..database.clone() })
            .run();
    }
}

pub fn one_row(bench: &Bench) {
    let shape = Shape::seed(bench, "one_row");
    let target = shape.empty_target(bench.postgres());
    let mut race = against_pipes(bench, &shape.title(ROUTE), &shape, &target, Database::clone);
    race.drover_cluster("drover cluster", copy_job(&shape.source, &target, shape.table)).run();
}

/// A race into `target`, which is emptied before each run and must then equal the shape's table.
pub fn race_into<'a>(bench: &'a Bench, title: &str, shape: &'a Shape, target: &'a Database) -> Race<'a> {
    let (table, expected) = (shape.table, shape.source.checksum(shape.table));
    let reset = move || {
        target.sql(&format!("truncate {table}"));
        target.sql("checkpoint");
    };
    Race::new(bench, title, reset, move |name| {
        if name == "DataX" {
            // It cuts microseconds, and cannot carry every column.
            assert_eq!(target.sql(&format!("select count(*) from {table}")), shape.rows.to_string());
        } else {
            assert_eq!(target.checksum(table), expected, "{name} made a wrong copy");
        }
    })
}

/// `reached` gives the address at which the tools reach a database.
fn against_pipes<'a>(
    bench: &'a Bench,
    title: &str,
    shape: &'a Shape,
    target: &'a Database,
    reached: impl Fn(&Database) -> Database,
) -> Race<'a> {
    let (from, to, table) = (reached(&shape.source), reached(target), shape.table);
    let mut race = race_into(bench, title, shape, target);
    race.drover_run("drover run", copy_job(&from, &to, table))
        .script("two binary psql pipes", pipes(shape, &from, &to));
    race
}

/// A script that copies each half of the table through a binary pipe.
pub fn pipes(shape: &Shape, from: &Database, to: &Database) -> String {
    let table = shape.table;
    let (psql, from_url, to_url) = (tool("psql").display().to_string(), from.url(), to.url());
    in_parallel(shape.halves().map(|half| {
        format!(
            "{psql} -Xq {from_url} -c \"copy (select * from {table} where {half}) to stdout (format binary)\" \
             | {psql} -Xq {to_url} -c 'copy {table} from stdin (format binary)'"
        )
    }))
}

fn copy_job(source: &Database, target: &Database, table: &str) -> Value {
    job(source.reader(table, json!({})), target.writer(table, json!({})), json!({}))
}

fn job_for_datax(shape: &Shape, target: &Database) -> Value {
    let columns = shape.source.sql(&format!(
        "select attname from pg_attribute where attrelid = '{}'::regclass and attnum > 0 \
         and attname not in ('a_bit', 'a_money') order by attnum",
        shape.table
    ));
    let columns: Vec<&str> = columns.lines().collect();
    let reader = shape.source.reader(shape.table, json!({"column": columns, "splitPk": "id"}));
    job(reader, target.writer(shape.table, json!({"column": columns})), json!({}))
}

fn pgcopydb(shape: &Shape, target: &Database) -> String {
    let half: u64 = shape.source.sql(&format!("select pg_table_size('{}') / 2 + 8192", shape.table)).parse().unwrap();
    format!(
        "{} copy table-data --source {} --target {} --dir work --table-jobs 2 --split-tables-larger-than {}kB --not-consistent",
        tool("pgcopydb").display(),
        shape.source.url(),
        target.url(),
        half / 1024
    )
}
