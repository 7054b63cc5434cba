//! One type for the values of several columns.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};

use super::nested;
use crate::schema::decimals;

/// A column that holds every value of two others.
pub fn widened(known: &FieldRef, new: &Field) -> FieldRef {
    let wide = with_common_type(known, new);
    match decimals::mark(known).max(decimals::mark(new)) {
        Some(count) if *wide.data_type() != DataType::Utf8 => Arc::new(decimals::marked(Field::clone(&wide), count)),
        _ => wide,
    }
}

fn with_common_type(known: &FieldRef, new: &Field) -> FieldRef {
    let are_numbers = super::holds_numbers(known) && super::holds_numbers(new);
    if known.data_type() == new.data_type() || new.data_type().is_null() {
        return known.clone();
    }
    if known.data_type().is_null() {
        return Arc::new(new.clone().with_name(known.name()));
    }
    Arc::new(match common_type(known.data_type(), new.data_type()) {
        DataType::Utf8 if are_numbers => super::number_field(known.name(), "numeric"),
        data_type => super::plain_field(known.name(), data_type),
    })
}

/// A type that holds every value of two others. Text holds whatever nothing else does.
fn common_type(left: &DataType, right: &DataType) -> DataType {
    use DataType::{
        Binary, Date32, Float32, Float64, Int8, Int16, Int32, Int64, Null, Struct, Time64, Timestamp, Utf8,
    };
    match (left, right) {
        _ if left == right => left.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Float32 | Int8 | Int16 | Int32, Float64) | (Float64, Float32 | Int8 | Int16 | Int32) => Float64,
        (Time64(unit), Time64(other)) => Time64(*unit.max(other)),
        (Timestamp(unit, zone), Timestamp(other, other_zone)) if zone.is_some() == other_zone.is_some() => {
            Timestamp(*unit.max(other), zone.clone())
        }
        (Date32, clock @ Timestamp(_, None)) | (clock @ Timestamp(_, None), Date32) => clock.clone(),
        (Binary, _) | (_, Binary) => Binary,
        (Struct(known), Struct(new)) => {
            let mut fields: Vec<_> =
                known.iter().map(|field| (field.name().clone(), field.data_type().clone())).collect();
            for field in new {
                match nested::place_of(known, field.name()) {
                    Some(place) => fields[place].1 = common_type(&fields[place].1, field.data_type()),
                    None => fields.push((field.name().clone(), field.data_type().clone())),
                }
            }
            nested::struct_type(fields)
        }
        _ if nested::are_alike(left, right) => {
            let pairs = nested::child_fields(left).iter().zip(nested::child_fields(right));
            nested::with_child_types(left, pairs.map(|(one, other)| common_type(one.data_type(), other.data_type())))
        }
        _ if [left, right].iter().all(|side| side.is_integer() && **side != DataType::UInt64) => Int64,
        _ => match (digits(left), digits(right)) {
            (Some((whole, scale)), Some((other_whole, other_scale))) => {
                let scale = scale.max(other_scale);
                super::decimal_type((whole.max(other_whole) + scale).unsigned_abs(), scale).unwrap_or(Utf8)
            }
            _ => Utf8,
        },
    }
}

/// How many digits an exact number has before its point, and after it.
fn digits(data_type: &DataType) -> Option<(i32, i32)> {
    match *data_type {
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            Some((i32::from(precision) - i32::from(scale), scale.into()))
        }
        _ => data_type.is_integer().then_some((20, 0)),
    }
}
