//! One file of JSON Lines into PostgreSQL, against DuckDB.

use std::process::Command;

use drover_integration_tests::drover::{plugin, repository};
use drover_integration_tests::job;
use drover_integration_tests::process::{Scratch, output_of, tools_folder};
use serde_json::json;

use crate::postgres::race_into;
use crate::{Bench, shapes};

pub fn into_postgres(bench: &Bench) {
    for shape in shapes::portable(bench) {
        let (folder, table) = (Scratch::default(), shape.table);
        let (file, target) = (folder.join("rows.jsonl"), shape.empty_target(bench.postgres()));
        let mut export: Command = shape.source.psql();
        export.args(["-v", "FETCH_COUNT=10000", "-c", &format!("select row_to_json(t) from {table} t"), "-o"]);
        output_of(export.arg(&file));

        let import =
            job(plugin("filereader", json!({"path": file}), json!({})), target.writer(table, json!({})), json!({}));
        let python = tools_folder().join("file-peers/bin/python");
        let script = repository().join("integration-tests/python/json_peer.py");
        let by_duckdb =
            format!("{} -B {} {} {table} {}", python.display(), script.display(), target.url(), file.display());
        race_into(bench, &shape.title("JSON Lines to PostgreSQL"), &shape, &target)
            .drover_run("drover run", import.clone())
            .drover_cluster("drover cluster", import)
            .script("DuckDB", by_duckdb)
            .run();
    }
}
