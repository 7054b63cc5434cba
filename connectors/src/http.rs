//! The client of the systems that are reached over HTTP. It follows no redirect, takes no proxy from the environment,
//! repeats no request, and bounds every wait.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use drover_common::error::with_causes;
use drover_common::{Error, Result};
use drover_connector_api::sql::tls::TlsOptions;
use reqwest::{Body, Method, RequestBuilder, Response, StatusCode};
use rustls::{ClientConfig, RootCertStore};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Servers close an idle connection after as little as three seconds, and a request that meets that is lost.
const IDLE_CONNECTION_LIFE: Duration = Duration::from_secs(2);
/// How many pieces of an upload wait for the socket.
const QUEUED_PIECES: usize = 2;

/// Its connections belong to the runtime that made them, so make one for each session. Clones share them.
#[derive(Clone)]
pub struct Client {
    inner: reqwest::Client,
    timeout: Duration,
}

impl Client {
    /// `tls` is for `https` URLs; without it, no certificate is trusted. `timeout` is the longest that the server may
    /// neither take nor give a byte.
    pub fn new(tls: Option<&TlsOptions>, timeout: Duration) -> Result<Self> {
        let config = match tls {
            Some(options) => options.config()?,
            None => ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
                .with_safe_default_protocol_versions()
                .map_err(Error::internal)?
                .with_root_certificates(RootCertStore::empty())
                .with_no_client_auth(),
        };
        let builder = reqwest::Client::builder()
            .tls_backend_preconfigured(config)
            .user_agent(concat!("drover/", env!("CARGO_PKG_VERSION")))
            .http1_only()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_CONNECTION_LIFE)
            .tcp_keepalive(Duration::from_secs(30))
            .tcp_keepalive_interval(Duration::from_secs(10));
        Ok(Self { inner: builder.build().map_err(failure)?, timeout })
    }

    pub fn request(&self, method: Method, url: Url) -> RequestBuilder {
        self.inner.request(method, url)
    }

    /// Waits for the head of the reply, whatever its status.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        within(self.timeout, request.send()).await?.map_err(failure)
    }

    /// The next piece of a reply. `None` only if the reply is whole by HTTP's own framing.
    pub async fn piece(&self, response: &mut Response) -> Result<Option<Bytes>> {
        within(self.timeout, response.chunk()).await?.map_err(failure)
    }

    /// A reply's text, cut after `most_bytes`.
    pub async fn text(&self, mut response: Response, most_bytes: usize) -> Result<String> {
        let mut bytes = Vec::new();
        while bytes.len() < most_bytes
            && let Some(piece) = self.piece(&mut response).await?
        {
            bytes.extend_from_slice(&piece);
        }
        bytes.truncate(most_bytes);
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Starts a request whose body is sent in pieces.
    pub fn upload(&self, request: RequestBuilder) -> Upload {
        let (pieces, queue) = mpsc::channel(QUEUED_PIECES);
        let body = futures::stream::unfold(queue, |mut queue: mpsc::Receiver<Option<Bytes>>| async {
            match queue.recv().await {
                Some(Some(piece)) => Some((Ok(piece), queue)),
                Some(None) => None,
                None => Some((Err(io::Error::other("the upload was given up")), queue)),
            }
        });
        let reply = AbortOnDropHandle::new(tokio::spawn(request.body(Body::wrap_stream(body)).send()));
        Upload { pieces, reply, timeout: self.timeout }
    }
}

/// Dropping it breaks the connection before the body's end, so the server never takes a part for the whole.
pub struct Upload {
    /// `None` ends the body.
    pieces: mpsc::Sender<Option<Bytes>>,
    reply: AbortOnDropHandle<reqwest::Result<Response>>,
    timeout: Duration,
}

impl Upload {
    /// False if the server has replied already, or is gone. `finish` then says which.
    pub async fn send(&mut self, piece: Bytes) -> Result<bool> {
        if self.reply.is_finished() {
            return Ok(false);
        }
        Ok(within(self.timeout, self.pieces.send(Some(piece))).await?.is_ok())
    }

    /// Ends the body, and waits for the head of the reply, whatever its status.
    pub async fn finish(self) -> Result<Response> {
        let Self { pieces, reply, timeout } = self;
        if !reply.is_finished() {
            // If the request is over, its reply tells why.
            let _ = within(timeout, pieces.send(None)).await?;
        }
        within(timeout, reply).await?.map_err(Error::internal)?.map_err(failure)
    }
}

async fn within<T>(timeout: Duration, work: impl Future<Output = T>) -> Result<T> {
    let silent = |_| Error::transient(format!("the server has been silent for {} s", timeout.as_secs()));
    tokio::time::timeout(timeout, work).await.map_err(silent)
}

/// A refused certificate or a bad header is the job's mistake. Any other failure to talk may pass.
/// The URL is left out, since it may hold SQL.
pub fn failure(error: reqwest::Error) -> Error {
    let is_mistake = error.is_builder() || is_of_tls(&error);
    let message = with_causes(&error.without_url());
    if is_mistake { Error::user(message) } else { Error::transient(message) }
}

fn is_of_tls(error: &(dyn std::error::Error + 'static)) -> bool {
    // An I/O error does not give the error that it wraps as its source.
    let cause = match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
        Some(wrapped) => Some(wrapped as &(dyn std::error::Error + 'static)),
        None => error.source(),
    };
    error.is::<rustls::Error>() || cause.is_some_and(is_of_tls)
}

/// For a reply that is not the system's own, such as a proxy's.
pub fn refusal(status: StatusCode, text: &str) -> Error {
    let message = format!("the server answers {status}: {:.300}", text.trim());
    match status.as_u16() {
        408 | 429 | 500 | 502..=504 => Error::transient(message),
        _ => Error::user(message),
    }
}
