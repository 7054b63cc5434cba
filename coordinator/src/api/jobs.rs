//! `drover.v1.Jobs`, on the leader.

use std::str::FromStr;
use std::time::Duration;

use drover_common::telemetry::traces;
use drover_common::work::JobId;
use drover_proto::jobs_server::Jobs;
use drover_proto::{
    self as api, CancelJobRequest, GetJobRequest, Job, ListDirtyRowsRequest, ListDirtyRowsResponse, ListJobsRequest,
    ListJobsResponse, ListSplitsRequest, ListSplitsResponse, ListWatermarksRequest, ListWatermarksResponse,
    ListWorkersRequest, ListWorkersResponse, ResetWatermarkRequest, ResumeJobRequest, SetWatermarkRequest,
    SubmitJobRequest, SubmitJobResponse, WatchJobRequest, Watermark,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use serde_json::value::RawValue;
use tonic::{Request, Response, Status};

use super::watching::Rights;
use super::{Reply, authoring, status};
use crate::Coordinator;
use crate::leader::Leader;
use crate::scheduler::Scheduler;
use crate::store::layout;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
const CANCEL_WAIT: Duration = Duration::from_secs(90);

impl Coordinator {
    async fn job(&self, id: JobId) -> Result<Job, Status> {
        self.on_leader(move |leader, _| leader.job(&id).ok_or_else(|| not_found(&id))).await?
    }

    /// A view of a job's tasks.
    pub(super) async fn view_tasks<T: Send + 'static>(
        &self,
        id: JobId,
        view: impl FnOnce(&Scheduler, &JobId) -> Option<T> + Send + 'static,
    ) -> Result<T, Status> {
        let needed = id.clone();
        let needs = move |_: &Scheduler| vec![needed.clone()];
        self.on_leader_with_jobs(needs, move |leader, _| view(&leader.scheduler, &id).ok_or_else(|| gone(leader, &id)))
            .await?
    }

    /// The job at once, then on each change, up to its end.
    fn changes(&self, id: JobId) -> Result<BoxStream<'static, Result<Job, Status>>, Status> {
        let start = (self.clone(), self.leader()?.job_changes(), None::<Job>);
        let changes = stream::try_unfold(start, move |(coordinator, mut job_changes, last)| {
            let id = id.clone();
            async move {
                if last.as_ref().is_some_and(|job| job.state().has_ended()) {
                    return Ok(None);
                }
                loop {
                    job_changes.mark_unchanged();
                    let job = coordinator.job(id.clone()).await?;
                    if last.as_ref() != Some(&job) {
                        return Ok(Some((job.clone(), (coordinator, job_changes, Some(job)))));
                    }
                    if let Ok(Err(_)) = tokio::time::timeout(PROGRESS_INTERVAL, job_changes.changed()).await {
                        return Err(status(crate::leader::deposed()));
                    }
                }
            }
        });
        Ok(changes.boxed())
    }
}

#[tonic::async_trait]
impl Jobs for Coordinator {
    async fn submit_job(&self, request: Request<SubmitJobRequest>) -> Reply<SubmitJobResponse> {
        let (metadata, _, request) = request.into_parts();
        let caller = metadata.get(traces::HEADER).and_then(|value| value.to_str().ok());
        self.submit(request, caller.unwrap_or_default(), None).await.map(Response::new)
    }

    async fn get_job(&self, request: Request<GetJobRequest>) -> Reply<Job> {
        let rights = Rights::of(&request);
        Ok(Response::new(rights.job(self.job(JobId(request.into_inner().job_id)).await?)))
    }

    async fn list_jobs(&self, request: Request<ListJobsRequest>) -> Reply<ListJobsResponse> {
        let rights = Rights::of(&request);
        let mut page = self.search_jobs(request.into_inner()).await?;
        page.jobs = page.jobs.into_iter().map(|job| rights.job(job)).collect();
        Ok(Response::new(page))
    }

    type WatchJobStream = BoxStream<'static, Result<Job, Status>>;

