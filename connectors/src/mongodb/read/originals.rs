//! What another collection needs beside a column's values, to get the documents' own.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryBuilder};
use mongodb::bson::{RawArrayBuf, RawBsonRef};

use super::columns::{Column, Origin};
use crate::mongodb::kind::Kind;

/// A value is `None` if its document lacks the field. See [`crate::mongodb::WITH_ORIGINALS`].
pub fn of_column(column: &Column, values: &[Option<RawBsonRef>]) -> ArrayRef {
    let mut originals = BinaryBuilder::with_capacity(values.len(), 0);
    let keeps_types = column.keeps_types || column.kind == Kind::Mixed;
    for value in values {
        match *value {
            None if matches!(column.origin, Origin::Field(_)) => originals.append_value(b""),
            Some(value) if keeps_types && !is_told_by_column(&column.kind, value) => {
                originals.append_value(encoded(value));
            }
            _ => originals.append_null(),
        }
    }
    Arc::new(originals.finish())
}

fn is_told_by_column(kind: &Kind, value: RawBsonRef) -> bool {
    matches!(
        (kind, value),
        (Kind::String, RawBsonRef::String(_))
            | (Kind::Int, RawBsonRef::Int32(_))
            | (Kind::Long, RawBsonRef::Int64(_))
            | (Kind::Double, RawBsonRef::Double(_))
            | (Kind::Bool, RawBsonRef::Boolean(_))
            | (Kind::Date, RawBsonRef::DateTime(_))
            | (Kind::ObjectId, RawBsonRef::ObjectId(_))
    )
}

fn encoded(value: RawBsonRef) -> Vec<u8> {
    let mut holder = RawArrayBuf::new();
    holder.push(value);
    // The holder has its length, the value's type, the name "0" with its end, the value, and its own end.
    let bytes = holder.as_bytes();
    [&bytes[4..5], &bytes[7..bytes.len() - 1]].concat()
}
