//! Folders named `column=value`, read and written.

use std::fs;
use std::path::Path;

use drover_integration_tests::cluster::Cluster;
use drover_integration_tests::drover::plugin;
use drover_integration_tests::servers::hadoop;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, job};
use serde_json::{Value, json};

use super::super::place::Place;
use super::super::{declare, print, printed, writer};
use super::{csv, kill_at, python, read, save};

fn by(columns: Value) -> Value {
    writer("parquetwriter", json!({"partitionBy": columns}))
}

#[test]
fn the_values_in_folder_names_are_columns_in_every_format() {
    let drover = Drover::default();
    python(
        &drover,
        "rows = pa.table({'id': [1, 2, 3], 'dt': [datetime.date(2024, 1, day) for day in (1, 1, 2)], 'code': ['01', 'a/b é=%', None]})
for format in ['parquet', 'csv']:
    dataset.write_dataset(rows, format, format=format, partitioning=['dt', 'code'], partitioning_flavor='hive')
for file in pathlib.Path('parquet').rglob('*.parquet'):
    os.makedirs(folder := pathlib.Path('orc', *file.parts[1:-1]))
    orc.write_table(parquet.ParquetFile(file).read(), folder / '000000_0')",
    );
    let rows = ["1|2024-01-01|01", "2|2024-01-01|a/b é=%", "3|2024-01-02|null"];
    let orc = json!({"defaultFS": "file:///", "path": drover.home.join("orc"), "fileType": "orc"});
    for reader in [csv("csv", json!({})), plugin("hdfsreader", orc, json!({}))] {
        assert_eq!(printed(print(&drover, reader, json!({}))), rows);
    }
    let (database, reader) = (Database::with("select"), plugin("parquetreader", json!({"path": "parquet"}), json!({})));
    drover.run(&job(reader, database.writer("t", json!({"createTable": true})), json!({}))).succeeded();
    assert_eq!(database.sql("select * from t order by id"), rows.join("\n").replace("null", ""));
    assert_eq!(database.sql("select distinct pg_typeof(dt), pg_typeof(code) from t"), "date|text");
}

#[test]
fn a_partition_that_the_path_spells_out_is_a_column_only_if_it_is_named_or_paths_differ_in_it() {
    let drover = Drover::default();
    save(&drover, &[("t/dt=1/k=a/0.csv", "id\n1\n"), ("t/dt=2/k=b/0.csv", "id,k\n2,own\n")]);
    let rows = |keys| printed(print(&drover, csv("t/dt=1", keys), json!({})));
    assert_eq!(rows(json!({})), ["1|a"]);
    assert_eq!(rows(json!({"column": ["dt", {"index": 0}]})), ["1|1"]);
    assert_eq!(rows(json!({"path": ["t/dt=1", "t/dt=2"]})), ["1|a|1", "2|own|2"]);
    assert_eq!(rows(json!({"path": "t", "column": ["dt"]})), ["1", "2"]);
}

#[test]
fn a_filter_skips_folders_without_reading_them() {
    let drover = Drover::default();
    let null = "t/dt=2024-01-10/n=__HIVE_DEFAULT_PARTITION__/0.csv";
    save(
        &drover,
        &[("t/dt=2024-01-09/n=9/0.csv", "id\n1\n"), ("t/dt=2024-01-10/n=10/0.csv", "id\n2\n"), (null, "id\n3\n")],
    );
    let run = |filter: &str| print(&drover, csv("t", json!({"where": filter, "column": ["id"]})), json!({}));
    for (filter, ids) in [
        ("dt > '2024-01-09'", "2 3"),
        ("DT = date '2024-01-09' or n is null", "1 3"),
        ("n > '9'", "2"),
        ("not (n = 9)", "2"),
        ("10 > n", "1"),
        ("n not in (10, 11) and dt between 20240101 and '2024-12-31'", "1"),
        ("dt like '%-1_' and n is not null", "2"),
    ] {
        assert_eq!(printed(run(filter)).join(" "), ids, "{filter}");
    }
    run("id = 1").failed_with(&["where names id", "dt, n"]);
    run("n = 5").failed_with(&["no partition of t matches"]);
    run("n + 1 = 5").failed_with(&["where", "cannot use"]);
    run("n = 9; drop").failed_with(&["where"]);
    save(&drover, &[("t/dt=2023-01-01/n=1/0.csv", "a,b\n1,2\n")]);
    assert_eq!(printed(run("dt >= '2024-01-10'")), ["2", "3"]);
}

