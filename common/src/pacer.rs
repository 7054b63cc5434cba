//! Holds a flow of rows to a rate.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::job::Rate;

/// How much unused time may be made up for, so that the pauses between splits cost no speed.
const SLACK: SignedDuration = SignedDuration::from_millis(500);

/// Each batch is paid for in time before it is written, so no burst at the start runs ahead of the rate.
pub struct Pacer {
    rate: Rate,
    paid_until: Option<Timestamp>,
}

impl Pacer {
    pub fn new(rate: Rate) -> Self {
        Self { rate, paid_until: None }
    }

    /// How long to wait before writing a batch.
    pub fn charge(&mut self, rows: u64, bytes: u64, now: Timestamp) -> Duration {
        let seconds = |amount: u64, cap: Option<u64>| cap.map_or(0.0, |cap| amount as f64 / cap as f64);
        let cost = Duration::from_secs_f64(seconds(rows, self.rate.rows).max(seconds(bytes, self.rate.bytes)));
        let paid_until = self.paid_until.map_or(now, |paid_until| paid_until.max(now - SLACK)) + cost;
        self.paid_until = Some(paid_until);
        paid_until.duration_since(now).try_into().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tighter_of_the_two_caps_decides() {
        let mut pacer = Pacer::new(Rate { rows: Some(100), bytes: Some(1000) });
        let now = Timestamp::UNIX_EPOCH;
        assert_eq!(pacer.charge(100, 10, now), Duration::from_secs(1));
        assert_eq!(pacer.charge(1, 2000, now), Duration::from_secs(3));
    }

    #[test]
    fn a_long_pause_earns_only_a_short_burst() {
        let mut pacer = Pacer::new(Rate { rows: Some(100), bytes: None });
        pacer.charge(1, 0, Timestamp::UNIX_EPOCH);
        let later = Timestamp::UNIX_EPOCH + SignedDuration::from_hours(1);
        assert_eq!(pacer.charge(100, 0, later), Duration::from_millis(500));
    }
}
