//! Defines a new table from the columns that a job reads, and from what the source's catalog knows of them.

use std::sync::Arc;

use drover_common::{Error, Result};
use drover_connector_api::Table;
use drover_connector_api::database::{Catalog, Probe, RenewingSession};
use drover_connector_api::schema::{Column, Index, TableSchema, Type};
use drover_connector_api::sql::{Relation, TargetTable};

use super::merging::Merging;
use crate::end::{ReadDatabase, ReaderEnd, WrittenDatabase};

/// A source whose catalog knows more of its columns than its reader tells.
pub struct SourceCatalog {
    source: Arc<ReadDatabase>,
    catalog: &'static dyn Catalog,
}

impl SourceCatalog {
    pub fn of(reader: &ReaderEnd) -> Option<Self> {
        Some(Self { source: reader.database.clone()?, catalog: reader.connector.catalog? })
    }

    pub fn session(&self) -> Result<RenewingSession> {
        self.source.access.session(&[])
    }

    /// The columns that the job reads of one input. They have their key only if all of it is read.
    pub async fn describe(&self, session: &mut RenewingSession, input: usize, read: &Table) -> Result<TableSchema> {
        let ReadDatabase { access, keys } = &*self.source;
        let input = &keys.inputs[input];
        let mut known = match &input.relation {
            Relation::Table(name) => self.catalog.describe(&mut Probe::new(session, input.connection), name).await?,
            _ => TableSchema::default(),
        };
        let items: Vec<String> =
            keys.columns.value.split(',').map(|item| access.database.column_name(item.trim())).collect();
        let is_read =
            |column: &Column| items.iter().any(|item| item == "*" && !column.is_invisible || *item == column.name);
        known.columns.retain(is_read);
        if known.key.iter().any(|part| known.column(part).is_none()) {
            known.key.clear();
        }
        for field in read.schema.fields() {
            if let Some(declared) = self.catalog.declared_type(field).filter(|_| known.column(field.name()).is_none()) {
                known.columns.push(Column {
                    name: field.name().clone(),
                    declared: declared.to_owned(),
                    ..Column::default()
                });
            }
        }
        Ok(TableSchema { dialect: self.catalog.dialect(), ..known })
    }
}

/// Only its key's columns refuse NULL, so that it takes whatever the job reads.
///
/// The source's key and types do not hold for the `edited` columns, which are given by their places.
pub fn define(
    target: &WrittenDatabase,
    merging: &Merging,
    table: &TargetTable,
    read: &Table,
    known: &TableSchema,
    edited: &[usize],
) -> Result<TableSchema> {
    let fields = read.schema.fields();
    let names: Vec<String> = match &target.keys.columns.value {
        Some(names) => names.iter().map(|name| target.access.database.column_name(name)).collect(),
        None => fields.iter().map(|field| field.name().clone()).collect(),
    };
    if names.len() != fields.len() {
        let (given, taken) = (fields.len(), names.len());
        return Err(Error::user(format!("the reader gives {given} columns, but the writer takes {taken}"))
            .context(&table.place));
    }
    let unchanged_place =
        |name: &String| (0..fields.len()).find(|place| fields[*place].name() == name && !edited.contains(place));
    let own_key = known.key.iter().map(unchanged_place);
    let own_key = own_key.collect::<Option<Vec<usize>>>().unwrap_or_default();
    let further_key = merging.further_key(&table.name, &names, &own_key)?;

    let mut columns = Vec::new();
    for (place, (name, field)) in names.iter().zip(fields).enumerate() {
        let original = known.column(field.name()).filter(|_| !edited.contains(&place));
        let type_ = original.map(|column| column.type_.clone()).filter(|type_| *type_ != Type::Other);
        columns.push(Column {
            name: name.clone(),
            type_: type_.unwrap_or_else(|| Type::of_field(field)),
            declared: original.map(|column| column.declared.clone()).unwrap_or_default(),
            is_nullable: !(known.has_primary_key() && own_key.contains(&place)),
            has_trailing_spaces: merging.needs_key,
            ..Column::default()
        });
    }
    let named = |places: Vec<usize>| places.into_iter().map(|place| names[place].clone()).collect::<Vec<_>>();
    let indexes = Vec::from_iter((!further_key.is_empty()).then(|| Index::unique(named(further_key))));
    let (key, merges_rows) = (named(own_key), merging.needs_key);
    Ok(TableSchema { dialect: known.dialect, columns, key, merges_rows, indexes, ..TableSchema::default() })
}
