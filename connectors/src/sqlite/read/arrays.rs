//! Turns SQLite's values into Arrow batches. None is coerced: a value that its column's kind does not hold makes
//! the column text in that batch, or its row dirty.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BinaryBuilder, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array,
    RecordBatch, StringBuilder, Time64MicrosecondArray, TimestampMicrosecondArray, UInt8Array,
};
use arrow::datatypes::{Field, Schema};
use drover_common::{Error, Result};
use drover_connector_api::batch::{ValueType, WITH_VALUE_TYPES};
use drover_connector_api::convert::refusal;
use drover_connector_api::database::cursor::DAY;
use drover_connector_api::{Rejects, originals};
use rusqlite::types::ValueRef;

use super::survey::exact_decimal;
use crate::sqlite::declared::Kind;
use crate::sqlite::times::{Spelling, Time, is_infinity, time_of_day};
use crate::sqlite::values::{self, Chunk, Values, as_real};

/// A `native` encoding adds the values' originals, or their types.
pub fn batch(
    schema: &Schema,
    kinds: &[Kind],
    chunk: &Chunk,
    native: Option<&str>,
    rejects: &mut Rejects,
) -> Result<RecordBatch> {
    let values: Vec<ValueRef> = Values(&chunk.bytes).collect();
    let mut columns = vec![Vec::with_capacity(chunk.rows); kinds.len()];
    for row in values.chunks(kinds.len()) {
        match (0..row.len()).find_map(|place| Some((place, why_unreadable(kinds[place], row[place])?))) {
            Some((place, why)) => {
                let reason = refusal(values::show(row[place]).unwrap_or_default().as_bytes(), why);
                rejects.add(values::dirty_row(row, Some(schema.field(place).name().clone()), reason))?;
            }
            None => columns.iter_mut().zip(row).for_each(|(column, value)| column.push(*value)),
        }
    }
    let array = |(kind, values): (&Kind, &Vec<ValueRef>)| typed(*kind, values).unwrap_or_else(|| text(*kind, values));
    let arrays: Vec<ArrayRef> = kinds.iter().zip(&columns).map(array).collect();
    let field = |(field, array): (&Arc<Field>, &ArrayRef)| (**field).clone().with_data_type(array.data_type().clone());
    let fields: Vec<Field> = schema.fields().iter().zip(&arrays).map(field).collect();
    let batch = RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays).map_err(Error::internal)?;
    let further =
        |values: &Vec<ValueRef>| Some(if native? == WITH_VALUE_TYPES { types(values) } else { encoded(values) });
    originals::attach(batch, columns.iter().filter_map(further).collect())
}

fn types(values: &[ValueRef]) -> ArrayRef {
    Arc::new(values.iter().map(|value| value_type(*value).map(|type_| type_ as u8)).collect::<UInt8Array>())
}

fn encoded(values: &[ValueRef]) -> ArrayRef {
    let (mut all, mut one) = (BinaryBuilder::with_capacity(values.len(), 0), Vec::new());
    for value in values {
        one.clear();
        values::encode(*value, &mut one);
        all.append_value(&one);
    }
    Arc::new(all.finish())
}

fn value_type(value: ValueRef) -> Option<ValueType> {
    match value {
        ValueRef::Null => None,
        ValueRef::Integer(_) => Some(ValueType::Integer),
        ValueRef::Real(_) => Some(ValueType::Float),
        ValueRef::Text(_) => Some(ValueType::Text),
        ValueRef::Blob(_) => Some(ValueType::Bytes),
    }
}

/// Why a value cannot even travel as text: it is none, or a target would take it for something that it is not.
fn why_unreadable(kind: Kind, value: ValueRef) -> Option<&'static str> {
    const NO_TIME: &str = "is not a time like the others of its column; read the column with CAST(… AS TEXT)";
    match (kind, value) {
        (_, ValueRef::Null) | (Kind::Bytes, ValueRef::Blob(_) | ValueRef::Text(_)) => None,
        (Kind::Bytes, _) => Some("is a number in a column of bytes"),
        (Kind::Time, ValueRef::Text(text)) => time_of_day(text).is_none().then_some(NO_TIME),
        (_, ValueRef::Text(text)) if kind.is_temporal() => match (kind, Time::parse(text).map(|time| time.spelling)) {
            (Kind::Instant, Some(_)) | (_, Some(Spelling::Date)) | (Kind::WallClock, Some(Spelling::WallClock)) => None,
            _ => (!is_infinity(text)).then_some(NO_TIME),
        },
        _ if kind.is_temporal() => Some(NO_TIME),
        (Kind::Boolean | Kind::Integer | Kind::Real, ValueRef::Text(_)) => {
            Some("is a text in a column of numbers; read the column with CAST(… AS TEXT)")
        }
        (Kind::Text, ValueRef::Blob(bytes)) | (_, ValueRef::Text(bytes)) => {
            simdutf8::basic::from_utf8(bytes).is_err().then_some("is not UTF-8; read the column with CAST(… AS BLOB)")
        }
        (_, ValueRef::Blob(_)) => Some("is a blob in a column of numbers"),
        _ => None,
    }
}

