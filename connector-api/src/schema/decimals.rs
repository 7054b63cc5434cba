//! Times with more decimals than the six that most systems keep.

use arrow::datatypes::{DataType, Field, Schema, TimeUnit};

use super::{Column, Type};
use crate::convert::nested;
use crate::database::Database;
use crate::migration::notes_on;

const DECIMALS: &str = "drover.time-decimals";

/// For a column of microseconds whose values have up to `count` decimals, and travel as text if they need to.
pub fn marked(mut field: Field, count: u32) -> Field {
    field.metadata_mut().insert(DECIMALS.to_owned(), count.to_string());
    field
}

/// Those of a reader's column or of its items, if they are more than six.
pub fn beyond_microseconds(field: &Field) -> Option<u32> {
    match field.data_type() {
        DataType::Timestamp(TimeUnit::Nanosecond, _) | DataType::Time64(TimeUnit::Nanosecond) => Some(9),
        DataType::Timestamp(..) | DataType::Time64(_) => field.metadata().get(DECIMALS)?.parse().ok(),
        other => nested::child_fields(other).iter().filter_map(|child| beyond_microseconds(child)).max(),
    }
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
