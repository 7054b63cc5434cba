//! Writes one split.
//!
//! DolphinDB shows rows as soon as it has them. So a split is held in memory until its commit, and until then it
//! can fail and be tried again like any other. Only a split too large for that asks for permission early, and is
//! then saved while it is read.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt64Array};
use arrow::compute::{concat_batches, filter_record_batch, take};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use async_trait::async_trait;
use drover_common::work::Receipt;
use drover_common::{Error, Result};
use drover_connector_api::convert::{Caster, Faults};
use drover_connector_api::{Batch, Prepared, Rejects, Writer};
use tokio_util::task::AbortOnDropHandle;

use super::encode;
use super::link::{Call, Link};
use super::mapping::Mapping;

/// How much of a split is held back.
const HELD_BYTES: usize = 64 << 20;
/// A call ends at this size, even if it has fewer than `batchSize` rows.
const CALL_BYTES: usize = 32 << 20;

pub struct SplitWriter<'a> {
    /// Empty while `saving` has it.
    link: &'a mut Option<Link>,
    /// Sends calls and waits for the server, while this thread reads on.
    saving: Option<AbortOnDropHandle<Result<Link>>>,
    mapping: Mapping,
    caster: Caster,
    receipt: Receipt,
    batch_rows: usize,
    /// The rows of the next call.
    open: Vec<RecordBatch>,
    open_rows: usize,
    open_bytes: usize,
    ready: Vec<Call>,
    encoded_bytes: usize,
    rows: u64,
}

impl<'a> SplitWriter<'a> {
    pub fn new(
        link: &'a mut Option<Link>,
        mapping: Mapping,
        caster: Caster,
        receipt: Receipt,
        batch_rows: usize,
    ) -> Self {
        let (open, ready) = (Vec::new(), Vec::new());
        Self {
            link,
            saving: None,
            mapping,
            caster,
            receipt,
            batch_rows,
            open,
            open_rows: 0,
            open_bytes: 0,
            ready,
            encoded_bytes: 0,
            rows: 0,
        }
    }

    /// The rows that fit, in the target's types.
    fn fit(&self, batch: &RecordBatch, rejects: &mut Rejects) -> Result<RecordBatch> {
        let mut faults = Faults::default();
        let arrays = self.caster.columns(batch, &mut faults)?;
        let identity = self.mapping.identity();
        for (index, (column, array)) in self.mapping.targets().zip(&arrays).enumerate() {
            encode::find_faults(column, array, &mut faults);
            rejects.tally("empty texts, which DolphinDB keeps as NULL", encode::empty_rows(array).count() as u64);
            if identity.contains(&index) {
                let nulls = array.nulls().into_iter().flatten().enumerate().filter(|(_, is_valid)| !is_valid);
                for row in nulls.map(|(row, _)| row).chain(encode::empty_rows(array)) {
                    faults.add(
                        row,
                        &column.name,
                        "a key that is NULL or empty matches no row, so each run would add it",
                    );
                }
            }
        }
        faults.reject(batch, rejects)?;
        let columns = self.mapping.targets().zip(arrays).map(|(column, array)| (&column.name, array, true));
        faults.drop_from(&RecordBatch::try_from_iter_with_nullable(columns).map_err(Error::internal)?)
    }

    fn close_call(&mut self, rejects: &mut Rejects) -> Result<()> {
        let mut batches = std::mem::take(&mut self.open);
        let mut rows = std::mem::take(&mut self.open_rows);
        if rows == 0 {
            return Ok(());
        }
        let identity = self.mapping.identity();
        if !identity.is_empty() {
            let latest = last_of_each_key(&batches, &identity, self.mapping.ignores_null).map_err(Error::internal)?;
            rejects.tally("rows replaced by a later row with the same key", (rows - latest.num_rows()) as u64);
            rows = latest.num_rows();
            batches = vec![latest];
        }
        let mut table = Vec::with_capacity(std::mem::take(&mut self.open_bytes) + 4096);
        encode::table(&self.mapping, &batches, &mut table);
        self.encoded_bytes += table.len();
        self.ready.push(Call { table, rows });
        Ok(())
    }

