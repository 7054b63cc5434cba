//! A migration's masks. Each names a column of any table, or follows a table's name or pattern and a dot.

use std::collections::HashMap;

use drover_common::job::sync::Mask;
use drover_common::{Error, Params, Result};
use drover_connector_api::changes::{Alteration, AlterationKind};
use drover_connector_api::database::{Access, Probe};
use drover_connector_api::migration::SourceTable;
use drover_connector_api::schema::Column;
use globset::{GlobBuilder, GlobMatcher};

use crate::entries::full_name;
use crate::lineage::Lineage;
use crate::mask::{self, Hasher, Masks, names_column};

#[derive(Clone, Default)]
pub struct MigrationMasks {
    /// Those that name a table come last, and so count most.
    rules: Vec<Rule>,
    pub hasher: Option<Hasher>,
    /// They are those of a sync file's followed tables.
    pub are_of_sync_file: bool,
}

#[derive(Clone)]
struct Rule {
    written: String,
    table: Option<GlobMatcher>,
    column: String,
    mask: Mask,
}

impl Rule {
    /// A log may name a table only with its schema.
    fn takes(&self, table: &SourceTable) -> bool {
        let without_schema = table.name.split_once('.').map(|(_, name)| name);
        let mut names = [table.name.as_str(), table.schema.name.as_str()].into_iter().chain(without_schema);
        self.table.as_ref().is_none_or(|pattern| names.any(|name| pattern.is_match(name)))
    }

    fn has_wildcard(&self) -> bool {
        self.table.as_ref().is_some_and(|pattern| pattern.glob().glob().contains(['*', '?']))
    }

    fn columns<'a>(&'a self, table: &'a SourceTable) -> impl Iterator<Item = &'a String> {
        let is_taken = self.takes(table);
        let names = table.schema.columns.iter().map(|column| &column.name);
        names.filter(move |name| is_taken && names_column(&self.column, name))
    }
}

impl MigrationMasks {
    pub fn read(params: &Params) -> Self {
        let rule = |(written, mask): (String, Mask)| {
            let (table, column) =
                written.rsplit_once('.').map_or((None, &*written), |(table, name)| (Some(table), name));
            let table = table
                .map(|table| GlobBuilder::new(table).case_insensitive(true).build())
                .transpose()
                .map_err(|why| params.refuse("mask", why))
                .ok()?;
            let (table, column) = (table.map(|pattern| pattern.compile_matcher()), column.to_owned());
            Some(Rule { written, table, column, mask })
        };
        let mut rules: Vec<Rule> = Mask::read_all(params).into_iter().filter_map(rule).collect();
        rules.sort_by_key(|rule| rule.table.is_some());
        let hasher = Hasher::read(params, rules.iter().any(|rule| rule.mask == Mask::Hash));
        Self { hasher, rules, are_of_sync_file: false }
    }

    /// What the user does to follow with other masks.
    pub fn way_to_start_over(&self) -> &'static str {
        match self.are_of_sync_file {
            true => {
                "Run the file with `follow: release`, drop its followed tables in the target, and run it again with \
                 masks that suit the new schema"
            }
            false => "Use --release, and migrate again with --overwrite and masks that suit the new schema",
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// Those of some of a table's columns.
    pub fn of_columns<'a>(&self, table: &SourceTable, columns: impl Iterator<Item = &'a Column>) -> Masks {
        let mut masks = self.of(table);
        columns.filter_map(|column| masks.remove_entry(&column.name)).collect()
    }

    /// The table and the column of each mask that names its table without a wildcard.
    pub fn of_named_tables(&self) -> Vec<(String, String)> {
        let hidden = |rule: &Rule| Some((rule.table.as_ref()?.glob().glob().to_owned(), rule.column.clone()));
        self.rules.iter().filter(|rule| !rule.has_wildcard()).filter_map(hidden).collect()
    }

    /// A split's own label may show values of a masked key.
    pub fn label(&self, table: &SourceTable, own: String, number: usize) -> String {
        if self.of(table).is_empty() { own } else { format!("{}, split {number}", table.name) }
    }

    fn of(&self, table: &SourceTable) -> Masks {
        self.rules.iter().flat_map(|rule| rule.columns(table).map(|name| (name.clone(), rule.mask.clone()))).collect()
    }

    /// For a target that repeats a foreign key's cascades by itself, and so must find the same rows.
    pub fn check_cascade(&self, ends: &[(String, String); 2]) -> Result<()> {
        let [own, parents] = ends.each_ref().map(|(table, column)| {
            let table = SourceTable { name: table.clone(), ..SourceTable::default() };
            self.rules
                .iter()
                .rfind(|rule| rule.takes(&table) && names_column(&rule.column, column))
                .map(|rule| &rule.mask)
        });
        match (own, parents) {
            (None, None) | (Some(Mask::Hash), Some(Mask::Hash)) => Ok(()),
            _ => {
                let [own, parents] = ends.each_ref().map(|(table, column)| format!("{table}.{column}"));
                Err(Error::user(format!("changes of {parents} cascade to {own}, so mask both with hash, or neither")))
            }
        }
    }

