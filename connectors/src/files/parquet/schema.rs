//! The Parquet types that columns are stored in.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{LogicalType, Type as Physical};
use parquet::errors::Result;
use parquet::schema::types::{Type, TypePtr};

use crate::convert;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    /// The format's standard types.
    Anyone,
    /// Before version 4, Hive reads timestamps only from INT96 and decimals only from bytes.
    Hive,
}

/// A field without Drover's own metadata, and marked if it holds UUIDs.
pub fn stored_field(field: &Field) -> Field {
    let bare = Field::new(field.name(), field.data_type().clone(), true);
    match field.data_type() {
        DataType::List(item) => bare.with_data_type(DataType::List(Arc::new(stored_field(item)))),
        uuid if *uuid == convert::UUID => {
            bare.with_metadata(HashMap::from([("ARROW:extension:name".to_owned(), "arrow.uuid".to_owned())]))
        }
        _ => bare,
    }
}

pub fn file_schema(schema: &Schema, audience: Audience) -> Result<TypePtr> {
    let standard = ArrowSchemaConverter::new().with_coerce_types(true).schema_root("schema").convert(schema)?;
    if audience == Audience::Hive { for_hive(&standard.root_schema_ptr()) } else { Ok(standard.root_schema_ptr()) }
}

fn for_hive(standard: &TypePtr) -> Result<TypePtr> {
    let (name, info) = (standard.name(), standard.get_basic_info());
    let logical = info.logical_type_ref().cloned();
    let changed = match &logical {
        _ if standard.is_group() => {
            let fields = standard.get_fields().iter().map(for_hive).collect::<Result<_>>()?;
            let group = Type::group_type_builder(name).with_fields(fields).with_logical_type(logical);
            if info.has_repetition() { group.with_repetition(info.repetition()) } else { group }.build()?
        }
        Some(LogicalType::Timestamp { .. }) => Type::primitive_type_builder(name, Physical::INT96).build()?,
        Some(LogicalType::Decimal { .. }) => {
            let bits = (10_u128.pow(standard.get_precision().unsigned_abs().min(38))).ilog2() + 2;
            Type::primitive_type_builder(name, Physical::FIXED_LEN_BYTE_ARRAY)
                .with_length(bits.div_ceil(8).cast_signed())
                .with_precision(standard.get_precision())
                .with_scale(standard.get_scale())
                .with_logical_type(logical)
                .build()?
        }
        _ => return Ok(standard.clone()),
    };
    Ok(Arc::new(changed))
}
