//! Lists, locks and describes a database's tables, in a few queries however many there are.

use std::collections::{BTreeMap, BTreeSet};

use drover_common::{Error, ErrorKind, Result};
use drover_connector_api::migration::{Patterns, SourceTable, not_carried_over, notes_on};
use drover_connector_api::schema::{Column, TableSchema};
use drover_connector_api::sql::Size;

use super::entries::Address;
use super::types::{DIALECT, neutral_type};
use crate::postgres::net::Connection;
use crate::postgres::{identifier, literal, with_family};

/// An extension makes its own tables.
const TABLES: &str = "SELECT c.oid, nspname, relname, format('%I.%I', nspname, relname), relkind = 'p', \
      (SELECT p.oid FROM pg_inherits JOIN pg_class p ON p.oid = inhparent WHERE inhrelid = c.oid AND p.relkind = 'p') \
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
    WHERE relkind IN ('r', 'p') AND nspname !~ '^pg_' AND nspname <> 'information_schema' \
      AND c.oid NOT IN (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e')";

#[derive(Clone)]
pub struct Relation {
    pub schema: String,
    pub name: String,
    pub sql: String,
    pub is_partitioned: bool,
    /// The table that it is a partition of, or 0.
    pub parent: u32,
}

impl Relation {
    fn names(&self) -> [String; 2] {
        [self.name.clone(), format!("{}.{}", self.schema, self.name)]
    }

    /// A pattern of `pg_dump` that matches nothing else.
    pub fn pattern(&self) -> String {
        format!("{}.{}", identifier(&self.schema), identifier(&self.name))
    }
}

/// Tables by their oid.
pub struct Catalog {
    pub taken: BTreeMap<u32, Relation>,
    pub excluded: BTreeMap<u32, Relation>,
}

impl Catalog {
    /// Locks the tables against DDL, and proves that none was rewritten since the snapshot.
    pub async fn lock(connection: &mut Connection, patterns: &Patterns, is_new: bool) -> Result<Self> {
        let catalog = Self::list(connection, patterns).await?;
        let all = catalog.taken.values().chain(catalog.excluded.values());
        patterns.check(all.flat_map(Relation::names).collect::<Vec<_>>().iter())?;
        catalog.lock_taken(connection, is_new).await?;
        Ok(catalog)
    }

    pub async fn list(connection: &mut Connection, patterns: &Patterns) -> Result<Self> {
        let relation = |row: &crate::postgres::net::Record| {
            let [schema, name, sql] = [1, 2, 3].map(|column| row.text(column).to_owned());
            (row.number(0), Relation { schema, name, sql, is_partitioned: row.flag(4), parent: row.number(5) })
        };
        let all: BTreeMap<u32, Relation> = connection.query(TABLES).await?.rows.iter().map(relation).collect();
        // A partition goes by its parents' names too, and needs them in the target.
        let lineage =
            |oid: u32| std::iter::successors(all.get_key_value(&oid), |(_, one)| all.get_key_value(&one.parent));
        let is_taken = |oid: &&u32| patterns.take(&lineage(**oid).flat_map(|(_, one)| one.names()).collect::<Vec<_>>());
        let taken: BTreeSet<u32> =
            all.keys().filter(is_taken).flat_map(|oid| lineage(*oid).map(|(oid, _)| *oid)).collect();
        let (taken, excluded) = all.into_iter().partition(|(oid, _)| taken.contains(oid));
        Ok(Self { taken, excluded })
    }

    pub async fn lock_taken(&self, connection: &mut Connection, is_new: bool) -> Result<()> {
        if self.taken.is_empty() {
            return Ok(());
        }
        let tables: Vec<String> = self.taken.values().map(|table| format!("ONLY {}", table.sql)).collect();
        let sql = format!(
            "LOCK TABLE {} IN ACCESS SHARE MODE; {}",
            tables.join(", "),
            rewritten(self.taken.values().filter(|table| !table.is_partitioned).map(|table| table.sql.as_str()))
        );
        let answer = connection.query(&sql).await.map_err(|fault| fault.at("locking the source's tables"))?;
        match answer.rows.first() {
            Some(table) => Err(Error::new(
                if is_new { ErrorKind::Transient } else { ErrorKind::SnapshotLost },
                format!("{} was truncated or altered after the snapshot was taken", table.text(0)),
            )),
            None => Ok(()),
        }
    }

    /// Those of the taken tables that are `wanted`, with their columns and keys.
    pub async fn describe(
        &self,
        connection: &mut Connection,
        wanted: fn(&Relation) -> bool,
    ) -> Result<BTreeMap<u32, SourceTable>> {
        let listed = |(oid, table): (&u32, &Relation)| {
            let ([plain_name, name], sql) = (table.names(), table.sql.clone());
            let schema = TableSchema { name: plain_name, dialect: DIALECT, ..TableSchema::default() };
            (*oid, SourceTable { name, from: format!("ONLY {sql}"), sql, schema, ..SourceTable::default() })
        };
        let mut tables: BTreeMap<u32, SourceTable> =
            self.taken.iter().filter(|(_, table)| wanted(table)).map(listed).collect();
        let oids = oid_array(tables.keys());
        let is_generated = if connection.is_at_least(12) { "attgenerated <> ''" } else { "false" };
        let sql = format!(
            "SELECT oid, 'table', pg_relation_size(oid) + coalesce(pg_relation_size(nullif(reltoastrelid, 0)), 0), \
               reltuples::int8, relpersistence = 'u' FROM pg_class WHERE oid IN (SELECT unnest({oids})); \
             SELECT attrelid, 'column', attname, CASE WHEN t.oid < 10000 THEN typname END, {is_generated}, attnotnull \
             FROM pg_attribute JOIN pg_type t ON t.oid = atttypid \
             WHERE attrelid IN (SELECT unnest({oids})) AND attnum > 0 AND NOT attisdropped ORDER BY attrelid, attnum; \
             SELECT conrelid, 'key', attname FROM pg_constraint, unnest(conkey) WITH ORDINALITY k(number, place), \
               pg_attribute WHERE contype = 'p' AND attrelid = conrelid AND attnum = number ORDER BY conrelid, place"
        );
        for row in connection.query(&sql).await?.rows {
            let Some(table) = tables.get_mut(&row.number(0)) else { continue };
            match row.text(1) {
                "table" => {
                    table.size = estimated_size(row.number(3), row.number(2));
                    table.is_unlogged = row.flag(4);
                }
                "column" => {
                    table.schema.columns.push(Column {
                        name: row.text(2).to_owned(),
                        type_: neutral_type(row.text(3)),
                        declared: row.text(3).to_owned(),
                        is_generated: row.flag(4),
                        is_nullable: !row.flag(5),
                        ..Column::default()
                    });
                }
                _ => table.schema.key.push(row.text(2).to_owned()),
            }
        }
        Ok(tables)
    }

    /// Refuses a table of which the copy would miss rows or values, or else notes what the job has asked for.
    pub async fn check_rows_are_whole(
        &self,
        connection: &mut Connection,
        tables: &BTreeMap<u32, SourceTable>,
    ) -> Result<Vec<String>> {
        let stored = oid_array(tables.keys());
        let has_oids = if connection.is_at_least(12) { "false" } else { "relhasoids" };
        let sql = format!(
            "SELECT oid, {has_oids}, current_setting('row_security') = 'on' FROM pg_class \
             WHERE oid IN (SELECT unnest({stored})) AND ({has_oids} OR row_security_active(oid))"
        );
        let mut filtered = Vec::new();
        for row in connection.query(&sql).await?.rows {
            let table = &self.taken[&row.number(0)].sql;
            let problem = match (row.flag(1), row.flag(2)) {
                (true, _) => "is WITH OIDS, and its oids would be lost. Alter it to SET WITHOUT OIDS",
                (_, false) => "has row-level security, which hides rows from this user. Use one with BYPASSRLS",
                (_, true) => {
                    filtered.push(table.clone());
                    continue;
                }
            };
            return Err(Error::user(format!("{table} {problem}, or leave it out with --exclude")));
        }
        Ok(notes_on("only the rows that row-level security shows are read", &filtered))
    }

    /// The table at the top of a partition's tree.
    pub fn root_of(&self, mut oid: u32) -> u32 {
        while let Some(table) = self.taken.get(&oid).or(self.excluded.get(&oid)).filter(|table| table.parent != 0) {
            oid = table.parent;
        }
        oid
    }

    /// The tables that rows are copied between, in one system. An enum's hash is that of its oid, so in another
    /// database its rows belong in other partitions, and are written to the table at the top.
    pub async fn stored_tables(&self, connection: &mut Connection) -> Result<BTreeMap<u32, SourceTable>> {
        const HASHED: &str = "SELECT partrelid FROM pg_partitioned_table JOIN pg_opclass o ON o.oid = ANY (partclass) \
            WHERE partstrat = 'h' AND opcname = 'enum_ops'";
        let mut tables = self.describe(connection, |table| !table.is_partitioned).await?;
        if !self.taken.values().any(|table| table.is_partitioned) {
            return Ok(tables);
        }
        let root = |oid| self.root_of(oid);
        let hashed = connection.query(HASHED).await?.rows;
        let hashed = hashed.iter().map(|row| row.number(0)).filter(|oid| self.taken.contains_key(oid));
        let roots: BTreeSet<u32> = hashed.map(root).collect();
        if roots.is_empty() {
            return Ok(tables);
        }
        if let Some(oid) = self.excluded.keys().find(|oid| roots.contains(&root(**oid))) {
            let table = &self.taken[&root(*oid)].sql;
            return Err(Error::user(format!(
                "{table} is partitioned by the hash of an enum; take all its partitions or none"
            )));
        }
        let mut tops = self.describe(connection, |table| table.is_partitioned).await?;
        tops.retain(|oid, _| roots.contains(oid));
        tops.values_mut().for_each(|top| (top.from, top.size) = (top.sql.clone(), Size::default()));
        for (oid, partition) in tables.extract_if(.., |oid, _| roots.contains(&root(*oid))) {
            if let Some(SourceTable { size, is_unlogged, .. }) = tops.get_mut(&root(oid)) {
                *size = Size { rows: size.rows + partition.size.rows, bytes: size.bytes + partition.size.bytes };
                *is_unlogged |= partition.is_unlogged;
            }
        }
        tables.extend(tops);
        Ok(tables)
    }

    /// The tables, indexes and keys that a dump must have, each by its address and its description.
    pub async fn expected_in_dump(&self, connection: &mut Connection) -> Result<Vec<(Address, String)>> {
        let is_own = if connection.is_at_least(11) { "conparentid = 0" } else { "true" };
        let sql = format!(
            "WITH taken(id) AS (SELECT unnest({})) \
             SELECT 'pg_class'::regclass::oid, id, 'table ' || id::regclass FROM taken \
             UNION ALL SELECT coalesce(c.tableoid, 'pg_class'::regclass::oid), coalesce(c.oid, indexrelid), \
               'index ' || indexrelid::regclass FROM taken JOIN pg_index ON indrelid = id AND indisvalid AND indisready \
               LEFT JOIN pg_constraint c ON conrelid = id AND conindid = indexrelid AND contype IN ('p', 'u', 'x') \
             UNION ALL SELECT c.tableoid, c.oid, format('foreign key %I of %s', conname, id::regclass) \
               FROM taken JOIN pg_constraint c ON conrelid = id AND contype = 'f' AND {is_own}",
            oid_array(self.taken.keys())
        );
        let rows = connection.query(&sql).await?.rows;
        Ok(rows.iter().map(|row| ((row.number(0), row.number(1)), row.text(2).to_owned())).collect())
    }
}

pub fn oid_array<'a>(oids: impl Iterator<Item = &'a u32>) -> String {
    format!("'{{{}}}'::oid[]", oids.map(u32::to_string).collect::<Vec<_>>().join(","))
}

