//! A migration between two systems, judged by what the application's statements do on both sides.

mod any_to_any;
pub mod application;
mod behaviour;
mod casts;

use drover_integration_tests::servers::mysql::{Database, PASSWORD};
use drover_integration_tests::{Drover, Finished};

pub fn url(database: &Database) -> String {
    format!("mysql://{}:{PASSWORD}@127.0.0.1:{}/{}", database.user, database.port, database.name)
}

/// Also gives the file of leftovers, or nothing if the command names none.
pub fn migrate(source: &str, target: &str, flags: &[&str]) -> (Finished, String) {
    let user = Drover::default();
    let run = user.call(&[&["migrate", source, target], flags].concat());
    let leftovers = leftovers_of(&run);
    (run, leftovers)
}

/// For a migration that must succeed, and be verified.
#[track_caller]
pub fn leftovers(source: &str, target: &str, flags: &[&str]) -> String {
    let (run, leftovers) = migrate(source, target, &[flags, &["--verify"]].concat());
    run.succeeded();
    leftovers
}

fn leftovers_of(run: &Finished) -> String {
    let path = run.stderr.lines().find_map(|line| line.strip_prefix("What was not carried over is in "));
    path.map(|path| std::fs::read_to_string(path).unwrap()).unwrap_or_default()
}

#[track_caller]
fn assert_has(text: &str, phrases: &[&str]) {
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "{phrase} is not in {text}"));
}
