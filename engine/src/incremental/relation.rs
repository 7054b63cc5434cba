//! The SQL that reads one table, or one query, of an incremental job.

use drover_common::footprint::digest;
use drover_connector_api::Query;
use drover_connector_api::database::CursorSql;
use drover_connector_api::sql::{Input, ReaderKeys, Relation as Origin};

/// What a `querySql` is called inside the query around it.
const QUERY_ALIAS: &str = "drover_query";

pub struct Relation {
    /// Names its position in the watermark.
    pub name: String,
    /// Unless it is a query.
    pub table: Option<String>,
    pub keys: ReaderKeys<()>,
    /// Why splits could give other rows than one query.
    pub why_unsteady: Option<&'static str>,
    /// A digest of the query or the filter, as the job writes it. Another spelling of a table picks the same rows.
    pub selection: String,
    from: String,
}

impl Relation {
    pub fn new(keys: &ReaderKeys<()>, input: &Input, cursors: &dyn CursorSql) -> Self {
        let why_unsteady = keys.why_unsteady(input);
        let mut keys = ReaderKeys { inputs: Vec::new(), connections: Vec::new(), ..keys.clone() };
        let (table, from) = match &input.relation {
            Origin::Table(table) => (Some(table.clone()), table.clone()),
            Origin::Query(sql) => {
                (keys.filter, keys.columns.value, keys.written_columns) = (None, "*".to_owned(), "*".to_owned());
                (None, format!("({sql}) {QUERY_ALIAS}"))
            }
        };
        if keys.columns.value.trim() == "*" {
            keys.columns.value = cursors.all_columns(&from);
        }
        if keys.written_columns.trim() == "*" {
            keys.written_columns.clone_from(&keys.columns.value);
        }
        let name = match input.connection {
            0 => input.name.clone(),
            connection => format!("{} of connection[{connection}]", input.name),
        };
        let selection = digest([keys.select_from("", if table.is_some() { "" } else { &from }, None)]);
        Self { name, table, keys, why_unsteady, selection, from }
    }

    /// Under the job's own filter.
    pub fn select(&self, columns: &str, condition: &str) -> String {
        self.keys.select_from(columns, &self.from, Some(condition))
    }

    /// The job's columns, and `extras` after them.
    pub fn rows(&self, extras: &[String], condition: &str) -> Query {
        let extras: String =
            extras.iter().enumerate().map(|(index, extra)| format!("\n, {extra} AS drover_{index}")).collect();
        let tail = self.select("", condition).replacen("SELECT", "\n", 1);
        Query { head: format!("SELECT {}{extras}", self.keys.columns.value), tail: Some(tail) }
    }
}
