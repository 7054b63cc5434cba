//! The columns of `streamreader`: constants, and random values between two bounds.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, BooleanArray, Float64Array, Int64Array, StringArray};
use arrow::array::{TimestampMicrosecondArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, TimestampMicrosecondType};
use drover_common::{Error, Params, Result};
use drover_connector_api::convert::{self, Parser, Rules, WALL_CLOCK};
use rand::RngExt;
use rand::distr::Alphanumeric;
use rand::rngs::SmallRng;

const LONGEST_RANDOM_TEXT: i64 = 64 << 20;
const MICROS: i64 = 1_000_000;

#[derive(Clone)]
pub struct Column {
    pub field: Field,
    values: Values,
}

#[derive(Clone)]
enum Values {
    /// An array of one.
    Constant(ArrayRef),
    Whole(RangeInclusive<i64>),
    /// A whole number, plus a fraction.
    Fractional(RangeInclusive<i64>),
    /// Multiples of `step` microseconds.
    Moments {
        steps: RangeInclusive<i64>,
        step: i64,
    },
    /// The chance of true.
    Flags(f64),
    Lengths(RangeInclusive<i64>),
}

impl Column {
    /// Problems are noted in `params`.
    pub fn read(name: &str, params: &Params, rules: &Rules) -> Option<Self> {
        #[rustfmt::skip]
        let types = [
            ("string", DataType::Utf8), ("long", DataType::Int64), ("double", DataType::Float64), ("date", WALL_CLOCK),
            ("bool", DataType::Boolean), ("bytes", DataType::Binary), ("int", DataType::Int64), ("boolean", DataType::Boolean),
        ];
        let data_type = params.choice("type", &types).unwrap_or(DataType::Utf8);
        let format = params.text("dateFormat");
        let rules = format.as_ref().map_or_else(|| Ok(rules.clone()), |format| rules.clone().with_pattern(format));
        let rules = rules.map_err(|why| params.refuse("dateFormat", why)).ok();
        let (value, random) = (params.exact_text("value"), params.text("random"));
        let (key, values) = match (value, random) {
            (Some(value), random) if random.is_none() || !value.trim().is_empty() => {
                ("value", parse(&[&value], &data_type, &rules?).map(Values::Constant))
            }
            (_, Some(bounds)) => {
                let whole_days = format.is_some_and(|format| !format.contains(['H', 'h', 'K', 'k']));
                ("random", random_values(&bounds, &data_type, &rules?, whole_days))
            }
            _ => ("value", Err(Error::user("value or random is required"))),
        };
        let values = values.map_err(|why| params.refuse(key, why)).ok()?;
        Some(Self { field: convert::plain_field(name, data_type), values })
    }

    /// The most bytes that a value takes.
    pub fn width(&self) -> usize {
        match &self.values {
            Values::Constant(value) => value.to_data().get_slice_memory_size().unwrap_or_default(),
            Values::Lengths(lengths) => *lengths.end() as usize + 4,
            _ => 8,
        }
    }

    /// `previous` is what the last call returned, if it had at least as many rows.
    pub fn generate(&self, rows: usize, previous: Option<&ArrayRef>, random: &mut SmallRng) -> Result<ArrayRef> {
        let mut draw = |range: &RangeInclusive<i64>| -> Vec<i64> {
            (0..rows).map(|_| random.random_range(range.clone())).collect()
        };
        Ok(match (&self.values, previous) {
            (Values::Constant(_), Some(previous)) => previous.slice(0, rows),
            (Values::Constant(value), None) => {
                arrow::compute::take(value, &UInt32Array::from(vec![0; rows]), None).map_err(Error::internal)?
            }
            (Values::Whole(range), _) => Arc::new(Int64Array::from(draw(range))),
            (Values::Fractional(range), _) => {
                let wholes = draw(range).into_iter();
                Arc::new(Float64Array::from_iter_values(wholes.map(|whole| whole as f64 + random.random::<f64>())))
            }
            (Values::Moments { steps, step }, _) => {
                Arc::new(TimestampMicrosecondArray::from_iter_values(draw(steps).iter().map(|count| count * step)))
            }
            (Values::Flags(chance), _) => {
                Arc::new(BooleanArray::new((0..rows).map(|_| random.random_bool(*chance)).collect(), None))
            }
            (Values::Lengths(lengths), _) => {
                let ends = OffsetBuffer::from_lengths(draw(lengths).iter().map(|&length| length as usize));
                let letters: Vec<u8> = random.sample_iter(Alphanumeric).take(ends[rows] as usize).collect();
                match self.field.data_type() {
                    DataType::Binary => Arc::new(BinaryArray::new(ends, letters.into(), None)),
                    _ => Arc::new(StringArray::new(ends, letters.into(), None)),
                }
            }
        })
    }
}

fn parse(texts: &[&str], data_type: &DataType, rules: &Rules) -> Result<ArrayRef> {
    let mut parser = Parser::new(data_type, rules)?;
    texts.iter().try_for_each(|text| parser.push(text.as_bytes())).map_err(Error::user)?;
    Ok(parser.finish())
}

fn random_values(bounds: &str, data_type: &DataType, rules: &Rules, whole_days: bool) -> Result<Values> {
    let malformed = || Error::user("must be two bounds with a comma between them, such as \"0,100\"");
    let (low, high) = bounds
        .split_once(',')
        .filter(|(low, high)| !low.trim().is_empty() && !high.trim().is_empty())
        .ok_or_else(malformed)?;
    let (low, high) = if *data_type == WALL_CLOCK {
        let moments = parse(&[low, high], data_type, rules)?;
        let moments = moments.as_primitive::<TimestampMicrosecondType>();
        (moments.value(0), moments.value(1))
    } else {
        convert::parse::int(low.as_bytes()).zip(convert::parse::int(high.as_bytes())).ok_or_else(malformed)?
    };
    match data_type {
        DataType::Boolean if low < 0 || high < 0 => {
            Err(Error::user("the weights of false and true cannot be negative"))
        }
        DataType::Boolean if low == 0 => Ok(Values::Flags(1.0)),
        DataType::Boolean => Ok(Values::Flags(high as f64 / (low as f64 + high as f64))),
        _ if low > high => Err(Error::user("the first bound is above the second")),
        DataType::Int64 => Ok(Values::Whole(low..=high)),
        DataType::Float64 => Ok(Values::Fractional(low..=high)),
        DataType::Timestamp(..) => {
            let steps = [86_400 * MICROS, MICROS, 1].into_iter().skip(usize::from(!whole_days));
            let step = steps.into_iter().find(|step| low % step == 0 && high % step == 0).unwrap_or(1);
            Ok(Values::Moments { steps: low / step..=high / step, step })
        }
        _ if low < 0 || high > LONGEST_RANDOM_TEXT => {
            Err(Error::user(format!("a length must be between 0 and {LONGEST_RANDOM_TEXT}")))
        }
        _ => Ok(Values::Lengths(low..=high)),
    }
}
