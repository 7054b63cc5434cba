//! Tells from two columns' types alone what a copy between them may do to some values.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::{DataType, Field};
use drover_common::{Error, Result};
use drover_proto::Fit;

use super::{Faults, Number, Rules, can_cast, cast, holds_numbers, refusal, source_type};

/// Both columns are described as a source describes them.
pub fn of_types(from: &Field, to: &Field) -> Fit {
    use DataType::{Binary, Date32, List, Null, Time64, Timestamp, Utf8};
    let (given, wanted) = (from.data_type(), to.data_type());
    if let (Some(from), Some(to)) = (Numbers::of(from), Numbers::of(to)) {
        return from.fit_into(&to);
    }
    match (given, wanted) {
        _ if !can_cast(given, if holds_numbers(to) { &DataType::Int64 } else { wanted }) => Fit::Impossible,
        (Null, _) => Fit::Exact,
        (List(from), List(to)) => of_types(from, to),
        _ if given == wanted && source_type(from) == source_type(to) => Fit::Exact,
        (Binary, Utf8) => Fit::Parsed,
        (_, Utf8) if !is_plain_text(to) => Fit::Parsed,
        (_, Utf8 | Binary) => match declared_length(to) {
            Some(most) if longest_text(from).is_none_or(|longest| longest > most) => Fit::Shorter,
            _ => Fit::Exact,
        },
        (Timestamp(_, from), Timestamp(_, to)) if from.is_some() != to.is_some() => Fit::Zoned,
        (Date32, Timestamp(_, Some(_))) => Fit::Zoned,
        (Timestamp(..), Date32 | Time64(_)) => Fit::Narrower,
        (Timestamp(..), Timestamp(..)) | (Time64(_), Time64(_)) if fraction_digits(from) > fraction_digits(to) => {
            Fit::Rounded
        }
        (Timestamp(..) | Date32 | Time64(_), Timestamp(..)) => Fit::Exact,
        _ if given == wanted => Fit::Exact,
        _ => Fit::Parsed,
    }
}

/// Tries one value. The error says why the column cannot take it.
pub fn of_constant(text: &str, to: &Field) -> Result<Fit> {
    let refuse = |why: String| Err(Error::user(refusal(text.as_bytes(), why)));
    match to.data_type() {
        DataType::Utf8 if holds_numbers(to) && Number::scan(text.as_bytes()).is_none() => {
            refuse("is not a number".to_owned())
        }
        DataType::Utf8 => match declared_length(to) {
            Some(most) if text.chars().count() > most => refuse(format!("is longer than {most} characters")),
            _ => Ok(if is_plain_text(to) || holds_numbers(to) { Fit::Exact } else { Fit::Parsed }),
        },
        DataType::List(_) => Ok(Fit::Parsed),
        wanted => {
            let (value, mut faults): (ArrayRef, _) = (Arc::new(StringArray::from(vec![text])), Faults::default());
            cast(&Field::new("", DataType::Utf8, true), &value, wanted, &Rules::default(), &mut faults)?;
            faults.iter().next().map_or(Ok(Fit::Exact), |(_, _, reason)| Err(Error::user(reason)))
        }
    }
}

/// Whether a column that travels as text takes any text, which JSON, an address or an enum does not.
pub fn is_plain_text(field: &Field) -> bool {
    let is_texts_name =
        |name: &str| ["char", "text", "clob", "string"].iter().any(|word| name.to_lowercase().contains(word));
    source_type(field).is_none_or(is_texts_name)
}

/// The 20 of `varchar(20)`, or the 3 of `timestamp(3)`.
fn declared_length(field: &Field) -> Option<usize> {
    source_type(field)?.split_once('(')?.1.split_once(')')?.0.parse().ok()
}

fn fraction_digits(field: &Field) -> usize {
    declared_length(field).unwrap_or(6)
}

fn longest_text(field: &Field) -> Option<usize> {
    match field.data_type() {
        DataType::Utf8 | DataType::Binary => declared_length(field),
        DataType::Boolean => Some("false".len()),
        DataType::Date32 => Some("2000-01-01".len()),
        DataType::Time64(_) => Some("00:00:00.000000".len()),
        DataType::Timestamp(..) => Some("2000-01-01 00:00:00.000000".len()),
        DataType::FixedSizeBinary(_) => Some(36),
        // A sign, a zero and a point.
        DataType::Decimal128(precision, _) | DataType::Decimal256(precision, _) => Some(usize::from(*precision) + 3),
        integer if integer.is_integer() => Numbers::of(field).map(|numbers| numbers.limit.log10() as usize + 2),
        _ => None,
    }
}

/// The numbers that a type holds.
struct Numbers {
    is_signed: bool,
    /// All are smaller than this in size.
    limit: f64,
    digits: Digits,
}

#[derive(Clone, Copy, PartialEq)]
enum Digits {
    Whole,
    Scale(i8),
    /// With the bits of the mantissa.
    Floating(u32),
    Any,
}

