//! `drover verify`, and `--verify` on an ordinary job.

use drover_integration_tests::drover::plugin;
use drover_integration_tests::process::{Daemon, Signal, wait_for};
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, Finished, job};
use serde_json::{Value, json};

const TABLE: &str = "create table t (id int primary key, v text, n numeric)";

fn filled(rows: u32) -> Database {
    Database::with(&format!(
        "{TABLE}; insert into t select g, 'v' || g, g / 8.0 from generate_series(1, {rows}) g; analyze t"
    ))
}

fn copy_job(source: &Database, target: &Database, reader: Value, writer: Value) -> Value {
    job(source.reader("t", reader), target.writer("t", writer), json!({}))
}

fn call(user: &Drover, command: &[&str], job: &Value) -> Finished {
    user.call(&[command, &[user.save(job), "--json"]].concat())
}

/// Each as `reason|key|column`.
fn differences(user: &Drover, run: &Finished) -> Vec<String> {
    let line = |row: &Value| {
        format!("{}|{}|{}", row["reason"].as_str().unwrap(), row["row"], row["column"].as_str().unwrap_or(""))
    };
    let mut lines: Vec<String> = user.dirty_rows(run).iter().map(line).collect();
    lines.sort();
    lines
}

#[test]
fn differences_are_narrowed_to_their_keys_in_every_range_and_nothing_is_written() {
    let (source, target, user) = (filled(45_000), filled(45_000), Drover::default());
    let job = copy_job(&source, &target, json!({}), json!({"preSql": ["truncate t"], "postSql": ["truncate t"]}));
    let found = call(&user, &["verify"], &job).succeeded().report()["verification"].clone();
    assert!(found["rows"] == 45_000 && found["ranges"].as_u64() >= Some(2), "{found}");

    target.sql("delete from t where id = 7; update t set n = -n where id = 44000; insert into t values (-1), (99999)");
    target.sql("update t set v = null where id = 8");
    let run = call(&user, &["verify"], &job).failed_with(&["differs from the source in 5 rows", "missing in t: (7)"]);
    let expected = [
        r#"changed in t|["44000"]|n"#,
        r#"changed in t|["8"]|v"#,
        r#"extra in t|["-1"]|"#,
        r#"extra in t|["99999"]|"#,
        r#"missing in t|["7"]|"#,
    ];
    assert_eq!(differences(&user, &run), expected);
}

