//! Where rows and cells start and end, in both of COPY's formats.

use std::borrow::Cow;

use drover_common::{Error, Result};

pub const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub const BINARY_TRAILER: &[u8] = &[0xff, 0xff];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Binary,
    Text,
}

impl Format {
    /// Its name as a native encoding.
    pub fn name(self) -> &'static str {
        match self {
            Self::Binary => "postgres-binary",
            Self::Text => "postgres-text",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Binary, Self::Text].into_iter().find(|format| format.name() == name)
    }

    /// What ends a COPY statement. Old servers need the quotes.
    pub fn clause(self) -> &'static str {
        match self {
            Self::Binary => " (FORMAT 'binary')",
            Self::Text => "",
        }
    }

    /// How many bytes the first `count` of `rows` take.
    pub fn length_of(self, rows: &[u8], count: usize) -> Result<usize> {
        let mut rest = rows;
        for _ in 0..count {
            match self {
                Self::Binary => (0..cell_count(&mut rest)?).try_for_each(|_| next_cell(&mut rest).map(drop))?,
                Self::Text => rest = &rest[memchr::memchr(b'\n', rest).ok_or_else(malformed)? + 1..],
            }
        }
        Ok(rows.len() - rest.len())
    }
}

#[cold]
pub(super) fn malformed() -> Error {
    Error::system("the server's COPY data is not in the format that it was asked for")
}

#[inline]
pub(super) fn cell_count(row: &mut &[u8]) -> Result<usize> {
    let (count, rest) = row.split_first_chunk().ok_or_else(malformed)?;
    *row = rest;
    Ok(u16::from_be_bytes(*count).into())
}

/// Takes a length and that many bytes. `None` is NULL.
#[inline]
pub(super) fn next_cell<'a>(row: &mut &'a [u8]) -> Result<Option<&'a [u8]>> {
    let (length, rest) = row.split_first_chunk().ok_or_else(malformed)?;
    *row = rest;
    let Ok(length) = usize::try_from(i32::from_be_bytes(*length)) else { return Ok(None) };
    row.split_off(..length).map(Some).ok_or_else(malformed)
}

pub fn binary_cells(mut row: &[u8]) -> Result<Vec<Option<&[u8]>>> {
    (0..cell_count(&mut row)?).map(|_| next_cell(&mut row)).collect()
}

/// The characters that the text format escapes, each with the letter that follows its backslash.
const ESCAPES: [(u8, u8); 7] =
    [(b'\\', b'\\'), (b'\t', b't'), (b'\n', b'n'), (b'\r', b'r'), (8, b'b'), (11, b'v'), (12, b'f')];

pub fn escape(text: &[u8], out: &mut Vec<u8>) {
    for part in text.split_inclusive(|byte| matches!(byte, b'\\' | 8..=13)) {
        let escape = ESCAPES.iter().find(|(plain, _)| part.last() == Some(plain));
        out.extend_from_slice(&part[..part.len() - usize::from(escape.is_some())]);
        out.extend(escape.into_iter().flat_map(|(_, letter)| [b'\\', *letter]));
    }
}

pub fn text_cells(row: &[u8]) -> Vec<Option<String>> {
    text_values(row).map(|value| value.as_deref().map(super::readable)).collect()
}

pub fn text_values(row: &[u8]) -> impl Iterator<Item = Option<Cow<'_, [u8]>>> {
    fn unescape(cell: &[u8]) -> Cow<'_, [u8]> {
        if !cell.contains(&b'\\') {
            return cell.into();
        }
        let (mut bytes, mut text) = (cell.iter().copied(), Vec::new());
        while let Some(byte) = bytes.next() {
            let letter = if byte == b'\\' { bytes.next() } else { None };
            text.push(ESCAPES.iter().find(|escape| Some(escape.1) == letter).map_or(byte, |escape| escape.0));
        }
        text.into()
    }
    let cells = row.strip_suffix(b"\n").unwrap_or(row).split(|byte| *byte == b'\t');
    cells.map(|cell| (cell != br"\N").then(|| unescape(cell)))
}
