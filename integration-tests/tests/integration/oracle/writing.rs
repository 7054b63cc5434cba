//! `oraclewriter`, with PostgreSQL as the source and Oracle's Python client as the judge.

use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};

use drover_integration_tests::conformance::Fixture;
use drover_integration_tests::servers::oracle::Oracle;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, Finished, conformance, job};
use serde_json::{Value, json};

/// Its schema has the table by which commits are found out. That of 12.1 has none.
fn recording() -> &'static Oracle {
    static MADE: Once = Once::new();
    MADE.call_once(|| {
        Oracle::shared().create("drover_commits", "attempt VARCHAR2(100) PRIMARY KEY, job VARCHAR2(100)")
    });
    Oracle::shared()
}

fn both() -> [&'static Oracle; 2] {
    [recording(), Oracle::emulator_of_12()]
}

fn fixtures() -> impl Iterator<Item = Fixture> {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    both().into_iter().zip([true, false]).map(|(oracle, settles)| {
        let table = format!("written_{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let columns = "id NUMBER(19) PRIMARY KEY, quantity NUMBER(10), note VARCHAR2(50 CHAR), ratio BINARY_DOUBLE, \
                       price NUMBER(12,2), day DATE, moment TIMESTAMP(6), flag NUMBER(1)";
        oracle.create(&table, columns);
        let query = format!("SELECT * FROM {table}");
        Fixture {
            reader: Some(oracle.reader(&table, json!({}))),
            rows: Some(Box::new(move || oracle.try_sql(&query).unwrap())),
            unfit: Some(("quantity", "30000000000")),
            settles,
            ..Fixture::new(oracle.writer(&table, json!({})))
        }
    })
}

conformance!(each fixtures);

fn query(source: &Database, sql: &str) -> Value {
    source.reader("", json!({"connection": [{"jdbcUrl": [source.jdbc_url()], "querySql": [sql]}]}))
}

/// Returns the run, and the first value of each dirty row.
fn write(sql: &str, writer: Value) -> (Finished, Vec<String>) {
    let (source, user) = (Database::with("select"), Drover::default());
    let run = user.run(&job(query(&source, sql), writer, json!({"errorLimit": {"record": 100}})));
    let dirty = if run.code == Some(0) { user.dirty_rows(&run) } else { Vec::new() };
    let mut ids: Vec<String> = dirty.iter().map(|line| line["row"][0].as_str().unwrap_or("NULL").to_owned()).collect();
    ids.sort();
    (run, ids)
}

#[track_caller]
fn dirty_ids(sql: &str, writer: Value) -> Vec<String> {
    let (run, ids) = write(sql, writer);
    run.succeeded();
    ids
}

#[test]
fn numbers_keep_every_digit_or_are_dirty() {
    let rows = "values (1, 1e40, -9999999999999999999999999999999999.9999, 1.5::float4, true), \
        (2, -0.12345678901234567890123456789012345678, 0.00005, null, false), (3, 1e126, 0, 0, null), \
        (4, 'NaN', 0, 0, null), (5, 1 / 3::numeric(60, 50), 0, 0, null), (6, 0, 1e34, 0, null)";
    for oracle in both() {
        oracle.create("to_numbers", "id NUMBER(5), free NUMBER, wide NUMBER(38,4), f BINARY_FLOAT, flag NUMBER");
        assert_eq!(dirty_ids(rows, oracle.writer("to_numbers", json!({}))), ["3", "4", "5", "6"]);
        assert_eq!(
            oracle.sql("SELECT * FROM to_numbers ORDER BY id"),
            "1|10000000000000000000000000000000000000000|-9999999999999999999999999999999999.9999|1.5|1\n\
             2|-0.12345678901234567890123456789012345678|0.0001|NULL|0"
        );
    }
}

#[test]
fn times_keep_their_value_in_any_zone_and_those_that_oracle_lacks_are_dirty() {
    let rows = "select id, d::timestamp, t::timestamp, z::timestamptz, z::timestamptz, i::interval, m::interval from (values \
        (1, '2024-02-29 23:59:59.6', '0001-01-01 00:00:00.000001', '2024-02-29 08:00:00.5+08', '-1 days -02:03:04.5', '14 mons'), \
        (2, null, null, null, null, null), (3, '1582-10-10', null, null, null, null), \
        (4, null, '10000-01-01', null, null, null), (5, null, 'infinity', null, null, null), \
        (6, null, null, null, '1 mon', null)) as given (id, d, t, z, i, m)";
    for oracle in both() {
        oracle.create(
            "to_times",
            "id NUMBER(5), d DATE, t TIMESTAMP(6), z TIMESTAMP(6) WITH TIME ZONE, l TIMESTAMP(6) WITH LOCAL TIME ZONE, \
             i INTERVAL DAY TO SECOND, m INTERVAL YEAR TO MONTH",
        );
        let (source, user) = (Database::with("select"), Drover::default());
        let mut job =
            job(query(&source, rows), oracle.writer("to_times", json!({})), json!({"errorLimit": {"record": 4}}));
        job["common"] = json!({"column": {"timeZone": "America/New_York"}});
        assert_eq!(user.run(&job).succeeded().count("rowsWritten"), 2);
        let instant = "TIMESTAMP '2024-02-29 00:00:00.5 +00:00'";
        assert_eq!(
            oracle.sql(&format!(
                "SELECT id, d, t, i FROM to_times WHERE z = {instant} AND l = {instant} AND m = INTERVAL '1-2' YEAR TO MONTH \
                 OR z IS NULL ORDER BY id"
            )),
            "1|2024-03-01 00:00:00|0001-01-01 00:00:00.000001|-2 days, 21:56:55.500000\n2|NULL|NULL|NULL"
        );
    }
}

#[test]
fn lobs_arrive_whole_and_empty_text_is_null_outside_them() {
    let rows = r"values (1, repeat('数据😀', 40000), decode(repeat('00ff', 100000), 'hex'), 'a''b', '\x01'::bytea), \
        (2, '', '', '', ''), (3, null, null, null, null), (4, 'x', '\x02', 'too long', null)"
        .replace("\\\n", "");
    for oracle in both() {
        oracle.create("to_lobs", "id NUMBER(5) PRIMARY KEY, c CLOB, b BLOB, v VARCHAR2(3), r RAW(2)");
        for keys in [json!({}), json!({"writeMode": "update"})] {
            let (run, dirty) = write(&rows, oracle.writer("to_lobs", keys));
            assert!(run.succeeded().stdout.contains("empty values written as NULL"));
            assert_eq!(dirty, ["4"]);
            let large = format!("{}|0x{}|a'b|0x01", "数据😀".repeat(40000), "00ff".repeat(100_000));
            assert!(oracle.sql("SELECT c, b, v, r FROM to_lobs WHERE id = 1") == large, "the LOBs differ");
            let lengths =
                "SELECT DBMS_LOB.GETLENGTH(c), DBMS_LOB.GETLENGTH(b), v, r FROM to_lobs WHERE id > 1 ORDER BY id";
            assert_eq!(oracle.sql(lengths), "0|0|NULL|NULL\nNULL|NULL|NULL|NULL");
        }
    }
}

#[test]
fn a_row_that_oracle_refuses_costs_only_itself() {
    let rows = "select case i when 40 then 39 when 77 then null else i end, case i when 90 then -1 else 1 end \
                from generate_series(1, 100) i";
    for oracle in both() {
        oracle.create("to_checked", "id NUMBER(5) PRIMARY KEY, amount NUMBER(5) CHECK (amount > 0)");
        assert_eq!(dirty_ids(rows, oracle.writer("to_checked", json!({"batchSize": 64}))), ["39", "90", "NULL"]);
        assert_eq!(oracle.sql("SELECT COUNT(*), SUM(id) FROM to_checked"), format!("97|{}", 5050 - 40 - 77 - 90));
    }
}

#[test]
fn an_update_merges_by_a_key_and_spares_the_other_columns() {
    let rows = "values ('a', date '2024-01-01', 'first'), ('b', '2024-01-01', 'new'), ('a', '2024-01-01', 'last'), \
                (null, '2024-01-01', 'no key')";
    for oracle in both() {
        oracle.create("to_merged", "code CHAR(3), day DATE, note VARCHAR2(9), kept NUMBER(1), UNIQUE (code, day)");
        oracle.sql("INSERT INTO to_merged VALUES ('a', DATE '2024-01-01', 'old', 7)");
        let writer =
            |mode: &str| oracle.writer("to_merged", json!({"column": ["code", "day", "note"], "writeMode": mode}));
        assert_eq!(dirty_ids(rows, writer("update (code, day)")), ["NULL"]);
        assert_eq!(oracle.sql("SELECT TRIM(code), note, kept FROM to_merged ORDER BY code"), "a|last|7\nb|new|NULL");
        write(rows, writer("update (code)")).0.failed_with(&["no unique key"]);
    }
}

#[test]
fn a_bad_job_is_refused_before_its_pre_sql() {
    let oracle = recording();
    oracle.create("to_kept", "id NUMBER(5)");
    oracle.sql("INSERT INTO to_kept VALUES (1)");
    oracle.sql("CREATE OR REPLACE VIEW to_kept_view AS SELECT id FROM to_kept");
    oracle.sql("CREATE OR REPLACE SYNONYM to_kept_alias FOR to_kept");
    let writer = |mut keys: Value| {
        keys["preSql"] = json!(["truncate table to_kept"]);
        oracle.writer("to_kept", keys)
    };
    for (sql, keys, phrase) in [
        ("select 1, 2", json!({}), "gives 2 columns"),
        ("select 1", json!({"column": ["absent"]}), "ORA-00904"),
        ("select 1", json!({"writeMode": "update"}), "no primary or unique key"),
        ("select 1", json!({"writeMode": "replace"}), "not one of insert"),
        ("select 1", json!({"writeMode": "overwrite"}), "cannot be overwritten"),
    ] {
        write(sql, writer(keys)).0.failed_with(&[phrase]);
    }
    for source in ["to_kept", "to_kept_view", "to_kept_alias"] {
        Drover::default()
            .run(&job(oracle.reader(source, json!({})), writer(json!({})), json!({})))
            .failed_with(&["source", "DROVER/TO_KEPT"]);
    }
    assert_eq!(oracle.sql("SELECT id FROM to_kept"), "1");
}

/// Kills a job at a failpoint, and returns what its resume does.
fn killed_and_resumed(user: &Drover, writer: Value, point: &str) -> Finished {
    let source = Database::with("create table t (id int primary key); insert into t select generate_series(1, 30)");
    let file = user.save(&job(source.reader("t", json!({})), writer, json!({})));
    let killed = user.command(&["run", file]).env("DROVER_FAILPOINT", point).output().unwrap();
    assert_eq!(killed.status.code(), None, "{point}: {}", String::from_utf8_lossy(&killed.stderr));
    user.call(&["run", file, "--resume"])
}

#[test]
fn with_a_table_of_commits_a_killed_job_writes_each_row_and_runs_each_statement_once() {
    let oracle = recording();
    oracle.create("to_killed", "id NUMBER(5)");
    let statements = json!({
        "preSql": ["insert into to_killed values (0);", "commit"],
        "postSql": ["begin insert into to_killed values (-1); end;"],
    });
    for point in ["after-grant=kill", "after-commit=kill", "step-after-grant=kill", "step-after-commit=kill@3"] {
        oracle.sql("DELETE FROM to_killed");
        killed_and_resumed(&Drover::default(), oracle.writer("to_killed", statements.clone()), point).succeeded();
        assert_eq!(oracle.sql("SELECT COUNT(*), COUNT(DISTINCT id) FROM to_killed"), "32|32", "{point}");
    }
}

#[test]
fn without_it_a_killed_insert_stops_and_says_so_while_an_update_goes_on() {
    let oracle = Oracle::emulator_of_12();
    oracle.create("to_doubted", "id NUMBER(5) PRIMARY KEY");
    let writer = |keys| oracle.writer("to_doubted", keys);
    killed_and_resumed(&Drover::default(), writer(json!({})), "after-commit=kill").failed_with(&["--assume"]);
    let keys = json!({"writeMode": "update", "preSql": ["truncate table @table"]});
    for point in ["after-commit=kill", "step-after-grant=kill"] {
        killed_and_resumed(&Drover::default(), writer(keys.clone()), point).succeeded();
        assert_eq!(oracle.sql("SELECT COUNT(*) FROM to_doubted"), "30", "{point}");
    }
    let (run, _) = write("select 1", writer(json!({"postSql": ["truncate table absent"]})));
    assert!(!run.failed_with(&["ORA-00942"]).stderr.contains("--assume"));
}

const SHOP: &str = r#"create table copied_orders (id bigint primary key, "Buyer" varchar(9), note text, price numeric(8,2),
        paid bool, day date, seen timestamp(3), sent timestamptz, ratio float8, body bytea, tag uuid);
    insert into copied_orders values (1, 'é', 'long', 9.5, true, '2024-02-29', '2024-02-29 08:00:00.123',
        '2024-02-29 08:00:00.123456+08', 0.1, '\x00ff', '6f9619ff-8b86-d011-b42d-00c04fc964ff');
    insert into copied_orders (id, "Buyer", note) values (2, '', '')"#;

