//! From one file to another, each value keeps its own type and spelling, whatever else the job does.

use drover_integration_tests::{Drover, job};
use serde_json::json;

use super::File;

const TABLE: &str = "create table t (id primary key, version int, v, at datetime, name)";
const ROWS: &str = "insert into t values (1, 1, 1, '2024-01-31T08:00', 11), (2, 2, '1', null, 'ann'), \
    ('a', 3, 1.0, '2024-01-31 08:00:00.500', 12), (4, 4, x'31', null, null), (5, 5, null, null, 1.5)";
const KEPT: &str = "select id, v, at from t order by version";

fn files() -> (File, File) {
    (File::with(&format!("{TABLE}; {ROWS}")), File::with(TABLE))
}

#[test]
fn in_an_incremental_run_and_its_deletes() {
    let ((source, target), user) = (files(), Drover::default());
    let reader = source.reader("t", json!({"incremental": {"column": "version", "deletes": true}}));
    let job = job(reader, target.writer("t", json!({"writeMode": "update"})), json!({}));
    for change in ["select 1", "update t set v = 1, version = 6 where id = 2; delete from t where id = 1"] {
        source.sql(change);
        user.run(&job).succeeded();
        assert_eq!(target.constants(KEPT), source.constants(KEPT));
    }
    user.call(&["verify", "job.json"]).succeeded();
}

#[test]
fn beside_a_transformer_and_verify_holds_them_to_that() {
    let ((source, target), user) = (files(), Drover::default());
    let mut job = job(source.reader("t", json!({})), target.writer("t", json!({})), json!({}));
    job["job"]["content"][0]["transformer"] = json!([
        {"name": "dx_substr", "parameter": {"columnIndex": 4, "paras": ["0", "1"]}},
        {"name": "dx_filter", "parameter": {"columnIndex": 1, "paras": ["=", "5"]}},
    ]);
    user.call(&["run", "--verify", user.save(&job)]).succeeded();
    assert_eq!(target.constants(KEPT), source.constants(&format!("{KEPT} limit 4")));
    assert_eq!(target.constants("select name from t order by version"), "'1'\n'a'\n'1'\nNULL");
    target.sql("update t set v = '1' where id = 1");
    user.call(&["verify", "job.json"]).failed_with(&["(1), column v"]);
}

#[test]
fn beside_a_mask() {
    let ((source, target), user) = (files(), Drover::default());
    let (from, to) = (source.path.display(), target.path.display());
    let file = format!("source: sqlite:{from}\ntarget: sqlite:{to}\ntables:\n  t: {{mask: {{name: null}}}}\n");
    std::fs::write(user.home.join("sync.yaml"), file).unwrap();
    user.call(&["run", "--verify", "sync.yaml"]).succeeded();
    assert_eq!(target.constants(KEPT), source.constants(KEPT));
    assert_eq!(target.sql("select count(name) from t"), "0");
}
