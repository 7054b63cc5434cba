//! The Parquet types that columns are stored in.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use drover_connector_api::convert;
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{LogicalType, Type as Physical};
use parquet::errors::Result;
use parquet::schema::types::{PrimitiveTypeBuilder, Type, TypePtr};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    /// The format's standard types.
    Anyone,
    /// Before version 4, Hive reads timestamps only from INT96 and decimals only from bytes.
    Hive,
}

/// A field without Drover's own metadata, and marked wherever it holds UUIDs.
pub fn stored_field(field: &Field) -> Field {
    let within = |child: &FieldRef| Arc::new(stored_field(child));
    let bare = |data_type| Field::new(field.name(), data_type, field.is_nullable());
    match field.data_type() {
        DataType::List(item) => bare(DataType::List(within(item))),
        DataType::Map(entries, is_sorted) => bare(DataType::Map(within(entries), *is_sorted)),
        DataType::Struct(fields) => bare(DataType::Struct(fields.iter().map(within).collect())),
        uuid if *uuid == convert::UUID => bare(convert::UUID)
            .with_metadata(HashMap::from([("ARROW:extension:name".to_owned(), "arrow.uuid".to_owned())])),
        other => bare(other.clone()),
    }
}

pub fn file_schema(schema: &Schema, audience: Audience) -> Result<TypePtr> {
    let standard = ArrowSchemaConverter::new().with_coerce_types(true).schema_root("schema").convert(schema)?;
    let root = standard.root_schema_ptr();
    if audience == Audience::Hive { with_leaves(&root, for_hive) } else { Ok(root) }
}

/// An INT96 lies in a file just as twelve bytes of a fixed length do.
pub fn with_int96_as_bytes(root: &TypePtr) -> Result<TypePtr> {
    with_leaves(root, |leaf| {
        let bytes = Type::primitive_type_builder(leaf.name(), Physical::FIXED_LEN_BYTE_ARRAY).with_length(12);
        (leaf.get_physical_type() == Physical::INT96).then_some(bytes)
    })
}

fn for_hive(leaf: &Type) -> Option<PrimitiveTypeBuilder<'_>> {
    match leaf.get_basic_info().logical_type_ref()? {
        LogicalType::Timestamp { .. } => Some(Type::primitive_type_builder(leaf.name(), Physical::INT96)),
        decimal @ LogicalType::Decimal { .. } => {
            let bits = (10_u128.pow(leaf.get_precision().unsigned_abs().min(38))).ilog2() + 2;
            let bytes = Type::primitive_type_builder(leaf.name(), Physical::FIXED_LEN_BYTE_ARRAY)
                .with_length(bits.div_ceil(8).cast_signed())
                .with_precision(leaf.get_precision())
                .with_scale(leaf.get_scale());
            Some(bytes.with_logical_type(Some(decimal.clone())))
        }
        _ => None,
    }
}

/// The same tree, with another type for each leaf that `change` gives one for.
fn with_leaves(tree: &TypePtr, change: fn(&Type) -> Option<PrimitiveTypeBuilder<'_>>) -> Result<TypePtr> {
    let info = tree.get_basic_info();
    if tree.is_primitive() {
        let changed = change(tree).map(|leaf| leaf.with_repetition(info.repetition()).build()).transpose()?;
        return Ok(changed.map_or_else(|| tree.clone(), Arc::new));
    }
    let fields = tree.get_fields().iter().map(|field| with_leaves(field, change)).collect::<Result<_>>()?;
    let group = Type::group_type_builder(tree.name())
        .with_fields(fields)
        .with_converted_type(info.converted_type())
        .with_logical_type(info.logical_type_ref().cloned());
    Ok(Arc::new(if info.has_repetition() { group.with_repetition(info.repetition()) } else { group }.build()?))
}
