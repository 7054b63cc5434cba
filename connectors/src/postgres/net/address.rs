//! Where a server is and how to get in: a JDBC URL's options, and the choice among its hosts.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use drover_common::{Error, Result, Secret};
use drover_connector_api::FileAccess;
use drover_connector_api::sql::{Host, JdbcUrl, Login, first_reachable};

use super::tls::Tls;
use super::{Connection, SessionStatement, reserve};
use crate::postgres::Dialect;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// A connection that was in use so lately is taken to be alive.
const JUST_NOW: Duration = Duration::from_secs(1);

/// What a host must be for a job to use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Any,
    Primary,
    Standby,
}

/// One JDBC URL.
#[derive(Clone, Debug)]
pub struct Address {
    url: JdbcUrl,
    /// As it was written.
    text: Secret,
    pub(super) dialect: Dialect,
    pub(super) tls: Tls,
    /// Each is looked for among all hosts before the next.
    roles: &'static [Role],
    pub(super) connect_timeout: Duration,
    pub(super) socket_timeout: Option<Duration>,
}

impl Address {
    pub fn parse(text: &str, dialect: Dialect, files: &FileAccess) -> Result<Self> {
        let schemes: &[&str] = match dialect {
            Dialect::Postgres => &["postgresql", "postgres"],
            Dialect::Gauss => &["opengauss", "gaussdb", "postgresql"],
        };
        let url = JdbcUrl::parse(text, schemes, 5432)?;
        let seconds = |name| Ok::<_, Error>(url.number(name)?.filter(|count| *count > 0).map(Duration::from_secs));
        let roles: &[Role] = match url.option("targetServerType").map(str::to_ascii_lowercase).as_deref() {
            None | Some("any") => &[Role::Any],
            Some("primary" | "master") => &[Role::Primary],
            Some("secondary" | "slave") => &[Role::Standby],
            Some("preferprimary") => &[Role::Primary, Role::Any],
            Some("prefersecondary" | "preferslave") => &[Role::Standby, Role::Any],
            Some(_) => {
                let choices = "any, primary, secondary, preferPrimary or preferSecondary";
                return Err(Error::user(format!("the URL's option targetServerType must be {choices}")));
            }
        };
        Ok(Self {
            dialect,
            tls: Tls::read(&url, files)?,
            roles,
            connect_timeout: seconds("loginTimeout")?.or(seconds("connectTimeout")?).unwrap_or(CONNECT_TIMEOUT),
            socket_timeout: seconds("socketTimeout")?,
            text: Secret::new(text),
            url,
        })
    }

    /// Passes over the standbys among several hosts.
    pub fn for_writing(self) -> Self {
        Self { roles: if self.url.hosts.len() > 1 { &[Role::Primary] } else { &[Role::Any] }, ..self }
    }
}

/// One host, with all that is needed to log in to it.
#[derive(Debug)]
pub struct Endpoint {
    pub(super) address: Address,
    pub(super) host: Host,
    pub(super) user: String,
    pub(super) password: Secret,
    role: Role,
    /// Learnt by the first connection that begins a transaction.
    pub(super) is_pooled: OnceLock<bool>,
    /// A pooler has refused a login that had the startup parameter `options`.
    pub(super) refuses_options: AtomicBool,
}

impl Endpoint {
    pub fn dialect(&self) -> Dialect {
        self.address.dialect
    }

    pub fn on_next_port(&self) -> Self {
        Self {
            address: self.address.clone(),
            host: Host { port: self.host.port.wrapping_add(1), ..self.host.clone() },
            user: self.user.clone(),
            password: self.password.clone(),
            role: self.role,
            is_pooled: self.is_pooled.clone(),
            refuses_options: AtomicBool::new(false),
        }
    }

    pub(super) fn is_same_login(&self, other: &Self) -> bool {
        (self.dialect(), &self.address.text, &self.host) == (other.dialect(), &other.address.text, &other.host)
            && (&self.user, &self.password) == (&other.user, &other.password)
    }

    pub fn socket_timeout(&self) -> Option<Duration> {
        self.address.socket_timeout
    }

    pub fn is_known_to_be_pooled(&self) -> bool {
        self.is_pooled.get() == Some(&true)
    }

    pub(super) fn database(&self) -> &str {
        self.address.url.database.as_deref().unwrap_or(&self.user)
    }

    pub(super) fn application_name(&self) -> &str {
        self.address.url.option("ApplicationName").unwrap_or("drover")
    }

    /// The server's command-line options for the session.
    pub(super) fn options(&self) -> Option<String> {
        let url = &self.address.url;
        let escaped = |path: &str| path.replace('\\', r"\\").replace(' ', r"\ ");
        let search_path = url.option("currentSchema").map(|path| format!("-c search_path={}", escaped(path)));
        let given = url.option("options").map(|options| options.replace("-c+", "-c ").replace("+-c", " -c"));
        given.into_iter().chain(search_path).reduce(|all, next| format!("{all} {next}"))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.host, self.database())
    }
}