    async fn watch_job(&self, request: Request<WatchJobRequest>) -> Reply<Self::WatchJobStream> {
        let rights = Rights::of(&request);
        Ok(Response::new(self.changes(JobId(request.into_inner().job_id))?.map_ok(move |job| rights.job(job)).boxed()))
    }

    async fn cancel_job(&self, request: Request<CancelJobRequest>) -> Reply<Job> {
        let id = JobId(request.into_inner().job_id);
        let cancelled = id.clone();
        self.on_leader(move |leader, _| leader.scheduler.cancel(&cancelled).map_err(|_| gone(leader, &cancelled)))
            .await??;
        let until_end = self.changes(id.clone())?.try_for_each(|_| async { Ok(()) });
        let timed_out = tokio::time::timeout(CANCEL_WAIT, until_end).await.ok().transpose()?.is_none();
        let job = self.job(id).await?;
        if timed_out {
            let cause = if job.waiting_for.is_empty() { "its workers" } else { &job.waiting_for };
            return Err(Status::deadline_exceeded(format!("the job is still stopping, and waits for {cause}")));
        }
        Ok(Response::new(job))
    }

    async fn resume_job(&self, request: Request<ResumeJobRequest>) -> Reply<Job> {
        let assume = request.get_ref().assume();
        let id = JobId(request.into_inner().job_id);
        let (needed, resumed, config) = (id.clone(), id.clone(), self.config.clone());
        let needs = move |scheduler: &Scheduler| scheduler.needed_to_resume(&needed);
        let resume = self.on_leader_with_jobs(needs, move |leader, _| {
            leader.scheduler.job(&resumed).ok_or_else(|| gone(leader, &resumed))?;
            if let Some(definition) = leader.scheduler.definition(&resumed) {
                config.key.unseal(&definition.0).map_err(status)?;
            }
            leader.scheduler.resume(&resumed, assume).map_err(status)
        });
        resume.await??;
        self.job(id).await.map(Response::new)
    }

    async fn rerun_job(&self, request: Request<api::RerunJobRequest>) -> Reply<SubmitJobResponse> {
        self.rerun(request.into_inner()).await.map(Response::new)
    }

    async fn get_job_text(&self, request: Request<api::GetJobTextRequest>) -> Reply<api::JobText> {
        self.job_text(request.into_inner()).await.map(Response::new)
    }

    async fn get_access(&self, request: Request<api::GetAccessRequest>) -> Reply<api::Access> {
        Ok(Response::new(api::Access { is_read_only: Rights::of(&request) == Rights::ReadOnly }))
    }

    async fn list_splits(&self, request: Request<ListSplitsRequest>) -> Reply<ListSplitsResponse> {
        let (rights, request) = (Rights::of(&request), request.into_inner());
        let (first, count) = (page_start(&request.page_token, 0)?, page_size(request.page_size, 1000, 10_000));
        let id = JobId(request.job_id);
        let (splits, next) = self.view_tasks(id, move |scheduler, id| scheduler.splits(id, first, count)).await?;
        let splits = splits.into_iter().map(|split| rights.split(split)).collect();
        Ok(Response::new(ListSplitsResponse { splits, next_page_token: page_token(next) }))
    }

    /// A page is the rows of one split.
    async fn list_dirty_rows(&self, request: Request<ListDirtyRowsRequest>) -> Reply<ListDirtyRowsResponse> {
        let request = request.into_inner();
        let (id, first) = (JobId(request.job_id), page_start(&request.page_token, 0)?);
        let splits = self.view_tasks(id.clone(), Scheduler::splits_with_dirty_rows).await?;
        let mut splits = splits.into_iter().filter(|&split| split >= first);
        let mut rows = Vec::new();
        if let Some(key) = splits.next().map(|split| layout::dirty_key(&id, split))
            && let Some(value) = self.config.store.get(&key).await.map_err(status)?
        {
            let stored: Vec<Box<RawValue>> = layout::decode(&key, &value).map_err(status)?;
            rows.extend(stored.iter().map(|row| row.get().to_owned()));
        }
        Ok(Response::new(ListDirtyRowsResponse { rows, next_page_token: page_token(splits.next()) }))
    }

