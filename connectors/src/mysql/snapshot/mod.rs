//! One point in time for many sessions. No session can join another's snapshot, so all are opened beforehand, and each
//! starts its transaction while a lock keeps commits out. The lock is then given up.
//!
//! Where no lock can be had, one session reads everything. Either way the sessions wait in a pool of their process,
//! and each query borrows one.

mod lock;
mod pool;
mod position;
mod rendezvous;
mod sessions;

use std::sync::Arc;

use async_trait::async_trait;
use drover_common::{Error, ErrorKind, Result};
use drover_connector_api::Snapshot;
use drover_connector_api::gathering::{self, Invitation, Readers, Workers};
use drover_connector_api::migration::notes_on;
use futures::future::{select_all, try_join_all};
use serde::{Deserialize, Serialize};

use self::lock::Locking;
pub use self::pool::Pool;
use self::pool::Registration;
pub use self::position::LogPosition;
use self::rendezvous::Signals;
pub use self::sessions::{for_reading, show_present_statistics};
use super::server::{Connection, Server};

/// A worker's token. It leads nowhere, since only the leader's says which snapshot is the job's.
const GUEST: &str = "guest";

/// What the URL's option `snapshot` allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Auto,
    /// Never a lock, and so one session.
    Unlocked,
    /// Each split at its own point in time.
    Off,
}

/// One server, and what the job reads there.
pub struct Site {
    pub server: Arc<Server>,
    /// As SQL.
    pub tables: Vec<String>,
    /// False if the job's SQL may read other tables too, so that a lock on these is not enough.
    pub lists_all_tables: bool,
}

#[derive(Serialize, Deserialize)]
struct Ticket {
    id: String,
    /// That of the first server.
    position: Option<LogPosition>,
}

/// One server's sessions in this process, all in their snapshot.
struct Opened {
    sessions: Vec<Connection>,
    position: Option<LogPosition>,
    /// Completes "all splits read one snapshot, …".
    how: String,
}

/// As `Source::hold`, for so many sessions.
pub async fn hold(sites: &[Site], tokens: &[String], sessions: u32) -> Result<Option<Box<dyn Snapshot>>> {
    if tokens.is_empty() {
        return take(sites, sessions, true).await;
    }
    let invitation = Invitation::among(tokens).ok_or_else(lost)?;
    let visits = sites.iter().enumerate().map(|(place, site)| {
        let (signals, count) = (Signals::new(&invitation.snapshot, place), share(invitation.sessions, sites));
        rendezvous::attend(site, signals, &invitation, count)
    });
    let pools = Registration::new(&invitation.snapshot, try_join_all(visits).await?);
    Ok(Some(Box::new(Holder { token: GUEST.to_owned(), notes: Vec::new(), pools })))
}

/// `None` if the URL turns snapshots off. A single session takes a lock only if the log position is wanted.
pub async fn take(sites: &[Site], sessions: u32, wants_position: bool) -> Result<Option<Box<dyn Snapshot>>> {
    let has_mode = |mode| sites.iter().any(|site| site.server.snapshot_mode() == mode);
    if has_mode(Mode::Off) {
        return Ok(None);
    }
    let workers = gathering::workers();
    let reason = if has_mode(Mode::Unlocked) {
        "the URL sets snapshot=unlocked".to_owned()
    } else if sessions == 1 && workers.is_none() && !wants_position {
        "the job has one channel".to_owned()
    } else {
        let id = new_id();
        match together(sites, &id, sessions, workers.as_deref()).await? {
            Ok(opened) => return keep(id, sites, opened).await,
            Err(reason) => reason,
        }
    };
    let id = new_id();
    let opened = try_join_all(sites.iter().map(|site| alone(site, &reason))).await?;
    keep(id.clone(), sites, hand_to_one_worker(&id, opened, workers.as_deref()).await?).await
}

/// The place in the binary log of the snapshot that `token` stands for.
pub fn log_position(token: &str) -> Option<LogPosition> {
    serde_json::from_str::<Ticket>(token).ok()?.position
}

/// This process's sessions in the snapshot, for each server. Empty if there are no tokens.
pub fn pools(tokens: &[String]) -> Result<Vec<Arc<Pool>>> {
    if tokens.is_empty() {
        return Ok(Vec::new());
    }
    let ticket = tokens.iter().find_map(|token| serde_json::from_str::<Ticket>(token).ok());
    ticket.and_then(|ticket| Registration::find(&ticket.id)).ok_or_else(lost)
}

pub fn lost() -> Error {
    Error::new(
        ErrorKind::SnapshotLost,
        "the job's snapshot is gone with the sessions that held it, and MySQL lets no other join it. \
         Run the job again for a copy of one moment, or resume it to read the rest under a new snapshot",
    )
}

fn new_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// How many sessions each server gets. Many shards may be one server, which has only so many connections.
fn share(sessions: u32, sites: &[Site]) -> usize {
    const SITES_AT_FULL_SPEED: usize = 4;
    (sessions as usize * SITES_AT_FULL_SPEED / sites.len().max(SITES_AT_FULL_SPEED)).max(1)
}

