//! Reads the job file that a command names.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};

use drover_common::job::{Datasources, ParseOptions};
use drover_common::{Error, Result};
use drover_proto::SubmitJobRequest;

use crate::arguments::{DatasourceFile, JobFile, Resuming, assumption};
use crate::passwords::with_secrets;

/// Well past what the parser takes, so that it is the parser that names the limit.
const MOST_BYTES: u64 = 3 * 1024 * 1024;

impl DatasourceFile {
    pub fn load(&self) -> Result<Datasources> {
        self.datasources.as_deref().map_or_else(|| Ok(Datasources::default()), Datasources::load)
    }
}

impl JobFile {
    pub fn text(&self) -> Result<String> {
        let read = || {
            let source: Box<dyn Read> =
                if self.path.as_os_str() == "-" { Box::new(io::stdin()) } else { Box::new(File::open(&self.path)?) };
            io::read_to_string(source.take(MOST_BYTES))
        };
        match read() {
            Ok(text) if text.is_empty() => Err(Error::user(format!("{} is empty", self.path.display()))),
            Ok(text) => Ok(text),
            Err(error) => Err(Error::user(format!("cannot read {}: {error}", self.path.display()))),
        }
    }

    /// Those of the flags, and the secrets that the job leaves to its user's environment.
    pub fn variables(&self, job_text: &str) -> BTreeMap<String, String> {
        with_secrets(job_text, self.params.iter().cloned().collect())
    }

    pub fn options(&self, job_text: &str, datasources: &DatasourceFile) -> Result<ParseOptions> {
        Ok(ParseOptions { variables: self.variables(job_text), datasources: datasources.load()? })
    }

    pub fn request(&self, job_text: String, resuming: &Resuming) -> SubmitJobRequest {
        SubmitJobRequest {
            params: self.variables(&job_text),
            job_text,
            name: self.path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            resume: resuming.resume,
            assume: assumption(resuming.assume),
            ..SubmitJobRequest::default()
        }
    }
}
