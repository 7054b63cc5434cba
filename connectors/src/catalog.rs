//! What a database implements so that a job for it can be put together by picking from lists.

use arrow::datatypes::{DataType, Field};
use async_trait::async_trait;
use drover_common::job::{Datasources, Findings};
use drover_common::{Error, Params, Result};
use drover_proto::{ColumnPair, Database, Fit, Mapping};
use futures::future::BoxFuture;
use serde_json::{Map, Value};

use crate::convert::{fit, holds_numbers};
use crate::inspection::type_of;
use crate::registry::CATALOGS;
use crate::sql::scheme_of;
use crate::{Context, FileAccess};

pub const MOST_TABLES: usize = 10_000;
pub const SAMPLE_ROWS: usize = 10;
/// The server cuts values to this length, so that a large one never travels.
pub const SAMPLE_CHARS: usize = 200;

/// One read-only session. Tables, filters and expressions are SQL, as in a job.
#[async_trait]
pub trait Catalog: Send {
    /// Up to [`MOST_TABLES`] tables and views, named as a job would name them.
    async fn tables(&mut self) -> Result<Vec<String>>;

    async fn columns(&mut self, table: &str) -> Result<Vec<ListedColumn>>;

    /// The type of one entry of a select list. After an error the session can still be used.
    async fn expression(&mut self, table: &str, sql: &str) -> Result<Field>;

    /// Up to [`SAMPLE_ROWS`] rows, as the server's own text. An empty filter is none.
    async fn sample(&mut self, table: &str, columns: &[ListedColumn], filter: &str) -> Result<Vec<Row>>;

    /// The SQL for a text.
    fn constant(&self, text: &str) -> String;
}

pub type Row = Vec<Option<String>>;

pub struct ListedColumn {
    /// As the system's source would describe it.
    pub field: Field,
    /// Its name as a job writes it.
    pub sql: String,
    pub leads: Option<Index>,
    /// It takes no NULL, and has no default.
    pub is_required: bool,
    pub is_generated: bool,
}

/// The best index that a column comes first in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Index {
    Primary,
    Unique,
    Other,
}

/// A connection that has yet to be made.
pub type Opening = BoxFuture<'static, Result<Box<dyn Catalog>>>;

pub struct System {
    /// Its plugins' names, without `reader` and `writer`.
    pub name: &'static str,
    pub title: &'static str,
    /// Those of its URLs.
    pub schemes: &'static [&'static str],
    pub example_url: &'static str,
    /// Reads `jdbcUrl`, `username`, `password` and `session`.
    pub open: fn(&Params, &Context) -> Result<Opening>,
}

/// The system of a datasource, by its `type` or else by its URL.
pub fn system_of(datasources: &Datasources, name: &str) -> Option<&'static System> {
    let written = |key| {
        let value = datasources.written(name, key)?;
        value.as_str().or_else(|| value.get(0)?.as_str()).map(|text| text.trim().to_lowercase())
    };
    let kind = written("type").or_else(|| scheme_of(&written("jdbcUrl")?))?;
    CATALOGS.iter().find(|system| system.name == kind || system.schemes.contains(&kind.as_str()))
}

pub fn open(database: &Database, datasources: &Datasources, files: FileAccess) -> Result<Opening> {
    let Database { datasource, system, jdbc_url, username, password } = database;
    let typed = [("jdbcUrl", jdbc_url), ("username", username), ("password", password)];
    let (system, keys) = if datasource.is_empty() {
        let keys: Map<_, _> = typed.into_iter().map(|(key, text)| (key.into(), Value::from(text.as_str()))).collect();
        (CATALOGS.iter().find(|known| known.name == system), keys)
    } else if typed.iter().all(|(_, text)| text.is_empty()) {
        (system_of(datasources, datasource), datasources.fetch(datasource).map_err(Error::user)?)
    } else {
        return Err(Error::user("give either a datasource, or a URL and a login"));
    };
    let system = system.ok_or_else(|| {
        let names: Vec<&str> = CATALOGS.iter().map(|system| system.name).collect();
        Error::user(format!("tables can be listed only for these systems: {}", names.join(", ")))
    })?;
    let findings = Findings::default();
    let opening = (system.open)(&findings.params("", &keys), &Context { files, ..Context::default() });
    findings.finish().and(opening)
}

/// The column whose ranges are cheapest to read: the first of the best index, if its type has a natural order.
pub fn split_key(columns: &[ListedColumn]) -> Option<&ListedColumn> {
    let is_ordered = |field: &Field| match field.data_type() {
        DataType::Utf8 if !holds_numbers(field) => fit::is_plain_text(field),
        other => !matches!(other, DataType::Boolean | DataType::List(_) | DataType::Binary),
    };
    let candidates = columns.iter().filter(|column| column.leads.is_some() && is_ordered(&column.field));
    candidates.min_by_key(|column| (column.leads, !column.field.data_type().is_integer()))
}

/// A table of the source, whose columns are being mapped to a target's.
pub struct Mapper<'a> {
    pub catalog: &'a mut dyn Catalog,
    pub table: &'a str,
    pub columns: &'a [ListedColumn],
}

impl Mapper<'_> {
    /// A mapping that cannot work is no error, but a pair with a problem.
    pub async fn pair(&mut self, mapping: Mapping, targets: &[ListedColumn]) -> Result<ColumnPair> {
        let Mapping { target, source, constant } = mapping;
        let to = targets.iter().map(|column| &column.field).find(|field| *field.name() == target);
        let to = to.ok_or_else(|| Error::user(format!("the target has no column {target}")))?;
        let mut pair = ColumnPair { target, target_type: type_of(to), ..ColumnPair::default() };
        let found = if constant {
            pair.source = self.catalog.constant(&source);
            // A variable has no value yet.
            if source.contains("${") { Ok(Fit::Unspecified) } else { fit::of_constant(&source, to) }
        } else {
            let from = match self.columns.iter().find(|column| column.sql == source) {
                Some(column) => Ok(column.field.clone()),
                None => self.catalog.expression(self.table, &source).await,
            };
            (pair.source, pair.source_type) = (source, from.as_ref().map(type_of).unwrap_or_default());
            from.map(|from| fit::of_types(&from, to))
        };
        match found {
            Ok(fit) => pair.set_fit(fit),
            Err(error) if error.is_passing() => return Err(error),
            Err(error) => (pair.fit, pair.problem) = (Fit::Impossible.into(), error.to_string()),
        }
        Ok(pair)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::convert::field;

    fn suggested(columns: &[(DataType, &str, Option<Index>)]) -> Option<String> {
        let listed = |(data_type, name, leads): &(DataType, &str, Option<Index>)| ListedColumn {
            field: field(name, data_type.clone(), name),
            sql: (*name).to_owned(),
            leads: *leads,
            is_required: false,
            is_generated: false,
        };
        split_key(&columns.iter().map(listed).collect::<Vec<_>>()).map(|column| column.sql.clone())
    }

    #[test]
    fn the_split_key_is_the_ordered_column_with_the_best_index() {
        use DataType::{Boolean, Int32, Utf8};
        let (primary, other) = (Some(Index::Primary), Some(Index::Other));
        assert_eq!(suggested(&[(Int32, "int", other), (Utf8, "text", primary)]).unwrap(), "text");
        assert_eq!(suggested(&[(Utf8, "text", other), (Int32, "int", other)]).unwrap(), "int");
        assert_eq!(suggested(&[(Int32, "int", None), (Boolean, "bool", other), (Utf8, "jsonb", other)]), None);
    }
}