/// Opens all sessions under a lock, or says why none could be had. A cluster's leader keeps one, for planning.
async fn together(
    sites: &[Site],
    id: &str,
    sessions: u32,
    workers: Option<&dyn Workers>,
) -> Result<Result<Vec<Opened>, String>> {
    let count = if workers.is_some() { 1 } else { share(sessions, sites) };
    let mut all = try_join_all(sites.iter().map(|site| sessions::open(&site.server, count))).await?;
    if let Some(family) = all.iter().map(|sessions| sessions[0].family).find(|family| !family.is_mysql()) {
        return Ok(Err(format!("{} has no lock that is sure to keep commits out", family.title())));
    }
    let mut guests = 0;
    if let Some(workers) = workers {
        for (place, sessions) in all.iter_mut().enumerate() {
            Signals::new(id, place).close_gate(&mut sessions[0]).await?;
        }
        guests = workers.invite(id, Readers::Many).await?;
    }
    let starts = sites.iter().zip(all).enumerate();
    let starts = starts.map(|(place, (site, sessions))| start_locked(site, Signals::new(id, place), sessions, guests));
    Ok(try_join_all(starts).await?.into_iter().collect())
}

async fn start_locked(
    site: &Site,
    signals: Signals,
    mut sessions: Vec<Connection>,
    guests: u32,
) -> Result<Result<Opened, String>> {
    let seats = signals.await_ready(&mut sessions[0], guests).await?;
    let mut lock = match lock::take(site, &mut sessions[0], &signals.locked()).await? {
        Locking::Held(lock) => lock,
        Locking::Refused(reason) => return Ok(Err(reason)),
    };
    if guests > 0 {
        signals.open_gate(&mut sessions[0]).await?;
    }
    let started = async {
        let position = position::current(lock.client()).await?;
        sessions::start_under_lock(&mut sessions, &signals.locked()).await?;
        signals.await_started(lock.client(), &seats).await.map(|()| position)
    };
    let position = tokio::time::timeout(lock::LONGEST_HOLD, started).await.map_err(|_| too_slow())??;
    let how = lock.release().await?;
    sessions::pin_tables(&mut sessions, &site.tables).await?;
    Ok(Ok(Opened { sessions, position, how }))
}

fn too_slow() -> Error {
    Error::transient("the job's sessions did not all start their snapshot in the moment that the source was locked")
}

async fn alone(site: &Site, reason: &str) -> Result<Opened> {
    let mut sessions = sessions::open(&site.server, 1).await?;
    sessions::start(&mut sessions[0]).await?;
    let position = position::of_snapshot(&mut sessions[0].client).await?;
    sessions::pin_tables(&mut sessions, &site.tables).await?;
    Ok(Opened { sessions, position, how: format!("in one session, since {reason}") })
}

/// On a cluster the one session is a worker's. The leader's own is older, and serves only for planning.
async fn hand_to_one_worker(id: &str, mut opened: Vec<Opened>, workers: Option<&dyn Workers>) -> Result<Vec<Opened>> {
    let Some(workers) = workers else { return Ok(opened) };
    workers.invite(id, Readers::One).await?;
    for (place, own) in opened.iter_mut().enumerate() {
        Signals::new(id, place).await_lone_guest(&mut own.sessions[0]).await?;
        own.position = None;
    }
    Ok(opened)
}

async fn keep(id: String, sites: &[Site], mut opened: Vec<Opened>) -> Result<Option<Box<dyn Snapshot>>> {
    const MOST_NOTED: usize = 10;
    let note = |one: &Opened| {
        let at = one.position.as_ref().map(|position| format!("; its log position is {position}")).unwrap_or_default();
        format!("all splits on {} read one snapshot, {}{at}", one.sessions[0].address, one.how)
    };
    let mut notes: Vec<String> = opened.iter().take(MOST_NOTED).map(note).collect();
    for (site, one) in sites.iter().zip(&mut opened) {
        let outside = sessions::unversioned(&mut one.sessions[0].client, &site.tables).await?;
        notes.extend(notes_on("outside the snapshot, since their engine has no transactions", &outside));
    }
    let position = opened.first().and_then(|first| first.position.clone());
    let pools = Registration::new(&id, opened.into_iter().map(|one| one.sessions).collect());
    let token = serde_json::to_string(&Ticket { id, position }).map_err(Error::internal)?;
    Ok(Some(Box::new(Holder { token, notes, pools })))
}

struct Holder {
    token: String,
    notes: Vec<String>,
    pools: Registration,
}

#[async_trait]
impl Snapshot for Holder {
    fn token(&self) -> String {
        self.token.clone()
    }

    fn notes(&self) -> Vec<String> {
        self.notes.clone()
    }

    async fn lost(&self) {
        select_all(self.pools.all().iter().map(|pool| Box::pin(pool.keep_alive()))).await;
    }
}
