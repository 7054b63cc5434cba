//! Prints whole numbers eight digits at a time, with no branch on their length and no call to copy them.

use crate::convert::POWERS_OF_TEN;

const EIGHT_DIGITS: u64 = 100_000_000;

/// The digits of each number below 10,000, one in each byte, the first in the lowest.
static FOURS: [u32; 10_000] = {
    let (mut fours, mut value) = ([0; 10_000], 1);
    while value < fours.len() {
        fours[value] = (fours[value / 10] >> 8) | ((value as u32 % 10) << 24);
        value += 1;
    }
    fours
};

#[inline(always)]
pub fn whole(value: u64, out: &mut Vec<u8>) {
    if value < EIGHT_DIGITS { append_significant(eight(value), out) } else { long(value, out) }
}

/// The last `decimals` digits, from 1 to 8, come after a point.
#[inline(always)]
pub fn with_point(value: u64, decimals: usize, out: &mut Vec<u8>) {
    let fraction = if value < EIGHT_DIGITS && decimals < 8 {
        // A shift parts the digits, where a division would be slow.
        let digits = eight(value);
        append_significant(digits << (8 * decimals), out);
        digits
    } else {
        whole(value / POWERS_OF_TEN[decimals], out);
        eight(value % POWERS_OF_TEN[decimals])
    };
    out.push(b'.');
    append_last(fraction, decimals, out);
}

fn long(value: u64, out: &mut Vec<u8>) {
    whole(value / EIGHT_DIGITS, out);
    append_last(eight(value % EIGHT_DIGITS), 8, out);
}

#[inline(always)]
fn append_significant(digits: u64, out: &mut Vec<u8>) {
    let leading_zeros = (digits.trailing_zeros() as usize / 8).min(7);
    append_last(digits, 8 - leading_zeros, out);
}

#[inline]
fn eight(value: u64) -> u64 {
    let value = value as u32;
    u64::from(FOURS[(value / 10_000) as usize]) | (u64::from(FOURS[(value % 10_000) as usize]) << 32)
}

#[inline]
fn append_last(digits: u64, count: usize, out: &mut Vec<u8>) {
    let end = out.len() + count;
    out.extend_from_slice(&((digits >> (8 * (8 - count))) | u64::from_ne_bytes([b'0'; 8])).to_le_bytes());
    out.truncate(end);
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_are_printed_as_the_standard_library_prints_them() {
        let groups = (0..10_000).flat_map(|group| [group, group * 10_001, group * 100_000_001]);
        let edges = (0..20).map(|power| 10u64.pow(power)).flat_map(|round| [round - 1, round, round + 1]);
        for value in groups.chain(edges).chain([u64::MAX]) {
            let mut text = b"x".to_vec();
            super::whole(value, &mut text);
            assert_eq!(text, format!("x{value}").as_bytes());
            for decimals in 1..=8 {
                let (mut text, unit) = (Vec::new(), 10u64.pow(decimals as u32));
                super::with_point(value, decimals, &mut text);
                assert_eq!(text, format!("{}.{:0decimals$}", value / unit, value % unit).as_bytes());
            }
        }
    }
}
