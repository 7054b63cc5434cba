//! How far a job has come. This is stored for ever: add fields with a default, and rename none.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_common::{Error, Result};
use drover_connector_api::database::cursor::is_value;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Watermark {
    /// Set by a user. In a table that has no position yet, the rows above it are new.
    pub start: Option<String>,
    pub tables: BTreeMap<String, Position>,
    /// For the run that is being planned: see `StartingPoint::outdated`.
    #[serde(skip)]
    pub outdated: BTreeSet<String>,
}

impl Watermark {
    pub fn starting_after(value: &str) -> Result<Self> {
        Ok(Self { start: Some(checked(value)?), ..Self::default() })
    }

    /// The same in place of this one. A sync file's tables keep how they were copied, which no value changes.
    pub fn moved_to(mut self, value: &str) -> Result<Self> {
        self.tables.retain(|_, position| !position.copied_as.is_empty());
        for table in Vec::from_iter(self.tables.keys().cloned()) {
            self.restart_table(&table, Some(value))?;
        }
        Ok(Self { tables: self.tables, ..Self::starting_after(value)? })
    }

    /// Has one table start after `value`, or at its beginning. The others stay where they are.
    pub fn restart_table(&mut self, table: &str, value: Option<&str>) -> Result<()> {
        let Some(position) = self.tables.get_mut(table) else {
            let tables: Vec<&str> = self.tables.keys().map(String::as_str).collect();
            return Err(Error::user(format!("it has no table {table}; its tables are: {}", tables.join(", "))));
        };
        let (column, highest) = (position.column.clone(), value.map(checked).transpose()?);
        let copied_as = if highest.is_some() { position.copied_as.clone() } else { String::new() };
        *position = Position { column, highest, copied_as, is_set_by_user: true, ..Position::default() };
        Ok(())
    }

    /// Where a table's last run left it, and the value after which a user has had it start.
    pub fn position_and_start(&self, table: &str) -> (Option<&Position>, Option<&str>) {
        match self.tables.get(table) {
            Some(position) if position.is_set_by_user => (None, position.highest.as_deref()),
            position => (position, self.start.as_deref()),
        }
    }
}

/// What names a position of the watermark `name`, and no other, to `drover watermark`.
pub fn watermark_arguments(name: &str, position: Option<&Position>) -> String {
    match position.and_then(|position| position.name_among_others.as_ref()) {
        Some(table) => format!("{name} --table '{}'", table.replace('\'', r"'\''")),
        None => name.to_owned(),
    }
}

fn checked(value: &str) -> Result<String> {
    match is_value(value) {
        true => Ok(value.trim().to_owned()),
        false => {
            Err(Error::user(format!("{value:?} is neither a whole number nor a time such as 2024-01-31 08:00:00")))
        }
    }
}

/// Every row below `settled` has been copied. Of the others, just those in `seen` have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Position {
    pub column: String,
    /// The highest value copied.
    pub highest: Option<String>,
    pub settled: Option<String>,
    /// Whether all rows at `settled` count as copied, too.
    pub closed: bool,
    /// How many those were, if there were too many to remember and there is no census.
    pub closed_rows: Option<u64>,
    pub seen: Fingerprints,
    /// A digest of what the fingerprints were made from.
    pub identity: String,
    /// The highest id at some moment, in seconds since 1970. It is settled once the lag has passed.
    pub mark: Option<(String, i64)>,
    /// How many rows in `seen` have each value, where rows have no key. NULL is the empty text.
    pub ties: BTreeMap<String, u32>,
    pub nulls: Nulls,
    /// Rows from this value on lie far ahead, and were too many to remember. They have been copied.
    pub far: Option<String>,
    /// The rows that are not in `seen`, unless the job does not look back.
    pub census: Option<Census>,
    /// A digest of the table or query and its filter, as the job wrote them.
    pub selection: String,
    /// Those of earlier runs that differ from it, the latest first.
    pub earlier_selections: Vec<String>,
    pub witnesses: Option<Witnesses>,
    /// In a job of many tables: a digest of the table's columns, masks, filter and target.
    pub copied_as: String,
    /// No run has left it. It has only `column`, `copied_as`, and as `highest` the value that was set.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_set_by_user: bool,
    /// Its name in the stored watermark, if that has other tables too. Advice must move none of those.
    #[serde(skip)]
    pub name_among_others: Option<String>,
}

/// What the rows with the lowest and the highest ids held.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Witnesses {
    /// A digest of the columns that the fingerprints were made from.
    pub shape: String,
    /// By id.
    #[serde(rename = "prints")]
    pub fingerprints: BTreeMap<String, u64>,
}

/// What is known of the rows without a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Nulls {
    #[default]
    Unknown,
    /// They are in `seen`.
    Remembered,
    /// They were too many, and are in the census.
    Counted,
}

/// How many rows a run found where none should appear any more.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Census {
    /// The first column of the key, and its highest value. No row above that has been copied.
    pub highest_key: Option<(String, String)>,
    /// In ascending order, up to the settled value.
    pub ranges: Vec<CountedRange>,
    pub nulls: u64,
    pub far: u64,
    /// A digest of how rows were put into buckets. Empty if they were not.
    pub hashing: String,
    pub null_buckets: Fingerprints,
    pub far_buckets: Fingerprints,
}

/// It begins where the one before it ends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CountedRange {
    pub to: String,
    /// Whether the rows at `to` belong to it.
    pub closed: bool,
    pub rows: u64,
    /// The user has started the job above it.
    pub skipped: bool,
    pub buckets: Fingerprints,
}

/// Fingerprints of rows. Equal rows are there as often as they occur.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fingerprints(pub Vec<u64>);

impl Serialize for Fingerprints {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let bytes: Vec<u8> = self.0.iter().flat_map(|fingerprint| fingerprint.to_le_bytes()).collect();
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }
}

impl<'de> Deserialize<'de> for Fingerprints {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)?;
        Ok(Self(bytes.as_chunks().0.iter().map(|fingerprint| u64::from_le_bytes(*fingerprint)).collect()))
    }
}
