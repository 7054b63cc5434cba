//! Runs a workload's container as a local process, with the arguments and variables that the API server holds.
//!
//! Only two things are changed: each address becomes a loopback port, and each mount a folder. Under `scripts/image`,
//! Drover's own containers run in the image's root folder, as its user.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::{Captures, Regex};
use serde_json::Value;

use super::service::{self, Endpoints};
use super::{Namespace, items};
use crate::drover::binary;
use crate::process::{Daemon, Scratch, Signal, free_port, output_of, tool};

pub struct Node {
    /// What all claims that a pod names are bound to.
    pub shared: Scratch,
    namespace: &'static str,
    objects: Vec<Value>,
    /// By `host:port` in the cluster.
    ports: HashMap<String, u16>,
    services: HashMap<String, Endpoints>,
    folder: Scratch,
}

pub struct Pod {
    pub daemon: Daemon,
    pub name: String,
    host: String,
    template: Value,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

impl Node {
    /// Takes the namespace's objects as they are now.
    pub fn new(namespace: &Namespace) -> Self {
        let objects = namespace.list("deployments,statefulsets,jobs,secrets,services");
        let (shared, folder, ports, services) = Default::default();
        Self { shared, namespace: namespace.name, objects, ports, services, folder }
    }

    fn find(&self, kind: &str, name: &str) -> &Value {
        let found = self.objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
        found.unwrap_or_else(|| panic!("there is no {kind} {name}"))
    }

    /// The loopback port that stands for a port of a pod or a Service.
    pub fn port(&mut self, host: &str, port: impl std::fmt::Display) -> u16 {
        *self.ports.entry(format!("{host}:{port}")).or_insert_with(free_port)
    }

    /// A pod of the same name gets the same ports and volumes.
    pub fn start(&mut self, kind: &str, workload: &str, name: &str) -> Pod {
        let workload = self.find(kind, workload)["spec"].clone();
        let host = format!("{name}.{}.{}.svc", workload["serviceName"].as_str().unwrap_or("pods"), self.namespace);
        let template = workload["template"].clone();
        let (container, root) = (&template["spec"]["containers"][0], self.folder.join(name));
        let mounts = items(&container["volumeMounts"]);
        for mount in mounts {
            let volume = items(&template["spec"]["volumes"]).iter().find(|volume| volume["name"] == mount["name"]);
            self.mount(volume.unwrap_or(&Value::Null), &root.join(&text(&mount["mountPath"])[1..]));
        }
        let variable = |entry: &Value| Some((text(&entry["name"]).to_owned(), self.value(entry, name, &host)?));
        let variables: HashMap<String, String> = items(&container["env"]).iter().filter_map(variable).collect();

        let entrypoint = container["command"].is_null().then(|| self.entrypoint(&root));
        let (reference, address) =
            (Regex::new(r"\$\$|\$\((\w+)\)").unwrap(), Regex::new(r"([\w.-]+\.svc):(\d+)").unwrap());
        let mut localize = |given: &str| {
            let expanded = reference.replace_all(given, |found: &Captures| match found.get(1) {
                Some(name) => variables[name.as_str()].clone(),
                None => "$".to_owned(),
            });
            let addressed = expanded.replace("0.0.0.0", &host);
            let local = address
                .replace_all(&addressed, |found: &Captures| format!("127.0.0.1:{}", self.port(&found[1], &found[2])));
            let (flag, value) =
                local.split_at(local.find('=').filter(|_| local.starts_with("--")).map_or(0, |at| at + 1));
            let is_mounted = mounts.iter().any(|mount| Path::new(value).starts_with(text(&mount["mountPath"])));
            if is_mounted { format!("{flag}{}{value}", root.display()) } else { local.into_owned() }
        };
        let words = items(&container["command"]).iter().chain(items(&container["args"]));
        let mut words = words.map(|word| localize(text(word))).collect::<Vec<_>>().into_iter();
        let mut command = entrypoint.unwrap_or_else(|| Command::new(tool(&words.next().unwrap())));
        command.args(words).current_dir(&root).env_clear();
        command.envs(variables.iter().map(|(name, value)| (name, localize(value))));
        let image_path: [PathBuf; 3] = [binary().parent().unwrap().into(), "/usr/local/bin".into(), "/usr/bin".into()];
        command.env("PATH", env::join_paths(image_path).unwrap()).env("TMPDIR", root.join("tmp"));
        Pod { daemon: Daemon::start(&mut command, &root.join("log")), name: name.to_owned(), host, template }
    }

