//! What a job of many tables asks of a database: it lists, describes and alters them in a few queries for all.

use std::collections::HashMap;

use async_trait::async_trait;
use drover_common::{Params, Result};

use super::{Access, Probe};
use crate::folder::Existing;
use crate::schema::{Column, TableSchema};
use crate::sql::Size;
use crate::{Context, Sink};

#[async_trait]
pub trait TableCatalog: Send + Sync {
    /// Every table and view of the database, but for the system's own. It waits for no lock.
    async fn list(&self, probe: &mut Probe<'_>) -> Result<Listing>;

    /// One for each of the tables.
    async fn describe(&self, probe: &mut Probe<'_>, tables: &[&ListedTable]) -> Result<Vec<Description>>;

    /// Fails if the user may read only some columns of a table, and `describe` leaves out the others.
    async fn refuse_hidden_columns(&self, _probe: &mut Probe<'_>, _tables: &[&ListedTable]) -> Result<()> {
        Ok(())
    }

    /// Whether a column of this system takes values that another does not, though their neutral types are the same.
    fn outgrows(&self, _source: &Column, _target: &Column) -> bool {
        false
    }

    /// Whether a column can be widened to a decimal of this precision and scale, or to one without a size.
    fn has_decimal(&self, size: Option<(u32, u32)>) -> bool {
        matches!(size, Some((..=38, _)))
    }

    /// The statements that make the changes, and keep all else that the table has. `table` is SQL.
    async fn alter_statements(&self, target: &Access, table: &str, changes: &Changes) -> Result<Vec<String>>;

    /// Statements that keep a script of those from holding up the tables' readers for long.
    fn alter_preamble(&self) -> Vec<String> {
        Vec::new()
    }

    /// What moves the tables' counters past their rows, if the server does not do so itself. None is moved back.
    async fn counters(&self, _probe: &mut Probe<'_>, _tables: &[&ListedTable]) -> Result<Counters> {
        Ok(Counters::default())
    }

    /// For a system whose tables have no definition. Such a target is never described or altered.
    fn collection_sink(&self) -> Option<MakeCollectionSink> {
        None
    }
}

/// Makes a sink for one such table. The parameters have the target's URL and login.
pub type MakeCollectionSink = fn(&CollectionTarget, &Params, &Context) -> Result<Box<dyn Sink>>;

#[derive(Clone, Debug)]
pub struct CollectionTarget {
    pub name: String,
    pub existing: Existing,
    /// `Some` if a row replaces the one with the same values in these columns, or else with the system's own key.
    pub merges_on: Option<Vec<String>>,
    /// What replaces it may have less than half as many rows.
    pub allows_shrinking: bool,
}

#[derive(Debug, Default)]
pub struct Listing {
    /// Where a new table with a bare name goes. `None` if the system has no schemas.
    pub current_schema: Option<String>,
    pub schemas: Vec<String>,
    pub tables: Vec<ListedTable>,
    /// By a table's id: the ids of those that show its rows as their own, since it is their partition or heir.
    pub parents: HashMap<String, Vec<String>>,
}

#[derive(Clone, Debug, Default)]
pub struct ListedTable {
    /// Tells it from the others, in the connector's own way.
    pub id: String,
    /// Unquoted. `None` if the system has no schemas.
    pub schema: Option<String>,
    pub name: String,
    /// Its name alone finds it.
    pub is_visible: bool,
    /// A view or a partition, whose rows another table has too.
    pub is_derived: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Description {
    /// Its columns and its key. A column is of the type `Other` if only its reader can tell.
    pub schema: TableSchema,
    /// `None` unless it stores all its rows itself.
    pub size: Option<Size>,
    /// See `SourceTable::from`.
    pub from: String,
    /// The user may insert, and nothing about it needs a writer's special care: no trigger, rule, policy or partition.
    pub is_plain: bool,
    /// The columns to which the server gives a value of its own if a row has none.
    pub defaulted: Vec<String>,
    /// If `schema.key` does not tell: the columns or expressions by which a new row replaces an old one.
    pub merge_key: Vec<String>,
    /// The ids of the tables that its foreign keys refer to.
    pub parents: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Changes {
    /// That of `declared` in the new columns.
    pub dialect: &'static str,
    pub added: Vec<Column>,
    /// Each as it is, and as it is to be.
    pub widened: Vec<(Column, Column)>,
}

#[derive(Debug, Default)]
pub struct Counters {
    pub statements: Vec<String>,
    /// The names of those that the user has no right to move.
    pub denied: Vec<String>,
}

/// A row's first values, with NULL as the empty text.
pub fn cells<const N: usize>(row: &super::TextRow) -> [String; N] {
    std::array::from_fn(|place| row.get(place).cloned().flatten().unwrap_or_default())
}
