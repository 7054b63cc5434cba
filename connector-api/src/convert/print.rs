//! Single values as text, in PostgreSQL's forms, appended to a buffer.

mod digits;

use std::ops::Range;

use arrow::datatypes::TimeUnit;

use super::calendar::civil_from_days;
use super::number::Number;
use super::temporal::{DAY, Kind, Point};

const BEFORE_CHRIST: &[u8] = b" BC";

#[inline]
pub fn int(value: impl itoa::Integer + TryInto<u64>, out: &mut Vec<u8>) {
    match value.try_into() {
        Ok(size) => digits::whole(size, out),
        Err(_) => out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes()),
    }
}

/// One value of those that lie end to end in `values`.
#[inline(always)]
pub fn span(values: &[u8], range: Range<usize>, out: &mut Vec<u8>) {
    match values[range.start..].first_chunk::<32>() {
        // A copy of a fixed size needs no call, and most values are shorter.
        Some(chunk) if range.len() <= chunk.len() => {
            let end = out.len() + range.len();
            out.extend_from_slice(chunk);
            out.truncate(end);
        }
        _ => out.extend_from_slice(&values[range]),
    }
}

/// The shortest text that reads back as the same value: `0.1`, `1e+300`, `-0`, `NaN`, `-Infinity`.
#[inline]
pub fn float64(value: f64, out: &mut Vec<u8>) {
    float(zmij::Buffer::new().format(value), value == 0.0 || (1e-4..1e15).contains(&value.abs()), out);
}

#[inline]
pub fn float32(value: f32, out: &mut Vec<u8>) {
    float(zmij::Buffer::new().format(value), value == 0.0 || (1e-4..1e6).contains(&value.abs()), out);
}

#[inline]
fn float(shortest: &str, plain: bool, out: &mut Vec<u8>) {
    if plain {
        return out.extend_from_slice(shortest.strip_suffix(".0").unwrap_or(shortest).as_bytes());
    }
    if shortest.starts_with('-') {
        out.push(b'-');
    }
    let Some(number) = Number::scan(shortest.as_bytes()) else {
        return out.extend_from_slice(if shortest.ends_with("inf") { b"Infinity" } else { b"NaN" });
    };
    let (mut digits, power) = number.significant();
    out.extend(digits.next());
    if digits.len() > 0 {
        out.push(b'.');
        out.extend(digits);
    }
    out.extend_from_slice(if power < 0 { b"e-" } else { b"e+" });
    padded(power.unsigned_abs(), 2, out);
}

/// `unscaled` divided by ten to the `scale`, with that many decimals.
#[inline(always)]
pub fn decimal(unscaled: i128, scale: i8, out: &mut Vec<u8>) {
    let (Ok(size), Ok(places @ 1..=8)) = (u64::try_from(unscaled.unsigned_abs()), usize::try_from(scale)) else {
        return any_decimal(unscaled, scale, out);
    };
    if unscaled < 0 {
        out.push(b'-');
    }
    digits::with_point(size, places, out);
}

fn any_decimal(unscaled: i128, scale: i8, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = match i64::try_from(unscaled) {
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(unscaled),
    };
    scaled_digits(digits.as_bytes(), scale, out);
}

#[inline]
pub(super) fn scaled_digits(mut digits: &[u8], scale: i8, out: &mut Vec<u8>) {
    if let [b'-', size @ ..] = digits {
        out.push(b'-');
        digits = size;
    }
    let places = usize::from(scale.unsigned_abs());
    if scale <= 0 {
        out.extend_from_slice(digits);
        out.resize(out.len() + if digits == b"0" { 0 } else { places }, b'0');
    } else if digits.len() > places {
        let (whole, fraction) = digits.split_at(digits.len() - places);
        out.extend_from_slice(whole);
        out.push(b'.');
        out.extend_from_slice(fraction);
    } else {
        out.extend_from_slice(b"0.");
        out.resize(out.len() + places - digits.len(), b'0');
        out.extend_from_slice(digits);
    }
}

/// Days since 1970.
#[inline]
pub fn date(days: i32, out: &mut Vec<u8>) {
    if calendar_day(days.into(), out) < 1 {
        out.extend_from_slice(BEFORE_CHRIST);
    }
}

/// Microseconds since midnight. A span that is negative or longer than a day is printed as such.
#[inline]
pub fn time(micros: i64, out: &mut Vec<u8>) {
    point(Point::from_ticks(micros, TimeUnit::Microsecond), Kind::Time, false, out);
}

/// Microseconds since 1970.
#[inline]
pub fn timestamp(micros: i64, out: &mut Vec<u8>) {
    point(Point::from_ticks(micros, TimeUnit::Microsecond), Kind::DateTime, false, out);
}