/// A query for those of the tables whose storage is not what the snapshot sees.
fn rewritten<'a>(tables: impl Iterator<Item = &'a str>) -> String {
    format!(
        "SELECT t::text FROM unnest(ARRAY[{}]::regclass[]) AS t \
         WHERE (SELECT relfilenode FROM pg_class WHERE oid = t) IS DISTINCT FROM pg_relation_filenode(t)",
        tables.map(literal).collect::<Vec<_>>().join(", ")
    )
}

/// The same, and naming the tables locks them. A reader asks it, since the snapshot's holders may all be gone.
pub fn guard(tables: &[&SourceTable]) -> String {
    let (stored, partitioned): (Vec<&SourceTable>, Vec<_>) =
        tables.iter().partition(|table| table.from.starts_with("ONLY "));
    let named: Vec<String> = tables.iter().map(|table| format!("SELECT FROM ONLY {}", table.sql)).collect();
    // Partitions are locked only by a query that is planned.
    let of_partitions = |table: &&SourceTable| {
        format!(
            " UNION ALL SELECT oid::regclass::text FROM pg_class WHERE oid IN ({} SELECT oid FROM family) AND relkind = 'r' \
             AND relfilenode IS DISTINCT FROM pg_relation_filenode(oid) AND NOT EXISTS (SELECT FROM {} LIMIT 0)",
            with_family(&table.sql),
            table.sql
        )
    };
    let (named, of_partitions) = (named.join(" UNION ALL "), partitioned.iter().map(of_partitions).collect::<String>());
    format!("WITH locked AS ({named}) {}{of_partitions}", rewritten(stored.iter().map(|table| &*table.sql)))
}

