//! A table's keys, indexes and foreign keys.

use std::collections::HashMap;

use drover_connector_api::migration::Losses;
use drover_connector_api::schema::{self, Column, Index, IndexPart};

use super::layout::{Field, Layout, MOST_KEY_PARTS, Stored};
use super::names::{IndexNames, usable};
use crate::mysql::database::shown::ForeignKey;
use crate::mysql::quote;

const MOST_INDEXES: usize = 64;

pub fn foreign_keys(layout: &Layout, all: &HashMap<&str, &Layout>, losses: &mut Losses) -> Vec<ForeignKey> {
    let carry = |key: &schema::ForeignKey| {
        let carried = foreign_key(layout, key, all.get(key.parent.as_str())?);
        carried.map_err(|what| losses.add(what, &layout.table.name, &key.name)).ok()
    };
    layout.table.foreign_keys.iter().filter_map(carry).collect()
}

/// The error says what is lost.
fn foreign_key(child: &Layout, key: &schema::ForeignKey, parent: &Layout) -> Result<ForeignKey, &'static str> {
    const NO_KEY: &str = "foreign keys to what is not a unique key of the same type";
    // The columns must be in the order of the parent's index.
    let unique = parent.table.indexes.iter().filter(|index| index.is_unique).map(columns_of);
    let mut candidates = [parent.table.key.clone()].into_iter().chain(unique);
    let is_the_key = |columns: &Vec<String>| {
        columns.len() == key.parent_columns.len() && columns.iter().all(|column| key.parent_columns.contains(column))
    };
    let parent_columns = candidates.find(|columns| is_the_key(columns) && parent.holds_whole(columns)).ok_or(NO_KEY)?;
    let own = |other: &String| Some(key.columns.get(key.parent_columns.iter().position(|one| one == other)?)?.clone());
    let columns: Vec<String> = parent_columns.iter().filter_map(own).collect();
    let fields = || columns.iter().filter_map(|column| child.field(column));
    let parent_fields = parent_columns.iter().filter_map(|column| parent.field(column));
    if !child.holds_whole(&key.columns) || !fields().zip(parent_fields).all(|(own, other)| are_alike(own, other)) {
        return Err(NO_KEY);
    }
    if key.rules.contains("SET DEFAULT")
        || key.rules.contains("SET NULL") && fields().any(|own| !own.column.is_nullable)
    {
        return Err("foreign keys that set a default, or NULL where there may be none");
    }
    let name = Some(usable(&key.name)).filter(|name| !name.is_empty());
    Ok(ForeignKey {
        name: name.unwrap_or_else(|| usable(&format!("{}_{}_fkey", child.table.name, columns.join("_")))),
        columns,
        database: None,
        parent: key.parent.clone(),
        parent_columns,
        rules: key.rules.clone(),
    })
}

fn are_alike(one: &Field, other: &Field) -> bool {
    let comparison = |field: &Field| (field.is_binary(), field.column.ignores_trailing_spaces);
    match (&one.stored, &other.stored) {
        (Stored::Bounded(_), Stored::Bounded(_)) => comparison(one) == comparison(other),
        (one, other) => one == other,
    }
}

fn columns_of(index: &Index) -> Vec<String> {
    index.parts.iter().map(|part| part.column.clone()).collect()
}

/// A counter and a foreign key each need an index that starts with their columns, and get one if there is none.
pub fn definitions(
    layout: &Layout,
    foreign_keys: &[ForeignKey],
    counter: Option<&Column>,
    losses: &mut Losses,
) -> Vec<String> {
    let table = layout.table;
    let key = (!table.key.is_empty()).then(|| Index::unique(table.key.clone()));
    let mut keys = Keys { layout, names: IndexNames::new(), definitions: Vec::new(), whole_starts: Vec::new() };
    let mut indexes: Vec<&Index> = key.iter().chain(&table.indexes).collect();
    indexes.sort_by_key(|index| !index.is_unique);
    let needed = counter.map(|column| vec![column.name.clone()]).into_iter();
    let needed: Vec<Vec<String>> = needed.chain(foreign_keys.iter().map(|key| key.columns.clone())).collect();
    for (place, index) in indexes.into_iter().enumerate() {
        let is_unique = index.is_unique && layout.holds_whole(&columns_of(index));
        let name = if index.name.is_empty() { columns_of(index).join("_") } else { index.name.clone() };
        if place + needed.len() >= MOST_INDEXES {
            losses.add("indexes beyond a table's 64", &table.name, &name);
            continue;
        }
        if index.is_unique && !is_unique {
            losses.add("the uniqueness of keys that the target cannot hold or tell apart", &table.name, &name);
        }
        let kind = match is_unique {
            true if place == 0 && table.has_primary_key() => Kind::Primary,
            true => Kind::Unique,
            false => Kind::Plain,
        };
        keys.add(kind, &name, &index.parts[..index.parts.len().min(MOST_KEY_PARTS)]);
    }
    for columns in needed {
        if !keys.whole_starts.iter().any(|start| start.starts_with(&columns)) {
            keys.add(Kind::Whole, &columns.join("_"), &Index::unique(columns.clone()).parts);
        }
    }
    keys.definitions
}

#[derive(PartialEq)]
enum Kind {
    Primary,
    Unique,
    /// Not unique, but on whole values.
    Whole,
    Plain,
}

struct Keys<'a> {
    layout: &'a Layout<'a>,
    names: IndexNames,
    definitions: Vec<String>,
    /// Of each, the columns before the first of which it has only a prefix.
    whole_starts: Vec<Vec<String>>,
}

impl Keys<'_> {
    fn add(&mut self, kind: Kind, name: &str, parts: &[IndexPart]) {
        let columns: Vec<&str> = parts.iter().map(|part| part.column.as_str()).collect();
        let prefixes = if kind == Kind::Plain { self.layout.prefixes(&columns) } else { vec![None; parts.len()] };
        let whole = parts.iter().zip(&prefixes).take_while(|(_, prefix)| prefix.is_none());
        self.whole_starts.push(whole.map(|(part, _)| part.column.clone()).collect());
        let part = |(part, prefix): (&IndexPart, Option<u32>)| {
            let prefix = prefix.map(|length| format!("({length})")).unwrap_or_default();
            format!("{}{prefix}{}", quote::name(&part.column), if part.is_descending { " DESC" } else { "" })
        };
        let parts = parts.iter().zip(prefixes).map(part).collect::<Vec<_>>().join(", ");
        self.definitions.push(match kind {
            Kind::Primary => format!("PRIMARY KEY ({parts})"),
            Kind::Unique => format!("UNIQUE KEY {} ({parts})", quote::name(&self.names.free(name))),
            Kind::Whole | Kind::Plain => format!("KEY {} ({parts})", quote::name(&self.names.free(name))),
        });
    }
}