    /// For a follower: refuses a change of the schema after which a secret could get through, or rows that were masked
    /// before it would differ from those masked after it. A log tells of a new name as a drop and an addition.
    pub fn check_alteration(&self, Alteration { table, kind, .. }: &Alteration) -> Result<()> {
        let has_column =
            |rule: &Rule| table.schema.columns.iter().any(|column| names_column(&rule.column, &column.name));
        let is_upset = |rule: &&Rule| match kind {
            AlterationKind::NewTable => rule.has_wildcard() && !rule.takes(table) && has_column(rule),
            AlterationKind::DroppedTable => rule.table.is_some() && !rule.has_wildcard() && rule.takes(table),
            AlterationKind::RelabelledColumn(_) => false,
            AlterationKind::NewColumn(name)
            | AlterationKind::WiderColumn(name)
            | AlterationKind::PaddedColumn(name, _)
            | AlterationKind::ReplacedColumn { name, .. }
            | AlterationKind::DroppedColumn(name) => rule.takes(table) && names_column(&rule.column, name),
        };
        self.rules.iter().find(is_upset).map_or(Ok(()), |rule| {
            let advice = self.way_to_start_over();
            Err(Error::user(format!("the mask of {} may no longer hide what it did. {advice}", rule.written)))
        })
    }

    /// A table shows its children's rows as its own, but they are copied one by one. So each needs its parent's masks.
    pub async fn check_children(&self, source: &Access, tables: &[SourceTable]) -> Result<()> {
        let names_tables = self.rules.iter().any(|rule| rule.table.is_some());
        let Some(catalog) = source.connector.table_catalog.filter(|_| names_tables) else { return Ok(()) };
        let listing = catalog.list(&mut Probe::new(&mut source.session(&[])?, 0)).await?;
        let lineage = Lineage::of(&listing);
        let listed: HashMap<String, _> = listing.tables.iter().map(|table| (full_name(table), table)).collect();
        for table in tables {
            let Some(child) = listed.get(&table.name).copied() else { continue };
            let masked = self.of(table);
            let is_bare = |rule: &Rule| {
                let is_named = |name: &String| names_column(&rule.column, name);
                table.schema.columns.iter().any(|column| is_named(&column.name)) && !masked.keys().any(is_named)
            };
            for parent in lineage.upwards_from(child).into_iter().skip(1) {
                let parent = SourceTable { name: full_name(parent), ..SourceTable::default() };
                if let Some(Rule { written, column, .. }) =
                    self.rules.iter().find(|rule| rule.takes(&parent) && is_bare(rule))
                {
                    return Err(Error::user(format!(
                        "the mask of {written} misses the rows that {} has in {child}. Mask {column} of {child} too, or \
                         of all tables. If they are followed already: {}",
                        parent.name,
                        self.way_to_start_over(),
                        child = table.name
                    )));
                }
            }
        }
        Ok(())
    }

    /// Refuses a mask that names no column, or does not suit one.
    pub async fn check(&self, source: &Access, tables: &[SourceTable]) -> Result<()> {
        let is_idle = |rule: &&Rule| tables.iter().all(|table| rule.columns(table).next().is_none());
        Error::join(self.rules.iter().filter(is_idle).map(|rule| {
            let advice = if rule.table.is_some() { ". A partitioned table goes by its partitions' names" } else { "" };
            Error::user(format!("mask names {}, but there is no such column{advice}", rule.written))
        }))?;
        self.check_children(source, tables).await?;
        let mut session = source.session(&[])?;
        for table in tables {
            let masks = self.of(table);
            if masks.is_empty() {
                continue;
            }
            let is_required = |name: &String| table.schema.column(name).is_some_and(|column| !column.is_nullable);
            if let Some((name, _)) = masks.iter().find(|(name, mask)| **mask == Mask::Null && is_required(name)) {
                return Err(Error::user(format!("{}.{name} is NOT NULL; mask it with hash or a constant", table.name)));
            }
            let sql = format!("SELECT {} FROM {} WHERE 1 = 0", source.database.quote_all(masks.keys()), table.from);
            let columns = Probe::new(&mut session, 0).schema(sql).await?;
            mask::resolve(&masks, &columns, &table.schema.key).map_err(|error| error.context(&table.name))?;
        }
        Ok(())
    }
}
