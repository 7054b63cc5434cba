//! Who may call what. Clients and workers have different tokens, since a lease carries database passwords.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{Digest, SHA256, digest};
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use drover_common::listener::Peer;
use drover_common::{Error, Result, Secret, client};
use http::header::AUTHORIZATION;
use tonic::Status;

use super::watching::{self, Rights};

/// The default asks for none, which is for loopback only.
#[derive(Clone, Default)]
pub struct Tokens {
    pub(super) client: Guard,
    pub(super) worker: Guard,
}

#[derive(Clone, Default)]
pub(super) struct Guard {
    variable: &'static str,
    /// Digests are compared, so that not even the token's length shows in the time taken.
    digest: Option<Digest>,
    read_only: Option<Digest>,
}

impl Tokens {
    pub fn new(client: &Secret, worker: &Secret) -> Result<Self> {
        if client.expose().trim() == worker.expose().trim() {
            return Err(Error::user(
                "DROVER_TOKEN and DROVER_WORKER_TOKEN must differ: workers see database passwords",
            ));
        }
        Ok(Self { client: Guard::new("DROVER_TOKEN", client)?, worker: Guard::new("DROVER_WORKER_TOKEN", worker)? })
    }

    /// Adds a token for clients that may only watch.
    pub fn with_read_only(mut self, token: &Secret) -> Result<Self> {
        let added = Guard::new("DROVER_READ_ONLY_TOKEN", token)?.digest;
        if !self.are_set()
            || [&self.client, &self.worker].iter().any(|guard| is_digest_of(guard.digest, token.expose()))
        {
            return Err(Error::user(
                "DROVER_READ_ONLY_TOKEN needs DROVER_TOKEN and DROVER_WORKER_TOKEN, and must differ from both",
            ));
        }
        self.client.read_only = added;
        Ok(self)
    }

    pub fn are_set(&self) -> bool {
        self.client.digest.is_some()
    }
}

impl Guard {
    fn new(variable: &'static str, token: &Secret) -> Result<Self> {
        client::bearer(token).map_err(|error| error.context(variable))?;
        Ok(Self { variable, digest: Some(digest(&SHA256, token.expose().trim().as_bytes())), read_only: None })
    }

    fn rights(&self, request: &Request) -> Result<Rights, Status> {
        if request.extensions().get::<Peer>().is_some_and(|peer| peer.lacks_certificate) {
            return Err(Status::unauthenticated(Peer::REFUSAL));
        }
        let variable = self.variable;
        let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        match header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token) {
            _ if self.digest.is_none() => Ok(Rights::Full),
            None => Err(Status::unauthenticated(format!(
                "this call needs a token: set {variable}, which is sent as `authorization: Bearer`"
            ))),
            Some(token) if is_digest_of(self.digest, token) => Ok(Rights::Full),
            Some(token) if !is_digest_of(self.read_only, token) => {
                Err(Status::unauthenticated(format!("the token is not the coordinator's {variable}")))
            }
            Some(_) if watching::is_open(request.uri().path()) => Ok(Rights::ReadOnly),
            Some(_) => Err(Status::permission_denied("the read-only token may only watch jobs, schedules and workers")),
        }
    }
}

fn is_digest_of(expected: Option<Digest>, token: &str) -> bool {
    let given = digest(&SHA256, token.trim().as_bytes());
    expected.is_some_and(|expected| verify_slices_are_equal(given.as_ref(), expected.as_ref()).is_ok())
}

/// Runs before the request's body is read, and before it is forwarded.
pub(super) async fn check(State(guard): State<Guard>, mut request: Request, next: Next) -> Response {
    match guard.rights(&request) {
        Ok(rights) => {
            request.extensions_mut().insert(rights);
            next.run(request).await
        }
        Err(refusal) => refusal.into_http(),
    }
}
