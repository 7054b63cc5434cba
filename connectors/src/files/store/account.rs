//! An account on an FTP or SFTP server.

use std::time::Duration;

use drover_common::{Error, Params, Result, Secret};
use drover_connector_api::FileAccess;

use super::inherited;

/// A URL is shown in messages and lists, so it may not hold the password.
pub const PASSWORD_VARIABLE: &str = "DROVER_FTP_PASSWORD";
const USUAL_TIMEOUT_MILLIS: u64 = 60_000;

#[derive(Clone)]
pub struct Account {
    /// `sftp://host:port`, for messages.
    pub origin: String,
    pub host: String,
    pub port: u16,
    pub user: Option<String>,
    pub password: Option<Secret>,
    /// How long the server may be silent.
    pub timeout: Duration,
}

impl Account {
    /// `authority` is `user@host:port`, of which only the host is needed.
    pub fn new(scheme: &str, authority: &str, params: &Params, files: &FileAccess) -> Self {
        let (user, server) = authority.rsplit_once('@').map_or((None, authority), |(user, rest)| (Some(user), rest));
        if user.is_some_and(|user| user.contains(':')) {
            params.refuse("path", format!("must not hold a password; set password, or {PASSWORD_VARIABLE}"));
        }
        let url = url::Url::parse(&format!("ssh://{server}")).ok().filter(|url| url.has_host());
        if url.is_none() {
            params.refuse("path", format!("must look like {scheme}://user@host:port/folder"));
        }
        let host = url.as_ref().and_then(|url| url.host_str()).unwrap_or_default();
        let port = url.as_ref().and_then(url::Url::port).unwrap_or(if scheme == "sftp" { 22 } else { 21 });
        let timeout = params.number("timeout").filter(|&millis| millis > 0).unwrap_or(USUAL_TIMEOUT_MILLIS);
        Self {
            origin: format!("{scheme}://{host}:{port}"),
            host: host.trim_matches(['[', ']']).to_owned(),
            port,
            user: params.text("username").or(user.map(str::to_owned)),
            password: params.secret("password").or_else(|| inherited(files, PASSWORD_VARIABLE).map(Secret::new)),
            timeout: Duration::from_millis(timeout),
        }
    }

    /// Accounts on one server often see different folders under one name.
    pub fn address(&self) -> String {
        self.origin.replacen("://", &format!("://{}@", self.user.as_deref().unwrap_or_default()), 1)
    }

    /// Bounds a call, and says in its error what it was for.
    pub async fn call<T>(&self, action: &str, path: &str, call: impl Future<Output = Result<T>>) -> Result<T> {
        let silent = |_| {
            Error::transient(format!("the server was silent for {:?}; timeout sets how long to wait", self.timeout))
        };
        let answer = tokio::time::timeout(self.timeout, call).await.map_err(silent).flatten();
        answer.map_err(|error| error.context(format!("cannot {action} {}{path}", self.origin)))
    }
}

/// A folder and those above it, from the top.
pub fn folders_to(folder: &str) -> impl Iterator<Item = &str> {
    folder.match_indices('/').skip(1).map(|(end, _)| &folder[..end]).chain([folder])
}
