//! Logs, traces, metrics and probes. None of them ever holds a cell's value or a password.

pub mod probes;
pub mod traces;

use std::env;
use std::io::IsTerminal;

use tracing::{Level, Metadata};
use tracing_subscriber::filter::{FilterExt, filter_fn};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};

use self::traces::Exporting;
use crate::{Error, ErrorKind, Result};

/// Logs to standard error: Drover's own messages from `level` up, unless `DROVER_LOG` holds another filter.
/// Traces are exported, if the `OTEL_*` variables ask for it, until the result is dropped.
pub fn init(service: &'static str, level: &str) -> Result<Option<Exporting>> {
    // Delta's kernel and SQL Server's driver log each error that they also return.
    let asked = EnvFilter::try_from_env("DROVER_LOG")
        .unwrap_or_else(|_| EnvFilter::new(format!("error,delta_kernel=off,tiberius=off,drover={level}")));
    // Below warnings, libraries log statements, their values and headers.
    let is_safe = filter_fn(|metadata| is_own(metadata) || *metadata.level() <= Level::WARN);
    let logs = tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr);
    let logs = match env::var("DROVER_LOG_FORMAT").as_deref() {
        Ok("json") => logs.json().flatten_event(true).with_span_list(false).boxed(),
        Ok("text" | "") | Err(_) => logs.with_ansi(std::io::stderr().is_terminal()).boxed(),
        Ok(other) => return Err(Error::user(format!("DROVER_LOG_FORMAT is {other:?}, and must be text or json"))),
    };
    let exporting = Exporting::start(service)?;
    let traces = exporting.as_ref().map(Exporting::layer);
    tracing_subscriber::registry().with(logs.with_filter(asked.and(is_safe))).with(traces).init();
    Ok(exporting)
}

fn is_own(metadata: &Metadata) -> bool {
    metadata.target().starts_with("drover")
}

/// What a log or a trace may say of a job's error. All but a retryable fault may quote a row or a key.
pub fn without_values(error: &Error) -> String {
    let kind = match error.kind() {
        ErrorKind::Transient | ErrorKind::SnapshotLost | ErrorKind::Stopped => return error.to_string(),
        ErrorKind::TooManyDirtyRows => "too many dirty rows",
        ErrorKind::User => "a mistake in the job or its rights",
        ErrorKind::System => "a fault of the source or the target",
        ErrorKind::Internal => "an internal error",
    };
    format!("{kind}; `drover status` has the message")
}
