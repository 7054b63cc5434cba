//! A file of text, whatever its codec and encoding: its parts, and their records.

use drover_common::{Params, Result};
use encoding_rs::Encoding;

use super::compression::{Compression, Contents};
use super::cut::cuts;
use super::dialect::{Dialect, Escape};
use super::records::Records;
use super::zip;
use crate::files::ahead::ReadAhead;
use crate::files::format::Part;
use crate::files::store::{Input, read_error};

/// A smaller file is unpacked before a thread would pay.
const WORTH_A_THREAD: u64 = 256 * 1024;
const PEEKED_BYTES: u64 = 4096;

/// What a job says of how its text is stored.
#[derive(Clone, Copy)]
pub struct Storage {
    pub encoding: &'static Encoding,
    compression: Option<Compression>,
}

impl Storage {
    pub fn new(params: &Params) -> Self {
        Self { encoding: super::encoding(params), compression: Compression::to_read(params) }
    }

    pub fn open(self, input: &Input) -> Result<TextFile<'_>> {
        let compression = self.compression.map_or_else(|| Compression::of_file(input), Ok)?;
        Ok(TextFile { input, encoding: self.encoding, compression })
    }
}

/// A part of a plain file is a range of bytes. A compressed file is one part, and an archive has one for each entry.
#[derive(Clone, Copy)]
pub struct TextFile<'a> {
    input: &'a Input,
    encoding: &'static Encoding,
    compression: Compression,
}

impl TextFile<'_> {
    pub fn is_plain(&self) -> bool {
        self.compression == Compression::None
    }

    /// The parts that each start a text: one, unless this is an archive.
    pub fn texts(&self) -> Result<Vec<Part>> {
        let part = |start, entry| Part { start, end: start + 1, entry, ..Part::default() };
        Ok(match self.compression {
            Compression::None => vec![self.whole(&Part::default())],
            Compression::Zip => {
                zip::entries(self.input)?.into_iter().map(|(at, entry)| part(at, Some(entry))).collect()
            }
            _ => vec![part(0, None)],
        })
    }

    /// The text that a part belongs to.
    pub fn whole(&self, part: &Part) -> Part {
        if self.is_plain() { Part { end: self.input.size(), ..Part::default() } } else { part.clone() }
    }

    pub fn starts_text(&self, part: &Part) -> bool {
        part.start == 0 || !self.is_plain()
    }

    pub fn ends_text(&self, part: &Part) -> bool {
        part.end >= self.input.size() || !self.is_plain()
    }

    pub fn most_parts(&self, bytes: u64) -> Result<u64> {
        if self.is_plain() { Ok(self.input.size().div_ceil(bytes)) } else { Ok(self.texts()?.len() as u64) }
    }

    /// For a look at the first records of a part.
    pub fn first_records(&self, part: &Part, dialect: &Dialect) -> Result<Records> {
        self.records_of(self.contents(part)?, part, dialect)
    }

    pub fn all_records(&self, part: &Part, dialect: &Dialect) -> Result<Records> {
        let mut contents = self.contents(part)?;
        if !self.is_plain() && self.input.size() > WORTH_A_THREAD {
            contents = Box::new(ReadAhead::start(contents)?);
        }
        self.records_of(contents, part, dialect)
    }

    fn contents(&self, part: &Part) -> Result<Contents> {
        match self.compression {
            Compression::None => Ok(Box::new(self.input.stream(part.start..part.end))),
            codec => codec.open(self.input, part),
        }
    }

    fn records_of(&self, contents: Contents, part: &Part, dialect: &Dialect) -> Result<Records> {
        Records::new(contents, if self.is_plain() { part.start } else { 0 }, self.encoding, dialect)
    }

    /// Cuts a plain file into parts of about `bytes`. The first takes in `skipped_lines`, and the record after them,
    /// which ends within about `head_bytes`.
    pub fn cut(&self, dialect: &Dialect, skipped_lines: u64, head_bytes: usize, bytes: u64) -> Result<Vec<Part>> {
        let mut bounds = vec![0];
        if bytes < self.input.size()
            && let Some(rows_start) = self.rows_start(dialect, skipped_lines, head_bytes)?
        {
            for cut in cuts(self.input, dialect, rows_start, bytes).map_err(read_error)? {
                bounds.extend(self.has_value_at(dialect, cut)?.then_some(cut));
            }
        }
        bounds.push(self.input.size());
        Ok(bounds.array_windows().map(|&[start, end]| Part { start, end, ..Part::default() }).collect())
    }

    /// Whether the line that starts at `at` has a value. A part must start with one, so that the part before it knows
    /// that its last lines of bare delimiters lie inside the table.
    fn has_value_at(&self, dialect: &Dialect, at: u64) -> Result<bool> {
        let text = self.input.read(at..self.input.size().min(at + PEEKED_BYTES)).map_err(read_error)?;
        let first = text.iter().find(|byte| !dialect.delimiter.contains(byte) && !b" \t\x1a".contains(byte));
        Ok(first.is_some_and(|byte| !dialect.ends.contains(byte) && Some(*byte) != dialect.comment))
    }

    /// Where the rows start in a file whose bytes can be searched undecoded. `None` for any other.
    fn rows_start(&self, dialect: &Dialect, skipped_lines: u64, head_bytes: usize) -> Result<Option<u64>> {
        let text = self.input.read(0..self.input.size().min(64 * 1024 + head_bytes as u64)).map_err(read_error)?;
        let Dialect { delimiter, quote, ends, .. } = dialect;
        // In GBK and its like, the second byte of a character may be any from `0` on.
        let signs_are_plain = delimiter.iter().chain(quote).chain(ends).all(|&byte| byte < b'0');
        let (marked, mut at) = Encoding::for_bom(&text).unwrap_or((self.encoding, 0));
        let is_searchable = marked == encoding_rs::UTF_8 || (marked.is_ascii_compatible() && signs_are_plain);
        if dialect.escape != Escape::DoubledQuote || marked != self.encoding || !is_searchable {
            return Ok(None);
        }
        let mut find = || {
            for _ in 0..skipped_lines {
                at = dialect.after_line(&text, at, false)?;
            }
            let mut cells = Vec::new();
            while dialect.is_blank(&text, &cells, dialect.trim != Some(false)) {
                at = dialect.record(&text, at, false, &mut cells)?.next;
            }
            Some(at as u64)
        };
        Ok(find())
    }
}
