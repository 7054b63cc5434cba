//! Turns Arrow columns into the values that the driver binds. What Oracle would change is a fault of its row.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{
    DataType, Field, Float32Type, Float64Type, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType,
};
use drover_common::{Error, Result};
use drover_connector_api::convert::{
    Faults, Number, Printer, Rules, Temporal, WALL_CLOCK, civil_from_days, decimal_type, instant_type, refusal,
};
use oracledb::{DbType, Metadata, OracleNumber, OracleTimestamp, ToDbValue};

use super::charset::Charset;
use super::intervals;
use crate::oracle::connection::Zones;
use crate::oracle::decode::Kind;

const NANOS: i64 = 1_000_000_000;

#[derive(Clone)]
pub struct TargetColumn {
    pub described: Metadata,
    pub kind: Kind,
}

impl TargetColumn {
    pub fn new(described: Metadata) -> Result<Self> {
        let kind = match described.db_type().name() {
            "DB_TYPE_JSON" => Kind::Text,
            _ => Kind::of(&described).map_err(|_| {
                let (name, type_name) = (described.name(), described.data_type());
                Error::user(format!(
                    "column {name} has the type {type_name}, which Drover does not write; leave it out"
                ))
            })?,
        };
        Ok(Self { described, kind })
    }

    /// As the driver calls it: `CLOB`, `LONG_RAW`.
    pub fn type_name(&self) -> &str {
        self.described.db_type().name().trim_start_matches("DB_TYPE_")
    }

    /// Only a LOB can be empty without being NULL.
    pub fn is_lob(&self) -> bool {
        self.type_name().ends_with("LOB")
    }

    /// The type that the source's column is cast to first.
    pub fn wanted(&self, source: &DataType, zones: &Zones) -> DataType {
        match self.kind {
            Kind::Number => decimal_type(self.described.precision().into(), self.described.scale().into())
                .unwrap_or(if *source == DataType::Boolean { DataType::Int8 } else { DataType::Utf8 }),
            Kind::Float => DataType::Float32,
            Kind::Double => DataType::Float64,
            Kind::Boolean => DataType::Boolean,
            Kind::Text | Kind::RowId | Kind::Days | Kind::Months => DataType::Utf8,
            Kind::Bytes => DataType::Binary,
            Kind::WallClock => WALL_CLOCK,
            Kind::Instant | Kind::LocalInstant => instant_type(zones.session.name()),
        }
    }
}

/// One column's values.
pub trait Cells {
    fn cell(&self, row: usize) -> &dyn ToDbValue;
}

impl<T: ToDbValue> Cells for Vec<T> {
    fn cell(&self, row: usize) -> &dyn ToDbValue {
        &self[row]
    }
}

/// The driver binds no `Option` of an interval, but takes a type for its NULL.
struct Intervals<T>(Vec<Option<T>>, &'static DbType);

impl<T: ToDbValue> Cells for Intervals<T> {
    fn cell(&self, row: usize) -> &dyn ToDbValue {
        match &self.0[row] {
            Some(interval) => interval,
            None => &self.1,
        }
    }
}

/// One column of a batch.
pub struct Conversion<'a> {
    pub target: &'a TargetColumn,
    pub field: &'a Field,
    pub original: &'a ArrayRef,
    /// It has the type that the target wanted.
    pub cast: &'a ArrayRef,
    pub charset: &'a Charset,
}