#[inline]
pub(super) fn point(point: Point, kind: Kind, with_offset: bool, out: &mut Vec<u8>) {
    if kind == Kind::Time {
        if point.seconds >= 0 {
            return clock(point.seconds.unsigned_abs(), point.nanos, out);
        }
        out.push(b'-');
        let borrow = u64::from(point.nanos > 0);
        return clock(point.seconds.unsigned_abs() - borrow, (1_000_000_000 - point.nanos) % 1_000_000_000, out);
    }
    let year = calendar_day(point.seconds.div_euclid(DAY), out);
    if kind == Kind::DateTime {
        out.push(b' ');
        clock(point.seconds.rem_euclid(DAY).unsigned_abs(), point.nanos, out);
        if let Some(seconds) = point.offset.filter(|_| with_offset) {
            offset(seconds, false, out);
        }
    }
    if year < 1 {
        out.extend_from_slice(BEFORE_CHRIST);
    }
}

/// Prints no era, and returns the year.
#[inline(always)]
fn calendar_day(days: i64, out: &mut Vec<u8>) -> i64 {
    let (year, month, day) = civil_from_days(days);
    let ([m1, m2], [d1, d2]) = (pair(month), pair(day));
    if (1..10_000).contains(&year) {
        let ([y1, y2], [y3, y4]) = (pair(year as u32 / 100), pair(year as u32 % 100));
        out.extend_from_slice(&[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2]);
    } else {
        padded(if year > 0 { year } else { 1 - year }.unsigned_abs(), 4, out);
        out.extend_from_slice(&[b'-', m1, m2, b'-', d1, d2]);
    }
    year
}

#[inline]
fn clock(seconds: u64, nanos: u32, out: &mut Vec<u8>) {
    let (hours, rest) = (seconds / 3600, (seconds % 3600) as u32);
    if hours >= 100 {
        int(hours / 100, out);
    }
    let ([h1, h2], [m1, m2], [s1, s2]) = (pair((hours % 100) as u32), pair(rest / 60), pair(rest % 60));
    out.extend_from_slice(&[h1, h2, b':', m1, m2, b':', s1, s2]);
    if nanos != 0 {
        let [a, b, c, d, e, f, g, h, i] = nine_digits(nanos);
        out.extend_from_slice(&[b'.', a, b, c, d, e, f, g, h, i]);
        while out.last() == Some(&b'0') {
            out.pop();
        }
    }
}

#[inline]
pub(super) fn nine_digits(nanos: u32) -> [u8; 9] {
    let (high, low) = (nanos / 100_000, nanos / 10 % 10_000);
    let ([a, b], [c, d], [e, f], [g, h]) = (pair(high / 100), pair(high % 100), pair(low / 100), pair(low % 100));
    [a, b, c, d, e, f, g, h, b'0' + (nanos % 10) as u8]
}

/// `+08`, `+05:30` or `+08:05:43`.
pub(super) fn offset(seconds: i32, always_minutes: bool, out: &mut Vec<u8>) {
    out.push(if seconds < 0 { b'-' } else { b'+' });
    let size = seconds.unsigned_abs();
    out.extend_from_slice(&pair(size / 3600));
    for (part, needed) in
        [(size / 60 % 60, always_minutes || !size.is_multiple_of(3600)), (size % 60, !size.is_multiple_of(60))]
    {
        if needed {
            out.push(b':');
            out.extend_from_slice(&pair(part));
        }
    }
}

/// Sixteen bytes, in the usual five groups.
#[inline]
pub fn uuid(bytes: &[u8], out: &mut Vec<u8>) {
    let uuid = uuid::Uuid::from_slice(bytes).unwrap_or_default();
    out.extend_from_slice(uuid.hyphenated().encode_lower(&mut [0; 36]).as_bytes());
}

/// Two lower-case digits for each byte, with no prefix.
#[inline]
pub fn hex(bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + 2 * bytes.len(), 0);
    hex::encode_to_slice(bytes, &mut out[start..]).expect("there is room for two digits a byte");
}

/// With leading zeros up to `width`.
#[inline]
pub(super) fn padded(value: u64, width: usize, out: &mut Vec<u8>) {
    if width == 2 && value < 100 {
        return out.extend_from_slice(&pair(value as u32));
    }
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits.as_bytes());
}

#[inline]
fn pair(below_100: u32) -> [u8; 2] {
    const PAIRS: [[u8; 2]; 128] = {
        let (mut pairs, mut value) = ([[0; 2]; 128], 0);
        while value < 100 {
            pairs[value as usize] = [b'0' + value / 10, b'0' + value % 10];
            value += 1;
        }
        pairs
    };
    PAIRS[below_100 as usize % 128]
}
