//! `streamreader` and `streamwriter`, and what they make easy to see: transformers and rate limits.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use drover_integration_tests::conformance::Fixture;
use drover_integration_tests::process::Scratch;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, Finished, conformance, job};
use serde_json::{Value, json};

fn reader(columns: Value, rows: u64) -> Value {
    json!({"name": "streamreader", "parameter": {"column": columns, "sliceRecordCount": rows}})
}

fn writer(parameter: Value) -> Value {
    json!({"name": "streamwriter", "parameter": parameter})
}

/// All but the report.
fn rows(run: &Finished) -> Vec<&str> {
    run.stdout.lines().filter(|line| !line.starts_with("{\"jobId\"")).collect()
}

fn fixture() -> Fixture {
    let folder = Scratch::default();
    let file = folder.join("rows");
    let cell = |text: &str| (text != "null").then(|| text.to_owned());
    let rows = move || {
        std::fs::read_to_string(&file).unwrap().lines().map(|line| line.split('\t').map(cell).collect()).collect()
    };
    let sink = Fixture::new(writer(json!({"path": *folder, "fileName": "rows"})));
    Fixture { rows: Some(Box::new(rows)), unfit: None, settles: false, keep: Some(Box::new(folder)), ..sink }
}

conformance!(fixture);

#[test]
fn each_channel_gives_one_slice_of_constants() {
    let columns = json!([
        {"value": "数据"}, {"value": 19880808, "type": "LONG"}, {"value": "1.5", "type": "double"},
        {"value": "08/08/1988", "type": "date", "dateFormat": "dd/MM/yyyy"}, {"value": true, "type": "bool"},
        {"value": "raw", "type": "bytes"},
    ]);
    let run =
        |speed| Drover::default().run(&job(reader(columns.clone(), 2), writer(json!({"fieldDelimiter": "||"})), speed));
    let row = "数据||19880808||1.5||1988-08-08 00:00:00||true||raw";
    assert_eq!(rows(&run(json!({"speed": {"channel": 3}})).succeeded()), [row; 6]);
    assert_eq!(rows(&run(json!({"speed": {}})).succeeded()), [row; 2]);
}

#[test]
fn random_values_reach_both_bounds_and_pass_neither() {
    let columns = json!([
        {"random": "-1, 1", "type": "long"}, {"random": "2,3"}, {"random": "1,1", "type": "double"},
        {"random": "2024-02-28,2024-02-29", "type": "date", "dateFormat": "yyyy-MM-dd"}, {"random": "1,3", "type": "bool"},
    ]);
    let run = Drover::default().run(&job(reader(columns, 200), writer(json!({})), json!({}))).succeeded();
    let seen = |column: usize, view: fn(&str) -> String| {
        let values: BTreeSet<String> =
            rows(&run).iter().map(|row| view(row.split('\t').nth(column).unwrap())).collect();
        Vec::from_iter(values).join(" ")
    };
    assert_eq!(seen(0, str::to_owned), "-1 0 1");
    assert_eq!(seen(1, |text| text.len().to_string()), "2 3");
    assert_eq!(seen(2, |text| text[..1].to_owned()), "1");
    assert_eq!(seen(3, str::to_owned), "2024-02-28 00:00:00 2024-02-29 00:00:00");
    assert_eq!(seen(4, str::to_owned), "false true");
}

#[test]
fn a_file_is_emptied_before_all_splits_append_to_it() {
    let drover = Drover::default();
    let to_file = writer(json!({"path": drover.home.join("new/folder"), "fileName": "out", "print": false}));
    for rows in [5, 2] {
        drover.run(&job(reader(json!([{"value": "x"}]), rows), to_file.clone(), json!({}))).succeeded();
    }
    assert_eq!(std::fs::read_to_string(drover.home.join("new/folder/out")).unwrap(), "x\n".repeat(4));
}

