//! A table as `information_schema` has it.

use std::collections::BTreeMap;

use drover_connector_api::schema::{IndexPart, Type};
use drover_connector_api::sql::Size;

use super::{ExactDefault, Shown, types};

#[derive(Default)]
pub struct TableDefinition {
    pub size: Size,
    pub collation: String,
    pub comment: String,
    pub columns: Vec<ColumnDefinition>,
    pub indexes: BTreeMap<String, Index>,
    /// Empty until [`super::Catalog::read_definitions`].
    pub shown: Shown,
}

#[derive(Default)]
pub struct ColumnDefinition {
    pub name: String,
    /// Such as `int(10) unsigned`.
    pub declared: String,
    pub is_nullable: bool,
    pub default: Option<String>,
    /// Where the catalog may have changed `default`, and the server has told what it is.
    pub exact_default: Option<ExactDefault>,
    /// In lower case: `auto_increment`, `on update …`, `virtual generated`.
    pub extra: String,
    pub collation: String,
    pub comment: String,
}

#[derive(Default)]
pub struct Index {
    pub is_unique: bool,
    /// Such as `BTREE` or `FULLTEXT`.
    pub kind: String,
    /// An expression has no column.
    pub parts: Vec<IndexPart>,
}

impl ColumnDefinition {
    pub fn type_name(&self) -> &str {
        self.declared.split(['(', ' ']).next().unwrap_or_default()
    }

    pub fn neutral_type(&self) -> Type {
        types::neutral_type(&self.declared)
    }

    pub fn is_generated(&self) -> bool {
        ["virtual", "stored", "persistent"].iter().any(|word| self.extra.contains(word))
    }

    pub fn is_auto_increment(&self) -> bool {
        self.extra.contains("auto_increment")
    }
}
