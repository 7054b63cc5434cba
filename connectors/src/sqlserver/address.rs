//! SQL Server's URLs: JDBC's `jdbc:sqlserver://host\instance:port;name=value`, and `sqlserver://host:port/database?…`.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use drover_common::{Error, Result};
use drover_connector_api::FileAccess;
use drover_connector_api::sql::{Host, JdbcUrl};

pub const SCHEMES: &[&str] = &["sqlserver", "mssql"];
const USUAL_PORT: u16 = 1433;
/// Where the SQL Server Browser tells the port of a named instance.
const BROWSER_PORT: u16 = 1434;
const USUAL_LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
/// A query may sort for long before its first row, and nothing tells that from a stalled connection.
const USUAL_SOCKET_TIMEOUT: Duration = Duration::from_secs(3600);
const USUAL_LOCK_TIMEOUT: Duration = Duration::from_secs(600);

/// It holds no login, so it may be printed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// With an instance, the port is that of the Browser.
    pub host: Host,
    pub instance: Option<String>,
    pub database: Option<String>,
    pub encryption: Encryption,
    pub checks_certificate: bool,
    /// A file of certificates to trust beside the system's.
    pub authority: Option<PathBuf>,
    pub name_in_certificate: Option<String>,
    pub is_read_only: bool,
    /// A reader may copy masked values, and only the rows that a policy shows.
    pub allows_masking: bool,
    pub allows_row_security: bool,
    pub login_timeout: Duration,
    pub socket_timeout: Duration,
    pub lock_timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encryption {
    Never,
    IfOffered,
    Required,
    /// TDS 8, in which TLS comes before all else.
    Strict,
}

/// The options of either form, whose names may be in any case.
struct Options {
    url: JdbcUrl,
    properties: Vec<(String, String)>,
}