#[test]
fn pyarrow_reads_the_partitions_that_were_written_and_odd_values_come_back() {
    let database = Database::with(
        r"create table t (code text, id int, day date);
          insert into t values ('../a b', 1, '2024-02-29'), (null, 2, '2024-02-29'), (E'é=%41\n', 3, null), ('', 4, null),
            ('../a b', 5, '2024-02-29'), ('__HIVE_DEFAULT_PARTITION__', 6, null), (repeat('x', 300), 7, null);
          create table copy (like t)",
    );
    let (drover, limit) = (Drover::default(), json!({"errorLimit": {"record": 2}}));
    let run = drover.run(&job(database.reader("t", json!({})), by(json!(["day", "CODE"])), limit)).succeeded();
    assert_eq!(drover.dirty_rows(&run).iter().map(|row| row["row"][1].clone()).collect::<Vec<_>>(), ["6", "7"]);
    assert_eq!(Place::local(&drover.home).names().len(), 4);
    let seen = python(
        &drover,
        "print(sorted(map(lambda row: tuple(row.values()), dataset.dataset('out', partitioning='hive').to_table().to_pylist())))",
    );
    assert_eq!(
        seen,
        r"[(1, '2024-02-29', '../a b'), (2, '2024-02-29', None), (3, None, 'é=%41\n'), (4, None, ''), (5, '2024-02-29', '../a b')]"
    );
    let reader = plugin("parquetreader", json!({"path": "out"}), json!({}));
    drover.run(&job(reader, database.writer("copy", json!({})), json!({}))).succeeded();
    database.sql("delete from t where id > 5");
    assert_eq!(database.checksum("copy"), database.checksum("t"));
}

#[test]
fn a_time_that_travels_as_text_names_its_folder_with_every_digit() {
    let drover = Drover::default();
    save(&drover, &[("in.csv", "id,at\n1,2024-01-01 00:00:00.123456789\n2,2024-01-01 00:00:00.50\n")]);
    let reader = csv("in.csv", json!({"column": ["id", {"name": "at", "type": "date"}]}));
    drover.run(&job(reader, by(json!(["at"])), json!({}))).succeeded();
    let rows = ["1|2024-01-01 00:00:00.123456789", "2|2024-01-01 00:00:00.5"];
    assert_eq!(printed(read(&drover, "out", json!({}))), rows);
}

#[test]
fn overwriting_replaces_just_the_partitions_that_were_written_whoever_wrote_them_before() {
    let drover = Drover::default();
    python(
        &drover,
        "parquet.write_to_dataset(pa.table({'id': ['1', '2'], 'k': ['a b', 'kept']}), 'out', partition_cols=['k'])",
    );
    save(&drover, &[("in.csv", "k,id\na b,3\nnew,4\n"), ("none.csv", "k,id\n")]);
    let write = |path, keys| drover.run(&job(csv(path, json!({})), writer("parquetwriter", keys), json!({})));
    for path in ["in.csv", "in.csv", "none.csv"] {
        write(path, json!({"partitionBy": ["k"]})).succeeded();
        assert_eq!(printed(read(&drover, "out", json!({}))), ["2|kept", "3|a b", "4|new"]);
    }
    write("in.csv", json!({"partitionBy": ["k"], "writeMode": "append"})).succeeded();
    let before = Place::local(&drover.home).names();
    write("in.csv", json!({"partitionBy": ["k"], "writeMode": "nonConflict"})).failed_with(&["nonConflict"]);
    write("in.csv", json!({"partitionBy": ["id"]})).failed_with(&["is partitioned by k"]);
    write("in.csv", json!({})).failed_with(&["is partitioned by k"]);
    write("in.csv", json!({"partitionBy": ["day"]})).failed_with(&["day is not one of the columns k, id"]);
    write("in.csv", json!({"partitionBy": ["k", "id"]})).failed_with(&["leaves none"]);
    assert_eq!(Place::local(&drover.home).names(), before);
    assert_eq!(printed(read(&drover, "out", json!({"column": ["id"]}))), ["2", "3", "3", "4", "4"]);
}

#[test]
fn a_thousand_partitions_of_more_than_is_held_in_memory_get_one_file_each() {
    let database = Database::with(
        "create view t as select g id, g % 1000 k, repeat(md5(g::text), 1000) note from generate_series(1, 4000) g",
    );
    let (drover, writer) = (Drover::default(), writer("parquetwriter", json!({"partitionBy": "k", "sync": false})));
    let (run, mib) = super::super::limits::measured(&drover, &job(database.reader("t", json!({})), writer, json!({})));
    run.succeeded();
    assert!(mib < 300, "it took {mib} MiB");
    assert_eq!(Place::local(&drover.home).names().len(), 1000);
    let script = "import hashlib
rows = dataset.dataset('out', partitioning='hive').to_table().to_pylist()
print(len(rows), len({row['id'] for row in rows if row['id'] % 1000 == row['k'] and row['note'] == hashlib.md5(b'%d' % row['id']).hexdigest() * 1000}))";
    assert_eq!(python(&drover, script), "4000 4000");
}

