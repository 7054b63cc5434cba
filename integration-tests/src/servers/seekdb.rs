//! seekdb: a real server of OceanBase's engine, for one machine.
//!
//! It listens on every address, so it gets a network of its own, which leads nowhere. A port on loopback is relayed
//! to its socket file.

use std::net::{Shutdown, TcpListener};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{io, thread};

use serde_json::{Value, json};

use super::mysql::{PASSWORD, USER};
use crate::drover::plugin;
use crate::process::{Daemon, Scratch, output_of, tool, tools_folder};

/// It does not start with loopback alone.
const NETWORK: &str = r#"ip link set lo up; ip link add near type veth peer name far
    ip address add 192.0.2.1/24 dev near; ip link set near up; ip link set far up; exec "$0" "$@""#;

struct Seekdb {
    port: u16,
    _daemon: Daemon,
    _folder: Scratch,
}

static SHARED: LazyLock<Seekdb> = LazyLock::new(|| {
    let folder = Scratch::default();
    let mut command = Command::new(tool("unshare"));
    let network = NETWORK.replace("ip ", &format!("{} ", tool("ip").display()));
    command.args(["--user", "--map-root-user", "--net", "sh", "-ec", &network]).arg(program());
    command.args(["--nodaemon", "--log-level", "ERROR", "--base-dir"]).arg(&*folder).env("TELEMETRY_ENABLED", "false");
    command.args(["--parameter", "datafile_size=64M", "--parameter", "log_disk_size=2G"]);
    let mut daemon = Daemon::start(&mut command, &folder.join("server.log"));
    let system = Database { port: relay(&folder.join("run/sql.sock")), name: "oceanbase".to_owned() };
    let create_user = format!("create user if not exists {USER} identified by '{PASSWORD}'");
    daemon.wait_until(|| system.client(&create_user).output().unwrap().status.success());
    Seekdb { port: system.port, _daemon: daemon, _folder: folder }
});

fn program() -> PathBuf {
    let find = "import importlib.util; print(importlib.util.find_spec('pylibseekdb').submodule_search_locations[0])";
    Path::new(output_of(Command::new(tools_folder().join("seekdb/bin/python")).args(["-c", find])).trim())
        .join("seekdb")
}

fn relay(socket: &Path) -> u16 {
    let (listener, socket) = (TcpListener::bind("127.0.0.1:0").unwrap(), socket.to_owned());
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = UnixStream::connect(&socket) else { continue };
            client.set_nodelay(true).unwrap();
            let (to_client, to_server) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || (pass(&client, &to_server), to_server.shutdown(Shutdown::Both)));
            thread::spawn(move || (pass(&server, &to_client), to_client.shutdown(Shutdown::Both)));
        }
    });
    port
}

fn pass(mut from: impl io::Read, mut to: impl io::Write) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            length => to.write_all(&buffer[..length])?,
        }
    }
}

#[derive(Clone)]
pub struct Database {
    pub port: u16,
    pub name: String,
}

impl Database {
    /// A fresh one on the shared server, after running `setup` in it. [`USER`] has rights only in these.
    #[track_caller]
    pub fn with(setup: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test_{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let system = Self { port: SHARED.port, name: "oceanbase".to_owned() };
        system.sql(&format!("create database {name}; grant all on {name}.* to {USER}; use {name}; {setup}"));
        Self { name, ..system }
    }

    fn client(&self, sql: &str) -> Command {
        let mut client = Command::new(tool("mariadb"));
        client.args(["--no-defaults", "-h127.0.0.1", "-uroot", "-BNr", "--default-character-set=utf8mb4"]);
        let patient = format!("set ob_query_timeout = 180000000; {sql}");
        client.args([&format!("-P{}", self.port), "-e", &patient, &self.name]);
        client
    }

    /// As root. Rows come back a line each, with `|` between columns.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        output_of(&mut self.client(sql)).trim_end_matches('\n').replace('\t', "|")
    }

    pub fn url(&self) -> String {
        format!("oceanbase://{USER}:{PASSWORD}@127.0.0.1:{}/{}", self.port, self.name)
    }

    /// The plugin `name` for all columns of `table`, with `extra` parameters laid over it.
    pub fn plugin(&self, name: &str, table: &str, extra: Value) -> Value {
        let connection =
            json!([{"jdbcUrl": format!("jdbc:oceanbase://127.0.0.1:{}/{}", self.port, self.name), "table": [table]}]);
        plugin(name, json!({"username": USER, "password": PASSWORD, "column": ["*"], "connection": connection}), extra)
    }
}
