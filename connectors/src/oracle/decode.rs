//! Oracle's types, and its rows as Arrow columns.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Float32Array, Float64Array, RecordBatch, StringBuilder,
    TimestampMicrosecondArray, TimestampNanosecondArray, make_array,
};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use drover_common::{Error, Result};
use drover_connector_api::convert::{Parser, Rules, days_from_civil, decimal_type, field, number_field};
use oracledb::{FromDbValue, Metadata, OracleIntervalDS, OracleIntervalYM, OracleNumber, OracleTimestamp, Row};

use super::connection::{Zones, error};
use super::lobs;

/// How the driver hands a column over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Number,
    Float,
    Double,
    Boolean,
    Text,
    RowId,
    Bytes,
    WallClock,
    /// `TIMESTAMP WITH TIME ZONE`, in UTC.
    Instant,
    /// `TIMESTAMP WITH LOCAL TIME ZONE`, in the database's zone.
    LocalInstant,
    Days,
    Months,
}

impl Kind {
    pub fn of(column: &Metadata) -> Result<Self> {
        Ok(match column.db_type().name().trim_start_matches("DB_TYPE_") {
            "NUMBER" | "BINARY_INTEGER" => Self::Number,
            "BINARY_FLOAT" => Self::Float,
            "BINARY_DOUBLE" => Self::Double,
            "BOOLEAN" => Self::Boolean,
            "VARCHAR" | "NVARCHAR" | "CHAR" | "NCHAR" | "LONG" | "LONG_NVARCHAR" | "CLOB" | "NCLOB" => Self::Text,
            "ROWID" | "UROWID" => Self::RowId,
            "RAW" | "LONG_RAW" | "BLOB" => Self::Bytes,
            "DATE" | "TIMESTAMP" => Self::WallClock,
            "TIMESTAMP_TZ" => Self::Instant,
            "TIMESTAMP_LTZ" => Self::LocalInstant,
            "INTERVAL_DS" => Self::Days,
            "INTERVAL_YM" => Self::Months,
            _ => {
                return Err(Error::user(format!(
                    "column {} has the type {}, which Drover does not read; select it as text, with JSON_SERIALIZE, \
                     XMLSERIALIZE or the like",
                    column.name(),
                    column.data_type()
                )));
            }
        })
    }
}

#[derive(Clone)]
pub struct Decoder {
    pub schema: SchemaRef,
    /// The places of the LOBs, whose marks follow the schema's columns.
    pub lobs: Vec<usize>,
    kinds: Vec<Kind>,
    zones: Zones,
}

impl Decoder {
    pub fn new(columns: &[Metadata], zones: &Zones) -> Result<Self> {
        let kinds = columns.iter().map(Kind::of).collect::<Result<Vec<_>>>()?;
        let fields: Vec<Field> =
            columns.iter().zip(&kinds).map(|(column, kind)| describe(column, *kind, zones)).collect();
        Ok(Self { schema: Arc::new(Schema::new(fields)), lobs: lobs::places(columns)?, kinds, zones: zones.clone() })
    }

    /// About how many bytes a row's values take.
    pub fn size(&self, row: &Row) -> usize {
        let size = |(index, kind): (usize, &Kind)| match kind {
            Kind::Text => row.get::<Option<&str>>(index).ok().flatten().map_or(0, str::len) + 4,
            Kind::Bytes => row.get::<Option<&[u8]>>(index).ok().flatten().map_or(0, <[u8]>::len) + 4,
            _ => 8,
        };
        self.kinds.iter().enumerate().map(size).sum()
    }

