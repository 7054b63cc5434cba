//! Translates the SQL of a schema from one system to another: defaults, checks, generated columns, indexes and views.
//!
//! The source's [`Language`] says what its SQL means, and the target's [`Spelling`] writes that meaning. In between,
//! each expression gets a type, and each conversion that the source makes by itself is spelled out. Only what is listed
//! here is translated. Anything else is refused with a reason, and goes to the leftovers.

mod arithmetic;
mod calls;
mod conversions;
mod expressions;
mod functions;
mod grouping;
mod language;
mod patterns;
mod predicates;
mod queries;
mod relations;
mod syntax;
mod value;
mod walk;

use std::collections::HashMap;

pub use self::language::{Division, Function, Language, Rounding, Spelling, Step, Unit, XOR};
pub use self::patterns::common_pattern;
use self::relations::Relation;
pub use self::value::{Kind, Value};
use self::walk::Walk;
use super::{Check, Column, ExpressionIndex, Objects, TableSchema, View};
use crate::convert::Reason;
use crate::migration::{Losses, SourceTable};

type Outcome<T> = Result<T, Reason>;

const NOT_WRITTEN: &str = "Drover writes no such SQL for this target";

pub struct Translator<'a> {
    objects: &'a Objects,
    /// `None` for a target that takes no translated SQL.
    spelling: Option<&'a dyn Spelling>,
    /// By each name that the source's SQL may have for them.
    relations: HashMap<String, Relation>,
}

/// An expression in the target's SQL.
pub struct Formula {
    pub sql: String,
    /// Its value depends on nothing but its row, not even on the session's time zone.
    pub is_immutable: bool,
    /// For any row it gives the source's value to the last digit and letter, whatever the target's locale.
    pub is_exact: bool,
    /// The columns that it reads.
    pub inputs: Vec<String>,
}

pub struct TranslatedView<'a> {
    pub view: &'a View,
    pub query: String,
    /// The tables and views that it reads, as the target calls them.
    pub needs: Vec<String>,
}

impl<'a> Translator<'a> {
    pub fn new(tables: &[SourceTable], objects: &'a Objects, spelling: Option<&'a dyn Spelling>) -> Self {
        let names = |table: &SourceTable| {
            [table.schema.source_name(), &table.name].map(|name| (name.to_owned(), Relation::of(&table.schema)))
        };
        Self { objects, spelling, relations: tables.iter().flat_map(names).collect() }
    }

