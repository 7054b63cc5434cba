//! Opens a connection: the socket, TLS and the login.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;

use bytes::BytesMut;
use drover_common::Error;
use drover_connector_api::sql::socket::{Socket, Stream};
use postgres_protocol::message::frontend;
use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Config, NoTls};

use super::fault::lost;
use super::link::Link;
use super::wire::{SharedWire, Wire};
use super::{Connection, Endpoint, Fault, gauss_login};
use crate::postgres::Dialect;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    Queries,
    Replication,
}

impl Connection {
    pub async fn open(endpoint: Arc<Endpoint>) -> Result<Self, Fault> {
        Self::open_as(endpoint, Protocol::Queries).await
    }

    /// The watchdog cannot tell a server that waits for its log to grow from one that waits for its client.
    pub async fn open_for_replication(endpoint: Arc<Endpoint>) -> Result<Self, Fault> {
        Self::open_as(endpoint, Protocol::Replication).await.map(Self::unwatched)
    }

    async fn open_as(endpoint: Arc<Endpoint>, protocol: Protocol) -> Result<Self, Fault> {
        let patience = endpoint.address.connect_timeout;
        let tries = async {
            match log_in_either_way(&endpoint, protocol).await {
                // The options are then set in each transaction.
                Err(fault) if fault.reason().starts_with("unsupported startup parameter") => {
                    endpoint.refuses_options.store(true, Ordering::Relaxed);
                    log_in_either_way(&endpoint, protocol).await
                }
                opened => opened,
            }
        };
        let late = |_| Err(Error::transient(format!("no answer in {} s", patience.as_secs())).into());
        let opened = timeout(patience, tries).await.unwrap_or_else(late);
        opened.map_err(|fault| fault.context(format_args!("cannot connect to {endpoint} as {}", endpoint.user)))
    }
}

/// A way to a server on which no login has begun.
pub(super) struct Greeted {
    endpoint: Arc<Endpoint>,
    stream: Box<dyn Stream>,
    peer: SocketAddr,
}

/// The two halves of a spare login, whose failure does not matter.
impl Greeted {
    pub async fn open(endpoint: Arc<Endpoint>) -> Option<Self> {
        let mut encrypted = endpoint.address.tls.comes_first();
        timeout(endpoint.address.connect_timeout, greet(&endpoint, &mut encrypted)).await.ok()?.ok()
    }

    pub async fn log_in(self) -> Option<Connection> {
        let patience = self.endpoint.address.connect_timeout;
        timeout(patience, authenticate(self, Protocol::Queries)).await.ok()?.ok()
    }
}

async fn log_in_either_way(endpoint: &Arc<Endpoint>, protocol: Protocol) -> Result<Connection, Fault> {
    let tls = &endpoint.address.tls;
    let mut encrypted = tls.comes_first();
    let fault = match log_in(endpoint, protocol, &mut encrypted).await {
        Ok(connection) => return Ok(connection),
        Err(fault) => fault,
    };
    // A handshake that failed, or a rule in pg_hba.conf, may let the other way in.
    let is_refused = fault.code() == "28000" || fault.reason().starts_with("TLS failed");
    if !(is_refused && tls.is_optional() && encrypted == tls.comes_first()) {
        return Err(fault);
    }
    log_in(endpoint, protocol, &mut !encrypted).await.map_err(|_| fault)
}

async fn log_in(endpoint: &Arc<Endpoint>, protocol: Protocol, encrypted: &mut bool) -> Result<Connection, Fault> {
    authenticate(greet(endpoint, encrypted).await?, protocol).await
}

/// `encrypted` says whether to ask for TLS, and is cleared if the server has none.
async fn greet(endpoint: &Arc<Endpoint>, encrypted: &mut bool) -> Result<Greeted, Fault> {
    let (socket, peer) = Socket::connect(&endpoint.host).await.map_err(Error::transient)?;
    let stream;
    (stream, *encrypted) = match *encrypted {
        true => endpoint.address.tls.start(socket, &endpoint.host.name).await?,
        false => (Box::new(socket) as _, false),
    };
    Ok(Greeted { endpoint: endpoint.clone(), stream, peer })
}

async fn authenticate(greeted: Greeted, protocol: Protocol) -> Result<Connection, Fault> {
    let Greeted { endpoint, mut stream, peer } = greeted;
    let login = match endpoint.dialect() {
        Dialect::Postgres => None,
        Dialect::Gauss => Some(gauss_login::start(&mut stream, &endpoint, protocol).await?),
    };
    let mut config = Config::new();
    config.user(&endpoint.user).password(endpoint.password.expose()).dbname(endpoint.database());
    config.application_name(endpoint.application_name()).ssl_mode(SslMode::Disable);
    if let Some(options) = endpoint.options().filter(|_| !endpoint.refuses_options.load(Ordering::Relaxed)) {
        config.options(options);
    }
    let mut wire = Wire::new(stream, login);
    // The driver has no word for it.
    if protocol == Protocol::Replication && wire.substitute.is_none() {
        wire.substitute = Some(startup_message(&endpoint, protocol)?.freeze());
    }
    let wire = SharedWire::new(wire);
    let failure = |error| match gauss_login::is_request(&wire.lock().login_request) {
        true => {
            Error::user("this is GaussDB or openGauss, by its kind of login: use gaussdbreader or gaussdbwriter").into()
        }
        false => Fault::of_driver(&error),
    };
    let mut handshake = pin!(config.connect_raw(wire.clone(), NoTls));
    let (client, driver) = poll_fn(|cx| match handshake.as_mut().poll(cx) {
        Poll::Ready(done) => Poll::Ready(done.map_err(failure)),
        Poll::Pending => match wire.lock().poll_send(cx) {
            Poll::Ready(Err(error)) => Poll::Ready(Err(lost(error).into())),
            _ => Poll::Pending,
        },
    })
    .await?;
    Ok(Connection::new(client, Link::new(endpoint, peer, driver, wire)))
}

pub(super) fn startup_message(endpoint: &Endpoint, protocol: Protocol) -> Result<BytesMut, Error> {
    let options = endpoint.options();
    let parameters = [
        ("user", Some(endpoint.user.as_str())),
        ("database", Some(endpoint.database())),
        ("client_encoding", Some("UTF8")),
        ("application_name", Some(endpoint.application_name())),
        ("options", options.as_deref()),
        ("replication", (protocol == Protocol::Replication).then_some("database")),
    ];
    let (parameters, mut message) =
        (parameters.into_iter().filter_map(|(name, value)| Some((name, value?))), BytesMut::new());
    frontend::startup_message(parameters, &mut message).map_err(Error::user)?;
    Ok(message)
}
