//! Settles the names that are to be in lower case, that the target cannot have, or that would clash there.

use std::collections::{HashMap, HashSet};

use crate::migration::{Inventory, Losses, SchemaTarget};
use crate::schema::TableSchema;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Named {
    /// Or a view or a sequence.
    Table,
    Column,
}

/// New names by old ones.
type Renaming = HashMap<String, String>;

pub struct Naming<'a> {
    pub is_lowercase: bool,
    pub target: Option<&'a dyn SchemaTarget>,
}

pub fn settle(
    Inventory { tables, objects, losses, .. }: &mut Inventory,
    is_lowercase: bool,
    target: Option<&dyn SchemaTarget>,
) {
    let naming = Naming { is_lowercase, target };
    let others = objects.views.iter().map(|view| &view.name).chain(objects.sequences.iter().map(|one| &one.name));
    // A folder is named with its table's schema, and tables of two schemas may share their own name.
    let own = tables.iter().map(|table| if target.is_some() { &table.schema.name } else { &table.name });
    let relations = naming.of(Named::Table, own.collect(), others.collect(), "", losses);
    let mut columns = HashMap::new();
    for table in tables.iter() {
        let names = table.schema.columns.iter().map(|column| &column.name).collect();
        let own = if target.is_some() { &table.schema.name } else { &table.name };
        columns.insert(own.clone(), naming.of(Named::Column, names, Vec::new(), &relations[own], losses));
    }
    for table in tables {
        if target.is_none() {
            table.schema.name.clone_from(&table.name);
        }
        rename_table(&mut table.schema, &relations, &columns, is_lowercase);
        if target.is_none() {
            table.name.clone_from(&table.schema.name);
        }
    }
    let others = objects.views.iter_mut().map(|view| &mut view.name);
    others.chain(objects.sequences.iter_mut().map(|one| &mut one.name)).for_each(|name| drop(rename(name, &relations)));
    objects.is_lowercase = is_lowercase;
}

impl Naming<'_> {
    fn wanted(&self, name: &str) -> String {
        if self.is_lowercase { name.to_lowercase() } else { name.to_owned() }
    }

    pub fn usual(&self, named: Named, name: &str) -> String {
        let wanted = self.wanted(name);
        self.target.map(|target| target.usable_name(named, &wanted)).unwrap_or(wanted)
    }

    /// Of names that clash, one that needs no change is kept, and the others get a number. Those of `later` give way.
    fn of<'n>(
        &self,
        named: Named,
        mut first: Vec<&'n String>,
        mut later: Vec<&'n String>,
        table: &str,
        losses: &mut Losses,
    ) -> Renaming {
        let folds = named == Named::Column && self.target.is_some_and(|target| target.ignores_case_of_columns());
        for names in [&mut first, &mut later] {
            names.sort_by_cached_key(|name| (self.usual(named, name) != **name, (*name).clone()));
        }
        let (mut taken, mut renaming) = (HashSet::new(), Renaming::new());
        for name in first.into_iter().chain(later) {
            let base = self.usual(named, name);
            let numbered = |number: u32| {
                let starts = base.char_indices().map(|(end, _)| end).chain([base.len()]).rev();
                starts.map(|end| format!("{}_{number}", &base[..end])).find(|name| self.usual(named, name) == *name)
            };
            let mut candidates = [base.clone()].into_iter().chain((2..).map_while(numbered));
            let is_free = |name: &String| {
                !name.is_empty() && taken.insert(if folds { name.to_lowercase() } else { name.clone() })
            };
            let new = candidates.find(is_free).unwrap_or_default();
            if new != self.wanted(name) {
                let what = "names that the target cannot have, or has already";
                let change = format!("{name} is now {new}");
                if table.is_empty() { losses.add(what, &change, "") } else { losses.add(what, table, &change) }
            }
            renaming.insert(name.clone(), new);
        }
        renaming
    }
}

/// Returns the old name, if it is another.
fn rename(name: &mut String, renaming: &Renaming) -> Option<String> {
    let new = renaming.get(name).filter(|new| *new != name)?;
    Some(std::mem::replace(name, new.clone()))
}

fn rename_table(
    table: &mut TableSchema,
    relations: &Renaming,
    columns: &HashMap<String, Renaming>,
    is_lowercase: bool,
) {
    let own = &columns[&table.name];
    table.renamed_from = rename(&mut table.name, relations);
    for column in &mut table.columns {
        column.renamed_from = rename(&mut column.name, own);
    }
    let indexed = table.indexes.iter_mut().flat_map(|index| &mut index.parts).map(|part| &mut part.column);
    let partitioning = table.partitioning.iter_mut().flat_map(|by| &mut by.columns);
    let referring = table.foreign_keys.iter_mut().flat_map(|key| &mut key.columns);
    table.key.iter_mut().chain(indexed).chain(partitioning).chain(referring).for_each(|name| drop(rename(name, own)));
    for key in &mut table.foreign_keys {
        let Some(parents) = columns.get(&key.parent) else { continue };
        key.parent_columns.iter_mut().for_each(|name| drop(rename(name, parents)));
        rename(&mut key.parent, relations);
    }
    // The target numbers those of these that clash.
    let parts = (table.indexes.iter_mut().map(|index| &mut index.name))
        .chain(table.expression_indexes.iter_mut().map(|index| &mut index.name))
        .chain(table.foreign_keys.iter_mut().map(|key| &mut key.name))
        .chain(table.checks.iter_mut().map(|check| &mut check.name))
        .chain(table.partitioning.iter_mut().flat_map(|by| &mut by.partitions).map(|(name, _)| name));
    parts.filter(|_| is_lowercase).for_each(|name| *name = name.to_lowercase());
}
