//! One logged-in connection to an FTP server, with or without TLS.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use drover_common::{Error, Params, Result};
use drover_connector_api::FileAccess;
use drover_connector_api::sql::tls::{Check, OptionFile, TlsOptions};
use suppaftp::list::ListParser;
use suppaftp::tokio::{AsyncRustlsConnector, AsyncRustlsFtpStream};
use suppaftp::types::FileType;
use suppaftp::{FtpError, FtpResult, Mode};
use tokio::net::TcpStream;

use super::account::{Account, PASSWORD_VARIABLE};
use super::{Entry, join};

/// The reply for a file or folder that is missing, or that the account may not use.
const UNAVAILABLE: u32 = 550;

#[derive(Clone)]
pub struct FtpSettings {
    pub account: Account,
    /// Whether the server connects to Drover for each transfer.
    is_active: bool,
    tls: Option<TlsOptions>,
}

pub struct Session {
    pub control: AsyncRustlsFtpStream,
    /// Whether it has `MLSD`, whose lines are made for programs.
    lists_facts: bool,
}

pub fn failure(error: FtpError) -> Error {
    match &error {
        FtpError::UnexpectedResponse(reply) => {
            let text = String::from_utf8_lossy(&reply.body).trim().to_owned();
            if text.starts_with('5') { Error::user(text) } else { Error::transient(text) }
        }
        FtpError::SecureError(_) => Error::user(format!("{error}; caFile names the certificates to trust")),
        _ => Error::transient(error),
    }
}

pub fn if_available<T>(answer: FtpResult<T>) -> Result<Option<T>> {
    match answer {
        Err(FtpError::UnexpectedResponse(reply)) if reply.status.code() == UNAVAILABLE => Ok(None),
        answer => answer.map(Some).map_err(failure),
    }
}

impl FtpSettings {
    pub fn new(account: Account, has_tls: bool, params: &Params, files: &FileAccess) -> Self {
        let roots = params.text("caFile").map(|path| OptionFile { option: "caFile", path: PathBuf::from(path) });
        Self {
            account,
            is_active: params.choice("connectPattern", &[("PASV", false), ("PORT", true)]).unwrap_or_default(),
            tls: has_tls.then(|| TlsOptions {
                check: Check::IssuerAndName,
                roots,
                identity: None,
                files: files.clone(),
            }),
        }
    }

    pub async fn log_in(&self) -> Result<Session> {
        let Account { host, port, user, password, timeout, .. } = &self.account;
        let socket = TcpStream::connect((host.as_str(), *port)).await.map_err(Error::transient)?;
        let server = socket.set_nodelay(true).and_then(|()| socket.peer_addr()).map_err(Error::transient)?;
        let mut control = AsyncRustlsFtpStream::connect_with_stream(socket).await.map_err(failure)?;
        if let Some(tls) = &self.tls {
            let connector = AsyncRustlsConnector::from(tokio_rustls::TlsConnector::from(Arc::new(tls.config()?)));
            control = control.into_secure(connector, host).await.map_err(failure)?;
        }
        // The address that a server names may be one behind its NAT, or another machine's.
        control = control.passive_stream_builder(move |named| {
            let address = SocketAddr::new(server.ip(), named.port());
            Box::pin(async move { TcpStream::connect(address).await.map_err(FtpError::ConnectionError) })
        });
        if self.is_active {
            control = control.active_mode(*timeout);
        } else if server.is_ipv6() {
            control.set_mode(Mode::ExtendedPassive);
        }
        let login =
            control.login(user.as_deref().unwrap_or("anonymous"), password.as_ref().map_or("", |it| it.expose()));
        login.await.map_err(|error| match failure(error) {
            error if error.is_retryable() => error,
            error => Error::user(format!("{error}; check username, and password or {PASSWORD_VARIABLE}")),
        })?;
        control.transfer_type(FileType::Binary).await.map_err(failure)?;
        let features = control.feat().await.unwrap_or_default();
        if features.contains_key("UTF8") {
            // Servers that always use it may refuse to be told so.
            control.opts("UTF8", Some("ON")).await.ok();
        }
        Ok(Session { control, lists_facts: features.contains_key("MLST") })
    }
}

