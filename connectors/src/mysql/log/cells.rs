//! Rewrites a cell of the log as a query would have sent it, so that the copy's own decoders read both.

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

use drover_connector_api::convert::print;
use mysql_common::io::{BufMutExt, ParseBuf};

use super::compression::inflate;
use super::definitions::LoggedColumn;
use super::json::JsonPrinter;
use super::numbers::{Moment, big_endian, decimal_text, fraction, little_endian};
use super::table_map::{MappedColumn, types};

/// How a column's cells are packed.
pub enum Packing {
    /// An integer or a float of so many bytes, which a query sends alike.
    Fixed(usize),
    MediumInt {
        is_signed: bool,
    },
    Year,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Bits {
        bytes: usize,
    },
    Date,
    /// Each with its decimals, or `None` in the form from before MySQL 5.6.
    Time(Option<u8>),
    Datetime(Option<u8>),
    Timestamp(Option<u8>),
    Enum {
        bytes: usize,
        labels: Vec<String>,
    },
    Set {
        bytes: usize,
        labels: Vec<String>,
    },
    /// Bytes after their count, which has `count_bytes`.
    Counted {
        count_bytes: usize,
        content: Content,
    },
}

pub enum Content {
    Plain,
    Compressed,
    Json {
        keeps_point_zero: bool,
    },
    /// These four leave out the zeros at their ends.
    Padded(usize),
    Uuid,
    Inet4,
    Inet6,
}

impl Packing {
    /// Fails with a reason if the log's type is not that of the column.
    pub fn of(column: &LoggedColumn, mapped: &MappedColumn, keeps_point_zero: bool) -> Result<Self, &'static str> {
        let [low, high] = mapped.size.to_le_bytes();
        let (size, first) = (usize::from(mapped.size), column.size(0).unwrap_or_default());
        let short = |content| Self::Counted { count_bytes: if size > 255 { 2 } else { 1 }, content };
        let long = |content| Self::Counted { count_bytes: size, content };
        let has_decimals = first == u32::from(low);
        Ok(match (column.type_name(), mapped.code) {
            ("tinyint", types::TINYINT) => Self::Fixed(1),
            ("smallint", types::SMALLINT) => Self::Fixed(2),
            ("int", types::INT) | ("float", types::FLOAT) => Self::Fixed(4),
            ("bigint", types::BIGINT) | ("double", types::DOUBLE) => Self::Fixed(8),
            ("mediumint", types::MEDIUMINT) => Self::MediumInt { is_signed: !column.is_unsigned() },
            ("year", types::YEAR) => Self::Year,
            ("decimal", types::DECIMAL) if has_decimals && column.size(1) == Some(high.into()) => {
                Self::Decimal { precision: low, scale: high }
            }
            ("bit", types::BIT) => Self::Bits { bytes: usize::from(high) + usize::from(low > 0) },
            ("date", types::DATE) => Self::Date,
            ("time", types::TIME) if has_decimals => Self::Time(Some(low)),
            ("datetime", types::DATETIME) if has_decimals => Self::Datetime(Some(low)),
            ("timestamp", types::TIMESTAMP) if has_decimals => Self::Timestamp(Some(low)),
            ("time", types::OLD_TIME) if first == 0 => Self::Time(None),
            ("datetime", types::OLD_DATETIME) if first == 0 => Self::Datetime(None),
            ("timestamp", types::OLD_TIMESTAMP) if first == 0 => Self::Timestamp(None),
            ("enum", types::ENUM) => Self::Enum { bytes: size, labels: labels(column, mapped)? },
            ("set", types::SET) => Self::Set { bytes: size, labels: labels(column, mapped)? },
            ("char", types::CHAR) | ("varchar" | "varbinary", types::VARCHAR) => short(Content::Plain),
            ("varchar" | "varbinary", types::COMPRESSED_VARCHAR) => short(Content::Compressed),
            ("binary", types::CHAR) => short(Content::Padded(size)),
            ("uuid", types::CHAR) => short(Content::Uuid),
            ("inet4", types::CHAR) => short(Content::Inet4),
            ("inet6", types::CHAR) => short(Content::Inet6),
            ("json", types::JSON) => long(Content::Json { keeps_point_zero }),
            ("vector", types::VECTOR) => long(Content::Plain),
            ("vector", types::VARCHAR) => short(Content::Plain),
            (_, types::GEOMETRY) if column.is_spatial() => long(Content::Plain),
            (_, types::BLOB) if column.is_large() => long(Content::Plain),
            (_, types::COMPRESSED_BLOB) if column.is_large() => long(Content::Compressed),
            _ => return Err("has another type in the log, so it was changed by a statement that is not in the log"),
        })
    }

    /// Takes one cell off the front of a row, and returns it as a query sends it. `None` if the row is broken.
    #[inline]
    pub fn rewrite<'a: 'b, 'b>(&self, cells: &mut ParseBuf<'a>, out: &'b mut Vec<u8>) -> Option<&'b [u8]> {
        out.clear();
        match self {
            Self::Fixed(bytes) => return cells.checked_eat(*bytes),
            Self::MediumInt { is_signed } => {
                let bits = little_endian(cells, 3)? as i32;
                out.extend((if *is_signed { bits << 8 >> 8 } else { bits }).to_le_bytes());
            }
            Self::Year => {
                let since_1900 = u16::from(cells.checked_eat_u8()?);
                out.extend((if since_1900 == 0 { 0 } else { 1900 + since_1900 }).to_le_bytes());
            }
            Self::Decimal { precision, scale } => {
                out.push(0);
                decimal_text(cells, *precision, *scale, out)?;
                out[0] = (out.len() - 1) as u8;
            }
            Self::Bits { bytes } => out.put_lenenc_str(cells.checked_eat(*bytes)?),
            Self::Date => Moment::date(cells)?.write_datetime(out),
            Self::Time(Some(decimals)) => Moment::time(cells, *decimals)?.write_time(out),
            Self::Time(None) => {
                Moment::of_digits(little_endian(cells, 3)?.cast_signed() << 40 >> 40, false).write_time(out)
            }
            Self::Datetime(Some(decimals)) => Moment::datetime(cells, *decimals)?.write_datetime(out),
            Self::Datetime(None) => Moment::of_digits(cells.checked_eat_i64_le()?, true).write_datetime(out),
            Self::Timestamp(Some(decimals)) => {
                out.extend((big_endian(cells, 4)? * 1_000_000 + fraction(cells, *decimals)?).to_le_bytes());
            }
            Self::Timestamp(None) => out.extend((little_endian(cells, 4)? * 1_000_000).to_le_bytes()),
            Self::Enum { bytes, labels } => match little_endian(cells, *bytes)?.checked_sub(1) {
                Some(place) => out.put_lenenc_str(labels.get(place as usize)?.as_bytes()),
                // An invalid value was stored.
                None => out.push(0),
            },
            Self::Set { bytes, labels } => {
                let (bits, mut text) = (little_endian(cells, *bytes)?, String::new());
                for place in (0..64).filter(|place| bits >> place & 1 == 1) {
                    text.extend([if text.is_empty() { "" } else { "," }, labels.get(place)?.as_str()]);
                }
                out.put_lenenc_str(text.as_bytes());
            }
            Self::Counted { count_bytes, content } => {
                let count = little_endian(cells, *count_bytes)?;
                content.rewrite(cells.checked_eat(count as usize)?, out)?;
            }
        }
        Some(out)
    }
}

