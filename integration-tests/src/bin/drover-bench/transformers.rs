//! A job with all five transformers against the same job with none.

use drover_integration_tests::job;
use serde_json::json;

use crate::Bench;
use crate::race::Race;
use crate::shapes::Shape;

const WITH: &str = "drover run, five transformers";

/// What the transformers do, in SQL.
const TRANSFORMED: &str = "(
    select id, a_bigint, a_bit, a_boolean, lpad(left(a_char, 3), 5, '0')::char(5), a_date, a_double, a_integer, a_money,
           a_num, a_real, a_smallint, md5(overlay(a_text placing '***' from 2 for 3)), a_time, a_timestamp
    from pref_test where a_smallint <> 7)";

pub fn with_and_without(bench: &Bench) {
    let shape = Shape::seed(bench, "pref_test");
    let target = shape.empty_target(bench.postgres());
    let without = job(shape.source.reader(shape.table, json!({})), target.writer(shape.table, json!({})), json!({}));
    let step = |name, column, paras| json!({"name": name, "parameter": {"columnIndex": column, "paras": paras}});
    let mut with = without.clone();
    with["job"]["content"][0]["transformer"] = json!([
        step("dx_filter", 11, json!(["=", "7"])),
        step("dx_substr", 4, json!(["0", "3"])),
        step("dx_pad", 4, json!(["l", "5", "0"])),
        step("dx_replace", 12, json!(["1", "3", "***"])),
        step("dx_digest", 12, json!(["md5", "toLowerCase"])),
    ]);
    let (copied, transformed) = (shape.source.checksum(shape.table), shape.source.checksum(TRANSFORMED));
    let reset = || {
        target.sql("truncate pref_test");
        target.sql("checkpoint");
    };
    let check = |name: &str| {
        assert_eq!(
            &target.checksum(shape.table),
            if name == WITH { &transformed } else { &copied },
            "{name} made a wrong copy"
        );
    };
    let title = shape.title("Transformers, PostgreSQL to PostgreSQL");
    Race::new(bench, &title, reset, check)
        .drover_run("drover run, no transformer", without)
        .drover_run(WITH, with)
        .run();
}
