//! Dates and timestamps as Hive and Spark store them.
//!
//! Java's old date classes, which Hive and older Spark write through, differ from SQL twice. Before 15 October 1582
//! their calendar is the Julian one, and before 1900 a zone has today's standard offset, not its town's own time.
//! The day or time that the writer meant is the one that those rules show.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, TimestampMicrosecondArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Date32Type, Field};
use drover_common::{Error, Result};
use drover_connector_api::convert::{self, Zone, days_from_civil};
use drover_connector_api::schema::decimals;

pub const DAY: i64 = 86_400;
pub const JULIAN_DAY_OF_1970: i64 = 2_440_588;
pub const YEAR_1900: i64 = -2_208_988_800;
const FIRST_GREGORIAN_DAY: i64 = -141_427;
/// A winter and a summer day of 2025.
const SEASONS: [i64; 2] = [1_736_899_200, 1_752_537_600];

/// A time zone as `java.util.TimeZone` has it.
#[derive(Clone)]
pub struct JavaZone {
    pub rules: Zone,
    standard_offset: i32,
}

impl JavaZone {
    pub fn new(rules: Zone) -> Self {
        Self { standard_offset: rules.offset_at(SEASONS[0]).min(rules.offset_at(SEASONS[1])), rules }
    }

    /// Also takes the commonest of Java's own short names.
    pub fn named(name: &str) -> Result<Self> {
        let name = match name {
            "CTT" => "Asia/Shanghai",
            "JST" => "Asia/Tokyo",
            "IST" => "Asia/Kolkata",
            "CST" => "America/Chicago",
            "PST" => "America/Los_Angeles",
            other => other,
        };
        let unknown =
            |_| Error::user(format!("the file was written in the time zone {name:?}, which Drover does not know"));
        Zone::new(name).map(Self::new).map_err(unknown)
    }

    /// What the zone's clocks showed at an instant. Both are seconds since 1970.
    pub fn clock_at(&self, instant: i64) -> i64 {
        let offset = if instant < YEAR_1900 { self.standard_offset } else { self.rules.offset_at(instant) };
        instant.saturating_add(offset.into())
    }
}

/// The day that has the same date in SQL's calendar as `day` has in Java's. Both count from 1970.
fn gregorian_day(day: i64) -> Result<i64> {
    if day >= FIRST_GREGORIAN_DAY {
        return Ok(day);
    }
    // Years start in March here, from 4801 BC on, so that a leap day is the last of every 1,461.
    let quarters = 4 * (day + JULIAN_DAY_OF_1970 + 32_082) + 3;
    let (years, day_of_year) = (quarters.div_euclid(1461), quarters.rem_euclid(1461) / 4);
    let months = (5 * day_of_year + 2) / 153;
    let (year, month) = if months < 10 { (years - 4800, months + 3) } else { (years - 4799, months - 9) };
    let day_of_month = day_of_year - (153 * months + 2) / 5 + 1;
    days_from_civil(year, month as u32, day_of_month as u32).ok_or_else(|| {
        Error::user(format!("the file holds {year:04}-{month:02}-{day_of_month:02}, a day that SQL's calendar lacks"))
    })
}

/// The same for a clock's time, in seconds.
pub fn gregorian_clock(clock: i64) -> Result<i64> {
    Ok(gregorian_day(clock.div_euclid(DAY))?.saturating_mul(DAY).saturating_add(clock.rem_euclid(DAY)))
}

pub fn gregorian_dates(dates: &ArrayRef) -> Result<ArrayRef> {
    let days = dates.as_primitive::<Date32Type>();
    if days.values().iter().all(|&day| i64::from(day) >= FIRST_GREGORIAN_DAY) {
        return Ok(dates.clone());
    }
    let moved = |day: i32| i32::try_from(gregorian_day(day.into())?).map_err(|_| out_of_range());
    Ok(Arc::new(days.try_unary::<_, Date32Type, _>(moved)?))
}

pub fn out_of_range() -> Error {
    Error::user("the file holds a time that lies beyond the year 294,000; it is damaged")
}

/// For a column whose timestamps come from [`timestamps`], or from text, and so may have nanoseconds.
pub fn with_nanoseconds(field: Field) -> Field {
    let is_timestamp = |leaf: &&DataType| matches!(leaf, DataType::Timestamp(..));
    let has_any = convert::nested::leaf_types(field.data_type()).iter().any(is_timestamp);
    if has_any { decimals::marked(field, decimals::NANOSECONDS) } else { field }
}

/// A column of timestamps, from each row's seconds since 1970 and nanoseconds.
///
/// Hive's have nanoseconds and years up to 9999, and no Arrow type holds both. So they are microseconds, and a batch
/// that has anything finer travels as text.
pub fn timestamps(
    rows: usize,
    nulls: Option<&NullBuffer>,
    zone: Option<Arc<str>>,
    moment: impl Fn(usize) -> Result<(i64, i64)>,
) -> Result<ArrayRef> {
    let (mut micros, mut is_finer) = (vec![0; rows], false);
    for row in (0..rows).filter(|&row| nulls.is_none_or(|nulls| nulls.is_valid(row))) {
        let (seconds, nanos) = moment(row)?;
        let whole = seconds.checked_mul(1_000_000).and_then(|whole| whole.checked_add(nanos / 1000));
        micros[row] = whole.ok_or_else(out_of_range)?;
        is_finer |= nanos % 1000 != 0;
    }
    let micros = TimestampMicrosecondArray::new(micros.into(), nulls.cloned()).with_timezone_opt(zone);
    if !is_finer {
        return Ok(Arc::new(micros));
    }
    let print = |row: usize| {
        let ((seconds, nanos), mut clock) = (moment(row)?, Vec::new());
        convert::print::timestamp(seconds * 1_000_000, &mut clock);
        let clock = String::from_utf8_lossy(&clock);
        let (clock, era) = clock.strip_suffix(" BC").map_or((&*clock, ""), |clock| (clock, " BC"));
        Ok(format!("{clock}.{nanos:09}{}{era}", if micros.timezone().is_some() { "+00" } else { "" }))
    };
    let texts = (0..rows).map(|row| micros.is_valid(row).then(|| print(row)).transpose());
    Ok(Arc::new(texts.collect::<Result<StringArray>>()?))
}
