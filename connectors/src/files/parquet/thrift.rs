//! Just enough of Thrift's compact form to see what sizes a footer or a page claims, before the library believes them.

/// The library reserves memory for a list before it reads it.
const LONGEST_LIST: u64 = 1 << 20;
const DEEPEST: usize = 32;

const TRUE: u8 = 1;
const FALSE: u8 = 2;
const BYTE: u8 = 3;
pub const I32: u8 = 5;
const DOUBLE: u8 = 7;
const BINARY: u8 = 8;
pub const LIST: u8 = 9;
const SET: u8 = 10;
pub const STRUCT: u8 = 12;

/// Each method gives `None` for bytes that are damaged, or end too soon.
pub struct Thrift<'a> {
    pub rest: &'a [u8],
    depth: usize,
}

impl<'a> Thrift<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, depth: 0 }
    }

    /// Reads a struct. `visit` gets each field's number and kind, and must read its value.
    pub fn fields(&mut self, mut visit: impl FnMut(&mut Self, i64, u8) -> Option<()>) -> Option<()> {
        let mut number: i64 = 0;
        loop {
            let head = *self.rest.split_off_first()?;
            number = match head >> 4 {
                _ if head & 15 == 0 => return Some(()),
                0 => self.signed()?,
                step => number.checked_add(step.into())?,
            };
            visit(self, number, head & 15)?;
        }
    }

    /// Reads a struct, and returns the [`Self::value`] of its first fields by their numbers.
    pub fn numbers(&mut self) -> Option<[i64; 8]> {
        let mut numbers = [0; 8];
        self.fields(|thrift, number, kind| {
            let value = thrift.value(kind)?;
            numbers.get_mut(number as usize).into_iter().for_each(|slot| *slot = value);
            Some(())
        })?;
        Some(numbers)
    }

    /// Reads the start of a list, and returns its length and the kind of its items.
    pub fn list(&mut self) -> Option<(u64, u8)> {
        let head = *self.rest.split_off_first()?;
        let length = if head >> 4 == 15 { self.unsigned()? } else { u64::from(head >> 4) };
        // In a list, a boolean takes a byte.
        let kind = if matches!(head & 15, TRUE | FALSE) { BYTE } else { head & 15 };
        (length <= LONGEST_LIST).then_some((length, kind))
    }

    /// Reads any value. Returns it if it is a number, its length if it is bytes, and else 0.
    pub fn value(&mut self, kind: u8) -> Option<i64> {
        self.depth += 1;
        let value = match kind {
            _ if self.depth > DEEPEST => None,
            TRUE | FALSE => Some(i64::from(kind == TRUE)),
            BYTE => self.skip(1),
            DOUBLE => self.skip(8),
            4..=6 => self.signed(),
            BINARY => self.unsigned().and_then(|length| self.skip(length)),
            LIST | SET => {
                let (length, kind) = self.list()?;
                (0..length).try_for_each(|_| self.value(kind).map(drop)).map(|()| 0)
            }
            STRUCT => self.fields(|thrift, _, kind| thrift.value(kind).map(drop)).map(|()| 0),
            _ => None,
        };
        self.depth -= 1;
        value
    }

    fn skip(&mut self, bytes: u64) -> Option<i64> {
        self.rest.split_off(..usize::try_from(bytes).ok()?).map(|skipped| skipped.len() as i64)
    }

    fn unsigned(&mut self) -> Option<u64> {
        prost::encoding::decode_varint(&mut self.rest).ok()
    }

    fn signed(&mut self) -> Option<i64> {
        self.unsigned().map(|zigzag| (zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }
}
