//! Lists, describes and alters many tables at once, in SQL that GaussDB's catalog takes too.

use std::collections::HashMap;

use async_trait::async_trait;
use drover_common::{Error, Result};
use drover_connector_api::database::tables::{
    Changes, Counters, Description, ListedTable, Listing, TableCatalog, cells,
};
use drover_connector_api::database::{Access, Probe};
use drover_connector_api::schema::{Column, TableSchema, Type};

use super::catalog::estimated_size;
use super::new_table::KnownTypes;
use super::types::{DIALECT, is_wider, neutral_type};
use crate::postgres::{Dialect, identifier, literal};

#[async_trait]
impl TableCatalog for Dialect {
    async fn list(&self, probe: &mut Probe<'_>) -> Result<Listing> {
        // GaussDB's materialized views keep their books in tables.
        let is_bookkeeping = match self {
            Self::Postgres => "false",
            Self::Gauss => {
                "EXISTS (SELECT 1 FROM gs_matview WHERE mapid = c.oid) \
                 OR EXISTS (SELECT 1 FROM gs_matview_dependency WHERE mlogid = c.oid)"
            }
        };
        // What came with the server has an oid below 16384.
        let sql = format!(
            "SELECT c.oid::text, nspname::text, relname::text, pg_table_is_visible(c.oid)::int, \
              (relkind NOT IN ('r', 'p') OR {is_bookkeeping} \
               OR c.oid IN (SELECT inhrelid FROM pg_inherits JOIN pg_class p ON p.oid = inhparent WHERE p.relkind = 'p') \
               OR c.oid IN (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e'))::int, \
              array_to_string(ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid), ' ') \
            FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
            WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND relpersistence IN ('p', 'u') AND c.oid >= 16384 \
              AND (n.oid >= 16384 OR nspname = 'public')"
        );
        let listed = |[id, schema, name, is_visible, is_derived]: [String; 5]| ListedTable {
            id,
            schema: Some(schema),
            name,
            is_visible: is_visible == "1",
            is_derived: is_derived == "1",
        };
        let current_schema = "SELECT current_schema()::text".to_owned();
        let schemas = "SELECT nspname::text FROM pg_namespace".to_owned();
        let [rows, current_schema, schemas] = probe.rows_of_all([sql, current_schema, schemas]).await?;
        let tables = rows.iter().map(cells).map(listed).collect();
        let with_parents =
            |[id, .., parents]: [String; 6]| (id, parents.split_whitespace().map(str::to_owned).collect());
        let parents = rows.iter().map(cells).map(with_parents).collect();
        let current_schema = current_schema.into_iter().flatten().flatten().next();
        let schemas = schemas.into_iter().flatten().flatten().collect();
        Ok(Listing { current_schema: Some(current_schema.unwrap_or_default()), schemas, tables, parents })
    }