impl Address {
    pub fn parse(text: &str, files: &FileAccess) -> Result<Self> {
        let (options, instance) = Options::parse(text.trim())?;
        options.refuse_what_is_lacking()?;
        let [host] = &options.url.hosts[..] else {
            return Err(Error::user("the URL takes one host; name the listener of an availability group"));
        };
        let given_port = options.number("portNumber")?.or(options.number("port")?).unwrap_or(host.port.into());
        let given_port = u16::try_from(given_port).map_err(|_| Error::user("the URL's port is not valid"))?;
        // As in JDBC, a port is used in place of an instance's name.
        let instance = options.text("instanceName").or(instance).filter(|_| given_port == 0);
        let usual_port = if instance.is_some() { BROWSER_PORT } else { USUAL_PORT };
        let name = options.text("serverName").unwrap_or_else(|| host.name.clone());

        let authority = options.text("serverCertificate").map(PathBuf::from);
        authority.iter().try_for_each(|path| files.permit(path))?;
        let trusts = options.flag("trustServerCertificate")?;
        let asks_for_check = trusts == Some(false) || authority.is_some();
        let encryption = match options.text("encrypt").map(|value| value.to_lowercase()).as_deref() {
            None if asks_for_check => Encryption::Required,
            None | Some("false" | "no" | "optional") => Encryption::IfOffered,
            Some("true" | "yes" | "mandatory") => Encryption::Required,
            Some("strict") => Encryption::Strict,
            Some("disable") => Encryption::Never,
            Some(_) => return Err(Error::user("the URL's option encrypt must be true, false, strict or disable")),
        };
        let time = |name: &str, unit: fn(u64) -> Duration, usual: Duration| -> Result<Duration> {
            Ok(options.number(name)?.filter(|count| *count > 0).map_or(usual, |count| unit(count.min(i32::MAX as u64))))
        };
        Ok(Self {
            host: Host { name, port: if given_port == 0 { usual_port } else { given_port } },
            instance,
            database: options.text("databaseName").or(options.text("database")).or(options.url.database.clone()),
            encryption,
            checks_certificate: encryption == Encryption::Strict
                || encryption == Encryption::Required && trusts != Some(true),
            authority,
            name_in_certificate: options.text("hostNameInCertificate"),
            is_read_only: options
                .text("applicationIntent")
                .is_some_and(|intent| intent.eq_ignore_ascii_case("readonly")),
            allows_masking: options.flag("allowMasking")? == Some(true),
            allows_row_security: options.flag("allowRowSecurity")? == Some(true),
            login_timeout: time("loginTimeout", Duration::from_secs, USUAL_LOGIN_TIMEOUT)?,
            socket_timeout: time("socketTimeout", Duration::from_millis, USUAL_SOCKET_TIMEOUT)?,
            lock_timeout: time("lockTimeout", Duration::from_millis, USUAL_LOCK_TIMEOUT)?,
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.instance {
            Some(instance) => write!(f, "{}\\{instance}", self.host.name),
            None => write!(f, "{}", self.host),
        }
    }
}

impl Options {
    /// Also gives the instance that follows the host's name.
    fn parse(text: &str) -> Result<(Self, Option<String>)> {
        // A semicolon after a `?` is part of an option's value.
        let end = text.find([';', '?']).filter(|end| text[*end..].starts_with(';')).unwrap_or(text.len());
        let (location, properties) = text.split_at(end);
        let (mut location, mut instance) = (location.to_owned(), None);
        if let Some(start) = location.find(['\\', '?']).filter(|start| location[*start..].starts_with('\\')) {
            let end = location[start..].find([':', '/', '?']).map_or(location.len(), |length| start + length);
            instance = Some(location.drain(start..end).skip(1).collect());
        }
        if location.ends_with("://") {
            location.push_str("localhost");
        }
        Ok((Self { url: JdbcUrl::parse(&location, SCHEMES, 0)?, properties: parse_properties(properties)? }, instance))
    }

    fn text(&self, name: &str) -> Option<String> {
        let property = self.properties.iter().rfind(|(given, _)| given.eq_ignore_ascii_case(name));
        let value = property.map(|(_, value)| value.as_str()).or_else(|| self.url.option(name));
        value.filter(|value| !value.is_empty()).map(str::to_owned)
    }

    fn flag(&self, name: &str) -> Result<Option<bool>> {
        let invalid = |_| Error::user(format!("the URL's option {name} must be true or false"));
        self.text(name).map(|value| value.to_lowercase().parse().map_err(invalid)).transpose()
    }

    /// JDBC writes -1 for "no limit", which is here the usual one.
    fn number(&self, name: &str) -> Result<Option<u64>> {
        let invalid = |_| Error::user(format!("the URL's option {name} must be a whole number"));
        self.text(name).filter(|value| value != "-1").map(|value| value.parse().map_err(invalid)).transpose()
    }

    fn refuse_what_is_lacking(&self) -> Result<()> {
        let method = self.text("authentication").map(|method| method.to_lowercase());
        if self.flag("integratedSecurity")? == Some(true)
            || method.is_some_and(|method| method != "sqlpassword" && method != "notspecified")
        {
            return Err(Error::user(
                "Drover has no Windows, Kerberos or Entra login; use a SQL Server login, by username and password",
            ));
        }
        if self.text("trustStore").is_some() {
            return Err(Error::user(
                "Drover reads no Java trustStore; name a PEM file in the option serverCertificate",
            ));
        }
        if self.text("columnEncryptionSetting").is_some_and(|setting| setting.eq_ignore_ascii_case("enabled")) {
            return Err(Error::user(
                "Drover does not decrypt Always Encrypted columns; remove columnEncryptionSetting",
            ));
        }
        Ok(())
    }
}

/// Reads `;name=value;name={val;ue}`. In braces, `}}` is one brace.
fn parse_properties(mut rest: &str) -> Result<Vec<(String, String)>> {
    let malformed = || Error::user("write the URL as jdbc:sqlserver://host:port;databaseName=name;option=value");
    let mut properties = Vec::new();
    loop {
        rest = rest.trim_start_matches([';', ' ']);
        if rest.is_empty() {
            return Ok(properties);
        }
        let (name, after) = rest.split_once('=').filter(|(name, _)| !name.contains(';')).ok_or_else(malformed)?;
        let value;
        (value, rest) = match after.trim_start().strip_prefix('{') {
            Some(braced) => {
                let end = braced.replace("}}", "  ").find('}').ok_or_else(malformed)?;
                (braced[..end].replace("}}", "}"), &braced[end + 1..])
            }
            None => {
                let (plain, rest) = after.split_once(';').unwrap_or((after, ""));
                (plain.trim().to_owned(), rest)
            }
        };
        properties.push((name.trim().to_owned(), value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Address {
        Address::parse(url, &FileAccess::Anywhere).unwrap()
    }

    #[test]
    fn both_forms_name_the_same_database() {
        let jdbc = parse("jdbc:sqlserver://db:1444; DatabaseName={a;b}}};encrypt=true;");
        assert_eq!(jdbc, parse("sqlserver://db:1444/a%3Bb%7D?encrypt=true"));
        assert_eq!((jdbc.database.as_deref(), jdbc.checks_certificate), (Some("a;b}"), true));
    }

    #[test]
    fn a_port_is_used_in_place_of_an_instance() {
        assert_eq!(parse(r"jdbc:sqlserver://db\SQLEXPRESS;databaseName=a").to_string(), r"db\SQLEXPRESS");
        assert_eq!(parse(r"jdbc:sqlserver://db\SQLEXPRESS:1500").to_string(), "db:1500");
        assert_eq!(parse("jdbc:sqlserver://;serverName=db").to_string(), "db:1433");
    }
}
