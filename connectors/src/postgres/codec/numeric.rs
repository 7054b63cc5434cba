//! The binary form of `numeric`: a header, and digits in base 10,000.

use drover_connector_api::convert::{Number, POWERS_OF_TEN, parse};

const POSITIVE: u16 = 0;
const NEGATIVE: u16 = 0x4000;
const NOT_A_NUMBER: u16 = 0xC000;
const INFINITY: u16 = 0xD000;
const MINUS_INFINITY: u16 = 0xF000;
const MOST_DECIMALS: i64 = 16_383;

pub struct Numeric<'a> {
    /// The power of 10,000 of the first group.
    weight: i32,
    sign: u16,
    /// The decimals that its text shows.
    scale: usize,
    groups: &'a [[u8; 2]],
}

impl<'a> Numeric<'a> {
    #[inline]
    pub fn read(cell: &'a [u8]) -> Option<Self> {
        let [_count, weight, sign, scale, groups @ ..] = cell.as_chunks().0 else { return None };
        let (weight, scale) = (i16::from_be_bytes(*weight).into(), u16::from_be_bytes(*scale).into());
        Some(Self { weight, sign: u16::from_be_bytes(*sign), scale, groups })
    }

    /// The group that counts 10,000 to the `power`.
    #[inline]
    fn group(&self, power: i32) -> u16 {
        let group = usize::try_from(self.weight - power).ok().and_then(|place| self.groups.get(place));
        group.map_or(0, |group| u16::from_be_bytes(*group))
    }

    /// The value times ten to the `scale`, if that is a whole number that fits.
    #[inline]
    pub fn unscaled(&self, scale: i8) -> Option<i128> {
        if self.sign > NEGATIVE || self.scale > scale as usize {
            return None;
        }
        let size = self.short_size(scale).or_else(|| self.any_size(scale))?;
        Some(if self.sign == NEGATIVE { -size } else { size })
    }

    /// Most numbers have at most four groups, which need no check for overflow.
    #[inline]
    fn short_size(&self, scale: i8) -> Option<i128> {
        if self.groups.len() > 4 {
            return None;
        }
        let digits = self.groups.iter().fold(0, |sum, group| sum * 10_000 + u64::from(u16::from_be_bytes(*group)));
        let zeros = 4 * (self.weight + 1 - self.groups.len() as i32) + i32::from(scale);
        let factor = *POWERS_OF_TEN.get(zeros.unsigned_abs() as usize)?;
        Some(if zeros < 0 { (digits / factor).into() } else { i128::from(digits) * i128::from(factor) })
    }

    fn any_size(&self, scale: i8) -> Option<i128> {
        let (whole_groups, spare_digits) = (i32::from(scale) / 4, scale as u32 % 4);
        let mut size = 0u128;
        for power in (-whole_groups..=self.weight).rev() {
            size = size.checked_mul(10_000)?.checked_add(self.group(power).into())?;
        }
        let last = self.group(-whole_groups - 1) / 10u16.pow(4 - spare_digits);
        i128::try_from(size.checked_mul(10u16.pow(spare_digits).into())?.checked_add(last.into())?).ok()
    }

    pub fn print(&self, out: &mut Vec<u8>) {
        match self.sign {
            NOT_A_NUMBER => return out.extend_from_slice(b"NaN"),
            INFINITY => return out.extend_from_slice(b"Infinity"),
            MINUS_INFINITY => return out.extend_from_slice(b"-Infinity"),
            NEGATIVE => out.push(b'-'),
            _ => {}
        }
        let digits = |power| [1000, 100, 10, 1].map(|unit| b'0' + (self.group(power) / unit % 10) as u8);
        drover_connector_api::convert::print::int(self.group(self.weight.max(0)), out);
        (0..self.weight).rev().for_each(|power| out.extend_from_slice(&digits(power)));
        if self.scale > 0 {
            out.push(b'.');
            out.extend((1..).flat_map(|place: i32| digits(-place)).take(self.scale));
        }
    }
}

/// Appends the binary form of a number's text, with the decimals that the text shows.
#[inline]
pub fn write(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let Some((unscaled, scale)) = parse::short_decimal(text) else { return write_any_text(text, out) };
    write_decimal(unscaled.into(), scale, out);
    Some(())
}

fn write_any_text(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut header = |fields| write_header(fields, out);
    let Some(number) = Number::scan(text) else {
        let sign = match text.trim_ascii().to_ascii_lowercase().as_slice() {
            b"nan" => NOT_A_NUMBER,
            b"infinity" | b"+infinity" | b"inf" | b"+inf" => INFINITY,
            b"-infinity" | b"-inf" => MINUS_INFINITY,
            _ => return None,
        };
        header([0, 0, sign, 0]);
        return Some(());
    };
    let scale = Some(number.decimals().max(0)).filter(|scale| *scale <= MOST_DECIMALS)? as u16;
    let (mut digits, power) = number.significant();
    if digits.len() == 0 {
        header([0, 0, POSITIVE, scale]);
        return Some(());
    }
    let weight = i16::try_from(power.div_euclid(4)).ok()?;
    let mut width = power.rem_euclid(4) as usize + 1;
    let count = u16::try_from((digits.len() + 4 - width).div_ceil(4)).ok()?;
    header([count, weight.cast_unsigned(), if number.negative { NEGATIVE } else { POSITIVE }, scale]);
    for _ in 0..count {
        let group =
            (0..width).fold(0, |group, _| group * 10 + digits.next().map_or(0, |digit| u16::from(digit - b'0')));
        out.extend_from_slice(&u16::to_be_bytes(group));
        width = 4;
    }
    Some(())
}

