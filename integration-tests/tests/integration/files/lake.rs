//! Parquet, ORC and Hive's text, with pyarrow and Hive as the judges.

mod delta;
mod nested;
mod numbers;
mod partitions;

use std::fs;
use std::process::Command;

use drover_integration_tests::drover::{plugin, repository};
use drover_integration_tests::process::{output_of, tools_folder};
use drover_integration_tests::servers::hadoop::{self, Hdfs};
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, Finished, job};
use serde_json::{Value, json};

use super::place::Place;
use super::{declare, print, printed, pyarrow};

/// Runs a script in the user's folder, with pyarrow and deltalake at hand. `show` prints a table's rows, sorted.
fn python(drover: &Drover, script: &str) -> String {
    const PRELUDE: &str = "import datetime, decimal, os, pathlib, sys, pyarrow as pa
from pyarrow import dataset, orc, parquet
from deltalake import DeltaTable, write_deltalake
import delta_tables
def show(table): print(*sorted('|'.join(map(str, row.values())) for row in table.to_pylist()), sep='\\n')
";
    let mut python = Command::new(tools_folder().join("deltalake/bin/python"));
    python.env("PYTHONPATH", repository().join("integration-tests/python")).current_dir(&*drover.home);
    // deltalake's threads can abort the interpreter while it shuts down.
    let script = format!("{PRELUDE}{script}\nsys.stdout.flush(); os._exit(0)");
    output_of(python.args(["-B", "-c", &script])).trim().to_owned()
}

fn read(drover: &Drover, path: &str, keys: Value) -> Finished {
    print(drover, plugin("parquetreader", json!({"path": path}), keys), json!({}))
}

/// Saves files in the user's folder, by their paths.
fn save(drover: &Drover, files: &[(&str, &str)]) {
    for (path, contents) in files {
        fs::create_dir_all(drover.home.join(path).parent().unwrap()).unwrap();
        fs::write(drover.home.join(path), contents).unwrap();
    }
}

fn csv(path: &str, keys: Value) -> Value {
    plugin("txtfilereader", json!({"path": path, "skipHeader": true, "nullFormat": "null"}), keys)
}

/// Runs the saved job until it is killed at a failpoint.
fn kill_at(drover: &Drover, failpoint: &str, flags: &[&str]) {
    let mut run = drover.command(&["run", "job.json"]);
    let run = Finished::from(run.args(flags).env("DROVER_FAILPOINT", failpoint).output().unwrap());
    assert_eq!(run.code, None, "{failpoint}: {}", run.stderr);
}

#[test]
fn a_file_of_one_row_group_is_shared_among_channels_whatever_its_codec() {
    let (drover, database) = (Drover::default(), Database::with("create table t (id int, tags int[])"));
    python(
        &drover,
        "rows = pa.table({'id': range(60_000), 'tags': [[n] * (n % 3) for n in range(60_000)], 'filler': [os.urandom(60) for n in range(60_000)]})
parquet.write_table(rows, 'one.parquet', compression='brotli', compression_level=1, data_page_size=20_000)",
    );
    let reader =
        plugin("parquetreader", json!({"path": "one.parquet", "column": ["id", "tags"], "splitSize": 1}), json!({}));
    let run = drover.run(&job(reader, database.writer("t", json!({})), json!({}))).succeeded();
    assert!(run.stderr.contains("read in 4 splits"), "{}", run.stderr);
    assert_eq!(
        database.sql("select count(*), count(distinct id) from t where tags = array_fill(id, array[id % 3])"),
        "60000|60000"
    );
}

