//! Single values from text, in the forms that databases print. White space around a value is ignored.

use arrow::datatypes::{Decimal128Type, Decimal256Type, DecimalType, TimeUnit, i256};

use super::calendar::days_from_civil;
use super::number::{Number, POWERS_OF_TEN, split_sign};
use super::temporal::{DAY, Point};

/// Takes `12.0` and `1e3` too, but nothing with a fraction.
#[inline]
pub fn int<T: TryFrom<i64> + TryFrom<i128>>(text: &[u8]) -> Option<T> {
    let (negative, digits) = split_sign(text);
    if (1..=18).contains(&digits.len())
        && let Some(size) = digits.iter().try_fold(0, |sum, &byte| Some(sum * 10 + i64::from(digit(byte)?)))
    {
        return T::try_from(if negative { -size } else { size }).ok();
    }
    let (value, _) = Number::scan(text)?.scaled(0).filter(|&(_, exact)| exact)?;
    T::try_from(value.to_i128()?).ok()
}

/// The nearest float.
#[inline]
pub fn float64(text: &[u8]) -> Option<f64> {
    str::from_utf8(text.trim_ascii()).ok()?.parse().ok()
}

#[inline]
pub fn float32(text: &[u8]) -> Option<f32> {
    str::from_utf8(text.trim_ascii()).ok()?.parse().ok()
}

#[inline]
pub fn boolean(text: &[u8]) -> Option<bool> {
    let is_any = |words: [&str; 6]| words.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(text.trim_ascii()));
    match text {
        b"t" | b"true" | b"1" => Some(true),
        b"f" | b"false" | b"0" => Some(false),
        _ if is_any(["true", "t", "1", "yes", "y", "on"]) => Some(true),
        _ if is_any(["false", "f", "0", "no", "n", "off"]) => Some(false),
        _ => None,
    }
}

/// The number times ten to the `scale`, rounded half away from zero. `None` if it has too many digits.
#[inline]
pub fn decimal(text: &[u8], precision: u8, scale: i8) -> Option<i128> {
    let short = short_decimal(text).and_then(|(digits, decimals)| {
        let zeros = usize::try_from(i16::from(scale) - i16::from(decimals)).ok()?;
        Some(i128::from(digits) * i128::from(*POWERS_OF_TEN.get(zeros)?))
    });
    let unscaled = short.or_else(|| any_decimal(text, scale))?;
    Decimal128Type::is_valid_decimal_precision(unscaled, precision).then_some(unscaled)
}

fn any_decimal(text: &[u8], scale: i8) -> Option<i128> {
    let number = Number::scan(text)?;
    number.small(scale).or_else(|| number.scaled(scale)?.0.to_i128())
}

/// The usual form of a decimal, in one pass: `-12.50` gives -1250 and 2. `None` for any other, or a long one.
#[inline]
pub fn short_decimal(text: &[u8]) -> Option<(i64, u8)> {
    let (negative, text) = split_sign(text);
    if !(1..=18).contains(&text.len()) {
        return None;
    }
    let (mut size, mut decimals) = (0, None);
    for (place, &byte) in text.iter().enumerate() {
        match digit(byte) {
            Some(digit) => size = size * 10 + i64::from(digit),
            None if byte == b'.' && decimals.is_none() && place > 0 => decimals = Some(text.len() - place - 1),
            None => return None,
        }
    }
    Some((if negative { -size } else { size }, decimals.unwrap_or(0) as u8))
}

/// The usual form of a date, `2024-02-29`, as days since 1970. `None` for any other.
#[inline]
pub(super) fn iso_date(text: &[u8]) -> Option<i32> {
    let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = text else { return None };
    let pair = |tens, ones| Some(digit(tens)? * 10 + digit(ones)?);
    let year = Some(pair(y1, y2)? * 100 + pair(y3, y4)?).filter(|&year| year > 0)?;
    days_from_civil(year.into(), pair(m1, m2)?, pair(d1, d2)?).map(|days| days as i32)
}

pub fn decimal256(text: &[u8], precision: u8, scale: i8) -> Option<i256> {
    let number = Number::scan(text)?;
    let unscaled = number.small(scale).map(i256::from_i128).or_else(|| Some(number.scaled(scale)?.0))?;
    Decimal256Type::is_valid_decimal_precision(unscaled, precision).then_some(unscaled)
}

/// Days since 1970.
#[inline]
pub fn date(text: &[u8]) -> Option<i32> {
    let point = point(text).filter(|point| point.has_date && point.seconds % DAY == 0 && point.nanos == 0)?;
    i32::try_from(point.seconds / DAY).ok()
}

/// Microseconds since midnight, up to `24:00:00`.
#[inline]
pub fn time(text: &[u8]) -> Option<i64> {
    point(text).filter(|point| !point.has_date && point.offset.is_none())?.ticks(TimeUnit::Microsecond)
}

/// Microseconds since 1970; in UTC if the text has an offset.
#[inline]
pub fn timestamp(text: &[u8]) -> Option<i64> {
    point(text).filter(|point| point.has_date)?.ticks(TimeUnit::Microsecond)
}

