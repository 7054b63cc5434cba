//! Reads the log while the target works, and keeps the source and the coordinator informed.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use drover_common::Result;
use drover_connector_api::changes::{Event, LogReader};
use drover_proto::Following;
use jiff::Timestamp;
use tokio::sync::{Mutex, mpsc, watch};

use super::BatchGate;

const REPORT_INTERVAL: Duration = Duration::from_secs(1);

/// How far the target has come.
#[derive(Clone, Default)]
pub struct Progress {
    /// It holds whatever dies now.
    pub position: String,
    /// Of this attempt.
    pub changes: u64,
    /// When the source made the oldest change that the target is known to lack.
    pub behind_since: Option<Timestamp>,
}

pub struct Reading<'a> {
    pub reader: &'a Mutex<Box<dyn LogReader>>,
    pub progress: watch::Receiver<Progress>,
    pub gate: &'a dyn BatchGate,
    /// Nothing after the mark is wanted. Waiting for more would keep the reader from those who end the stream.
    pub ends_at_mark: bool,
}

impl Reading<'_> {
    /// Never ends. An error takes its turn behind the events before it, so that those are still applied.
    pub async fn feed(self, chunks: mpsc::Sender<Result<Vec<Event>>>) -> Infallible {
        let Err(error) = self.read_into(&chunks).await;
        let _ = chunks.send(Err(error)).await;
        std::future::pending().await
    }

    async fn read_into(&self, chunks: &mpsc::Sender<Result<Vec<Event>>>) -> Result<Infallible> {
        let mut last_report = (Instant::now(), self.progress.borrow().changes);
        let mut has_ended = false;
        loop {
            if last_report.0.elapsed() >= REPORT_INTERVAL {
                last_report = self.report(last_report).await?;
            }
            // A slow target must not keep the source from hearing of this reader.
            match tokio::time::timeout(REPORT_INTERVAL, chunks.reserve()).await {
                Ok(Ok(room)) if !has_ended => {
                    let events = self.reader.lock().await.next().await?;
                    has_ended = matches!(events.last(), Some(Event::Restart))
                        || self.ends_at_mark && events.iter().any(is_at_mark);
                    if !events.is_empty() {
                        room.send(Ok(events));
                    }
                    tokio::task::yield_now().await;
                }
                Ok(_) => tokio::time::sleep(REPORT_INTERVAL).await,
                Err(_) => {}
            }
        }
    }

    /// Takes and returns the time of a report, with the changes by then.
    async fn report(&self, (since, changes_then): (Instant, u64)) -> Result<(Instant, u64)> {
        let Progress { position, changes, behind_since } = self.progress.borrow().clone();
        let (now, mut reader) = (Instant::now(), self.reader.lock().await);
        reader.confirm(&position).await?;
        let backlog = reader.backlog(&position).await?;
        self.gate.show(Following {
            changes,
            changes_per_second: (changes - changes_then) as f64 / (now - since).as_secs_f64(),
            lag_seconds: behind_since.map_or(0.0, |at| Timestamp::now().duration_since(at).as_secs_f64().max(0.0)),
            lag_bytes: backlog.behind_bytes,
            held_bytes: backlog.held_bytes,
        });
        Ok((now, changes))
    }
}

fn is_at_mark(event: &Event) -> bool {
    matches!(event, Event::Commit(commit) if commit.is_at_mark)
}
