//! The types that travel between connectors, and every conversion among them and to and from text.
//!
//! A source describes each column with [`field`], and gives it one of these types:
//!
//! | Values | Arrow type |
//! |---|---|
//! | Booleans, integers, floats | `Boolean`, `Int8`..`Int64`, `UInt8`..`UInt64`, `Float32`, `Float64` |
//! | Decimals of a declared size | `Decimal128` or `Decimal256`, from [`decimal_type`] |
//! | Other decimals | `Utf8`, from [`number_field`] |
//! | Dates and times of day | `Date32`, [`TIME`] |
//! | A wall clock's date and time | [`WALL_CLOCK`], or a `Timestamp` of another unit without a zone |
//! | An instant | [`instant_type`]: a `Timestamp` with the zone of the server that holds it |
//! | Text, bytes, UUIDs | `Utf8`, `Binary`, [`UUID`] |
//! | One-dimensional arrays of the above | `List` |
//! | A file's lists, maps and structs, of any depth | `List`, `Map` and `Struct`, as [`nested`] spells them |
//! | Anything else | `Utf8`: the database's own text |
//!
//! Any column may be `Utf8` in one batch (see [`crate::Batch`]). So [`Printer`] and [`cast`] take the field from the
//! split's layout beside the array, and treat such a batch as they treat the others. In a file's nested
//! column, only the leaf that holds such a value is `Utf8`.
//!
//! - [`Rules`]: the job's zone, date patterns and form of bytes.
//! - [`Caster`]: a whole batch to the types that a sink wants, with failed rows sent to the rejects.
//! - [`cast`]: one column. [`Faults`] collects failed rows, a sink's own too, and [`dirty_row`] describes one.
//! - [`Printer`] and [`print`]: a column, or one value, appended as text to a `Vec<u8>`.
//! - [`JsonPrinter`]: the same as JSON, which is also the text of a nested value.
//! - [`Parser`] and [`parse`]: text to a column, or to one value.
//!
//! A conversion never cuts, shifts or replaces a value. It rounds, half away from zero, only to the scale of a
//! decimal type or the unit of a time type. Empty text is NULL in any type but text and bytes.

mod calendar;
mod cast;
mod faults;
pub mod fit;
mod from_json;
mod json;
pub mod nested;
mod number;
pub mod parse;
mod parser;
mod pattern;
pub mod print;
mod printer;
mod rules;
mod temporal;
#[cfg(test)]
mod tests;
mod types;
mod widening;
mod zone;

pub use calendar::{civil_from_days, days_from_civil};
pub use cast::{Caster, can_cast, cast};
pub use faults::{Faults, dirty_row};
pub use json::{JsonPrinter, json_string, repeats_a_key};
pub use number::{Number, POWERS_OF_TEN};
pub use parser::Parser;
pub use printer::{Printer, quote_item};
pub use rules::{BytesFormat, Rules};
pub use temporal::Temporal;
pub use types::{
    TIME, UUID, WALL_CLOCK, charset, decimal_type, field, holds_json, holds_numbers, instant_type, is_json_type,
    number_field, on_server_clock, plain_field, source_type, type_name, with_charset, with_json_text,
};
pub use widening::widened;
pub use zone::Zone;

/// Why one value cannot be converted.
pub type Reason = String;

/// A reason that quotes the start of the value.
#[cold]
pub fn refusal(value: &[u8], why: impl std::fmt::Display) -> Reason {
    const SHOWN: usize = 60;
    let start = String::from_utf8_lossy(&value[..value.len().min(SHOWN)]);
    if value.len() > SHOWN {
        return format!("{:?}… {why}", start.trim_end_matches(char::REPLACEMENT_CHARACTER));
    }
    format!("{start:?} {why}")
}
