//! The store in etcd, which also elects the leader and times the workers' leases.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use drover_common::error::with_causes;
use drover_common::{Error, Result};
use etcd_client::{
    Client, Compare, CompareOp, ConnectOptions, DeleteOptions, GetOptions, PutOptions, Txn, TxnOp, TxnOpResponse,
};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::Code;

use super::{Store, Term, Write};
use crate::scheduler::records::WorkerId;

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// etcd's defaults allow 128 operations and 1.5 MiB in a transaction.
const MOST_OPERATIONS: usize = 120;
const MOST_BYTES: usize = 1024 * 1024;
const LIST_PAGE: i64 = 2000;

const WORKERS: &str = "workers/";
const ELECTION: &str = "leader";
/// Names the latest transaction, so that one that was held up on its way can never land after a later one.
const FENCE: &str = "fence";

#[derive(Clone)]
pub struct EtcdStore {
    client: Client,
    /// Comes before every key.
    root: String,
    endpoints: String,
}

impl EtcdStore {
    /// `options` carry TLS and the login.
    pub async fn connect(endpoints: &[String], root: &str, options: ConnectOptions) -> Result<Self> {
        let options = options
            .with_connect_timeout(Duration::from_secs(3))
            .with_keep_alive(Duration::from_secs(10), Duration::from_secs(10))
            .with_auto_token_refresh(true);
        let names = endpoints.join(",");
        let client = Client::connect(endpoints, Some(options)).await.map_err(|error| classify(&names, error))?;
        Ok(Self { client, root: format!("{}/", root.trim_end_matches('/')), endpoints: names })
    }

    fn key(&self, key: &str) -> String {
        format!("{}{key}", self.root)
    }

    async fn call<T>(&self, call: impl Future<Output = Result<T, etcd_client::Error>>) -> Result<T> {
        let timed_out = |_| Error::transient(format!("etcd at {} does not answer", self.endpoints));
        tokio::time::timeout(CALL_TIMEOUT, call)
            .await
            .map_err(timed_out)?
            .map_err(|error| classify(&self.endpoints, error))
    }

    async fn grant(&self, ttl: Duration) -> Result<i64> {
        let seconds = ttl.as_secs_f64().ceil() as i64;
        Ok(self.call(self.client.lease_client().grant(seconds, None)).await?.id())
    }

    async fn renew(&self, lease: i64) -> Result<bool> {
        // Opening the stream renews the lease once.
        self.call(async {
            match self.client.lease_client().keep_alive(lease).await {
                Err(etcd_client::Error::LeaseKeepAliveError(reason)) if reason == "lease not found" => Ok(false),
                other => other.map(|_| true),
            }
        })
        .await
    }

    async fn revoke(&self, lease: i64) -> Result<()> {
        self.call(async {
            match self.client.lease_client().revoke(lease).await {
                Err(etcd_client::Error::GRpcStatus(status)) if status.code() == Code::NotFound => Ok(()),
                other => other.map(drop),
            }
        })
        .await
    }
}

fn classify(endpoints: &str, error: etcd_client::Error) -> Error {
    use etcd_client::Error::{GRpcStatus, InvalidArgs, InvalidUri};
    let (is_lasting, reason) = match &error {
        GRpcStatus(status) => {
            let cause = std::error::Error::source(status).map(with_causes);
            let is_lasting = matches!(status.code(), Code::InvalidArgument | Code::PermissionDenied);
            (is_lasting, cause.unwrap_or_else(|| status.message().to_owned()))
        }
        other => (matches!(other, InvalidArgs(_) | InvalidUri(_)), with_causes(other)),
    };
    let message = format!("etcd at {endpoints}: {reason}");
    if is_lasting { Error::system(message) } else { Error::transient(message) }
}

