//! The tables that the benchmark copies.

use std::process::Command;

use drover_integration_tests::process::{Scratch, output_of};
use drover_integration_tests::servers::postgres::{Database, Postgres};
use drover_integration_tests::tool;

use crate::Bench;

/// A seeded table, whose key starts with `id`.
pub struct Shape {
    pub table: &'static str,
    pub source: Database,
    pub rows: u64,
}

#[rustfmt::skip]
pub const ALL: &[&str] = &[
    "pref_test", "order_lines", "narrow", "wide",
    "many_columns", "mostly_null", "decimals", "chinese", "megabyte_values", "uuid_key", "skewed_key",
];
pub const USUAL: &[&str] = ALL.split_at(4).0;
pub const OTHERS: &[&str] = ALL.split_at(4).1;

pub fn seed_pref_test(postgres: &Postgres, rows: u64) -> Database {
    let (database, scratch) = (postgres.database(), Scratch::default());
    std::fs::write(scratch.join("pref_test.sql"), include_str!("pref_test.sql")).unwrap();
    output_of(database.psql().args(["-v", &format!("rows={rows}"), "-f"]).arg(scratch.join("pref_test.sql")));
    database
}

/// The shapes that were asked for, or else the `usual` ones, each seeded when its turn comes.
pub fn seeded<'a>(bench: &'a Bench, usual: &'a [&'static str]) -> impl Iterator<Item = Shape> + 'a {
    names(bench, usual).map(|name| Shape::seed(bench, name))
}

/// The same for peers that cannot carry the bits and money of `pref_test`.
pub fn portable(bench: &Bench) -> impl Iterator<Item = Shape> {
    names(bench, &["pref_test"]).map(|table| {
        if table != "pref_test" {
            return Shape::seed(bench, table);
        }
        let source = seed_pref_test(bench.postgres(), bench.rows);
        source.sql("alter table pref_test drop a_bit, drop a_money");
        source.sql("vacuum (full, freeze, analyze) pref_test");
        source.sql("vacuum (freeze) pref_test");
        Shape { table, source, rows: bench.rows }
    })
}

fn names<'a>(bench: &'a Bench, usual: &'a [&'static str]) -> impl Iterator<Item = &'static str> + 'a {
    let asked = ALL.iter().filter(|name| bench.shapes.iter().any(|asked| asked == *name));
    asked.chain(usual.iter().filter(|_| bench.shapes.is_empty())).copied()
}

impl Shape {
    pub fn seed(bench: &Bench, table: &'static str) -> Self {
        if table == "pref_test" {
            return Self { table, source: bench.pref_test().clone(), rows: bench.rows };
        }
        let many = |count: u32, column: fn(u32) -> String| {
            (0..count).map(|n| format!(", {} c{n}", column(n))).collect::<String>()
        };
        let (rows, columns) = match table {
            "order_lines" => (bench.rows * 4 / 5, ORDER_LINES.to_owned()),
            "narrow" => (bench.rows * 3, "g id, (g * 7919::bigint) % 1000003 amount, g % 2 = 0 flag".to_owned()),
            "wide" => (bench.rows / 30, WIDE.to_owned()),
            "many_columns" => (bench.rows / 20, format!("g id{}", many(299, mixed_column))),
            "mostly_null" => (
                bench.rows,
                format!("g id{}", many(40, |n| format!("case when g % 20 = {} then {} end", n % 20, mixed_column(n)))),
            ),
            "decimals" => (
                bench.rows / 2,
                format!("g id{}", many(16, |n| format!("(random() * 1e{n})::numeric(28, {})", 2 + n % 3 * 4))),
            ),
            "chinese" => (
                bench.rows / 2,
                format!(
                    "g id{}",
                    many(4, |n| format!("substr(repeat('{CHINESE}', 3), 1 + (g + {n}) % 20, 8 + g % 30)"))
                ),
            ),
            "megabyte_values" => ((bench.rows / 10_000).max(2), MEGABYTE.to_owned()),
            "uuid_key" => (bench.rows, "md5(g::text)::uuid id, g amount, md5((g + 1)::text) note".to_owned()),
            "skewed_key" => {
                (bench.rows, "case when g % 10 = 0 then g::bigint << 32 else g end id, md5(g::text) note".to_owned())
            }
            "one_row" => (1, "g id, 'one' note".to_owned()),
            other => panic!("there is no shape {other}"),
        };
        let source = bench.postgres().database();
        source.sql(&format!(
            "select setseed(0.42); create table {table} as select {columns} from generate_series(1, {rows}) g"
        ));
        let key = if table == "order_lines" { "id, line" } else { "id" };
        source.sql(&format!("alter table {table} add primary key ({key})"));
        source.sql(&format!("vacuum (freeze, analyze) {table}"));
        Self { table, source, rows }
    }

