//! The writer's modes and keys, and the rows that it must not take.

use super::*;

on_all!(
    each_write_mode_treats_a_known_key_in_its_own_way,
    a_value_that_the_server_would_change_or_skip_is_a_dirty_row,
    dirty_rows_are_found_among_many_chunks,
    the_server_fills_generated_and_invisible_columns,
    a_counter_keeps_a_zero_and_numbers_a_null,
);

fn a_counter_keeps_a_zero_and_numbers_a_null(flavor: Flavor) {
    let database = flavor.with(
        "create table s (id bigint unsigned, v char(1)); insert into s values (0, 'a'), (null, 'b'), (9007199254740993, 'a')",
    );
    let trigger = "create trigger same before insert on t for each row set new.v = new.v";
    for (rest, more) in [("char(1)", ""), ("enum('a', 'b')", ""), ("char(1)", trigger), ("enum('a', 'b')", trigger)] {
        for target in both_ways(&database) {
            database.sql(&format!(
                "drop table if exists t; create table t (id bigint unsigned primary key auto_increment, v {rest}); {more}"
            ));
            run(database.reader("s", json!({})), target.writer("t", json!({}))).succeeded();
            assert_eq!(database.sql("select * from t order by id"), "0|a\n1|b\n9007199254740993|a", "{rest} {more}");
        }
    }
}

fn each_write_mode_treats_a_known_key_in_its_own_way(flavor: Flavor) {
    let database = flavor.with(
        "create table s (id int, v text); insert into s values (1, 'new'), (2, 'new'), (3, 'too long'); \
         create table t (id int primary key, v varchar(3), other int default 0); create table m like t; alter table m engine MyISAM",
    );
    let [by_load, by_insert] = both_ways(&database);
    for (target, table) in [(&by_load, "t"), (&by_insert, "t"), (&by_load, "m")] {
        for (mode, first_row, dirty_rows) in [
            ("insert", "1|old|7", 2),
            ("INSERT IGNORE", "1|old|7", 1),
            ("replace", "1|new|0", 1),
            ("update (id)", "1|new|7", 1),
        ] {
            let reset = ["delete from @table", "insert into @table values (1, 'old', 7)"];
            let writer = target.writer(table, json!({"column": ["id", "`V`"], "writeMode": mode, "preSql": reset}));
            let (run, _) = run_leniently(database.reader("s", json!({})), writer);
            assert_eq!(
                database.sql(&format!("select * from {table} order by id")),
                format!("{first_row}\n2|new|0"),
                "{mode}"
            );
            assert_eq!(run.count("rowsDirty"), dirty_rows, "{mode}");
            assert_eq!(run.stdout.contains("since the target has their keys\":1"), mode == "INSERT IGNORE");
        }
    }
}

fn a_value_that_the_server_would_change_or_skip_is_a_dirty_row(flavor: Flavor) {
    // A column, its type, a value that it holds, and one that it does not.
    let cases = [
        ("tiny", "tinyint", "1", "'128'"),
        ("medium", "mediumint", "1", "'8388608'"),
        ("whole", "int", "1", "'1.5'"),
        ("money", "decimal(4,2) unsigned", "'1.005'", "'-1'"),
        ("ratio", "double", "1", "'NaN'"),
        ("padded", "varchar(2)", "'a '", "'ab '"),
        ("short", "char(2)", "'ab'", "'abc'"),
        ("small", "tinytext", "'a'", "repeat('é', 200)"),
        ("western", "varchar(5) charset latin1", "'é'", "'数'"),
        ("narrow", "varchar(5) charset utf8mb3", "'数'", "'😀'"),
        ("choice", "enum('a','b')", "'a'", "'2'"),
        ("spelling", "enum('é','it''s')", "'it''s'", "'E'"),
        ("choices", "set('a','b')", "'a,b'", "'a,c'"),
        ("yr", "year", "2024", "'24'"),
        ("day", "date", "'2024-02-29'", "'2024-02-29 10:00:00'"),
        ("leap", "date", "'2024-02-29'", "'2023-02-29'"),
        ("instant", "timestamp not null default now()", "'2024-01-01'", "null"),
        ("early", "timestamp null", "null", "'1960-01-01'"),
        ("span", "time", "'-100:00:00'", "'839:00:00'"),
        ("flags", "bit(2)", "3", "4"),
        ("needed", "int not null", "1", "null"),
        ("document", "json", "'{}'", "'{'"),
        // 5.7 ignores CHECK.
        ("positive", "int unsigned check (positive > 0)", "1", if flavor == Flavor::Mysql57 { "-1" } else { "0" }),
        ("parent", "int, foreign key (parent) references parents (id)", "1", "2"),
    ];
    let list = |item: &dyn Fn(usize) -> String| (0..cases.len()).map(item).collect::<Vec<_>>().join(", ");
    let row =
        |bad: usize| format!("({bad}, {})", list(&|at| (if at == bad { cases[at].3 } else { cases[at].2 }).into()));
    let database = flavor.with(&format!(
        "create table parents (id int primary key); insert into parents values (1); \
         create table s (id int, {}); create table t (id int primary key, {}); insert into s values {}, {}",
        list(&|at| format!("{} text", cases[at].0)),
        list(&|at| format!("{} {}", cases[at].0, cases[at].1)),
        list(&row),
        row(99),
    ));
    let [by_load, by_insert] = both_ways(&database);
    for (target, mode) in
        [(&by_load, "insert"), (&by_load, "insert ignore"), (&by_load, "replace"), (&by_insert, "insert")]
    {
        let extra = json!({"writeMode": mode, "session": ["set sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES'"], "preSql": "delete from t"});
        let (_, dirty) = run_leniently(database.reader("s", json!({})), target.writer("t", extra));
        assert_eq!(database.sql("select id, money, span from t"), "99|1.01|-100:00:00", "{mode}");
        assert_eq!(dirty.len(), cases.len());
        for row in dirty {
            let (place, column) = (row["row"][0].as_str().unwrap().parse::<usize>().unwrap(), &row["column"]);
            assert!(column == cases[place].0 || column.is_null() && place >= 21, "{mode}: {row}");
        }
    }
}