    pub fn batch(&self, rows: &[Row]) -> Result<RecordBatch> {
        let column = |(index, field): (usize, &Arc<Field>)| {
            let mut array = self.column(Cells { rows, index }, field.data_type())?;
            if let Some(lob) = self.lobs.iter().position(|&place| place == index) {
                array = with_empty_lobs(&array, Cells { rows, index: self.kinds.len() + lob })?;
            }
            Ok((field.as_ref().clone().with_data_type(array.data_type().clone()), array))
        };
        let (fields, arrays): (Vec<_>, Vec<_>) =
            self.schema.fields().iter().enumerate().map(column).collect::<Result<_>>()?;
        RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays).map_err(Error::internal)
    }

    fn column(&self, cells: Cells, wanted: &DataType) -> Result<ArrayRef> {
        Ok(match self.kinds[cells.index] {
            Kind::Number => numbers(cells, wanted)?,
            Kind::Float => Arc::new(cells.values::<f32>().collect::<Result<Float32Array>>()?),
            Kind::Double => Arc::new(cells.values::<f64>().collect::<Result<Float64Array>>()?),
            Kind::Boolean => Arc::new(cells.values::<bool>().collect::<Result<BooleanArray>>()?),
            Kind::Bytes => Arc::new(cells.values::<&[u8]>().collect::<Result<BinaryArray>>()?),
            Kind::Text => cells.texts(|text: &str, out| out.write_str(text))?,
            Kind::RowId => cells.texts(|text: String, out| out.write_str(&text))?,
            Kind::Months => cells.texts(|span: OracleIntervalYM, out| write!(out, "{span}"))?,
            Kind::Days => cells.texts(write_days)?,
            kind @ (Kind::WallClock | Kind::Instant | Kind::LocalInstant) => self.timestamps(cells, kind, wanted)?,
        })
    }

    fn timestamps(&self, cells: Cells, kind: Kind, wanted: &DataType) -> Result<ArrayRef> {
        let DataType::Timestamp(unit, zone) = wanted else { return Err(Error::internal("a date of another type")) };
        let offset = |clock: i64| match kind {
            Kind::LocalInstant => self.zones.database.offset_of_clock(clock),
            _ => Some(0),
        };
        let tick: u32 = if *unit == TimeUnit::Nanosecond { 1 } else { 1000 };
        let ticks = |value: OracleTimestamp| {
            let clock = clock_seconds(&value)?;
            let whole = (clock - i64::from(offset(clock)?)).checked_mul((1_000_000_000 / tick).into())?;
            whole.checked_add((value.nanoseconds() / tick).into()).filter(|_| value.nanoseconds().is_multiple_of(tick))
        };
        let values = cells.values().collect::<Result<Vec<Option<OracleTimestamp>>>>()?;
        let exact: Option<Vec<Option<i64>>> =
            values.iter().map(|value| value.map_or(Some(None), |value| ticks(value).map(Some))).collect();
        Ok(match (exact, unit) {
            (Some(ticks), TimeUnit::Nanosecond) => {
                Arc::new(TimestampNanosecondArray::from(ticks).with_timezone_opt(zone.clone()))
            }
            (Some(ticks), _) => Arc::new(TimestampMicrosecondArray::from(ticks).with_timezone_opt(zone.clone())),
            (None, _) => cells.texts(|value: OracleTimestamp, out| {
                out.write_str(&clock_text(&value))?;
                if kind != Kind::WallClock {
                    let minutes = clock_seconds(&value).and_then(offset).unwrap_or(0) / 60;
                    write!(
                        out,
                        "{}{:02}:{:02}",
                        if minutes < 0 { '-' } else { '+' },
                        minutes.abs() / 60,
                        minutes.abs() % 60
                    )?;
                }
                out.write_str(if value.year() < 0 { " BC" } else { "" })
            })?,
        })
    }
}

pub fn describe(column: &Metadata, kind: Kind, zones: &Zones) -> Field {
    let (name, source_type) = (column.name(), column.data_type());
    let unit = if column.scale() > 6 { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
    let data_type = match kind {
        Kind::Number if column.scale() == 0 && (1..=18).contains(&column.precision()) => DataType::Int64,
        Kind::Number => match decimal_type(column.precision().into(), column.scale().into()) {
            Some(decimal) => decimal,
            None => return number_field(name, &source_type),
        },
        Kind::Float => DataType::Float32,
        Kind::Double => DataType::Float64,
        Kind::Boolean => DataType::Boolean,
        Kind::Text | Kind::RowId | Kind::Days | Kind::Months => DataType::Utf8,
        Kind::Bytes => DataType::Binary,
        Kind::WallClock => DataType::Timestamp(unit, None),
        Kind::Instant | Kind::LocalInstant => DataType::Timestamp(unit, Some(zones.session.name().into())),
    };
    field(name, data_type, &source_type)
}

/// One column of some rows.
#[derive(Clone, Copy)]
struct Cells<'a> {
    rows: &'a [Row],
    index: usize,
}

