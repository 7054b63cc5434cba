//! The value that a new column's default gives the table's rows, as the source stores it.

use drover_connector_api::convert::Number;
use drover_connector_api::schema::{Column, DefaultValue, Type};
use jiff::civil::{DateTime, Time};

use super::column::{Given, Parsed};

/// Beyond it a default is not read as a number.
const MOST_EXPONENT: i64 = 100;

impl Parsed {
    /// Whether any server would give the table's rows the same value for it, at any time and in any zone.
    pub fn has_fixed_value(&self) -> bool {
        let is_null = self.default == Given::Null || self.says_null && self.default == Given::None;
        let varies = self.column.is_counter || matches!(self.default, Given::Clock | Given::Expression);
        !varies && (self.column.type_name() != "timestamp" || is_null || matches!(self.default, Given::Instant(_)))
    }

    /// With the default, where another system is sure to read it alike.
    pub fn neutral(&self) -> Column {
        let default = match &self.default {
            Given::Clock => Some(DefaultValue::CurrentTimestamp),
            given => self.stored(given),
        };
        Column { default, ..self.column.neutral() }
    }

    /// The same for a new column, whose default fills the table's rows. `None` if no default says what they get.
    pub fn neutral_with_filling(&self) -> Option<Column> {
        let column = self.column.neutral();
        let default = match &self.default {
            _ if column.is_generated => return None,
            Given::None | Given::Null if column.is_nullable => None,
            Given::None => Some(self.stored(&self.implicit_default(&column.type_)?)?),
            given => Some(self.stored(given)?),
        };
        Some(Column { default, ..column })
    }

    /// What a column that is `NOT NULL` gets if it names no default.
    fn implicit_default(&self, type_: &Type) -> Option<Given> {
        Some(match (self.column.type_name(), type_) {
            ("enum", _) => Given::Text(self.column.labels.first()?.clone()),
            ("bit" | "year", _) => Given::Number("0".to_owned()),
            (_, Type::Text(_) | Type::Bytes) => Given::Text(String::new()),
            (_, Type::Duration(_)) => Given::Text("00:00:00".to_owned()),
            _ => Given::Number("0".to_owned()),
        })
    }

    fn stored(&self, given: &Given) -> Option<DefaultValue> {
        let (column, type_) = (&self.column, self.column.neutral().type_);
        let text = match (column.type_name(), &type_) {
            ("inet4" | "inet6" | "vector", _) => return None,
            _ if column.is_spatial() => return None,
            ("bit", Type::Boolean) => return Some(DefaultValue::Boolean(bits(given)? != 0)),
            ("bit", _) => bits(given)?.to_string(),
            ("year", _) => year(given)?.to_string(),
            ("binary", _) => {
                let mut padded = bytes(given)?;
                padded.resize(column.size(0)? as usize, 0);
                return Some(DefaultValue::Bytes(padded));
            }
            (_, Type::Bytes) => return bytes(given).map(DefaultValue::Bytes),
            ("enum" | "set", _) => self.labels(given)?,
            ("char", _) => text(given)?.trim_end_matches(' ').to_owned(),
            // Spaces that do not fit are cut off.
            (_, Type::Text(longest)) => text(given)?.chars().take(longest.map_or(usize::MAX, |n| n as usize)).collect(),
            (_, Type::Decimal(Some((_, scale)))) => rounded(&number(given)?, *scale)?,
            // How a binary fraction is rounded to such a column's decimals depends on the server.
            (_, Type::Float32 | Type::Float64) => number(given).filter(|text| {
                let decimals = Number::scan(text.as_bytes()).map(|number| number.decimals());
                column.size(1).is_none_or(|most| decimals <= Some(most.into()))
            })?,
            (_, Type::Date) => moment(&text(given)?, 9).filter(|at| at.time() == Time::MIN)?.date().to_string(),
            (_, Type::Timestamp(digits)) => spaced(moment(&text(given)?, digits.unwrap_or(0))?),
            (_, Type::Instant(digits)) => match given {
                Given::Instant(utc) => spaced(moment(utc, digits.unwrap_or(0))?) + "+00:00",
                _ => return None,
            },
            (_, Type::Duration(digits)) => {
                let time = text(given).filter(|text| text.contains(':'))?;
                moment(&format!("2000-01-01 {time}"), digits.unwrap_or(0))?.time().to_string()
            }
            (_, type_) if type_.is_integer() => rounded(&number(given)?, 0)?,
            _ => return None,
        };
        Some(DefaultValue::Text(text))
    }

