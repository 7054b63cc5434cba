//! SQLite, judged by its own command-line program.

mod faults;
mod features;
mod migrate;
mod reading;
mod refresh;
mod value_types;
mod verify;
mod writing;

use std::path::PathBuf;
use std::process::Command;

use drover_integration_tests::conformance::{Fixture, Row};
use drover_integration_tests::drover::plugin;
use drover_integration_tests::process::{Scratch, output_of};
use drover_integration_tests::{Drover, Finished, conformance, job, tool};
use serde_json::{Value, json};

struct File {
    path: PathBuf,
    _folder: Scratch,
}

impl File {
    fn missing() -> Self {
        let folder = Scratch::default();
        Self { path: folder.join("the data.db"), _folder: folder }
    }

    #[track_caller]
    fn with(setup: &str) -> Self {
        let file = Self::missing();
        file.sql(setup);
        file
    }

    fn client(&self) -> Command {
        let mut client = Command::new(tool("sqlite3"));
        client.args(["-init", "/dev/null", "-batch", "-bail", "-cmd", ".timeout 60000"]).arg(&self.path);
        client
    }

    /// Rows come back a line each, with `|` between columns.
    #[track_caller]
    fn sql(&self, sql: &str) -> String {
        output_of(self.client().arg(sql)).trim_end_matches('\n').to_owned()
    }

    /// The rows as SQL constants, which show each value's type.
    #[track_caller]
    fn constants(&self, query: &str) -> String {
        output_of(self.client().args([".mode quote", query])).trim_end_matches('\n').to_owned()
    }

    fn url(&self) -> String {
        format!("jdbc:sqlite:{}", self.path.display())
    }

    fn reader(&self, table: &str, extra: Value) -> Value {
        plugin("sqlitereader", self.keys(table), extra)
    }

    fn query(&self, sql: &str) -> Value {
        plugin("sqlitereader", json!({"connection": [{"jdbcUrl": self.url(), "querySql": [sql]}]}), json!({}))
    }

    fn writer(&self, table: &str, extra: Value) -> Value {
        plugin("sqlitewriter", self.keys(table), extra)
    }

    fn keys(&self, table: &str) -> Value {
        json!({"column": ["*"], "connection": [{"jdbcUrl": self.url(), "table": [table]}]})
    }
}

/// A table `n` of the numbers from 1, in the column `i`, for the statement that follows.
fn numbers(count: u32) -> String {
    format!("with recursive n(i) as (select 1 union all select i + 1 from n where i < {count})")
}

fn copy(reader: Value, writer: Value) -> Finished {
    Drover::default().run(&job(reader, writer, json!({})))
}

/// Copies with an error limit, and returns the first value of each dirty row.
#[track_caller]
fn dirty_ids(reader: Value, writer: Value) -> Vec<String> {
    let user = Drover::default();
    let run = user.run(&job(reader, writer, json!({"errorLimit": {"record": 100}}))).succeeded();
    let mut ids: Vec<String> =
        user.dirty_rows(&run).iter().map(|row| row["row"][0].as_str().unwrap_or("NULL").into()).collect();
    ids.sort();
    ids
}

fn fixture() -> Fixture {
    let file = File::with(
        "create table sample (id integer primary key, quantity int, note text, ratio real, price decimal(12,2), \
         day date, moment datetime, flag boolean)",
    );
    let (writer, reader) = (file.writer("sample", json!({})), file.reader("sample", json!({})));
    let rows = move || -> Vec<Row> {
        let columns = "id, quantity, note, nullif(quote(ratio), 'NULL'), price, day, moment, flag";
        let cell = |text: &str| (text != "NULL").then(|| text.to_owned());
        let listed = output_of(file.client().args([".nullvalue NULL", &format!("select {columns} from sample")]));
        let row = |line: &str| {
            let mut row: Row = line.split('|').map(cell).collect();
            // The client prints more digits than a float has.
            row[3] = row[3].as_ref().map(|ratio| format!("{:e}", ratio.parse::<f64>().unwrap()));
            row
        };
        listed.lines().map(row).collect()
    };
    Fixture {
        reader: Some(reader),
        rows: Some(Box::new(rows)),
        unfit: Some(("quantity", "1.5")),
        ..Fixture::new(writer)
    }
}

conformance!(fixture);
