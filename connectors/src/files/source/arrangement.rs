//! How the columns of one file become those of the job's table. It is stored with each split.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringArray, UInt32Array, new_null_array};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use drover_common::{Error, Result};
use drover_connector_api::convert::{self, BytesFormat, Faults, Rules, nested};
use serde::{Deserialize, Serialize};

use super::StoredType;
use crate::files::merged_schema::{MergedSchema, name_of, places_in};
use crate::files::partitions::{Values, value_of};
use crate::files::selection::Key;
use crate::files::survey::{FileColumns, indexes};

/// It is empty for a file that has the table's columns as they are.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Arrangement {
    /// The file's columns to read, if they are not those that the job's indexes give.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub projection: Option<Vec<usize>>,
    /// Columns that follow those of the file.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    added: Vec<Added>,
    /// The place among all those of each of the table's columns. Empty if they are in that order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    places: Vec<usize>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    changed: Vec<Changed>,
}

/// A partition's value, or NULL for a column that the file lacks.
#[derive(Clone, Serialize, Deserialize)]
struct Added {
    column: Column,
    value: Option<String>,
    #[serde(skip)]
    name_in_folders: String,
}

/// One of the table's columns, which has another name or type than in the file.
#[derive(Clone, Serialize, Deserialize)]
struct Changed {
    place: usize,
    column: Column,
    /// See [`MergedSchema::stored_types`].
    stored_type: Option<StoredType>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Column(String, StoredType, BTreeMap<String, String>);

impl Column {
    fn of(field: &Field) -> Self {
        Self(field.name().clone(), StoredType::of(field.data_type()), field.metadata().clone().into_iter().collect())
    }

    fn field(&self) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(&self.0, self.1.data_type()?, true).with_metadata(self.2.clone().into_iter().collect())))
    }
}

impl Arrangement {
    /// Without the values of any partition. `job_keys` say what is read if there is no projection.
    pub fn new(table: &MergedSchema, file: &FileColumns, job_keys: &[Key]) -> Self {
        let projection = file.projection.clone().filter(|_| file.projection != indexes(job_keys));
        let mut arrangement = Self { projection, ..Self::default() };
        for (place, (found, field)) in places_in(&table.keys, file).into_iter().zip(&table.fields).enumerate() {
            arrangement.places.push(found.unwrap_or(file.fields.len() + arrangement.added.len()));
            let stored_type = table.stored_types.get(&place).map(StoredType::of);
            match found {
                Some(found) if file.fields[found] == *field && stored_type.is_none() => {}
                Some(_) => arrangement.changed.push(Changed { place, column: Column::of(field), stored_type }),
                None => {
                    let name_in_folders = name_of(&table.keys[place]).to_owned();
                    arrangement.added.push(Added { column: Column::of(field), value: None, name_in_folders });
                }
            }
        }
        if arrangement.places.iter().copied().eq(0..file.fields.len() + arrangement.added.len()) {
            arrangement.places.clear();
        }
        arrangement
    }

    pub fn in_partition(&self, values: &Values) -> Self {
        let mut arrangement = self.clone();
        for added in &mut arrangement.added {
            added.value = value_of(values, &added.name_in_folders).flatten().map(str::to_owned);
        }
        arrangement
    }

    /// `read` are the columns that the file's decoder gives.
    pub fn start(&self, read: &Fields) -> Result<Arranger> {
        let (mut all, mut added) = (read.to_vec(), Vec::new());
        for Added { column, value, .. } in &self.added {
            let field = column.field()?;
            let text: ArrayRef = Arc::new(StringArray::from(vec![value.clone()]));
            added.push(cast(&Field::new(field.name(), DataType::Utf8, true), &text, field.data_type())?);
            all.push(field);
        }
        if self.places.iter().any(|&place| place >= all.len()) {
            return Err(Error::internal("a file has fewer columns than when it was planned"));
        }
        let (mut fields, mut changes) = (arranged(&all, &self.places), Vec::new());
        for Changed { place, column, stored_type } in &self.changed {
            let given = std::mem::replace(&mut fields[*place], column.field()?);
            let stored = stored_type.as_ref().unwrap_or(&column.1).data_type()?;
            changes.push((*place, convert::with_json_text(Field::clone(&given)), stored));
        }
        Ok(Arranger { fields: fields.into(), added, places: self.places.clone(), changes })
    }
}

pub struct Arranger {
    /// The table's columns.
    pub fields: Fields,
    /// One row each.
    added: Vec<ArrayRef>,
    places: Vec<usize>,
    /// A column's place, how the file has it, and its type in the table with the file's names.
    changes: Vec<(usize, Field, DataType)>,
}

impl Arranger {
    pub fn apply(&self, mut columns: Vec<ArrayRef>, rows: usize) -> Result<Vec<ArrayRef>> {
        for value in &self.added {
            let repeated = arrow::compute::take(value, &UInt32Array::from_value(0, rows), None);
            columns.push(repeated.map_err(Error::internal)?);
        }
        let mut columns = arranged(&columns, &self.places);
        for (place, given, stored) in &self.changes {
            columns[*place] = widen(given, &columns[*place], stored, self.fields[*place].data_type())?;
        }
        Ok(columns)
    }
}

/// The items at `places`, or all of them as they are if there are no places.
fn arranged<T: Clone>(items: &[T], places: &[usize]) -> Vec<T> {
    if places.is_empty() { items.to_vec() } else { places.iter().map(|&place| items[place].clone()).collect() }
}

/// What the wider type cannot hold after all, such as the year 9999 in nanoseconds, travels as text.
fn widen(given: &Field, array: &ArrayRef, stored: &DataType, wanted: &DataType) -> Result<ArrayRef> {
    if *array.data_type() == DataType::Utf8 && *given.data_type() != DataType::Utf8 {
        return Ok(array.clone());
    }
    if !nested::are_alike(array.data_type(), wanted) {
        return cast(given, array, wanted).or_else(|_| cast(given, array, &DataType::Utf8));
    }
    let (fields, arrays) = (nested::child_fields(given.data_type()), nested::child_arrays(array));
    let children = nested::child_fields(stored).iter().zip(nested::child_fields(wanted));
    let children = children.map(|(stored, wanted)| match nested::place_of(fields, stored.name()) {
        Some(place) => widen(&fields[place], &arrays[place], stored.data_type(), wanted.data_type()),
        None => Ok(new_null_array(wanted.data_type(), array.len())),
    });
    nested::with_children(array, wanted, children.collect::<Result<_>>()?)
}

fn cast(given: &Field, array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
    let (rules, mut faults) = (Rules::exact().with_bytes(BytesFormat::Text(encoding_rs::UTF_8)), Faults::default());
    let cast = convert::cast(given, array, wanted, &rules, &mut faults)?;
    faults.iter().next().map_or(Ok(cast), |(_, column, reason)| Err(Error::user(format!("column {column}: {reason}"))))
}