#[inline]
pub fn uuid(text: &[u8]) -> Option<[u8; 16]> {
    uuid::Uuid::try_parse_ascii(text.trim_ascii()).ok().map(uuid::Uuid::into_bytes)
}

/// A date with the year first, a time, or both, and perhaps an offset: `2024-02-29T12:34:56.5+08`, `2024/2/9 8:05`.
#[inline]
pub(super) fn point(text: &[u8]) -> Option<Point> {
    let text = text.trim_ascii();
    let (mut rest, before_christ) =
        text.strip_suffix(b" BC").map_or((Cursor(text), false), |rest| (Cursor(rest), true));
    let has_date = !matches!(text, [_, b':', ..] | [_, _, b':', ..]);
    let mut point = Point { seconds: 0, nanos: 0, offset: None, has_date };
    if has_date {
        let year = i64::from(rest.digits(4, 7).filter(|&year| year > 0)?);
        let separator = rest.take_any(b"-/")?;
        let month = rest.digits(1, 2)?;
        rest.take_any(&[separator])?;
        point.seconds = DAY * days_from_civil(if before_christ { 1 - year } else { year }, month, rest.digits(1, 2)?)?;
        if rest.0.is_empty() {
            return Some(point);
        }
        rest.take_any(b" T")?;
    }
    let hour = rest.digits(1, 2)?;
    rest.take_any(b":")?;
    let (minute, mut second) = (rest.digits(2, 2).filter(|&minute| minute < 60)?, 0);
    if rest.take_any(b":").is_some() {
        second = rest.digits(2, 2).filter(|&second| second < 60)?;
        if rest.take_any(b".").is_some() {
            point.nanos = rest.fraction(usize::MAX)?;
        }
    }
    let clock = i64::from(hour * 3600 + minute * 60 + second);
    if (clock, point.nanos) > (DAY, 0) {
        return None;
    }
    point.seconds += clock;
    if !rest.0.is_empty() {
        point.offset = Some(offset(rest.0.trim_ascii())?);
    }
    Some(point)
}

/// Seconds east of Greenwich.
pub(super) fn offset(text: &[u8]) -> Option<i32> {
    let mut rest = Cursor(text);
    rest.offset().filter(|_| rest.0.is_empty())
}

#[inline]
fn digit(byte: u8) -> Option<u32> {
    byte.is_ascii_digit().then(|| u32::from(byte - b'0'))
}

/// The text that is yet to be read.
pub(super) struct Cursor<'a>(pub &'a [u8]);

impl Cursor<'_> {
    #[inline]
    pub fn take_any(&mut self, bytes: &[u8]) -> Option<u8> {
        let (&first, rest) = self.0.split_first().filter(|(first, _)| bytes.iter().any(|byte| byte == *first))?;
        self.0 = rest;
        Some(first)
    }

    /// Takes the word if it comes next, in any case.
    pub fn take_word(&mut self, word: &[u8]) -> bool {
        let found = self.0.split_at_checked(word.len()).filter(|(start, _)| start.eq_ignore_ascii_case(word));
        found.map(|(_, rest)| self.0 = rest).is_some()
    }

    /// A number of `least` to `most` digits, where `most` is at most 9.
    #[inline]
    pub fn digits(&mut self, least: usize, most: usize) -> Option<u32> {
        let (mut value, mut count) = (0, 0);
        while count < most
            && let Some(digit) = self.0.get(count).and_then(|&byte| digit(byte))
        {
            (value, count) = (value * 10 + digit, count + 1);
        }
        self.0 = &self.0[count..];
        (count >= least).then_some(value)
    }

    /// Up to `most` digits after a decimal point, as nanoseconds. Any past the ninth must be zeros.
    #[inline]
    pub fn fraction(&mut self, most: usize) -> Option<u32> {
        let before = self.0.len();
        let value = self.digits(1, most.min(9))?;
        let nanos = value * 10_u32.pow(9 - (before - self.0.len()) as u32);
        while before - self.0.len() < most && self.take_any(b"0").is_some() {}
        Some(nanos)
    }

    /// `Z`, `UTC`, `+8`, `-0530`, `+05:30`, `GMT+08:00` or `+08:05:43`.
    pub fn offset(&mut self) -> Option<i32> {
        let named = [&b"Z"[..], b"UTC", b"GMT"].iter().any(|word| self.take_word(word));
        let Some(sign) = self.take_any(b"+-") else { return named.then_some(0) };
        let mut seconds = 3600 * self.digits(1, 2).filter(|&hours| hours < 24)?;
        for unit in [60, 1] {
            if self.take_any(b":").is_some() || self.0.first().is_some_and(u8::is_ascii_digit) {
                seconds += unit * self.digits(2, 2).filter(|&part| part < 60)?;
            }
        }
        Some(if sign == b'-' { -seconds.cast_signed() } else { seconds.cast_signed() })
    }
}
