//! Throwaway MongoDB servers, and pymongo as their client.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{LazyLock, Mutex, PoisonError};

use serde_json::{Value, json};

use crate::drover::{plugin, repository};
use crate::process::{Daemon, Scratch, Signal, free_port, tools_folder};

pub struct Mongo {
    pub port: u16,
    daemon: Daemon,
    flags: Vec<String>,
    folder: Scratch,
}

#[derive(Clone)]
pub struct Database {
    pub port: u16,
    pub name: String,
    /// `user:password@`, or nothing.
    pub login: String,
    /// With its `?`, or nothing.
    pub options: String,
}

impl Mongo {
    /// A standalone server without logins.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Mongo> = LazyLock::new(|| Mongo::start(&["--wiredTigerCacheSizeGB=0.25"]));
        &SHARED
    }

    pub fn start(flags: &[&str]) -> Self {
        let (folder, port) = (Scratch::default(), free_port());
        let flags: Vec<String> = flags.iter().map(|flag| (*flag).to_owned()).collect();
        Self { daemon: launch(&folder, port, &flags), port, flags, folder }
    }

    /// Of one member.
    pub fn replica_set() -> Self {
        let server = Self::start(&["--wiredTigerCacheSizeGB=0.25", "--replSet=one"]);
        let members = json!([{"_id": 0, "host": format!("127.0.0.1:{}", server.port)}]);
        let direct = Database { options: "?directConnection=true".to_owned(), ..server.database() };
        direct.python(&format!("client.admin.command('replSetInitiate', {{'_id': 'one', 'members': {members}}})"));
        crate::wait_for("a primary", || {
            direct.python("client.admin.command('hello')['isWritablePrimary']").as_bool().filter(|is| *is)
        });
        server
    }

    /// Kills it, and starts it again on the same data.
    pub fn crash(&mut self) {
        self.daemon.signal(Signal::KILL);
        self.daemon.wait_for_exit();
        self.daemon = launch(&self.folder, self.port, &self.flags);
    }

    pub fn database(&self) -> Database {
        let name = format!("db{:x}", rand::random::<u64>());
        Database { port: self.port, name, login: String::new(), options: String::new() }
    }
}

fn launch(folder: &Scratch, port: u16, flags: &[String]) -> Daemon {
    let mut command = Command::new(tools_folder().join("mongodb/bin/mongod"));
    command.arg("--dbpath").arg(&**folder).args(["--bind_ip=127.0.0.1", "--nounixsocket", &format!("--port={port}")]);
    command.args(["--setParameter=diagnosticDataCollectionEnabled=false", "--quiet"]).args(flags);
    let mut daemon = Daemon::start(&mut command, &folder.join("mongod.log"));
    daemon.wait_until(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
    daemon
}

pub fn pymongo(script: &str) -> Command {
    let mut command = Command::new(tools_folder().join("pymongo/bin/python"));
    command.arg("-B").arg(repository().join("integration-tests/python").join(script));
    command
}

/// One for all tests, since it is slow to start. It ends with its input.
static CLIENT: LazyLock<Mutex<(Child, BufReader<ChildStdout>)>> = LazyLock::new(|| {
    let mut child = pymongo("mongodb_client.py").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let answers = BufReader::new(child.stdout.take().unwrap());
    Mutex::new((child, answers))
});

impl Database {
    /// A new one on the shared server.
    #[track_caller]
    pub fn with(setup: &str) -> Self {
        let database = Mongo::shared().database();
        database.python(setup);
        database
    }

    pub fn url(&self) -> String {
        let host = if self.options.contains("tls") { "localhost" } else { "127.0.0.1" };
        format!("mongodb://{}{host}:{}/{}{}", self.login, self.port, self.name, self.options)
    }

    /// The value of the code's last expression. See `mongodb_client.py`.
    #[track_caller]
    pub fn python(&self, code: &str) -> Value {
        let (mut line, code) = (String::new(), code.lines().map(str::trim_start).collect::<Vec<_>>().join("\n"));
        {
            let (child, answers) = &mut *CLIENT.lock().unwrap_or_else(PoisonError::into_inner);
            writeln!(child.stdin.as_mut().unwrap(), "{}", json!([self.url(), code])).unwrap();
            answers.read_line(&mut line).unwrap();
        }
        let mut answer: Value = serde_json::from_str(&line).unwrap();
        assert!(answer.get("failure").is_none(), "{}", answer["failure"].as_str().unwrap_or_default());
        answer["value"].take()
    }

    /// With DataX's keys.
    pub fn reader(&self, collection: &str, extra: Value) -> Value {
        plugin("mongodbreader", self.keys(collection), extra)
    }

    pub fn writer(&self, collection: &str, extra: Value) -> Value {
        plugin("mongodbwriter", self.keys(collection), extra)
    }

    fn keys(&self, collection: &str) -> Value {
        let address = if self.options.is_empty() { format!("127.0.0.1:{}", self.port) } else { self.url() };
        json!({"address": [address], "dbName": self.name, "collectionName": collection})
    }
}
