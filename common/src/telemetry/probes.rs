//! A server's HTTP port. `/healthz`, `/readyz` and `/metrics` need no login: they tell only counts.

use std::sync::Arc;

use async_trait::async_trait;
use axum::Router;
use axum::extract::{ConnectInfo, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::{StatusCode, header};
use prometheus_client::registry::Registry;

use crate::listener::{Listener, Peer};
use crate::{Error, Result};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[async_trait]
pub trait Probed: Send + Sync + 'static {
    /// The error says what it waits for.
    fn readiness(&self) -> Result<(), &'static str>;

    /// Called for each scrape. Names get the prefix `drover_`.
    async fn measure(&self, registry: &mut Registry);
}

/// Serves the probes, and `pages` to those who pass the check of client certificates.
pub async fn serve(listener: Listener, server: Arc<dyn Probed>, pages: Router) -> Result<()> {
    tracing::info!("serving HTTP at {}", listener.url());
    let probes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .with_state(server);
    let router = probes.fallback_service(pages.layer(middleware::from_fn(require_certificate)));
    axum::serve(listener, router.into_make_service_with_connect_info::<Peer>()).await.map_err(Error::system)
}

async fn readiness(State(server): State<Arc<dyn Probed>>) -> (StatusCode, String) {
    match server.readiness() {
        Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
    }
}

async fn metrics(State(server): State<Arc<dyn Probed>>) -> Result<Response, StatusCode> {
    let (mut registry, mut text) = (Registry::with_prefix("drover"), String::new());
    server.measure(&mut registry).await;
    prometheus_client::encoding::text::encode(&mut text, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response())
}

async fn require_certificate(ConnectInfo(peer): ConnectInfo<Peer>, request: Request, next: Next) -> Response {
    if peer.lacks_certificate {
        (StatusCode::FORBIDDEN, Peer::REFUSAL).into_response()
    } else {
        next.run(request).await
    }
}
