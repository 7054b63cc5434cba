//! Between the types of an ORC file, those in which the library reads them, and Drover's.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, IntervalUnit};
use drover_common::{Error, Result};
use drover_connector_api::convert::{self, Number, nested};

use super::messages::{Footer, Type, TypeKind};

/// The type in which the library gives a timestamp whole.
const NANOSECONDS: DataType = DataType::Decimal128(38, 9);
/// Hive 0.11 gave a decimal no size. Later releases read it in this one.
const OLD_PRECISION: u32 = 38;
const OLD_SCALE: u32 = 18;

fn is_unsized_decimal(kind: &Type) -> bool {
    kind.kind == TypeKind::Decimal as u32 && kind.precision.unwrap_or(0) == 0
}

/// The type that the library is to take a stored one for.
pub fn readable(kind: &Type, is_stored_as_integer: bool) -> Type {
    if is_unsized_decimal(kind) {
        Type { precision: Some(OLD_PRECISION), scale: Some(OLD_SCALE), ..kind.clone() }
    } else if is_stored_as_integer {
        Type { kind: TypeKind::Long as u32, ..kind.clone() }
    } else {
        kind.clone()
    }
}

/// The library would cut such a decimal in silence. A sum has as many decimals as any of its values.
pub fn refuse_long_decimals(footer: &Footer, leaf: usize) -> Result<()> {
    let statistics = footer.statistics.get(leaf).and_then(|column| column.decimals.as_ref());
    let Some(found) = statistics.filter(|_| is_unsized_decimal(&footer.types[leaf])) else { return Ok(()) };
    let is_large =
        |text: &[u8]| Number::scan(text).is_some_and(|n| n.significant().1 >= (OLD_PRECISION - OLD_SCALE).into());
    let is_fine = |text: &[u8]| Number::scan(text).is_some_and(|number| number.decimals() > OLD_SCALE.into());
    if [&found.minimum, &found.maximum].into_iter().any(|text| is_large(text) || is_fine(text)) || is_fine(&found.sum) {
        return Err(Error::user(format!(
            "the file has decimals of no declared size that do not fit decimal({OLD_PRECISION},{OLD_SCALE})"
        )));
    }
    Ok(())
}

/// The places among a file's types of the leaves of the one at `place`, depth first.
pub fn leaves(types: &[Type], place: usize) -> Vec<usize> {
    use TypeKind::{List, Map, Struct, Union};
    if ![List, Map, Struct, Union].iter().any(|&parent| types[place].kind == parent as u32) {
        return vec![place];
    }
    types[place].subtypes.iter().flat_map(|&child| leaves(types, child as usize)).collect()
}

/// What a column means that the library reads as `field`. Its type is the one at `place`.
pub fn meant(field: &Field, types: &[Type], place: usize) -> Field {
    let mut leaves = leaves(types, place).into_iter().map(|leaf| &types[leaf]);
    let data_type = nested::map_leaf_types(&without_union_types(field.data_type()), &mut |read| {
        let Some(stored) = leaves.next() else { return read.clone() };
        // Spark stores some types as numbers, and notes what they are.
        let noted = stored.attributes.iter().find(|attribute| attribute.key == "spark.sql.catalyst.type");
        match noted.map(|attribute| attribute.value.as_str()) {
            Some("timestamp_ntz") => convert::WALL_CLOCK,
            Some(interval) if interval.starts_with("interval") => DataType::Interval(IntervalUnit::MonthDayNano),
            _ if stored.kind == TypeKind::Decimal as u32 && *read == DataType::Int64 => {
                DataType::Decimal128(stored.precision.unwrap_or(0) as u8, stored.scale.unwrap_or(0) as i8)
            }
            _ => read.clone(),
        }
    });
    Field::new(field.name(), data_type, true)
}

pub fn with_whole_timestamps(data_type: &DataType) -> DataType {
    let within = |field: &FieldRef| with_whole_timestamps(field.data_type());
    match data_type {
        DataType::Timestamp(..) => NANOSECONDS,
        DataType::Union(variants, mode) => {
            let change = |(id, field): (i8, &FieldRef)| (id, Arc::new(Field::new(field.name(), within(field), true)));
            DataType::Union(variants.iter().map(change).collect(), *mode)
        }
        other => nested::with_child_types(other, nested::child_fields(other).iter().map(within)),
    }
}

/// A union becomes a struct with a field for each variant, of which one has a value.
fn without_union_types(data_type: &DataType) -> DataType {
    let within = |field: &FieldRef| without_union_types(field.data_type());
    match data_type {
        DataType::Union(variants, _) => {
            nested::struct_type(variants.iter().map(|(id, field)| (format!("field{id}"), within(field))))
        }
        other => nested::with_child_types(other, nested::child_fields(other).iter().map(within)),
    }
}

pub fn without_unions(array: &ArrayRef) -> Result<ArrayRef> {
    match array.data_type() {
        DataType::Union(variants, _) => {
            let children = variants.iter().map(|(id, _)| without_unions(array.as_union().child(id)));
            let children = children.collect::<Result<Vec<_>>>()?;
            let nulls: NullBuffer =
                (0..array.len()).map(|row| children.iter().any(|child| child.is_valid(row))).collect();
            let rows = StructArray::new_empty_fields(array.len(), Some(nulls));
            nested::with_children(&rows, &without_union_types(array.data_type()), children)
        }
        parent if parent.is_nested() => {
            let children = nested::child_arrays(array).iter().map(without_unions).collect::<Result<_>>()?;
            nested::with_children(array, parent, children)
        }
        _ => Ok(array.clone()),
    }
}
