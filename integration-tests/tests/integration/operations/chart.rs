//! The Helm chart, installed on a real API server, and its containers run as local processes.

use std::fs;

use drover_integration_tests::drover::{binary, plugin};
use drover_integration_tests::free_port;
use drover_integration_tests::live_table::{LiveTable, ROWS};
use drover_integration_tests::process::{Scratch, Signal, output_of};
use drover_integration_tests::servers::certificates::Certificates;
use drover_integration_tests::servers::kubernetes::{Namespace, Node, Pod, chart};
use drover_integration_tests::servers::postgres::{PASSWORD, Postgres, Release, USER};

use super::*;

fn create_secret(namespace: &Namespace, name: &str, data: Value) {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data});
    namespace.apply(&secret, &[]).succeeded();
}

fn start_ready(node: &mut Node, component: &str, name: &str) -> Pod {
    let mut pod = node.start("Deployment", &format!("drover-{component}"), name);
    node.wait_until_ready(&mut pod);
    pod
}

/// A shell in which the commands of the chart's notes have run, with the Service's port for the port-forward.
struct Operator<'a> {
    namespace: &'a Namespace,
    setup: String,
    first_job: String,
    folder: Scratch,
}

impl<'a> Operator<'a> {
    fn after(notes: &str, namespace: &'a Namespace, node: &mut Node) -> Self {
        let address = format!("127.0.0.1:{}", node.port(&format!("drover.{}.svc", namespace.name), 7470));
        let notes = notes.replace("127.0.0.1:7470", &address);
        let commands = notes.lines().filter_map(|line| line.strip_prefix("    "));
        let mut commands: Vec<_> =
            commands.filter(|line| !line.contains("rollout") && !line.contains("port-forward")).collect();
        let first_job = commands.pop().unwrap().to_owned();
        let mut operator = Self { namespace, setup: commands.join("\n"), first_job, folder: Scratch::default() };
        let variables = operator.type_in("export -p | grep DROVER_").succeeded().stdout;
        operator.setup = format!("{variables}export DROVER_COORDINATOR={address}");
        operator
    }

    fn type_in(&self, line: &str) -> Finished {
        let programs = [binary(), tool("kubectl"), tool("grpcurl"), tool("base64")];
        let path = std::env::join_paths(programs.iter().map(|program| program.parent().unwrap())).unwrap();
        let mut shell = self.namespace.command("bash");
        shell.args(["-euo", "pipefail", "-c", &format!("{}\n{line}", self.setup)]);
        finish(shell.env("PATH", path).current_dir(&*self.folder))
    }

    fn submit(&self, job: &Value) -> String {
        fs::write(self.folder.join("job.json"), job.to_string()).unwrap();
        self.type_in("drover submit job.json").succeeded().stdout.trim().to_owned()
    }

    fn run_first_job(&self) {
        let reply: Value = serde_json::from_str(&self.type_in(&self.first_job).succeeded().stdout).unwrap();
        assert_eq!(
            self.type_in(&format!("drover watch --json {}", reply["jobId"])).succeeded().count("rowsWritten"),
            1_000_000
        );
    }
}

#[test]
fn its_pods_are_restricted_and_its_secrets_survive_upgrade_and_uninstall() {
    let namespace = Namespace::create("upgraded");
    let secrets = || -> Vec<(Value, Value)> {
        let kept = namespace
            .list("secrets")
            .into_iter()
            .filter(|secret| secret["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep");
        kept.map(|secret| (secret["metadata"]["name"].clone(), secret["data"].clone())).collect()
    };
    namespace.install(&json!({})).succeeded();
    let first = secrets();
    assert_eq!(first.len(), 6);
    let values = json!({
        "image": {"tag": "next"},
        "worker": {"autoscaling": {"by": "splits"}},
        "sharedVolume": {"claimName": "files"},
        "schedules": {"nightly": {"schedule": "0 2 * * *", "timeZone": "Etc/UTC", "job": small_job()}},
        "networkPolicy": {"from": [{"namespaceSelector": {"matchLabels": {"team": "data"}}}]},
        "monitoring": {"dashboard": true},
    });
    namespace.install(&values).succeeded();
    assert_eq!(secrets(), first);
    assert_eq!(namespace.list("poddisruptionbudgets,networkpolicies,horizontalpodautoscalers,configmaps").len(), 8);

    // Admission judges pods only, and no controller is here to make them.
    let workloads = namespace.list("deployments,statefulsets");
    assert_eq!(workloads.len(), 3);
    for workload in workloads {
        let spec = workload["spec"]["template"]["spec"].clone();
        assert_eq!(spec["containers"][0]["securityContext"]["readOnlyRootFilesystem"], true);
        assert!(spec["containers"][0]["resources"]["requests"]["memory"].is_string());
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": spec});
        if workload["kind"] == "StatefulSet" {
            let claim = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}});
            pod["spec"]["volumes"].as_array_mut().unwrap().push(claim);
            let mut loose = pod.clone();
            loose["spec"]["securityContext"] = json!({});
            namespace.apply(&loose, &["--dry-run=server"]).failed_with(&["restricted"]);
        }
        namespace.apply(&pod, &["--dry-run=server"]).succeeded();
    }

    namespace.install(&json!({"etcd": {"replicas": 5}})).failed_with(&["etcd.replicas must stay 3"]);
    namespace.install(&json!({"worker": {"slot": 2}})).failed_with(&["slot"]);
    namespace.install(&json!({"tls": {"mode": "existing"}})).failed_with(&["tls.existingSecrets"]);
    namespace.run("helm", &["uninstall", "drover"]);
    namespace.install(&json!({})).succeeded();
    assert_eq!(secrets(), first);

    // A PodMonitor can only be rendered, since its definition comes with the Prometheus operator.
    let rendered =
        namespace.run("helm", &["template", chart().to_str().unwrap(), "--set", "monitoring.podMonitor=true"]);
    assert_eq!(rendered.matches("kind: PodMonitor").count(), 2);
}