#[test]
fn create_table_makes_a_table_that_holds_the_source_and_verifies() {
    for oracle in both() {
        let (source, _) = (Database::with(SHOP), oracle.try_sql("DROP TABLE to_created PURGE"));
        let writer = oracle.writer("to_created", json!({"createTable": true, "writeMode": "update"}));
        let user = Drover::default();
        let file = user.save(&job(source.reader("copied_orders", json!({})), writer, json!({})));
        user.call(&["run", file, "--verify"]).succeeded();
        assert_eq!(
            oracle.sql(r#"SELECT id, "Buyer", note, price, paid, day, seen, ratio, body FROM to_created WHERE id = 1"#),
            "1|é|long|9.5|1|2024-02-29 00:00:00|2024-02-29 08:00:00.123000|0.1|0x00ff"
        );
        oracle.sql("UPDATE to_created SET price = 1 WHERE id = 2");
        assert_ne!(user.call(&["verify", file]).code, Some(0));
    }
}

#[test]
fn copy_makes_tables_in_capitals_and_follows_the_sources_changes() {
    for oracle in both() {
        let (source, user) = (Database::with(SHOP), Drover::default());
        let _may_be_missing = oracle.try_sql("DROP TABLE copied_orders PURGE");
        let (from, to) = (source.url(), oracle.url());
        let copy = |flags: &[&str]| user.call(&[&["copy", &from, &to, "--table", "copied_orders"], flags].concat());
        copy(&[]).succeeded();
        copy(&[]).failed_with(&["already has rows"]);
        copy(&["--mode", "mirror"]).failed_with(&["cannot be overwritten or mirrored"]);
        copy(&["--to", "nobody.orders"]).failed_with(&["no user \"NOBODY\""]);
        copy(&["--to", &"x".repeat(129)]).failed_with(&["names of up to"]);
        source.sql(
            r#"alter table copied_orders add extra int, alter "Buyer" type varchar(20);
               update copied_orders set extra = id, "Buyer" = 'a longer name' where id = 1"#,
        );
        copy(&["--mode", "upsert", "--verify"]).succeeded();
        assert_eq!(
            oracle.sql(r#"SELECT id, "Buyer", extra FROM copied_orders ORDER BY id"#),
            "1|a longer name|1\n2|NULL|NULL"
        );
        assert_ne!(user.call(&["migrate", &from, &to]).code, Some(0));
    }
}

#[test]
fn a_job_does_not_empty_its_source_under_another_address() {
    let oracle = recording();
    oracle.create("own_source", "id NUMBER(9)");
    oracle.sql("INSERT INTO own_source VALUES (1)");
    let url = oracle.jdbc_url();
    let (address, service) = url.trim_start_matches("jdbc:oracle:thin:@//").split_once('/').unwrap();
    let (host, port) = address.rsplit_once(':').unwrap();
    let mut writer = oracle.writer("own_source", json!({"preSql": ["TRUNCATE TABLE own_source"]}));
    writer["parameter"]["connection"][0]["jdbcUrl"] = json!(format!(
        "jdbc:oracle:thin:@(DESCRIPTION=(ADDRESS=(PROTOCOL=TCP)(HOST={host})(PORT={port}))(CONNECT_DATA=(SERVICE_NAME={service})))"
    ));
    Drover::default().run(&job(oracle.reader("own_source", json!({})), writer, json!({}))).failed_with(&["source"]);
    assert_eq!(oracle.sql("SELECT id FROM own_source"), "1");
}
