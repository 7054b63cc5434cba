//! A receiver of traces, made of the OpenTelemetry project's Python packages.

use std::net::TcpStream;
use std::process::Command;

use serde_json::Value;

use crate::drover::repository;
use crate::process::{Daemon, Scratch, free_port, tools_folder};

pub struct Receiver {
    pub grpc_url: String,
    pub http_url: String,
    daemon: Daemon,
    _folder: Scratch,
}

impl Receiver {
    pub fn start() -> Self {
        let (folder, ports) = (Scratch::default(), [free_port(), free_port()]);
        let mut python = Command::new(tools_folder().join("otlp/bin/python"));
        python.arg(repository().join("integration-tests/python/otlp_receiver.py"));
        let mut daemon = Daemon::start(python.args(ports.map(|port| port.to_string())), &folder.join("spans"));
        daemon.wait_until(|| TcpStream::connect(("127.0.0.1", ports[1])).is_ok());
        let [grpc_url, http_url] = ports.map(|port| format!("http://127.0.0.1:{port}"));
        Self { grpc_url, http_url, daemon, _folder: folder }
    }

    /// Each has `name`, `trace`, `id`, `parent`, `error`, `attributes` and `resource`.
    pub fn spans(&self) -> Vec<Value> {
        self.daemon.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}
