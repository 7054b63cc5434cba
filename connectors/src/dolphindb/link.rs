//! Hands tables of rows to the server, and deals with writers that want the same partition.
//!
//! DolphinDB lets one transaction at a time write a partition, and fails the others. Writers start out in
//! parallel. Once two have met, those of one process take turns; those of different workers try again.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use drover_common::retry::{self, Backoff, Retryable};
use drover_common::{Error, Result};

use super::client::{Client, is_retryable};
use super::mapping::{Mapping, read_schema};
use super::options::{Options, Save};
use super::reply::Object;
use super::script;

/// How long a write waits for a partition that others keep busy.
const BUSY_PARTITION_WAIT: Duration = Duration::from_secs(600);
/// How long it waits for a node that is restarting, or has no connection to spare.
const NODE_WAIT: Duration = Duration::from_secs(60);
/// The jitter keeps two writers that have met on a partition from meeting again.
const BACKOFF: Backoff =
    retry::FAST.with_min_delay(Duration::from_millis(10)).with_max_delay(Duration::from_secs(1)).with_jitter();

/// The argument of one call of the save function.
pub struct Call {
    pub table: Vec<u8>,
    pub rows: usize,
}

/// A connection that is ready to save rows.
pub struct Link {
    client: Client,
    options: Arc<Options>,
    pub mapping: Mapping,
    turns: Arc<Turns>,
}

impl Link {
    pub async fn open(options: Arc<Options>) -> Result<Self> {
        let mut client = connect(&options).await?;
        let schema = read_schema(&mut client, &options).await?;
        let mapping = Mapping::new(&mut client, &options, schema).await?;
        Ok(Self { client, turns: Turns::of(&options), options, mapping })
    }

    pub fn session(&self) -> u64 {
        self.client.session
    }

    pub async fn ping(&mut self) -> Result<()> {
        self.client.run(script::PING).await.map(drop)
    }

    pub async fn save(&mut self, call: &Call) -> Result<()> {
        let started = Instant::now();
        let mut failures = 0;
        let result = loop {
            let turn =
                if self.turns.needed.load(Ordering::Relaxed) { Some(self.turns.turn.lock().await) } else { None };
            let answer = self.client.call(&self.mapping.function, &[&call.table]).await?;
            drop(turn);
            let message = match answer {
                Ok(result) => break result,
                Err(message) => message,
            };
            let is_conflict = message.contains("S00002") || message.contains("<ChunkInTransaction>");
            let is_in_time = match is_conflict {
                true => started.elapsed() < BUSY_PARTITION_WAIT,
                false => is_retryable(&message) && started.elapsed() < NODE_WAIT,
            };
            if is_in_time && !is_conflict {
                self.reconnect(started).await?;
            }
            if !is_in_time || !self.may_repeat_failed_call().await? {
                return Err(self.client.refusal(&format!("cannot save to {}: {message}", self.options.table)));
            }
            self.turns.needed.fetch_or(is_conflict, Ordering::Relaxed);
            failures += 1;
            tokio::time::sleep(retry::pause(BACKOFF, failures)).await;
        };
        if result == Object::Unread {
            self.client = connect(&self.options).await?;
        }
        // An in-memory table with a key counts only the rows that are new.
        if self.options.database.is_none() || matches!(self.options.save, Save::Function { .. }) {
            return Ok(());
        }
        // An upsert gives the rows that it added, and those that it updated.
        match result.items().iter().map(Object::integer).sum::<Option<i64>>() {
            Some(taken) if taken < call.rows as i64 => Err(Error::user(format!(
                "DolphinDB took {taken} of {} rows for {}; it drops rows whose partition column is NULL or outside \
                 the database's partitions",
                call.rows, self.options.table
            ))),
            Some(_) => Ok(()),
            None => {
                Err(Error::system(format!("DolphinDB did not say how many rows it took for {}", self.options.table)))
            }
        }
    }

    async fn reconnect(&mut self, since: Instant) -> Result<()> {
        let may_retry = |error: &Error| error.is_retryable() && since.elapsed() < NODE_WAIT;
        let options = &self.options;
        self.client = (|| connect(options)).retry(BACKOFF).when(may_retry).await?;
        Ok(())
    }

    async fn may_repeat_failed_call(&mut self) -> Result<bool> {
        match (&self.options.save, &self.options.database) {
            (save, _) if save.is_repeatable() => Ok(true),
            // It may have written something else before it met the conflict.
            (Save::Function { .. }, _) | (_, None) => Ok(false),
            (_, Some(database)) => {
                let level = self.client.try_run(&script::atomic_level(database)).await?;
                Ok(level.is_ok_and(|level| level.text() == Some("TRANS")))
            }
        }
    }
}

/// A connection on which the user's save function is defined.
async fn connect(options: &Options) -> Result<Client> {
    let mut client = Client::connect(&options.server).await?;
    if let Save::Function { definition: Some(definition), .. } = &options.save {
        // The last statement decides what comes back.
        let script = format!("{definition}\n;\n{}", script::PING);
        client.run(&script).await.map_err(|error| error.context("saveFunctionDef"))?;
    }
    Ok(client)
}

/// Shared by the writers of one table in this process.
#[derive(Default)]
struct Turns {
    needed: AtomicBool,
    turn: tokio::sync::Mutex<()>,
}

impl Turns {
    fn of(options: &Options) -> Arc<Self> {
        static BY_TABLE: Mutex<BTreeMap<String, Weak<Turns>>> = Mutex::new(BTreeMap::new());
        let mut by_table = BY_TABLE.lock().unwrap_or_else(PoisonError::into_inner);
        by_table.retain(|_, turns| turns.strong_count() > 0);
        let Options { server, database, table, .. } = options;
        let known = by_table.entry(format!("{}:{} {database:?} {table}", server.host, server.port)).or_default();
        let turns = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&turns);
        turns
    }
}