#[test]
fn parquet_takes_its_types_from_the_source() {
    let database = Database::with(
        r#"create table t (id int, price numeric(30,2), wide numeric(50,1), free numeric, moment timestamp, instant timestamptz,
             clock time, key uuid, tags int[], keys uuid[], bytes bytea, document jsonb);
           insert into t values (1, -1234567890123456789012345678.90, 1e48, 1.500, '1969-12-31 23:59:59.999999',
             '2024-01-01 08:00:00.000001+08', '01:02:03.000004', '00000000-0000-0000-0000-000000000001', '{1,NULL}',
             '{00000000-0000-0000-0000-000000000002}', '\xff00', '{"n": 1.10}');
           insert into t (id) values (2);
           create table copy (like t)"#,
    );
    let drover = Drover::default();
    for (place, compress) in [(Place::local(&drover.home), json!(null)), (Place::s3(&drover.home), json!("zstd"))] {
        let writer = place.writer("parquetwriter", json!({"compress": compress}));
        drover.run(&job(database.reader("t", json!({})), writer, json!({}))).succeeded();
        assert!(place.visible()[0].ends_with(&format!(".{}.parquet", compress.as_str().unwrap_or("snappy"))));
        let read = place.by_pyarrow("parquet");
        let types = json!([
            "id int32",
            "price decimal128(30, 2)",
            "wide decimal256(50, 1)",
            "free decimal128(38, 3)",
            "moment timestamp[us]",
            "instant timestamp[us, tz=UTC]",
            "clock time64[us]",
            "key extension<arrow.uuid>",
            "tags list<element: int32>",
            "keys list<element: extension<arrow.uuid>>",
            "bytes binary",
            "document string",
        ]);
        let row = json!([
            "1",
            "-1234567890123456789012345678.90",
            format!("1{}.0", "0".repeat(48)),
            "1.500",
            "1969-12-31 23:59:59.999999",
            "2024-01-01 00:00:00.000001+00:00",
            "01:02:03.000004",
            "00000000-0000-0000-0000-000000000001",
            ["1", null],
            ["00000000-0000-0000-0000-000000000002"],
            "ff00",
            r#"{"n": 1.10}"#,
        ]);
        assert_eq!((&read["types"], &read["rows"][0]), (&types, &row));

        let writer = database.writer("copy", json!({"preSql": "truncate copy"}));
        drover.run(&job(place.reader("parquetreader", json!({})), writer, json!({}))).succeeded();
        assert_eq!(database.checksum("copy"), database.checksum("t"));
    }
}

#[test]
fn pyarrow_reads_the_encodings_that_are_chosen_for_keys_and_for_repeats() {
    let database = Database::with(
        "create table t as select g id, g * 4611686018427387 big, 'n' || g note, g % 3 kind, (g / 7.0)::numeric(9,2) price,
           timestamp '2024-01-01' + g * interval '1.5 s' moment from generate_series(-1000, 1000) g",
    );
    let drover = Drover::default();
    let place = Place::local(&drover.home);
    drover.run(&job(database.reader("t", json!({})), place.writer("parquetwriter", json!({})), json!({}))).succeeded();
    let rows = database.sql("select json_agg(array[id::text, big::text, note, kind::text, price::text, replace(moment::text, '.5', '.500000')] order by id) from t");
    assert_eq!(place.by_pyarrow("parquet")["rows"], serde_json::from_str::<Value>(&rows).unwrap());
}

#[test]
fn what_pyarrow_wrote_is_read() {
    let drover = Drover::default();
    pyarrow("write", &[&*drover.home]);
    let read = |name: &str, extra: Value| {
        let keys = json!({"defaultFS": "file:///", "path": drover.home.join(name), "fileType": name.split_once('.').unwrap().1});
        print(&drover, plugin("hdfsreader", keys, extra), json!({}))
    };
    let rows = [
        "1|数据|-12345678901234567890.12|1900-01-01|2024-02-29 12:34:56.789123|[1,null]",
        "2|null|null|null|9999-12-31 00:00:00|[]",
    ];
    for name in ["zstd.orc", "zstd.parquet", "int96.parquet"] {
        assert_eq!(printed(read(name, json!({"splitSize": 1}))), rows, "{name}");
        let columns =
            json!([{"index": 2, "type": "double"}, {"value": "5", "type": "long"}, {"index": 0, "type": "long"}]);
        assert_eq!(printed(read(name, json!({"column": columns}))), ["-12345678901234567890.12|5|1", "null|5|2"]);
        read(name, json!({"column": [{"index": 6}]})).failed_with(&[name, "has 6 columns"]);
        let whole = fs::read(drover.home.join(name)).unwrap();
        fs::write(drover.home.join(name), &whole[..whole.len() - 9]).unwrap();
        read(name, json!({})).failed_with(&[name]);
    }
    let fine = ["1969-12-31 23:59:58.000000001", "1970-01-01 00:00:01.000000123"];
    assert_eq!(printed(read("fine.parquet", json!({}))), fine);
    assert_eq!(printed(read("fine.orc", json!({}))), fine[1..]);
    read("early.orc", json!({})).failed_with(&["before 1970"]);
    let row =
        r#"00000000-0000-0000-0000-000000000001|a|01:02:03|1970-01-01 00:00:01.000000001|18446744073709551615|{"a":1}"#;
    assert_eq!(printed(read("rare.parquet", json!({}))), [row]);
}

