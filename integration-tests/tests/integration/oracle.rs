//! `oraclereader`, with PostgreSQL as the target that shows what was read.

mod clusters;
mod writing;

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpListener;

use drover_integration_tests::conformance::{self, Row};
use drover_integration_tests::process::{Daemon, Signal};
use drover_integration_tests::proxy::{Fault, Proxy};
use drover_integration_tests::servers::oracle::Oracle;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, Finished, job};
use serde_json::{Value, json};

/// Copies into a new table with `columns`.
fn copy(reader: Value, columns: &str) -> (Database, Finished) {
    let target = Database::with(&format!("create table t ({columns})"));
    let run = Drover::default().run(&job(reader, target.writer("t", json!({})), json!({})));
    (target, run)
}

fn copied(reader: Value, columns: &str) -> String {
    let (target, run) = copy(reader, columns);
    run.succeeded();
    target.sql("set timezone = 'UTC'; select * from t order by 1")
}

fn fill(oracle: &Oracle, table: &str, values: &str, rows: u32) {
    oracle.sql(&format!("INSERT INTO {table} SELECT {values} FROM dual CONNECT BY LEVEL <= {rows}"));
}

#[test]
fn numbers_arrive_with_every_digit() {
    let oracle = Oracle::shared();
    oracle.create("numbers", "id NUMBER(18), wide NUMBER(38,4), free NUMBER, hundreds NUMBER(5,-2), d BINARY_DOUBLE");
    oracle.sql(
        "INSERT INTO numbers VALUES (-999999999999999999, 9999999999999999999999999999999999.9999, 1e40, 1200, 1.5)",
    );
    oracle.sql("INSERT INTO numbers VALUES (0, -0.0001, -0.12345678901234567890123456789012345678, 0, -2.25)");
    oracle.sql("INSERT INTO numbers (id) VALUES (7)");
    assert_eq!(
        copied(oracle.reader("numbers", json!({})), "id int8, wide numeric, free numeric, hundreds int, d float8"),
        "-999999999999999999|9999999999999999999999999999999999.9999|10000000000000000000000000000000000000000|1200|1.5\n\
         0|-0.0001|-0.12345678901234567890123456789012345678|0|-2.25\n\
         7||||"
    );
}

#[test]
fn dates_and_instants_keep_their_value_in_any_zone() {
    let oracle = Oracle::shared();
    let columns = "d DATE, t TIMESTAMP(6), z TIMESTAMP(6) WITH TIME ZONE, l TIMESTAMP(6) WITH LOCAL TIME ZONE, \
                   i INTERVAL DAY TO SECOND, m INTERVAL YEAR TO MONTH";
    oracle.create("moments", columns);
    let instant = "TIMESTAMP '2024-02-29 08:00:00.5 +08:00'";
    oracle.sql(&format!(
        "INSERT INTO moments VALUES (TO_DATE('9999-12-31 23:59:59', 'YYYY-MM-DD HH24:MI:SS'), \
         TIMESTAMP '0001-01-01 00:00:00.000001', {instant}, {instant}, INTERVAL '-1 02:03:04.5' DAY TO SECOND, \
         INTERVAL '1-2' YEAR TO MONTH)"
    ));
    let target = Database::with(
        "create table t (d timestamp, t timestamp, z timestamptz, l timestamptz, i interval, m interval)",
    );
    let drover = Drover::default();
    let file = drover.save(&job(oracle.reader("moments", json!({})), target.writer("t", json!({})), json!({})));
    Finished::from(drover.command(&["run", file]).env("TZ", "America/New_York").output().unwrap()).succeeded();
    assert_eq!(
        target.sql("set timezone = 'UTC'; select * from t"),
        "9999-12-31 23:59:59|0001-01-01 00:00:00.000001|2024-02-29 00:00:00.5+00|2024-02-29 00:00:00.5+00\
         |-1 days -02:03:04.5|1 year 2 mons"
    );
}

#[test]
fn texts_bytes_and_lobs_arrive_whole() {
    let oracle = Oracle::shared();
    oracle.create("lobs", "id NUMBER(5), v VARCHAR2(40), r RAW(4), c CLOB, b BLOB");
    oracle.sql("INSERT INTO lobs VALUES (1, '中文 ''x''', HEXTORAW('00FF'), RPAD('a', 4000, 'b'), HEXTORAW('0001FE'))");
    for _ in 0..5 {
        oracle.sql("UPDATE lobs SET c = c || c");
    }
    oracle.sql("INSERT INTO lobs (id) VALUES (2)");
    let (target, run) = copy(oracle.reader("lobs", json!({})), "id int, v text, r bytea, c text, b bytea");
    run.succeeded();
    assert_eq!(
        target.sql("select id, v, r, c = repeat(rpad('a', 4000, 'b'), 32), b from t order by 1"),
        "1|中文 'x'|\\x00ff|t|\\x0001fe\n2||||"
    );
}

