//! Turns a batch into the driver's values, and sets aside the rows that the columns cannot hold unchanged.

use std::borrow::Cow;
use std::num::FpCategory;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch, StringArray};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Field, Float32Type, Float64Type, Int16Type, Int32Type,
    Int64Type, Schema, Time64MicrosecondType, TimeUnit, TimestampMicrosecondType, UInt8Type,
};
use drover_common::{Error, Result};
use drover_connector_api::convert::{Faults, Rules, cast, days_from_civil, refusal};
use drover_connector_api::{Rejects, originals};
use jiff::civil;
use jiff::fmt::temporal::Pieces;
use tiberius::ColumnData;
use tiberius::numeric::Numeric;

use super::charset::Charset;
use super::destination::Destination;
use crate::sqlserver::dictionary::ColumnDefinition;
use crate::sqlserver::times::{DAY, MICROSECOND, MINUTE, Point, SECOND};
use crate::sqlserver::types::{FINEST, MONEY_SCALE, SqlType};
use crate::sqlserver::{quote, values};

/// The driver loads no longer value into a column of `max` length.
const LONGEST_IN_MAX: usize = 0xffff;
const WIDEST_OFFSET_MINUTES: u16 = 14 * 60;

type Cell = ColumnData<'static>;

pub enum Cells {
    Text(StringArray),
    Bytes(BinaryArray),
    Fixed(Vec<Cell>),
}

impl Cells {
    pub fn get(&self, row: usize) -> ColumnData<'_> {
        match self {
            Self::Text(texts) => ColumnData::String(texts.is_valid(row).then(|| Cow::Borrowed(texts.value(row)))),
            Self::Bytes(bytes) => ColumnData::Binary(bytes.is_valid(row).then(|| Cow::Borrowed(bytes.value(row)))),
            Self::Fixed(cells) => cells[row].clone(),
        }
    }

    /// A byte of UTF-8 may become two of UTF-16.
    pub fn is_too_long_for_bulk(&self, row: usize) -> bool {
        match self {
            Self::Text(texts) => 2 * texts.value(row).len() > LONGEST_IN_MAX,
            Self::Bytes(bytes) => bytes.value(row).len() > LONGEST_IN_MAX,
            Self::Fixed(_) => false,
        }
    }

    /// For the temporary table, which takes decimals as text, and gets its long values later.
    pub fn staged(&self, row: usize) -> ColumnData<'_> {
        match self.get(row) {
            number @ ColumnData::Numeric(_) => ColumnData::String(values::text(&number).map(Cow::Owned)),
            ColumnData::String(_) if self.is_too_long_for_bulk(row) => ColumnData::String(None),
            ColumnData::Binary(_) if self.is_too_long_for_bulk(row) => ColumnData::Binary(None),
            cell => cell,
        }
    }

    fn is_null(&self, row: usize) -> bool {
        values::is_null(&self.get(row))
    }
}

pub struct Encoded {
    pub original: RecordBatch,
    /// One for each column that is written.
    pub columns: Vec<Cells>,
    /// The places of the rows that are fit to load.
    pub rows: Vec<usize>,
    /// The driver cannot load one of its values straight into the table.
    pub needs_stage: bool,
}

pub struct Encoder<'a> {
    pub destination: &'a Destination,
    pub charsets: &'a [Charset],
    /// That of the split's layout.
    pub source: &'a Schema,
    pub rules: &'a Rules,
    pub empty_as_null: bool,
}

impl Encoder<'_> {
    pub fn encode(&self, batch: RecordBatch, rejects: &mut Rejects) -> Result<Encoded> {
        let (batch, originals) = originals::detach(batch, self.source.fields().len())?;
        let (mut faults, mut columns, mut needs_stage) = (Faults::default(), Vec::new(), false);
        for (place, column) in self.destination.columns() {
            let (field, charset) = (self.source.field(place), self.charsets[place]);
            let array = &match originals.get(place).filter(|texts| texts.logical_null_count() < texts.len()) {
                Some(with_offsets) => arrow::compute::cast(with_offsets, &DataType::Utf8).map_err(Error::internal)?,
                None => batch.column(place).clone(),
            };
            let cells =
                ColumnEncoder { column, field, rules: self.rules, faults: &mut faults }.encode(array, charset)?;
            if let Some(texts) = array.as_string_opt::<i32>()
                && !self.empty_as_null
                && column.type_.data_type().is_numeric()
            {
                let empty = texts.iter().enumerate().filter(|(_, text)| *text == Some(""));
                empty.for_each(|(row, _)| faults.add(row, field.name(), "an empty text is not a number"));
            }
            let nulls = (0..array.len()).filter(|row| cells.is_null(*row));
            if !column.is_nullable && self.destination.is_plain {
                nulls.for_each(|row| faults.add(row, field.name(), format!("{} takes no NULL", column.name)));
            } else if self.destination.key.contains(&place) {
                // A unique index takes NULLs for equal, so each such row would replace the one before.
                nulls.for_each(|row| faults.add(row, field.name(), "a row cannot be matched by a key that is NULL"));
            }
            needs_stage |= match &cells {
                Cells::Text(texts) if !texts.iter().flatten().all(|text| charset.is_encoded_rightly(text)) => true,
                Cells::Text(_) | Cells::Bytes(_) => (0..array.len()).any(|row| cells.is_too_long_for_bulk(row)),
                Cells::Fixed(_) => false,
            };
            columns.push(cells);
        }
        faults.reject(&batch, rejects)?;
        let rows = (0..batch.num_rows()).filter(|row| !faults.contains(*row)).collect();
        Ok(Encoded { original: batch, columns, rows, needs_stage })
    }
}

