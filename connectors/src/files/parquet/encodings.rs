//! Chooses each column's encoding from its first values.
//!
//! The library builds a dictionary for every column, and gives up when it grows too large. For keys and
//! measurements that is a third of the work of writing, all in vain. They are stored plain: deltas would be
//! smaller, but too many readers lack them.

use std::collections::HashSet;

use arrow::array::{Array, AsArray, RecordBatch};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use parquet::schema::types::SchemaDescriptor;

const SAMPLE_VALUES: usize = 1024;
const FEWEST_VALUES: usize = 128;

pub fn choose(
    mut properties: WriterPropertiesBuilder,
    stored: &SchemaDescriptor,
    sample: &RecordBatch,
) -> WriterProperties {
    for leaf in
        (0..stored.num_columns()).filter(|&leaf| hardly_repeats(sample.column(stored.get_column_root_idx(leaf))))
    {
        properties = properties.set_column_dictionary_enabled(stored.column(leaf).path().clone(), false);
    }
    properties.build()
}

/// So few repeats in a full sample mean some 25,000 different values, which is too many for a dictionary.
fn hardly_repeats(array: &dyn Array) -> bool {
    let data = array.to_data();
    let values: Vec<&[u8]> = match (array.as_string_opt::<i32>(), array.data_type().primitive_width()) {
        (Some(texts), _) => texts.iter().flatten().map(str::as_bytes).take(SAMPLE_VALUES).collect(),
        (None, Some(width)) => {
            let cells = data.buffers()[0].chunks_exact(width).skip(data.offset()).zip(0..array.len());
            cells.filter(|(_, row)| array.is_valid(*row)).map(|(cell, _)| cell).take(SAMPLE_VALUES).collect()
        }
        _ => return false,
    };
    values.len() >= FEWEST_VALUES && values.iter().collect::<HashSet<_>>().len() * 100 >= values.len() * 98
}
