//! The typed job. Nothing after the parser knows in which format it was written.

mod datax;
mod params;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use params::{Findings, Params, nearest};

use crate::{Error, Result};

/// Its plugins' parameters hold passwords, so it is stored only sealed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub reader: Plugin,
    pub writer: Plugin,
    pub transformers: Vec<Plugin>,
    pub settings: Settings,
    /// Line and column in the job file, by key.
    #[serde(default)]
    pub positions: BTreeMap<String, (usize, usize)>,
}

/// A reader, writer or transformer. Its connector reads the parameters, through [`Params`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Plugin {
    /// Such as `postgresqlreader`.
    pub name: String,
    /// Where it stands in the job file, such as `job.content[0].reader`.
    pub key: String,
    pub parameter: Map<String, Value>,
}

impl std::fmt::Debug for Plugin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Plugin").field("name", &self.name).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    /// The most splits that run at once, across the cluster.
    pub channels: u32,
    /// Whether the job left the number of channels to Drover.
    pub channels_guessed: bool,
    pub job_rate: Rate,
    pub channel_rate: Rate,
    pub error_limit: ErrorLimit,
    /// The folder that gets every dirty row.
    pub dirty_path: Option<String>,
    /// How often a task is tried before a passing fault fails the job.
    pub max_attempts: u32,
    pub dry_run: bool,
    pub column: ColumnSettings,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            channels: 4,
            channels_guessed: false,
            job_rate: Rate::default(),
            channel_rate: Rate::default(),
            error_limit: ErrorLimit::Records(0),
            dirty_path: None,
            max_attempts: 8,
            dry_run: false,
            column: ColumnSettings::default(),
        }
    }
}

/// Caps per second; `None` is no cap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    pub rows: Option<u64>,
    pub bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ErrorLimit {
    /// The job fails as soon as it has more dirty rows than this.
    Records(u64),
    /// The job fails if, after the copy, more than this fraction of the rows read is dirty.
    Fraction(f64),
    Unlimited,
}

/// `common.column`: how dates and bytes become text and back. Patterns are Java's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ColumnSettings {
    pub time_zone: Option<String>,
    pub datetime_format: Option<String>,
    pub date_format: Option<String>,
    pub time_format: Option<String>,
    pub extra_formats: Option<Vec<String>>,
    pub encoding: Option<String>,
}

/// What a job's text is read with.
#[derive(Default)]
pub struct ParseOptions {
    pub variables: BTreeMap<String, String>,
}

/// A job, and what in its text looks like a mistake.
#[derive(Debug)]
pub struct Parsed {
    pub job: Job,
    pub warnings: Vec<String>,
}

impl Job {
    pub fn parse(text: &str, options: &ParseOptions) -> Result<Parsed> {
        let mut text = text.to_owned();
        for (name, value) in &options.variables {
            text = text.replace(&format!("${{{name}}}"), value);
        }
        let document: Map<String, Value> =
            serde_json::from_str(&text).map_err(|error| Error::user(format!("the job is not valid JSON: {error}")))?;
        datax::read(&document)
    }

    /// The same for two jobs that copy the same data to the same place, whatever their settings and logins.
    pub fn fingerprint(&self) -> String {
        let plugins = [&self.reader, &self.writer].into_iter().chain(&self.transformers);
        let mut identity: Value = plugins
            .map(|plugin| Value::from(vec![plugin.name.as_str().into(), without_logins(&plugin.parameter)]))
            .collect();
        identity.sort_all_objects();
        let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, identity.to_string().as_bytes());
        hex::encode(&digest.as_ref()[..12])
    }
}

fn without_logins(object: &Map<String, Value>) -> Value {
    fn strip(value: &Value) -> Value {
        match value {
            Value::Object(object) => without_logins(object),
            Value::Array(items) => items.iter().map(strip).collect(),
            other => other.clone(),
        }
    }
    let is_login = |key: &str| ["password", "pwd", "accessKey", "secretKey"].contains(&key);
    object.iter().filter(|(key, _)| !is_login(key)).map(|(key, value)| (key.clone(), strip(value))).collect()
}
