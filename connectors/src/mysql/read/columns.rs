//! Decodes the cells of binary rows into Arrow columns.

use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch, StringArray, StringBuilder,
    make_array,
};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::{ArrowNativeType, DataType, Field, Schema, SchemaRef, i256};
use drover_common::{Error, Result};
use drover_connector_api::batch::{WITH_RAW_TEXT, WITH_ZERO_DATES};
use drover_connector_api::convert::{self, Faults, parse};
use drover_connector_api::{Layout, Rejects};
use mysql_common::io::ParseBuf;

use super::bits::BitForm;
use super::moments::{Moments, Odd};
use crate::mysql::charset::Charset;

/// For the report.
pub const NULLED_DATES: &str = "zero dates written as NULL";

pub enum Values {
    /// Integers and floats, which are sent as Arrow holds them.
    Fixed1(Vec<u8>),
    Fixed2(Vec<u16>),
    Fixed4(Vec<u32>),
    Fixed8(Vec<u64>),
    Decimal128(Vec<i128>, u8, i8),
    Decimal256(Vec<i256>, u8, i8),
    Bits(Vec<u64>, BitForm),
    Bytes {
        bytes: Vec<u8>,
        ends: Vec<i32>,
        /// Of text that is not UTF-8.
        charset: Option<Arc<Charset>>,
    },
    Moments(Moments),
}

/// One column of the batch being built.
pub struct Decoder {
    values: Values,
    null_rows: Vec<usize>,
    /// The cells that the column's type cannot hold.
    odd: Vec<(usize, Odd)>,
}

/// What becomes of `0000-00-00`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ZeroDates {
    Keep,
    Null,
    Dirty,
}

impl Values {
    pub fn bytes(charset: Option<Arc<Charset>>) -> Self {
        Self::Bytes { bytes: Vec::new(), ends: vec![0], charset }
    }
}

impl Decoder {
    pub fn new(values: Values) -> Self {
        Self { values, null_rows: Vec::new(), odd: Vec::new() }
    }

    /// Takes one cell off the front of a row. `None` if the row is too short.
    #[inline]
    pub fn push(&mut self, row: usize, cells: &mut ParseBuf) -> Option<()> {
        let mut note = |odd| self.odd.push((row, odd));
        let mut note_text = |text: &[u8]| note(Odd::Text(String::from_utf8_lossy(text).into()));
        match &mut self.values {
            Values::Fixed1(values) => values.push(u8::from_le_bytes(take(cells)?)),
            Values::Fixed2(values) => values.push(u16::from_le_bytes(take(cells)?)),
            Values::Fixed4(values) => values.push(u32::from_le_bytes(take(cells)?)),
            Values::Fixed8(values) => values.push(u64::from_le_bytes(take(cells)?)),
            Values::Decimal128(values, precision, scale) => {
                let text = take_counted(cells)?;
                values
                    .push(parse::decimal(text, *precision, *scale).ok_or_else(|| note_text(text)).unwrap_or_default());
            }
            Values::Decimal256(values, precision, scale) => {
                let text = take_counted(cells)?;
                values.push(
                    parse::decimal256(text, *precision, *scale).ok_or_else(|| note_text(text)).unwrap_or_default(),
                );
            }
            Values::Bits(values, form) => {
                values.push(form.decode(take_counted(cells)?).map_err(note).unwrap_or_default());
            }
            Values::Bytes { bytes, ends, .. } => {
                bytes.extend_from_slice(take_counted(cells)?);
                ends.push(i32::try_from(bytes.len()).ok()?);
            }
            Values::Moments(moments) => {
                let ticks = moments.decode(cells)?.map_err(note).unwrap_or_default();
                moments.ticks.push(ticks);
            }
        }
        Some(())
    }

    pub fn push_null(&mut self, row: usize) {
        self.null_rows.push(row);
        match &mut self.values {
            Values::Fixed1(values) => values.push(0),
            Values::Fixed2(values) => values.push(0),
            Values::Fixed4(values) => values.push(0),
            Values::Fixed8(values) | Values::Bits(values, _) => values.push(0),
            Values::Decimal128(values, ..) => values.push(0),
            Values::Decimal256(values, ..) => values.push(i256::ZERO),
            Values::Bytes { bytes, ends, .. } => ends.push(bytes.len() as i32),
            Values::Moments(moments) => moments.ticks.push(0),
        }
    }

    /// Deals with this batch's zero dates and unreadable cells, and returns how many dates became NULL.
    pub fn settle(&mut self, rule: ZeroDates, column: &str, faults: &mut Faults) -> u64 {
        let before = self.null_rows.len();
        self.odd.retain(|(row, odd)| {
            match (odd, rule) {
                (Odd::Zero(_), ZeroDates::Null) => {
                    self.null_rows.push(*row);
                    return false;
                }
                (Odd::Zero(_), ZeroDates::Dirty) => {
                    faults.add(*row, column, "is a zero date, which the URL's zeroDateTimeBehavior refuses");
                }
                (Odd::Unreadable(reason), _) => faults.add(*row, column, *reason),
                _ => {}
            }
            true
        });
        (self.null_rows.len() - before) as u64
    }

    /// The rows of this batch whose time could be either of two instants.
    pub fn take_ambiguous(&mut self) -> Vec<usize> {
        match &mut self.values {
            Values::Moments(moments) => std::mem::take(&mut moments.ambiguous),
            _ => Vec::new(),
        }
    }

