//! The keyed hash of a mask. Tables that were masked on other days must still join: never change a result.

use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};

use aws_lc_rs::hmac::{self, HMAC_SHA256};
use aws_lc_rs::pbkdf2::{self, PBKDF2_HMAC_SHA256};
use drover_common::job::Findings;
use drover_common::job::sync::{MASK_KEY, Mask};
use drover_common::{Job, Params};

/// With a shorter key, trying all keys would uncover the values.
const SHORTEST_KEY: usize = 16;
/// Of five bits each. They are of one case, so that no collation takes two hashes for equal.
const LETTERS: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
const TEXT_LENGTH: usize = 16;
/// Where the ranges of the usual integer types end, as powers of two.
const INTEGER_BITS: [u32; 10] = [7, 8, 15, 16, 23, 24, 31, 32, 63, 64];
const MOST_DIGITS: u32 = 38;
const ROUNDS: u8 = 8;
const CHECK_BYTES: usize = 3;
const CHECK_ITERATIONS: NonZeroU32 = NonZeroU32::new(50_000).expect("it is not zero");

#[derive(Clone)]
pub struct Hasher {
    key: hmac::Key,
    check_value: Arc<OnceLock<String>>,
}

impl Hasher {
    fn new(secret: &str) -> Self {
        Self { key: hmac::Key::new(HMAC_SHA256, secret.as_bytes()), check_value: Arc::default() }
    }

    /// `None` unless one of the job's masks is `hash`.
    pub fn of_job(job: &Job) -> Option<Self> {
        let findings = Findings::default();
        let reader = findings.params("", &job.reader.parameter);
        let hashes = match &job.sync {
            Some(tables) => tables.has_hashes(),
            None => Mask::read_all(&reader).values().any(|mask| *mask == Mask::Hash),
        };
        Self::read(&reader, false).filter(|_| hashes)
    }

    /// `None` if the job has no key. That is noted as a problem if one `is_needed`.
    pub fn read(params: &Params, is_needed: bool) -> Option<Self> {
        let key = params.secret(MASK_KEY).filter(|key| key.expose().len() >= SHORTEST_KEY);
        if key.is_none() && is_needed {
            let advice = "Put it in the variable DROVER_MASK_KEY, or in the key maskKey";
            params.refuse("", format!("the mask hash needs a secret of at least {SHORTEST_KEY} characters. {advice}"));
        }
        key.map(|key| Self::new(key.expose()))
    }

    /// All that is stored of the secret, but for the sealed job. It shows that a secret has changed, yet confirms no
    /// guess: one secret in 16 million has the same, and each try costs as much as hashing 50,000 values.
    pub fn check_value(&self) -> &str {
        self.check_value.get_or_init(|| {
            let (salt, mut value) = (b"drover mask check value", [0; CHECK_BYTES]);
            pbkdf2::derive(PBKDF2_HMAC_SHA256, CHECK_ITERATIONS, salt, self.bytes(salt).as_ref(), &mut value);
            hex::encode(value)
        })
    }

    /// Of the hashes in a column of text.
    pub fn text_length(longest: Option<u32>) -> usize {
        longest.map_or(TEXT_LENGTH, |longest| TEXT_LENGTH.min(longest as usize))
    }

    pub fn bytes(&self, value: &[u8]) -> hmac::Tag {
        hmac::sign(&self.key, value)
    }

    /// Spaces at the end do not count, so that a `char(n)` joins a `varchar`.
    pub fn text(&self, value: &str, longest: Option<u32>) -> String {
        let length = Self::text_length(longest);
        let hash = self.bytes(value.trim_end_matches(' ').as_bytes());
        hash.as_ref()[..length].iter().map(|byte| char::from(LETTERS[usize::from(byte % 32)])).collect()
    }

    /// Shuffles the numbers between two limits of any type, such as 10,000 and 32,767, among themselves. So a key stays
    /// unique, fits its column, and is the same in an `int` and in a `bigint`. `None` above 38 digits.
    pub fn integer(&self, value: i128) -> Option<i128> {
        let (magnitude, is_negative) = (value.unsigned_abs(), value < 0);
        let binary = INTEGER_BITS.iter().map(|bits| (1_u128 << bits) + u128::from(is_negative));
        let limits = binary.chain((0..=MOST_DIGITS).map(|digits| 10_u128.pow(digits)));
        let low = limits.clone().filter(|limit| *limit <= magnitude).max().unwrap_or(0);
        let count = limits.filter(|limit| *limit > magnitude).min()? - low;
        let half_bits = (u128::BITS - count.leading_zeros()).div_ceil(2);
        // Repeating a permutation of a larger range until it lands in this one is a permutation of this one.
        let mut place = self.permuted(magnitude - low, half_bits, low);
        while place >= count {
            place = self.permuted(place, half_bits, low);
        }
        let shuffled = (low + place).cast_signed();
        Some(if is_negative { -shuffled } else { shuffled })
    }

    /// A Feistel network on numbers of twice `half_bits` bits. Each `tweak` gives another.
    fn permuted(&self, number: u128, half_bits: u32, tweak: u128) -> u128 {
        let half = (1_u128 << half_bits) - 1;
        let (mut left, mut right) = (number >> half_bits, number & half);
        for round in 0..ROUNDS {
            let hash = self.bytes(&[&[round][..], &tweak.to_le_bytes()[..], &right.to_le_bytes()[..]].concat());
            let mixed = hash.as_ref().first_chunk().map_or(0, |head| u128::from_le_bytes(*head));
            (left, right) = (right, left ^ (mixed & half));
        }
        (left << half_bits) | right
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn small_integers_are_shuffled_among_themselves() {
        let hasher = Hasher::new("a key for the tests");
        for range in [-128..=127, 0..=255, -99..=99] {
            let shuffled: Vec<i128> = range.clone().filter_map(|value| hasher.integer(value)).collect();
            assert_eq!(shuffled.iter().copied().collect::<BTreeSet<_>>(), range.clone().collect());
            assert!(!shuffled.is_sorted());
        }
        assert!(hasher.integer(i64::MIN.into()).is_some_and(|value| i64::try_from(value).is_ok()));
        assert_eq!(hasher.integer(i128::MAX), None);
    }
}
