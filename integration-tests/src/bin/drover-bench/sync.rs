//! 1,000 small tables, by a sync file's job against `drover migrate`.

use crate::Bench;
use crate::race::{Race, measure};

const TABLES: u64 = 1000;
const ROWS: u64 = 100;

pub fn small_tables(bench: &Bench) {
    let (source, target) = (bench.postgres().database(), bench.postgres().database());
    let tables: Vec<String> = (0..TABLES.min(bench.rows)).map(|number| format!("small_{number}")).collect();
    let seed =
        |table: &String| crate::migrate::seed(table, &format!("generate_series(1, {ROWS}::int8) seq"), "timestamp");
    tables.chunks(100).for_each(|tables| drop(source.sql(&tables.iter().map(seed).collect::<String>())));
    source.sql("vacuum analyze");
    let counts: Vec<String> = tables.iter().map(|table| format!("select count(*) from {table}")).collect();
    let total = format!("select sum(count) from ({}) counts", counts.join(" union all "));
    let is_whole = |name: &str| assert_eq!(target.sql(&total), source.sql(&total), "{name} made a wrong copy");

    let title = format!("PostgreSQL: {} tables of {ROWS} rows, into an empty database", tables.len());
    let (from, to) = (source.url(), target.url());
    let mut race = Race::new(bench, &title, || crate::migrate::recreate(&target), is_whole);
    race.add("drover copy", || measure(&bench.drover.command(&["copy", &from, &to, "--table", "*"])));
    race.add("drover migrate", || measure(&bench.drover.command(&["migrate", &from, &to])));
    race.run();
}
