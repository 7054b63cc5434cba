//! The commands that are calls to `drover.v1.Jobs`.

use std::cell::RefCell;
use std::process::ExitCode;
use std::time::Duration;

use drover_common::client::{Connection, Coordinators, awaits_leader, is_retryable};
use drover_common::retry::{self, Retryable};
use drover_common::{Error, Result, Secret};
use drover_proto::{
    CancelJobRequest, GetJobRequest, Job, JobState, ListDirtyRowsRequest, ListJobsRequest, ListSplitsRequest,
    ListWorkersRequest, ResumeJobRequest, SubmitJobRequest, SubmitJobResponse, VerifyMode, WatchJobRequest,
};
use tokio_util::sync::CancellationToken;
use tonic::{Response, Status};

use crate::arguments::{Assume, Client, Cluster, JobOnCluster, Submit, assumption};
use crate::progress::Progress;
use crate::{output, signals};

/// Longer than a coordinator makes a cancel wait.
const TIMEOUT: Duration = Duration::from_secs(100);
/// Long enough for an election under the default lease.
const FAILOVER_TRIES: usize = 64;

impl Cluster {
    pub fn connect(&self, token: Option<&Secret>) -> Result<Coordinators> {
        Coordinators::remote(&self.coordinators, &self.tls.tls())?.with_token(token)
    }
}

/// A call may be repeated, and must then not start a second job.
pub fn new_request_id() -> String {
    format!("{:032x}", rand::random::<u128>())
}

pub struct Api(Coordinators);

impl Api {
    pub fn new(coordinators: Coordinators) -> Self {
        Self(coordinators)
    }

    pub fn of(client: &Client) -> Result<Self> {
        client.cluster.connect(client.token.as_ref()).map(Self)
    }

    /// Waits out an election, but not a cluster of which no coordinator answers at all.
    pub async fn call<T, F>(&self, call: impl Fn(Connection) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let call = || self.0.call(TIMEOUT, &call);
        match call.retry(retry::FAST.with_max_times(FAILOVER_TRIES)).when(awaits_leader).await {
            Err(status) if status.code() == tonic::Code::Unavailable && !awaits_leader(&status) => {
                let advice = "start one with `drover coordinator`, or name another with --coordinator";
                Err(Error::transient(format!("{}; {advice}", status.message())))
            }
            answer => Ok(answer?),
        }
    }

    pub async fn submit(&self, mut request: SubmitJobRequest) -> Result<SubmitJobResponse> {
        if request.request_id.is_empty() {
            request.request_id = new_request_id();
        }
        let submitted = self.call(|to| async { to.jobs().submit_job(request.clone()).await }).await?;
        output::warn(&submitted.warnings);
        Ok(submitted)
    }

    pub async fn jobs(&self, limit: usize) -> Result<Vec<Job>> {
        self.search(ListJobsRequest::default(), limit).await
    }

    pub async fn search(&self, mut request: ListJobsRequest, limit: usize) -> Result<Vec<Job>> {
        request.page_size = limit.try_into().unwrap_or(u32::MAX);
        let mut jobs = Vec::new();
        loop {
            let page = self.call(|to| async { to.jobs().list_jobs(request.clone()).await }).await?;
            jobs.extend(page.jobs);
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() || jobs.len() >= limit {
                jobs.truncate(limit);
                return Ok(jobs);
            }
        }
    }

    pub async fn job(&self, id: &str) -> Result<Job> {
        self.call(|to| async { to.jobs().get_job(GetJobRequest { job_id: id.to_owned() }).await }).await
    }

    async fn cancel(&self, id: &str) -> Result<Job> {
        self.call(|to| async { to.jobs().cancel_job(CancelJobRequest { job_id: id.to_owned() }).await }).await
    }

    /// Follows a job to its end, through any outage: the job goes on, so giving up would misreport it.
    pub async fn follow(&self, id: &str, on_change: impl FnMut(&Job)) -> Result<Job> {
        let on_change = RefCell::new(on_change);
        let watch = |to: Connection| async { to.jobs().watch_job(WatchJobRequest { job_id: id.to_owned() }).await };
        let watch_to_end = || async {
            let mut changes = self.0.call_until_answered(TIMEOUT, &watch).await?;
            loop {
                match changes.message().await {
                    Ok(Some(job)) if job.state().has_ended() => return Ok(job),
                    Ok(Some(job)) => on_change.borrow_mut()(&job),
                    // A stream that breaks behind a forwarding coordinator ends as an internal error.
                    Err(status) if status.code() != tonic::Code::Internal => return Err(status),
                    Ok(None) | Err(_) => return Err(Status::unavailable("the stream of the job's changes broke")),
                }
            }
        };
        Ok(watch_to_end.retry(retry::FAST).when(is_retryable).await?)
    }

    /// Prints the first rows that a job's verification found to differ.
    async fn show_differences(&self, job: Job) -> Result<Job> {
        const MOST_SHOWN: usize = 20;
        let mut request = ListDirtyRowsRequest { job_id: job.job_id.clone(), ..ListDirtyRowsRequest::default() };
        let (mut rows, mut has_more) = (Vec::new(), job.verification.is_some_and(|found| found.differences() > 0));
        while has_more && rows.len() < MOST_SHOWN {
            let page = self.call(|to| async { to.jobs().list_dirty_rows(request.clone()).await }).await?;
            rows.extend(page.rows);
            (has_more, request.page_token) = (!page.next_page_token.is_empty(), page.next_page_token);
        }
        rows.iter().take(MOST_SHOWN).for_each(|row| eprintln!("{}", crate::differences::describe(row)));
        Ok(job)
    }

