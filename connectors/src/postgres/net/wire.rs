//! The stream under tokio-postgres. It carries the rows of a COPY itself, and leaves all else to the driver.
//!
//! The server sends a message for each row. They are joined into batches here, and the driver sees a COPY as a
//! statement like any other, with a row count or an error. So a COPY needs no round trip to start, and its error is
//! heard while rows are still being sent.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use drover_connector_api::BatchLimit;
use drover_connector_api::sql::socket::Stream;
use postgres_protocol::message::backend::{
    AUTHENTICATION_TAG, BACKEND_KEY_DATA_TAG, COPY_DATA_TAG, COPY_DONE_TAG, COPY_IN_RESPONSE_TAG,
    COPY_OUT_RESPONSE_TAG, NO_DATA_TAG, NOTICE_RESPONSE_TAG, PARAMETER_DESCRIPTION_TAG, PARSE_COMPLETE_TAG,
    READY_FOR_QUERY_TAG, ROW_DESCRIPTION_TAG,
};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::postgres::codec::{BINARY_HEADER, BINARY_TRAILER, Buffers, Format};

pub const READ_SIZE: usize = 256 * 1024;
/// A message's tag and length.
const HEAD: usize = 5;
const COPY_BOTH_RESPONSE_TAG: u8 = b'W';

/// Whole rows of a COPY, without the header and trailer of the binary format.
#[derive(Debug)]
pub struct Rows {
    pub bytes: Bytes,
    /// Where each row ends.
    pub ends: Vec<usize>,
}

#[derive(Clone, Copy)]
enum Route {
    Driver,
    Rows,
    Nowhere,
    /// To the driver, and into the wire's own field of that name.
    CancelKey,
    LoginRequest,
    Statuses,
    /// Not to the driver.
    Description,
}

pub struct Wire {
    stream: Box<dyn Stream>,
    inbox: Box<[u8]>,
    unsorted: std::ops::Range<usize>,
    /// Where the rest of the current message goes, and how much of it is still to come.
    message: Option<(Route, usize)>,
    for_driver: BytesMut,
    /// The driver has just had all there was for it.
    is_served: bool,
    outbox: VecDeque<Bytes>,
    /// Is sent in place of the driver's next request: nothing, for the startup packet of a login that is done.
    pub substitute: Option<Bytes>,
    /// While statements are being described: the message with the columns of each.
    pub descriptions: Option<Vec<BytesMut>>,
    /// The last message was a statement's parameters, so the next is its columns.
    expects_description: bool,
    /// The body of the server's first one.
    pub login_request: Vec<u8>,
    /// The transaction's status after each of the last two requests.
    statuses: [u8; 2],
    /// What finds the session in `pg_stat_activity`, once it is known.
    pub backend_id: Option<i64>,
    /// Set once a COPY is ours. One in a user's SQL reaches the driver, which refuses it.
    pub carries_copy: bool,
    /// Notices go among the rows.
    pub streams_notices: bool,
    /// The last message was such a notice. openGauss follows it with a "ready", though the stream goes on.
    expects_false_ready: bool,
    pub rows: Gatherer,
    /// The session's process id and secret, as a cancel request quotes them.
    pub cancel_key: Vec<u8>,
    /// Grows whenever bytes move.
    pub traffic: u64,
}

impl Wire {
    /// `login` is the server's last message, if the login has been started on the stream already.
    pub fn new(stream: Box<dyn Stream>, login: Option<BytesMut>) -> Self {
        Self {
            stream,
            inbox: vec![0; READ_SIZE].into(),
            unsorted: 0..0,
            message: None,
            substitute: login.is_some().then(Bytes::new),
            descriptions: None,
            expects_description: false,
            login_request: Vec::new(),
            statuses: [0; 2],
            backend_id: None,
            for_driver: login.unwrap_or_default(),
            is_served: false,
            outbox: VecDeque::new(),
            carries_copy: false,
            streams_notices: false,
            expects_false_ready: false,
            rows: Gatherer::default(),
            cancel_key: Vec::new(),
            traffic: 0,
        }
    }

    /// As the login gave it.
    pub fn process_id(&self) -> i64 {
        self.cancel_key.first_chunk().map_or(0, |id| i32::from_be_bytes(*id).into())
    }

    pub fn was_idle_before_last_answer(&self) -> bool {
        self.statuses[0] == b'I'
    }

    pub fn queue(&mut self, tag: u8, body: Bytes) {
        let length = (body.len() as u32 + 4).to_be_bytes();
        self.outbox.push_back([&[tag][..], &length].concat().into());
        self.outbox.extend((!body.is_empty()).then_some(body));
    }

