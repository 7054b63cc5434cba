//! Named addresses and logins, kept in a file of their own so that jobs need hold none.
//!
//! Whoever runs Drover writes that file; whoever submits a job may be someone else. So only the file can name an
//! environment variable or another file, and a job that uses a datasource has no say in where its login is sent.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::slice;

use serde_json::{Map, Value};

use super::{Findings, Plugin, nearest, text};
use crate::{Error, Result};

/// The keys, of any plugin, that say where to connect and as whom. In lower case.
#[rustfmt::skip]
const ACCESS_KEYS: [&str; 25] = [
    "jdbcurl", "loadurl", "host", "port", "defaultfs", "hadoopconfig", "endpoint", "region",
    "username", "userid", "password", "pwd", "accesskey", "secretkey", "sessiontoken", "hadoopuser",
    "protocol", "hostkey", "knownhosts", "keyfile", "keypassword", "cafile", "address", "userpassword", "authdb",
];
/// What DataWorks has beside `datasource`, and DataX in a `connection`.
const CONNECTION_KEYS: [&str; 3] = ["table", "querySql", "jdbcUrl"];

type Keys = Map<String, Value>;

#[derive(Clone, Default)]
pub struct Datasources {
    entries: BTreeMap<String, Keys>,
    /// What the relative path of a password's file starts from.
    folder: PathBuf,
}

impl std::fmt::Debug for Datasources {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.entries.keys()).finish()
    }
}

