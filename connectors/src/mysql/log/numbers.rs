//! How the log packs decimals, dates and times.

use mysql_common::io::ParseBuf;

/// The bytes that hold so many decimal digits.
const BYTES_FOR_DIGITS: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

#[inline]
pub fn big_endian(cells: &mut ParseBuf, bytes: usize) -> Option<u64> {
    Some(cells.checked_eat(bytes)?.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
}

#[inline]
pub fn little_endian(cells: &mut ParseBuf, bytes: usize) -> Option<u64> {
    Some(cells.checked_eat(bytes)?.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)))
}

/// A decimal is groups of nine digits, with a shorter one at each end. Its first bit is set unless it is negative, and
/// then all its bits are inverted.
pub fn decimal_text(cells: &mut ParseBuf, precision: u8, scale: u8, out: &mut Vec<u8>) -> Option<()> {
    let (whole, scale) = (usize::from(precision.checked_sub(scale)?), usize::from(scale));
    let is_negative = cells.0.first()? & 0x80 == 0;
    out.extend(is_negative.then_some(b'-'));
    let start = out.len();
    let full_groups = std::iter::repeat_n(9, whole / 9 + scale / 9);
    let groups = std::iter::once(whole % 9).chain(full_groups).chain([scale % 9]).filter(|digits| *digits > 0);
    for (place, digits) in groups.enumerate() {
        let bits = 8 * BYTES_FOR_DIGITS[digits];
        let (sign, inversion) = (u64::from(place == 0) << (bits - 1), if is_negative { (1 << bits) - 1 } else { 0 });
        let mut group = big_endian(cells, bits / 8)? ^ sign ^ inversion;
        let end = out.len() + digits;
        out.resize(end, b'0');
        for digit in out[end - digits..].iter_mut().rev() {
            *digit += (group % 10) as u8;
            group /= 10;
        }
    }
    if scale > 0 {
        out.insert(start + whole, b'.');
    }
    let zeros = out[start..start + whole].iter().take_while(|digit| **digit == b'0').count();
    out.splice(start..start + zeros, (zeros == whole).then_some(b'0'));
    Some(())
}

/// The microseconds that follow a time with so many decimals.
pub fn fraction(cells: &mut ParseBuf, decimals: u8) -> Option<u64> {
    let bytes = decimals.min(6).div_ceil(2);
    Some(big_endian(cells, bytes.into())? * 100u64.pow(3 - u32::from(bytes)))
}

/// The parts of a date or a time, which no calendar has checked.
#[derive(Default)]
pub struct Moment {
    pub is_negative: bool,
    pub year: u64,
    pub month: u64,
    pub day: u64,
    pub hour: u64,
    pub minute: u64,
    pub second: u64,
    pub micros: u64,
}

impl Moment {
    pub fn of_packed_time(packed: i64) -> Self {
        let (clock, micros) = (packed.unsigned_abs() >> 24, packed.unsigned_abs() & 0xff_ffff);
        let (hour, minute, second) = (clock >> 12, clock >> 6 & 63, clock & 63);
        Self { is_negative: packed < 0, hour, minute, second, micros, ..Self::default() }
    }

    pub fn of_packed_datetime(packed: i64) -> Self {
        let time = Self::of_packed_time(packed);
        let (months, day) = (time.hour >> 10, time.hour >> 5 & 31);
        Self { year: months / 13, month: months % 13, day, hour: time.hour & 31, ..time }
    }

    /// Before MySQL 5.6, 2024-01-31 10:20:30 was the number 20240131102030.
    pub fn of_digits(number: i64, has_date: bool) -> Self {
        let pair = |place: u32| number.unsigned_abs() / 100u64.pow(place);
        let time = Self {
            is_negative: number < 0,
            hour: pair(2),
            minute: pair(1) % 100,
            second: pair(0) % 100,
            ..Self::default()
        };
        match has_date {
            true => Self { year: pair(5), month: pair(4) % 100, day: pair(3) % 100, hour: pair(2) % 100, ..time },
            false => time,
        }
    }

    pub fn date(cells: &mut ParseBuf) -> Option<Self> {
        let packed = little_endian(cells, 3)?;
        Some(Self { year: packed >> 9, month: packed >> 5 & 15, day: packed & 31, ..Self::default() })
    }

    pub fn datetime(cells: &mut ParseBuf, decimals: u8) -> Option<Self> {
        let whole = big_endian(cells, 5)? & 0x7f_ffff_ffff;
        Some(Self::of_packed_datetime((whole << 24 | fraction(cells, decimals)?).cast_signed()))
    }

    /// The clock and its fraction are one signed number.
    pub fn time(cells: &mut ParseBuf, decimals: u8) -> Option<Self> {
        let bytes = u32::from(decimals.min(6).div_ceil(2));
        let signed = big_endian(cells, 3 + bytes as usize)?.cast_signed() - (0x80_0000 << (8 * bytes));
        let (clock, fraction) = (signed.abs() >> (8 * bytes), signed.abs() & ((1 << (8 * bytes)) - 1));
        Some(Self::of_packed_time(signed.signum() * (clock << 24 | (fraction * 100i64.pow(3 - bytes)))))
    }

    /// As a query's binary row has a `DATE` or a `DATETIME`.
    pub fn write_datetime(&self, out: &mut Vec<u8>) {
        out.push(11);
        out.extend((self.year as u16).to_le_bytes());
        out.extend([self.month, self.day, self.hour, self.minute, self.second].map(|part| part as u8));
        out.extend((self.micros as u32).to_le_bytes());
    }

    /// As a query's binary row has a `TIME`.
    pub fn write_time(&self, out: &mut Vec<u8>) {
        out.extend([12, self.is_negative.into()]);
        out.extend(((self.hour / 24) as u32).to_le_bytes());
        out.extend([self.hour % 24, self.minute, self.second].map(|part| part as u8));
        out.extend((self.micros as u32).to_le_bytes());
    }
}
