//! Changes of the schema that touch no row, such as a new index, are not followed. A cutover names them.

use std::collections::BTreeMap;

use drover_common::Result;
use drover_connector_api::migration::{Destination, Migration};

use super::Start;
use super::site::Site;
use super::tables::{Scope, Tables, types_within};
use crate::postgres::literal;
use crate::postgres::net::Connection;

/// A digest of each one's definition, by what people call it.
pub type Objects = BTreeMap<String, String>;

/// Of the tables in `taken`. Another system has no more than these.
const OF_TABLES: &str = "SELECT format('the index %s', indexrelid::regclass), pg_get_indexdef(indexrelid) FROM pg_index \
      WHERE indrelid IN (TABLE taken) AND indisvalid AND indexrelid NOT IN (SELECT inhrelid FROM pg_inherits) \
    UNION ALL SELECT format('the constraint %I of %s', conname, conrelid::regclass), pg_get_constraintdef(oid) \
      FROM pg_constraint WHERE conrelid IN (TABLE taken) AND contype IN ('c', 'f') AND conparentid = 0 AND conislocal \
    UNION ALL SELECT format('the default or NOT NULL of %s.%I', attrelid::regclass, attname), \
        concat(attnotnull, attidentity, pg_get_expr(adbin, adrelid)) \
      FROM pg_attribute LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum \
      WHERE attrelid IN (TABLE taken) AND attnum > 0 AND NOT attisdropped AND attislocal AND (attnotnull OR atthasdef)";
const BESIDE_TABLES: &str = "SELECT format('the trigger %I of %s', tgname, tgrelid::regclass), concat(tgenabled, tgtype, tgfoid::regproc, tgargs) \
      FROM pg_trigger WHERE tgrelid IN (TABLE taken) AND NOT tgisinternal \
    UNION ALL SELECT format('the policy %I of %s', polname, polrelid::regclass), \
        concat(polcmd, pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid)) \
      FROM pg_policy WHERE polrelid IN (TABLE taken) \
    UNION ALL SELECT format('the row security of %s', oid::regclass), relforcerowsecurity::text \
      FROM pg_class WHERE oid IN (TABLE taken) AND relrowsecurity \
    UNION ALL SELECT format('the order or the labels of the enum %s', enumtypid::regtype), \
        string_agg(quote_literal(enumlabel), '' ORDER BY enumsortorder) \
      FROM pg_enum WHERE enumtypid IN (SELECT type FROM within) GROUP BY enumtypid \
    UNION ALL SELECT format('the label %L of %s', enumlabel, enumtypid::regtype), '' FROM pg_enum \
      WHERE enumtypid IN (SELECT type FROM within) \
    UNION ALL SELECT format('the type %s', t.oid::regtype), concat(typnotnull, pg_get_expr(typdefaultbin, 0), \
        (SELECT string_agg(pg_get_constraintdef(oid), '' ORDER BY conname) FROM pg_constraint WHERE contypid = t.oid AND contype = 'c'), \
        (SELECT string_agg(concat(attname, format_type(atttypid, atttypmod)), '' ORDER BY attnum) FROM pg_attribute \
          WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped)) \
      FROM pg_type t WHERE typtype IN ('c', 'd') AND t.oid IN (SELECT type FROM within)";
