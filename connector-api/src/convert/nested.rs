//! Lists, maps and structs, of any depth.
//!
//! A *child* is a list's items, a map's keys or its values, or one field of a struct. A *leaf* has no children.
//! Each nested type has one spelling, that of [`with_child_types`], so that types can be compared.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use drover_common::{Error, Result};

use super::Faults;

pub fn child_fields(data_type: &DataType) -> &[FieldRef] {
    match data_type {
        DataType::List(item) => std::slice::from_ref(item),
        DataType::Map(entries, _) => child_fields(entries.data_type()),
        DataType::Struct(fields) => fields,
        _ => &[],
    }
}

pub fn child_arrays(array: &dyn Array) -> &[ArrayRef] {
    match array.data_type() {
        DataType::List(_) => std::slice::from_ref(array.as_list::<i32>().values()),
        DataType::Map(..) => array.as_map().entries().columns(),
        DataType::Struct(_) => array.as_struct().columns(),
        _ => &[],
    }
}

/// Where the items of each list start, or the entries of each map.
pub fn offsets(array: &dyn Array) -> Option<&OffsetBuffer<i32>> {
    array.as_list_opt::<i32>().map(ListArray::offsets).or_else(|| array.as_map_opt().map(MapArray::offsets))
}

/// Whether both are lists, both maps, or both structs.
pub fn are_alike(one: &DataType, other: &DataType) -> bool {
    use DataType::{List, Map, Struct};
    matches!((one, other), (List(_), List(_)) | (Map(..), Map(..)) | (Struct(_), Struct(_)))
}

pub fn map_type(keys: DataType, values: DataType) -> DataType {
    let pair = vec![Field::new("key", keys, false), Field::new("value", values, true)];
    DataType::Map(Arc::new(Field::new_struct("entries", pair, false)), false)
}

pub fn struct_type(fields: impl IntoIterator<Item = (String, DataType)>) -> DataType {
    DataType::Struct(fields.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect())
}

/// A type like `like`, whose children have other types.
pub fn with_child_types(like: &DataType, children: impl IntoIterator<Item = DataType>) -> DataType {
    let mut children = children.into_iter();
    let mut next = || children.next().unwrap_or(DataType::Null);
    match like {
        DataType::List(_) => DataType::new_list(next(), true),
        DataType::Map(..) => map_type(next(), next()),
        DataType::Struct(fields) => struct_type(fields.iter().map(|field| (field.name().clone(), next()))),
        leaf => leaf.clone(),
    }
}

fn is_leaf(data_type: &DataType) -> bool {
    !are_alike(data_type, data_type)
}

/// Depth first, as files list them.
pub fn leaf_types(data_type: &DataType) -> Vec<&DataType> {
    if is_leaf(data_type) {
        return vec![data_type];
    }
    child_fields(data_type).iter().flat_map(|child| leaf_types(child.data_type())).collect()
}

/// The same tree with other leaves. `change` gets them depth first.
pub fn map_leaf_types(data_type: &DataType, change: &mut dyn FnMut(&DataType) -> DataType) -> DataType {
    if is_leaf(data_type) {
        return change(data_type);
    }
    with_child_types(data_type, child_fields(data_type).iter().map(|child| map_leaf_types(child.data_type(), change)))
}

/// The same for values.
pub fn map_leaves(array: &ArrayRef, change: &mut dyn FnMut(&ArrayRef) -> Result<ArrayRef>) -> Result<ArrayRef> {
    if is_leaf(array.data_type()) {
        return change(array);
    }
    let children = child_arrays(array).iter().map(|child| map_leaves(child, change)).collect::<Result<_>>()?;
    with_children(array, array.data_type(), children)
}

/// The same rows, with other children. A struct's fields get the names that they have in `like`.
pub fn with_children(array: &dyn Array, like: &DataType, children: Vec<ArrayRef>) -> Result<ArrayRef> {
    assemble(like, children, offsets(array).cloned(), array.nulls().cloned(), array.len())
}