    /// Sends what is queued.
    pub fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.outbox.is_empty() {
            let parts: Vec<IoSlice> = self.outbox.iter().take(64).map(|part| IoSlice::new(part)).collect();
            let mut written = ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, &parts))?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.traffic += 1;
            while let Some(part) = self.outbox.pop_front_if(|part| part.len() <= written) {
                written -= part.len();
            }
            if let Some(part) = self.outbox.front_mut() {
                part.advance(written);
            }
        }
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    /// Stays pending, with no wake-up, while a full batch waits to be taken.
    fn poll_receive(&mut self, cx: &mut Context<'_>, driver: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        loop {
            self.sort()?;
            if !self.for_driver.is_empty() {
                let length = self.for_driver.len().min(driver.remaining());
                driver.put_slice(&self.for_driver[..length]);
                self.for_driver.advance(length);
                self.is_served = self.for_driver.is_empty();
                return Poll::Ready(Ok(()));
            }
            if self.rows.is_full() {
                return Poll::Pending;
            }
            // An answer is passed on before the socket gets to wait for more.
            if mem::take(&mut self.is_served) {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            self.inbox.copy_within(self.unsorted.clone(), 0);
            self.unsorted = 0..self.unsorted.len();
            let mut free = ReadBuf::new(&mut self.inbox[self.unsorted.end..]);
            ready!(Pin::new(&mut self.stream).poll_read(cx, &mut free))?;
            if free.filled().is_empty() {
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the other end closed it")));
            }
            self.unsorted.end += free.filled().len();
            self.traffic += 1;
        }
    }

    /// Hands out the inbox, until it is empty or a batch is full.
    fn sort(&mut self) -> io::Result<()> {
        let mut input = &self.inbox[self.unsorted.clone()];
        loop {
            let (route, length) = match self.message.take() {
                Some(begun) => begun,
                None if self.rows.is_full() => break,
                None => {
                    let Some((head @ &[tag, a, b, c, d], rest)) = input.split_first_chunk::<HEAD>() else { break };
                    let length = u32::from_be_bytes([a, b, c, d]).checked_sub(4).filter(|length| *length <= 1 << 30);
                    let length = length.ok_or_else(|| io::Error::other("the reply is not in PostgreSQL's protocol"))?;
                    let is_after_notice = mem::take(&mut self.expects_false_ready);
                    let route = match tag {
                        COPY_DATA_TAG if self.carries_copy => Route::Rows,
                        NOTICE_RESPONSE_TAG if self.streams_notices => {
                            self.rows.push(&[tag], length as usize);
                            self.expects_false_ready = true;
                            Route::Rows
                        }
                        READY_FOR_QUERY_TAG if is_after_notice => Route::Nowhere,
                        COPY_IN_RESPONSE_TAG | COPY_OUT_RESPONSE_TAG | COPY_BOTH_RESPONSE_TAG | COPY_DONE_TAG
                            if self.carries_copy =>
                        {
                            Route::Nowhere
                        }
                        PARSE_COMPLETE_TAG | PARAMETER_DESCRIPTION_TAG if self.descriptions.is_some() => {
                            self.expects_description = tag == PARAMETER_DESCRIPTION_TAG;
                            Route::Nowhere
                        }
                        ROW_DESCRIPTION_TAG | NO_DATA_TAG if mem::take(&mut self.expects_description) => {
                            self.descriptions.get_or_insert_default().push(head[..].into());
                            Route::Description
                        }
                        _ => {
                            self.for_driver.extend_from_slice(head);
                            match tag {
                                BACKEND_KEY_DATA_TAG => Route::CancelKey,
                                AUTHENTICATION_TAG if self.login_request.is_empty() => Route::LoginRequest,
                                READY_FOR_QUERY_TAG => Route::Statuses,
                                _ => Route::Driver,
                            }
                        }
                    };
                    input = rest;
                    (route, length as usize)
                }
            };
            let (piece, rest) = input.split_at(length.min(input.len()));
            input = rest;
            match route {
                Route::Rows => self.rows.push(piece, length - piece.len()),
                Route::CancelKey => self.cancel_key.extend_from_slice(piece),
                Route::LoginRequest => self.login_request.extend_from_slice(piece),
                Route::Statuses => piece.iter().for_each(|status| self.statuses = [self.statuses[1], *status]),
                Route::Description => {
                    self.descriptions.iter_mut().flat_map(|all| all.last_mut()).for_each(|last| last.extend(piece));
                }
                Route::Driver | Route::Nowhere => {}
            }
            if matches!(route, Route::Driver | Route::CancelKey | Route::LoginRequest | Route::Statuses) {
                self.for_driver.extend_from_slice(piece);
            }
            if piece.len() < length {
                self.message = Some((route, length - piece.len()));
                break;
            }
        }
        self.unsorted.start = self.unsorted.end - input.len();
        Ok(())
    }
}

/// Joins the messages of a COPY. The protocol has one for each row; the reader checks that by the server's count.
#[derive(Default)]
pub struct Gatherer {
    pub limit: BatchLimit,
    bytes: Vec<u8>,
    ends: Vec<usize>,
    is_binary: bool,
    /// PostgreSQL sends the header with the first row, and GaussDB by itself.
    header_left: usize,
    buffers: Buffers,
}

impl Gatherer {
    pub fn start(&mut self, format: Format) {
        self.is_binary = format == Format::Binary;
        self.header_left = if self.is_binary { BINARY_HEADER.len() } else { 0 };
    }

