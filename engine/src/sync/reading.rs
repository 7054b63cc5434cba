//! What is read of each table: its columns, its key and its masks.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema};
use drover_common::job::sync::Mode;
use drover_common::{Error, Result};
use drover_connector_api::database::tables::{Description, ListedTable};
use drover_connector_api::database::{Access, Probe};
use drover_connector_api::schema::{Column, TableSchema, Type};
use drover_connector_api::sql::{Input, ReaderKeys, Relation, trim_end};
use drover_connector_api::{Source, Table, untyped};

use super::Shared;
use super::choice::{Choice, table_sql};
use super::ends::Origin;
use super::part::Selection;
use crate::mask::{self, Masks, names_column};

pub struct ReadTable {
    pub choice: Choice,
    /// Its schema has only the columns that are read, and a key only if all of it is.
    pub description: Description,
    /// The same columns, as the reader gives them.
    pub table: Table,
    /// The names of all its columns.
    pub all_columns: Vec<String>,
    /// Their declared types, if a catalog gives those.
    pub all_types: Vec<String>,
    pub masks: Masks,
}

impl ReadTable {
    pub fn schema(&self) -> &TableSchema {
        &self.description.schema
    }

    /// Whether the column is of a file that declares no type for it, such as the numbers of JSON Lines.
    pub fn is_untyped(&self, column: &str) -> bool {
        self.table.schema.field_with_name(column).ok().and_then(untyped::values).is_some()
    }

    /// What reads these of its columns, from a database.
    pub fn selection(&self, source: &Access, columns: &[String]) -> Selection {
        let list = if columns == self.all_columns && self.choice.listed.is_none() { &[][..] } else { columns };
        selection(source, &self.choice, list)
    }
}

/// No `columns` are all.
pub fn selection(source: &Access, choice: &Choice, columns: &[String]) -> Selection {
    let (database, options) = (source.database, &choice.options);
    Selection {
        table: choice.listed.as_ref().map(|table| table_sql(database, table.schema.as_ref(), &table.name)),
        query: options.query.as_deref().map(trim_end),
        columns: if columns.is_empty() { "*".to_owned() } else { database.quote_all(columns) },
        filter: options.filter.as_ref().map(|filter| trim_end(&database.syntax().bare(filter))),
    }
}

/// A reader of a relation for each choice, which selects none of their columns: the user may have no right to some.
pub fn source_of<'a>(
    source: &Access,
    relations: impl IntoIterator<Item = (&'a Choice, Relation)>,
) -> Result<Box<dyn Source>> {
    let input = |(choice, relation): (&Choice, Relation)| Input {
        connection: 0,
        relation,
        name: choice.name.clone(),
        place: choice.place.clone(),
    };
    let mut keys = ReaderKeys { inputs: relations.into_iter().map(input).collect(), ..source.keys_for_queries() };
    keys.columns.value = "1".to_owned();
    source.database.source(keys, &source.context)
}

/// The one of `names` that a job's text means: in any case, unless only its case tells.
pub fn find_column<'a>(written: &str, names: impl Iterator<Item = &'a String> + Clone) -> Option<&'a String> {
    let mut alike = names.clone().filter(|name| names_column(written, name));
    names.into_iter().find(|name| *name == written).or_else(|| alike.next().filter(|_| alike.next().is_none()))
}

impl Shared {
    /// One for each choice, but none if files are the source and all are empty.
    pub async fn read_tables(&self) -> Result<&[ReadTable]> {
        let read = async {
            let choices = self.choices().await?;
            let (descriptions, tables) = match &self.origin {
                Origin::Database(source) => describe(source, choices).await?,
                Origin::Files(source) => (vec![Description::default()], source.check().await?),
            };
            let may_be_nothing = |choice: &Choice| matches!(choice.mode(), Mode::Append | Mode::Upsert);
            if tables.is_empty() && !choices.iter().all(may_be_nothing) {
                return Err(Error::user("the source is empty, without even a header, so its columns are unknown"));
            }
            let (mut read, mut problems) = (Vec::new(), Vec::new());
            for ((choice, description), table) in choices.iter().zip(descriptions).zip(tables) {
                match read_table(choice, description, &table) {
                    Ok(table) => read.push(table),
                    Err(error) => problems.push(error.context(&choice.name).context(&choice.place)),
                }
            }
            Error::join(problems)?;
            let columns = read.iter().map(|table| (&table.choice, table.all_columns.clone()));
            self.refuse_idle_names("mask", columns, |options| options.masks.keys().collect())?;
            Ok::<_, Error>(read)
        };
        Ok(self.read_tables.get_or_try_init(|| read).await?.as_slice())
    }

