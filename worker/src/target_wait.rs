//! How long a task has been waiting for its target, and for whose lock.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use drover_common::work::Attempt;
use drover_engine::Route;
use tokio::sync::{Mutex, watch};

/// The target is asked nothing about a shorter wait.
const PATIENCE: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_secs(1);
/// Between questions about a statement that is merely long.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const ANSWER_TIME: Duration = Duration::from_secs(10);
const MOST_NAMED: usize = 3;

/// A worker's questions take one connection at a time, however many of its tasks wait.
static ASKING: Mutex<()> = Mutex::const_new(());

#[derive(Clone, Default)]
pub struct TargetWait(watch::Sender<Wait>);

#[derive(Default)]
struct Wait {
    since: Option<Instant>,
    blocker: String,
}

impl TargetWait {
    /// Does nothing if it waits already.
    pub fn begin(&self) {
        self.0.send_modify(|wait| wait.since = wait.since.or_else(|| Some(Instant::now())));
    }

    pub fn end(&self) {
        self.0.send_replace(Wait::default());
    }

    pub async fn during<T>(&self, call: impl Future<Output = T>) -> T {
        self.begin();
        let result = call.await;
        self.end();
        result
    }

    pub fn so_far(&self) -> Duration {
        self.since().map(|since| since.elapsed()).unwrap_or_default()
    }

    /// Empty unless one is known.
    pub fn blocker(&self) -> String {
        self.0.borrow().blocker.clone()
    }

    fn since(&self) -> Option<Instant> {
        self.0.borrow().since
    }

    /// Runs beside the task.
    pub async fn find_blockers(&self, route: &Route, attempt: &Attempt) -> Infallible {
        let mut pause = PATIENCE;
        loop {
            tokio::time::sleep(pause).await;
            let Some(since) = self.since().filter(|since| since.elapsed() >= PATIENCE) else {
                pause = TICK;
                continue;
            };
            let blockers = Box::pin(ask(route, attempt)).await;
            pause = if blockers.is_empty() { since.elapsed().min(LONGEST_PAUSE) } else { PATIENCE };
            if self.since() == Some(since) {
                self.0.send_modify(|wait| wait.blocker = blockers[..blockers.len().min(MOST_NAMED)].join(" and "));
            }
        }
    }
}

/// The task goes on whatever comes of this.
async fn ask(route: &Route, attempt: &Attempt) -> Vec<String> {
    let _turn = ASKING.lock().await;
    let Ok(answer) = tokio::time::timeout(ANSWER_TIME, route.blockers(attempt)).await else { return Vec::new() };
    answer.inspect_err(|error| tracing::debug!("cannot tell who blocks a task: {error}")).unwrap_or_default()
}
