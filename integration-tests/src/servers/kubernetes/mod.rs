//! A real Kubernetes API server. It has no controllers and no nodes, so it stores workloads and runs none.

mod pods;
mod service;

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

pub use self::pods::{Node, Pod};
use super::certificates::Certificates;
use super::etcd::Etcd;
use crate::Finished;
use crate::drover::repository;
use crate::process::{Daemon, Scratch, free_port, output_of, tool};

const TOKEN: &str = "token-of-the-tests";

struct ApiServer {
    _daemon: Daemon,
    _etcd: Etcd,
    _keys: Certificates,
    folder: Scratch,
}

static SERVER: LazyLock<ApiServer> = LazyLock::new(|| {
    let (folder, etcd, keys, port) = (Scratch::default(), Etcd::start(), Certificates::default(), free_port());
    let cluster = json!({"server": format!("https://127.0.0.1:{port}"), "tls-server-name": "localhost",
        "certificate-authority": keys.path("ca.crt")});
    let config = json!({"apiVersion": "v1", "kind": "Config", "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": TOKEN}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]});
    std::fs::write(folder.join("kubeconfig"), config.to_string()).unwrap();
    std::fs::write(folder.join("tokens.csv"), format!("{TOKEN},admin,admin,system:masters\n")).unwrap();
    let (certificate, key) = (keys.path("server.crt"), keys.path("server.key"));
    let flags = format!(
        "--bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {port} --endpoint-reconciler-type none \
         --etcd-servers {} --tls-cert-file {certificate} --tls-private-key-file {key} --token-auth-file tokens.csv \
         --service-account-issuer test --service-account-key-file {certificate} --service-account-signing-key-file {key} \
         --service-cluster-ip-range 10.0.0.0/24 --disable-admission-plugins ServiceAccount \
         --enable-priority-and-fairness=false --watch-cache=false",
        etcd.url
    );
    let mut command = Command::new(tool("kube-apiserver"));
    command.current_dir(&*folder).args(flags.split_whitespace());
    let mut daemon = Daemon::start(&mut command, &folder.join("log"));
    daemon.wait_until(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    let mut is_ready = client("kubectl", &folder);
    is_ready.args(["get", "--raw", "/readyz"]);
    daemon.wait_until(|| is_ready.output().unwrap().status.success());
    ApiServer { _daemon: daemon, _etcd: etcd, _keys: keys, folder }
});

/// A command that knows only the server in `folder`, whatever clusters its user has.
fn client(program: &str, folder: &Scratch) -> Command {
    let mut command = Command::new(tool(program));
    command.env_clear().env("HOME", &**folder).env("KUBECONFIG", folder.join("kubeconfig"));
    command
}

pub fn chart() -> PathBuf {
    repository().join("deploy/helm")
}

/// A namespace that admits only pods of the restricted security level.
pub struct Namespace {
    pub name: &'static str,
    folder: Scratch,
}

impl Namespace {
    pub fn create(name: &'static str) -> Self {
        let namespace = Self { name, folder: Scratch::default() };
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        let object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}});
        namespace.apply(&object, &[]).succeeded();
        namespace
    }

    pub fn command(&self, program: &str) -> Command {
        client(program, &SERVER.folder)
    }

    fn with_file(&self, program: &str, arguments: &[&str], file: &Value) -> Finished {
        let path = self.folder.join("input.json");
        std::fs::write(&path, file.to_string()).unwrap();
        self.command(program).args(arguments).args(["--namespace", self.name, "-f"]).arg(path).output().unwrap().into()
    }

    pub fn apply(&self, object: &Value, flags: &[&str]) -> Finished {
        self.with_file("kubectl", &[&["create", "--validate=false"], flags].concat(), object)
    }

    /// Installs or upgrades the release `drover`.
    pub fn install(&self, values: &Value) -> Finished {
        self.with_file("helm", &["upgrade", "--install", "drover", chart().to_str().unwrap()], values)
    }

    #[track_caller]
    pub fn run(&self, program: &str, arguments: &[&str]) -> String {
        output_of(self.command(program).args(arguments).args(["--namespace", self.name]))
    }

    /// All objects of some kinds, such as `deployments,cronjobs`.
    pub fn list(&self, kinds: &str) -> Vec<Value> {
        let listing: Value = serde_json::from_str(&self.run("kubectl", &["get", kinds, "-o", "json"])).unwrap();
        items(&listing["items"]).to_vec()
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
