//! Following the row log of MySQL and MariaDB, and applying changes to them and to SQLite.

mod cascades;
mod checks;
mod defaults;
mod events;
mod faults;
mod lag;
mod schema;
mod targets;
mod values;

use drover_integration_tests::row_log::{self, FOLLOWER, url};
use drover_integration_tests::servers::mysql::{Database, Flavor, Mysql};
use drover_integration_tests::{Drover, Finished};

/// A test for each server, from a function that takes its flavor.
macro_rules! on_each_server {
    ($($test:ident),*) => {$(
        mod $test {
            use drover_integration_tests::servers::mysql::Flavor;
            #[test]
            fn mariadb() {
                super::$test(Flavor::MariaDb);
            }
            #[test]
            fn mysql57() {
                super::$test(Flavor::Mysql57);
            }
            #[test]
            fn mysql84() {
                super::$test(Flavor::Mysql);
            }
            #[test]
            fn mysql96() {
                super::$test(Flavor::Mysql96);
            }
        }
    )*};
}
use on_each_server;

/// A source, and a target on the same server, whose own writes are in the log too.
struct Pair {
    user: Drover,
    source: Database,
    target: Database,
    flags: Vec<&'static str>,
}

impl Pair {
    #[track_caller]
    fn on(server: &Mysql, setup: &str) -> Self {
        let source = server.database().as_user(FOLLOWER);
        source.sql(setup);
        Self { user: Drover::default(), source, target: server.database(), flags: Vec::new() }
    }

    /// After the first copy.
    #[track_caller]
    fn copied(flavor: Flavor, setup: &str) -> Self {
        let pair = Self::on(row_log::shared(flavor), setup);
        pair.catch_up().succeeded();
        pair
    }

    fn command(&self, goal: &str) -> std::process::Command {
        let mut command = self.user.command(&["migrate", &url(&self.source), &url(&self.target), goal]);
        command.args(&self.flags);
        command
    }

    fn run(&self, goal: &str) -> Finished {
        self.command(goal).output().unwrap().into()
    }

    fn catch_up(&self) -> Finished {
        self.run("--catch-up")
    }

    /// Runs statements in the source, and asserts that the target then catches up with it.
    #[track_caller]
    fn follows(&self, sql: &str) {
        self.source.sql(sql);
        self.catch_up().succeeded();
        row_log::assert_equal(&self.source, &self.target);
    }
}
