//! The arguments that several commands share, and those of the commands that have no module of their own.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use drover_common::Secret;
use drover_proto::Assumption;
use jiff::SignedDuration;

use crate::security::{CoordinatorFlags, TlsFlags};

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7470";

#[derive(Args)]
pub struct JobFile {
    /// The job file, or - for standard input
    #[arg(value_name = "JOB")]
    pub path: PathBuf,
    /// A value for ${NAME} in the job
    #[arg(short, long = "param", value_name = "NAME=VALUE", value_parser = name_and_value)]
    pub params: Vec<(String, String)>,
}

#[derive(Args)]
pub struct DatasourceFile {
    /// The addresses and logins that jobs may name as a datasource
    #[arg(long, env = "DROVER_DATASOURCES", value_name = "FILE")]
    pub datasources: Option<PathBuf>,
}

#[derive(Args)]
pub struct Resuming {
    /// Go on with the last run of this job, if there was one, instead of starting again
    #[arg(long)]
    pub resume: bool,
    /// What became of the tasks whose outcome the target cannot tell
    #[arg(long, requires = "resume")]
    pub assume: Option<Assume>,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub file: JobFile,
    #[command(flatten)]
    pub datasources: DatasourceFile,
    #[command(flatten)]
    pub resuming: Resuming,
    /// Compare the copy with the source, under the copy's snapshot
    #[arg(long)]
    pub verify: bool,
    /// Print the final report as JSON on standard output
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    pub file: JobFile,
    #[command(flatten)]
    pub datasources: DatasourceFile,
    /// Connect to no server
    #[arg(long)]
    pub offline: bool,
}

#[derive(Args)]
pub struct Submit {
    #[command(flatten)]
    pub file: JobFile,
    #[command(flatten)]
    pub resuming: Resuming,
    #[command(flatten)]
    pub client: Client,
    /// Follow the job to its end, and cancel it on SIGTERM or Ctrl-C
    #[arg(long)]
    pub wait: bool,
    /// Compare the copy with the source, under the copy's snapshot
    #[arg(long)]
    pub verify: bool,
    /// A name to show in lists [default: the file's name]
    #[arg(long)]
    pub name: Option<String>,
    /// A second submission with the same id returns the first one's job
    #[arg(long)]
    pub request_id: Option<String>,
}

#[derive(Args)]
pub struct Cluster {
    /// Any of the cluster's coordinators
    #[arg(long = "coordinator", env = "DROVER_COORDINATOR", value_name = "URL,...")]
    #[arg(value_delimiter = ',', default_value = DEFAULT_ADDRESS)]
    pub coordinators: Vec<String>,
    #[command(flatten)]
    pub tls: TlsFlags,
}

#[derive(Args)]
pub struct Client {
    #[command(flatten)]
    pub cluster: Cluster,
    /// The cluster's token for clients; prefer the variable, which other users cannot see
    #[arg(long, env = "DROVER_TOKEN", hide_env_values = true)]
    pub token: Option<Secret>,
    /// Print JSON on standard output
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct JobOnCluster {
    /// The job's id
    pub id: String,
    #[command(flatten)]
    pub client: Client,
}

#[derive(Args)]
pub struct Coordinator {
    /// Where to serve gRPC
    #[arg(long, env = "DROVER_LISTEN", value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    pub listen: SocketAddr,
    /// Where to serve the web console, probes and metrics
    #[arg(long, env = "DROVER_HTTP", value_name = "ADDR")]
    pub http: Option<SocketAddr>,
    /// Where the other coordinators reach this one [default: the address it listens on]
    #[arg(long, env = "DROVER_ADVERTISE", value_name = "URL")]
    pub advertise: Option<String>,
    /// The etcd that holds the cluster's state; without it, a lone coordinator keeps a local file
    #[arg(long, env = "DROVER_ETCD", value_name = "URL,...", value_delimiter = ',')]
    pub etcd: Vec<String>,
    /// Comes before every key, so that clusters can share an etcd
    #[arg(long, env = "DROVER_ETCD_PREFIX", default_value = "/drover")]
    pub etcd_prefix: String,
    /// How long a silent worker or leader keeps its place
    #[arg(long, env = "DROVER_LEASE_TTL", default_value = "10s", value_parser = at_least_a_second)]
    pub lease_ttl: SignedDuration,
    /// Further jobs wait in the queue
    #[arg(long, env = "DROVER_MAX_JOBS", default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..))]
    pub max_jobs: u16,
    /// How long a job keeps its splits and dirty rows, and can be resumed, after its end
    #[arg(long, env = "DROVER_KEEP_JOBS", default_value = "168h", value_parser = at_least_a_second)]
    pub keep_jobs: SignedDuration,
    /// How long a job stays listed, and can be run again, after its end
    #[arg(long, env = "DROVER_KEEP_HISTORY", default_value = "2160h", value_parser = at_least_a_second)]
    pub keep_history: SignedDuration,
    /// Schedules to keep, beside those that users add
    #[arg(long, env = "DROVER_SCHEDULES", value_name = "FILE")]
    pub schedules: Option<PathBuf>,
    /// The webhooks to tell of failures, recoveries, late runs and lagging followers
    #[arg(long, env = "DROVER_ALERTS", value_name = "FILE")]
    pub alerts: Option<PathBuf>,
    /// Encrypts stored jobs; all coordinators need the same [default: one made in the state folder]
    #[arg(long, env = "DROVER_SECRET_KEY", hide_env_values = true)]
    pub secret_key: Option<Secret>,
    #[command(flatten)]
    pub datasources: DatasourceFile,
    #[command(flatten)]
    pub security: CoordinatorFlags,
}

#[derive(Args)]
pub struct Worker {
    #[command(flatten)]
    pub cluster: Cluster,
    /// The cluster's token for workers; prefer the variable, which other users cannot see
    #[arg(long, env = "DROVER_WORKER_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    pub worker_token: Option<Secret>,
    /// Where to serve probes and metrics
    #[arg(long, env = "DROVER_HTTP", value_name = "ADDR")]
    pub http: Option<SocketAddr>,
    /// How many tasks to run at once [default: two for each core]
    #[arg(long, env = "DROVER_SLOTS", value_parser = clap::value_parser!(u32).range(1..=1024))]
    pub slots: Option<u32>,
    /// A folder below which jobs may read and write files
    #[arg(long = "allow-path", env = "DROVER_ALLOW_PATH", value_name = "DIR", value_delimiter = ',')]
    pub allowed_paths: Vec<PathBuf>,
    /// The name to show in lists [default: the host's name and the process id]
    #[arg(long, env = "DROVER_WORKER_NAME")]
    pub name: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Assume {
    /// They took effect: skip them
    Committed,
    /// Nothing of them is left in the target: run them again
    Aborted,
}

pub fn assumption(assume: Option<Assume>) -> i32 {
    let assumption = match assume {
        None => Assumption::Unspecified,
        Some(Assume::Committed) => Assumption::Committed,
        Some(Assume::Aborted) => Assumption::Aborted,
    };
    assumption.into()
}

pub fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write it as NAME=VALUE")
}

pub fn at_least_a_second(text: &str) -> Result<SignedDuration, &'static str> {
    let duration = text.parse().ok().filter(|duration: &SignedDuration| duration.as_secs() >= 1);
    duration.ok_or("give a second or more, such as 10s, 5m or 48h")
}
