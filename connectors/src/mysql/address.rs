//! A `jdbcUrl`, and those of its options that change what a job does. The others tune the Java driver.

use std::fmt;
use std::time::Duration;

use drover_common::{Error, Result};
use drover_connector_api::FileAccess;
use drover_connector_api::convert::Zone;
use drover_connector_api::sql::tls::{Check, OptionFile, TlsOptions};
use drover_connector_api::sql::{Host, JdbcUrl, scheme_of};

use super::family::Family;
use super::snapshot::Mode;

pub const SCHEMES: [&str; 3] = ["mysql", "mariadb", "oceanbase"];
const CONNECT_TIME: Duration = Duration::from_secs(30);
const SILENCE: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encryption {
    Off,
    Preferred,
    Required,
}

#[derive(Clone)]
pub struct Address {
    /// Tried in turn.
    pub hosts: Vec<Host>,
    pub database: Option<String>,
    pub encryption: Encryption,
    pub tls: TlsOptions,
    /// Whether a password may be encrypted with a key that the server has just sent in clear.
    pub trusts_sent_key: bool,
    pub connect_time: Duration,
    /// `socketTimeout`, if the job sets one.
    pub socket_timeout: Option<Duration>,
    pub server_zone: Option<Zone>,
    pub session_variables: Option<String>,
    pub refuses_zero_dates: bool,
    pub allows_load: bool,
    pub allows_several_statements: bool,
    pub snapshot: Mode,
    /// `None` leaves it to the server to say.
    pub family: Option<Family>,
    /// Whether a follower goes on past statements that change no row or column, such as `CREATE INDEX`.
    pub skips_harmless_ddl: bool,
}

impl Address {
    pub fn parse(text: &str, files: &FileAccess) -> Result<Self> {
        let url =
            JdbcUrl::parse(text, &SCHEMES, if scheme_of(text).as_deref() == Some("oceanbase") { 2881 } else { 3306 })?;
        let millis = |name| Ok::<_, Error>(url.number(name)?.filter(|millis| *millis > 0).map(Duration::from_millis));
        let zone = url.option("connectionTimeZone").or(url.option("serverTimezone"));
        let zone = zone.filter(|name| !["SERVER", "LOCAL", "CST", ""].contains(name)).map(|name| match name {
            "CTT" => Zone::new("Asia/Shanghai"),
            name => Zone::new(name).map_err(|error| error.context("serverTimezone")),
        });
        let (encryption, tls) = read_tls(&url, files)?;
        let snapshot = match url.option("snapshot") {
            None | Some("auto") => Mode::Auto,
            Some("unlocked") => Mode::Unlocked,
            Some("off") => Mode::Off,
            Some(_) => return Err(Error::user("the URL's option snapshot must be auto, unlocked or off")),
        };
        Ok(Self {
            snapshot,
            family: url.option("server").map(Family::named).transpose()?,
            encryption,
            tls,
            trusts_sent_key: url.flag("allowPublicKeyRetrieval")?.unwrap_or(true),
            connect_time: millis("connectTimeout")?.unwrap_or(CONNECT_TIME),
            socket_timeout: millis("socketTimeout")?,
            server_zone: zone.transpose()?,
            session_variables: url.option("sessionVariables").filter(|list| !list.is_empty()).map(str::to_owned),
            refuses_zero_dates: url
                .option("zeroDateTimeBehavior")
                .is_some_and(|rule| rule.eq_ignore_ascii_case("exception")),
            allows_load: url.flag("allowLoadLocalInfile")?.or(url.flag("allowLocalInfile")?).unwrap_or(true),
            allows_several_statements: url.flag("allowMultiQueries")?.unwrap_or(false),
            skips_harmless_ddl: url.flag("skipHarmlessDdl")?.unwrap_or(false),
            hosts: url.hosts,
            database: url.database,
        })
    }

    /// With the `socketTimeout` of a plugin's parameters, unless the URL has its own.
    pub fn or_patience(self, socket_timeout: Option<Duration>) -> Self {
        Self { socket_timeout: self.socket_timeout.or(socket_timeout), ..self }
    }

