//! Workers that speak the real protocol and move no rows, to load a coordinator.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use drover_common::client::Coordinators;
use drover_proto::report_request::Result as Reported;
use drover_proto::{
    Ack, AskToCommitRequest, Counts, JoinRequest, Lease, Outcome, PollRequest, ReportRequest, WorkerRef,
};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tonic::Status;

use crate::servers::postgres::Database;
use crate::{Cluster, job};

const TIMEOUT: Duration = Duration::from_secs(60);

/// A job that plans at least `splits` splits, on tables that it creates in `database`.
pub fn job_of_splits(database: &Database, splits: u64, channels: u64) -> Value {
    const TABLES: u64 = 20;
    let channels_per_table = channels.div_ceil(TABLES);
    let factor = splits.div_ceil(TABLES * channels_per_table) + 1;
    let rows = 2 * factor * channels_per_table;
    for table in 0..TABLES {
        database.sql(&format!(
            "create table t_{table} (id int primary key); insert into t_{table} select generate_series(1, {rows})"
        ));
    }
    database.sql("create table target (id int); analyze");
    let reader = database.reader(&format!("t_[0-{}]", TABLES - 1), json!({"splitPk": "id", "splitFactor": factor}));
    job(reader, database.writer("target", json!({})), json!({"speed": {"channel": channels}}))
}

#[derive(Default)]
struct Seen {
    grants: AtomicU64,
    most_receipts: AtomicU64,
}

/// They stop when this is dropped.
pub struct Workers {
    seen: Arc<Seen>,
    _runtime: tokio::runtime::Runtime,
}

impl Workers {
    /// Each has a connection of its own.
    pub fn start(cluster: &Cluster, count: usize, slots: u32) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let seen = Arc::<Seen>::default();
        for _ in 0..count {
            let (addresses, seen) = (cluster.addresses.clone(), seen.clone());
            runtime.spawn(async move {
                let coordinators = Coordinators::remote(&addresses, &Default::default()).unwrap();
                // A lease may expire on a busy machine.
                while work(&coordinators, slots, &seen).await.code() == tonic::Code::NotFound {}
            });
        }
        Self { seen, _runtime: runtime }
    }

    pub fn grants(&self) -> u64 {
        self.seen.grants.load(Ordering::Relaxed)
    }

    /// The most that came with one lease.
    pub fn most_receipts(&self) -> u64 {
        self.seen.most_receipts.load(Ordering::Relaxed)
    }
}

async fn work(coordinators: &Coordinators, slots: u32, seen: &Seen) -> Status {
    let join = &JoinRequest { name: "simulated".to_owned(), slots, allowed_paths: Vec::new() };
    let joined = coordinators
        .call_until_answered(TIMEOUT, |to| async { to.membership().join(join.clone()).await })
        .await
        .unwrap();
    let worker_id = joined.worker_id;
    tokio::select! {
        Err(status) = renew(coordinators, worker_id, Duration::from_millis(joined.lease_ttl_millis / 4)) => status,
        Err(status) = poll(coordinators, worker_id, seen) => status,
    }
}

async fn renew(coordinators: &Coordinators, worker_id: u64, interval: Duration) -> Result<(), Status> {
    loop {
        tokio::time::sleep(interval).await;
        coordinators
            .call_until_answered(TIMEOUT, |to| async move { to.membership().renew(WorkerRef { worker_id }).await })
            .await?;
    }
}

async fn poll(coordinators: &Coordinators, worker_id: u64, seen: &Seen) -> Result<(), Status> {
    let request = &PollRequest { worker_id, ..PollRequest::default() };
    loop {
        let response =
            coordinators.call_until_answered(TIMEOUT, |to| async { to.tasks().poll(request.clone()).await }).await?;
        try_join_all(response.start.into_iter().map(|lease| finish(coordinators, lease, seen))).await?;
    }
}

async fn finish(coordinators: &Coordinators, lease: Lease, seen: &Seen) -> Result<(), Status> {
    seen.most_receipts.fetch_max(lease.receipts.len() as u64, Ordering::Relaxed);
    let counts = Some(Counts { rows_read: 1, rows_written: 1, ..Counts::default() });
    let mut result = Reported::Settled(Outcome::Aborted.into());
    if lease.settle.is_none() {
        let ask = &AskToCommitRequest {
            lease: lease.lease.clone(),
            receipt: "1234567".repeat(10),
            counts: counts.clone(),
            ..AskToCommitRequest::default()
        };
        let answer = coordinators
            .call_until_answered(TIMEOUT, |to| async { to.tasks().ask_to_commit(ask.clone()).await })
            .await?;
        seen.grants.fetch_add(answer.granted.into(), Ordering::Relaxed);
        result = if answer.granted {
            Reported::Done(Ack {})
        } else {
            Reported::Failed(drover_common::Error::transient("refused").into())
        };
    }
    let report = &ReportRequest { lease: lease.lease, counts, dirty_rows: Vec::new(), result: Some(result) };
    coordinators.call_until_answered(TIMEOUT, |to| async { to.tasks().report(report.clone()).await }).await.map(drop)
}
