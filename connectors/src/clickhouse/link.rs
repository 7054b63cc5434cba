//! One server, and the requests to it.

use std::time::Duration;

use drover_common::{Error, Result};
use drover_connector_api::database::Probe;
use drover_connector_api::sql::{Host, first_reachable};
use reqwest::{Method, RequestBuilder, Response};
use url::Url;

use super::address::Address;
use super::failure::Exception;
use super::quote;
use super::settings::{self, Purpose, Settings};
use crate::http::{self, Client};

const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
/// Of a reply that is not a job's rows.
const LONGEST_REPLY: usize = 64 << 20;
const LONGEST_ERROR: usize = 64 << 10;

/// What only the server itself can refuse, beside the failures to reach it.
pub type Verdict<T> = Result<Result<T, Exception>>;

#[derive(Clone)]
pub struct Link {
    pub client: Client,
    pub address: Address,
    pub settings: Settings,
    pub server: ServerInfo,
    base: Url,
}

#[derive(Clone, Debug, Default)]
pub struct ServerInfo {
    pub id: String,
    pub database: String,
    pub zone: String,
    /// Its dates reach from the year 0 to 9999, and not only from 1900 to 2299.
    pub has_all_years: bool,
    /// The job wants tables read as if merged, but the account may not ask for that by a setting.
    pub lacks_final: bool,
}

impl Link {
    pub async fn open(address: &Address, purpose: Purpose) -> Result<Self> {
        let open = |host| async move {
            let silent = |_| Error::transient("the server does not answer");
            let greeted = tokio::time::timeout(GREETING_TIMEOUT, Self::greet(address, host, purpose)).await;
            greeted.map_err(silent).flatten().map_err(|error| error.context(format!("ClickHouse at {host}")))
        };
        first_reachable(&address.hosts, open).await
    }

    /// Asks for the settings first, since an unknown one, or one that the account may not change, fails every request.
    async fn greet(address: &Address, host: &Host, purpose: Purpose) -> Result<Self> {
        let scheme = if address.tls.is_some() { "https" } else { "http" };
        let mut link = Self {
            client: Client::new(address.tls.as_ref(), address.timeout)?,
            address: address.clone(),
            settings: address.settings.clone(),
            server: ServerInfo::default(),
            base: Url::parse(&format!("{scheme}://{host}/")).map_err(Error::user)?,
        };
        let names: Vec<String> = settings::pins(purpose).map(|pin| quote::text(pin.name)).collect();
        let sql = format!(
            "SELECT name, value, readonly OR toUInt8(getSetting('readonly')) = 1, serverUUID(), currentDatabase(), \
             timezone(), concat(toString(toDateTime64OrZero('9999-01-02 00:00:00', 0, 'UTC')), \
             toString(toDate32OrZero('0001-01-02'))) LIKE '9999-%0001-%' FROM system.settings WHERE name IN ({})",
            names.join(", ")
        );
        let rows = link.rows::<7>(&sql).await?;
        let [.., id, database, zone, has_all_years] = rows.first().ok_or_else(not_clickhouse)?.clone();
        link.server = ServerInfo { id, database, zone, has_all_years: has_all_years == "1", lacks_final: false };
        for pin in settings::pins(purpose).filter(|pin| pin.is_essential || !address.settings.contains_key(pin.name)) {
            let found = rows.iter().find(|[name, ..]| name == pin.name);
            match found.map(|[_, value, is_fixed, ..]| (value, is_fixed == "1" || is_fixed == "true")) {
                Some((value, _)) if value == pin.value => {}
                Some((_, false)) => drop(link.settings.insert(pin.name.to_owned(), pin.value.to_owned())),
                Some((value, true)) if pin.is_essential => {
                    return Err(Error::user(format!(
                        "the account has {} = {value} and may not change it, but Drover needs {} to lose no row; \
                         change its profile, and give a writer readonly = 0",
                        pin.name, pin.value
                    )));
                }
                Some(_) | None => link.server.lacks_final |= pin.name == "final",
            }
        }
        Ok(link)
    }

    pub fn probe(&mut self) -> Probe<'_> {
        Probe::new(self, 0)
    }

    /// Its body is to start with the SQL.
    pub fn request(&self, options: &[(&str, &str)]) -> RequestBuilder {
        let mut url = self.base.clone();
        let database = self.address.database.as_deref().map(|name| ("database", name));
        let settings = self.settings.iter().filter(|(name, _)| options.iter().all(|(given, _)| given != name));
        url.query_pairs_mut().extend_pairs(database).extend_pairs(options).extend_pairs(settings);
        self.client.request(Method::POST, url).basic_auth(&self.address.user, Some(self.address.password.expose()))
    }

    pub async fn send(&self, sql: &str, options: &[(&str, &str)]) -> Verdict<Response> {
        self.judge(self.client.send(self.request(options).body(sql.to_owned())).await?).await
    }

    async fn judge(&self, response: Response) -> Verdict<Response> {
        let status = response.status();
        if status.is_success() && !response.headers().contains_key("x-clickhouse-exception-code") {
            return Ok(Ok(response));
        }
        let text = self.client.text(response, LONGEST_ERROR).await?;
        Exception::find(&text).map(Err).ok_or_else(|| http::refusal(status, &text))
    }

    /// Waits for the end of a statement that gives no rows.
    pub async fn outcome(&self, response: Response) -> Verdict<()> {
        match self.judge(response).await? {
            Ok(response) => Ok(Exception::find(&self.client.text(response, LONGEST_ERROR).await?).map_or(Ok(()), Err)),
            Err(exception) => Ok(Err(exception)),
        }
    }

    pub async fn try_execute(&self, sql: &str, options: &[(&str, &str)]) -> Verdict<()> {
        let options = [options, &[("wait_end_of_query", "1"), ("default_format", "Null")]].concat();
        self.outcome(self.client.send(self.request(&options).body(sql.to_owned())).await?).await
    }

    pub async fn execute(&self, sql: &str) -> Result<()> {
        Ok(self.try_execute(sql, &[]).await??)
    }

    /// The first values of each row of a small result, in one round trip.
    pub async fn rows<const N: usize>(&self, sql: &str) -> Result<Vec<[String; N]>> {
        let response = self.send(sql, &[("wait_end_of_query", "1"), ("default_format", "TabSeparated")]).await??;
        let text = self.client.text(response, LONGEST_REPLY).await?;
        let row = |line: &str| {
            let values: Vec<String> = line.split('\t').take(N).map(|value| quote::unescape(value, None)).collect();
            values.try_into().map_err(|_| Exception::find(line).map_or_else(not_clickhouse, Error::from))
        };
        if text.len() >= LONGEST_REPLY {
            return Err(Error::user("the server's description of its tables is over 64 MiB"));
        }
        text.split_terminator('\n').map(row).collect()
    }

    pub async fn column(&self, sql: &str) -> Result<Vec<String>> {
        Ok(self.rows(sql).await?.into_iter().map(|[value]| value).collect())
    }
}

fn not_clickhouse() -> Error {
    Error::user("the answer is not ClickHouse's; the URL must name its HTTP port, which is usually 8123 or 8443")
}
