//! Idle connections that the parts of a [`SingleRun`] pass on to each other, since a login takes four round trips.
//!
//! The reserve has the connections that checks are done with, and one spare login to each server: the job will need
//! two there at the least. None has a transaction or a setting of the job's. Outside such a run it stays empty.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use drover_connector_api::context::SingleRun;
use tokio::sync::oneshot;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::login::Greeted;
use super::{Connection, Endpoint, Fault};

/// Of connections, and of servers that get a spare login.
const MOST_KEPT: usize = 8;
const IDLE_LIMIT: Duration = Duration::from_secs(5);
/// How long a server takes to count a closed connection as gone.
const CLOSING_TIME: Duration = Duration::from_millis(200);
const TOO_MANY_CONNECTIONS: &str = "53300";

static RESERVE: Mutex<Reserve> = Mutex::new(Reserve { kept: Vec::new(), visited: Vec::new() });

struct Reserve {
    kept: Vec<Kept>,
    /// Those that have had their spare login.
    visited: Vec<Arc<Endpoint>>,
}

/// A connection that a task watches over. Dropping this closes it.
struct Kept {
    endpoint: Arc<Endpoint>,
    claim: oneshot::Sender<oneshot::Sender<Connection>>,
}

fn reserve() -> MutexGuard<'static, Reserve> {
    let mut reserve = RESERVE.lock().unwrap_or_else(PoisonError::into_inner);
    reserve.kept.retain(|kept| !kept.claim.is_closed());
    reserve
}

/// A connection from the reserve, or else a new one.
pub async fn connect(endpoint: Arc<Endpoint>) -> Result<Connection, Fault> {
    while let Some(claimed) = claim(&endpoint) {
        if let Ok(connection) = claimed.await {
            return Ok(connection.adopted_by(endpoint));
        }
    }
    // The spare gives its password only once that is known to be right, since failed logins may lock an account.
    let spare = SingleRun::current().filter(|_| is_first_visit(&endpoint));
    let spare = spare.map(|run| AbortOnDropHandle::new(run.spawn(Greeted::open(endpoint.clone()))));
    let connection = match Connection::open(endpoint.clone()).await {
        Err(fault) if fault.code() == TOO_MANY_CONNECTIONS && clear() => {
            sleep(CLOSING_TIME).await;
            Connection::open(endpoint.clone()).await?
        }
        opened => opened?,
    };
    if let Some(greeted) = spare {
        watch(endpoint, async { greeted.await.ok()???.log_in().await });
    }
    Ok(connection)
}

/// Ends the transaction of a connection that has no setting of the job's, and keeps it if it is of use.
pub(super) fn keep(mut connection: Connection) {
    // In session mode, a pooler's client holds a backend even while it is idle.
    if SingleRun::current().is_some() && connection.link.is_settled() && !connection.endpoint().is_known_to_be_pooled()
    {
        connection.roll_back();
        watch(connection.endpoint().clone(), async { Some(connection) });
    }
}

/// Closes all. Says whether there were any.
pub fn clear() -> bool {
    let mut reserve = reserve();
    reserve.visited.clear();
    !std::mem::take(&mut reserve.kept).is_empty()
}

/// The latest is taken first, since a spare may still be logging in.
fn claim(endpoint: &Endpoint) -> Option<oneshot::Receiver<Connection>> {
    let mut reserve = reserve();
    let place = reserve.kept.iter().rposition(|kept| kept.endpoint.is_same_login(endpoint))?;
    let (taker, claimed) = oneshot::channel();
    let _ = reserve.kept.remove(place).claim.send(taker);
    Some(claimed)
}

fn is_first_visit(endpoint: &Arc<Endpoint>) -> bool {
    let mut reserve = reserve();
    let is_first = reserve.visited.len() < MOST_KEPT && !reserve.visited.iter().any(|one| one.is_same_login(endpoint));
    reserve.visited.extend(is_first.then(|| endpoint.clone()));
    is_first
}

/// Keeps a connection until it is claimed, breaks or has been idle for too long.
fn watch(endpoint: Arc<Endpoint>, arrival: impl Future<Output = Option<Connection>> + Send + 'static) {
    let mut reserve = reserve();
    let Some(run) = SingleRun::current().filter(|_| reserve.kept.len() < MOST_KEPT) else { return };
    let (claim, claimed) = oneshot::channel();
    reserve.kept.push(Kept { endpoint, claim });
    drop(reserve);
    run.spawn(async move {
        let mut connection = arrival.await?;
        let taker = tokio::select! {
            biased;
            () = connection.closed() => None,
            taker = claimed => taker.ok(),
            () = sleep(IDLE_LIMIT) => None,
        };
        taker?.send(connection).ok()
    });
}
