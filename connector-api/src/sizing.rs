//! Finds a decimal type for numbers of no declared size, such as PostgreSQL's bare `numeric`.
//!
//! 1. A sink whose files need a type names those columns in [`crate::Target::least_scales`].
//! 2. [`ask`] marks them in the tables that the source is to plan.
//! 3. A source that can measures them, and marks the scale that it found in each split's layout, by [`with_scales`].
//!
//! The values still travel as text. A column that is not marked in the layout stays text in the files.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, FieldRef, Fields, Schema, SchemaRef};

use crate::convert::holds_numbers;
use crate::{Table, Target};

const LEAST_SCALE: &str = "drover.least_scale";
const SCALE: &str = "drover.scale";
/// That of every such decimal. It is the most that Spark and Hive read.
pub const PRECISION: u8 = DECIMAL128_MAX_PRECISION;

/// By the names of columns.
pub type Scales = BTreeMap<String, u8>;

pub fn is_unsized(field: &Field) -> bool {
    *field.data_type() == DataType::Utf8 && holds_numbers(field)
}

pub fn ask(tables: &mut [Table], target: &Target) {
    tables.iter_mut().for_each(|table| table.schema = marked(&table.schema, LEAST_SCALE, &target.least_scales));
}

pub fn with_scales(schema: &SchemaRef, scales: &Scales) -> SchemaRef {
    marked(schema, SCALE, scales)
}

fn marked(schema: &SchemaRef, key: &str, scales: &Scales) -> SchemaRef {
    if scales.is_empty() {
        return schema.clone();
    }
    let mark = |field: &FieldRef| {
        let mut field = Field::clone(field);
        let scale = scales.get(field.name()).filter(|_| is_unsized(&field));
        field.metadata_mut().extend(scale.map(|scale| (key.to_owned(), scale.to_string())));
        field
    };
    Arc::new(Schema::new_with_metadata(schema.fields().iter().map(mark).collect::<Fields>(), schema.metadata().clone()))
}

/// Set if the column is to be measured.
pub fn least_scale(field: &Field) -> Option<u8> {
    field.metadata().get(LEAST_SCALE)?.parse().ok()
}

/// Set if no value of the column was found to have more decimals.
pub fn scale(field: &Field) -> Option<u8> {
    field.metadata().get(SCALE).filter(|_| is_unsized(field))?.parse().ok()
}

/// For values of up to so many digits before the point and after it. It is below `least` only to make room for them.
pub fn fitting_scale(whole_digits: u64, decimals: u64, least: u8) -> Option<u8> {
    let room = PRECISION.checked_sub(whole_digits.try_into().ok()?)?;
    Some(u8::try_from(decimals).ok().filter(|&decimals| decimals <= room)?.max(least.min(room)))
}
