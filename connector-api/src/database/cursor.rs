//! The column that an incremental run follows: its values, and what a database must say to compare them.

use arrow::datatypes::{DataType, Field};
use async_trait::async_trait;
use drover_common::Result;
use jiff::civil::{DateTime, date};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::Probe;
use crate::convert::holds_numbers;

/// A number, or nanoseconds since 1970.
pub type Value = i128;

pub const SECOND: Value = 1_000_000_000;
pub const DAY: Value = 86_400 * SECOND;

const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);

/// Columns and tables are SQL, as the job writes them.
#[async_trait]
pub trait CursorSql: Send + Sync {
    /// The names of the columns of a table's primary key. Watermarks hold hashes of these, so never change their order.
    async fn primary_key(&self, probe: &mut Probe<'_>, table: &str) -> Result<Vec<String>>;

    /// The condition `column operator value`, in a form that can use an index.
    fn compare(&self, column: &str, operator: &str, kind: Kind, value: Value) -> String;

    /// A query for the time: in UTC for an instant, and else on the session's clock.
    fn clock(&self, kind: Kind) -> &'static str;

    /// `None` if the server does not show them. Late rows are then allowed for by a lag.
    async fn open_transactions(&self, probe: &mut Probe<'_>) -> Result<Option<OpenTransactions>>;

    /// Whether `SourceSession::query` reads under the session's snapshot.
    fn queries_share_snapshots(&self) -> bool;

    fn is_null(&self, column: &str) -> String {
        format!("{column} IS NULL")
    }

    /// SQL for an instant's seconds since 1970, if the column's own value may stand for two instants.
    fn exact_seconds(&self, _column: &str) -> Option<String> {
        None
    }

    /// SQL for a hash of some columns, from 0 to 2³² − 1. Watermarks hold sums of it, so never change it.
    fn hash(&self, _columns: &[String]) -> Option<String> {
        None
    }

    /// What selects all columns of `from` in a list that has further entries.
    fn all_columns(&self, _from: &str) -> String {
        "*".to_owned()
    }

    /// Whether a bare name stands for another table under another login.
    fn login_is_schema(&self) -> bool {
        false
    }
}

/// The transactions that may yet commit a row with an earlier value.
pub struct OpenTransactions {
    /// Queries that give an id and a description for each. They are waited out in this order.
    pub listings: Vec<String>,
    /// No row is first committed on another server.
    pub are_all: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    Number,
    Date,
    WallClock,
    Instant,
}

impl Kind {
    pub fn of(field: &Field) -> Option<Self> {
        match field.data_type() {
            DataType::Date32 => Some(Self::Date),
            DataType::Timestamp(_, None) => Some(Self::WallClock),
            DataType::Timestamp(_, Some(_)) => Some(Self::Instant),
            data_type => (holds_numbers(field) && !data_type.is_floating()).then_some(Self::Number),
        }
    }

    pub fn parse(self, text: &str) -> Option<Value> {
        let text = text.trim();
        match self {
            Self::Number => text
                .split_once('.')
                .filter(|(_, zeros)| zeros.bytes().all(|digit| digit == b'0'))
                .map_or(text, |(whole, _)| whole)
                .parse()
                .ok(),
            Self::Instant => text.parse::<Timestamp>().ok().map(Timestamp::as_nanosecond),
            // An offset would be dropped without a word.
            _ if text.parse::<Timestamp>().is_ok() => None,
            Self::Date | Self::WallClock => {
                Some(self.floor(text.parse::<DateTime>().ok()?.duration_since(EPOCH).as_nanos()))
            }
        }
    }

    /// What `parse` reads back.
    pub fn show(self, value: Value) -> String {
        match self {
            Self::Number => value.to_string(),
            Self::Date => clock(value).date().to_string(),
            Self::WallClock => clock_text(value),
            Self::Instant => format!("{}+00:00", clock_text(value)),
        }
    }

    /// A constant in standard SQL.
    pub fn literal(self, value: Value) -> String {
        match self {
            Self::Number => value.to_string(),
            Self::Date => format!("DATE '{}'", self.show(value)),
            Self::WallClock => format!("TIMESTAMP '{}'", clock_text(value)),
            Self::Instant => format!("TIMESTAMP WITH TIME ZONE '{}+00'", clock_text(value)),
        }
    }

    /// The nearest value of this kind at or below `value`.
    pub fn floor(self, value: Value) -> Value {
        if self == Self::Date { value - value.rem_euclid(DAY) } else { value }
    }

    pub fn example(self) -> &'static str {
        match self {
            Self::Number => "a whole number",
            Self::Date => "a date such as 2024-01-31",
            Self::WallClock => "a time without an offset, such as 2024-01-31 08:00:00",
            Self::Instant => "a time with an offset, such as 2024-01-31 08:00:00+08:00",
        }
    }
}

fn clock(value: Value) -> DateTime {
    EPOCH.saturating_add(SignedDuration::from_nanos_i128(value))
}

/// `2024-01-31 08:00:00.5`; of an instant, in UTC.
pub fn clock_text(value: Value) -> String {
    clock(value).to_string().replace('T', " ")
}

/// Whether some column could have `text` as a value.
pub fn is_value(text: &str) -> bool {
    [Kind::Number, Kind::WallClock, Kind::Instant].iter().any(|kind| kind.parse(text).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_read_back_as_they_are_shown() {
        for (kind, given, shown) in [
            (Kind::Number, "18446744073709551615.00", "18446744073709551615"),
            (Kind::Date, "1969-12-31", "1969-12-31"),
            (Kind::WallClock, "2024-01-31", "2024-01-31 00:00:00"),
            (Kind::WallClock, "2024-01-31T08:00:00.123456789", "2024-01-31 08:00:00.123456789"),
            (Kind::Instant, "2024-01-31 08:00:00.5+08", "2024-01-31 00:00:00.5+00:00"),
        ] {
            let value = kind.parse(given).unwrap();
            assert_eq!((kind.show(value).as_str(), kind.parse(shown)), (shown, Some(value)));
        }
    }

    #[test]
    fn a_value_that_would_have_to_be_guessed_is_refused() {
        assert_eq!(Kind::Number.parse("1.5"), None);
        assert_eq!(Kind::Instant.parse("2024-01-31 08:00:00"), None);
        assert_eq!(Kind::WallClock.parse("2024-01-31 08:00:00+08:00"), None);
    }
}
