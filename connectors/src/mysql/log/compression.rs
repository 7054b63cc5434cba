//! What servers compress in their log: MySQL whole transactions, and MariaDB single events and values.

use std::io::Read;

use drover_common::Result;
use flate2::read::{DeflateDecoder, ZlibDecoder};
use mysql_common::io::ParseBuf;

use super::events::{Event, HEADER, unreadable};
use super::numbers::big_endian;

/// No server takes a larger event or value.
const LARGEST: u64 = 1 << 30;

/// Hands over the events of a compressed transaction one by one, so that it need not fit into memory.
pub fn for_each_event(body: &[u8], mut take: impl FnMut(Event) -> Result<()>) -> Result<()> {
    let broken = || unreadable("a compressed transaction");
    let (mut events, mut event) = (payload(ParseBuf(body)).ok_or_else(broken)?, Vec::new());
    loop {
        event.clear();
        events.by_ref().take(HEADER as u64).read_to_end(&mut event).map_err(|_| broken())?;
        if event.is_empty() {
            return Ok(());
        }
        let size = event.get(9..).and_then(|size| ParseBuf(size).checked_eat_u32_le()).ok_or_else(broken)?;
        let rest = u64::from(size).saturating_sub(HEADER as u64);
        events.by_ref().take(rest).read_to_end(&mut event).map_err(|_| broken())?;
        take(Event::parse(&event).filter(|_| event.len() == size as usize).ok_or_else(broken)?)?;
    }
}

fn payload(mut body: ParseBuf<'_>) -> Option<Box<dyn Read + '_>> {
    const METHOD: u64 = 2;
    let mut method = None;
    while let field @ 1.. = body.checked_eat_lenenc_int()? {
        let mut value = ParseBuf(body.checked_eat_lenenc_str()?);
        if field == METHOD {
            method = value.checked_eat_lenenc_int();
        }
    }
    match method? {
        0 => Some(Box::new(zstd::Decoder::with_buffer(body.0).ok()?)),
        255 => Some(Box::new(body.0)),
        _ => None,
    }
}

/// MariaDB's form: a byte of flags that is 0 if nothing was compressed, the true length, and then the data.
pub fn inflate(packed: &[u8]) -> Option<Vec<u8>> {
    const NO_WRAPPER: u8 = 8;
    let Some((&flags @ 1.., rest)) = packed.split_first() else {
        return Some(packed.get(1..).unwrap_or_default().to_vec());
    };
    let (mut rest, mut plain) = (ParseBuf(rest), Vec::new());
    let length = big_endian(&mut rest, usize::from(flags & 7)).filter(|length| *length <= LARGEST)?;
    let read = match flags & NO_WRAPPER {
        0 => ZlibDecoder::new(rest.0).take(length).read_to_end(&mut plain),
        _ => DeflateDecoder::new(rest.0).take(length).read_to_end(&mut plain),
    };
    (read.ok()? as u64 == length).then_some(plain)
}