/// Three files of 30 rows in three partitions, and the rows that they make.
pub fn save_rows(drover: &Drover, mark: &str) -> Vec<String> {
    let line = |id: u32| format!("{mark}{id},{}", id % 3);
    for file in 0..3 {
        let lines: Vec<String> = (file * 30..file * 30 + 30).map(line).collect();
        save(drover, &[(&format!("in/{file}.csv"), &format!("id,k\n{}\n", lines.join("\n")))]);
    }
    let mut rows: Vec<String> = (0..90).map(|id| line(id).replace(',', "|")).collect();
    rows.sort();
    rows
}

fn survives_kills(place: fn(&Path) -> Place) {
    let drover = Drover::default();
    let place = place(&drover.home);
    let writer = place.writer("parquetwriter", json!({"partitionBy": ["k"]}));
    let copy = job(csv("in", json!({})), writer, json!({"speed": {"channel": 1}}));
    let seen = || printed(print(&drover, place.reader("parquetreader", json!({})), json!({})));
    let old = save_rows(&drover, "old");
    drover.run(&copy).succeeded();
    let new = save_rows(&drover, "new");
    kill_at(&drover, "before-grant=kill@2", &[]);
    kill_at(&drover, "after-grant=kill", &["--resume"]);
    assert_eq!(seen(), old);
    drover.save(&copy);
    kill_at(&drover, "mid-publish=kill@2", &["--resume"]);
    drover.call(&["run", "job.json", "--resume"]).succeeded();
    assert_eq!(seen(), new);
    assert_eq!((place.names().len(), place.visible().len()), (9, 9));
}

#[test]
fn a_killed_run_resumes_to_every_row_once_on_disk() {
    survives_kills(Place::local);
}

#[test]
fn a_killed_run_resumes_to_every_row_once_on_s3() {
    survives_kills(Place::s3);
}

#[test]
fn a_killed_run_resumes_to_every_row_once_on_hdfs() {
    survives_kills(Place::hdfs);
}

#[test]
fn another_worker_finishes_the_publishing_of_partitions() {
    let mut cluster = Cluster::start(1);
    let (rows, home) = (save_rows(&cluster.user, ""), cluster.user.home.to_owned());
    cluster.add_worker(1, Some("mid-publish=kill"));
    let writer = Place::local(&home).writer("txtfilewriter", json!({"partitionBy": ["k"], "header": true}));
    let id = cluster.submit(&job(csv(home.join("in").to_str().unwrap(), json!({})), writer, json!({})));
    cluster.workers[0].wait_for_exit();
    cluster.add_worker(1, None);
    cluster.finish(&id).succeeded();
    assert_eq!(printed(print(&cluster.user, csv("out", json!({})), json!({}))), rows);
}

/// One test for all formats and both directions, since Spark is slow to start.
#[test]
fn spark_reads_drovers_partitions_and_nested_values_and_drover_reads_sparks() {
    let drover = Drover::default();
    let rows =
        [r#"1|{"city":"Köln","zips":[1,null]}|{"a":[{"n":1.50}]}|2024-02-29|a:b c"#, "2|null|{}|2024-03-01|null"];
    fs::write(drover.home.join("in.txt"), rows.join("\n")).unwrap();
    let columns = declare(
        "id int; home struct<city:string,zips:array<int>>; tags map<string,array<struct<n:decimal(3,2)>>>; dt date; k string",
    );
    let (home, mut script) = (drover.home.display(), String::new());
    let keys =
        |folder: String, format| json!({"defaultFS": "file:///", "path": drover.home.join(folder), "fileType": format});
    for format in ["parquet", "orc"] {
        let more = json!({"fileName": "part", "writeMode": "append", "column": columns, "partitionBy": ["dt", "k"]});
        let reader = json!({"path": "in.txt", "fieldDelimiter": "|", "nullFormat": "null"});
        let writer = plugin("hdfswriter", keys(format!("drover_{format}"), format), more);
        drover.run(&job(plugin("txtfilereader", reader, json!({})), writer, json!({}))).succeeded();
        script += &format!(
            "select id, to_json(home), to_json(tags), dt, k from {format}.`file://{home}/drover_{format}` order by id;
             create table spark_{format} using {format} partitioned by (dt, k) location 'file://{home}/spark_{format}'
               as select * from {format}.`file://{home}/drover_{format}`;\n"
        );
    }
    let seen = hadoop::hive(&script).replace('\t', "|").replace("NULL", "null");
    assert_eq!(seen.lines().collect::<Vec<_>>(), [rows, rows].concat());
    for format in ["parquet", "orc"] {
        let reader = plugin("hdfsreader", keys(format!("spark_{format}"), format), json!({}));
        assert_eq!(printed(print(&drover, reader, json!({}))), rows, "{format}");
    }
}