/// `20240229123456`, in UTC. A fraction is left out, since not every command gives it.
fn time_of(text: &str) -> Option<SystemTime> {
    Some(utc(jiff::civil::DateTime::strptime("%Y%m%d%H%M%S", text.get(..14)?).ok()?))
}

fn utc(time: jiff::civil::DateTime) -> SystemTime {
    let seconds = jiff::tz::Offset::UTC.to_timestamp(time).map_or(0, |time| time.as_second());
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.max(0).unsigned_abs())
}

/// A line of a listing. `is_complete` tells whether it has the size and time that `stat` would give.
pub struct Listed {
    pub entry: Entry,
    pub is_complete: bool,
}

impl Session {
    pub async fn stat(&mut self, path: &str) -> Result<Option<Entry>> {
        let mut entry = Entry { path: path.to_owned(), is_folder: true, size: 0, modified: SystemTime::UNIX_EPOCH };
        if if_available(self.control.cwd(path).await)?.is_some() {
            return Ok(Some(entry));
        }
        let Some(size) = if_available(self.control.size(path).await)? else { return Ok(None) };
        (entry.is_folder, entry.size) = (false, size as u64);
        entry.modified = utc(self.control.mdtm(path).await.map_err(failure)?);
        Ok(Some(entry))
    }

    /// `None` if the folder cannot be entered.
    pub async fn list(&mut self, folder: &str) -> Result<Option<Vec<Listed>>> {
        // A path after LIST would be taken for a pattern.
        if if_available(self.control.cwd(folder).await)?.is_none() {
            return Ok(None);
        }
        let lines = if self.lists_facts { self.control.mlsd(None).await } else { self.control.list(Some("-a")).await };
        let mut found = Vec::new();
        for line in lines.map_err(failure)?.iter().filter(|line| !line.is_empty() && !line.starts_with("total ")) {
            let listed = if self.lists_facts { of_facts(folder, line) } else { of_ls(folder, line) };
            let listed = listed.ok_or_else(|| Error::user(format!("Drover cannot read the server's line {line:?}")))?;
            if ![".", ".."].contains(&listed.entry.name()) {
                found.push(listed);
            }
        }
        Ok(Some(found))
    }
}

/// `type=file;size=12;modify=20240229123456; name`
fn of_facts(folder: &str, line: &str) -> Option<Listed> {
    let (facts, name) = line.split_once(' ')?;
    let facts = facts.to_ascii_lowercase();
    let fact = |key: &str| facts.split(';').find_map(|fact| fact.strip_prefix(key)?.strip_prefix('='));
    let kind = fact("type")?;
    let size = fact("size").and_then(|size| size.parse().ok());
    let modified = fact("modify").and_then(time_of);
    let name = if ["cdir", "pdir"].contains(&kind) { "." } else { name };
    Some(Listed {
        entry: Entry {
            path: join(folder, name),
            is_folder: kind == "dir",
            size: size.unwrap_or(1),
            modified: modified.unwrap_or(SystemTime::UNIX_EPOCH),
        },
        is_complete: kind == "dir" || (kind == "file" && size.is_some() && modified.is_some()),
    })
}

/// Such a line has only the minute or the day, in the server's zone.
fn of_ls(folder: &str, line: &str) -> Option<Listed> {
    let file = ListParser::parse_posix(line).or_else(|_| ListParser::parse_dos(line)).ok()?;
    let (is_folder, size) = (file.is_directory(), file.size() as u64);
    let entry = Entry { path: join(folder, file.name()), is_folder, size, modified: file.modified() };
    Some(Listed { entry, is_complete: is_folder })
}
