//! The narrowest type from which every text of a column comes back as it was.

use arrow::datatypes::{DataType, Field};
use serde::{Deserialize, Serialize};

use crate::convert::{self, parse};
use crate::untyped::{self, Values};

/// A new table should also take the next file's numbers, so a decimal has one of these sizes.
const PRECISIONS: [usize; 2] = [18, 38];
/// MySQL's limit.
const LARGEST_SCALE: usize = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Guess {
    /// There has been no value yet.
    Open,
    Boolean,
    Date,
    /// Each fits in 64 bits.
    Integer,
    /// The most digits before the point, and the digits that every value has after it.
    Decimal(usize, usize),
    /// Of differing scales. A fixed one would turn `1.5` into `1.50`.
    Number,
    Text,
}

impl Guess {
    pub fn add(&mut self, text: &str, values: Values) {
        const INTEGER_DIGITS: usize = 19;
        let digits = |guess| if guess == Self::Integer { Self::Decimal(INTEGER_DIGITS, 0) } else { guess };
        let new = Self::of(text);
        *self = match (digits(*self), digits(new)) {
            _ if values == Values::TextOrDates && new != Self::Date => Self::Text,
            _ if *self == new || *self == Self::Open => new,
            (Self::Decimal(whole, scale), Self::Decimal(other, same)) if scale == same => {
                Self::Decimal(whole.max(other), scale)
            }
            (Self::Decimal(..) | Self::Number, Self::Decimal(..)) => Self::Number,
            _ => Self::Text,
        };
    }

    fn of(text: &str) -> Self {
        let size = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = size.split_once('.').map_or((size, None), |(whole, rest)| (whole, Some(rest)));
        let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
        let is_negative_zero = size.len() < text.len() && size.bytes().all(|byte| b"0.".contains(&byte));
        if is_digits(whole) && fraction.is_none_or(is_digits) {
            return match fraction {
                _ if is_negative_zero || (whole.len() > 1 && whole.starts_with('0')) => Self::Text,
                None if text.parse::<i64>().is_ok() => Self::Integer,
                _ => Self::Decimal(whole.len(), fraction.map_or(0, str::len)),
            };
        }
        match text.as_bytes() {
            b"true" | b"false" => Self::Boolean,
            date @ [b'1'..=b'9', _, _, _, b'-', _, b'0'..=b'9', b'-', _, b'0'..=b'9']
                if parse::date(date).is_some() =>
            {
                Self::Date
            }
            _ => Self::Text,
        }
    }

    /// `field` is the column as its source describes it.
    pub fn field(self, field: &Field) -> Field {
        let typed = |data_type: DataType| convert::plain_field(field.name(), data_type);
        let number = || convert::number_field(field.name(), "numeric");
        let mut found = match self {
            Self::Open | Self::Text => return untyped::unmarked(field.clone()),
            Self::Boolean => typed(DataType::Boolean),
            Self::Date => typed(DataType::Date32),
            Self::Integer => typed(DataType::Int64),
            Self::Decimal(whole, scale) => PRECISIONS
                .into_iter()
                .find(|&precision| whole + scale <= precision && scale <= LARGEST_SCALE)
                .map_or_else(number, |precision| typed(DataType::Decimal128(precision as u8, scale as i8))),
            Self::Number => number(),
        };
        if let Some(unnamed) = field.metadata().get(crate::columns::UNNAMED) {
            found.metadata_mut().insert(crate::columns::UNNAMED.to_owned(), unnamed.clone());
        }
        found
    }
}
