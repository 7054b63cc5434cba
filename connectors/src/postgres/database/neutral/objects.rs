//! Reads views and sequences for another system, and the text of all else that none is given.

use std::collections::HashMap;

use drover_common::Result;
use drover_connector_api::migration::{Losses, Patterns};
use drover_connector_api::schema::{Objects, Sequence, View};

use super::{NAME_ELSEWHERE, Tables, language};
use crate::postgres::Dialect;
use crate::postgres::database::catalog::oid_array;
use crate::postgres::net::{Connection, Record};

/// What came with the server has an oid below 16384.
const IS_OWN: &str = "objects.oid >= 16384 \
    AND NOT EXISTS (SELECT 1 FROM pg_depend WHERE classid = objects.tableoid AND objid = objects.oid AND deptype = 'e')";

/// By their oids, with names for the source only. They are in no snapshot, so they are ahead of its rows.
/// The `next` of one that the user may not read is `None`.
pub async fn sequences(connection: &mut Connection) -> Result<HashMap<u32, (Sequence, Option<i64>)>> {
    let sql = format!(
        "SELECT c.oid, c.oid::regclass, {NAME_ELSEWHERE}, has_sequence_privilege(c.oid, 'select') \
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('S', 'L') AND relpersistence <> 't' AND c.oid >= 16384"
    );
    let listed = connection.query(&sql).await?.rows;
    let is_listed = connection.is_at_least(10);
    let read = |row: &Record| {
        let (oid, name) = (row.text(0), row.text(1));
        match (is_listed, row.flag(3)) {
            (true, true) => format!(
                "SELECT {oid}, seqincrement, seqmin, seqmax, seqcycle, last_value, is_called FROM {name}, pg_sequence WHERE seqrelid = {oid};"
            ),
            (true, false) => format!(
                "SELECT {oid}, seqincrement, seqmin, seqmax, seqcycle, NULL, false FROM pg_sequence WHERE seqrelid = {oid};"
            ),
            (false, true) => format!(
                "SELECT {oid}, increment_by, min_value, max_value, is_cycled, last_value, is_called FROM {name};"
            ),
            (false, false) => format!("SELECT {oid}, 1, 1, {}, false, NULL, false;", i64::MAX),
        }
    };
    let states = connection.query(&listed.iter().map(read).collect::<String>()).await?.rows;
    let sequence = |(listed, state): (&Record, &Record)| {
        // GaussDB's large sequences have more than 64 bits.
        let beyond = |text: &str| if text.starts_with('-') { i64::MIN } else { i64::MAX };
        let [step, least, most, last] =
            [1, 2, 3, 5].map(|column| state.text(column).parse().unwrap_or(beyond(state.text(column))));
        let next = state.get(5).map(|_| last.saturating_add(if state.flag(6) { step } else { 0 }));
        let (source_name, name) = (listed.text(1).replace('"', ""), listed.text(2).to_owned());
        let sequence =
            Sequence { name, source_name, next: next.unwrap_or(1), step, least, most, cycles: state.flag(4) };
        (listed.number(0), (sequence, next))
    };
    Ok(listed.iter().zip(&states).map(sequence).collect())
}

