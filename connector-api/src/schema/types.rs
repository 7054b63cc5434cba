//! Column types in no system's words.

use arrow::datatypes::{DataType, Field};

use crate::convert::{holds_json, holds_numbers, source_type};

/// A time's number is that of its decimals, and is `None` where the source does not limit them to fewer than six.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Type {
    Boolean,
    Int8,
    Int16,
    Int32,
    Int64,
    UInt64,
    /// With its precision and scale, if it has a fixed size.
    Decimal(Option<(u32, u32)>),
    Float32,
    Float64,
    /// With its most characters.
    Text(Option<u32>),
    Bytes,
    Date,
    /// A time of day.
    Time(Option<u32>),
    /// A length of time, which may be negative or above a day.
    Duration(Option<u32>),
    /// A date and a time on no particular clock.
    Timestamp(Option<u32>),
    Instant(Option<u32>),
    Json,
    Uuid,
    List(Box<Type>),
    /// One of the source's own, whose values travel as text.
    #[default]
    Other,
}

impl Type {
    /// The type that holds every value of a reader's column.
    pub fn of_field(field: &Field) -> Self {
        match field.data_type() {
            DataType::Boolean => Self::Boolean,
            DataType::Int8 => Self::Int8,
            DataType::Int16 | DataType::UInt8 => Self::Int16,
            DataType::Int32 | DataType::UInt16 => Self::Int32,
            DataType::Int64 | DataType::UInt32 => Self::Int64,
            DataType::UInt64 => Self::UInt64,
            DataType::Float32 => Self::Float32,
            DataType::Float64 => Self::Float64,
            DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
                Self::Decimal(u32::try_from(*scale).ok().map(|scale| (u32::from(*precision), scale)))
            }
            DataType::Date32 => Self::Date,
            DataType::Time64(_) => Self::Time(None),
            DataType::Timestamp(_, None) => Self::Timestamp(None),
            DataType::Timestamp(_, Some(_)) => Self::Instant(None),
            DataType::FixedSizeBinary(16) => Self::Uuid,
            DataType::Binary => Self::Bytes,
            DataType::Struct(_) | DataType::Map(..) => Self::Json,
            DataType::List(item) if item.data_type().is_nested() => Self::Json,
            DataType::List(item) => Self::List(Box::new(Self::of_field(item))),
            _ if holds_json(field) => Self::Json,
            _ if holds_numbers(field) => Self::Decimal(None),
            _ => Self::Text(source_type(field).and_then(length_of_text)),
        }
    }

    pub fn is_integer(&self) -> bool {
        matches!(self, Self::Int8 | Self::Int16 | Self::Int32 | Self::Int64 | Self::UInt64)
    }
}

/// The 20 of `varchar(20)`.
fn length_of_text(source_type: &str) -> Option<u32> {
    source_type.split_once("char(")?.1.strip_suffix(')')?.parse().ok().filter(|length| *length > 0)
}