#[async_trait]
impl Store for EtcdStore {
    async fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let response = self.call(self.client.kv_client().get(self.key(key), None)).await?;
        Ok(response.kvs().first().map(|entry| entry.value().to_vec()))
    }

    async fn list(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let mut client = self.client.kv_client().max_decoding_message_size(usize::MAX);
        let mut start = self.key(prefix).into_bytes();
        let end = [start.as_slice(), &[u8::MAX]].concat();
        let mut entries = Vec::new();
        loop {
            let options = GetOptions::new().with_range(end.clone()).with_limit(LIST_PAGE);
            let mut page = self.call(client.get(start.clone(), Some(options))).await?;
            for entry in page.take_kvs() {
                let (key, value) = entry.into_key_value();
                entries.push((String::from_utf8_lossy(&key[self.root.len()..]).into_owned(), value));
                start = [key.as_slice(), &[0]].concat();
            }
            if !page.more() {
                return Ok(entries);
            }
        }
    }

    async fn add_worker(&self, record: Vec<u8>, ttl: Duration) -> Result<WorkerId> {
        let lease = self.grant(ttl).await?;
        let (key, options) = (self.key(&format!("{WORKERS}{lease:x}")), PutOptions::new().with_lease(lease));
        self.call(self.client.kv_client().put(key, record, Some(options))).await?;
        Ok(WorkerId(lease.cast_unsigned()))
    }

    async fn renew_worker(&self, id: WorkerId) -> Result<bool> {
        self.renew(id.0.cast_signed()).await
    }

    async fn remove_worker(&self, id: WorkerId) -> Result<()> {
        self.revoke(id.0.cast_signed()).await
    }

    async fn worker(&self, id: WorkerId) -> Result<Option<Vec<u8>>> {
        self.get(&format!("{WORKERS}{:x}", id.0)).await
    }

    async fn workers(&self) -> Result<Vec<(WorkerId, Vec<u8>)>> {
        let id = |key: &str| u64::from_str_radix(key.strip_prefix(WORKERS)?, 16).ok().map(WorkerId);
        Ok(self.list(WORKERS).await?.into_iter().filter_map(|(key, record)| Some((id(&key)?, record))).collect())
    }

    async fn campaign(&self, candidate: Vec<u8>, ttl: Duration) -> Result<Box<dyn Term>> {
        let lease = self.grant(ttl).await?;
        let lost = CancellationToken::new();
        let renewal = AbortOnDropHandle::new(tokio::spawn(keep_renewing(self.clone(), lease, ttl, lost.clone())));
        let mut election = self.client.election_client();
        let won = match lost.run_until_cancelled(election.campaign(self.key(ELECTION), candidate, lease)).await {
            Some(result) => result.map_err(|error| classify(&self.endpoints, error)),
            None => Err(Error::transient("this coordinator's lease expired during the election")),
        };
        let leader =
            match won.and_then(|mut won| won.take_leader().ok_or_else(|| Error::internal("etcd named no leader"))) {
                Ok(leader) => leader,
                Err(error) => {
                    // Left in the line, this candidacy would lead for a while without anyone knowing.
                    let _ = self.revoke(lease).await;
                    return Err(error);
                }
            };
        let still_leads = Compare::create_revision(leader.key(), CompareOp::Equal, leader.rev());
        let mut term = EtcdTerm { store: self.clone(), lease, still_leads, sequence: 0, lost, _renewal: renewal };
        term.transact(Vec::new()).await?;
        Ok(Box::new(term))
    }

    async fn leader(&self) -> Result<Option<Vec<u8>>> {
        self.call(async {
            match self.client.election_client().leader(self.key(ELECTION)).await {
                Err(etcd_client::Error::GRpcStatus(status)) if status.message() == "election: no leader" => Ok(None),
                other => other.map(|response| response.kv().map(|entry| entry.value().to_vec())),
            }
        })
        .await
    }
}

/// An outage does not end a term: etcd gives every lease its full time again when it comes back.
async fn keep_renewing(store: EtcdStore, lease: i64, ttl: Duration, lost: CancellationToken) {
    loop {
        match tokio::time::timeout(ttl / 2, store.renew(lease)).await {
            Ok(Ok(true)) => tokio::time::sleep(ttl / 4).await,
            Ok(Ok(false)) => return lost.cancel(),
            Ok(Err(_)) | Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
        }
    }
}

struct EtcdTerm {
    store: EtcdStore,
    lease: i64,
    still_leads: Compare,
    sequence: u64,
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
        let response = loop {
            match self.store.call(self.store.client.kv_client().txn(transaction.clone())).await {
                Err(error) if may_repeat && error.is_passing() && !self.lost.is_cancelled() => {
                    tracing::warn!("{error}");
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                other => break other?,
            }
        };
        // An earlier try may have landed although its answer was lost.
        let landed = |answer: &TxnOpResponse| matches!(answer, TxnOpResponse::Get(got) if got.kvs().first().is_some_and(|fence| fence.value() == next.as_bytes()));
        if !response.succeeded() && !response.op_responses().iter().any(landed) {
            return Err(Error::transient("this coordinator no longer leads"));
        }
        self.sequence += 1;
        Ok(())
    }

    async fn put_all(&mut self, puts: BTreeMap<String, Vec<u8>>) -> Result<()> {
        if puts.is_empty() {
            return Ok(());
        }
        let operations = puts.into_iter().map(|(key, value)| TxnOp::put(self.store.key(&key), value, None)).collect();
        self.transact(operations).await
    }
}

#[async_trait]
impl Term for EtcdTerm {
    async fn commit(&mut self, writes: Vec<Write>) -> Result<()> {
        // A transaction may name a key only once.
        let mut puts = BTreeMap::new();
        let mut bytes = 0;
        for write in writes {
            let fits = matches!(&write, Write::Put(_, value) if puts.len() < MOST_OPERATIONS && bytes + value.len() <= MOST_BYTES);
            if !fits {
                self.put_all(std::mem::take(&mut puts)).await?;
                bytes = 0;
            }
            match write {
                Write::Put(key, value) => {
                    bytes += value.len();
                    puts.insert(key, value);
                }
                Write::DeletePrefix(prefix) => {
                    let delete = TxnOp::delete(self.store.key(&prefix), Some(DeleteOptions::new().with_prefix()));
                    self.transact(vec![delete]).await?;
                }
            }
        }
        self.put_all(puts).await
    }

    fn lost(&self) -> CancellationToken {
        self.lost.clone()
    }

    async fn resign(self: Box<Self>) {
        let _ = self.store.revoke(self.lease).await;
    }
}
