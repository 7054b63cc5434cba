//! Files whose values or rows are not what they seem at first.

use std::fs;

use drover_integration_tests::drover::plugin;
use drover_integration_tests::servers::hadoop;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, Finished, job};
use serde_json::{Value, json};

use super::place::Place;
use super::{declare, odd_files, print, printed};

fn reader(drover: &Drover, path: &str, format: &str, extra: Value) -> Value {
    plugin("hdfsreader", json!({"defaultFS": "file:///", "path": drover.home.join(path), "fileType": format}), extra)
}

fn read(drover: &Drover, name: &str, extra: Value) -> Finished {
    print(drover, reader(drover, name, name.split_once('.').unwrap().1, extra), json!({}))
}

#[test]
fn durations_infinities_and_nanoseconds_in_lists_keep_their_values() {
    let drover = odd_files("meanings");
    let load = |name: &str, columns: &str| {
        let database = Database::with(&format!("create table t ({columns})"));
        let reader = reader(&drover, name, name.split_once('.').unwrap().1, json!({}));
        drover.run(&job(reader, database.writer("t", json!({})), json!({}))).succeeded();
        database.sql("select t::text as line from t order by t")
    };
    assert_eq!(load("duration.parquet", "span interval"), "(-00:01:01)\n(24:00:00.5)\n()");
    let days = "(-infinity,-infinity)\n(1970-01-01,\"1970-01-01 00:00:00\")\n(infinity,infinity)\n(,)";
    assert_eq!(load("infinity.parquet", "day date, moment timestamp"), days);
    for name in ["lists.parquet", "lists.orc"] {
        assert_eq!(printed(read(&drover, name, json!({}))), [r#"["1970-01-01 00:00:01.000000123",null]"#, "null"]);
    }
}

#[test]
fn a_pages_checksum_is_checked_and_a_footer_that_counts_no_rows_hides_none() {
    let drover = odd_files("meanings");
    read(&drover, "checksum.parquet", json!({})).failed_with(&["checksum is wrong"]);
    assert_eq!(printed(read(&drover, "uncounted.parquet", json!({}))), ["\\N", "kept"]);
}

#[test]
fn an_orc_timestamp_shows_the_clock_of_its_writers_zone() {
    let drover = odd_files("meanings");
    for name in ["offset.orc", "summer.orc"] {
        assert_eq!(printed(read(&drover, name, json!({}))), ["2150-07-01 12:00:00"], "{name}");
    }
    assert_eq!(printed(read(&drover, "ntz.orc", json!({}))), ["1970-01-01 00:00:01.5"]);
    read(&drover, "nowhere.orc", json!({})).failed_with(&["time zone \"Mars/Olympus\""]);
}

#[test]
fn orcs_unions_and_its_oldest_and_newest_decimals_are_read() {
    let drover = odd_files("meanings");
    assert_eq!(printed(read(&drover, "unsized.orc", json!({}))), ["1.234567800000000000"]);
    assert_eq!(printed(read(&drover, "draft.orc", json!({}))), ["1.23"]);
    let variants = [r#"{"field0":7,"field1":null}"#, r#"{"field0":null,"field1":"a"}"#];
    assert_eq!(printed(read(&drover, "union.orc", json!({}))), variants);
}

#[test]
fn null_format_holds_in_typed_files_too() {
    let drover = odd_files("meanings");
    for name in ["marked.parquet", "marked.orc"] {
        assert_eq!(printed(read(&drover, name, json!({"nullFormat": "\\N"}))), ["kept", "null"]);
    }
}

#[test]
fn nanoseconds_are_written_where_the_file_holds_them_and_else_make_the_row_dirty() {
    let drover = Drover::default();
    let rows = ["1960-01-01 00:00:00.123456789", "2024-02-29 01:02:03.5", "9999-12-31 23:59:59.999999999"];
    fs::write(drover.home.join("in.txt"), rows.join("\n")).unwrap();
    let (place, columns) = (Place::local(&drover.home), declare("moment timestamp"));
    let write = |writer| drover.run(&job(reader(&drover, "in.txt", "text", json!({})), writer, json!({})));
    for format in ["orc", "parquet"] {
        write(place.writer("hdfswriter", json!({"fileType": format, "column": columns}))).succeeded();
        assert_eq!(printed(print(&drover, reader(&drover, "out", format, json!({})), json!({}))), rows);
    }
    write(place.writer("parquetwriter", json!({"column": columns}))).failed_with(&["not nanoseconds"]);
}

#[test]
fn the_files_of_a_delta_hudi_or_iceberg_table_are_not_read_or_written_as_plain_ones() {
    let drover = odd_files("meanings");
    for (format, log, folder) in [
        ("Delta", "_delta_log/0.json", "dt=1"),
        ("Hudi", ".hoodie/hoodie.properties", "dt=1/hour=2"),
        ("Iceberg", "metadata/v1.metadata.json", "data/dt=1"),
    ] {
        let table = drover.home.join("lake").join(format);
        let (log, file) = (table.join(log), table.join(folder).join("0.parquet"));
        [&log, &file].iter().for_each(|path| fs::create_dir_all(path.parent().unwrap()).unwrap());
        fs::write(log, "{}").unwrap();
        fs::copy(drover.home.join("marked.parquet"), file).unwrap();
        let read = |path: String| print(&drover, plugin("parquetreader", json!({"path": path}), json!({})), json!({}));
        let refusal = format!("lake/{format} holds a table in the {format} format");
        let whole = (format != "Delta").then(|| format!("lake/{format}"));
        for path in [format!("lake/{format}*"), format!("lake/{format}/{folder}/*.parquet")].into_iter().chain(whole) {
            read(path).failed_with(&[&refusal]);
        }
        for path in [format!("lake/{format}"), format!("lake/{format}/{folder}")] {
            let writer = super::writer("parquetwriter", json!({"path": path}));
            let reader = reader(&drover, "marked.parquet", "parquet", json!({}));
            drover.run(&job(reader, writer, json!({}))).failed_with(&[&refusal]);
        }
        assert_eq!(printed(read(format!("lake/{format}/{folder}/0.parquet"))).len(), 2);
    }
}

#[test]
fn in_hives_text_quotes_spaces_and_empty_lines_are_values() {
    let drover = Drover::default();
    let read = |contents: &str, format: &str| {
        fs::write(drover.home.join("in"), contents).unwrap();
        printed(print(&drover, reader(&drover, "in", format, json!({"fieldDelimiter": "\u{1}"})), json!({})))
    };
    assert_eq!(read("\"open\nplain\n\n12\"\nlast\n", "text"), ["", "\"open", "12\"", "last", "plain"]);
    assert_eq!(read("1\u{1} a\n\u{1}\n2\u{1} b\n", "text"), ["1| a", "2| b", "|"]);
    assert_eq!(read("\\N\n", "text"), ["null"]);
    assert_eq!(read("\"a\"\n", "csv"), ["a"]);
}

/// One test for all formats and zones, since Spark is slow to start.
#[test]
fn early_and_late_times_that_spark_and_hive_wrote_keep_their_dates_and_clocks() {
    let drover = Drover::default();
    let moments = [
        "1000-01-01 00:00:00",
        "1899-06-01 12:00:00",
        "1900-01-01 00:00:00",
        "1960-06-01 00:00:00.5",
        "2150-07-01 12:00:00",
    ];
    let values: Vec<String> = moments.iter().map(|at| format!("(date '{}', timestamp '{at}')", &at[..10])).collect();
    let select = format!("select /*+ coalesce(1) */ * from values {} as t(day, moment)", values.join(", "));
    let kinds = [
        ("orc", "using orc", "INT96"),
        ("orc", "stored as orc", "INT96"),
        ("parquet", "stored as parquet", "INT96"),
        ("parquet", "using parquet", "INT96"),
        ("parquet", "using parquet", "TIMESTAMP_MICROS"),
    ];
    let mut script = "set spark.sql.legacy.parquet.datetimeRebaseModeInWrite=LEGACY;\n".to_owned();
    for (number, (_, stored, timestamps)) in kinds.iter().enumerate() {
        let folder = drover.home.join(number.to_string());
        script += &format!("set spark.sql.parquet.outputTimestampType={timestamps};\n");
        script += &format!("insert overwrite directory 'file://{}' {stored} {select};\n", folder.display());
    }
    hadoop::hive(&script);
    let expected: Vec<String> = moments.iter().map(|at| format!("{}|{at}", &at[..10])).collect();
    for (number, (format, ..)) in kinds.iter().enumerate() {
        let printer = plugin("streamwriter", json!({"fieldDelimiter": "|"}), json!({}));
        let mut job = job(reader(&drover, &number.to_string(), format, json!({})), printer, json!({}));
        job["common"] = json!({"column": {"timeZone": "Asia/Shanghai"}});
        assert_eq!(printed(drover.run(&job)), expected, "{:?}", kinds[number]);
    }
}
