//! The state of one translation, and the names that are known at each point of it.

use std::collections::HashMap;

use sqlparser::ast::{Expr, Ident};

use super::relations::{Relation, Scope};
use super::syntax::DEEPEST;
use super::{Function, Kind, Language, Outcome, Spelling, Value};
use crate::schema::Objects;

/// A target may write an argument several times, so nested calls could grow without end.
const LONGEST_SQL: usize = 1 << 20;

pub struct Walk<'a> {
    pub language: &'a Language,
    pub spelling: &'a dyn Spelling,
    pub objects: &'a Objects,
    pub relations: &'a HashMap<String, Relation>,
    /// Those of `WITH`, the innermost last.
    pub named_queries: Vec<(String, Relation)>,
    /// One for each query that has begun, the innermost last.
    pub scopes: Vec<Scope>,
    /// The columns that were read outside aggregates and outside what their query groups by.
    pub references: Vec<Reference>,
    pub needs: Vec<String>,
    /// It decides which rows a table takes or what they hold, and is not a view.
    pub is_on_a_row: bool,
    pub is_immutable: bool,
    pub is_exact: bool,
    depth: usize,
}

pub struct Reference {
    /// The place of its table's scope.
    pub scope: usize,
    pub name: String,
    pub sql: String,
}

/// The reason for what is not among the things that are translated.
pub fn unknown(sql: impl std::fmt::Display) -> String {
    format!("nothing in the target is known to behave as {:.200}", sql.to_string())
}

impl<'a> Walk<'a> {
    pub fn new(
        language: &'a Language,
        spelling: &'a dyn Spelling,
        objects: &'a Objects,
        relations: &'a HashMap<String, Relation>,
    ) -> Self {
        let (named_queries, scopes, references, needs) = Default::default();
        let (is_on_a_row, is_immutable, is_exact) = (false, true, true);
        Self {
            language,
            spelling,
            objects,
            relations,
            named_queries,
            scopes,
            references,
            needs,
            is_on_a_row,
            is_immutable,
            is_exact,
            depth: 0,
        }
    }

    /// `row` is what the names of its columns follow.
    pub fn enter_row(&mut self, table: &Relation, row: &str) {
        self.scopes.push(Scope { tables: vec![table.bound("", row, self.spelling)], ..Scope::default() });
        self.is_on_a_row = true;
    }

    pub fn scope(&mut self) -> Outcome<&mut Scope> {
        Ok(self.scopes.last_mut().ok_or("it has an expression outside any SELECT")?)
    }

    pub fn expression(&mut self, tree: &Expr) -> Outcome<Value> {
        self.depth += 1;
        if self.depth > DEEPEST {
            return Err(format!("it has more than {DEEPEST} levels"));
        }
        let known = self.references.len();
        let value = self.node(tree)?;
        self.depth -= 1;
        if value.sql.len() > LONGEST_SQL {
            return Err("its translation would be too long".to_owned());
        }
        if let Some(scope) = self.scopes.iter().rposition(|scope| scope.groups.contains(&value.sql)) {
            self.forget_references(known, scope);
        }
        self.is_exact &= !matches!(value.kind, Kind::Float | Kind::Json);
        Ok(value)
    }

    pub fn expressions<'t>(&mut self, trees: impl IntoIterator<Item = &'t Expr>) -> Outcome<Vec<Value>> {
        trees.into_iter().map(|tree| self.expression(tree)).collect()
    }

    /// Those to a scope, from the place `first` on.
    pub fn forget_references(&mut self, first: usize, scope: usize) {
        self.references.extract_if(first.., |reference| reference.scope == scope).for_each(drop);
    }

    /// `table.column`, `column`, or the name of a result.
    pub fn column(&mut self, names: &[Ident]) -> Outcome<Value> {
        let (table, name) = match names {
            [name] => (None, &name.value),
            [.., table, name] => (Some(&table.value).filter(|_| !self.is_on_a_row), &name.value),
            [] => return Err(unknown("an empty name")),
        };
        for (place, scope) in self.scopes.iter().enumerate().rev() {
            let result = scope.results.iter().find(|(result, _)| result.to_lowercase() == name.to_lowercase());
            if let Some((_, value)) = result.filter(|_| table.is_none() && self.language.qualifies_columns) {
                return Ok(value.clone());
            }
            let tables = scope.tables.iter().filter(|one| table.is_none_or(|table| one.name == *table));
            if let Some(column) = tables.filter_map(|table| table.column(name)).next() {
                self.references.push(Reference {
                    scope: place,
                    name: column.name.clone(),
                    sql: column.value.sql.clone(),
                });
                return Ok(column.value.clone());
            }
        }
        Err(format!("{name} is no column that the target has"))
    }

    /// Has the target write a function.
    pub fn call(&mut self, function: Function, arguments: &[Value], kind: Kind) -> Outcome<Value> {
        use Function::*;
        let is_zoned = (kind == Kind::Instant || arguments.iter().any(|value| value.kind == Kind::Instant))
            && !matches!(function, Coalesce | IsSame);
        let is_shown_by_style = function == Convert(Kind::Text) && arguments.iter().any(|value| value.kind.is_dated());
        self.is_immutable &= !(is_zoned
            || is_shown_by_style
            || matches!(function, UtcNow(_) | Today | Random | NewUuid | NextValue(_) | ConcatWith | FormatTime(_)));
        self.is_exact &= !matches!(function, Upper | Lower | Matches { .. } | Divide);
        let lacking = || format!("the target has nothing that is known to do the same here ({function:?})");
        Ok(Value::made_of(self.spelling.call(&function, arguments).ok_or_else(lacking)?, kind, arguments))
    }

    pub fn constant(&self, text: &str, kind: Kind) -> Outcome<Value> {
        let sql = self.spelling.constant(text, kind).ok_or_else(|| format!("the target has no value {text:?}"))?;
        Ok(Value { constant: Some(text.to_owned()), ..Value::new(sql, kind) })
    }
}
