//! Times with more decimals than the six that most systems keep.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};

use super::{Column, Type};
use crate::convert::nested;
use crate::database::Database;
use crate::migration::notes_on;

pub const MICROSECONDS: u32 = 6;
pub const NANOSECONDS: u32 = 9;
const DECIMALS: &str = "drover.time-decimals";

/// For a column whose times have up to `count` decimals, whatever its type says. They travel as text if they need to.
pub fn marked(mut field: Field, count: u32) -> Field {
    field.metadata_mut().insert(DECIMALS.to_owned(), count.to_string());
    field
}

pub fn mark(field: &Field) -> Option<u32> {
    field.metadata().get(DECIMALS)?.parse().ok()
}

/// Those of a reader's column or of its items, if they are more than six.
pub fn beyond_microseconds(field: &Field) -> Option<u32> {
    let of_type = || match field.data_type() {
        DataType::Timestamp(TimeUnit::Nanosecond, _) | DataType::Time64(TimeUnit::Nanosecond) => Some(NANOSECONDS),
        other => nested::child_fields(other).iter().filter_map(|child| beyond_microseconds(child)).max(),
    };
    mark(field).or_else(of_type).filter(|count| *count > MICROSECONDS)
}

/// The digits after the seconds of a time or the point of a number, without the zeros at their end.
pub fn fraction(text: &[u8]) -> &[u8] {
    // A date may have points too.
    let clock = &text[text.iter().position(|byte| *byte == b':').unwrap_or(0)..];
    let rest = clock.iter().position(|byte| *byte == b'.').map_or(&[][..], |point| &clock[point + 1..]);
    let digits = &rest[..rest.iter().take_while(|byte| byte.is_ascii_digit()).count()];
    &digits[..digits.iter().rposition(|digit| *digit != b'0').map_or(0, |last| last + 1)]
}

/// The most decimals that one of a column's times needs. The column may be travelling as text.
pub fn most_in(times: &ArrayRef) -> u32 {
    let all = match times.data_type() {
        DataType::Utf8 => {
            let texts = times.as_string::<i32>().iter().flatten();
            return texts.map(|text| fraction(text.as_bytes()).len() as u32).max().unwrap_or(0);
        }
        DataType::Timestamp(TimeUnit::Millisecond, _) => 3,
        DataType::Timestamp(TimeUnit::Microsecond, _) | DataType::Time64(TimeUnit::Microsecond) => MICROSECONDS,
        DataType::Timestamp(TimeUnit::Nanosecond, _) | DataType::Time64(TimeUnit::Nanosecond) => NANOSECONDS,
        _ => return 0,
    };
    let (data, mut step) = (times.to_data(), 10_i64.pow(all));
    for (row, ticks) in data.buffer::<i64>(0)[..data.len()].iter().enumerate() {
        while ticks % step != 0 && data.is_valid(row) {
            step /= 10;
        }
    }
    all - step.ilog10()
}

/// Gives a new column a type that keeps each decimal of the field's times. Returns whether that had to be text.
pub fn keep(column: &mut Column, field: &Field, target: &dyn Database) -> bool {
    let Some(count) = beyond_microseconds(field) else { return false };
    column.type_ = match Type::of_field(field) {
        Type::List(_) | Type::Json => Type::Json,
        _ if !target.keeps_time_decimals(count) => Type::Text(None),
        Type::Time(_) => Type::Time(Some(count)),
        Type::Timestamp(_) => Type::Timestamp(Some(count)),
        _ => Type::Instant(Some(count)),
    };
    column.type_ == Type::Text(None)
}

/// The same for a new table, which has a column for each of those that are `read`. Returns notes for the report.
pub fn keep_all(columns: &mut [Column], read: &Schema, target: &dyn Database, table: &str) -> Vec<String> {
    let mut as_text = Vec::new();
    for (column, field) in columns.iter_mut().zip(read.fields()) {
        if keep(column, field, target) {
            as_text.push(format!("{table}.{}", column.name));
        }
    }
    notes_on("made as text, since the target's times would round their last decimals", &as_text)
}