#[test]
fn orc_keeps_runs_nulls_and_lists_across_batches() {
    let database = Database::with(
        r"create table t as select g id, g / 200 run, nullif(g % 3, 0)::smallint gaps, (g * 7919 % 200 - 100)::smallint tiny,
             (g % 2 * 2 - 1) * 9223372036854775807 extreme, nullif(g % 5 = 0, g % 7 = 0) flag, E'x\ny' || g note,
             (g * -1.37)::numeric(38,10) price, case when g % 4 > 0 then array[g, null] end tags,
             timestamp '1969-12-31 20:00' + g * interval '2.100001 s' moment
           from generate_series(1, 9000) g;
           create table copy (like t)",
    );
    let drover = Drover::default();
    let place = Place::local(&drover.home);
    let columns = declare(
        "id int; run int; gaps smallint; tiny tinyint; extreme bigint; flag boolean; note varchar(9); price decimal(38,10);
         tags array<int>; moment timestamp",
    );
    database.sql("delete from t where date_trunc('second', moment) = '1969-12-31 23:59:59'");
    let writer = place.writer("hdfswriter", json!({"fileType": "orc", "compress": "zlib", "column": columns}));
    drover.run(&job(database.reader("t", json!({})), writer, json!({}))).succeeded();
    let row = json!([
        "2",
        "0",
        "2",
        "-62",
        "-9223372036854775807",
        null,
        "x\ny2",
        "-2.7400000000",
        ["2", null],
        "1969-12-31 20:00:04.200002"
    ]);
    assert_eq!(place.by_pyarrow("orc")["rows"][1], row);
    let reader = place.reader("hdfsreader", json!({"fileType": "orc"}));
    drover.run(&job(reader, database.writer("copy", json!({})), json!({}))).succeeded();
    assert_eq!(database.checksum("copy"), database.checksum("t"));
}

#[test]
fn a_value_that_a_typed_file_cannot_hold_is_dirty_and_a_type_is_refused_before_the_start() {
    let database = Database::with(
        "create table t (small int, price numeric(10,2), moment timestamp, code text);
         insert into t values (1, 1, '2024-01-01', 'ab'), (128, 1, null, null), (1, 'NaN', null, null),
           (1, 1, 'infinity', null), (1, 1, '1969-12-31 23:59:59.5', null), (1, 1, null, 'abc')",
    );
    let drover = Drover::default();
    let place = Place::local(&drover.home);
    let run = |columns| {
        let writer = place.writer("hdfswriter", json!({"fileType": "ORC", "column": declare(columns)}));
        drover.run(&job(database.reader("t", json!({})), writer, json!({"errorLimit": {"record": 5}})))
    };
    run("a map<int>; b decimal; c timestamp; d string").failed_with(&["column[0].type", "column[1].type"]);
    run("a int; b double; c boolean; d string").failed_with(&["moment is timestamp"]);
    run("a int").failed_with(&["gives 4 columns"]);
    assert_eq!(place.names(), [""; 0]);
    let done = run("small tinyint; price decimal(10,2); moment timestamp; code varchar(2)").succeeded();
    let columns: Vec<Value> = drover.dirty_rows(&done).iter().map(|row| row["column"].clone()).collect();
    assert_eq!(columns, ["small", "price", "moment", "moment", "code"]);
    assert_eq!(place.by_pyarrow("orc")["rows"], json!([["1", "1.00", "2024-01-01 00:00:00", "ab"]]));
}

