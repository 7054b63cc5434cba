//! Builds Arrow columns from the driver's values.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, FixedSizeBinaryArray, Float32Array,
    Float64Array, Int16Array, Int32Array, Int64Array, NullArray, StringArray, Time64MicrosecondArray,
    TimestampMicrosecondArray,
};
use drover_connector_api::convert::Faults;
use tiberius::ColumnData;

use crate::sqlserver::times::{DAY, MICROSECOND, Point};
use crate::sqlserver::types::SqlType;
use crate::sqlserver::values;

type Cell = ColumnData<'static>;

const MONEY_UNITS: f64 = 10_000.0;
/// Up to here, a float that came from `money` tells each of its ten-thousandths.
const MOST_EXACT_MONEY: f64 = 100_000_000_000.0;

/// `None` if a value is of another type. A seventh decimal of a time, or another scale, makes its column text.
pub fn build(type_: SqlType, cells: &[&Cell]) -> Option<ArrayRef> {
    macro_rules! values {
        ($($pattern:pat => $value:expr),+) => {
            each(cells, |cell| match cell {
                $($pattern => Some($value),)+
                _ => None,
            })?
        };
    }
    use ColumnData::{Binary, Bit, F32, F64, Guid, I16, I32, I64, Numeric, U8, Xml};
    Some(match type_ {
        SqlType::Bit => shared(BooleanArray::from(values!(Bit(Some(bit)) => *bit))),
        SqlType::TinyInt | SqlType::SmallInt => {
            shared(Int16Array::from(values!(U8(Some(number)) => i16::from(*number), I16(Some(number)) => *number)))
        }
        SqlType::Int => shared(Int32Array::from(values!(I32(Some(number)) => *number))),
        SqlType::BigInt => shared(Int64Array::from(values!(I64(Some(number)) => *number))),
        SqlType::Real => shared(Float32Array::from(values!(F32(Some(number)) => *number))),
        SqlType::Float => shared(Float64Array::from(values!(F64(Some(number)) => *number))),
        SqlType::Decimal(Some((_, scale))) => {
            let unscaled = each(cells, |cell| match cell {
                Numeric(Some(number)) if number.scale() == scale => Some(number.value()),
                _ => None,
            });
            match unscaled {
                Some(unscaled) => shared(Decimal128Array::from(unscaled).with_data_type(type_.data_type())),
                None => shared(StringArray::from(each(cells, values::text)?)),
            }
        }
        SqlType::SmallMoney | SqlType::Money => {
            let unscaled = values!(
                Numeric(Some(number)) => number.value(),
                F64(Some(number)) => (number * MONEY_UNITS).round() as i128
            );
            shared(Decimal128Array::from(unscaled).with_data_type(type_.data_type()))
        }
        SqlType::Date => {
            shared(Date32Array::from(each(cells, |cell| Some(Point::of(cell)?.ticks.div_euclid(DAY) as i32))?))
        }
        SqlType::Time(_)
        | SqlType::SmallDateTime
        | SqlType::DateTime
        | SqlType::DateTime2(_)
        | SqlType::DateTimeOffset(_) => times(type_, each(cells, Point::of)?),
        SqlType::Uuid => {
            let uuids = values!(Guid(Some(uuid)) => uuid.as_bytes());
            shared(FixedSizeBinaryArray::try_from_sparse_iter_with_size(uuids.into_iter(), 16).ok()?)
        }
        SqlType::Text { .. } | SqlType::Xml => shared(StringArray::from(
            values!(ColumnData::String(Some(text)) => &**text, Xml(Some(xml)) => values::xml_text(xml)),
        )),
        SqlType::Decimal(None) | SqlType::Variant => shared(StringArray::from(each(cells, values::text)?)),
        SqlType::Binary { .. } | SqlType::RowVersion | SqlType::Clr => {
            shared(BinaryArray::from(values!(Binary(Some(bytes)) => &**bytes)))
        }
    })
}

fn shared(array: impl Array + 'static) -> ArrayRef {
    Arc::new(array)
}

fn each<'a, T>(cells: &[&'a Cell], value: impl Fn(&'a Cell) -> Option<T>) -> Option<Vec<Option<T>>> {
    cells.iter().map(|cell| if values::is_null(cell) { Some(None) } else { value(cell).map(Some) }).collect()
}

fn times(type_: SqlType, points: Vec<Option<Point>>) -> ArrayRef {
    if points.iter().flatten().any(|point| point.ticks % MICROSECOND != 0) {
        return shared(StringArray::from_iter(points.iter().map(|point| point.map(|point| point.text(type_)))));
    }
    let micros: Vec<Option<i64>> = points.iter().map(|point| point.map(|point| point.ticks / MICROSECOND)).collect();
    match type_ {
        SqlType::Time(_) => shared(Time64MicrosecondArray::from(micros)),
        _ => shared(TimestampMicrosecondArray::from(micros).with_data_type(type_.data_type())),
    }
}

/// See [`super::WITH_OFFSETS`].
pub fn originals(type_: SqlType, cells: &[&Cell]) -> ArrayRef {
    let points = || cells.iter().map(|cell| Point::of(cell));
    if matches!(type_, SqlType::DateTimeOffset(_)) && points().flatten().any(|point| point.offset != 0) {
        shared(BinaryArray::from_iter(points().map(|point| point.map(|point| point.text(type_)))))
    } else {
        shared(NullArray::new(cells.len()))
    }
}

/// For a query whose `money` could not be cast.
pub fn note_inexact_money(type_: SqlType, cells: &[&Cell], column: &str, faults: &mut Faults) {
    for (row, cell) in cells.iter().enumerate().filter(|_| type_ == SqlType::Money) {
        if matches!(cell, ColumnData::F64(Some(number)) if number.abs() > MOST_EXACT_MONEY) {
            let why = "so large a money value is not exact in this query; read it as CAST(… AS decimal(19,4))";
            faults.add(row, column, why);
        }
    }
}
