//! Makes one table of several files and their partitions. The files may have gained, lost or reordered columns, and
//! may differ in their types.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Fields};
use drover_common::{Error, Result};
use drover_connector_api::columns::UNNAMED;
use drover_connector_api::convert::{self, nested};

use super::partitions::{self, value_of};
use super::selection::Key;
use super::survey::{FileColumns, Found, Surveyed};

const MOST_SHOWN: usize = 20;

/// The columns that are read.
#[derive(Default)]
pub struct MergedSchema {
    /// How each is found in a file, or else among its partitions.
    pub keys: Vec<Key>,
    /// Each with a type that holds its values from every file.
    pub fields: Fields,
    /// By their places: the same types with the names that files give to the fields of structs, where those differ.
    pub stored_types: HashMap<usize, DataType>,
    /// For the report.
    pub notes: Vec<String>,
}

impl MergedSchema {
    /// `keys` are the job's, or empty for all columns. `None` if no file has any.
    pub fn of(files: &[Surveyed], keys: &[Key]) -> Result<Option<Self>> {
        let mut seen = HashSet::new();
        let parts =
            files.iter().flat_map(|Surveyed { file, parts }| parts.iter().map(move |(_, columns)| (file, columns)));
        let kinds: Vec<(&Found, &Arc<FileColumns>)> =
            parts.clone().filter(|(_, columns)| seen.insert(Arc::as_ptr(columns))).collect();
        let Some(&(first, first_columns)) = kinds.first() else { return Ok(None) };
        let mut all: Vec<Key> = first_columns.names.iter().cloned().map(Key::Name).collect();
        for (file, columns) in &kinds[1..] {
            let admitted = if keys.is_empty() {
                unite(&mut all, first_columns, columns)
            } else {
                refuse_moved(keys, first_columns, columns)
            };
            admitted.map_err(|advice| {
                let (here, there) = (listed(&columns.names), listed(&first_columns.names));
                let problem = format!("the file has the columns {here}, but {} has {there}; {advice}", first.shown);
                Error::user(problem).context(&file.shown)
            })?;
        }
        let keys = if keys.is_empty() { with_partitions(all, files) } else { keys.to_vec() };
        super::limits::check_columns(keys.len())?;

        let (mut fields, mut lacking) = (vec![None::<FieldRef>; keys.len()], HashMap::new());
        for (_, columns) in kinds {
            let places = places_in(&keys, columns);
            for (known, new) in
                fields.iter_mut().zip(&places).filter_map(|(known, &at)| Some((known, &columns.fields[at?])))
            {
                *known = Some(known.as_ref().map_or_else(|| new.clone(), |known| convert::widened(known, new)));
            }
            lacking
                .insert(Arc::as_ptr(columns), (0..keys.len()).filter(|&key| places[key].is_none()).collect::<Vec<_>>());
        }
        let (mut values, mut unfilled) = (vec![None::<Vec<&str>>; keys.len()], vec![None::<&str>; keys.len()]);
        for (file, columns) in parts {
            for &key in &lacking[&Arc::as_ptr(columns)] {
                match value_of(&file.partition, name_of(&keys[key])) {
                    Some(value) => values[key].get_or_insert_default().extend(value),
                    None => unfilled[key] = unfilled[key].or(Some(&file.shown)),
                }
            }
        }
        let describe = |((key, stored), values): ((&Key, Option<FieldRef>), Option<Vec<&str>>)| {
            let in_folders = values.map(|values| convert::plain_field(name_of(key), partitions::type_of(&values)));
            match (stored, in_folders) {
                (Some(stored), Some(in_folders)) => Ok(without_nulls(convert::widened(&stored, &in_folders))),
                (Some(stored), None) => Ok(without_nulls(stored)),
                (None, Some(in_folders)) => Ok(without_nulls(Arc::new(in_folders))),
                (None, None) => Err(Error::user(format!(
                    "column names {}, which no file and no partition has; {} has {}",
                    name_of(key),
                    first.shown,
                    listed(&first_columns.names)
                ))),
            }
        };
        let fields: Fields = keys.iter().zip(fields).zip(values).map(describe).collect::<Result<_>>()?;
        let note = |(field, file): (&FieldRef, Option<&str>)| {
            Some(format!("Column {} is NULL for the files that lack it, such as {}.", field.name(), file?))
        };
        let notes = fields.iter().zip(unfilled).filter_map(note).take(MOST_SHOWN).collect();
        Ok(Some(Self { keys, fields, notes, ..Self::default() }))
    }
}

