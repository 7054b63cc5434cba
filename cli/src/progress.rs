//! Shows a running job on standard error: a bar on a terminal, and plain lines elsewhere.

use std::time::{Duration, Instant};

use drover_proto::Job;
use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressStyle};

const LINE_INTERVAL: Duration = Duration::from_secs(10);
/// The part of a copy from which its end is foretold.
const LEAST_TO_GO_BY: f64 = 0.02;

pub struct Progress {
    bar: ProgressBar,
    last_line: Instant,
    last_wait: String,
}

impl Progress {
    pub fn new() -> Self {
        let style =
            ProgressStyle::with_template("{spinner} {prefix} [{bar:16}] {wide_msg}").expect("the template is valid");
        let bar = ProgressBar::new(1).with_style(style.progress_chars("=> "));
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(120));
        }
        Self { bar, last_line: Instant::now(), last_wait: String::new() }
    }

    pub fn show(&mut self, job: &Job) {
        let rows = job.counts.as_ref().map_or(0, |counts| counts.rows_read);
        let splits = job.splits.unwrap_or_default();
        if self.bar.position() == 0 && rows > 0 {
            self.bar.set_position(rows);
            // The rows so far may be from before this process watched.
            self.bar.reset_eta();
        }
        // Without an estimate, the finished splits give one.
        let by_splits = (rows * u64::from(splits.total)).checked_div(splits.done.into());
        let expected = Some(job.estimated_rows).filter(|&estimate| estimate > 0).or(by_splits);
        self.bar.set_length(expected.unwrap_or(u64::MAX).max(rows));
        self.bar.set_position(rows);

        let mut message = String::new();
        if !job.waiting_for.is_empty() {
            message = format!("waiting for {}", job.waiting_for);
        } else if job.stage == "copy" {
            let rate = HumanCount(self.bar.per_sec() as u64);
            message = format!("{} rows, {rate} rows/s", HumanCount(rows));
            // By the whole copy so far, since the rate of a few small tables says nothing of the rest.
            if (LEAST_TO_GO_BY..1.0).contains(&job.copied) {
                let left = Duration::from_secs_f64(crate::output::seconds(job) * (1.0 / job.copied - 1.0));
                message += &format!(", {} left", HumanDuration(left));
            }
            // Last, since a narrow terminal cuts the line.
            message += &format!(", {}/{} splits", splits.done, splits.total);
        }
        if let Some(found) = job.verification.as_ref().filter(|_| message.is_empty() && job.stage == "verify") {
            message = crate::differences::summary(found);
        }
        if let Some(following) = job.following.as_ref().filter(|_| message.is_empty() && job.stage == "follow") {
            message = crate::follow::summary(following, true);
        }
        let stage = if job.stage.is_empty() { "queued" } else { &job.stage };
        let is_news = !job.waiting_for.is_empty() && job.waiting_for != self.last_wait;
        if self.bar.is_hidden() && (is_news || self.last_line.elapsed() >= LINE_INTERVAL) {
            eprintln!("{stage}: {}", if message.is_empty() { "running" } else { &message });
            self.last_line = Instant::now();
            self.last_wait.clone_from(&job.waiting_for);
        }
        self.bar.set_prefix(stage.to_owned());
        self.bar.set_message(message);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
