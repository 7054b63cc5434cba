//! The little SQL that Drover's features ask a database in, and that a job's `column` and `where` are written in.
//!
//! A query reads one collection, or one other query. It may group, count, and take the least, the most or the sum.

mod condition;
mod parse;
mod pipeline;

use std::collections::HashSet;

use mongodb::bson::Bson;

pub use self::condition::Condition;
pub use self::parse::select;
use super::kind::Kind;

/// Gives each collection's name and kind.
pub const COLLECTIONS: &str = "SHOW COLLECTIONS";
/// Gives the server's time in UTC.
pub const CLOCK: &str = "SHOW CLOCK";

/// The names that lead to a value, from the document down. Empty for the document itself.
pub type Path = Vec<String>;

#[derive(Clone, Debug)]
pub struct Select {
    pub items: Vec<Item>,
    pub relation: Relation,
    pub filter: Condition,
    pub groups: Vec<Path>,
    pub limit: Option<i64>,
}

#[derive(Clone, Debug)]
pub enum Relation {
    Collection(String),
    Query(Box<Select>),
}

#[derive(Clone, Debug)]
pub struct Item {
    pub name: String,
    pub value: Expression,
}

#[derive(Clone, Debug)]
pub enum Expression {
    Star,
    /// With the type that the job gives it.
    Field(Path, Option<Kind>),
    Constant(Bson),
    /// Each result is a whole number.
    Case(Vec<(Condition, Bson)>, Bson),
    /// An accumulator of `$group`, and its argument.
    Total(&'static str, Box<Expression>),
}

impl Select {
    /// All documents of a collection.
    pub fn of(collection: String, items: Vec<Item>) -> Self {
        let relation = Relation::Collection(collection);
        Self { items, relation, filter: Condition::Always(true), groups: Vec::new(), limit: None }
    }

    pub fn collection(&self) -> &str {
        match &self.relation {
            Relation::Collection(name) => name,
            Relation::Query(inner) => inner.collection(),
        }
    }

    /// Its rows are not the collection's documents.
    pub fn is_summary(&self) -> bool {
        self.has_totals() || matches!(self.relation, Relation::Query(_))
    }

    fn has_totals(&self) -> bool {
        !self.groups.is_empty() || self.items.iter().any(|item| matches!(item.value, Expression::Total(..)))
    }

    /// Whether each column's name tells which item it is of.
    pub fn has_distinct_names(&self) -> bool {
        let mut names = HashSet::new();
        let is_distinct = |item: &Item| !matches!(item.value, Expression::Star) && names.insert(item.name.clone());
        self.items.len() == 1 || self.items.iter().all(is_distinct)
    }

    /// It only picks documents and fields, so that ranges of `_id` can be read apart.
    pub fn is_plain(&self) -> bool {
        let is_computed = |item: &Item| matches!(item.value, Expression::Case(..));
        !self.is_summary() && self.limit.is_none() && !self.items.iter().any(is_computed)
    }
}

pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
