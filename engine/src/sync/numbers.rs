//! Holds a file's text to the numbers that its target's columns keep, which a writer would round it to.

use std::collections::BTreeMap;

use arrow::array::AsArray;
use async_trait::async_trait;
use drover_common::Result;
use drover_connector_api::convert::{Faults, Number};
use drover_connector_api::schema::Type;
use drover_connector_api::{Batch, Layout, ReadRequest, Reader};

use super::reading::ReadTable;
use super::survey::Pair;

const ZEROS_DROPPED: &str = "values that lost leading zeros, since their column in the target holds numbers";

/// For columns of text, by name: how many decimals their target keeps.
pub type Scales = BTreeMap<String, u32>;

pub fn scales(table: &ReadTable, pair: &Pair) -> Scales {
    let scale = |(read, written): (&String, &String)| {
        let theirs = &pair.found.as_ref()?.schema.column(written)?.type_;
        let scale = match (&table.schema().column(read)?.type_, theirs) {
            (Type::Text(_), Type::Decimal(size)) => size.map_or(u32::MAX, |(_, scale)| scale),
            // A writer refuses a fraction there.
            (Type::Text(_), integer) if integer.is_integer() => u32::MAX,
            _ => return None,
        };
        Some((read.clone(), scale))
    };
    pair.read.iter().zip(&pair.written).filter_map(scale).collect()
}

pub fn guard<'a>(inner: Box<dyn Reader + 'a>, scales: &Scales) -> Box<dyn Reader + 'a> {
    let schema = inner.layout().schema;
    let placed = |(name, scale): (&String, &u32)| Some((schema.index_of(name).ok()?, *scale));
    Box::new(Guarded { inner, scales: scales.iter().filter_map(placed).collect() })
}

struct Guarded<'a> {
    inner: Box<dyn Reader + 'a>,
    scales: Vec<(usize, u32)>,
}

fn needs_more_decimals(text: &str, scale: u32) -> bool {
    Number::scan(text.as_bytes()).is_some_and(|number| {
        let (digits, first_power) = number.significant();
        digits.len() > 0 && digits.len() as i64 - 1 - first_power > i64::from(scale)
    })
}

#[async_trait]
impl Reader for Guarded<'_> {
    fn layout(&self) -> Layout {
        self.inner.layout()
    }

    async fn next(&mut self, request: ReadRequest<'_>) -> Result<Option<Batch>> {
        let ReadRequest { native, limit, rejects } = request;
        let batch = match self.inner.next(ReadRequest { native, limit, rejects: &mut *rejects }).await? {
            Some(Batch::Arrow(batch)) => batch,
            other => return Ok(other),
        };
        let (mut faults, mut padded) = (Faults::default(), 0);
        for &(place, scale) in &self.scales {
            let Some(texts) = batch.column(place).as_string_opt::<i32>() else { continue };
            for (row, text) in texts.iter().enumerate().filter_map(|(row, text)| Some((row, text?))) {
                padded += u64::from(matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..]));
                if scale < u32::MAX && needs_more_decimals(text, scale) {
                    let reason = format!("{text:.40} would be rounded to {scale} decimals; widen the target's column");
                    faults.add(row, batch.schema_ref().field(place).name(), reason);
                }
            }
        }
        if padded > 0 {
            rejects.tally(ZEROS_DROPPED, padded);
        }
        faults.reject(&batch, rejects)?;
        Ok(Some(Batch::Arrow(faults.drop_from(&batch)?)))
    }
}
