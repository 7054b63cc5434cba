//! One connection, which sends plain batches of SQL.

use std::io::ErrorKind::InvalidData;
use std::net::Shutdown;
use std::time::Duration;

use drover_common::{Error, Result};
use drover_connector_api::database::{Probe, TextRow};
use drover_connector_api::sql::{Host, Login};
use socket2::{SockRef, TcpKeepalive};
use tiberius::{AuthMethod, Client, Config, EncryptionLevel, Row, SqlBrowser};
use tokio::net::TcpStream;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

use super::address::{Address, Encryption};
use super::failure::{DriverError, error, timed_out};
use super::values;

/// Microsoft's own drivers set these. Without them a text may be cut, and some indexes refuse all writes.
const SETTINGS: &str = "SET ANSI_NULLS ON; SET ANSI_PADDING ON; SET ANSI_WARNINGS ON; SET ARITHABORT ON; \
    SET CONCAT_NULL_YIELDS_NULL ON; SET QUOTED_IDENTIFIER ON; SET XACT_ABORT OFF; SET TEXTSIZE 2147483647";
/// Commits, counts and whole results depend on these, so they follow the job's own `session`.
const LAST_SETTINGS: &str = "SET IMPLICIT_TRANSACTIONS OFF; SET NOCOUNT OFF; SET ROWCOUNT 0";
/// The most that the server takes with TLS is 16,383.
const PACKET_BYTES: u32 = 16_000;
const APPLICATION: &str = "drover";

pub struct Connection {
    /// Boxed, as is the login's future: each is large enough to fill a stack when many futures hold it.
    pub client: Box<Client<Compat<TcpStream>>>,
    pub closer: Closer,
    pub socket_timeout: Duration,
    /// Each query sees the database at one point in time. Known only of a connection for reading.
    pub has_snapshots: bool,
}

/// A second handle on the socket. Closing the connection is the one way to stop a query without waiting for the server.
pub struct Closer {
    socket: socket2::Socket,
    pub is_closed: bool,
}

