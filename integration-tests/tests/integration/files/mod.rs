//! The file connector: its formats, its stores, and the commit protocol on each.

mod as_saved;
mod by_path;
mod columns;
mod conformance;
mod ftp;
mod json_lines;
mod lake;
mod limits;
mod meanings;
mod null_rows;
mod place;
mod protocol;
mod s3;
mod text_reader;
mod text_writer;
mod time_decimals;
mod workbooks;

use std::path::Path;
use std::process::Command;

use drover_integration_tests::drover::{plugin, repository};
use drover_integration_tests::process::{output_of, tools_folder};
use drover_integration_tests::{Drover, Finished, job};
use serde_json::{Value, json};

/// Runs a reader into `streamwriter`, with `|` between the values.
fn print(drover: &Drover, reader: Value, setting: Value) -> Finished {
    drover.run(&job(reader, plugin("streamwriter", json!({"fieldDelimiter": "|"}), json!({})), setting))
}

/// The rows that `print` printed, sorted.
#[track_caller]
fn printed(run: Finished) -> Vec<String> {
    let mut rows: Vec<String> = run.succeeded().stdout.lines().map(str::to_owned).collect();
    rows.pop();
    rows.sort();
    rows
}

/// A writer that truncates the files named `part` in the folder `out`, with `extra` laid over that.
fn writer(name: &str, extra: Value) -> Value {
    plugin(name, json!({"path": "out", "fileName": "part", "writeMode": "truncate"}), extra)
}

/// A writer's `column`, from `name type; name type`.
fn declare(columns: &str) -> Value {
    let pairs = columns.split(';').map(|column| column.trim().split_once(' ').unwrap());
    pairs.map(|(name, kind)| json!({"name": name, "type": kind})).collect()
}

fn python(script: &str) -> Command {
    let mut python = Command::new(tools_folder().join("pyarrow/bin/python"));
    python.arg(repository().join("integration-tests/python").join(script));
    python
}

fn pyarrow(task: &str, paths: &[impl AsRef<Path>]) -> String {
    output_of(python("lake_files.py").arg(task).args(paths.iter().map(AsRef::as_ref)))
}

/// A user who has one kind of the files of `odd_files.py`.
fn odd_files(kind: &str) -> Drover {
    let drover = Drover::default();
    output_of(python("odd_files.py").arg(kind).arg(&*drover.home));
    drover
}
