//! Becoming the leader, and knowing who leads meanwhile.

use std::convert::Infallible;
use std::time::Duration;

use drover_common::{Error, Result, client};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;

use crate::Coordinator;
use crate::leader::{self, LeaderHandle};
use crate::store::layout;

const PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub enum Role {
    Undecided,
    Leader(LeaderHandle),
    Follower { leader: String, channel: Channel },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Candidate {
    address: String,
    key_id: String,
}

pub async fn take_part(coordinator: &Coordinator, shutdown: CancellationToken) -> Result<()> {
    let config = &coordinator.config;
    let candidate = layout::encode(&Candidate { address: config.address.clone(), key_id: config.key.id().to_owned() })?;
    while !shutdown.is_cancelled() {
        let won = tokio::select! {
            won = config.store.campaign(candidate.clone(), config.lease_ttl) => won,
            Err(error) = follow(coordinator) => Err(error),
            () = shutdown.cancelled() => break,
        };
        coordinator.role.send_replace(Role::Undecided);
        let result = match won {
            Ok(mut term) => {
                let lost = term.lost();
                let result = tokio::select! {
                    Err(error) = leader::lead(coordinator, term.as_mut()) => Err(error),
                    () = lost.cancelled() => Err(Error::transient("this coordinator no longer leads")),
                    () = shutdown.cancelled() => Ok(()),
                };
                coordinator.role.send_replace(Role::Undecided);
                term.resign().await;
                result
            }
            Err(error) => Err(error),
        };
        match result {
            Err(error) if error.is_passing() => {
                tracing::warn!("{error}");
                tokio::time::sleep(PAUSE * 2).await;
            }
            other => other?,
        }
    }
    Ok(())
}

/// Keeps the role pointing at the leader.
async fn follow(coordinator: &Coordinator) -> Result<Infallible> {
    let config = &coordinator.config;
    loop {
        // While the store is away, the last known leader is the best guess.
        if let Ok(value) = config.store.leader().await {
            let leader = value.map(|value| layout::decode::<Candidate>("leader", &value)).transpose()?;
            // This address may be left in the election by a dead process that had it before.
            match leader.filter(|leader| leader.address != config.address) {
                Some(leader) if leader.key_id != config.key.id() => {
                    let message = "has another secret key: give all coordinators the same DROVER_SECRET_KEY";
                    return Err(Error::user(format!("the leader at {} {message}", leader.address)));
                }
                Some(Candidate { address, .. }) => {
                    if !matches!(&*coordinator.role.borrow(), Role::Follower { leader, .. } if *leader == address) {
                        tracing::info!("following the leader at {address}");
                        coordinator.role.send_replace(Role::Follower {
                            channel: client::channel(&address, &config.tls)?,
                            leader: address,
                        });
                    }
                }
                None if matches!(*coordinator.role.borrow(), Role::Undecided) => {}
                None => drop(coordinator.role.send_replace(Role::Undecided)),
            }
        }
        tokio::time::sleep(PAUSE).await;
    }
}
