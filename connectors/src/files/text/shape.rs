//! How a file was saved, as far as its job does not say: its delimiter, and the title above its header.
//!
//! A delimiter is taken only if it makes a table of the first lines. Where several do, a library weighs them.

use csv_nose::Sniffer;
use drover_common::{Error, Result};

use super::dialect::Dialect;
use super::records::Records;
use crate::files::title::{self, Title};

const HIVE_DELIMITER: u8 = 1;
const DELIMITERS: [u8; 5] = [b',', b';', b'\t', b'|', HIVE_DELIMITER];
const SAMPLE_LINES: usize = 100;
const SAMPLE_BYTES: usize = 64 * 1024;

/// The first lines of a text, in UTF-8.
pub struct Sample(Vec<u8>);

impl Sample {
    /// `lines` has a record for each line.
    pub fn read(mut lines: Records) -> Result<Self> {
        let mut text = Vec::new();
        for _ in 0..SAMPLE_LINES {
            if text.len() >= SAMPLE_BYTES || !lines.next_ends_within(SAMPLE_BYTES)? || !lines.advance()? {
                break;
            }
            text.extend_from_slice(lines.line());
        }
        Ok(Self(text))
    }

    fn has(&self, byte: u8) -> bool {
        self.0.contains(&byte)
    }

    /// Takes away a first line such as `sep=;`, by which a file tells Excel its delimiter.
    pub fn take_stated_delimiter(&mut self) -> Option<u8> {
        let (delimiter, length) = match *self.0.strip_prefix(b"sep=")? {
            [delimiter, b'\r', b'\n', ..] => (delimiter, 7),
            [delimiter, b'\n' | b'\r', ..] => (delimiter, 6),
            _ => return None,
        };
        self.0.drain(..length);
        Some(delimiter)
    }

    /// Hive's own, or DataX's default if the lines are evidently split by that.
    pub fn hive_delimiter(&self, reads_first_only: bool) -> Result<u8> {
        let mut lines = self.0.split(|byte| b"\n\r".contains(byte)).filter(|line| !line.is_empty());
        match self.has(HIVE_DELIMITER) || !self.has(b',') || !lines.all(|line| line.contains(&b',')) {
            true => Ok(HIVE_DELIMITER),
            false if reads_first_only => Err(Error::user(
                "each line has a comma, so it may be one value or several; set fieldDelimiter to \"\\u0001\" or \",\"",
            )),
            false => Ok(b','),
        }
    }

    /// `may_have_title` lets the table start further down.
    pub fn delimiter(&self, dialect: &Dialect, may_have_title: bool) -> Result<u8> {
        if !DELIMITERS[1..].iter().any(|&delimiter| self.has(delimiter)) {
            return Ok(b',');
        }
        let table = |delimiter| Rows::of(&self.0, &dialect.with_delimiter(delimiter)).table(delimiter, may_have_title);
        let mut rivals: Vec<Table> = DELIMITERS.into_iter().filter_map(table).collect();
        let best = rivals.iter().map(|table| table.fit).max();
        rivals.retain(|table| Some(table.fit) == best);
        match &rivals[..] {
            [] => return Ok(b','),
            [only] => return Ok(only.delimiter),
            _ => {}
        }
        let likeliest = Sniffer::new().sniff_bytes(&self.0).ok().map(|found| found.dialect.delimiter);
        // The library takes `1,5;2,5` for three numbers with commas between them, so it must win by more than that.
        let is_clear = |chosen: &&Table| {
            rivals.iter().all(|other| other.delimiter == chosen.delimiter || other.width + 1 < chosen.width)
        };
        let chosen = rivals.iter().find(|table| Some(table.delimiter) == likeliest).filter(is_clear);
        chosen.map(|table| table.delimiter).ok_or_else(|| {
            let rivals: Vec<String> = rivals.iter().map(|table| format!("{:?}", char::from(table.delimiter))).collect();
            Error::user(format!("the values may be separated by {}; set fieldDelimiter", rivals.join(" or by ")))
        })
    }

    /// How many lines stand above the header.
    pub fn title_lines(&self, dialect: &Dialect) -> Result<u64> {
        let rows = Rows::of(&self.0, dialect);
        match title::find(&rows.cells) {
            Title::None => Ok(0),
            Title::Above(header) => Ok(rows.lines_before[header]),
            Title::Perhaps(header) => Err(title::unsure(rows.lines_before[header])),
        }
    }
}

/// What a delimiter makes of a sample.
struct Table {
    delimiter: u8,
    fit: Fit,
    width: usize,
}

/// How well a delimiter makes a table, the worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Ragged,
    BelowTitle,
    Whole,
}

/// The records of a sample, blank ones too.
#[derive(Default)]
struct Rows {
    cells: Vec<Vec<String>>,
    lines_before: Vec<u64>,
}

impl Rows {
    fn of(text: &[u8], dialect: &Dialect) -> Self {
        let (mut rows, mut cells, mut at, mut lines) = (Self::default(), Vec::new(), 0, 0);
        while at < text.len()
            && let Some(record) = dialect.record(text, at, true, &mut cells)
        {
            // A record with a flaw has no columns to speak of.
            rows.cells.push(match record.flaw {
                Some(_) => vec![String::from_utf8_lossy(&text[at..record.next]).into_owned()],
                None => cells.iter().map(|cell| dialect.show(text, cell, true)).collect(),
            });
            rows.lines_before.push(lines);
            while at < record.next {
                (at, lines) = (dialect.after_line(text, at, true).unwrap_or(text.len()), lines + 1);
            }
        }
        rows
    }

    fn table(&self, delimiter: u8, may_have_title: bool) -> Option<Table> {
        // The share of the rows from `first` on that are as wide as that one, in tenths.
        let evenness = |first: usize| {
            let widths = self.cells[first..].iter().filter(|row| !title::is_empty(row)).map(Vec::len);
            let widths: Vec<usize> = widths.collect();
            let width = widths.first().filter(|&&width| width > 1)?;
            Some(10 * widths.iter().filter(|other| *other == width).count() / widths.len())
        };
        let (fit, first) = match (evenness(0), title::find(&self.cells)) {
            (Some(9..), _) => (Fit::Whole, 0),
            (_, Title::Above(header) | Title::Perhaps(header)) if may_have_title && evenness(header) >= Some(9) => {
                (Fit::BelowTitle, header)
            }
            (Some(_), _) => (Fit::Ragged, 0),
            (None, _) => return None,
        };
        let width = self.cells[first..].iter().find(|row| !title::is_empty(row))?.len();
        Some(Table { delimiter, fit, width })
    }
}
