//! A sink that compares the splits of a mirror, and runs the steps that apply staged tables.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use drover_common::work::{Attempt, JobId, Outcome, Receipt, Spec, Step, StepKind, Work};
use drover_common::{Error, Result};
use drover_connector_api::database::{Access, RenewingSession, Script};
use drover_connector_api::sql::NamedTarget;
use drover_connector_api::staging::Staged;
use drover_connector_api::{
    Batch, Gate, Layout, Moment, Query, Rejects, Sink, SinkSession, SourceSession, Table, Target, WriteRequest, Writer,
    Writes,
};
use serde::{Deserialize, Serialize};

use super::comparing::{Comparing, ComparingWriter, as_comparison_error, next_rows, split_into};
use super::staging_of;
use crate::ungated::Ungated;

/// For each step that drops the staging tables of a job which has stopped.
const DISCARDING_TIME: Duration = Duration::from_secs(30);

/// The spec of a step. It is stored.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum RefreshStep {
    /// Makes or finishes staging tables.
    Build(Script),
    Drop(Script),
    CompareKeys(Box<KeyRange>),
    ApplyStaged(Staged),
}

/// Some keys of a source, and the target's that should equal them.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct KeyRange {
    /// The source's.
    pub connection: usize,
    pub sql: String,
    pub into: NamedTarget,
    pub comparing: Comparing,
}

impl RefreshStep {
    pub fn step(&self, label: String) -> Result<Step> {
        let wants_receipts = matches!(self, Self::ApplyStaged(_));
        let kind = if matches!(self, Self::Drop(_)) { StepKind::Discarding } else { StepKind::Staging };
        Ok(Step { kind, label, wants_receipts, spec: Spec::new(self)? })
    }

    /// `None` for any other step.
    fn of(step: &Step) -> Result<Option<Self>> {
        matches!(step.kind, StepKind::Staging | StepKind::Discarding).then(|| step.spec.decode()).transpose()
    }
}

struct Shared {
    inner: Box<dyn Sink>,
    source: Option<Access>,
    target: Access,
}

struct RefreshingSink(Arc<Shared>);

/// `inner` writes each split into the table that it names, and gets all work that is not a refresh's.
pub fn sink(inner: Box<dyn Sink>, source: Option<Access>, target: Access) -> Box<dyn Sink> {
    Box::new(RefreshingSink(Arc::new(Shared { inner, source, target })))
}

#[async_trait]
impl Sink for RefreshingSink {
    async fn locate(&self) -> Result<Writes> {
        self.0.inner.locate().await
    }

    async fn check(&self, tables: &[Table], moment: Moment) -> Result<Target> {
        self.0.inner.check(tables, moment).await
    }

    async fn session(&self) -> Result<Box<dyn SinkSession>> {
        Ok(Box::new(Session {
            shared: self.0.clone(),
            inner: self.0.inner.session().await?,
            written: self.0.target.session(&[])?,
            layout: None,
        }))
    }

    async fn resolve(&self, attempt: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome> {
        self.0.inner.resolve(attempt, receipt).await
    }
}

struct Session {
    shared: Arc<Shared>,
    inner: Box<dyn SinkSession>,
    /// Reads the target. It logs in when it is first asked.
    written: RenewingSession,
    /// The one that `inner` is writing, if it is not the split's own.
    layout: Option<Layout>,
}

#[async_trait]
impl SinkSession for Session {
    async fn begin<'a>(&'a mut self, request: WriteRequest<'a>) -> Result<Box<dyn Writer + 'a>> {
        #[derive(Deserialize)]
        struct Mirrored {
            mirror: Option<Comparing>,
        }
        // Only an object can be a mirror's, and one that is must not pass for a plain split.
        let is_object = request.split.spec.decode::<serde_json::Map<String, serde_json::Value>>().is_ok();
        let mirror = if is_object { request.split.spec.decode::<Mirrored>()?.mirror } else { None };
        let Some(comparing) = mirror else { return self.inner.begin(request).await };
        let writer = ComparingWriter::begin(
            self.inner.as_mut(),
            (&self.shared.target, &mut self.written),
            comparing,
            (request, &mut self.layout),
        );
        Ok(Box::new(writer.await?))
    }

    async fn step(&mut self, attempt: &Attempt, step: &Step, receipts: &[Receipt], gate: &mut dyn Gate) -> Result<()> {
        match RefreshStep::of(step)? {
            Some(RefreshStep::Build(script) | RefreshStep::Drop(script)) => {
                self.inner.step(attempt, &script.step(step.label.clone())?, receipts, gate).await
            }
            Some(RefreshStep::ApplyStaged(staged)) => {
                staging_of(&*self.shared.inner)?.apply(attempt, &staged, receipts, gate).await
            }
            Some(RefreshStep::CompareKeys(range)) => {
                self.compare_keys(attempt, *range, gate).await.map_err(as_comparison_error)
            }
            None => self.inner.step(attempt, step, receipts, gate).await,
        }
    }
}

impl Session {
    /// Nothing is copied meanwhile, so a key that the source lacks now is one that it has lost.
    async fn compare_keys(&mut self, attempt: &Attempt, range: KeyRange, gate: &mut dyn Gate) -> Result<()> {
        let source = self.shared.source.as_ref().ok_or_else(|| Error::internal("keys to compare without a source"))?;
        let mut session = source.session(&[])?;
        let mut reader = session.query(range.connection, Query::for_rows(&range.sql)).await?;
        let (split, layout) = (split_into(range.comparing.connection, &range.into)?, reader.layout());
        let request = WriteRequest { attempt, split: &split, layout: &layout };
        // The job's own writer may merge rows, by a key that a staging table lacks.
        let mut inserting = self.shared.target.sink()?.session().await?;
        let target = (&self.shared.target, &mut self.written);
        let mut writer = Box::new(
            ComparingWriter::begin(inserting.as_mut(), target, range.comparing, (request, &mut self.layout)).await?,
        );
        // A key that the target cannot hold is not in it.
        let rejects = &mut Rejects::default();
        while let Some(batch) = next_rows(reader.as_mut(), writer.native()).await? {
            writer.write(Batch::Arrow(batch), rejects).await?;
            tokio::task::consume_budget().await;
        }
        drop(reader);
        drop(session);
        gate.pass(writer.prepare(rejects).await?.receipt).await?;
        writer.commit().await?;
        // Its snapshot would hold up a swap.
        self.written.close();
        Ok(())
    }
}

/// Runs a stopped job's steps that drop its staging tables, each given with its task's number.
pub async fn discard(sink: &dyn Sink, job: &JobId, steps: &[(u32, Arc<Work>)]) -> Result<()> {
    for (task, work) in steps {
        let Some(step) = work.as_step() else { continue };
        let attempt = Attempt { job: job.clone(), task: *task, number: 0 };
        // To drop them twice, or late, does no harm.
        let run = async { sink.session().await?.step(&attempt, step, &[], &mut Ungated).await };
        tokio::time::timeout(DISCARDING_TIME, run).await.map_err(|_| Error::system("another session keeps them"))??;
    }
    Ok(())
}