    /// The cells so far, as `field`'s type or else as text. The decoder is then empty.
    /// With `keeps_raw_text`, text of a legacy character set stays bytes.
    pub fn finish(
        &mut self,
        field: &Field,
        rows: usize,
        keeps_raw_text: bool,
        faults: &mut Faults,
    ) -> Result<ArrayRef> {
        let Values::Bytes { charset: Some(charset), .. } = &self.values else { return self.build(field, rows, faults) };
        let charset = charset.clone();
        let bytes = self.build(&Field::new("", DataType::Binary, true), rows, faults)?;
        if keeps_raw_text && charset.is_legacy() {
            return Ok(bytes);
        }
        Ok(Arc::new(charset.decode(bytes.as_binary(), field.name(), faults)))
    }

    fn build(&mut self, field: &Field, rows: usize, faults: &mut Faults) -> Result<ArrayRef> {
        let nulls = (!self.null_rows.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(rows);
            valid.append_n(rows, true);
            self.null_rows.drain(..).for_each(|row| valid.set_bit(row, false));
            NullBuffer::new(valid.finish())
        });
        let buffers = match (&mut self.values, field.data_type()) {
            (Values::Bits(values, _), DataType::Boolean) => {
                return Ok(Arc::new(BooleanArray::new(values.drain(..).map(|bits| bits != 0).collect(), nulls)));
            }
            (Values::Fixed1(values), _) => vec![buffer(values)],
            (Values::Fixed2(values), _) => vec![buffer(values)],
            (Values::Fixed4(values), _) => vec![buffer(values)],
            (Values::Fixed8(values) | Values::Bits(values, _), _) => vec![buffer(values)],
            (Values::Decimal128(values, ..), _) => vec![buffer(values)],
            (Values::Decimal256(values, ..), _) => vec![buffer(values)],
            (Values::Moments(moments), DataType::Date32) => {
                vec![moments.ticks.drain(..).map(|days| days as i32).collect()]
            }
            (Values::Moments(moments), _) => vec![buffer(&mut moments.ticks)],
            (Values::Bytes { bytes, ends, .. }, data_type) => {
                let (offsets, bytes) = (buffer(ends), buffer(bytes));
                ends.push(0);
                if *data_type == DataType::Utf8 {
                    return Ok(texts(offsets, bytes, nulls, field.name(), faults));
                }
                vec![offsets, bytes]
            }
        };
        let data = ArrayData::builder(field.data_type().clone()).len(rows).nulls(nulls).buffers(buffers);
        let array = make_array(data.build().map_err(Error::internal)?);
        if self.odd.is_empty() { Ok(array) } else { super::moments::as_text(field, &array, self.odd.drain(..)) }
    }
}

pub fn layout(schema: &SchemaRef) -> Layout {
    let has_legacy_text = schema.fields().iter().any(|field| convert::charset(field).is_some());
    let native = has_legacy_text.then_some(WITH_RAW_TEXT).into_iter().chain([WITH_ZERO_DATES]).collect();
    Layout { schema: schema.clone(), native }
}

/// The finished columns as a batch, without the rows that have faults. Those go to the rejects.
pub fn sound_rows(
    schema: &SchemaRef,
    arrays: Vec<ArrayRef>,
    faults: &Faults,
    rejects: &mut Rejects,
) -> Result<RecordBatch> {
    let fields = schema.fields();
    let schema = if fields.iter().zip(&arrays).all(|(field, array)| field.data_type() == array.data_type()) {
        schema.clone()
    } else {
        let types = fields.iter().zip(arrays.iter().map(|array| array.data_type().clone()));
        let fields = types.map(|(field, data_type)| field.as_ref().clone().with_data_type(data_type));
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    };
    let batch = RecordBatch::try_new(schema, arrays).map_err(Error::internal)?;
    faults.reject(&batch, rejects)?;
    faults.drop_from(&batch)
}

#[inline]
pub fn take<const N: usize>(cells: &mut ParseBuf) -> Option<[u8; N]> {
    let (first, rest) = cells.0.split_first_chunk()?;
    cells.0 = rest;
    Some(*first)
}

/// Bytes after their count, which is nearly always one byte.
#[inline]
pub fn take_counted<'a>(cells: &mut ParseBuf<'a>) -> Option<&'a [u8]> {
    let [count @ ..0xfb, rest @ ..] = cells.0 else { return cells.checked_eat_lenenc_str() };
    let (bytes, rest) = rest.split_at_checked(usize::from(*count))?;
    cells.0 = rest;
    Some(bytes)
}

/// Leaves room for a batch like this one.
fn buffer<T: ArrowNativeType>(values: &mut Vec<T>) -> Buffer {
    let room = (values.len() + values.len() / 8).min(1 << 20);
    Buffer::from_vec(std::mem::replace(values, Vec::with_capacity(room)))
}

/// Servers let halves of surrogate pairs into a column, which are not UTF-8.
fn texts(offsets: Buffer, bytes: Buffer, nulls: Option<NullBuffer>, column: &str, faults: &mut Faults) -> ArrayRef {
    let offsets = arrow::buffer::OffsetBuffer::<i32>::new(offsets.into());
    if let Ok(texts) = StringArray::try_new(offsets.clone(), bytes.clone(), nulls.clone()) {
        return Arc::new(texts);
    }
    let mut texts = StringBuilder::new();
    for (row, ends) in offsets.windows(2).enumerate() {
        let text = String::from_utf8_lossy(&bytes[ends[0] as usize..ends[1] as usize]);
        if matches!(text, std::borrow::Cow::Owned(_)) {
            faults.add(row, column, "is not valid UTF-8; read it with CAST(… AS BINARY)");
        }
        texts.append_option(nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then_some(text));
    }
    Arc::new(texts.finish())
}
