//! Commits prepared loads, and finds out by their labels what became of them.

use std::time::Duration;

use drover_common::retry::{self, Pauses};
use drover_common::work::{Attempt, Outcome, Receipt};
use drover_common::{Error, Result};
use reqwest::Method;
use serde::{Deserialize, Serialize};

use super::System;
use super::front::{FrontEnd, Reply, headers};

/// How long a committed load may take to become visible, before the wait counts as a retryable fault.
const PUBLISH_TIME: Duration = Duration::from_secs(600);

/// What a receipt holds. Each name carries the version of its form.
#[derive(Serialize, Deserialize)]
pub enum Commit {
    #[serde(rename = "loads/1")]
    Loads(Loads),
    /// Statements that do no harm if they run again, or late.
    #[serde(rename = "repeatable/1")]
    Repeatable,
    /// Statements of which the server keeps no record.
    #[serde(rename = "statements/1")]
    Statements,
}

impl Commit {
    pub fn receipt(&self) -> Result<Receipt> {
        Receipt::new(self)
    }

    pub fn of(receipt: &Receipt) -> Result<Self> {
        receipt.decode()
    }
}

/// The loads of a split, or of one batch of a follower. Those of a batch are numbered from 0 as they begin.
#[derive(Clone, Serialize, Deserialize)]
pub struct Loads {
    pub database: String,
    stem: String,
    pub batch: u64,
    /// The numbers of those to commit, in order.
    pub prepared: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// The label was never used, or has expired.
    Unknown,
    Open,
    Prepared,
    /// Durable, but not yet visible. A plain Stream Load calls this "Publish Timeout".
    Committed,
    Visible,
    Aborted,
}

impl Loads {
    pub fn new(database: &str, label_prefix: &str, attempt: &Attempt, batch: u64) -> Self {
        Self { database: database.to_owned(), stem: format!("{label_prefix}{attempt}"), batch, prepared: Vec::new() }
    }

    pub fn label(&self, number: u32) -> String {
        format!("{}-{}-{number}", self.stem, self.batch)
    }

    pub async fn commit(&self, front: &FrontEnd) -> Result<()> {
        for label in self.prepared.iter().map(|number| self.label(*number)) {
            let answer = front.decide(&self.database, &label, true).await;
            if front.settle(&self.database, &label).await? != Outcome::Committed {
                answer?.successful().map_err(Error::transient)?;
                return Err(Error::transient(format!("the load {label} did not become visible")));
            }
        }
        Ok(())
    }

    /// Commits those that are left, since the attempt had permission to.
    pub async fn settle(&self, front: &FrontEnd) -> Result<Outcome> {
        for (place, number) in self.prepared.iter().enumerate() {
            match front.settle(&self.database, &self.label(*number)).await? {
                Outcome::Committed => {}
                Outcome::Aborted if place == 0 => return self.abort_all(front).await.map(|()| Outcome::Aborted),
                _ => return Ok(Outcome::Unknown),
            }
        }
        Ok(Outcome::Committed)
    }

    /// Frees what the batch holds. One that the server will not abort stays hidden until it times out.
    pub async fn abort_all(&self, front: &FrontEnd) -> Result<()> {
        for number in 0.. {
            match front.state(&self.database, &self.label(number)).await? {
                State::Unknown => break,
                State::Open | State::Prepared => self.abort(front, number).await?,
                State::Committed | State::Visible | State::Aborted => {}
            }
        }
        Ok(())
    }

    pub async fn abort(&self, front: &FrontEnd, number: u32) -> Result<()> {
        front.decide(&self.database, &self.label(number), false).await.map(drop)
    }
}

impl FrontEnd {
    /// Proves the address, the login and the system. StarRocks would commit at once what is meant for Doris.
    pub async fn check(&self, database: &str) -> Result<()> {
        self.state(database, "drover-check").await.map(drop)
    }

    async fn state(&self, database: &str, label: &str) -> Result<State> {
        let reply = self.ask(Method::GET, &[database, "get_load_state"], Some(label), &headers([])?).await?;
        let (own, other, other_system) = match self.system {
            System::Doris => ("data", "state", System::StarRocks),
            System::StarRocks => ("state", "data", System::Doris),
        };
        Ok(match reply.body[own].as_str() {
            Some("UNKNOWN") => State::Unknown,
            Some("PREPARE") => State::Open,
            Some("PRECOMMITTED" | "PREPARED") => State::Prepared,
            Some("COMMITTED") => State::Committed,
            Some("VISIBLE") => State::Visible,
            Some("ABORTED") => State::Aborted,
            _ if reply.body[other] == "UNKNOWN" => {
                let (title, name) = (other_system.title(), other_system.name());
                return Err(Error::user(format!(
                    "the server at loadUrl is {title}; use {name}writer, or a {name}:// URL"
                )));
            }
            _ => return Err(reply.refusal().context("loadUrl")),
        })
    }

    async fn decide(&self, database: &str, label: &str, commits: bool) -> Result<Reply> {
        match self.system {
            System::Doris => {
                let headers = headers([("label", label), ("txn_operation", if commits { "commit" } else { "abort" })])?;
                self.ask(Method::PUT, &[database, "_stream_load_2pc"], None, &headers).await
            }
            System::StarRocks => {
                let path = ["transaction", if commits { "commit" } else { "rollback" }];
                self.ask(Method::POST, &path, None, &headers([("label", label), ("db", database)])?).await
            }
        }
    }

    /// Takes a prepared load to its end. Only the label's state is believed, and not the answer to a commit.
    async fn settle(&self, database: &str, label: &str) -> Result<Outcome> {
        let mut pauses = Pauses::within(retry::FAST, PUBLISH_TIME);
        loop {
            let state = self.state(database, label).await?;
            match state {
                State::Visible => return Ok(Outcome::Committed),
                State::Aborted => return Ok(Outcome::Aborted),
                State::Unknown => return Ok(Outcome::Unknown),
                State::Committed => {}
                State::Prepared | State::Open => {
                    let refusal = self.decide(database, label, true).await?.successful().err();
                    if let Some(refusal) = refusal
                        && self.state(database, label).await? == state
                    {
                        return Err(Error::transient(refusal).context(format!("committing {label}")));
                    }
                }
            }
            if !pauses.wait().await {
                return Err(Error::transient(format!("the load {label} is committed, but is not yet visible")));
            }
        }
    }
}
