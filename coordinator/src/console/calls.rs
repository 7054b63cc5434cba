//! `POST /api/NAME` makes the call of that name, with its request and its reply as JSON.

use std::time::Duration;

use axum::extract::rejection::JsonRejection;
use axum::extract::{DefaultBodyLimit, FromRequestParts};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use drover_common::client::{Connection, Coordinators};
use http::StatusCode;
use http::header::AUTHORIZATION;
use http::request::Parts;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tonic::metadata::AsciiMetadataValue;
use tonic::{Code, Request, Status};

/// Longer than any call waits by itself.
const TIMEOUT: Duration = Duration::from_secs(120);
/// What gRPC takes, so that it is the job's parser that names its own limit.
const MOST_BODY_BYTES: usize = 4 * 1024 * 1024;

pub fn router() -> Router<Coordinators> {
    macro_rules! calls {
        ($($name:literal => $service:ident.$method:ident,)*) => {
            Router::new()$(.route(concat!("/api/", $name), post(|caller: Caller, body| {
                relay(caller, body, |way, request| async { way.$service().$method(request).await })
            })))*
        };
    }
    let router = calls! {
        "SubmitJob" => jobs.submit_job,
        "GetJob" => jobs.get_job,
        "ListJobs" => jobs.list_jobs,
        "CancelJob" => jobs.cancel_job,
        "ResumeJob" => jobs.resume_job,
        "ListSplits" => jobs.list_splits,
        "ListDirtyRows" => jobs.list_dirty_rows,
        "ListWorkers" => jobs.list_workers,
        "GetSplitMap" => jobs.get_split_map,
        "GetBreakdown" => jobs.get_breakdown,
        "GetThroughput" => jobs.get_throughput,
        "ListDatasources" => jobs.list_datasources,
        "ListTables" => jobs.list_tables,
        "DescribeTable" => jobs.describe_table,
        "PreviewRows" => jobs.preview_rows,
        "MatchColumns" => jobs.match_columns,
        "CheckJob" => jobs.check_job,
        "RerunJob" => jobs.rerun_job,
        "GetJobText" => jobs.get_job_text,
        "GetAccess" => jobs.get_access,
        "AddSchedule" => schedules.add_schedule,
        "ListSchedules" => schedules.list_schedules,
        "PauseSchedule" => schedules.pause_schedule,
        "ResumeSchedule" => schedules.resume_schedule,
        "RunSchedule" => schedules.run_schedule,
        "RemoveSchedule" => schedules.remove_schedule,
    };
    router.layer(DefaultBodyLimit::max(MOST_BODY_BYTES))
}

pub type Body<T> = Result<Json<T>, JsonRejection>;

async fn relay<Q, A, F>(
    caller: Caller,
    body: Body<Q>,
    call: impl Fn(Connection, Request<Q>) -> F,
) -> Result<Json<A>, Refusal>
where
    Q: Clone + DeserializeOwned,
    A: Serialize,
    F: Future<Output = Result<tonic::Response<A>, Status>>,
{
    caller.call(body?.0, call).await.map(Json)
}

/// The way to the job service, with the rights of whoever sent the request.
pub struct Caller {
    coordinators: Coordinators,
    authorization: Option<AsciiMetadataValue>,
}

impl FromRequestParts<Coordinators> for Caller {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, coordinators: &Coordinators) -> Result<Self, Self::Rejection> {
        let authorization = parts.headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().try_into().ok());
        Ok(Self { coordinators: coordinators.clone(), authorization })
    }
}

impl Caller {
    pub async fn call<Q: Clone, A, F>(
        &self,
        message: Q,
        call: impl Fn(Connection, Request<Q>) -> F,
    ) -> Result<A, Refusal>
    where
        F: Future<Output = Result<tonic::Response<A>, Status>>,
    {
        let request = || {
            let mut request = Request::new(message.clone());
            if let Some(token) = &self.authorization {
                request.metadata_mut().insert("authorization", token.clone());
            }
            request
        };
        self.coordinators.call(TIMEOUT, |way| call(way, request())).await.map_err(Refusal)
    }
}

pub struct Refusal(pub Status);

impl From<JsonRejection> for Refusal {
    /// The parser's own message may quote a password.
    fn from(rejection: JsonRejection) -> Self {
        Self(Status::invalid_argument(match rejection {
            JsonRejection::MissingJsonContentType(_) => "the request must be application/json".to_owned(),
            JsonRejection::BytesRejection(_) => format!("a request may have at most {} MiB", MOST_BODY_BYTES >> 20),
            _ => "the request is not the JSON that this call takes".to_owned(),
        }))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let code = match self.0.code() {
            Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange => StatusCode::BAD_REQUEST,
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Code::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (code, Json(json!({"error": self.0.message()}))).into_response()
    }
}
