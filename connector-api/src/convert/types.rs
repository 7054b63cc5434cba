//! How a source describes its columns.

use std::collections::HashMap;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Field, TimeUnit};

const SOURCE_TYPE: &str = "drover.source_type";
const NUMBERS: &str = "drover.numbers";
const CHARSET: &str = "drover.charset";
const JSON_TEXT: &str = "drover.json_text";
const SERVER_CLOCK: &str = "drover.server_clock";

pub const TIME: DataType = DataType::Time64(TimeUnit::Microsecond);
pub const WALL_CLOCK: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
pub const UUID: DataType = DataType::FixedSizeBinary(16);

/// An instant, as held by a server whose sessions are in `zone`: any name that [`super::Zone`] takes.
pub fn instant_type(zone: &str) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some(zone.into()))
}

/// `None` if no Arrow decimal has that size. Such a column is a [`number_field`].
pub fn decimal_type(precision: u32, scale: i32) -> Option<DataType> {
    let precision = u8::try_from(precision).ok().filter(|digits| (1..=DECIMAL256_MAX_PRECISION).contains(digits))?;
    let scale = i8::try_from(scale).ok().filter(|scale| (0..=precision.cast_signed()).contains(scale))?;
    let make = if precision <= DECIMAL128_MAX_PRECISION { DataType::Decimal128 } else { DataType::Decimal256 };
    Some(make(precision, scale))
}

/// A nullable column. `source_type` is the source's own name for its type, such as `varchar(20)`.
pub fn field(name: &str, data_type: DataType, source_type: &str) -> Field {
    Field::new(name, data_type, true).with_metadata(HashMap::from([(SOURCE_TYPE.to_owned(), source_type.to_owned())]))
}

/// A column whose type has no other name than Drover's.
pub fn plain_field(name: &str, data_type: DataType) -> Field {
    let type_name = type_name(&data_type);
    field(name, data_type, &type_name)
}

/// A column of numbers that travel as exact text.
pub fn number_field(name: &str, source_type: &str) -> Field {
    marked(field(name, DataType::Utf8, source_type), NUMBERS, "true")
}

/// A text column that its source can also hand over undecoded, as bytes of this character set.
pub fn with_charset(field: Field, charset: &str) -> Field {
    marked(field, CHARSET, charset)
}

/// A column of instants that are shown on their server's clock unless the job itself names a zone.
pub fn on_server_clock(field: Field) -> Field {
    marked(field, SERVER_CLOCK, "true")
}

/// A column whose lists are printed as JSON, like any other nested value, and not as PostgreSQL's arrays.
pub fn with_json_text(field: Field) -> Field {
    if field.data_type().is_list() { marked(field, JSON_TEXT, "true") } else { field }
}

pub(super) fn has_json_text(field: &Field) -> bool {
    field.metadata().contains_key(JSON_TEXT)
}

fn marked(mut field: Field, key: &str, value: &str) -> Field {
    field.metadata_mut().insert(key.to_owned(), value.to_owned());
    field
}

pub fn holds_json(field: &Field) -> bool {
    source_type(field).is_some_and(is_json_type)
}

/// `name` is a system's own.
pub fn is_json_type(name: &str) -> bool {
    ["json", "jsonb"].iter().any(|json| name.eq_ignore_ascii_case(json))
}

pub fn charset(field: &Field) -> Option<&str> {
    field.metadata().get(CHARSET).map(String::as_str)
}

pub(super) fn is_on_server_clock(field: &Field) -> bool {
    field.metadata().contains_key(SERVER_CLOCK)
}

pub fn source_type(field: &Field) -> Option<&str> {
    field.metadata().get(SOURCE_TYPE).map(String::as_str)
}

pub fn holds_numbers(field: &Field) -> bool {
    field.data_type().is_numeric() || field.metadata().contains_key(NUMBERS)
}

/// A type's name for people.
pub fn type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            format!("decimal({precision},{scale})")
        }
        DataType::Date32 => "date".into(),
        DataType::Time64(_) => "time".into(),
        DataType::Timestamp(_, None) => "timestamp".into(),
        DataType::Timestamp(_, Some(_)) => "timestamp with time zone".into(),
        DataType::Utf8 => "text".into(),
        DataType::Binary => "bytes".into(),
        DataType::FixedSizeBinary(16) => "uuid".into(),
        DataType::List(item) => format!("list of {}", type_name(item.data_type())),
        DataType::Map(..) => {
            let types = super::nested::child_fields(data_type).iter().map(|child| type_name(child.data_type()));
            format!("map of {}", types.collect::<Vec<_>>().join(" to "))
        }
        DataType::Struct(fields) => {
            let fields = fields.iter().map(|field| format!("{} {}", field.name(), type_name(field.data_type())));
            format!("struct({})", fields.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string().to_lowercase(),
    }
}
