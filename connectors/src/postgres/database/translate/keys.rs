//! The statements that add a table's keys, indexes and foreign keys once it is loaded.

use std::collections::HashMap;

use drover_connector_api::migration::Losses;
use drover_connector_api::schema::{Index, IndexPart, TableSchema};

use super::server::Caseless;
use super::table::{Statements, TableWriter};
use crate::postgres::database::types::type_sql;
use crate::postgres::{identifier, identifiers};

impl TableWriter<'_> {
    pub fn add_indexes(&mut self, table: &TableSchema, statements: &mut Statements) {
        let (name, sql) = (&table.name, identifier(&table.name));
        if table.has_primary_key() {
            let (key, columns) = (self.names.free(&format!("{name}_pkey")), identifiers(&table.key));
            statements.primary_key.push(format!("ALTER TABLE {sql} ADD CONSTRAINT {key} PRIMARY KEY ({columns})"));
        }
        let key = (!table.key.is_empty()).then(|| Index::unique(table.key.clone()));
        let mut indexes = Vec::new();
        for (place, index) in key.iter().chain(&table.indexes).enumerate() {
            let parts = |folds| index.parts.iter().map(|part| self.part(table, part, folds)).collect::<Vec<_>>();
            let own_name = if index.name.is_empty() { "key" } else { &index.name };
            if place > 0 || !table.has_primary_key() {
                indexes.push((own_name.to_owned(), index.is_unique, parts(false), None));
            }
            // The plain one serves queries and foreign keys.
            if index.is_unique && self.server.caseless == Caseless::Lacking && parts(true) != parts(false) {
                indexes.push((format!("{own_name}_lower"), true, parts(true), None));
            }
        }
        for index in
            table.expression_indexes.iter().filter_map(|index| self.translator.index(table, index, self.losses))
        {
            indexes.push((index.name, index.is_unique, index.parts, index.condition));
        }
        for (own_name, is_unique, parts, condition) in indexes {
            let part = |(sql, is_descending): (String, bool)| if is_descending { sql + " DESC" } else { sql };
            statements.indexes.push(format!(
                "CREATE {}INDEX {} ON {sql} ({}){}",
                if is_unique { "UNIQUE " } else { "" },
                self.names.free(&format!("{name}_{own_name}")),
                parts.into_iter().map(part).collect::<Vec<_>>().join(", "),
                condition.map(|condition| format!(" WHERE {condition}")).unwrap_or_default()
            ));
        }
    }

    /// Its SQL, and whether it is descending. With `folds`, text that ignores case is in lower case.
    fn part(&self, table: &TableSchema, part: &IndexPart, folds: bool) -> (String, bool) {
        let ignores_case = table.column(&part.column).is_some_and(|column| column.ignores_case);
        let column = identifier(&part.column);
        let sql = match part.prefix.map(|length| format!("substring({column} FROM 1 FOR {length})")) {
            Some(start) if ignores_case && self.server.caseless == Caseless::Citext => {
                format!("CAST({start} AS citext)")
            }
            start => start.unwrap_or(column),
        };
        (if folds && ignores_case { format!("lower({sql})") } else { sql }, part.is_descending)
    }
}

/// Each is added without a look at the rows, which locks both tables only for a moment, and is checked later.
pub fn add_foreign_keys(
    table: &TableSchema,
    all: &HashMap<&str, &TableSchema>,
    statements: &mut Statements,
    losses: &mut Losses,
) {
    let sql = identifier(&table.name);
    let kind = |table: &TableSchema, column: &String| {
        table.column(column).and_then(|column| type_sql(&column.type_).split('(').next().map(str::to_owned))
    };
    for key in &table.foreign_keys {
        let can_refer = all.get(key.parent.as_str()).is_some_and(|parent| {
            let mut pairs = key.columns.iter().zip(&key.parent_columns);
            parent.is_unique_on(&key.parent_columns)
                && pairs.all(|(own, other)| kind(table, own) == kind(parent, other))
        });
        let [columns, parent_columns] = [&key.columns, &key.parent_columns].map(identifiers);
        let clause =
            format!("FOREIGN KEY ({columns}) REFERENCES {} ({parent_columns}){}", identifier(&key.parent), key.rules);
        if !can_refer {
            let why = "the parent's columns are not a unique key, or are of other types";
            losses.leave("foreign keys", (&table.name, &key.name), &clause, why);
            continue;
        }
        let constraint = statements.names.free(&key.name);
        let add = format!("ALTER TABLE {sql} ADD CONSTRAINT {constraint} {clause} NOT VALID");
        statements.foreign_keys.push((key.parent.clone(), add));
        statements.last.push(format!("ALTER TABLE {sql} VALIDATE CONSTRAINT {constraint}"));
    }
}
