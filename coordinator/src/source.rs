//! A job as it was submitted, from which it can be submitted again.

use std::collections::BTreeMap;

use drover_common::seal::SealingKey;
use drover_common::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::scheduler::records::Sealed;

/// It may hold passwords, so it is stored only sealed. Add fields with a default, and rename none.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobSource {
    pub text: String,
    pub params: BTreeMap<String, String>,
    /// A `VerifyMode`.
    pub verify: i32,
}

impl JobSource {
    pub fn seal(&self, key: &SealingKey) -> Result<Sealed> {
        Ok(Sealed(key.seal(&serde_json::to_string(self).map_err(Error::internal)?)?.into()))
    }

    pub fn unseal(sealed: &Sealed, key: &SealingKey) -> Result<Self> {
        serde_json::from_str(&key.unseal(&sealed.0)?).map_err(Error::internal)
    }
}
