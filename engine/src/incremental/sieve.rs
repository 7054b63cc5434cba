//! Tells the rows that earlier runs have copied from those they have not, by fingerprint.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use aws_lc_rs::digest::{SHA256, digest};
use drover_common::{Error, Result};
use drover_connector_api::convert::{Printer, Rules};
use drover_connector_api::database::texts;
use drover_connector_api::{Batch, Layout, ReadRequest, Reader, originals};
use serde::{Deserialize, Serialize};

use super::watermark::Fingerprints;

/// What a row's fingerprint is made from.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    /// The incremental column, then the key. They are selected after the job's columns.
    pub extras: Vec<String>,
    /// Whether the job's columns count too.
    pub whole_row: bool,
}

impl Identity {
    /// Those of `rows`, whose extras end before column `end`. Stored ones must stay valid: never change this.
    pub fn fingerprints(
        &self,
        schema: &Schema,
        batch: &RecordBatch,
        end: usize,
        rows: impl Iterator<Item = usize>,
    ) -> Result<Vec<u64>> {
        let start = if self.whole_row { 0 } else { end - self.extras.len() };
        let rules = Rules::exact();
        let printers = (start..end).map(|index| Printer::new(schema.field(index), batch.column(index), &rules));
        let printers = printers.collect::<Result<Vec<_>>>()?;
        let mut text = Vec::new();
        let fingerprint = |row| {
            text.clear();
            for printer in &printers {
                let is_value = !printer.is_null(row) && printer.print(row, &mut text).is_ok();
                let end = if is_value { text.len() as u64 } else { u64::MAX };
                text.extend_from_slice(&end.to_le_bytes());
            }
            digest(&SHA256, &text).as_ref().first_chunk().map_or(0, |head| u64::from_le_bytes(*head))
        };
        Ok(rows.map(fingerprint).collect())
    }
}

/// Fingerprints with their number of occurrences.
pub struct Occurrences(HashMap<u64, u32>);

impl Occurrences {
    pub fn new(fingerprints: &Fingerprints) -> Self {
        let mut counts = HashMap::new();
        fingerprints.0.iter().for_each(|fingerprint| *counts.entry(*fingerprint).or_default() += 1);
        Self(counts)
    }

    /// Uses up one occurrence, if any is left.
    pub fn take(&mut self, fingerprint: u64) -> bool {
        let Some(count @ 1..) = self.0.get_mut(&fingerprint) else { return false };
        *count -= 1;
        true
    }
}

/// Which of a split's rows are copied. A row that meets neither condition always is.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sieve {
    pub identity: Identity,
    /// A row that meets this condition is copied only if it is in `wanted`.
    pub listed: String,
    pub wanted: Fingerprints,
    /// Another that meets this one is copied unless it is in `seen`.
    pub revisited: String,
    pub seen: Fingerprints,
}

impl Sieve {
    pub fn extras(&self) -> Vec<String> {
        let zone = format!("CASE WHEN {} THEN 2 WHEN {} THEN 1 END", self.listed, self.revisited);
        self.identity.extras.iter().cloned().chain([zone]).collect()
    }
}

/// Reads a query that ends in a sieve's extras, and passes on what the sieve lets through.
pub struct SievedReader<'a> {
    inner: Box<dyn Reader + 'a>,
    schema: SchemaRef,
    /// The job's own columns.
    kept: Vec<usize>,
    identity: Identity,
    wanted: Occurrences,
    seen: Occurrences,
}

impl<'a> SievedReader<'a> {
    pub fn new(inner: Box<dyn Reader + 'a>, sieve: Sieve) -> Self {
        let schema = inner.layout().schema;
        let kept = (0..schema.fields().len() - sieve.extras().len()).collect();
        Self {
            inner,
            schema,
            kept,
            wanted: Occurrences::new(&sieve.wanted),
            seen: Occurrences::new(&sieve.seen),
            identity: sieve.identity,
        }
    }

    fn sift(&mut self, batch: RecordBatch) -> Result<RecordBatch> {
        let (batch, mut originals) = originals::detach(batch, self.schema.fields().len())?;
        originals.truncate(self.kept.len());
        let last = batch.num_columns() - 1;
        let zones = texts(&self.schema, &batch, last)?;
        let doubtful = || (0..batch.num_rows()).filter(|row| zones[*row].is_some());
        let mut passes = vec![true; batch.num_rows()];
        for (row, fingerprint) in doubtful().zip(self.identity.fingerprints(&self.schema, &batch, last, doubtful())?) {
            passes[row] = if zones[row].as_deref() == Some("2") {
                self.wanted.take(fingerprint)
            } else {
                !self.seen.take(fingerprint)
            };
        }
        let columns = batch.project(&self.kept).map_err(Error::internal)?;
        filter_record_batch(&originals::attach(columns, originals)?, &BooleanArray::from(passes))
            .map_err(Error::internal)
    }
}

#[async_trait]
impl Reader for SievedReader<'_> {
    fn layout(&self) -> Layout {
        let native = self.inner.layout().native.into_iter().filter(|name| originals::are_in(name)).collect();
        Layout { schema: Arc::new(Schema::new(self.schema.fields()[..self.kept.len()].to_vec())), native }
    }

    async fn next(&mut self, request: ReadRequest<'_>) -> Result<Option<Batch>> {
        let ReadRequest { native, limit, rejects } = request;
        while let Some(batch) = self.inner.next(ReadRequest { native, limit, rejects }).await? {
            let Batch::Arrow(batch) = batch else { return Err(Error::internal("native rows that nobody asked for")) };
            let passed = self.sift(batch)?;
            if passed.num_rows() > 0 {
                return Ok(Some(Batch::Arrow(passed)));
            }
        }
        Ok(None)
    }
}
