//! Excel's workbooks, with openpyxl on the other side.

use std::process::Command;

use drover_integration_tests::drover::repository;
use drover_integration_tests::process::{output_of, tools_folder};
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, job};
use serde_json::json;

use super::by_path::{columns_of, copy, from, to};
use super::{print, printed};

fn openpyxl(drover: &Drover, arguments: &[&str]) -> String {
    let mut python = Command::new(tools_folder().join("sheets/bin/python"));
    python.arg(repository().join("integration-tests/python/workbooks.py"));
    output_of(python.args(arguments).current_dir(&*drover.home))
}

#[test]
fn cells_keep_their_types_wherever_the_table_lies() {
    let (drover, database) = (Drover::default(), Database::with(""));
    openpyxl(&drover, &["make"]);
    for name in ["plain", "mac", "titled"] {
        let writer = database.writer(name, json!({"createTable": true}));
        copy(&drover, from(&format!("{name}.xlsx"), json!({})), writer).succeeded();
        let columns = columns_of(&database, name);
        assert!(
            columns.starts_with("id bigint, zip text, code text, price numeric, day date, moment timestamp"),
            "{columns}"
        );
        let rows = "1|01234|12|1.5|2024-02-29|2024-02-29 01:02:03.456|08:30:00|t\n2||13|0.07|1999-12-31|2024-03-01 00:00:00||f";
        assert_eq!(database.sql(&format!("select * from {name} order by id")), rows, "{name}");
    }
}

#[test]
fn no_sheet_and_no_cell_is_left_out_in_silence() {
    let drover = Drover::default();
    openpyxl(&drover, &["make"]);
    let read = |name, keys| print(&drover, from(name, keys), json!({"errorLimit": {"record": 2}}));
    read("two.xlsx", json!({})).failed_with(&["S0, S1", "set sheet"]);
    assert_eq!(printed(read("two.xlsx", json!({"sheet": "S1"}))), ["2"]);
    let run = read("broken.xlsx", json!({}));
    let reasons: Vec<String> = drover.dirty_rows(&run).iter().map(|row| row["reason"].to_string()).collect();
    assert!(reasons[0].contains("row 2: the cell is an error") && reasons[1].contains("formula"), "{reasons:?}");
    assert_eq!(printed(run), ["3|4"]);
    std::fs::write(drover.home.join("text.xlsx"), "id\n1\n").unwrap();
    read("text.xlsx", json!({})).failed_with(&["text.xlsx", "as an .xlsx workbook"]);
}

#[test]
fn text_stays_text_and_what_excel_would_round_becomes_text() {
    let database = Database::with(
        "create view t (id, note, price, day, flag) as values
           (999999999999999, '=1+1', 1.5, date '2024-02-29', true),
           (1234567890123456, '007', 0.12345678901234567, '1899-12-31', null),
           (3, repeat('x', 32768), 0, null, null)",
    );
    let drover = Drover::default();
    let run = drover.run(&job(
        database.reader("t", json!({})),
        to("t.xlsx", json!({})),
        json!({"errorLimit": {"record": 1}}),
    ));
    assert_eq!(drover.dirty_rows(&run.succeeded())[0]["column"], "note");
    let cells = "s:id|s:note|s:price|s:day|s:flag\n\
                 n:999999999999999|s:=1+1|n:1.5|d:2024-02-29 00:00:00|b:True\n\
                 s:1234567890123456|s:007|s:0.12345678901234567|s:1899-12-31|n:None\n";
    assert_eq!(openpyxl(&drover, &["show", "t.xlsx"]), cells);
}
