//! Native encodings that keep what a column cannot say of a value, such as a document's lack of the field.
//!
//! Their batches are Arrow, so masks, transformers and incremental runs work on them as on any. After its columns, a
//! batch has as many again: the *originals*. Only a sink of the source's own system can read them.
//!
//! | An original is | The sink |
//! |---|---|
//! | NULL | Writes the column's value |
//! | Empty bytes | Leaves the field out |
//! | Other bytes | Writes the value that they encode |
//!
//! Whoever changes a column must [`forget`] its originals, and no dirty row may show them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch, new_null_array};
use arrow::datatypes::{Field, Fields, Schema};
use drover_common::{Error, Result};

/// Whether a native encoding is one of these.
pub fn are_in(encoding: &str) -> bool {
    encoding.ends_with("-with-originals")
}

/// Each of the originals is `Binary` or `Null`, unless they are [`crate::batch::WITH_VALUE_TYPES`].
pub fn attach(batch: RecordBatch, originals: Vec<ArrayRef>) -> Result<RecordBatch> {
    if originals.is_empty() {
        return Ok(batch);
    }
    let further = originals.iter().map(|array| Arc::new(Field::new("", array.data_type().clone(), true)));
    let fields: Fields = batch.schema_ref().fields().iter().cloned().chain(further).collect();
    let columns = batch.columns().iter().cloned().chain(originals).collect();
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).map_err(Error::internal)
}

/// The batch's own columns, of which there are `width`, and their originals. A batch of another encoding has none.
pub fn detach(batch: RecordBatch, width: usize) -> Result<(RecordBatch, Vec<ArrayRef>)> {
    if batch.num_columns() <= width {
        return Ok((batch, Vec::new()));
    }
    let own = batch.project(&Vec::from_iter(0..width)).map_err(Error::internal)?;
    Ok((own, batch.columns()[width..].to_vec()))
}

/// Some of the batch's own columns, of which there are `width`, with their originals.
pub fn project(batch: &RecordBatch, width: usize, places: &[usize]) -> Result<RecordBatch> {
    let further = places.iter().map(|place| width + place).filter(|_| batch.num_columns() > width);
    batch.project(&Vec::from_iter(places.iter().copied().chain(further))).map_err(Error::internal)
}

/// For a column that now has these values. A field that was absent stays so, unless it has been given a value.
pub fn forget(originals: &mut [ArrayRef], column: usize, values: &dyn Array) {
    let Some(array) = originals.get_mut(column) else { return };
    let Some(old) = array.as_binary_opt::<i32>() else {
        *array = new_null_array(array.data_type(), array.len());
        return;
    };
    let kept = |(row, original)| Option::filter(original, |bytes: &&[u8]| bytes.is_empty() && values.is_null(row));
    let new: BinaryArray = old.iter().enumerate().map(kept).collect();
    *array = Arc::new(new);
}