struct ColumnEncoder<'a> {
    column: &'a ColumnDefinition,
    field: &'a Field,
    rules: &'a Rules,
    faults: &'a mut Faults,
}

impl ColumnEncoder<'_> {
    fn encode(&mut self, given: &ArrayRef, charset: Charset) -> Result<Cells> {
        use SqlType::*;
        let type_ = self.column.type_;
        let wanted = match type_ {
            Date | Time(_) | SmallDateTime | DateTime | DateTime2(_) | DateTimeOffset(_) => return self.times(given),
            TinyInt => DataType::UInt8,
            _ => type_.data_type(),
        };
        let array = cast(self.field, given, &wanted, self.rules, self.faults)?;
        // The server has no infinity or NaN, and no number between zero and the least normal one.
        let is_held = |category| matches!(category, FpCategory::Normal | FpCategory::Zero);
        let decimal =
            |scale| move |value: Option<i128>| ColumnData::Numeric(value.map(|n| Numeric::new_with_scale(n, scale)));
        Ok(match type_ {
            Bit => Cells::Fixed(array.as_boolean().iter().map(ColumnData::Bit).collect()),
            TinyInt => self.numbers::<UInt8Type>(&array, ColumnData::U8, |_| true),
            SmallInt => self.numbers::<Int16Type>(&array, ColumnData::I16, |_| true),
            Int => self.numbers::<Int32Type>(&array, ColumnData::I32, |_| true),
            BigInt => self.numbers::<Int64Type>(&array, ColumnData::I64, |_| true),
            Real => self.numbers::<Float32Type>(&array, ColumnData::F32, |value| is_held(value.classify())),
            Float => self.numbers::<Float64Type>(&array, ColumnData::F64, |value| is_held(value.classify())),
            Decimal(Some((precision, scale))) => {
                let limit = 10_u128.pow(precision.into());
                self.numbers::<Decimal128Type>(&array, decimal(scale), |value| value.unsigned_abs() < limit)
            }
            SmallMoney => self.numbers::<Decimal128Type>(&array, decimal(MONEY_SCALE), |n| i32::try_from(n).is_ok()),
            Money => self.numbers::<Decimal128Type>(&array, decimal(MONEY_SCALE), |n| i64::try_from(n).is_ok()),
            Uuid => {
                let uuid = |bytes: Option<&[u8]>| {
                    ColumnData::Guid(bytes.and_then(|bytes| tiberius::Uuid::from_slice(bytes).ok()))
                };
                Cells::Fixed(array.as_fixed_size_binary().iter().map(uuid).collect())
            }
            Text { length, .. } => self.texts(array.as_string(), charset, length),
            Binary { is_fixed, length } => self.bytes(array.as_binary(), is_fixed, length),
            RowVersion | Clr => Cells::Bytes(array.as_binary().clone()),
            _ => Cells::Text(array.as_string().clone()),
        })
    }

    fn refuse(&mut self, row: usize, value: &[u8]) {
        self.faults.add(row, self.field.name(), refusal(value, format!("does not fit {}", self.column.declared)));
    }

    fn numbers<T: ArrowPrimitiveType>(
        &mut self,
        array: &ArrayRef,
        cell: impl Fn(Option<T::Native>) -> Cell,
        fits: impl Fn(T::Native) -> bool,
    ) -> Cells {
        let numbers = array.as_primitive::<T>();
        for (row, _) in numbers.iter().enumerate().filter(|(_, number)| number.is_some_and(|number| !fits(number))) {
            self.faults.add(row, self.field.name(), format!("the number does not fit {}", self.column.declared));
        }
        Cells::Fixed(numbers.iter().map(cell).collect())
    }

    fn texts(&mut self, texts: &StringArray, charset: Charset, most: Option<u32>) -> Cells {
        for (row, text) in texts.iter().enumerate().filter_map(|(row, text)| Some((row, text?))) {
            match charset.length(text) {
                Some(length) if most.is_some_and(|most| length > most as usize) => self.refuse(row, text.as_bytes()),
                Some(_) => {}
                None => {
                    let why = format!("has a character that Drover cannot store in {}", self.column.collation);
                    self.faults.add(row, self.field.name(), refusal(text.as_bytes(), why));
                }
            }
        }
        Cells::Text(texts.clone())
    }

    /// The server would fill up a short value of a fixed column with zeros.
    fn bytes(&mut self, values: &BinaryArray, is_fixed: bool, length: Option<u32>) -> Cells {
        for (row, bytes) in values.iter().enumerate().filter_map(|(row, bytes)| Some((row, bytes?))) {
            if length.is_some_and(|length| bytes.len() > length as usize || is_fixed && bytes.len() < length as usize) {
                self.refuse(row, quote::bytes(&bytes[..bytes.len().min(64)]).as_bytes());
            }
        }
        Cells::Bytes(values.clone())
    }

    /// A seventh decimal and an offset travel only as text, from which they are taken here.
    fn times(&mut self, given: &ArrayRef) -> Result<Cells> {
        let (type_, mut failed) = (self.column.type_, Faults::default());
        let array = cast(self.field, given, &type_.data_type(), self.rules, &mut failed)?;
        let scaled = |unit: i64| move |count: Option<i64>| count.map(|count| Point::at(count.saturating_mul(unit)));
        let mut points: Vec<Option<Point>> = match type_ {
            SqlType::Date => {
                array.as_primitive::<Date32Type>().iter().map(|days| days.map(i64::from)).map(scaled(DAY)).collect()
            }
            SqlType::Time(_) => array.as_primitive::<Time64MicrosecondType>().iter().map(scaled(MICROSECOND)).collect(),
            _ => array.as_primitive::<TimestampMicrosecondType>().iter().map(scaled(MICROSECOND)).collect(),
        };
        let texts = match given.data_type() {
            DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                cast(self.field, given, &DataType::Utf8, &Rules::exact(), &mut Faults::default())?
            }
            _ => given.clone(),
        };
        for (row, text) in texts.as_string_opt::<i32>().into_iter().flatten().enumerate() {
            points[row] = text.and_then(|text| finer_point(text, type_)).or(points[row]);
        }
        for (row, column, reason) in failed.iter().filter(|(row, ..)| points[*row].is_none()) {
            self.faults.add(row, column, reason);
        }
        let mut cells = Vec::with_capacity(points.len());
        for (row, point) in points.into_iter().enumerate() {
            let cell = Point::cell(point, type_);
            if cell.is_none() {
                self.faults.add(row, self.field.name(), format!("it is outside the range of {}", self.column.declared));
            }
            cells.push(cell.unwrap_or(ColumnData::Date(None)));
        }
        Ok(Cells::Fixed(cells))
    }
}

