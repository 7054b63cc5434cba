//! The way from a client or a worker to the coordinators, any of which will do.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use drover_proto::jobs_client::JobsClient;
use drover_proto::membership_client::MembershipClient;
use drover_proto::schedules_client::SchedulesClient;
use drover_proto::tasks_client::TasksClient;
use http::HeaderValue;
use http::header::AUTHORIZATION;
use tonic::body::Body;
use tonic::service::Routes;
use tonic::transport::Channel;
use tonic::{Code, Response, Status};
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use crate::error::with_causes;
use crate::retry::{self, Retryable};
use crate::tls::Tls;
use crate::{Error, Result, Secret};

/// All that gRPC can frame. The coordinator sets the limits, where passing one fails only the job at fault.
const MOST_REPLY_BYTES: usize = u32::MAX as usize;

type Service = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Status>;

/// The way to one coordinator.
#[derive(Clone)]
pub struct Connection {
    address: Arc<str>,
    service: Service,
}

impl Connection {
    pub fn jobs(self) -> JobsClient<Service> {
        JobsClient::new(self.service).max_decoding_message_size(MOST_REPLY_BYTES)
    }

    pub fn schedules(self) -> SchedulesClient<Service> {
        SchedulesClient::new(self.service).max_decoding_message_size(MOST_REPLY_BYTES)
    }

    pub fn membership(self) -> MembershipClient<Service> {
        MembershipClient::new(self.service)
    }

    pub fn tasks(self) -> TasksClient<Service> {
        TasksClient::new(self.service).max_decoding_message_size(MOST_REPLY_BYTES)
    }
}

#[derive(Clone)]
pub struct Coordinators {
    connections: Arc<[Connection]>,
    /// The one that answered last.
    preferred: Arc<AtomicUsize>,
}

/// A channel that connects on first use, and notices a frozen peer.
pub fn channel(address: &str, tls: &Tls) -> Result<Channel> {
    let endpoint = tls.endpoint(address)?;
    let pinged = endpoint.http2_keep_alive_interval(Duration::from_secs(5)).keep_alive_timeout(Duration::from_secs(10));
    Ok(pinged.connect_timeout(Duration::from_secs(3)).connect_lazy())
}

/// The `authorization` header for a token. The line end that a file or `echo` leaves is no part of it.
pub fn bearer(token: &Secret) -> Result<HeaderValue> {
    let token = token.expose().trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Error::user("a token must be one word of ASCII letters, digits and signs"));
    }
    let mut header = HeaderValue::try_from(format!("Bearer {token}")).map_err(Error::internal)?;
    header.set_sensitive(true);
    Ok(header)
}

/// Whether the same call may succeed later, or at another coordinator. A broken connection shows as any of these.
pub fn is_retryable(status: &Status) -> bool {
    matches!(status.code(), Code::Unavailable | Code::Cancelled | Code::Unknown)
        || std::error::Error::source(status).is_some()
}

/// Starts the message of a coordinator that is alive, but cannot reach a leader just now.
pub const NO_LEADER: &str = "no leader";

pub fn awaits_leader(status: &Status) -> bool {
    status.code() == Code::Unavailable && status.message().contains(NO_LEADER)
}

impl Coordinators {
    pub fn remote(addresses: &[String], tls: &Tls) -> Result<Self> {
        let connect = |address: &String| {
            let service = channel(address, tls)?.map_err(|error| Status::unavailable(with_causes(&error)));
            Ok(Connection { address: address.as_str().into(), service: Service::new(service) })
        };
        Ok(Self { connections: addresses.iter().map(connect).collect::<Result<_>>()?, preferred: Arc::default() })
    }

    /// A coordinator in this process.
    pub fn local(routes: Routes) -> Self {
        let service = Service::new(ServiceExt::<http::Request<Body>>::map_err(routes, |never| match never {}));
        Self {
            connections: Arc::new([Connection { address: "this process".into(), service }]),
            preferred: Arc::default(),
        }
    }

    /// Sends `token`, if there is one, with every call.
    pub fn with_token(self, token: Option<&Secret>) -> Result<Self> {
        let Some(header) = token.map(bearer).transpose()? else { return Ok(self) };
        let sign = move |mut request: http::Request<Body>| {
            request.headers_mut().insert(AUTHORIZATION, header.clone());
            request
        };
        let signing = self.connections.iter().cloned().map(|Connection { address, service }| Connection {
            address,
            service: Service::new(service.map_request(sign.clone())),
        });
        Ok(Self { connections: signing.collect(), preferred: self.preferred })
    }

    /// Makes a call that is safe to repeat, giving each coordinator in turn `timeout` to answer.
    pub async fn call<T, F>(&self, timeout: Duration, call: impl Fn(Connection) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let first = self.preferred.load(Ordering::Relaxed);
        let mut failures = Vec::new();
        for index in (first..self.connections.len()).chain(0..first) {
            let connection = &self.connections[index];
            let answer = tokio::time::timeout(timeout, call(connection.clone())).await;
            match answer.unwrap_or_else(|_| Err(Status::unavailable("no answer"))) {
                Err(status) if is_retryable(&status) => {
                    failures.push(format!("{}: {}", connection.address, status.message()))
                }
                answer => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return answer.map(Response::into_inner);
                }
            }
        }
        Err(Status::unavailable(format!("no coordinator can take the call ({})", failures.join("; "))))
    }

    /// Repeats [`Self::call`] for as long as it takes to get an answer.
    pub async fn call_until_answered<T, F>(
        &self,
        timeout: Duration,
        call: impl Fn(Connection) -> F,
    ) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let mut failures = 0_u32;
        let warn = |status: &Status, _| {
            failures += 1;
            if failures >= 4 && failures.is_power_of_two() {
                tracing::warn!("{}; still trying", status.message());
            }
        };
        (|| self.call(timeout, &call)).retry(retry::FAST).when(is_retryable).notify(warn).await
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        if is_retryable(&status) { Self::transient(status.message()) } else { Self::user(status.message()) }
    }
}
