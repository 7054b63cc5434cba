//! Each value arrives unchanged, or makes a dirty row.

use super::*;

#[test]
fn separators_null_marks_and_odd_names_shift_no_column() {
    let source = Postgres::with(
        r#"create table t (id int, "a=b" text, "数据" text);
           insert into t values (1, '\N', 'null'), (2, E'x\ty\nz', '"},{"id":9'), (3, '', null)"#,
    );
    for system in System::ALL {
        let target = system.database();
        target.create_table("t", "`数据` string, `a=b` string", false);
        run(&source.reader("t", json!({})), target.writer("t", json!({}))).succeeded();
        assert_eq!(rows(&target, "t"), "1|null|\\\\N\n2|\"},{\"id\":9|x\\ty\\nz\n3|NULL|", "{system:?}");
    }
}

#[test]
fn a_value_that_the_server_would_round_cut_or_refuse_is_a_dirty_row() {
    let unfit = [
        ("small", "128"),
        ("price", "1.005"),
        ("price", "1000"),
        ("code", "数据x"),
        ("ratio", "NaN"),
        ("born", "10000-01-01"),
        ("born", "0001-01-01 BC"),
        ("moment", "2024-01-01 00:00:00.0000001"),
        ("doc", "{"),
        ("doc", "[0.12345678901234567890123]"),
    ];
    let inserts: String =
        unfit.iter().map(|(column, value)| format!("insert into t (id, {column}) values (0, '{value}');")).collect();
    let source = Postgres::with(&format!(
        "create table t (id int, small int, price numeric, code text, ratio float8, born date, moment text, doc text);
         insert into t values (1, 127, 1.500, '数据', 0.1, '9999-12-31', '2024-01-01 00:00:00.5', '[\"1e999\"]');
         insert into t (id) values (null); {inserts}"
    ));
    for system in System::ALL {
        let (target, user, moment) = (system.database(), Drover::default(), datetime(system));
        let columns = format!(
            "small tinyint, price decimal(5, 2), code varchar(6), ratio double, born date, moment {moment}, doc json"
        );
        target.create_table("t", &columns, false);
        let limit = json!({"errorLimit": {"record": 100}});
        let finished = user.run(&job(source.reader("t", json!({})), target.writer("t", json!({})), limit)).succeeded();
        let dirty = user.dirty_rows(&finished);
        let columns: Vec<&str> = dirty.iter().map(|row| row["column"].as_str().unwrap()).collect();
        assert_eq!(columns, [&["id"][..], &unfit.map(|(column, _)| column)].concat(), "{dirty:?}");
        assert_eq!(rows(&target, "t"), "1|127|1.50|数据|0.1|9999-12-31|2024-01-01 00:00:00.500000|[\"1e999\"]");
    }
}

#[test]
fn a_time_finer_than_its_doris_column_is_a_dirty_row() {
    let source = Postgres::with("create table t as select 1 as id, timestamp '2024-12-31 23:59:59.6' as moment");
    let target = System::Doris.database();
    target.create_table("t", "moment datetime", false);
    run(&source.reader("t", json!({})), target.writer("t", json!({})))
        .failed_with(&["more decimals than datetime keeps"]);
    assert_eq!(rows(&target, "t"), "");
}

#[test]
fn a_split_of_many_pieces_is_one_load() {
    let source =
        Postgres::with("create table t as select g as id, repeat('x', 50000) as v from generate_series(1, 100) g");
    for system in System::ALL {
        let target = system.database();
        target.create_table("t", "v string", false);
        run(&source.reader("t", json!({})), target.writer("t", json!({}))).succeeded();
        assert_eq!(target.sql("SELECT count(*), min(id), max(id) FROM t"), "100|1|100");
    }
}
