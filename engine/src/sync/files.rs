//! Files as the target: one file or folder for the job's only table, or else a folder for each table.
//!
//! A database's collections have no definition either, and so are written in the same way.

use std::sync::Arc;

use drover_common::job::sync::{Mode, OtherPartitions, SyncTables, TableOptions};
use drover_common::job::{Findings, Plugin};
use drover_common::{Error, Params, Result};
use drover_connector_api::database::tables::{CollectionTarget, MakeCollectionSink};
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
    make: Make,
    context: Context,
    /// If the path is that of the one table.
    only: Option<Placement>,
}

#[derive(Clone, Copy)]
enum Make {
    Files(MakeFileSink),
    Collections(MakeCollectionSink),
}

/// Where and how one table is written. It is stored in splits and receipts, so it has no path, which may hold a login.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Placement {
    /// Below the target's path. Empty for that path itself. For a collection, its name.
    folder: String,
    existing: Existing,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    partition_by: Vec<String>,
    #[serde(default)]
    other_partitions: OtherPartitions,
    /// For collections: see [`CollectionTarget`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    merges_on: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    allows_shrinking: bool,
}

impl Placement {
    fn of(folder: String, options: &TableOptions) -> Self {
        let existing = match options.mode() {
            Mode::Overwrite => Existing::Replace,
            Mode::Append | Mode::Upsert | Mode::Incremental => Existing::AddTo,
            _ => Existing::Refuse,
        };
        let allows_shrinking = options.allow_shrink == Some(true);
        let is_whole_table = options.filter.is_none() && options.query.is_none();
        let usual = if is_whole_table { OtherPartitions::Refuse } else { OtherPartitions::Keep };
        let (partition_by, other_partitions) =
            (options.partition_by.clone(), options.other_partitions.unwrap_or(usual));
        Self { folder, existing, partition_by, other_partitions, merges_on: None, allows_shrinking }
    }

    fn of_collection(name: &str, options: &TableOptions) -> Self {
        let merges_on = matches!(options.mode(), Mode::Upsert | Mode::Incremental).then(|| options.key.clone());
        Self { merges_on, ..Self::of(name.to_owned(), options) }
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
        let end = Self { path, plugin: plugin.clone(), make: Make::Files(make), context: context.clone(), only };
        // This has the keys checked.
        let sample = end.only.clone().unwrap_or_else(|| Placement::of("table".to_owned(), &tables.defaults));
        end.make(sample, params).map(|_| end)
    }

    pub fn of_collections(
        plugin: &Plugin,
        params: &Params,
        make: MakeCollectionSink,
        context: &Context,
    ) -> Result<Self> {
        let (plugin, make, context) = (plugin.clone(), Make::Collections(make), context.clone());
        let end = Self { path: String::new(), plugin, make, context, only: None };
        end.make(Placement::of_collection("table", &TableOptions::default()), params).map(|_| end)
    }

    pub fn has_collections(&self) -> bool {
        matches!(self.make, Make::Collections(_))
    }

    fn make(&self, placement: Placement, params: &Params) -> Result<Box<dyn Sink>> {
        let Placement { folder, existing, partition_by, other_partitions, merges_on, allows_shrinking } = placement;
        match self.make {
            Make::Files(make) => {
                let path = if folder.is_empty() { self.path.clone() } else { format!("{}{folder}/", self.path) };
                let target = FileTarget { path, existing, partition_by, other_partitions, may_empty: allows_shrinking };
                make(&target, params, &self.context)
            }
            Make::Collections(make) => {
                make(&CollectionTarget { name: folder, existing, merges_on, allows_shrinking }, params, &self.context)
            }
        }
    }

    fn sink_at(&self, placement: Placement) -> Result<Box<dyn Sink>> {
        let findings = Findings::default();
        let params = findings.params(&self.plugin.key, &self.plugin.parameter);
        let sink = self.make(placement, &params)?;
        findings.finish().map(|_| sink)
    }

    /// What the splits of the table with this name in the target have as `into.table`.
    pub fn address(&self, name: &str, options: &TableOptions) -> Result<String> {
        let placement = match self.make {
            Make::Files(_) => self.only.clone().unwrap_or_else(|| Placement::of(folder_name(name), options)),
            Make::Collections(_) => Placement::of_collection(name, options),
        };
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
