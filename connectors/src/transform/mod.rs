//! A job's transformers, applied to whole batches.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use drover_common::job::{Findings, Plugin};
use drover_common::{Error, Result};

use crate::{Context, Rejects};

pub struct Transformers;

impl Transformers {
    pub fn new(plugins: &[Plugin], findings: &Findings, _context: &Context) -> Self {
        for plugin in plugins {
            findings.add(
                Error::user(format!("there is no transformer {:?}", plugin.name)).context(findings.place(&plugin.key)),
            );
        }
        Self
    }

    pub fn is_empty(&self) -> bool {
        true
    }

    /// The schema of the rows that come out.
    pub fn schema(&self, input: &SchemaRef) -> Result<SchemaRef> {
        Ok(input.clone())
    }

    /// Rows that are neither returned nor rejected count as filtered.
    pub fn apply(&self, batch: RecordBatch, _rejects: &mut Rejects) -> Result<RecordBatch> {
        Ok(batch)
    }
}
