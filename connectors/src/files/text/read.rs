//! Reads delimited text into columns of text.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullBufferBuilder, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Fields};
use drover_common::{Error, Params, Result};
use drover_connector_api::{BatchLimit, DirtyRow, columns, convert};
use encoding_rs::Encoding;

use super::compression::Compression;
use super::cut::cuts;
use super::dialect::Dialect;
use super::head::Head;
use super::records::Records;
use super::zip;
use crate::files::format::{Decoded, Decoder, Part, Projection, ReadFormat};
use crate::files::store::{Input, read_error};

pub struct TextIn {
    dialect: Dialect,
    encoding: &'static Encoding,
    compression: Compression,
    skip_lines: Option<u64>,
    has_header: bool,
    null: Option<Vec<u8>>,
    /// Whether a row with nothing in any field is known to be a row: of NULLs, or in Hive of empty texts.
    has_empty_rows: bool,
}

impl TextIn {
    pub fn new(params: &Params) -> Self {
        Self::with_dialect(params, false)
    }

    pub fn for_hive(params: &Params) -> Self {
        Self::with_dialect(params, true)
    }

    fn with_dialect(params: &Params, is_hive: bool) -> Self {
        let (dialect, null) = (Dialect::new(params, is_hive), params.exact_text("nullFormat"));
        let null = null.or_else(|| is_hive.then(|| "\\N".to_owned()));
        Self {
            has_empty_rows: null.as_deref() == Some("") || (is_hive && dialect.skip_blank.is_none()),
            dialect,
            encoding: super::encoding(params),
            compression: Compression::to_read(params),
            skip_lines: params.number("skipLines"),
            has_header: params.flag("skipHeader").unwrap_or_default(),
            null: null.map(String::into_bytes),
        }
    }

    /// Whether an empty line in a file of one column is a row.
    fn keeps_empty_lines(&self) -> bool {
        self.dialect.skip_blank.map_or(self.has_empty_rows, |skip| !skip)
    }

    fn field(&self, head: &Head, place: usize) -> Field {
        let mut field = convert::field(&head.name(place), DataType::Utf8, "text");
        if !self.has_header {
            field.metadata_mut().insert(columns::UNNAMED.to_owned(), "true".to_owned());
        }
        field
    }

    /// The records of a part, after any title. A part of a plain file is a range of bytes, and else a zip entry.
    fn records(&self, file: &Input, part: Part) -> Result<Records> {
        let (contents, offset) = match self.compression {
            Compression::None => (Box::new(file.stream(part.start..part.end)) as _, part.start),
            compression => (compression.open(file, part)?, 0),
        };
        let mut records = Records::new(contents, offset, self.encoding, &self.dialect)?;
        records.skip_lines(self.skip_lines.filter(|_| offset == 0).unwrap_or_default())?;
        Ok(records)
    }

    /// The head of the file or zip entry that a part belongs to. `None` if it has no columns.
    fn head(&self, file: &Input, part: Part) -> Result<Option<Head>> {
        let whole = if self.compression == Compression::None { whole(file) } else { part };
        let head = Head::read(self.records(file, whole)?, self.has_header)?;
        let has_rows = !self.has_header && self.keeps_empty_lines() && head.has_blank_lines();
        Ok((has_rows || !head.is_empty()).then_some(head))
    }

    /// Where the rows start in a file whose bytes can be searched undecoded. `None` for any other.
    fn rows_start(&self, file: &Input, head: &Head) -> Result<Option<u64>> {
        let text = file.read(0..file.size().min(64 * 1024 + head.bytes as u64)).map_err(read_error)?;
        let Dialect { delimiter, quote, backslash, ends, .. } = &self.dialect;
        // In GBK and its like, the second byte of a character may be any from `0` on.
        let signs_are_plain = delimiter.iter().chain(quote).chain(ends).all(|&byte| byte < b'0');
        let (marked, mut at) = Encoding::for_bom(&text).unwrap_or((self.encoding, 0));
        let is_searchable = marked == encoding_rs::UTF_8 || (marked.is_ascii_compatible() && signs_are_plain);
        if *backslash || marked != self.encoding || !is_searchable {
            return Ok(None);
        }
        let mut find = || {
            for _ in 0..self.skip_lines.unwrap_or_default() {
                at = self.dialect.after_line(&text, at, false)?;
            }
            let mut cells = Vec::new();
            while self.dialect.is_blank(&text, &cells, self.dialect.trim != Some(false)) {
                at = self.dialect.record(&text, at, false, &mut cells)?.next;
            }
            Some(at as u64)
        };
        Ok(find())
    }
}