/// Empty for an index.
pub fn name_of(key: &Key) -> &str {
    if let Key::Name(name) = key { name } else { "" }
}

/// The place among `names` that each key means. A name is looked for as it is spelt, and then in any case.
pub fn places_of(keys: &[Key], names: &[String]) -> Vec<Option<usize>> {
    let mut places: Vec<_> =
        keys.iter().map(|key| if let Key::Index(index) = key { Some(*index) } else { None }).collect();
    let mut is_taken = vec![false; names.len()];
    for spelling in [str::to_owned as fn(&str) -> String, str::to_lowercase] {
        let mut free = HashMap::<String, VecDeque<usize>>::new();
        for (place, name) in names.iter().enumerate().filter(|(place, _)| !is_taken[*place]) {
            free.entry(spelling(name)).or_default().push_back(place);
        }
        for (found, key) in places.iter_mut().zip(keys).filter(|(found, _)| found.is_none()) {
            *found = free.get_mut(&spelling(name_of(key))).and_then(VecDeque::pop_front);
            found.iter().for_each(|&place| is_taken[place] = true);
        }
    }
    places
}

/// The same among the columns that are read of a file.
pub fn places_in(keys: &[Key], columns: &FileColumns) -> Vec<Option<usize>> {
    let among_read =
        |place: usize| columns.projection.as_ref().map_or(Some(place), |read| read.binary_search(&place).ok());
    places_of(keys, &columns.names).into_iter().map(|place| among_read(place?)).collect()
}

/// Adds to `all` the columns that only this file has. The error is advice.
fn unite(all: &mut Vec<Key>, first: &FileColumns, file: &FileColumns) -> Result<(), String> {
    let known: HashSet<usize> = places_of(all, &file.names).into_iter().flatten().collect();
    let is_unnamed = first.fields.iter().chain(&file.fields).any(|field| field.metadata().contains_key(UNNAMED));
    if known.is_empty() || is_unnamed && file.names != first.names {
        return Err("narrow path to the files of one table".to_owned());
    }
    let new = file.names.iter().enumerate().filter(|(place, _)| !known.contains(place));
    all.extend(new.map(|(_, name)| Key::Name(name.clone())));
    Ok(())
}

/// An index is a place. If a name has another place in another file, its values would land in another column.
fn refuse_moved(keys: &[Key], first: &FileColumns, file: &FileColumns) -> Result<(), String> {
    let is_same = |name: &str, other: &str| name == other || name.to_lowercase() == other.to_lowercase();
    let has = |names: &[String], name: &str| names.iter().any(|other| is_same(other, name));
    for key in keys {
        if let &Key::Index(index) = key
            && let (Some(here), Some(there)) = (file.names.get(index), first.names.get(index))
            && !is_same(here, there)
            && (has(&first.names, here) || has(&file.names, there))
        {
            return Err(format!(
                "index {index} would be {here} in one and {there} in the other; list the columns by name"
            ));
        }
    }
    Ok(())
}

/// A partition that `path` spells out is no column, as in Spark, unless several paths differ in it.
fn with_partitions(mut keys: Vec<Key>, files: &[Surveyed]) -> Vec<Key> {
    let mut known: HashSet<String> = keys.iter().map(|key| name_of(key).to_lowercase()).collect();
    for Surveyed { file, .. } in files {
        for (place, (name, _)) in file.partition.iter().enumerate() {
            let differs = || value_of(&files[0].file.partition, name) != value_of(&file.partition, name);
            if (place >= file.fixed_values || differs()) && known.insert(name.to_lowercase()) {
                keys.push(Key::Name(name.clone()));
            }
        }
    }
    keys
}

/// What holds no value in any file is text.
pub fn without_nulls(field: FieldRef) -> FieldRef {
    let as_text = &mut |leaf: &DataType| if leaf.is_null() { DataType::Utf8 } else { leaf.clone() };
    let data_type = nested::map_leaf_types(field.data_type(), as_text);
    if data_type == *field.data_type() { field } else { Arc::new(convert::plain_field(field.name(), data_type)) }
}

fn listed(names: &[String]) -> String {
    match names.split_at_checked(MOST_SHOWN) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
