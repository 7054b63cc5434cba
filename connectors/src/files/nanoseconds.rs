//! Keeps the last three digits of a timestamp's nine, which a cast to microseconds would round away.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, StringArray};
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType};

/// A column that is cut to microseconds, and the nanoseconds that each row has lost.
pub struct Cut {
    pub column: ArrayRef,
    pub nanos: Vec<i64>,
}

/// `None` unless a value of the column, which is to become timestamps or lists of them, has such digits.
pub fn cut(column: &ArrayRef) -> Option<Cut> {
    match column.data_type() {
        DataType::Timestamp(TimeUnit::Nanosecond, zone) => {
            let times = column.as_primitive::<TimestampNanosecondType>();
            let nanos: Vec<i64> = times.iter().map(|time| time.unwrap_or_default().rem_euclid(1000)).collect();
            let micros = times.unary::<_, TimestampMicrosecondType>(|time| time.div_euclid(1000));
            let column = Arc::new(micros.with_timezone_opt(zone.clone()));
            nanos.iter().any(|&nanos| nanos != 0).then_some(Cut { column, nanos })
        }
        DataType::Utf8 => {
            let texts = column.as_string::<i32>();
            if !are_in(texts) {
                return None;
            }
            let cut = |text: Option<&str>| match text.and_then(cut_text) {
                Some((before, nanos, after)) => (Some(format!("{before}{after}")), nanos),
                None => (text.map(str::to_owned), 0),
            };
            let (texts, nanos): (Vec<_>, _) = texts.iter().map(cut).unzip();
            Some(Cut { column: Arc::new(StringArray::from(texts)), nanos })
        }
        _ => None,
    }
}

/// Whether a text has digits of a second beyond the sixth.
pub fn are_in(texts: &StringArray) -> bool {
    texts.iter().flatten().any(|text| cut_text(text).is_some())
}

/// `01:02:03.123456789+08` gives `01:02:03.123456`, 789 and `+08`.
fn cut_text(text: &str) -> Option<(&str, i64, &str)> {
    memchr::memchr_iter(b'.', text.as_bytes()).find_map(|point| {
        let end = point + 1 + text[point + 1..].bytes().take_while(u8::is_ascii_digit).count();
        let finer = text.get(point + 7..end).filter(|finer| !finer.is_empty())?;
        let nanos = format!("{finer:0<3.3}").parse().ok().filter(|&nanos| nanos != 0)?;
        Some((&text[..point + 7], nanos, &text[end..]))
    })
}

/// Timestamps of microseconds with their lost digits, as nanoseconds since 1970.
pub fn joined(micros: &ArrayRef, nanos: &[i64]) -> ArrayRef {
    let micros = micros.as_primitive::<TimestampMicrosecondType>();
    let whole =
        micros.values().iter().zip(nanos).map(|(&micros, &nanos)| i128::from(micros) * 1000 + i128::from(nanos));
    Arc::new(Decimal128Array::new(whole.collect(), micros.nulls().cloned()))
}

/// The seconds since 1970 and the nanoseconds of each row, in a column of microseconds or one from [`joined`].
pub fn moments(column: &dyn Array) -> Vec<Option<(i64, i64)>> {
    if let Some(micros) = column.as_primitive_opt::<TimestampMicrosecondType>() {
        let split = |micros: i64| (micros.div_euclid(1_000_000), micros.rem_euclid(1_000_000) * 1000);
        return micros.iter().map(|micros| micros.map(split)).collect();
    }
    let split = |nanos: i128| (nanos.div_euclid(1_000_000_000) as i64, nanos.rem_euclid(1_000_000_000) as i64);
    column.as_primitive::<arrow::datatypes::Decimal128Type>().iter().map(|nanos| nanos.map(split)).collect()
}