    /// As the column spells them, and in its order.
    fn labels(&self, given: &Given) -> Option<String> {
        let (Given::Text(text), labels) = (given, &self.column.labels) else { return None };
        let place = |wanted: &str| {
            let wanted = wanted.trim_end_matches(' ');
            let in_any_case = || labels.iter().position(|label| label.eq_ignore_ascii_case(wanted));
            labels.iter().position(|label| label == wanted).or_else(in_any_case)
        };
        let places: std::collections::BTreeSet<usize> = match self.column.type_name() {
            "enum" => [place(text)?].into(),
            _ => text.split(',').filter(|_| !text.is_empty()).map(place).collect::<Option<_>>()?,
        };
        Some(places.into_iter().map(|place| labels[place].as_str()).collect::<Vec<_>>().join(","))
    }
}

fn text(given: &Given) -> Option<String> {
    match given {
        Given::Text(text) => Some(text.clone()),
        // The server prints a number anew, so `+1` and `1e0` are not kept as they were written.
        Given::Number(text) => {
            let decimals = Number::scan(text.as_bytes())?.decimals().try_into().ok()?;
            rounded(text, decimals).filter(|printed| printed == text)
        }
        Given::Bytes(bytes) | Given::Bits(bytes) => {
            String::from_utf8(bytes.clone()).ok().filter(|text| text.is_ascii())
        }
        _ => None,
    }
}

/// Other letters than ASCII's would be in the session's character set.
fn bytes(given: &Given) -> Option<Vec<u8>> {
    match given {
        Given::Bytes(bytes) | Given::Bits(bytes) => Some(bytes.clone()),
        other => text(other).filter(|text| text.is_ascii()).map(String::into_bytes),
    }
}

fn bits(given: &Given) -> Option<u64> {
    match given {
        Given::Number(digits) => digits.parse().ok(),
        other => bytes(other)?.iter().try_fold(0_u64, |all, byte| Some(all.checked_mul(256)? + u64::from(*byte))),
    }
}

fn number(given: &Given) -> Option<String> {
    match given {
        Given::Number(text) | Given::Text(text) => Number::scan(text.as_bytes()).map(|_| text.trim().to_owned()),
        Given::Bits(_) => bits(given).map(|value| value.to_string()),
        _ => None,
    }
}

/// Two digits stand for 1970 to 2069. Zero is the year 2000 only as a short string.
fn year(given: &Given) -> Option<u16> {
    let is_short_text = matches!(given, Given::Text(text) if text.len() < 4);
    Some(match number(given)?.parse().ok()? {
        0 if !is_short_text => 0,
        year @ ..70 => 2000 + year,
        year @ 70..100 => 1900 + year,
        year => year,
    })
}

/// With `scale` decimals, and halves away from zero. A number with an exponent is a binary fraction, which may lie on
/// either side of a half, so it must need no rounding.
fn rounded(text: &str, scale: u32) -> Option<String> {
    let number = Number::scan(text.as_bytes()).filter(|number| number.decimals().abs() <= MOST_EXPONENT)?;
    let (scaled, is_exact) = number.scaled(scale.try_into().ok()?)?;
    if !is_exact && text.contains(['e', 'E']) {
        return None;
    }
    let signed = scaled.to_string();
    let (sign, digits) = signed.strip_prefix('-').map_or(("", &*signed), |digits| ("-", digits));
    let digits = format!("{digits:0>width$}", width = scale as usize + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale as usize);
    Some(format!("{sign}{whole}{}{fraction}", if scale > 0 { "." } else { "" }))
}

/// `None` if it has more decimals of a second than `digits`: some servers round those, and others cut them off. An
/// offset is not taken either.
fn moment(text: &str, digits: u32) -> Option<DateTime> {
    let at: DateTime = text.parse().ok().filter(|_| !text.contains(['+', 'Z']) && text.matches('-').count() <= 2)?;
    (at.subsec_nanosecond() % 10_i32.pow(9_u32.saturating_sub(digits)) == 0).then_some(at)
}

fn spaced(at: DateTime) -> String {
    format!("{} {}", at.date(), at.time())
}
