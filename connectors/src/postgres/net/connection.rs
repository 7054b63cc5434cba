//! One session with a server. It has no task of its own: it moves only while its owner waits on it.
//!
//! Statements are pipelined: [`Connection::send`] queues one, and answers come back in the same order.

use std::collections::HashMap;
use std::future::poll_fn;
use std::str::FromStr;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use drover_common::{Error, Result};
use drover_connector_api::BatchLimit;
use futures::FutureExt;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, SimpleQueryRow};

use super::link::{Link, Purpose};
use super::session::Session;
use super::{Endpoint, Fault, Rows};
use crate::postgres::Dialect;
use crate::postgres::codec::{BINARY_HEADER, BINARY_TRAILER, Format};

/// The rows of a slow query are passed on after this long, though their batch is not full.
const BATCH_PATIENCE: Duration = Duration::from_millis(200);

/// What the statements of one query returned.
#[derive(Debug, Default)]
pub struct Answer {
    pub rows: Vec<Record>,
    /// Each statement's row count.
    pub counts: Vec<u64>,
    /// The names in the last result set, if there was one.
    pub columns: Option<Vec<String>>,
}

impl Answer {
    pub fn last(&self) -> Result<&Record> {
        self.rows.last().ok_or_else(|| Error::system("the server answered with no row"))
    }
}

/// A row of text.
#[derive(Debug)]
pub struct Record(pub(super) SimpleQueryRow);

impl Record {
    /// `None` is NULL, or bytes that are not UTF-8.
    pub fn get(&self, column: usize) -> Option<&str> {
        self.0.try_get(column).ok().flatten()
    }

    pub fn texts(&self) -> Vec<Option<String>> {
        (0..self.0.len()).map(|column| self.get(column).map(str::to_owned)).collect()
    }

    /// NULL is empty.
    pub fn text(&self, column: usize) -> &str {
        self.get(column).unwrap_or_default()
    }

    pub fn flag(&self, column: usize) -> bool {
        self.text(column) == "t"
    }

    /// NULL is zero.
    pub fn number<T: FromStr + Default>(&self, column: usize) -> T {
        self.text(column).parse().unwrap_or_default()
    }
}

/// Dropping it closes the socket, and stops whatever the server is still doing for it.
pub struct Connection {
    client: Client,
    pub(super) link: Link,
    pub(super) session: Session,
    /// A transaction that [`Self::begin`] started is open.
    pub(super) has_begun: bool,
    /// Those that are not built in, by their oid.
    pub(super) types: HashMap<u32, Type>,
    version: u32,
}

impl Connection {
    pub(super) fn new(client: Client, link: Link) -> Self {
        let major =
            link.driver.parameter("server_version").and_then(|text| text.split(|c: char| !c.is_ascii_digit()).next());
        let version = major.and_then(|major| major.parse().ok()).unwrap_or_default();
        // GaussDB's sessions go by other ids than the login gives.
        if link.endpoint.is_pooled.get() == Some(&false) && link.endpoint.dialect() == Dialect::Postgres {
            let mut wire = link.wire.lock();
            wire.backend_id = Some(wire.process_id());
        }
        Self { client, link, session: Session::Usual(Vec::new()), has_begun: false, types: HashMap::new(), version }
    }

    pub(super) fn unwatched(mut self) -> Self {
        self.link.is_watched = false;
        self
    }

    /// As if it had just been opened to `endpoint`, which has the same login.
    pub(super) fn adopted_by(mut self, endpoint: Arc<Endpoint>) -> Self {
        if let Some(is_pooled) = self.endpoint().is_pooled.get() {
            endpoint.is_pooled.get_or_init(|| *is_pooled);
        }
        self.link.endpoint = endpoint;
        self.link.wire.lock().carries_copy = false;
        self
    }

    pub fn endpoint(&self) -> &Arc<Endpoint> {
        &self.link.endpoint
    }

    /// Whether this is PostgreSQL of at least that major version.
    pub fn is_at_least(&self, version: u32) -> bool {
        self.endpoint().dialect() == Dialect::Postgres && self.version >= version
    }

    /// Whether the database is in SQL_ASCII, whose text is any bytes.
    pub fn has_raw_text(&self) -> bool {
        self.link.driver.parameter("server_encoding") == Some("SQL_ASCII")
    }

    /// Queues statements. They leave when the connection is next waited on.
    pub fn send(&mut self, sql: &str) {
        self.send_for(Purpose::Answer, sql);
    }

    pub(super) fn send_for(&mut self, purpose: Purpose, sql: &str) {
        match self.client.simple_query_raw(sql).now_or_never() {
            Some(Ok(reply)) => self.link.awaited.push_back((Box::pin(reply), Answer::default(), purpose)),
            Some(Err(error)) => self.link.fail(Fault::of_driver(&error)),
            None => self.link.fail(Error::internal("the driver did not take a statement").into()),
        }
        self.link.run_driver(&mut Context::from_waker(Waker::noop()));
    }

