//! One lease, from its start to its report.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use drover_common::client::Connection;
use drover_common::retry::{self, Retryable};
use drover_common::work::{Attempt, JobId, Receipt, Step, Work};
use drover_common::{Error, ErrorKind, Result, failpoint, telemetry};
use drover_connector_api::Gate;
use drover_engine::Route;
use drover_proto::report_request::Result as Reported;
use drover_proto::{Ack, AskToCommitRequest, Batch, Counts, Following, Lease, LeaseRef, ReportRequest, Settlement};
use futures::FutureExt;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tracing::Instrument;

use crate::metrics::METRICS;
use crate::open_job::Spare;
use crate::resources::{error_of_panic, retry_if_short};
use crate::slot::Sessions;
use crate::target_wait::TargetWait;
use crate::{Config, comparing, pipeline, spans, streaming};

pub const CALL_TIMEOUT: Duration = Duration::from_secs(15);
/// How long dropped connections get to cancel their queries.
const WIND_DOWN: Duration = Duration::from_secs(1);
/// These keep a call within the 4 MiB that a coordinator takes.
const MOST_RECEIPT_BYTES: usize = 1 << 20;
const MOST_DIRTY_ROW_BYTES: usize = 2 << 20;
const MOST_MESSAGE_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub struct Assignment {
    pub route: Arc<Route>,
    pub work: Work,
    pub spare: watch::Receiver<Spare>,
}

pub struct Task {
    pub config: Arc<Config>,
    pub lease: Lease,
    pub attempt: Attempt,
    pub progress: watch::Sender<Counts>,
    pub lag: watch::Sender<Option<Following>>,
    pub wait: TargetWait,
    /// The dirty rows that are to go with the report, since no grant carried them.
    pub unsent_dirty_rows: Vec<String>,
    assignment: Result<Assignment>,
    handle: TaskHandle,
}

/// The lease loop's view of a task.
#[derive(Clone)]
pub struct TaskHandle {
    pub lease: LeaseRef,
    pub progress: watch::Receiver<Counts>,
    pub lag: watch::Receiver<Option<Following>>,
    pub wait: TargetWait,
    pub is_stream: bool,
    pub stop: CancellationToken,
    /// Only its report is left.
    pub finished: CancellationToken,
    pub reported: CancellationToken,
}

impl TaskHandle {
    /// With the time of a call to the target that has yet to return.
    pub fn counts(&self) -> Counts {
        let mut counts = self.progress.borrow().clone();
        counts.target_micros += self.wait.so_far().as_micros() as u64;
        counts
    }
}

impl Task {
    pub fn new(config: Arc<Config>, lease: Lease, assignment: Result<Assignment>) -> (Self, TaskHandle) {
        let reference = lease.lease.clone().unwrap_or_default();
        let attempt = Attempt { job: JobId(reference.job_id.clone()), task: reference.task, number: reference.number };
        let (progress, lag) = (watch::Sender::new(Counts::default()), watch::Sender::new(None));
        let is_stream = lease.settle.is_none() && matches!(assignment, Ok(Assignment { work: Work::Stream(_), .. }));
        let [stop, finished, reported] = std::array::from_fn(|_| CancellationToken::new());
        let handle = TaskHandle {
            lease: reference,
            progress: progress.subscribe(),
            lag: lag.subscribe(),
            wait: TargetWait::default(),
            is_stream,
            stop,
            finished,
            reported,
        };
        (
            Self {
                config,
                lease,
                attempt,
                progress,
                lag,
                wait: handle.wait.clone(),
                unsent_dirty_rows: Vec::new(),
                assignment,
                handle: handle.clone(),
            },
            handle,
        )
    }