    async fn describe(&self, probe: &mut Probe<'_>, tables: &[&ListedTable]) -> Result<Vec<Description>> {
        if tables.is_empty() {
            return Ok(Vec::new());
        }
        let (oids, mut found) = (oids(tables), HashMap::new());
        let parents = format!(
            "SELECT conrelid::text, confrelid::text FROM pg_constraint WHERE contype = 'f' AND conrelid IN ({oids})"
        );
        let queries = [self.tables_query(&oids), self.columns_query(&oids), keys_query(&oids), parents];
        let [relations, columns, keys, parents] = probe.rows_of_all(queries).await?;
        for [id, bytes, rows, is_plain] in relations.iter().map(cells) {
            let size = bytes.parse().ok().map(|bytes| estimated_size(rows.parse().unwrap_or_default(), bytes));
            found.insert(id, Description { size, is_plain: is_plain == "1", ..Description::default() });
        }
        let mut names = HashMap::new();
        for [id, number, name, declared, is_nullable, is_generated, has_default] in columns.iter().map(cells) {
            let Some(table) = found.get_mut(&id) else { continue };
            table.defaulted.extend((has_default == "1").then(|| name.clone()));
            names.insert((id, number), name.clone());
            table.schema.columns.push(Column {
                name,
                type_: neutral_type(&declared),
                ignores_case: declared.ends_with("citext"),
                is_padded: declared.starts_with("character(") && declared.ends_with(')'),
                declared,
                is_nullable: is_nullable == "1",
                is_generated: is_generated == "1",
                ..Column::default()
            });
        }
        for [id, numbers, classes] in keys.iter().map(cells) {
            let Some(table) = found.get_mut(&id).filter(|table| table.schema.key.is_empty()) else { continue };
            // The columns that an index only includes come last, and have no class.
            let numbers = numbers.split(' ').take(classes.split(' ').count());
            let key = numbers.filter_map(|number| names.get(&(id.clone(), number.to_owned())).cloned());
            table.schema.key = key.collect();
            if !table.schema.has_primary_key() {
                table.schema.key.clear();
            }
        }
        for [id, parent] in parents.iter().map(cells) {
            found.entry(id).and_modify(|table| table.parents.push(parent));
        }
        let described = |table: &&ListedTable| {
            let gone = || Error::transient(format!("{} was dropped while the job started", table.name));
            let found: Description = found.get(&table.id).cloned().ok_or_else(gone)?;
            let only = if found.size.is_some() { "ONLY " } else { "" };
            let schema = TableSchema { name: table.name.clone(), dialect: DIALECT, ..found.schema };
            Ok(Description { from: format!("{only}{}", qualified(table)), schema, ..found })
        };
        tables.iter().map(described).collect()
    }

    fn has_decimal(&self, _: Option<(u32, u32)>) -> bool {
        true
    }

    fn outgrows(&self, source: &Column, target: &Column) -> bool {
        target.type_ == Type::Other && is_wider(&source.declared, &target.declared)
    }

    async fn alter_statements(&self, target: &Access, table: &str, changes: &Changes) -> Result<Vec<String>> {
        let mut session = target.session(&[])?;
        let probe = &mut Probe::new(&mut session, 0);
        let (mut types, mut actions) = (KnownTypes::new(*self), Vec::new());
        for column in &changes.added {
            let type_ = types.type_of(probe, changes.dialect, column).await?;
            actions.push(format!("ADD COLUMN {} {type_}", identifier(&column.name)));
        }
        for (_, column) in &changes.widened {
            let type_ = types.type_of(probe, changes.dialect, column).await?;
            actions.push(format!("ALTER COLUMN {} TYPE {type_}", identifier(&column.name)));
        }
        Ok(vec![format!("ALTER TABLE {table} {}", actions.join(", "))])
    }

    /// Readers queue behind an `ALTER` that waits for its lock. The step is tried again.
    fn alter_preamble(&self) -> Vec<String> {
        Vec::from_iter((*self == Self::Postgres).then(|| "SET LOCAL lock_timeout = '3s'".to_owned()))
    }

    async fn counters(&self, probe: &mut Probe<'_>, tables: &[&ListedTable]) -> Result<Counters> {
        let mut counters = Counters::default();
        if tables.is_empty() {
            return Ok(counters);
        }
        let rows = probe.rows(sequences_query(&oids(tables))).await?;
        for [table, column, sequence, may_move] in rows.iter().map(cells) {
            if may_move != "1" {
                counters.denied.push(sequence);
                continue;
            }
            let (column, name) = (identifier(&column), literal(&sequence));
            counters.statements.push(format!(
                "SELECT setval({name}, highest::bigint) FROM (SELECT max({column}) AS highest FROM {table}) AS drover \
                 WHERE highest > 0 AND highest >= (SELECT last_value FROM {sequence})"
            ));
        }
        Ok(counters)
    }
}

