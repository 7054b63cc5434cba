//! Finds the cells of one record. This is the only code that knows what quotes and delimiters mean.
//!
//! CSV libraries do not tell whether a cell was quoted, which is all that parts NULL from an empty text.

use drover_common::Params;
use memchr::{memchr, memchr_iter, memchr2, memchr3};
use serde_json::Value;

use crate::files::limits::MOST_COLUMNS;

/// Whose text a file is. It sets the defaults of the other keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    Csv,
    /// No quotes and no padding, so a quote or a space is part of a value.
    Hive,
    Spark,
}

impl Flavour {
    pub fn read(params: &Params) -> Option<Self> {
        params.choice("dialect", &[("csv", Self::Csv), ("hive", Self::Hive), ("spark", Self::Spark)])
    }

    /// The text of NULL, if the flavour has its own.
    pub fn null(self) -> Option<&'static str> {
        match self {
            Self::Csv => None,
            Self::Hive => Some("\\N"),
            Self::Spark => Some(""),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Escape {
    DoubledQuote,
    /// A backslash escapes the next byte.
    Backslash,
    /// In quotes, a backslash escapes a quote or a backslash. Any other stands for itself, as in `C:\dir`.
    BackslashInQuotes,
}

#[derive(Clone, Debug)]
pub struct Dialect {
    pub delimiter: Vec<u8>,
    /// Whether the job names the delimiter. If not, a file may show that it has another.
    pub names_delimiter: bool,
    pub quote: Option<u8>,
    /// Either byte ends a record.
    pub ends: [u8; 2],
    pub escape: Escape,
    pub comment: Option<u8>,
    /// Whether spaces and tabs around a cell are left out. `None` leaves that to the look of the file.
    pub trim: Option<bool>,
    /// `None` skips empty lines, and leaves it open what a line of bare delimiters is.
    pub skip_blank: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Cell {
    pub start: usize,
    pub end: usize,
    pub quoted: bool,
    pub escaped: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// As in `"a"b`. Only this record is affected.
    TextAfterQuote,
    /// A quote has taken in the lines after it, so where the records end is unknown.
    UnclosedQuote,
    /// There are more cells than a row may have. The rest of the record was not looked at.
    TooManyCells,
}

#[derive(Clone, Copy, Debug)]
pub struct Record {
    /// Where the next one starts.
    pub next: usize,
    pub flaw: Option<Flaw>,
}

impl Dialect {
    pub fn new(params: &Params, flavour: Flavour) -> Self {
        let is_hive = flavour == Flavour::Hive;
        // Job generators often pass it as JSON inside a string.
        let embedded = params.value("csvReaderConfig").and_then(Value::as_str).map(str::trim);
        let embedded = embedded.map(|text| serde_json::from_str(if text.is_empty() { "{}" } else { text }));
        let embedded: Option<Value> = embedded.map(Result::unwrap_or_default);
        let config = params.nested("csvReaderConfig", embedded.as_ref().or(params.value("csvReaderConfig")));
        config.accept(&["safetySwitch", "captureRawRecord", "caseSensitive"]);
        let sign = |key| match super::delimiter(&config, key)?.as_bytes() {
            &[byte] => Some(byte),
            _ => {
                config.refuse(key, "must be one ASCII character");
                None
            }
        };
        let named = super::delimiter(&config, "delimiter").or(super::field_delimiter(params));
        let (names_delimiter, delimiter) = (named.is_some(), named.map_or(vec![b','], String::into_bytes));
        let escape = config.choice("escapeMode", &[("1", Escape::DoubledQuote), ("2", Escape::Backslash)]);
        let given_quote = sign("textQualifier");
        let uses_quotes = config.flag("useTextQualifier").or(params.flag("useTextQualifier"));
        let uses_quotes = uses_quotes.unwrap_or(!is_hive || given_quote.is_some());
        let quote = Some(given_quote.unwrap_or(b'"')).filter(|_| uses_quotes);
        if quote.is_some_and(|quote| delimiter.contains(&quote)) {
            params.refuse("fieldDelimiter", "must not hold the quote character");
        }
        Self {
            delimiter,
            names_delimiter,
            quote,
            ends: sign("recordDelimiter").map_or(*b"\n\r", |end| [end, end]),
            escape: escape.unwrap_or(if flavour == Flavour::Spark {
                Escape::BackslashInQuotes
            } else {
                Escape::DoubledQuote
            }),
            comment: Some(sign("comment").unwrap_or(b'#')).filter(|_| config.flag("useComments").unwrap_or_default()),
            trim: config.flag("trimWhitespace").or((flavour != Flavour::Csv).then_some(false)),
            skip_blank: config.flag("skipEmptyRecords"),
        }
    }

    /// Each line is a record of one cell.
    pub fn lines() -> Self {
        Self {
            delimiter: vec![b'\n'],
            names_delimiter: true,
            quote: None,
            ends: *b"\n\r",
            escape: Escape::DoubledQuote,
            comment: None,
            trim: None,
            skip_blank: None,
        }
    }

    pub fn with_delimiter(&self, delimiter: u8) -> Self {
        Self { delimiter: vec![delimiter], ..self.clone() }
    }

    /// The byte that starts an escape in quotes.
    fn escape_sign(&self) -> u8 {
        if self.escape == Escape::DoubledQuote { self.quote.unwrap_or_default() } else { b'\\' }
    }

    /// The record at `start`, with its untrimmed cells. A comment has none.
    /// `None` if it may go on past the end of `text`, which cannot be if `is_last`.
    #[inline]
    pub fn record(&self, text: &[u8], start: usize, is_last: bool, cells: &mut Vec<Cell>) -> Option<Record> {
        cells.clear();
        let [lf, cr] = self.ends;
        if self.comment.is_some() && text.get(start).copied() == self.comment {
            return Some(Record { next: self.after_line(text, start, is_last)?, flaw: None });
        }
        if let (&[delimiter], false) = (self.delimiter.as_slice(), self.escape == Escape::Backslash) {
            let length = memchr3(lf, cr, self.quote.unwrap_or(lf), &text[start..]).unwrap_or(text.len() - start);
            let end = start + length;
            let is_plain = text.get(end).is_none_or(|&sign| Some(sign) != self.quote);
            if is_plain && (length < MOST_COLUMNS || memchr_iter(delimiter, &text[start..end]).count() < MOST_COLUMNS) {
                let next = self.after_end(text, end, is_last)?;
                split(text, start, end, delimiter, cells);
                return Some(Record { next, flaw: None });
            }
        }
        self.record_with_quotes(text, start, is_last, cells)
    }

    fn record_with_quotes(&self, text: &[u8], start: usize, is_last: bool, cells: &mut Vec<Cell>) -> Option<Record> {
        let (mut at, mut flaw) = (start, None);
        loop {
            let is_padding = |byte: &&u8| self.trim != Some(false) && is_space(**byte) && **byte != self.delimiter[0];
            let opening = at + text[at..].iter().take_while(is_padding).count();
            let mut end;
            if let Some(quote) = self.quote.filter(|quote| text.get(opening) == Some(quote)) {
                let Some(cell) = self.quoted(text, opening + 1, quote) else {
                    return is_last.then_some(Record { next: text.len(), flaw: Some(Flaw::UnclosedQuote) });
                };
                cells.push(cell);
                end = self.unquoted(text, cell.end + 1).end;
                if !text[cell.end + 1..end].iter().copied().all(is_space) {
                    let spans_lines = memchr2(self.ends[0], self.ends[1], &text[cell.start..cell.end]).is_some();
                    flaw = if spans_lines { Some(Flaw::UnclosedQuote) } else { flaw.or(Some(Flaw::TextAfterQuote)) };
                }
            } else {
                let cell = self.unquoted(text, at);
                cells.push(cell);
                end = cell.end;
            }
            if !text[end..].starts_with(&self.delimiter) {
                return Some(Record { next: self.after_end(text, end, is_last)?, flaw });
            }
            if cells.len() == MOST_COLUMNS {
                return Some(Record { next: text.len(), flaw: Some(Flaw::TooManyCells) });
            }
            end += self.delimiter.len();
            at = end;
        }
    }

    fn quoted(&self, text: &[u8], start: usize, quote: u8) -> Option<Cell> {
        let escape = self.escape_sign();
        let (mut at, mut escaped) = (start, false);
        loop {
            at += memchr2(quote, escape, text.get(at..)?)?;
            if text[at] == quote && (escape != quote || text.get(at + 1) != Some(&quote)) {
                return Some(Cell { start, end: at, quoted: true, escaped });
            }
            (at, escaped) = (at + 2, true);
        }
    }

    fn unquoted(&self, text: &[u8], start: usize) -> Cell {
        let (mut at, mut escaped) = (start, false);
        while let Some(&byte) = text.get(at) {
            if self.escape == Escape::Backslash && byte == b'\\' {
                (at, escaped) = (at + 1, true);
            } else if self.ends.contains(&byte)
                || (byte == self.delimiter[0] && (self.delimiter.len() == 1 || text[at..].starts_with(&self.delimiter)))
            {
                break;
            }
            at += 1;
        }
        Cell { start, end: at.min(text.len()), quoted: false, escaped }
    }

    /// The start of the line after the one that `at` is in, whatever quotes it has.
    pub fn after_line(&self, text: &[u8], at: usize, is_last: bool) -> Option<usize> {
        let end = memchr2(self.ends[0], self.ends[1], &text[at..]).map_or(text.len(), |length| at + length);
        self.after_end(text, end, is_last)
    }

    #[inline]
    fn after_end(&self, text: &[u8], end: usize, is_last: bool) -> Option<usize> {
        match text[end..] {
            [b'\r', b'\n', ..] if self.ends[0] == b'\n' => Some(end + 2),
            [] | [b'\r'] => is_last.then_some(text.len()),
            _ => Some(end + 1),
        }
    }

    /// A cell's text, with its escapes still in it.
    #[inline]
    pub fn raw<'a>(text: &'a [u8], cell: &Cell, trim: bool) -> &'a [u8] {
        let mut raw = &text[cell.start..cell.end];
        if trim && !cell.quoted {
            while let [b' ' | b'\t', rest @ ..] | [rest @ .., b' ' | b'\t'] = raw {
                raw = rest;
            }
        }
        raw
    }

    pub fn unescape(&self, mut raw: &[u8], out: &mut Vec<u8>) {
        let escape = self.escape_sign();
        while let Some(at) = memchr(escape, raw).filter(|at| at + 1 < raw.len()) {
            out.extend_from_slice(&raw[..at]);
            let next = raw[at + 1];
            if self.escape == Escape::BackslashInQuotes && next != escape && Some(next) != self.quote {
                out.push(escape);
            }
            let known = b"ntrbfv".iter().position(|&letter| self.escape == Escape::Backslash && letter == next);
            out.push(known.map_or(next, |place| b"\n\t\r\x08\x0c\x0b"[place]));
            raw = &raw[at + 2..];
        }
        out.extend_from_slice(raw);
    }

    /// A cell for a message or a name.
    pub fn show(&self, text: &[u8], cell: &Cell, trim: bool) -> String {
        let (raw, mut value) = (Self::raw(text, cell, trim), Vec::new());
        if cell.escaped {
            self.unescape(raw, &mut value);
        } else {
            value.extend_from_slice(raw);
        }
        String::from_utf8_lossy(&value).into_owned()
    }

    /// Whether a record is no row: a comment, an empty line, or the end-of-file mark of DOS.
    #[inline]
    pub fn is_blank(&self, text: &[u8], cells: &[Cell], trim: bool) -> bool {
        match cells {
            [] => true,
            [only] => {
                self.skip_blank != Some(false) && !only.quoted && matches!(Self::raw(text, only, trim), [] | [0x1a])
            }
            _ => false,
        }
    }
}

fn is_space(byte: u8) -> bool {
    byte == b' ' || byte == b'\t'
}

/// Splits a line without quotes. Cells are too short for `memchr` to pay, so this finds the delimiters of 64 bytes at once.
#[inline]
fn split(text: &[u8], mut start: usize, end: usize, delimiter: u8, cells: &mut Vec<Cell>) {
    for at in (start..end).step_by(64) {
        let mut found = match text[at..].first_chunk() {
            Some(block) => places_of(delimiter, block),
            None => {
                places_of(delimiter, &std::array::from_fn(|place| text.get(at + place).copied().unwrap_or_default()))
            }
        };
        found &= u64::MAX >> 64usize.saturating_sub(end - at);
        cells.extend((0..found.count_ones()).map(|_| {
            let end = at + found.trailing_zeros() as usize;
            found &= found - 1;
            Cell { start: std::mem::replace(&mut start, end + 1), end, quoted: false, escaped: false }
        }));
    }
    cells.push(Cell { start, end, quoted: false, escaped: false });
}

/// A bit for each byte of the block that is `sign`, the first byte's being the lowest.
#[inline]
fn places_of(sign: u8, block: &[u8; 64]) -> u64 {
    // Multiplying by this moves the lowest bits of eight bytes into the highest byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let is_sign: [u8; 64] = std::array::from_fn(|place| u8::from(block[place] == sign));
    let words = is_sign.as_chunks().0.iter().rev();
    words.fold(0, |bits, word| (bits << 8) | (u64::from_le_bytes(*word).wrapping_mul(GATHER) >> 56))
}