fn whole(file: &Input) -> Part {
    Part { end: file.size(), ..Part::default() }
}

impl ReadFormat for TextIn {
    fn parts(&self, file: &Input, bytes: u64) -> Result<Vec<Part>> {
        let part = |place, entry| Part { start: place, end: place + 1, entry, ..Part::default() };
        match self.compression {
            Compression::None => {}
            Compression::Zip => {
                return Ok(zip::entries(file)?.into_iter().map(|(place, entry)| part(place, Some(entry))).collect());
            }
            _ => return Ok(vec![part(0, None)]),
        }
        let Some(head) = self.head(file, whole(file))? else { return Ok(Vec::new()) };
        let mut bounds = vec![0];
        if bytes < file.size()
            && let Some(rows_start) = self.rows_start(file, &head)?
        {
            bounds.extend(cuts(file, &self.dialect, rows_start, bytes).map_err(read_error)?);
        }
        bounds.push(file.size());
        let part = |&[start, end]: &[u64; 2]| Part {
            start,
            end,
            rows: (end - start) / head.bytes_per_row() as u64,
            ..Part::default()
        };
        Ok(bounds.array_windows().map(part).collect())
    }

    fn most_parts(&self, file: &Input, bytes: u64) -> Result<u64> {
        match self.compression {
            Compression::None => Ok(file.size().div_ceil(bytes)),
            _ => Ok(self.parts(file, bytes)?.len() as u64),
        }
    }

    fn decoder(&self, file: &Input, part: Part, projection: Projection) -> Result<Option<Box<dyn Decoder>>> {
        let Some(head) = self.head(file, part.clone())? else { return Ok(None) };
        head.refuse_garbled_header(projection.is_none(), self.encoding.name())?;
        if projection != Some(&[0]) {
            head.refuse_other_delimiter(&self.dialect.delimiter)?;
        }
        if self.skip_lines.is_none() {
            head.refuse_title()?;
        }
        let mut records = self.records(file, part.clone())?;
        if self.has_header && (part.start == 0 || self.compression != Compression::None) {
            records.advance_to_row()?;
        }
        let places = projection.map_or_else(|| (0..head.width()).collect(), <[usize]>::to_vec);
        Ok(Some(Box::new(TextDecoder {
            names: (0..head.width()).map(|place| head.name(place)).collect(),
            fields: places.iter().map(|&place| self.field(&head, place)).collect(),
            keeps_empty_lines: self.keeps_empty_lines() && head.width() == 1 && places == [0],
            has_empty_rows: self.has_empty_rows,
            columns: places.into_iter().map(Column::new).collect(),
            records,
            null: self.null.clone(),
            encoding: self.encoding,
            width: head.width(),
            trim: self.dialect.trim.unwrap_or(head.is_padded() && !self.dialect.delimiter.ends_with(b" ")),
            reads_all: projection.is_none(),
        })))
    }
}

struct Column {
    place: usize,
    text: Vec<u8>,
    ends: Vec<i32>,
    nulls: NullBufferBuilder,
}

