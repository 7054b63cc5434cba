//! The protocol's framing. A packet is lent straight from the read buffer.

use std::io;
use std::time::Duration;

use drover_common::Error;
use drover_connector_api::sql::socket::Stream;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{Failure, Refusal, Result};

const HEADER: usize = 4;
/// A packet of this length or more is sent in several frames.
const FULL_FRAME: usize = 0xff_ffff;
/// No server sends or takes more.
pub const LARGEST_PACKET: usize = 1 << 30;
pub const BUFFER: usize = 256 * 1024;

pub struct Packets {
    stream: Box<dyn Stream>,
    /// For errors: `host:port`.
    peer: String,
    /// How long the server may go without sending or taking a byte.
    pub patience: Duration,
    pub is_mariadb: bool,
    pub session_id: u32,
    incoming: Vec<u8>,
    /// Where the unread part of `incoming` starts.
    start: usize,
    outgoing: Vec<u8>,
    sequence: u8,
}

impl Packets {
    pub fn new(stream: Box<dyn Stream>, peer: String, patience: Duration) -> Self {
        let (incoming, outgoing) = (Vec::new(), Vec::new());
        Self { stream, peer, patience, is_mariadb: false, session_id: 0, incoming, start: 0, outgoing, sequence: 0 }
    }

    /// Goes on over another stream made from this one. Bytes that came before it are not believed.
    pub async fn upgrade<F>(self, wrap: impl FnOnce(Box<dyn Stream>) -> F) -> io::Result<Self>
    where
        F: Future<Output = io::Result<Box<dyn Stream>>>,
    {
        Ok(Self { stream: wrap(self.stream).await?, incoming: Vec::new(), start: 0, ..self })
    }

    /// The next packet, unless it is an error.
    #[inline]
    pub async fn read(&mut self) -> Result<&[u8]> {
        let length = match self.frame_length(0) {
            Some(length) if length < FULL_FRAME && self.start + HEADER + length <= self.incoming.len() => length,
            _ => self.receive_packet().await?,
        };
        self.sequence = self.incoming[self.start + 3].wrapping_add(1);
        self.start += HEADER + length;
        match &self.incoming[self.start - length..self.start] {
            error @ [0xff, ..] => Err(Failure::Refused(Refusal::parse(error, self.is_mariadb))),
            packet => Ok(packet),
        }
    }

    #[inline]
    fn frame_length(&self, offset: usize) -> Option<usize> {
        let &[low, middle, high, _] = self.incoming.get(self.start + offset..)?.first_chunk()?;
        Some(u32::from_le_bytes([low, middle, high, 0]) as usize)
    }

    /// Waits for a whole packet, and joins its frames behind the first header.
    async fn receive_packet(&mut self) -> Result<usize> {
        let mut length = 0;
        loop {
            let header = if length == 0 { 0 } else { HEADER + length };
            self.receive(header + HEADER).await?;
            let frame = self.frame_length(header).unwrap_or_default();
            if length > 0 {
                self.incoming[self.start + 3] = self.incoming[self.start + header + 3];
                self.incoming.drain(self.start + header..self.start + header + HEADER);
            }
            length += frame;
            if length > LARGEST_PACKET + FULL_FRAME {
                return Err(Failure::Broken(Error::user("a row is larger than 1 GB, which is the limit")));
            }
            self.receive(HEADER + length).await?;
            if frame < FULL_FRAME {
                return Ok(length);
            }
        }
    }

    /// Waits until `wanted` bytes are unread.
    async fn receive(&mut self, wanted: usize) -> Result<()> {
        while self.incoming.len() - self.start < wanted {
            self.incoming.drain(..self.start);
            self.start = 0;
            self.incoming.reserve(wanted.max(BUFFER) - self.incoming.len());
            let read = tokio::time::timeout(self.patience, self.stream.read_buf(&mut self.incoming)).await;
            self.progress(read.ok())?;
        }
        Ok(())
    }

    /// Whether a byte is unread, or comes within this time.
    pub async fn is_readable_within(&mut self, time: Duration) -> Result<bool> {
        if self.start < self.incoming.len() {
            return Ok(true);
        }
        tokio::time::timeout(time, self.receive(1)).await.map_or(Ok(false), |received| received.map(|()| true))
    }

    /// Starts a new exchange.
    pub async fn command(&mut self, command: u8, argument: &[u8]) -> Result<()> {
        self.sequence = 0;
        self.write(&[&[command], argument].concat()).await
    }

    pub async fn write(&mut self, payload: &[u8]) -> Result<()> {
        let closing = payload.len().is_multiple_of(FULL_FRAME).then_some(&[][..]);
        for frame in payload.chunks(FULL_FRAME).chain(closing) {
            let [low, middle, high, _] = (frame.len() as u32).to_le_bytes();
            self.outgoing.clear();
            self.outgoing.extend_from_slice(&[low, middle, high, self.sequence]);
            self.outgoing.extend_from_slice(frame);
            self.sequence = self.sequence.wrapping_add(1);
            let mut sent = 0;
            while sent < self.outgoing.len() {
                let wrote = tokio::time::timeout(self.patience, self.stream.write(&self.outgoing[sent..])).await;
                sent += self.progress(wrote.ok())?;
            }
        }
        let flushed = tokio::time::timeout(self.patience, self.stream.flush()).await;
        self.progress(flushed.ok().map(|flushed| flushed.map(|()| 1))).map(drop)
    }

    /// Judges a read or write; `None` is one that timed out.
    fn progress(&self, outcome: Option<io::Result<usize>>) -> Result<usize> {
        let why = match outcome {
            Some(Ok(count @ 1..)) => return Ok(count),
            Some(Ok(_)) => "closed the connection".to_owned(),
            Some(Err(error)) => format!("lost the connection: {error}"),
            None => format!("did not answer for {:?}; the URL's socketTimeout sets this limit", self.patience),
        };
        Err(Failure::Broken(Error::transient(format!("the server at {} {why}", self.peer))))
    }

    /// Says goodbye if that takes no waiting. Servers log a session that just vanishes.
    pub fn quit(&mut self) {
        let mut context = std::task::Context::from_waker(std::task::Waker::noop());
        let _ = std::pin::Pin::new(&mut self.stream).poll_write(&mut context, &[1, 0, 0, 0, 1]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair() -> [Packets; 2] {
        let (near, far) = tokio::io::duplex(1 << 20);
        [near, far].map(|stream| Packets::new(Box::new(stream), "peer".into(), Duration::from_secs(600)))
    }

    #[tokio::test]
    async fn packets_around_the_frame_size_arrive_whole() {
        let [mut near, mut far] = pair();
        for length in [0, 5, FULL_FRAME - 1, FULL_FRAME, 2 * FULL_FRAME + 7, 1] {
            let payload = &b"1234567".repeat(length / 7 + 1)[..length];
            let (sent, received) = tokio::join!(near.write(payload), far.read());
            sent.unwrap();
            assert!(received.unwrap() == payload, "{length}");
            assert_eq!(near.sequence, far.sequence);
        }
    }

    #[tokio::test]
    async fn a_silent_or_closed_connection_is_a_passing_fault() {
        let [mut near, far] = pair();
        near.patience = Duration::from_millis(1);
        let error = Error::from(near.read().await.unwrap_err());
        assert!(error.is_retryable() && error.to_string().contains("peer did not answer"), "{error}");
        drop(far);
        assert_eq!(
            Error::from(near.read().await.unwrap_err()),
            Error::transient("the server at peer closed the connection")
        );
    }
}
