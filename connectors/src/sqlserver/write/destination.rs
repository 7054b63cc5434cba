//! Which columns of a table take those of a source, and by which key its rows are matched.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use drover_common::{Error, Result};
use drover_connector_api::columns;
use drover_connector_api::convert::{Caster, Rules};
use drover_connector_api::database::tables::cells;
use drover_connector_api::sql::unquote;

use crate::sqlserver::connection::Connection;
use crate::sqlserver::dictionary::{ColumnDefinition, Definition};
use crate::sqlserver::quote;
use crate::sqlserver::types::SqlType;

pub struct Request<'a> {
    /// As written.
    pub table: &'a str,
    /// As written. `None` is `*`.
    pub names: Option<&'a [String]>,
    pub by_name: bool,
    /// See `WriterKeys::merges_on`.
    pub merges_on: Option<&'a [String]>,
    /// See `WriterKeys::exact_texts`.
    pub exact_texts: &'a [String],
}

pub struct Destination {
    /// As SQL.
    pub table: String,
    /// It is a table, and has no trigger that might take the place of an insert.
    pub is_plain: bool,
    /// One for each column of the source.
    pub listed: Vec<ColumnDefinition>,
    /// The places of those that take values. The server computes the others.
    pub written: Vec<usize>,
    /// The places of the columns that rows are matched by. Empty for plain inserts.
    pub key: Vec<usize>,
    pub exact_texts: Vec<String>,
}

pub fn missing_table(name: &str) -> Error {
    Error::user(format!("there is no table or view {name} that the account has a right on"))
}

impl Destination {
    pub fn new(definition: &Definition, request: &Request, source: &SchemaRef) -> Result<Self> {
        let listed = list(definition, request, source)?;
        let written: Vec<usize> = (0..listed.len()).filter(|place| !listed[*place].is_generated).collect();
        let catalog = crate::sqlserver::dictionary::catalog_of(request.table).unwrap_or_default();
        let catalog = catalog.strip_suffix('.').map(|name| format!("{}.", quote::name(&unquote(name))));
        let mut destination = Self {
            table: format!("{}{}", catalog.unwrap_or_default(), definition.sql()),
            is_plain: !definition.is_view && !definition.has_triggers,
            listed,
            written,
            key: Vec::new(),
            exact_texts: request.exact_texts.to_vec(),
        };
        destination.check_columns(definition, source)?;
        if let Some(names) = request.merges_on {
            destination.key = destination.find_key(definition, names)?;
        }
        Ok(destination)
    }

    /// Each with its place among the source's columns.
    pub fn columns(&self) -> impl Iterator<Item = (usize, &ColumnDefinition)> {
        self.written.iter().map(|place| (*place, &self.listed[*place]))
    }

    pub fn sets_identity(&self) -> bool {
        self.columns().any(|(_, column)| column.is_identity)
    }

    fn place_of(&self, name: &str) -> Option<usize> {
        self.columns().find(|(_, column)| column.name == name).map(|(place, _)| place)
    }

    fn check_columns(&self, definition: &Definition, source: &SchemaRef) -> Result<()> {
        if self.written.is_empty() {
            return Err(Error::user(format!("the server computes every listed column of {}", self.table)));
        }
        if let Some((_, column)) = self.columns().find(|(_, column)| column.type_ == SqlType::Variant) {
            return Err(Error::user(format!(
                "{} is a sql_variant, whose values would not keep their types; leave it out of column",
                column.name
            )));
        }
        let is_left_out = |column: &&ColumnDefinition| column.is_required() && self.place_of(&column.name).is_none();
        if let Some(column) = definition.columns.iter().find(is_left_out).filter(|_| self.is_plain) {
            return Err(Error::user(format!(
                "{} takes no NULL and has no default, so it must be written",
                column.name
            )));
        }
        let wanted: Vec<DataType> = self.columns().map(|(_, column)| column.type_.data_type()).collect();
        let given = Arc::new(source.project(&self.written).map_err(Error::internal)?);
        Caster::new(&given, &wanted, &Rules::default()).map(drop)
    }

    fn find_key(&self, definition: &Definition, names: &[String]) -> Result<Vec<usize>> {
        let own_name = |name: &String| definition.column(name).map_or(name, |column| &column.name).clone();
        let asked: Vec<String> = names.iter().map(own_name).collect();
        let is_asked = |key: &Vec<String>| {
            asked.is_empty() || key.len() == asked.len() && key.iter().all(|name| asked.contains(name))
        };
        let places = |key: Vec<String>| key.iter().map(|name| self.place_of(name)).collect::<Option<Vec<usize>>>();
        let key = definition.unique_keys().into_iter().filter(is_asked).find_map(places).ok_or_else(|| {
            let on = if asked.is_empty() { String::new() } else { format!(" on ({})", asked.join(", ")) };
            Error::user(format!(
                "rows are matched by a key, but {} has no primary key or unique index{on} among the columns written",
                self.table
            ))
        })?;
        match self.columns().find(|(place, column)| column.is_identity && !key.contains(place)) {
            Some((_, column)) => Err(Error::user(format!(
                "{} is an identity, which the server lets nobody update; match rows by it, or leave it out of column",
                column.name
            ))),
            None => Ok(key),
        }
    }

    /// Before `preSql` empties a table that the account then cannot fill.
    pub async fn check_rights(&self, connection: &mut Connection) -> Result<()> {
        let has = |right: &str| format!("HAS_PERMS_BY_NAME({}, 'OBJECT', '{right}')", quote::text(&self.table));
        let sql = format!("SELECT {}, {}, {}", has("INSERT"), has("SELECT"), has("ALTER"));
        let [inserts, selects, alters] = connection.rows(&sql).await?.first().map(cells::<3>).unwrap_or_default();
        let lacking = match [inserts, selects, alters].map(|answer| answer == "0") {
            [true, _, _] => "INSERT",
            [_, true, _] => "SELECT, which a bulk load needs,",
            [_, _, true] if self.sets_identity() => "ALTER, which writing an identity column needs,",
            _ => return Ok(()),
        };
        Err(Error::user(format!("the account lacks the right {lacking} on {}", self.table)))
    }
}

/// The column that takes each of the source's.
fn list(definition: &Definition, request: &Request, source: &SchemaRef) -> Result<Vec<ColumnDefinition>> {
    let find = |written: &String| {
        let missing = || Error::user(format!("{written} is no column of {}", request.table));
        definition.column(&unquote(written)).ok_or_else(missing)
    };
    let mut listed: Vec<&ColumnDefinition> = match request.names {
        Some(names) => names.iter().map(find).collect::<Result<_>>()?,
        None => definition.columns.iter().filter(|column| !column.is_hidden).collect(),
    };
    let (given, taken) = (source.fields().len(), listed.len());
    listed.retain(|column| given == taken || !column.is_generated);
    if listed.len() != given {
        return Err(Error::user(format!("the reader gives {given} columns, but the writer takes {taken}")));
    }
    let names: Vec<&str> = listed.iter().map(|column| column.name.as_str()).collect();
    if let Some((_, name)) = names.iter().enumerate().find(|(place, name)| names[..*place].contains(name)) {
        return Err(Error::user(format!("{name} is listed twice")));
    }
    let order = columns::order(request.by_name && request.names.is_none(), source, &names)?;
    Ok(order.into_iter().map(|place| listed[place].clone()).collect())
}
