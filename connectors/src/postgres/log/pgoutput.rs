//! The messages of `pgoutput`, in the first version of its protocol, which has each value as text.

use std::fmt::Display;

use bytes::{Buf, Bytes};
use drover_common::{Error, Result};
use drover_connector_api::changes::Row;
use jiff::Timestamp;

use super::position::Lsn;
use crate::postgres::codec::EPOCH_MICROS;

pub enum Message {
    /// With where its commit starts.
    Begin(Lsn),
    /// With where it ends.
    Commit(Lsn, Option<Timestamp>),
    Relation(u32, Relation),
    Change(u32, Change),
    Truncate(Vec<u32>),
    /// The name of a type or of an origin.
    Remark,
}

pub enum Change {
    Insert(Row),
    Update(Option<Row>, Row),
    Delete(Row),
}

/// A table as it was when the changes after this message were made.
pub struct Relation {
    /// Old rows are logged whole.
    pub is_full: bool,
    pub columns: Vec<RelationColumn>,
}

pub struct RelationColumn {
    pub name: String,
    pub is_key: bool,
    pub type_oid: u32,
    pub modifier: i32,
}

#[cold]
pub fn malformed(cause: impl Display) -> Error {
    Error::system(format!("the source's log is not in the format that it was asked for: {cause}"))
}

pub fn parse(mut bytes: Bytes) -> Result<Message> {
    let message = read(&mut bytes).ok_or_else(|| malformed("a message is cut short, or of an unknown kind"))?;
    match bytes.is_empty() || matches!(message, Message::Remark) {
        true => Ok(message),
        false => Err(malformed("a message is too long")),
    }
}

fn read(bytes: &mut Bytes) -> Option<Message> {
    Some(match bytes.try_get_u8().ok()? {
        b'B' => {
            let commit = bytes.try_get_u64().ok()?;
            let _time = bytes.try_get_i64().ok()?;
            let _xid = bytes.try_get_u32().ok()?;
            Message::Begin(Lsn(commit))
        }
        b'C' => {
            let (_flags, _start) = (bytes.try_get_u8().ok()?, bytes.try_get_u64().ok()?);
            let (end, micros) = (bytes.try_get_u64().ok()?, bytes.try_get_i64().ok()?);
            Message::Commit(Lsn(end), Timestamp::from_microsecond(micros.saturating_add(EPOCH_MICROS)).ok())
        }
        b'R' => Message::Relation(bytes.try_get_u32().ok()?, relation(bytes)?),
        kind @ (b'I' | b'U' | b'D') => {
            let (table, (tag, first)) = (bytes.try_get_u32().ok()?, row(bytes)?);
            let change = match (kind, tag) {
                (b'I', b'N') => Change::Insert(first),
                (b'U', b'N') => Change::Update(None, first),
                (b'U', b'K' | b'O') => Change::Update(Some(first), row(bytes)?.1),
                (b'D', b'K' | b'O') => Change::Delete(first),
                _ => return None,
            };
            Message::Change(table, change)
        }
        b'T' => {
            let (count, _options) = (bytes.try_get_u32().ok()?, bytes.try_get_u8().ok()?);
            Message::Truncate((0..count).map(|_| bytes.try_get_u32().ok()).collect::<Option<_>>()?)
        }
        b'Y' | b'O' => Message::Remark,
        _ => return None,
    })
}

/// With the tag that says whether it is new, old, or only an old key. The log writes cells as a [`Row`] has them.
fn row(bytes: &mut Bytes) -> Option<(u8, Row)> {
    let (tag, cells) = (bytes.try_get_u8().ok()?, bytes.try_get_u16().ok()?);
    Some((tag, Row::split_from(bytes, cells.into())?))
}

fn relation(bytes: &mut Bytes) -> Option<Relation> {
    let (_schema, _name) = (text(bytes)?, text(bytes)?);
    let (identity, count) = (bytes.try_get_u8().ok()?, bytes.try_get_u16().ok()?);
    let column = |_| {
        let (flags, name) = (bytes.try_get_u8().ok()?, text(bytes)?);
        let (type_oid, modifier) = (bytes.try_get_u32().ok()?, bytes.try_get_i32().ok()?);
        Some(RelationColumn { name, is_key: flags & 1 == 1, type_oid, modifier })
    };
    Some(Relation { is_full: identity == b'f', columns: (0..count).map(column).collect::<Option<_>>()? })
}

fn text(bytes: &mut Bytes) -> Option<String> {
    let text = bytes.split_to(memchr::memchr(0, bytes)? + 1);
    Some(String::from_utf8_lossy(&text[..text.len() - 1]).into_owned())
}
