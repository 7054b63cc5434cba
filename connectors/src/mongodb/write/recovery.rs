//! What is done about an attempt that was cut off.
//!
//! A transaction may last only a minute, and needs a replica set, so documents show as they are written. An attempt is
//! made safe to repeat instead:
//!
//! - Upserts, and inserts of documents that bring their `_id`, change nothing the second time.
//! - Other documents get ids that tell their attempt, and are deleted by them. That, and running `preSql` again, is
//!   safe only once the attempt can send no more: the same server still runs, and has no connection of its client.

use std::time::{Duration, Instant};

use drover_common::work::{Outcome, Receipt};
use drover_common::{Error, Result};
use mongodb::bson::oid::ObjectId;
use mongodb::bson::{Document, doc};
use serde::{Deserialize, Serialize};

use super::steps::delete;
use crate::mongodb::ID;
use crate::mongodb::connection::Connection;

/// For the connections of a client that has ended to close.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(100);
/// An id's counter has three bytes, and carries into its time. This many seconds are enough for any split.
const SECONDS_OF_IDS: u64 = 1024;

/// This is stored as a receipt.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Recovery {
    version: u32,
    /// The name of the client that must be gone.
    client: Option<String>,
    /// The server's. `None` for a router, which cannot tell of the clients of the others.
    process: Option<String>,
    ids: Option<Ids>,
}

/// The ObjectIds of one attempt: a time, five random bytes, and a counter.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Ids {
    seconds: u32,
    tag: [u8; 5],
}

impl Ids {
    pub fn starting_now() -> Self {
        Self { seconds: jiff::Timestamp::now().as_second() as u32, tag: rand::random() }
    }

    pub fn nth(&self, number: u64) -> [u8; 12] {
        let [.., high, middle, low] = number.to_be_bytes();
        ObjectId::from_parts(self.seconds.wrapping_add((number >> 24) as u32), self.tag, [high, middle, low]).bytes()
    }

    fn filters(&self) -> Vec<Document> {
        let id = |number| ObjectId::from_bytes(self.nth(number));
        (0..SECONDS_OF_IDS)
            .map(|second| doc! {ID: {"$gte": id(second << 24), "$lte": id((second << 24) + 0xff_ffff)}})
            .collect()
    }
}

impl Recovery {
    pub fn repeat() -> Self {
        Self { version: 1, ..Self::default() }
    }

    /// For work that is repeated once `connection` is gone, and the documents with `ids` are deleted.
    pub async fn after_end_of(connection: &Connection, ids: Option<Ids>) -> Result<Self> {
        let greeting = connection.greeting().await?;
        let process = greeting.process.filter(|_| !greeting.is_router);
        Ok(Self { client: Some(connection.name.clone()), process, ids, ..Self::repeat() })
    }

    pub fn receipt(&self) -> Result<Receipt> {
        Receipt::new(self)
    }

    pub fn of(receipt: &Receipt) -> Result<Self> {
        receipt.decode()
    }

    pub async fn carry_out(&self, connection: &Connection, collection: &str) -> Result<Outcome> {
        let Some(client) = &self.client else { return Ok(Outcome::Aborted) };
        let undo = async {
            let is_same_server = self.process.is_some() && connection.greeting().await?.process == self.process;
            if !is_same_server || !has_ended(connection, client).await? {
                return Ok(Outcome::Unknown);
            }
            if let Some(ids) = self.ids {
                delete(connection, collection, ids.filters()).await?;
            }
            Ok::<_, Error>(Outcome::Aborted)
        };
        match undo.await {
            Err(error) if !error.is_retryable() => {
                tracing::warn!(%error, "cannot undo the work of a lost attempt");
                Ok(Outcome::Unknown)
            }
            outcome => outcome,
        }
    }
}

/// An account sees its own connections without any right.
async fn has_ended(connection: &Connection, client: &str) -> Result<bool> {
    let stages = [
        doc! {"$currentOp": {"allUsers": false, "idleConnections": true}},
        doc! {"$match": {"appName": client}},
        doc! {"$project": {"active": 1}},
    ];
    let (admin, start) = (connection.admin(), Instant::now());
    loop {
        let open = admin.list(doc! {"aggregate": 1, "pipeline": &stages[..], "cursor": {}}).await?;
        let is_writing = open.iter().any(|one| one.get_bool("active").unwrap_or_default());
        match (open.is_empty(), start.elapsed() > PATIENCE) {
            (true, _) => return Ok(true),
            (false, true) if is_writing => {
                return Err(Error::transient("the lost attempt's last write is still running"));
            }
            (false, true) => return Ok(false),
            (false, false) => tokio::time::sleep(PAUSE).await,
        }
    }
}
