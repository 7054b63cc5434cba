//! A stand-in for SQL Server, or the real server that `DROVER_TEST_SQLSERVER` names as `user:password@host:port`.
//! That account must be able to create databases and logins.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::certificates::Certificates;
use super::postgres::{self, Postgres, Release};
use crate::drover::{plugin, repository};
use crate::process::{Daemon, Scratch, free_port, tools_folder};

pub const VARIABLE: &str = "DROVER_TEST_SQLSERVER";

struct Server {
    master: Login,
    stand_in: Option<(Daemon, Scratch)>,
}

static CERTIFICATES: LazyLock<Certificates> = LazyLock::new(Certificates::default);
static SERVER: LazyLock<Server> = LazyLock::new(|| match std::env::var(VARIABLE) {
    Ok(address) => Server { master: Login::at(&address), stand_in: None },
    Err(_) => start_stand_in(),
});

fn python(environment: &str, module: &str) -> Command {
    let mut command = Command::new(tools_folder().join(environment).join("bin/python"));
    command.args(["-B", "-m", module]).current_dir(repository().join("integration-tests/python"));
    command
}

fn start_stand_in() -> Server {
    let (folder, port) = (Scratch::default(), free_port());
    let log = folder.join("stand-in.log");
    let mut command = python("tds", "sqlserver_stand_in");
    command.args([port.to_string(), Postgres::shared_of(Release::V18).database().url()]);
    command.args(["server.crt", "server.key"].map(|file| CERTIFICATES.path(file))).arg(&*folder);
    let mut daemon = Daemon::start(&mut command, &log);
    daemon.wait_until(|| std::fs::read_to_string(&log).unwrap().contains("listening"));
    let master = Login::at(&format!("{}:{}@127.0.0.1:{port}", postgres::USER, postgres::PASSWORD));
    Server { master, stand_in: Some((daemon, folder)) }
}

pub fn is_real() -> bool {
    SERVER.stand_in.is_none()
}

/// The authority of the stand-in's certificate, which is for `localhost`.
pub fn authority() -> String {
    CERTIFICATES.path("ca.crt")
}

#[derive(Clone, Debug)]
pub struct Login {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: String,
}

impl Login {
    fn at(address: &str) -> Self {
        let (login, address) = address.rsplit_once('@').unwrap();
        let ((user, password), (host, port)) = (login.split_once(':').unwrap(), address.rsplit_once(':').unwrap());
        Self { host: host.into(), port: port.parse().unwrap(), user: user.into(), password: password.into() }
    }
}

/// A connection of Microsoft's Python client. Statements commit by themselves, outside `BEGIN TRANSACTION`.
pub struct Session {
    client: Child,
    answers: BufReader<ChildStdout>,
}

impl Session {
    fn open(login: &Login, database: &str) -> Self {
        let mut command = python("mssql", "sqlserver_client");
        command.args([&login.host, &login.port.to_string(), database, &login.user, &login.password]);
        let mut client = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { answers: BufReader::new(client.stdout.take().unwrap()), client }
    }

    /// Runs a batch. Rows come back a line each, with `|` between columns, `NULL` for a null and bytes as `0x` and hex.
    pub fn try_sql(&mut self, sql: &str) -> Result<String, String> {
        writeln!(self.client.stdin.as_mut().unwrap(), "{}", json!(sql)).unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        serde_json::from_str(&answer).expect("the SQL Server client has exited")
    }

    #[track_caller]
    pub fn sql(&mut self, sql: &str) -> String {
        self.try_sql(sql).unwrap_or_else(|error| panic!("{sql}\n{error}"))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.client.kill();
        let _ = self.client.wait();
    }
}

/// A database, and the account by which it is reached.
#[derive(Clone)]
pub struct Database {
    pub name: String,
    pub login: Login,
    /// Of the account that made the database.
    owner: Arc<Mutex<Session>>,
}

impl Database {
    /// A fresh database, after running the batch `setup` in it.
    #[track_caller]
    pub fn with(setup: &str) -> Self {
        static MASTER: LazyLock<Mutex<Session>> = LazyLock::new(|| Mutex::new(Session::open(&SERVER.master, "master")));
        static COUNT: AtomicU32 = AtomicU32::new(0);
        // A real server still has the databases of earlier runs.
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
        let name = format!("drover_{now}_{}", COUNT.fetch_add(1, Ordering::Relaxed));
        MASTER.lock().unwrap_or_else(PoisonError::into_inner).sql(&format!("CREATE DATABASE {name}"));
        let owner = Arc::new(Mutex::new(Session::open(&SERVER.master, &name)));
        let database = Self { name, login: SERVER.master.clone(), owner };
        if !setup.is_empty() {
            database.sql(setup);
        }
        database
    }

    /// The same database through a new account, `DATABASE_suffix`, with `grants` such as `SELECT ON dbo.orders`.
    #[track_caller]
    pub fn account(&self, suffix: &str, grants: &[&str]) -> Self {
        let user = format!("{}_{suffix}", self.name);
        self.sql(&format!("CREATE LOGIN {user} WITH PASSWORD = '{}'", self.login.password));
        self.sql(&format!("CREATE USER {user} FOR LOGIN {user}"));
        for grant in grants {
            self.sql(&format!("GRANT {grant} TO {user}"));
        }
        Self { login: Login { user, ..self.login.clone() }, ..self.clone() }
    }

    /// A further connection, of this account.
    pub fn session(&self) -> Session {
        Session::open(&self.login, &self.name)
    }

    /// As the database's owner. See [`Session::try_sql`].
    pub fn try_sql(&self, sql: &str) -> Result<String, String> {
        self.owner.lock().unwrap_or_else(PoisonError::into_inner).try_sql(sql)
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.try_sql(sql).unwrap_or_else(|error| panic!("{sql}\n{error}"))
    }

    /// Every batch that the stand-in was sent in this database. A real server does not tell.
    pub fn statements(&self) -> Option<Vec<String>> {
        let log = std::fs::read_to_string(SERVER.stand_in.as_ref()?.1.join(&self.name)).unwrap_or_default();
        Some(log.lines().map(str::to_owned).collect())
    }

    pub fn url(&self) -> String {
        let Login { host, port, user, password } = &self.login;
        format!("sqlserver://{user}:{password}@{host}:{port}/{}?trustServerCertificate=true", self.name)
    }

    pub fn jdbc_url(&self) -> String {
        let Login { host, port, .. } = &self.login;
        format!("jdbc:sqlserver://{host}:{port};databaseName={};trustServerCertificate=true", self.name)
    }

    /// A `sqlserverreader` of all columns of `table`, with `extra` parameters laid over it.
    pub fn reader(&self, table: &str, extra: Value) -> Value {
        let connection = json!([{"jdbcUrl": [self.jdbc_url()], "table": [table]}]);
        plugin("sqlserverreader", self.parameters(connection), extra)
    }

    pub fn writer(&self, table: &str, extra: Value) -> Value {
        let connection = json!([{"jdbcUrl": self.jdbc_url(), "table": [table]}]);
        plugin("sqlserverwriter", self.parameters(connection), extra)
    }

    fn parameters(&self, connection: Value) -> Value {
        json!({"username": self.login.user, "password": self.login.password, "column": ["*"], "connection": connection})
    }
}
