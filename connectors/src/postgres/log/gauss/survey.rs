//! The tables as openGauss's catalog has them.

use std::collections::BTreeMap;

use drover_common::Result;
use drover_connector_api::changes::Counter;
use drover_connector_api::migration::Patterns;

use crate::postgres::catalog::GAUSS_TABLES;
use crate::postgres::database::oid_array;
use crate::postgres::identifier;
use crate::postgres::log::site::Site;
use crate::postgres::log::slot::Slot;
use crate::postgres::log::tables::{Column, Table, Tables};
use crate::postgres::net::{Connection, Record};

/// Differs after any DDL that a survey would show. It is cheap enough to ask before every batch.
pub const FINGERPRINT: &str = "SELECT (SELECT sum(hashtext(concat(oid, ' ', relfilenode, ' ', xmin))::int8) FROM pg_class \
      WHERE relkind = 'r' AND relpersistence <> 't'), \
    (SELECT sum(relfilenode::int8) FROM pg_partition), (SELECT sum(hashtext(mtime::text)::int8) FROM pg_object)";

pub struct Survey {
    pub tables: Tables,
    /// Why a table cannot be followed, and what to do.
    pub problems: BTreeMap<u32, String>,
}

impl Survey {
    pub async fn now(site: &Site, connection: &mut Connection, patterns: &Patterns, slot: &Slot) -> Result<Self> {
        site.begin_reading(connection);
        let survey = Self::read(connection, patterns, slot).await;
        connection.roll_back();
        survey
    }

    /// In an open transaction.
    pub async fn read(connection: &mut Connection, patterns: &Patterns, slot: &Slot) -> Result<Self> {
        let (mut tables, mut facts) = (Tables::new(), connection.query(&tables_query(slot)).await?.rows);
        facts.retain(|row| patterns.take_table(row.text(1), row.text(2)));
        for row in &facts {
            let name = format!("{}.{}", row.text(1), row.text(2));
            let sql = [1, 2].map(|part| identifier(row.text(part))).join(".");
            let (file, last_column, membership) = (row.number(3), row.number(4), row.number(5));
            // The log lacks a TRUNCATE, and the rows that a transaction writes after it has altered the table. So a
            // new file counts as a rewrite, and so does any change of a column.
            tables.insert(
                row.number(0),
                Table { name, sql, file, stamp: file.into(), last_column, membership, ..Table::default() },
            );
        }
        for row in connection.query(&columns_query(&oid_array(tables.keys()))).await?.rows {
            let Some(table) = tables.get_mut(&row.number(0)) else { continue };
            match row.text(1) {
                "key" => table.key.push(row.number(2)),
                _ => table.columns.push(Column {
                    number: row.number(2),
                    name: row.text(3).to_owned(),
                    type_oid: row.number(4),
                    modifier: row.number(5),
                    declared: row.text(6).to_owned(),
                    is_generated: row.flag(7),
                    ..Column::default()
                }),
            }
        }
        let problem = |row: &Record| {
            let table = &tables[&row.number(0)];
            Some((row.number(0), format!("{} {}", table.sql, problem(table, row)?)))
        };
        Ok(Self { problems: facts.iter().filter_map(problem).collect(), tables })
    }
}

fn problem(table: &Table, facts: &Record) -> Option<String> {
    let [is_full, is_unlogged, is_by_rows, is_owned, is_private] = [6, 7, 8, 9, 10].map(|place| facts.flag(place));
    Some(match () {
        () if is_unlogged => "is UNLOGGED, so its changes are in no log".to_owned(),
        () if !is_by_rows => "is stored by columns, and the log has only tables that are stored by rows".to_owned(),
        () if is_private => "belongs to an INDEPENDENT role, whose tables the log leaves out".to_owned(),
        () if !is_owned => {
            "is another role's, and only its owner may publish it. Grant that role to this user".to_owned()
        }
        () if table.columns.iter().any(|column| column.is_generated) => {
            "has a generated column, whose values are not in the log".to_owned()
        }
        () if table.key.is_empty() && !is_full => format!(
            "has no replica identity by which to find its rows, so publishing it would make its updates and deletes fail. \
             Give it a primary key that is not deferrable, or run ALTER TABLE {} REPLICA IDENTITY FULL",
            table.sql
        ),
        () => return None,
    })
}