#[test]
fn without_a_key_repeated_rows_are_counted() {
    let source =
        Database::with("create table t (a text, b text); insert into t values ('x', null), ('x', null), ('a', 'b')");
    let target = Database::with("create table t (a text, b text); insert into t values ('x', null), ('ab', '')");
    let user = Drover::default();
    let run = call(&user, &["verify"], &copy_job(&source, &target, json!({}), json!({})))
        .failed_with(&["2 missing, 1 extra"]);
    assert_eq!(
        differences(&user, &run),
        [r#"extra in t|["ab",""]|"#, r#"missing in t|["a","b"]|"#, r#"missing in t|["x",null]|"#]
    );
}

#[test]
fn a_copy_is_verified_under_its_own_snapshot_while_the_source_changes() {
    let (source, target, user) = (filled(100), Database::with(TABLE), Drover::default());
    let job = copy_job(&source, &target, json!({}), json!({"postSql": ["delete from t where id > 10"]}));
    let mut command = user.command(&["run", user.save(&job), "--verify"]);
    let mut run = Daemon::start(command.env("DROVER_FAILPOINT", "after-commit=freeze"), &user.home.join("log"));
    run.wait_for_log("failpoint");
    source.sql("delete from t where id < 50; insert into t values (0)");
    let status = wait_for("its end", || {
        run.signal(Signal::CONT);
        run.exit_status()
    });
    assert!(status.success() && run.log().contains("100 rows in 1 of 1 tasks, all equal"), "{}", run.log());
    assert_eq!(target.sql("select count(*) from t"), "10");
}

#[test]
fn a_target_that_changes_a_row_fails_the_job_before_post_sql() {
    let target = Database::with(&format!(
        "{TABLE}; create function f() returns trigger language plpgsql as 'begin new.v = ''x''; return new; end';
         create trigger f before insert on t for each row when (new.id = 2) execute function f()"
    ));
    let job = copy_job(&filled(3), &target, json!({}), json!({"postSql": ["truncate t"]}));
    call(&Drover::default(), &["run", "--verify"], &job).failed_with(&["changed in t: (2), column v"]);
    assert_eq!(target.sql("select count(*) from t"), "3");
}

#[test]
fn filters_shards_renamed_columns_and_transformers_count_as_in_the_copy() {
    let source = Database::with(
        "create table s0 as select g as id, 'name' || g as v from generate_series(1, 9) g;
         create table s1 as select id + 10 as id, v from s0",
    );
    let target = Database::with("create table t (label text, id bigint primary key); insert into t values ('old', 1)");
    let reader = source.reader("s[0-1]", json!({"where": "id > 5"}));
    let mut job = job(reader, target.writer("t", json!({"column": ["id", "label"]})), json!({}));
    job["job"]["content"][0]["transformer"] =
        json!([{"name": "dx_substr", "parameter": {"columnIndex": 1, "paras": ["2", "3"]}}]);
    let user = Drover::default();
    assert_eq!(call(&user, &["run", "--verify"], &job).succeeded().report()["verification"]["rows"], 13);
    target.sql("update t set label = 'name6' where id = 6");
    call(&user, &["verify"], &job).failed_with(&["changed in t: (6), column label"]);
}

#[test]
fn across_kinds_what_the_target_declares_is_no_difference_and_a_microsecond_is() {
    let source = Database::with(
        r#"create table t (id int primary key, b bool, n numeric, at timestamp, exact timestamptz, c text, j json, u uuid);
           insert into t values (1, true, 1.005, '1999-01-01 10:00:00.5', '2024-01-01 00:00:00.000001+00', 'a',
             '{"z":1,  "a":[1.0]}', gen_random_uuid()), (2, null, 0, '2024-01-01 10:00:00.7', null, null, null, null)"#,
    );
    let user = Drover::default();
    for flavor in [Flavor::MariaDb, Flavor::Mysql] {
        let mysql = flavor.with(
            "create table t (id bigint primary key, b tinyint(1), n decimal(5,2), at datetime, exact timestamp(6) null,
             c char(5), j json, u char(36))",
        );
        let there = job(source.reader("t", json!({})), mysql.writer("t", json!({})), json!({}));
        call(&user, &["run", "--verify"], &there).succeeded();
        mysql.sql("update t set exact = exact + interval 1 microsecond");
        call(&user, &["verify"], &there).failed_with(&["1 changed", "(1), column exact"]);
    }
    let narrower = Database::with(
        "create table t (id numeric primary key, b text, n float8, at timestamp(0), exact timestamptz(3), c char(5), j jsonb, u text)",
    );
    call(&user, &["run", "--verify"], &copy_job(&source, &narrower, json!({}), json!({}))).succeeded();
}

#[test]
fn files_are_verified_as_a_source_and_as_parquet_and_other_targets_are_refused() {
    let (target, user) = (Database::with(TABLE), Drover::default());
    std::fs::write(user.home.join("in.csv"), "1,a,1.50\n2,b,\n").unwrap();
    let text = plugin("txtfilereader", json!({"path": [user.home.join("in.csv")], "column": ["*"]}), json!({}));
    let load = job(text, target.writer("t", json!({})), json!({}));
    call(&user, &["run", "--verify"], &load).succeeded();
    let parquet = json!({"path": user.home.join("out"), "fileName": "t", "writeMode": "truncate"});
    let export = job(target.reader("t", json!({})), plugin("parquetwriter", parquet, json!({})), json!({}));
    call(&user, &["run", "--verify"], &export).succeeded();
    target.sql("delete from t where id = 2");
    call(&user, &["verify"], &load).failed_with(&["missing in t: (2)"]);
    call(&user, &["verify"], &export).failed_with(&["extra in the files: (2, b, NULL)"]);

    let print = job(target.reader("t", json!({})), plugin("streamwriter", json!({}), json!({})), json!({}));
    call(&user, &["verify"], &print).failed_with(&["streamwriter", "cannot be verified"]);
}

#[test]
fn columns_are_paired_by_name_where_the_writer_pairs_them_so() {
    let source =
        Database::with("create table t (id int, nick text, city text); insert into t values (1, 'Al', 'Rome')");
    let (target, user) = (Database::with("create table t (id int, city text, nick text)"), Drover::default());
    let job = copy_job(&source, &target, json!({}), json!({}));
    call(&user, &["run", "--verify"], &job).succeeded();
    assert_eq!(target.sql("select nick from t"), "Al");
    target.sql("update t set nick = city, city = nick");
    call(&user, &["verify"], &job).failed_with(&["1 missing, 1 extra"]);
}

