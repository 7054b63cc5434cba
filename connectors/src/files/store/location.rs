//! A job's `path`, with the keys that say how to reach its store.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_common::{Params, Result};
use drover_connector_api::FileAccess;
use serde_json::Value;

use super::Store;
use super::account::Account;
use super::ftp::Ftp;
use super::ftp_session::FtpSettings;
use super::hdfs::HdfsSettings;
use super::local::Local;
use super::s3::S3Settings;
use super::sftp::Sftp;
use super::ssh::SshSettings;
use super::standard_input::{STANDARD_STREAM, StandardInput};

#[derive(Clone)]
enum Server {
    Local(Local),
    S3(S3Settings),
    Hdfs(HdfsSettings),
    Sftp(SshSettings),
    Ftp(FtpSettings),
    StandardInput,
}

#[derive(Clone)]
pub struct Location {
    server: Server,
    /// What stands before a path in messages: `s3://bucket`, or nothing.
    origin: String,
    pub path: String,
}

impl Location {
    /// `text` is a URL, or else a path on `default_fs` if there is one, or else a local path.
    pub fn new(text: &str, default_fs: Option<&str>, params: &Params, files: &FileAccess) -> Self {
        let (key, (scheme, authority, path)) = match (split_url(text), default_fs) {
            (Some((scheme, "", path)), Some(default)) if scheme == "hdfs" => {
                ("defaultFS", (scheme, split_url(default).map_or("", |url| url.1), path))
            }
            (Some(url), _) => ("path", url),
            (None, None) => ("path", ("file".to_owned(), "", text)),
            (None, Some(default)) => {
                if !text.starts_with('/') {
                    params.refuse("path", format!("{text:?} must start with /"));
                }
                let (scheme, authority, _) = split_url(default).unwrap_or(("hdfs".to_owned(), default, ""));
                ("defaultFS", (scheme, authority, text))
            }
        };
        let has_account = ["ftp", "ftps", "sftp"].contains(&scheme.as_str());
        if authority.contains('@') && !has_account {
            params.refuse(key, "must not hold a login; use accessKey and secretKey, or hadoopUser");
        } else if authority.is_empty() != (scheme == "file") {
            params.refuse(key, "must look like /folder, file:///folder, s3://bucket/folder or hdfs://host:port/folder");
        }
        let host = authority.rsplit('@').next().unwrap_or_default();
        let origin = if scheme == "file" { String::new() } else { format!("{scheme}://{host}") };
        let account = || Account::new(&scheme, authority, params, files);
        let server = match scheme.as_str() {
            "file" if text == STANDARD_STREAM => {
                if matches!(files, FileAccess::Below(_)) {
                    params.refuse(key, "a cluster job has no standard input or output");
                }
                Server::StandardInput
            }
            "s3" | "s3a" | "s3n" => Server::S3(S3Settings::new(authority, params, &hadoop_config(params), files)),
            "hdfs" | "viewfs" => Server::Hdfs(HdfsSettings::new(&origin, params, hadoop_config(params), files)),
            "sftp" => Server::Sftp(SshSettings::new(account(), params, files)),
            "ftp" | "ftps" => Server::Ftp(FtpSettings::new(account(), scheme == "ftps", params, files)),
            other => {
                if other != "file" {
                    params
                        .refuse(key, format!("Drover has no store {other}://; it has local paths, s3://, hdfs://, sftp://, ftp:// and ftps://"));
                }
                Server::Local(Local { files: files.clone(), sync: params.flag("sync").unwrap_or(true) })
            }
        };
        Self { server, path: tidy(path, &origin), origin }
    }

    /// Another place in the same store. `text` is a URL or a path, as a job writes it.
    pub fn at(&self, text: &str) -> Self {
        Self { path: tidy(split_url(text).map_or(text, |(_, _, path)| path), &self.origin), ..self.clone() }
    }

    /// The store belongs to the runtime that made it, so each session makes its own.
    pub fn connect(&self) -> Result<Arc<dyn Store>> {
        Ok(match &self.server {
            Server::Local(disk) => Arc::new(disk.clone()),
            Server::S3(settings) => Arc::new(settings.connect()?),
            Server::Hdfs(settings) => Arc::new(settings.connect()?),
            Server::Sftp(settings) => Arc::new(Sftp::new(settings)),
            Server::Ftp(settings) => Arc::new(Ftp::new(settings)),
            Server::StandardInput => Arc::new(StandardInput),
        })
    }

    /// A path of this store, as a user would write it.
    pub fn show(&self, path: &str) -> String {
        format!("{}{path}", self.origin)
    }

    /// What tells its store from others. The local disk has nothing.
    pub fn address(&self) -> Option<String> {
        match &self.server {
            Server::Local(_) => None,
            Server::S3(settings) => Some(settings.address()),
            Server::Hdfs(_) => Some(self.origin.clone()),
            Server::Sftp(settings) => Some(settings.account.address()),
            Server::Ftp(settings) => Some(settings.account.address()),
            Server::StandardInput => Some("standard input".to_owned()),
        }
    }

    pub fn is_local(&self) -> bool {
        matches!(self.server, Server::Local(_))
    }

    /// Whether this is a local path in a cluster, where each machine may have a different folder of that name.
    pub fn may_be_unshared(&self) -> bool {
        matches!(self.server, Server::Local(Local { files: FileAccess::Below(_), .. }))
    }
}

/// Without doubled or last slashes. Only a local path may be relative.
fn tidy(path: &str, origin: &str) -> String {
    let parts: Vec<&str> = path.split('/').filter(|part| !part.is_empty()).collect();
    let root = if path.starts_with('/') || !origin.is_empty() { "/" } else { "" };
    format!("{root}{}", parts.join("/"))
}

/// Scheme, authority and path. A URL parser would take the wildcard `?` for a query, and decode Hive's `%3A`.
fn split_url(text: &str) -> Option<(String, &str, &str)> {
    let (scheme, rest) = text.trim().split_once("://")?;
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    scheme.chars().all(|c| c.is_ascii_alphanumeric()).then(|| (scheme.to_ascii_lowercase(), authority, path))
}

fn hadoop_config(params: &Params) -> BTreeMap<String, String> {
    let config = match params.value("hadoopConfig") {
        None => Value::Null,
        Some(Value::String(text)) if text.trim().is_empty() => Value::Null,
        // Job generators often pass it as JSON inside a string.
        Some(Value::String(text)) => serde_json::from_str(text).unwrap_or_else(|_| text.as_str().into()),
        Some(value) => value.clone(),
    };
    if !config.is_null() && !config.is_object() {
        params.refuse("hadoopConfig", "must be an object");
    }
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    config.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value))).collect()
}
