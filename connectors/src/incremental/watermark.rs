//! How far a job has come. This is stored for ever: add fields with a default, and rename none.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_common::{Error, Result};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::value::is_value;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Watermark {
    /// Set by a user. In a table that has no position yet, the rows above it are new.
    pub start: Option<String>,
    pub tables: BTreeMap<String, Position>,
}

impl Watermark {
    pub fn starting_after(value: &str) -> Result<Self> {
        if !is_value(value) {
            return Err(Error::user(format!(
                "{value:?} is neither a whole number nor a time such as 2024-01-31 08:00:00"
            )));
        }
        Ok(Self { start: Some(value.trim().to_owned()), tables: BTreeMap::new() })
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
    /// How many those were, if there were too many to remember.
    pub closed_rows: Option<u64>,
    pub seen: Prints,
    /// A digest of what the prints were made from.
    pub identity: String,
    /// The highest id at some moment, in seconds since 1970. It is settled once the lag has passed.
    pub mark: Option<(String, i64)>,
}

/// Fingerprints of rows. Equal rows are there as often as they occur.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prints(pub Vec<u64>);

impl Serialize for Prints {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let bytes: Vec<u8> = self.0.iter().flat_map(|print| print.to_le_bytes()).collect();
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }
}

impl<'de> Deserialize<'de> for Prints {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)?;
        Ok(Self(bytes.as_chunks().0.iter().map(|print| u64::from_le_bytes(*print)).collect()))
    }
}
