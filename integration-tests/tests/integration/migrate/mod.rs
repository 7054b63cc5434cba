//! `drover migrate`, and the writers' `createTable`.

mod create_table;
mod export;
mod faults;
mod follow;
mod gaussdb;
mod mysql;
mod mysql_checks;
mod mysql_programs;
mod mysql_snapshot;
mod objects;
mod overwrite;
mod postgres;
mod postgres_checks;
mod postgres_servers;
mod postgres_to_mysql;

use std::process::Command;

use drover_integration_tests::process::output_of;
use drover_integration_tests::servers::postgres::{Database, Release};
use drover_integration_tests::{Drover, Finished, tool};

const AWKWARD: &str = include_str!("awkward.sql");

/// So that Drover finds a `pg_dump` for each of the servers.
fn path_with_pg_dump() -> String {
    let folders = [Release::V15, Release::V18].map(|release| release.tool("initdb").with_file_name(""));
    format!("{}:{}:{}", folders[0].display(), folders[1].display(), std::env::var("PATH").unwrap())
}

fn command(user: &Drover, source: &str, target: &str, flags: &[&str]) -> Command {
    let mut command = user.command(&["migrate", source, target]);
    command.args(flags).env("PATH", path_with_pg_dump());
    command
}

fn migrate(source: &str, target: &str, flags: &[&str]) -> Finished {
    command(&Drover::default(), source, target, flags).output().unwrap().into()
}

/// The schema, rows and sequences, as sorted lines.
fn dump(database: &Database) -> Vec<String> {
    let dumped = output_of(Command::new(tool("pg_dump")).arg(database.url()));
    let mut lines: Vec<String> = dumped.lines().filter(|line| !line.contains("restrict ")).map(Into::into).collect();
    lines.sort();
    lines
}

#[track_caller]
fn assert_same(source: &Database, target: &Database) {
    let (ours, theirs) = (dump(source), dump(target));
    assert_eq!(ours.iter().zip(&theirs).find(|(one, other)| one != other), None);
    assert_eq!(ours.len(), theirs.len());
}
