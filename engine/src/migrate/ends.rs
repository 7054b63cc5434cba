//! Both ends of a migration, and what each calls a table.

use drover_common::job::Verify;
use drover_connector_api::database::Access;
use drover_connector_api::migration::{Destination, Migration, Patterns, SchemaSource, SourceTable};
use drover_connector_api::schema::Column;

use super::folder::TableFolders;

/// This is the job's source, whose plan depends on the target too.
#[derive(Clone)]
pub struct Ends {
    pub source: Access,
    pub schema: &'static dyn SchemaSource,
    pub target: MigrationTarget,
    pub patterns: Patterns,
    pub overwrite: bool,
    pub keep_owners: bool,
    pub verify: Verify,
}

#[derive(Clone)]
pub enum MigrationTarget {
    Database(Access),
    Folders(TableFolders),
}

impl Ends {
    pub fn migration(&self) -> Migration<'_> {
        let destination = match self.target_database() {
            Some(target) if target.is_same_system(&self.source) => Destination::SameSystem(target),
            Some(_) => Destination::OtherSystem,
            None => Destination::Files,
        };
        Migration {
            source: &self.source,
            destination,
            patterns: &self.patterns,
            makes_tables: self.verify != Verify::Only && self.target_database().is_some(),
            overwrite: self.overwrite,
            keep_owners: self.keep_owners,
        }
    }

    pub fn target_database(&self) -> Option<&Access> {
        match &self.target {
            MigrationTarget::Database(target) => Some(target),
            MigrationTarget::Folders(_) => None,
        }
    }

    pub fn is_within_one_system(&self) -> bool {
        self.target_database().is_some_and(|target| target.is_same_system(&self.source))
    }

    /// A target of the source's own system computes generated columns itself.
    pub fn copied<'a>(&self, table: &'a SourceTable) -> impl Iterator<Item = &'a Column> + Clone + use<'a> {
        let computes = self.is_within_one_system();
        table.schema.columns.iter().filter(move |column| !(computes && column.is_generated))
    }

    /// As SQL for a database, and else as the name of a folder.
    pub fn target_table(&self, table: &SourceTable) -> String {
        match self.target_database() {
            Some(_) if self.is_within_one_system() => table.sql.clone(),
            Some(target) => target.database.quote(&table.schema.name),
            None => table.name.clone(),
        }
    }

    /// The name of a column in the target.
    pub fn target_column(&self, _table: &SourceTable, column: &Column) -> String {
        column.name.clone()
    }

    /// Where its rows are loaded and verified.
    pub fn loaded_table(&self, table: &SourceTable) -> String {
        table.staged_as.clone().unwrap_or_else(|| self.target_table(table))
    }

    /// A query for the copied columns, on either end.
    pub fn select(&self, end: &Access, table: &SourceTable) -> String {
        let from = match (std::ptr::eq(end, &self.source), self.is_within_one_system()) {
            (true, _) => table.from.clone(),
            (false, true) => table.from.replacen(&table.sql, &self.loaded_table(table), 1),
            (false, false) => self.loaded_table(table),
        };
        format!("SELECT {} FROM {from}", end.database.quote_all(self.copied(table).map(|column| &column.name)))
    }
}
