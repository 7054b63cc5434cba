//! What the first rows of a text file say: its columns, or that the job describes it wrongly.

use std::sync::{Mutex, PoisonError};

use drover_common::{Error, Result};

use super::dialect::Cell;
use super::records::Records;
use crate::files::title;

const SAMPLE_ROWS: usize = 100;
const SAMPLE_BYTES: usize = 128 * 1024;
/// The most for a header, and for the blank lines before the first row. A longer row ends the sample.
const LONG_LINE: usize = 4 << 20;
const SAMPLED_VALUE_BYTES: usize = 1024;

/// Held while a long first row is in memory: a coordinator looks at many files at once, for many jobs.
static LONG_ROW: Mutex<()> = Mutex::new(());

#[derive(Default)]
pub struct Head {
    header: Option<Vec<String>>,
    /// Whether the header has bytes that are not text in the job's encoding.
    is_garbled: bool,
    /// The line of the first row or header.
    first_line: usize,
    /// Whether that line ends in CRLF or CR, as those of most spreadsheets do.
    pub has_carriage_return: bool,
    rows: Vec<Vec<String>>,
    /// Of the lines that it has looked at.
    pub bytes: usize,
    blank_bytes: usize,
    /// How many cells follow a delimiter and a space, and how many a delimiter alone.
    padded_cells: usize,
    bare_cells: usize,
}

impl Head {
    pub fn read(mut records: Records, has_header: bool) -> Result<Self> {
        let mut head = Self::default();
        while head.rows.len() < SAMPLE_ROWS && head.bytes < SAMPLE_BYTES && head.blank_bytes < LONG_LINE {
            if !records.next_ends_within(LONG_LINE)? {
                return if head.is_empty() { head.with_long_line(records, has_header) } else { Ok(head) };
            }
            if !records.advance()? {
                return Ok(head);
            }
            head.add(&mut records, has_header);
        }
        if head.is_empty() {
            return Err(Error::user(format!("there is no row in the first {} MiB", LONG_LINE >> 20)));
        }
        Ok(head)
    }

    fn with_long_line(mut self, mut records: Records, has_header: bool) -> Result<Self> {
        if has_header {
            let problem = format!("the header is longer than {} MiB, or a quote is not closed", LONG_LINE >> 20);
            return Err(records.unclosed(&problem));
        }
        let _turn = LONG_ROW.lock().unwrap_or_else(PoisonError::into_inner);
        let read = records.advance().map(|_| self.add(&mut records, has_header));
        drop(records);
        read?;
        if self.is_empty() { Err(Error::user("the file starts with a blank line of many megabytes")) } else { Ok(self) }
    }

    fn add(&mut self, records: &mut Records, has_header: bool) {
        if records.is_blank() {
            self.blank_bytes += records.line().len();
            return;
        }
        self.bytes += records.line().len();
        if self.is_empty() {
            self.first_line = records.line_number();
            self.has_carriage_return = matches!(records.line(), [.., b'\r'] | [.., b'\r', b'\n']);
        }
        if has_header && self.header.is_none() {
            self.is_garbled = records.line().contains(&0) || str::from_utf8(records.line()).is_err();
            self.header = Some(records.values(true));
        } else {
            let start_of = |cell: &Cell| Cell { end: cell.end.min(cell.start + SAMPLED_VALUE_BYTES), ..*cell };
            self.rows.push(
                records.cells.iter().map(|cell| records.dialect.show(&records.text, &start_of(cell), true)).collect(),
            );
        }
        for cell in records.cells.iter().skip(1).filter(|cell| cell.start < cell.end) {
            let after_delimiter = if cell.quoted { cell.start - 2 } else { cell.start };
            if records.text[after_delimiter] == b' ' {
                self.padded_cells += 1;
            } else if !cell.quoted || self.rows.is_empty() || !has_header {
                self.bare_cells += 1;
            }
        }
    }

    /// Whether there is neither a header nor a row.
    pub fn is_empty(&self) -> bool {
        self.header.is_none() && self.rows.is_empty()
    }

    pub fn has_blank_lines(&self) -> bool {
        self.blank_bytes > 0
    }

    pub fn bytes_per_row(&self) -> usize {
        (self.bytes / (self.rows.len() + usize::from(self.header.is_some())).max(1)).max(1)
    }

    /// Whether a space follows every delimiter, as in `1, a, b`. It is then no part of the values.
    pub fn is_padded(&self) -> bool {
        self.padded_cells > 1 && self.bare_cells == 0
    }

    /// Such a header gives no names to match. With no row after it, it is all of a file that is not text.
    pub fn refuse_garbled_header(&self, needs_names: bool, encoding: &str) -> Result<()> {
        if !self.is_garbled || !(needs_names || self.rows.is_empty()) {
            return Ok(());
        }
        Err(Error::user(format!(
            "line {}: the header is not text in {encoding}; set encoding and compress to those of the file",
            self.first_line
        )))
    }

    /// How many fields the header has, or else most rows. A delimiter at the end of every line makes no column.
    pub fn width(&self) -> usize {
        let count = |width: &usize| (self.rows.iter().filter(|row| row.len() == *width).count(), *width);
        let is_used = |place: &usize| {
            self.header.iter().chain(&self.rows).any(|row| row.get(*place).is_some_and(|value| !value.is_empty()))
        };
        let used = |header: &Vec<String>| (0..header.len()).rfind(is_used).map_or(header.len(), |last| last + 1);
        self.header.as_ref().map(used).or_else(|| self.rows.iter().map(Vec::len).max_by_key(count)).unwrap_or(1)
    }

    pub fn name(&self, place: usize) -> String {
        let given = self.header.as_ref().and_then(|header| header.get(place)).filter(|name| !name.is_empty());
        given.cloned().unwrap_or_else(|| format!("col{place}"))
    }

    /// `skipHeader` would drop the title, and the header would be copied as a row.
    pub fn refuse_title(&self) -> Result<()> {
        self.header.as_ref().map_or(Ok(()), |header| title::refuse_lone_cell(header, &self.rows, self.first_line))
    }

    /// Otherwise each line would be copied as one value.
    pub fn refuse_other_delimiter(&self, delimiter: &[u8]) -> Result<()> {
        let rows = || self.header.iter().chain(&self.rows);
        // Commas inside the values of a file with semicolons split some rows, but not the first.
        let Some([first]) = rows().next().map(Vec::as_slice) else { return Ok(()) };
        for other in [',', ';', '\t', '|', '\u{1}'].into_iter().filter(|&other| delimiter != [other as u8]) {
            let is_in = |row: &Vec<String>| row.iter().any(|value| value.contains(other));
            if first.contains(other) && rows().all(is_in) {
                return Err(Error::user(format!(
                    "the lines seem to be separated by {other:?}, but fieldDelimiter is {:?}; \
                     to read each line as one value, set column to [{{\"index\": 0}}]",
                    String::from_utf8_lossy(delimiter)
                )));
            }
        }
        Ok(())
    }
}
