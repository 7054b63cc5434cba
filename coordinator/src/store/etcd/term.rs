//! Wins the election, and then writes in transactions that only the leader can make.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use async_trait::async_trait;
use drover_common::retry::{self, Retryable};
use drover_common::{Error, Result};
use etcd_client::{Compare, CompareOp, DeleteOptions, Txn, TxnOp, TxnOpResponse};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::errors::{classify, is_too_large};
use super::{ELECTION, EtcdStore, FENCE};
use crate::store::pieces::Pieces;
use crate::store::{Term, Write};

/// A follower then joins the line anew, in case the member that it waits on is cut off from the others.
const CAMPAIGN_TIMEOUT: Duration = Duration::from_secs(60);
/// etcd's defaults allow 128 operations and 1.5 MiB in a transaction. If it refuses one as too large, both are halved.
const MOST_OPERATIONS: usize = 120;
const MOST_BYTES: usize = 1024 * 1024;
const MOST_HALVINGS: u32 = 5;

impl EtcdStore {
    /// `None` if it is time to join the line anew.
    pub(super) async fn campaign_once(&self, candidate: &[u8], lease: i64, ttl: Duration) -> Result<Option<EtcdTerm>> {
        let lost = CancellationToken::new();
        let renewal = AbortOnDropHandle::new(tokio::spawn(keep_renewing(self.clone(), lease, ttl, lost.clone())));
        let mut election = self.client.election_client();
        let campaign = tokio::time::timeout(CAMPAIGN_TIMEOUT, election.campaign(self.key(ELECTION), candidate, lease));
        let mut won = match lost.run_until_cancelled(campaign).await {
            Some(Ok(won)) => won.map_err(|error| classify(&self.endpoints, error))?,
            Some(Err(_)) => return Ok(None),
            None => return Err(Error::transient("this coordinator's lease expired during the election")),
        };
        let leader = won.take_leader().ok_or_else(|| Error::internal("etcd named no leader"))?;
        let still_leads = Compare::create_revision(leader.key(), CompareOp::Equal, leader.rev());
        let mut term =
            EtcdTerm { store: self.clone(), lease, still_leads, sequence: 0, halvings: 0, lost, _renewal: renewal };
        term.transact(Vec::new()).await?;
        Ok(Some(term))
    }
}

/// An outage does not end a term: etcd gives every lease its full time again when it comes back.
async fn keep_renewing(store: EtcdStore, lease: i64, ttl: Duration, lost: CancellationToken) {
    let renew = || async { tokio::time::timeout(ttl / 2, store.renew(lease)).await.map_err(Error::transient)? };
    while let Ok(true) = renew.retry(retry::FAST).await {
        tokio::time::sleep(ttl / 4).await;
    }
    lost.cancel();
}

pub(super) struct EtcdTerm {
    store: EtcdStore,
    lease: i64,
    still_leads: Compare,
    sequence: u64,
    halvings: u32,
    lost: CancellationToken,
    _renewal: AbortOnDropHandle<()>,
}

impl EtcdTerm {
    async fn transact(&mut self, mut operations: Vec<TxnOp>) -> Result<()> {
        let fence = self.store.key(FENCE);
        let mark = |sequence: u64| format!("{:x}/{sequence}", self.lease);
        let next = mark(self.sequence + 1);
        let mut conditions = vec![self.still_leads.clone()];
        if self.sequence > 0 {
            conditions.push(Compare::value(fence.clone(), CompareOp::Equal, mark(self.sequence)));
        }
        operations.push(TxnOp::put(fence.clone(), next.clone(), None));
        // The first transaction names no fence, so it is not repeated: a late copy then only ends the term.
        let may_repeat = self.sequence > 0;
        let transaction = Txn::new().when(conditions).and_then(operations).or_else([TxnOp::get(fence, None)]);
        let response = (|| self.store.transact(&transaction))
            .retry(retry::FAST)
            .when(|error| may_repeat && error.is_retryable() && !self.lost.is_cancelled())
            .notify(|error, _| tracing::warn!("{error}"))
            .await?;
        // An earlier try may have landed although its answer was lost.
        let landed = |answer: &TxnOpResponse| match answer {
            TxnOpResponse::Get(got) => got.kvs().first().is_some_and(|fence| fence.value() == next.as_bytes()),
            _ => false,
        };
        if !response.succeeded() && !response.op_responses().iter().any(landed) {
            return Err(Error::transient("this coordinator no longer leads"));
        }
        self.sequence += 1;
        Ok(())
    }

    /// Stores as many of the first writes as go together, and returns their number.
    async fn write_some(&mut self, writes: &VecDeque<Write>) -> Result<usize> {
        let (most_operations, most_bytes) = (MOST_OPERATIONS >> self.halvings, MOST_BYTES >> self.halvings);
        // A transaction may name a key only once.
        let mut puts = BTreeMap::new();
        let (mut count, mut bytes) = (0, 0);
        for write in writes {
            match write {
                Write::Put(key, value) if puts.len() < most_operations && bytes + value.len() <= most_bytes => {
                    (count, bytes) = (count + 1, bytes + value.len());
                    puts.insert(key, value.as_slice());
                }
                _ if count > 0 => break,
                Write::Put(key, value) => return self.put_in_pieces(key, value, most_bytes).await.map(|()| 1),
                Write::DeletePrefix(prefix) => {
                    let delete = TxnOp::delete(self.store.key(prefix), Some(DeleteOptions::new().with_prefix()));
                    return self.transact(vec![delete]).await.map(|()| 1);
                }
            }
        }
        let operations = puts.into_iter().map(|(key, value)| TxnOp::put(self.store.key(key), value, None)).collect();
        self.transact(operations).await.map(|()| count)
    }

    async fn put_in_pieces(&mut self, key: &str, value: &[u8], piece_bytes: usize) -> Result<()> {
        let key = self.store.key(key);
        let pieces = &Pieces::new(&key);
        for (number, piece) in value.chunks(piece_bytes).enumerate() {
            if let Err(error) = self.transact(vec![TxnOp::put(pieces.key(number), piece, None)]).await {
                // They may be what filled etcd, which then takes only a plain delete. No head will ever name them.
                let all = || Some(DeleteOptions::new().with_prefix());
                let _ = self.store.call(|mut client| async move { client.delete(pieces.prefix(), all()).await }).await;
                return Err(error);
            }
        }
        let delete = |(start, end): (String, String)| TxnOp::delete(start, Some(DeleteOptions::new().with_range(end)));
        let head = TxnOp::put(key.as_str(), pieces.head(value.len()), None);
        self.transact(pieces.others().into_iter().map(delete).chain([head]).collect()).await
    }
}

#[async_trait]
impl Term for EtcdTerm {
    async fn commit(&mut self, writes: Vec<Write>) -> Result<()> {
        let mut writes = VecDeque::from(writes);
        while !writes.is_empty() {
            match self.write_some(&writes).await {
                Err(error) if is_too_large(&error.to_string()) && self.halvings < MOST_HALVINGS => self.halvings += 1,
                count => drop(writes.drain(..count?)),
            }
        }
        Ok(())
    }

    fn lost(&self) -> CancellationToken {
        self.lost.clone()
    }

    async fn resign(self: Box<Self>) {
        let _ = self.store.revoke(self.lease).await;
    }
}
