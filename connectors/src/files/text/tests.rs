//! Properties of the text format that whole jobs would be too slow to explore.

use std::io::Write;

use arrow::array::AsArray;
use drover_common::job::Findings;
use drover_connector_api::BatchLimit;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::TextIn;
use crate::files::format::ReadFormat;
use crate::files::store::Input;

type Rows = Vec<Vec<Option<String>>>;

/// The rows of a file that is read in parts of about `part_bytes`, and how many parts there were.
fn read(text: &str, keys: Value, part_bytes: u64) -> (Rows, usize) {
    let findings = Findings::default();
    let format = TextIn::new(&findings.params("", keys.as_object().unwrap()));
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    let file = Input::local(file, text.len() as u64);
    let (parts, mut rows) = (format.parts(&file, part_bytes).unwrap(), Rows::new());
    for part in &parts {
        let mut decoder = format.decoder(&file, part.clone(), None).unwrap().unwrap();
        while let Some(batch) = decoder.next(BatchLimit::default()).unwrap() {
            assert_eq!(batch.dirty, []);
            let columns: Vec<Vec<_>> =
                batch.columns.iter().map(|texts| texts.as_string::<i32>().iter().collect()).collect();
            rows.extend((0..batch.rows).map(|row| columns.iter().map(|texts| texts[row].map(str::to_owned)).collect()));
        }
    }
    (rows, parts.len())
}

fn csv(rows: &Rows, delimiter: &str, line_end: &str) -> String {
    let cell = |value: &Option<String>| match value {
        None => String::new(),
        Some(text) if !text.is_empty() && text.chars().all(char::is_alphanumeric) => text.clone(),
        Some(text) => format!("\"{}\"", text.replace('"', "\"\"")),
    };
    rows.iter().map(|row| row.iter().map(cell).collect::<Vec<_>>().join(delimiter) + line_end).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn parts_hold_every_row_once_wherever_the_quotes_and_line_ends_fall(
        rows in prop::collection::vec(prop::collection::vec(prop::option::of("[a文\",\n\r ]{0,5}|[a-z]{0,12}"), 3), 1..30),
        delimiter in prop::sample::select(vec![",", "\t", "||"]),
        line_end in prop::sample::select(vec!["\n", "\r\n", "\r"]),
        part_bytes in 5..200_u64,
    ) {
        let text = format!("a{delimiter}b{delimiter}c{line_end}{}", csv(&rows, delimiter, line_end));
        let keys = json!({"fieldDelimiter": delimiter, "nullFormat": "", "skipHeader": true, "skipLines": 0});
        prop_assert_eq!(read(&text, keys, part_bytes).0, rows);
    }
}

#[test]
fn a_long_quoted_value_that_looks_like_rows_is_never_cut() {
    let row = |text: &str| vec![Some("1".to_owned()), Some(text.to_owned())];
    let plain = vec![row("plain"); 2000];
    let rows = [plain.clone(), vec![row(&"2,inside\n".repeat(70_000))], plain].concat();
    assert_eq!(read(&csv(&rows, ",", "\n"), json!({}), 8000).0, rows);
}

#[test]
fn a_file_is_cut_whether_it_has_many_quotes_or_none_or_long_lines() {
    let long_line = format!("1,{}\n", "x".repeat(600_000));
    for (line, count) in [("1,plain\n", 1000), ("1,\"a, b\"\n", 1000), (&long_line, 8)] {
        let (rows, parts) = read(&line.repeat(count), json!({}), (line.len() * count / 4) as u64);
        assert_eq!((rows.len(), parts), (count, 4));
    }
}

#[test]
fn the_keys_of_the_csv_reader_config_change_the_dialect() {
    let config = json!({"escapeMode": 2, "textQualifier": "'", "useComments": true, "trimWhitespace": false});
    let (rows, _) =
        read("# a, comment\n'it\\'s', a\\,b\\n,\\N\n", json!({"csvReaderConfig": config, "nullFormat": "\\N"}), 5);
    assert_eq!(rows, [[Some("it's".to_owned()), Some(" a,b\n".to_owned()), None]]);
}
