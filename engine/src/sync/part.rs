//! What a split says of each of its tables. This is stored: add fields with a default, and rename none.

use drover_common::Result;
use drover_common::job::sync::Mode;
use drover_common::work::{Spec, Split};
use drover_connector_api::Query;
use drover_connector_api::database::{Access, Url};
use drover_connector_api::sql::{Located, NamedTarget, ReaderKeys, Relation};
use drover_proto::TableCounts;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::mask::Masks;
use crate::refresh::Comparing;
use crate::rounding::Scales;

/// One table, or some of its rows. A split's spec is a list of these.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Part {
    /// Its two names, for people.
    pub source: String,
    pub target: String,
    pub mode: Mode,
    pub rows: Rows,
    #[serde(default, skip_serializing_if = "Masks::is_empty")]
    pub masks: Masks,
    #[serde(default, skip_serializing_if = "Scales::is_empty")]
    pub scales: Scales,
    pub into: NamedTarget,
    /// See `WriterKeys::merges_on`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merges_on: Option<Vec<String>>,
    /// See `WriterKeys::exact_texts`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exact_texts: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mirror: Option<Comparing>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Rows {
    /// It is read in a session that all small tables share.
    Query {
        head: String,
        tail: String,
        /// Locks the split's tables, and lists those whose rows the snapshot no longer sees.
        guard: Option<String>,
    },
    /// A split of the reader that the table has to itself.
    Planned { selection: Selection, split: Split },
    /// The same, for an incremental table, with its keys.
    New { selection: Selection, split: Split, options: Map<String, Value> },
    /// A split of the source's files, and the columns that are kept.
    File {
        split: Split,
        columns: Vec<String>,
        /// Where earlier releases stored the part's.
        #[serde(default, skip_serializing_if = "Scales::is_empty")]
        scales: Scales,
    },
}

impl Rows {
    pub fn of(Query { head, tail }: Query, guard: Option<String>) -> Self {
        Self::Query { head, tail: tail.unwrap_or_default(), guard }
    }
}

/// Some columns and rows of a table or of a query. All of it is SQL.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    pub table: Option<String>,
    pub query: Option<String>,
    pub columns: String,
    pub filter: Option<String>,
}

impl Selection {
    /// A job's query runs as it is written if it can, so that it keeps its order.
    pub fn query(&self) -> Query {
        let from = match (&self.query, &self.filter) {
            (Some(query), None) if self.columns == "*" => {
                return Query { head: format!("{query}\n"), tail: Some(String::new()) };
            }
            (Some(query), _) => format!("({query}\n) drover_query"),
            (None, _) => self.table.clone().unwrap_or_default(),
        };
        let filter = self.filter.as_ref().map(|filter| format!(" WHERE ({filter}\n)")).unwrap_or_default();
        Query { head: format!("SELECT {}", self.columns), tail: Some(format!(" FROM {from}{filter}")) }
    }

    pub fn relation(&self) -> Relation {
        self.table.clone().map_or_else(|| Relation::Query(self.query().sql()), Relation::Table)
    }

    /// The keys of a reader of just these rows. `name` is what its messages call them.
    pub fn keys(&self, source: &Access, name: &str) -> ReaderKeys<Url> {
        let mut keys = source.keys_for_tables([&name.to_owned()]);
        keys.inputs.iter_mut().for_each(|input| (input.relation, input.place) = (self.relation(), name.to_owned()));
        if self.table.is_some() {
            (keys.columns.value, keys.written_columns) = (self.columns.clone(), self.columns.clone());
            keys.filter = self.filter.clone().map(|value| Located { value, place: format!("the where of {name}") });
        }
        keys
    }
}

impl Part {
    /// As a reader and a writer are given it.
    pub fn as_split(&self) -> Result<Split> {
        Ok(Split { table: 0, label: self.source.clone(), estimated_rows: 0, spec: Spec::new(self)? })
    }
}

/// The line of the job's report to which a part's rows count, and its name.
pub fn table_line(part: &Split) -> Result<(String, TableCounts)> {
    #[derive(Deserialize)]
    struct Line {
        source: String,
        target: String,
        mode: Mode,
    }
    let Line { source, target, mode } = part.spec.decode()?;
    Ok((target, TableCounts { source, mode: mode.name().to_owned(), ..TableCounts::default() }))
}

/// The tables that a split writes, as SQL for the target. None if its rows only wait in staging tables.
pub fn target_tables(split: &Split) -> Result<Vec<String>> {
    let parts = split.spec.decode::<Vec<Part>>()?.into_iter();
    Ok(parts.filter(|part| !matches!(part.mode, Mode::Overwrite | Mode::Mirror)).map(|part| part.into.table).collect())
}
