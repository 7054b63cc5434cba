//! Sync files, and `drover copy`.

mod changes;
mod copy;
mod faults;
mod hashed_keys;
mod increments;
mod lakes;
mod masks;
mod modes;
mod passwords;
mod reports;
mod rounding;
mod text;
mod twins;

use std::process::Command;

use drover_integration_tests::servers::mysql;
use drover_integration_tests::{Drover, Finished};

const MASK_KEY: &str = "a key for the tests";

/// A user, and the two ends of their sync file.
struct Sync {
    user: Drover,
    ends: String,
}

impl Sync {
    fn between(source: &str, target: &str) -> Self {
        Self { user: Drover::default(), ends: format!("source: {source}\ntarget: {target}\n") }
    }

    /// `rest` follows the ends in the file `sync.yaml`.
    fn command(&self, verb: &str, rest: &str) -> Command {
        std::fs::write(self.user.home.join("sync.yaml"), format!("{}{rest}", self.ends)).unwrap();
        let mut command = self.user.command(&[verb, "sync.yaml"]);
        command.env("DROVER_MASK_KEY", MASK_KEY);
        command
    }

    fn call(&self, verb: &str, rest: &str, flags: &[&str]) -> Finished {
        finish(self.command(verb, rest).args(flags))
    }

    fn run(&self, rest: &str) -> Finished {
        self.call("run", rest, &["--json"])
    }
}

fn finish(command: &mut Command) -> Finished {
    command.output().unwrap().into()
}

fn mysql_url(database: &mysql::Database) -> String {
    format!("mysql://{}:{}@127.0.0.1:{}/{}", database.user, mysql::PASSWORD, database.port, database.name)
}

/// The rows that the report counts as written to one table.
#[track_caller]
fn written(run: &Finished, table: &str) -> u64 {
    let line = &run.report()["counts"]["tables"][table];
    line["rowsWritten"].as_u64().unwrap_or_else(|| panic!("no line for {table} in {}", run.stdout))
}
