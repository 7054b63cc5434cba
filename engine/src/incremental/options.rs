//! A reader's `incremental` key, and the name of its watermark.

use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use drover_common::checkpoint::CheckpointClaim;
use drover_common::job::Plugin;
use drover_common::{Job, Params};
use drover_connector_api::database::cursor::is_value;
use serde_json::{Value, json};

const DEFAULT_MAX_WAIT: Duration = Duration::from_secs(600);
const LONGEST_DURATION: Duration = Duration::from_secs(366 * 86_400);
const MOST_NAME_BYTES: usize = 128;

/// The keys by which writers say where their rows go.
pub const TARGET_KEYS: [&str; 15] = [
    "connection",
    "host",
    "port",
    "dbPath",
    "dbpath",
    "tableName",
    "tablename",
    "path",
    "fileName",
    "defaultFS",
    "endpoint",
    "bucket",
    "address",
    "dbName",
    "collectionName",
];

#[derive(Debug)]
pub struct Options {
    pub claim: CheckpointClaim,
    /// Whether the job gives the watermark its name.
    pub is_named: bool,
    /// Whether each run looks for rows that have appeared below the watermark, or without a value.
    pub looks_back: bool,
    /// The source is in another place than its named watermark knows, and the user vouches that its rows are the same.
    pub has_moved: bool,
    pub column: String,
    /// The columns that tell rows apart, if not the primary key.
    pub key: Vec<String>,
    pub start: Option<String>,
    pub lag: Option<Duration>,
    pub max_wait: Duration,
    pub place: String,
}

impl Options {
    pub fn read(params: &Params, derive_name: impl FnOnce(&str) -> String) -> Self {
        let column = params.required_text("column").trim().to_owned();
        let name = params.text("name").unwrap_or_else(|| derive_name(&column));
        if !is_name(&name) {
            params.refuse("name", format!("takes up to {MOST_NAME_BYTES} letters, digits, dots, - and _"));
        }
        let start = params.text("start");
        if start.as_deref().is_some_and(|start| !is_value(start)) {
            params.refuse("start", "must be a whole number, or a time such as 2024-01-31 08:00:00");
        }
        let is_test = params.choice("mode", &[("test", true), ("prod", false)]).unwrap_or(false);
        Self {
            claim: CheckpointClaim { name, is_read_only: is_test },
            is_named: params.text("name").is_some(),
            looks_back: params.flag("lookBack").unwrap_or(true),
            has_moved: params.flag("moved").unwrap_or(false),
            column,
            key: params.texts("key"),
            start,
            lag: duration(params, "lag"),
            max_wait: duration(params, "maxWait").unwrap_or(DEFAULT_MAX_WAIT),
            place: params.place("column"),
        }
    }
}

/// Such a name is safe as a file's and in a store's key.
pub fn is_name(name: &str) -> bool {
    let is_allowed = |letter: char| letter.is_alphanumeric() || "._-".contains(letter);
    (1..=MOST_NAME_BYTES).contains(&name.len()) && !name.starts_with('.') && name.chars().all(is_allowed)
}

/// Seconds, or a span such as `5m`.
fn duration(params: &Params, key: &str) -> Option<Duration> {
    let text = params.text(key)?;
    let span = text.parse::<jiff::SignedDuration>().or_else(|_| format!("{text}s").parse());
    let duration = span.ok().and_then(|span| span.try_into().ok()).filter(|span| *span <= LONGEST_DURATION);
    if duration.is_none() {
        params.refuse(key, format!("{text:?} is not a number of seconds, or a span such as 90s, 5m or 2h"));
    }
    duration
}

/// The name of a new watermark. One that was stored without its tables' locations is found by it: never change this.
pub fn derived_name(job: &Job, first_table: &str, column: &str, login_is_schema: bool) -> String {
    let source_keys = if login_is_schema { &["connection", "where", "username"][..] } else { &["connection", "where"] };
    let mut identity =
        json!([spelling(&job.reader, source_keys), column, job.writer.name, spelling(&job.writer, &TARGET_KEYS)]);
    identity.sort_all_objects();
    let table: String =
        first_table.chars().filter(|letter| letter.is_alphanumeric() || *letter == '_').take(24).collect();
    format!("{table}-{}", hex::encode(&digest(&SHA256, identity.to_string().as_bytes()).as_ref()[..6]))
}

/// Some keys of a plugin, as they are written.
pub fn spelling(plugin: &Plugin, keys: &[&str]) -> Value {
    let given = keys.iter().filter_map(|key| Some(((*key).to_owned(), normalized(plugin.parameter.get(*key)?))));
    Value::Object(given.filter(|(_, value)| !value.is_null() && value != "").collect())
}

/// A value without the freedoms of its spelling, and a URL without the options that only say how to connect.
fn normalized(value: &Value) -> Value {
    match value {
        Value::Array(items) if items.len() == 1 => normalized(&items[0]),
        Value::Array(items) => items.iter().map(normalized).collect(),
        Value::Object(object) => object.iter().map(|(key, value)| (key.clone(), normalized(value))).collect(),
        Value::String(url) if url.starts_with("jdbc:") => {
            let (address, options) = url.split_once('?').unwrap_or((url, ""));
            let schemas = options.split('&').filter(|option| option.to_lowercase().contains("schema"));
            [address.rsplit('@').next().unwrap_or(address)]
                .into_iter()
                .chain(schemas)
                .collect::<Vec<_>>()
                .join("?")
                .into()
        }
        Value::String(text) => text.split_whitespace().collect::<Vec<_>>().join(" ").into(),
        Value::Null => Value::Null,
        other => other.to_string().into(),
    }
}
