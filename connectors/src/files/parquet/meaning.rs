//! What a Parquet file's dates and times mean, which depends on who wrote it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StringArray};
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, Field, Int64Type, TimeUnit};
use drover_common::{Error, Result};
use drover_connector_api::convert::{self, Faults, Rules, Zone};
use parquet::file::metadata::FileMetaData;

use crate::files::moments::{self, DAY, JULIAN_DAY_OF_1970, JavaZone, YEAR_1900};

/// How the values that the library gives for a column become those that the writer meant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    AsStored,
    /// It is read as its twelve bytes: the library would cut it, or wrap it around.
    Int96,
    /// An integer, of which only Arrow's note beside the schema tells the unit.
    Duration(TimeUnit),
}

/// What is known of the program that wrote a file.
pub struct Author {
    /// As Hive has it: Java writers turn an INT96 to UTC, and others leave the clock as it is.
    pub int96_zone: Option<Arc<str>>,
    /// Which types it wrote by the rules of Java's old date classes.
    has_old_dates: bool,
    has_old_timestamps: bool,
    has_old_int96: bool,
    zone: JavaZone,
    is_duckdb: bool,
    is_spark: bool,
    /// Before 1.2.9, parquet-mr left the header of a column's dictionary out of the column's size.
    pub omits_dictionary_header: bool,
}

impl Author {
    /// `job_zone` stands for the writer's own if the file does not name that.
    pub fn of(file: &FileMetaData, job_zone: Option<&Zone>) -> Self {
        let note = |key: &str| {
            let found = file.key_value_metadata()?.iter().find(|pair| pair.key == key)?;
            Some(found.value.as_deref().unwrap_or_default())
        };
        let program = file.created_by().unwrap_or_default();
        let is_java = program.starts_with("parquet-mr");
        let is_hive = is_java && file.schema().name() == "hive_schema";
        let is_spark_before = |release: &str| note("org.apache.spark.version").is_some_and(|version| version < release);
        // Spark notes its version since 2.4.1, and its schema ever since it wrote Parquet.
        let is_old_spark = is_spark_before("3.0")
            || (note("org.apache.spark.version").is_none()
                && note("org.apache.spark.sql.parquet.row.metadata").is_some()
                && is_java);
        let has_old_timestamps = is_old_spark || note("org.apache.spark.legacyDateTime").is_some();
        let own_zone =
            note("org.apache.spark.timeZone").or(note("writer.time.zone")).and_then(|name| JavaZone::named(name).ok());
        Self {
            int96_zone: is_java.then(|| "UTC".into()),
            has_old_dates: has_old_timestamps || (is_hive && note("writer.date.proleptic") != Some("true")),
            has_old_timestamps,
            has_old_int96: is_hive
                || is_old_spark
                || is_spark_before("3.1")
                || note("org.apache.spark.legacyINT96").is_some(),
            zone: own_zone.unwrap_or_else(|| JavaZone::new(job_zone.cloned().unwrap_or_else(Zone::utc))),
            is_duckdb: program.starts_with("DuckDB"),
            is_spark: note("org.apache.spark.version").is_some(),
            omits_dictionary_header: program == "parquet-mr"
                || is_java && (vec![1]..vec![1, 2, 9]).contains(&release(program)),
        }
    }

    pub fn meant(&self, meaning: Meaning, values: &ArrayRef) -> Result<ArrayRef> {
        match (meaning, values.data_type()) {
            (Meaning::Int96, _) => self.int96(values),
            (Meaning::Duration(unit), _) => Ok(durations(values.as_primitive(), unit)),
            (_, DataType::Date32) if self.has_old_dates => moments::gregorian_dates(values),
            (_, DataType::Timestamp(unit, zone @ Some(_))) if self.has_old_timestamps => {
                let (ticks, per_second) = (ticks(values)?, ticks_per_second(*unit));
                if ticks.values().iter().all(|&ticks| ticks.div_euclid(per_second) >= YEAR_1900) {
                    return Ok(values.clone());
                }
                moments::timestamps(ticks.len(), ticks.nulls(), zone.clone(), |row| {
                    let (seconds, rest) =
                        (ticks.value(row).div_euclid(per_second), ticks.value(row).rem_euclid(per_second));
                    Ok((self.instant(seconds)?, rest * (1_000_000_000 / per_second)))
                })
            }
            // The greatest number of nanoseconds is a time that pandas uses.
            (_, DataType::Timestamp(TimeUnit::Nanosecond, _)) if !self.is_duckdb => Ok(values.clone()),
            (_, DataType::Timestamp(..)) => with_infinities(values, i64::MAX),
            (_, DataType::Date32) => with_infinities(values, i32::MAX.into()),
            _ => Ok(values.clone()),
        }
    }

