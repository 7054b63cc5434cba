//! Tells a stalled socket from a slow statement.
//!
//! Silence alone proves nothing: an index may take hours to build. So after a while of it a second connection asks
//! the server what the session is doing. If it is gone, or is waiting for us while we wait for it, the way is blocked.

use std::sync::Arc;
use std::time::Duration;

use drover_common::Error;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::{Instant, sleep, timeout};

use super::wire::SharedWire;
use super::{Connection, Endpoint, Fault};

const PATIENCE: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(500);
/// One bad sign may be a race with bytes that are on their way.
const BAD_SIGNS: u32 = 2;

/// Returns only if the connection has stalled.
pub async fn stalled(endpoint: Arc<Endpoint>, wire: SharedWire, may_ask: bool) -> Error {
    let traffic = || wire.lock().traffic;
    loop {
        let (before, since) = (traffic(), Instant::now());
        let is_silent = || traffic() == before;
        let verdict = async {
            let mut bad_signs = 0;
            while bad_signs < BAD_SIGNS {
                sleep(PATIENCE).await;
                let pid = wire.lock().process_id();
                bad_signs = if may_ask && looks_stalled(endpoint.clone(), pid).await { bad_signs + 1 } else { 0 };
            }
        };
        let stirred = async {
            while is_silent() {
                sleep(TICK).await;
            }
        };
        tokio::select! {
            () = stirred => continue,
            _ = timeout(endpoint.address.socket_timeout.unwrap_or(Duration::MAX), verdict) => {}
        }
        if is_silent() {
            return Error::transient(format!(
                "the connection stalled: nothing moved for {} s",
                since.elapsed().as_secs()
            ));
        }
    }
}

/// Boxed, since a connection's future holds this one.
fn looks_stalled(endpoint: Arc<Endpoint>, pid: i32) -> BoxFuture<'static, bool> {
    let ask = async move {
        let mut connection = Connection::open(endpoint).await?.unwatched();
        let waits = if connection.is_at_least(10) { "wait_event_type = 'Client'" } else { "state LIKE 'idle%'" };
        // A pooler makes up process ids, and GaussDB has others. Then all that can be told is that the server answers.
        let sql = format!(
            "SELECT pg_backend_pid() = {} AND NOT EXISTS \
             (SELECT 1 FROM pg_stat_activity WHERE pid = {pid} AND ({waits}) IS NOT TRUE)",
            connection.process_id()
        );
        Ok::<_, Fault>(connection.query(&sql).await?.last()?.flag(0))
    };
    timeout(3 * PATIENCE, ask)
        .map(|asked| match asked {
            Ok(Ok(waits_for_us)) => waits_for_us,
            // A server that refuses us is alive.
            Ok(Err(fault)) => fault.server.is_none(),
            Err(_) => true,
        })
        .boxed()
}
