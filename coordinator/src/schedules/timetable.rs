//! The times of a cron expression in a zone.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use drover_common::{Error, Result};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

const LONGEST_EXPRESSION: usize = 1000;

#[derive(Clone)]
pub struct Timetable {
    cron: Cron,
    pub zone: TimeZone,
}

impl Timetable {
    pub fn new(cron: &str, zone: &str) -> Result<Self> {
        if cron.len() > LONGEST_EXPRESSION {
            return Err(Error::user(format!("a cron expression may have at most {LONGEST_EXPRESSION} bytes")));
        }
        // So that `30 2,14 * * *` runs once at 02:30, like `30 2 * * *`, when the clocks change.
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).sloppy_ranges(true).build();
        let cron = parser.parse(cron).map_err(|error| {
            Error::user(format!("{cron:?} is no cron expression, such as \"30 2 * * *\" for 02:30 each day: {error}"))
        })?;
        let zone = TimeZone::get(zone)
            .map_err(|_| Error::user(format!("{zone:?} is no time zone, such as UTC or Asia/Shanghai")))?;
        Ok(Self { cron, zone })
    }

    pub fn zoned(&self, time: Timestamp) -> ZonedDateTime {
        time.to_zoned_datetime(self.zone.clone())
    }

    /// The first time after `time`.
    pub fn after(&self, time: Timestamp) -> Option<Timestamp> {
        self.cron.find_next_occurrence(&self.whole_second(time)?, false).ok().map(|next| next.timestamp())
    }

    /// The last time that is not after `time`.
    pub fn up_to(&self, time: Timestamp) -> Option<Timestamp> {
        self.cron.find_previous_occurrence(&self.whole_second(time)?, true).ok().map(|last| last.timestamp())
    }

    pub fn all_after(&self, time: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.after(time), |&time| self.after(time))
    }

    fn whole_second(&self, time: Timestamp) -> Option<ZonedDateTime> {
        Timestamp::from_second(time.as_second()).ok().map(|time| self.zoned(time))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(cron: &str, from: &str, count: usize) -> String {
        let timetable = Timetable::new(cron, "Europe/Berlin").unwrap();
        let times: Vec<Timestamp> = timetable.all_after(from.parse().unwrap()).take(count).collect();
        assert!(times.iter().all(|&time| timetable.up_to(time) == Some(time)), "{cron}");
        times
            .iter()
            .map(|&time| timetable.zoned(time).strftime("%d %H:%M%z").to_string())
            .collect::<Vec<_>>()
            .join(", ")
    }

    #[test]
    fn a_daily_time_comes_once_on_the_days_when_the_clocks_change() {
        assert_eq!(times("30 2 * * *", "2027-03-27T12:00:00Z", 2), "28 03:00+0200, 29 02:30+0200");
        assert_eq!(times("30 2,14 * * *", "2027-10-30T20:00:00Z", 2), "31 02:30+0200, 31 14:30+0100");
        assert_eq!(times("30 2 * * *", "2027-10-31T01:10:00.5Z", 1), "01 02:30+0100");
    }

    #[test]
    fn an_hourly_time_comes_in_each_hour_that_passes() {
        assert_eq!(times("0 * * * *", "2027-10-30T23:30:00Z", 3), "31 02:00+0200, 31 02:00+0100, 31 03:00+0100");
    }

    #[test]
    fn the_expressions_of_kubernetes_and_dataworks_are_read() {
        for cron in ["@daily", "00 00 00 * * ?", "0 0 * * SUN-SAT"] {
            assert_eq!(times(cron, "2027-01-01T12:00:00Z", 1), "02 00:00+0100", "{cron}");
        }
        assert_eq!(times("0/20 * * * *", "2027-01-01T12:00:00Z", 1), "01 13:20+0100");
    }
}
