//! ORC's run-length encodings of version 1, which every reader knows.

const SHORTEST_RUN: usize = 3;
const LONGEST_RUN: usize = 130;
const MOST_LITERALS: usize = 128;

pub fn varint(mut value: u128, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub fn zigzag(value: i128) -> u128 {
    ((value << 1) ^ (value >> 127)) as u128
}

/// A header from 0 up announces a run, which `write_run` describes; one below 0, so many literals.
fn encode<T: Copy>(
    mut values: &[T],
    run_length: impl Fn(&[T]) -> usize,
    write_run: impl Fn(&[T], &mut Vec<u8>),
    write: impl Fn(T, &mut Vec<u8>),
    out: &mut Vec<u8>,
) {
    while !values.is_empty() {
        let mut count = run_length(&values[..values.len().min(LONGEST_RUN)]);
        if count >= SHORTEST_RUN {
            out.push((count - SHORTEST_RUN) as u8);
            write_run(values, out);
        } else {
            let next_run =
                values.windows(SHORTEST_RUN).take(MOST_LITERALS).position(|few| run_length(few) == few.len());
            count = next_run.unwrap_or(values.len().min(MOST_LITERALS));
            out.push((count as u8).wrapping_neg());
            values[..count].iter().for_each(|&value| write(value, out));
        }
        values = &values[count..];
    }
}

pub fn bytes(values: &[u8], out: &mut Vec<u8>) {
    let run_length = |values: &[u8]| values.iter().take_while(|&&value| value == values[0]).count();
    encode(values, run_length, |run, out| out.push(run[0]), |value, out| out.push(value), out);
}

/// Eight to a byte, from its highest bit down.
pub fn booleans(values: &[bool], out: &mut Vec<u8>) {
    let pack = |bits: &[bool]| bits.iter().enumerate().map(|(place, &bit)| u8::from(bit) << (7 - place)).sum();
    bytes(&values.chunks(8).map(pack).collect::<Vec<u8>>(), out);
}

/// A run is a first value and a step that fits in a byte.
pub fn integers(values: &[i64], is_signed: bool, out: &mut Vec<u8>) {
    let step = |pair: &[i64]| i8::try_from(pair[1].checked_sub(pair[0])?).ok();
    let run_length = |values: &[i64]| match values.get(..2).and_then(step) {
        Some(first) => 1 + values.windows(2).take_while(|pair| step(pair) == Some(first)).count(),
        None => 1,
    };
    let write =
        |value: i64, out: &mut Vec<u8>| varint(if is_signed { zigzag(value.into()) } else { value as u128 }, out);
    let write_run = |run: &[i64], out: &mut Vec<u8>| {
        out.push(step(run).unwrap_or_default() as u8);
        write(run[0], out);
    };
    encode(values, run_length, write_run, write, out);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unsigned(values: &[i64]) -> Vec<u8> {
        let mut out = Vec::new();
        integers(values, false, &mut out);
        out
    }

    #[test]
    fn runs_steps_and_literals_are_encoded_as_specified() {
        assert_eq!(unsigned(&[7; 100]), [0x61, 0x00, 0x07]);
        assert_eq!(unsigned(&(1..=100).rev().collect::<Vec<_>>()), [0x61, 0xff, 0x64]);
        assert_eq!(unsigned(&[2, 3, 6, 7, 11]), [0xfb, 0x02, 0x03, 0x06, 0x07, 0x0b]);
        assert_eq!(unsigned(&[9, 300, 1, 1, 1]), [0xfe, 0x09, 0xac, 0x02, 0x00, 0x00, 0x01]);
    }
}