/// `None` unless the text is in ISO's form, and has what a count of microseconds would lose.
fn finer_point(text: &str, type_: SqlType) -> Option<Point> {
    let (days, time, offset, digits) = match type_ {
        SqlType::Time(digits) if text.get(2..3) == Some(":") && !text.contains(['+', '-']) => {
            (0, text.parse::<civil::Time>().ok()?, 0, digits)
        }
        SqlType::DateTime2(digits) | SqlType::DateTimeOffset(digits) => {
            let pieces = Pieces::parse(text).ok()?;
            let offset = pieces.to_numeric_offset().map(|offset| offset.seconds());
            if offset.is_some() != matches!(type_, SqlType::DateTimeOffset(_)) {
                return None;
            }
            let date = pieces.date();
            let days = days_from_civil(date.year().into(), date.month() as u32, date.day() as u32)?;
            (days, pieces.time()?, offset.unwrap_or(0), digits)
        }
        _ => return None,
    };
    let minutes = i16::try_from(offset / 60).ok().filter(|minutes| minutes.unsigned_abs() <= WIDEST_OFFSET_MINUTES)?;
    let nanos = i64::from(time.subsec_nanosecond());
    // The parser would take a leap second for the one before it.
    if offset % 60 != 0 || nanos % 1000 == 0 && minutes == 0 || text.contains(":60") {
        return None;
    }
    let seconds = (i64::from(time.hour()) * 60 + i64::from(time.minute())) * 60 + i64::from(time.second());
    // With fewer decimals, the value is rounded later.
    let fraction = (nanos + if digits == FINEST { 50 } else { 0 }) / 100;
    Some(Point { ticks: days * DAY + seconds * SECOND + fraction - i64::from(minutes) * MINUTE, offset: minutes })
}