impl Numbers {
    fn of(field: &Field) -> Option<Self> {
        let signed = |limit, digits| Some(Self { is_signed: true, limit, digits });
        match *field.data_type() {
            DataType::Boolean => Some(Self { is_signed: false, limit: 2.0, digits: Digits::Whole }),
            DataType::Float32 => signed(f32::MAX.into(), Digits::Floating(f32::MANTISSA_DIGITS)),
            DataType::Float64 => signed(f64::MAX, Digits::Floating(f64::MANTISSA_DIGITS)),
            DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
                signed(10_f64.powi(i32::from(precision) - i32::from(scale)), Digits::Scale(scale))
            }
            ref integer if integer.is_integer() => {
                let is_signed = integer.is_signed_integer();
                let bits = 8 * integer.primitive_width()? as i32 - i32::from(is_signed);
                Some(Self { is_signed, limit: 2_f64.powi(bits), digits: Digits::Whole })
            }
            _ if holds_numbers(field) => signed(f64::INFINITY, Digits::Any),
            _ => None,
        }
    }

    fn fit_into(&self, to: &Self) -> Fit {
        let is_whole = matches!(self.digits, Digits::Whole | Digits::Scale(0));
        match (self.digits, to.digits) {
            (Digits::Floating(given), Digits::Floating(bits)) if given <= bits => Fit::Exact,
            (_, Digits::Floating(bits)) if is_whole && self.limit <= 2_f64.powi(bits as i32) => Fit::Exact,
            (_, Digits::Floating(_)) => Fit::Inexact,
            _ if self.limit > to.limit || self.is_signed && !to.is_signed => Fit::Narrower,
            (_, Digits::Any) => Fit::Exact,
            _ if is_whole => Fit::Exact,
            (_, Digits::Whole) => Fit::Narrower,
            (Digits::Scale(given), Digits::Scale(kept)) if given <= kept => Fit::Exact,
            _ => Fit::Rounded,
        }
    }
}

#[cfg(test)]
mod tests {
    use DataType::*;

    use super::*;
    use crate::convert::{WALL_CLOCK, field, instant_type, number_field};

    fn column(name: &str) -> Field {
        let data_type = match name {
            "numeric" => return number_field("c", name),
            "int2" => Int16,
            "int4" => Int32,
            "int8" => Int64,
            "int unsigned" => UInt32,
            "float8" => Float64,
            "numeric(10,2)" => Decimal128(10, 2),
            "numeric(12,4)" => Decimal128(12, 4),
            "date" => Date32,
            "timestamp" | "timestamp(0)" => WALL_CLOCK,
            "timestamptz" => instant_type("UTC"),
            _ => Utf8,
        };
        field("c", data_type, name)
    }

    #[test]
    fn a_warning_is_given_only_where_some_value_would_not_arrive_as_it_is() {
        #[rustfmt::skip]
        let cases = [
            ("int4", "int8", Fit::Exact), ("int8", "int4", Fit::Narrower), ("int2", "int unsigned", Fit::Narrower),
            ("int unsigned", "int4", Fit::Narrower), ("int4", "float8", Fit::Exact), ("int8", "float8", Fit::Inexact),
            ("int2", "numeric(10,2)", Fit::Exact), ("int4", "numeric(10,2)", Fit::Narrower),
            ("numeric(10,2)", "numeric(12,4)", Fit::Exact), ("numeric(12,4)", "numeric(10,2)", Fit::Rounded),
            ("numeric(10,2)", "int8", Fit::Narrower), ("float8", "numeric", Fit::Exact),
            ("numeric", "numeric(10,2)", Fit::Narrower), ("text", "numeric", Fit::Parsed),
            ("varchar(5)", "varchar(9)", Fit::Exact), ("text", "varchar(9)", Fit::Shorter),
            ("int2", "varchar(6)", Fit::Exact), ("int2", "varchar(5)", Fit::Shorter), ("jsonb", "text", Fit::Exact),
            ("text", "jsonb", Fit::Parsed), ("jsonb", "jsonb", Fit::Exact), ("text", "date", Fit::Parsed),
            ("date", "timestamp", Fit::Exact), ("timestamp", "date", Fit::Narrower),
            ("timestamp", "timestamp(0)", Fit::Rounded), ("timestamptz", "timestamp", Fit::Zoned),
            ("date", "int4", Fit::Impossible), ("date", "numeric", Fit::Impossible),
        ];
        for (from, to, fit) in cases {
            assert_eq!(of_types(&column(from), &column(to)), fit, "{from} to {to}");
        }
    }

    #[test]
    fn a_constant_is_judged_by_its_value() {
        for (text, to) in [("7", "int2"), ("2024-02-29", "date"), ("订单", "varchar(2)"), ("1.5", "numeric")] {
            assert_eq!(of_constant(text, &column(to)), Ok(Fit::Exact), "{text}");
        }
        for (text, to) in [("70000", "int2"), ("2023-02-29", "date"), ("abc", "varchar(2)"), ("x", "numeric")] {
            assert!(of_constant(text, &column(to)).unwrap_err().to_string().contains(text), "{text}");
        }
    }
}
