//! Finds out whether a server would take a script. One whose DDL is transactional runs it and rolls it back.

use async_trait::async_trait;
use drover_common::work::{Attempt, JobId, Receipt};
use drover_common::{Error, Result};
use futures::{StreamExt, stream};

use super::{Access, Script};
use crate::Gate;

/// Notes that the script ran to its end, and gives it no permission to commit.
#[derive(Default)]
struct Closed {
    was_reached: bool,
}

#[async_trait]
impl Gate for Closed {
    async fn pass(&mut self, _: Receipt) -> Result<()> {
        self.was_reached = true;
        Err(Error::internal("a rehearsal is never committed"))
    }

    fn is_closed(&self) -> bool {
        true
    }
}

impl Access {
    /// Rehearses the statements that make `tables` after those that make `schemas`, on as many sessions as will run them.
    pub async fn rehearse_tables(&self, schemas: &[String], tables: &[String]) -> Result<()> {
        let target = self.schema_target()?;
        let scripts: Vec<Script> =
            tables.chunks(Script::MOST_TABLES).map(|tables| Script::new([schemas, tables].concat())).collect();
        // Transactions that make the same schema would wait for each other.
        let most = if schemas.is_empty() { target.max_channels().unwrap_or(u32::MAX) } else { 1 };
        let width = self.context.settings.channels.clamp(1, most) as usize;
        let rehearsals: Vec<_> = scripts.iter().map(|script| target.rehearse(self, script)).collect();
        let outcomes: Vec<Result<()>> = stream::iter(rehearsals).buffered(width).collect().await;
        for (script, outcome) in scripts.iter().zip(outcomes) {
            match outcome {
                // The account may have fewer connections than the job has channels.
                Err(error) if error.is_retryable() && scripts.len() > 1 => target.rehearse(self, script).await?,
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// The writer runs the script as it will in earnest, with the same login and settings.
    pub async fn rehearse_in_transaction(&self, mut script: Script) -> Result<()> {
        // The locks are then free on return, and not only once the server has seen the session end.
        script.statements.insert(0, "SAVEPOINT drover_rehearsal".to_owned());
        script.statements.push("ROLLBACK TO SAVEPOINT drover_rehearsal".to_owned());
        let attempt = Attempt { job: JobId("rehearsal".to_owned()), task: rand::random(), number: 1 };
        let (step, mut gate) = (script.step("rehearsal".to_owned())?, Closed::default());
        let outcome = self.sink()?.session().await?.step(&attempt, &step, &[], &mut gate).await;
        if gate.was_reached { Ok(()) } else { outcome }
    }
}
