//! The time zone of a session. Most servers call theirs `SYSTEM` or `CST`, so it is told by its offsets.

use drover_common::{Error, Result};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::quote;
use super::wire::{Client, optional};
use crate::convert::Zone;

const WEEKS_A_YEAR: usize = 52;

/// A server without zone tables knows no names, and gets the zone's present offset.
pub async fn set(client: &mut Client, zone: &Zone) -> Result<()> {
    if optional(client.execute(&format!("SET time_zone = {}", quote::text(zone.name()))).await)?.is_none() {
        set_present_offset(client, zone).await?;
    }
    Ok(())
}

/// Leaves `NOW()` as it is in `zone`, but gives every instant a time of its own. Returns the seconds east of UTC.
pub async fn set_present_offset(client: &mut Client, zone: &Zone) -> Result<i32> {
    let minutes = zone.offset_at(Timestamp::now().as_second()) / 60;
    let sign = if minutes < 0 { '-' } else { '+' };
    let sql = format!("SET time_zone = '{sign}{:02}:{:02}'", minutes.abs() / 60, minutes.abs() % 60);
    client.execute(&sql).await.map_err(|failure| failure.at(format!("time zone {}", zone.name())))?;
    Ok(minutes * 60)
}

pub async fn of_session(client: &mut Client) -> Result<Zone> {
    let name: String = client.query("SELECT @@time_zone").await?.value().unwrap_or_default();
    if let Ok(zone) = Zone::new(&name) {
        return Ok(zone);
    }
    let digit = (0..16).map(|digit| format!("SELECT {digit} n")).collect::<Vec<_>>().join(" UNION ALL ");
    let weekly_offsets = format!(
        "SELECT t, TIMESTAMPDIFF(SECOND, '1970-01-01 00:00:00', FROM_UNIXTIME(t)) - t \
         FROM (SELECT 86400 + 604800 * (a.n * 256 + b.n * 16 + c.n) t FROM ({digit}) a, ({digit}) b, ({digit}) c) weeks \
         WHERE t < LEAST(UNIX_TIMESTAMP(), 2147000000) ORDER BY t"
    );
    let sample =
        |row: &Vec<Option<String>>| Some((row.first()?.as_ref()?.parse().ok()?, row.get(1)?.as_ref()?.parse().ok()?));
    let samples: Vec<(i64, i32)> = client.query(&weekly_offsets).await?.rows.iter().filter_map(sample).collect();
    identify(&samples).ok_or_else(|| {
        Error::user("the server's time zone is none that Drover knows; set common.column.timeZone in the job")
    })
}

/// The zone that has the last year's offsets, and the most of the earlier ones. Zone databases differ a little.
fn identify(samples: &[(i64, i32)]) -> Option<Zone> {
    let &(_, latest) = samples.last()?;
    if samples.iter().all(|&(_, offset)| offset == latest) && latest % 60 == 0 {
        let sign = if latest < 0 { '-' } else { '+' };
        let name = format!("{sign}{:02}:{:02}", latest.abs() / 3600, latest.abs() / 60 % 60);
        return Zone::new(if latest == 0 { "UTC" } else { &name }).ok();
    }
    let misses = |zone: &TimeZone, samples: &[(i64, i32)]| {
        let offset_at = |second| Timestamp::from_second(second).ok().map(|instant| zone.to_offset(instant).seconds());
        samples.iter().filter(|&&(second, offset)| offset_at(second) != Some(offset)).count()
    };
    let last_year = &samples[samples.len().saturating_sub(WEEKS_A_YEAR)..];
    // Only names with a region: the others are aliases, some of which databases take for other zones.
    let names = jiff::tz::db().available().map(|name| name.as_str().to_owned()).filter(|name| name.contains('/'));
    let zones = names.filter_map(|name| Some((TimeZone::get(&name).ok()?, name)));
    let likely = zones.filter(|(zone, _)| misses(zone, last_year) == 0);
    let (_, name) = likely.map(|(zone, name)| (misses(&zone, samples), name)).min()?;
    Zone::new(&name).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zone_is_told_by_its_offsets() {
        for name in ["Asia/Shanghai", "America/Chicago", "Australia/Lord_Howe", "+08:00", "-03:30", "UTC"] {
            let zone = Zone::new(name).unwrap();
            let samples: Vec<_> = (0..2800).map(|week| week * 604_800).map(|at| (at, zone.offset_at(at))).collect();
            let found = identify(&samples).unwrap();
            assert_eq!(found.fixed_offset(), zone.fixed_offset());
            let mut days = (0..19_000).map(|day| day * 86_400);
            assert!(days.all(|at| found.offset_at(at) == zone.offset_at(at)), "{name} is not {}", found.name());
        }
    }
}