/// `sequences` are those that are no counters.
pub async fn read(
    connection: &mut Connection,
    (tables, patterns): (&Tables, &Patterns),
    sequences: HashMap<u32, (Sequence, Option<i64>)>,
    losses: &mut Losses,
) -> Result<Objects> {
    let language = match connection.endpoint().dialect() {
        Dialect::Postgres => &language::POSTGRES,
        Dialect::Gauss if connection.query("SELECT ''::text IS NULL").await?.last()?.flag(0) => {
            &language::GAUSS_IN_A_MODE
        }
        Dialect::Gauss => &language::GAUSS,
    };
    let mut objects = Objects { language: Some(language), ..Objects::default() };
    // Those of tables that are left out would be in the way when these are migrated.
    for (sequence, next) in
        sequences.into_values().filter(|(one, _)| patterns.take(&[one.source_name.clone(), one.name.clone()]))
    {
        match next {
            Some(_) => objects.sequences.push(sequence),
            None => losses.leave("sequences", (&sequence.name, ""), "", "the source's user may not read it"),
        }
    }
    objects.sequences.sort_by(|one, other| one.name.cmp(&other.name));
    let sql = format!(
        "SELECT relkind, nspname, relname, objects.oid::regclass, {NAME_ELSEWHERE}, \
           CASE WHEN relkind <> 'f' THEN pg_get_viewdef(objects.oid) END, array_to_string(reloptions, ' ') \
         FROM pg_class objects JOIN pg_namespace n ON n.oid = relnamespace \
         WHERE relkind IN ('v', 'm', 'f') AND relpersistence <> 't' AND (n.oid >= 16384 OR nspname = 'public') AND {IS_OWN} ORDER BY 2, 3"
    );
    for row in connection.query(&sql).await?.rows {
        let [kind, schema, bare, sql, name, query, options] = [0, 1, 2, 3, 4, 5, 6].map(|column| row.text(column));
        let mut leave =
            |what, words, why| losses.leave(what, (name, ""), &format!("CREATE {words} {sql} AS {query}"), why);
        let check = ["local", "cascaded"].into_iter().find(|scope| options.contains(&format!("check_option={scope}")));
        match kind {
            _ if !patterns.take_table(schema, bare) => {}
            "f" => losses.add("foreign tables", name, ""),
            "m" => leave("materialized views", "MATERIALIZED VIEW", "other systems refresh them otherwise"),
            _ if options.contains("security_") => leave("views", "VIEW", "it has options for security"),
            _ => objects.views.push(View {
                name: name.to_owned(),
                source_name: sql.replace('"', ""),
                query: query.to_owned(),
                check_option: check
                    .map(|scope| format!(" WITH {} CHECK OPTION", scope.to_uppercase()))
                    .unwrap_or_default(),
                original: format!("CREATE VIEW {sql} AS {query}"),
                ..View::default()
            }),
        }
    }
    leave_programs(connection, tables, losses).await?;
    Ok(objects)
}

async fn leave_programs(connection: &mut Connection, tables: &Tables, losses: &mut Losses) -> Result<()> {
    let is_on_a_table = |column: &str| format!("{column} = ANY ({})", oid_array(tables.keys()));
    let is_function = if connection.is_at_least(11) { "prokind <> 'a'" } else { "NOT proisagg" };
    let mut listings = vec![
        ("routines", "pg_proc", "pg_get_functiondef(objects.oid)::text", is_function.to_owned()),
        ("routines", "pg_proc", "NULL", format!("NOT ({is_function})")),
        ("extensions", "pg_extension", "NULL", "true".to_owned()),
        (
            "triggers",
            "pg_trigger",
            "pg_get_triggerdef(objects.oid)",
            format!("NOT tgisinternal AND {}", is_on_a_table("tgrelid")),
        ),
        ("rules", "pg_rewrite", "pg_get_ruledef(objects.oid)", is_on_a_table("ev_class")),
    ];
    if connection.is_at_least(10) {
        listings.extend([
            ("policies", "pg_policy", "pg_get_expr(polqual, polrelid)", is_on_a_table("polrelid")),
            ("triggers", "pg_event_trigger", "NULL", "true".to_owned()),
            ("publications", "pg_publication", "NULL", "pubname !~ '^drover_[0-9a-f]{8}'".to_owned()),
        ]);
    }
    for (what, catalog, text, condition) in listings {
        let sql = format!(
            "SELECT pg_describe_object(objects.tableoid, objects.oid, 0), {text} FROM {catalog} objects WHERE {IS_OWN} AND {condition} ORDER BY 1"
        );
        for row in connection.query(&sql).await?.rows {
            losses.leave(what, (row.text(0), ""), row.text(1), "it is not translated");
        }
    }
    Ok(())
}