    async fn list_workers(&self, _: Request<ListWorkersRequest>) -> Reply<ListWorkersResponse> {
        let workers = self.on_leader(|leader, _| leader.scheduler.workers()).await?;
        Ok(Response::new(ListWorkersResponse { workers }))
    }

    async fn get_split_map(&self, request: Request<api::GetSplitMapRequest>) -> Reply<api::SplitMap> {
        let id = JobId(request.into_inner().job_id);
        self.view_tasks(id, Scheduler::split_map).await.map(Response::new)
    }

    async fn get_breakdown(&self, request: Request<api::GetBreakdownRequest>) -> Reply<api::Breakdown> {
        let rights = Rights::of(&request);
        Ok(Response::new(rights.breakdown(self.breakdown(request.into_inner()).await?)))
    }

    async fn get_throughput(&self, request: Request<api::GetThroughputRequest>) -> Reply<api::Throughput> {
        let id = JobId(request.into_inner().job_id);
        let past = self.on_leader(move |leader, _| leader.scheduler.throughput(&id).ok_or_else(|| gone(leader, &id)));
        past.await?.map(Response::new)
    }

    async fn list_datasources(&self, _: Request<api::ListDatasourcesRequest>) -> Reply<api::ListDatasourcesResponse> {
        Ok(Response::new(authoring::datasources(&self.config)))
    }

    async fn list_tables(&self, request: Request<api::ListTablesRequest>) -> Reply<api::ListTablesResponse> {
        self.author(|author| author.tables(request.into_inner())).await
    }

    async fn describe_table(&self, request: Request<api::DescribeTableRequest>) -> Reply<api::DescribeTableResponse> {
        self.author(|author| author.describe(request.into_inner())).await
    }

    async fn preview_rows(&self, request: Request<api::PreviewRowsRequest>) -> Reply<api::PreviewRowsResponse> {
        self.author(|author| author.preview(request.into_inner())).await
    }

    async fn match_columns(&self, request: Request<api::MatchColumnsRequest>) -> Reply<api::MatchColumnsResponse> {
        self.author(|author| author.match_columns(request.into_inner())).await
    }

    async fn check_job(&self, request: Request<api::CheckJobRequest>) -> Reply<api::CheckJobResponse> {
        let source = self.job_to_check(request.into_inner()).await?;
        self.author(|author| author.check(source)).await
    }

    async fn list_watermarks(&self, request: Request<ListWatermarksRequest>) -> Reply<ListWatermarksResponse> {
        let ListWatermarksRequest { name, job } = request.into_inner();
        let (name, _) = self.find_watermark(name, job).await?;
        Ok(Response::new(ListWatermarksResponse { watermarks: self.watermarks(name).await? }))
    }

    async fn set_watermark(&self, request: Request<SetWatermarkRequest>) -> Reply<Watermark> {
        let SetWatermarkRequest { name, value, job, table } = request.into_inner();
        self.replace_watermark(name, job, table, Some(value)).await.map(Response::new)
    }

    async fn reset_watermark(&self, request: Request<ResetWatermarkRequest>) -> Reply<Watermark> {
        let ResetWatermarkRequest { name, job, table } = request.into_inner();
        self.replace_watermark(name, job, table, None).await.map(Response::new)
    }
}

/// For a job that the scheduler does not have.
fn gone(leader: &Leader, id: &JobId) -> Status {
    let expired =
        format!("job {id} has expired, and only its report and its text are left; `drover rerun` runs it again");
    leader.archive.get(id).map_or_else(|| not_found(id), |_| Status::failed_precondition(expired))
}

pub(super) fn not_found(id: &JobId) -> Status {
    Status::not_found(format!("there is no job {id}"))
}

fn page_start<T: FromStr>(token: &str, first: T) -> Result<T, Status> {
    if token.is_empty() { Ok(first) } else { token.parse().map_err(|_| Status::invalid_argument("unknown page token")) }
}

pub(super) fn page_size(asked: u32, usual: u32, most: u32) -> usize {
    (if asked == 0 { usual } else { asked.min(most) }) as usize
}

fn page_token(next: Option<impl ToString>) -> String {
    next.map(|next| next.to_string()).unwrap_or_default()
}