    fn entrypoint(&self, volumes: &Path) -> Command {
        let Ok(image) = env::var("DROVER_TEST_IMAGE") else { return Command::new(binary()) };
        let user = env::var("DROVER_TEST_IMAGE_USER").unwrap();
        output_of(Command::new(tool("chown")).args(["-R", &user]).args([volumes, &self.shared]));
        let mut command = Command::new(tool("chroot"));
        command.args(["--userspec", &user, &image, "drover"]);
        command
    }

    /// `None` for an optional key that its Secret lacks.
    fn value(&self, entry: &Value, pod: &str, host: &str) -> Option<String> {
        let (field, secret) = (&entry["valueFrom"]["fieldRef"]["fieldPath"], &entry["valueFrom"]["secretKeyRef"]);
        Some(match field.as_str() {
            Some("metadata.name") => pod.to_owned(),
            Some("status.podIP") => host.to_owned(),
            Some(other) => panic!("no value for {other}"),
            None if secret.is_null() => text(&entry["value"]).to_owned(),
            None if secret["optional"] == true => self.secret(text(&secret["name"])).remove(text(&secret["key"]))?,
            None => self.secret(text(&secret["name"]))[text(&secret["key"])].clone(),
        })
    }

    pub fn secret(&self, name: &str) -> HashMap<String, String> {
        let decode = |value| String::from_utf8(BASE64_STANDARD.decode(text(value)).unwrap()).unwrap();
        let data = self.find("Secret", name)["data"].as_object().unwrap();
        data.iter().map(|(key, value)| (key.clone(), decode(value))).collect()
    }

    fn mount(&self, volume: &Value, folder: &Path) {
        if !volume["persistentVolumeClaim"].is_null() {
            fs::create_dir_all(folder.parent().unwrap()).unwrap();
            return std::os::unix::fs::symlink(&*self.shared, folder).unwrap();
        }
        fs::create_dir_all(folder).unwrap();
        let projected = items(&volume["projected"]["sources"]).iter().map(|source| &source["secret"]);
        for source in projected.chain(volume.get("secret")) {
            let data = self.secret(text(source.get("secretName").unwrap_or(&source["name"])));
            let write = |path: &str, key: &str| fs::write(folder.join(path), &data[key]).unwrap();
            match items(&source["items"]) {
                [] => data.keys().for_each(|key| write(key, key)),
                chosen => chosen.iter().for_each(|item| write(text(&item["path"]), text(&item["key"]))),
            }
        }
    }

    fn named_port(&mut self, pod: &Pod, name: &Value) -> u16 {
        let ports = items(&pod.template["spec"]["containers"][0]["ports"]);
        self.port(&pod.host, &ports.iter().find(|port| port["name"] == *name).unwrap()["containerPort"])
    }

    /// Waits until the pod's probes pass, and then lets the Services that select it send calls there.
    #[track_caller]
    pub fn wait_until_ready(&mut self, pod: &mut Pod) {
        for probe in ["livenessProbe", "readinessProbe"] {
            let Some(request) = pod.template["spec"]["containers"][0][probe].get("httpGet") else { continue };
            let (scheme, port) = (text(&request["scheme"]), self.named_port(pod, &request["port"]));
            let mut curl = Command::new(tool("curl"));
            // A kubelet checks no certificate, and shows none.
            curl.args(["-fsk", &format!("{scheme}://127.0.0.1:{port}{}", text(&request["path"]))]);
            pod.daemon.wait_until(|| curl.output().unwrap().status.success());
        }
        self.endpoints(pod, |ready, port| ready.push(port));
    }

    #[track_caller]
    pub fn terminate(&mut self, mut pod: Pod) {
        self.endpoints(&pod, |ready, port| ready.retain(|other| *other != port));
        pod.daemon.signal(Signal::TERM);
        pod.daemon.wait_for_exit();
    }

    fn endpoints(&mut self, pod: &Pod, change: impl Fn(&mut Vec<u16>, u16)) {
        let selects = |object: &&Value| {
            let mut selector = object["spec"]["selector"].as_object().into_iter().flatten();
            (object["kind"] == "Service" && object["spec"]["clusterIP"] != "None")
                && selector.all(|(label, value)| pod.template["metadata"]["labels"][label] == *value)
        };
        for service in self.objects.iter().filter(selects).cloned().collect::<Vec<_>>() {
            let host = format!("{}.{}.svc", text(&service["metadata"]["name"]), self.namespace);
            for port in items(&service["spec"]["ports"]) {
                let (outer, inner) = (self.port(&host, &port["port"]), self.named_port(pod, &port["targetPort"]));
                let ready = self.services.entry(format!("{host}:{outer}")).or_insert_with(|| service::serve(outer));
                change(&mut ready.lock().unwrap(), inner);
            }
        }
    }
}
