//! Turns the records of a part into columns of text.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::Fields;
use drover_common::{Error, Result};
use drover_connector_api::convert::print;
use drover_connector_api::nulls::{self, WORD_BITS};
use drover_connector_api::{BatchLimit, DirtyRow};
use encoding_rs::Encoding;

use super::dialect::Dialect;
use super::records::Records;
use crate::files::format::{Decoded, Decoder};
use crate::files::title;

/// What becomes of a line of bare delimiters. Spreadsheets save an empty row like that, and databases a row of NULLs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BareRows {
    Kept,
    /// A row of NULLs, unless it is among those that a spreadsheet leaves below its table: no row follows them, and
    /// the last has a line end.
    KeptInsideTable,
    Skipped,
    Dirty,
}

/// Lines of bare delimiters that have been read, and have yet to be skipped or given as rows.
#[derive(Default)]
pub struct HeldRows {
    count: u64,
    /// They have turned out to be rows.
    are_due: bool,
    /// The current record has shown that, and comes after them.
    precede_record: bool,
}

pub struct Column {
    place: usize,
    text: Vec<u8>,
    /// Those of the values alone.
    offsets: Vec<i32>,
    /// A bit for each row that has a value. The words of the latest NULLs may be missing.
    present: Vec<u64>,
}

impl Column {
    pub fn new(place: usize) -> Self {
        Self { place, text: Vec::new(), offsets: vec![0], present: Vec::new() }
    }

    /// Makes the text that was appended last the value of `row`. The rows since the last value are NULL.
    #[inline]
    fn end_value(&mut self, row: usize) {
        // A batch ends soon after its limit, and a record is far shorter than 2 GB.
        self.offsets.push(self.text.len() as i32);
        let (index, bit) = (row / WORD_BITS, 1 << (row % WORD_BITS));
        match self.present.get_mut(index) {
            Some(word) => *word |= bit,
            None => {
                self.present.resize(index, 0);
                self.present.push(bit);
            }
        }
    }

    fn finish(&mut self, rows: usize) -> Result<ArrayRef> {
        self.present.resize(rows.div_ceil(WORD_BITS), 0);
        let nulls = nulls::from_words(renew(&mut self.present), rows);
        let offsets = nulls::spread_offsets(renew(&mut self.offsets), nulls.as_ref());
        self.offsets.push(0);
        Ok(Arc::new(StringArray::try_new(offsets, renew(&mut self.text).into(), nulls).map_err(Error::internal)?))
    }
}

/// Takes a batch's items, and leaves room for the next, which is likely to be as large.
fn renew<T>(items: &mut Vec<T>) -> Vec<T> {
    let likely = (items.len() * 9 / 8 + 32).min(BatchLimit::default().bytes * 2);
    std::mem::replace(items, Vec::with_capacity(likely))
}

pub struct TextDecoder {
    pub records: Records,
    pub names: Vec<String>,
    pub fields: Fields,
    pub columns: Vec<Column>,
    pub null: Option<Vec<u8>>,
    pub encoding: &'static Encoding,
    /// How many fields the file's rows should have.
    pub width: usize,
    /// Whether a value past those makes a row dirty. A stray delimiter has then moved values to other columns.
    pub refuses_extra_values: bool,
    pub bare_rows: BareRows,
    pub held: HeldRows,
    /// Otherwise the next part starts with a row.
    pub ends_text: bool,
    pub keeps_empty_lines: bool,
    pub trim: bool,
    /// Those that were passed over unasked, and have yet to be reported.
    pub title_lines: u64,
}

impl TextDecoder {
    fn has_extra_values(&self) -> bool {
        self.records.cells.iter().skip(self.width).any(|cell| cell.start < cell.end)
    }

    #[inline]
    fn has_only_delimiters(&self) -> bool {
        let cells = &self.records.cells;
        cells.len() > 1 && cells.iter().all(|cell| cell.start == cell.end && !cell.quoted)
    }

    #[inline]
    fn is_blank(&self) -> bool {
        let Records { dialect, text, cells, .. } = &self.records;
        if self.keeps_empty_lines && matches!(cells[..], [only] if only.start == only.end) {
            return false;
        }
        // A line of spaces can be a value only in a file of one column.
        dialect.is_blank(text, cells, self.trim || self.width > 1)
    }

    /// Holds a line of bare delimiters back. False if it is too narrow or too wide to be a row.
    fn hold(&mut self) -> bool {
        let Records { dialect, cells, .. } = &self.records;
        let is_row = cells.len() == self.width;
        self.held.count += u64::from(is_row);
        self.held.are_due = is_row && self.records.line().last().is_some_and(|last| !dialect.ends.contains(last));
        is_row
    }

