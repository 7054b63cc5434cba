//! A task as the job's trace shows it. A split goes by its number, since its label holds the values of keys.

use drover_common::telemetry::traces;
use drover_common::work::{Attempt, Work};
use drover_proto::{Counts, Lease};
use tracing::Span;

pub fn open(lease: &Lease, attempt: &Attempt, work: Option<&Work>) -> Span {
    // A span's name must be a literal.
    macro_rules! named {
        ($name:literal) => {
            tracing::info_span!($name, job = %attempt.job, task = attempt.task, lease = attempt.number)
        };
    }
    let span = match work {
        _ if lease.settle.is_some() => named!("settle"),
        Some(Work::Split(_)) => named!("split"),
        Some(Work::Compare(_)) => named!("compare"),
        Some(Work::Stream(_)) => named!("stream"),
        Some(Work::Step(_)) | None => named!("step"),
    };
    traces::below(&lease.traceparent, span)
}

pub fn record(span: &Span, counts: &Counts) {
    let counts = [
        ("rows_read", counts.rows_read),
        ("rows_written", counts.rows_written),
        ("rows_dirty", counts.rows_dirty),
        ("bytes", counts.bytes),
        ("source_micros", counts.source_micros),
        ("target_micros", counts.target_micros),
        ("throttle_micros", counts.throttle_micros),
    ];
    traces::record(span, &counts);
}