impl Content {
    #[inline]
    fn rewrite(&self, bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let padded =
            |length: usize| bytes.iter().copied().chain(std::iter::repeat(0)).take(length).collect::<Vec<u8>>();
        let mut value = Vec::new();
        match self {
            Self::Plain => {
                out.put_lenenc_str(bytes);
                return Some(());
            }
            Self::Compressed => value = inflate(bytes)?,
            Self::Json { keeps_point_zero } => {
                JsonPrinter { out: &mut value, keeps_point_zero: *keeps_point_zero }.document(bytes)?;
            }
            Self::Padded(length) => value = padded(*length),
            Self::Uuid => print::uuid(&padded(16), &mut value),
            Self::Inet4 => write!(value, "{}", Ipv4Addr::from(<[u8; 4]>::try_from(padded(4)).ok()?)).ok()?,
            Self::Inet6 => value = inet6_text(<[u8; 16]>::try_from(padded(16)).ok()?.into()).into_bytes(),
        }
        out.put_lenenc_str(&value);
        Some(())
    }
}

/// MariaDB shortens even a single group of zeros, and has an old form for IPv4.
fn inet6_text(address: Ipv6Addr) -> String {
    let groups = address.segments();
    let zeros_from = |start: usize| groups[start..].iter().take_while(|group| **group == 0).count();
    let (start, zeros) =
        (0..8).rev().map(|start| (start, zeros_from(start))).max_by_key(|gap| gap.1).unwrap_or_default();
    let joined = |groups: &[u16]| groups.iter().map(|group| format!("{group:x}")).collect::<Vec<_>>().join(":");
    match (start, zeros, address.to_ipv4()) {
        (_, 0, _) => joined(&groups),
        (0, 6, Some(old)) => format!("::{old}"),
        (0, 5, Some(old)) => format!("::ffff:{old}"),
        _ => format!("{}::{}", joined(&groups[..start]), joined(&groups[start + zeros..])),
    }
}

/// The log has only their numbers, unless it has full metadata.
fn labels(column: &LoggedColumn, mapped: &MappedColumn) -> Result<Vec<String>, &'static str> {
    match &mapped.labels {
        _ if !column.has_doubtful_labels => Ok(column.labels.clone()),
        Some(labels) if column.charset() == "utf8mb4" => {
            Ok(labels.iter().map(|label| String::from_utf8_lossy(label).into()).collect())
        }
        _ => Err(LoggedColumn::DOUBTFUL_LABELS),
    }
}
