//! Delta Lake, with deltalake as the writer and the judge.

use std::path::Path;

use drover_integration_tests::cluster::Cluster;
use drover_integration_tests::drover::plugin;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, Finished, job};
use serde_json::{Value, json};

use super::super::place::Place;
use super::super::{print, printed};
use super::partitions::save_rows;
use super::{csv, kill_at, python, read, save};

fn delta(mode: &str, keys: Value) -> Value {
    plugin("deltawriter", json!({"path": "out", "writeMode": mode}), keys)
}

fn write(drover: &Drover, contents: &str, mode: &str, keys: Value) -> Finished {
    save(drover, &[("in.csv", contents)]);
    drover.run(&job(csv("in.csv", json!({})), delta(mode, keys), json!({})))
}

/// The latest version of the table `out`, and its rows.
fn by_deltalake(drover: &Drover) -> String {
    python(drover, "table = DeltaTable('out'); print(table.version()); show(table.to_pyarrow_table())")
        .replace('\n', " ")
}

#[test]
fn only_the_rows_of_one_version_are_read_with_its_columns_and_partitions() {
    let drover = Drover::default();
    python(
        &drover,
        "write_deltalake('t', pa.table({'k': ['a b/%', 'a b/%', None, 'gone'], 'id': [1, 2, 3, 4]}), partition_by=['k'])
DeltaTable('t').delete('id in (2, 4)')
DeltaTable('t').create_checkpoint()
write_deltalake('t', pa.table({'k': ['07'], 'id': [5], 'home': [{'zips': [1]}]}), mode='append', schema_mode='merge')
DeltaTable('t').update({'id': '6'}, predicate='id = 5')
write_deltalake('empty', pa.table({'id': pa.array([], pa.int64())}))",
    );
    assert_eq!(printed(read(&drover, "t", json!({}))), ["1|a b/%|null", "3|null|null", r#"6|07|{"zips":[1]}"#]);
    assert_eq!(
        printed(read(&drover, "t", json!({"where": "k like 'a%'", "column": ["ID", {"index": 1}]}))),
        ["1|a b/%"]
    );
    read(&drover, "t", json!({"where": "id = 1"})).failed_with(&["where names id"]);
    let version = |path, version| {
        print(&drover, plugin("deltareader", json!({"path": path, "version": version}), json!({})), json!({}))
    };
    assert_eq!(printed(version("t", 0)), ["a b/%|1", "a b/%|2", "gone|4", "null|3"]);
    assert_eq!(printed(version("empty", 0)), [""; 0]);
    version("t", 9).failed_with(&["the Delta table t"]);
    version("t/k=07", 0).failed_with(&["is not the folder of one Delta table"]);
}

#[test]
fn the_rows_of_a_deletion_vector_are_left_out_of_every_part_of_its_file() {
    let (drover, database) = (Drover::default(), Database::with("create table t (id int)"));
    python(
        &drover,
        "delta_tables.with_deleted_rows(pathlib.Path('t'), 440_000, [0, 16_384, 109_999, 110_000, 220_000, 439_999])",
    );
    let reader = plugin("parquetreader", json!({"path": "t", "splitSize": 1}), json!({}));
    let run = drover.run(&job(reader, database.writer("t", json!({})), json!({}))).succeeded();
    assert!(run.stderr.contains("read in 4 splits"), "{}", run.stderr);
    let missing =
        "select array_agg(id order by id) from (select generate_series(0, 439999) id except select id from t) missing";
    assert_eq!(database.sql(missing), "{0,16384,109999,110000,220000,439999}");
    assert_eq!(run.count("rowsWritten"), 440_000 - 6);

    let keys = json!({"path": "t"});
    write(&drover, "id\n-1\n", "truncate", keys).succeeded();
    assert_eq!(python(&drover, "print(DeltaTable('t').get_add_actions().num_rows)"), "1");
    assert_eq!(printed(read(&drover, "t", json!({}))), ["-1"]);
}

#[test]
fn mapped_columns_are_found_by_their_names_in_the_files() {
    let drover = Drover::default();
    python(&drover, "delta_tables.with_column_mapping(pathlib.Path('out'))");
    assert_eq!(
        printed(read(&drover, "out", json!({"where": "day = '2024-02-29'"}))),
        [r#"7|null|{"city":"Paris","zip":null}|2024-02-29"#]
    );
    write(&drover, "id,day\n1,2024-01-01\n", "append", json!({})).failed_with(&["column mapping"]);
}

#[test]
fn deltalake_reads_the_types_and_partitions_of_a_new_table() {
    let database = Database::with(
        "create table t (id int, price numeric(30,2), moment timestamp, instant timestamptz, key uuid, tags int[], bytes bytea, k text);
         insert into t values (1, -1.5, '2024-02-29 01:02:03.000004', '2024-01-01 08:00:00.5+08', '00000000-0000-0000-0000-000000000001',
           '{1,NULL}', '\\xff', 'a b/%é');
         insert into t (id) values (2);
         create table copy (like t)",
    );
    let drover = Drover::default();
    let writer = delta("nonConflict", json!({"partitionBy": ["k", "instant"]}));
    let copy = job(database.reader("t", json!({})), writer, json!({}));
    drover.run(&copy).succeeded();
    let row = r"1|-1.50|2024-02-29 01:02:03.000004|2024-01-01 00:00:00.500000+00:00|00000000-0000-0000-0000-000000000001|[1, None]|b'\xff'|a b/%é";
    assert_eq!(by_deltalake(&drover), format!("0 {row} 2{}", "|None".repeat(7)));
    drover.run(&copy).failed_with(&["holds rows already"]);
    let reader = plugin("deltareader", json!({"path": "out"}), json!({}));
    drover.run(&job(reader, database.writer("copy", json!({})), json!({}))).succeeded();
    assert_eq!(database.checksum("copy"), database.checksum("t"));
}

#[test]
fn appending_and_overwriting_are_one_commit_each_in_the_tables_own_types() {
    let drover = Drover::default();
    python(
        &drover,
        "rows = pa.table({'id': [1, 2], 'day': [datetime.date(2024, 1, day) for day in (1, 2)], 'note': ['a', 'b']})
write_deltalake('out', rows, partition_by=['day'], configuration={'delta.checkpointInterval': '2'})",
    );
    write(&drover, "DAY,id\n2024-01-01,3\n", "append", json!({})).succeeded();
    assert_eq!(by_deltalake(&drover), "1 1|2024-01-01|a 2|2024-01-02|b 3|2024-01-01|None");
    write(&drover, "day,id\n2024-01-01,4\n", "truncate", json!({"partitionBy": ["day"]})).succeeded();
    assert!(drover.home.join("out/_delta_log/00000000000000000002.checkpoint.parquet").exists());
    assert_eq!(by_deltalake(&drover), "2 2|2024-01-02|b 4|2024-01-01|None");
    write(&drover, "day,id,more\n2024-01-03,5,x\n", "truncate", json!({}))
        .failed_with(&["no column more", "mergeSchema"]);
    write(&drover, "day,id,more\n2024-01-03,5,x\n", "truncate", json!({"mergeSchema": true})).succeeded();
    assert_eq!(by_deltalake(&drover), "3 5|2024-01-03|None|x");
    write(&drover, "id\n6\n", "append", json!({})).failed_with(&["needs column day"]);
    write(&drover, "day,id\n2024-01-01,6\n", "append", json!({"partitionBy": ["id"]}))
        .failed_with(&["partitioned by [day]"]);
    write(&drover, "day,id\n2024-01-01,six\n", "truncate", json!({})).failed_with(&["six"]);
    write(&drover, "day,id\n", "truncate", json!({})).succeeded();
    assert_eq!(by_deltalake(&drover), "4");
}

#[test]
fn a_path_alone_reads_a_table_and_a_file_type_writes_one() {
    let drover = Drover::default();
    save(&drover, &[("in.csv", "id\n1\n")]);
    let reader = |path| plugin("filereader", json!({"path": path}), json!({}));
    let copy =
        |keys| drover.run(&job(reader("in.csv"), plugin("filewriter", json!({"path": "out/"}), keys), json!({})));
    copy(json!({"fileType": "delta"})).succeeded();
    copy(json!({"fileType": "delta", "writeMode": "overwrite"})).succeeded();
    copy(json!({"writeMode": "append"})).failed_with(&["in the Delta format"]);
    assert_eq!(by_deltalake(&drover), "1 1");
    assert_eq!(printed(print(&drover, reader("out/"), json!({}))), ["1"]);
}

#[test]
fn what_a_table_forbids_is_never_written() {
    let drover = Drover::default();
    python(
        &drover,
        "rows = pa.table({'id': [1]}, pa.schema([pa.field('id', pa.int64(), nullable=False)]))
write_deltalake('out', rows, configuration={'delta.appendOnly': 'true'})
write_deltalake('checked', rows); DeltaTable('checked').alter.add_constraint({'positive': 'id > 0'})
os.mkdir('plain'); parquet.write_table(rows, 'plain/0.parquet')",
    );
    write(&drover, "id\nnull\n", "append", json!({})).failed_with(&["takes no NULL"]);
    write(&drover, "id\n2\n", "truncate", json!({})).failed_with(&["append-only"]);
    write(&drover, "id\n-2\n", "append", json!({"path": "checked"})).failed_with(&["the Delta table checked"]);
    write(&drover, "id\n2\n", "append", json!({"path": "plain"}))
        .failed_with(&["is no Delta table, but holds 0.parquet"]);
    write(&drover, "id,k\n2,\n", "append", json!({"path": "new", "partitionBy": "k"}))
        .failed_with(&["cannot be the value"]);
    write(&drover, "an id\n2\n", "append", json!({"path": "new"})).failed_with(&["another name"]);
    write(&drover, "id\n2\n", "append", json!({})).succeeded();
    assert_eq!(by_deltalake(&drover), "1 1 2");
}

fn survives_kills(place: fn(&Path) -> Place) {
    let drover = Drover::default();
    let place = place(&drover.home);
    let writer = plugin("deltawriter", place.keys(), json!({"writeMode": "append", "partitionBy": ["k"]}));
    let copy = job(csv("in", json!({})), writer, json!({"speed": {"channel": 1}}));
    let seen = || printed(print(&drover, place.reader("deltareader", json!({})), json!({})));
    let old = save_rows(&drover, "a");
    drover.run(&copy).succeeded();
    let both = [old.clone(), save_rows(&drover, "b")].concat();
    kill_at(&drover, "before-grant=kill@2", &[]);
    kill_at(&drover, "mid-publish=kill@2", &["--resume"]);
    assert_eq!(seen(), old);
    drover.save(&copy);
    kill_at(&drover, "after-log=kill", &["--resume"]);
    drover.call(&["run", "job.json", "--resume"]).succeeded();
    assert_eq!(seen(), both);
    assert_eq!(place.names().iter().filter(|name| !name.starts_with("k=")).count(), 2, "{:?}", place.names());
}

#[test]
fn a_killed_run_commits_once_on_disk() {
    survives_kills(Place::local);
}

#[test]
fn a_killed_run_commits_once_on_s3() {
    survives_kills(Place::s3);
}

#[test]
fn a_killed_run_commits_once_on_hdfs() {
    survives_kills(Place::hdfs);
}

#[test]
fn jobs_that_append_at_the_same_time_each_get_a_version() {
    let mut cluster = Cluster::start(1);
    cluster.add_worker(4, None);
    let home = cluster.user.home.to_owned();
    let submit = |id: u32| {
        let reader = plugin(
            "streamreader",
            json!({"column": [{"value": id, "type": "long"}], "sliceRecordCount": 1}),
            json!({}),
        );
        cluster.submit(&job(
            reader,
            delta("append", json!({"path": home.join("out")})),
            json!({"speed": {"channel": 1}}),
        ))
    };
    for id in (1..=4).map(submit).collect::<Vec<_>>() {
        cluster.finish(&id).succeeded();
    }
    assert_eq!(by_deltalake(&cluster.user), "3 1 2 3 4");
}
