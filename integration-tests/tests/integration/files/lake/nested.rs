//! Structs, maps and lists within each other.

use drover_integration_tests::drover::plugin;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, job};
use serde_json::{Value, json};

use super::super::{declare, printed, writer};
use super::{csv, python, read, save};

const NESTED: &str = r#"
item = pa.struct([('at', pa.timestamp('us')), ('price', pa.decimal128(30, 2)), ('raw', pa.binary()), ('ratio', pa.float64())])
schema = pa.schema([('id', pa.int32()), ('home', pa.struct([('ci"ty', pa.string()), ('items', pa.list_(item))])),
    ('grid', pa.list_(pa.list_(pa.int64()))), ('counts', pa.map_(pa.int32(), pa.map_(pa.string(), pa.bool_()))), ('tags', pa.list_(pa.string()))])
items = [{'at': datetime.datetime(9999, 12, 31, 1, 2, 3, 4), 'price': decimal.Decimal('1234567890123456789012.30'), 'raw': b'\xff', 'ratio': float('inf')}, None, {}]
rows = pa.Table.from_pylist([
    {'id': 1, 'home': {'ci"ty': 'a\n"é"\x01', 'items': items}, 'grid': [[1, None], None, []], 'counts': [(7, [('k', True)]), (8, None)], 'tags': ['a b', None]},
    {'id': 2},
    {'id': 3, 'home': {}, 'grid': [], 'counts': [], 'tags': []}], schema)
"#;
const HOME: &str = concat!(
    r#"{"ci\"ty":"a\n\"é\"\u0001","items":[{"at":"9999-12-31 01:02:03.000004","price":1234567890123456789012.30,"#,
    r#""raw":"/w==","ratio":"Infinity"},null,{"at":null,"price":null,"raw":null,"ratio":null}]}"#
);

fn parquet(path: &str) -> Value {
    plugin("parquetreader", json!({"path": path}), json!({}))
}

#[test]
fn nested_values_stay_nested_from_parquet_to_orc_and_back() {
    let drover = Drover::default();
    let many = "rows = pa.concat_tables([rows] * 3000)\n";
    python(&drover, &format!("{}{many}parquet.write_table(rows, 'in.parquet')", NESTED.replace("9999", "2024")));
    let orc = json!({"defaultFS": "file:///", "path": drover.home.join("orc"), "fileType": "orc"});
    drover.run(&job(parquet("in.parquet"), writer("hdfswriter", orc.clone()), json!({}))).succeeded();
    drover.run(&job(plugin("hdfsreader", orc, json!({})), writer("parquetwriter", json!({})), json!({}))).succeeded();
    let script = "rows = parquet.read_table('in.parquet').to_pylist()
print([dataset.dataset(folder, format=format).to_table().to_pylist() == rows for folder, format in [('orc', 'orc'), ('out', 'parquet')]])";
    assert_eq!(python(&drover, script), "[True, True]");
}