    /// A database with this table, empty and without an index.
    pub fn empty_target(&self, postgres: &Postgres) -> Database {
        let target = postgres.database();
        target.sql(
            &output_of(Command::new(tool("pg_dump")).args(["--section=pre-data", &self.source.url()]))
                .lines()
                .filter(|line| !line.starts_with('\\'))
                .collect::<Vec<_>>()
                .join("\n"),
        );
        target
    }

    /// Two conditions that halve the table, for tools that cannot split one themselves.
    pub fn halves(&self) -> [String; 2] {
        let middle =
            self.source.sql(&format!("select id from {} order by id offset {} limit 1", self.table, self.rows / 2));
        [format!("id < '{middle}'"), format!("id >= '{middle}'")]
    }

    pub fn title(&self, route: &str) -> String {
        let size = self.source.sql(&format!("select pg_size_pretty(pg_table_size('{}'))", self.table));
        format!("{route}: {}, {} rows, {size}", self.table, self.rows)
    }
}

fn mixed_column(n: u32) -> String {
    match n % 4 {
        0 => format!("(g + {n})"),
        1 => "random()".to_owned(),
        2 => format!("left(md5((g + {n})::text), 10)"),
        _ => format!("date '2020-01-01' + (g + {n}) % 2000"),
    }
}

const CHINESE: &str = "数据同步工具把每一行原样送到目标库中且只送一次";
const WIDE: &str = "g id, md5(g::text) title, \
    (select string_agg(md5((g * 100 + n)::text), ' ') from generate_series(1, 40 + g % 60) n) body, \
    (select jsonb_object_agg('key' || n, jsonb_build_object('n', g + n, 'tag', left(md5((g + n)::text), 12))) \
     from generate_series(1, 12) n) details, timestamptz '2024-01-01 00:00+00' + g * interval '1 second' created_at";
const ORDER_LINES: &str = "(g / 4)::bigint id, g % 4 line, (random() * 2e5)::int part, (random() * 1e4)::int supplier, \
    (1 + g % 50)::numeric(15, 2) quantity, (random() * 1e5)::numeric(15, 2) price, \
    (random() / 10)::numeric(15, 2) discount, (random() / 12)::numeric(15, 2) tax, \
    substr('ARN', 1 + g % 3, 1)::varchar(1) flag, substr('OF', 1 + g % 2, 1)::varchar(1) status, \
    date '2020-01-01' + (random() * 2500)::int shipped, date '2020-01-01' + (random() * 2500)::int promised, \
    date '2020-01-01' + (random() * 2500)::int received, \
    (array['in person', 'none', 'cash on delivery'])[1 + g % 3]::varchar(25) delivery, \
    (array['air', 'truck', 'mail', 'ship', 'rail'])[1 + g % 5]::varchar(10) carrier, \
    left(md5(g::text), 10 + g % 23)::varchar(44) note";
const MEGABYTE: &str =
    "g id, (select string_agg(md5((g * 100000::bigint + n)::text), '') from generate_series(1, 32768) n) body";