    /// The oldest answer that has not been taken.
    pub async fn answer(&mut self) -> Result<Answer, Fault> {
        self.link.drive(|link, _| link.answers.pop_front().map_or(Poll::Pending, Poll::Ready)).await?
    }

    /// The same, if it has come.
    pub fn ready_answer(&mut self) -> Option<Result<Answer, Fault>> {
        self.link.answers.pop_front()
    }

    /// Runs statements, after any that were sent before. Fails with the first error of them all.
    pub async fn query(&mut self, sql: &str) -> Result<Answer, Fault> {
        self.send(sql);
        let mut answers = self.answers().await?.into_iter();
        answers.try_fold(Answer::default(), |_, answer| answer)
    }

    /// Every answer that is still owed.
    pub async fn answers(&mut self) -> Result<Vec<Result<Answer, Fault>>, Fault> {
        let caught_up = self.link.catch_up().await;
        let answers: Vec<_> = self.link.answers.drain(..).collect();
        caught_up?;
        self.link.broken.clone().filter(|_| answers.is_empty()).map_or(Ok(answers), Err)
    }

    /// The answers to the last `count` queries. Earlier ones are left to be taken.
    pub(super) async fn last_answers(&mut self, count: usize) -> Result<Vec<Result<Answer, Fault>>, Fault> {
        self.link.catch_up().await?;
        // A broken connection takes no queries, so the last answers would be others'.
        self.link.broken.clone().map_or(Ok(()), Err)?;
        Ok(self.link.answers.split_off(self.link.answers.len().saturating_sub(count)).into())
    }

    /// The server's text for a value in its binary format.
    pub async fn text_of(&mut self, value: &[u8], type_: &Type) -> Result<String, Fault> {
        let parameters: [(&(dyn ToSql + Sync), Type); 1] = [(&Binary(value), type_.clone())];
        let row = self.link.request(self.client.query_typed_one("SELECT concat($1)", &parameters)).await?;
        row.and_then(|row| row.try_get(0)).map_err(|error| self.link.fault(&error))
    }

    /// Queues a `COPY … TO STDOUT`. Take its rows, and then its answer.
    pub fn send_copy_out(&mut self, sql: &str, format: Format) {
        let mut wire = self.link.wire.lock();
        wire.carries_copy = true;
        wire.rows.start(format);
        drop(wire);
        self.send(sql);
    }

    /// `None` once the COPY has ended, well or not.
    pub async fn rows(&mut self, limit: BatchLimit) -> Result<Option<Rows>, Fault> {
        self.link.wire.lock().rows.limit = limit;
        let started = Instant::now();
        let step = |link: &mut Link, _: &mut Context<'_>| {
            let rows = &mut link.wire.lock().rows;
            let is_due = rows.is_full() || !rows.is_empty() && started.elapsed() > BATCH_PATIENCE;
            if is_due || link.awaited.is_empty() { Poll::Ready(rows.take()) } else { Poll::Pending }
        };
        self.link.drive(step).await
    }

    /// Queues statements of which one is a `COPY … FROM STDIN`. A server that fails them skips their rows.
    pub fn send_copy_in(&mut self, sql: &str, format: Format) {
        self.link.wire.lock().carries_copy = true;
        self.send(sql);
        if format == Format::Binary {
            self.send_rows(Bytes::from_static(BINARY_HEADER));
        }
    }

    pub fn send_rows(&mut self, rows: Bytes) {
        self.link.wire.lock().queue(b'd', rows);
    }

    pub fn send_copy_end(&mut self, format: Format) {
        if format == Format::Binary {
            self.send_rows(Bytes::from_static(BINARY_TRAILER));
        }
        self.link.wire.lock().queue(b'c', Bytes::new());
    }

    /// Waits until the socket has taken all that is queued.
    pub async fn flush(&mut self) -> Result<(), Fault> {
        self.link.all_sent = false;
        self.link.drive(|link, _| if link.all_sent { Poll::Ready(()) } else { Poll::Pending }).await
    }

    /// Sends and receives what it can without waiting.
    pub fn nudge(&mut self) {
        self.link.pump(&mut Context::from_waker(Waker::noop()));
    }

    /// Returns when an idle connection breaks.
    pub async fn closed(&mut self) {
        poll_fn(|cx| {
            self.link.pump(cx);
            if self.link.broken.is_some() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

/// A parameter that is in the server's binary format already.
#[derive(Debug)]
struct Binary<'a>(&'a [u8]);

impl ToSql for Binary<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        out.extend_from_slice(self.0);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}