#[test]
fn nested_values_become_json_in_text_and_in_databases() {
    let drover = Drover::default();
    python(&drover, &format!("{NESTED}parquet.write_table(rows, 'in.parquet')"));
    let first = format!(r#"1|{HOME}|[[1,null],null,[]]|{{"7":{{"k":true}},"8":null}}|["a b",null]"#);
    let rows = [&first, "2|null|null|null|null", r#"3|{"ci\"ty":null,"items":null}|[]|{}|[]"#];
    assert_eq!(printed(read(&drover, "in.parquet", json!({}))), rows);

    let database = Database::with("create table given (id int, home json, grid text, counts jsonb, tags jsonb)");
    for (table, keys) in [("given", json!({})), ("made", json!({"createTable": true}))] {
        drover.run(&job(parquet("in.parquet"), database.writer(table, keys), json!({}))).succeeded();
    }
    assert_eq!(
        database.sql("select home, counts #> '{7,k}', tags ->> 0 from given where id = 1"),
        format!("{HOME}|true|a b")
    );
    let made = "select home #>> '{items,0,price}', grid -> 0 -> 0, tags[1], pg_typeof(tags) from made where id = 1";
    assert_eq!(database.sql(made), "1234567890123456789012.30|1|a b|text[]");
}

#[test]
fn structs_that_have_gained_or_reordered_fields_are_united_by_name() {
    let drover = Drover::default();
    python(
        &drover,
        "os.mkdir('in')
parquet.write_table(pa.table({'s': [[{'a': 1, 'b': 'x'}]], 'e': [[]]}), 'in/1.parquet')
parquet.write_table(pa.table({'s': [[{'c': True, 'A': decimal.Decimal('2.5')}]], 'e': [[3]]}), 'in/2.parquet')",
    );
    let rows = [r#"[{"a":1.0,"b":"x","c":null}]|[]"#, r#"[{"a":2.5,"b":null,"c":true}]|[3]"#];
    assert_eq!(printed(read(&drover, "in", json!({}))), rows);
}

#[test]
fn a_value_deep_within_that_does_not_fit_costs_its_own_row() {
    let drover = Drover::default();
    let lines =
        ["id|v", r#"1|[{"n":1}]"#, r#"2|[{"n":2},{"n":300}]"#, r#"3|[{"other":3}]"#, "4|[", r#"5|[{"N":"5"},null]"#];
    save(&drover, &[("in.csv", &lines.join("\n"))]);
    let write = |reader, path: &str, kind: &str| {
        let keys = json!({"path": path, "column": declare(&format!("id int; v array<struct<{kind}>>"))});
        drover.run(&job(reader, writer("parquetwriter", keys), json!({"errorLimit": {"record": 2}})))
    };
    assert_eq!(
        write(csv("in.csv", json!({"fieldDelimiter": "|"})), "wide", "n:int").succeeded().count("rowsWritten"),
        3
    );
    write(parquet("wide"), "narrow", "n:tinyint").succeeded();
    assert_eq!(printed(read(&drover, "narrow", json!({}))), [r#"1|[{"n":1}]"#, r#"5|[{"n":5},null]"#]);
    write(parquet("wide"), "narrow", "m:int").failed_with(&["cannot become list of struct(m int32)"]);
}

#[test]
fn nanoseconds_within_a_struct_reach_orc_and_are_never_rounded() {
    let drover = Drover::default();
    python(
        &drover,
        "parquet.write_table(pa.table({'s': pa.array([{'at': 1_000_000_123}], pa.struct([('at', pa.timestamp('ns'))]))}), 'in.parquet')",
    );
    let orc = json!({"defaultFS": "file:///", "path": drover.home.join("orc"), "fileType": "orc"});
    drover.run(&job(parquet("in.parquet"), writer("hdfswriter", orc.clone()), json!({}))).succeeded();
    let reader = plugin("hdfsreader", orc, json!({}));
    assert_eq!(
        printed(super::super::print(&drover, reader.clone(), json!({}))),
        [r#"{"at":"1970-01-01 00:00:01.000000123"}"#]
    );
    drover.run(&job(reader, writer("parquetwriter", json!({})), json!({}))).failed_with(&["not nanoseconds"]);
}

#[test]
fn a_map_that_repeats_a_key_is_dirty_as_json() {
    let (drover, database) = (Drover::default(), Database::with("create table t (m jsonb)"));
    let maps = "pa.array([[('k', 1), ('l', 2), ('k', 3)], [('k', 1), ('l', 2)]], pa.map_(pa.string(), pa.int32()))";
    python(&drover, &format!("{NESTED}parquet.write_table(pa.table({{'m': {maps}}}), 'in.parquet')"));
    let copy = job(parquet("in.parquet"), database.writer("t", json!({})), json!({"errorLimit": {"record": 1}}));
    let run = drover.run(&copy).succeeded();
    assert_eq!((drover.dirty_rows(&run).len(), database.sql("table t")), (1, r#"{"k": 1, "l": 2}"#.to_owned()));
}