    /// The nanoseconds of the day come first, and then the Julian day.
    fn int96(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let values = values.as_fixed_size_binary();
        moments::timestamps(values.len(), values.nulls(), self.int96_zone.clone(), |row| {
            let mut bytes = values.value(row);
            let (nanos, day) = (bytes::Buf::get_i64_le(&mut bytes), i64::from(bytes::Buf::get_i32_le(&mut bytes)));
            let seconds = (day - JULIAN_DAY_OF_1970) * DAY + nanos.div_euclid(1_000_000_000);
            // Spark's count of microseconds overflows on the way to a Julian day after the year 287,000, and back.
            if self.is_spark && seconds.checked_mul(1_000_000).is_none() {
                let micros = (day - JULIAN_DAY_OF_1970).wrapping_mul(DAY * 1_000_000).wrapping_add(nanos / 1000);
                return Ok((micros.div_euclid(1_000_000), micros.rem_euclid(1_000_000) * 1000));
            }
            Ok((if self.has_old_int96 { self.instant(seconds)? } else { seconds }, nanos.rem_euclid(1_000_000_000)))
        })
    }

    /// The instant at which SQL's rules show the clock that Java's showed at `stored`.
    fn instant(&self, stored: i64) -> Result<i64> {
        if stored >= YEAR_1900 {
            return Ok(stored);
        }
        let (rules, clock) = (&self.zone.rules, moments::gregorian_clock(self.zone.clock_at(stored))?);
        Ok(clock - i64::from(rules.offset_of_clock(clock).unwrap_or_else(|| rules.offset_at(stored))))
    }
}

/// `parquet-mr version 1.8.2 (build …)` gives 1, 8 and 2. The first releases named no version.
fn release(program: &str) -> Vec<u32> {
    let version = program.split_once("version ").map_or("", |(_, rest)| rest);
    version.split(['.', ' ', '-']).map_while(|number| number.parse().ok()).collect()
}

fn ticks(values: &ArrayRef) -> Result<Int64Array> {
    Ok(cast(values, &DataType::Int64).map_err(Error::internal)?.as_primitive::<Int64Type>().clone())
}

fn ticks_per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

/// DuckDB stores `infinity` as its type's greatest number. A batch that has one travels as text.
fn with_infinities(values: &ArrayRef, greatest: i64) -> Result<ArrayRef> {
    let (ticks, is_infinite) = (ticks(values)?, |ticks: i64| ticks == greatest || ticks == -greatest);
    if !ticks.values().iter().fold(false, |any, &ticks| any | is_infinite(ticks)) {
        return Ok(values.clone());
    }
    let finite =
        nullif(values, &ticks.iter().map(|ticks| ticks.map(is_infinite)).collect()).map_err(Error::internal)?;
    let field = Field::new("", values.data_type().clone(), true);
    let texts = convert::cast(&field, &finite, &DataType::Utf8, &Rules::exact(), &mut Faults::default())?;
    let rows = ticks.iter().zip(texts.as_string::<i32>());
    let texts = rows.map(|(ticks, text)| text.or(Some(if ticks? > 0 { "infinity" } else { "-infinity" })));
    Ok(Arc::new(texts.collect::<StringArray>()))
}

/// ISO 8601, as PostgreSQL reads an interval.
fn durations(ticks: &Int64Array, unit: TimeUnit) -> ArrayRef {
    let per_second = ticks_per_second(unit).unsigned_abs();
    let print = |ticks: i64| {
        let (sign, seconds) = (if ticks < 0 { "-" } else { "" }, ticks.unsigned_abs() / per_second);
        let fraction = format!(".{:09}", ticks.unsigned_abs() % per_second * (1_000_000_000 / per_second));
        let (hours, minutes, seconds) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
        format!(
            "PT{sign}{hours}H{sign}{minutes}M{sign}{seconds}{}S",
            fraction.trim_end_matches('0').trim_end_matches('.')
        )
    };
    Arc::new(ticks.iter().map(|ticks| ticks.map(print)).collect::<StringArray>())
}
