//! `overwrite`, `mirror` and the deletes of an incremental run, into a file.

use drover_integration_tests::{Drover, job};
use serde_json::json;

use super::{File, copy};

const TABLES: &str = "create table t (id integer primary key, code text collate nocase unique, v);
    create table line (id integer primary key, t_id int references t on delete cascade);
    insert into t values (1, 'a', 1), (2, 'b', 2), (3, 'c', 3), (4, 'd', 4), (5, 'e', 5); insert into line values (1, 3)";

#[test]
fn both_modes_write_only_the_rows_that_differ_in_value_or_type() {
    for mode in ["overwrite", "mirror"] {
        let source = File::with(&format!(
            "{TABLES}; update t set v = '1' where id = 1; update t set code = 'B' where id = 2; delete from t where id = 3;
             update t set code = 'c' where id = 4; insert into t values (6, 'd', null); update line set t_id = 6"
        ));
        let target = File::with(&format!(
            "{TABLES}; create table log (id); create trigger f after update on t begin insert into log values (new.id); end"
        ));
        let refresh =
            |tables: &str| copy(source.reader(tables, json!({})), target.writer(tables, json!({"writeMode": mode})));
        refresh("t").failed_with(&["(id) = (3)"]);
        refresh("t,line").succeeded();
        for query in ["select * from t", "select * from line"] {
            assert_eq!(target.constants(query), source.constants(query));
        }
        assert_eq!(
            target.sql("select id from log order by 1; select name from sqlite_schema where name like 'drover_rows%'"),
            "1\n2"
        );
    }
}

#[test]
fn an_incremental_run_deletes_what_its_source_has_lost() {
    let (source, target, user) =
        (File::with(TABLES), File::with("create table t (id integer primary key, code, v)"), Drover::default());
    let reader = source.reader("t", json!({"incremental": {"column": "id", "deletes": true}}));
    let job = job(reader, target.writer("t", json!({})), json!({}));
    user.run(&job).succeeded();
    source.sql("delete from t where id = 2");
    user.run(&job).succeeded();
    assert_eq!(target.sql("select group_concat(id) from t"), "1,3,4,5");
}

#[test]
fn an_overwrite_gives_the_columns_that_it_does_not_write_their_defaults() {
    let source = File::with("create table t (id integer primary key); insert into t values (1)");
    let target =
        File::with("create table t (id integer primary key, secret, n default 7); insert into t values (1, 'kept', 1)");
    copy(source.reader("t", json!({})), target.writer("t", json!({"writeMode": "overwrite", "column": ["id"]})))
        .succeeded();
    assert_eq!(target.sql("select * from t"), "1||7");
}
