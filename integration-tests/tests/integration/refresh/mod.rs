//! `overwrite`, `mirror`, and the deletes of an incremental run.

mod deletes;
mod faults;
mod mirror;
mod mysql;
mod overwrite;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, Finished, job};
use serde_json::{Value, json};

const TABLE: &str = "create table t (id int primary key, code text unique, v text not null)";
/// Enough to be swapped.
const LARGE: u32 = 12_000;

/// Rows of `t`, whose `v` is `version`.
fn rows(count: u32, version: &str) -> String {
    format!("insert into t select g, 'c' || g, '{version}' from generate_series(1, {count}) g; analyze t")
}

fn filled(count: u32, version: &str) -> Database {
    Database::with(&format!("{TABLE}; {}", rows(count, version)))
}

fn refresh_job(source: &Database, target: &Database, table: &str, mode: &str) -> Value {
    job(source.reader(table, json!({})), target.writer(table, json!({"writeMode": mode})), json!({}))
}

fn with_writer_key(mut job: Value, key: &str, value: Value) -> Value {
    job["job"]["content"][0]["writer"]["parameter"][key] = value;
    job
}

fn run(job: &Value) -> Finished {
    Drover::default().run(job)
}

fn staging_tables(database: &Database) -> String {
    database.sql("select count(*) from pg_class where relname like 'drover%'")
}

#[track_caller]
fn assert_equal(source: &Database, target: &Database, table: &str) {
    assert_eq!(target.checksum(table), source.checksum(table), "{table}");
    assert_eq!(staging_tables(target), "0");
}

/// A database's own client, which keeps its session from one statement to the next.
struct Client {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Client {
    fn open(mut command: Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// For statements that give one line between them. It is empty if one has failed.
    fn ask(&mut self, sql: &str) -> String {
        let mut line = String::new();
        writeln!(self.child.stdin.as_mut().unwrap(), "{sql};").unwrap();
        self.answers.read_line(&mut line).unwrap();
        line.trim_end().replace('\t', "|")
    }

    /// Asks again and again during `work`, and once after it. Returns each answer that differs from the one before.
    fn answers_during(mut self, sql: &str, work: impl FnOnce()) -> Vec<String> {
        let (is_over, mut answers) = (AtomicBool::new(false), vec![self.ask(sql)]);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    answers.push(self.ask(sql));
                    std::thread::sleep(std::time::Duration::from_millis(5));
                }
            });
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            is_over.store(true, Ordering::Relaxed);
            outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        });
        answers.push(self.ask(sql));
        answers.dedup();
        answers
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = self.child.wait();
    }
}
