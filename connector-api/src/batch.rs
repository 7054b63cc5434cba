//! What flows from a reader to a writer.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use drover_common::{Error, Result};

/// A native encoding that is not bytes but Arrow batches, in which a zero date is kept as text where it would be NULL.
pub const WITH_ZERO_DATES: &str = "arrow-zero-dates";
/// The same, and each column that has a [`crate::convert::charset`] is `Binary`: its own bytes, undecoded.
pub const WITH_RAW_TEXT: &str = "arrow-raw-text";

/// Arrow batches of a system in which each value has a type of its own. After their columns they have as many
/// again, which hold each value's [`ValueType`] as a `UInt8`. They are passed on, and forgotten, as [`crate::originals`] are.
pub const WITH_VALUE_TYPES: &str = "value-types-with-originals";
/// In the metadata of a field of such a system: the column keeps the type of any value. The entry is `true` if the
/// writer also chooses that type by the source's.
pub const KEEPS_VALUE_TYPES: &str = "drover.keeps-value-types";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    Integer,
    Float,
    Text,
    Bytes,
}

/// The shape of a split's rows.
#[derive(Clone, Debug)]
pub struct Layout {
    pub schema: SchemaRef,
    /// The source's own encodings in which it can pass rows on undecoded, best first.
    /// The names mean something only to a sink of the same system.
    pub native: Vec<&'static str>,
}

#[derive(Clone, Debug)]
pub enum Batch {
    /// Each column has the type in the split's [`Layout`], with one exception. If that type cannot hold one of
    /// this batch's values exactly (`infinity`, `NaN`), the column is `Utf8` here: the database's own text.
    Arrow(RecordBatch),
    /// Whole rows in the native encoding that the writer chose.
    Native { bytes: Bytes, rows: usize },
}

impl Batch {
    /// For a writer that has chosen no native encoding.
    pub fn into_arrow(self) -> Result<RecordBatch> {
        match self {
            Self::Arrow(batch) => Ok(batch),
            Self::Native { .. } => Err(Error::internal("native rows that nobody asked for")),
        }
    }

    pub fn rows(&self) -> usize {
        match self {
            Self::Arrow(batch) => batch.num_rows(),
            Self::Native { rows, .. } => *rows,
        }
    }

    /// The size of the values, which is what reports and byte limits count.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Arrow(batch) => {
                batch.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or_default()).sum()
            }
            Self::Native { bytes, .. } => bytes.len(),
        }
    }
}

/// A reader ends a batch once it reaches either size. One row may exceed `bytes`.
#[derive(Clone, Copy, Debug)]
pub struct BatchLimit {
    pub rows: usize,
    pub bytes: usize,
}

impl Default for BatchLimit {
    /// Small enough to stay in a core's cache between decoding and encoding.
    fn default() -> Self {
        Self { rows: 16 * 1024, bytes: 256 * 1024 }
    }
}
