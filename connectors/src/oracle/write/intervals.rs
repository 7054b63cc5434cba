//! Reads lengths of time: ISO 8601, as Oracle's reader gives them, and the forms of PostgreSQL and MySQL.

use std::sync::LazyLock;

use drover_common::pattern;
use drover_connector_api::convert::parse;
use oracledb::{OracleIntervalDS, OracleIntervalYM};
use regex::Regex;

const SECOND: i128 = 1_000_000_000;

pub fn days(text: &str) -> Option<OracleIntervalDS> {
    let (_, nanos) = months_and_nanos(text).filter(|(months, _)| *months == 0)?;
    let seconds = nanos / SECOND;
    let [hours, minutes, rest] = [seconds / 3600 % 24, seconds / 60 % 60, seconds % 60].map(|part| part as i8);
    Some(OracleIntervalDS::new(leading(seconds / 86_400)?, hours, minutes, rest, (nanos % SECOND) as i32))
}

pub fn months(text: &str) -> Option<OracleIntervalYM> {
    let (months, _) = months_and_nanos(text).filter(|(_, nanos)| *nanos == 0)?;
    Some(OracleIntervalYM::new(leading(months / 12)?, (months % 12) as i8))
}

/// Oracle has up to nine digits for days or years.
fn leading(count: i128) -> Option<i32> {
    (count.abs() < 1_000_000_000).then_some(count as i32)
}

fn months_and_nanos(text: &str) -> Option<(i128, i128)> {
    // Each has groups for years, months, days, the sign of the rest, hours, minutes and seconds.
    static FORMS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        let (whole, seconds) = ("([+-]?[0-9]{1,12})", r"([+-]?[0-9]{1,12}(?:\.[0-9]{1,9})?)");
        let iso =
            format!("^P(?:{whole}Y)?(?:{whole}M)?(?:{whole}D)?()(?:T(?:{whole}H)?(?:{whole}M)?(?:{seconds}S)?)?$");
        let clock = r"(?:([+-])?([0-9]{1,12}):([0-5][0-9]):([0-5][0-9](?:\.[0-9]{1,9})?))?";
        [pattern(&iso), pattern(&format!("^(?:{whole} years? ?)?(?:{whole} mons? ?)?(?:{whole} days? ?)?{clock}$"))]
    });
    let parts = FORMS.iter().find_map(|form| form.captures(text)).filter(|_| text.contains(char::is_numeric))?;
    let part = |group: usize, scale| {
        parts.get(group).map_or(Some(0), |part| parse::decimal(part.as_str().as_bytes(), 38, scale))
    };
    let sign = if parts.get(4).is_some_and(|sign| sign.as_str() == "-") { -1 } else { 1 };
    let clock = (part(5, 9)? * 60 + part(6, 9)?) * 60 + part(7, 9)?;
    Some((part(1, 0)? * 12 + part(2, 0)?, part(3, 9)? * 86_400 + sign * clock))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_is_read_and_months_are_never_taken_for_days() {
        let negative = Some(OracleIntervalDS::new(-1, -2, -3, -4, -500_000_000));
        for text in ["P-1DT-2H-3M-4.5S", "-1 days -02:03:04.5", "-26:03:04.5"] {
            assert_eq!(days(text), negative, "{text}");
        }
        assert_eq!([months("P1Y2M"), months("1 year 2 mons")], [Some(OracleIntervalYM::new(1, 2)); 2]);
        assert_eq!((days("1 mon 1 day"), months("1 mon 1 day"), days("P")), (None, None, None));
    }
}