/// A partition that has come and gone leaves only the time of its table's last DDL. In mode B, one NULL makes all of a
/// `concat` NULL.
fn tables_query(slot: &Slot) -> String {
    format!(
        "SELECT c.oid, nspname, relname, abs(hashtext(concat(relfilenode, \
             ' ', (SELECT coalesce(sum(a.xmin::text::numeric), 0) FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0), \
             ' ', (SELECT coalesce(sum(p.relfilenode::int8), 0) FROM pg_partition p WHERE parentid = c.oid \
                 OR parentid IN (SELECT oid FROM pg_partition WHERE parentid = c.oid)), \
             ' ', (SELECT coalesce(max(extract(epoch FROM mtime)), 0) FROM pg_object WHERE object_oid = c.oid AND c.parttype <> 'n')))::int8), \
           relnatts, (SELECT r.oid FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid \
             WHERE prrelid = c.oid AND pubname = '{slot}'), \
           relreplident = 'f', relpersistence = 'u', NOT coalesce('orientation=column' = ANY (reloptions), false), \
           pg_has_role(relowner, 'usage'), relowner IN (SELECT oid FROM pg_roles WHERE rolkind = 'i') \
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
         WHERE (nspname::text, relname::text) IN (SELECT listed.nspname, listed.relname FROM ({}) AS listed)",
        GAUSS_TABLES.tables
    )
}

fn columns_query(oids: &str) -> String {
    format!(
        "SELECT attrelid, 'column', attnum, attname, atttypid, atttypmod, format_type(atttypid, atttypmod), \
           EXISTS (SELECT 1 FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum AND adgencol = 's') \
         FROM pg_attribute WHERE attrelid IN (SELECT unnest({oids})) AND attnum > 0 AND NOT attisdropped ORDER BY attrelid, attnum; \
         SELECT indrelid, 'key', indkey[place] FROM pg_index JOIN pg_class c ON c.oid = indrelid, generate_series(0, 31) AS places(place) \
         WHERE indrelid IN (SELECT unnest({oids})) AND place < indnkeyatts AND indisvalid AND indimmediate \
           AND CASE relreplident WHEN 'i' THEN indisreplident WHEN 'n' THEN false ELSE indisprimary END \
         ORDER BY indrelid, place"
    )
}

/// The columns of integers whose defaults draw on a sequence that counts up.
pub async fn counters(site: &Site, connection: &mut Connection, tables: &Tables) -> Result<Vec<Counter>> {
    let sql = format!(
        "SELECT attrelid, attname, s.oid::regclass FROM pg_attrdef d JOIN pg_depend ON classid = d.tableoid AND objid = d.oid \
         JOIN pg_class s ON s.oid = refobjid AND relkind IN ('S', 'L') JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum \
         WHERE format_type(atttypid, NULL) LIKE '%int%' AND attrelid IN (SELECT unnest({}))",
        oid_array(tables.keys())
    );
    let mut counters = Vec::new();
    for row in site.read(connection, &sql).await?.rows {
        let sql = format!(
            "SELECT last_value::numeric + is_called::int * increment_by FROM {} WHERE increment_by > 0",
            row.text(2)
        );
        let table = &tables[&row.number(0)];
        let counter = |next: &Record| Counter {
            table: table.source_table(),
            column: row.text(1).to_owned(),
            next: next.number(0),
        };
        counters.extend(site.read(connection, &sql).await?.rows.first().map(counter));
    }
    Ok(counters)
}
