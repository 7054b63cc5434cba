//! Prints whole numbers eight digits at a time, with no branch on their length and no call to copy them.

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
    if value < EIGHT_DIGITS { short(value, out) } else { long(value, out) }
}

#[inline(always)]
fn short(value: u64, out: &mut Vec<u8>) {
    let digits = eight(value);
    let leading_zeros = (digits.trailing_zeros() as usize / 8).min(7);
    append_last(digits, 8 - leading_zeros, out);
}

fn long(value: u64, out: &mut Vec<u8>) {
    let high = value / EIGHT_DIGITS;
    if high < EIGHT_DIGITS {
        short(high, out);
    } else {
        short(high / EIGHT_DIGITS, out);
        exactly(high % EIGHT_DIGITS, 8, out);
    }
    exactly(value % EIGHT_DIGITS, 8, out);
}

/// With leading zeros. `count` is from 1 to 8, and the value has no more digits.
#[inline]
pub fn exactly(value: u64, count: usize, out: &mut Vec<u8>) {
    append_last(eight(value), count, out);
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
        }
    }
}
