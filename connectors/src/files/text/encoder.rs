//! Prints rows as delimited text.

use arrow::array::{Array, AsArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, SchemaRef};
use drover_common::{Error, Result};
use drover_connector_api::Rejects;
use drover_connector_api::convert::{Faults, Printer, Reason, Rules, print};
use drover_connector_api::nulls::PresentCells;
use memchr::memchr;

use super::dialect::Flavour;
use super::packer::Packer;
use super::write::{NullRows, TextOut};
use crate::files::format::Encoder;

/// What a spreadsheet takes for the start of a formula.
const FORMULA_STARTS: &[u8] = b"=+-@\t\r";

/// How much of a printed cell must be looked at.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Care {
    None,
    /// It has no sign of the format's in it, but may have spaces around it, or look like NULL.
    Edges,
    Whole,
}

struct Column<'a> {
    printer: Printer<'a>,
    care: Care,
    /// Its texts need guarding against spreadsheets.
    escapes_formulas: bool,
}

pub struct TextEncoder {
    format: TextOut,
    schema: SchemaRef,
    rules: Rules,
    packer: Packer,
    /// A NULL and a delimiter, once for each column.
    null_cells: Vec<u8>,
    like_null: u64,
    /// The last row was one of NULLs, and gets its line end only if another follows.
    owes_line_end: bool,
}

impl TextEncoder {
    pub fn new(format: &TextOut, schema: &SchemaRef, rules: &Rules) -> Self {
        let packer = Packer::new(format.compression);
        let (format, schema, rules) = (format.clone(), schema.clone(), rules.clone());
        let null_cells = [&format.null[..], &format.delimiter].concat().repeat(schema.fields().len());
        Self { format, schema, rules, packer, null_cells, like_null: 0, owes_line_end: false }
    }

    /// Looks at a whole column once, to spare looking at each of its cells.
    fn care(&self, field: &Field, array: &dyn Array, printer: &Printer) -> Care {
        let format = &self.format;
        let signs = [b'\n', b'\r', b'"', format.delimiter[0], format.line_end[0]];
        let texts = array.as_string_opt::<i32>().filter(|_| *field.data_type() == DataType::Utf8);
        match printer.alphabet().or_else(|| texts.map(|texts| texts.value_data())) {
            Some(bytes) if signs.iter().all(|&sign| memchr(sign, bytes).is_none()) => {
                let may_look_null = !format.null.is_empty() && format.null.iter().all(|byte| bytes.contains(byte));
                if texts.is_some() || may_look_null { Care::Edges } else { Care::None }
            }
            _ => Care::Whole,
        }
    }

    pub fn write_header<'a>(&mut self, names: impl Iterator<Item = &'a String>) -> Result<()> {
        let names: Vec<StringArray> = names.map(|name| vec![name.as_str()].into()).collect();
        let field = Field::new("header", DataType::Utf8, false);
        let column = |name| {
            Ok(Column { printer: Printer::new(&field, name, &self.rules)?, care: Care::Whole, escapes_formulas: false })
        };
        let columns = names.iter().map(|name| column(name)).collect::<Result<Vec<_>>>()?;
        let written = self.write_row(&columns, 0..columns.len(), 0);
        self.like_null = 0;
        written.map_err(|(_, reason)| Error::user(format!("header: {reason}")))
    }

    /// `present` has the places of the columns that are not NULL. An error names its column's place.
    #[inline(always)]
    fn write_row(
        &mut self,
        columns: &[Column],
        present: impl Iterator<Item = usize>,
        row: usize,
    ) -> Result<(), (usize, Reason)> {
        let (row_start, mut written) = (self.packer.text.len(), 0);
        for place in present {
            self.write_nulls(place - written);
            let (Column { printer, care, escapes_formulas }, start) = (&columns[place], self.packer.text.len());
            printer.print(row, &mut self.packer.text).map_err(|reason| (place, reason))?;
            if *care != Care::None {
                if *escapes_formulas && self.packer.text.get(start).is_some_and(|byte| FORMULA_STARTS.contains(byte)) {
                    self.packer.text.insert(start, b'\'');
                }
                let value = &self.packer.text[start..];
                // Most texts are known to be harmless without a call.
                if *care == Care::Whole || place == 0 || is_padded(value) || value.len() == self.format.null.len() {
                    self.protect(start, *care, place == 0).map_err(|reason| (place, reason))?;
                }
            }
            append_sign(&self.format.delimiter, &mut self.packer.text);
            written = place + 1;
        }
        self.write_nulls(columns.len() - written);
        let last_delimiter = self.packer.text.len().saturating_sub(self.format.delimiter.len());
        self.packer.text.truncate(last_delimiter.max(row_start));
        append_sign(&self.format.line_end, &mut self.packer.text);
        if self.format.encoding != encoding_rs::UTF_8 { self.encode(columns, row, row_start) } else { Ok(()) }
    }

    #[inline(always)]
    fn write_nulls(&mut self, count: usize) {
        if count > 0 {
            let bytes = count * (self.format.null.len() + self.format.delimiter.len());
            print::span(&self.null_cells, 0..bytes, &mut self.packer.text);
        }
    }

    /// Quotes the value from `start` on if a reader would misread it. Plain text has no way to.
    fn protect(&mut self, start: usize, care: Care, is_first: bool) -> Result<(), Reason> {
        let (format, value) = (&self.format, &self.packer.text[start..]);
        let breaks_row = care == Care::Whole && format.breaks_row(value);
        if !format.is_csv {
            if value == format.null {
                // With an empty nullFormat, the job has chosen a file in which NULL and empty text are one.
                if !value.is_empty() {
                    return Err(
                        "the value equals nullFormat, and would be read as NULL; set another, or write csv".into()
                    );
                }
                self.like_null += 1;
            }
            let why = "the value holds the delimiter or a line end, which plain text cannot; write csv, orc or parquet";
            return if breaks_row { Err(why.to_owned()) } else { Ok(()) };
        }
        let looks_skipped =
            is_first && matches!(value, [] | [b'#', ..] | [0x1a] | [b'\\', b'.'] | [0xef, 0xbb, 0xbf, ..]);
        // In a file of one column, a reader that is told no delimiter could take these for one.
        let looks_split = self.schema.fields().len() == 1 && value.iter().any(|byte| b",;\t|\x01".contains(byte));
        if breaks_row
            || looks_split
            || is_padded(value)
            || looks_skipped
            || value == format.null
            || (care == Care::Whole && value.contains(&b'"'))
        {
            let escape = if format.flavour == Flavour::Spark { b'\\' } else { b'"' };
            quote_in_place(&mut self.packer.text, start, escape);
        }
        Ok(())
    }

    /// Turns the row from `start` on into the file's encoding.
    fn encode(&mut self, columns: &[Column], row: usize, start: usize) -> Result<(), (usize, Reason)> {
        let encoding = self.format.encoding;
        let encode = |text: &[u8]| match encoding.encode(&String::from_utf8_lossy(text)) {
            (bytes, _, false) => Some(bytes.into_owned()),
            _ => None,
        };
        if self.packer.text[start..].is_ascii() {
            return Ok(());
        }
        let Some(bytes) = encode(&self.packer.text[start..]) else {
            let is_at_fault = |Column { printer, .. }: &Column| {
                let mut value = Vec::new();
                !printer.is_null(row) && printer.print(row, &mut value).is_ok() && encode(&value).is_none()
            };
            let place = columns.iter().position(is_at_fault).unwrap_or_default();
            return Err((place, format!("the value has a character that the encoding {} lacks", encoding.name())));
        };
        self.packer.text.truncate(start);
        self.packer.text.extend(bytes);
        Ok(())
    }
}

