//! What the catalog says of each column, through its domains.

use std::collections::HashMap;

use drover_common::Result;
use drover_connector_api::migration::Losses;
use drover_connector_api::schema::{Column, Type};

use super::Tables;
use crate::postgres::database::catalog::oid_array;
use crate::postgres::database::types::neutral_type;
use crate::postgres::net::Connection;

/// What is still needed of a column once its schema has been filled from the catalog.
pub struct Attribute {
    pub table: u32,
    /// Among the table's columns.
    pub place: usize,
    pub name: String,
    /// SQL for its type, or for the one beneath its domains.
    pub base: String,
    /// The type that it has unless a row holds what other systems lack.
    pub usual: Type,
    /// As SQL. Empty if it has none.
    pub default: String,
    /// The oid of the sequence that numbers its rows, or 0.
    pub sequence: u32,
}

impl Attribute {
    /// Its table's name, and itself.
    pub fn find_in<'a>(&self, tables: &'a mut Tables) -> Option<(&'a str, &'a mut Column)> {
        let schema = &mut tables.get_mut(&self.table)?.schema;
        Some((&schema.name, schema.columns.get_mut(self.place)?))
    }
}

/// The attributes come table by table, in the order of their columns.
/// With `shares_dialect`, each column is declared by the type beneath its domains, which the target may keep.
pub async fn complete(
    connection: &mut Connection,
    tables: &mut Tables,
    shares_dialect: bool,
    losses: &mut Losses,
) -> Result<Vec<Attribute>> {
    let labels = labels(connection).await?;
    let sql = query(connection, tables);
    let mut attributes = Vec::new();
    for rows in connection.query(&sql).await?.rows.chunk_by(|one, next| one.text(0) == next.text(0)) {
        let table = rows[0].number(0);
        let Some(schema) = tables.get_mut(&table).map(|table| &mut table.schema) else { continue };
        for (place, (column, row)) in schema.columns.iter_mut().zip(rows).enumerate() {
            let base = row.text(1);
            let [is_domain, is_unproven, ignores_case] = [3, 4, 5].map(|column| row.flag(column));
            column.labels = labels.get(&row.number(2)).cloned().unwrap_or_default();
            column.type_ = if column.labels.is_empty() { usual_type(base) } else { Type::Text(None) };
            column.is_nullable |= is_unproven;
            column.ignores_case = ignores_case && matches!(column.type_, Type::Text(_));
            column.ignores_trailing_spaces = base == "bpchar" || base.starts_with("character(") && base.ends_with(')');
            column.is_padded = column.ignores_trailing_spaces;
            column.comment = row.text(6).to_owned();
            column.generation = column.is_generated.then(|| row.text(7).to_owned());
            if shares_dialect && column.labels.is_empty() && !ignores_case {
                base.clone_into(&mut column.declared);
            }
            let lost = [
                (
                    column.type_ == Type::Other && !shares_dialect,
                    "types that other systems lack, whose values are copied as text",
                ),
                (is_domain, "domains and their constraints"),
                (is_unproven, "NOT NULL that is NOT VALID"),
            ];
            for (_, what) in lost.into_iter().filter(|(is_lost, _)| *is_lost) {
                losses.add(what, &schema.name, &column.name);
            }
            attributes.push(Attribute {
                table,
                place,
                name: column.name.clone(),
                base: base.to_owned(),
                usual: column.type_.clone(),
                default: if column.is_generated { String::new() } else { row.text(7).to_owned() },
                sequence: row.number(8),
            });
        }
    }
    Ok(attributes)
}

/// It agrees with what the reader makes of the values.
pub fn usual_type(base: &str) -> Type {
    match base.strip_prefix("public.").unwrap_or(base) {
        "citext" | "clob" => Type::Text(None),
        "tinyint" | "int1" => Type::Int16,
        "int16" => Type::Decimal(None),
        "blob" | "raw" => Type::Bytes,
        "smalldatetime" => Type::Timestamp(Some(0)),
        "oid" => Type::Int64,
        "money" => Type::Decimal(None),
        "bit(1)" => Type::Boolean,
        // Unlike jsonb, it keeps its spacing and repeated keys.
        "json" => Type::Text(None),
        "name" => Type::Text(Some(63)),
        _ => neutral_type(&base.replace("nvarchar2", "varchar")),
    }
}

fn query(connection: &Connection, tables: &Tables) -> String {
    let is_inexact = if connection.is_at_least(12) { "NOT collisdeterministic" } else { "false" };
    let identity = match connection.is_at_least(10) {
        true => {
            "WHEN attidentity <> '' THEN ( \
               SELECT min(objid) FROM pg_depend WHERE classid = 'pg_class'::regclass AND refclassid = classid \
                 AND refobjid = relation AND refobjsubid = place AND deptype = 'i' \
                 AND objid IN (SELECT seqrelid FROM pg_sequence))"
        }
        false => "",
    };
    format!(
        "WITH RECURSIVE layers(relation, place, type_id, modifier) AS ( \
           SELECT attrelid, attnum, atttypid, atttypmod FROM pg_attribute \
           WHERE attrelid IN (SELECT unnest({})) AND attnum > 0 AND NOT attisdropped \
           UNION ALL SELECT relation, place, typbasetype, typtypmod \
           FROM layers JOIN pg_type t ON t.oid = type_id WHERE typtype = 'd') \
         SELECT relation, format_type(type_id, modifier), type_id, type_id <> atttypid, \
           EXISTS (SELECT 1 FROM pg_constraint \
             WHERE conrelid = relation AND contype = 'n' AND NOT convalidated AND conkey[1] = place), \
           base.typname = 'citext' OR attcollation IN (SELECT oid FROM pg_collation WHERE {is_inexact}), \
           col_description(relation, place), pg_get_expr(coalesce(adbin, own.typdefaultbin), relation), \
           CASE {identity} \
             WHEN pg_get_expr(adbin, relation) ~ '^(nextval[(].*::regclass[)]|AUTO_INCREMENT)$' THEN ( \
               SELECT min(refobjid::int8)::oid FROM pg_depend WHERE classid = 'pg_attrdef'::regclass AND objid = d.oid \
                 AND refclassid = 'pg_class'::regclass AND refobjid <> relation) END \
         FROM layers JOIN pg_type base ON base.oid = type_id AND base.typtype <> 'd' \
           JOIN pg_attribute ON attrelid = relation AND attnum = place JOIN pg_type own ON own.oid = atttypid \
           LEFT JOIN pg_attrdef d ON adrelid = relation AND adnum = place \
         ORDER BY relation, place",
        oid_array(tables.keys())
    )
}

/// Those of each enum, by its oid.
async fn labels(connection: &mut Connection) -> Result<HashMap<u32, Vec<String>>> {
    let mut labels = HashMap::<u32, Vec<String>>::new();
    for row in connection.query("SELECT enumtypid, enumlabel FROM pg_enum ORDER BY enumsortorder").await?.rows {
        labels.entry(row.number(0)).or_default().push(row.text(1).to_owned());
    }
    Ok(labels)
}