/// One entry of a job's `connection`: hosts that serve the same data, in the order in which they are tried.
pub struct Server {
    endpoints: Vec<(usize, Arc<Endpoint>)>,
    session: Vec<SessionStatement>,
    place: String,
    /// What the next login gets without its four round trips.
    spare: Mutex<Option<Spare>>,
}

struct Spare {
    host: usize,
    connection: Connection,
    since: Instant,
}

impl Drop for Server {
    fn drop(&mut self) {
        let spare = self.spare().take();
        if let Some(Spare { connection, .. }) = spare {
            self.release(connection);
        }
    }
}

impl Server {
    pub fn new(addresses: &[Address], login: &Login, place: &str) -> Self {
        let mut endpoints = Vec::new();
        for address in addresses {
            let given = |own: &str, option| {
                if own.is_empty() { address.url.option(option).unwrap_or_default() } else { own }.to_owned()
            };
            for role in address.roles {
                endpoints.extend(address.url.hosts.iter().map(|host| Endpoint {
                    address: address.clone(),
                    host: host.clone(),
                    user: given(&login.username, "user"),
                    password: Secret::new(given(login.password.expose(), "password")),
                    role: *role,
                    // No pooler speaks GaussDB's login.
                    is_pooled: if address.dialect == Dialect::Gauss { false.into() } else { OnceLock::new() },
                    refuses_options: AtomicBool::new(false),
                }));
            }
        }
        let endpoints = endpoints.into_iter().map(Arc::new).enumerate().collect();
        let session = login.session.iter().map(|sql| SessionStatement::of_job(&sql.value, &sql.place)).collect();
        Self { endpoints, session, place: place.to_owned(), spare: Mutex::default() }
    }

    /// A connection to the first host that will do. The URL's options and the job's `session` statements hold in
    /// the transactions that it begins.
    pub async fn connect(&self) -> Result<Connection> {
        Ok(self.connect_to(None).await?.1)
    }

    /// As [`Self::connect_to`] gives it.
    pub fn place_of(&self, endpoint: &Arc<Endpoint>) -> usize {
        self.endpoints.iter().position(|(_, own)| Arc::ptr_eq(own, endpoint)).unwrap_or_default()
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Host> {
        self.endpoints.iter().map(|(_, endpoint)| &endpoint.host)
    }

    /// Ends a connection's transaction, and keeps it for the next call of [`Self::connect`].
    pub fn put_back(&self, host: usize, mut connection: Connection) {
        connection.roll_back();
        *self.spare() = Some(Spare { host, connection, since: Instant::now() });
    }

    /// Lets go of a connection that has committed nothing. Another part of the job may get it.
    pub fn release(&self, connection: Connection) {
        if self.session.is_empty() {
            reserve::keep(connection);
        }
    }

    fn spare(&self) -> MutexGuard<'_, Option<Spare>> {
        self.spare.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Also says which host it was, so that others can ask for the same.
    pub async fn connect_to(&self, host: Option<usize>) -> Result<(usize, Connection)> {
        let spare = self.spare().take_if(|_| host.is_none());
        if let Some(Spare { host, mut connection, since }) = spare
            && (since.elapsed() < JUST_NOW && connection.link.is_settled() || connection.answers().await.is_ok())
        {
            return Ok((host, connection));
        }
        let (host, mut connection) = self.log_in(host).await?;
        // A pooler drops them at the login.
        if let Some(options) = connection.endpoint().options()
            && connection.is_pooled().await?
        {
            connection.set_up(&SessionStatement::of_options(&options, &self.place)).await?;
        }
        connection.set_up(&self.session).await?;
        Ok((host, connection))
    }

    /// Without the `session` statements, which may give up the rights of the login.
    pub async fn log_in(&self, host: Option<usize>) -> Result<(usize, Connection)> {
        let candidates = host.and_then(|host| self.endpoints.get(host..=host)).unwrap_or(&self.endpoints);
        let opened = first_reachable(candidates, |(index, endpoint)| open_in_role(*index, endpoint.clone()));
        opened.await.map_err(|error| error.context(&self.place))
    }
}

async fn open_in_role(index: usize, endpoint: Arc<Endpoint>) -> Result<(usize, Connection)> {
    let mut connection = reserve::connect(endpoint.clone()).await?;
    if endpoint.role != Role::Any {
        let is_standby = connection.query("SELECT pg_is_in_recovery()").await?.last()?.flag(0);
        if is_standby != (endpoint.role == Role::Standby) {
            return Err(Error::transient(format!(
                "{endpoint} is a {}",
                if is_standby { "standby" } else { "primary" }
            )));
        }
    }
    Ok((index, connection))
}
