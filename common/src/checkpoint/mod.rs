//! Checkpoints: named values that say how far a series of jobs has come. A watermark is one.
//!
//! A job's plan proposes the next value, and the job's success stores it. These are stored, so a later release must
//! still read them: add fields with a default, and rename none.

pub mod tracking;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Error, Result};

/// A checkpoint's value: JSON that only the code that plans the job understands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint(Arc<RawValue>);

/// The value before the first run: an object without fields.
impl Default for Checkpoint {
    fn default() -> Self {
        Self::new(&serde_json::Map::new()).expect("an empty object is JSON")
    }
}

impl Checkpoint {
    pub fn new(value: &impl Serialize) -> Result<Self> {
        serde_json::value::to_raw_value(value).map(|json| Self(json.into())).map_err(Error::internal)
    }

    pub fn decode<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.0.get())
    }
}

/// A job's claim on the checkpoint that it runs from. Jobs that claim the same one run one at a time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckpointClaim {
    pub name: String,
    /// A test run: it starts from the checkpoint, and leaves it as it is.
    #[serde(rename = "test")]
    pub is_read_only: bool,
}

impl CheckpointClaim {
    /// The error of a job whose checkpoint cannot be read.
    pub fn unreadable(&self, cause: impl fmt::Display) -> Error {
        Error::system(format!(
            "it is unknown how far {self} has got: {cause}. Look in the target, then use `drover watermark set` or \
             `drover watermark reset`"
        ))
    }
}

/// The checkpoint as messages name it.
impl fmt::Display for CheckpointClaim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the watermark {}", self.name)
    }
}

/// What a job is planned from.
#[derive(Clone, Debug)]
pub struct StartingPoint {
    pub claim: CheckpointClaim,
    pub checkpoint: Checkpoint,
    /// The checkpoint's name for each of the job's positions, by the job's own. `None` if the names are the same.
    pub stored_names: Option<BTreeMap<String, String>>,
    /// What the checkpoint has followed so far.
    pub tracked: Arc<[tracking::Tracked]>,
    /// By the job's own names: the positions whose rows may have left the target since they last moved.
    pub outdated: BTreeSet<String>,
}
