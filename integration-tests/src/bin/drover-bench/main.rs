//! Seeds data, runs Drover and its peers in turn, checks the rows, and prints a table for each route.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

mod clickhouse;
mod coordinator;
mod dolphindb;
mod files;
mod follow;
mod follow_mariadb;
mod interfaces;
mod json_lines;
mod lake;
mod mariadb;
mod migrate;
mod mongodb;
mod operations;
mod postgres;
mod postgres_writes;
mod race;
mod refresh;
mod shapes;
mod sync;
mod transformers;

use std::cell::OnceCell;

use clap::Parser;
use drover_integration_tests::Drover;
use drover_integration_tests::servers::postgres::{Database, Postgres};

type Route = fn(&Bench);

#[rustfmt::skip]
const ROUTES: &[(&str, Route)] = &[
    ("postgres", postgres::usual_shapes),
    ("postgres-shapes", postgres::other_shapes),
    ("postgres-indexed", postgres::indexed_target),
    ("postgres-delay", postgres::delayed_link),
    ("csv", files::csv),
    ("parquet", files::parquet),
    ("partitions", lake::partitions),
    ("delta", lake::delta),
    ("json-lines", json_lines::into_postgres),
    ("mariadb-postgres", mariadb::to_postgres),
    ("into-mariadb", mariadb::into_mariadb),
    ("postgres-upserts", postgres_writes::upserts),
    ("postgres-dirty", postgres_writes::dirty_rows),
    ("overwrite", refresh::overwrite),
    ("overwrite-mariadb", refresh::overwrite_mariadb),
    ("mirror", refresh::mirror),
    ("interfaces", interfaces::features),
    ("one-row", postgres::one_row),
    ("transformers", transformers::with_and_without),
    ("dolphindb", dolphindb::against_the_makers_client),
    ("mongodb", mongodb::against_pymongo),
    ("clickhouse-load", clickhouse::load),
    ("clickhouse-export", clickhouse::export),
    ("migrate-postgres", migrate::from_postgres),
    ("migrate-mariadb", migrate::from_mariadb),
    ("migrate-mariadb-mariadb", migrate::within_mariadb),
    ("sync-small-tables", sync::small_tables),
    ("follow-mariadb", follow_mariadb::backlog),
    ("follow-postgres", follow::backlogs),
    ("follow-large", follow::large_transaction),
    ("follow-latency", follow::latency),
    ("coordinator", coordinator::grants),
    ("scaling-out", operations::scaling_out),
    ("rate-limits", operations::rate_limits),
    ("telemetry", operations::telemetry),
];

#[derive(Parser)]
struct Arguments {
    /// The routes to run [default: all]
    #[arg(value_parser = clap::builder::PossibleValuesParser::new(ROUTES.iter().map(|(name, _)| name)))]
    routes: Vec<String>,
    /// The rows of pref_test; other tables scale with it
    #[arg(long, default_value_t = 3_000_000)]
    rows: u64,
    /// How often each tool runs; the median is shown
    #[arg(long, default_value_t = 3)]
    runs: usize,
    /// Run only the tools whose name contains one of these
    #[arg(long, value_delimiter = ',')]
    tools: Vec<String>,
    /// The shapes of table to run, in place of the usual ones of a route
    #[arg(long, value_delimiter = ',', value_parser = shapes::ALL.to_vec())]
    shapes: Vec<String>,
}

pub struct Bench {
    pub rows: u64,
    pub runs: usize,
    pub tools: Vec<String>,
    pub shapes: Vec<String>,
    pub drover: Drover,
    postgres: OnceCell<Postgres>,
    pref_test: OnceCell<Database>,
}

impl Bench {
    /// Durable, as in production, and with room enough that no checkpoint falls into a run.
    pub fn postgres(&self) -> &Postgres {
        self.postgres.get_or_init(|| Postgres::start(&["shared_buffers=2GB", "max_wal_size=16GB", "autovacuum=off"]))
    }

    /// A database with the table `pref_test`, seeded once for all routes.
    pub fn pref_test(&self) -> &Database {
        self.pref_test.get_or_init(|| shapes::seed_pref_test(self.postgres(), self.rows))
    }
}

fn main() {
    let Arguments { routes, rows, runs, tools, shapes } = Arguments::parse();
    let (postgres, pref_test) = Default::default();
    let bench = Bench { rows, runs, tools, shapes, drover: Drover::default(), postgres, pref_test };
    for (name, route) in ROUTES {
        if routes.is_empty() || routes.iter().any(|asked| asked == name) {
            route(&bench);
        }
    }
}
