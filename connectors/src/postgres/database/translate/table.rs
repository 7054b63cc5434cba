//! The statements that make one table, and the names that it takes in its schema.

use std::collections::HashSet;

use drover_connector_api::migration::{Losses, SourceTable};
use drover_connector_api::schema::translation::{Kind, Spelling, Translator};
use drover_connector_api::schema::{Column, DefaultValue, TableSchema, Type};

use super::computed::{ComputedColumns, clock};
use super::partitions;
use super::server::{COLLATION, Caseless, Server};
use crate::postgres::database::new_table::with_room_for_bytes;
use crate::postgres::database::types::{DIALECT, type_sql};
use crate::postgres::{Dialect, identifier, literal};

pub const LONGEST_NAME: usize = 63;

#[derive(Default)]
pub struct Statements {
    pub table: String,
    pub bytes: u64,
    pub create: Vec<String>,
    pub primary_key: Vec<String>,
    pub indexes: Vec<String>,
    /// Each with the table that it refers to.
    pub foreign_keys: Vec<(String, String)>,
    pub checks: Vec<String>,
    /// They would change the rows that are copied, so they are made last.
    pub triggers: Vec<String>,
    /// The columns that the server generates.
    pub generated: Vec<String>,
    /// Those of its constraints.
    pub names: Names,
    /// They need the indexes, and lock no other table.
    pub last: Vec<String>,
}

/// Other systems name an index within its table, but PostgreSQL does within its schema.
#[derive(Default)]
pub struct Names(HashSet<String>);

impl Names {
    pub fn beside<'a>(tables: impl Iterator<Item = &'a String>) -> Self {
        Self(tables.cloned().collect())
    }

    pub fn free(&mut self, wanted: &str) -> String {
        let numbered = |number: u32| {
            let suffix = if number == 1 { String::new() } else { number.to_string() };
            format!("{}{suffix}", &wanted[..wanted.floor_char_boundary(LONGEST_NAME - suffix.len())])
        };
        identifier(&(1..).map(numbered).find(|name| self.0.insert(name.clone())).unwrap_or_default())
    }
}

/// What all tables are written with.
pub struct TableWriter<'a> {
    pub server: &'a Server,
    pub translator: &'a Translator<'a>,
    /// Those of the schema's tables, indexes and sequences.
    pub names: Names,
    pub losses: &'a mut Losses,
}

