//! Integers of 128 and 256 bits, between their little-endian bytes and their digits.

pub fn print(bytes: &[u8], is_signed: bool) -> String {
    let is_negative = is_signed && has_top_bit(bytes);
    let (mut size, mut text) = (bytes.to_vec(), Vec::new());
    if is_negative {
        negate(&mut size);
    }
    while !size.is_empty() {
        let mut rest = 0;
        for byte in size.iter_mut().rev() {
            let part = rest * 256 + u32::from(*byte);
            (*byte, rest) = ((part / 10) as u8, part % 10);
        }
        text.push(char::from(b'0' + rest as u8));
        size.truncate(size.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1));
    }
    text.extend(is_negative.then_some('-'));
    text.into_iter().rev().collect()
}

/// Fills `bytes`, which are zero. False unless the text is a whole number that they hold.
pub fn parse(text: &str, is_signed: bool, bytes: &mut [u8]) -> bool {
    let (whole, decimals) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
    let digits = whole.strip_prefix(['-', '+']).unwrap_or(whole);
    if digits.is_empty() || decimals.bytes().any(|digit| digit != b'0') {
        return false;
    }
    for digit in digits.chars() {
        let Some(mut carry) = digit.to_digit(10) else { return false };
        for byte in bytes.iter_mut() {
            let part = u32::from(*byte) * 10 + carry;
            (*byte, carry) = (part as u8, part >> 8);
        }
        if carry > 0 {
            return false;
        }
    }
    let is_negative = whole.starts_with('-') && bytes.iter().any(|byte| *byte != 0);
    if is_negative {
        negate(bytes);
    }
    if is_signed { has_top_bit(bytes) == is_negative } else { !is_negative }
}

fn has_top_bit(bytes: &[u8]) -> bool {
    bytes.last().is_some_and(|byte| *byte >= 0x80)
}

fn negate(bytes: &mut [u8]) {
    let mut carry = true;
    for byte in bytes {
        (*byte, carry) = (!*byte).overflowing_add(carry.into());
    }
}
