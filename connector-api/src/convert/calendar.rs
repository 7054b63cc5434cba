//! Days since 1970 in the Gregorian calendar, for any year. The year before 1 is 0.
//!
//! Years are counted from March here, which puts the leap day last.

pub const DAYS_PER_400_YEARS: i64 = 146_097;
const MARCH_OF_YEAR_0: i64 = -719_468;
const MONTH_DAYS: [u32; 12] = [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];

/// `None` if there is no such date.
#[inline(always)]
pub fn days_from_civil(year: i64, month: u32, day: u32) -> Option<i64> {
    let usual_length = *MONTH_DAYS.get((month as usize).checked_sub(1)?)?;
    let is_leap_day = || (month, day) == (2, 29) && year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    if day == 0 || (day > usual_length && !is_leap_day()) || year.unsigned_abs() > 999_999_999 {
        return None;
    }
    let (year, month) = if month < 3 { (year - 1, month + 9) } else { (year, month - 3) };
    let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    Some(MARCH_OF_YEAR_0 + year * 365 + leap_days + i64::from((153 * month + 2) / 5 + day - 1))
}

/// Year, month and day.
#[inline]
pub fn civil_from_days(days: i64) -> (i64, u32, u32) {
    // Counting in quarter days makes every century, and every year in it, equally long.
    let quarters = 4 * (days - MARCH_OF_YEAR_0) + 3;
    let century = quarters.div_euclid(DAYS_PER_400_YEARS);
    let quarters = quarters.rem_euclid(DAYS_PER_400_YEARS) as u32 | 3;
    let year = 100 * century + i64::from(quarters / 1461);
    let day_of_year = quarters % 1461 / 4;
    let month = (5 * day_of_year + 2) / 153;
    let day = day_of_year - (153 * month + 2) / 5 + 1;
    if month < 10 { (year, month + 3, day) } else { (year + 1, month - 9, day) }
}
