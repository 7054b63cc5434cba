//! Indexes, foreign keys and checks.

use drover_common::Result;
use drover_connector_api::migration::Losses;
use drover_connector_api::schema::{Check, ExpressionIndex, ForeignKey, Index, IndexPart};

use super::Tables;
use crate::postgres::database::catalog::oid_array;
use crate::postgres::net::{Connection, Record};

/// The rows about each object, whose oid is their second column.
fn by_object(rows: &[Record]) -> impl Iterator<Item = (&Record, &[Record])> {
    rows.chunk_by(|one, next| one.text(1) == next.text(1)).map(|parts| (&parts[0], parts))
}

pub async fn add_indexes(connection: &mut Connection, tables: &mut Tables, losses: &mut Losses) -> Result<()> {
    let counts_nulls = if connection.is_at_least(15) { "indnullsnotdistinct" } else { "false" };
    // Columns that an index only includes have no operator class.
    let sql = format!(
        "SELECT indrelid, indexrelid, relname, indisprimary, indisunique, \
           amname IN ('btree', 'hash', 'ubtree', 'cbtree', 'psort') AND NOT indisexclusion, \
           NOT indimmediate, {counts_nulls}, attname, indoption[place] & 1 = 1, \
           pg_get_indexdef(indexrelid, place + 1, false), pg_get_expr(indpred, indrelid), pg_get_indexdef(indexrelid) \
         FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am m ON m.oid = relam \
           JOIN generate_series(0, 31) AS places(place) ON indclass[place] IS NOT NULL \
           LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[place] \
         WHERE indrelid IN (SELECT unnest({})) AND indisvalid ORDER BY relname, indexrelid, place",
        oid_array(tables.keys())
    );
    for (index, rows) in by_object(&connection.query(&sql).await?.rows) {
        let Some(schema) = tables.get_mut(&index.number(0)).map(|table| &mut table.schema) else { continue };
        let name = index.text(2);
        let [is_primary, is_unique, is_ordinary, is_deferrable, counts_nulls] =
            [3, 4, 5, 6, 7].map(|column| index.flag(column));
        let (condition, original) = (index.get(11).map(str::to_owned), index.text(12));
        if !is_ordinary {
            losses.leave("special indexes", (&schema.name, name), original, "other systems search otherwise");
            continue;
        }
        for (is_lost, what) in [(is_deferrable, "DEFERRABLE"), (counts_nulls, "NULLS NOT DISTINCT")] {
            if is_lost {
                losses.add(what, &schema.name, name);
            }
        }
        if condition.is_some() || rows.iter().any(|row| row.get(8).is_none()) {
            let parts = rows.iter().map(|row| (row.text(10).to_owned(), row.flag(9))).collect();
            let (name, original) = (name.to_owned(), original.to_owned());
            schema.expression_indexes.push(ExpressionIndex { name, is_unique, parts, condition, original });
            continue;
        }
        let mut parts = Vec::<IndexPart>::new();
        for row in rows {
            if parts.iter().all(|part| part.column != row.text(8)) {
                parts.push(IndexPart { column: row.text(8).to_owned(), prefix: None, is_descending: row.flag(9) });
            }
        }
        if !is_primary {
            schema.indexes.push(Index { name: name.to_owned(), is_unique, parts });
        }
    }
    Ok(())
}

pub async fn add_constraints(connection: &mut Connection, tables: &mut Tables, losses: &mut Losses) -> Result<()> {
    // `to_jsonb` reads the catalog's columns that older releases lack.
    let (is_special, is_own) = match connection.is_at_least(11) {
        true => (
            r#"to_jsonb(c) @> ANY (ARRAY['{"conenforced": false}', '{"conperiod": true}', '{"confdelsetcols": []}']::jsonb[])"#,
            "conparentid = 0",
        ),
        false => ("false", "true"),
    };
    let sql = format!(
        "SELECT conrelid, c.oid, conname, contype = 'c', confrelid, confdeltype, confupdtype, {is_special}, \
           condeferrable, confmatchtype = 'f' AND array_length(conkey, 1) > 1, own.attname, parent.attname, \
           pg_get_constraintdef(c.oid), pg_get_expr(conbin, conrelid), convalidated \
         FROM pg_constraint c LEFT JOIN generate_series(1, 32) AS places(place) ON confkey[place] IS NOT NULL \
           LEFT JOIN pg_attribute own ON own.attrelid = conrelid AND own.attnum = conkey[place] \
           LEFT JOIN pg_attribute parent ON parent.attrelid = confrelid AND parent.attnum = confkey[place] \
         WHERE conrelid IN (SELECT unnest({})) AND contype IN ('c', 'f') AND {is_own} \
         ORDER BY conname, c.oid, place",
        oid_array(tables.keys())
    );
    for (constraint, rows) in by_object(&connection.query(&sql).await?.rows) {
        let parent = tables.get(&constraint.number(4)).map(|parent| parent.schema.name.clone());
        let Some(schema) = tables.get_mut(&constraint.number(0)).map(|table| &mut table.schema) else { continue };
        let name = constraint.text(2);
        let [is_check, is_special, is_deferrable, matches_fully] = [3, 7, 8, 9].map(|column| constraint.flag(column));
        let mut leave = |what, why| losses.leave(what, (&schema.name, name), constraint.text(12), why);
        match parent {
            _ if is_check && !constraint.flag(14) => leave("checks", "the source's rows need not meet it"),
            _ if is_check => {
                schema.checks.push(Check { name: name.to_owned(), condition: constraint.text(13).to_owned() })
            }
            _ if is_special => leave("foreign keys", "it has NOT ENFORCED, PERIOD or a list of columns to set"),
            None => leave("foreign keys", "it refers to a partition, or to a table that is not migrated"),
            Some(parent) => {
                let lost = [(is_deferrable, "DEFERRABLE"), (matches_fully, "MATCH FULL")];
                lost.into_iter()
                    .filter(|(is_lost, _)| *is_lost)
                    .for_each(|(_, what)| losses.add(what, &schema.name, name));
                let [columns, parent_columns] =
                    [10, 11].map(|column| rows.iter().map(|row| row.text(column).to_owned()).collect());
                let rules = rule("DELETE", constraint.text(5)) + &rule("UPDATE", constraint.text(6));
                schema.foreign_keys.push(ForeignKey { name: name.to_owned(), columns, parent, parent_columns, rules });
            }
        }
    }
    Ok(())
}

fn rule(event: &str, code: &str) -> String {
    let action = match code {
        "r" => "RESTRICT",
        "c" => "CASCADE",
        "n" => "SET NULL",
        "d" => "SET DEFAULT",
        _ => return String::new(),
    };
    format!(" ON {event} {action}")
}