    /// Why the current record cannot be a row.
    #[inline]
    fn fault(&self) -> Option<String> {
        let (line, given) = (self.records.line(), self.records.cells.len());
        let needed = self.columns.last().map_or(0, |column| column.place.saturating_add(1));
        if !line.is_ascii() && simdutf8::basic::from_utf8(line).is_err() {
            Some(format!("the text is not valid {}; set encoding to that of the file", self.encoding.name()))
        } else if self.records.flaw.is_some() {
            Some("text follows a closing quote; check fieldDelimiter and csvReaderConfig.useTextQualifier, or for Spark's CSV set dialect to spark".to_owned())
        } else if self.bare_rows == BareRows::Dirty && self.has_only_delimiters() {
            Some("every field is empty; set csvReaderConfig.skipEmptyRecords to true to skip such rows, or to false to copy them".to_owned())
        } else if given < needed {
            Some(format!("the row has {given} fields, but {needed} are expected"))
        } else if self.refuses_extra_values && self.has_extra_values() {
            Some(format!("the row has {given} fields, but {} are expected", self.width))
        } else {
            None
        }
    }

    /// Returns how many cells were trimmed.
    #[inline]
    fn push(&mut self, row: usize) -> u64 {
        let Records { dialect, text, cells, .. } = &self.records;
        let (null, trim, mut trimmed) = (self.null.as_deref(), self.trim, 0);
        let empty_is_null = null.is_some_and(<[u8]>::is_empty);
        for column in &mut self.columns {
            let cell = &cells[column.place];
            if empty_is_null && cell.start == cell.end && !cell.quoted {
                continue;
            }
            let raw = Dialect::raw(text, cell, trim);
            trimmed += u64::from(raw.len() != cell.end - cell.start);
            if !cell.quoted && null.is_some_and(|null| null.len() == raw.len() && null.iter().eq(raw)) {
                continue;
            }
            if cell.escaped {
                dialect.unescape(raw, &mut column.text);
            } else if raw.len() < cell.end - cell.start {
                column.text.extend_from_slice(raw);
            } else {
                print::span(text, cell.start..cell.end, &mut column.text);
            }
            column.end_value(row);
        }
        trimmed
    }
}

impl Decoder for TextDecoder {
    fn names(&self) -> Vec<String> {
        self.names.clone()
    }

    fn fields(&self) -> Fields {
        self.fields.clone()
    }

    fn next(&mut self, limit: BatchLimit) -> Result<Option<Decoded>> {
        let mut decoded = Decoded::default();
        let (mut bytes, mut blank, mut bare, mut trimmed, mut wide) = (0, 0, 0, 0, 0);
        let mut null_rows = 0;
        while decoded.rows + decoded.dirty.len() < limit.rows && bytes < limit.bytes {
            if self.held.are_due {
                self.held.count -= 1;
                self.held.are_due = self.held.count > 0;
                (decoded.rows, null_rows, bytes) = (decoded.rows + 1, null_rows + 1, bytes + self.width);
                continue;
            }
            if !std::mem::take(&mut self.held.precede_record) && !self.records.advance()? {
                if self.ends_text || self.held.count == 0 {
                    bare += std::mem::take(&mut self.held.count);
                    break;
                }
                self.held.are_due = true;
                continue;
            }
            bytes += self.records.line().len();
            if self.is_blank() {
                blank += 1;
            } else if self.bare_rows == BareRows::Skipped && self.has_only_delimiters() {
                bare += 1;
            } else if self.bare_rows == BareRows::KeptInsideTable && self.has_only_delimiters() {
                bare += u64::from(!self.hold());
            } else if self.held.count > 0 {
                (self.held.are_due, self.held.precede_record) = (true, true);
            } else if let Some(fault) = self.fault() {
                let values = self.records.values(self.trim).into_iter().map(Some).collect();
                decoded.dirty.push(DirtyRow {
                    column: None,
                    reason: format!("{}: {fault}", self.records.place()),
                    values,
                });
            } else {
                wide += u64::from(self.has_extra_values());
                trimmed += self.push(decoded.rows);
                decoded.rows += 1;
            }
        }
        decoded.columns = self.columns.iter_mut().map(|column| column.finish(decoded.rows)).collect::<Result<_>>()?;
        decoded.tallies = vec![
            ("empty lines and comments skipped", blank),
            (title::SKIPPED, std::mem::take(&mut self.title_lines)),
            ("lines of bare delimiters skipped (csvReaderConfig.skipEmptyRecords)", bare),
            ("lines of bare delimiters read as rows of NULLs (csvReaderConfig.skipEmptyRecords)", null_rows),
            ("values read without the spaces around them (csvReaderConfig.trimWhitespace)", trimmed),
            ("rows with more fields than the file's first rows", wide),
        ];
        Ok((bytes > 0 || bare > 0).then_some(decoded))
    }
}
