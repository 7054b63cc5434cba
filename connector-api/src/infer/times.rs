//! Finds how many decimals the times of a file have. Its types tell little: pandas gives every time nine.

use std::collections::HashMap;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use drover_common::Result;

use super::scan;
use crate::Source;
use crate::convert::nested;
use crate::schema::decimals;

/// `schema`, with each `doubtful` column [marked](decimals::marked) with the most decimals that one of its values has.
///
/// The source, which has one table, is read only if there is such a column.
pub async fn with_time_decimals(
    source: &dyn Source,
    schema: &Schema,
    doubtful: impl Fn(&Field) -> bool + Send,
) -> Result<Schema> {
    let mut found: HashMap<&String, u32> =
        schema.fields().iter().filter(|field| doubtful(field)).map(|field| (field.name(), 0)).collect();
    if !found.is_empty() {
        let take = |_: usize, layout: &Schema, batch: &RecordBatch| {
            for (field, column) in layout.fields().iter().zip(batch.columns()) {
                if let Some(most) = found.get_mut(field.name()) {
                    *most = most_decimals(field.data_type(), column).max(*most);
                }
            }
            found.values().any(|most| *most < decimals::NANOSECONDS)
        };
        scan(source, take).await?;
    }
    let marked = |field: &FieldRef| match found.get(field.name()) {
        Some(most) => decimals::marked(Field::clone(field), *most),
        None => Field::clone(field),
    };
    Ok(Schema::new(schema.fields().iter().map(marked).collect::<Fields>()))
}

fn most_decimals(declared: &DataType, values: &ArrayRef) -> u32 {
    if declared.is_temporal() {
        return decimals::most_in(values);
    }
    let children = nested::child_fields(declared).iter().zip(nested::child_arrays(values));
    children.map(|(child, values)| most_decimals(child.data_type(), values)).max().unwrap_or(0)
}
