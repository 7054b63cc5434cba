//! Files as the target: one file or folder for the job's only table, or else a folder for each table.

use std::sync::Arc;

use drover_common::job::sync::{Mode, SyncTables, TableOptions};
use drover_common::job::{Findings, Plugin};
use drover_common::{Error, Params, Result};
use drover_connector_api::folder::{Existing, FileTarget, MakeFileSink};
use drover_connector_api::{Connectors, Context, Sink};
use serde::{Deserialize, Serialize};

use crate::table_sinks::{TableSinks, folder_name};

/// As a table's `to`: the target's folder itself.
const THE_FOLDER: &str = ".";

#[derive(Clone)]
pub struct FileEnd {
    path: String,
    plugin: Plugin,
    make: MakeFileSink,
    context: Context,
    /// If the path is that of the one table.
    only: Option<Placement>,
}

/// Where and how one table is written. It is stored in splits and receipts, so it has no path, which may hold a login.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Placement {
    /// Below the target's path. Empty for that path itself.
    folder: String,
    existing: Existing,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    partition_by: Vec<String>,
}

impl Placement {
    fn of(folder: String, options: &TableOptions) -> Self {
        let existing = match options.mode() {
            Mode::Overwrite => Existing::Replace,
            Mode::Append | Mode::Incremental => Existing::AddTo,
            _ => Existing::Refuse,
        };
        Self { folder, existing, partition_by: options.partition_by.clone() }
    }
}

impl FileEnd {
    pub fn read(
        plugin: &Plugin,
        params: &Params,
        tables: &SyncTables,
        connectors: Connectors,
        context: &Context,
    ) -> Result<Self> {
        let make = connectors.iter().find_map(|connector| connector.file_sink);
        let make = make.ok_or_else(|| params.error("", "this program has no connector for files"))?;
        let (path, mut options) = (params.required_text("path"), tables.defaults.clone());
        tables.entries.iter().for_each(|entry| options.overlay(&entry.options));
        let is_one_table = matches!(&tables.entries[..], [entry] if !entry.is_pattern());
        let is_whole_path =
            !path.ends_with('/') || tables.all_options().any(|one| one.to.as_deref() == Some(THE_FOLDER));
        if is_whole_path && !is_one_table {
            let advice = "For several, give a folder that ends in /, and each table gets a folder in it";
            return Err(params.error("", format!("this path takes one table, by its name. {advice}")));
        }
        let only = is_whole_path.then(|| Placement::of(String::new(), &options));
        let end = Self { path, plugin: plugin.clone(), make, context: context.clone(), only };
        // This has the keys checked.
        let sample = end.only.clone().unwrap_or_else(|| Placement::of("table".to_owned(), &tables.defaults));
        make(&end.target(sample), params, context)?;
        Ok(end)
    }

    fn target(&self, Placement { folder, existing, partition_by }: Placement) -> FileTarget {
        let path = if folder.is_empty() { self.path.clone() } else { format!("{}{folder}/", self.path) };
        FileTarget { path, existing, partition_by }
    }

    fn sink_at(&self, placement: Placement) -> Result<Box<dyn Sink>> {
        let findings = Findings::default();
        let params = findings.params(&self.plugin.key, &self.plugin.parameter);
        let sink = (self.make)(&self.target(placement), &params, &self.context)?;
        findings.finish().map(|_| sink)
    }

    /// What the splits of the table with this name in the target have as `into.table`.
    pub fn address(&self, name: &str, options: &TableOptions) -> Result<String> {
        let placement = self.only.clone().unwrap_or_else(|| Placement::of(folder_name(name), options));
        serde_json::to_string(&placement).map_err(Error::internal)
    }

    pub fn sink(&self, address: &str) -> Result<Box<dyn Sink>> {
        self.sink_at(serde_json::from_str(address).map_err(Error::internal)?)
    }

    pub fn is_one_path(&self) -> bool {
        self.only.is_some()
    }

    /// The sink of a job that has only one.
    pub fn only_sink(&self) -> Result<Option<Box<dyn Sink>>> {
        self.only.clone().map(|placement| self.sink_at(placement)).transpose()
    }

    pub fn sinks(&self) -> TableSinks {
        let end = self.clone();
        TableSinks(Arc::new(move |address: &str| end.sink(address)))
    }
}
