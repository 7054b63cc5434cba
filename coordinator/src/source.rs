//! A job as it was submitted, from which it can be submitted again.

use std::collections::BTreeMap;

use drover_common::job::{Datasources, ParseOptions, Parsed};
use drover_common::seal::SealingKey;
use drover_common::{Error, Job, Result};
use drover_proto::VerifyMode;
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
    pub fn parse(&self, datasources: &Datasources) -> Result<Parsed> {
        let options = ParseOptions { variables: self.params.clone(), datasources: datasources.clone() };
        let mut parsed = Job::parse(&self.text, &options)?;
        parsed.job.settings.override_verify(self.verify_mode());
        Ok(parsed)
    }

    pub fn verify_mode(&self) -> VerifyMode {
        VerifyMode::try_from(self.verify).unwrap_or_default()
    }

    pub fn seal(&self, key: &SealingKey) -> Result<Sealed> {
        Ok(Sealed(key.seal(&serde_json::to_string(self).map_err(Error::internal)?)?.into()))
    }

    pub fn unseal(sealed: &Sealed, key: &SealingKey) -> Result<Self> {
        serde_json::from_str(&key.unseal(&sealed.0)?).map_err(Error::internal)
    }
}
