//! What upserts and dirty rows cost, against a plain copy into the same table.

use drover_integration_tests::job;
use drover_integration_tests::servers::postgres::Database;
use serde_json::{Value, json};

use crate::Bench;
use crate::postgres::race_into;
use crate::race::{Race, measure};
use crate::shapes::Shape;

fn copy_job(shape: &Shape, target: &Database, writer: Value, setting: Value) -> Value {
    job(shape.source.reader(shape.table, json!({})), target.writer(shape.table, writer), setting)
}

pub fn upserts(bench: &Bench) {
    let shape = Shape::seed(bench, "pref_test");
    let target = shape.empty_target(bench.postgres());
    target.sql("alter table pref_test add primary key (id)");
    let mut race = race_into(bench, &shape.title("Upserts into a table with a primary key"), &shape, &target);
    race.drover_run("insert", copy_job(&shape, &target, json!({}), json!({})));
    for (mode, present, filter, stale) in [
        ("update", "no row", "false", "false"),
        ("update", "one stale row in ten", "id % 10 = 0", "true"),
        ("update", "every row, stale,", "true", "true"),
        ("update", "every row, unchanged,", "true", "false"),
        ("ignore", "every row", "true", "false"),
    ] {
        let target = &target;
        let fill = job(
            shape.source.reader(shape.table, json!({"where": filter})),
            target.writer(shape.table, json!({})),
            json!({}),
        );
        let (upsert, drover) = (copy_job(&shape, target, json!({"writeMode": mode}), json!({})), &bench.drover);
        race.add(&format!("{mode}, {present} there already"), move || {
            drover.run(&fill).succeeded();
            target.sql(&format!("update pref_test set a_bigint = a_bigint + 1 where {stale}"));
            ["vacuum pref_test", "checkpoint"].into_iter().for_each(|sql| drop(target.sql(sql)));
            measure(&drover.command(&["run", drover.save(&upsert)]))
        });
    }
    race.run();
}

pub fn dirty_rows(bench: &Bench) {
    let shape = Shape::seed(bench, "pref_test");
    let target = shape.empty_target(bench.postgres());
    let expected =
        [shape.table, "(select * from pref_test where id % 10000 <> 77)"].map(|rows| shape.source.checksum(rows));
    let reset = || {
        target.sql("truncate pref_test; alter table pref_test drop constraint if exists picky");
        target.sql("checkpoint");
    };
    let check =
        |name: &str| assert_eq!(target.checksum(shape.table), expected[usize::from(name.contains("10,000"))], "{name}");
    let mut race = Race::new(bench, &shape.title("Dirty rows"), reset, check);
    let limit = json!({"errorLimit": {"percentage": 0.01}});
    for (name, refused, setting) in [
        ("clean", -1, json!({})),
        ("clean, with an error limit", -1, limit.clone()),
        ("one in 10,000 refused", 77, limit),
    ] {
        let constraint = format!("alter table pref_test add constraint picky check (id % 10000 <> {refused})");
        race.drover_run(name, copy_job(&shape, &target, json!({"preSql": [constraint]}), setting));
    }
    race.run();
}
