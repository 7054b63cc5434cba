//! MySQL's half of the commit protocol.
//!
//! A split is an XA transaction named after its attempt, and is prepared before the worker asks to commit. From then
//! on it survives its session and a restart of the server, and only Drover ends it: by a commit if permission was
//! given, else by a rollback. So one that had permission and is gone was committed.
//!
//! A follower's attempt commits many batches. Few accounts may list prepared transactions, so its batches take turns
//! with two names: the last one that had permission has one, and a later one that is only prepared has the other.

use drover_common::retry::{self, Pauses};
use drover_common::work::{Attempt, Outcome, Receipt};
use drover_common::{Error, Result};
use serde::{Deserialize, Serialize};

use super::link::Link;
use crate::mysql::quote;
use crate::mysql::server::{ENDING_TIME, end_session};
use crate::mysql::wire::{self, Client, optional};

const NO_SUCH_XID: u16 = 1397;
const XID_IN_USE: u16 = 1440;
/// MariaDB's answer for a prepared transaction that changed nothing.
const ROLLED_BACK: u16 = 1402;

/// What a receipt holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommitReceipt {
    /// The place in the job's connections.
    pub connection: usize,
    /// The identity of the server that has the prepared transaction, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prepared_on: Option<String>,
    /// Whether doing the work twice leaves what doing it once does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repeatable: bool,
}

/// The receipt of a follower's batch.
#[derive(Serialize, Deserialize)]
struct BatchReceipt {
    #[serde(flatten)]
    commit: CommitReceipt,
    batch: u64,
}

/// The number of the batch that a receipt is for. A split is the only batch of its attempt.
pub fn batch_of(receipt: &Receipt) -> u64 {
    receipt.decode().map_or(0, |receipt: BatchReceipt| receipt.batch)
}

fn name_of(attempt: &Attempt, batch: u64) -> String {
    format!("{attempt}{}", if batch.is_multiple_of(2) { "" } else { ".odd" })
}

impl CommitReceipt {
    pub fn receipt(&self) -> Result<Receipt> {
        Receipt::new(self)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    TwoPhase,
    Plain,
    /// Each row shows as it is written.
    None,
}

pub struct Transaction {
    tag: String,
    kind: Kind,
    commit: CommitReceipt,
    /// A follower's.
    batch: Option<u64>,
}

impl Transaction {
    /// The strongest kind that the server and the table allow.
    pub async fn begin(
        link: &mut Link,
        attempt: &Attempt,
        transactional: bool,
        mut commit: CommitReceipt,
    ) -> wire::Result<Self> {
        let tag = attempt.to_string();
        link.connection.tag(&tag).await?;
        let kind = if !transactional {
            Kind::None
        } else if link.keeps_prepared && optional(xa(link.client(), "START", &tag).await)?.is_some() {
            commit.prepared_on = Some(link.identity.clone());
            Kind::TwoPhase
        } else {
            link.client().execute("BEGIN").await?;
            Kind::Plain
        };
        Ok(Self { tag, kind, commit, batch: None })
    }

    /// `batch` is the number of those that the attempt has prepared before. The session must have the attempt's tag.
    pub async fn begin_batch(link: &mut Link, attempt: &Attempt, batch: u64) -> wire::Result<Self> {
        let tag = name_of(attempt, batch);
        xa(link.client(), "START", &tag).await?;
        let commit = CommitReceipt { connection: 0, prepared_on: Some(link.identity.clone()), repeatable: false };
        Ok(Self { tag, kind: Kind::TwoPhase, commit, batch: Some(batch) })
    }

    pub async fn commit_batch(self, client: &mut Client) -> wire::Result<()> {
        xa(client, "COMMIT", &self.tag).await
    }

    pub fn is_two_phase(&self) -> bool {
        self.kind == Kind::TwoPhase
    }

    pub fn can_roll_back(&self) -> bool {
        self.kind != Kind::None
    }

    pub fn receipt(&self) -> Result<Receipt> {
        let Some(batch) = self.batch else { return self.commit.receipt() };
        Receipt::new(&BatchReceipt { commit: self.commit.clone(), batch })
    }

    pub async fn roll_back_to_savepoint(&self, client: &mut Client) -> Result<()> {
        if client.execute("ROLLBACK TO SAVEPOINT drover").await?.warnings > 0 {
            return Err(Error::user(
                "a row was refused, and a trigger's writes to a table without transactions cannot be undone",
            ));
        }
        Ok(())
    }

    pub async fn prepare(&self, client: &mut Client) -> wire::Result<()> {
        if self.is_two_phase() {
            xa(client, "END", &self.tag).await?;
            xa(client, "PREPARE", &self.tag).await?;
        }
        Ok(())
    }

    pub async fn commit(self, link: &mut Link) -> wire::Result<()> {
        match self.kind {
            Kind::TwoPhase => xa(link.client(), "COMMIT", &self.tag).await?,
            Kind::Plain => drop(link.client().execute("COMMIT").await?),
            Kind::None => {}
        }
        link.connection.untag(&self.tag).await
    }
}

async fn xa(client: &mut Client, verb: &str, tag: &str) -> wire::Result<()> {
    client.execute(&format!("XA {verb} {}", quote::text(tag))).await.map(drop)
}

/// Starts a transaction of this name and drops it, which works only if the server has XA and no other has the name.
pub async fn try_name(client: &mut Client, tag: &str) -> wire::Result<()> {
    for verb in ["START", "END", "ROLLBACK"] {
        xa(client, verb, tag).await?;
    }
    Ok(())
}

/// Ends the attempt's session on one server, and commits or undoes what it left.
pub async fn resolve(link: &mut Link, attempt: &Attempt, granted: Option<(&CommitReceipt, u64)>) -> Result<Outcome> {
    end_session(link.client(), &attempt.to_string()).await?;
    let ungranted = granted.map_or(0..2, |(_, batch)| batch + 1..batch + 2);
    if link.keeps_prepared {
        for batch in ungranted {
            end_prepared(link.client(), "ROLLBACK", &name_of(attempt, batch)).await?;
        }
    }
    let Some((commit, batch)) = granted else { return Ok(Outcome::Aborted) };
    let tag = name_of(attempt, batch);
    if let Some(identity) = &commit.prepared_on {
        // A replica that has taken over may never have heard of the transaction.
        if end_prepared(link.client(), "COMMIT", &tag).await? || *identity == link.identity {
            return Ok(Outcome::Committed);
        }
    }
    Ok(if commit.repeatable { Outcome::Aborted } else { Outcome::Unknown })
}

/// Returns whether the transaction was still there.
async fn end_prepared(client: &mut Client, verb: &str, tag: &str) -> Result<bool> {
    let mut pauses = Pauses::within(retry::FAST, ENDING_TIME);
    loop {
        let Err(failure) = xa(client, verb, tag).await else { return Ok(true) };
        match failure.code() {
            Some(ROLLED_BACK) => return Ok(true),
            // The server says the same while another session still has it.
            Some(NO_SUCH_XID) => match try_name(client, tag).await {
                Err(failure) if failure.code() == Some(XID_IN_USE) => {}
                tried => return Ok(tried.map(|()| false)?),
            },
            // A server without XA has nothing to roll back.
            _ if verb == "ROLLBACK" && optional(try_name(client, &format!("{tag}-0")).await)?.is_none() => {
                return Ok(false);
            }
            _ => return Err(failure.at(format!("XA {verb} of {tag}"))),
        }
        if !pauses.wait().await {
            return Err(Error::transient(format!("another session still has the transaction {tag}")));
        }
    }
}
