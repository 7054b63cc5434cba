//! Keeps commits out for the moment in which sessions start their snapshots.

use std::time::{Duration, Instant};

use drover_common::{Error, Result};

use super::{Site, too_slow};
use crate::mysql::server::Connection;
use crate::mysql::wire::{self, Client, optional};

/// Writers queue behind a lock that is waited for, so the wait is short, and so is the time for which it is held.
const LONGEST_WAIT: Duration = Duration::from_millis(1500);
pub const LONGEST_HOLD: Duration = Duration::from_secs(4);
const ROUNDS: u32 = 3;
const PAUSE: Duration = Duration::from_secs(1);
/// Without autocommit, `LOCK TABLES` also waits for InnoDB's own locks, such as a cascade's. The server ends an idle
/// session, so a process that freezes does not keep the lock.
const SETTINGS: &str =
    "SET SESSION lock_wait_timeout = 1, innodb_lock_wait_timeout = 1, wait_timeout = 5, autocommit = 0";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    /// Stops only the job's tables, and RDS allows it. With several, a writer may be taken for a deadlock's victim.
    Tables,
    /// MariaDB's. It stops only commits, and waits for no query.
    BackupStage,
    /// It waits for running queries, and their tables stay closed until they end, even if it gives up.
    Global,
}

pub enum Locking {
    Held(Box<Lock>),
    /// Why, and what would help.
    Refused(String),
}

/// Dropping it ends its session, and so the lock.
pub struct Lock {
    connection: Connection,
    way: Way,
    marker: String,
    asked_at: Instant,
}

enum Try {
    Held(Box<Lock>),
    Denied,
    Busy,
}

/// The named lock `marker` is held only while the lock is. `helper` is any other session on the server.
pub async fn take(site: &Site, helper: &mut Connection, marker: &str) -> Result<Locking> {
    let mut ways = ways(site, &mut helper.client).await?;
    for round in 0..ROUNDS {
        if round > 0 && !ways.is_empty() {
            tokio::time::sleep(PAUSE).await;
        }
        for way in ways.clone() {
            match try_way(way, site, &mut helper.client, marker).await? {
                Try::Held(lock) => return Ok(Locking::Held(lock)),
                Try::Denied => ways.retain(|other| *other != way),
                Try::Busy => {}
            }
        }
    }
    let rights = if site.lists_all_tables { "LOCK TABLES or RELOAD" } else { "RELOAD" };
    let cause = match ways.is_empty() {
        true => {
            format!("the user may not lock the source for a moment; with the right {rights}, splits run in parallel")
        }
        false => format!("the source was too busy to be locked for a moment, in {ROUNDS} tries"),
    };
    Ok(Locking::Refused(cause))
}

/// The one that disturbs the source least comes first.
async fn ways(site: &Site, helper: &mut Client) -> Result<Vec<Way>> {
    let whole_server = if helper.is_mariadb() { Way::BackupStage } else { Way::Global };
    if !site.lists_all_tables || site.tables.is_empty() {
        return Ok(vec![whole_server]);
    }
    // Only a user with PROCESS sees the queries that the global lock must not wait for.
    let is_gentle = site.tables.len() > 1
        && (helper.is_mariadb()
            || optional(helper.query("SELECT COUNT(*) FROM information_schema.INNODB_TRX").await)?.is_some());
    Ok(if is_gentle { vec![whole_server, Way::Tables] } else { vec![Way::Tables, whole_server] })
}

async fn try_way(way: Way, site: &Site, helper: &mut Client, marker: &str) -> Result<Try> {
    const LONG_QUERIES: &str = "SELECT 1 FROM information_schema.PROCESSLIST WHERE COMMAND IN ('Query', 'Execute') \
        AND TIME > 1 AND STATE <> 'User lock' LIMIT 1";
    if way == Way::Global && optional(helper.query(LONG_QUERIES).await)?.is_some_and(|found| !found.rows.is_empty()) {
        return Ok(Try::Busy);
    }
    let mut connection = match site.server.connect().await {
        Err(error) if error.is_retryable() => return Ok(Try::Busy),
        connected => connected?,
    };
    let (client, asked_at) = (&mut connection.client, Instant::now());
    let Ok(outcome) = tokio::time::timeout(LONGEST_WAIT, ask(way, site, client, marker)).await else {
        // A server does not notice that a session which waits has hung up.
        optional(helper.execute(&format!("KILL {}", client.session_id())).await)?;
        return Ok(Try::Busy);
    };
    Ok(match outcome.map_err(Error::from) {
        Ok(()) => Try::Held(Box::new(Lock { connection, way, marker: marker.to_owned(), asked_at })),
        Err(error) if error.is_retryable() => Try::Busy,
        Err(_) => Try::Denied,
    })
}

async fn ask(way: Way, site: &Site, client: &mut Client, marker: &str) -> wire::Result<()> {
    let statements = match way {
        Way::Tables => vec![format!("LOCK TABLES {} READ", site.tables.join(" READ, "))],
        Way::BackupStage => vec!["BACKUP STAGE START".to_owned(), "BACKUP STAGE BLOCK_COMMIT".to_owned()],
        Way::Global => vec!["FLUSH TABLES WITH READ LOCK".to_owned()],
    };
    client.execute(SETTINGS).await?;
    for sql in statements {
        client.execute(&sql).await?;
    }
    client.execute(&format!("DO GET_LOCK('{marker}', 0)")).await.map(drop)
}

impl Lock {
    pub fn client(&mut self) -> &mut Client {
        &mut self.connection.client
    }

    /// Fails unless the lock was held all along. Returns how the snapshot was taken, for the report.
    pub async fn release(mut self: Box<Self>) -> Result<String> {
        let (name, unlock) = match self.way {
            Way::Tables => ("LOCK TABLES", "UNLOCK TABLES"),
            Way::BackupStage => ("BACKUP STAGE", "BACKUP STAGE END"),
            Way::Global => ("FLUSH TABLES WITH READ LOCK", "UNLOCK TABLES"),
        };
        let unmark = format!("DO RELEASE_LOCK('{}')", self.marker);
        for sql in [unmark.as_str(), unlock] {
            self.client().execute(sql).await.map_err(|_| too_slow())?;
        }
        Ok(format!("taken under {name} in {} ms", self.asked_at.elapsed().as_millis()))
    }
}
