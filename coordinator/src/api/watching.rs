//! What the read-only token may call, and what is kept from it: all text that may quote a row.

use drover_proto::{Breakdown, Job, Split};
use tonic::Request;

/// Calls that are not listed here are refused, so a new one is closed until it has been looked at.
const OPEN_CALLS: [&str; 10] = [
    "/drover.v1.Jobs/GetAccess",
    "/drover.v1.Jobs/GetJob",
    "/drover.v1.Jobs/ListJobs",
    "/drover.v1.Jobs/WatchJob",
    "/drover.v1.Jobs/ListSplits",
    "/drover.v1.Jobs/ListWorkers",
    "/drover.v1.Jobs/GetSplitMap",
    "/drover.v1.Jobs/GetThroughput",
    "/drover.v1.Jobs/GetBreakdown",
    "/drover.v1.Schedules/ListSchedules",
];
const HIDDEN: &str = "(hidden from the read-only token, since it may quote a row)";

pub fn is_open(path: &str) -> bool {
    OPEN_CALLS.contains(&path)
}

/// The rights of whoever made a call.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Rights {
    #[default]
    Full,
    ReadOnly,
}

impl Rights {
    pub fn of<T>(request: &Request<T>) -> Self {
        request.extensions().get().copied().unwrap_or_default()
    }

    pub fn job(self, mut job: Job) -> Job {
        if self == Self::ReadOnly {
            job.notes.clear();
            job.leftovers.clear();
            hide(&mut job.error);
            // "another try at orders, id < 100: …"
            if let Some(cut) = job.waiting_for.find([',', ':']).filter(|_| job.waiting_for.starts_with("another try")) {
                job.waiting_for.truncate(cut);
            }
            // "a lock in the target: process 81 blocks split 3 (orders, id < 100)"
            if let Some(cut) = job.waiting_for.find(" blocks ").filter(|_| job.waiting_for.starts_with("a lock")) {
                job.waiting_for.replace_range(cut.., " blocks it");
            }
        }
        job
    }

    pub fn breakdown(self, mut breakdown: Breakdown) -> Breakdown {
        if self == Self::ReadOnly {
            hide(&mut breakdown.unknown_tasks);
        }
        breakdown
    }

    pub fn split(self, mut split: Split) -> Split {
        if self == Self::ReadOnly {
            hide(&mut split.error);
            // The bounds that follow the table's name are values of its key.
            split.label.truncate(split.label.find(',').unwrap_or(split.label.len()));
        }
        split
    }
}

fn hide(text: &mut String) {
    if !text.is_empty() {
        HIDDEN.clone_into(text);
    }
}
