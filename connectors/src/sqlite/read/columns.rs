//! Finds the kind of each column of a query's result.
//!
//! A table's column goes by the table's rows, and so has one kind in every query. An expression goes by its function
//! where that tells, and otherwise by the result's first rows.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rusqlite::{Connection, Statement};

use super::survey::{Depth, Survey};
use crate::sqlite::declared::{Declared, Kind};
use crate::sqlite::failure::Fallible;
use crate::sqlite::values::{Chunk, Values};
use crate::sqlite::{SYNTAX, quote};

const SAMPLE_ROWS: usize = 10_000;

/// The kinds of one file's columns, by table and column, as far as they have been asked for.
#[derive(Clone, Default)]
pub struct KnownKinds(Arc<Mutex<Kinds>>);

type Kinds = HashMap<(String, String, Depth), Kind>;

pub struct ResultColumn {
    pub name: String,
    pub declared: Declared,
    /// `None` until the first rows have decided.
    kind: Option<Kind>,
}

impl KnownKinds {
    pub fn columns(&self, sqlite: &Connection, statement: &Statement, depth: Depth) -> Fallible<Vec<ResultColumn>> {
        let mut columns = Vec::new();
        let mut unknown: HashMap<String, Vec<(usize, String)>> = HashMap::new();
        for (place, (column, origin)) in statement.columns().zip(statement.columns_with_metadata()).enumerate() {
            let origin = origin.table_name().zip(origin.origin_name());
            let mut kind = None;
            if let Some((table, name)) = origin {
                kind = self.lock().get(&(table.to_owned(), name.to_owned(), depth)).copied();
                if kind.is_none() {
                    unknown.entry(table.to_owned()).or_default().push((place, name.to_owned()));
                }
            }
            let declared = if origin.is_some() { column.decl_type() } else { type_of_call(column.name()) };
            let declared = Declared::parse(declared.unwrap_or_default());
            columns.push(ResultColumn { name: column.name().to_owned(), declared, kind });
        }
        for (table, wanted) in unknown {
            let names: Vec<&str> = wanted.iter().map(|(_, name)| name.as_str()).collect();
            let surveys = wanted.iter().map(|(place, _)| Survey::new(columns[*place].declared, depth)).collect();
            for ((place, name), kind) in wanted.iter().zip(survey_table(sqlite, &table, &names, surveys, depth)?) {
                // Another thread may have been quicker, and all must agree.
                columns[*place].kind = Some(*self.lock().entry((table.clone(), name.clone(), depth)).or_insert(kind));
            }
        }
        Ok(columns)
    }

    fn lock(&self) -> MutexGuard<'_, Kinds> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Gives no kinds for a virtual table, whose rows may depend on the query's arguments.
fn survey_table(
    sqlite: &Connection,
    table: &str,
    names: &[&str],
    mut surveys: Vec<Survey>,
    depth: Depth,
) -> Fallible<Vec<Kind>> {
    if !sqlite.prepare("SELECT 1 FROM sqlite_schema WHERE name = ?1 AND rootpage > 0")?.exists([table])? {
        return Ok(Vec::new());
    }
    let limit = if depth == Depth::Sample { format!(" LIMIT {SAMPLE_ROWS}") } else { String::new() };
    // An index would give other rows first, depending on the columns that are asked for.
    let sql = format!("SELECT {} FROM {} NOT INDEXED{limit}", quote::names(names), quote::name(table));
    let mut statement = sqlite.prepare(&sql)?;
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next()? {
        for (place, survey) in surveys.iter_mut().enumerate() {
            survey.add(row.get_ref(place)?);
        }
    }
    Ok(surveys.iter().map(Survey::kind).collect())
}

pub fn kinds(columns: &[ResultColumn], first: &Chunk) -> Vec<Kind> {
    let mut surveys: Vec<Survey> = columns.iter().map(|column| Survey::new(column.declared, Depth::Sample)).collect();
    if columns.iter().any(|column| column.kind.is_none()) {
        Values(&first.bytes).enumerate().for_each(|(place, value)| surveys[place % columns.len()].add(value));
    }
    columns.iter().zip(surveys).map(|(column, survey)| column.kind.unwrap_or_else(|| survey.kind())).collect()
}

/// An expression without an alias is named by its text. This is the type of one that is a single call.
fn type_of_call(expression: &str) -> Option<&'static str> {
    let tokens = SYNTAX.tokens(expression);
    let [function, open, arguments @ .., close] = &tokens[..] else { return None };
    let mut depth = 0;
    let stays_inside = arguments.iter().all(|token| {
        depth += i32::from(token.is("(")) - i32::from(token.is(")"));
        depth >= 0
    });
    let casts_to_integer = function.is("cast") && arguments.last().is_some_and(|name| name.is("integer int bigint"));
    match () {
        () if !(open.is("(") && close.is(")") && stays_inside) => None,
        () if function.is("count unixepoch length") || casts_to_integer => Some("INTEGER"),
        () if function.is("datetime") => Some("DATETIME"),
        () if function.is("date") => Some("DATE"),
        () => None,
    }
}
