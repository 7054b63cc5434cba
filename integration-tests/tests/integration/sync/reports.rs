//! What a report says of rows that were staged.

use drover_integration_tests::servers::postgres::Database;
use serde_json::json;

use super::{Sync, written};

#[test]
fn rows_that_were_only_staged_count_as_neither_written_nor_replaced() {
    let tables = "create table a (id int primary key, n int); create table b (like a including all);
        create table c (like a including all); insert into a values (1, 1); insert into b values (1, 1), (2, 2);";
    let source =
        Database::with(&format!("{tables} update a set n = 7; delete from b where id = 2; insert into c table a"));
    let target =
        Database::with(&format!("{tables} create table child (id int references b); insert into child values (2)"));
    let sync = Sync::between(&source.url(), &target.url());
    let job = "tables: {a: {mode: mirror}, b: {mode: overwrite}, c: {mode: upsert}}";
    let failed = sync.run(job).failed_with(&["child", "1 written, 2 staged but not applied"]);
    assert_eq!(failed.report()["counts"]["tallies"], json!({"staged but not applied": 2}));
    assert_eq!(["a", "b", "c"].map(|table| written(&failed, table)), [0, 0, 1]);
    assert_eq!(target.sql("select n from a"), "1");

    target.sql("drop table child");
    let mended = sync.run(job).succeeded();
    assert!(
        mended.stderr.contains("3 written, 1 replaced or deleted") && !mended.stderr.contains("staged but"),
        "{mended:?}"
    );
}
