//! Looks at the target of a migration before anything is changed there.

use std::collections::HashMap;

use drover_common::work::{Stage, StageKind};
use drover_common::{Error, Result};
use drover_connector_api::database::{Access, Script};

use super::entries::Address;
use crate::postgres::net::{Connection, Record};
use crate::postgres::source::Whole;
use crate::postgres::{Dialect, literal};

/// Each takes a few of the server's locks until its transaction ends.
pub const STATEMENTS_PER_STEP: usize = 50;
pub const DROP_TABLE: &str = "DROP TABLE IF EXISTS ";

pub fn text_array<'a>(texts: impl Iterator<Item = &'a str>) -> String {
    format!("ARRAY[{}]::text[]", texts.map(literal).collect::<Vec<_>>().join(", "))
}

pub async fn column(connection: &mut Connection, sql: &str) -> Result<Vec<String>> {
    let answer = connection.query(sql).await.map_err(|fault| fault.at("checking the target"))?;
    Ok(answer.rows.iter().map(|row| row.text(0).to_owned()).collect())
}

/// Those of the tables that exist. Without `overwrite`, none of them may hold a row.
pub async fn clashing(target: &mut Connection, tables: &[&str], overwrite: bool) -> Result<Vec<String>> {
    if column(target, "SELECT pg_is_in_recovery()").await? == ["t"] {
        return Err(Error::user("the target is a standby, and takes no writes"));
    }
    let names = text_array(tables.iter().copied());
    let is_there = match target.endpoint().dialect() {
        Dialect::Postgres => "to_regclass(name) IS NOT NULL",
        // Only a `TargetSchema` asks there, and this is how it writes names.
        Dialect::Gauss => {
            r#"name IN (SELECT quote_ident(nspname) || '."' || replace(relname, '"', '""') || '"'
               FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace)"#
        }
    };
    let found = column(target, &format!("SELECT name FROM unnest({names}) AS tables(name) WHERE {is_there}")).await?;
    if !overwrite && !found.is_empty() {
        let if_filled = |table: &String| format!("SELECT {} FROM {table} LIMIT 1;", literal(table));
        let mut filled = Vec::new();
        // A lock that stayed would be in the way of the rehearsal.
        for tables in found.chunks(STATEMENTS_PER_STEP) {
            let looks: String = tables.iter().map(if_filled).collect();
            filled.extend(column(target, &format!("SAVEPOINT look; {looks} ROLLBACK TO look; RELEASE look")).await?);
        }
        Script::refuse_to_replace(&filled)?;
    }
    Ok(found)
}

/// To free a view's tables, `pg_restore` puts an empty view in its place, and does so even where there is none.
pub async fn without_new_views(target: &mut Connection, drops: Vec<String>) -> Result<Vec<String>> {
    let mut kept = Vec::new();
    for sql in drops {
        let view = sql.strip_prefix("CREATE OR REPLACE VIEW ").and_then(|rest| rest.rsplit_once(" AS\nSELECT"));
        let is_there = view.map(|(name, _)| format!("SELECT to_regclass({}) IS NOT NULL", literal(name)));
        match is_there {
            Some(is_there) if column(target, &is_there).await? != ["t"] => {}
            _ => kept.push(sql),
        }
    }
    Ok(kept)
}

/// Stages that run `drops` in order. They look for rows again, since a job may resume long after it was planned.
pub fn drop_stages(drops: &[String], overwrite: bool, is_qualified: bool) -> Result<Vec<Stage>> {
    let script = |statements: &[String]| {
        let tables = statements.iter().filter_map(|sql| sql.strip_prefix(DROP_TABLE)).filter(|_| !overwrite);
        let must_be_empty = tables.map(|table| table.trim_end_matches(';').to_owned()).collect();
        Script { must_be_empty, is_qualified, ..Script::new(statements.to_vec()) }
    };
    Script::series(StageKind::Drop, drops.chunks(STATEMENTS_PER_STEP).map(script))
}

/// The place of new tables in the target's current schema.
pub struct TargetSchema {
    pub target: Whole,
    /// Quoted.
    pub schema: String,
    /// The statements that take the old tables away.
    pub drops: Vec<String>,
}

impl TargetSchema {
    /// For tables of these bare, quoted names.
    pub async fn find(access: &Access, tables: &[String], overwrite: bool) -> Result<Self> {
        let mut whole = Whole::hold(access, &[]).await?;
        let target = whole.connection();
        let schema = column(target, "SELECT quote_ident(current_schema())").await?.concat();
        if schema.is_empty() {
            return Err(Error::user(
                "the target has no schema to make tables in; create the one that currentSchema names",
            ));
        }
        let tables: Vec<String> = tables.iter().map(|table| format!("{schema}.{table}")).collect();
        let found = clashing(target, &tables.iter().map(String::as_str).collect::<Vec<_>>(), overwrite).await?;
        let sql = format!(
            "SELECT format('ALTER TABLE %s DROP CONSTRAINT IF EXISTS %I', conrelid::regclass, conname) FROM pg_constraint \
         WHERE contype = 'f' AND conrelid = ANY ({}::regclass[])",
            text_array(found.iter().map(String::as_str))
        );
        let mut drops = column(target, &sql).await?;
        drops.extend(found.iter().map(|table| format!("{DROP_TABLE}{table}")));
        Ok(Self { target: whole, schema, drops })
    }
}

/// The source's objects, other than tables, that the target has by the same name, and their addresses there.
pub async fn shared_objects(source: &mut Connection, target: &mut Connection) -> Result<HashMap<Address, Address>> {
    const OBJECTS: &str = "SELECT class, object, class || ' ' || (pg_identify_object(class, object, 0)).identity FROM ( \
          SELECT tableoid, oid FROM pg_proc UNION ALL SELECT tableoid, oid FROM pg_collation \
          UNION ALL SELECT tableoid, oid FROM pg_type t WHERE typtype IN ('e', 'd', 'r') \
            OR EXISTS (SELECT FROM pg_class WHERE oid = t.typrelid AND relkind = 'c') \
          UNION ALL SELECT tableoid, oid FROM pg_class c WHERE relkind = 'S' AND NOT EXISTS ( \
            SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype IN ('a', 'i')) \
          UNION ALL SELECT tableoid, oid FROM pg_class c WHERE relkind = 'v' AND NOT EXISTS ( \
            SELECT FROM pg_rewrite r JOIN pg_depend ON classid = r.tableoid AND objid = r.oid \
            WHERE ev_class = c.oid AND refclassid = c.tableoid AND refobjid <> c.oid) \
        ) AS objects(class, object) WHERE object >= 16384";
    let address = |row: &Record| (row.number(0), row.number(1));
    let (ours, theirs) = (source.query(OBJECTS).await?.rows, target.query(OBJECTS).await?.rows);
    let theirs: HashMap<&str, Address> = theirs.iter().map(|row| (row.text(2), address(row))).collect();
    Ok(ours.iter().filter_map(|row| Some((address(row), *theirs.get(row.text(2))?))).collect())
}
