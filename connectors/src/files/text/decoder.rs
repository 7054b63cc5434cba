//! Turns the records of a part into columns of text.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::datatypes::Fields;
use drover_common::{Error, Result};
use drover_connector_api::convert::print;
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
    ends: Vec<i32>,
    is_valid: Vec<bool>,
}

impl Column {
    pub fn new(place: usize) -> Self {
        Self { place, text: Vec::new(), ends: vec![0], is_valid: Vec::new() }
    }

    fn push_null(&mut self) {
        self.is_valid.push(false);
        self.ends.push(self.text.len() as i32);
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        // The next batch is likely to be as large.
        let likely = |length: usize| (length * 9 / 8).min(BatchLimit::default().bytes * 2);
        let (text, mut ends) =
            (Vec::with_capacity(likely(self.text.len())), Vec::with_capacity(likely(self.ends.len())));
        ends.push(0);
        let (text, ends) = (std::mem::replace(&mut self.text, text), std::mem::replace(&mut self.ends, ends));
        let is_valid = &self.is_valid;
        let nulls = is_valid.contains(&false).then(|| BooleanBuffer::collect_bool(is_valid.len(), |row| is_valid[row]));
        self.is_valid.clear();
        let array = StringArray::try_new(OffsetBuffer::new(ends.into()), text.into(), nulls.map(Into::into));
        Ok(Arc::new(array.map_err(Error::internal)?))
    }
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
    fn push(&mut self) -> u64 {
        let Records { dialect, text, cells, .. } = &self.records;
        let mut trimmed = 0;
        for column in &mut self.columns {
            let cell = &cells[column.place];
            let raw = Dialect::raw(text, cell, self.trim);
            trimmed += u64::from(raw.len() != cell.end - cell.start);
            let is_null =
                !cell.quoted && self.null.as_ref().is_some_and(|null| null.len() == raw.len() && null.iter().eq(raw));
            match (is_null, cell.escaped) {
                (true, _) => {}
                (false, true) => dialect.unescape(raw, &mut column.text),
                (false, false) if self.trim => column.text.extend_from_slice(raw),
                (false, false) => print::span(text, cell.start..cell.end, &mut column.text),
            }
            column.is_valid.push(!is_null);
            // A batch ends soon after its limit, and a record is far shorter than 2 GB.
            column.ends.push(column.text.len() as i32);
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
                self.columns.iter_mut().for_each(Column::push_null);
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
                trimmed += self.push();
                decoded.rows += 1;
            }
        }
        decoded.columns = self.columns.iter_mut().map(Column::finish).collect::<Result<_>>()?;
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