impl Datasources {
    /// Passwords are fetched when a job needs them, so a changed one takes no restart.
    pub fn load(path: &Path) -> Result<Self> {
        let entry = |(name, keys)| match keys {
            Value::Object(keys) => Ok((name, keys)),
            _ => Err(Error::user(format!("{name} must be an object with keys such as jdbcUrl, username and password"))),
        };
        let entries = super::read_file(path).and_then(|file| {
            let entries = text::read(&file, None).and_then(|document| document.root.into_iter().map(entry).collect());
            entries.map_err(|error| error.context(path.display()))
        })?;
        Ok(Self { entries, folder: path.parent().unwrap_or(path).to_owned() })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// One key of a datasource, as its file has it.
    pub fn written(&self, name: &str, key: &str) -> Option<&Value> {
        self.entries.get(name)?.get(key)
    }

    /// Replaces each `datasource` in a plugin with the keys that it stands for.
    pub(super) fn resolve(&self, plugin: &mut Plugin, findings: &Findings) -> Result<()> {
        let path = format!("{}.parameter", plugin.key);
        let refuse = |key: &str, why: String| Error::user(why).context(findings.place(&format!("{path}.{key}")));
        let parameter = &mut plugin.parameter;
        let shared = take_name(parameter);
        let mut connections = match parameter.get("connection") {
            Some(Value::Array(items)) => items.clone(),
            Some(lone @ Value::Object(_)) => vec![lone.clone()],
            _ => Vec::new(),
        };
        let own: Vec<_> = connections.iter_mut().map(|item| item.as_object_mut().and_then(take_name)).collect();
        let Some(name) = shared.as_ref().or(own.iter().flatten().next()) else {
            if !connections.is_empty() && parameter.get("connection").is_some_and(Value::is_array) {
                parameter.insert("connection".to_owned(), connections.into());
            }
            return Ok(());
        };
        let mut stored = self.fetch(name).map_err(|why| refuse("datasource", why))?;
        let url = stored.shift_remove("jdbcUrl");

        let given = parameter.iter().chain(connections.iter().filter_map(Value::as_object).flatten());
        let is_reserved = |key: &String| stored.contains_key(key) || ACCESS_KEYS.contains(&key.to_lowercase().as_str());
        if let Some((key, _)) = given.into_iter().find(|(key, value)| is_reserved(key) && !is_blank(value)) {
            return Err(refuse(key, format!("cannot be given with a datasource; it belongs in the entry for {name}")));
        }

        let paths =
            parameter.get("path").map_or(&[][..], |path| path.as_array().map_or(slice::from_ref(path), Vec::as_slice));
        let file_system =
            stored.get("defaultFS").and_then(Value::as_str).map(|own| format!("{}/", own.trim_end_matches('/')));
        let is_elsewhere = |path: &str| match (&file_system, path.split_once("://")) {
            (_, None) => false,
            (Some(own), Some(_)) => !path.starts_with(own),
            // Such a server would be sent the datasource's password.
            (None, Some((scheme, _))) => scheme.to_lowercase().contains("ftp"),
        };
        if paths.iter().filter_map(Value::as_str).any(is_elsewhere) {
            return Err(refuse("path", format!("must be on the file system of the datasource {name}")));
        }

        if let Some(url) = url {
            if connections.is_empty() {
                connections.push(Map::new().into());
            }
            for (place, connection) in connections.iter_mut().enumerate() {
                let key = format!("connection[{place}].datasource");
                let url = match own.get(place).and_then(Option::as_ref) {
                    Some(other) => self.url_with_login(other, &stored).map_err(|why| refuse(&key, why))?,
                    None if shared.is_some() => url.clone(),
                    None => return Err(refuse(&key, "is required, as another connection has one".to_owned())),
                };
                let connection =
                    connection.as_object_mut().ok_or_else(|| refuse("connection", "must hold objects".to_owned()))?;
                connection.insert("jdbcUrl".to_owned(), url);
            }
            parameter.shift_remove("jdbcUrl");
            parameter.insert("connection".to_owned(), connections.into());
        }
        parameter.extend(stored);
        Ok(())
    }

    fn url_with_login(&self, name: &str, login: &Keys) -> Result<Value, String> {
        let mut keys = self.fetch(name)?;
        let url = keys.shift_remove("jdbcUrl").ok_or_else(|| format!("the datasource {name} has no jdbcUrl"))?;
        if keys == *login {
            Ok(url)
        } else {
            Err(format!("{name} has another login than the plugin's other datasources"))
        }
    }

    /// A datasource's keys, with its password.
    pub fn fetch(&self, name: &str) -> Result<Keys, String> {
        let Some(keys) = self.entries.get(name) else {
            return Err(match nearest(name, self.entries.keys().map(String::as_str)) {
                _ if self.entries.is_empty() => {
                    format!("there is no datasource {name:?}; give their file with --datasources")
                }
                Some(right) => format!("there is no datasource {name:?}; did you mean {right}?"),
                None => format!("there is no datasource {name:?} in the file of datasources"),
            });
        };
        let mut keys = self.filled(keys).map_err(|why| format!("the datasource {name}: {why}"))?;
        keys.shift_remove("type");
        Ok(keys)
    }

    fn filled(&self, keys: &Keys) -> Result<Keys, String> {
        let fill = |(key, value): (&String, &Value)| {
            Ok((key.clone(), self.value(value).map_err(|why| format!("{key}: {why}"))?))
        };
        keys.iter().map(fill).collect()
    }

    fn value(&self, value: &Value) -> Result<Value, String> {
        let reference = |kind| value.get(kind).and_then(Value::as_str);
        if let Some(name) = reference("env") {
            return std::env::var(name)
                .map(Value::from)
                .map_err(|_| format!("the environment variable {name} is not set"));
        }
        if let Some(file) = reference("file") {
            let text = super::read_file(&self.folder.join(file)).map_err(|error| error.to_string())?;
            return Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into());
        }
        match value {
            Value::Object(keys) => self.filled(keys).map(Value::Object),
            Value::String(text) if text.starts_with("${") && text.ends_with('}') => {
                Err("to read an environment variable, write {\"env\": \"NAME\"}".to_owned())
            }
            other => Ok(other.clone()),
        }
    }
}

/// Moves a `table`, `querySql` or `jdbcUrl` from the top of a plugin into its one connection, where connectors look.
/// Returns the keys that moved.
pub(super) fn gather_connection(parameter: &mut Keys) -> Vec<&'static str> {
    if parameter.contains_key("jdbcUrl") && !parameter.contains_key("connection") {
        parameter.insert("connection".to_owned(), vec![Map::new()].into());
    }
    let Some([Value::Object(connection)]) = parameter.get("connection").and_then(Value::as_array).map(Vec::as_slice)
    else {
        return Vec::new();
    };
    let mut connection = connection.clone();
    let is_loose = |key: &&str| parameter.contains_key(*key) && connection.get(*key).is_none_or(is_blank);
    let moved: Vec<&str> = CONNECTION_KEYS.into_iter().filter(is_loose).collect();
    connection.extend(moved.iter().filter_map(|key| parameter.shift_remove_entry(*key)));
    parameter.insert("connection".to_owned(), vec![connection].into());
    moved
}

fn take_name(keys: &mut Keys) -> Option<String> {
    let name = keys.shift_remove("datasource").filter(|name| !is_blank(name))?;
    Some(name.as_str().map_or_else(|| name.to_string(), |name| name.trim().to_owned()))
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.trim().is_empty(),
        Value::Array(items) => items.iter().all(is_blank),
        _ => false,
    }
}
