//! Turns the rows of one side of a comparison into hashes.

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::Schema;
use drover_common::{Error, Result};
use drover_connector_api::convert::Rules;
use drover_connector_api::{Batch, BatchLimit, ReadRequest, Reader, Rejects, originals};

use super::hashes::{Column, NULL, mix};
use crate::transform::Transformers;

/// The compared columns of a batch, and the hashes of their cells.
pub struct Hashed {
    pub batch: RecordBatch,
    pub cells: Vec<Vec<u64>>,
    pub keys: Vec<u64>,
    pub rows: Vec<u64>,
}

/// How one side's batches become hashes.
#[derive(Clone, Copy)]
pub struct Hashing<'a> {
    pub columns: &'a [Column],
    pub key: &'a [usize],
    pub places: &'a [usize],
    pub transformers: Option<&'a Transformers>,
    /// Asked of each reader that offers it.
    pub native: Option<&'static str>,
    pub both_tell_types: bool,
    pub rules: &'a Rules,
}

impl Hashing<'_> {
    pub async fn drain(
        &self,
        mut reader: Box<dyn Reader + '_>,
        rejects: &mut Rejects,
        take: &mut (impl FnMut(Hashed) -> Result<()> + Send),
    ) -> Result<()> {
        let layout = reader.layout();
        let native = self.native.filter(|name| layout.native.contains(name));
        let mut schema = self.transformers.map_or(Ok(layout.schema.clone()), |all| all.schema(&layout.schema))?;
        if !self.places.is_empty() {
            schema = schema.project(self.places).map_err(Error::user)?.into();
        }
        if schema.fields().len() != self.columns.len() {
            let (given, taken) = (schema.fields().len(), self.columns.len());
            return Err(Error::user(format!("the source has {given} columns, but the target has {taken}")));
        }
        while let Some(batch) = reader.next(ReadRequest { native, limit: BatchLimit::default(), rejects }).await? {
            let Batch::Arrow(mut batch) = batch else { return Err(Error::internal("undecoded rows to compare")) };
            if let Some(transformers) = self.transformers {
                batch = transformers.apply(&layout.schema, batch, rejects)?;
            }
            if !self.places.is_empty() {
                batch = originals::project(&batch, layout.schema.fields().len(), self.places)?;
            }
            let (batch, types) = originals::detach(batch, self.columns.len())?;
            take(self.hash(&schema, batch, &types)?)?;
            tokio::task::consume_budget().await;
        }
        Ok(())
    }

    fn hash(&self, schema: &Schema, batch: RecordBatch, types: &[ArrayRef]) -> Result<Hashed> {
        let arrays = self.columns.iter().zip(schema.fields()).zip(batch.columns());
        let cells = arrays.map(|((column, field), array)| column.hashes(field, array, self.rules));
        let mut cells = cells.collect::<Result<Vec<_>>>()?;
        for (at, (column, hashes)) in self.columns.iter().zip(&mut cells).enumerate() {
            column.add_types(hashes, batch.column(at), types.get(at), self.both_tell_types);
        }
        let combine = |columns: &mut dyn Iterator<Item = &Vec<u64>>| {
            let mut hashes = vec![0; batch.num_rows()];
            columns.for_each(|column| hashes.iter_mut().zip(column).for_each(|(hash, cell)| *hash = mix(*hash, *cell)));
            hashes
        };
        let rows = combine(&mut cells.iter());
        let mut keys =
            if self.key.is_empty() { rows.clone() } else { combine(&mut self.key.iter().map(|&at| &cells[at])) };
        // Any number of rows may have NULL in a unique key, so such a row is known by all its values.
        for &at in self.key.iter().filter(|&&at| batch.column(at).null_count() > 0) {
            (0..rows.len()).filter(|row| cells[at][*row] == NULL).for_each(|row| keys[row] = rows[row]);
        }
        Ok(Hashed { batch, cells, keys, rows })
    }
}