#[test]
fn invisible_columns_are_compared_if_they_are_written_and_named_if_not() {
    const HIDDEN: &str = "create table t (id int primary key, secret int invisible)";
    for flavor in [Flavor::MariaDb, Flavor::Mysql96] {
        let source = flavor.with(&format!("{HIDDEN}; insert into t (id, secret) values (1, 5)"));
        let (target, user) = (flavor.with(HIDDEN), Drover::default());
        let of = |columns: Value| {
            job(
                source.reader("t", json!({"column": columns})),
                target.writer("t", json!({"column": columns})),
                json!({}),
            )
        };
        call(&user, &["run", "--verify"], &of(json!(["id", "secret"]))).succeeded();
        target.sql("update t set secret = 6");
        call(&user, &["verify"], &of(json!(["id", "secret"]))).failed_with(&["(1), column secret"]);
        let notes = call(&user, &["verify"], &of(json!(["*"]))).succeeded().report()["notes"].to_string();
        assert!(notes.contains("not compared") && notes.contains("the source's t.secret"), "{notes}");
    }
}

#[test]
fn characters_that_unicode_lacks_are_compared_as_bytes() {
    const LEGACY: &str = "create table t (id int primary key, g varchar(9) charset gbk, s text charset sjis)";
    for flavor in [Flavor::MariaDb, Flavor::Mysql] {
        let rows = "insert into t values (1, x'FE9F', x'8740'), (2, x'FE9F', x'8740'), (3, x'FE9F', x'8740')";
        let (source, target, user) =
            (flavor.with(&format!("{LEGACY}; {rows}")), flavor.with(LEGACY), Drover::default());
        let job = job(source.reader("t", json!({})), target.writer("t", json!({})), json!({}));
        call(&user, &["run", "--verify"], &job).succeeded();
        target.sql("update t set g = '?' where id = 1; update t set s = x'8741' where id = 2");
        let run = call(&user, &["verify"], &job).failed_with(&["in 2 rows"]);
        assert_eq!(differences(&user, &run), [r#"changed in t|["1"]|g"#, r#"changed in t|["2"]|s"#]);
    }
    // The same bytes in another character set are other characters.
    let [source, target] = ["latin1", "utf8mb4"].map(|charset| {
        Flavor::MariaDb
            .with(&format!("create table t (v varchar(9) charset {charset}); insert into t values (x'C3A9')"))
    });
    let job = job(source.reader("t", json!({})), target.writer("t", json!({})), json!({}));
    call(&Drover::default(), &["verify"], &job).failed_with(&["1 missing, 1 extra"]);
}

#[test]
fn more_differing_rows_than_are_matched_at_once_are_all_named() {
    let table = |value: &str, first: u32| {
        Database::with(&format!(
            "create table t (id text primary key, v int);
             insert into t select g, {value} from generate_series({first}, {first} + 19999) g"
        ))
    };
    let (job, user) = (copy_job(&table("g", 1), &table("-g", 11), json!({}), json!({})), Drover::default());
    let run = call(&user, &["verify"], &job).failed_with(&["10 missing, 10 extra, 19,990 changed"]);
    let mut named = differences(&user, &run);
    named.dedup();
    assert_eq!(named.len(), 20_010);
}

#[test]
fn many_tables_share_tasks_whether_they_go_to_one_table_or_each_to_its_own() {
    let tables = |rows: &str| {
        Database::with(&format!(
            "create table whole (id int);
             do $$ begin for n in 1..300 loop
               execute format('create table t%s as select %1$s as id {rows}', n);
             end loop; end $$"
        ))
    };
    let (source, target, user) = (tables(""), tables("where false"), Drover::default());
    for (table, tasks) in [("whole", 1), ("t[1-300]", 30)] {
        let job = job(source.reader("t[1-300]", json!({})), target.writer(table, json!({})), json!({}));
        let found = call(&user, &["run", "--verify"], &job).succeeded().report()["verification"].clone();
        assert!(found["rows"] == 300 && found["ranges"].as_u64() <= Some(tasks), "{found}");
        target.sql("delete from whole where id = 299; delete from t299");
        call(&user, &["verify"], &job).failed_with(&["in 1 rows", "(299)"]);
    }
}

#[test]
fn the_two_passes_of_a_repeated_hour_are_told_apart() {
    // The shared MySQL keeps Chicago's time, where both are 01:30.
    let source = Database::with(
        "create table t (id int primary key, at timestamptz);
         insert into t values (1, '2024-11-03 06:30+00'), (2, '2024-11-03 07:30+00')",
    );
    let (target, user) =
        (Flavor::Mysql.with("create table t (id int primary key, at timestamp null)"), Drover::default());
    let job = job(source.reader("t", json!({})), target.writer("t", json!({})), json!({}));
    call(&user, &["run", "--verify"], &job).succeeded();
    target.sql("set time_zone = '+00:00'; update t set at = '2024-11-03 07:30'");
    call(&user, &["verify"], &job).failed_with(&["in 1 rows", "(1), column at"]);
}

#[test]
fn the_zeros_at_the_end_of_a_number_count_where_the_target_keeps_them() {
    const NUMBERS: &str = "[1.10, 1e2, 1.50e1, 1.0, 0.0, 0e0, 1e-7, 1e15, 1e14, 1.5e300, 100, 12345678901234567.0]";
    let source = Database::with(&format!(
        "create table t (id int primary key, j json); insert into t values (1, '{NUMBERS}'), (2, '[1.10]')"
    ));
    let user = Drover::default();
    for type_ in ["json", "jsonb"] {
        let target = Database::with(&format!("create table t (id bigint primary key, j {type_})"));
        let job = copy_job(&source, &target, json!({}), json!({}));
        call(&user, &["run", "--verify"], &job).succeeded();
        target.sql("update t set j = '[1.1]' where id = 2");
        call(&user, &["verify"], &job).failed_with(&["in 1 rows", "(2), column j"]);
    }
    for flavor in [Flavor::MariaDb, Flavor::Mysql57, Flavor::Mysql] {
        let target = flavor.with("create table t (id int primary key, j json)");
        let job = job(source.reader("t", json!({})), target.writer("t", json!({})), json!({}));
        call(&user, &["run", "--verify"], &job).succeeded();
        // MySQL takes an update to an equal document for none.
        target.sql("update t set j = null where id = 2; update t set j = '[1.1]' where id = 2");
        call(&user, &["verify"], &job).failed_with(&["in 1 rows", "(2), column j"]);
    }
    let [one, other] = ["(1, 1.10, 0), (2, 1, '-0')", "(1, 1.1, 0), (2, 1, 0)"].map(|rows| {
        Database::with(&format!(
            "create table t (id int primary key, n numeric, f float8); insert into t values {rows}"
        ))
    });
    call(&user, &["verify"], &copy_job(&one, &other, json!({}), json!({})))
        .failed_with(&["(1), column n", "(2), column f"]);
}

#[test]
fn keys_of_every_kind_are_cut_into_ranges_that_hold_the_same_rows_on_both_sides() {
    const TEXT: &str = "case g % 3 when 0 then upper(md5(g::text)) when 1 then 'é ' || g else md5(g::text) end";
    let keys = [
        ("varchar(40)", "varchar(40)", TEXT, "k"),
        ("uuid", "uuid", "overlay(md5(g::text) placing '4' from 13)::uuid", "k"),
        ("bytea", "varbinary(16)", "decode(md5(g::text), 'hex')", "k"),
        ("int", "int", "7", "k, n"),
    ];
    let user = Drover::default();
    for (type_, mysql_type, value, key) in keys {
        let table = |type_| format!("create table t (k {type_}, n int, primary key ({key}))");
        let rows =
            format!("{}; insert into t select {value}, g from generate_series(1, 41000) g; analyze t", table(type_));
        let (source, postgres, mariadb) =
            (Database::with(&rows), Database::with(&rows), Flavor::MariaDb.with(&table(mysql_type)));
        let to_mariadb = job(source.reader("t", json!({})), mariadb.writer("t", json!({})), json!({}));
        let copied = call(&user, &["run", "--verify"], &to_mariadb).succeeded();
        postgres.sql("delete from t where n in (1, 41000)");
        let compared =
            call(&user, &["verify"], &copy_job(&source, &postgres, json!({}), json!({}))).failed_with(&["in 2 rows"]);
        for found in [copied, compared].map(|run| run.report()["verification"].clone()) {
            assert!(found["rows"] == 41_000 && found["ranges"].as_u64() >= Some(2), "{type_}: {found}");
        }
    }
}
