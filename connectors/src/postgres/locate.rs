//! Resolves a job's names as its sessions would: through the search path, views, partitions and triggers.

use async_trait::async_trait;
use drover_common::{Result, location};
use drover_connector_api::sql::{Cascade, Name, NameKind, Resolution, Resolved, Resolver, Syntax, name_parts};

use super::net::{Answer, Connection, Fault, Server};
use super::{Dialect, column_name, literal};

pub struct Servers<'a>(pub &'a [Server]);

#[async_trait]
impl Resolver for Servers<'_> {
    fn syntax(&self) -> Syntax {
        Syntax::Postgres
    }

    async fn resolve(&self, connection: usize, names: &[Name]) -> Result<Resolution> {
        let server = &self.0[connection];
        let (host, mut connection) = server.connect_to(None).await?;
        let answer = look_up(&mut connection, names).await?;
        let (own, found) = (answer.last()?, &answer.rows[..answer.rows.len() - 1]);
        let (database, current_schema) = (own.text(0), own.text(1));
        let path = |schema: &str, table: &str| [database, schema, table].map(str::to_owned).to_vec();
        let missing = |name: &Name| {
            let (schema, last) = schema_and_table(name);
            let path = match name.kind == NameKind::Schema {
                true => vec![database.to_owned(), last],
                false => path(schema.as_deref().unwrap_or(current_schema), &last),
            };
            Resolved { path, is_missing: true, ..Resolved::default() }
        };
        let mut resolved: Vec<Resolved> = names.iter().map(missing).collect();
        let mut with_dependents = Vec::new();
        for table in found {
            let place: usize = table.number(0);
            if names[place].kind == NameKind::Routine {
                resolved[place].code.push(table.text(1).to_owned());
                continue;
            }
            let secured_for = table.get(5).map(str::to_owned);
            resolved[place] = Resolved { path: path(table.text(2), table.text(3)), secured_for, ..Resolved::default() };
            if table.flag(4) || names[place].cascade != Cascade::None {
                with_dependents.push(format!("({place}, {}::oid, {})", table.text(1), names[place].cascade as u8));
            }
        }
        if !with_dependents.is_empty() {
            for table in connection.ask(&dependents_query(&with_dependents)).await?.rows {
                let Resolved { dependents, bases, code, triggers, .. } = &mut resolved[table.number::<usize>(0)];
                if !table.flag(4) {
                    if table.flag(1) { bases } else { dependents }.push(path(table.text(2), table.text(3)));
                }
                code.extend(table.get(5).map(str::to_owned));
                triggers.extend(table.get(6).map(str::to_owned));
            }
        }
        let identity = location::Server {
            instance: Some(format!("{} {}", own.text(2), own.text(3))),
            is_standby: own.flag(4),
            lineage: own.get(5).map(str::to_owned),
            ..location::Server::at(server.hosts())
        };
        // The check follows.
        server.put_back(host, connection);
        Ok(Resolution { server: identity, database: vec![database.to_owned()], names: resolved })
    }
}

fn schema_and_table(name: &Name) -> (Option<String>, String) {
    /// The server cuts every name to this.
    const LONGEST_NAME: usize = 63;
    let mut parts = name_parts(&name.written).unwrap_or_default().into_iter().rev().map(|part| {
        let name = column_name(part);
        name[..name.floor_char_boundary(LONGEST_NAME)].to_owned()
    });
    let table = parts.next().unwrap_or_default();
    (parts.next(), table)
}

/// A row for each table and routine that exists, and then one for the server.
async fn look_up(connection: &mut Connection, names: &[Name]) -> Result<Answer, Fault> {
    const DENIED_OR_UNKNOWN: [&str; 2] = ["42501", "42883"];
    let is_modern = connection.is_at_least(10);
    let tables = tables_query(names, connection) + &routines_query(names, connection);
    let query = |lineage: &str| {
        format!(
            "{tables} SELECT current_database(), current_schema(), current_setting('port'), \
             to_char(pg_postmaster_start_time() AT TIME ZONE 'UTC', 'YYYYMMDDHH24MISSUS'), pg_is_in_recovery(), {lineage}"
        )
    };
    if is_modern {
        match connection.ask(&query("(pg_control_system()).system_identifier")).await {
            // Some hosted servers keep the function to themselves.
            Err(fault) if DENIED_OR_UNKNOWN.contains(&fault.code()) => {}
            answer => return answer,
        }
    }
    connection.ask(&query("NULL")).await
}