#[test]
fn database_values_are_printed_whole_in_the_jobs_zone() {
    let database = Database::with(
        r"create table t (b bool, n numeric, f float8, raw bytea, t time, at timestamptz);
          insert into t values (null, 1.5000, 1e-7, 'abc', '12:34:56.789123', '2024-02-29 12:34:56+00'),
                               (true, 'NaN', '-0', '\xff00', '24:00', 'infinity')",
    );
    let mut job = job(database.reader("t", json!({})), writer(json!({})), json!({}));
    job["common"] = json!({"column": {"timeZone": "GMT+8"}});
    let expected = [
        "null\t1.5000\t1e-07\tabc\t12:34:56.789123\t2024-02-29 20:34:56",
        "true\tNaN\t-0\t\\xff00\t24:00:00\tinfinity",
    ];
    assert_eq!(rows(&Drover::default().run(&job).succeeded()), expected);
}

fn transformer(name: &str, column: usize, paras: Value) -> Value {
    json!({"name": name, "parameter": {"columnIndex": column, "paras": paras}})
}

#[test]
fn transformers_change_filter_and_reject_rows_between_databases() {
    let database = Database::with(
        "create table people (id int, phone text, seen timestamptz); create table masked (id text, phone text, seen text);
         insert into people values (1, '13812345678', '2024-01-01 00:00+00'), (2, '1', 'infinity'), (3, '', null)",
    );
    let mut job = job(
        database.reader("people", json!({})),
        database.writer("masked", json!({})),
        json!({"errorLimit": {"record": 1}}),
    );
    job["common"] = json!({"column": {"timeZone": "GMT+8"}});
    job["job"]["content"][0]["transformer"] = json!([
        transformer("dx_filter", 0, json!([">", "2"])),
        transformer("dx_replace", 1, json!(["3", "4", "****"])),
        transformer("dx_pad", 0, json!(["l", "3", "0"])),
        transformer("dx_substr", 2, json!(["0", "13"])),
    ]);
    let drover = Drover::default();
    let run = drover.run(&job).succeeded();
    assert_eq!(database.sql("table masked"), "001|138****5678|2024-01-01 08");
    assert_eq!(["rowsRead", "rowsWritten", "rowsFiltered", "rowsDirty"].map(|name| run.count(name)), [3, 1, 1, 1]);
    assert_eq!(drover.dirty_rows(&run)[0]["row"], json!(["2", "1", "infinity"]));
}

#[test]
fn a_transformer_that_cannot_run_fails_the_job_before_its_pre_sql() {
    let database = Database::with("create table t as select 1 as id");
    let mut job =
        job(reader(json!([{"value": 2}]), 1), database.writer("t", json!({"preSql": "truncate t"})), json!({}));
    for (transformer, phrase) in [
        (transformer("dx_groovy", 0, json!([])), "querySql"),
        (transformer("dx_substr", 1, json!([0, 1])), "columnIndex is 1"),
    ] {
        job["job"]["content"][0]["transformer"] = transformer;
        Drover::default().run(&job).failed_with(&[phrase]);
    }
    assert_eq!(database.sql("table t"), "1");
}

#[test]
fn no_rate_limit_is_passed() {
    // Two slices of 2,000 rows of 8 bytes, which each of these limits spreads over two seconds.
    let limited = |speed: Value, core: Value| {
        let mut job = job(
            reader(json!([{"value": 1, "type": "long"}]), 2000),
            writer(json!({"print": false})),
            json!({"speed": speed}),
        );
        job["core"] = json!({"transport": {"channel": {"speed": core}}});
        job
    };
    let step = |category, parameter| json!({"stepType": "stream", "category": category, "parameter": parameter});
    let dataworks = json!({
        "steps": [step("reader", json!({"column": [{"value": 1, "type": "long"}], "sliceRecordCount": 2000})), step("writer", json!({"print": false}))],
        "setting": {"speed": {"concurrent": 2, "throttle": true, "mbps": 16_000.0 / 1_048_576.0}},
    });
    let jobs = [
        limited(json!({"channel": 2, "record": 2000}), json!({})),
        limited(json!({"channel": 2, "byte": 16_000}), json!({})),
        limited(json!({"channel": 2}), json!({"record": 1000})),
        limited(json!({"channel": 2}), json!({"byte": 8000})),
        dataworks,
    ];
    std::thread::scope(|scope| {
        for job in &jobs {
            scope.spawn(move || {
                let start = Instant::now();
                assert_eq!(Drover::default().run(job).succeeded().count("rowsWritten"), 4000);
                assert!(start.elapsed() >= Duration::from_millis(1800), "{:?} for {job}", start.elapsed());
            });
        }
    });
}
