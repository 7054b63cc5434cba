//! Rows as SQLite holds them, in which each value has a type of its own. From SQLite to SQLite they travel like this.

use bytes::{Buf, BufMut, Bytes};
use drover_connector_api::DirtyRow;
use drover_connector_api::convert::{Reason, print};
use rusqlite::types::ValueRef;

/// The name of this native encoding. It never leaves the process.
pub const NATIVE: &str = "sqlite-values";
/// For rows that are worked on as Arrow: see [`drover_connector_api::originals`]. Each value has one, and so has NULL.
pub const WITH_ORIGINALS: &str = "sqlite-with-originals";

const NULL: u8 = 0;
const INTEGER: u8 = 1;
const REAL: u8 = 2;
const TEXT: u8 = 3;
const BLOB: u8 = 4;

/// Whole rows.
#[derive(Default)]
pub struct Chunk {
    pub bytes: Bytes,
    pub rows: usize,
}

pub fn encode(value: ValueRef, out: &mut Vec<u8>) {
    let (tag, word, bytes) = match value {
        ValueRef::Null => return out.push(NULL),
        ValueRef::Integer(integer) => (INTEGER, integer.cast_unsigned(), &[][..]),
        ValueRef::Real(real) => (REAL, real.to_bits(), &[][..]),
        ValueRef::Text(bytes) => (TEXT, bytes.len() as u64, bytes),
        ValueRef::Blob(bytes) => (BLOB, bytes.len() as u64, bytes),
    };
    out.push(tag);
    out.put_u64_le(word);
    out.extend_from_slice(bytes);
}

/// The encoded values that are yet to be read.
pub struct Values<'a>(pub &'a [u8]);

impl<'a> Iterator for Values<'a> {
    type Item = ValueRef<'a>;

    fn next(&mut self) -> Option<ValueRef<'a>> {
        Some(match self.0.try_get_u8().ok()? {
            NULL => ValueRef::Null,
            INTEGER => ValueRef::Integer(self.0.get_i64_le()),
            REAL => ValueRef::Real(self.0.get_f64_le()),
            tag => {
                let length = self.0.get_u64_le() as usize;
                let bytes = self.0.split_off(..length)?;
                if tag == TEXT { ValueRef::Text(bytes) } else { ValueRef::Blob(bytes) }
            }
        })
    }
}

/// `None` unless a float holds the integer exactly.
pub fn as_real(integer: i64) -> Option<f64> {
    let real = integer as f64;
    (real as i128 == i128::from(integer)).then_some(real)
}

/// Appends a number's digits, or the bytes of a text or a blob.
pub fn print_value(value: ValueRef, out: &mut Vec<u8>) {
    match value {
        ValueRef::Null => {}
        ValueRef::Integer(integer) => print::int(integer, out),
        ValueRef::Real(real) => print::float64(real, out),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => out.extend_from_slice(bytes),
    }
}

/// For people. Bytes that are no text are in hex.
pub fn show(value: ValueRef) -> Option<String> {
    let mut bytes = Vec::new();
    print_value(value, &mut bytes);
    match (value, str::from_utf8(&bytes)) {
        (ValueRef::Null, _) => None,
        (ValueRef::Blob(_), _) | (_, Err(_)) => Some(format!("\\x{}", hex::encode(&bytes))),
        (_, Ok(text)) => Some(text.to_owned()),
    }
}

pub fn dirty_row(row: &[ValueRef], column: Option<String>, reason: Reason) -> DirtyRow {
    DirtyRow { column, reason, values: row.iter().copied().map(show).collect() }
}