pub(super) fn assemble(
    like: &DataType,
    mut children: Vec<ArrayRef>,
    offsets: Option<OffsetBuffer<i32>>,
    nulls: Option<NullBuffer>,
    rows: usize,
) -> Result<ArrayRef> {
    let data_type = with_child_types(like, children.iter().map(|child| child.data_type().clone()));
    let fields = Fields::from(child_fields(&data_type));
    Ok(match (data_type, offsets) {
        (DataType::List(item), Some(offsets)) => {
            Arc::new(ListArray::try_new(item, offsets, children.remove(0), nulls).map_err(Error::internal)?)
        }
        (DataType::Map(entries, _), Some(offsets)) => {
            let pairs = StructArray::try_new(fields, children, None)
                .map_err(|_| Error::user("a map has a key that is NULL, or that its type cannot hold"))?;
            Arc::new(MapArray::try_new(entries, offsets, pairs, nulls, false).map_err(Error::internal)?)
        }
        _ => Arc::new(StructArray::try_new_with_length(fields, children, nulls, rows).map_err(Error::internal)?),
    })
}

/// The place of a struct's field: by its name, or else by that name in another case.
pub fn place_of(fields: &[FieldRef], name: &str) -> Option<usize> {
    let in_any_case = || fields.iter().position(|field| field.name().to_lowercase() == name.to_lowercase());
    fields.iter().position(|field| field.name() == name).or_else(in_any_case)
}

/// For each child of `from`, the child of `to` that takes it. `None` if a struct's field has none of its own.
pub(super) fn child_places(from: &DataType, to: &DataType) -> Option<Vec<usize>> {
    let (given, wanted) = (child_fields(from), child_fields(to));
    if !matches!(from, DataType::Struct(_)) || given.iter().map(|f| f.name()).eq(wanted.iter().map(|f| f.name())) {
        return Some((0..given.len()).collect());
    }
    let mut is_taken = vec![false; wanted.len()];
    let take =
        |field: &FieldRef| place_of(wanted, field.name()).filter(|&at| !std::mem::replace(&mut is_taken[at], true));
    given.iter().map(take).collect()
}

pub type CastLeaf<'a> = dyn Fn(&Field, &ArrayRef, &DataType, &mut Faults) -> Result<ArrayRef> + 'a;

/// Casts each leaf of a column, which the layout describes as `field`. A struct's fields go by name, and one that the
/// column lacks is NULL.
pub fn cast_leaves(
    field: &Field,
    array: &ArrayRef,
    wanted: &DataType,
    faults: &mut Faults,
    cast: &CastLeaf,
) -> Result<ArrayRef> {
    let places = are_alike(array.data_type(), wanted).then(|| child_places(array.data_type(), wanted)).flatten();
    let Some(places) = places else { return cast(field, array, wanted, faults) };
    let declared = if are_alike(field.data_type(), wanted) { field.data_type() } else { array.data_type() };
    let (targets, mut inner) = (child_fields(wanted), Faults::default());
    let mut children = vec![None; targets.len()];
    for ((child, values), place) in child_fields(declared).iter().zip(child_arrays(array)).zip(places) {
        children[place] = Some(cast_leaves(child, values, targets[place].data_type(), &mut inner, cast)?);
    }
    lift(array, &inner, field.name(), faults);
    let fill = |(child, target): (Option<ArrayRef>, &FieldRef)| {
        child.unwrap_or_else(|| new_null_array(target.data_type(), array.len()))
    };
    with_children(array, wanted, children.into_iter().zip(targets).map(fill).collect())
}

/// Has `check` look at a column of `field`'s shape, and at everything within it. Its faults count for their rows.
pub fn check_all(field: &Field, array: &ArrayRef, faults: &mut Faults, check: &dyn Fn(&Field, &ArrayRef, &mut Faults)) {
    check(field, array, faults);
    let mut inner = Faults::default();
    for (child, values) in child_fields(field.data_type()).iter().zip(child_arrays(array)) {
        check_all(child, values, &mut inner, check);
    }
    lift(array, &inner, field.name(), faults);
}

/// Charges the faults of an array's children to the rows that hold them.
fn lift(array: &dyn Array, inner: &Faults, column: &str, faults: &mut Faults) {
    for (place, _, reason) in inner.iter() {
        let row = match offsets(array) {
            Some(starts) => starts.partition_point(|&start| start as usize <= place).checked_sub(1),
            None => Some(place),
        };
        if let Some(row) = row.filter(|&row| row < array.len() && array.is_valid(row)) {
            faults.add(row, column, reason);
        }
    }
}
