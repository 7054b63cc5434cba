//! `writeMode` and the DataWorks spellings.

use drover_integration_tests::servers::postgres::Database;
use serde_json::json;

use super::{assert_copied, copy};

pub const TABLES: &str = "create table s (id int, code text, v text); \
    insert into s values (1, 'a', 'new'), (2, 'b', 'first'), (2, 'b', 'last'), (3, null, 'x'), (4, null, 'y'); \
    create table t (id int primary key, code text unique, v text)";
pub const RESET: [&str; 2] = ["truncate t", "insert into t values (1, 'a', 'old'), (9, 'z', 'kept')"];
pub const UPDATED: &str = "new last x y kept";
pub const IGNORED: &str = "old first x y kept";
pub const VALUES: &str = "select string_agg(v, ' ' order by id) from t";

#[test]
fn the_last_row_of_a_key_updates_and_the_first_is_kept_by_ignore() {
    let database = Database::with(TABLES);
    for (mut writer, expected) in [
        (json!({"writeMode": "update"}), UPDATED),
        (json!({"writeMode": "UPDATE (Code)"}), UPDATED),
        (json!({"writeMode": "copy", "conflictMode": "replace", "uniqueIndexColumn": ["code"]}), UPDATED),
        (json!({"writeMode": "ignore"}), IGNORED),
        (json!({"writeMode": "insert", "conflictMode": "ignore", "uniqueIndexColumn": "id"}), IGNORED),
    ] {
        writer["preSql"] = json!(RESET);
        let run = copy(&database, json!({}), writer.clone(), json!({})).succeeded();
        assert_eq!((run.count("rowsWritten"), database.sql(VALUES).as_str()), (5, expected), "{writer}");
    }
}

#[test]
fn update_column_leaves_the_other_columns_alone() {
    let database = Database::with(&format!("{TABLES}; insert into t values (1, 'mine', 'old')"));
    copy(&database, json!({}), json!({"writeMode": "update", "updateColumn": ["v"]}), json!({})).succeeded();
    assert_eq!(database.sql("select * from t where id = 1"), "1|mine|new");
}

#[test]
fn a_row_that_cannot_be_merged_is_dirty() {
    let database = Database::with(&format!(
        "{TABLES}; insert into s values (5, 'z', 'clash'), (2, 'b', 'too long'); alter table t alter v type varchar(5)"
    ));
    let run = copy(
        &database,
        json!({}),
        json!({"writeMode": "update", "preSql": RESET}),
        json!({"errorLimit": {"record": 2}}),
    );
    assert_eq!((run.succeeded().count("rowsDirty"), database.sql(VALUES).as_str()), (2, UPDATED));
}

#[test]
fn many_splits_merge_into_a_half_filled_partitioned_table() {
    let database = Database::with(
        "create table s as select g id, repeat(md5(g::text), 10) v from generate_series(1, 30000) g; \
         create table t (id int generated always as identity primary key, v text) partition by range (id); \
         create table low partition of t for values from (0) to (9000); create table high partition of t default; \
         insert into t overriding system value select id, 'old' from s where id % 2 = 0 and id > 7000",
    );
    copy(&database, json!({}), json!({"writeMode": "update"}), json!({})).succeeded();
    assert_copied(&database);
}

#[test]
fn a_view_takes_rows_as_it_takes_inserts() {
    let database =
        Database::with("create table s as select 1 id; create table base (like s); create view t as table base");
    copy(&database, json!({}), json!({}), json!({})).succeeded();
    assert_copied(&database);
}
