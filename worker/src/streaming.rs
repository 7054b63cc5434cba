//! The way of a stream: it asks for permission to commit once for each batch, until it is told to stop.

use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use drover_common::work::{Receipt, Stream};
use drover_common::{Error, Result};
use drover_engine::Route;
use drover_engine::follow::{BatchGate, Ending};
use drover_proto::report_request::Result as Reported;
use drover_proto::{Ack, Batch, Counts, Following};

use crate::task::Task;

pub async fn run(task: &Task, route: &Route, stream: &Stream) -> Result<Reported> {
    let follower = route.follower.as_ref().ok_or_else(|| Error::internal("a stream in a job that follows nothing"))?;
    let gate = Gate { task, batches: AtomicU64::new(0) };
    let following = follower.run(&task.attempt, stream, task.lease.position.as_deref(), &gate);
    Ok(match task.unless_stopped(following).await? {
        Ending::Paused => Reported::Paused(Ack {}),
        Ending::Done => Reported::Done(Ack {}),
    })
}

struct Gate<'a> {
    task: &'a Task,
    batches: AtomicU64,
}

#[async_trait]
impl BatchGate for Gate<'_> {
    async fn pass(&self, receipt: Option<Receipt>, position: &str, changes: u64) -> Result<()> {
        let batch = Batch { number: self.batches.fetch_add(1, Ordering::Relaxed) + 1, position: position.to_owned() };
        let counts = Counts { rows_read: changes, rows_written: changes, ..Counts::default() };
        self.task.wait.end();
        self.task.ask(receipt.unwrap_or_default(), counts, &[], Some(batch)).await
    }

    fn show(&self, lag: Following) {
        if lag.lag_seconds > 0.0 {
            self.task.wait.begin()
        } else {
            self.task.wait.end()
        }
        self.task.lag.send_replace(Some(lag));
    }
}