    fn walk(&self) -> Outcome<Walk<'_>> {
        let spelling = self.spelling.ok_or(NOT_WRITTEN)?;
        let language = self.objects.language.ok_or("Drover does not read the source's SQL")?;
        Ok(Walk::new(language, spelling, self.objects, &self.relations))
    }

    /// `row` is what the columns' names follow, such as `NEW.`.
    fn formula(
        &self,
        (table, row): (&TableSchema, &str),
        sql: &str,
        finish: impl FnOnce(&mut Walk, Value) -> Outcome<String>,
    ) -> Outcome<Formula> {
        let mut walk = self.walk()?;
        let tree = syntax::expression(walk.language, sql)?;
        walk.enter_row(&Relation::of(table), row);
        let value = walk.expression(&tree)?;
        let sql = finish(&mut walk, value)?;
        let inputs = walk.references.into_iter().map(|reference| reference.name).collect();
        Ok(Formula { sql, is_immutable: walk.is_immutable, is_exact: walk.is_exact && walk.is_immutable, inputs })
    }

    fn condition(&self, table: &TableSchema, sql: &str) -> Outcome<Formula> {
        self.formula((table, ""), sql, |walk, value| Ok(walk.truth(value)?.sql))
    }

    /// Those that the target can have, each with its condition. Here and below, `losses` gets the others.
    pub fn checks<'t>(&self, table: &'t TableSchema, losses: &mut Losses) -> Vec<(&'t Check, Formula)> {
        let translate = |check: &'t Check| {
            let formula = self.condition(table, &check.condition);
            Some((check, formula.map_err(|why| Self::leave_check(table, check, &why, losses)).ok()?))
        };
        table.checks.iter().filter_map(translate).collect()
    }

    pub fn leave_check(table: &TableSchema, check: &Check, why: &str, losses: &mut Losses) {
        let original = if check.condition.is_empty() { String::new() } else { format!("CHECK ({})", check.condition) };
        losses.leave("checks", (&table.name, &check.name), &original, why);
    }

    /// For a column that has a `default_sql`.
    pub fn default(&self, table: &TableSchema, column: &Column, losses: &mut Losses) -> Option<String> {
        let formula =
            self.formula((table, ""), column.default_sql.as_ref()?, |walk, value| walk.assigned(value, column));
        let own = |formula: Formula| formula.inputs.is_empty().then_some(formula.sql);
        let default = formula.and_then(|formula| Ok(own(formula).ok_or("it reads another column")?));
        default.map_err(|why| Self::leave_default(table, column, &why, losses)).ok()
    }

    pub fn leave_default(table: &TableSchema, column: &Column, why: &str, losses: &mut Losses) {
        let original = format!("DEFAULT {}", column.default_sql.as_deref().unwrap_or_default());
        losses.leave("defaults", (&table.name, &column.name), &original, why);
    }

    /// For a generated column. `row` is what the names of columns follow, such as `NEW.`.
    pub fn generation(&self, table: &TableSchema, column: &Column, row: &str) -> Outcome<Formula> {
        let sql = column.generation.as_ref().ok_or("the source does not tell its expression")?;
        self.formula((table, row), sql, |walk, value| walk.assigned(value, column))
    }

    /// Notes that a generated column is an ordinary one in the target.
    pub fn leave_generation(table: &TableSchema, column: &Column, why: &str, losses: &mut Losses) {
        let original = column.generation.as_ref().map(|sql| format!("GENERATED ALWAYS AS ({sql})")).unwrap_or_default();
        losses.leave("generation, though the values are copied", (&table.name, &column.name), &original, why);
    }

    /// The same index in the target's SQL, with each part in parentheses.
    pub fn index(&self, table: &TableSchema, index: &ExpressionIndex, losses: &mut Losses) -> Option<ExpressionIndex> {
        let immutable = |formula: Formula| -> Outcome<String> {
            Ok(formula.is_immutable.then_some(formula.sql).ok_or("in the target it would depend on the session")?)
        };
        let part = |(sql, is_descending): &(String, bool)| {
            let formula = self.formula((table, ""), sql, |walk, value| Ok(walk.shown(value)?.sql))?;
            Ok((format!("({})", immutable(formula)?), *is_descending))
        };
        let translated = index.parts.iter().map(part).collect::<Outcome<Vec<_>>>().and_then(|parts| {
            let condition = index.condition.as_ref().map(|sql| immutable(self.condition(table, sql)?)).transpose()?;
            Ok(ExpressionIndex { parts, condition, ..index.clone() })
        });
        translated.map_err(|why| Self::leave_index(table, index, &why, losses)).ok()
    }

    fn leave_index(table: &TableSchema, index: &ExpressionIndex, why: &str, losses: &mut Losses) {
        losses.leave(
            "indexes on expressions, or on some of the rows",
            (&table.name, &index.name),
            &index.original,
            why,
        );
    }

    /// Each comes after those that it reads.
    pub fn views(&mut self, losses: &mut Losses) -> Vec<TranslatedView<'a>> {
        let objects = self.objects;
        let mut done = Vec::new();
        let mut pending = Vec::from_iter(objects.views.iter().map(|view| (view, Reason::new())));
        loop {
            let before = done.len();
            pending.retain_mut(|(view, why)| match self.view(view) {
                Ok((translated, relation)) => {
                    self.relations.insert(view.source_name.clone(), relation);
                    done.push(translated);
                    false
                }
                Err(reason) => {
                    *why = reason;
                    true
                }
            });
            if done.len() == before {
                pending.iter().for_each(|(view, why)| Self::leave_view(view, why, losses));
                return done;
            }
        }
    }

    fn view(&self, view: &'a View) -> Outcome<(TranslatedView<'a>, Relation)> {
        let mut walk = self.walk()?;
        let tree = syntax::query(walk.language, &view.query)?;
        let (query, relation) = walk.named_relation(&tree, &view.name, &view.columns)?;
        Ok((TranslatedView { view, query, needs: walk.needs }, relation))
    }

    pub fn leave_view(view: &View, why: &str, losses: &mut Losses) {
        losses.leave("views", (&view.name, ""), &view.original, why);
    }
}

/// For a target that takes plain tables only: lists all else among the losses.
pub fn leave_all(tables: &[SourceTable], objects: &Objects, losses: &mut Losses) {
    let translator = Translator::new(&[], objects, None);
    for SourceTable { schema, .. } in tables {
        translator.checks(schema, losses);
        for column in &schema.columns {
            translator.default(schema, column, losses);
            if column.is_generated {
                Translator::leave_generation(schema, column, NOT_WRITTEN, losses);
            }
        }
    }
    leave_all_but_columns_and_checks(tables, objects, losses);
}

/// The same, for a target that translates checks, defaults and generated columns.
pub fn leave_all_but_columns_and_checks(tables: &[SourceTable], objects: &Objects, losses: &mut Losses) {
    for SourceTable { schema, .. } in tables {
        for column in schema.columns.iter().filter(|column| column.is_stamped_on_update) {
            losses.add("ON UPDATE", &schema.name, &column.name);
        }
        schema.expression_indexes.iter().for_each(|index| Translator::leave_index(schema, index, NOT_WRITTEN, losses));
        if let Some(partitioning) = &schema.partitioning {
            losses.leave("partitioning", (&schema.name, ""), &partitioning.original, NOT_WRITTEN);
        }
    }
    if tables.iter().flat_map(|table| &table.schema.columns).any(|column| column.ignores_case) {
        losses.add("collations, so text is compared with regard to case", "all text that ignores case", "");
    }
    objects.views.iter().for_each(|view| Translator::leave_view(view, NOT_WRITTEN, losses));
    objects.sequences.iter().for_each(|sequence| losses.add("sequences", &sequence.name, ""));
}
