//! Prints the cells of a column. All choices are made once, when the printer is made.

use arrow::array::{Array, ArrowPrimitiveType, AsArray, ListArray, StringArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::*;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_common::{Error, Result};

use super::temporal::{Kind, Point, Temporal, ticks_of};
use super::types::has_json_text;
use super::{BytesFormat, JsonPrinter, Reason, Rules, print, type_name};

pub(super) type PrintCell<'a> = Box<dyn Fn(usize, &mut Vec<u8>) -> Result<(), Reason> + Send + Sync + 'a>;

pub struct Printer<'a> {
    nulls: Option<NullBuffer>,
    cell: PrintCell<'a>,
    alphabet: Option<&'static [u8]>,
}

const INTEGERS: Option<&[u8]> = Some(b"0123456789-");
const DECIMALS: Option<&[u8]> = Some(b"0123456789-.");
const TEMPORALS: Option<&[u8]> = Some(b"0123456789-:.+ BC");
const FLOATS: Option<&[u8]> = Some(b"0123456789-.+eNaInfity");

impl<'a> Printer<'a> {
    /// `field` is the column as the split's layout has it.
    pub fn new(field: &Field, array: &'a dyn Array, rules: &Rules) -> Result<Self> {
        let (cell, alphabet): (PrintCell, _) = match array.data_type() {
            DataType::Null => (always(|_, _| {}), Some(&b""[..])),
            DataType::Boolean => {
                let values = array.as_boolean();
                let word = |row| if values.value(row) { &b"true"[..] } else { b"false" };
                (always(move |row, out| out.extend_from_slice(word(row))), Some(b"truefals"))
            }
            DataType::Int8 => (each::<Int8Type>(array, print::int), INTEGERS),
            DataType::Int16 => (each::<Int16Type>(array, print::int), INTEGERS),
            DataType::Int32 => (each::<Int32Type>(array, print::int), INTEGERS),
            DataType::Int64 => (each::<Int64Type>(array, print::int), INTEGERS),
            DataType::UInt8 => (each::<UInt8Type>(array, print::int), INTEGERS),
            DataType::UInt16 => (each::<UInt16Type>(array, print::int), INTEGERS),
            DataType::UInt32 => (each::<UInt32Type>(array, print::int), INTEGERS),
            DataType::UInt64 => (each::<UInt64Type>(array, print::int), INTEGERS),
            DataType::Float32 => (each::<Float32Type>(array, print::float32), FLOATS),
            DataType::Float64 => (each::<Float64Type>(array, print::float64), FLOATS),
            &DataType::Decimal128(_, scale) => {
                (each::<Decimal128Type>(array, move |value, out| print::decimal(value, scale, out)), DECIMALS)
            }
            &DataType::Decimal256(_, scale) => {
                let print = move |value: i256, out: &mut Vec<u8>| match value.to_i128() {
                    Some(small) => print::decimal(small, scale, out),
                    None => print::scaled_digits(value.to_string().as_bytes(), scale, out),
                };
                (each::<Decimal256Type>(array, print), DECIMALS)
            }
            temporal if Temporal::covers(temporal) => temporal_cells(array, &rules.for_field(field))?,
            DataType::Utf8 if Temporal::covers(field.data_type()) => {
                (temporal_text_cells(field, array.as_string(), &rules.for_field(field))?, None)
            }
            DataType::Utf8 => {
                let texts = array.as_string::<i32>();
                let (bytes, ends) = (texts.value_data(), texts.value_offsets());
                (always(|row, out| print::span(bytes, ends[row] as usize..ends[row + 1] as usize, out)), None)
            }
            DataType::FixedSizeBinary(16) => {
                let values = array.as_fixed_size_binary();
                (always(|row, out| print::uuid(values.value(row), out)), Some(b"0123456789abcdef-"))
            }
            DataType::Binary => {
                let (values, format) = (array.as_binary::<i32>(), rules.bytes);
                (Box::new(move |row, out| print_bytes(values.value(row), format, out)), None)
            }
            DataType::List(item) if !item.data_type().is_nested() && !has_json_text(field) => {
                (list_cells(item, array.as_list(), rules)?, None)
            }
            DataType::List(_) | DataType::Map(..) | DataType::Struct(_) => {
                let json = JsonPrinter::new(field, array, &rules.exact_in_zone().with_bytes(BytesFormat::Base64))?;
                (Box::new(move |row, out| json.print(row, out)), None)
            }
            other => {
                let (name, kind) = (field.name(), type_name(other));
                return Err(Error::user(format!("column {name} has the type {kind}, which Drover cannot convert")));
            }
        };
        Ok(Self { nulls: array.logical_nulls().filter(|nulls| nulls.null_count() > 0), cell, alphabet })
    }

    pub fn nulls(&self) -> Option<&NullBuffer> {
        self.nulls.as_ref()
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends a cell that is not NULL, in UTF-8. After an error, part of it may have been appended.
    #[inline]
    pub fn print(&self, row: usize, out: &mut Vec<u8>) -> Result<(), Reason> {
        (self.cell)(row, out)
    }

    /// Every byte that a cell can hold, so that a writer need not search it for others. `None` is any byte.
    pub fn alphabet(&self) -> Option<&'static [u8]> {
        self.alphabet
    }
}

