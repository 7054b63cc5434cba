//! Where a cluster's front ends take SQL and loads, and a session for SQL.

use drover_common::{Error, Result};
use drover_connector_api::FileAccess;
use drover_connector_api::sql::tls::{Check, TlsOptions};
use drover_connector_api::sql::{Host, JdbcUrl, Login, first_reachable};
use url::Url;

use super::{System, split_name};
use crate::mysql::address::{Address as SqlAddress, Encryption};
use crate::mysql::wire::{Client, optional};

pub const QUERY_PORT: u16 = 9030;
const HTTP_PORT: u16 = 8030;
/// Set after the job's own `session`, since a limit would lose rows without a word.
const NO_LIMIT: &str = "SET sql_select_limit = 9223372036854775807";

#[derive(Clone)]
pub struct Address {
    pub system: System,
    pub sql: SqlAddress,
    /// Tried in turn.
    pub load_urls: Vec<Url>,
    /// How many copies a new table has, if not as many as the server's default.
    pub replicas: Option<u64>,
}

impl Address {
    pub fn parse(system: System, text: &str, files: &FileAccess) -> Result<Self> {
        let url = JdbcUrl::parse(text, &[system.name(), "mysql"], QUERY_PORT)?;
        let (_, rest) = text.split_once("://").unwrap_or_default();
        let mut sql = SqlAddress::parse(&format!("mysql://{rest}"), files)?;
        sql.hosts.clone_from(&url.hosts);
        let beside_sql = |host: &Host| Host { name: host.name.clone(), port: HTTP_PORT }.to_string();
        let listed: Vec<String> = match url.option("loadUrl") {
            Some(list) => vec![list.to_owned()],
            None => url.hosts.iter().map(beside_sql).collect(),
        };
        Self { system, sql, load_urls: Vec::new(), replicas: url.number("replicationNum")? }.loading_at(&listed)
    }

    /// Each entry lists `host:port` or URLs. Where SQL must be encrypted, so must the rows, unless a URL says otherwise.
    pub fn loading_at(self, entries: &[String]) -> Result<Self> {
        let scheme = if self.sql.encryption == Encryption::Required { "https" } else { "http" };
        let malformed = || Error::user("loadUrl must list host:port, or URLs such as https://host:8050");
        let parse = |entry: &str| {
            let text = if entry.contains("://") { entry.to_owned() } else { format!("{scheme}://{entry}") };
            let is_plain = |url: &Url| url.password().is_none() && url.username().is_empty() && url.query().is_none();
            let url = Url::parse(&text).ok().filter(|url| ["http", "https"].contains(&url.scheme()) && is_plain(url));
            url.ok_or_else(malformed)
        };
        let entries = entries.iter().flat_map(|entry| entry.split([',', ';'])).map(str::trim);
        let load_urls: Vec<Url> = entries.filter(|entry| !entry.is_empty()).map(parse).collect::<Result<_>>()?;
        if load_urls.is_empty() { Err(malformed()) } else { Ok(Self { load_urls, ..self }) }
    }

    /// An `https` URL is checked in full, unless `sslMode` asks for less.
    pub fn load_tls(&self) -> TlsOptions {
        let is_chosen = self.sql.encryption == Encryption::Required;
        TlsOptions { check: if is_chosen { self.sql.tls.check } else { Check::IssuerAndName }, ..self.sql.tls.clone() }
    }

    pub async fn connect(&self, login: &Login) -> Result<Client> {
        let hosts: Vec<SqlAddress> = self.sql.for_each_host().collect();
        let mut client = first_reachable(&hosts, |host| Client::connect(host, login, || true)).await?;
        client.execute("SET query_timeout = 86400").await?;
        for statement in &login.session {
            client.execute(&statement.value).await.map_err(|failure| failure.at(&statement.place))?;
        }
        client.execute(NO_LIMIT).await?;
        // A front end that is not the leader may not have heard of the latest commit.
        optional(client.execute("SYNC").await)?;
        Ok(client)
    }

    /// The database and the table that a job's name stands for.
    pub fn table(&self, written: &str) -> Result<(String, String)> {
        let (database, table) = split_name(written);
        let nameless = || Error::user("no database is named; put it in the URL or in selectedDatabase");
        Ok((database.or_else(|| self.sql.database.clone()).ok_or_else(nameless)?, table))
    }
}
