//! The typed job. Nothing after the parser knows in which format it was written.

mod datasources;
mod dataworks;
mod datax;
mod params;
mod redaction;
pub mod schema;
mod settings;
pub mod sync;
#[cfg(test)]
mod tests;
mod text;
mod variables;
mod yaml;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use drover_proto::VerifyMode;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use datasources::Datasources;
pub use params::{Findings, Params, nearest};
pub use redaction::{Redacted, hide_url_passwords, redacted};
pub use variables::is_secret;

use crate::{Error, Result};

/// Its plugins' parameters hold passwords, so it is stored only sealed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub reader: Plugin,
    pub writer: Plugin,
    pub transformers: Vec<Plugin>,
    /// The tables of a sync file. Its reader and writer then only say where the two ends are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sync: Option<sync::SyncTables>,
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

impl Plugin {
    fn read(name: String, params: &Params) -> Self {
        let parameter = params.value("parameter").map(Value::as_object);
        if matches!(parameter, Some(None)) {
            params.refuse("parameter", "must be an object");
        }
        Self { name, key: params.path().to_owned(), parameter: parameter.flatten().cloned().unwrap_or_default() }
    }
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
    /// How often a task is tried before a retryable fault fails the job.
    pub max_attempts: u32,
    pub dry_run: bool,
    pub verify: Verify,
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
            verify: Verify::No,
            column: ColumnSettings::default(),
        }
    }
}

impl Settings {
    /// What a request asks for takes the place of the job's own setting.
    pub fn override_verify(&mut self, mode: VerifyMode) {
        self.verify = match mode {
            VerifyMode::Unspecified => self.verify,
            VerifyMode::AfterCopying => Verify::AfterCopying,
            VerifyMode::Only => Verify::Only,
        };
    }
}

/// Whether a job compares its target with its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verify {
    No,
    AfterCopying,
    /// It copies nothing, and runs none of the writer's statements.
    Only,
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
    /// The zone is only `defaultTimeZone`, under which MySQL keeps its server's own, as it does in DataX.
    pub zone_is_default: bool,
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
    pub datasources: Datasources,
}

/// A job, and what in its text looks like a mistake.
#[derive(Debug)]
pub struct Parsed {
    pub job: Job,
    pub warnings: Vec<String>,
}

/// The text of a job file, or of a file that one depends on.
pub fn read_file(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|file| file.take(text::MOST_BYTES as u64 + 1).read_to_end(&mut bytes));
    let refuse = |why: String| Error::user(format!("cannot read {}: {why}", path.display()));
    if read.map_err(|error| refuse(error.to_string()))? > text::MOST_BYTES {
        return Err(refuse(format!("it is larger than {} MiB, which is the limit", text::MOST_BYTES >> 20)));
    }
    String::from_utf8(bytes).map_err(|error| {
        let line = error.as_bytes()[..error.utf8_error().valid_up_to()].split(|&byte| byte == b'\n').count();
        refuse(format!("line {line} is not UTF-8; save the file as UTF-8"))
    })
}

impl Job {
    pub fn parse(text: &str, options: &ParseOptions) -> Result<Parsed> {
        let (job, warnings) = Self::parse_as_far_as_possible(text, options);
        let warnings = warnings?;
        Ok(Parsed { job: job.ok_or_else(|| Error::internal("a job failed without a message"))?, warnings })
    }

    /// The warnings or all problems, and the job if its plugins are whole: they may have problems of their own.
    pub fn parse_as_far_as_possible(text: &str, options: &ParseOptions) -> (Option<Job>, Result<Vec<String>>) {
        let mut document = match read_document(text, &options.variables) {
            Ok(document) => document,
            Err(error) => return (None, Err(error)),
        };
        settings::apply_defaults(&mut document.root, &options.variables);
        if sync::is_yaml(text) || sync::is_sync(&document.root) {
            return sync::parse(document, options)
                .map_or_else(|error| (None, Err(error)), |job| (Some(job), Ok(Vec::new())));
        }
        let text::Document { root, positions, mut warnings } = document;
        let findings = Findings::new(positions.clone());
        let is_dataworks = root.contains_key("steps") && !root.contains_key("job");
        let read = if is_dataworks { dataworks::read } else { datax::read };
        let job = read(&findings.params("", &root)).and_then(|job| {
            let mut job = Job { positions, ..job };
            let ends = [&mut job.reader, &mut job.writer];
            let resolved = ends.map(|plugin| connect(plugin, is_dataworks, options, &findings, &mut job.positions));
            Error::join(resolved.into_iter().filter_map(Result::err)).map(|()| job)
        });
        let job = job.map_err(|error| findings.add(error)).ok();
        let job = job.filter(|job| !job.reader.name.is_empty() && !job.writer.name.is_empty());
        let warnings = findings.finish().map(|more| {
            warnings.extend(more);
            warnings
        });
        (job, warnings)
    }

    /// The same for two jobs that are written alike, whatever their settings and secrets. It is stored: never change it.
    pub fn fingerprint(&self) -> String {
        let plugins = [&self.reader, &self.writer].into_iter().chain(&self.transformers);
        let mut identity: Value = plugins
            .map(|plugin| Value::from(vec![plugin.name.as_str().into(), without_logins(&plugin.parameter)]))
            .collect();
        if let Some(tables) = &self.sync {
            identity = serde_json::json!([identity, tables]);
        }
        if self.settings.verify == Verify::Only {
            identity = ["verify".into(), identity].into_iter().collect();
        }
        identity.sort_all_objects();
        let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, identity.to_string().as_bytes());
        hex::encode(&digest.as_ref()[..12])
    }
}

fn read_document(text: &str, variables: &BTreeMap<String, String>) -> Result<text::Document> {
    if sync::is_yaml(text) { yaml::read(text, variables) } else { text::read(text, Some(variables)) }
}

/// Gives a plugin its address and login in the shape that DataX has.
fn connect(
    plugin: &mut Plugin,
    is_dataworks: bool,
    options: &ParseOptions,
    findings: &Findings,
    positions: &mut BTreeMap<String, (usize, usize)>,
) -> Result<()> {
    let path = format!("{}.parameter", plugin.key);
    let has = |plugin: &Plugin, key| plugin.parameter.contains_key(key);
    let (had_connection, had_datasource) = (has(plugin, "connection"), has(plugin, "datasource"));
    options.datasources.resolve(plugin, findings)?;
    // Beside a connection, DataX ignores these keys.
    if is_dataworks || !had_connection {
        for key in datasources::gather_connection(&mut plugin.parameter) {
            let position = positions.get(&format!("{path}.{key}")).copied();
            positions.extend(position.map(|position| (format!("{path}.connection[0].{key}"), position)));
        }
    }
    if had_datasource && has(plugin, "table") && !["connection", "host"].into_iter().any(|key| has(plugin, key)) {
        return Err(Error::user("must name a database").context(findings.place(&format!("{path}.datasource"))));
    }
    Ok(())
}

fn without_logins(object: &Map<String, Value>) -> Value {
    fn strip(value: &Value) -> Value {
        match value {
            Value::Object(object) => without_logins(object),
            Value::Array(items) => items.iter().map(strip).collect(),
            other => other.clone(),
        }
    }
    let is_login = |key: &str| ["password", "pwd", "accessKey", "secretKey", sync::MASK_KEY].contains(&key);
    object.iter().filter(|(key, _)| !is_login(key)).map(|(key, value)| (key.clone(), strip(value))).collect()
}