fn oids(tables: &[&ListedTable]) -> String {
    let oids: Vec<&str> = tables.iter().map(|table| table.id.as_str()).collect();
    format!("SELECT unnest('{{{}}}'::oid[])", oids.join(","))
}

fn qualified(table: &ListedTable) -> String {
    table.schema.iter().chain([&table.name]).map(|part| identifier(part)).collect::<Vec<_>>().join(".")
}

impl Dialect {
    fn tables_query(self, oids: &str) -> String {
        const IS_WHOLE: &str = "relkind = 'r' AND NOT relhassubclass";
        // GaussDB has many more kinds of table, and columns that renumber a zero.
        let is_usual = if self == Self::Postgres { "NOT relrowsecurity" } else { "false" };
        format!(
            "SELECT oid::text, CASE WHEN {IS_WHOLE} THEN pg_table_size(oid) END, reltuples::int8, \
               ({IS_WHOLE} AND {is_usual} AND relpersistence = 'p' AND NOT relhasrules AND NOT relhastriggers \
                AND has_table_privilege(oid, 'insert'))::int \
             FROM pg_class WHERE oid IN ({oids})"
        )
    }

    fn columns_query(self, oids: &str) -> String {
        let (is_generated, is_identity) = match self {
            // Releases before 12 lack the column.
            Self::Postgres => (
                "CASE WHEN atthasdef THEN coalesce(to_jsonb(a) ->> 'attgenerated', '') <> '' ELSE false END",
                "attidentity <> ''",
            ),
            Self::Gauss => (
                "CASE WHEN atthasdef THEN attname IN ( \
                   SELECT column_name FROM information_schema.columns, pg_class c, pg_namespace n \
                   WHERE c.oid = attrelid AND n.oid = relnamespace AND table_schema = nspname AND table_name = relname \
                     AND is_generated = 'ALWAYS') ELSE false END",
                "false",
            ),
        };
        format!(
            "SELECT attrelid::text, attnum::int, attname::text, format_type(atttypid, atttypmod), (NOT attnotnull)::int, \
               ({is_generated})::int, (atthasdef OR {is_identity} OR typdefault IS NOT NULL)::int \
             FROM pg_attribute a JOIN pg_type t ON t.oid = atttypid \
             WHERE attrelid IN ({oids}) AND attnum > 0 AND NOT attisdropped ORDER BY attrelid, attnum"
        )
    }
}

/// A unique key stands in for a missing primary one.
fn keys_query(oids: &str) -> String {
    format!(
        "SELECT indrelid::text, textin(int2vectorout(indkey)), textin(oidvectorout(indclass)) FROM pg_index \
         WHERE indrelid IN ({oids}) AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL \
         ORDER BY indisprimary DESC, indexrelid"
    )
}

/// The sequences that number a column: by its default, or as its identity.
fn sequences_query(oids: &str) -> String {
    format!(
        "SELECT attrelid::regclass::text, attname::text, s.oid::regclass::text, \
           (has_table_privilege(s.oid, 'update') AND has_table_privilege(s.oid, 'select') \
            AND has_column_privilege(attrelid, attnum, 'select'))::int \
         FROM (SELECT adrelid, adnum::int, refobjid FROM pg_attrdef d JOIN pg_depend ON objid = d.oid \
               WHERE classid = 'pg_attrdef'::regclass AND refclassid = 'pg_class'::regclass AND adrelid IN ({oids}) \
               UNION SELECT refobjid, refobjsubid, objid FROM pg_depend \
               WHERE classid = 'pg_class'::regclass AND refclassid = classid AND deptype = 'i' AND refobjid IN ({oids}) \
              ) AS numbered(relation, place, counter) \
           JOIN pg_class s ON s.oid = counter AND relkind = 'S' \
           JOIN pg_attribute ON attrelid = relation AND attnum = place \
         WHERE atttypid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype, 'numeric'::regtype) ORDER BY 1, 2"
    )
}
