//! A `jdbcUrl` in any of the forms that ClickHouse's drivers take, with the job's login.

use std::time::Duration;

use drover_common::{Error, Result, Secret};
use drover_connector_api::FileAccess;
use drover_connector_api::database::Access;
use drover_connector_api::sql::tls::{Check, OptionFile, TlsOptions};
use drover_connector_api::sql::{Host, JdbcUrl, Login};

use super::settings::{self, Settings};

pub const SCHEMES: &[&str] = &["clickhouse", "ch"];
const HTTP_PORT: u16 = 8123;
const HTTPS_PORT: u16 = 8443;
/// A query that sorts or aggregates says nothing until it has read all its rows.
const USUAL_PATIENCE: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug)]
pub struct Address {
    /// The first that answers is used.
    pub hosts: Vec<Host>,
    pub database: Option<String>,
    pub user: String,
    pub password: Secret,
    pub tls: Option<TlsOptions>,
    pub timeout: Duration,
    /// Those of the job's `session`.
    pub settings: Settings,
}

impl Address {
    pub fn parse(text: &str, login: &Login, files: &FileAccess) -> Result<Self> {
        let protocol = text.split_once("://").and_then(|(head, _)| head.rsplit(':').next()).unwrap_or_default();
        let protocol = protocol.to_ascii_lowercase();
        if matches!(&*protocol, "tcp" | "tcps" | "grpc" | "grpcs") {
            return Err(Error::user("Drover reaches ClickHouse over HTTP; write jdbc:clickhouse://host:8123/database"));
        }
        let is_secure = protocol == "https" || JdbcUrl::parse(text, SCHEMES, HTTP_PORT)?.flag("ssl")? == Some(true);
        let url = JdbcUrl::parse(text, SCHEMES, if is_secure { HTTPS_PORT } else { HTTP_PORT })?;
        if !is_secure && ["sslrootcert", "sslcert", "sslkey"].iter().any(|option| url.option(option).is_some()) {
            return Err(Error::user("the URL names a certificate, but would connect in clear; add ssl=true"));
        }
        let mut settings = Settings::new();
        for statement in &login.session {
            settings.extend(settings::parse(&statement.value).map_err(|error| error.context(&statement.place))?);
        }
        let password = url.option("password").filter(|_| login.password.expose().is_empty());
        let timeout = url.number("socket_timeout")?.filter(|millis| *millis > 0);
        Ok(Self {
            database: url.database.clone().or(url.option("database").map(str::to_owned)),
            user: login.username.clone(),
            password: password.map_or_else(|| login.password.clone(), Secret::new),
            tls: is_secure.then(|| tls_options(&url, files)).transpose()?,
            timeout: timeout.map_or(USUAL_PATIENCE, Duration::from_millis),
            settings,
            hosts: url.hosts,
        })
    }

    /// That of one of a target's connections.
    pub fn of(target: &Access, connection: usize) -> Result<Self> {
        let keys = target.writer_keys()?;
        Self::parse(keys.connections[connection].value.expose(), &keys.login, &target.context.files)
    }
}

fn tls_options(url: &JdbcUrl, files: &FileAccess) -> Result<TlsOptions> {
    let check = match url.option("sslmode").map(str::to_ascii_lowercase).as_deref() {
        None | Some("strict") => Check::IssuerAndName,
        Some("none") => Check::Nothing,
        Some(_) => return Err(Error::user("the URL's option sslmode must be strict or none")),
    };
    let file = |option: &'static str| url.option(option).map(|path| OptionFile { option, path: path.into() });
    let identity = match (file("sslcert"), file("sslkey")) {
        (None, None) => None,
        (Some(certificate), Some(key)) => Some((certificate, key)),
        _ => return Err(Error::user("the URL must have both sslcert and sslkey, or neither")),
    };
    Ok(TlsOptions { check, roots: file("sslrootcert"), identity, files: files.clone() })
}
