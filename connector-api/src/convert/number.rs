//! Decimal text, taken apart so that it can be scaled and compared without loss.

use std::cmp::Ordering;

use arrow::datatypes::i256;

/// All that fit.
pub const POWERS_OF_TEN: [u64; 20] = {
    let (mut powers, mut power) = ([1; 20], 1);
    while power < powers.len() {
        powers[power] = 10 * powers[power - 1];
        power += 1;
    }
    powers
};

/// `whole.fraction` times ten to the `exponent`.
#[derive(Clone, Copy, Debug)]
pub struct Number<'a> {
    pub negative: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: i64,
}

impl<'a> Number<'a> {
    /// Takes `-12`, `+1.50`, `.5` and `1e-7`, with white space around them.
    #[inline]
    pub fn scan(text: &'a [u8]) -> Option<Self> {
        let (negative, text) = split_sign(text.trim_ascii());
        let (whole, rest) = split_digits(text);
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
        let exponent = match rest {
            [] => 0,
            [b'e' | b'E', exponent @ ..] => str::from_utf8(exponent).ok()?.parse::<i32>().ok()?.into(),
            _ => return None,
        };
        (whole.len() + fraction.len() > 0).then_some(Self { negative, whole, fraction, exponent })
    }

    /// How many decimals it shows once its exponent is written out.
    pub fn decimals(&self) -> i64 {
        self.fraction.len() as i64 - self.exponent
    }

    /// The digits without zeros at either end, and the power of ten of the first. Zero has no digits.
    pub fn significant(&self) -> (impl ExactSizeIterator<Item = u8> + use<'a>, i64) {
        let Self { whole, fraction, .. } = *self;
        let digit = move |place: usize| whole.get(place).copied().unwrap_or_else(|| fraction[place - whole.len()]);
        let places = 0..whole.len() + fraction.len();
        let first = places.clone().find(|&place| digit(place) != b'0').unwrap_or(0);
        let end = places.rev().find(|&place| digit(place) != b'0').map_or(0, |last| last + 1);
        ((first..end).map(digit), whole.len() as i64 - first as i64 - 1 + self.exponent)
    }

    /// The number times ten to the `scale`, if that is whole and has at most 19 digits on each side of the point.
    #[inline]
    pub fn small(&self, scale: i8) -> Option<i128> {
        let zeros = usize::try_from(i64::from(scale) + self.exponent - self.fraction.len() as i64).ok()?;
        let decimals = self.fraction.len() + zeros;
        if self.whole.len() > 19 || decimals > 19 {
            return None;
        }
        let scaled = |digits: &[u8], power: usize| {
            let value = digits.iter().fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0'));
            i128::from(value) * i128::from(POWERS_OF_TEN[power])
        };
        let size = scaled(self.whole, decimals) + scaled(self.fraction, zeros);
        Some(if self.negative { -size } else { size })
    }

    /// The number times ten to the `scale`, rounded half away from zero, and whether that was exact.
    pub fn scaled(&self, scale: i8) -> Option<(i256, bool)> {
        let (mut digits, power) = self.significant();
        let kept = power + 1 + i64::from(scale);
        if digits.len() == 0 || kept < 0 {
            return Some((i256::ZERO, digits.len() == 0));
        }
        let mut size = i256::ZERO;
        for _ in 0..kept {
            let digit = digits.next().map_or(0, |digit| digit - b'0');
            size = size.checked_mul(i256::from(10))?.checked_add(i256::from(i32::from(digit)))?;
        }
        let dropped = digits.next();
        if dropped >= Some(b'5') {
            size = size.checked_add(i256::ONE)?;
        }
        Some((if self.negative { size.wrapping_neg() } else { size }, dropped.is_none()))
    }

    pub fn compare(&self, other: &Number) -> Ordering {
        let ((digits, power), (other_digits, other_power)) = (self.significant(), other.significant());
        let sign = |negative: bool, digits: usize| i8::from(digits > 0) * if negative { -1 } else { 1 };
        let (sign, other_sign) = (sign(self.negative, digits.len()), sign(other.negative, other_digits.len()));
        if sign != other_sign || sign == 0 {
            return sign.cmp(&other_sign);
        }
        let by_size = power.cmp(&other_power).then_with(|| digits.cmp(other_digits));
        if self.negative { by_size.reverse() } else { by_size }
    }
}

#[inline]
pub fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

#[inline]
fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()))
}
