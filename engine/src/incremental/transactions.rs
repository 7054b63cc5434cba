//! Waits out the source's open transactions, any of which may yet commit a row with an earlier value.

use std::time::{Duration, Instant};

use drover_common::{Error, Result};
use drover_connector_api::database::Probe;
use drover_connector_api::database::cursor::OpenTransactions;

use super::session::PausingSession;

const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const TELL_AFTER: Duration = Duration::from_secs(1);

/// Returns once every transaction that is open now has ended.
pub async fn wait_out(
    transactions: &OpenTransactions,
    probe: &mut Probe<'_, PausingSession<'_>>,
    max_wait: Duration,
) -> Result<()> {
    let started = Instant::now();
    let mut told = false;
    for listing in &transactions.listings {
        let mut awaited = probe.rows(listing.clone()).await?;
        while !awaited.is_empty() {
            let names = awaited.iter().take(5).filter_map(|row| row[1].as_deref()).collect::<Vec<_>>().join(", ");
            let waited = started.elapsed();
            if waited > max_wait {
                return Err(Error::system(format!(
                    "a transaction that may yet commit earlier rows is still open after {max_wait:?} ({names}); \
                     end it, or raise incremental.maxWait"
                )));
            }
            if waited > TELL_AFTER && !std::mem::replace(&mut told, true) {
                tracing::warn!("waiting for open transactions that may yet commit earlier rows: {names}");
            }
            probe.session.pause((waited / 4).clamp(Duration::from_millis(50), LONGEST_PAUSE)).await;
            let still = probe.rows(listing.clone()).await?;
            awaited.retain(|transaction| still.contains(transaction));
        }
    }
    probe.session.pause(Duration::ZERO).await;
    Ok(())
}