    pub async fn run(mut self, sessions: &mut Sessions) {
        let span = spans::open(&self.lease, &self.attempt, self.assignment.as_ref().ok().map(|given| &given.work));
        METRICS.running.inc();
        let work = AssertUnwindSafe(self.work(sessions).instrument(span.clone())).catch_unwind();
        let result = match work.await.unwrap_or_else(|panic| Err(error_of_panic(panic))).map_err(retry_if_short) {
            Ok(result) => result,
            Err(error) => {
                if error.kind() != ErrorKind::Stopped {
                    let reason = telemetry::without_values(&error);
                    tracing::info!(parent: &span, "failed: {reason}");
                    telemetry::traces::mark_failed(&span, reason);
                    METRICS.failures.inc();
                }
                *sessions = Sessions::default();
                wind_down().await;
                failure(&error)
            }
        };
        spans::record(&span, &self.progress.borrow());
        // Ended before the report, after which the job may end and `drover run` exit.
        drop(span);
        METRICS.running.dec();
        self.report(result).await;
    }

    /// Reports a task that could not be started.
    pub async fn give_back(self, error: Error) {
        tracing::warn!(job = %self.attempt.job, "cannot start a task: {error}");
        METRICS.failures.inc();
        self.report(failure(&error)).await;
    }

    async fn report(self, result: Reported) {
        self.handle.finished.cancel();
        let report = &ReportRequest {
            lease: Some(self.handle.lease.clone()),
            counts: Some(self.progress.borrow().clone()),
            dirty_rows: sendable(&self.unsent_dirty_rows),
            result: Some(result),
        };
        let coordinators = &self.config.coordinators;
        // Were the lease dropped unreported, the task would come back under the same number, and might run twice.
        let send =
            || coordinators.call_until_answered(CALL_TIMEOUT, |to| async { to.tasks().report(report.clone()).await });
        let job = &self.attempt.job;
        let log = |status: &Status, _| tracing::error!(%job, "the coordinator refused a report: {}", status.message());
        // The retries have no limit, so this cannot fail.
        let _ = send.retry(retry::SLOW).notify(log).await;
        self.handle.reported.cancel();
    }

    async fn work(&mut self, sessions: &mut Sessions) -> Result<Reported> {
        let Assignment { route, work, spare } = self.assignment.clone()?;
        if let Some(Settlement { attempt, receipt }) = self.lease.settle.clone() {
            let attempt = Attempt { number: attempt, ..self.attempt.clone() };
            let outcome = self.unless_stopped(route.sink.resolve(&attempt, receipt.map(Receipt).as_ref())).await?;
            return Ok(Reported::Settled(outcome.into()));
        }
        let (wait, attempt) = (self.wait.clone(), self.attempt.clone());
        let result = tokio::select! {
            result = self.perform(&route, &work, spare, sessions) => result,
            never = wait.find_blockers(&route, &attempt) => match never {},
        };
        wait.end();
        result
    }

    async fn perform(
        &mut self,
        route: &Route,
        work: &Work,
        spare: watch::Receiver<Spare>,
        sessions: &mut Sessions,
    ) -> Result<Reported> {
        match work {
            Work::Split(split) => pipeline::copy(self, route, split, spare, sessions).await?,
            Work::Compare(comparison) => comparing::compare(self, route, comparison, spare, sessions).await?,
            Work::Stream(stream) => return streaming::run(self, route, stream).await,
            Work::Step(step) => self.unless_stopped(self.wait.during(self.step(route, step, sessions))).await?,
        }
        Ok(Reported::Done(Ack {}))
    }

    async fn step(&self, route: &Route, step: &Step, sessions: &mut Sessions) -> Result<()> {
        let session = match &mut sessions.steps {
            Some(session) => session,
            none => none.insert(route.sink.session().await?),
        };
        let receipts: Vec<Receipt> = self.lease.receipts.iter().cloned().map(Receipt).collect();
        session.step(&self.attempt, step, &receipts, &mut StepGate(self)).await?;
        failpoint::reach("step-after-commit");
        Ok(())
    }

    /// Waits for the worker's own spare, so that nothing is committed under a snapshot with a single holder.
    pub async fn snapshot_tokens(&self, mut spare: watch::Receiver<Spare>) -> Vec<String> {
        let own_token = spare.wait_for(|spare| *spare != Spare::Joining).await.ok().and_then(|spare| spare.token());
        own_token.into_iter().chain(self.lease.snapshots.iter().cloned()).collect()
    }

