//! Running a cluster: who may call it, what a job may reach, telemetry, the chart and the release archive.

mod access;
mod chart;
mod confinement;
mod lock_waits;
mod nightly;
mod package;
mod secrets;
mod telemetry;

use std::process::Command;

use drover_integration_tests::{Daemon, Finished, job, tool, wait_for};
use serde_json::{Value, json};

const TOKEN: &str = "token-of-clients-0123";
const WORKER_TOKEN: &str = "token-of-workers-0123";
const TOKENS: [(&str, &str); 2] = [("DROVER_TOKEN", TOKEN), ("DROVER_WORKER_TOKEN", WORKER_TOKEN)];
const ANY_HTTP_PORT: (&str, &str) = ("DROVER_HTTP", "127.0.0.1:0");

fn made_up_rows(count: u64) -> Value {
    let column = json!([{"type": "string", "value": "row"}]);
    json!({"name": "streamreader", "parameter": {"sliceRecordCount": count, "column": column}})
}

fn nowhere() -> Value {
    json!({"name": "streamwriter", "parameter": {"print": false}})
}

fn small_job() -> Value {
    job(made_up_rows(10), nowhere(), json!({}))
}

fn finish(command: &mut Command) -> Finished {
    command.output().unwrap().into()
}

/// The status and the body. The status is 0 if there was no answer.
fn curl(arguments: &[&str]) -> (u16, String) {
    let answer = finish(Command::new(tool("curl")).args(["-s", "-w", "%{http_code}"]).args(arguments)).stdout;
    let (body, status) = answer.split_at(answer.len() - 3);
    (status.parse().unwrap(), body.to_owned())
}

fn grpcurl(flags: &[&str], address: &str, method: &str) -> Finished {
    finish(Command::new(tool("grpcurl")).args(["-connect-timeout", "60"]).args(flags).args([address, method]))
}
