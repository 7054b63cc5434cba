use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, job};
use serde_json::json;

use super::{File, copy, dirty_ids, numbers};

#[test]
fn a_value_that_sqlite_would_change_is_dirty() {
    let source = Database::with(
        "create table t (id int, price numeric, ratio float8, big int8, code text); insert into t values \
         (1, 1.10, 'Infinity', 5, 'abc'), (2, 12345678901234567890.12, 0, 0, ''), (3, 0, 'NaN', 0, ''), \
         (4, 0, 0, 9007199254740993, ''), (5, 0, 0, 0, '007'), (null, 0, 0, 0, ''), (7, 18446744073709551615, 0, 0, '')",
    );
    let target =
        File::with("create table t (id integer primary key, price decimal(30,2), ratio real, big real, code string)");
    assert_eq!(
        dirty_ids(source.reader("t", json!({})), target.writer("t", json!({}))),
        ["2", "3", "4", "5", "7", "NULL"]
    );
    assert_eq!(target.sql("select * from t"), "1|1.1|Inf|5.0|abc");
}

#[test]
fn each_write_mode_treats_a_known_key_in_its_way_and_hides_no_bad_row() {
    let source =
        File::with("create table t (v, id); insert into t values ('new', 1), ('new', 2), (null, 3), ('bad', 4)");
    for (mode, dirty, rows) in [
        ("insert", 3, "1|old|kept\n2|new|"),
        ("ignore", 2, "1|old|kept\n2|new|"),
        ("replace", 2, "1|new|\n2|new|"),
        ("update", 2, "1|new|kept\n2|new|"),
        ("update (id)", 2, "1|new|kept\n2|new|"),
    ] {
        let target = File::with(
            "create table t (id int primary key on conflict ignore, v text not null default '' check (v <> 'bad'), w); \
             insert into t values (1, 'old', 'kept')",
        );
        let writer = target.writer("t", json!({"column": ["v", "id"], "writeMode": mode}));
        assert_eq!(dirty_ids(source.reader("t", json!({})), writer).len(), dirty, "{mode}");
        assert_eq!(target.sql("select * from t order by id"), rows, "{mode}");
    }
    let keyless = File::with("create table t (v, id)");
    copy(source.reader("t", json!({})), keyless.writer("t", json!({"writeMode": "update"})))
        .failed_with(&["no primary key"]);
}

#[test]
fn a_row_that_a_trigger_refuses_or_skips_is_dirty_and_absent() {
    let source = File::with("create table t (id); insert into t values (1), (2), (3)");
    let target = File::with(
        "create table t (id); \
         create trigger skip before insert on t when new.id = 1 begin select raise(ignore); end; \
         create trigger stop after insert on t when new.id = 2 begin select raise(fail, 'no'); end",
    );
    assert_eq!(dirty_ids(source.reader("t", json!({})), target.writer("t", json!({}))), ["1", "2"]);
    assert_eq!(target.sql("select * from t"), "3");
}

#[test]
fn columns_go_by_name_between_pre_sql_and_post_sql() {
    let source = File::with("create table t (a, b); insert into t values (1, 2)");
    let target = File::with("create table t (b, twice as (a * 2), A); insert into t values (0, 0)");
    let statements = json!({
        "preSql": ["begin", "delete from @table", "commit", "vacuum"],
        "postSql": ["create table done as select count(*) from t"],
    });
    copy(source.reader("t", json!({})), target.writer("t", statements)).succeeded();
    assert_eq!(target.sql("select * from t, done"), "2|2|1|1");
}

#[test]
fn a_table_is_copied_within_its_file_but_not_onto_itself() {
    for journal in ["delete", "wal"] {
        let file = File::with(&format!(
            "pragma journal_mode = {journal}; create table a (id, filler); create table b (id, filler); \
             {} insert into a select i, zeroblob(4000) from n",
            numbers(2000)
        ));
        copy(file.reader("a", json!({})), file.writer("b", json!({}))).succeeded();
        copy(file.reader("a", json!({})), file.writer("main.\"A\"", json!({})))
            .failed_with(&["the source is the target"]);
        let emptying = file.writer("b", json!({"preSql": ["delete from A"]}));
        copy(file.reader("a", json!({})), emptying).failed_with(&["own source"]);
        assert_eq!(file.sql("select count(*) from a union all select count(*) from b"), "2000\n2000");
    }
}

#[test]
fn an_update_does_not_rewrite_the_primary_key() {
    let source = File::with("create table t (id, m); insert into t values (2, 'b')");
    let target = File::with("create table t (id integer primary key, m text unique); insert into t values (7, 'b')");
    assert_eq!(dirty_ids(source.reader("t", json!({})), target.writer("t", json!({"writeMode": "update"}))), ["2"]);
    assert_eq!(target.sql("select * from t"), "7|b");
}

#[test]
fn a_name_in_brackets_does_not_hide_that_a_job_would_destroy_its_source() {
    let file = File::with("create table [a b] (id int); create table t (id int); insert into [a b] values (1)");
    let run = |writer| Drover::default().run(&job(file.reader("[a b]", json!({})), writer, json!({})));
    run(file.writer("\"a b\"", json!({}))).failed_with(&["the source is the target"]);
    run(file.writer("t", json!({"preSql": ["delete from [a b]"]}))).failed_with(&["preSql"]);
    run(file.writer("[t]", json!({}))).succeeded();
    assert_eq!(file.sql("select * from [a b], t"), "1|1");
}

#[test]
fn a_time_in_a_text_keeps_all_its_decimals() {
    let (user, target) = (Drover::default(), File::with("create table t (at datetime, opens time)"));
    let rows = "2024-01-31 08:00:00.1234567,09:30:00.000000001\n2024-01-31 08:00:00,09:30:00.5";
    std::fs::write(user.home.join("t.csv"), format!("at,opens\n{rows}")).unwrap();
    user.call(&["copy", "t.csv", &format!("sqlite:{}", target.path.display()), "--to", "t"]).succeeded();
    assert_eq!(target.sql("select at || ',' || opens from t"), rows);
}
