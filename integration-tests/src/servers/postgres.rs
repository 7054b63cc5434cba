//! A throwaway PostgreSQL server, and a fresh database for each test.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use crate::drover::plugin;
use crate::process::{Daemon, Scratch, Signal, free_port, output_of, tool, tools_folder, unprivileged};

/// The superuser.
pub const USER: &str = "drover";
/// Of every account.
pub const PASSWORD: &str = "pg-s3cret";
/// The physical slot that a standby streams from.
pub const STANDBY_SLOT: &str = "standby";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Release {
    V11,
    /// Debian's, which a test gets unless it asks for another.
    V15,
    V18,
    /// Stands in for GaussDB, which forked from 9.2. It has no shared server.
    V95,
}

impl Release {
    pub const ALL: [Self; 3] = [Self::V11, Self::V15, Self::V18];

    /// One of the release's programs, such as `pg_dump`.
    pub fn tool(self, name: &str) -> PathBuf {
        let program = match self {
            Self::V11 => tools_folder().join("postgres11/bin").join(name),
            Self::V15 => tool(name),
            Self::V95 => tools_folder().join("postgres95/bin").join(name),
            Self::V18 => tools_folder().join("postgres18/bin").join(name),
        };
        assert!(program.is_file(), "{} is not installed: run scripts/install-tools", program.display());
        program
    }

    /// A server program, which refuses to run as root.
    fn server_command(self, name: &str, folder: &Path) -> Command {
        if self == Self::V15 || !rustix::process::geteuid().is_root() {
            return unprivileged(&self.tool(name), folder);
        }
        // No other user can reach the tools in root's home, so root goes by another id in a namespace of its own.
        let mut command = Command::new(tool("unshare"));
        command.args(["--map-user=65534", "--map-group=65534"]).arg(self.tool(name)).current_dir(folder);
        command
    }
}

pub struct Postgres {
    pub daemon: Daemon,
    pub port: u16,
    pub folder: Scratch,
    pub release: Release,
    settings: Vec<String>,
}

impl Postgres {
    /// The server for tests that do nothing to the server itself.
    pub fn shared() -> &'static Self {
        Self::shared_of(Release::V15)
    }

    pub fn shared_of(release: Release) -> &'static Self {
        static SHARED: [OnceLock<Postgres>; Release::ALL.len()] = [const { OnceLock::new() }; _];
        SHARED[release as usize].get_or_init(|| Self::start_release(release, &["fsync=off", "max_connections=300"]))
    }

    /// A server that asks for SCRAM, with `settings` as `name=value`.
    pub fn start(settings: &[&str]) -> Self {
        Self::start_release(Release::V15, settings)
    }

    pub fn start_release(release: Release, settings: &[&str]) -> Self {
        let folder = Scratch::default();
        std::fs::write(folder.join("password"), PASSWORD).unwrap();
        let mut initdb = release.server_command("initdb", &folder);
        initdb.args(["-D", "data", "-U", USER, "--pwfile=password"]);
        initdb.arg(if release == Release::V95 { "--auth=md5" } else { "--auth=scram-sha-256" });
        output_of(initdb.args(["--encoding=UTF8", "--locale=C.UTF-8", "-N"]));
        Self::start_on(release, folder, settings)
    }

    /// Starts a server on the `data` folder that `folder` already has.
    pub fn start_in(folder: Scratch, settings: &[&str]) -> Self {
        Self::start_on(Release::V15, folder, settings)
    }

    /// A standby of this server, which logs in to `database`.
    pub fn start_standby(&self, database: &Database, settings: &[&str]) -> Self {
        let folder = Scratch::default();
        let mut backup = self.release.server_command("pg_basebackup", &folder);
        backup.args(["-D", "data", "--write-recovery-conf", "--no-sync", "--checkpoint=fast", "--create-slot"]);
        output_of(backup.args(["--slot", STANDBY_SLOT, "-d", &database.url()]));
        Self::start_on(self.release, folder, settings)
    }

    fn start_on(release: Release, folder: Scratch, settings: &[&str]) -> Self {
        let port = free_port();
        let settings: Vec<String> = settings.iter().map(|setting| format!("--{setting}")).collect();
        Self { daemon: launch(release, &folder, port, &settings), port, folder, release, settings }
    }

    /// Stops the server without a checkpoint, and starts it again.
    pub fn crash(&mut self) {
        self.daemon.signal(Signal::QUIT);
        self.daemon.wait_for_exit();
        self.daemon = launch(self.release, &self.folder, self.port, &self.settings);
    }

    pub fn database(&self) -> Database {
        self.database_with("")
    }

    /// `options` follow `create database NAME`.
    pub fn database_with(&self, options: &str) -> Database {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test_{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let first = Database { port: self.port, name: "postgres".to_owned(), user: USER.to_owned() };
        first.sql(&format!("create database {name} {options}"));
        Database { name, ..first }
    }

    /// A fresh database, as seen by its owner, who is no superuser: what a managed service gives.
    pub fn owned_database(&self) -> Database {
        let database = self.database();
        let owner = database.account("owner");
        database.sql(&format!("alter database {} owner to {}", database.name, owner.user));
        owner
    }
}

