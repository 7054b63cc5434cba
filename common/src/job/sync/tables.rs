//! The keys `tables` and `defaults`. These are stored with the job: add fields with a default, and rename none.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Mask;
use crate::Params;

/// The keys that an incremental table shares with a reader's `incremental`, which the engine reads.
const INCREMENTAL_KEYS: [&str; 5] = ["column", "start", "lag", "maxWait", "lookBack"];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SyncTables {
    pub defaults: TableOptions,
    /// In the file's order.
    pub entries: Vec<TableEntry>,
    /// The name that the job gives its watermark.
    pub watermark: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableEntry {
    /// A table's name, or a pattern.
    pub name: String,
    pub options: TableOptions,
}

/// What the target's table holds afterwards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Mode {
    /// The source's rows. One that has rows already is refused.
    #[default]
    None,
    Append,
    Upsert,
    Overwrite,
    Mirror,
    Incremental,
    Follow,
}

impl Mode {
    pub const ALL: [(&str, Self); 7] = [
        ("none", Self::None),
        ("append", Self::Append),
        ("upsert", Self::Upsert),
        ("overwrite", Self::Overwrite),
        ("mirror", Self::Mirror),
        ("incremental", Self::Incremental),
        ("follow", Self::Follow),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL.iter().find(|(_, mode)| *mode == self).map_or("", |(name, _)| name)
    }
}

/// What an overwrite does with the partitions that it has no rows for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum OtherPartitions {
    #[default]
    Keep,
    Remove,
    /// They may be history that only the target has, or stale copies of rows that have moved.
    Refuse,
}

impl OtherPartitions {
    pub const CHOICES: [(&str, Self); 2] = [("keep", Self::Keep), ("remove", Self::Remove)];
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TableOptions {
    pub mode: Option<Mode>,
    /// The target's name, in which `*` stands for the source's.
    pub to: Option<String>,
    pub filter: Option<String>,
    /// Read in place of a table.
    pub query: Option<String>,
    /// Columns that are neither read nor written.
    pub exclude: Vec<String>,
    pub masks: BTreeMap<String, Mask>,
    /// Columns that the user knows not to be hidden ones under a new name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub harmless: Vec<String>,
    /// The columns by which rows are matched, if not the primary key.
    pub key: Vec<String>,
    pub partition_by: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_partitions: Option<OtherPartitions>,
    pub skip: Option<bool>,
    pub deletes: Option<bool>,
    pub allow_shrink: Option<bool>,
    pub incremental: Map<String, Value>,
}

impl SyncTables {
    pub(super) fn read(root: &Params) -> Self {
        let named = |name: String| TableEntry { name, options: TableOptions::default() };
        let entries: Vec<TableEntry> = match root.value("tables") {
            Some(Value::Object(tables)) => {
                let entry = |(name, keys): (&String, &Value)| {
                    let params = root.nested(&format!("tables.{name}"), Some(keys).filter(|keys| !keys.is_null()));
                    TableEntry { name: name.clone(), options: TableOptions::read(&params) }
                };
                tables.iter().map(entry).collect()
            }
            Some(_) => root.texts("tables").into_iter().map(named).collect(),
            None => Vec::new(),
        };
        if entries.is_empty() {
            root.refuse("tables", "is required; \"*\" takes every table");
        }
        for entry in entries.iter().filter(|entry| entry.is_pattern() && entry.options.query.is_some()) {
            root.refuse(&format!("tables.{}.query", entry.name), "needs a name, and not a pattern");
        }
        let params = root.object("defaults");
        let defaults = TableOptions::read(&params);
        if defaults.query.is_some() {
            params.refuse("query", "belongs to one table");
        }
        Self { defaults, entries, watermark: root.text("watermark") }
    }

    pub fn has_hashes(&self) -> bool {
        self.all_options().any(|options| options.masks.values().any(|mask| *mask == Mask::Hash))
    }

    /// The defaults, and each entry's own.
    pub fn all_options(&self) -> impl Iterator<Item = &TableOptions> {
        [&self.defaults].into_iter().chain(self.entries.iter().map(|entry| &entry.options))
    }
}

impl TableEntry {
    pub fn is_pattern(&self) -> bool {
        self.name.contains(['*', '?'])
    }
}

impl TableOptions {
    fn read(params: &Params) -> Self {
        let given = |key: &&str| Some(((*key).to_owned(), params.text(key)?.into()));
        Self {
            mode: params.choice("mode", &Mode::ALL),
            to: params.text("to"),
            filter: params.text("where"),
            query: params.text("query"),
            exclude: params.texts("exclude"),
            masks: Mask::read_all(params),
            harmless: params.texts("harmless"),
            key: params.texts("key"),
            partition_by: params.texts("partitionBy"),
            other_partitions: params.choice("otherPartitions", &OtherPartitions::CHOICES),
            skip: params.flag("skip"),
            deletes: params.flag("deletes"),
            allow_shrink: params.flag("allowShrink"),
            incremental: INCREMENTAL_KEYS.iter().filter_map(given).collect(),
        }
    }

    /// Lays `later` over these. Masks and excluded columns add up, so that no entry can uncover a column by mistake.
    pub fn overlay(&mut self, later: &Self) {
        let later = later.clone();
        self.mode = later.mode.or(self.mode);
        self.to = later.to.or(self.to.take());
        self.filter = later.filter.or(self.filter.take());
        self.query = later.query;
        self.other_partitions = later.other_partitions.or(self.other_partitions);
        self.skip = later.skip.or(self.skip);
        self.deletes = later.deletes.or(self.deletes);
        self.allow_shrink = later.allow_shrink.or(self.allow_shrink);
        for (own, later) in [(&mut self.key, later.key), (&mut self.partition_by, later.partition_by)] {
            if !later.is_empty() {
                *own = later;
            }
        }
        self.exclude.extend(later.exclude);
        self.masks.extend(later.masks);
        self.harmless.extend(later.harmless);
        self.incremental.extend(later.incremental);
    }

    pub fn mode(&self) -> Mode {
        self.mode.unwrap_or_default()
    }
}
