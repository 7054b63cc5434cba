//! The fewest decimals that a folder's files should give to numbers of no declared size.

use arrow::datatypes::{DataType, Schema};
use drover_common::Result;
use drover_connector_api::sizing::Scales;

use crate::files::encoding::Form;
use crate::files::folder::{Folder, WriteMode};
use crate::files::format::Part;
use crate::files::store::Input;

/// Spark's choice for such a number. It leaves room for what later jobs add.
const ROOMY_SCALE: u8 = 18;

/// Most readers want one type in all files. So where some will stay, a column keeps to the type that it has there.
pub async fn least_scales(folder: &Folder, form: &Form, source: &Schema) -> Result<Scales> {
    if folder.to.mode != WriteMode::Append && folder.to.partition_by.is_empty() {
        return Ok(form.least_scales(source, 0));
    }
    let mut scales = form.least_scales(source, ROOMY_SCALE);
    let Some(format) = form.format.typed_reader().filter(|_| !scales.is_empty()) else { return Ok(scales) };
    let Some(file) = folder.earlier_file().await? else { return Ok(scales) };
    let look = move |file: &Input| Ok(format.decoder(file, Part::default(), None)?.map(|decoder| decoder.fields()));
    let fields = folder.store.open(&file).await?.run_apart(look).await;
    for field in fields.map_err(|error| error.context(folder.to.location.show(&file.path)))?.iter().flatten() {
        match (field.data_type(), scales.get_mut(field.name())) {
            (DataType::Decimal128(_, scale), Some(least)) => *least = scale.unsigned_abs(),
            (DataType::Utf8, Some(_)) => drop(scales.remove(field.name())),
            _ => {}
        }
    }
    Ok(scales)
}
