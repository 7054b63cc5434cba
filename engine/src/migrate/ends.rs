//! Both ends of a migration, and what each calls a table.

use drover_common::job::Verify;
use drover_connector_api::database::Access;
use drover_connector_api::migration::{
    Conversion, Destination, Migration, Named, Patterns, Reshaping, SchemaSource, SchemaTarget, SourceTable,
};
use drover_connector_api::schema::Column;

use super::folder::TableFolders;
use super::masks::MigrationMasks;

/// This is the job's source, whose plan depends on the target too.
#[derive(Clone)]
pub struct Ends {
    pub source: Access,
    pub schema: &'static dyn SchemaSource,
    pub target: MigrationTarget,
    pub patterns: Patterns,
    pub reshaping: Reshaping,
    pub masks: MigrationMasks,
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
            Some(target) if self.is_within_one_system() => Destination::SameSystem(target),
            Some(_) => Destination::OtherSystem,
            None => Destination::Files,
        };
        let dialect = |end: &Access| end.connector.catalog.map(|catalog| catalog.dialect());
        Migration {
            source: &self.source,
            destination,
            shares_dialect: self.target_database().is_some_and(|target| dialect(target) == dialect(&self.source)),
            patterns: &self.patterns,
            // A cast reaches other columns by foreign keys.
            makes_tables: (self.verify != Verify::Only || self.reshaping.has_casts())
                && self.target_database().is_some(),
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
        self.schema.recreates_itself()
            && self.target_database().is_some_and(|target| target.is_same_system(&self.source))
    }

    pub fn schema_target(&self) -> Option<&'static dyn SchemaTarget> {
        self.target_database()?.connector.schema_target
    }

    /// The same for a name that is the target's already.
    fn target_name(&self, named: Named, name: &str) -> String {
        self.reshaping.name(named, name, self.schema_target().filter(|_| !self.is_within_one_system()))
    }

    /// A target of the source's own system computes generated columns itself.
    pub fn copied<'a>(&self, table: &'a SourceTable) -> impl Iterator<Item = &'a Column> + Clone + use<'a> {
        let computes = self.is_within_one_system();
        table.schema.columns.iter().filter(move |column| !(computes && column.is_generated))
    }

    /// Those that are copied, but for those that the target computes and that are only compared.
    pub fn written<'a>(&self, table: &'a SourceTable) -> impl Iterator<Item = &'a Column> + Clone + use<'a> {
        self.copied(table).filter(|column| !column.is_generated_by_target)
    }

    /// As SQL for a database, and else as the name of a folder.
    pub fn target_table(&self, table: &SourceTable) -> String {
        match self.target_database() {
            Some(_) if self.is_within_one_system() => table.sql.clone(),
            Some(target) => target.database.quote(&self.target_name(Named::Table, &table.schema.name)),
            None => table.name.clone(),
        }
    }

    /// The name of a column in the target.
    pub fn target_column(&self, _table: &SourceTable, column: &Column) -> String {
        self.target_name(Named::Column, &column.name)
    }

    /// Where its rows are loaded and verified.
    pub fn loaded_table(&self, table: &SourceTable) -> String {
        table.staged_as.clone().unwrap_or_else(|| self.target_table(table))
    }

    /// A query for the copied columns, on either end.
    pub fn select(&self, end: &Access, table: &SourceTable) -> String {
        self.select_of(end, table, self.copied(table))
    }

    /// Its results have the target's names.
    pub fn select_of<'a>(
        &self,
        end: &Access,
        table: &SourceTable,
        columns: impl Iterator<Item = &'a Column>,
    ) -> String {
        let is_source = std::ptr::eq(end, &self.source);
        let from = match (is_source, self.is_within_one_system()) {
            (true, _) => table.from.clone(),
            (false, true) => table.from.replacen(&table.sql, &self.loaded_table(table), 1),
            (false, false) => self.loaded_table(table),
        };
        let item = |column: &Column| match column.renamed_from.as_ref().filter(|_| is_source) {
            Some(own) => format!("{} AS {}", end.database.quote(own), end.database.quote(&column.name)),
            None => end.database.quote(&column.name),
        };
        format!("SELECT {} FROM {from}", columns.map(item).collect::<Vec<_>>().join(", "))
    }
}

/// Each with its place among the columns.
pub fn conversions<'a>(columns: impl Iterator<Item = &'a Column>) -> Vec<(usize, Conversion)> {
    columns.enumerate().filter_map(|(place, column)| Some((place, column.conversion.clone()?))).collect()
}
