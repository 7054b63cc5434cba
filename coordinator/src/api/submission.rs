//! Turns a request into a job for the queue, checking all that needs no server.

use drover_common::footprint::Footprint;
use drover_common::job::{Parsed, Settings};
use drover_common::telemetry::traces;
use drover_common::work::JobId;
use drover_common::{Error, Job, Result};
use drover_connector_api::FileAccess;
use drover_engine::{Route, follow};
use drover_proto::{JobState, SubmitJobRequest, SubmitJobResponse};
use prost_types::value::Kind;
use rand::seq::IndexedRandom;
use serde_json::Value;
use tonic::Status;
use tracing::field::Empty;

use super::{invalid, status};
use crate::scheduler::records::{Identity, Limits, Origin, Sealed};
use crate::scheduler::{Scheduler, Submission};
use crate::source::JobSource;
use crate::store::layout::MOST_VALUE_BYTES;
use crate::{Config, Coordinator, Locator, Prelocated};

const LONGEST_NAME: usize = 256;

impl Config {
    /// For reading a job's keys. Which folders the workers allow is checked when the job starts.
    pub(super) fn unchecked_files(&self) -> FileAccess {
        if self.policy.single_run { FileAccess::Anywhere } else { FileAccess::Below(vec!["/".into()]) }
    }
}

impl Coordinator {
    /// `caller` is the trace that the job is to be part of.
    pub(crate) async fn submit(
        &self,
        request: SubmitJobRequest,
        caller: &str,
        prelocated: Option<Prelocated>,
    ) -> Result<SubmitJobResponse, Status> {
        let span = traces::below(caller, tracing::info_span!("submit", job = Empty));
        let (is_resuming, assume) = (request.resume, request.assume());
        let (mut prepared, job) = read(request, &self.config).map_err(invalid)?;
        prepared.submission.identity.traceparent = traces::traceparent(&span);
        let warnings = prepared.submission.warnings.clone();
        // Any other job is located in the queue, so that its submission waits for no server.
        let (footprint, route) = match prelocated {
            Some(Prelocated { footprint, route }) => (Some(footprint), route),
            None if is_resuming => (Some(Ok(self.locate(&job, true).await?)), None),
            None => (None, None),
        };
        let resumed = footprint.as_ref().filter(|_| is_resuming).and_then(|located| located.clone().ok());
        let needs = move |scheduler: &Scheduler| {
            resumed.as_ref().map(|footprint| scheduler.needed_to_resume_or_submit(footprint)).unwrap_or_default()
        };
        let submitted = self.on_leader_with_jobs(needs, move |leader, now| {
            // A follower's new job may be one that starts over, with another definition than the route's.
            let may_differ = prepared.submission.starting_over.is_some().then(|| prepared.submission.id.clone());
            let id = match footprint {
                Some(Ok(footprint)) if is_resuming => {
                    let id = leader.scheduler.resume_or_submit(prepared.submission, footprint, assume, now)?;
                    if let Some(source) = &prepared.source {
                        leader.archive.keep_source(&id, source)?;
                    }
                    id
                }
                footprint => {
                    let id = leader.submit(prepared, now)?;
                    if let Some(footprint) = footprint {
                        leader.scheduler.located(&id, footprint, now);
                    }
                    id
                }
            };
            let state = leader.scheduler.job(&id).map(|job| job.state());
            if let Some(route) = route.filter(|_| may_differ.as_ref() != Some(&id)) {
                leader.actions.hand_over(id.clone(), route);
            }
            Ok((id.0, is_resuming && state == Some(JobState::Succeeded)))
        });
        let (job_id, had_succeeded) = submitted.await?.map_err(status)?;
        span.record("job", job_id.as_str());
        tracing::info!(parent: &span, "job submitted");
        Ok(SubmitJobResponse { job_id, warnings, had_succeeded })
    }

    pub(super) async fn locate(&self, job: &Job, is_resuming: bool) -> Result<Footprint, Status> {
        let leader = self.leader()?;
        let located = self.author(async |author| {
            let locator = Locator {
                connectors: self.config.connectors,
                job,
                key: &self.config.key,
                files: &author.files,
                is_resuming,
            };
            locator.locate(&Route::new(job, self.config.connectors, author.files.clone())?, &leader).await
        });
        Ok(located.await?.into_inner())
    }
}