/// Notes on the data that is in none of the tables.
pub async fn left_behind(connection: &mut Connection) -> Result<Vec<String>> {
    let answer = connection.query(
        "SELECT 'object', count(*) FROM pg_largeobject_metadata HAVING count(*) > 0; \
         SELECT 'extension', unnest(extconfig)::regclass::text FROM pg_extension",
    );
    let rows = answer.await?.rows;
    let tagged =
        |tag| rows.iter().filter(|row| row.text(0) == tag).map(|row| row.text(1).to_owned()).collect::<Vec<_>>();
    let objects = tagged("object").into_iter().map(|count| format!("not carried over: {count} large objects"));
    Ok(objects.chain(not_carried_over("the rows of extensions' tables", &tagged("extension"))).collect())
}

/// Notes on what has rows but is no table, for a target that gets no schema.
pub async fn other_relations(connection: &mut Connection) -> Result<Vec<String>> {
    let sql = "SELECT CASE relkind WHEN 'v' THEN 'view ' WHEN 'm' THEN 'materialized view ' ELSE 'foreign table ' END \
        || oid::regclass FROM pg_class WHERE relkind IN ('v', 'm', 'f') AND oid >= 16384 AND relpersistence <> 't' ORDER BY 1";
    let names: Vec<String> = connection.query(sql).await?.rows.iter().map(|row| row.text(0).to_owned()).collect();
    Ok(not_carried_over("since only tables are", &names))
}

/// A table's size by its statistics. If it has never been analysed, they count no rows.
pub fn estimated_size(rows: u64, bytes: u64) -> Size {
    const GUESSED_ROW_BYTES: u64 = 100;
    Size { rows: if rows > 0 { rows } else { bytes / GUESSED_ROW_BYTES }, bytes }
}