/// The names of one kind, as rows of a place, a schema and a name.
fn rows_of(kind: NameKind, names: &[Name]) -> Vec<String> {
    let wanted = |(place, name): (usize, &Name)| {
        let (schema, table) = schema_and_table(name);
        format!("({place}, {}::name, {}::name)", schema.as_deref().map_or("NULL".to_owned(), literal), literal(&table))
    };
    names.iter().enumerate().filter(|(_, name)| name.kind == kind).map(wanted).collect()
}

/// Every routine of a name counts, whatever its arguments.
fn routines_query(names: &[Name], connection: &Connection) -> String {
    let wanted = rows_of(NameKind::Routine, names);
    if wanted.is_empty() {
        return String::new();
    }
    let body = if connection.is_at_least(14) { "coalesce(pg_get_function_sqlbody(p.oid), prosrc)" } else { "prosrc" };
    format!(
        "SELECT place, {body} FROM (VALUES {}) AS drover(place, schema_name, routine_name), pg_proc p \
         JOIN pg_namespace n ON n.oid = pronamespace JOIN pg_language l ON l.oid = prolang \
         WHERE proname = routine_name AND lanname IN ('sql', 'plpgsql') AND n.nspname <> 'pg_catalog' \
         AND CASE WHEN schema_name IS NULL THEN n.nspname = ANY (current_schemas(false)) ELSE n.nspname = schema_name END;",
        wanted.join(", ")
    )
}

fn tables_query(names: &[Name], connection: &Connection) -> String {
    let wanted = rows_of(NameKind::Table, names);
    if wanted.is_empty() {
        return String::new();
    }
    let role =
        if connection.is_at_least(10) { "CASE WHEN row_security_active(c.oid) THEN current_user END" } else { "NULL" };
    let select = format!(
        "SELECT place, c.oid, n.nspname, relname, relhassubclass OR relkind = 'v' \
         OR relhastriggers AND EXISTS (SELECT 1 FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal), {role} \
         FROM (VALUES {}) AS drover(place, schema_name, table_name), pg_class c JOIN pg_namespace n ON n.oid = relnamespace",
        wanted.join(", ")
    );
    let tables = format!(
        "{select} WHERE relname = table_name AND relkind IN ('r', 'v', 'm', 'f', 'p') \
         AND CASE WHEN schema_name IS NULL THEN pg_table_is_visible(c.oid) ELSE n.nspname = schema_name END;"
    );
    match connection.endpoint().dialect() {
        Dialect::Postgres => tables,
        // Synonyms come first, so that a table of the same name takes their place.
        Dialect::Gauss => format!(
            "{select}, pg_synonym JOIN pg_namespace s ON s.oid = synnamespace \
             WHERE synname = table_name AND relname = synobjname AND n.nspname = synobjschema AND CASE \
             WHEN schema_name IS NULL THEN s.nspname = ANY (current_schemas(true)) ELSE s.nspname = schema_name END; {tables}"
        ),
    }
}

/// `tables` are rows of a place, an oid and a [`Cascade`].
fn dependents_query(tables: &[String]) -> String {
    /// Bits of `tgtype`.
    const ON_DELETE: u8 = 8;
    const ON_TRUNCATE: u8 = 32;
    let (on_delete, all) = (Cascade::OnDelete as u8, Cascade::All as u8);
    format!(
        "WITH RECURSIVE reached(place, relid, reach, is_base, is_named) AS ( \
           SELECT *, false, true FROM (VALUES {}) AS drover(place, relid, reach) \
           UNION SELECT place, unnest( \
               ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = relid) \
               || ARRAY(SELECT refobjid FROM pg_rewrite w, pg_depend WHERE ev_class = relid AND relkind = 'v' \
                    AND classid = 'pg_rewrite'::regclass AND objid = w.oid AND refclassid = 'pg_class'::regclass \
                    AND refobjid <> relid) \
               || ARRAY(SELECT conrelid FROM pg_constraint WHERE confrelid = relid \
                    AND (reach = {all} OR reach = {on_delete} AND confdeltype = 'c'))), \
             reach, is_base OR relkind = 'v', false \
           FROM reached JOIN pg_class c ON c.oid = relid) \
         SELECT place, is_base, nspname, relname, is_named, CASE WHEN relkind = 'v' THEN pg_get_viewdef(relid) END, \
           (SELECT string_agg(prosrc, E'\\n;') FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid \
            WHERE tgrelid = relid AND NOT tgisinternal AND tgenabled <> 'D' \
            AND (tgtype::int & CASE WHEN reach = {on_delete} THEN {ON_DELETE} ELSE {ON_TRUNCATE} END) <> 0) \
         FROM reached JOIN pg_class c ON c.oid = relid JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind <> 'S'",
        tables.join(", ")
    )
}