    #[inline]
    fn push(&mut self, piece: &[u8], still_to_come: usize) {
        let header = self.header_left.min(piece.len());
        self.header_left -= header;
        self.bytes.reserve(piece.len() + still_to_come);
        self.bytes.extend_from_slice(&piece[header..]);
        if still_to_come == 0 {
            let start = self.whole_bytes();
            match &self.bytes[start..] {
                [] => {}
                BINARY_TRAILER if self.is_binary => self.bytes.truncate(start),
                _ => self.ends.push(self.bytes.len()),
            }
        }
    }

    fn whole_bytes(&self) -> usize {
        self.ends.last().copied().unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.ends.last().is_some_and(|end| *end >= self.limit.bytes || self.ends.len() >= self.limit.rows)
    }

    pub fn take(&mut self) -> Option<Rows> {
        let whole = *self.ends.last()?;
        let mut bytes = mem::replace(&mut self.bytes, self.buffers.take());
        self.bytes.extend(bytes.drain(whole..));
        let ends = Vec::with_capacity(self.ends.len());
        Some(Rows { bytes: self.buffers.lend(bytes), ends: mem::replace(&mut self.ends, ends) })
    }
}

/// The wire, as its connection and the driver share it. Only one task ever uses them.
#[derive(Clone)]
pub struct SharedWire(Arc<Mutex<Wire>>);

impl SharedWire {
    pub fn new(wire: Wire) -> Self {
        Self(Arc::new(Mutex::new(wire)))
    }

    pub fn lock(&self) -> MutexGuard<'_, Wire> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl AsyncRead for SharedWire {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.lock().poll_receive(cx, buffer)
    }
}

/// The driver only queues. Its connection sends, so that a statement and its rows leave together.
impl AsyncWrite for SharedWire {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let mut wire = self.lock();
        let request = wire.substitute.take().unwrap_or_else(|| Bytes::copy_from_slice(bytes));
        wire.outbox.extend((!request.is_empty()).then_some(request));
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    fn message(tag: u8, body: &[u8]) -> Vec<u8> {
        [&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()
    }

    #[test]
    fn a_damaged_stream_is_sorted_to_its_end_or_refused() {
        let rows = [message(b'd', BINARY_HEADER), message(b'd', &[0, 1, 0, 0, 0, 1, 7]), message(b'd', BINARY_TRAILER)];
        let stream = [message(b'H', &[1]), rows.concat(), message(b'c', &[]), message(b'C', b"COPY 1")].concat();
        for (place, byte) in (0..stream.len()).flat_map(|place| [0, 3, 63, b'd', 255].map(|byte| (place, byte))) {
            let mut wire = Wire::new(Box::new(tokio::io::duplex(1).0), None);
            wire.carries_copy = true;
            wire.rows.start(Format::Binary);
            wire.inbox[..stream.len()].copy_from_slice(&stream);
            (wire.inbox[place], wire.unsorted) = (byte, 0..stream.len());
            if wire.sort().is_ok() {
                assert!(wire.unsorted.len() < HEAD && wire.rows.bytes.len() + wire.for_driver.len() <= stream.len());
            }
        }
    }

    #[test]
    fn rows_are_joined_and_all_else_reaches_the_driver_however_the_stream_is_cut() {
        let row: &[u8] = &[0, 1, 0, 0, 0, 2, 255, 255];
        let (notice, complete) = (message(b'N', b"note"), message(b'C', b"COPY 3"));
        let header_with_row = message(b'd', &[BINARY_HEADER, row].concat());
        let header_alone = [message(b'd', BINARY_HEADER), message(b'd', row)].concat();
        for (start, cut) in
            [header_with_row, header_alone].iter().flat_map(|start| (1..40).map(move |cut| (start, cut)))
        {
            let data = |body| message(b'd', body);
            let (opening, closing) = (message(b'H', &[1]), [data(BINARY_TRAILER), message(b'c', &[])].concat());
            let stream = [&opening[..], start, &notice, &data(row), &data(row), &closing, &complete].concat();
            let (near, mut far) = tokio::io::duplex(1024);
            let mut wire = Wire::new(Box::new(near), None);
            wire.carries_copy = true;
            wire.rows.start(Format::Binary);
            wire.rows.limit.rows = 2;
            let (mut space, mut batches) = ([0; 100], Vec::new());
            let (mut driver, cx) = (ReadBuf::new(&mut space), &mut Context::from_waker(Waker::noop()));
            for piece in stream.chunks(cut) {
                assert!(Pin::new(&mut far).poll_write(cx, piece).is_ready());
                while wire.is_served | wire.poll_receive(cx, &mut driver).is_ready() || wire.rows.is_full() {
                    batches.extend(wire.rows.is_full().then(|| wire.rows.take()).flatten());
                }
            }
            batches.extend(wire.rows.take());
            let batches: Vec<_> = batches.iter().map(|rows| (rows.bytes.to_vec(), rows.ends.clone())).collect();
            assert_eq!(batches, [(row.repeat(2), vec![8, 16]), (row.to_vec(), vec![8])]);
            assert_eq!(driver.filled(), [&notice[..], &complete].concat());
        }
    }
}
