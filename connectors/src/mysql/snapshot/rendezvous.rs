//! How a cluster's leader and its workers meet under the lock. They signal by named locks on the source itself, which
//! costs no round trip through the cluster, and which a dead process gives up.
//!
//! 1. The leader closes the gate, and invites workers.
//! 2. Each worker opens its sessions, signals that it is ready, and waits at the gate.
//! 3. The leader locks the source, and opens the gate.
//! 4. Each worker starts its snapshots, sees that the source is still locked, and signals that it has started.
//! 5. The leader unlocks. A worker that was late has found the source unlocked, and takes no part.

use std::time::{Duration, Instant};

use drover_common::retry::{self, Pauses};
use drover_common::{Error, Result};
use drover_connector_api::gathering::{Invitation, Readers};

use super::{Site, sessions, too_slow};
use crate::mysql::server::Connection;
use crate::mysql::wire::Client;

/// How long the leader waits for a first worker, and for all of them.
const FIRST_GUEST_WAIT: Duration = Duration::from_secs(20);
const ALL_GUESTS_WAIT: Duration = Duration::from_secs(5);
/// Longer than those waits and all tries at the lock.
const GATE_WAIT: Duration = Duration::from_secs(60);
/// The source is locked meanwhile.
const START_WAIT: Duration = Duration::from_secs(2);

/// The names of the signals for one server of one snapshot.
pub struct Signals(String);

impl Signals {
    pub fn new(snapshot: &str, site: usize) -> Self {
        Self(format!("drover-{snapshot}-{site}"))
    }

    pub fn locked(&self) -> String {
        format!("{}-locked", self.0)
    }

    fn gate(&self) -> String {
        format!("{}-gate", self.0)
    }

    fn ready(&self, seat: u32) -> String {
        format!("{}-ready{seat}", self.0)
    }

    fn started(&self, seat: u32) -> String {
        format!("{}-started{seat}", self.0)
    }

    pub async fn close_gate(&self, session: &mut Connection) -> Result<()> {
        raise(&mut session.client, &self.gate()).await
    }

    pub async fn open_gate(&self, session: &mut Connection) -> Result<()> {
        lower(&mut session.client, &self.gate()).await
    }

    /// The seats of the workers that wait at the gate.
    pub async fn await_ready(&self, session: &mut Connection, guests: u32) -> Result<Vec<u32>> {
        let since = Instant::now();
        let mut pauses = Pauses::within(retry::FAST, FIRST_GUEST_WAIT);
        let mut ready = Vec::new();
        loop {
            for seat in 0..guests {
                if !ready.contains(&seat) && is_raised(&mut session.client, &self.ready(seat)).await? {
                    ready.push(seat);
                }
            }
            if ready.len() == guests as usize || !ready.is_empty() && since.elapsed() > ALL_GUESTS_WAIT {
                return Ok(ready);
            }
            if !pauses.wait().await {
                return Err(no_guest());
            }
        }
    }

    /// Fails if workers were ready, and none has started in time.
    pub async fn await_started(&self, client: &mut Client, seats: &[u32]) -> Result<()> {
        let (since, mut has_guest) = (Instant::now(), seats.is_empty());
        for &seat in seats {
            let seconds = START_WAIT.saturating_sub(since.elapsed()).as_secs_f32().round();
            client.execute(&format!("DO GET_LOCK('{}', {seconds})", self.ready(seat))).await?;
            has_guest |= is_raised(client, &self.started(seat)).await?;
        }
        if has_guest { Ok(()) } else { Err(too_slow()) }
    }

    pub async fn await_lone_guest(&self, session: &mut Connection) -> Result<()> {
        let mut pauses = Pauses::within(retry::FAST, FIRST_GUEST_WAIT);
        while !is_raised(&mut session.client, &self.started(0)).await? {
            if !pauses.wait().await {
                return Err(no_guest());
            }
        }
        Ok(())
    }
}

/// A worker's part. Returns its sessions, all in the snapshot.
pub async fn attend(site: &Site, signals: Signals, invitation: &Invitation, count: usize) -> Result<Vec<Connection>> {
    let (ready, gate) = (signals.ready(invitation.seat), signals.gate());
    let mut sessions = sessions::open(&site.server, count).await?;
    if invitation.readers == Readers::One {
        sessions.truncate(1);
        sessions::start(&mut sessions[0]).await?;
    } else {
        let client = &mut sessions[0].client;
        raise(client, &ready).await?;
        client.set_patience(2 * GATE_WAIT);
        client.execute(&format!("DO GET_LOCK('{gate}', {}), RELEASE_LOCK('{gate}')", GATE_WAIT.as_secs())).await?;
        sessions::start_under_lock(&mut sessions, &signals.locked()).await?;
    }
    let first = &mut sessions[0];
    first.client.set_patience(first.address.patience());
    raise(&mut first.client, &signals.started(invitation.seat)).await?;
    lower(&mut first.client, &ready).await?;
    sessions::pin_tables(&mut sessions, &site.tables).await?;
    Ok(sessions)
}

fn no_guest() -> Error {
    Error::transient("no worker opened its sessions on the source in time; see whether the workers can reach it")
}

async fn raise(client: &mut Client, signal: &str) -> Result<()> {
    let advice =
        "a cluster needs named locks for a snapshot; run the job on one machine, or set snapshot=off in the URL";
    client.execute(&format!("DO GET_LOCK('{signal}', 0)")).await.map(drop).map_err(|failure| failure.at(advice))
}

async fn lower(client: &mut Client, signal: &str) -> Result<()> {
    client.execute(&format!("DO RELEASE_LOCK('{signal}')")).await?;
    Ok(())
}

async fn is_raised(client: &mut Client, signal: &str) -> Result<bool> {
    Ok(client.query(&format!("SELECT IS_USED_LOCK('{signal}')")).await?.value::<u64>().is_some())
}
