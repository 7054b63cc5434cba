//! Reloading a table with a primary key and three more indexes: `overwrite` and `mirror`, against truncate and pipes.

use drover_integration_tests::job;
use drover_integration_tests::servers::postgres::Database;
use serde_json::{Value, json};

use crate::race::{Race, in_parallel};
use crate::shapes::{self, Shape};
use crate::{Bench, mariadb, postgres};

const INDEXED: [&str; 3] = ["a_bigint", "a_text", "a_timestamp"];
const PEER: &str = "truncate, then two pipes";

fn refresh_job(shape: &Shape, target: &Database, writer: Value) -> Value {
    job(shape.source.reader(shape.table, json!({})), target.writer(shape.table, writer), json!({}))
}

/// A target with the source's rows, and a race into it in which `reset` comes before each run.
fn race(bench: &Bench, mode: &str, title: &str, reset: &str) {
    let shape = Shape::seed(bench, "pref_test");
    let (target, expected) = (shape.empty_target(bench.postgres()), shape.source.checksum(shape.table));
    bench.drover.run(&refresh_job(&shape, &target, json!({}))).succeeded();
    let indexes = INDEXED.map(|column| format!("create index on pref_test ({column})"));
    target.sql(&format!("alter table pref_test add primary key (id); {}", indexes.join("; ")));
    let reset = || [reset, "vacuum analyze pref_test", "checkpoint"].into_iter().for_each(|sql| drop(target.sql(sql)));
    let check = |name: &str| assert_eq!(target.checksum(shape.table), expected, "{name} made a wrong copy");
    let truncate =
        format!("{} -Xq {} -c 'truncate pref_test'", drover_integration_tests::tool("psql").display(), target.url());
    Race::new(bench, &shape.title(title), reset, check)
        .drover_run(&format!("drover, {mode}"), refresh_job(&shape, &target, json!({"writeMode": mode})))
        .script(PEER, format!("{truncate}\n{}", postgres::pipes(&shape, &shape.source, &target)))
        .run();
}

pub fn overwrite(bench: &Bench) {
    race(bench, "overwrite", "Overwriting a table with four indexes", "select 1");
}

pub fn mirror(bench: &Bench) {
    // Of every 1,000 rows, eight are changed, one is missing and one is extra.
    let scatter = "update pref_test set a_bigint = a_bigint + 1, a_text = 'stale' where id % 125 = 3; \
        update pref_test set id = -id where id % 1000 = 500";
    race(bench, "mirror", "Mirroring 1% of scattered changes into a table with four indexes", scatter);
    race(bench, "mirror", "Mirroring no change", "select 1");
}

pub fn overwrite_mariadb(bench: &Bench) {
    let Some(shape) = shapes::portable(bench).find(|shape| shape.table == "pref_test") else { return };
    let server = mariadb::start();
    let [source, target] = ["true", "false"].map(|filter| mariadb::seed(bench, &server, &shape, filter));
    target.sql("alter table pref_test add key (a_bigint), add key (a_text(40)), add key (a_timestamp)");
    let check = |name: &str| assert_eq!(target.sql("select count(*) from pref_test"), shape.rows.to_string(), "{name}");
    let pipe = |half| {
        let read = format!("{} --quick -e \"select * from pref_test where {half}\"", mariadb::client(&source));
        format!("{read} | {}", mariadb::load(&target, shape.table))
    };
    let reader = source.reader(shape.table, json!({"splitPk": "id"}));
    Race::new(bench, &shape.title("Overwriting a MariaDB table with four indexes"), || (), check)
        .drover_run(
            "drover, overwrite",
            job(reader, target.writer(shape.table, json!({"writeMode": "overwrite"})), json!({})),
        )
        .script(
            PEER,
            format!("{} -e 'truncate pref_test'\n{}", mariadb::client(&target), in_parallel(shape.halves().map(pipe))),
        )
        .run();
}
