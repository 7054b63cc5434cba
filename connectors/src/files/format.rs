//! What a file format implements. A format turns bytes into batches and back, and knows nothing of stores.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Fields, SchemaRef};
use drover_common::{Error, Result};
use drover_connector_api::convert::{self, Faults, Rules, nested};
use drover_connector_api::{BatchLimit, DirtyRow, Rejects};
use serde::{Deserialize, Serialize};

use super::declared::Declared;
use super::limits;
use super::store::Input;
use super::text::ZipEntry;

/// What one split reads of a file: a range of bytes, row groups or zip entries, as its format has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub start: u64,
    pub end: u64,
    /// A guess; 0 if there is none.
    #[serde(skip)]
    pub rows: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entry: Option<ZipEntry>,
    /// What the planner learnt of the columns by reading the whole file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub columns: Option<Arc<serde_json::Value>>,
    /// The rows of its one row group, if it has only some of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slice: Option<std::ops::Range<u64>>,
    /// The columns that go into columns of JSON, in lower case.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub for_json: Vec<String>,
}

/// The places of the columns to read, in ascending order. `None` is all of them.
pub type Projection<'a> = Option<&'a [usize]>;

/// These calls block, so they are made inside [`Input::run`].
pub trait ReadFormat: Send + Sync {
    /// Parts that together hold every row once, each of about `bytes` where the file can be cut safely.
    fn parts(&self, file: &Input, bytes: u64) -> Result<Vec<Part>>;

    /// How many parts there can be. It must be quick even if they are millions.
    fn most_parts(&self, file: &Input, bytes: u64) -> Result<u64> {
        Ok(self.parts(file, bytes)?.len() as u64)
    }

    /// `None` if the part has neither rows nor columns.
    fn decoder(&self, file: &Input, part: Part, projection: Projection) -> Result<Option<Box<dyn Decoder>>>;
}

pub trait Decoder: Send {
    /// Of all the file's columns.
    fn names(&self) -> Vec<String>;

    /// The projected columns, in the types of [`drover_connector_api::convert`]. One that can hold no value is `Null`.
    fn fields(&self) -> Fields;

    /// How many of the file's rows lie before the part. Only Parquet, which Delta tables are made of, must know.
    fn rows_before(&self) -> u64 {
        0
    }

    /// `None` at the end of the part.
    fn next(&mut self, limit: BatchLimit) -> Result<Option<Decoded>>;
}

#[derive(Default)]
pub struct Decoded {
    pub columns: Vec<ArrayRef>,
    pub rows: usize,
    pub dirty: Vec<DirtyRow>,
    pub tallies: Vec<(&'static str, u64)>,
}

pub trait WriteFormat: Send + Sync {
    /// Empty, or starting with a dot.
    fn extension(&self) -> String;

    /// Text has no types, and its users expect a table in one file, in order.
    fn is_text(&self) -> bool;

    /// The names that the job lists in a header.
    fn header(&self) -> Option<&[String]> {
        None
    }

    /// Whether a column of timestamps may come as [`super::nanoseconds::joined`] makes it.
    fn takes_nanoseconds(&self) -> bool {
        false
    }

    /// Set for a format that stores decimals: how its files are read back.
    fn typed_reader(&self) -> Option<Box<dyn ReadFormat>> {
        None
    }

    /// The format's changes to the job's way of printing values.
    fn rules(&self, rules: Rules) -> Result<Rules> {
        Ok(rules)
    }

    /// The type that a column gets if the job declares none.
    fn natural_type(&self, source: &DataType) -> DataType;

    /// Refuses a type that it cannot write. `schema` has the columns' types, and their sources' metadata.
    fn encoder(&self, columns: &[Declared], schema: &SchemaRef, rules: &Rules) -> Result<Box<dyn Encoder>>;
}

pub trait Encoder: Send {
    /// Leaves out the rows in `faults`, and adds to them those that the format cannot hold.
    fn write(&mut self, batch: &RecordBatch, faults: &mut Faults, rejects: &mut Rejects) -> Result<()>;

    fn finish(&mut self) -> Result<()>;