#[test]
fn an_empty_lob_is_not_null() {
    let oracle = Oracle::shared();
    oracle.create("empties", "id NUMBER(5), c CLOB, b BLOB");
    oracle.sql("INSERT INTO empties VALUES (1, EMPTY_CLOB(), NULL)");
    oracle.sql("INSERT INTO empties VALUES (2, NULL, EMPTY_BLOB())");
    oracle.sql("INSERT INTO empties VALUES (3, 'a', HEXTORAW('00'))");
    let query = |sql: &str| json!({"connection": [{"jdbcUrl": [oracle.jdbc_url()], "querySql": [sql]}]});
    for keys in [json!({}), query("select id, c, b from empties order by id")] {
        let (target, run) = copy(oracle.reader("empties", keys), "id int, c text, b bytea");
        run.succeeded();
        assert_eq!(target.sql("select id, length(c), length(b) from t order by 1"), "1|0|\n2||0\n3|1|1");
    }
    copy(oracle.reader("empties", query("select id, c, c from empties")), "id int, c text, d text")
        .1
        .failed_with(&["alias"]);
}

#[test]
fn a_server_before_23ai_is_asked_for_few_rows_at_a_time() {
    let oracle = Oracle::emulator_of_12();
    oracle.create("old", "id NUMBER(5), v VARCHAR2(4000)");
    fill(oracle, "old", "LEVEL, RPAD(LEVEL || '', 200, 'x')", 1000);
    let (target, run) = copy(oracle.reader("old", json!({})), "id int, v text");
    run.succeeded();
    assert_eq!(target.sql("select count(distinct id), min(length(v)) from t"), "1000|200");
    let fetches = oracle.statements().iter().filter(|line| line.starts_with("-- fetch 50")).count();
    assert!(fetches >= 19, "{fetches} fetches of 50 rows");
}

#[test]
fn a_stalled_connection_is_given_up_after_socket_timeout_and_its_split_read_again() {
    let oracle = Oracle::emulator();
    oracle.create("stalled", "id NUMBER(5), v VARCHAR2(200)");
    fill(oracle, "stalled", "LEVEL, RPAD(LEVEL || '', 200, 'x')", 500);
    let proxy = Proxy::faulty(oracle.port.parse().unwrap(), Fault::Stall, 30_000, 1);
    let url = format!("jdbc:oracle:thin:@//127.0.0.1:{}/{}", proxy.port, oracle.service);
    let keys =
        json!({"socketTimeout": 5000, "fetchSize": 50, "connection": [{"jdbcUrl": [url], "table": ["stalled"]}]});
    let (target, run) = copy(oracle.reader("stalled", keys), "id int, v text");
    run.succeeded();
    assert_eq!(
        (proxy.faults_left(), target.sql("select count(*), count(distinct id) from t").as_str()),
        (0, "500|500")
    );
}

#[test]
fn a_server_that_requires_native_encryption_is_refused_with_advice() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("jdbc:oracle:thin:@//{}/test", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        // An ACCEPT packet for version 318 of the protocol, with the flag that requires the native services.
        let mut accept = [0; 45];
        (accept[1], accept[4], accept[8], accept[9], accept[22]) = (45, 2, 1, 62, 0x10);
        for mut client in listener.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]).and_then(|_| client.write_all(&accept));
            let _ = client.read_to_end(&mut Vec::new());
        }
    });
    let parameter =
        json!({"username": "u", "password": "p", "column": ["*"], "connection": [{"jdbcUrl": [url], "table": ["t"]}]});
    let run = copy(json!({"name": "oraclereader", "parameter": parameter}), "n int").1;
    assert!(!run.failed_with(&["native network encryption", "tcps://"]).stderr.contains("panicked"));
}

#[test]
fn where_query_and_session_are_obeyed() {
    let oracle = Oracle::shared();
    oracle.create("filtered", "id NUMBER(5), d DATE");
    fill(oracle, "filtered", "LEVEL, DATE '2024-01-31'", 5);
    let filter = json!({"column": ["id"], "where": "id = 1 OR id = 5", "fetchSize": 1});
    assert_eq!(copied(oracle.reader("filtered", filter), "id int"), "1\n5");
    let query = json!({
        "session": ["alter session set NLS_DATE_FORMAT='YYYY/MM/DD';"],
        "connection": [{"jdbcUrl": [oracle.jdbc_url()], "querySql": ["select d || '' from filtered where id = 2;"]}],
    });
    assert_eq!(copied(oracle.reader("filtered", query), "d text"), "2024/01/31");
}

#[test]
fn a_split_on_any_ordered_key_gives_every_row_once() {
    let oracle = Oracle::shared();
    oracle.create("keyed", "id NUMBER(9) PRIMARY KEY, n NUMBER, v VARCHAR2(20), d DATE, t TIMESTAMP(6)");
    let moment = "NUMTODSINTERVAL(LEVEL / 4, 'SECOND')";
    let values = format!(
        "LEVEL, LEVEL / 8, 'it''s ' || MOD(LEVEL, 50), DATE '2024-01-01' + LEVEL, TIMESTAMP '2024-01-01 00:00:00' + {moment}"
    );
    fill(oracle, "keyed", &values, 300);
    oracle.sql("INSERT INTO keyed (id) VALUES (301)");
    for key in ["n", "v", "d", "t", "auto"] {
        let (target, run) =
            copy(oracle.reader("keyed", json!({"column": ["id"], "splitPk": key, "splitFactor": 2})), "id int");
        let notes = run.succeeded().report()["notes"].to_string();
        assert!(notes.contains(if key == "auto" { "in 4 splits" } else { "in 5 splits" }), "{key}: {notes}");
        assert_eq!(target.sql("select count(*), count(distinct id) from t"), "301|301", "{key}");
    }
}

