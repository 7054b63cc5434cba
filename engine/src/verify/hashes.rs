//! Hashes each cell as the target holds it, so that a source's value and its copy hash alike.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, Float32Type, Float64Type, TimeUnit, UInt8Type};
use drover_common::Result;
use drover_connector_api::batch::{KEEPS_VALUE_TYPES, ValueType};
use drover_connector_api::convert::{self, Faults, Number, Printer, Rules};
use drover_connector_api::database::Habits;
use drover_connector_api::schema::{Type, decimals};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::rounding;

pub const NULL: u64 = 0x6e75_6c6c_9e37_79b9;
/// Deeper JSON is compared as it is written.
const MOST_JSON_DEPTH: usize = 64;

/// Depends on both words, and on their order.
#[inline]
pub fn mix(state: u64, word: u64) -> u64 {
    let mut bits = (state.rotate_left(23) ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

pub fn of_bytes(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

/// How a target column loses the last digits of a time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Clock {
    pub column: usize,
    /// In microseconds.
    step: i64,
    rounds: bool,
    /// See [`Habits::ties_fall_before`].
    ties_fall_before: i64,
}

impl Clock {
    /// `None` unless the column holds times with fewer than six decimals.
    pub fn of(column: usize, type_: &Type, target: Habits) -> Option<Self> {
        let (digits, ties_fall_before) = match *type_ {
            Type::Time(digits) | Type::Duration(digits) => (digits?, i64::MIN),
            Type::Timestamp(digits) | Type::Instant(digits) => (digits?, target.ties_fall_before.unwrap_or(i64::MIN)),
            _ => return None,
        };
        (digits < 6).then(|| Self {
            column,
            step: 10_i64.pow(6 - digits),
            rounds: !target.cuts_times,
            ties_fall_before,
        })
    }

    fn apply(&self, micros: i64) -> i64 {
        let half = if self.rounds { self.step / 2 - i64::from(micros < self.ties_fall_before) } else { 0 };
        micros.saturating_add(half).div_euclid(self.step)
    }
}

/// One of the target's columns.
pub struct Column {
    data_type: DataType,
    of_text: fn(&str) -> u64,
    clock: Option<Clock>,
    habits: Habits,
    /// Its entry for [`KEEPS_VALUE_TYPES`], if it has one.
    keeps_value_types: Option<bool>,
    is_exact: bool,
}

impl Column {
    pub fn new(target: &Field, clock: Option<Clock>, habits: Habits) -> Self {
        let type_name = convert::source_type(target).unwrap_or_default();
        let of_text: fn(&str) -> u64 = match type_name.split('(').next().unwrap_or_default() {
            _ if type_name == "numeric" && habits.keeps_number_forms => {
                |text| if text.is_empty() { NULL } else { of_decimal(text) }
            }
            _ if convert::holds_numbers(target) => |text| if text.is_empty() { NULL } else { of_number(text) },
            "char" | "bpchar" => |text| of_bytes(text.trim_end_matches(' ').as_bytes()),
            "jsonb" => |text| of_json(text, 0, of_decimal),
            "json" if habits.parses_json && habits.keeps_point_zero => {
                |text| of_json(text, 0, of_decimal_or_double::<true>)
            }
            "json" if habits.parses_json => |text| of_json(text, 0, of_decimal_or_double::<false>),
            "interval" => |text| of_bytes(without_last_zeros(text).as_bytes()),
            _ => |text| of_bytes(text.as_bytes()),
        };
        let keeps_value_types = target.metadata().get(KEEPS_VALUE_TYPES).map(|entry| entry == "true");
        Self { data_type: target.data_type().clone(), of_text, clock, habits, keeps_value_types, is_exact: false }
    }

    /// If `is_exact`, takes a value that was rounded for another value.
    pub fn exact_if(self, is_exact: bool) -> Self {
        Self { is_exact, ..self }
    }

    /// Takes every other spelling of a value for another value, which is quicker.
    pub fn by_spelling(self) -> Self {
        Self { of_text: |text| of_bytes(text.as_bytes()), ..self }
    }

    /// For a target whose values have types of their own, to which 1 is not '1'. `types` are the side's own, if it
    /// tells them, and `both_tell` says whether the source does.
    pub fn add_types(&self, hashes: &mut [u64], given: &ArrayRef, types: Option<&ArrayRef>, both_tell: bool) {
        let is_whole_type = match self.keeps_value_types {
            Some(is_chosen_by_source) if is_chosen_by_source || both_tell => true,
            // Any other column converts between numbers and text, but leaves bytes as they are.
            None if both_tell => false,
            _ => return,
        };
        let usual = match if self.keeps_value_types == Some(false) { &self.data_type } else { given.data_type() } {
            DataType::UInt64 => ValueType::Text,
            DataType::Float32 | DataType::Float64 => ValueType::Float,
            DataType::Binary => ValueType::Bytes,
            other if other.is_integer() || *other == DataType::Boolean => ValueType::Integer,
            _ => ValueType::Text,
        };
        let types = types.map(|types| types.as_primitive::<UInt8Type>());
        for (row, hash) in hashes.iter_mut().enumerate().filter(|(_, hash)| **hash != NULL) {
            let type_ = types.filter(|types| types.is_valid(row)).map_or(usual as u8, |types| types.value(row));
            *hash = mix(*hash, if is_whole_type { type_.into() } else { (type_ == ValueType::Bytes as u8).into() });
        }
    }

    /// Hashes one side's column, which its layout describes as `field`.
    pub fn hashes(&self, field: &Field, given: &ArrayRef, rules: &Rules) -> Result<Vec<u64>> {
        let mut faults = Faults::default();
        let array = match (convert::charset(field), given.data_type()) {
            // Text as its own bytes, which the other side gives too.
            (Some(_), DataType::Binary) => given.clone(),
            _ => convert::cast(field, given, &self.data_type, rules, &mut faults)?,
        };
        let mut hashes = self.of_values(&array)?;
        if let Some(nulls) = array.logical_nulls() {
            hashes.iter_mut().zip(&nulls).filter(|(_, is_valid)| !is_valid).for_each(|(hash, _)| *hash = NULL);
        }
        if let Some(texts) = array.as_string_opt::<i32>().filter(|_| self.habits.empty_is_null) {
            hashes.iter_mut().zip(texts).filter(|(_, text)| *text == Some("")).for_each(|(hash, _)| *hash = NULL);
        }
        if self.is_exact {
            for (row, decimals) in rounded_cells(field, given, &self.data_type)? {
                hashes[row] = mix(hashes[row], decimals);
            }
        }
        // Such as `infinity`, which both sides have as text.
        if !faults.is_empty() {
            let printer = Printer::new(field, given, &Rules::exact())?;
            faults.iter().for_each(|(row, ..)| hashes[row] = printed(&printer, row, &mut Vec::new()));
        }
        Ok(hashes)
    }

    fn of_values(&self, array: &ArrayRef) -> Result<Vec<u64>> {
        // Every NaN is one value. Adding 0 makes one of both zeros, and adding -0 changes nothing.
        let zero = if self.habits.keeps_number_forms { -0.0 } else { 0.0 };
        let of_float = |value: f64| mix(0, if value.is_nan() { 1 } else { (value + zero).to_bits() });
        let rows = 0..array.len();
        Ok(match (array.data_type(), array.data_type().primitive_width()) {
            (DataType::Utf8, _) => rows.map(|row| (self.of_text)(array.as_string::<i32>().value(row))).collect(),
            (DataType::Binary, _) => rows.map(|row| of_bytes(array.as_binary::<i32>().value(row))).collect(),
            (DataType::Float32, _) => {
                array.as_primitive::<Float32Type>().values().iter().map(|value| of_float((*value).into())).collect()
            }
            (DataType::Float64, _) => {
                array.as_primitive::<Float64Type>().values().iter().copied().map(of_float).collect()
            }
            (_, Some(width)) => {
                let data = array.to_data();
                let values = &data.buffers()[0][data.offset() * width..][..array.len() * width];
                let of_word = |state, bytes: &[u8]| {
                    let word = match bytes.try_into() {
                        Ok(whole) => u64::from_le_bytes(whole),
                        Err(_) => bytes.iter().rev().fold(0, |word: u64, byte| word << 8 | u64::from(*byte)),
                    };
                    mix(state, self.clock.map_or(word, |clock| clock.apply(word.cast_signed()).cast_unsigned()))
                };
                values.chunks_exact(width).map(|value| value.chunks(8).fold(0, of_word)).collect()
            }
            (data_type, None) => {
                let printer = Printer::new(&Field::new("", data_type.clone(), true), array, &Rules::exact())?;
                let mut text = Vec::new();
                rows.map(|row| printed(&printer, row, &mut text)).collect()
            }
        })
    }
}

/// `None` unless the type has a fixed number of them.
fn decimals_of(data_type: &DataType) -> Option<u32> {
    match data_type {
        DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => u32::try_from(*scale).ok(),
        DataType::Timestamp(unit, _) | DataType::Time64(unit) => Some(match unit {
            TimeUnit::Second => 0,
            TimeUnit::Millisecond => 3,
            TimeUnit::Microsecond => 6,
            TimeUnit::Nanosecond => 9,
        }),
        _ => None,
    }
}

/// The rows that a cast to `wanted` rounds, each with a hash of its decimals. The target's own may be among them, as a
/// time with seven decimals travels as text in a column of microseconds.
fn rounded_cells(field: &Field, given: &ArrayRef, wanted: &DataType) -> Result<Vec<(usize, u64)>> {
    let mut cells = Vec::new();
    match (given.data_type(), wanted, decimals_of(wanted)) {
        (DataType::List(item), DataType::List(wanted), _) => {
            let lists = given.as_list::<i32>();
            for (place, decimals) in rounded_cells(item, lists.values(), wanted.data_type())? {
                let row = lists.value_offsets().partition_point(|start| *start as usize <= place).checked_sub(1);
                cells.extend(row.filter(|row| *row < lists.len() && lists.is_valid(*row)).map(|row| (row, decimals)));
            }
        }
        (own, _, Some(kept)) if !own.is_integer() && decimals_of(own).is_none_or(|own| own > kept) => {
            rounding::each_text(field, given, |row, text| {
                if rounding::needs_more_decimals(text, kept) {
                    cells.push((row, of_bytes(decimals::fraction(text))));
                }
            })?;
        }
        _ => {}
    }
    Ok(cells)
}

fn printed(printer: &Printer, row: usize, text: &mut Vec<u8>) -> u64 {
    text.clear();
    if printer.is_null(row) || printer.print(row, text).is_err() { NULL } else { of_bytes(text) }
}

fn without_last_zeros(time: &str) -> &str {
    if time.contains('.') { time.trim_end_matches('0').trim_end_matches('.') } else { time }
}

/// `1.50`, `1.5` and `15e-1` are one number.
fn of_number(text: &str) -> u64 {
    let Some(number) = Number::scan(text.as_bytes()) else { return of_bytes(text.as_bytes()) };
    let (digits, power) = number.significant();
    let start = if digits.len() == 0 { 0 } else { mix(number.negative.into(), power.cast_unsigned()) };
    digits.fold(start, |state, digit| mix(state, digit.into()))
}

/// `1.50` is not `1.5`, but it is `150e-2`.
fn of_decimal(text: &str) -> u64 {
    let decimals = Number::scan(text.as_bytes()).map_or(0, |number| number.decimals().max(0));
    mix(of_number(text), decimals.cast_unsigned())
}

/// For a server that makes a double of a number with an exponent, and keeps the decimals of any other.
/// With `POINT_ZERO` it shows a whole double as `100.0`, unless that is long enough for an exponent.
fn of_decimal_or_double<const POINT_ZERO: bool>(text: &str) -> u64 {
    const SHOWN_WITH_EXPONENT: i64 = 15;
    let Some(number) = Number::scan(text.as_bytes()) else { return of_bytes(text.as_bytes()) };
    let (digits, power) = number.significant();
    let needed = if digits.len() == 0 { 0 } else { (digits.len() as i64 - 1 - power).max(0) };
    let decimals = match text.contains(['e', 'E']) {
        true => needed.max((POINT_ZERO && (digits.len() == 0 || power < SHOWN_WITH_EXPONENT)).into()),
        false => number.decimals(),
    };
    // Such a double may be shown in either way.
    let is_long = digits.len() > 0 && power >= SHOWN_WITH_EXPONENT && needed == 0 && decimals == 1;
    mix(of_number(text), if is_long { 0 } else { decimals.cast_unsigned() })
}

/// A server that parses JSON keeps neither its spacing nor the order of its keys.
fn of_json(text: &str, depth: usize, of_scalar: fn(&str) -> u64) -> u64 {
    let inner = |value: &RawValue| of_json(value.get(), depth + 1, of_scalar);
    let text = text.trim();
    let hash = match text.as_bytes().first() {
        _ if depth > MOST_JSON_DEPTH => None,
        Some(b'{') => serde_json::from_str::<BTreeMap<String, &RawValue>>(text).ok().map(|object| {
            object.iter().fold(1, |state, (key, value)| mix(mix(state, of_bytes(key.as_bytes())), inner(value)))
        }),
        Some(b'[') => serde_json::from_str::<Vec<&RawValue>>(text)
            .ok()
            .map(|items| items.iter().fold(2, |state, item| mix(state, inner(item)))),
        Some(b'"') => serde_json::from_str::<String>(text).ok().map(|text| mix(3, of_bytes(text.as_bytes()))),
        _ => None,
    };
    hash.unwrap_or_else(|| of_scalar(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_compared_by_its_meaning() {
        let hash = |text| of_json(text, 0, of_decimal);
        assert_eq!(hash(r#"{"b":[1.50,"\u0041"],"a":null}"#), hash(r#"{"a": null, "b": [150e-2, "A"]}"#));
        let others = [
            "[1,2]",
            "[2,1]",
            "[[1],2]",
            "\"1\"",
            "1",
            "1.0",
            "-1",
            "10",
            "12345678901234567890.1",
            "12345678901234567890",
        ];
        assert_eq!(others.map(hash).iter().collect::<std::collections::HashSet<_>>().len(), others.len());
    }

    #[test]
    fn a_time_loses_its_digits_as_the_target_does_it() {
        let seconds = |target, micros| Clock::of(0, &Type::Timestamp(Some(0)), target).unwrap().apply(micros);
        assert_eq!(seconds(Habits { cuts_times: true, ..Habits::default() }, 1_900_000), 1);
        assert_eq!(seconds(Habits::default(), 1_500_000), 2);
        assert_eq!(seconds(Habits { ties_fall_before: Some(2_000_000), ..Habits::default() }, 1_500_000), 1);
        assert!(Clock::of(0, &Type::Instant(None), Habits::default()).is_none());
    }
}