    /// Drops `work` if the task is told to stop.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.handle
            .stop
            .run_until_cancelled(work)
            .await
            .unwrap_or_else(|| Err(Error::new(ErrorKind::Stopped, "told to stop")))
    }

    /// Fails if the attempt has been given up. If it has not, whoever settles it later finds its session.
    pub async fn confirm_lease(&self) -> Result<()> {
        let confirm = |to: Connection| async { to.tasks().confirm(self.handle.lease.clone()).await };
        let confirmed = self.config.coordinators.call_until_answered(CALL_TIMEOUT, confirm).await;
        confirmed.map(drop).map_err(|status| Error::new(ErrorKind::Stopped, status.message()))
    }

    /// Gets permission to commit, or fails. `TooManyDirtyRows` means that `dirty_rows` broke the job's limit.
    pub async fn ask_to_commit(&self, receipt: Receipt, counts: Counts, dirty_rows: &[String]) -> Result<()> {
        self.ask(receipt, counts, dirty_rows, None).await
    }

    /// The same, also for one `batch` of a stream.
    pub async fn ask(
        &self,
        receipt: Receipt,
        counts: Counts,
        dirty_rows: &[String],
        batch: Option<Batch>,
    ) -> Result<()> {
        if let Some(bytes) =
            batch.as_ref().map(|batch| batch.position.len()).filter(|bytes| *bytes > MOST_RECEIPT_BYTES)
        {
            return Err(Error::user(format!(
                "its position takes {bytes} bytes, and the limit is {MOST_RECEIPT_BYTES}: too many tables have been \
                 added or altered since the copy. Use --release, and migrate again with --overwrite"
            )));
        }
        if receipt.0.len() > MOST_RECEIPT_BYTES {
            return Err(Error::user(format!(
                "its receipt takes {} bytes, and the limit is {MOST_RECEIPT_BYTES}: use more and smaller splits",
                receipt.0.len()
            )));
        }
        let request = &AskToCommitRequest {
            lease: Some(self.handle.lease.clone()),
            receipt: receipt.0,
            counts: Some(counts),
            dirty_rows: sendable(dirty_rows),
            batch,
        };
        let ask = self
            .config
            .coordinators
            .call_until_answered(CALL_TIMEOUT, |to| async { to.tasks().ask_to_commit(request.clone()).await });
        match ask.await? {
            answer if answer.granted => Ok(()),
            answer if answer.over_limit => Err(Error::new(ErrorKind::TooManyDirtyRows, "over the error limit")),
            _ => Err(Error::new(ErrorKind::Stopped, "permission to commit was refused")),
        }
    }
}

fn failure(error: &Error) -> Reported {
    let message = error.to_string();
    Reported::Failed(Error::new(error.kind(), &message[..message.floor_char_boundary(MOST_MESSAGE_BYTES)]).into())
}

/// The first rows, as far as they fit a call. The coordinator keeps fewer still.
fn sendable(dirty_rows: &[String]) -> Vec<String> {
    let mut bytes = 0;
    let fits = |row: &&String| {
        bytes += row.len();
        bytes <= MOST_DIRTY_ROW_BYTES
    };
    dirty_rows.iter().take_while(fits).cloned().collect()
}

struct StepGate<'a>(&'a Task);

#[async_trait]
impl Gate for StepGate<'_> {
    async fn pass(&mut self, receipt: Receipt) -> Result<()> {
        self.0.ask_to_commit(receipt, Counts::default(), &[]).await?;
        failpoint::reach("step-after-grant");
        Ok(())
    }
}

/// Waits for the background work of dropped sessions, so that a reported failure has no query still running.
async fn wind_down() {
    let (started, metrics) = (Instant::now(), tokio::runtime::Handle::current().metrics());
    while metrics.num_alive_tasks() > 0 && started.elapsed() < WIND_DOWN {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}
