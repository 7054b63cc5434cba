//! Sessions with a job's settings, and how one process ends another's.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use drover_common::retry::{self, Pauses};
use drover_common::{Error, Result};
use drover_connector_api::convert::Zone;
use drover_connector_api::sql::{Host, Located, Login, first_reachable};
use tokio::sync::OnceCell;

use super::address::Address;
use super::charset::Charsets;
use super::family::Family;
use super::snapshot::Mode;
use super::wire::{self, Client, optional};
use super::zone::SessionZone;
use super::{quote, zone};

/// A slow target must not make the source give up, nor the other way round. Comments hide what a server lacks.
const NO_TIMEOUTS: &str = "SET SESSION net_read_timeout = 86400, net_write_timeout = 86400, wait_timeout = 86400 \
    /*!50708 , max_execution_time = 0 */ /*M!100101 , max_statement_time = 0 */";
/// Set after the job's own `session`, since values and commits depend on them.
const PINNED: &str = "SET NAMES utf8mb4, autocommit = 1, sql_select_limit = ";
/// How long a killed session may take to roll back, before the wait counts as a retryable fault.
pub const ENDING_TIME: Duration = Duration::from_secs(120);

/// One `connection` of a job.
pub struct Server {
    addresses: Located<Vec<Address>>,
    login: Login,
    job_zone: Option<Zone>,
    session_zone: OnceCell<Arc<SessionZone>>,
    family: OnceCell<Family>,
    pub charsets: Charsets,
    has_let_in: AtomicBool,
}

pub struct Connection {
    pub client: Client,
    /// The alternative that was reached, with only the host that was.
    pub address: Address,
    pub server: Arc<Server>,
    pub family: Family,
    /// False if the session has only the present offset of a job's zone that changes its clocks.
    pub has_jobs_zone: bool,
}

impl Server {
    pub fn new(addresses: Located<Vec<Address>>, login: &Login, job_zone: Option<&Zone>) -> Arc<Self> {
        Arc::new(Self {
            addresses,
            login: login.clone(),
            job_zone: job_zone.cloned(),
            session_zone: OnceCell::new(),
            family: OnceCell::new(),
            charsets: Charsets::default(),
            has_let_in: AtomicBool::new(false),
        })
    }

    pub async fn connect(self: &Arc<Self>) -> Result<Connection> {
        let addresses: Vec<Address> = self.addresses.value.iter().flat_map(Address::for_each_host).collect();
        let reached =
            first_reachable(
                &addresses,
                |address| async move { Ok((self.connect_bare(address).await?, address.clone())) },
            );
        let (mut client, address) = reached.await.map_err(|error| error.context(&self.addresses.place))?;
        let family = match address.family {
            Some(family) => family,
            None => *self.family.get_or_try_init(|| Family::of_server(&mut client)).await?,
        };
        for settings in [NO_TIMEOUTS].into_iter().chain(family.no_timeouts()) {
            optional(client.execute(settings).await)?;
        }
        let has_jobs_zone = match &self.job_zone {
            Some(zone) => zone::set(&mut client, zone).await?,
            None => true,
        };
        if let Some(variables) = &address.session_variables {
            let failed = |failure: wire::Failure| failure.at(format!("{}: sessionVariables", self.addresses.place));
            client.execute(&format!("SET SESSION {variables}")).await.map_err(failed)?;
        }
        for statement in &self.login.session {
            client.execute(&statement.value).await.map_err(|failure| failure.at(&statement.place))?;
        }
        // OceanBase takes only a signed number, and MySQL takes only the highest for no limit at all.
        let no_limit = if family.is_mysql() { u64::MAX } else { i64::MAX as u64 };
        client.execute(&format!("{PINNED}{no_limit}")).await?;
        Ok(Connection { client, address, server: self.clone(), family, has_jobs_zone })
    }

    pub fn snapshot_mode(&self) -> Mode {
        self.addresses.value.first().map_or(Mode::Auto, |address| address.snapshot)
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Host> {
        self.addresses.value.iter().flat_map(|address| &address.hosts)
    }

    /// The connection that is kept, if it is to this server.
    pub async fn reuse(self: &Arc<Self>, kept: &mut Option<Connection>) -> Result<Connection> {
        match kept.take() {
            Some(connection) if Arc::ptr_eq(&connection.server, self) => Ok(connection),
            _ => self.connect().await,
        }
    }

    /// A connection with no settings at all.
    pub async fn connect_bare(&self, address: &Address) -> Result<Client> {
        // A job's check is not retried, so its first login waits. Tasks that waited would only hold up each other.
        let client = Client::connect(address, &self.login, || !self.has_let_in.load(Ordering::Relaxed)).await?;
        self.has_let_in.store(true, Ordering::Relaxed);
        Ok(client)
    }
}

impl Connection {
    /// The zone that sessions start in.
    pub async fn session_zone(&mut self) -> Result<Arc<SessionZone>> {
        let read = async { SessionZone::read(&mut self.client).await.map(Arc::new) };
        self.server.session_zone.get_or_try_init(|| read).await.cloned()
    }

    /// The zone in which this server's instants become wall-clock times, and back.
    pub async fn shown_zone(&mut self) -> Result<Zone> {
        match &self.address.server_zone {
            Some(zone) => Ok(zone.clone()),
            None => self.session_zone().await?.named().cloned(),
        }
    }

    /// Marks the session with a named lock, by which [`end_session`] finds it. That needs no right.
    pub async fn tag(&mut self, tag: &str) -> wire::Result<()> {
        optional(self.client.execute(&format!("DO GET_LOCK({}, 0)", quote::text(tag))).await).map(drop)
    }

    pub async fn untag(&mut self, tag: &str) -> wire::Result<()> {
        optional(self.client.execute(&format!("DO RELEASE_LOCK({})", quote::text(tag))).await).map(drop)
    }
}

/// Ends the session that has this tag, if one does, and waits until it is gone. Any login may kill its own sessions.
pub async fn end_session(client: &mut Client, tag: &str) -> Result<()> {
    let holder = optional(client.query(&format!("SELECT IS_USED_LOCK({})", quote::text(tag))).await)?;
    let Some(id) = holder.and_then(|reply| reply.value::<u64>()) else { return Ok(()) };
    const NO_SUCH_SESSION: u16 = 1094;
    match client.execute(&format!("KILL {id}")).await {
        Err(failure) if failure.code() != Some(NO_SUCH_SESSION) => return Err(failure.at(format!("ending {tag}"))),
        _ => {}
    }
    let listed = format!("SELECT 1 FROM information_schema.PROCESSLIST WHERE ID = {id}");
    let mut pauses = Pauses::within(retry::FAST, ENDING_TIME);
    while !client.query(&listed).await?.rows.is_empty() {
        if !pauses.wait().await {
            return Err(Error::transient(format!("session {id} of {tag} was killed, but is still rolling back")));
        }
    }
    Ok(())
}

/// For the report, by the value of a target's `innodb_flush_log_at_trx_commit`.
pub fn durability_note(setting: &str) -> Option<&'static str> {
    ["0", "2"]
        .contains(&setting)
        .then_some("the target's innodb_flush_log_at_trx_commit is not 1: its crash can lose rows")
}
