//! The web console: files that are part of the binary, and `drover.v1.Jobs` as JSON.
//!
//! It keeps no state and checks no token. Each call goes through the gRPC services of this process with the caller's
//! own token, so it is checked, and passed to the leader, as any other is.

mod assets;
mod calls;
mod download;
mod guard;

use axum::Router;
use axum::middleware::from_fn_with_state;
use drover_common::client::Coordinators;
use tonic::service::Routes;

pub use self::guard::Hosts;

pub fn router(routes: Routes, hosts: Hosts) -> Router {
    let api = calls::router().merge(download::router()).with_state(Coordinators::local(routes));
    assets::router().merge(api).route_layer(from_fn_with_state(hosts, guard::check))
}
