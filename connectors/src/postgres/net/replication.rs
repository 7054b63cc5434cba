//! A replication connection, over which a server streams its log in a COPY that goes both ways.

use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use drover_common::Error;
use drover_connector_api::BatchLimit;
use tokio::time::timeout;

use super::link::Link;
use super::{Connection, Fault, Rows};
use crate::postgres::codec::Format;

const CHUNK: BatchLimit = BatchLimit { rows: usize::MAX, bytes: 512 * 1024 };
/// How long the first message of a chunk waits for others.
const GATHERING: Duration = Duration::from_millis(20);

impl Connection {
    /// Sends `START_REPLICATION`. Its failure is that of the next call for messages.
    pub fn start_stream(&mut self, command: &str) {
        self.send_copy_out(command, Format::Text);
        self.link.wire.lock().rows.limit = CHUNK;
        self.link.is_streaming = true;
    }

    /// For openGauss: has each notice come in its place among the stream's messages, as `N` and its fields.
    pub fn stream_notices(&mut self) {
        self.link.wire.lock().streams_notices = true;
    }

    /// Whole messages, or `None` if none comes for so long.
    pub async fn stream_messages(&mut self, patience: Duration) -> Result<Option<Rows>, Fault> {
        let until = |is_enough: fn(&Link) -> bool| {
            move |link: &mut Link, _: &mut Context<'_>| match is_enough(link) || link.awaited.is_empty() {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        };
        let Ok(mut moved) = timeout(patience, self.link.drive(until(|link| !link.wire.lock().rows.is_empty()))).await
        else {
            return Ok(None);
        };
        if moved.is_ok() {
            let is_full = until(|link| link.wire.lock().rows.is_full());
            moved = timeout(GATHERING, self.link.drive(is_full)).await.unwrap_or(Ok(()));
        }
        if let Some(messages) = self.link.wire.lock().rows.take() {
            return Ok(Some(messages));
        }
        self.ready_answer().transpose()?;
        moved?;
        Err(Error::transient(format!("{} has ended the stream of its log", self.endpoint())).into())
    }

    pub async fn send_to_stream(&mut self, message: Bytes) -> Result<(), Fault> {
        self.send_rows(message);
        self.flush().await
    }
}