#[test]
fn a_large_file_has_several_stripes_or_row_groups_and_is_read_in_parts() {
    for (format, value, rows) in [("orc", "x".repeat(100_000), 800), ("parquet", "x".to_owned(), 600_000)] {
        let drover = Drover::default();
        let (place, one_channel) = (Place::local(&drover.home), json!({"speed": {"channel": 1}}));
        let reader = plugin("streamreader", json!({"column": [{"value": value}], "sliceRecordCount": rows}), json!({}));
        drover.run(&job(reader, place.writer("hdfswriter", json!({"fileType": format})), one_channel)).succeeded();
        assert_eq!(place.visible().len(), 1);
        let reader = place.reader("hdfsreader", json!({"fileType": format, "splitSize": 1}));
        let run =
            drover.run(&job(reader, plugin("streamwriter", json!({"print": false}), json!({})), json!({}))).succeeded();
        assert!(run.stderr.contains("read in 2 splits"), "{}", run.stderr);
        assert_eq!(run.count("rowsRead"), rows);
    }
}

/// One test for all formats and both directions, since Spark is slow to start.
#[test]
fn hive_reads_what_drover_wrote_on_hdfs_and_drover_what_hive_wrote() {
    const COLUMNS: &str = "id int; tiny tinyint; big bigint; single float; ratio double; price decimal(10,2); \
                           wide decimal(38,10); note string; code varchar(5); flag boolean; day date; moment timestamp; bytes binary";
    let rows = [
        "1|-128|9223372036854775807|1.5|0.1|-12345678.91|1234567890123456789012345678.0123456789|数据|abc|true|2024-02-29|2023-11-05 06:07:08.123456|xyz",
        "2|null|null|null|null|null|null|null|null|null|null|null|null",
        "3|1|-1|-2.5|2.5|0.01|-1.0000000001|a b|d|false|1950-01-01|1960-06-01 00:00:00.5|z",
    ];
    let (drover, url) = (Drover::default(), &Hdfs::shared().url);
    fs::write(drover.home.join("in.txt"), rows.join("\n")).unwrap();
    let (table, mut script) = (COLUMNS.replace(';', ","), String::new());
    let formats = [("orc", "snappy", "orc"), ("parquet", "snappy", "parquet"), ("text", "gzip", "textfile")];
    let keys = |path: String, format| json!({"defaultFS": url, "path": path, "fileType": format, "fieldDelimiter": "\u{1}", "nullFormat": "\\N"});
    for (format, compress, stored) in formats {
        let reader = json!({"path": "in.txt", "fieldDelimiter": "|", "nullFormat": "null"});
        let text = if format == "text" { "in64.txt" } else { "in.txt" };
        fs::write(drover.home.join("in64.txt"), rows.join("\n").replace("|xyz", "|eHl6").replace("|z", "|eg=="))
            .unwrap();
        let more = json!({"fileName": "part", "writeMode": "append", "compress": compress, "column": declare(COLUMNS)});
        let writer = plugin("hdfswriter", keys(format!("/hive/drover_{format}"), format), more);
        drover.run(&job(plugin("txtfilereader", reader, json!({"path": text})), writer, json!({}))).succeeded();
        script += &format!(
            "create external table drover_{format} ({table}) stored as {stored} location '{url}/hive/drover_{format}';
             select * from drover_{format} where id > 0;
             create external table hive_{format} ({table}) stored as {stored} location '{url}/hive/hive_{format}';
             insert into hive_{format} select * from drover_{format};\n"
        );
    }
    // Spark's own ORC reader hands conditions to the library, which then looks for statistics.
    script += &format!("select count(*) from orc.`{url}/hive/drover_orc` where id > 1 and note = 'a b';\n");

    let seen = hadoop::hive(&script).replace('\t', "|").replace("NULL", "null");
    assert_eq!(seen.lines().collect::<Vec<_>>(), [&rows[..], &rows, &rows, &["1"]].concat());

    for (format, ..) in formats {
        let reader = plugin("hdfsreader", keys(format!("/hive/hive_{format}/*"), format), json!({}));
        let mut job = job(reader, plugin("streamwriter", json!({"fieldDelimiter": "|"}), json!({})), json!({}));
        job["common"] = json!({"column": {"timeZone": "Asia/Shanghai"}});
        let read: Vec<String> =
            printed(drover.run(&job)).iter().map(|row| row.replace("|eHl6", "|xyz").replace("|eg==", "|z")).collect();
        assert_eq!(read, rows, "{format}");
    }
}
