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

    pub fn are_set(&self) -> bool {
        self.client.digest.is_some()
    }
}

impl Guard {
    fn new(variable: &'static str, token: &Secret) -> Result<Self> {
        client::bearer(token).map_err(|error| error.context(variable))?;
        Ok(Self { variable, digest: Some(digest(&SHA256, token.expose().trim().as_bytes())) })
    }

    fn refusal(&self, request: &Request) -> Option<String> {
        if request.extensions().get::<Peer>().is_some_and(|peer| peer.lacks_certificate) {
            return Some(Peer::REFUSAL.to_owned());
        }
        let (expected, variable) = (self.digest.as_ref()?, self.variable);
        let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let Some((_, token)) = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
            return Some(format!("this call needs a token: set {variable}, which is sent as `authorization: Bearer`"));
        };
        let compared = verify_slices_are_equal(digest(&SHA256, token.trim().as_bytes()).as_ref(), expected.as_ref());
        compared.err().map(|_| format!("the token is not the coordinator's {variable}"))
    }
}

/// Runs before the request's body is read, and before it is forwarded.
pub(super) async fn check(State(guard): State<Guard>, request: Request, next: Next) -> Response {
    match guard.refusal(&request) {
        Some(reason) => Status::unauthenticated(reason).into_http(),
        None => next.run(request).await,
    }
}
