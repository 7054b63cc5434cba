//! Sets the rows of both sides against each other: first as sums in buckets, then one by one.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use serde::{Deserialize, Serialize};

use super::{CHANGED, EXTRA, MISSING};

const BUCKETS: usize = 4096;

pub fn bucket(key: u64) -> usize {
    key as usize % BUCKETS
}

/// The count and the sum of one side's rows in each bucket of their keys.
#[derive(PartialEq, Eq)]
pub struct Sums(Vec<(u64, u64)>);

impl Default for Sums {
    fn default() -> Self {
        Self(vec![(0, 0); BUCKETS])
    }
}

impl Sums {
    pub fn add(&mut self, key: u64, row: u64) {
        let (count, sum) = &mut self.0[bucket(key)];
        (*count, *sum) = (*count + 1, sum.wrapping_add(row));
    }

    pub fn rows(&self) -> u64 {
        self.0.iter().map(|(count, _)| count).sum()
    }

    /// The buckets that differ. They are chosen for matching until their rows on both sides reach `most_rows`.
    pub fn suspects(&self, other: &Self, most_rows: u64) -> Suspects {
        let mut suspects = Suspects { chosen: vec![false; BUCKETS], rows: 0, buckets_left: 0 };
        for (bucket, (ours, theirs)) in self.0.iter().zip(&other.0).enumerate().filter(|(_, (a, b))| a != b) {
            if suspects.rows < most_rows {
                suspects.rows += ours.0 + theirs.0;
                suspects.chosen[bucket] = true;
            } else {
                suspects.buckets_left += 1;
            }
        }
        suspects
    }
}

pub struct Suspects {
    /// For every bucket, whether its rows are matched one by one.
    pub chosen: Vec<bool>,
    /// In the chosen buckets, on both sides.
    pub rows: u64,
    /// Those that differ and are not chosen.
    pub buckets_left: u64,
}

/// What is kept of a row until its match turns up.
#[derive(Serialize, Deserialize)]
pub struct KeptRow {
    pub key: Vec<Option<String>>,
    /// A little of each cell's hash, to tell which column changed.
    pub cells: Box<[u16]>,
}

struct Unmatched {
    /// How many more of these rows the source has than the target.
    balance: i64,
    arrival: u64,
    kept: KeptRow,
}

#[derive(Debug, PartialEq)]
pub struct Difference {
    pub kind: &'static str,
    pub key: Vec<Option<String>>,
    pub column: Option<usize>,
}

/// The rows that the other side has not matched, by the hashes of their key and of all their cells.
#[derive(Default)]
pub struct Ledger {
    open: HashMap<(u64, u64), Unmatched>,
    arrivals: u64,
}

impl Ledger {
    /// `sign` is 1 for the source and -1 for the target.
    pub fn add(&mut self, sign: i64, key: u64, row: u64, kept: KeptRow) {
        self.arrivals += 1;
        match self.open.entry((key, row)) {
            Entry::Occupied(open) if open.get().balance + sign == 0 => drop(open.remove()),
            Entry::Occupied(mut open) => open.get_mut().balance += sign,
            Entry::Vacant(free) => drop(free.insert(Unmatched { balance: sign, arrival: self.arrivals, kept })),
        }
    }

    /// In the order in which the rows came, each with the number of rows that it stands for.
    pub fn differences(self) -> Vec<(Difference, u64)> {
        let (mut missing, mut extra) = (Vec::new(), HashMap::<u64, Vec<Unmatched>>::new());
        for ((key, _), open) in self.open {
            if open.balance > 0 { missing.push((key, open)) } else { extra.entry(key).or_default().push(open) }
        }
        let mut found = Vec::new();
        let mut add = |kind, open: &Unmatched, column, rows: i64| {
            found.push((open.arrival, Difference { kind, key: open.kept.key.clone(), column }, rows.unsigned_abs()));
        };
        for (key, mut ours) in missing {
            while let Some(others) = extra.get_mut(&key).filter(|_| ours.balance > 0)
                && let Some(mut theirs) = others.pop()
            {
                let rows = ours.balance.min(-theirs.balance);
                let column = ours.kept.cells.iter().zip(&theirs.kept.cells).position(|(a, b)| a != b);
                add(CHANGED, &ours, column, rows);
                (ours.balance, theirs.balance) = (ours.balance - rows, theirs.balance + rows);
                if theirs.balance < 0 {
                    others.push(theirs);
                }
            }
            add(MISSING, &ours, None, ours.balance);
        }
        extra.values().flatten().for_each(|theirs| add(EXTRA, theirs, None, theirs.balance));
        found.retain(|(.., rows)| *rows > 0);
        found.sort_by_key(|(arrival, ..)| *arrival);
        found.into_iter().map(|(_, difference, rows)| (difference, rows)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_matched_by_key_and_repeats_count() {
        let mut ledger = Ledger::default();
        let source = [(1, 10), (2, 20), (3, 30), (3, 30), (5, 50)].map(|row| (1, row));
        let target = [(1, 10), (2, 21), (3, 30), (4, 40), (4, 40)].map(|row| (-1, row));
        for (sign, (key, value)) in source.into_iter().chain(target) {
            let kept = KeptRow { key: vec![Some(key.to_string())], cells: [key as u16, value as u16].into() };
            ledger.add(sign, key, value, kept);
        }
        let found = ledger.differences();
        let found: Vec<_> =
            found.iter().map(|(d, rows)| (d.kind, d.key[0].as_deref().unwrap(), d.column, *rows)).collect();
        assert_eq!(
            found,
            [(CHANGED, "2", Some(1), 1), (MISSING, "3", None, 1), (MISSING, "5", None, 1), (EXTRA, "4", None, 2)]
        );
    }

    #[test]
    fn only_buckets_that_differ_are_chosen_and_only_up_to_the_limit() {
        let (mut ours, mut theirs) = (Sums::default(), Sums::default());
        (0..100).for_each(|key| ours.add(key, key));
        (0..100).for_each(|key| theirs.add(key, key.min(89)));
        let Suspects { chosen, rows, buckets_left } = ours.suspects(&theirs, 8);
        assert_eq!((chosen.iter().position(|is_in| *is_in), rows, buckets_left), (Some(90), 8, 6));
    }
}