    /// How long the server may be silent while rows are copied.
    pub fn patience(&self) -> Duration {
        self.socket_timeout.unwrap_or(SILENCE)
    }

    pub fn for_each_host(&self) -> impl Iterator<Item = Self> {
        self.hosts.iter().map(|host| Self { hosts: vec![host.clone()], ..self.clone() })
    }
}

/// Takes the options of both MySQL's and MariaDB's driver.
fn read_tls(url: &JdbcUrl, files: &FileAccess) -> Result<(Encryption, TlsOptions)> {
    let refuse = |why: &str| Err(Error::user(format!("the URL's option {why}")));
    let file = |option| url.option(option).map(|path| OptionFile { option, path: path.into() });
    let roots = file("serverSslCert");
    let verifies = url.flag("verifyServerCertificate")?.or(url.flag("trustServerCertificate")?.map(|trusts| !trusts));
    let (encryption, check) = match url.option("sslMode").map(|mode| mode.to_lowercase().replace('-', "_")).as_deref() {
        Some("disabled" | "disable") => (Encryption::Off, Check::Nothing),
        Some("preferred") => (Encryption::Preferred, Check::Nothing),
        Some("required" | "trust") => (Encryption::Required, Check::Nothing),
        Some("verify_ca") => (Encryption::Required, Check::Issuer),
        Some("verify_identity" | "verify_full") => (Encryption::Required, Check::IssuerAndName),
        Some(_) => return refuse("sslMode must be DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY"),
        None if url.flag("useSSL")? == Some(false) => (Encryption::Off, Check::Nothing),
        None if verifies.unwrap_or(roots.is_some()) => (Encryption::Required, Check::Issuer),
        None if url.flag("requireSSL")? == Some(true) => (Encryption::Required, Check::Nothing),
        None => (Encryption::Preferred, Check::Nothing),
    };
    if check > Check::Nothing && roots.is_none() && url.option("trustCertificateKeyStoreUrl").is_some() {
        return refuse("trustCertificateKeyStoreUrl names a Java key store; name a PEM file with serverSslCert");
    }
    let identity = match (file("sslCert"), file("sslKey")) {
        (Some(certificate), Some(key)) => Some((certificate, key)),
        (None, None) if url.option("clientCertificateKeyStoreUrl").is_none() => None,
        _ => return refuse("for a client certificate is sslCert with sslKey, both PEM files"),
    };
    Ok((encryption, TlsOptions { check, roots, identity, files: files.clone() }))
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<String> = self.hosts.iter().map(Host::to_string).collect();
        write!(f, "{}/{}", hosts.join(","), self.database.as_deref().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(options: &str) -> Result<Address> {
        Address::parse(&format!("jdbc:mysql://a/db?{options}"), &FileAccess::Anywhere)
    }

    #[test]
    fn tls_is_as_strict_as_the_url_asks() {
        for (options, encryption, check) in [
            ("useUnicode=true&characterEncoding=gbk", Encryption::Preferred, Check::Nothing),
            ("useSSL=false", Encryption::Off, Check::Nothing),
            ("useSSL=true&requireSSL=true", Encryption::Required, Check::Nothing),
            ("useSSL=true&verifyServerCertificate=true", Encryption::Required, Check::Issuer),
            ("useSSL=false&sslMode=verify-full", Encryption::Required, Check::IssuerAndName),
        ] {
            let address = parse(options).unwrap();
            assert_eq!((address.encryption, address.tls.check), (encryption, check), "{options}");
        }
        assert!(parse("sslMode=VERIFY").is_err());
    }

    #[test]
    fn the_servers_zone_is_read_as_java_writes_it() {
        for options in ["serverTimezone=GMT%2B8", "serverTimezone=GMT+8", "connectionTimeZone=%2B08:00"] {
            assert_eq!(parse(options).unwrap().server_zone.unwrap().fixed_offset(), Some(8 * 3600));
        }
    }
}