impl Column {
    fn new(place: usize) -> Self {
        Self { place, text: Vec::new(), ends: vec![0], nulls: NullBufferBuilder::new(0) }
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        // The next batch is likely to be as large.
        let likely = |length: usize| (length * 9 / 8).min(BatchLimit::default().bytes * 2);
        let (text, mut ends) =
            (Vec::with_capacity(likely(self.text.len())), Vec::with_capacity(likely(self.ends.len())));
        ends.push(0);
        let (text, ends) = (std::mem::replace(&mut self.text, text), std::mem::replace(&mut self.ends, ends));
        let array = StringArray::try_new(OffsetBuffer::new(ends.into()), text.into(), self.nulls.finish());
        Ok(Arc::new(array.map_err(Error::internal)?))
    }
}

struct TextDecoder {
    records: Records,
    names: Vec<String>,
    fields: Fields,
    columns: Vec<Column>,
    null: Option<Vec<u8>>,
    encoding: &'static Encoding,
    /// How many fields the file's rows should have.
    width: usize,
    reads_all: bool,
    has_empty_rows: bool,
    keeps_empty_lines: bool,
    trim: bool,
}

impl TextDecoder {
    fn has_extra_values(&self) -> bool {
        self.records.cells.iter().skip(self.width).any(|cell| cell.start < cell.end)
    }

    /// Spreadsheets save an empty row like this, and databases a row of NULLs.
    #[inline]
    fn has_only_delimiters(&self) -> bool {
        let cells = &self.records.cells;
        cells.len() > 1 && cells.iter().all(|cell| cell.start == cell.end && !cell.quoted) && !self.has_empty_rows
    }

    #[inline]
    fn is_blank(&self) -> bool {
        let Records { dialect, text, cells, .. } = &self.records;
        if self.keeps_empty_lines && matches!(cells[..], [only] if only.start == only.end) {
            return false;
        }
        // A line of spaces can be a value only in a file of one column.
        dialect.is_blank(text, cells, self.trim || self.width > 1)
            || (dialect.skip_blank == Some(true) && self.has_only_delimiters())
    }

    /// Why the current record cannot be a row.
    #[inline]
    fn fault(&self) -> Option<String> {
        let (line, given) = (self.records.line(), self.records.cells.len());
        let needed = self.columns.last().map_or(0, |column| column.place.saturating_add(1));
        if !line.is_ascii() && simdutf8::basic::from_utf8(line).is_err() {
            Some(format!("the text is not valid {}; set encoding to that of the file", self.encoding.name()))
        } else if self.records.flaw.is_some() {
            Some("text follows a closing quote; check fieldDelimiter and csvReaderConfig.useTextQualifier".to_owned())
        } else if self.records.dialect.skip_blank.is_none() && self.has_only_delimiters() {
            Some("every field is empty; set csvReaderConfig.skipEmptyRecords to true to skip such rows, or to false to copy them".to_owned())
        } else if given < needed || (self.reads_all && self.has_extra_values()) {
            Some(format!("the row has {given} fields, but {needed} are expected"))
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
            let is_null = !cell.quoted && self.null.as_deref() == Some(raw);
            match (is_null, cell.escaped) {
                (true, _) => {}
                (false, true) => dialect.unescape(raw, &mut column.text),
                (false, false) => match text[cell.start..].first_chunk::<32>() {
                    // A copy of a fixed size needs no call, and most cells are shorter.
                    Some(chunk) if raw.len() <= chunk.len() && !self.trim => {
                        column.text.extend_from_slice(chunk);
                        column.text.truncate(column.text.len() - chunk.len() + raw.len());
                    }
                    _ => column.text.extend_from_slice(raw),
                },
            }
            column.nulls.append(!is_null);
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
        let (mut bytes, mut blank, mut trimmed, mut wide) = (0, 0, 0, 0);
        while decoded.rows + decoded.dirty.len() < limit.rows && bytes < limit.bytes && self.records.advance()? {
            bytes += self.records.line().len();
            if self.is_blank() {
                blank += 1;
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
            ("values read without the spaces around them (csvReaderConfig.trimWhitespace)", trimmed),
            ("rows with more fields than the file's first rows", wide),
        ];
        Ok((bytes > 0).then_some(decoded))
    }
}