fn launch(release: Release, folder: &Scratch, port: u16, settings: &[String]) -> Daemon {
    let mut command = release.server_command("postgres", folder);
    command.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &port.to_string()]).args(settings);
    let mut daemon = Daemon::start_ending_with("QUIT", &mut command, &folder.join("postgres.log"));
    let mut is_ready = Command::new(tool("pg_isready"));
    is_ready.args(["-q", "-h", "127.0.0.1", "-p", &port.to_string(), "-U", USER, "-d", "postgres"]);
    daemon.wait_until(|| is_ready.status().unwrap().success());
    daemon
}

/// A database, and the account by which it is reached.
#[derive(Clone, Debug)]
pub struct Database {
    pub port: u16,
    pub name: String,
    pub user: String,
}

impl Database {
    /// A fresh database on the shared server, after running `setup` in it.
    pub fn with(setup: &str) -> Self {
        let database = Postgres::shared().database();
        database.sql(setup);
        database
    }

    pub fn as_superuser(&self) -> Self {
        Self { user: USER.to_owned(), ..self.clone() }
    }

    /// The same database through a new account, `DATABASE_suffix`, that has only the rights that everyone has.
    pub fn account(&self, suffix: &str) -> Self {
        let user = format!("{}_{suffix}", self.name);
        self.as_superuser().sql(&format!("create role {user} login password '{PASSWORD}'"));
        Self { user, ..self.clone() }
    }

    /// The same database through a new account that may only SELECT, from the tables and sequences that exist now.
    pub fn select_only(&self) -> Self {
        let reader = self.account("reader");
        let (name, user, superuser) = (&self.name, &reader.user, self.as_superuser());
        let schemas = superuser.sql(
            "select string_agg(quote_ident(nspname), ', ') from pg_namespace \
             where nspname !~ '^pg_' and nspname <> 'information_schema'",
        );
        superuser.sql(&format!(
            "revoke temporary on database {name} from public; grant usage on schema {schemas} to {user}; \
             grant select on all tables in schema {schemas} to {user}; \
             grant select on all sequences in schema {schemas} to {user}"
        ));
        reader
    }

    pub fn url(&self) -> String {
        format!("postgresql://{}:{PASSWORD}@127.0.0.1:{}/{}", self.user, self.port, self.name)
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
        plugin("postgresqlreader", self.login(connection), extra)
    }

    pub fn writer(&self, table: &str, extra: Value) -> Value {
        let connection = json!([{"jdbcUrl": self.jdbc_url(), "table": [table]}]);
        plugin("postgresqlwriter", self.login(connection), extra)
    }

    fn login(&self, connection: Value) -> Value {
        json!({"username": self.user, "password": PASSWORD, "column": ["*"], "connection": connection})
    }
}
