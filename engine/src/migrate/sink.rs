//! A database as a migration's target: its own sink, with steps that may ask the source first.

use async_trait::async_trait;
use drover_common::Result;
use drover_common::work::{Attempt, Outcome, Receipt, Step};
use drover_connector_api::database::{Access, Probe, Script};
use drover_connector_api::{Gate, Moment, Sink, SinkSession, Table, Target, WriteRequest, Writer, Writes};

pub struct DatabaseSink {
    pub source: Access,
    pub target: Access,
    pub overwrite: bool,
}

#[async_trait]
impl Sink for DatabaseSink {
    async fn locate(&self) -> Result<Writes> {
        Ok(super::locate::writes(super::locate::reads(&*self.target.source()?).await?.copied, self.overwrite))
    }

    /// Planning checks the rest, and nothing is changed before that.
    async fn check(&self, _: &[Table], _: Moment) -> Result<Target> {
        self.target.source()?.check().await?;
        Ok(Target { max_channels: self.target.schema_target()?.max_channels(), ..Target::default() })
    }

    async fn session(&self) -> Result<Box<dyn SinkSession>> {
        Ok(Box::new(Session { source: self.source.clone(), target: self.target.sink()?.session().await? }))
    }

    async fn resolve(&self, attempt: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome> {
        self.target.sink()?.resolve(attempt, receipt).await
    }
}

struct Session {
    source: Access,
    target: Box<dyn SinkSession>,
}

async fn ask(source: &Access, question: &str) -> Result<Vec<String>> {
    Probe::new(&mut source.session(&[])?, 0).column(question.to_owned()).await
}

/// Passes over the sequences that were dropped since the plan.
async fn ask_each(source: &Access, question: &str) -> Result<Vec<String>> {
    let mut answers = Vec::new();
    for part in question.split(Script::UNION) {
        match ask(source, part).await {
            Err(error) if !error.is_retryable() => tracing::warn!("a sequence is passed over: {error}"),
            answer => answers.extend(answer?),
        }
    }
    Ok(answers)
}

#[async_trait]
impl SinkSession for Session {
    async fn begin<'a>(&'a mut self, request: WriteRequest<'a>) -> Result<Box<dyn Writer + 'a>> {
        self.target.begin(request).await
    }

    async fn step(&mut self, attempt: &Attempt, step: &Step, receipts: &[Receipt], gate: &mut dyn Gate) -> Result<()> {
        let mut step = step.clone();
        if let Some(mut script) = Script::of(&step)?
            && let Some(question) = script.ask_source.take()
        {
            script.statements.extend(match ask(&self.source, &question).await {
                Err(error) if script.may_be_outdated && !error.is_retryable() => {
                    ask_each(&self.source, &question).await?
                }
                answers => answers?,
            });
            step = script.step(step.label)?;
        }
        self.target.step(attempt, &step, receipts, gate).await
    }
}
