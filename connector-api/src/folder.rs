//! Files that a writer makes, and that can be read back with their types.

use std::sync::Arc;

use drover_common::job::sync::OtherPartitions;
use drover_common::{Params, Result};
use serde::{Deserialize, Serialize};

use crate::{Context, Sink, Source};

/// Reads a writer's `path`, and the keys of its store and format.
pub type OpenFolder = fn(&Params, &Context) -> Result<Arc<dyn Folder>>;

/// A store and a format.
pub trait Folder: Send + Sync {
    /// Without `overwrite`, the sink refuses a set that has files.
    fn sink(&self, files: &FileSet, overwrite: bool) -> Box<dyn Sink>;

    fn source(&self, files: &FileSet) -> Box<dyn Source>;
}

/// The files of one name in one folder of the store.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FileSet {
    /// As a job writes it.
    pub path: String,
    pub file_name: String,
}

/// Makes a sink for the target. The parameters have the keys of its store and format.
pub type MakeFileSink = fn(&FileTarget, &Params, &Context) -> Result<Box<dyn Sink>>;

/// Where one table's rows go.
#[derive(Clone, Debug)]
pub struct FileTarget {
    /// A file, `-`, or a folder that ends in `/`.
    pub path: String,
    pub existing: Existing,
    /// Unless it is empty, it takes the place of the key `partitionBy`.
    pub partition_by: Vec<String>,
    pub other_partitions: OtherPartitions,
    /// Whether no rows at all may replace those of a folder.
    pub may_empty: bool,
}

/// What becomes of the files that a target has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Existing {
    Refuse,
    Replace,
    AddTo,
}