impl TableWriter<'_> {
    pub fn create(&mut self, source: &SourceTable) -> Statements {
        let (table, sql) = (&source.schema, identifier(&source.schema.name));
        let computed = ComputedColumns::of(table, self.server, self.translator, self.losses);
        let mut statements = Statements {
            table: table.name.clone(),
            bytes: source.size.bytes,
            // GaussDB does not analyse in a transaction, so that is left to its autovacuum.
            last: Vec::from_iter((self.server.dialect == Dialect::Postgres).then(|| format!("ANALYZE {sql}"))),
            generated: computed.generated.keys().cloned().collect(),
            ..Default::default()
        };
        for (check, condition) in self.translator.checks(table, self.losses) {
            let name = statements.names.free(&check.name);
            statements.checks.push(format!("ALTER TABLE {sql} ADD CONSTRAINT {name} CHECK ({})", condition.sql));
        }
        let define = |column| self.define(table, column, &computed, &mut statements);
        let definitions: Vec<String> = table.columns.iter().map(define).collect();
        let partitions = table.partitioning.as_ref().and_then(|by| {
            let planned = partitions::plan(table, by, self.server, &mut self.names);
            planned.map_err(|why| self.losses.leave("partitioning", (&table.name, ""), &by.original, why)).ok()
        });
        let clause = partitions.as_ref().map_or("", |partitions| &partitions.clause);
        statements.create.insert(0, format!("CREATE TABLE {sql} (\n    {}\n){clause}", definitions.join(",\n    ")));
        statements.create.extend(partitions.iter().flat_map(|partitions| partitions.statements.clone()));
        statements.create.extend(comments(table));
        // Before 13, only a partition can have a trigger that changes rows.
        let relations =
            partitions.filter(|_| self.server.release < 13).map_or(vec![sql], |partitions| partitions.names);
        let function = self.names.free(&format!("{}_compute", table.name));
        statements.triggers = computed.triggers(table, self.server, &function, &relations);
        statements
    }

    pub(super) fn define(
        &mut self,
        table: &TableSchema,
        column: &Column,
        computed: &ComputedColumns,
        statements: &mut Statements,
    ) -> String {
        let mut sql = format!("{} {}", identifier(&column.name), self.type_of(column));
        let is_kept = self.server.kept_types.contains(&column.declared);
        if table.dialect == DIALECT && !is_kept && column.type_ == Type::Other {
            self.losses.add("types that the target lacks, whose values are copied as text", &table.name, &column.name);
        }
        if column.is_padded && self.server.dialect == Dialect::Gauss {
            self.losses.add("ignoring the padding of char, which is varchar now", &table.name, &column.name);
        }
        if !column.is_nullable {
            sql += " NOT NULL";
        }
        match (computed.generated.get(&column.name), column.counter) {
            (Some(expression), _) => sql += &format!(" GENERATED ALWAYS AS ({expression}) STORED"),
            (_, Some(next)) if column.type_.is_integer() && column.type_ != Type::UInt64 => {
                sql += &self.counter(table, column, next, statements);
            }
            (_, Some(_)) => self.losses.add("auto-increment", &table.name, &column.name),
            (None, None) => sql.extend(self.default(table, column).map(|default| format!(" DEFAULT {default}"))),
        }
        let limits = self.limits(table, column);
        if !limits.is_empty() {
            let name = statements.names.free(&format!("{}_{}_check", table.name, column.name));
            sql += &format!(" CONSTRAINT {name} CHECK ({})", limits.join(" AND "));
        }
        sql
    }

    pub(super) fn type_of(&self, column: &Column) -> String {
        match (column.ignores_case, self.server.caseless, type_sql(&column.type_)) {
            (true, Caseless::Citext, _) => "citext".to_owned(),
            (true, Caseless::Collation, type_) => format!("{type_} COLLATE {COLLATION}"),
            _ if self.server.kept_types.contains(&column.declared) && column.labels.is_empty() => {
                column.declared.clone()
            }
            (_, _, type_) if self.server.dialect == Dialect::Gauss => with_room_for_bytes(type_),
            (_, _, type_) if column.is_padded => type_.replace("varchar", "char"),
            (_, _, type_) => type_,
        }
    }

    /// The conditions that the source's type held its values to, and the target's does not.
    pub(super) fn limits(&mut self, table: &TableSchema, column: &Column) -> Vec<String> {
        let (name, mut limits) = (identifier(&column.name), Vec::new());
        let lacks_length =
            self.server.dialect == Dialect::Gauss || column.ignores_case && self.server.caseless == Caseless::Citext;
        if let (Type::Text(Some(length)), true) = (&column.type_, lacks_length) {
            limits.push(format!("char_length({name}) <= {length}"));
        }
        // A counter starts above zero, and a foreign key has its parent's values.
        let is_a_reference = table.foreign_keys.iter().any(|key| key.columns.contains(&column.name));
        if column.is_unsigned && Kind::of(&column.type_).is_number() && column.counter.is_none() && !is_a_reference {
            limits.push(format!("{name} >= 0"));
        }
        match column.labels.iter().map(|label| self.server.constant(label, Kind::Text)).collect::<Option<Vec<_>>>() {
            Some(labels) if labels.is_empty() => {}
            Some(labels) => limits.push(format!("{name} IN ({})", labels.join(", "))),
            None => self.losses.add("lists of allowed values", &table.name, &column.name),
        }
        limits
    }

    fn default(&mut self, table: &TableSchema, column: &Column) -> Option<String> {
        Some(match &column.default {
            None => return self.translator.default(table, column, self.losses),
            Some(DefaultValue::Text(text)) if self.server.constant(text, Kind::Text).is_none() => {
                self.losses.add("defaults", &table.name, &column.name);
                return None;
            }
            Some(DefaultValue::Boolean(value)) => value.to_string(),
            Some(DefaultValue::Text(text)) if matches!(column.type_, Type::Instant(_)) && !text.contains('+') => {
                literal(&format!("{text}+00"))
            }
            Some(DefaultValue::Text(text)) => literal(text),
            Some(DefaultValue::Bytes(bytes)) => literal(&format!(r"\x{}", hex::encode(bytes))),
            Some(DefaultValue::CurrentTimestamp) => clock(column),
            Some(DefaultValue::CurrentDate) => "CURRENT_DATE".to_owned(),
        })
    }

    /// The clause for a column that counts from `next`, or from beyond its rows, as far as its type reaches.
    fn counter(&mut self, table: &TableSchema, column: &Column, next: u64, statements: &mut Statements) -> String {
        let (table_sql, quoted) = (identifier(&table.name), identifier(&column.name));
        let usual = format!("{}_{}_seq", table.name, column.name);
        let name = self.names.free(&usual);
        let most = match column.type_ {
            Type::Int8 | Type::Int16 => i16::MAX.into(),
            Type::Int32 => i32::MAX.into(),
            _ => i64::MAX,
        };
        let sequence = format!("pg_get_serial_sequence({}, {})", literal(&table_sql), literal(&column.name));
        let last = format!(
            "least(greatest(coalesce(max({quoted}), 0), {}), {most})",
            next.saturating_sub(1).min(most.cast_unsigned())
        );
        statements.last.push(format!(
            "SELECT setval({sequence}, n) FROM (SELECT {last} AS n FROM {table_sql}) AS highest WHERE n > 0"
        ));
        if self.server.dialect == Dialect::Gauss {
            statements.create.extend([
                format!("CREATE SEQUENCE {name} OWNED BY {table_sql}.{quoted}"),
                format!("ALTER TABLE {table_sql} ALTER {quoted} SET DEFAULT nextval({})", literal(&name)),
            ]);
            return String::new();
        }
        // The server would give it the usual name, which may be taken.
        let option = if name == identifier(&usual) { String::new() } else { format!(" (SEQUENCE NAME {name})") };
        format!(" GENERATED BY DEFAULT AS IDENTITY{option}")
    }
}

fn comments(table: &TableSchema) -> impl Iterator<Item = String> {
    let sql = identifier(&table.name);
    let own = (format!("TABLE {sql}"), &table.comment);
    let columns =
        table.columns.iter().map(move |column| (format!("COLUMN {sql}.{}", identifier(&column.name)), &column.comment));
    let comments = [own].into_iter().chain(columns).filter(|(_, comment)| !comment.is_empty());
    comments.map(|(what, comment)| format!("COMMENT ON {what} IS {}", literal(&comment.replace('\0', ""))))
}