impl Encoder for TextEncoder {
    fn write(&mut self, batch: &RecordBatch, faults: &mut Faults, rejects: &mut Rejects) -> Result<()> {
        let schema = self.schema.clone();
        let mut columns = Vec::new();
        for (field, array) in schema.fields().iter().zip(batch.columns()) {
            let printer = Printer::new(field, array, &self.rules)?;
            let care = self.care(field, array, &printer);
            let is_text = matches!(field.data_type(), DataType::Utf8 | DataType::Binary);
            let escapes_formulas =
                self.format.escape_formulas && is_text && !drover_connector_api::convert::holds_numbers(field);
            columns.push(Column { printer, care, escapes_formulas });
        }
        let present = PresentCells::new(batch.num_rows(), columns.iter().map(|column| column.printer.nulls()));
        // In a file of one column, an empty line is always a NULL.
        let null_rows = if columns.len() > 1 { self.format.null_rows } else { NullRows::Plain };
        let is_all_null = |row: usize| present.of_row(row).next().is_none();
        if null_rows == NullRows::Dirty {
            let reason = "a row of nothing but NULLs would be read as a spreadsheet's empty row; set nullFormat, if \
                          only to \"\", here and in the reader";
            for row in (0..batch.num_rows()).filter(|row| is_all_null(*row)) {
                faults.add(row, schema.field(0).name(), reason.to_owned());
            }
        }
        if self.owes_line_end {
            self.packer.text.extend_from_slice(&self.format.line_end);
        }
        for row in 0..batch.num_rows() {
            let start = self.packer.text.len();
            if !faults.contains(row)
                && let Err((place, reason)) = self.write_row(&columns, present.of_row(row), row)
            {
                self.packer.text.truncate(start);
                faults.add(row, schema.field(place).name(), reason);
            }
        }
        if null_rows == NullRows::OpenAtTheEnd {
            let last_row = (0..batch.num_rows()).rfind(|row| !faults.contains(*row));
            self.owes_line_end = last_row.map_or(self.owes_line_end, is_all_null);
        }
        if self.owes_line_end {
            self.packer.text.truncate(self.packer.text.len() - self.format.line_end.len());
        }
        rejects.tally("empty texts written as the empty nullFormat", std::mem::take(&mut self.like_null));
        self.packer.pack()
    }

    fn finish(&mut self) -> Result<()> {
        self.packer.finish()
    }

    fn output(&mut self) -> &mut Vec<u8> {
        self.packer.output()
    }
}

#[inline]
fn is_padded(value: &[u8]) -> bool {
    matches!(value, [b' ' | b'\t', ..] | [.., b' ' | b'\t'])
}

/// A delimiter or a line end. Most are one byte, which needs no call.
#[inline(always)]
fn append_sign(sign: &[u8], text: &mut Vec<u8>) {
    match sign {
        [byte] => text.push(*byte),
        bytes => text.extend_from_slice(bytes),
    }
}

/// Quotes the end of `text`, from `start` on. A value may be too large to copy aside.
fn quote_in_place(text: &mut Vec<u8>, start: usize, escape: u8) {
    let mut unmoved = text.len();
    let mut shift = 1 + memchr::memchr2_iter(b'"', escape, &text[start..]).count();
    text.resize(unmoved + shift + 1, b'"');
    while let Some(quote) = memchr::memrchr2(b'"', escape, &text[start..unmoved]).map(|at| start + at) {
        text.copy_within(quote..unmoved, quote + shift);
        (unmoved, shift) = (quote, shift - 1);
        text[quote + shift] = escape;
    }
    text.copy_within(start..unmoved, start + 1);
    text[start] = b'"';
}