impl<'a> Cells<'a> {
    fn values<T: FromDbValue<'a>>(self) -> impl Iterator<Item = Result<Option<T>>> {
        self.rows.iter().map(move |row| row.get(self.index).map_err(error))
    }

    fn texts<T: FromDbValue<'a>>(self, write: impl Fn(T, &mut StringBuilder) -> std::fmt::Result) -> Result<ArrayRef> {
        let mut texts = StringBuilder::with_capacity(self.rows.len(), 16 * self.rows.len());
        for value in self.values() {
            let written = value?.map(|value| write(value, &mut texts)).transpose().map_err(Error::internal)?;
            texts.append_option(written.map(|()| ""));
        }
        Ok(Arc::new(texts.finish()))
    }
}

/// A NULL takes no bytes, so to call it present makes it empty.
fn with_empty_lobs(lobs: &ArrayRef, marks: Cells) -> Result<ArrayRef> {
    let is_present = marks.values::<&str>().map(|mark| Ok(mark?.is_some())).collect::<Result<NullBuffer>>()?;
    lobs.to_data().into_builder().nulls(Some(is_present)).build().map(make_array).map_err(Error::internal)
}

/// The driver shows a number's digits only as text.
fn numbers(cells: Cells, wanted: &DataType) -> Result<ArrayRef> {
    let as_text = || cells.texts(|number: OracleNumber, out| write!(out, "{number}"));
    let scale = match wanted {
        DataType::Utf8 => return as_text(),
        DataType::Decimal128(_, scale) => *scale as usize,
        _ => 0,
    };
    let (mut parser, mut text) = (Parser::new(wanted, &Rules::exact())?, String::new());
    for number in cells.values::<OracleNumber>() {
        let Some(number) = number? else {
            parser.push_null();
            continue;
        };
        text.clear();
        write!(text, "{number}").map_err(Error::internal)?;
        // INTEGER is described as NUMBER(38), but holds more.
        let would_round = text.split_once('.').is_some_and(|(_, fraction)| fraction.len() > scale);
        if would_round || parser.push(text.as_bytes()).is_err() {
            return as_text();
        }
    }
    Ok(parser.finish())
}

/// `None` for a day that only the Julian calendar has.
fn clock_seconds(value: &OracleTimestamp) -> Option<i64> {
    // Oracle has no year 0: its -1 is 1 BC.
    let year = i64::from(value.year()) + i64::from(value.year() < 0);
    let days = days_from_civil(year, value.month().into(), value.day().into())?;
    Some(((days * 24 + i64::from(value.hour())) * 60 + i64::from(value.minute())) * 60 + i64::from(value.second()))
}

/// `2024-02-29 01:02:03.5`, without an era.
pub fn clock_text(value: &OracleTimestamp) -> String {
    let (year, month, day) = (value.year().abs(), value.month(), value.day());
    let (hour, minute, second) = (value.hour(), value.minute(), value.second());
    format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}{}", fraction(value.nanoseconds()))
}

fn fraction(nanos: u32) -> String {
    format!(".{nanos:09}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// ISO 8601, with a sign on each part, as PostgreSQL reads it.
fn write_days(span: OracleIntervalDS, out: &mut StringBuilder) -> std::fmt::Result {
    let sign = if span.seconds() < 0 || span.nanoseconds() < 0 { "-" } else { "" };
    let (seconds, fraction) = (span.seconds().unsigned_abs(), fraction(span.nanoseconds().unsigned_abs()));
    write!(out, "P{}DT{}H{}M{sign}{seconds}{fraction}S", span.days(), span.hours(), span.minutes())
}