fn dirty_rows_are_found_among_many_chunks(flavor: Flavor) {
    let database = flavor.with(&format!(
        "create table s (id int, k int, v text); create table t (id int, k int unique, v text); \
         insert into s select n, if(n % 997 = 0, 1, n), repeat('x', 2000) from {} order by n",
        numbers(5000)
    ));
    for target in both_ways(&database) {
        let (run, dirty) =
            run_leniently(database.reader("s", json!({})), target.writer("t", json!({"preSql": "truncate t"})));
        let ids: Vec<_> = dirty.iter().map(|row| row["row"][0].as_str().unwrap()).collect();
        assert_eq!(ids, ["997", "1994", "2991", "3988", "4985"]);
        assert_eq!((run.count("rowsWritten"), database.sql("select count(*) from t").as_str()), (4995, "4995"));
    }
}

fn the_server_fills_generated_and_invisible_columns(flavor: Flavor) {
    let hidden = if flavor == Flavor::Mysql57 { "" } else { "hidden int invisible default 5," };
    let database = flavor.with(&format!(
        "create table s (a int, twice int as (2 * a) stored, {hidden} at datetime default now()); \
         create table t like s; insert into s (a, at) values (4, '2024-01-01')"
    ));
    for columns in [json!(["*"]), json!(["a", "at"])] {
        run(database.reader("s", json!({"column": columns})), database.writer("t", json!({}))).succeeded();
    }
    assert_eq!(database.sql("select count(*), a, twice, at from t group by 2, 3, 4"), "2|4|8|2024-01-01 00:00:00");
    assert!(hidden.is_empty() || database.sql("select distinct hidden from t") == "5");
}

#[test]
fn clean_rows_go_by_load_data_alone() {
    let database = Flavor::MariaDb.with(
        "create table t (id int, via text); create trigger note before insert on t for each row set new.via = \
         (select variable_value from information_schema.session_status where variable_name = 'COM_INSERT')",
    );
    for target in both_ways(&database) {
        run(database.query("select 1"), target.writer("t", json!({"column": ["id"]}))).succeeded();
    }
    assert_eq!(database.sql("select via from t"), "0\n1");
}

#[test]
fn empty_text_is_null_in_a_column_of_numbers_unless_the_job_says_not() {
    let database = Flavor::MariaDb.with("create table t (id int, a tinyint, b int)");
    let folder = drover_integration_tests::process::Scratch::default();
    std::fs::write(folder.join("in.csv"), "1,,\n").unwrap();
    let reader = || json!({"name": "txtfilereader", "parameter": {"path": folder.join("in.csv"), "column": ["*"]}});
    run(reader(), database.writer("t", json!({"emptyAsNull": false}))).failed_with(&["column a", "emptyAsNull"]);
    run(reader(), database.writer("t", json!({}))).succeeded();
    assert_eq!(database.sql("select * from t"), "1|NULL|NULL");
}

#[test]
fn a_row_larger_than_the_servers_packet_is_dirty() {
    let database =
        Flavor::MariaDb.with("create table t (a longtext, b longtext)").with_options("allowLoadLocalInfile=false");
    let reader = database.query("select repeat('a', 17e6), repeat('b', 17e6) union all select 'c', 'd'");
    let (_, dirty) = run_leniently(reader, database.writer("t", json!({})));
    assert!(dirty[0]["reason"].as_str().unwrap().contains("max_allowed_packet"));
    assert_eq!(database.sql("select * from t"), "c|d");
}

#[test]
fn update_column_limits_what_an_update_changes() {
    let database =
        Flavor::Mysql.with("create table t (id int primary key, a int, b int); insert into t values (1, 0, 0)");
    let writer = database.writer("t", json!({"writeMode": "update", "updateColumn": ["b"]}));
    run(database.query("select 1, 2, 3"), writer).succeeded();
    assert_eq!(database.sql("select * from t"), "1|0|3");
}

