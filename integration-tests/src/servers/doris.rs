//! Stand-ins for Doris and StarRocks, or the real servers that `DROVER_TEST_DORIS` and `DROVER_TEST_STARROCKS` name as
//! `user:password@host:query-port/http-port`. Each test makes a database, and leaves it behind.

use std::process::Command;
use std::sync::OnceLock;

use serde_json::{Value, json};

use super::certificates::Certificates;
use crate::drover::{plugin, repository};
use crate::process::{Daemon, Scratch, output_of, tool, tools_folder};

const PASSWORD: &str = "doris-s3cret";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum System {
    Doris,
    StarRocks,
}

pub struct StandIn {
    ports: Value,
    pub certificates: Certificates,
    _process: (Daemon, Scratch),
}

impl StandIn {
    /// `sql`, `http`, `https`, or `httpsToHttp` for a front end whose back end has no TLS.
    pub fn port(&self, name: &str) -> String {
        self.ports[name].to_string()
    }
}

fn python() -> Command {
    let mut command = Command::new(tools_folder().join("doris/bin/python"));
    command.arg("-B").current_dir(repository().join("integration-tests/python"));
    command
}

impl System {
    pub const ALL: [Self; 2] = [Self::Doris, Self::StarRocks];

    pub fn name(self) -> &'static str {
        if self == Self::Doris { "doris" } else { "starrocks" }
    }

    pub fn stand_in(self) -> &'static StandIn {
        static SERVERS: [OnceLock<StandIn>; 2] = [const { OnceLock::new() }; 2];
        SERVERS[self as usize].get_or_init(|| {
            let (certificates, folder, mut command) = (Certificates::default(), Scratch::default(), python());
            command.args(["-m", "doris_stand_in", self.name(), PASSWORD]);
            command.args(["server.crt", "server.key"].map(|file| certificates.path(file)));
            let log = folder.join("log");
            let ports = || serde_json::from_str::<Value>(std::fs::read_to_string(&log).ok()?.lines().next()?).ok();
            let mut daemon = Daemon::start(&mut command, &log);
            daemon.wait_until(|| ports().is_some());
            StandIn { ports: ports().unwrap(), certificates, _process: (daemon, folder) }
        })
    }

    /// A fresh database, on the real server if one is named.
    pub fn database(self) -> Database {
        let Ok(address) = std::env::var(format!("DROVER_TEST_{}", self.name().to_uppercase())) else {
            return self.stand_in_database();
        };
        let (login, address) = address.rsplit_once('@').unwrap();
        let ((user, password), (host, ports)) = (login.split_once(':').unwrap(), address.rsplit_once(':').unwrap());
        let (port, http_port) = ports.split_once('/').unwrap();
        Database::create(self, [user, password, host, port, http_port])
    }

    /// For a test of the faults that only the stand-in can be told to have.
    pub fn stand_in_database(self) -> Database {
        let stand_in = self.stand_in();
        Database::create(self, ["drover", PASSWORD, "127.0.0.1", &stand_in.port("sql"), &stand_in.port("http")])
    }
}

#[derive(Clone, Debug)]
pub struct Database {
    pub system: System,
    pub name: String,
    user: String,
    pub password: String,
    host: String,
    port: String,
    pub load_url: String,
}

impl Database {
    fn create(system: System, parts: [&str; 5]) -> Self {
        let [user, password, host, port, http_port] = parts.map(str::to_owned);
        let (name, load_url) = (format!("drover_test_{:016x}", rand::random::<u64>()), format!("{host}:{http_port}"));
        let database = Self { system, name, user, password, host, port, load_url };
        output_of(database.client().args(["-e", &format!("CREATE DATABASE {}", database.name)]));
        database
    }

    fn client(&self) -> Command {
        let mut client = Command::new(tool("mariadb"));
        client.args(["--no-defaults", "-BN", "--skip-ssl", "--default-character-set=utf8mb4"]);
        client.args(["-h", &self.host, "-P", &self.port, "-u", &self.user]).env("MYSQL_PWD", &self.password);
        client
    }

    /// By MariaDB's client. Rows come back a line each, with `|` between columns, and `\n`, `\t` and `\\` escaped.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        output_of(self.client().args([&self.name, "-e", sql])).trim_end_matches('\n').replace('\t', "|")
    }

    /// A table whose first column is `id`. With `is_keyed` that is its unique key.
    #[track_caller]
    pub fn create_table(&self, table: &str, columns: &str, is_keyed: bool) {
        let model = match (is_keyed, self.system) {
            (false, _) => "DUPLICATE",
            (true, System::Doris) => "UNIQUE",
            (true, System::StarRocks) => "PRIMARY",
        };
        self.sql(&format!(
            "CREATE TABLE {table} (id bigint NOT NULL, {columns}) {model} KEY (id) DISTRIBUTED BY HASH (id) BUCKETS 1 \
             PROPERTIES (\"replication_num\" = \"1\")"
        ));
    }

    pub fn load_by_pydoris(&self, table: &str, lines: &str) {
        output_of(python().args([
            "doris_client.py",
            &self.load_url,
            &self.user,
            &self.password,
            &self.name,
            table,
            lines,
        ]));
    }

    /// With the login, as `drover copy` and `drover migrate` take it.
    pub fn url(&self) -> String {
        let Self { name, user, password, host, port, load_url, .. } = self;
        format!("{}://{user}:{password}@{host}:{port}/{name}?loadUrl={load_url}&replicationNum=1", self.system.name())
    }

    /// Without a database.
    pub fn jdbc_url(&self) -> String {
        format!("jdbc:mysql://{}:{}/?replicationNum=1", self.host, self.port)
    }

    /// A writer of all columns as DataX's manual has it, with `extra` parameters laid over it.
    pub fn writer(&self, table: &str, extra: Value) -> Value {
        let connection = json!([{"jdbcUrl": self.jdbc_url(), "selectedDatabase": self.name, "table": [table]}]);
        let parameter = json!({
            "username": self.user, "password": self.password, "loadUrl": [self.load_url], "column": ["*"],
            "connection": connection,
        });
        plugin(&format!("{}writer", self.system.name()), parameter, extra)
    }

    pub fn reader(&self, table: &str) -> Value {
        let url = format!("jdbc:mysql://{}:{}/{}", self.host, self.port, self.name);
        let parameter = json!({"username": self.user, "password": self.password, "column": ["*"]});
        plugin(
            &format!("{}reader", self.system.name()),
            parameter,
            json!({"connection": [{"jdbcUrl": [url], "table": [table]}]}),
        )
    }
}