impl<'a> Conversion<'a> {
    pub fn cells(&self, faults: &mut Faults) -> Result<Box<dyn Cells + 'a>> {
        let cast = self.cast;
        Ok(match self.target.kind {
            Kind::Number => Box::new(self.numbers(faults)?),
            Kind::Float => Box::new(Vec::from_iter(cast.as_primitive::<Float32Type>())),
            Kind::Double => Box::new(Vec::from_iter(cast.as_primitive::<Float64Type>())),
            Kind::Boolean => Box::new(Vec::from_iter(cast.as_boolean())),
            Kind::Bytes => Box::new(Vec::from_iter(
                cast.as_binary::<i32>().iter().map(|cell| cell.filter(|bytes| !bytes.is_empty())),
            )),
            Kind::Text | Kind::RowId => {
                Box::new(self.texts(faults, |text| self.charset.refusal(text).map_or(Ok(text), Err)))
            }
            Kind::Days => {
                let read = |text| intervals::days(text).ok_or_else(|| "is no interval of days to seconds".to_owned());
                Box::new(Intervals(self.texts(faults, read), oracledb::DB_TYPE_INTERVAL_DS))
            }
            Kind::Months => {
                let read =
                    |text| intervals::months(text).ok_or_else(|| "is no interval of years and months".to_owned());
                Box::new(Intervals(self.texts(faults, read), oracledb::DB_TYPE_INTERVAL_YM))
            }
            Kind::WallClock | Kind::Instant | Kind::LocalInstant => Box::new(self.timestamps(faults)?),
        })
    }

    fn texts<T>(&self, faults: &mut Faults, read: impl Fn(&'a str) -> Result<T, String>) -> Vec<Option<T>> {
        let cell = |(row, text): (usize, Option<&'a str>)| {
            let text = text.filter(|text| !text.is_empty())?;
            read(text).map_err(|why| faults.add(row, self.field.name(), refusal(text.as_bytes(), why))).ok()
        };
        self.cast.as_string::<i32>().iter().enumerate().map(cell).collect()
    }

    fn numbers(&self, faults: &mut Faults) -> Result<Vec<Option<OracleNumber>>> {
        let field = Field::new("", self.cast.data_type().clone(), true);
        let (printer, mut text, mut plain) =
            (Printer::new(&field, self.cast, &Rules::exact())?, Vec::new(), String::new());
        let cell = |row| {
            text.clear();
            if printer.is_null(row) || printer.print(row, &mut text).is_err() || text.is_empty() {
                return None;
            }
            number(&text, &mut plain).map_err(|why| faults.add(row, self.field.name(), refusal(&text, why))).ok()
        };
        Ok((0..self.cast.len()).map(cell).collect())
    }

    /// Rounded to the column's digits here, so that a key matches the one that is stored.
    fn timestamps(&self, faults: &mut Faults) -> Result<Vec<Option<OracleTimestamp>>> {
        let digits =
            if self.target.type_name() == "DATE" { 0 } else { self.target.described.scale().clamp(0, 9) as u32 };
        let (step, clock) = (10_i64.pow(9 - digits), Temporal::new(&WALL_CLOCK, &Rules::exact())?);
        // The cast has rounded to microseconds, since 64 bits of nanoseconds span only six centuries.
        let exact_nanos = |row| match self.original.data_type() {
            _ if digits <= 6 => None,
            DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                Some(self.original.as_primitive::<TimestampNanosecondType>().value(row).rem_euclid(NANOS))
            }
            DataType::Utf8 => {
                Some(clock.point_of_text(self.original.as_string::<i32>().value(row).as_bytes())?.nanos.into())
            }
            _ => None,
        };
        let cell = |(row, micros): (usize, Option<i64>)| {
            let micros = micros?;
            let nanos = exact_nanos(row).unwrap_or(micros.rem_euclid(1_000_000) * 1000);
            let seconds = micros.saturating_sub((nanos + 500) / 1000).div_euclid(1_000_000);
            let nanos = (nanos + step / 2) / step * step;
            timestamp(seconds + nanos / NANOS, nanos % NANOS)
                .map_err(|why| faults.add(row, self.field.name(), why))
                .ok()
        };
        Ok(self.cast.as_primitive::<TimestampMicrosecondType>().iter().enumerate().map(cell).collect())
    }
}

/// `plain` is room for the number without its exponent, which the driver does not read.
fn number(text: &[u8], plain: &mut String) -> Result<OracleNumber, &'static str> {
    let number = Number::scan(text).ok_or("is not a number")?;
    let (digits, power) = number.significant();
    let count = digits.len() as i64;
    if count == 0 {
        return Ok(OracleNumber::default());
    } else if !(-130..=125).contains(&power) {
        return Err("is out of the range of NUMBER");
    }
    // Oracle keeps 20 pairs of digits, which are counted from the decimal point.
    if count + i64::from(power % 2 == 0) > 40 {
        return Err("has more digits than NUMBER keeps");
    }
    let zeros = |count: i64| std::iter::repeat_n('0', count.max(0) as usize);
    plain.clear();
    plain.extend(zeros(-power).chain(digits.map(char::from)).chain(zeros(power + 1 - count)));
    plain.insert(power.max(0) as usize + 1, '.');
    if number.negative {
        plain.insert(0, '-');
    }
    plain.parse().map_err(|_| "is not a number")
}

fn timestamp(seconds: i64, nanos: i64) -> Result<OracleTimestamp, &'static str> {
    let ((year, month, day), time) = (civil_from_days(seconds.div_euclid(86_400)), seconds.rem_euclid(86_400));
    if !(1..=9999).contains(&year) {
        return Err("the time is not in the years 1 to 9999");
    } else if matches!((year, month, day), (1582, 10, 5..=14)) {
        return Err("Oracle's calendar lacks the days from 1582-10-05 to 1582-10-14");
    }
    let [hour, minute, second] = [time / 3600, time / 60 % 60, time % 60].map(|part| part as u8);
    Ok(OracleTimestamp::new_timestamp(year as i16, month as u8, day as u8, hour, minute, second, nanos as u32))
}

/// The bytes of a text or of bytes. `None` for NULL, and for other types.
pub fn length(array: &dyn Array, row: usize) -> Option<usize> {
    let length = match array.data_type() {
        DataType::Utf8 => array.as_string::<i32>().value_length(row),
        DataType::Binary => array.as_binary::<i32>().value_length(row),
        _ => return None,
    };
    array.is_valid(row).then_some(length as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_keeps_every_digit_or_is_refused() {
        let read = |text: &str| number(text.as_bytes(), &mut String::new()).map(|number| number.to_string());
        let third = format!("0.{}", "3".repeat(40));
        for (text, plain) in
            [("-1.50e2", "-150"), ("1e-3", "0.001"), ("10.05", "10.05"), ("-0.0", "0"), (&third, &third)]
        {
            assert_eq!(read(text).as_deref(), Ok(plain));
        }
        for text in ["1e126", "1e-131", "NaN", &format!("3.{}", "3".repeat(39))] {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
