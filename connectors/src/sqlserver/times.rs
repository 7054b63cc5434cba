//! Dates and times as the server counts them, to and from ticks of 100 nanoseconds since 1970.

use std::ops::RangeInclusive;

use drover_connector_api::convert::print;
use tiberius::ColumnData;
use tiberius::time::{Date, DateTime, DateTime2, DateTimeOffset, Time};

use super::types::{FINEST, SqlType};

pub const MICROSECOND: i64 = 10;
const MILLISECOND: i64 = 1000 * MICROSECOND;
pub const SECOND: i64 = 1000 * MILLISECOND;
pub const MINUTE: i64 = 60 * SECOND;
pub const DAY: i64 = 24 * 60 * MINUTE;

/// In days since 1970.
const YEAR_1: i64 = -719_162;
const YEAR_1753: i64 = -79_257;
const YEAR_1900: i64 = -25_567;
const LAST_DAY: i64 = 2_932_896;
/// A `datetime` counts so many steps in a second.
const STEPS: i64 = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Point {
    /// Since midnight for a time of day, and in UTC if there is an offset.
    pub ticks: i64,
    /// In minutes.
    pub offset: i16,
}

/// The ticks in the last of so many decimals.
fn unit(digits: u8) -> i64 {
    10_i64.pow(FINEST.saturating_sub(digits).into())
}

fn rounded(ticks: i64, unit: i64) -> i64 {
    ticks.saturating_add(unit / 2).div_euclid(unit).saturating_mul(unit)
}

impl Point {
    pub fn at(ticks: i64) -> Self {
        Self { ticks, offset: 0 }
    }

    /// `None` for NULL, and for what is no date or time. A `datetime` is taken to the millisecond, as the server shows it.
    pub fn of(cell: &ColumnData) -> Option<Self> {
        let of_day = |time: Time| time.increments().cast_signed() * unit(time.scale());
        let of_date = |date: Date| (i64::from(date.days()) + YEAR_1) * DAY;
        let of_both = |both: DateTime2| of_date(both.date()) + of_day(both.time());
        Some(Self::at(match *cell {
            ColumnData::Date(Some(date)) => of_date(date),
            ColumnData::Time(Some(time)) => of_day(time),
            ColumnData::DateTime2(Some(both)) => of_both(both),
            ColumnData::DateTimeOffset(Some(zoned)) => {
                return Some(Self { ticks: of_both(zoned.datetime2()), offset: zoned.offset() });
            }
            ColumnData::DateTime(Some(old)) => {
                let of_day = rounded(i64::from(old.seconds_fragments()) * SECOND / STEPS, MILLISECOND);
                (i64::from(old.days()) + YEAR_1900) * DAY + of_day
            }
            // Its "fragments" are minutes.
            ColumnData::SmallDateTime(Some(old)) => {
                (i64::from(old.days()) + YEAR_1900) * DAY + i64::from(old.seconds_fragments()) * MINUTE
            }
            _ => return None,
        }))
    }

    /// With all its decimals, and on its own clock.
    pub fn text(self, type_: SqlType) -> String {
        let (clock, mut text) = (self.ticks + i64::from(self.offset) * MINUTE, Vec::new());
        let whole_micros = clock.div_euclid(SECOND) * (SECOND / MICROSECOND);
        match type_ {
            SqlType::Date => print::date(clock.div_euclid(DAY) as i32, &mut text),
            SqlType::Time(_) => print::time(whole_micros, &mut text),
            _ => print::timestamp(whole_micros, &mut text),
        }
        let mut text = String::from_utf8_lossy(&text).into_owned();
        text += format!(".{:07}", clock.rem_euclid(SECOND)).trim_end_matches('0').trim_end_matches('.');
        if let SqlType::DateTimeOffset(_) = type_ {
            let (sign, minutes) = (if self.offset < 0 { '-' } else { '+' }, self.offset.unsigned_abs());
            text += &format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60);
        }
        text
    }

    /// Rounded as a column of this type declares, in the form that its rows are loaded in. `None` is NULL, and the
    /// result is `None` for a value outside the type's range.
    pub fn cell(point: Option<Self>, type_: SqlType) -> Option<ColumnData<'static>> {
        fn both(ticks: i64, digits: u8) -> DateTime2 {
            let time = Time::new((ticks.rem_euclid(DAY) / unit(digits)).cast_unsigned(), digits);
            DateTime2::new(Date::new((ticks.div_euclid(DAY) - YEAR_1) as u32), time)
        }
        fn in_steps(ticks: i64) -> DateTime {
            let steps = (ticks.rem_euclid(DAY) * STEPS + SECOND / 2) / SECOND;
            DateTime::new((ticks.div_euclid(DAY) - YEAR_1900) as i32, steps as u32)
        }
        let within = |unit: i64, days: RangeInclusive<i64>| match point.map(|point| rounded(point.ticks, unit)) {
            Some(ticks) if !days.contains(&ticks.div_euclid(DAY)) => None,
            ticks => Some(ticks),
        };
        let all = YEAR_1..=LAST_DAY;
        Some(match type_ {
            SqlType::Date => ColumnData::Date(within(1, all)?.map(|ticks| both(ticks, 0).date())),
            SqlType::Time(digits) => ColumnData::Time(within(unit(digits), 0..=0)?.map(|at| both(at, FINEST).time())),
            SqlType::DateTime2(digits) => ColumnData::DateTime2(within(unit(digits), all)?.map(|at| both(at, digits))),
            SqlType::DateTimeOffset(digits) => {
                let offset = point.map_or(0, |point| point.offset);
                let zoned = |ticks| DateTimeOffset::new(both(ticks, FINEST), offset);
                ColumnData::DateTimeOffset(within(unit(digits), all)?.map(zoned))
            }
            SqlType::SmallDateTime => {
                ColumnData::DateTime(within(MINUTE, YEAR_1900..=YEAR_1900 + i64::from(u16::MAX))?.map(in_steps))
            }
            _ => {
                // The last half step of a day belongs to the next.
                let is_last = |point: Self| point.ticks.rem_euclid(DAY) >= DAY - SECOND / STEPS / 2;
                let unit = if point.is_some_and(is_last) { SECOND } else { 1 };
                ColumnData::DateTime(within(unit, YEAR_1753..=LAST_DAY)?.map(in_steps))
            }
        })
    }
}