    /// A name in `key` that is no column of any table under its entry is a mistake, which would let a secret through.
    pub fn refuse_idle_names<'a>(
        &self,
        key: &str,
        tables: impl Iterator<Item = (&'a Choice, Vec<String>)>,
        names: fn(&drover_common::job::sync::TableOptions) -> Vec<&String>,
    ) -> Result<()> {
        // By the entry. `None` stands for the defaults.
        let mut columns = HashMap::<Option<usize>, HashSet<String>>::new();
        for (choice, own) in tables.filter(|(choice, _)| !names(&choice.options).is_empty()) {
            for entry in choice.entries.iter().copied().map(Some).chain([None]) {
                columns.entry(entry).or_default().extend(own.iter().map(|name| name.to_lowercase()));
            }
        }
        let mut problems = Vec::new();
        for (entry, options) in [None].into_iter().chain((0..).map(Some)).zip(self.tables.all_options()) {
            let Some(known) = columns.get(&entry) else { continue };
            for name in names(options).into_iter().filter(|name| !known.contains(&name.to_lowercase())) {
                let place = entry.map_or("defaults", |entry| self.places[entry].as_str());
                problems.push(Error::user(format!("{key} names {name}, but there is no such column")).context(place));
            }
        }
        Error::join(problems)
    }
}

pub fn is_excluded(choice: &Choice, column: &str) -> bool {
    choice.options.exclude.iter().any(|written| names_column(written, column))
}

/// What the catalog says of each table, and what its reader says, which also proves its rights and its `where`.
async fn describe(source: &Access, choices: &[Choice]) -> Result<(Vec<Description>, Vec<Table>)> {
    let listed: Vec<&ListedTable> = choices.iter().filter_map(|choice| choice.listed.as_ref()).collect();
    let mut found = Vec::new();
    if let Some(catalog) = source.connector.table_catalog {
        let mut session = source.session(&[])?;
        let mut probe = Probe::new(&mut session, 0);
        found = catalog.describe(&mut probe, &listed).await?;
        catalog.refuse_hidden_columns(&mut probe, &listed).await?;
    }
    let mut found = found.into_iter();
    let description = |choice: &Choice| choice.listed.as_ref().and_then(|_| found.next()).unwrap_or_default();
    let descriptions: Vec<Description> = choices.iter().map(description).collect();
    let mut queries = Vec::new();
    for (choice, description) in choices.iter().zip(&descriptions) {
        let read = description.schema.columns.iter().filter(|column| !is_excluded(choice, &column.name));
        let names: Vec<String> = read.map(|column| column.name.clone()).collect();
        queries.push((choice, Relation::Query(selection(source, choice, &names).query().sql())));
    }
    let tables = source_of(source, queries)?.check().await?;
    Ok((descriptions, tables))
}

fn read_table(choice: &Choice, mut description: Description, table: &Table) -> Result<ReadTable> {
    let (known, fields) = (std::mem::take(&mut description.schema), table.schema.fields());
    let all_columns: Vec<String> = match known.columns.is_empty() {
        true => fields.iter().map(|field| field.name().clone()).collect(),
        false => known.columns.iter().map(|column| column.name.clone()).collect(),
    };
    let fields: Vec<FieldRef> = fields.iter().filter(|field| !is_excluded(choice, field.name())).cloned().collect();
    let mut seen = HashSet::new();
    if let Some(repeated) = fields.iter().find(|field| !seen.insert(field.name())) {
        return Err(Error::user(format!("two columns are named {}; give each a name of its own", repeated.name())));
    } else if fields.is_empty() {
        return Err(Error::user("there is no column to copy; leave the table out with `skip: true`"));
    }
    let column = |field: &FieldRef| {
        let is_nullable = !known.key.contains(field.name());
        let unknown = || Column { name: field.name().clone(), is_nullable, ..Column::default() };
        let column = known.column(field.name()).cloned().unwrap_or_else(unknown);
        if column.type_ == Type::Other { Column { type_: Type::of_field(field), ..column } } else { column }
    };
    let columns: Vec<Column> = fields.iter().map(column).collect();
    let names = || columns.iter().map(|column| &column.name);
    let not_read = |name: &String| Error::user(format!("the key has {name}, which is not among the columns read"));
    let key: Vec<String> = match &choice.options.key[..] {
        [] if known.key.iter().all(|part| names().any(|name| name == part)) => known.key.clone(),
        given => {
            let find = |name: &String| find_column(name, names()).cloned().ok_or_else(|| not_read(name));
            given.iter().map(find).collect::<Result<_>>()?
        }
    };
    let table = Table { name: choice.name.clone(), schema: Arc::new(Schema::new(fields)) };
    let masks = mask::resolve(&choice.options.masks, &table.schema, &key)?;
    let mut choice = choice.clone();
    if choice.mode() == Mode::Incremental {
        let written = choice.options.incremental.get("column").and_then(|column| column.as_str());
        let written = written.ok_or_else(|| Error::user("the mode incremental needs a column to follow"))?;
        let column = find_column(written, all_columns.iter())
            .ok_or_else(|| Error::user(format!("column is {written}, but there is no such column")))?;
        if masks.contains_key(column) {
            return Err(Error::user(format!("{column} cannot be masked, since the watermark shows its values")));
        }
        choice.options.incremental.insert("column".to_owned(), column.as_str().into());
    }
    description.schema = TableSchema { columns, key, dialect: known.dialect, ..TableSchema::default() };
    let all_types = known.columns.into_iter().map(|column| column.declared).collect();
    Ok(ReadTable { choice, description, table, all_columns, all_types, masks })
}
