//! The sink of a migration, which is the target's own.

use async_trait::async_trait;
use drover_common::Result;
use drover_common::work::{Attempt, Outcome, Receipt, Step};

use super::{Destination, Migration};
use crate::database::Probe;
use crate::database::{Access, Script};
use crate::{Gate, Moment, Sink, SinkSession, Table, Target, WriteRequest, Writer};

#[async_trait]
impl Sink for Migration {
    /// Planning checks the rest, and nothing is changed before that.
    async fn check(&self, _: &[Table], _: Moment) -> Result<Target> {
        if let Destination::Database(target) = &self.0.target {
            target.source()?.check().await?;
        }
        Ok(Target::default())
    }

    async fn session(&self) -> Result<Box<dyn SinkSession>> {
        Ok(match &self.0.target {
            Destination::Database(target) => {
                Box::new(Session { source: self.0.source.clone(), target: target.sink()?.session().await? })
            }
            Destination::Folder(folder) => Box::new(folder.session()),
        })
    }

    async fn resolve(&self, attempt: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome> {
        match &self.0.target {
            Destination::Database(target) => target.sink()?.resolve(attempt, receipt).await,
            Destination::Folder(folder) => folder.resolve(attempt, receipt).await,
        }
    }
}

struct Session {
    source: Access,
    target: Box<dyn SinkSession>,
}

#[async_trait]
impl SinkSession for Session {
    async fn begin<'a>(&'a mut self, request: WriteRequest<'a>) -> Result<Box<dyn Writer + 'a>> {
        self.target.begin(request).await
    }

    async fn step(&mut self, attempt: &Attempt, step: &Step, receipts: &[Receipt], gate: &mut dyn Gate) -> Result<()> {
        let mut step = step.clone();
        if let Some(mut script) = Script::of(&step)
            && let Some(question) = script.ask_source.take()
        {
            let mut session = self.source.source()?.session(&[]).await?;
            script.statements.extend(Probe { session: session.as_mut(), table: 0 }.column(question).await?);
            step = script.step(step.label)?;
        }
        self.target.step(attempt, &step, receipts, gate).await
    }
}
