//! Where a job's database is, and how to log in.

use std::time::Duration;

use drover_common::{Error, Params, Result, Secret};
use drover_connector_api::FileAccess;
use drover_connector_api::sql::Login;
use mongodb::options::{AuthMechanism, ConnectionString, HostInfo, ServerAddress, Tls};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

pub const SCHEMES: [&str; 2] = ["mongodb", "mongodb+srv"];
/// A filter may pass over a very large collection before its first answer.
const USUAL_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug)]
pub struct Address {
    /// With the login, as the driver takes it.
    pub url: Secret,
    pub database: String,
    /// For each answer.
    pub timeout: Duration,
}

/// What a job says beside a URL.
#[derive(Default)]
struct Given<'a> {
    username: &'a str,
    password: &'a str,
    database: Option<&'a str>,
    /// The database that keeps the login, unless the URL names one.
    logins: Option<&'a str>,
}

impl Address {
    pub fn parse(url: &str, login: &Login, files: &FileAccess) -> Result<Self> {
        if let Some(statement) = login.session.first() {
            return Err(Error::user("MongoDB has no session statements").context(&statement.place));
        }
        let given = Given { username: &login.username, password: login.password.expose(), ..Given::default() };
        Self::new(url, &given, files)
    }

    /// From DataX's keys, in which a URL may stand for the hosts. `None` after a problem, which is noted in `params`.
    pub fn read(params: &Params, files: &FileAccess) -> Option<Self> {
        let (username, database) = (either(params, "userName", "username"), either(params, "dbName", "database"));
        let password = params.secret("userPassword").or(params.secret("password")).unwrap_or_default();
        let (mut entries, logins) = (params.texts("address"), params.text("authDb"));
        // A datasource leaves its URL there.
        entries.extend(params.objects("connection").iter().flat_map(|connection| connection.texts("jdbcUrl")));
        let mut given = Given {
            username: username.as_deref().unwrap_or_default(),
            password: password.expose(),
            database: database.as_deref(),
            logins: logins.as_deref(),
        };
        let address = match &entries[..] {
            [] => Err(Error::user("is required: a list of host:port, or a mongodb:// URL")),
            [url] if url.contains("://") => Self::new(url, &given, files),
            _ if entries.iter().any(|entry| entry.contains(['/', '@', '?'])) => {
                Err(Error::user("takes either a list of host:port, or one mongodb:// URL"))
            }
            hosts => {
                given.logins = given.logins.or(given.database);
                let hosts: Vec<&str> = hosts.iter().map(|host| host.trim()).collect();
                Self::new(&format!("mongodb://{}", hosts.join(",")), &given, files)
            }
        };
        address.map_err(|why| params.refuse("address", why)).ok()
    }

    fn new(url: &str, given: &Given, files: &FileAccess) -> Result<Self> {
        let parts = url.trim().trim_start_matches("jdbc:").split_once("://");
        let (scheme, rest) = parts
            .filter(|(scheme, _)| SCHEMES.contains(scheme))
            .ok_or_else(|| Error::user("write the URL as mongodb://host:port/database"))?;
        let (location, options) = rest.split_once('?').unwrap_or((rest, ""));
        if options.contains('@') && !location.contains(['@', '/']) {
            return Err(Error::user("a ? in the URL's password must be written as %3F"));
        }
        let (login, location) = location.rsplit_once('@').unwrap_or(("", location));
        let (hosts, path) = location.split_once('/').unwrap_or((location, ""));
        let (username, password) = login.split_once(':').unwrap_or((login, ""));

        let encoded = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
        let chosen = |key: &str, in_url: &str| if key.is_empty() { in_url.to_owned() } else { encoded(key) };
        let login = match (chosen(given.username, username), chosen(given.password, password)) {
            (username, _) if username.is_empty() => username,
            (username, password) if password.is_empty() => format!("{username}@"),
            (username, password) => format!("{username}:{password}@"),
        };
        let mut options: Vec<String> = options.split('&').filter(|one| !one.is_empty()).map(str::to_owned).collect();
        let names_logins = options.iter().any(|option| option.to_lowercase().starts_with("authsource="));
        let logins = given.logins.filter(|_| !names_logins && !login.is_empty());
        options.extend(logins.map(|database| format!("authSource={}", encoded(database))));
        let url = format!("{scheme}://{login}{hosts}/{path}?{}", options.join("&"));
        let url = url.trim_end_matches('?');

        let parsed = ConnectionString::parse(url).map_err(|error| Error::user(&error.kind))?;
        confine(&parsed, files)?;
        // The driver checks this option, and does not use it.
        let millis: Option<u64> =
            options.iter().find_map(|option| option.to_lowercase().strip_prefix("sockettimeoutms=")?.parse().ok());
        let database = given.database.map(|name| name.trim().to_owned()).or(parsed.default_database);
        Ok(Self {
            url: Secret::new(url),
            database: database
                .ok_or_else(|| Error::user("no database is named; end the URL in /NAME, or set dbName"))?,
            timeout: millis.filter(|millis| *millis > 0).map_or(USUAL_TIMEOUT, Duration::from_millis),
        })
    }
}

pub fn either(params: &Params, key: &str, alias: &str) -> Option<String> {
    params.text(key).or(params.text(alias))
}

/// Keeps a URL from using files, sockets or cloud credentials of the machine that runs the job.
fn confine(url: &ConnectionString, files: &FileAccess) -> Result<()> {
    if let Some(Tls::Enabled(tls)) = &url.tls {
        tls.ca_file_path.iter().chain(&tls.cert_key_file_path).try_for_each(|path| files.permit(path))?;
    }
    if let HostInfo::HostIdentifiers(hosts) = &url.host_info
        && !hosts.iter().all(|host| matches!(host, ServerAddress::Tcp { .. }))
    {
        return Err(Error::user("a socket file cannot be used; give a host and a port"));
    }
    use AuthMechanism::{MongoDbX509, Plain, ScramSha1, ScramSha256};
    match url.credential.as_ref().and_then(|credential| credential.mechanism.as_ref()) {
        None | Some(ScramSha1 | ScramSha256 | MongoDbX509 | Plain) => Ok(()),
        Some(_) => Err(Error::user("authMechanism must be SCRAM-SHA-1, SCRAM-SHA-256, MONGODB-X509 or PLAIN")),
    }
}
