//! Sets aside the rows whose numbers a writer would round, where no user chose the type of the target's column.

use std::collections::BTreeMap;

use async_trait::async_trait;
use drover_common::Result;
use drover_connector_api::convert::{Faults, Number, Printer, Rules};
use drover_connector_api::{Batch, Layout, ReadRequest, Reader};

const ZEROS_DROPPED: &str = "values that lost leading zeros, since their column in the target holds numbers";

/// By the name of a column that is read: how many decimals its target keeps.
pub type Scales = BTreeMap<String, u32>;

pub fn guard<'a>(inner: Box<dyn Reader + 'a>, scales: &Scales) -> Box<dyn Reader + 'a> {
    let schema = inner.layout().schema;
    let fields = schema.fields().iter().enumerate();
    let scales = fields.filter_map(|(place, field)| Some((place, *scales.get(field.name())?))).collect();
    Box::new(Guarded { inner, scales })
}

struct Guarded<'a> {
    inner: Box<dyn Reader + 'a>,
    scales: Vec<(usize, u32)>,
}

fn needs_more_decimals(text: &[u8], scale: u32) -> bool {
    Number::scan(text).is_some_and(|number| {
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
        let (mut faults, mut padded, mut text) = (Faults::default(), 0, Vec::new());
        for &(place, scale) in &self.scales {
            let field = batch.schema_ref().field(place);
            let printer = Printer::new(field, batch.column(place), &Rules::exact())?;
            for row in (0..batch.num_rows()).filter(|row| !printer.is_null(*row)) {
                text.clear();
                if let Err(reason) = printer.print(row, &mut text) {
                    faults.add(row, field.name(), reason);
                }
                padded += u64::from(matches!(text[..], [b'0', b'0'..=b'9', ..]));
                if scale < u32::MAX && needs_more_decimals(&text, scale) {
                    let text = String::from_utf8_lossy(&text);
                    let reason = format!("{text:.40} would be rounded to {scale} decimals; widen the target's column");
                    faults.add(row, field.name(), reason);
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
