//! Seeded jobs and histories, judged by the databases' own clients.
//!
//! `DROVER_CASES` says how many cases each test plays, and `DROVER_SEED` is the seed of the first.
//! `scripts/generators` plays many.

mod covering;
mod found;
mod histories;
mod history_model;
mod history_tables;
mod odd_expressions;
mod odd_schemas;
mod pair_job;
mod pairs;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use drover_integration_tests::Finished;
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::Release;
use rand::prelude::*;

use crate::matrix::site::Server;

fn seeds(default_cases: u64) -> Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text: String| text.parse::<u64>().expect(name));
    let first = number("DROVER_SEED").unwrap_or(0);
    first..first + number("DROVER_CASES").unwrap_or(default_cases)
}

fn any<T: Copy>(random: &mut StdRng, choices: &[T]) -> T {
    *choices.choose(random).unwrap()
}

fn any_postgres(random: &mut StdRng) -> Server {
    Server::Postgres(any(random, &Release::ALL))
}

fn any_mysql(random: &mut StdRng) -> Server {
    Server::Mysql(any(random, &Flavor::ALL))
}

/// A command's end, on one line of a story.
fn summary(command: &Finished) -> String {
    format!("    status {:?}: {}", command.code, command.stderr.split_whitespace().collect::<Vec<_>>().join(" "))
}

/// Lets a test go on after a case has failed, so that one long run finds all that it can.
#[derive(Default)]
struct Failures(BTreeMap<u64, String>);

impl Failures {
    /// `case` writes down what it does, which is printed if it panics.
    fn watch(&mut self, seed: u64, case: impl FnOnce(&mut Vec<String>)) {
        let mut story = Vec::new();
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| case(&mut story))) {
            eprintln!("That was DROVER_SEED={seed} DROVER_CASES=1:\n  {}\n", story.join("\n  "));
            let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            self.0.insert(
                seed,
                format!("{:.500}, at: {:.500}", cause.unwrap_or_default(), story.pop().unwrap_or_default()),
            );
        }
    }

    #[track_caller]
    fn assert_none(self) {
        assert!(self.0.is_empty(), "these seeds failed: {:?}", self.0);
    }
}
