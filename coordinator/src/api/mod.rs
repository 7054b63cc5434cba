//! The gRPC services.

mod authoring;
mod breakdown;
mod forward;
mod history;
mod jobs;
mod scheduled_runs;
mod schedules;
pub mod submission;
mod tokens;
mod watching;
mod watermarks;
mod workers;

use axum::middleware::from_fn_with_state;
use drover_common::work::JobId;
use drover_common::{Error, ErrorKind, Result};
use drover_proto::jobs_server::JobsServer;
use drover_proto::membership_server::MembershipServer;
use drover_proto::schedules_server::SchedulesServer;
use drover_proto::tasks_server::TasksServer;
use jiff::Timestamp;
use tonic::service::Routes;
use tonic::{Response, Status};

pub use self::tokens::Tokens;
use crate::Coordinator;
use crate::election::Role;
use crate::leader::{Leader, LeaderHandle, deposed};
use crate::scheduler::Scheduler;

type Reply<T> = Result<Response<T>, Status>;

pub fn routes(coordinator: Coordinator) -> Routes {
    let Tokens { client, worker } = coordinator.config.tokens.clone();
    let to_leader = from_fn_with_state(coordinator.clone(), forward::to_leader);
    let on_leader = |routes: Routes| routes.into_axum_router().route_layer(to_leader.clone());
    let for_clients = on_leader(
        Routes::new(JobsServer::new(coordinator.clone())).add_service(SchedulesServer::new(coordinator.clone())),
    );
    let for_workers = Routes::from(on_leader(Routes::new(TasksServer::new(coordinator.clone()))))
        .add_service(MembershipServer::new(coordinator))
        .into_axum_router();
    let for_clients = for_clients.route_layer(from_fn_with_state(client, tokens::check));
    let for_workers = for_workers.route_layer(from_fn_with_state(worker, tokens::check));
    Routes::from(for_clients.merge(for_workers.reset_fallback()))
}

/// Adds health, and reflection in both versions, since clients differ in which they ask for.
pub async fn with_introspection(routes: Routes) -> Result<Routes> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<JobsServer<Coordinator>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(drover_proto::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Ok(routes
        .add_service(health)
        .add_service(reflection().build_v1().map_err(Error::internal)?)
        .add_service(reflection().build_v1alpha().map_err(Error::internal)?))
}

fn parse_time(text: &str) -> Result<Timestamp> {
    text.parse().map_err(|_| Error::user(format!("{text:?} is no time, such as 2027-01-31T08:00:00Z")))
}

fn invalid(error: Error) -> Status {
    Status::invalid_argument(error.to_string())
}

fn status(error: Error) -> Status {
    match error.kind() {
        _ if error.is_retryable() => Status::unavailable(error.to_string()),
        ErrorKind::Internal => Status::internal(error.to_string()),
        _ => Status::failed_precondition(error.to_string()),
    }
}

impl Coordinator {
    fn leader(&self) -> Result<LeaderHandle, Status> {
        match &*self.role.borrow() {
            Role::Leader(handle) => Ok(handle.clone()),
            Role::Undecided | Role::Follower { .. } => Err(status(deposed())),
        }
    }

    pub(crate) async fn on_leader<T: Send + 'static>(
        &self,
        act: impl FnOnce(&mut Leader, Timestamp) -> T + Send + 'static,
    ) -> Result<T, Status> {
        self.leader()?.call(act).await.map_err(status)
    }

    /// For a call that needs the tasks or the definition of jobs that may have ended.
    async fn on_leader_with_jobs<T: Send + 'static>(
        &self,
        needs: impl Fn(&Scheduler) -> Vec<JobId> + Send + 'static,
        act: impl FnOnce(&mut Leader, Timestamp) -> T + Send + 'static,
    ) -> Result<T, Status> {
        self.leader()?.call_with_jobs(needs, act).await.map_err(status)
    }
}