#[test]
fn its_containers_run_jobs_and_lose_nothing_in_a_rolling_restart() {
    let (namespace, table) = (Namespace::create("rolled"), LiveTable::default());
    create_secret(&namespace, "shop-db", json!({"password": PASSWORD}));
    let shop = json!({"jdbcUrl": table.source.jdbc_url(), "username": USER, "password": {"secret": "shop-db", "key": "password"}});
    let reader =
        plugin("postgresqlreader", json!({"datasource": "shop", "table": "live", "column": ["'${mark}'"]}), json!({}));
    let writer =
        plugin("txtfilewriter", json!({"path": "${folder}", "fileName": "rows", "writeMode": "append"}), json!({}));
    let shared = Scratch::default();
    let export = json!({"schedule": "0 * * * *", "suspend": true, "job": job(reader, writer, json!({})),
        "params": {"folder": shared.join("export"), "mark": "$(RUN_ID) and $$"}});
    let values = json!({
        "tls": {"clientCertificates": true},
        "datasources": {"shop": shop},
        "sharedVolume": {"claimName": "files"},
        "schedules": {"export": export},
    });
    let notes = namespace.install(&values).succeeded().stdout;

    let mut node = Node::new(&namespace);
    node.shared = shared;
    let start_member = |node: &mut Node, name: &str| node.start("StatefulSet", "drover-etcd", name);
    let mut members = [0, 1, 2].map(|number| start_member(&mut node, &format!("drover-etcd-{number}")));
    members.iter_mut().for_each(|member| node.wait_until_ready(member));
    let components = ["coordinator", "coordinator", "worker", "worker"];
    let mut names = (0..).map(|number| format!("pod-{number}"));
    let old = components.map(|component| start_ready(&mut node, component, &names.next().unwrap()));
    let operator = Operator::after(&notes, &namespace, &mut node);
    operator.run_first_job();

    operator.type_in("drover schedule run export").succeeded();
    let has_run = || operator.type_in("drover schedule list").succeeded().stdout.contains("succeeded");
    wait_for("the schedule's run", || has_run().then_some(()));
    let files = fs::read_dir(node.shared.join("export")).unwrap();
    let exported: String = files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    assert!(exported == "$(RUN_ID) and $$\n".repeat(ROWS as usize), "{} bytes: {exported:.100}", exported.len());

    // The job cannot get past its last split until all pods have been replaced, however long that takes.
    table.target.sql(
        "create table gate (is_open bool); insert into gate values (false);
         create function wait() returns trigger language plpgsql as $$ begin
             while not (select is_open from gate) loop perform pg_sleep(0.05); end loop; return new; end $$;
         create trigger wait before insert on live for each row when (new.id = 79990) execute function wait()",
    );
    let id = operator.submit(&table.job(8));
    table.wait_for_a_commit();
    let mut running = Vec::new();
    let mut draining = Vec::new();
    for (pod, component) in old.into_iter().zip(components) {
        running.push(start_ready(&mut node, component, &names.next().unwrap()));
        if component == "worker" {
            pod.daemon.signal(Signal::TERM);
            draining.push(pod);
        } else {
            node.terminate(pod);
        }
    }
    for member in members {
        let name = member.name.clone();
        node.terminate(member);
        let mut member = start_member(&mut node, &name);
        node.wait_until_ready(&mut member);
        running.push(member);
    }
    // As at the end of the grace period: a worker that still waits at the gate is killed.
    drop(draining);
    assert!(table.copied_rows() < ROWS);
    table.target.sql("update gate set is_open = true");
    assert_eq!(operator.type_in(&format!("drover watch --json {id}")).succeeded().count("rowsWritten"), ROWS);
    table.assert_copied_once();
}

