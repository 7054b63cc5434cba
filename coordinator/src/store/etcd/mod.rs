//! The store in etcd, which also elects the leader and times the workers' leases.

mod errors;
mod term;

use std::time::Duration;

use async_trait::async_trait;
use drover_common::{Error, Result};
use etcd_client::{Client, Compare, CompareOp, ConnectOptions, GetOptions, PutOptions, Txn, TxnOp, TxnResponse};
use tonic::Code;

use self::errors::{classify, has_stale_token};
use crate::scheduler::records::WorkerId;
use crate::store::pieces::{self, Listing};
use crate::store::{Store, Term};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_LOGINS: u32 = 3;
/// etcd limits a page by its keys alone, so pages grow only while their values are small.
const FEWEST_KEYS_PER_PAGE: i64 = 16;
const MOST_KEYS_PER_PAGE: i64 = 2000;
const SMALL_PAGE_BYTES: usize = 4 << 20;
const MOST_PAGE_BYTES: usize = 64 << 20;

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
        let client = bounded(&names, Client::connect(endpoints, Some(options))).await?;
        Ok(Self { client, root: format!("{}/", root.trim_end_matches('/')), endpoints: names })
    }

    fn key(&self, key: &str) -> String {
        format!("{}{key}", self.root)
    }

    /// Logs in again if etcd no longer takes the token, as after any change to its users or roles.
    async fn call<T, F>(&self, call: impl Fn(Client) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let call_and_log_in = async {
            for _ in 0..MOST_LOGINS {
                match call(self.client.clone()).await {
                    Err(error) if has_stale_token(&error) => self.client.refresh_token().await?,
                    answer => return answer,
                }
            }
            call(self.client.clone()).await
        };
        bounded(&self.endpoints, call_and_log_in).await
    }

    async fn transact(&self, transaction: &Txn) -> Result<TxnResponse> {
        self.call(|mut client| async move { client.txn(transaction.clone()).await }).await
    }

    async fn grant(&self, ttl: Duration) -> Result<i64> {
        let seconds = ttl.as_secs_f64().ceil() as i64;
        Ok(self.call(|mut client| async move { client.lease_grant(seconds, None).await }).await?.id())
    }

    async fn renew(&self, lease: i64) -> Result<bool> {
        // Opening the stream renews the lease once.
        self.call(|mut client| async move {
            match client.lease_keep_alive(lease).await {
                Err(etcd_client::Error::LeaseKeepAliveError(reason)) if reason == "lease not found" => Ok(false),
                other => other.map(|_| true),
            }
        })
        .await
    }

    async fn revoke(&self, lease: i64) -> Result<()> {
        self.call(|mut client| async move {
            match client.lease_revoke(lease).await {
                Err(etcd_client::Error::GRpcStatus(status)) if status.code() == Code::NotFound => Ok(()),
                other => other.map(drop),
            }
        })
        .await
    }
}

async fn bounded<T>(endpoints: &str, call: impl Future<Output = Result<T, etcd_client::Error>>) -> Result<T> {
    let timed_out = |_| Error::transient(format!("etcd at {endpoints} does not answer"));
    tokio::time::timeout(CALL_TIMEOUT, call).await.map_err(timed_out)?.map_err(|error| classify(endpoints, error))
}

#[async_trait]
impl Store for EtcdStore {
    async fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let response = self.call(|mut client| async move { client.get(self.key(key), None).await }).await?;
        match response.kvs().first().map(|entry| entry.value()) {
            Some(value) if pieces::is_head(value) => {
                Ok(self.list(key).await?.into_iter().find(|(found, _)| found == key).map(|(_, value)| value))
            }
            value => Ok(value.map(<[u8]>::to_vec)),
        }
    }

    async fn list(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let mut start = self.key(prefix).into_bytes();
        let end = [start.as_slice(), &[u8::MAX]].concat();
        let (mut listing, mut keys) = (Listing::default(), MOST_KEYS_PER_PAGE / 32);
        loop {
            let get = |client: Client| {
                let (start, options) = (start.clone(), GetOptions::new().with_range(end.clone()).with_limit(keys));
                async move { client.kv_client().max_decoding_message_size(MOST_PAGE_BYTES).get(start, Some(options)).await }
            };
            let mut page = match self.call(get).await {
                // It may have been too large, or too slow.
                Err(_) if keys > FEWEST_KEYS_PER_PAGE => {
                    keys = FEWEST_KEYS_PER_PAGE;
                    continue;
                }
                page => page?,
            };
            let is_small = page.kvs().iter().map(|entry| entry.value().len()).sum::<usize>() < SMALL_PAGE_BYTES;
            keys = if is_small { MOST_KEYS_PER_PAGE.min(keys * 4) } else { FEWEST_KEYS_PER_PAGE };
            for entry in page.take_kvs() {
                let (key, value) = entry.into_key_value();
                listing.push(String::from_utf8_lossy(&key[self.root.len()..]).into_owned(), value);
                start = [key.as_slice(), &[0]].concat();
            }
            if !page.more() {
                return Ok(listing.finish());
            }
        }
    }

    /// A write whose condition never holds: etcd checks its quota and the user's rights all the same.
    async fn probe(&self) -> Result<()> {
        let never = Compare::version(self.key(FENCE), CompareOp::Less, 0);
        self.transact(&Txn::new().when([never]).and_then([TxnOp::put(self.key(FENCE), "", None)])).await.map(drop)
    }

    async fn add_worker(&self, record: Vec<u8>, ttl: Duration) -> Result<WorkerId> {
        let lease = self.grant(ttl).await?;
        let (key, record) = (&self.key(&format!("{WORKERS}{lease:x}")), record.as_slice());
        let options = || Some(PutOptions::new().with_lease(lease));
        self.call(|mut client| async move { client.put(key.as_str(), record, options()).await }).await?;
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
        loop {
            let lease = self.grant(ttl).await?;
            let outcome = self.campaign_once(&candidate, lease, ttl).await;
            if let Ok(Some(term)) = outcome {
                return Ok(Box::new(term));
            }
            // Left in the line, this candidacy would lead for a while without anyone knowing.
            let _ = self.revoke(lease).await;
            outcome?;
        }
    }

    async fn leader(&self) -> Result<Option<Vec<u8>>> {
        self.call(|mut client| async move {
            match client.leader(self.key(ELECTION)).await {
                Err(etcd_client::Error::GRpcStatus(status)) if status.message() == "election: no leader" => Ok(None),
                other => other.map(|response| response.kv().map(|entry| entry.value().to_vec())),
            }
        })
        .await
    }
}
