//! The types of a column, by DataX's names and BSON's.

use arrow::datatypes::{DataType, Field};
use drover_common::Params;
use drover_connector_api::convert::{UUID, field, holds_json, holds_numbers, instant_type, number_field, source_type};
use serde::{Deserialize, Serialize};

use super::ID;

/// The end gives a new table's column its length.
const OBJECT_ID: &str = "objectId as char(24)";
/// JSON that is to be a key, which a column of the type `json` cannot be.
const JSON_KEY: &str = "json text";
const MIXED: &str = "mixed";

/// This is stored in splits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    Int,
    Long,
    Double,
    Decimal,
    Bool,
    Date,
    String,
    ObjectId,
    Bytes,
    Uuid,
    /// Any value, as Extended JSON.
    Json,
    /// Values of several types, each as the text that a column of its own type gives. So a value's text stays the same
    /// from run to run, whatever other documents come to hold.
    Mixed,
    /// An array, as the text of its items with this between them.
    Joined(String),
}

pub const NAMES: &str = "int, long, double, decimal, bool, date, string, objectid, bytes, uuid, json, array";

impl Kind {
    pub fn named(name: &str) -> Option<Self> {
        let name = name.trim().to_lowercase();
        Some(match name.strip_prefix("document.").unwrap_or(&name) {
            "int" | "integer" | "int32" => Self::Int,
            "long" | "int64" | "bigint" => Self::Long,
            "double" | "float" => Self::Double,
            "decimal" | "decimal128" => Self::Decimal,
            "bool" | "boolean" => Self::Bool,
            "date" | "datetime" => Self::Date,
            "string" => Self::String,
            "objectid" => Self::ObjectId,
            "bytes" | "binary" => Self::Bytes,
            "uuid" => Self::Uuid,
            "json" | "object" | "document" | "array" => Self::Json,
            _ => return None,
        })
    }

    /// The `type` and `splitter` of an entry of `column`. As in DataX, a type of another name is no mistake.
    pub fn declared(column: &Params) -> Option<Self> {
        let splitter = column.exact_text("splitter").filter(|splitter| !splitter.is_empty());
        let name = column.text("type")?;
        let kind = Self::named(&name);
        if kind.is_none() {
            column.warn("type", format!("{name:?} is ignored, and the values keep their type; the types are {NAMES}"));
        }
        splitter.filter(|_| name.trim().to_lowercase().ends_with("array")).map(Self::Joined).or(kind)
    }

    pub fn field(&self, name: &str) -> Field {
        let (data_type, shown) = match self {
            Self::Int => (DataType::Int32, "int"),
            Self::Long => (DataType::Int64, "long"),
            Self::Double => (DataType::Float64, "double"),
            Self::Decimal => return number_field(name, "decimal128"),
            Self::Bool => (DataType::Boolean, "bool"),
            Self::Date => (instant_type("UTC"), "date"),
            Self::String | Self::Joined(_) => (DataType::Utf8, "string"),
            Self::Mixed => (DataType::Utf8, MIXED),
            Self::ObjectId => (DataType::Utf8, OBJECT_ID),
            Self::Bytes => (DataType::Binary, "binData"),
            Self::Uuid => (UUID, "uuid"),
            Self::Json => (DataType::Utf8, if name == ID { JSON_KEY } else { "json" }),
        };
        field(name, data_type, shown)
    }

    /// The one that holds a source's column.
    pub fn of_field(field: &Field) -> Self {
        use DataType::{Int8, Int16, Int32, UInt8, UInt16};
        match field.data_type() {
            DataType::Boolean => Self::Bool,
            Int8 | Int16 | Int32 | UInt8 | UInt16 => Self::Int,
            number if number.is_integer() => Self::Long,
            number if number.is_floating() => Self::Double,
            DataType::Date32 | DataType::Timestamp(..) => Self::Date,
            DataType::Binary => Self::Bytes,
            DataType::FixedSizeBinary(16) => Self::Uuid,
            nested if nested.is_nested() => Self::Json,
            _ if holds_numbers(field) => Self::Decimal,
            _ if holds_json(field) || source_type(field) == Some(JSON_KEY) => Self::Json,
            _ if source_type(field) == Some(OBJECT_ID) => Self::ObjectId,
            _ if source_type(field) == Some(MIXED) => Self::Mixed,
            _ => Self::String,
        }
    }
}
