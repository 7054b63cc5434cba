//! SIGTERM and Ctrl-C: the first asks for an orderly stop, and the second ends the process.

use drover_common::{Error, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// The exit status after a signal, as DataX gives it.
pub const TERMINATED: u8 = 143;

pub fn termination() -> Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::internal)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::internal)?;
    let token = CancellationToken::new();
    let asked = token.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if asked.is_cancelled() {
                std::process::exit(TERMINATED.into());
            }
            asked.cancel();
        }
    });
    Ok(token)
}
