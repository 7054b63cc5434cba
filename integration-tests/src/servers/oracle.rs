//! An emulator of Oracle's wire protocol, or the real server that `DROVER_TEST_ORACLE` names as
//! `user:password@host:port/service`. All tests share one schema, so each names its own tables.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex, PoisonError};

use serde_json::{Value, json};

use super::postgres::Postgres;
use crate::conformance::Row;
use crate::drover::{plugin, repository};
use crate::process::{Daemon, Scratch, free_port, tools_folder};

pub struct Oracle {
    pub host: String,
    pub port: String,
    pub service: String,
    user: String,
    pub password: String,
    client: Mutex<Child>,
    emulator: Option<(Daemon, Scratch)>,
}

fn python(environment: &str, script: &str) -> Command {
    let mut command = Command::new(tools_folder().join(environment).join("bin/python"));
    command.arg(repository().join("integration-tests/python").join(script));
    command
}

impl Oracle {
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Oracle> = LazyLock::new(|| match std::env::var("DROVER_TEST_ORACLE") {
            Ok(address) => Oracle::at(&address, None),
            Err(_) => Oracle::start_emulator("23ai"),
        });
        &SHARED
    }

    /// For a test that reads the statement log, or relies on how the emulator grants flashback queries.
    pub fn emulator() -> &'static Self {
        static OWN: LazyLock<Oracle> = LazyLock::new(|| Oracle::start_emulator("23ai"));
        if std::env::var_os("DROVER_TEST_ORACLE").is_some() { &OWN } else { Self::shared() }
    }

    /// The oldest release that the driver takes.
    pub fn emulator_of_12() -> &'static Self {
        static OLD: LazyLock<Oracle> = LazyLock::new(|| Oracle::start_emulator("12.1"));
        &OLD
    }

    /// `release` is `23ai` or `12.1`.
    pub fn start_emulator(release: &str) -> Self {
        let (folder, port) = (Scratch::default(), free_port().to_string());
        let mut command = python("seerdb", "oracle_emulator.py");
        command.arg(folder.join("statements")).env("MIRROR_USERS", "drover:ora-s3cret,loader:loader");
        command.args([
            "--host",
            "127.0.0.1",
            "--port",
            &port,
            "--encryption",
            "accepted",
            "postgres",
            "--presents",
            release,
        ]);
        let mut daemon = Daemon::start(command.arg(Postgres::shared().database().url()), &folder.join("mirror.log"));
        let log = folder.join("mirror.log");
        daemon.wait_until(|| std::fs::read_to_string(&log).unwrap().contains("listening"));
        let oracle = Self::at(&format!("drover:ora-s3cret@127.0.0.1:{port}/test"), Some((daemon, folder)));
        // As the first session, it also installs the emulator's functions, which two must not do at once.
        oracle.sql("CREATE SCHEMA drover");
        oracle.sql("ALTER SESSION SET CURRENT_SCHEMA = drover");
        oracle
    }

    fn at(address: &str, emulator: Option<(Daemon, Scratch)>) -> Self {
        let (login, address) = address.rsplit_once('@').unwrap();
        let ((user, password), (address, service)) = (login.split_once(':').unwrap(), address.split_once('/').unwrap());
        let (host, port) = address.rsplit_once(':').unwrap();
        let mut client = python("oracledb", "oracle_client.py");
        let loader = if emulator.is_some() { ["loader", "loader"] } else { [user, password] };
        client.args([host, port, service]).args(loader).stdin(Stdio::piped()).stdout(Stdio::piped());
        let [host, port, service, user, password] = [host, port, service, user, password].map(str::to_owned);
        Self { host, port, service, user, password, client: Mutex::new(client.spawn().unwrap()), emulator }
    }

    /// Runs and commits one statement through Oracle's Python client.
    pub fn try_sql(&self, sql: &str) -> Result<Vec<Row>, String> {
        let mut client = self.client.lock().unwrap_or_else(PoisonError::into_inner);
        writeln!(client.stdin.as_mut().unwrap(), "{}", json!(sql)).unwrap();
        let mut answer = String::new();
        BufReader::new(client.stdout.as_mut().unwrap()).read_line(&mut answer).unwrap();
        serde_json::from_str(&answer).expect("the Oracle client has exited")
    }

    /// Rows come back a line each, with `|` between columns.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        let rows = self.try_sql(sql).unwrap_or_else(|error| panic!("{sql}\n{error}"));
        let line = |row: &Row| row.iter().map(|cell| cell.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|");
        rows.iter().map(line).collect::<Vec<_>>().join("\n")
    }

    /// Replaces a table that an earlier run may have left on a real server.
    #[track_caller]
    pub fn create(&self, table: &str, columns: &str) {
        let _may_be_missing = self.try_sql(&format!("DROP TABLE {table} PURGE"));
        self.sql(&format!("CREATE TABLE {table} ({columns})"));
    }

    /// Every statement that the emulator was sent.
    pub fn statements(&self) -> Vec<String> {
        let log = std::fs::read_to_string(self.emulator.as_ref().unwrap().1.join("statements")).unwrap();
        log.lines().map(str::to_owned).collect()
    }

    pub fn jdbc_url(&self) -> String {
        format!("jdbc:oracle:thin:@//{}:{}/{}", self.host, self.port, self.service)
    }

    /// With the login, as `drover migrate` takes it.
    pub fn url(&self) -> String {
        format!("oracle://{}:{}@{}:{}/{}", self.user, self.password, self.host, self.port, self.service)
    }

    /// An `oraclereader` of all columns of `table`, with `extra` parameters laid over it.
    pub fn reader(&self, table: &str, extra: Value) -> Value {
        plugin("oraclereader", self.parameters(json!([{"jdbcUrl": [self.jdbc_url()], "table": [table]}])), extra)
    }

    pub fn writer(&self, table: &str, extra: Value) -> Value {
        plugin("oraclewriter", self.parameters(json!([{"jdbcUrl": self.jdbc_url(), "table": [table]}])), extra)
    }

    fn parameters(&self, connection: Value) -> Value {
        json!({"username": self.user, "password": self.password, "column": ["*"], "connection": connection})
    }
}
