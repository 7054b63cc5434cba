//! The web console, in a browser and as an API, against a real cluster.

mod api;
mod job_page;
mod nightly;
mod watching;
mod wizard;

use drover_integration_tests::browser::http_client;
use drover_integration_tests::process::Scratch;
use drover_integration_tests::{Cluster, Daemon, wait_for};
use reqwest::blocking::RequestBuilder;
use serde_json::Value;

const TOKEN: &str = "the-token-of-clients";
const READ_ONLY_TOKEN: &str = "the-token-of-watchers";
const WORKER_TOKEN: &str = "the-token-of-workers";

struct Console {
    /// That of the last coordinator, which is a follower if there are several.
    url: String,
    _worker: Daemon,
    cluster: Cluster,
    folder: Scratch,
}

impl Console {
    /// With one worker, called `mule`.
    fn start(coordinators: usize, has_tokens: bool, datasources: &Value) -> Self {
        let folder = Scratch::default();
        let file = folder.join("datasources.json");
        std::fs::write(&file, datasources.to_string()).unwrap();
        let mut flags = vec!["--http", "127.0.0.1:0", "--datasources", file.to_str().unwrap()];
        if has_tokens {
            flags.extend(["--token", TOKEN, "--worker-token", WORKER_TOKEN, "--read-only-token", READ_ONLY_TOKEN]);
        }
        let cluster = Cluster::start_with(coordinators, &flags);
        let mut command = cluster.command(&["worker", "--name", "mule", "--slots", "4"]);
        command.arg("--allow-path").arg(&*folder);
        command.envs(has_tokens.then_some(("DROVER_WORKER_TOKEN", WORKER_TOKEN)));
        let worker = Daemon::start(&mut command, &folder.join("worker.log"));
        worker.wait_for_log("joined");
        let url = wait_for("the console's address", || {
            let log = cluster.coordinators.last()?.log();
            let port: String =
                log.split_once("HTTP at http://127.0.0.1:")?.1.chars().take_while(char::is_ascii_digit).collect();
            Some(format!("http://127.0.0.1:{port}"))
        });
        Self { url, _worker: worker, cluster, folder }
    }

    fn request(&self, call: &str, body: &Value) -> RequestBuilder {
        let request = http_client().post(format!("{}/api/{call}", self.url));
        request.header("content-type", "application/json").body(body.to_string())
    }

    /// The reply, or else the error's message.
    fn call(&self, call: &str, body: Value) -> Result<Value, String> {
        let response = self.request(call, &body).bearer_auth(TOKEN).send().unwrap();
        let is_success = response.status().is_success();
        let reply: Value = serde_json::from_str(&response.text().unwrap()).unwrap();
        if is_success { Ok(reply) } else { Err(reply["error"].as_str().unwrap().to_owned()) }
    }
}
