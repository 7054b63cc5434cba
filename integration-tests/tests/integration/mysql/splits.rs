//! Splits hold every row once, whatever the key.

use drover_common::Job;
use drover_common::job::ParseOptions;
use drover_common::work::Split;
use drover_connector_api::{BatchLimit, FileAccess, Moment, ReadRequest, Rejects};
use drover_engine::Route;

use super::*;

on_all!(any_ordered_key_gives_every_row_once, stray_keys_do_not_unbalance_the_splits);

/// Plans a reader on four channels, and counts the rows of each split.
#[tokio::main(flavor = "current_thread")]
async fn split_sizes(reader: Value) -> Vec<usize> {
    let job = job(reader, json!({"name": "streamwriter", "parameter": {}}), json!({"speed": {"channel": 4}}));
    let job = Job::parse(&job.to_string(), &ParseOptions::default()).unwrap().job;
    let route = Route::new(&job, drover_connectors::ALL, FileAccess::Anywhere).unwrap();
    let mut checked = route.check(Moment::AfterPreparing).await.unwrap();
    checked.channels = 4;
    let splits: Vec<Split> = route.plan(&checked).await.unwrap().splits;
    let (mut session, mut sizes) = (route.source.session(&[]).await.unwrap(), Vec::new());
    for split in &splits {
        let (mut reader, mut rejects, mut rows) = (session.open(split).await.unwrap(), Rejects::default(), 0);
        let limit = BatchLimit::default();
        while let Some(batch) = reader.next(ReadRequest { native: None, limit, rejects: &mut rejects }).await.unwrap() {
            rows += batch.rows();
        }
        sizes.push(rows);
    }
    sizes
}

fn any_ordered_key_gives_every_row_once(flavor: Flavor) {
    let words = r"concat(elt(1 + n % 9, 'a''b', 'A\\b', 'ä', '中文', '', ' ', 'a\t', 'Z', '2001-01-01 00:00'), if(n % 2, n % 7, ''))";
    let keys = [
        ("int", "nullif(n % 100, 5) - 50"),
        ("decimal(30,10)", "1000000000000000000 + n / 7"),
        ("float", "n / 7"),
        ("year", "1950 + n % 100"),
        ("bit(10)", "n"),
        ("enum('z','y','a','m')", "1 + n % 4"),
        ("varchar(30)", words),
        ("varchar(30) collate utf8mb4_bin", words),
        ("varchar(30) charset gbk", "concat(elt(1 + n % 4, '啊', '中', '做', 'a'), n % 9)"),
        ("varbinary(16)", "unhex(left(sha2(n, 256), 32))"),
        ("date not null", "if(n % 4, concat(1900 + n % 200, '-01-0', n % 3), '0000-00-00')"),
        ("datetime(6)", "'2024-01-01' + interval n microsecond"),
        ("timestamp null", "if(n % 9, from_unixtime(1730615400 + (n % 41 - 20) * abs(n % 41 - 20) * 1800), null)"),
        ("time(1)", "sec_to_time(n * 1000.5 - 200000)"),
        (
            if flavor == Flavor::MariaDb { "uuid" } else { "char(32)" },
            "concat(left(sha2(n, 256), 12), '1234a', right(sha2(n, 256), 15))",
        ),
    ];
    let database = flavor.shared().database();
    for (place, (key_type, value)) in keys.into_iter().enumerate() {
        let table = format!("t{place}");
        database.sql(&format!(
            "set time_zone = '+00:00'; create table {table} (k {key_type}, plain {key_type}, key (k)); \
             insert into {table} select v, v from (select {value} v from (select cast(n as signed) n from {}) s) x",
            numbers(400)
        ));
        for key in ["k", "`plain`"] {
            let sizes = split_sizes(database.read_only().reader(&table, json!({"splitPk": key, "splitFactor": 3})));
            assert_eq!(sizes.iter().sum::<usize>(), 400, "{key} {key_type}: {sizes:?}");
            assert!(sizes.iter().all(|rows| *rows <= 300), "{key} {key_type}: {sizes:?}");
        }
    }
}