/// A sequence that counts up for a column of integers is set by the cutover. Any other is compared by its value.
const OF_THE_DATABASE: &str = "SELECT format('the view %s', oid::regclass), pg_get_viewdef(oid) FROM pg_class \
      WHERE relkind IN ('v', 'm') AND relpersistence <> 't' AND oid >= 16384 \
    UNION ALL SELECT format('the routine %s', p.oid::regprocedure), prosrc FROM pg_proc p \
      JOIN pg_namespace n ON n.oid = pronamespace WHERE p.oid >= 16384 AND nspname !~ '^pg_' \
    UNION ALL SELECT format('the sequence %s, or its value,', seqrelid::regclass), CASE WHEN seqincrement > 0 AND EXISTS ( \
          SELECT FROM pg_depend JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid \
          WHERE objid = seqrelid AND deptype IN ('a', 'i') AND atttypid = ANY ('{int2,int4,int8}'::regtype[])) THEN '' \
        WHEN has_sequence_privilege(seqrelid, 'select') THEN pg_sequence_last_value(seqrelid)::text END \
      FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid WHERE relpersistence <> 't' \
    UNION ALL SELECT format('the step, range or cycle of the sequence %s', seqrelid::regclass), \
        concat_ws(' ', seqtypid, seqincrement, seqmin, seqmax, seqcycle) \
      FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid WHERE relpersistence <> 't'";

/// In an open transaction, on either server.
pub async fn objects(connection: &mut Connection, tables: &Tables, scope: &Scope) -> Result<Objects> {
    let names: Vec<String> = tables.values().map(|table| literal(&table.sql)).collect();
    let is_whole = scope.is_same_system && !scope.patterns.is_partial();
    let parts = [(true, OF_TABLES), (scope.is_same_system, BESIDE_TABLES), (is_whole, OF_THE_DATABASE)];
    let parts: Vec<&str> = parts.into_iter().filter_map(|(is_wanted, sql)| is_wanted.then_some(sql)).collect();
    // Every name comes with its schema, whatever the search path. The rollback also lets go of the views' locks.
    let sql = format!(
        "SAVEPOINT drover; SET LOCAL search_path = ''; \
         WITH RECURSIVE taken AS (SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
           WHERE format('%I.%I', nspname, relname) IN (SELECT unnest(ARRAY[{}]::text[]))), {} \
         SELECT name, left(md5(definition), 12) FROM ({}) AS objects(name, definition); \
         ROLLBACK TO drover; RELEASE drover",
        names.join(", "),
        types_within("TABLE taken"),
        parts.join(" UNION ALL ")
    );
    let rows = connection.query(&sql).await?.rows;
    Ok(rows.iter().map(|row| (row.text(0).to_owned(), row.text(1).to_owned())).collect())
}

pub async fn since(start: &Start, migration: &Migration<'_>) -> Result<Vec<String>> {
    let (site, scope) = (Site::of(migration.source)?, Scope::of(migration));
    let mut connection = site.connect().await?;
    site.begin_reading(&mut connection);
    let mut tables = scope.survey(&mut connection, &start.slot).await?.tables;
    let (mut in_target, mut now) = (None, Objects::new());
    if let Destination::SameSystem(access) = migration.destination {
        let target = Site::of(access)?;
        let mut connection = target.connect().await?;
        target.begin_reading(&mut connection);
        in_target = Some(objects(&mut connection, &tables, &scope).await?);
    } else {
        // A later table was made by itself, with its columns and indexes. Its partitions are no tables there.
        let mut later: Tables = tables.extract_if(.., |oid, _| !start.tables.contains_key(oid)).collect();
        later.retain(|_, table| !table.is_partition());
        now = objects(&mut connection, &later, &scope).await?;
        now.retain(|name, _| name.starts_with("the constraint "));
    }
    now.extend(objects(&mut connection, &tables, &scope).await?);
    let then = &start.objects;
    let gone = then.keys().filter(|name| !now.contains_key(*name));
    let mut drift = Vec::new();
    for name in now.keys().chain(gone).filter(|name| then.get(*name) != now.get(*name)) {
        let verb = match (then.get(name), now.get(name)) {
            (None, _) => "is new",
            (_, None) => "was dropped",
            _ => "was changed",
        };
        let may_lack = match &in_target {
            Some(theirs) => theirs.get(name) != now.get(name),
            // In another system, what is gone does no harm unless it refuses a row, which stops the job.
            None => now.contains_key(name),
        };
        drift.extend(may_lack.then(|| format!("{name} {verb}")));
    }
    Ok(drift)
}