fn read(request: SubmitJobRequest, config: &Config) -> Result<(Prepared, Job)> {
    let text = match (request.job, request.job_text) {
        (Some(object), text) if text.is_empty() => json(Some(Kind::StructValue(object))).to_string(),
        (None, text) if !text.is_empty() => text,
        _ => return Err(Error::user("give the job as either `job` or `job_text`")),
    };
    check_name(&request.name).and(check_name(&request.request_id))?;
    let (mut prepared, job) =
        Prepared::read(&JobSource { text, params: request.params, verify: request.verify }, config)?;
    prepared.identify(request.name, request.request_id, Origin::default());
    Ok((prepared, job))
}

pub fn check_name(name: &str) -> Result<()> {
    match name.len() > LONGEST_NAME {
        true => Err(Error::user(format!("`name` and `request_id` may have at most {LONGEST_NAME} bytes"))),
        false => Ok(()),
    }
}

/// A job that is ready for the queue.
pub struct Prepared {
    pub submission: Submission,
    /// For the history.
    pub source: Option<Sealed>,
}

impl Prepared {
    pub fn read(source: &JobSource, config: &Config) -> Result<(Self, Job)> {
        let Parsed { job, mut warnings } = source.parse(&config.datasources)?;
        let route = Route::new(&job, config.connectors, config.unchecked_files())?;
        let checkpoint = route.watermark_claim().cloned();
        warnings.extend(route.warnings);
        let seal = |job: &Job| -> Result<Sealed> {
            Ok(Sealed(config.key.seal(&serde_json::to_string(job).map_err(Error::internal)?)?.into()))
        };
        let definition = seal(&job)?;
        let bytes = definition.0.len();
        if bytes > MOST_VALUE_BYTES {
            return Err(Error::user(format!(
                "the job takes {bytes} bytes to store, and the limit is {MOST_VALUE_BYTES}"
            )));
        }
        let identity = Identity {
            fingerprint: job.fingerprint(),
            reader: job.reader.name.clone(),
            writer: job.writer.name.clone(),
            checkpoint,
            ..Identity::default()
        };
        let goal = route.follower.map(|follower| follower.goal);
        let (has_streams, is_endless) = (goal.is_some(), goal == Some(follow::Goal::Forever));
        let limits = Limits { has_streams, is_endless, ..Limits::from(&job.settings) };
        let starting_over = has_streams.then(|| seal(&follow::starting_over(&job))).transpose()?;
        let submission = Submission { id: new_id(), identity, definition, starting_over, limits, warnings };
        let source = (!config.policy.single_run).then(|| source.seal(&config.key)).transpose()?;
        Ok((Self { submission, source }, job))
    }

    /// Stands for a job that could not be read, so that it can be recorded as failed.
    pub fn unreadable(source: Option<Sealed>) -> Self {
        let submission = Submission {
            id: new_id(),
            identity: Identity::default(),
            definition: Sealed("".into()),
            starting_over: None,
            limits: Limits::from(&Settings::default()),
            warnings: Vec::new(),
        };
        Self { submission, source }
    }

    pub fn identify(&mut self, name: String, request_id: String, origin: Origin) {
        let identity = &mut self.submission.identity;
        (identity.name, identity.request_id) = (name, Some(request_id).filter(|id| !id.is_empty()));
        identity.origin = Origin { source_bytes: self.source.as_ref().map_or(0, |source| source.0.len()), ..origin };
    }
}

/// Such as `20270131-0900-k3v9x2mq`: it sorts by time, and has no characters that look alike.
fn new_id() -> JobId {
    let mut rng = rand::rng();
    let letters = (0..8).filter_map(|_| b"23456789abcdefghjkmnpqrstuvwxyz".choose(&mut rng));
    let suffix: String = letters.map(|&letter| char::from(letter)).collect();
    JobId(format!("{}-{suffix}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M")))
}

fn json(kind: Option<Kind>) -> Value {
    match kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::BoolValue(flag)) => flag.into(),
        // A Struct has only doubles, and `3.0` is not what the user wrote.
        Some(Kind::NumberValue(number)) if number == (number as i64) as f64 => (number as i64).into(),
        Some(Kind::NumberValue(number)) => number.into(),
        Some(Kind::StringValue(text)) => text.into(),
        Some(Kind::ListValue(list)) => list.values.into_iter().map(|value| json(value.kind)).collect(),
        Some(Kind::StructValue(object)) => {
            object.fields.into_iter().map(|(key, value)| (key, json(value.kind))).collect()
        }
    }
}
