//! A point in the log, between two transactions.

use std::fmt;

use drover_common::{Error, Result};
use serde::{Deserialize, Serialize};

use super::definitions::Redefinition;
use super::gtids::Gtids;

/// A point in one server's own files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub file: String,
    pub offset: u64,
    /// When the file was begun, or 0 if that is not known. After a reset of the log, its name is used again.
    #[serde(default)]
    pub created: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Position {
    pub version: u32,
    /// Whose files `place` is in.
    pub server: String,
    pub place: Place,
    /// Where the server has them, these alone say where to go on.
    pub gtids: Option<Gtids>,
    /// How the tables differ here from those of the start.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub redefinitions: Vec<Redefinition>,
}

impl Position {
    pub const VERSION: u32 = 1;

    pub fn decode(text: &str) -> Result<Self> {
        let position: Self =
            serde_json::from_str(text).map_err(|error| Error::internal(format!("unreadable log position: {error}")))?;
        match position.version {
            ..=Self::VERSION => Ok(position),
            _ => Err(Error::user("the log position was stored by a later release of Drover")),
        }
    }

    pub fn encode(&self) -> Result<String> {
        serde_json::to_string(self).map_err(Error::internal)
    }
}

impl Place {
    /// The offset of a file's first event.
    pub const START: u64 = 4;

    pub fn start_of(file: &str) -> Self {
        Self { file: file.to_owned(), offset: Self::START, created: 0 }
    }

    /// Sorts the places of one server. The number that ends a file's name may grow a digit.
    pub fn order(&self) -> (u64, u64) {
        (self.file.rsplit('.').next().and_then(|number| number.parse().ok()).unwrap_or_default(), self.offset)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.offset)
    }
}