    async fn idle_link(&mut self) -> Result<Link> {
        match self.saving.take() {
            Some(saving) => saving.await.map_err(Error::internal)?,
            None => self.link.take().ok_or_else(|| Error::internal("a split is written after its error")),
        }
    }

    async fn start_saving(&mut self) -> Result<()> {
        let mut link = self.idle_link().await?;
        let calls = std::mem::take(&mut self.ready);
        self.saving = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            for call in calls {
                link.save(&call).await?;
            }
            Ok(link)
        })));
        Ok(())
    }
}

#[async_trait]
impl Writer for SplitWriter<'_> {
    fn native(&self) -> Option<&'static str> {
        None
    }

    fn receipt_in_advance(&self) -> Option<Receipt> {
        (self.encoded_bytes >= HELD_BYTES).then(|| self.receipt.clone())
    }

    async fn write(&mut self, batch: Batch, rejects: &mut Rejects) -> Result<()> {
        let batch = batch.into_arrow()?;
        if self.encoded_bytes >= HELD_BYTES {
            if !self.ready.is_empty() {
                self.start_saving().await?;
            }
            // A source that never waits would leave the saving task no time.
            tokio::task::yield_now().await;
        }
        let mut rest = self.fit(&batch, rejects)?;
        self.rows += rest.num_rows() as u64;
        while rest.num_rows() > 0 {
            let rows = rest.num_rows().min(self.batch_rows - self.open_rows);
            self.open.push(rest.slice(0, rows));
            self.open_rows += rows;
            self.open_bytes += Batch::Arrow(rest.slice(0, rows)).bytes();
            rest = rest.slice(rows, rest.num_rows() - rows);
            if self.open_rows == self.batch_rows || self.open_bytes >= CALL_BYTES {
                self.close_call(rejects)?;
            }
        }
        Ok(())
    }

    async fn prepare(&mut self, rejects: &mut Rejects) -> Result<Prepared> {
        self.close_call(rejects)?;
        // A connection that broke during the read must show now, while the split can still be tried again.
        let mut link = self.idle_link().await?;
        link.ping().await?;
        *self.link = Some(link);
        Ok(Prepared { receipt: self.receipt.clone(), rows: self.rows })
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        self.start_saving().await?;
        *self.link = Some(self.idle_link().await?);
        Ok(())
    }
}

/// `upsert!` would insert every row of a new key, and take the first for a known one.
/// If it `ignores_null`, a column keeps its last value that is not NULL.
fn last_of_each_key(
    batches: &[RecordBatch],
    identity: &[usize],
    ignores_null: bool,
) -> Result<RecordBatch, ArrowError> {
    let mut all = concat_batches(batches[0].schema_ref(), batches)?;
    let columns: Vec<_> = identity.iter().map(|index| all.column(*index).clone()).collect();
    let converter = RowConverter::new(columns.iter().map(|key| SortField::new(key.data_type().clone())).collect())?;
    let keys = converter.convert_columns(&columns)?;
    let mut last_rows = HashMap::with_capacity(all.num_rows());
    let mut last_of: Vec<usize> =
        keys.iter().enumerate().rev().map(|(row, key)| *last_rows.entry(key).or_insert(row)).collect();
    last_of.reverse();
    if ignores_null && last_rows.len() < all.num_rows() {
        let fill = |column: &ArrayRef| {
            let mut picks: Vec<u64> = (0..column.len() as u64).collect();
            (0..column.len()).filter(|&row| column.is_valid(row)).for_each(|row| picks[last_of[row]] = row as u64);
            take(column, &UInt64Array::from(picks), None)
        };
        all = RecordBatch::try_new(all.schema(), all.columns().iter().map(fill).collect::<Result<_, _>>()?)?;
    }
    let is_last: Vec<bool> = last_of.iter().enumerate().map(|(row, last)| row == *last).collect();
    filter_record_batch(&all, &BooleanArray::from(is_last))
}