/// Appends the binary form of `unscaled` divided by ten to the `scale`.
#[inline(always)]
pub fn write_decimal(unscaled: i128, scale: u8, out: &mut Vec<u8>) {
    // Zeros fill the last group of decimals.
    let decimal_groups = scale.div_ceil(4);
    let padding = POWERS_OF_TEN[4 * usize::from(decimal_groups) - usize::from(scale)];
    let padded = u64::try_from(unscaled.unsigned_abs()).ok().and_then(|size| size.checked_mul(padding));
    let Some(size) = padded.filter(|size| (1..POWERS_OF_TEN[16]).contains(size)) else {
        return write_any_decimal(unscaled, scale, out);
    };
    // The four groups lie in one word, whose zeros at either end are dropped without a loop.
    let pair = |digits: u64| ((digits / 10_000) << 16) | (digits % 10_000);
    let groups = (pair(size / POWERS_OF_TEN[8]) << 32) | pair(size % POWERS_OF_TEN[8]);
    let (leading, trailing) = (groups.leading_zeros() / 16, groups.trailing_zeros() / 16);
    let (count, weight) = (4 - leading - trailing, 3 - leading as i16 - i16::from(decimal_groups));
    let sign = if unscaled < 0 { NEGATIVE } else { POSITIVE };
    write_header([count as u16, weight.cast_unsigned(), sign, scale.into()], out);
    let end = out.len() + 2 * count as usize;
    out.extend_from_slice(&(groups << (16 * leading)).to_be_bytes());
    out.truncate(end);
}

fn write_any_decimal(unscaled: i128, scale: u8, out: &mut Vec<u8>) {
    const FOUR_GROUPS: u128 = 10u128.pow(16);
    // The lowest group holds the decimals that fill no group, and is padded with zeros.
    let (size, unit) = (unscaled.unsigned_abs(), 10u16.pow(u32::from(scale) % 4));
    let (mut rest, spare) = match u64::try_from(size) {
        Ok(small) => ((small / u64::from(unit)).into(), (small % u64::from(unit)) as u16),
        Err(_) => (size / u128::from(unit), (size % u128::from(unit)) as u16),
    };
    let (mut groups, mut filled) = ([0; 13], 1);
    groups[0] = spare * (10_000 / unit);
    while rest > 0 {
        let low;
        (rest, low) =
            if rest < FOUR_GROUPS { (0, rest as u64) } else { (rest / FOUR_GROUPS, (rest % FOUR_GROUPS) as u64) };
        groups[filled..][..4]
            .copy_from_slice(&[1, 10_000, 100_000_000, 1_000_000_000_000].map(|unit| (low / unit % 10_000) as u16));
        filled += 4;
    }
    let is_used = |group: &u16| *group != 0;
    let Some((last, first)) = groups.iter().position(is_used).zip(groups[..filled].iter().rposition(is_used)) else {
        return write_header([0, 0, POSITIVE, scale.into()], out);
    };
    let (weight, sign) = (first as i16 - 1 - i16::from(scale / 4), if unscaled < 0 { NEGATIVE } else { POSITIVE });
    write_header([(first - last + 1) as u16, weight.cast_unsigned(), sign, scale.into()], out);
    groups[last..=first].iter().rev().for_each(|group| out.extend_from_slice(&group.to_be_bytes()));
}

/// The number of groups, the weight, the sign and the scale.
#[inline]
fn write_header(fields: [u16; 4], out: &mut Vec<u8>) {
    out.extend_from_slice(fields.map(u16::to_be_bytes).as_flattened());
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 5000, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn a_decimal_is_written_as_its_text_is(digits in any::<i128>(), dropped in 0..128u32, zeros in 0..12u32, scale in 0..=38u8) {
            let unscaled = (digits >> dropped).saturating_mul(10i128.pow(zeros));
            let [mut text, mut expected, mut by_text, mut direct] = [const { Vec::new() }; 4];
            drover_connector_api::convert::print::decimal(unscaled, scale as i8, &mut text);
            write_any_text(&text, &mut expected).unwrap();
            write(&text, &mut by_text).unwrap();
            write_decimal(unscaled, scale, &mut direct);
            prop_assert_eq!([&direct, &by_text], [&expected; 2]);
            let read = Numeric::read(&direct).unwrap();
            prop_assert_eq!(read.unscaled(scale as i8), Some(unscaled).filter(|unscaled| *unscaled != i128::MIN));
            prop_assert_eq!(read.unscaled(scale as i8 + 5).map(i128::unsigned_abs), read.any_size(scale as i8 + 5).map(i128::unsigned_abs));
        }
    }
}