fn always<'a>(print: impl Fn(usize, &mut Vec<u8>) + Send + Sync + 'a) -> PrintCell<'a> {
    Box::new(move |row, out| {
        print(row, out);
        Ok(())
    })
}

fn each<'a, T: ArrowPrimitiveType>(
    array: &'a dyn Array,
    print: impl Fn(T::Native, &mut Vec<u8>) + Send + Sync + 'a,
) -> PrintCell<'a> {
    let values: &[T::Native] = array.as_primitive::<T>().values();
    always(move |row, out| print(values[row], out))
}

fn temporal_cells<'a>(array: &'a dyn Array, rules: &Rules) -> Result<(PrintCell<'a>, Option<&'static [u8]>)> {
    if *array.data_type() == DataType::Date32 && rules.pattern(Kind::Date).is_none() {
        return Ok((each::<Date32Type>(array, print::date), TEMPORALS));
    }
    let (temporal, ticks, offsets) = (Temporal::new(array.data_type(), rules)?, ticks_of(array), rules.offsets);
    if rules.pattern(temporal.kind).is_none() {
        let cell = always(move |row, out| print::point(temporal.point(ticks[row]), temporal.kind, offsets, out));
        return Ok((cell, TEMPORALS));
    }
    let print = point_printer(temporal.kind, rules);
    Ok((Box::new(move |row, out| print(temporal.point(ticks[row]), out)), None))
}

/// One `infinity` makes a whole batch travel as text. Its other rows must still look like those of other batches.
fn temporal_text_cells<'a>(field: &Field, texts: &'a StringArray, rules: &Rules) -> Result<PrintCell<'a>> {
    let temporal = Temporal::new(field.data_type(), rules)?;
    let print = point_printer(temporal.kind, rules);
    Ok(Box::new(move |row, out| {
        let text = texts.value(row).as_bytes();
        match temporal.point_of_text(text) {
            Some(point) => print(point, out)?,
            None => out.extend_from_slice(text),
        }
        Ok(())
    }))
}

fn point_printer(kind: Kind, rules: &Rules) -> impl Fn(Point, &mut Vec<u8>) -> Result<(), Reason> + use<> {
    let (pattern, offsets) = (rules.pattern(kind), rules.offsets);
    let zone = rules.zone.clone().filter(|_| pattern.as_ref().is_some_and(|pattern| pattern.shows_offset()));
    move |mut point, out| {
        let Some(pattern) = &pattern else {
            print::point(point, kind, offsets, out);
            return Ok(());
        };
        point.offset = point.offset.or_else(|| zone.as_ref()?.offset_of_clock(point.seconds));
        pattern.print(point, out).map_err(|why| {
            let mut value = Vec::new();
            print::point(point, kind, false, &mut value);
            super::refusal(&value, why)
        })
    }
}

fn print_bytes(bytes: &[u8], format: BytesFormat, out: &mut Vec<u8>) -> Result<(), Reason> {
    match format {
        BytesFormat::Text(encoding) => {
            let text = encoding.decode_without_bom_handling_and_without_replacement(bytes).ok_or_else(|| {
                let name = encoding.name();
                format!("the bytes are not {name} text; set common.column.encoding, or a file's byteEncoding to base64")
            })?;
            out.extend_from_slice(text.as_bytes());
        }
        BytesFormat::Hex => {
            out.extend_from_slice(b"\\x");
            print::hex(bytes, out);
        }
        BytesFormat::Base64 => {
            let start = out.len();
            out.resize(start + bytes.len().div_ceil(3) * 4, 0);
            BASE64_STANDARD.encode_slice(bytes, &mut out[start..]).map_err(|error| error.to_string())?;
        }
    }
    Ok(())
}

/// As PostgreSQL prints an array: `{1,NULL,"a b"}`.
fn list_cells<'a>(item: &Field, lists: &'a ListArray, rules: &Rules) -> Result<PrintCell<'a>> {
    let items = Printer::new(item, lists.values(), &rules.exact_in_zone())?;
    let bounds = lists.value_offsets();
    Ok(Box::new(move |row, out| {
        out.push(b'{');
        for place in bounds[row] as usize..bounds[row + 1] as usize {
            if place > bounds[row] as usize {
                out.push(b',');
            }
            if items.is_null(place) {
                out.extend_from_slice(b"NULL");
                continue;
            }
            let start = out.len();
            items.print(place, out)?;
            quote_item(start, out);
        }
        out.push(b'}');
        Ok(())
    }))
}

/// Quotes what `out` holds from `start` on, if an array's text needs that.
pub fn quote_item(start: usize, out: &mut Vec<u8>) {
    let item = &out[start..];
    if item.is_empty()
        || item.eq_ignore_ascii_case(b"NULL")
        || item.iter().any(|byte| b"{},\"\\ \t\n\r\x0b\x0c".contains(byte))
    {
        let item = out.split_off(start);
        out.push(b'"');
        for byte in item {
            if matches!(byte, b'"' | b'\\') {
                out.push(b'\\');
            }
            out.push(byte);
        }
        out.push(b'"');
    }
}
