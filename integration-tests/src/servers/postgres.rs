//! A throwaway PostgreSQL server, and a fresh database for each test.

use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use crate::drover::plugin;
use crate::process::{Daemon, Scratch, Signal, free_port, output_of, tool, unprivileged};

pub const USER: &str = "drover";
pub const PASSWORD: &str = "pg-s3cret";

pub struct Postgres {
    pub daemon: Daemon,
    pub port: u16,
    pub folder: Scratch,
    settings: Vec<String>,
}

impl Postgres {
    /// The server for tests that do nothing to the server itself.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Postgres> = LazyLock::new(|| Postgres::start(&["fsync=off", "max_connections=300"]));
        &SHARED
    }

    /// A server that asks for SCRAM, with `settings` as `name=value`.
    pub fn start(settings: &[&str]) -> Self {
        let folder = Scratch::default();
        std::fs::write(folder.join("password"), PASSWORD).unwrap();
        output_of(unprivileged(&tool("initdb"), &folder).args(["-D", "data", "-U", USER, "--pwfile=password"]).args([
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale=C.UTF-8",
            "--no-sync",
        ]));
        Self::start_in(folder, settings)
    }

    /// Starts a server on the `data` folder that `folder` already has.
    pub fn start_in(folder: Scratch, settings: &[&str]) -> Self {
        let port = free_port();
        let settings: Vec<String> = settings.iter().map(|setting| format!("--{setting}")).collect();
        Self { daemon: launch(&folder, port, &settings), port, folder, settings }
    }

    /// Stops the server without a checkpoint, and starts it again.
    pub fn crash(&mut self) {
        self.daemon.signal(Signal::QUIT);
        self.daemon.wait_for_exit();
        self.daemon = launch(&self.folder, self.port, &self.settings);
    }

    pub fn database(&self) -> Database {
        self.database_with("")
    }

    /// `options` follow `create database NAME`.
    pub fn database_with(&self, options: &str) -> Database {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test_{}", COUNT.fetch_add(1, Ordering::Relaxed));
        Database { port: self.port, name: "postgres".to_owned() }.sql(&format!("create database {name} {options}"));
        Database { port: self.port, name }
    }
}

fn launch(folder: &Scratch, port: u16, settings: &[String]) -> Daemon {
    let mut command = unprivileged(&tool("postgres"), folder);
    command.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &port.to_string()]).args(settings);
    let mut daemon = Daemon::start_ending_with("QUIT", &mut command, &folder.join("postgres.log"));
    let mut is_ready = Command::new(tool("pg_isready"));
    is_ready.args(["-q", "-h", "127.0.0.1", "-p", &port.to_string(), "-U", USER, "-d", "postgres"]);
    daemon.wait_until(|| is_ready.status().unwrap().success());
    daemon
}

#[derive(Clone, Debug)]
pub struct Database {
    pub port: u16,
    pub name: String,
}

impl Database {
    /// A fresh database on the shared server, after running `setup` in it.
    pub fn with(setup: &str) -> Self {
        let database = Postgres::shared().database();
        database.sql(setup);
        database
    }

    pub fn url(&self) -> String {
        format!("postgresql://{USER}:{PASSWORD}@127.0.0.1:{}/{}", self.port, self.name)
    }

    pub fn jdbc_url(&self) -> String {
        format!("jdbc:postgresql://127.0.0.1:{}/{}", self.port, self.name)
    }

    pub fn psql(&self) -> Command {
        let mut psql = Command::new(tool("psql"));
        psql.args(["-XqAt", "-v", "ON_ERROR_STOP=1", &self.url()]).env("PGCLIENTENCODING", "UTF8");
        psql
    }

    /// Runs statements in one transaction. Rows come back a line each, with `|` between columns.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        output_of(self.psql().args(["-c", sql])).trim_end_matches('\n').to_owned()
    }

    /// The row count and a sum of row hashes: equal for tables with the same rows in any order.
    #[track_caller]
    pub fn checksum(&self, table: &str) -> String {
        self.sql(&format!("select count(*), sum(hashtextextended(whole_row::text, 0)::numeric) from {table} whole_row"))
    }

    /// A `postgresqlreader` of all columns of `table`, with `extra` parameters laid over it.
    pub fn reader(&self, table: &str, extra: Value) -> Value {
        let connection = json!([{"jdbcUrl": [self.jdbc_url()], "table": [table]}]);
        plugin("postgresqlreader", login(connection), extra)
    }

    pub fn writer(&self, table: &str, extra: Value) -> Value {
        let connection = json!([{"jdbcUrl": self.jdbc_url(), "table": [table]}]);
        plugin("postgresqlwriter", login(connection), extra)
    }
}

fn login(connection: Value) -> Value {
    json!({"username": USER, "password": PASSWORD, "column": ["*"], "connection": connection})
}
