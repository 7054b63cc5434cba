//! One labelled load into one table, up to the point at which only its commit is left.
//!
//! Doris takes it as one request with `two_phase_commit`. StarRocks takes it as `begin`, any number of `load`, and `prepare`.

use bytes::Bytes;
use drover_common::{Error, Result};
use reqwest::Method;
use reqwest::header::HeaderMap;
use url::Url;

use super::definition::Definition;
use super::front::{FrontEnd, Reply, headers};
use super::{System, quote};
use crate::http::Upload;

/// The servers' own default of ten minutes is too short for a large split.
const TIMEOUT_SECONDS: &str = "86400";
const DORIS_PIECE: usize = 256 << 10;
/// Each piece is a request, which the back end parses whole.
const STARROCKS_PIECE: usize = 4 << 20;

pub struct Load {
    front: FrontEnd,
    database: String,
    table: String,
    label: String,
    /// All but the label.
    headers: HeaderMap,
    pending: Vec<u8>,
    rows: u64,
    channel: Channel,
}

enum Channel {
    Unopened,
    Request(Upload),
    /// Where `begin` was answered. Only that back end knows the transaction.
    Transaction(Url),
}

impl Load {
    /// Does no I/O. `options` are further headers.
    pub fn new(
        front: &FrontEnd,
        table: &Definition,
        columns: &[String],
        label: String,
        options: &[(String, String)],
    ) -> Result<Self> {
        let columns = columns.iter().map(|name| quote(name)).collect::<Vec<_>>().join(",");
        let mut pairs = vec![
            ("format", "json"),
            ("columns", columns.as_str()),
            ("strict_mode", "true"),
            ("max_filter_ratio", "0"),
            ("timeout", TIMEOUT_SECONDS),
        ];
        match front.system {
            System::Doris => pairs.push(("read_json_by_line", "true")),
            // Its limit on the size of JSON counts all requests of a transaction together.
            System::StarRocks => pairs.extend([
                ("strip_outer_array", "true"),
                ("ignore_json_size", "true"),
                ("db", table.database.as_str()),
                ("table", table.name.as_str()),
            ]),
        }
        pairs.extend(options.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        Ok(Self {
            headers: headers(pairs)?,
            front: front.clone(),
            database: table.database.clone(),
            table: table.name.clone(),
            label,
            pending: Vec::new(),
            rows: 0,
            channel: Channel::Unopened,
        })
    }

    /// Adds a row, whose members are these two lists end to end.
    pub fn push(&mut self, members: &[u8], more: &[u8]) {
        let (before, after): (&[u8], &[u8]) = match self.front.system {
            System::Doris => (b"{", b"}\n"),
            System::StarRocks if self.pending.is_empty() => (b"[{", b"}"),
            System::StarRocks => (b",{", b"}"),
        };
        for part in [before, members, more, after] {
            self.pending.extend_from_slice(part);
        }
        self.rows += 1;
    }

    pub async fn send_if_full(&mut self) -> Result<()> {
        let piece = if self.front.system == System::Doris { DORIS_PIECE } else { STARROCKS_PIECE };
        if self.pending.len() < piece {
            return Ok(());
        }
        self.send().await.map_err(|error| error.context(format!("loading {}", self.table)))
    }

    /// The number of rows, all of which the server now holds hidden. With none, no transaction was begun.
    pub async fn prepare(&mut self) -> Result<u64> {
        if self.rows > 0 {
            self.finish().await.map_err(|error| error.context(format!("loading {}", self.table)))?;
        }
        Ok(self.rows)
    }

    async fn finish(&mut self) -> Result<()> {
        if !self.pending.is_empty() {
            self.send().await?;
        }
        let reply = self.close().await?;
        if self.front.system == System::Doris && reply.body["TwoPhaseCommit"] != "true" {
            return Err(Error::system("the server did not wait for the commit, so the rows may be visible already"));
        }
        match reply.body["NumberLoadedRows"].as_u64().unwrap_or(0) {
            loaded if loaded == self.rows => Ok(()),
            loaded => {
                Err(Error::system(format!("the server took {loaded} of {} rows, so none is committed", self.rows)))
            }
        }
    }

    async fn send(&mut self) -> Result<()> {
        if matches!(self.channel, Channel::Unopened) {
            self.channel = self.open().await?;
        }
        let mut piece = std::mem::take(&mut self.pending);
        match &mut self.channel {
            Channel::Request(upload) => {
                if !upload.send(piece.into()).await? {
                    self.close().await?;
                    return Err(Error::transient("the server ended the load before its last row"));
                }
            }
            Channel::Transaction(begun) => {
                piece.push(b']');
                let url = begun.join("load").map_err(Error::internal)?;
                self.front.call(Method::PUT, url, &self.headers, piece.into()).await?.successful()?;
            }
            Channel::Unopened => return Err(Error::internal("a load is not open")),
        }
        Ok(())
    }

    async fn open(&mut self) -> Result<Channel> {
        let label = headers([("label", self.label.as_str())])?;
        if self.front.system == System::StarRocks {
            self.headers.extend(label);
            let begun = self.front.ask(Method::POST, &["transaction", "begin"], None, &self.headers).await?;
            return Ok(Channel::Transaction(begun.successful()?.url));
        }
        let path = [self.database.as_str(), self.table.as_str(), "_stream_load"];
        let url = self.front.back_end(&path, &self.headers).await?;
        self.headers.extend(label);
        self.headers.extend(headers([("two_phase_commit", "true")])?);
        Ok(Channel::Request(self.front.http.upload(self.front.request(Method::PUT, &url, &self.headers))))
    }

    async fn close(&mut self) -> Result<Reply> {
        let reply = match std::mem::replace(&mut self.channel, Channel::Unopened) {
            Channel::Request(upload) => self.front.read(upload.finish().await?).await?,
            Channel::Transaction(begun) => {
                let url = begun.join("prepare").map_err(Error::internal)?;
                self.front.call(Method::POST, url, &self.headers, Bytes::new()).await?
            }
            Channel::Unopened => return Err(Error::internal("a load is not open")),
        };
        reply.successful()
    }
}
