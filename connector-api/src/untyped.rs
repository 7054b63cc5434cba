//! Columns of text from a file that has no types, such as CSV. Their fields say what the text may stand for.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, StringArray};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::Table;

const VALUES: &str = "drover.untyped";
const BYTES: &str = "drover.untyped_bytes";
const FOR_JSON: &str = "drover.for_json";

/// What [`crate::infer`] may find a column to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Values {
    Any,
    /// The file has a form of its own for numbers and booleans, and did not use it.
    TextOrDates,
}

/// How a file writes bytes as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bytes {
    /// `\x0aff`, as in PostgreSQL.
    Hex,
    Base64,
}

pub fn mark(mut field: Field, values: Values) -> Field {
    field.metadata_mut().insert(VALUES.to_owned(), if values == Values::Any { "any" } else { "dates" }.to_owned());
    field
}

pub fn values(field: &Field) -> Option<Values> {
    let mark = field.metadata().get(VALUES).filter(|_| *field.data_type() == DataType::Utf8)?;
    Some(if mark == "any" { Values::Any } else { Values::TextOrDates })
}

/// The same field, once its type is known.
pub(crate) fn unmarked(mut field: Field) -> Field {
    field.metadata_mut().remove(VALUES);
    field
}

/// A target of bytes gets those that the text stands for. As in Hive, text in another form gives its own.
pub fn with_bytes(mut field: Field, form: Bytes) -> Field {
    field.metadata_mut().insert(BYTES.to_owned(), if form == Bytes::Hex { "hex" } else { "base64" }.to_owned());
    field
}

/// Tells the reader of `table` which of its columns go into columns of JSON, where a string must keep its quotes.
pub fn ask_for_json(table: &mut Table, goes_into_json: impl Fn(usize, &Field) -> bool) {
    let mut fields: Vec<FieldRef> = table.schema.fields().to_vec();
    for (place, field) in fields.iter_mut().enumerate() {
        if field.metadata().contains_key(BYTES) && goes_into_json(place, field) {
            Arc::make_mut(field).metadata_mut().insert(FOR_JSON.to_owned(), "true".to_owned());
        }
    }
    table.schema = Arc::new(Schema::new_with_metadata(fields, table.schema.metadata().clone()));
}

pub fn is_for_json(field: &Field) -> bool {
    field.metadata().contains_key(FOR_JSON)
}

/// The column in a form that casts to `wanted` as the file meant it, if it is not in that form already.
pub fn meant(field: &Field, array: &ArrayRef, wanted: &DataType) -> Option<ArrayRef> {
    let texts = array.as_string_opt::<i32>()?;
    match wanted {
        DataType::Binary => {
            let is_hex = field.metadata().get(BYTES)? == "hex";
            let decode = |text: &str| match is_hex {
                true => hex::decode(text.strip_prefix("\\x")?).ok(),
                false => BASE64_STANDARD.decode(text).ok(),
            };
            let bytes = texts.iter().map(|text| text.map(|text| decode(text).unwrap_or_else(|| text.into())));
            Some(Arc::new(bytes.collect::<BinaryArray>()))
        }
        // MySQL's booleans are of this type.
        DataType::Int8
            if values(field) == Some(Values::Any)
                && texts.value_data().iter().any(|byte| matches!(byte, b'e' | b'E')) =>
        {
            let digits = texts.iter().map(|text| match text {
                Some("true" | "True" | "TRUE") => Some("1"),
                Some("false" | "False" | "FALSE") => Some("0"),
                other => other,
            });
            Some(Arc::new(digits.collect::<StringArray>()))
        }
        _ => None,
    }
}
