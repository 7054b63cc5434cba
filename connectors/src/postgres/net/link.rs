//! Moves a connection's bytes, and pairs the answers with the statements that were sent.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use futures::Stream;
use tokio_postgres::tls::NoTlsStream;
use tokio_postgres::{SimpleQueryMessage, SimpleQueryStream};

use super::fault::lost;
use super::wire::SharedWire;
use super::{Answer, Endpoint, Fault, Record, watchdog};

const CANCEL_PATIENCE: Duration = Duration::from_millis(500);
const POOLER_PATIENCE: Duration = Duration::from_secs(5);

pub type Driver = tokio_postgres::Connection<SharedWire, NoTlsStream>;

/// What becomes of a statement's answer.
pub enum Purpose {
    /// The sender takes it.
    Answer,
    /// Nobody does. An error takes the place of the next answer, and names this place in the job, if any.
    Prelude(Option<String>),
    /// It is the server's id for the session.
    BackendId,
}

/// All of a connection but the client, which its requests borrow.
pub struct Link {
    pub endpoint: Arc<Endpoint>,
    peer: SocketAddr,
    pub driver: Driver,
    pub wire: SharedWire,
    pub awaited: VecDeque<(Pin<Box<SimpleQueryStream>>, Answer, Purpose)>,
    pub answers: VecDeque<Result<Answer, Fault>>,
    failed_prelude: Option<Fault>,
    /// A request other than those in `awaited` is under way.
    requesting: bool,
    pub all_sent: bool,
    pub broken: Option<Fault>,
    /// False for the watchdog's own connections.
    pub is_watched: bool,
    /// The transaction was begun read-only on purpose.
    pub only_reads: bool,
    /// The server is sending its log, and stops when it is told goodbye.
    pub is_streaming: bool,
}

impl Link {
    pub fn new(endpoint: Arc<Endpoint>, peer: SocketAddr, driver: Driver, wire: SharedWire) -> Self {
        Self {
            endpoint,
            peer,
            driver,
            wire,
            awaited: VecDeque::new(),
            answers: VecDeque::new(),
            failed_prelude: None,
            requesting: false,
            all_sent: true,
            broken: None,
            is_watched: true,
            only_reads: false,
            is_streaming: false,
        }
    }

    pub fn fault(&self, error: &tokio_postgres::Error) -> Fault {
        let fault = Fault::of_driver(error);
        if self.only_reads { fault.while_reading() } else { fault }.context(&self.endpoint)
    }

    /// What nobody waits for, such as a ROLLBACK, ends by itself.
    pub fn is_idle(&self) -> bool {
        !self.requesting && self.awaited.iter().all(|(.., purpose)| matches!(purpose, Purpose::Prelude(None)))
    }

    /// Nothing that was sent will show in a later statement's answer.
    pub fn is_settled(&self) -> bool {
        self.is_idle() && self.answers.is_empty() && self.failed_prelude.is_none() && self.broken.is_none()
    }

    pub fn fail(&mut self, fault: Fault) {
        self.broken.get_or_insert(fault.context(&self.endpoint));
    }

    pub fn run_driver(&mut self, cx: &mut Context<'_>) {
        while self.broken.is_none() {
            match self.driver.poll_message(cx) {
                Poll::Ready(Some(Ok(_notice))) => {}
                Poll::Ready(Some(Err(error))) => self.fail(Fault::of_driver(&error)),
                Poll::Ready(None) => self.fail(lost("it is closed").into()),
                Poll::Pending => break,
            }
        }
    }

    pub fn pump(&mut self, cx: &mut Context<'_>) {
        self.run_driver(cx);
        let sent = self.wire.lock().poll_send(cx);
        self.all_sent = matches!(sent, Poll::Ready(Ok(())));
        if let Poll::Ready(Err(error)) = sent {
            self.fail(lost(error).into());
        }
        while let Poll::Ready(Some(answer)) = self.poll_answer(cx)
            && let Some((_, _, purpose)) = self.awaited.pop_front()
        {
            let answer = answer.map_err(|error| self.fault(&error));
            match (purpose, answer) {
                (Purpose::Answer, answer) => self.answers.push_back(self.failed_prelude.take().map_or(answer, Err)),
                (Purpose::Prelude(Some(place)), Err(fault)) => {
                    self.failed_prelude.get_or_insert(fault.context(place));
                }
                (_, Err(fault)) => {
                    self.failed_prelude.get_or_insert(fault);
                }
                (Purpose::BackendId, Ok(answer)) => self.note_backend(&answer),
                (Purpose::Prelude(_), Ok(_)) => {}
            }
        }
    }

