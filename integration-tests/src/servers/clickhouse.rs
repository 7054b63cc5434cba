//! ClickHouse's real engine behind an HTTP front, or the real server that `DROVER_TEST_CLICKHOUSE` names as
//! `user:password@host:port`. Each test has a database of its own.

use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::certificates::Certificates;
use crate::drover::{plugin, repository};
use crate::process::{Daemon, Scratch, free_port, tools_folder};

pub const PASSWORD: &str = "s3cret";

pub struct ClickHouse {
    pub address: String,
    user: String,
    password: String,
    _front: Option<(Daemon, Scratch)>,
}

fn python(script: &str) -> Command {
    let mut command = Command::new(tools_folder().join("chdb/bin/python"));
    command.arg(repository().join("integration-tests/python").join(script));
    command
}

impl ClickHouse {
    pub fn shared() -> &'static Self {
        static REAL: LazyLock<Option<ClickHouse>> = LazyLock::new(|| {
            let given = std::env::var("DROVER_TEST_CLICKHOUSE").ok()?;
            let (login, address) = given.rsplit_once('@').unwrap();
            let (user, password) = login.split_once(':').unwrap();
            Some(ClickHouse { address: address.into(), user: user.into(), password: password.into(), _front: None })
        });
        REAL.as_ref().unwrap_or_else(|| Self::front())
    }

    /// For a test that needs one of the front's accounts.
    pub fn front() -> &'static Self {
        static FRONT: LazyLock<ClickHouse> = LazyLock::new(|| ClickHouse::start(None));
        &FRONT
    }

    pub fn start(tls: Option<&Certificates>) -> Self {
        let (folder, port) = (Scratch::default(), free_port());
        let mut command = python("clickhouse_front.py");
        command.arg(folder.join("data")).arg(port.to_string()).env("TZ", "UTC");
        command.args(tls.into_iter().flat_map(|files| ["server.crt", "server.key"].map(|file| files.path(file))));
        let log = folder.join("front.log");
        let mut daemon = Daemon::start(&mut command, &log);
        daemon.wait_until(|| std::fs::read_to_string(&log).unwrap().contains("listening"));
        let (user, password) = ("drover".to_owned(), PASSWORD.to_owned());
        Self { address: format!("127.0.0.1:{port}"), user, password, _front: Some((daemon, folder)) }
    }

    /// A new database, in which these statements have run. They are separated by `;` and a line break.
    #[track_caller]
    pub fn with(&self, setup: &str) -> Database {
        let (address, user, password) = (self.address.clone(), self.user.clone(), self.password.clone());
        let name = format!("test_{:012x}", rand::random::<u64>() >> 16);
        let server = Database { address, user, password, name: "default".to_owned() };
        server.sql(&format!("CREATE DATABASE {name} ENGINE = Atomic"));
        let database = Database { name, ..server };
        database.sql(setup);
        database
    }
}

#[derive(Clone)]
pub struct Database {
    pub address: String,
    pub name: String,
    user: String,
    password: String,
}

impl Database {
    /// On the shared server.
    #[track_caller]
    pub fn with(setup: &str) -> Self {
        ClickHouse::shared().with(setup)
    }

    pub fn as_user(&self, user: &str) -> Self {
        Self { user: user.to_owned(), ..self.clone() }
    }

    /// Runs statements. The rows of the last come back as the server prints them, with `|` between columns.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        let mut printed = String::new();
        for statement in sql.split(";\n").filter(|statement| !statement.trim().is_empty()) {
            printed = self.run(statement, "TabSeparatedRaw");
        }
        printed.trim_end_matches('\n').replace('\t', "|")
    }

    /// Each row's values as the server's text.
    pub fn rows(&self, sql: &str) -> Vec<Vec<Option<String>>> {
        let value = |text: String| Some(text).filter(|text| text != "ᴺᵁᴸᴸ");
        let row = |line: &str| {
            let texts: Vec<Option<String>> = serde_json::from_str(line).unwrap();
            texts.into_iter().map(|text| text.and_then(value)).collect()
        };
        self.run(sql, "JSONCompactStringsEachRow").lines().map(row).collect()
    }

    #[track_caller]
    fn run(&self, sql: &str, format: &str) -> String {
        let options = format!("database={}&default_format={format}&wait_end_of_query=1&async_insert=0", self.name);
        let send = || {
            let client = reqwest::blocking::Client::builder().no_proxy().timeout(None).build().unwrap();
            let request = client.post(format!("http://{}/?{options}", self.address));
            let response = request.basic_auth(&self.user, Some(&self.password)).body(sql.to_owned()).send().unwrap();
            (response.status().is_success(), response.text().unwrap())
        };
        // The blocking client must not run on a test's own runtime.
        let (succeeded, text) = std::thread::scope(|scope| scope.spawn(send).join().unwrap());
        assert!(succeeded, "{sql}\n{text}");
        text
    }

    /// The row count and a sum of row hashes: equal for tables with the same rows in any order.
    #[track_caller]
    pub fn checksum(&self, from: &str) -> String {
        self.sql(&format!("SELECT count(), sum(sipHash64(formatRow('TabSeparated', *))) FROM {from}"))
    }

    pub fn tables(&self) -> String {
        self.sql("SHOW TABLES").replace('\n', " ")
    }

    /// With the login, as `drover copy` takes it.
    pub fn url(&self) -> String {
        format!("clickhouse://{}:{}@{}/{}", self.user, self.password, self.address, self.name)
    }

    pub fn jdbc_url(&self) -> String {
        format!("jdbc:clickhouse://{}/{}", self.address, self.name)
    }

    /// A `clickhousereader` of all columns of `table`, with `extra` parameters laid over it.
    pub fn reader(&self, table: &str, extra: Value) -> Value {
        plugin("clickhousereader", self.login(json!([{"jdbcUrl": [self.jdbc_url()], "table": [table]}])), extra)
    }

    pub fn query(&self, sql: &str) -> Value {
        let connection = json!([{"jdbcUrl": [self.jdbc_url()], "querySql": [sql]}]);
        plugin("clickhousereader", self.login(connection), json!({"column": []}))
    }

    pub fn writer(&self, table: &str, extra: Value) -> Value {
        plugin("clickhousewriter", self.login(json!([{"jdbcUrl": self.jdbc_url(), "table": [table]}])), extra)
    }

    fn login(&self, connection: Value) -> Value {
        json!({"username": self.user, "password": self.password, "column": ["*"], "connection": connection})
    }

    /// `clickhouse_client.py`, which awaits its task.
    pub fn makers_client(&self) -> Command {
        let mut command = python("clickhouse_client.py");
        command.arg(self.url());
        command
    }
}
