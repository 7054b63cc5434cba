//! Writes a table to a sheet. A value that Excel cannot hold exactly is written as text, and text is never a formula.

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, SchemaRef};
use drover_common::{Error, Params, Result};
use drover_connector_api::Rejects;
use drover_connector_api::convert::{self, Faults, Number, Printer, Reason, Rules, parse};
use rust_xlsxwriter::utility::{cell_range_absolute, quote_sheet_name};
use rust_xlsxwriter::{Format, Workbook, XlsxError};

use super::{DAY_MILLIS, FIRST_SOUND_DAY, LAST_DAY, MOST_ROWS, TABLE_RANGE, UNIX_EPOCH_DAY};
use crate::files::declared::Declared;
use crate::files::format::{Encoder, WriteFormat};

/// In units of UTF-16.
const LONGEST_TEXT: usize = 32_767;
/// Excel shows zeros in place of any more, and drops them when a cell is edited.
const MOST_DIGITS: usize = 15;

pub struct WorkbookOut {
    sheet: String,
}

impl WorkbookOut {
    pub fn new(params: &Params) -> Self {
        let sheet = params.text("sheet").unwrap_or_else(|| "Sheet1".to_owned());
        if let Err(error) = rust_xlsxwriter::utility::check_sheet_name(&sheet) {
            params.refuse("sheet", error);
        }
        Self { sheet }
    }
}

fn failure(error: XlsxError) -> Error {
    Error::system(format!("cannot write the workbook: {error}"))
}

impl WriteFormat for WorkbookOut {
    fn extension(&self) -> String {
        ".xlsx".to_owned()
    }

    fn is_text(&self) -> bool {
        true
    }

    fn rules(&self, rules: Rules) -> Result<Rules> {
        Ok(rules.exact_in_zone())
    }

    fn natural_type(&self, source: &DataType) -> DataType {
        source.clone()
    }