    /// A pooler makes up the process id that it gives at the login.
    fn note_backend(&self, answer: &Answer) {
        let mut wire = self.wire.lock();
        wire.backend_id = answer.rows.first().map(|row| row.number(0));
        self.endpoint.is_pooled.get_or_init(|| wire.backend_id != Some(wire.process_id()));
    }

    fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Answer, tokio_postgres::Error>>> {
        let Some((reply, answer, _)) = self.awaited.front_mut() else { return Poll::Ready(None) };
        loop {
            match ready!(reply.as_mut().poll_next(cx)?) {
                Some(SimpleQueryMessage::Row(row)) => answer.rows.push(Record(row)),
                Some(SimpleQueryMessage::CommandComplete(count)) => answer.counts.push(count),
                Some(SimpleQueryMessage::RowDescription(columns)) => {
                    answer.columns = Some(columns.iter().map(|column| column.name().to_owned()).collect());
                }
                Some(_) => {}
                None => return Poll::Ready(Some(Ok(std::mem::take(answer)))),
            }
        }
    }

    pub async fn request<T>(&mut self, request: impl Future<Output = T>) -> Result<T, Fault> {
        let mut request = pin!(request);
        self.requesting = true;
        let reply = self.drive(|_, cx| request.as_mut().poll(cx)).await?;
        self.requesting = false;
        Ok(reply)
    }

    /// Waits until every answer has come, and takes none.
    pub async fn catch_up(&mut self) -> Result<(), Fault> {
        let done = self.drive(|link, _| if link.awaited.is_empty() { Poll::Ready(()) } else { Poll::Pending }).await;
        // A server's last words say more than the closed socket does.
        let last_words = self.answers.iter().find_map(|answer| answer.as_ref().err()).or(self.failed_prelude.as_ref());
        done.map_err(|fault| last_words.cloned().unwrap_or(fault))
    }

    /// Moves bytes until `step` is ready, the connection breaks, or it is found to have stalled.
    pub async fn drive<T>(&mut self, mut step: impl FnMut(&mut Self, &mut Context<'_>) -> Poll<T>) -> Result<T, Fault> {
        let mut stalled = pin!(watchdog::stalled(self.endpoint.clone(), self.wire.clone(), self.is_watched));
        poll_fn(|cx| {
            if let Poll::Ready(value) = step(self, cx) {
                return Poll::Ready(Ok(value));
            }
            self.pump(cx);
            if let Poll::Ready(value) = step(self, cx) {
                return Poll::Ready(Ok(value));
            }
            if let Poll::Ready(error) = stalled.as_mut().poll(cx) {
                self.fail(error.into());
            }
            self.broken.clone().map_or(Poll::Pending, |fault| Poll::Ready(Err(fault)))
        })
        .await
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        const CANCEL_REQUEST: [u8; 8] = [0, 0, 0, 16, 4, 210, 22, 46];
        let mut wire = self.wire.lock();
        if self.is_streaming || self.is_idle() {
            wire.queue(b'X', Bytes::new());
            let _ = wire.poll_send(&mut Context::from_waker(Waker::noop()));
        } else if let Ok(mut socket) = TcpStream::connect_timeout(&self.peer, CANCEL_PATIENCE) {
            // A server notices a closed socket only when it next uses it. The runtime may be gone, so this blocks.
            let _ = socket.write_all(&[&CANCEL_REQUEST[..], &wire.cancel_key].concat());
            // A pooler hangs up when it has passed the request on. PgBouncer 1.18 dies if its client does so first.
            if self.endpoint.is_pooled.get() != Some(&false) && socket.set_read_timeout(Some(POOLER_PATIENCE)).is_ok() {
                let _ = socket.read(&mut [0]);
            }
        }
    }
}