fn stray_keys_do_not_unbalance_the_splits(flavor: Flavor) {
    let database = flavor.with(&format!(
        "create table t (id bigint primary key); insert into t select n from {}; \
         insert into t values (-9223372036854775808), (9223372036854775807); analyze table t",
        numbers(20_000)
    ));
    let sizes = split_sizes(database.reader("t", json!({"splitPk": "auto"})));
    assert_eq!(sizes.iter().sum::<usize>(), 20_002);
    assert!(sizes.len() >= 8 && sizes.iter().all(|rows| *rows <= 4000), "{sizes:?}");
    let sizes =
        split_sizes(database.reader("t", json!({"splitPk": "id", "splitFactor": 1, "where": "id between 1 and 2000"})));
    assert_eq!(sizes, [500; 4]);
}

#[test]
fn null_keys_views_and_empty_results_are_covered() {
    let database = Flavor::MariaDb.with(
        "create table t (k int, none int, v text, key (k), key (none)); insert into t values (1, null, 'a'), (null, null, 'b'), (9, null, 'c'); \
         create view v as select k id from t",
    );
    for (table, key, filter, rows) in [
        ("t", "k", "", 3),
        ("t", "none", "", 3),
        ("t", "k", "k > 9", 0),
        ("t", "v", "k > 9", 0),
        ("v", "id", "", 3),
        ("t", "k % 4", "", 3),
    ] {
        let sizes = split_sizes(database.reader(table, json!({"splitPk": key, "splitFactor": 2, "where": filter})));
        assert_eq!(sizes.iter().sum::<usize>(), rows, "{key}");
    }
}

#[test]
fn long_texts_are_split_by_their_starts() {
    let database = Flavor::Mysql.with(&format!(
        "create table t (k longtext); insert into t select repeat(sha2(n, 256), 5000) from {}",
        numbers(20)
    ));
    let sizes = split_sizes(database.reader("t", json!({"splitPk": "k", "splitFactor": 1})));
    assert_eq!(sizes, [0, 5, 5, 5, 5]);
}

#[test]
fn sql_that_would_differ_between_splits_is_read_whole_and_the_report_says_why() {
    let database = Flavor::MariaDb.with(&format!(
        "create table s (id int primary key); create table t (v text); insert into s select n from {}; \
         create view stamped as select id, now(6) at from s",
        numbers(100)
    ));
    for (table, column, filter, expected, note) in [
        ("s", "row_number() over (order by id)", "", "100|100", "window function"),
        ("s", "now(6)", "", "100|1", "reads the clock"),
        ("stamped", "at", "", "100|1", "reads the clock"),
        ("s", "count(*)", "", "1|1", "combines rows"),
        ("s", "distinct id % 2", "", "2|2", "combines rows"),
        ("s", "@n := coalesce(@n, 0) + 1", "", "100|100", "user variable"),
        ("s", "id", "rand() < 2", "100|100", "calls a function"),
        ("(select id from s limit 10) x", "id", "", "10|10", "limits"),
        ("s", "concat(lpad(id, 3, '0'), 'now()')", "id % 2 in (0, 1)", "100|100", "splits on id"),
    ] {
        let reader =
            database.reader(table, json!({"column": [column], "where": filter, "splitPk": "id", "splitFactor": 2}));
        let run = run(reader, database.writer("t", json!({"preSql": "truncate t"}))).succeeded();
        assert!(notes(&run).contains(note), "{column}: {}", notes(&run));
        assert_eq!(database.sql("select count(*), count(distinct v) from t"), expected, "{column}");
    }
}

#[test]
fn the_report_says_whether_the_copy_is_of_one_point_in_time() {
    let database = Flavor::MariaDb.with(&format!(
        "create table s (id int primary key); create table t (id int); insert into s select n from {}",
        numbers(5000)
    ));
    let whole = run(database.reader("s", json!({})), database.writer("t", json!({}))).succeeded();
    assert!(notes(&whole).contains("so at one point in time"), "{}", notes(&whole));
    let split = run(database.reader("s", json!({"splitPk": "auto"})), database.writer("t", json!({}))).succeeded();
    assert!(notes(&split).contains("read one snapshot"), "{}", notes(&split));
    assert_eq!(database.sql("select count(*), count(distinct id) from t"), "10000|5000");
}
