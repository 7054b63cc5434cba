//! What a table's log says: its versions, and the files of one.

use std::collections::BTreeMap;

use arrow::json::ArrayWriter;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::{Engine, FilteredEngineData, Snapshot, SnapshotRef};
use drover_common::{Error, Result};
use serde::Deserialize;
use url::Url;

use super::kernel::{ROOT, error};
use super::{LOG, Version};

/// A file that belongs to a version.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct File {
    /// A URL, as a rule a relative one.
    pub path: String,
    pub size: u64,
    pub deletion_vector: Option<serde_json::Value>,
    file_constant_values: Constants,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Constants {
    partition_values: BTreeMap<String, Option<String>>,
}

impl File {
    /// `column` is the name that files have for it. Empty text is NULL.
    pub fn partition_value(&self, column: &str) -> Option<&str> {
        self.file_constant_values.partition_values.get(column)?.as_deref().filter(|value| !value.is_empty())
    }
}

pub fn root() -> Result<Url> {
    Url::parse(ROOT).map_err(Error::internal)
}

/// `None` if nothing was ever committed.
pub fn snapshot(engine: &dyn Engine, version: Version) -> Result<Option<SnapshotRef>> {
    let log = root()?.join(&format!("{LOG}/")).map_err(Error::internal)?;
    if engine.storage_handler().list_from(&log).map_err(error)?.next().transpose().map_err(error)?.is_none() {
        return Ok(None);
    }
    let builder = Snapshot::builder_for(ROOT);
    let builder = if let Some(version) = version { builder.at_version(version) } else { builder };
    builder.build(engine).map(Some).map_err(error)
}

/// Shows each file of a version to `select`. Returns those that it selected, in the form that a commit removes.
pub fn select_files(
    engine: &dyn Engine,
    snapshot: &SnapshotRef,
    mut select: impl FnMut(File) -> Result<bool>,
) -> Result<Vec<FilteredEngineData>> {
    let scan = snapshot.clone().scan_builder().build().map_err(error)?;
    let mut selected = Vec::new();
    for found in scan.scan_metadata(engine).map_err(error)? {
        let rows = found.map_err(error)?.scan_files.apply_selection_vector().map_err(error)?;
        let rows = ArrowEngineData::try_from_engine_data(rows).map_err(error)?;
        let batch = rows.record_batch();
        if batch.num_rows() == 0 {
            continue;
        }
        let mut json = ArrayWriter::new(Vec::new());
        json.write(batch).and_then(|()| json.finish()).map_err(Error::internal)?;
        let files: Vec<File> = serde_json::from_slice(&json.into_inner()).map_err(error)?;
        let flags = files.into_iter().map(|file| Ok(!file.path.is_empty() && select(file)?));
        let flags = flags.collect::<Result<Vec<bool>>>()?;
        if flags.contains(&true) {
            selected.push(FilteredEngineData::try_new(rows, flags).map_err(error)?);
        }
    }
    Ok(selected)
}
