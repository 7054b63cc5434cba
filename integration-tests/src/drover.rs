//! Runs the `drover` binary as a user would.

use std::path::PathBuf;
use std::process::{Command, Output};

use serde_json::{Value, json};

use crate::process::Scratch;

/// A DataX job with two channels, and `setting` laid over its settings.
pub fn job(reader: Value, writer: Value, setting: Value) -> Value {
    let setting = overlay(json!({"speed": {"channel": 2}}), setting);
    json!({"job": {"setting": setting, "content": [{"reader": reader, "writer": writer}]}})
}

pub fn plugin(name: &str, parameter: Value, extra: Value) -> Value {
    json!({"name": name, "parameter": overlay(parameter, extra)})
}

fn overlay(mut base: Value, extra: Value) -> Value {
    base.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    base
}

/// The binary that `cargo build` made beside the benchmark, or the one that `DROVER_BIN` names.
pub fn binary() -> PathBuf {
    std::env::var_os("DROVER_BIN").map(PathBuf::from).unwrap_or_else(|| {
        let profile = if cfg!(debug_assertions) { "debug" } else { "release" };
        let target = std::env::var_os("CARGO_TARGET_DIR").map_or_else(|| repository().join("target"), PathBuf::from);
        target.join(profile).join("drover")
    })
}

pub fn repository() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()
}

/// A user with a working folder and a state folder of their own.
#[derive(Default)]
pub struct Drover {
    pub home: Scratch,
}

impl Drover {
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(binary());
        command.args(arguments).current_dir(&*self.home).env("XDG_STATE_HOME", self.home.join("state"));
        command
    }

    pub fn call(&self, arguments: &[&str]) -> Finished {
        self.command(arguments).output().unwrap().into()
    }

    /// Saves a job as `job.json` in the working folder, and returns that name.
    pub fn save(&self, job: &Value) -> &'static str {
        std::fs::write(self.home.join("job.json"), format!("{job:#}")).unwrap();
        "job.json"
    }

    /// `drover run --json`.
    pub fn run(&self, job: &Value) -> Finished {
        self.call(&["run", self.save(job), "--json"])
    }

    /// The dirty rows of a job that `run` ran.
    pub fn dirty_rows(&self, run: &Finished) -> Vec<Value> {
        let listing = self.call(&["dirty", run.report()["jobId"].as_str().unwrap()]).succeeded();
        listing.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Finished {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self
    }

    /// Asserts exit status 1, and each of `phrases` on standard error.
    #[track_caller]
    pub fn failed_with(self, phrases: &[&str]) -> Self {
        assert_eq!(self.code, Some(1), "{}", self.stderr);
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "{phrase:?} is not in:\n{}", self.stderr);
        }
        self
    }

    /// The `Job` message that `--json` prints on the last line.
    #[track_caller]
    pub fn report(&self) -> Value {
        let last = self.stdout.lines().last().unwrap_or_default();
        serde_json::from_str(last).unwrap_or_else(|_| panic!("no report in {self:?}"))
    }

    /// One of the report's counts, such as `rowsWritten`.
    #[track_caller]
    pub fn count(&self, name: &str) -> u64 {
        self.report()["counts"][name].as_u64().unwrap()
    }
}