/// `None` if the kind is text, or does not hold every value.
fn typed(kind: Kind, values: &[ValueRef]) -> Option<ArrayRef> {
    let micros = |value| Time::parse(bytes(value)?)?.micros();
    Some(match kind {
        Kind::Text | Kind::Number => return None,
        Kind::Boolean => Arc::new(all::<BooleanArray, _>(values, boolean)?),
        Kind::Integer => Arc::new(all::<Int64Array, _>(values, integer)?),
        Kind::Real => Arc::new(all::<Float64Array, _>(values, real)?),
        Kind::Decimal(precision, scale) => {
            let decimals = all::<Decimal128Array, _>(values, |value| exact_decimal(value, precision, scale))?;
            Arc::new(decimals.with_precision_and_scale(precision, scale).ok()?)
        }
        Kind::Bytes => Arc::new(all::<BinaryArray, _>(values, bytes)?),
        Kind::Date => {
            Arc::new(all::<Date32Array, _>(values, |value| Some((Time::parse(bytes(value)?)?.nanos / DAY) as i32))?)
        }
        Kind::Time => Arc::new(all::<Time64MicrosecondArray, _>(values, |value| time_of_day(bytes(value)?))?),
        Kind::WallClock => Arc::new(all::<TimestampMicrosecondArray, _>(values, micros)?),
        Kind::Instant => Arc::new(all::<TimestampMicrosecondArray, _>(values, micros)?.with_timezone("UTC")),
    })
}

fn all<'a, A: FromIterator<Option<T>>, T>(
    values: &[ValueRef<'a>],
    read: impl Fn(ValueRef<'a>) -> Option<T>,
) -> Option<A> {
    let cell = |value: &ValueRef<'a>| if matches!(value, ValueRef::Null) { Some(None) } else { read(*value).map(Some) };
    Some(values.iter().map(cell).collect::<Option<Vec<_>>>()?.into_iter().collect())
}

fn integer(value: ValueRef) -> Option<i64> {
    if let ValueRef::Integer(integer) = value { Some(integer) } else { None }
}

fn boolean(value: ValueRef) -> Option<bool> {
    integer(value).filter(|bit| matches!(bit, 0 | 1)).map(|bit| bit == 1)
}

fn real(value: ValueRef) -> Option<f64> {
    if let ValueRef::Real(real) = value { Some(real) } else { as_real(integer(value)?) }
}

fn bytes(value: ValueRef<'_>) -> Option<&[u8]> {
    if let ValueRef::Text(bytes) | ValueRef::Blob(bytes) = value { Some(bytes) } else { None }
}

/// The values that the kind does hold read as they do in other batches.
fn text(kind: Kind, values: &[ValueRef]) -> ArrayRef {
    let (mut texts, mut printed) = (StringBuilder::with_capacity(values.len(), 0), Vec::new());
    for &value in values {
        let time = || Time::parse(bytes(value)?);
        match kind {
            _ if matches!(value, ValueRef::Null) => texts.append_null(),
            Kind::Boolean if let Some(bit) = boolean(value) => texts.append_value(bit.to_string()),
            Kind::WallClock if let Some(time) = time() => texts.append_value(time.normal_text()),
            Kind::Instant if let Some(time) = time() => texts.append_value(time.normal_text() + "+00:00"),
            _ => {
                printed.clear();
                values::print_value(value, &mut printed);
                // It has been found to be UTF-8.
                texts.append_value(String::from_utf8_lossy(&printed));
            }
        }
    }
    Arc::new(texts.finish())
}
