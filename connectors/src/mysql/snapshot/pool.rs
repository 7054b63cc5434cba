//! The sessions of a snapshot that this process holds. None can be replaced, so one whose query is given up is
//! brought back to rest, and not closed.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use drover_common::Result;
use drover_connector_api::gathering;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::lost;
use super::sessions::SAVEPOINT;
use crate::mysql::server::Connection;

/// Servers and firewalls end sessions that are idle.
const PING: Duration = Duration::from_secs(15);
const RECOVERY_TIME: Duration = Duration::from_secs(60);

/// A snapshot's id, and whether the sessions are a cluster leader's. A worker in its process must not read by those.
type Key = (String, bool);

static REGISTERED: Mutex<BTreeMap<Key, Vec<Arc<Pool>>>> = Mutex::new(BTreeMap::new());

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lets any source in this process find a snapshot's pools, and closes them when it is dropped.
pub struct Registration {
    key: Key,
    pools: Vec<Arc<Pool>>,
}

impl Registration {
    pub fn new(snapshot: &str, sessions: Vec<Vec<Connection>>) -> Self {
        let (key, pools) = (Self::key(snapshot), sessions.into_iter().map(Pool::new).collect::<Vec<_>>());
        locked(&REGISTERED).insert(key.clone(), pools.clone());
        Self { key, pools }
    }

    pub fn find(snapshot: &str) -> Option<Vec<Arc<Pool>>> {
        locked(&REGISTERED).get(&Self::key(snapshot)).cloned()
    }

    fn key(snapshot: &str) -> Key {
        (snapshot.to_owned(), gathering::workers().is_some())
    }

    pub fn all(&self) -> &[Arc<Pool>] {
        &self.pools
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        locked(&REGISTERED).remove(&self.key);
        self.pools.iter().for_each(|pool| pool.close());
    }
}

/// One server's sessions.
pub struct Pool {
    sessions: Mutex<Sessions>,
    /// A permit for each idle session.
    vacancies: Semaphore,
    closed: CancellationToken,
    /// It outlives the task that gives up a query.
    runtime: Handle,
}

struct Sessions {
    idle: Vec<Connection>,
    alive: usize,
}

impl Pool {
    fn new(idle: Vec<Connection>) -> Arc<Self> {
        Arc::new(Self {
            vacancies: Semaphore::new(idle.len()),
            sessions: Mutex::new(Sessions { alive: idle.len(), idle }),
            closed: CancellationToken::new(),
            runtime: Handle::current(),
        })
    }

    /// Waits for as long as other queries have all the sessions. It must go to `give_back` or to `recover`.
    pub async fn borrow(&self) -> Result<Connection> {
        self.vacancies.acquire().await.map_err(|_| lost())?.forget();
        locked(&self.sessions).idle.pop().ok_or_else(lost)
    }

    /// For a session that waits for its next command.
    pub fn give_back(&self, connection: Connection) {
        let mut sessions = locked(&self.sessions);
        if !self.closed.is_cancelled() {
            sessions.idle.insert(0, connection);
            self.vacancies.add_permits(1);
        }
    }

    /// For a session in any state. It comes back if its query can be stopped, and its snapshot is still there.
    pub fn recover(self: &Arc<Self>, mut connection: Connection) {
        let pool = self.clone();
        self.runtime.spawn(async move {
            match tokio::time::timeout(RECOVERY_TIME, bring_to_rest(&mut connection)).await {
                Ok(Ok(())) => pool.give_back(connection),
                _ => pool.write_off(),
            }
        });
    }

    fn write_off(&self) {
        let mut sessions = locked(&self.sessions);
        sessions.alive -= 1;
        let is_empty = sessions.alive == 0;
        drop(sessions);
        if is_empty {
            self.close();
        }
    }

    fn close(&self) {
        self.closed.cancel();
        self.vacancies.close();
        locked(&self.sessions).idle.clear();
    }

    /// Returns once no session is left.
    pub async fn keep_alive(&self) {
        while tokio::time::timeout(PING, self.closed.cancelled()).await.is_err() {
            for _ in 0..self.vacancies.available_permits() {
                let Ok(mut connection) = self.borrow().await else { return };
                match connection.client.execute("DO 0").await {
                    Ok(_) => self.give_back(connection),
                    Err(_) => self.write_off(),
                }
            }
        }
    }
}

async fn bring_to_rest(connection: &mut Connection) -> Result<()> {
    // Without a second connection, the rest of the result is read instead.
    if let Ok(mut other) = connection.server.connect_bare(&connection.address).await {
        let _ = other.execute(&format!("KILL QUERY {}", connection.client.session_id())).await;
    }
    connection.client.skip_to_rest().await?;
    connection.client.execute(&format!("ROLLBACK TO {SAVEPOINT}")).await?;
    Ok(())
}
