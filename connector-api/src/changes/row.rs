//! A row of a change log, whose values only its source can read.

use bytes::{BufMut, Bytes, BytesMut};

const NULL: u8 = b'n';
const UNCHANGED: u8 = b'u';
const VALUE: u8 = b't';

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell<'a> {
    Null,
    /// An update left the value as it was, and the log does not repeat it.
    Unchanged,
    /// A value must have the same bytes each time that it is logged, since keys are compared by them.
    Value(&'a [u8]),
}

/// Cells, end to end. Each is `n` for NULL, `u` for unchanged, or `t`, a big-endian 32-bit length and that many bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Row(Bytes);

impl Row {
    /// Takes so many cells from the front of `bytes`, without copying them. `None` if it does not start with as many.
    pub fn split_from(bytes: &mut Bytes, cells: usize) -> Option<Self> {
        let mut rest = &bytes[..];
        for _ in 0..cells {
            next_cell(&mut rest)?;
        }
        let length = bytes.len() - rest.len();
        Some(Self(bytes.split_to(length)))
    }

    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> + Clone {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || next_cell(&mut rest))
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }
}

#[inline]
fn next_cell<'a>(rest: &mut &'a [u8]) -> Option<Cell<'a>> {
    let (kind, after) = rest.split_first()?;
    let (cell, after) = match *kind {
        NULL => (Cell::Null, after),
        UNCHANGED => (Cell::Unchanged, after),
        VALUE => {
            let (length, after) = after.split_first_chunk()?;
            let (value, after) = after.split_at_checked(u32::from_be_bytes(*length) as usize)?;
            (Cell::Value(value), after)
        }
        _ => return None,
    };
    *rest = after;
    Some(cell)
}

/// Makes rows one after another, many in one allocation.
#[derive(Default)]
pub struct RowBuilder(BytesMut);

impl RowBuilder {
    const BLOCK_BYTES: usize = 64 * 1024;
    const LEAST_ROOM: usize = 256;

    #[inline]
    pub fn push(&mut self, cell: Cell<'_>) {
        if self.0.is_empty() && self.0.capacity() < Self::LEAST_ROOM {
            self.0.reserve(Self::BLOCK_BYTES);
        }
        match cell {
            Cell::Null => self.0.put_u8(NULL),
            Cell::Unchanged => self.0.put_u8(UNCHANGED),
            Cell::Value(value) => {
                self.0.put_u8(VALUE);
                self.0.put_u32(value.len() as u32);
                self.0.put_slice(value);
            }
        }
    }

    /// The cells that were pushed since the last row.
    pub fn finish(&mut self) -> Row {
        Row(self.0.split().freeze())
    }

    pub fn row<'a>(&mut self, cells: impl IntoIterator<Item = Cell<'a>>) -> Row {
        cells.into_iter().for_each(|cell| self.push(cell));
        self.finish()
    }
}
