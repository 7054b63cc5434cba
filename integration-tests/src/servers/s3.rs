//! A throwaway S3 server (SeaweedFS), and `curl` as a client that shares no code with Drover.

use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use crate::process::{Daemon, Scratch, free_port, output_of, tool};

pub const ACCESS_KEY: &str = "drover";
pub const SECRET_KEY: &str = "s3-s3cret";

pub struct S3 {
    _daemon: Daemon,
    pub endpoint: String,
    _folder: Scratch,
}

impl S3 {
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<S3> = LazyLock::new(S3::start);
        &SHARED
    }

    fn start() -> Self {
        let (folder, port) = (Scratch::default(), free_port());
        let credentials = json!([{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]);
        let identity =
            json!({"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]});
        std::fs::write(folder.join("s3.json"), json!({"identities": [identity]}).to_string()).unwrap();
        let mut command = Command::new(tool("weed"));
        command.current_dir(&*folder).args(["-logtostderr", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]);
        command.args(["-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=256"]);
        command.args(["-volume.max=500", "-volume.minFreeSpace=0"]);
        command.args(["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", &format!("-s3.port={port}")]);
        for name in ["master.port", "volume.port", "filer.port"] {
            command.args([format!("-{name}={}", free_port()), format!("-{name}.grpc={}", free_port())]);
        }
        command.arg(format!("-s3.port.grpc={}", free_port()));
        command.args(["filer", "s3"].map(|name| format!("-{name}.localSocket={}/{name}.sock", folder.display())));
        let (mut daemon, endpoint) =
            (Daemon::start(&mut command, &folder.join("weed.log")), format!("http://127.0.0.1:{port}"));
        let put = |path: &str, body: &str| {
            curl(&format!("{endpoint}{path}")).args(["-X", "PUT", "-d", body]).output().unwrap()
        };
        daemon.wait_until(|| put("/ready", "").status.success());
        daemon.wait_until(|| put("/ready/file", "text").status.success());
        Self { _daemon: daemon, endpoint, _folder: folder }
    }

    pub fn bucket(&'static self) -> Bucket {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let bucket = Bucket { server: self, name: format!("bucket-{}", COUNT.fetch_add(1, Ordering::Relaxed)) };
        output_of(bucket.curl("").args(["-X", "PUT"]));
        bucket
    }
}

fn curl(url: &str) -> Command {
    let mut curl = Command::new(tool("curl"));
    curl.args(["-sS", "--fail-with-body", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3"]);
    curl.args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-u", &format!("{ACCESS_KEY}:{SECRET_KEY}"), url]);
    curl
}

#[derive(Clone)]
pub struct Bucket {
    server: &'static S3,
    pub name: String,
}

impl Bucket {
    /// The keys of a plugin that reads or writes `folder` in this bucket.
    pub fn keys(&self, folder: &str) -> Value {
        let (path, endpoint) = (format!("s3://{}/{folder}", self.name), &self.server.endpoint);
        json!({"path": path, "endpoint": endpoint, "accessKey": ACCESS_KEY, "secretKey": SECRET_KEY})
    }

    pub fn curl(&self, rest: &str) -> Command {
        curl(&format!("{}/{}{rest}", self.server.endpoint, self.name))
    }

    pub fn objects(&self) -> Vec<String> {
        self.listed("?list-type=2")
    }

    /// The keys of the uploads that were neither completed nor aborted.
    pub fn open_uploads(&self) -> Vec<String> {
        self.listed("?uploads=")
    }

    fn listed(&self, query: &str) -> Vec<String> {
        let listing = output_of(&mut self.curl(query));
        listing.split("<Key>").skip(1).map(|rest| rest.split_once("</Key>").unwrap().0.to_owned()).collect()
    }
}
