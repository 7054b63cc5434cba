//! Refuses JSON that repeats a key, of which a target's JSON column would keep only the last value.

use async_trait::async_trait;
use drover_common::Result;
use drover_connector_api::convert::{Faults, repeats_a_key};
use drover_connector_api::{Batch, Layout, ReadRequest, Reader};

use crate::rounding::each_text;

/// `places` are those of the columns that go into JSON.
pub fn guard(inner: Box<dyn Reader>, places: Vec<usize>) -> Box<dyn Reader> {
    if places.is_empty() { inner } else { Box::new(Guarded { inner, places }) }
}

struct Guarded {
    inner: Box<dyn Reader>,
    places: Vec<usize>,
}

#[async_trait]
impl Reader for Guarded {
    fn layout(&self) -> Layout {
        Layout { native: Vec::new(), ..self.inner.layout() }
    }

    async fn next(&mut self, request: ReadRequest<'_>) -> Result<Option<Batch>> {
        let ReadRequest { native, limit, rejects } = request;
        let Some(batch) = self.inner.next(ReadRequest { native, limit, rejects: &mut *rejects }).await? else {
            return Ok(None);
        };
        let (batch, mut faults) = (batch.into_arrow()?, Faults::default());
        for &place in &self.places {
            let field = batch.schema_ref().field(place);
            each_text(field, batch.column(place), |row, text| {
                if str::from_utf8(text).is_ok_and(repeats_a_key) {
                    faults.add(row, field.name(), "its JSON repeats a key, which only a column of text would keep");
                }
            })?;
        }
        faults.reject(&batch, rejects)?;
        Ok(Some(Batch::Arrow(faults.drop_from(&batch)?)))
    }
}
