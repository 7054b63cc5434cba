//! A column that has been cast for its target, and the binary form of each of its cells.

use arrow::array::{Array, BinaryArray, FixedSizeBinaryArray, GenericByteArray, StringArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{ByteArrayType, DataType};
use drover_connector_api::convert::{Printer, Reason, parse, print, refusal};

use super::numeric;
use crate::postgres::types::Kind;

const NULL: [u8; 4] = [0xff; 4];

pub struct Cells<'a> {
    pub nulls: Option<NullBuffer>,
    pub values: Values<'a>,
}

pub enum Values<'a> {
    Bool(BooleanBuffer),
    Two(ScalarBuffer<i16>),
    Four(ScalarBuffer<i32>),
    Eight(ScalarBuffer<i64>),
    Money(ScalarBuffer<i128>),
    /// With their scale.
    Decimal(ScalarBuffer<i128>, u8),
    /// The texts of numbers, for `numeric`.
    Numerals(&'a StringArray),
    Uuid(FixedSizeBinaryArray),
    /// Each after the same prefix.
    Bytes(&'static [u8], BinaryArray),
    /// Made from the text of a column of that type.
    Printed(Printer<'a>, Kind, DataType),
}

impl Cells<'_> {
    /// Returns how many there were.
    pub fn null_empty_values(&mut self) -> u64 {
        let Values::Bytes(_, values) = &self.values else { return 0 };
        let null_count = |nulls: &Option<NullBuffer>| nulls.as_ref().map_or(0, NullBuffer::null_count);
        let before = null_count(&self.nulls);
        self.nulls = NullBuffer::union(self.nulls.as_ref(), Some(&is_not_empty(values)));
        (null_count(&self.nulls) - before) as u64
    }

    /// Appends a cell that is not NULL.
    #[inline(always)]
    pub fn write(&self, row: usize, out: &mut Vec<u8>, scratch: &mut Vec<u8>) -> Result<(), Reason> {
        #[inline]
        fn put<const N: usize>(value: [u8; N], out: &mut Vec<u8>) {
            out.extend_from_slice(&(N as u32).to_be_bytes());
            out.extend_from_slice(&value);
        }
        match &self.values {
            Values::Bool(values) => put([values.value(row).into()], out),
            Values::Two(values) => put(values[row].to_be_bytes(), out),
            Values::Four(values) => put(values[row].to_be_bytes(), out),
            Values::Eight(values) => put(values[row].to_be_bytes(), out),
            Values::Money(values) => {
                put(i64::try_from(values[row]).map_err(|_| "is too much for money")?.to_be_bytes(), out)
            }
            Values::Decimal(values, scale) => {
                let start = out.len();
                out.extend_from_slice(&NULL);
                numeric::write_decimal(values[row], *scale, out);
                set_length(&mut out[start..]);
            }
            Values::Numerals(texts) => {
                let start = out.len();
                out.extend_from_slice(&NULL);
                write_numeric(texts.value(row).as_bytes(), out)?;
                set_length(&mut out[start..]);
            }
            Values::Uuid(values) => put::<16>(values.value(row).try_into().unwrap_or_default(), out),
            Values::Bytes(prefix, values) => {
                let ends = values.value_offsets();
                let value = ends[row] as usize..ends[row + 1] as usize;
                out.extend_from_slice(&((prefix.len() + value.len()) as u32).to_be_bytes());
                out.extend(prefix.first());
                print::span(values.value_data(), value, out);
            }
            Values::Printed(printer, kind, source) => {
                scratch.clear();
                printer.print(row, scratch)?;
                let start = out.len();
                out.extend_from_slice(&NULL);
                if !scratch.is_empty() || *kind == Kind::Bits(None) {
                    write_from_text(scratch, kind, source, out)?;
                    set_length(&mut out[start..]);
                }
            }
        }
        Ok(())
    }
}

#[inline(always)]
pub fn write_nulls(count: usize, out: &mut Vec<u8>) {
    if count > 0 {
        out.resize(out.len() + count * NULL.len(), NULL[0]);
    }
}

/// Fills in the first four bytes of a cell.
#[inline]
fn set_length(cell: &mut [u8]) {
    let (length, value) = cell.split_at_mut(NULL.len());
    length.copy_from_slice(&(value.len() as u32).to_be_bytes());
}

fn write_from_text(text: &mut Vec<u8>, kind: &Kind, source: &DataType, out: &mut Vec<u8>) -> Result<(), Reason> {
    if *source == DataType::Boolean {
        let digit = b'0' + u8::from(text == b"true");
        text.clear();
        text.push(digit);
    }
    match kind {
        Kind::Money(scale) => {
            if text.contains(&b'$') {
                text.retain(|byte| !matches!(byte, b'$' | b','));
            }
            let amount = parse::decimal(text, 19, *scale).and_then(|amount| i64::try_from(amount).ok());
            out.extend_from_slice(&amount.ok_or_else(|| refusal(text, "is not an amount of money"))?.to_be_bytes());
        }
        Kind::Bits(width) => {
            if !matches!(source, DataType::Utf8) {
                *text = digits_in_binary(text, *width).ok_or_else(|| refusal(text, "is not a string of bits"))?.into();
            }
            if text.iter().any(|digit| !matches!(digit, b'0' | b'1')) {
                return Err(refusal(text, "is not a string of bits"));
            }
            out.extend_from_slice(&(text.len() as u32).to_be_bytes());
            let pack = |bits: &[u8]| bits.iter().fold(0, |byte, bit| byte << 1 | bit & 1) << (8 - bits.len());
            out.extend(text.chunks(8).map(pack));
        }
        _ => write_numeric(text, out)?,
    }
    Ok(())
}

#[inline]
fn write_numeric(text: &[u8], out: &mut Vec<u8>) -> Result<(), Reason> {
    numeric::write(text, out).ok_or_else(|| refusal(text, "is not a number that numeric can hold"))
}

/// A whole number, or bytes in hex, as bits: as many as `width` if they fit.
fn digits_in_binary(text: &[u8], width: Option<usize>) -> Option<String> {
    let bits: String = match text.strip_prefix(br"\x") {
        Some(digits) => hex::decode(digits).ok()?.iter().map(|byte| format!("{byte:08b}")).collect(),
        None => format!("{:b}", parse::int::<u64>(text)?),
    };
    Some(width.map(|width| format!("{:0>width$}", bits.trim_start_matches('0'))).unwrap_or(bits))
}

pub fn is_not_empty<T: ByteArrayType<Offset = i32>>(texts: &GenericByteArray<T>) -> NullBuffer {
    BooleanBuffer::collect_bool(texts.len(), |row| texts.value_length(row) > 0).into()
}