impl Closer {
    pub fn close(&mut self) {
        self.is_closed = true;
        // It fails only if the socket is closed already.
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

impl Connection {
    /// Its queries each read a snapshot, if the database allows that.
    pub async fn for_reading(address: &Address, login: &Login) -> Result<Self> {
        let mut connection = Self::log_in(address, login, APPLICATION).await?;
        let asked = "SELECT CASE WHEN is_read_committed_snapshot_on = 1 THEN 'always' \
            WHEN snapshot_isolation_state = 1 THEN 'allowed' END FROM sys.databases WHERE name = DB_NAME()";
        let snapshots = connection.value(asked).await?;
        if snapshots.as_deref() == Some("allowed") {
            connection.execute("SET TRANSACTION ISOLATION LEVEL SNAPSHOT").await?;
        }
        connection.has_snapshots = snapshots.is_some();
        connection.set_up(login).await
    }

    /// `name` is that of its application, by which it can be found among the server's sessions.
    pub async fn for_writing(address: &Address, login: &Login, name: Option<&str>) -> Result<Self> {
        Self::log_in(address, login, name.unwrap_or(APPLICATION)).await?.set_up(login).await
    }

    async fn log_in(address: &Address, login: &Login, application: &str) -> Result<Self> {
        let connecting = tokio::time::timeout(address.login_timeout, Box::pin(negotiate(address, login, application)));
        let connected = connecting.await.unwrap_or_else(|_| Err(timed_out()));
        let mut connection = connected.map_err(|error| error.context(format!("cannot connect to {address}")))?;
        connection.execute(&format!("{SETTINGS}; SET LOCK_TIMEOUT {}", address.lock_timeout.as_millis())).await?;
        Ok(connection)
    }

    async fn set_up(mut self, login: &Login) -> Result<Self> {
        for statement in &login.session {
            self.execute(&statement.value).await.map_err(|error| error.context(&statement.place))?;
        }
        self.execute(LAST_SETTINGS).await?;
        Ok(self)
    }

    /// The rows of the batch's last result, for a caller that tells errors apart by their numbers.
    pub async fn try_rows(&mut self, sql: &str) -> Result<Vec<TextRow>, DriverError> {
        let last = self.client.simple_query(sql).await?.into_results().await?.pop().unwrap_or_default();
        Ok(last.iter().map(|row: &Row| row.cells().map(|(_, cell)| values::text(cell)).collect()).collect())
    }

    pub async fn rows(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        self.try_rows(sql).await.map_err(error)
    }

    /// The first value of the first row, unless it is NULL.
    pub async fn value(&mut self, sql: &str) -> Result<Option<String>> {
        Ok(first_value(self.rows(sql).await?))
    }

    pub async fn execute(&mut self, sql: &str) -> Result<()> {
        self.rows(sql).await.map(drop)
    }

    pub fn probe(&mut self) -> Probe<'_> {
        Probe::new(self, 0)
    }
}

pub fn first_value(rows: Vec<TextRow>) -> Option<String> {
    rows.into_iter().next()?.into_iter().next()?
}

/// Follows a server that has no TLS, or that sends the client on, as Azure's gateway and a listener do.
async fn negotiate(address: &Address, login: &Login, application: &str) -> Result<Connection> {
    let (mut address, mut was_routed) = (address.clone(), false);
    loop {
        match connect(&address, configure(&address, login, application)?).await {
            Ok(connection) => return Ok(connection),
            Err(DriverError::Protocol(why)) if why.contains("encryption level") => match address.encryption {
                Encryption::IfOffered => address.encryption = Encryption::Never,
                _ => return Err(Error::user("the server offers no TLS; encrypt=false connects without it")),
            },
            Err(DriverError::Routing { host, port }) if !was_routed => {
                let name = host.split('\\').next().unwrap_or_default().to_owned();
                (address.host, address.instance, was_routed) = (Host { name, port }, None, true);
            }
            Err(DriverError::Tls(why) | DriverError::Io { kind: InvalidData, message: why }) => {
                return Err(Error::user(format!(
                    "TLS failed: {why}. The option serverCertificate names a certificate to trust, \
                     trustServerCertificate=true checks none, and encrypt=disable is for a server without TLS 1.2"
                )));
            }
            Err(other) => return Err(error(other)),
        }
    }
}

fn configure(address: &Address, login: &Login, application: &str) -> Result<Config> {
    let mut config = Config::new();
    config.host(&address.host.name);
    config.port(address.host.port);
    config.authentication(AuthMethod::sql_server(&login.username, login.password.expose()));
    config.application_name(application);
    config.readonly(address.is_read_only);
    config.packet_size(PACKET_BYTES);
    config.handshake_timeout(None);
    config.command_timeout(Some(address.socket_timeout));
    config.encryption(match address.encryption {
        Encryption::Never => EncryptionLevel::NotSupported,
        Encryption::IfOffered | Encryption::Required => EncryptionLevel::On,
        Encryption::Strict => EncryptionLevel::Strict,
    });
    if let Some(database) = &address.database {
        config.database(database);
    }
    if let Some(name) = &address.name_in_certificate {
        config.hostname_in_certificate(name);
    }
    if !address.checks_certificate {
        config.trust_cert();
    } else if let Some(path) = &address.authority {
        let unreadable = |why| Error::user(format!("serverCertificate: cannot read {}: {why}", path.display()));
        config.trust_cert_ca_bundle(std::fs::read(path).map_err(unreadable)?);
    }
    Ok(config)
}

async fn connect(address: &Address, config: Config) -> Result<Connection, DriverError> {
    let tcp = match &address.instance {
        Some(instance) => {
            let mut browsing = config.clone();
            browsing.instance_name(instance);
            TcpStream::connect_named(&browsing).await?
        }
        None => TcpStream::connect((address.host.name.as_str(), address.host.port)).await?,
    };
    tcp.set_nodelay(true)?;
    let socket = SockRef::from(&tcp).try_clone()?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(30)))?;
    Ok(Connection {
        client: Box::new(Box::pin(Client::connect(config, tcp.compat_write())).await?),
        closer: Closer { socket, is_closed: false },
        socket_timeout: address.socket_timeout,
        has_snapshots: false,
    })
}
