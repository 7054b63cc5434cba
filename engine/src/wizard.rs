//! Helps to put a job together by picking from lists, for every connector that has a browser.

use arrow::datatypes::{DataType, Field};
use drover_common::job::{Datasources, Findings};
use drover_common::{Error, Result};
use drover_connector_api::browser::{Browser, Browsing, ListedColumn, Opening};
use drover_connector_api::convert::{fit, holds_numbers};
use drover_connector_api::sql::scheme_of;
use drover_connector_api::{Connector, Connectors, Context, FileAccess};
use drover_proto::{ColumnPair, Database, Fit, Mapping, System};
use serde_json::{Map, Value};

use crate::inspection::type_of;
use crate::migrate;

/// The systems whose tables can be listed.
pub fn systems(connectors: Connectors) -> impl Iterator<Item = (&'static Connector, Browsing)> {
    connectors.iter().filter_map(|connector| Some((connector, connector.browser?)))
}

/// A system, and the kinds of job that its abilities allow.
pub fn describe(system: &Connector, browsing: Browsing) -> System {
    let kinds = |allowed: [bool; 4]| -> Vec<String> {
        let kinds = ["table", "tables", "database", "follow"].into_iter().zip(allowed);
        kinds.filter(|(_, is_allowed)| *is_allowed).map(|(kind, _)| kind.to_owned()).collect()
    };
    let (takes_sql, creates_tables) = (system.database.is_some(), system.schema_target.is_some());
    System {
        name: system.name.to_owned(),
        title: system.title.to_owned(),
        example_url: browsing.example_url.to_owned(),
        has_logins: system.database.is_none_or(|database| database.has_logins()),
        source_of: kinds([
            takes_sql && system.reader.is_some(),
            system.table_catalog.is_some() || system.table_list.is_some(),
            migrate::can_be_source(system),
            system.change_log.is_some(),
        ]),
        target_of: kinds([
            takes_sql && system.writer.is_some(),
            system.table_catalog.is_some() && creates_tables,
            migrate::can_be_target(system),
            system.change_target.is_some(),
        ]),
        creates_tables,
    }
}

/// The system of a datasource, by its `type` or else by its URL.
pub fn system_of(
    connectors: Connectors,
    datasources: &Datasources,
    name: &str,
) -> Option<(&'static Connector, Browsing)> {
    let written = |key| {
        let value = datasources.written(name, key)?;
        value.as_str().or_else(|| value.get(0)?.as_str()).map(|text| text.trim().to_lowercase())
    };
    let kind = written("type").or_else(|| scheme_of(&written("jdbcUrl")?))?;
    systems(connectors).find(|(system, _)| system.name == kind || system.schemes.contains(&kind.as_str()))
}

pub fn open(
    connectors: Connectors,
    database: &Database,
    datasources: &Datasources,
    files: FileAccess,
) -> Result<Opening> {
    let Database { datasource, system, jdbc_url, username, password } = database;
    let typed = [("jdbcUrl", jdbc_url), ("username", username), ("password", password)];
    let (system, keys) = if datasource.is_empty() {
        let keys: Map<_, _> = typed.into_iter().map(|(key, text)| (key.into(), Value::from(text.as_str()))).collect();
        (systems(connectors).find(|(known, _)| known.name == system), keys)
    } else if typed.iter().all(|(_, text)| text.is_empty()) {
        (system_of(connectors, datasources, datasource), datasources.fetch(datasource).map_err(Error::user)?)
    } else {
        return Err(Error::user("give either a datasource, or a URL and a login"));
    };
    let (_, browsing) = system.ok_or_else(|| {
        let names: Vec<&str> = systems(connectors).map(|(system, _)| system.name).collect();
        Error::user(format!("tables can be listed only for these systems: {}", names.join(", ")))
    })?;
    let findings = Findings::default();
    let opening = (browsing.open)(&findings.params("", &keys), &Context { files, ..Context::default() });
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
    pub browser: &'a mut dyn Browser,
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
            pair.source = self.browser.constant(&source);
            // A variable has no value yet.
            if source.contains("${") { Ok(Fit::Unspecified) } else { fit::of_constant(&source, to) }
        } else {
            let from = match self.columns.iter().find(|column| column.sql == source) {
                Some(column) => Ok(column.field.clone()),
                None => self.browser.expression(self.table, &source).await,
            };
            (pair.source, pair.source_type) = (source, from.as_ref().map(type_of).unwrap_or_default());
            from.map(|from| fit::of_types(&from, to))
        };
        match found {
            Ok(fit) => pair.set_fit(fit),
            Err(error) if error.is_retryable() => return Err(error),
            Err(error) => (pair.fit, pair.problem) = (Fit::Impossible.into(), error.to_string()),
        }
        Ok(pair)
    }
}

#[cfg(test)]
mod tests {
    use drover_connector_api::browser::Index;
    use drover_connector_api::convert::field;

    use super::*;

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