    /// Shows a job's progress until it ends, or cancels it on `termination`.
    pub async fn wait(&self, id: &str, termination: Option<&CancellationToken>) -> Result<Job> {
        let mut progress = Progress::new();
        let ended = self.follow(id, |job| progress.show(job));
        let ended = termination.cloned().unwrap_or_default().run_until_cancelled(ended).await;
        drop(progress);
        match ended {
            Some(job) => self.show_differences(job?).await,
            None => {
                eprintln!("Cancelling; a second signal exits at once");
                self.cancel(id).await
            }
        }
    }

    /// For a command that leaves its job running.
    pub async fn print_submitted(&self, id: &str, json: bool) -> Result<ExitCode> {
        match json {
            true => output::print_json(&self.job(id).await?)?,
            false => output::print(id)?,
        }
        Ok(ExitCode::SUCCESS)
    }

    /// For a command that ends with its job.
    pub async fn wait_for_submitted(&self, id: &str, termination: &CancellationToken, json: bool) -> Result<ExitCode> {
        eprintln!("Submitted job {id}");
        let job = self.wait(id, Some(termination)).await?;
        output::conclude(&job, json, termination.is_cancelled())
    }
}

pub async fn submit(arguments: Submit) -> Result<ExitCode> {
    let api = Api::of(&arguments.client)?;
    let mut request = arguments.file.request(arguments.file.text()?, &arguments.resuming);
    request.name = arguments.name.unwrap_or(request.name);
    request.request_id = arguments.request_id.unwrap_or_default();
    if arguments.verify {
        request.set_verify(VerifyMode::AfterCopying);
    }
    let submit = async |request, must_wait: bool| match arguments.wait || must_wait {
        true => submit_and_wait(&arguments.client, request).await,
        false => submit_and_leave(&api, request, arguments.client.json).await,
    };
    crate::follow::each_job(request, submit).await
}

async fn submit_and_leave(api: &Api, request: SubmitJobRequest, json: bool) -> Result<ExitCode> {
    let SubmitJobResponse { job_id: id, had_succeeded, .. } = api.submit(request).await?;
    if had_succeeded {
        output::conclude_without_work(&api.job(&id).await?, false)?;
    }
    api.print_submitted(&id, json).await
}

/// Submits a job, follows it to its end, and cancels it on a signal.
pub async fn submit_and_wait(client: &Client, request: SubmitJobRequest) -> Result<ExitCode> {
    let (api, termination) = (Api::of(client)?, signals::termination()?);
    let SubmitJobResponse { job_id: id, had_succeeded, .. } = api.submit(request).await?;
    if had_succeeded {
        return output::conclude_without_work(&api.job(&id).await?, client.json);
    }
    api.wait_for_submitted(&id, &termination, client.json).await
}

pub async fn workers(client: Client) -> Result<ExitCode> {
    let listing = Api::of(&client)?.call(|to| async { to.jobs().list_workers(ListWorkersRequest {}).await }).await?;
    output::list(&listing.workers, client.json, output::worker_row)?;
    Ok(ExitCode::SUCCESS)
}

pub async fn status(JobOnCluster { id, client }: JobOnCluster, with_splits: bool) -> Result<ExitCode> {
    let api = Api::of(&client)?;
    output::show(&api.job(&id).await?, client.json)?;
    if with_splits {
        let mut request = ListSplitsRequest { job_id: id, ..ListSplitsRequest::default() };
        let mut splits = Vec::new();
        loop {
            let page = api.call(|to| async { to.jobs().list_splits(request.clone()).await }).await?;
            splits.extend(page.splits);
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                break;
            }
        }
        output::list(&splits, client.json, output::split_row)?;
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn watch(JobOnCluster { id, client }: JobOnCluster) -> Result<ExitCode> {
    let api = Api::of(&client)?;
    // Fails at once on a wrong address, which following would wait out.
    api.job(&id).await?;
    output::conclude(&api.wait(&id, None).await?, client.json, false)
}

pub async fn cancel(JobOnCluster { id, client }: JobOnCluster) -> Result<ExitCode> {
    output::show(&Api::of(&client)?.cancel(&id).await?, client.json)?;
    Ok(ExitCode::SUCCESS)
}

pub async fn resume(JobOnCluster { id, client }: JobOnCluster, wait: bool, assume: Option<Assume>) -> Result<ExitCode> {
    let api = Api::of(&client)?;
    let before = api.job(&id).await?;
    if before.state() == JobState::Succeeded {
        return output::conclude_without_work(&before, client.json);
    }
    let request = &ResumeJobRequest { job_id: id.clone(), assume: assumption(assume) };
    let job = api.call(|to| async { to.jobs().resume_job(request.clone()).await }).await?;
    if wait {
        return output::conclude(&api.wait(&id, None).await?, client.json, false);
    }
    output::show(&job, client.json)?;
    Ok(ExitCode::SUCCESS)
}

pub async fn dirty(JobOnCluster { id, client }: JobOnCluster) -> Result<ExitCode> {
    let api = Api::of(&client)?;
    let not_here = |error: Error| error.context(format!("no run on this machine left dirty rows as {id}"));
    let job = api.job(&id).await.map_err(not_here)?;
    let total = job.counts.unwrap_or_default().rows_dirty + job.verification.unwrap_or_default().differences();
    let mut request = ListDirtyRowsRequest { job_id: id, ..ListDirtyRowsRequest::default() };
    let mut printed = 0;
    loop {
        let page = api.call(|to| async { to.jobs().list_dirty_rows(request.clone()).await }).await?;
        printed += page.rows.len() as u64;
        page.rows.into_iter().try_for_each(output::print)?;
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            break;
        }
    }
    if printed < total {
        eprintln!("These are {printed} of {total} dirty rows. A job's errorLimit.path gets all of them.");
    }
    Ok(ExitCode::SUCCESS)
}