    /// The file's next bytes. The caller empties it.
    fn output(&mut self) -> &mut Vec<u8>;
}

/// Joins neighbouring units (row groups, stripes), given as bytes and rows, into parts of about `bytes`.
pub fn group_units(units: impl Iterator<Item = (u64, u64)>, bytes: u64) -> Vec<Part> {
    let (mut parts, mut last, mut filled) = (Vec::new(), Part::default(), 0_u64);
    for (size, rows) in units {
        if filled > 0 && filled.saturating_add(size / 2) > bytes {
            let next = Part { start: last.end, end: last.end, ..Part::default() };
            parts.push(std::mem::replace(&mut last, next));
            filled = 0;
        }
        (last.end, last.rows, filled) = (last.end + 1, last.rows.saturating_add(rows), filled.saturating_add(size));
    }
    parts.push(last);
    parts
}

/// How many rows of a typed file make a batch, if a row takes `usual` bytes as a rule, and `worst` at most.
pub fn batch_rows(limit: BatchLimit, usual: u64, worst: u64) -> usize {
    const LARGEST_BATCH: u64 = 64 << 20;
    let rows = (limit.bytes as u64 / usual.max(1)).min(LARGEST_BATCH / worst.max(1));
    (rows as usize).min(limit.rows).max(1)
}

/// The columns of a typed file that a projection names, described as [`drover_connector_api::convert`] wants them.
pub fn project(all: &Fields, projection: Projection) -> Result<(Vec<usize>, Fields)> {
    limits::check_columns(all.len())?;
    let places = projection.map_or_else(|| (0..all.len()).collect(), <[usize]>::to_vec);
    let describe = |&place: &usize| {
        let field = all.get(place).ok_or_else(|| {
            Error::user(format!("column has the index {place}, but the file has {} columns, counted from 0", all.len()))
        })?;
        let data_type = travelling_type(field).ok_or_else(|| {
            Error::user(format!(
                "Drover cannot read column {}, a {}; leave it out of column",
                field.name(),
                convert::type_name(field.data_type())
            ))
        })?;
        Ok(convert::plain_field(field.name(), data_type))
    };
    let fields = places.iter().map(describe).collect::<Result<Fields>>()?;
    Ok((places, fields))
}

/// The type of Drover's that holds every value of a file's column.
fn travelling_type(field: &Field) -> Option<DataType> {
    Some(match field.data_type() {
        DataType::Float16 => DataType::Float32,
        DataType::Time32(_) => convert::TIME,
        DataType::FixedSizeBinary(16) if field.extension_type_name() == Some("arrow.uuid") => convert::UUID,
        DataType::FixedSizeBinary(_) => DataType::Binary,
        parent @ (DataType::List(_) | DataType::Map(..) | DataType::Struct(_)) => {
            let children = nested::child_fields(parent).iter().map(|child| travelling_type(child));
            nested::with_child_types(parent, children.collect::<Option<Vec<_>>>()?)
        }
        DataType::Interval(_) | DataType::Duration(_) => return None,
        other if other.is_nested() => return None,
        plain => plain.clone(),
    })
}

/// A typed file's columns, in the types of `fields` unless they travel as text. A text that equals `null` is NULL.
/// `meant` first gets each leaf, with its number among all leaves and the type that it is to have.
pub fn decoded(
    columns: &[ArrayRef],
    fields: &Fields,
    null: Option<&str>,
    meant: impl Fn(usize, &ArrayRef, &DataType) -> Result<ArrayRef>,
) -> Result<Decoded> {
    let options = arrow::compute::CastOptions { safe: false, ..Default::default() };
    let rows = columns.first().map_or(0, Array::len);
    let mut leaves = fields.iter().flat_map(|field| nested::leaf_types(field.data_type())).enumerate();
    let mut conform = |values: &ArrayRef| {
        let (leaf, wanted) = leaves.next().ok_or_else(|| Error::internal("a file has more values than types"))?;
        let values = meant(leaf, values, wanted)?;
        if *values.data_type() == DataType::Utf8 {
            return Ok(values);
        }
        arrow::compute::cast_with_options(&values, wanted, &options).map_err(Error::user)
    };
    let columns = columns.iter().zip(fields).map(|(array, field)| {
        let array = nested::map_leaves(array, &mut conform)?;
        match null.filter(|_| *field.data_type() == DataType::Utf8) {
            Some(null) => with_nulls(&array, null),
            None => Ok(array),
        }
    });
    Ok(Decoded { columns: columns.collect::<Result<_>>()?, rows, ..Decoded::default() })
}

fn with_nulls(texts: &ArrayRef, null: &str) -> Result<ArrayRef> {
    let is_null = arrow::compute::kernels::cmp::eq(texts.as_string::<i32>(), &StringArray::new_scalar(null));
    is_null.and_then(|is_null| arrow::compute::nullif(texts, &is_null)).map_err(Error::internal)
}
