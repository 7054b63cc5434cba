//! A `source` or `target`: a database's URL, a path, or a datasource's name.

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use super::password_variable;
use crate::Secret;
use crate::job::{Findings, Params, ParseOptions, Plugin, datasources};

const FILE_SCHEMES: [&str; 7] = ["file", "s3", "s3a", "hdfs", "sftp", "ftp", "ftps"];

#[derive(Clone, Debug)]
pub enum Address {
    Database(DatabaseUrl),
    Path(String),
    /// It has neither a `/` nor a dot. A datasource may have any other name too.
    Name(String),
}

#[derive(Clone, Debug)]
pub struct DatabaseUrl {
    /// Without the login, so that a changed password makes no other job.
    pub url: Secret,
    pub username: Option<String>,
    pub password: Option<Secret>,
}

impl Address {
    /// A URL with a typing mistake must not become a path, whose name would hold its password.
    pub fn of(text: &str) -> Self {
        let scheme = text.split_once(':').map(|(scheme, _)| scheme).filter(|scheme| !scheme.contains('/'));
        match scheme {
            Some(scheme) if !FILE_SCHEMES.contains(&scheme) => Self::Database(DatabaseUrl::of(text.trim())),
            _ if text == "-" || text.contains(['/', '.']) => Self::Path(text.to_owned()),
            _ => Self::Name(text.to_owned()),
        }
    }
}

impl DatabaseUrl {
    fn of(text: &str) -> Self {
        let Some((scheme, rest)) = text.split_once("://").filter(|(_, rest)| !rest.starts_with('/')) else {
            return Self { url: Secret::new(text), username: None, password: None };
        };
        let (location, options) = rest.split_once('?').unwrap_or((rest, ""));
        let (login, location) = location.rsplit_once('@').unwrap_or(("", location));
        let (mut username, mut password) = login.split_once(':').unwrap_or((login, ""));
        let mut kept = Vec::new();
        for option in options.split('&').filter(|option| !option.is_empty()) {
            match option.split_once('=') {
                Some(("user", given)) => username = given,
                Some(("password", given)) => password = given,
                _ => kept.push(option),
            }
        }
        let options = if kept.is_empty() { String::new() } else { format!("?{}", kept.join("&")) };
        let decoded =
            |text: &str| (!text.is_empty()).then(|| percent_decode_str(text).decode_utf8_lossy().into_owned());
        Self {
            url: Secret::new(format!("{scheme}://{location}{options}")),
            username: decoded(username),
            password: decoded(password).map(Secret::new),
        }
    }
}

/// The end's keys as the file has them. Text alone stands for `url`, which may be any kind of address.
pub fn read(root: &Params, side: &str) -> Map<String, Value> {
    match root.value(side) {
        Some(Value::Object(keys)) => keys.clone(),
        Some(Value::String(text)) if !text.trim().is_empty() => Map::from_iter([("url".into(), text.as_str().into())]),
        _ => {
            root.refuse(side, "is required: a database's URL, a path, or a datasource's name");
            Map::new()
        }
    }
}

/// Leaves the end with a `path`, or else with a `connection` and its login.
pub fn connect(end: &mut Plugin, root: &Params, options: &ParseOptions) {
    let (side, keys) = (end.key.clone(), &mut end.parameter);
    if let Some(url) = keys.shift_remove("url") {
        let text = url.as_str().unwrap_or_default();
        let is_datasource = options.datasources.names().any(|name| name == text);
        let (key, value) = match Address::of(text) {
            Address::Path(path) if !is_datasource => ("path", path),
            Address::Database(DatabaseUrl { url, username, password }) if !is_datasource => {
                let password = password.map(|password| password.expose().to_owned());
                let password = password.or(options.variables.get(&password_variable(&side)).cloned());
                for (key, value) in [("username", username), ("password", password)] {
                    if let Some(value) = value {
                        keys.entry(key).or_insert(value.into());
                    }
                }
                ("jdbcUrl", url.expose().to_owned())
            }
            _ => ("datasource", text.to_owned()),
        };
        if keys.insert(key.to_owned(), value.into()).is_some() {
            root.refuse(&side, format!("has both url and {key}"));
        }
    }
    if let Err(error) = options.datasources.resolve(end, &Findings::default()) {
        let message = error.to_string();
        let message = message.trim_start_matches(&format!("{side}.parameter.")).trim_start_matches("datasource: ");
        let is_unknown = message.starts_with("there is no datasource");
        root.refuse(&side, format!("{message}{}", if is_unknown { ". A folder's name ends in /" } else { "" }));
    }
    datasources::gather_connection(&mut end.parameter);
    if end.parameter.contains_key("path") == end.parameter.contains_key("connection") {
        root.refuse(&side, "needs either a database, as url or datasource, or a path");
    }
}
