//! Sets the rows of both sides against each other: first as sums in buckets, then one by one.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::{CHANGED, EXTRA, MISSING};

const BUCKETS: usize = 4096;
/// How many rows are held in memory at once.
const ROWS_PER_ROUND: u64 = 300_000;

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

    /// The buckets that differ, in groups whose rows fit in memory. Each group says of every bucket whether it is in.
    pub fn rounds(&self, other: &Self) -> Vec<Vec<bool>> {
        let (mut rounds, mut rows) = (Vec::new(), 0);
        for (bucket, (ours, theirs)) in self.0.iter().zip(&other.0).enumerate().filter(|(_, (a, b))| a != b) {
            rows += ours.0 + theirs.0;
            if rounds.is_empty() || rows > ROWS_PER_ROUND {
                rows = ours.0 + theirs.0;
                rounds.push(vec![false; BUCKETS]);
            }
            let last = rounds.len() - 1;
            rounds[last][bucket] = true;
        }
        rounds
    }
}

/// What is kept of a row until its match turns up.
pub struct Held {
    pub key: Vec<Option<String>>,
    /// A little of each cell's hash, to tell which column changed.
    pub cells: Box<[u16]>,
}

struct Open {
    /// How many more of these rows the source has than the target.
    balance: i64,
    arrival: u64,
    held: Held,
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
    open: HashMap<(u64, u64), Open>,
    arrivals: u64,
}

impl Ledger {
    /// `sign` is 1 for the source and -1 for the target.
    pub fn add(&mut self, sign: i64, key: u64, row: u64, hold: impl FnOnce() -> Held) {
        self.arrivals += 1;
        match self.open.entry((key, row)) {
            Entry::Occupied(open) if open.get().balance + sign == 0 => drop(open.remove()),
            Entry::Occupied(mut open) => open.get_mut().balance += sign,
            Entry::Vacant(free) => drop(free.insert(Open { balance: sign, arrival: self.arrivals, held: hold() })),
        }
    }

    /// In the order in which the rows came, each with the number of rows that it stands for.
    pub fn differences(self) -> Vec<(Difference, u64)> {
        let (mut missing, mut extra) = (Vec::new(), HashMap::<u64, Vec<Open>>::new());
        for ((key, _), open) in self.open {
            if open.balance > 0 { missing.push((key, open)) } else { extra.entry(key).or_default().push(open) }
        }
        let mut found = Vec::new();
        let mut add = |kind, open: &Open, column, rows: i64| {
            found.push((open.arrival, Difference { kind, key: open.held.key.clone(), column }, rows.unsigned_abs()));
        };
        for (key, mut ours) in missing {
            for theirs in extra.get_mut(&key).into_iter().flatten() {
                let rows = ours.balance.min(-theirs.balance);
                let column = ours.held.cells.iter().zip(&theirs.held.cells).position(|(a, b)| a != b);
                add(CHANGED, &ours, column, rows);
                (ours.balance, theirs.balance) = (ours.balance - rows, theirs.balance + rows);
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
            let hold = || Held { key: vec![Some(key.to_string())], cells: [key as u16, value as u16].into() };
            ledger.add(sign, key, value, hold);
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
    fn many_differing_rows_take_several_rounds_that_cover_each_bucket_once() {
        let mut full = Sums::default();
        (0..700_000).for_each(|key| full.add(key, key));
        let rounds = full.rounds(&Sums::default());
        assert_eq!(rounds.len(), 3);
        assert!((0..BUCKETS).all(|bucket| rounds.iter().filter(|round| round[bucket]).count() == 1));
    }
}
