//! Counts that show a new row even if others have left meanwhile.
//!
//! Rows fall into buckets by a hash of their key. A bucket keeps how many it has, and the sum of their hashes. So a
//! row that comes is hidden only if two others leave its own bucket.

use super::watermark::Fingerprints;

/// Of one range of a table.
const MOST_BUCKETS: u64 = 64;
/// Of one range of all tables of a job.
const MOST_BUCKETS_IN_ALL: u64 = 256;

#[derive(Clone, Default)]
pub struct Count {
    pub rows: u64,
    /// `None` if the last run's cannot be compared with this one's.
    pub buckets: Option<Buckets>,
}

impl Count {
    pub fn add(&mut self, other: &Self) {
        self.rows += other.rows;
        other.buckets.iter().for_each(|buckets| self.buckets.get_or_insert_default().join(buckets));
    }

    /// The fewest rows that must have come.
    pub fn arrivals_since(&self, before: &Self) -> u64 {
        match (&self.buckets, &before.buckets) {
            (Some(now), Some(before)) => now.arrivals_since(before),
            _ => self.rows.saturating_sub(before.rows),
        }
    }

    pub fn stored_buckets(&self) -> Fingerprints {
        self.buckets.as_ref().map(Buckets::stored).unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bucket {
    pub rows: u32,
    /// Both wrap around.
    pub sum: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Buckets(Vec<Bucket>);

impl Buckets {
    pub fn per_range(tables: u64) -> usize {
        (MOST_BUCKETS_IN_ALL / tables).clamp(1, MOST_BUCKETS) as usize
    }

    pub fn add(&mut self, place: usize, more: Bucket) {
        self.0.resize(self.0.len().max(place + 1), Bucket::default());
        let bucket = &mut self.0[place];
        *bucket = Bucket { rows: bucket.rows.wrapping_add(more.rows), sum: bucket.sum.wrapping_add(more.sum) };
    }

    fn join(&mut self, other: &Self) {
        other.0.iter().enumerate().for_each(|(place, bucket)| self.add(place, *bucket));
    }

    fn arrivals_since(&self, before: &Self) -> u64 {
        let arrivals = |(place, now): (usize, &Bucket)| {
            let before = before.0.get(place).copied().unwrap_or_default();
            let is_swapped = now.rows == before.rows && now.sum != before.sum;
            u64::from(now.rows.saturating_sub(before.rows)) + u64::from(is_swapped)
        };
        self.0.iter().enumerate().map(arrivals).sum()
    }

    fn stored(&self) -> Fingerprints {
        Fingerprints(self.0.iter().map(|bucket| u64::from(bucket.rows) << 32 | u64::from(bucket.sum)).collect())
    }

    pub fn from_stored(stored: &Fingerprints) -> Self {
        Self(stored.0.iter().map(|&both| Bucket { rows: (both >> 32) as u32, sum: both as u32 }).collect())
    }
}
