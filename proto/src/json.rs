//! Spells enums and times in `--json` output as grpcurl does.

use serde::{Serialize, Serializer};

use crate::{Fit, JobState, SplitState};

pub fn fit<S: Serializer>(fit: &i32, serializer: S) -> Result<S::Ok, S::Error> {
    Fit::try_from(*fit).unwrap_or_default().as_str_name().serialize(serializer)
}

pub fn job_state<S: Serializer>(state: &i32, serializer: S) -> Result<S::Ok, S::Error> {
    JobState::try_from(*state).unwrap_or_default().as_str_name().serialize(serializer)
}

pub fn split_state<S: Serializer>(state: &i32, serializer: S) -> Result<S::Ok, S::Error> {
    SplitState::try_from(*state).unwrap_or_default().as_str_name().serialize(serializer)
}

pub fn timestamp<S: Serializer>(time: &Option<prost_types::Timestamp>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.to_string()).serialize(serializer)
}
