//! Writes the values that have no parts, and finds those that ClickHouse would wrap, clamp or cut.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StringArray};
use arrow::buffer::{Buffer, ScalarBuffer};
use arrow::datatypes::{DataType, Date32Type, Float32Type, TimeUnit};
use drover_common::{Error, Result};
use drover_connector_api::convert::{print, refusal};
use serde::de::IgnoredAny;

use super::{Encoder, Misfits, decimal_width, flip_uuid, put_text, wide};
use crate::clickhouse::types::Type;

const DAY: i64 = 86_400;
/// In days since 1970: the years 1900 to 2299, and 0 to 9999.
const USUAL_YEARS: RangeInclusive<i32> = -25_567..=120_529;
const ALL_YEARS: RangeInclusive<i32> = -719_528..=2_932_896;

impl Encoder<'_> {
    pub(super) fn scalars(&mut self, type_: &Type, array: &ArrayRef, misfits: &mut Misfits) -> Result<()> {
        match type_ {
            Type::Bool => self.out.extend(array.as_boolean().values().iter().map(u8::from)),
            Type::Number(_) => self.out.extend_from_slice(&bytes_of(array)),
            Type::Decimal { precision, .. } => match (decimal_width(*precision), bytes_of(array)) {
                (4, bytes) => {
                    self.out.extend(bytes.typed_data::<i128>().iter().flat_map(|n| (*n as i32).to_le_bytes()))
                }
                (8, bytes) => {
                    self.out.extend(bytes.typed_data::<i128>().iter().flat_map(|n| (*n as i64).to_le_bytes()))
                }
                (_, bytes) => self.out.extend_from_slice(&bytes),
            },
            Type::BFloat16 => {
                for (row, value) in array.as_primitive::<Float32Type>().values().iter().enumerate() {
                    let [low, lower, high, top] = value.to_le_bytes();
                    misfits
                        .extend(([low, lower] != [0, 0]).then(|| (row, format!("{value} does not fit in BFloat16"))));
                    self.out.extend([high, top]);
                }
            }
            Type::Uuid => {
                let start = self.out.len();
                self.out.extend_from_slice(&array.as_fixed_size_binary().value_data()[..16 * array.len()]);
                flip_uuid(&mut self.out[start..]);
            }
            Type::Date | Type::Date32 => self.dates(type_, array, misfits),
            Type::DateTime { scale, .. } | Type::Time { scale } => self.times(type_, *scale, array, misfits),
            Type::String | Type::FixedString(_) => self.strings(type_, array, misfits),
            _ => self.parsed(type_, array.as_string(), misfits)?,
        }
        Ok(())
    }

    fn years(&self) -> RangeInclusive<i32> {
        if self.has_all_years { ALL_YEARS } else { USUAL_YEARS }
    }

    fn dates(&mut self, type_: &Type, array: &ArrayRef, misfits: &mut Misfits) {
        let days = array.as_primitive::<Date32Type>().values();
        let range = if *type_ == Type::Date { 0..=u16::MAX.into() } else { self.years() };
        for (row, day) in days.iter().enumerate().filter(|(_, day)| !range.contains(*day)) {
            misfits.push((row, outside(&date_text(*day), type_, &range)));
        }
        match type_ {
            Type::Date => self.out.extend(days.iter().flat_map(|day| (*day as u16).to_le_bytes())),
            _ => self.out.extend_from_slice(days.inner()),
        }
    }

    /// Rounds to the column's decimals.
    fn times(&mut self, type_: &Type, scale: Option<u32>, array: &ArrayRef, misfits: &mut Misfits) {
        let given = if matches!(array.data_type(), DataType::Timestamp(TimeUnit::Nanosecond, _)) { 9 } else { 6 };
        let (digits, values) = (scale.unwrap_or(0), ScalarBuffer::<i64>::from(bytes_of(array)));
        let (step, factor) = (10_i64.pow(given - digits.min(given)), 10_i64.pow(digits.saturating_sub(given)));
        let ticks = match (step, factor) {
            (1, 1) => values.clone(),
            _ => values.iter().map(|value| value.saturating_add(step / 2).div_euclid(step) * factor).collect(),
        };
        let (days, second) = (self.years(), 10_i64.pow(digits));
        let first_tick = |day: i32| (i64::from(day) * DAY).saturating_mul(second);
        let (range, days) = match scale {
            None => (0..=u32::MAX.into(), 0..=(i64::from(u32::MAX) / DAY) as i32),
            Some(_) => (first_tick(*days.start())..=first_tick(days.end() + 1) - 1, days),
        };
        for (row, _) in ticks.iter().enumerate().filter(|(_, ticks)| !range.contains(*ticks)) {
            let mut text = Vec::new();
            print::timestamp(values[row] / 10_i64.pow(given - 6), &mut text);
            misfits.push((row, outside(&format!("{} UTC", String::from_utf8_lossy(&text)), type_, &days)));
        }
        match scale {
            None => self.out.extend(ticks.iter().flat_map(|seconds| (*seconds as u32).to_le_bytes())),
            Some(_) => self.out.extend_from_slice(ticks.inner()),
        }
    }

    fn strings(&mut self, type_: &Type, array: &ArrayRef, misfits: &mut Misfits) {
        let strings =
            array.as_string_opt::<i32>().cloned().map_or_else(|| array.as_binary().clone(), BinaryArray::from);
        let (strings, is_text) = (strings.iter().map(Option::unwrap_or_default), *array.data_type() == DataType::Utf8);
        let Type::FixedString(width) = *type_ else { return strings.for_each(|string| put_text(string, self.out)) };
        for (row, string) in strings.enumerate() {
            let end = self.out.len() + width;
            // A reader takes the zeros that fill the column for a part of bytes, and for no part of a text.
            let why = match is_text {
                _ if string.len() > width => Some(format!("is over {width} bytes")),
                true => string.ends_with(&[0]).then(|| "ends in a zero byte, which the column would lose".to_owned()),
                false => (string.len() < width).then(|| format!("is under {width} bytes, and would get zeros added")),
            };
            misfits.extend(why.map(|why| (row, refusal(string, why))));
            self.out.extend_from_slice(string);
            self.out.resize(end, 0);
        }
    }

    /// Those that travel as text.
    fn parsed(&mut self, type_: &Type, texts: &StringArray, misfits: &mut Misfits) -> Result<()> {
        let codes: HashMap<&str, i16> = match type_ {
            Type::Enum { labels, .. } => labels.iter().map(|(label, code)| (label.as_str(), *code)).collect(),
            _ => HashMap::new(),
        };
        for (row, text) in texts.iter().enumerate() {
            let out = &mut *self.out;
            let why = match type_ {
                Type::Enum { width, labels } => {
                    let code = text.and_then(|text| codes.get(text));
                    let any = labels.first().map_or(0, |(_, code)| *code);
                    out.extend_from_slice(&code.unwrap_or(&any).to_le_bytes()[..*width]);
                    code.is_none().then_some("is no label of the column's enum")
                }
                Type::Ipv4 => {
                    let address = text.and_then(|text| text.parse::<Ipv4Addr>().ok());
                    out.extend(address.map_or(0, u32::from).to_le_bytes());
                    address.is_none().then_some("is not an IPv4 address")
                }
                Type::Ipv6 => {
                    let address = text.and_then(|text| text.parse::<IpAddr>().ok());
                    out.extend(address.map_or([0; 16], |address| match address {
                        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
                        IpAddr::V6(address) => address.octets(),
                    }));
                    address.is_none().then_some("is not an IP address")
                }
                &Type::WideInteger { is_signed, width } => {
                    let start = out.len();
                    out.resize(start + width, 0);
                    let fits = text.is_some_and(|text| wide::parse(text, is_signed, &mut out[start..]));
                    (!fits).then_some("is not a whole number that the column holds")
                }
                Type::Json => {
                    let text = text.unwrap_or("{}");
                    put_text(text.as_bytes(), out);
                    let is_object =
                        text.trim_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(text).is_ok();
                    (!is_object).then_some("is not a JSON object")
                }
                _ => return Err(Error::internal(format!("no encoder for {type_}"))),
            };
            misfits.extend(text.zip(why).map(|(text, why)| (row, refusal(text.as_bytes(), why))));
        }
        Ok(())
    }
}

/// The values of an array of numbers or times.
fn bytes_of(array: &ArrayRef) -> Buffer {
    let (data, width) = (array.to_data(), array.data_type().primitive_width().unwrap_or_default());
    data.buffers()[0].slice_with_length(data.offset() * width, array.len() * width)
}

fn date_text(day: i32) -> String {
    let mut text = Vec::new();
    print::date(day, &mut text);
    String::from_utf8_lossy(&text).into_owned()
}

fn outside(value: &str, type_: &Type, days: &RangeInclusive<i32>) -> String {
    format!("{value} is outside {type_}, which holds {} to {}", date_text(*days.start()), date_text(*days.end()))
}
