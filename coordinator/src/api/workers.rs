//! `drover.v1.Membership`, on any coordinator, and `drover.v1.Tasks`, on the leader.

use drover_common::Error;
use drover_common::work::JobId;
use drover_proto::membership_server::Membership;
use drover_proto::tasks_server::Tasks;
use drover_proto::{
    Ack, AskToCommitRequest, AskToCommitResponse, JoinRequest, JoinResponse, LeaseRef, PollRequest, PollResponse,
    ReportRequest, ThrottleRequest, ThrottleResponse, WorkerRef,
};
use tonic::{Request, Response, Status};

use super::{Reply, status};
use crate::Coordinator;
use crate::leader::deposed;
use crate::scheduler::Scheduler;
use crate::scheduler::records::{WorkerId, WorkerRecord};
use crate::store::layout;

fn expired() -> Status {
    Status::not_found("this worker's lease has expired")
}

/// A worker waits out any fault of the store.
fn store_fault(error: Error) -> Status {
    Status::unavailable(error.to_string())
}

#[tonic::async_trait]
impl Membership for Coordinator {
    async fn join(&self, request: Request<JoinRequest>) -> Reply<JoinResponse> {
        let JoinRequest { name, slots, allowed_paths } = request.into_inner();
        let record = layout::encode(&WorkerRecord { name: name.clone(), slots, allowed_paths }).map_err(status)?;
        let id = self.config.store.add_worker(record, self.config.lease_ttl).await.map_err(store_fault)?;
        tracing::info!("worker {:x} ({name}) joined", id.0);
        Ok(Response::new(JoinResponse { worker_id: id.0, lease_ttl_millis: self.config.lease_ttl.as_millis() as u64 }))
    }

    async fn renew(&self, request: Request<WorkerRef>) -> Reply<Ack> {
        let is_alive =
            self.config.store.renew_worker(WorkerId(request.get_ref().worker_id)).await.map_err(store_fault)?;
        if is_alive { Ok(Response::new(Ack {})) } else { Err(expired()) }
    }

    async fn leave(&self, request: Request<WorkerRef>) -> Reply<Ack> {
        self.config.store.remove_worker(WorkerId(request.get_ref().worker_id)).await.map_err(store_fault)?;
        Ok(Response::new(Ack {}))
    }
}

#[tonic::async_trait]
impl Tasks for Coordinator {
    async fn poll(&self, request: Request<PollRequest>) -> Reply<PollResponse> {
        let request = request.into_inner();
        let id = WorkerId(request.worker_id);
        let held = self.on_leader(move |leader, now| match leader.scheduler.polled(&request, now) {
            true => Ok(leader.polls.hold(request)),
            false => Err(request),
        });
        let answer = match held.await? {
            Ok(answer) => answer,
            // Its first poll: it may have joined through another coordinator.
            Err(request) => {
                let record = self.config.store.worker(id).await.map_err(store_fault)?.ok_or_else(expired)?;
                let record = layout::decode("of a worker", &record).map_err(|_| expired())?;
                let held = self.on_leader(move |leader, now| {
                    leader.scheduler.worker_joined(id, record);
                    leader.scheduler.polled(&request, now);
                    leader.polls.hold(request)
                });
                held.await?
            }
        };
        answer.await.map_err(|_| status(deposed()))?.ok_or_else(expired).map(Response::new)
    }

    async fn confirm(&self, request: Request<LeaseRef>) -> Reply<Ack> {
        let stands = self.on_leader(move |leader, _| leader.scheduler.stands(request.get_ref())).await?;
        if stands { Ok(Response::new(Ack {})) } else { Err(Status::not_found("the lease has ended")) }
    }

    async fn ask_to_commit(&self, request: Request<AskToCommitRequest>) -> Reply<AskToCommitResponse> {
        self.on_leader(|leader, _| leader.scheduler.ask_to_commit(request.into_inner())).await.map(Response::new)
    }

    async fn report(&self, request: Request<ReportRequest>) -> Reply<Ack> {
        let request = request.into_inner();
        let id = JobId(request.lease.as_ref().map(|lease| lease.job_id.clone()).unwrap_or_default());
        let needs = move |scheduler: &Scheduler| scheduler.needed_to_report(&id);
        self.on_leader_with_jobs(needs, |leader, now| leader.scheduler.report(request, now)).await?;
        Ok(Response::new(Ack {}))
    }

    async fn throttle(&self, request: Request<ThrottleRequest>) -> Reply<ThrottleResponse> {
        let wait = self.on_leader(move |leader, now| leader.scheduler.throttle(request.get_ref(), now)).await?;
        Ok(Response::new(ThrottleResponse { wait_micros: wait.as_micros() as u64 }))
    }
}
