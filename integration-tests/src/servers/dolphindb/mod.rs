//! A fresh DolphinDB table for each test: on a stand-in, or on the real server that `DROVER_TEST_DOLPHINDB` names
//! as `user:password@host:port`.

pub mod frame;
pub mod stand_in;

use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};

use self::frame::{Column, Frame, read_bytes, read_text};
use self::stand_in::{PASSWORD, StandIn, State, USER};
use crate::drover::{plugin, repository};
use crate::process::tools_folder;

pub struct DolphinTable {
    host: String,
    pub port: u16,
    user: String,
    password: String,
    pub database: String,
    stand_in: Option<StandIn>,
}

impl DolphinTable {
    /// A table `t` with columns such as `id INT, price DECIMAL64(2)`, for a test that any server can run.
    pub fn with(columns: &str) -> Self {
        let Ok(address) = std::env::var("DROVER_TEST_DOLPHINDB") else { return Self::on_stand_in(columns) };
        let (login, address) = address.rsplit_once('@').unwrap();
        let ((user, password), (host, port)) = (login.split_once(':').unwrap(), address.rsplit_once(':').unwrap());
        let database = format!("dfs://drover_test_{}", rand::random::<u32>());
        let (host, user, password) = (host.to_owned(), user.to_owned(), password.to_owned());
        let table = Self { host, port: port.parse().unwrap(), user, password, database, stand_in: None };
        let columns: Vec<Column> = columns.split(',').map(Column::parse).collect();
        let names: Vec<&str> = columns.iter().map(|column| column.name.as_str()).collect();
        let types: Vec<String> = columns.iter().map(Column::type_name).collect();
        table.run(&format!(
            "db=database({:?},VALUE,0..1,engine=\"TSDB\");db.createTable(table(1:0,{names:?},[{}]),\"t\",sortColumns={:?});1",
            table.database,
            types.join(","),
            names[0]
        ));
        table
    }

    /// For a test that looks into the server, or makes it fail.
    pub fn on_stand_in(columns: &str) -> Self {
        let server = StandIn::start();
        let [host, user, password, database] = ["127.0.0.1", USER, PASSWORD, "dfs://test"].map(str::to_owned);
        let table = Self { host, port: server.port, user, password, database, stand_in: Some(server) };
        let frame = Frame { columns: columns.split(',').map(Column::parse).collect(), ..Frame::default() };
        table.state().tables.insert(table.expression(), frame);
        table
    }

    pub fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.stand_in.as_ref().unwrap().state()
    }

    pub fn expression(&self) -> String {
        format!("loadTable({:?},\"t\")", self.database)
    }

    /// A `dolphindbwriter` of all columns, with `extra` parameters laid over it.
    pub fn writer(&self, extra: Value) -> Value {
        let Self { host, port, user, password, database, .. } = self;
        let parameter = json!({
            "host": host, "port": port, "userId": user, "pwd": password, "dbPath": database, "tableName": "t", "table": [],
        });
        plugin("dolphindbwriter", parameter, extra)
    }

    pub fn cells(&self) -> Vec<Vec<Option<String>>> {
        let mut reply = self.run(&format!("select * from {}", self.expression()));
        assert_eq!(read_bytes::<2>(&mut reply).unwrap()[1], 6);
        Frame::read(&mut reply, true).unwrap().texts()
    }

    /// Sorted, with `|` between columns and nothing for NULL.
    pub fn rows(&self) -> Vec<String> {
        let line =
            |row: Vec<Option<String>>| row.into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>().join("|");
        let mut rows: Vec<String> = self.cells().into_iter().map(line).collect();
        rows.sort();
        rows
    }

    /// `integration-tests/python/dolphindb_client.py`: the makers' own client, pointed at this table.
    pub fn makers_client(&self, action: &str) -> Command {
        let mut command = Command::new(tools_folder().join("dolphindb/bin/python"));
        command.arg(repository().join("integration-tests/python/dolphindb_client.py"));
        command.args([action, &self.host, &self.port.to_string(), &self.user, &self.password, &self.expression()]);
        command
    }

    /// Returns the connection with the script's result next on it.
    fn run(&self, script: &str) -> BufReader<TcpStream> {
        let mut stream = BufReader::new(TcpStream::connect((self.host.as_str(), self.port)).unwrap());
        let mut session = "0".to_owned();
        for command in [format!("connect\nlogin\n{}\n{}\nfalse", self.user, self.password), format!("script\n{script}")]
        {
            let is_login = session == "0";
            stream.get_mut().write_all(format!("API {session} {}\n{command}", command.len()).as_bytes()).unwrap();
            let header = read_text(&mut stream, b'\n').unwrap();
            assert_eq!(read_text(&mut stream, b'\n').unwrap(), "OK");
            let fields: Vec<&str> = header.split(' ').collect();
            session = fields[0].to_owned();
            if is_login && fields[1] == "1" {
                read_bytes::<3>(&mut stream).unwrap();
            }
        }
        stream
    }
}

impl Drop for DolphinTable {
    fn drop(&mut self) {
        if self.stand_in.is_none() && !std::thread::panicking() {
            self.run(&format!("dropDatabase({:?})", self.database));
        }
    }
}
