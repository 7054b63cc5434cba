//! The bytes of a result, as they come.
//!
//! A server that fails after it has sent the status 200 writes its exception into the result, wherever that then
//! stands. So the last bytes are kept, and searched when the result breaks off or stops making sense.

use std::collections::VecDeque;

use arrow::buffer::{Buffer, MutableBuffer};
use bytes::{Buf, Bytes};
use drover_common::{Error, Result};
use reqwest::Response;

use crate::clickhouse::failure::Exception;
use crate::http::Client;

/// More than the longest exception that a server sends.
const KEPT_BYTES: usize = 32 << 10;
/// A length may be the text of an exception, so memory is taken only as bytes come.
const MOST_RESERVED: usize = 16 << 20;

pub struct Input {
    client: Client,
    response: Response,
    piece: Bytes,
    recent: VecDeque<Bytes>,
    recent_bytes: usize,
}

impl Input {
    pub fn new(client: Client, response: Response) -> Self {
        Self { client, response, piece: Bytes::new(), recent: VecDeque::new(), recent_bytes: 0 }
    }

    /// False at the end of the reply.
    pub async fn has_more(&mut self) -> Result<bool> {
        while self.piece.is_empty() {
            let Some(piece) = self.client.piece(&mut self.response).await? else { return Ok(false) };
            while self.recent.front().is_some_and(|oldest| self.recent_bytes - oldest.len() >= KEPT_BYTES) {
                self.recent_bytes -= self.recent.pop_front().map_or(0, |oldest| oldest.len());
            }
            self.recent_bytes += piece.len();
            self.recent.push_back(piece.clone());
            self.piece = piece;
        }
        Ok(true)
    }

    async fn need_more(&mut self) -> Result<()> {
        if self.has_more().await? { Ok(()) } else { Err(Error::transient("the result ends in the middle of a block")) }
    }

    async fn copy(&mut self, mut length: usize, mut take: impl FnMut(&[u8])) -> Result<()> {
        while length > 0 {
            self.need_more().await?;
            let part = length.min(self.piece.len());
            take(&self.piece[..part]);
            self.piece.advance(part);
            length -= part;
        }
        Ok(())
    }

    /// So many values of one width, aligned for any type.
    pub async fn values(&mut self, count: usize, width: usize) -> Result<Buffer> {
        let length = count.checked_mul(width).ok_or_else(garbled)?;
        let mut buffer = MutableBuffer::new(length.min(MOST_RESERVED));
        self.copy(length, |part| buffer.extend_from_slice(part)).await?;
        Ok(buffer.into())
    }

    pub async fn word(&mut self) -> Result<u64> {
        Ok(self.values(1, 8).await?.typed_data::<u64>()[0])
    }

    /// Seven bits in each byte, the lowest first.
    pub async fn length(&mut self) -> Result<usize> {
        let mut length = 0;
        for shift in (0..35).step_by(7) {
            self.need_more().await?;
            let byte = self.piece.get_u8();
            length |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(length);
            }
        }
        Err(garbled())
    }

    /// The bytes of so many strings, and where each starts and the last ends.
    pub async fn strings(&mut self, count: usize) -> Result<(Vec<u8>, Vec<i32>)> {
        let (mut bytes, mut offsets) = (Vec::new(), Vec::with_capacity(count.min(MOST_RESERVED / 4) + 1));
        offsets.push(0);
        while offsets.len() <= count {
            // Nearly all strings are short, and lie within the piece at hand.
            let mut rest = &self.piece[..];
            while offsets.len() <= count
                && let Some((&length @ ..0x80, after)) = rest.split_first()
                && let Some((string, after)) = after.split_at_checked(length.into())
            {
                bytes.extend_from_slice(string);
                offsets.push(bytes.len() as i32);
                rest = after;
            }
            let taken = self.piece.len() - rest.len();
            self.piece.advance(taken);
            if offsets.len() <= count {
                let length = self.length().await?;
                self.copy(length, |part| bytes.extend_from_slice(part)).await?;
                offsets.push(bytes.len() as i32);
            }
            i32::try_from(bytes.len()).map_err(|_| too_large())?;
        }
        Ok((bytes, offsets))
    }

    fn last_text(&self) -> String {
        let recent: Vec<u8> = self.recent.iter().flatten().copied().collect();
        String::from_utf8_lossy(&recent[recent.len().saturating_sub(KEPT_BYTES)..]).into_owned()
    }

    /// The server's exception, if one is the cause of `error`.
    pub async fn explain(&mut self, error: Error) -> Error {
        let mut skipped = 0;
        while skipped < KEPT_BYTES && error == garbled() && self.has_more().await == Ok(true) {
            skipped += std::mem::take(&mut self.piece).len();
        }
        Exception::find(&self.last_text()).map_or(error, Error::from)
    }

    /// An older server ends a failed result as it does a whole one, and its exception may happen to fill the last block.
    pub fn check_end(&self) -> Result<()> {
        let is_suspect = self.recent.back().is_some_and(|last| last.ends_with(b"\n"));
        if !is_suspect || self.response.headers().contains_key("x-clickhouse-exception-tag") {
            return Ok(());
        }
        let text = self.last_text();
        let is_exception = text.ends_with(")\n") && text.lines().last().is_some_and(|line| line.contains("(version "));
        Exception::find(&text).filter(|_| is_exception).map_or(Ok(()), |exception| Err(exception.into()))
    }
}

pub fn garbled() -> Error {
    Error::transient("the result is not what the server had described; a table may have been altered")
}

pub fn too_large() -> Error {
    Error::user("a column has over 2 GB in one block; add \"SET max_block_size = 1000\" to the reader's session")
}
