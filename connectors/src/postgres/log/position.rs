//! A place in the log, with all that has changed in the tables since the start.

use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_common::{Error, Result};
use serde::{Deserialize, Serialize};

use super::tables::{Table, Tables};

/// A byte's place in the write-ahead log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lsn(pub u64);

impl Lsn {
    pub fn parse(text: &str) -> Result<Self> {
        let half = |digits: &str| u32::from_str_radix(digits, 16).ok().map(u64::from);
        let lsn = text.split_once('/').and_then(|(high, low)| Some(half(high)? << 32 | half(low)?));
        lsn.map(Self).ok_or_else(|| Error::system(format!("the server gave {text:?} as a place in its log")))
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Position {
    version: u32,
    /// Every transaction whose commit starts before it is applied, and no other.
    pub lsn: Lsn,
    pub timeline: u32,
    /// Compressed, since a thousand partitions gain one column at once.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    amendments: String,
}

/// `None` is a table that is gone.
type Amendments = BTreeMap<u32, Option<Table>>;

impl Position {
    pub fn at(lsn: Lsn, timeline: u32) -> Self {
        Self { version: 1, lsn, timeline, amendments: String::new() }
    }

    pub fn read(text: &str) -> Result<Self> {
        serde_json::from_str(text).map_err(unreadable)
    }

    pub fn text(&self) -> Result<String> {
        serde_json::to_string(self).map_err(Error::internal)
    }

    /// The tables as they are known here.
    pub fn tables(&self, start: &Tables) -> Result<Tables> {
        let mut tables = start.clone();
        if self.amendments.is_empty() {
            return Ok(tables);
        }
        let packed = BASE64_STANDARD.decode(&self.amendments).map_err(unreadable)?;
        let json = zstd::decode_all(&packed[..]).map_err(unreadable)?;
        for (oid, table) in serde_json::from_slice::<Amendments>(&json).map_err(unreadable)? {
            match table {
                Some(table) => tables.insert(oid, table),
                None => tables.remove(&oid),
            };
        }
        Ok(tables)
    }

    pub fn amend(&mut self, start: &Tables, now: &Tables) -> Result<()> {
        let changed = start.keys().chain(now.keys()).filter(|oid| start.get(oid) != now.get(oid));
        let amendments: Amendments = changed.map(|oid| (*oid, now.get(oid).cloned())).collect();
        self.amendments.clear();
        if !amendments.is_empty() {
            let json = serde_json::to_vec(&amendments).map_err(Error::internal)?;
            self.amendments = BASE64_STANDARD.encode(zstd::encode_all(&json[..], 0).map_err(Error::internal)?);
        }
        Ok(())
    }
}

fn unreadable(cause: impl fmt::Display) -> Error {
    Error::internal(format!("unreadable position: {cause}"))
}
