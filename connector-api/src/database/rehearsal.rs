//! Finds out whether a server whose DDL is transactional would take a script, by running it and rolling it back.

use async_trait::async_trait;
use drover_common::work::{Attempt, JobId, Receipt};
use drover_common::{Error, Result};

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