    fn encoder(&self, columns: &[Declared], schema: &SchemaRef, rules: &Rules) -> Result<Box<dyn Encoder>> {
        let (mut workbook, bold) = (Workbook::new(), Format::new().set_bold());
        let sheet = workbook.add_worksheet_with_constant_memory().map_err(failure)?;
        sheet.set_name(&self.sheet).and_then(|sheet| sheet.set_freeze_panes(1, 0)).map_err(failure)?;
        sheet.set_formula_result_default("");
        let styles: Vec<Style> = schema.fields().iter().map(|field| Style::of(field)).collect();
        for (place, (column, style)) in (0..).zip(columns.iter().zip(&styles)) {
            let width = style.width.max(column.name.chars().count() + 2).min(60);
            sheet.set_column_width(place, width as f64).map_err(failure)?;
            sheet.write_string_with_format(0, place, &column.name, &bold).map_err(failure)?;
        }
        let (schema, rules) = (schema.clone(), rules.clone());
        Ok(Box::new(SheetEncoder {
            workbook,
            schema,
            rules,
            styles,
            rows: 1,
            has_empty_rows: false,
            output: Vec::new(),
        }))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sort {
    Boolean,
    /// Excel's numbers are floats, so it holds any of these.
    Float,
    Number,
    Moment,
    Time,
    Text,
}

/// How a column's values are written. Excel shows `####` for a number that is wider than its column.
struct Style {
    sort: Sort,
    format: Format,
    width: usize,
}

impl Style {
    fn of(field: &Field) -> Self {
        let (sort, pattern, width) = match *field.data_type() {
            DataType::Boolean => (Sort::Boolean, "General".to_owned(), 8),
            DataType::Float32 | DataType::Float64 => (Sort::Float, "General".to_owned(), 14),
            DataType::Decimal128(_, scale @ 1..=30) => (Sort::Number, format!("0.{}", "0".repeat(scale as usize)), 18),
            ref whole if whole.is_integer() => (Sort::Number, "0".to_owned(), 17),
            _ if convert::holds_numbers(field) => (Sort::Number, "General".to_owned(), 14),
            DataType::Date32 => (Sort::Moment, "yyyy-mm-dd".to_owned(), 12),
            DataType::Timestamp(_, None) => (Sort::Moment, "yyyy-mm-dd hh:mm:ss".to_owned(), 20),
            DataType::Time64(_) => (Sort::Time, "hh:mm:ss".to_owned(), 10),
            _ => (Sort::Text, "General".to_owned(), 20),
        };
        Self { sort, format: Format::new().set_num_format(pattern), width }
    }

    /// The number that stands for a printed value, if Excel has one that is exact.
    fn number(&self, text: &[u8]) -> Option<f64> {
        let days = |micros: i64, first: i64, last: i64| {
            let millis = micros / 1000;
            let is_held = micros % 1000 == 0 && (first..=last).contains(&millis.div_euclid(DAY_MILLIS));
            is_held.then(|| millis as f64 / DAY_MILLIS as f64)
        };
        match self.sort {
            Sort::Float => parse::float64(text).filter(|number| number.is_normal() || text == b"0"),
            Sort::Number => {
                let digits = Number::scan(text)?.significant().0.len();
                let is_held =
                    |number: &f64| digits == 0 || (digits <= MOST_DIGITS && number.is_normal() && number.abs() < 1e15);
                parse::float64(text).filter(is_held)
            }
            Sort::Moment => {
                // A timestamp may have nanoseconds, which parsing would round.
                let micros = parse::timestamp(text).filter(|_| text.len() <= "2024-02-29 12:34:56.789".len())?;
                days(micros + UNIX_EPOCH_DAY * DAY_MILLIS * 1000, FIRST_SOUND_DAY, LAST_DAY)
            }
            Sort::Time => days(parse::time(text).filter(|_| text.len() <= "12:34:56.789".len())?, 0, 0),
            Sort::Boolean | Sort::Text => None,
        }
    }
}

struct SheetEncoder {
    workbook: Workbook,
    schema: SchemaRef,
    rules: Rules,
    styles: Vec<Style>,
    rows: u32,
    has_empty_rows: bool,
    output: Vec<u8>,
}

fn text_of(printer: &Printer, row: usize) -> Result<Option<String>, Reason> {
    if printer.is_null(row) {
        return Ok(None);
    }
    let mut text = Vec::new();
    printer.print(row, &mut text)?;
    let text = String::from_utf8(text).map_err(|error| error.to_string())?;
    if text.len() > LONGEST_TEXT && text.encode_utf16().count() > LONGEST_TEXT {
        return Err(format!("the text is longer than the {LONGEST_TEXT} characters that a cell holds"));
    }
    Ok(Some(text))
}

impl SheetEncoder {
    /// Returns how many values of another sort were written as text.
    fn write_row(&mut self, texts: Vec<Option<String>>) -> Result<u64, XlsxError> {
        let (sheet, row, mut as_text) = (self.workbook.worksheet_from_index(0)?, self.rows, 0);
        self.has_empty_rows |= texts.iter().all(Option::is_none);
        for (place, (text, style)) in (0..).zip(texts.into_iter().zip(&self.styles)) {
            let Some(text) = text else { continue };
            match style.number(text.as_bytes()) {
                Some(number) => sheet.write_number_with_format(row, place, number, &style.format)?,
                None if style.sort == Sort::Boolean => sheet.write_boolean(row, place, text == "true")?,
                // The library would leave the cell out, and that is NULL.
                None if text.is_empty() => sheet.write_formula(row, place, "=\"\"")?,
                None => {
                    as_text += u64::from(style.sort != Sort::Text);
                    sheet.write_string(row, place, text)?
                }
            };
        }
        self.rows += 1;
        Ok(as_text)
    }
}

impl Encoder for SheetEncoder {
    fn write(&mut self, batch: &RecordBatch, faults: &mut Faults, rejects: &mut Rejects) -> Result<()> {
        let (schema, mut as_text) = (self.schema.clone(), 0);
        let printers =
            schema.fields().iter().zip(batch.columns()).map(|(field, array)| Printer::new(field, array, &self.rules));
        let printers = printers.collect::<Result<Vec<_>>>()?;
        for row in 0..batch.num_rows() {
            let texts = printers.iter().zip(schema.fields()).map(|(printer, field)| {
                text_of(printer, row).unwrap_or_else(|reason| {
                    faults.add(row, field.name(), reason);
                    None
                })
            });
            let texts = texts.collect();
            if faults.contains(row) {
                continue;
            }
            if self.rows == MOST_ROWS {
                let most = MOST_ROWS - 1;
                return Err(Error::user(format!(
                    "a sheet holds {most} rows, and there are more; write CSV or Parquet"
                )));
            }
            as_text += self.write_row(texts).map_err(failure)?;
        }
        rejects.tally("numbers and times written as text, since Excel cannot hold them exactly", as_text);
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        if self.has_empty_rows {
            let sheet = quote_sheet_name(&self.workbook.worksheet_from_index(0).map_err(failure)?.name());
            let cells = cell_range_absolute(0, 0, self.rows - 1, self.styles.len().saturating_sub(1) as u16);
            self.workbook.define_name(TABLE_RANGE, &format!("={sheet}!{cells}")).map_err(failure)?;
        }
        self.workbook.save_to_writer(&mut self.output).map_err(failure)
    }

    fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }
}