#[test]
#[ignore = "scripts/image runs it"]
fn the_image_migrates_the_newest_postgresql_and_follows_it() {
    let (namespace, server) =
        (Namespace::create("image"), Postgres::start_release(Release::V18, &["wal_level=logical"]));
    let [source, target] = [(); 2].map(|()| server.database().as_superuser());
    source.sql(
        "create table t (id serial primary key, v text); insert into t (v) select g from generate_series(1, 50000) g",
    );
    let notes = namespace.install(&json!({"etcd": {"replicas": 1}})).succeeded().stdout;
    let mut node = Node::new(&namespace);
    let mut etcd = node.start("StatefulSet", "drover-etcd", "drover-etcd-0");
    node.wait_until_ready(&mut etcd);
    let _pods = ["coordinator", "worker"].map(|component| start_ready(&mut node, component, component));
    let operator = Operator::after(&notes, &namespace, &mut node);
    for flag in ["--catch-up", "--catch-up", "--cutover"] {
        source.sql("update t set v = v || '!' where id % 7 = 0; delete from t where id = (select min(id) from t)");
        operator
            .type_in(&format!("drover migrate '{}' '{}' --on-cluster {flag}", source.url(), target.url()))
            .succeeded();
        assert_eq!(target.checksum("t"), source.checksum("t"));
    }
    assert_eq!(target.sql("insert into t default values returning id"), "50001");
}

/// An etcd that asks for a client certificate and a login, and lets the user `drover` only below `/drover/`.
fn start_secured_etcd(keys: &Certificates, folder: &Scratch, ports: [u16; 2]) -> Daemon {
    let (url, peer) = (format!("https://127.0.0.1:{}", ports[0]), format!("http://127.0.0.1:{}", ports[1]));
    let [ca, certificate, key] = ["ca.crt", "server.crt", "server.key"].map(|file| keys.path(file));
    let is_new = !folder.join("data").exists();
    let flags = format!(
        "--data-dir data --listen-client-urls {url} --advertise-client-urls {url} --listen-peer-urls {peer} \
         --initial-advertise-peer-urls {peer} --initial-cluster default={peer} --bcrypt-cost 4 \
         --enable-grpc-gateway=false --cert-file {certificate} --key-file {key} --trusted-ca-file {ca} --client-cert-auth"
    );
    let mut etcd = Command::new(tool("etcd"));
    let mut daemon = Daemon::start(etcd.current_dir(&**folder).args(flags.split_whitespace()), &folder.join("log"));
    daemon.wait_until(|| std::net::TcpStream::connect(("127.0.0.1", ports[0])).is_ok());
    let setup = [
        "user add root:root",
        "user grant-role root root",
        "user add drover:etcd-s3cret",
        "role add drover",
        "role grant-permission drover --prefix readwrite /drover/",
        "user grant-role drover drover",
        "auth enable",
    ];
    for line in setup.iter().filter(|_| is_new) {
        let line = format!(
            "--endpoints https://localhost:{} --cacert {ca} --cert {certificate} --key {key} --dial-timeout 60s --command-timeout 60s {line}",
            ports[0]
        );
        output_of(Command::new(tool("etcdctl")).env("ETCDCTL_API", "3").args(line.split_whitespace()));
    }
    daemon
}

#[test]
fn it_runs_in_a_mesh_with_given_secrets_and_an_etcd_that_asks_for_tls_and_a_login() {
    let (namespace, keys, folder) = (Namespace::create("external"), Certificates::default(), Scratch::default());
    let ports = [free_port(), free_port()];
    let etcd = start_secured_etcd(&keys, &folder, ports);
    let read = |file| fs::read_to_string(keys.path(file)).unwrap();
    let tls = json!({"ca.crt": read("ca.crt"), "tls.crt": read("client.crt"), "tls.key": read("client.key")});
    create_secret(&namespace, "etcd-tls", tls);
    create_secret(&namespace, "etcd-login", json!({"username": "drover", "password": "etcd-s3cret"}));
    create_secret(
        &namespace,
        "own",
        json!({"token": TOKEN, "worker-token": WORKER_TOKEN, "secret-key": "a-key-of-the-operator"}),
    );
    let external = json!({"endpoints": [format!("https://localhost:{}", ports[0])], "tlsSecret": "etcd-tls",
        "clientCertificate": true, "loginSecret": "etcd-login"});
    let values = json!({"existingSecret": "own", "tls": {"mode": "mesh"}, "etcd": {"external": external},
        "worker": {"autoscaling": {"by": "none"}}});
    let notes = namespace.install(&values).succeeded().stdout;
    assert_eq!(namespace.list("statefulsets,horizontalpodautoscalers"), [] as [Value; 0]);

    let mut node = Node::new(&namespace);
    let _pods = ["coordinator", "worker"].map(|component| start_ready(&mut node, component, component));
    let operator = Operator::after(&notes, &namespace, &mut node);
    operator.run_first_job();

    // A restarted etcd has forgotten all logins.
    drop(etcd);
    let _etcd = start_secured_etcd(&keys, &folder, ports);
    operator.type_in(&format!("drover watch {}", operator.submit(&small_job()))).succeeded();
}
