//! Logs, traces, metrics and probes.

pub mod probes;

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

/// Logs to standard error: Drover's own messages from `level` up, unless `DROVER_LOG` holds another filter.
pub fn init(level: &str) {
    let filter =
        EnvFilter::try_from_env("DROVER_LOG").unwrap_or_else(|_| EnvFilter::new(format!("error,drover={level}")));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    logs.with_ansi(std::io::stderr().is_terminal()).with_writer(std::io::stderr).init();
}
