//! Verifying a file, in which each value has a type of its own.

use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, job};
use serde_json::json;

use super::File;

#[test]
fn the_type_of_a_value_counts_where_sqlite_keeps_it() {
    const ANY: &str = "create table t (id integer primary key, v, s text)";
    let user = Drover::default();
    let source = File::with(&format!(
        "{ANY}; insert into t values (1, 1, 'a'), (2, 1.0, 'a'), (3, 'a', 'a'), (4, 'a', 'a'), (5, null, null)"
    ));
    let target = File::with(ANY);
    let between_files = job(source.reader("t", json!({})), target.writer("t", json!({})), json!({}));
    user.call(&["run", "--verify", user.save(&between_files)]).succeeded();
    target
        .sql("update t set v = '1' where id = 1; update t set v = 1 where id = 2; update t set s = x'61' where id = 3");
    user.call(&["verify", user.save(&between_files)]).failed_with(&[
        "in 3 rows",
        "(1), column v",
        "(2), column v",
        "(3), column s",
    ]);

    let server = Database::with("create table t (id int primary key, v int, s text); insert into t values (1, 1, 'a')");
    let target = File::with(ANY);
    let from_server = job(server.reader("t", json!({})), target.writer("t", json!({})), json!({}));
    user.call(&["run", "--verify", user.save(&from_server)]).succeeded();
    target.sql("update t set v = '1'");
    user.call(&["verify", user.save(&from_server)]).failed_with(&["(1), column v"]);
}
