//! The tables that a query can read, and translating its `FROM`.

use sqlparser::ast::{Expr, JoinConstraint, JoinOperator, TableFactor, TableWithJoins};

use super::walk::{Walk, unknown};
use super::{Outcome, Spelling, Value};
use crate::schema::{Column, TableSchema};

/// A table, a view or a query's result.
#[derive(Clone, Default)]
pub struct Relation {
    /// As the target calls it. In a scope, as the query does.
    pub name: String,
    pub columns: Vec<RelationColumn>,
    /// The places of each set of columns that tells its rows apart.
    pub keys: Vec<Vec<usize>>,
}

#[derive(Clone)]
pub struct RelationColumn {
    pub source_name: String,
    pub name: String,
    /// It has SQL only in a scope.
    pub value: Value,
}

/// What is known within one `SELECT`.
#[derive(Default)]
pub struct Scope {
    pub tables: Vec<Relation>,
    /// By the source's names.
    pub results: Vec<(String, Value)>,
    /// The SQL of what it groups by.
    pub groups: Vec<String>,
    pub has_aggregate: bool,
    /// Pairs of columns, as SQL. Rows that agree in the first agree in the second.
    pub implications: Vec<(String, String)>,
}

impl Relation {
    pub fn of(table: &TableSchema) -> Self {
        let column = |column: &Column| RelationColumn {
            source_name: column.source_name().to_owned(),
            name: column.name.clone(),
            value: Value::of_column(column),
        };
        let place = |name: &String| table.columns.iter().position(|column| column.name == *name && !column.is_nullable);
        let keys = table.unique_keys().filter_map(|key| key.into_iter().map(place).collect()).collect();
        Self { name: table.name.clone(), columns: table.columns.iter().map(column).collect(), keys }
    }

    /// The source has accepted the name, so it may differ only where the source ignores case.
    pub fn column(&self, name: &str) -> Option<&RelationColumn> {
        let exact = self.columns.iter().find(|column| column.source_name == name);
        exact.or_else(|| self.columns.iter().find(|column| column.source_name.to_lowercase() == name.to_lowercase()))
    }

    /// For a scope, in which it is called `name` and its columns' names follow `prefix`.
    pub fn bound(&self, name: &str, prefix: &str, spelling: &dyn Spelling) -> Self {
        let mut bound = Self { name: name.to_owned(), ..self.clone() };
        for column in &mut bound.columns {
            column.value.sql = format!("{prefix}{}", spelling.quote(&column.name));
        }
        bound
    }
}

impl Walk<'_> {
    /// Adds the tables to the innermost scope.
    pub fn joined_tables(&mut self, from: &TableWithJoins) -> Outcome<String> {
        let mut sql = self.table(&from.relation)?;
        for join in &from.joins {
            use JoinOperator::*;
            let (kind, constraint) = match &join.join_operator {
                Join(on) | Inner(on) | CrossJoin(on) | StraightJoin(on) => ("JOIN", on),
                Left(on) | LeftOuter(on) => ("LEFT JOIN", on),
                Right(on) | RightOuter(on) => ("RIGHT JOIN", on),
                FullOuter(on) => ("FULL JOIN", on),
                _ => return Err(unknown(join)),
            };
            let earlier = self.scope()?.tables.len();
            let table = self.table(&join.relation)?;
            let condition = match constraint {
                JoinConstraint::On(condition) => {
                    self.note_equalities(condition, kind, earlier)?;
                    self.row_condition(condition)?
                }
                JoinConstraint::None => "TRUE".to_owned(),
                _ => return Err(unknown(join)),
            };
            sql += &format!(" {kind} {table} ON {condition}");
        }
        Ok(sql)
    }

    /// A condition on rows that are not yet grouped.
    pub fn row_condition(&mut self, condition: &Expr) -> Outcome<String> {
        let known = self.references.len();
        let value = self.expression(condition)?;
        self.forget_references(known, self.scopes.len() - 1);
        Ok(self.truth(value)?.sql)
    }

    fn table(&mut self, table: &TableFactor) -> Outcome<String> {
        let (sql, relation, alias) = match table {
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                let sql = self.joined_tables(table_with_joins)?;
                return Ok(if table_with_joins.joins.is_empty() { sql } else { format!("({sql})") });
            }
            TableFactor::Table { name, alias, args: None, version: None, partitions, sample: None, .. }
                if partitions.is_empty() && alias.as_ref().is_none_or(|alias| alias.columns.is_empty()) =>
            {
                let parts: Vec<&str> = name.0.iter().filter_map(|part| Some(&*part.as_ident()?.value)).collect();
                let relation = self.known_relation(&parts.join("."))?;
                let alias = alias.as_ref().map_or(parts.last().copied().unwrap_or_default(), |alias| &alias.name.value);
                (self.spelling.quote(&relation.name), relation, alias)
            }
            TableFactor::Derived { lateral: false, subquery, alias: Some(alias), sample: None }
                if alias.columns.is_empty() =>
            {
                let (sql, relation) = self.relation(subquery, "")?;
                (format!("({sql})"), relation, &*alias.name.value)
            }
            _ => return Err(unknown(table)),
        };
        let quoted = self.spelling.quote(alias);
        let bound = relation.bound(alias, &format!("{quoted}."), self.spelling);
        self.scope()?.tables.push(bound);
        Ok(if sql == quoted { sql } else { format!("{sql} AS {quoted}") })
    }

    fn known_relation(&mut self, name: &str) -> Outcome<Relation> {
        if let Some((_, relation)) = self.named_queries.iter().rfind(|(own, _)| own == name) {
            return Ok(relation.clone());
        }
        let relation = self.relations.get(name).ok_or_else(|| format!("it reads {name}, which is not carried over"))?;
        if self.named_queries.iter().any(|(own, _)| *own == relation.name) {
            return Err(format!("a query of its WITH would hide the table {}", relation.name));
        }
        self.needs.push(relation.name.clone());
        Ok(relation.clone())
    }
}
