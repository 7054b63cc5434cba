//! Turns a column of an Arrow batch into the values that its target column is declared for.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, Field, Float64Type, Int64Type, TimeUnit};
use drover_common::Result;
use drover_connector_api::convert::{Faults, Number, Rules, cast, parse, refusal};
use drover_connector_api::schema::decimals;
use rusqlite::types::ValueRef;

use crate::sqlite::declared::{Affinity, Declared, Kind};
use crate::sqlite::values::Values;

/// What a source's column is cast to.
pub fn wanted_type(source: &Field, target: Declared) -> DataType {
    let kind = target.kind.unwrap_or(match source.data_type() {
        DataType::Boolean => Kind::Boolean,
        DataType::UInt64 => Kind::Text,
        DataType::Float32 | DataType::Float64 => Kind::Real,
        DataType::Binary => Kind::Bytes,
        other if other.is_integer() => Kind::Integer,
        _ => Kind::Text,
    });
    match kind {
        _ if kind.is_exact_number() && *source.data_type() == DataType::Boolean => DataType::Boolean,
        // SQLite keeps more digits than a column declares, so nothing is rounded.
        Kind::Decimal(..) => DataType::Utf8,
        _ => kind.field("").data_type().clone(),
    }
}

pub enum Cells {
    /// Integers, floats, texts or blobs.
    Plain(ArrayRef),
    /// Each as another SQLite file held it.
    Encoded(ArrayRef),
}

pub struct Conversion<'a> {
    pub rules: &'a Rules,
    pub empty_as_null: bool,
}

impl Conversion<'_> {
    pub fn cells(&self, source: &Field, array: &ArrayRef, target: Declared, faults: &mut Faults) -> Result<Cells> {
        let (wanted, texts) = (wanted_type(source, target), array.as_string_opt::<i32>());
        let is_for_numbers = wanted.is_numeric() || target.kind.is_some_and(Kind::is_exact_number);
        if let Some(texts) = texts.filter(|_| is_for_numbers && !self.empty_as_null) {
            let empty = texts.iter().enumerate().filter(|(_, text)| *text == Some(""));
            empty.for_each(|(row, _)| faults.add(row, source.name(), "an empty text is not a number"));
        }
        Ok(Cells::Plain(match target.kind {
            Some(kind) if kind.is_temporal() => self.times(source, array, &wanted, faults)?,
            Some(kind) if kind.is_exact_number() && wanted == DataType::Utf8 => {
                let texts = cast(source, array, &wanted, self.rules, faults)?;
                numerals(source, texts.as_string(), target, faults)
            }
            // A column without a type takes the values that did not fit the source's.
            None if texts.is_some() => cast(source, array, &DataType::Utf8, self.rules, faults)?,
            _ if wanted == DataType::Boolean => {
                let flags = cast(source, array, &wanted, self.rules, faults)?;
                cast(&Kind::Boolean.field(source.name()), &flags, &DataType::Int64, self.rules, faults)?
            }
            _ => cast(source, array, &wanted, self.rules, faults)?,
        }))
    }

    /// In a spelling that SQLite's date functions take.
    fn times(&self, source: &Field, array: &ArrayRef, wanted: &DataType, faults: &mut Faults) -> Result<ArrayRef> {
        let is_instant = |data_type: &DataType| matches!(data_type, DataType::Timestamp(_, Some(_)));
        // Without a cast, `infinity` and nanoseconds are kept.
        let is_alike = std::mem::discriminant(source.data_type()) == std::mem::discriminant(wanted)
            && is_instant(source.data_type()) == is_instant(wanted);
        let (field, times) = match is_alike {
            true => (source.clone(), array.clone()),
            false => {
                let exact = match wanted {
                    _ if decimals::most_in(array) <= decimals::MICROSECONDS => wanted.clone(),
                    DataType::Timestamp(_, zone) => DataType::Timestamp(TimeUnit::Nanosecond, zone.clone()),
                    DataType::Time64(_) => DataType::Time64(TimeUnit::Nanosecond),
                    date => date.clone(),
                };
                (Field::new(source.name(), exact.clone(), true), cast(source, array, &exact, self.rules, faults)?)
            }
        };
        let texts = cast(&field, &times, &DataType::Utf8, &Rules::exact(), faults)?;
        if !is_instant(wanted) {
            return Ok(texts);
        }
        let with_minutes = |text: &str| if text.ends_with("+00") { format!("{text}:00") } else { text.to_owned() };
        Ok(Arc::new(texts.as_string::<i32>().iter().map(|text| text.map(with_minutes)).collect::<StringArray>()))
    }
}

/// A column that keeps its numbers as text also takes `NaN` and `Infinity`.
fn numerals(source: &Field, texts: &StringArray, target: Declared, faults: &mut Faults) -> ArrayRef {
    let is_number = |text: &[u8]| {
        Number::scan(text).is_some() || target.affinity == Affinity::Text && parse::float64(text).is_some()
    };
    let numerals: StringArray = texts.iter().map(|text| text.filter(|text| !text.trim().is_empty())).collect();
    for (row, text) in numerals.iter().enumerate() {
        if let Some(text) = text.map(str::as_bytes).filter(|text| !is_number(text)) {
            faults.add(row, source.name(), refusal(text, "is not a number"));
        }
    }
    Arc::new(numerals)
}

impl Cells {
    pub fn value(&self, row: usize) -> ValueRef<'_> {
        let array = match self {
            Self::Plain(array) => array,
            Self::Encoded(array) => {
                return Values(array.as_binary::<i32>().value(row)).next().unwrap_or(ValueRef::Null);
            }
        };
        match array.data_type() {
            _ if array.is_null(row) => ValueRef::Null,
            DataType::Int64 => ValueRef::Integer(array.as_primitive::<Int64Type>().value(row)),
            DataType::Float64 => ValueRef::Real(array.as_primitive::<Float64Type>().value(row)),
            DataType::Binary => ValueRef::Blob(array.as_binary::<i32>().value(row)),
            _ => ValueRef::Text(array.as_string::<i32>().value(row).as_bytes()),
        }
    }
}