#[test]
fn pre_sql_may_create_the_target_and_keeps_its_session_settings() {
    let database = Flavor::MariaDb
        .with("create table p (id int primary key); create table c (p int, foreign key (p) references p (id)); insert into p values (1)");
    let pre_sql = ["SET foreign_key_checks = 0", "truncate p", "create table @table (id int)"];
    let writer =
        database.writer("t", json!({"preSql": pre_sql, "postSql": ["insert into p select id + 1 from @table"]}));
    run(database.query("select 7"), writer).succeeded();
    assert_eq!(database.sql("select * from p"), "8");
}

#[test]
fn a_mistake_is_named_before_pre_sql_runs() {
    let database =
        Flavor::MariaDb.with("create table s (a int, j point); create table t (a int); insert into t values (1)");
    let fails = |table: &str, reader: Value, mut writer: Value, phrases: &[&str]| {
        writer["preSql"] = json!(["truncate t"]);
        run(database.reader(table, reader), database.writer("t", writer)).failed_with(phrases);
    };
    fails("z", json!({}), json!({}), &["connection[0].table", "doesn't exist"]);
    fails("s", json!({"column": ["b"]}), json!({}), &["reader.parameter.column", "Unknown column 'b'"]);
    fails("s", json!({"column": ["a"], "where": "c = 1"}), json!({}), &["parameter.where", "Unknown column 'c'"]);
    fails("s", json!({"column": ["a"], "splitPk": "j"}), json!({}), &["splitPk", "j has no order"]);
    fails("s", json!({}), json!({}), &["gives 2 columns, but the writer takes 1"]);
    fails("s", json!({"column": ["a"]}), json!({"column": ["b"]}), &["writer.parameter.column", "b is not one of"]);
    fails("s", json!({"column": ["a"]}), json!({"writeMode": "merge"}), &["writeMode", "insert ignore"]);
    assert_eq!(database.sql("select * from t"), "1");
}

#[test]
fn shards_go_to_one_table_or_each_to_its_own() {
    let near = Flavor::MariaDb.with(
        "create table s_00 select 1 id; create table s_01 select 2 id; \
         create table t0 (id int); create table t1 like t0; create table every like t0",
    );
    let far = Flavor::Mysql.with("create table s select 3 id; create table t2 (id int)");
    let connections = |near_tables: &str, far_table: &str| {
        json!({"connection": [
            {"jdbcUrl": near.jdbc_url(), "table": [near_tables]},
            {"jdbcUrl": far.jdbc_url(), "table": [far_table]},
        ]})
    };
    let reader = || near.reader("", connections("s_[00-01]", "s"));
    run(reader(), near.writer("every", json!({}))).succeeded();
    run(reader(), near.writer("", connections("t[0-1]", "t2"))).succeeded();
    assert_eq!(near.sql("select sum(id) from every; select * from t0; select * from t1"), "6\n1\n2");
    assert_eq!(far.sql("select * from t2"), "3");
    run(reader(), near.writer("t[0-1]", json!({}))).failed_with(&["has 2 tables and the reader 3"]);
}

#[test]
fn a_table_that_refers_to_itself_is_written_in_order() {
    let database = Flavor::MariaDb.with(&format!(
        "create table s (id int primary key, parent int); insert into s select n, nullif(n - 1, 0) from {}; \
         create table t (id int primary key, parent int, foreign key (parent) references t (id))",
        numbers(5000)
    ));
    let run = run(database.reader("s", json!({"splitPk": "id"})), database.writer("t", json!({}))).succeeded();
    assert_eq!((run.count("rowsWritten"), &run.report()["splits"]["total"]), (5000, &json!(1)));
}

#[test]
fn dataworks_steps_read_and_write() {
    use drover_integration_tests::servers::mysql::{PASSWORD, USER};
    let database = Flavor::MariaDb.with(
        "create table s_0 select 1 id, 5 v; create table s_1 select 2 id, 6 v; \
         create table t (id int primary key, v int); insert into t values (1, 0)",
    );
    let drover = Drover::default();
    let datasources = json!({"shop": {"jdbcUrl": database.jdbc_url(), "username": USER, "password": PASSWORD}});
    std::fs::write(drover.home.join("datasources.json"), datasources.to_string()).unwrap();
    let reader = json!({"connection": [{"datasource": "shop", "table": ["s_[0-1]"]}], "column": ["id", "v"], "splitPk": "id",
        "encoding": "UTF-8", "socketTimeout": 3_600_000});
    let writer = json!({"datasource": "shop", "table": "t", "column": ["id", "v"], "writeMode": "update", "nullMode": "writeNull",
        "batchSize": 256});
    let step = |name, parameter| json!({"stepType": "mysql", "name": name, "category": name, "parameter": parameter});
    let job = json!({"type": "job", "version": "2.0", "steps": [step("reader", reader), step("writer", writer)]});
    let run = drover.call(&["run", drover.save(&job), "--datasources", "datasources.json"]).succeeded();
    assert!(!run.stderr.contains("unknown key"), "{}", run.stderr);
    assert_eq!(database.sql("select * from t"), "1|5\n2|6");
}