#[test]
fn all_splits_read_as_of_one_scn_where_the_account_may() {
    let oracle = Oracle::emulator();
    for (table, consistency, scns) in [("flashback", "as of one SCN", 1), ("plain", "each as of its own start", 0)] {
        oracle.create(table, "id NUMBER(9) PRIMARY KEY");
        fill(oracle, table, "LEVEL", 40);
        let (target, run) = copy(oracle.reader(table, json!({"splitPk": "id", "splitFactor": 2})), "id int");
        assert!(run.succeeded().report()["notes"].to_string().contains(consistency));
        assert_eq!(target.sql("select count(*), count(distinct id) from t"), "40|40");
        let statements = oracle.statements();
        let reads = statements.iter().filter(|sql| sql.starts_with(&format!("SELECT * FROM {table} ")));
        let named: Vec<Option<&str>> = reads.map(|sql| sql.split_once("AS OF SCN ")?.1.split(' ').next()).collect();
        assert!(named.len() >= 4 && named.iter().all(|scn| scn.is_some() == (scns == 1)), "{named:?}");
        assert_eq!(named.into_iter().flatten().collect::<BTreeSet<_>>().len(), scns);
    }
}

#[test]
fn mistakes_are_named_and_the_password_is_not() {
    let oracle = Oracle::shared();
    oracle.create("mistaken", "id NUMBER(5)");
    let fails = |extra: Value, phrases: &[&str]| {
        let run = copy(oracle.reader("mistaken", extra), "id int").1.failed_with(phrases);
        assert!(!run.stderr.contains(&oracle.password) && !run.stderr.contains("not-the-one"));
    };
    fails(json!({"password": "not-the-one"}), &["ORA-01017"]);
    fails(json!({"splitPk": "nope"}), &["splitPk", "ORA-00904"]);
    fails(json!({"connection": [{"jdbcUrl": [oracle.jdbc_url()], "table": ["absent"]}]}), &["absent", "ORA-00942"]);
    fails(
        json!({"connection": [{"jdbcUrl": [oracle.jdbc_url()], "querySql": ["DROP TABLE mistaken"]}]}),
        &["not a query"],
    );
    oracle.sql("SELECT * FROM mistaken");
}

#[test]
fn a_sid_url_connects() {
    let oracle = Oracle::emulator();
    let url = format!("jdbc:oracle:thin:@{}:{}:{}", oracle.host, oracle.port, oracle.service);
    let query = json!({"connection": [{"jdbcUrl": [url], "querySql": ["select 42 from dual"]}]});
    assert_eq!(copied(oracle.reader("dual", query), "n int"), "42");
}

#[test]
fn a_server_that_never_answers_does_not_hold_up_a_cancel() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("jdbc:oracle:thin:@//{}/test", silent.local_addr().unwrap());
    let parameter =
        json!({"username": "u", "password": "p", "column": ["*"], "connection": [{"jdbcUrl": [url], "table": ["t"]}]});
    let target = Database::with("create table t (n int)");
    let drover = Drover::default();
    let file = drover.save(&job(
        json!({"name": "oraclereader", "parameter": parameter}),
        target.writer("t", json!({})),
        json!({}),
    ));
    let mut run = Daemon::start(&mut drover.command(&["run", file]), &drover.home.join("log"));
    silent.set_nonblocking(true).unwrap();
    let mut connection = None;
    run.wait_until(|| {
        connection = silent.accept().ok();
        connection.is_some()
    });
    run.signal(Signal::TERM);
    assert_eq!(run.wait_for_exit().code(), Some(143), "{}", run.log());
    assert!(!run.log().contains("no answer within"));
}

#[tokio::test]
async fn the_conformance_suites_values_are_read_unchanged() {
    let oracle = Oracle::shared();
    let columns = "id NUMBER(18), quantity NUMBER(10), note VARCHAR2(100), ratio BINARY_DOUBLE, price NUMBER(12,2), \
                   day DATE, moment TIMESTAMP(6), flag VARCHAR2(5)";
    oracle.create("conformance", columns);
    let forms = ["?", "?", "'?'", "TO_BINARY_DOUBLE('?')", "?", "DATE '?'", "TIMESTAMP '?'", "'?'"];
    let literal = |(form, value): (&&str, &Option<String>)| {
        value.as_ref().map_or("NULL".to_owned(), |value| form.replace('?', &value.replace('\'', "''")))
    };
    let insert = |row: &Row| {
        let values: Vec<String> = forms.iter().zip(row).map(literal).collect();
        oracle.sql(&format!("INSERT INTO conformance VALUES ({})", values.join(", ")));
    };
    conformance::a_reader_gives_what_another_client_wrote(oracle.reader("conformance", json!({})), insert).await;
}
