//! The framing of the replication protocol: the log's messages, keepalives, and the answers to them.

use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use drover_common::{Error, Result};

use super::pgoutput::malformed;
use super::position::{Lsn, Position};
use super::slot::{START_OVER, Slot};
use crate::postgres::Dialect;
use crate::postgres::net::Connection;

const IDLE_WAIT: Duration = Duration::from_millis(200);
/// A server answers within a second, unless it is passing over the changes of a huge transaction.
const LONGEST_SILENCE: Duration = Duration::from_secs(15 * 60);

pub enum Frame {
    Data(Bytes),
    /// Every transaction that was committed before this place has been sent.
    Keepalive(Lsn),
    /// The fields of one of openGauss's warnings.
    Warning(Bytes),
}

pub struct Stream {
    connection: Connection,
    received: Lsn,
    last_heard: Instant,
    has_begun: bool,
}

pub struct Identity {
    pub timeline: u32,
    flushed: Lsn,
}

pub async fn identify(replication: &mut Connection) -> Result<Identity> {
    let answer = replication.query("IDENTIFY_SYSTEM").await?;
    Ok(Identity { timeline: answer.last()?.number(1), flushed: Lsn::parse(answer.last()?.text(2))? })
}

/// Returns the server's timeline. A standby that took over, or a restored backup, may lack what was applied.
pub async fn check_history(replication: &mut Connection, position: &Position) -> Result<u32> {
    let Identity { timeline, flushed } = identify(replication).await?;
    let mut shared = (timeline == position.timeline).then_some(flushed);
    if timeline > position.timeline {
        let history = replication.query(&format!("TIMELINE_HISTORY {timeline}")).await?;
        let switch = |line: &str| {
            let mut words = line.split_whitespace();
            words.next().filter(|left| left.parse() == Ok(position.timeline)).and(words.next()).map(Lsn::parse)
        };
        shared = history.last()?.text(1).lines().find_map(switch).transpose()?;
    }
    match shared.is_some_and(|shared| shared >= position.lsn) {
        true => Ok(timeline),
        false => Err(Error::user(format!(
            "the source has lost the end of its log in a failover or a restore, and the target may have changes from \
             that part. {START_OVER}"
        ))),
    }
}

impl Stream {
    pub fn start(mut connection: Connection, slot: &Slot, lsn: Lsn) -> Self {
        // openGauss then gives each transaction's commit sequence number.
        let numbered = if is_gauss(&connection) { ", usesnapshot 'true'" } else { "" };
        let options = format!("proto_version '1', publication_names '{slot}'{numbered}");
        if is_gauss(&connection) {
            connection.stream_notices();
        }
        connection.start_stream(&format!("START_REPLICATION SLOT {slot} LOGICAL {lsn} ({options})"));
        Self { connection, received: lsn, last_heard: Instant::now(), has_begun: false }
    }

    /// Whether the server has taken the slot for it.
    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    pub async fn frames(&mut self) -> Result<Vec<Frame>> {
        let messages = match self.connection.stream_messages(IDLE_WAIT).await {
            // Another attempt has yet to let go.
            Err(fault) if fault.code() == "55006" => return Err(Error::transient(Error::from(fault))),
            messages => messages.map_err(|fault| fault.at("reading the source's log"))?,
        };
        let Some(messages) = messages else {
            return match self.last_heard.elapsed() < LONGEST_SILENCE {
                true => Ok(Vec::new()),
                false => {
                    Err(Error::transient(format!("the stream of the log of {} stalled", self.connection.endpoint())))
                }
            };
        };
        (self.last_heard, self.has_begun) = (Instant::now(), true);
        let (mut frames, mut start) = (Vec::with_capacity(messages.ends.len()), 0);
        for end in messages.ends {
            // Data comes after its start, the log's end and the time.
            frames.push(match messages.bytes[start] {
                b'w' if end - start > 25 => Frame::Data(messages.bytes.slice(start + 25..end)),
                b'N' => Frame::Warning(messages.bytes.slice(start + 1..end)),
                b'k' => {
                    let number = (&messages.bytes[start + 1..end]).try_get_u64().map_err(malformed)?;
                    let lsn = Lsn(if is_gauss(&self.connection) { number.swap_bytes() } else { number });
                    self.received = self.received.max(lsn);
                    Frame::Keepalive(lsn)
                }
                _ => return Err(malformed("an unknown frame")),
            });
            start = end;
        }
        Ok(frames)
    }

    /// Lets the server drop its log before `durable`, and asks for a keepalive.
    pub async fn confirm(&mut self, durable: Lsn) -> Result<()> {
        let mut status = BytesMut::new();
        status.put_u8(b'r');
        let (received, durable) = (self.received.max(durable).0, durable.0);
        if is_gauss(&self.connection) {
            // What is received, written, flushed, applied and read, then a role and a clock, and last the request.
            [received, received, durable, durable, durable, 0, 0, 1]
                .into_iter()
                .for_each(|number| status.put_u64_le(number));
        } else {
            // What is received, flushed and applied, and then a clock that the server only shows.
            [received, durable, durable, 0].into_iter().for_each(|number| status.put_u64(number));
            status.put_u8(1);
        }
        Ok(self.connection.send_to_stream(status.freeze()).await?)
    }
}

/// It sends and takes its status messages as they lie in its memory, so little-endian.
fn is_gauss(connection: &Connection) -> bool {
    connection.endpoint().dialect() == Dialect::Gauss
}
