//! Sets aside the rows whose numbers or times a writer would round, where no user chose the type of the target's column.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::Field;
use async_trait::async_trait;
use drover_common::Result;
use drover_connector_api::convert::{Faults, Number, Printer, Rules};
use drover_connector_api::schema::decimals;
use drover_connector_api::{Batch, Layout, ReadRequest, Reader};

const ZEROS_DROPPED: &str = "values that lost leading zeros, since their column in the target holds numbers";

/// By the name of a column that is read: how many decimals its target keeps.
pub type Scales = BTreeMap<String, u32>;

pub fn guard<'a>(inner: Box<dyn Reader + 'a>, scales: &Scales) -> Box<dyn Reader + 'a> {
    if scales.is_empty() {
        return inner;
    }
    let schema = inner.layout().schema;
    let fields = schema.fields().iter().enumerate();
    let scales = fields.filter_map(|(place, field)| Some((place, *scales.get(field.name())?))).collect();
    Box::new(Guarded { inner, scales })
}

struct Guarded<'a> {
    inner: Box<dyn Reader + 'a>,
    scales: Vec<(usize, u32)>,
}

/// Whether a number or a time has more than `scale` decimals, besides the zeros at its end.
pub fn needs_more_decimals(text: &[u8], scale: u32) -> bool {
    match Number::scan(text) {
        Some(number) if number.decimals() <= i64::from(scale) => false,
        Some(number) => {
            let (digits, first_power) = number.significant();
            digits.len() > 0 && digits.len() as i64 - 1 - first_power > i64::from(scale)
        }
        None => decimals::fraction(text).len() > scale as usize && text.contains(&b':'),
    }
}

/// Gives `take` the row and the text of each cell that has one.
pub fn each_text(field: &Field, array: &ArrayRef, mut take: impl FnMut(usize, &[u8])) -> Result<()> {
    if let Some(texts) = array.as_string_opt::<i32>() {
        let cells = texts.iter().enumerate().filter_map(|(row, text)| Some((row, text?)));
        cells.for_each(|(row, text)| take(row, text.as_bytes()));
        return Ok(());
    }
    let (printer, mut text) = (Printer::new(field, array, &Rules::exact())?, Vec::new());
    for row in (0..array.len()).filter(|row| !printer.is_null(*row)) {
        text.clear();
        if printer.print(row, &mut text).is_ok() {
            take(row, &text);
        }
    }
    Ok(())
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
            let field = batch.schema_ref().field(place);
            if field.data_type().is_temporal() && decimals::most_in(batch.column(place)) <= scale {
                continue;
            }
            each_text(field, batch.column(place), |row, text| {
                padded += u64::from(matches!(text, [b'0', b'0'..=b'9', ..]) && Number::scan(text).is_some());
                if scale < u32::MAX && needs_more_decimals(text, scale) {
                    let text = String::from_utf8_lossy(text);
                    let reason = format!("{text:.40} would be rounded to {scale} decimals; widen the target's column");
                    faults.add(row, field.name(), reason);
                }
            })?;
        }
        rejects.tally(ZEROS_DROPPED, padded);
        faults.reject(&batch, rejects)?;
        Ok(Some(Batch::Arrow(faults.drop_from(&batch)?)))
    }
}
