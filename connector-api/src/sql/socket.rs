//! A TCP socket that lets a long reply gather before each read.
//!
//! Servers send 8 or 16 KB at a time. Waking for each piece costs both sides more than the copying does.

use std::io::{self, IoSlice, Read};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::runtime::{self, Handle};
use tokio::time::{Sleep, sleep_until};

use crate::sql::Host;

/// Shorter replies are never held up.
const LONG_REPLY: usize = 96 * 1024;
/// A read has to zero the room that it offers, so it offers no more.
const LARGEST_READ: usize = 1024 * 1024;
const LONGEST_WAIT: Duration = Duration::from_millis(3);

/// A socket, with or without TLS.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub struct Socket {
    tcp: Tcp,
    /// The one that used it last.
    runtime: runtime::Id,
    /// When the first bytes since the last write came, and how many have.
    reply: Option<(Instant, usize)>,
    next_read: Option<Instant>,
    /// Set while a read waits for `next_read`.
    timer: Option<Pin<Box<Sleep>>>,
    /// A write waits for room, and only a watched socket would wake it.
    is_write_pending: bool,
}

/// The runtime wakes its thread for every packet on a socket that it watches, even if no task waits for one. So the
/// socket is taken out of the runtime during a long reply, and put back only when a read finds nothing.
enum Tcp {
    Watched(TcpStream),
    Unwatched(std::net::TcpStream),
    /// A move from one state to the other has failed, which closes the socket.
    Closed,
}

impl Tcp {
    fn unwatch(&mut self) -> io::Result<()> {
        *self = match std::mem::replace(self, Self::Closed) {
            Self::Watched(tcp) => Self::Unwatched(tcp.into_std()?),
            other => other,
        };
        Ok(())
    }

    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if let Self::Unwatched(tcp) = self {
            match tcp.read(buffer.initialize_unfilled_to(buffer.remaining().min(LARGEST_READ))) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return Poll::Ready(read.map(|bytes| buffer.advance(bytes))),
            }
        }
        self.watched()?.poll_read(cx, buffer)
    }

    fn watched(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        *self = match std::mem::replace(self, Self::Closed) {
            // A connection that is dropped outside a runtime still tries to say goodbye.
            Self::Unwatched(tcp) if Handle::try_current().is_ok() => Self::Watched(TcpStream::from_std(tcp)?),
            other => other,
        };
        match self {
            Self::Watched(tcp) => Ok(Pin::new(tcp)),
            Self::Unwatched(_) | Self::Closed => Err(io::ErrorKind::NotConnected.into()),
        }
    }
}

impl Socket {
    pub async fn connect(host: &Host) -> io::Result<(Self, SocketAddr)> {
        let tcp = TcpStream::connect((host.name.as_str(), host.port)).await?;
        tcp.set_nodelay(true)?;
        let options = SockRef::from(&tcp);
        let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));
        options.set_tcp_keepalive(&keepalive)?;
        // A short queue keeps the row that a server refuses among those that the writer still has.
        #[cfg(target_os = "linux")]
        let _ = options.set_tcp_notsent_lowat(1024 * 1024);
        let peer = tcp.peer_addr()?;
        let (tcp, runtime) = (Tcp::Watched(tcp), Handle::current().id());
        Ok((Self { tcp, runtime, reply: None, next_read: None, timer: None, is_write_pending: false }, peer))
    }

    /// A socket that was passed on leaves its old runtime, which would have to wake this one, and may end first.
    fn follow_runtime(&mut self) -> io::Result<()> {
        match Handle::try_current().map(|current| current.id()) {
            Ok(current) if current != self.runtime => {
                (self.runtime, self.timer) = (current, None);
                self.tcp.unwatch()
            }
            _ => Ok(()),
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.follow_runtime()?;
        if let Some(due) = self.next_read.take().filter(|due| *due > Instant::now() && !self.is_write_pending) {
            self.timer = Some(Box::pin(sleep_until(due.into())));
        }
        if let Some(timer) = &mut self.timer {
            ready!(timer.as_mut().poll(cx));
            self.timer = None;
        }
        let before = buffer.filled().len();
        ready!(self.tcp.poll_read(cx, buffer))?;
        let read = buffer.filled().len() - before;
        let now = Instant::now();
        let (started, bytes) = self.reply.get_or_insert((now, 0));
        *bytes = bytes.saturating_add(read);
        let is_long = *bytes > LONG_REPLY;
        if is_long && buffer.remaining() > 0 && read < LARGEST_READ {
            // The socket is empty. At its rate so far, it takes this long to fill the buffer.
            let filling = (now - *started).mul_f64(buffer.capacity() as f64 / *bytes as f64);
            self.next_read = Some(now + filling.min(LONGEST_WAIT));
        }
        if is_long && !self.is_write_pending {
            self.tcp.unwatch()?;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.follow_runtime()?;
        (self.reply, self.next_read) = (None, None);
        let written = self.tcp.watched()?.poll_write_vectored(cx, parts);
        self.is_write_pending = written.is_pending();
        written
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// Nothing is buffered here.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.tcp.watched()?.poll_shutdown(cx)
    }
}
