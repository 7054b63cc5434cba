//! Prints rows as delimited text.

use arrow::array::{Array, AsArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, SchemaRef};
use drover_common::{Error, Result};
use drover_connector_api::Rejects;
use drover_connector_api::convert::{Faults, Printer, Reason, Rules};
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

pub struct TextEncoder {
    format: TextOut,
    schema: SchemaRef,
    rules: Rules,
    packer: Packer,
    like_null: u64,
    /// The last row was one of NULLs, and gets its line end only if another follows.
    owes_line_end: bool,
}

impl TextEncoder {
    pub fn new(format: &TextOut, schema: &SchemaRef, rules: &Rules) -> Self {
        let packer = Packer::new(format.compression);
        let (format, schema, rules) = (format.clone(), schema.clone(), rules.clone());
        Self { format, schema, rules, packer, like_null: 0, owes_line_end: false }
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
        let printers = names.iter().map(|name| Ok((Printer::new(&field, name, &self.rules)?, Care::Whole, false)));
        let written = self.write_row(&printers.collect::<Result<Vec<_>>>()?, 0);
        self.like_null = 0;
        written.map_err(|(_, reason)| Error::user(format!("header: {reason}")))
    }

    /// Each column comes with whether it needs guarding against spreadsheets. An error names the column's place.
    #[inline]
    fn write_row(&mut self, columns: &[(Printer, Care, bool)], row: usize) -> Result<(), (usize, Reason)> {
        let row_start = self.packer.text.len();
        for (place, (printer, care, guard)) in columns.iter().enumerate() {
            match self.format.delimiter[..] {
                _ if place == 0 => {}
                [byte] => self.packer.text.push(byte),
                ref bytes => self.packer.text.extend_from_slice(bytes),
            }
            if printer.is_null(row) {
                self.packer.text.extend_from_slice(&self.format.null);
                continue;
            }
            let start = self.packer.text.len();
            printer.print(row, &mut self.packer.text).map_err(|reason| (place, reason))?;
            if *care != Care::None {
                if *guard && self.packer.text.get(start).is_some_and(|byte| FORMULA_STARTS.contains(byte)) {
                    self.packer.text.insert(start, b'\'');
                }
                self.protect(start, *care, place == 0).map_err(|reason| (place, reason))?;
            }
        }
        self.packer.text.extend_from_slice(&self.format.line_end);
        if self.format.encoding != encoding_rs::UTF_8 { self.encode(columns, row, row_start) } else { Ok(()) }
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
        let is_padded = matches!(value, [b' ' | b'\t', ..] | [.., b' ' | b'\t']);
        let looks_skipped =
            is_first && matches!(value, [] | [b'#', ..] | [0x1a] | [b'\\', b'.'] | [0xef, 0xbb, 0xbf, ..]);
        // In a file of one column, a reader that is told no delimiter could take these for one.
        let looks_split = self.schema.fields().len() == 1 && value.iter().any(|byte| b",;\t|\x01".contains(byte));
        if breaks_row
            || looks_split
            || is_padded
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
    fn encode(&mut self, columns: &[(Printer, Care, bool)], row: usize, start: usize) -> Result<(), (usize, Reason)> {
        let encoding = self.format.encoding;
        let encode = |text: &[u8]| match encoding.encode(&String::from_utf8_lossy(text)) {
            (bytes, _, false) => Some(bytes.into_owned()),
            _ => None,
        };
        if self.packer.text[start..].is_ascii() {
            return Ok(());
        }
        let Some(bytes) = encode(&self.packer.text[start..]) else {
            let is_at_fault = |(printer, ..): &(Printer, Care, bool)| {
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
            columns.push((
                printer,
                care,
                self.format.escape_formulas && is_text && !drover_connector_api::convert::holds_numbers(field),
            ));
        }
        // In a file of one column, an empty line is always a NULL.
        let null_rows = if columns.len() > 1 { self.format.null_rows } else { NullRows::Plain };
        let is_all_null = |row: usize| columns.iter().all(|(printer, ..)| printer.is_null(row));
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
                && let Err((place, reason)) = self.write_row(&columns, row)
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
