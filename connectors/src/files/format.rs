//! What a file format implements. A format turns bytes into batches and back, and knows nothing of stores.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field, Fields, SchemaRef};
use drover_common::{Error, Result};
use serde::{Deserialize, Serialize};

use super::declared::Declared;
use super::store::Input;
use crate::convert::{self, Faults, Rules};
use crate::{BatchLimit, DirtyRow, Rejects};

/// What one split reads of a file: a range of bytes, row groups or zip entries, as its format has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub start: u64,
    pub end: u64,
    /// A guess; 0 if there is none.
    #[serde(skip)]
    pub rows: u64,
}

/// The places of the columns to read, in ascending order. `None` is all of them.
pub type Projection<'a> = Option<&'a [usize]>;

/// These calls block, so they are made inside [`Input::run`].
pub trait ReadFormat: Send + Sync {
    /// Parts that together hold every row once, each of about `bytes` where the file can be cut safely.
    fn parts(&self, file: &Input, bytes: u64) -> Result<Vec<Part>>;

    /// `None` if the part has neither rows nor columns.
    fn decoder(&self, file: &Input, part: Part, projection: Projection) -> Result<Option<Box<dyn Decoder>>>;
}

pub trait Decoder: Send {
    /// The projected columns, in the types of [`crate::convert`].
    fn fields(&self) -> Fields;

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
    let (mut parts, mut last, mut filled) = (Vec::new(), Part { start: 0, end: 0, rows: 0 }, 0_u64);
    for (size, rows) in units {
        if filled > 0 && filled.saturating_add(size / 2) > bytes {
            parts.push(last);
            (last, filled) = (Part { start: last.end, end: last.end, rows: 0 }, 0);
        }
        (last.end, last.rows, filled) = (last.end + 1, last.rows.saturating_add(rows), filled.saturating_add(size));
    }
    parts.push(last);
    parts
}

/// The columns of a typed file that a projection names, described as [`crate::convert`] wants them.
pub fn project(all: &Fields, projection: Projection) -> Result<(Vec<usize>, Fields)> {
    let places = projection.map_or_else(|| (0..all.len()).collect(), <[usize]>::to_vec);
    let describe = |&place: &usize| {
        let field = all.get(place).ok_or_else(|| {
            Error::user(format!("column has the index {place}, but the file has {} columns, counted from 0", all.len()))
        })?;
        let data_type = travelling_type(field).ok_or_else(|| {
            Error::user(format!(
                "Drover cannot read column {}, a {}; leave it out of column",
                field.name(),
                field.data_type()
            ))
        })?;
        Ok(convert::field(field.name(), data_type.clone(), &convert::type_name(&data_type)))
    };
    let fields = places.iter().map(describe).collect::<Result<Fields>>()?;
    Ok((places, fields))
}

/// The type of Drover's that holds every value of a file's column.
fn travelling_type(field: &Field) -> Option<DataType> {
    Some(match field.data_type() {
        DataType::Null => DataType::Utf8,
        DataType::Float16 => DataType::Float32,
        DataType::Time32(_) => convert::TIME,
        DataType::FixedSizeBinary(16) if field.extension_type_name() == Some("arrow.uuid") => convert::UUID,
        DataType::FixedSizeBinary(_) => DataType::Binary,
        DataType::List(item) if !item.data_type().is_nested() => {
            DataType::List(Arc::new(Field::new_list_field(travelling_type(item)?, true)))
        }
        DataType::Interval(_) | DataType::Duration(_) => return None,
        nested if nested.is_nested() => return None,
        plain => plain.clone(),
    })
}

/// Hive's timestamps have nanoseconds and years up to 9999, and no Arrow type holds both. So they are read as
/// microseconds, and a batch that has any nanoseconds `beyond` those travels as text.
pub fn with_nanoseconds(micros: TimestampMicrosecondArray, beyond: impl Fn(usize) -> i64) -> ArrayRef {
    if (0..micros.len()).all(|row| micros.is_null(row) || beyond(row) == 0) {
        return Arc::new(micros);
    }
    let print = |row: usize, value: i64| {
        let mut clock = Vec::new();
        convert::print::timestamp(value - value.rem_euclid(1_000_000), &mut clock);
        let (clock, nanos) = (String::from_utf8_lossy(&clock), value.rem_euclid(1_000_000) * 1000 + beyond(row));
        let (clock, era) = clock.strip_suffix(" BC").map_or((&*clock, ""), |clock| (clock, " BC"));
        format!("{clock}.{nanos:09}{}{era}", if micros.timezone().is_some() { "+00" } else { "" })
    };
    Arc::new(micros.iter().enumerate().map(|(row, value)| Some(print(row, value?))).collect::<StringArray>())
}

/// A typed file's columns, in the types that [`project`] gave unless they travel as text.
pub fn decoded(columns: &[ArrayRef], fields: &Fields) -> Result<Decoded> {
    let options = arrow::compute::CastOptions { safe: false, ..Default::default() };
    let rows = columns.first().map_or(0, Array::len);
    let columns = columns.iter().zip(fields).map(|(array, field)| match array.data_type() {
        DataType::Utf8 => Ok(array.clone()),
        _ => arrow::compute::cast_with_options(array, field.data_type(), &options).map_err(Error::user),
    });
    Ok(Decoded { columns: columns.collect::<Result<_>>()?, rows, ..Decoded::default() })
}
