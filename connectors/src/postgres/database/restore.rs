//! Chooses what of a dumped schema goes to the target, and makes room for it there.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::LazyLock;

use drover_common::work::StageKind;
use drover_common::{Error, Result, pattern};
use drover_connector_api::database::{Access, Script};
use drover_connector_api::migration::{Inventory, Migration, SourceTable, not_carried_over};
use regex::Regex;

use super::archive::Archive;
use super::catalog::{Catalog, oid_array};
use super::entries::Entry;
use super::rehearsal::Rehearsal;
use super::sample::sample;
use super::staging::{self, Dependents, Renaming, Swap};
use super::{owners, stages, target};
use crate::postgres::literal;
use crate::postgres::net::{Connection, Record};
use crate::postgres::sink::crash_check;

/// They hold passwords, and a plan is stored in clear.
const SECRET: [&str; 2] = ["USER MAPPING", "SUBSCRIPTION"];
/// They go with their table, or may hold what is not the migration's.
const NEVER_DROPPED: [&str; 5] = ["CONSTRAINT", "CHECK CONSTRAINT", "INDEX", "SCHEMA", "EXTENSION"];
/// They are in no schema, so a new one cannot be made beside the old one.
const OF_THE_DATABASE: [&str; 10] = [
    "EVENT TRIGGER",
    "PUBLICATION",
    "PUBLICATION TABLE",
    "PUBLICATION TABLES IN SCHEMA",
    "DEFAULT ACL",
    "FOREIGN DATA WRAPPER",
    "SERVER",
    "PROCEDURAL LANGUAGE",
    "ACCESS METHOD",
    "TRANSFORM",
];
/// The id of an entry that is not the dump's.
const ADDED: u32 = u32::MAX;
const SEQUENCES_PER_STEP: usize = 200;

pub async fn add_stages(
    migration: &Migration<'_>,
    access: &Access,
    (source, target): (&mut Connection, &mut Connection),
    catalog: &Catalog,
    tables: &mut BTreeMap<u32, SourceTable>,
    inventory: &mut Inventory,
) -> Result<()> {
    let names: Vec<&str> = catalog.taken.values().map(|table| table.sql.as_str()).collect();
    let clashing = target::clashing(target, &names, migration.overwrite).await?;
    if migration.keep_owners {
        owners::check_roles(source, target).await?;
    }
    let archive = Archive::dump(source, catalog, migration.keep_owners).await?;
    let (mut pre, mut post) = tokio::try_join!(archive.section("pre-data"), archive.section("post-data"))?;
    archive.check_listing(pre.iter().chain(&post), &catalog.expected_in_dump(source).await?)?;
    inventory.notes.extend(archive.warnings.iter().cloned());

    let orphans = orphans(source, catalog).await?;
    let left_out = leave_out([&mut pre, &mut post], |entry| orphans.contains(&entry.address));
    if let Some(table) = left_out.iter().find(|entry| entry.kind == "TABLE") {
        return Err(Error::user(format!("{} needs a table that is excluded; take both or neither", table.describe())));
    }
    inventory.notes.extend(not_carried_over("since they need an excluded table", &names_of(&left_out)));
    let secrets = leave_out([&mut pre, &mut post], |entry| entry.is(&SECRET));
    inventory.notes.extend(not_carried_over("since they may hold passwords", &names_of(&secrets)));
    // A follower's own publication is no part of the schema.
    leave_out([&mut pre, &mut post], |entry| entry.kind == "PUBLICATION" && entry.name.starts_with("drover_"));
    // The tables of an earlier migration may use them.
    let (is_partial, replaces) = (migration.patterns.is_partial(), migration.overwrite || !clashing.is_empty());
    let shared = if is_partial || replaces { target::shared_objects(source, target).await? } else { HashMap::new() };
    let kept: Vec<Entry> = pre.extract_if(.., |entry| is_partial && shared.contains_key(&entry.address)).collect();
    inventory.notes.extend(not_carried_over("since the target has them", &names_of(&kept)));
    let renaming = match migration.overwrite && !clashing.is_empty() && !inventory.is_followed {
        true => Some(Renaming::read(source, &kept.iter().map(|entry| entry.address).collect()).await?),
        false => None,
    };
    let sequences =
        [sequences(source, &pre, false, renaming.as_ref()).await?, sequences(source, &kept, true, None).await?]
            .concat();

    inventory.notes.extend(owners::leave_to_their_owners(&mut pre, source, target).await?);

    let mut drops = Vec::new();
    if replaces {
        drops = archive.drops(pre.iter().chain(&post).filter(|entry| !entry.is(&NEVER_DROPPED))).await?;
        drops = target::without_new_views(target, drops).await?;
        if drops.iter().filter(|sql| sql.starts_with(target::DROP_TABLE)).count() < catalog.taken.len() {
            return Err(archive.omits("statements that drop the old tables"));
        }
        if renaming.is_none() {
            inventory.before = target::drop_stages(&drops, migration.overwrite, true)?;
        }
        let after_schemas = pre.iter().rposition(|entry| entry.kind == "SCHEMA").map_or(0, |last| last + 1);
        pre.splice(after_schemas..after_schemas, post.iter().filter(|entry| entry.kind == "DEFAULT ACL").map(undone));
    }
    for schema in pre.iter_mut().filter(|entry| entry.kind == "SCHEMA") {
        schema.sql = schema.sql.replacen("CREATE SCHEMA ", "CREATE SCHEMA IF NOT EXISTS ", 1);
    }
    // A grant may take away a right that loading needs.
    let mut grants: Vec<Entry> = pre.extract_if(.., |entry| entry.kind == "ACL").collect();
    let releases = if renaming.is_some() { Dependents::find(target, &drops).await?.releases } else { Vec::new() };
    let rehearsal = Rehearsal {
        drops: &[releases, drops.clone()].concat(),
        replaced: pre.iter().filter_map(|entry| shared.get(&entry.address).copied()).collect(),
        // A materialized view may be unable to run its query before there are rows.
        entries: pre
            .iter()
            .chain(&grants)
            .chain(&post)
            .filter(|entry| entry.kind != "MATERIALIZED VIEW DATA")
            .collect(),
        schema: None,
    };
    // Where tables are dropped, nothing is left to inference.
    let sample = if replaces { None } else { sample(source, target, &rehearsal.entries).await? };
    let rehearsed = match sample {
        Some(places) => rehearsal.run_some(places, access, target).await,
        None => rehearsal.run(access, target).await,
    };
    rehearsed.map_err(|error| with_advice(error, migration.keep_owners))?;
    let after_swap =
        renaming.as_ref().map(|renaming| take_finale([&mut pre, &mut grants, &mut post], renaming)).transpose()?;
    inventory.before.extend(stages::create(&pre)?);
    inventory.before.extend(Script::stage(StageKind::Create, [bare_rows(source, tables).await?])?);
    inventory.after = Script::stage(StageKind::Sequences, sequences)?.into_iter().collect();
    inventory.after.extend(stages::finish(&pre, post, grants, catalog, tables)?);
    if tables.values().any(|table| table.is_unlogged) {
        inventory.after.push(crash_check()?);
    }
    let Some((renaming, after_swap)) = renaming.zip(after_swap) else { return Ok(()) };
    staging::edit_scripts(inventory, |statements| statements.iter().map(|sql| renaming.apply(sql)).collect())?;
    tables.values_mut().for_each(|table| table.staged_as = Some(renaming.apply(&table.sql)));
    inventory.tables = tables.values().cloned().collect();
    let (schemas, keeps_owners) = (renaming.schemas(), migration.keep_owners);
    Swap { schemas, drops, after_swap, search_path: None, keeps_owners }.add_stages(access, target, inventory).await
}

/// Takes out what cannot be staged, and returns the statements that follow the swap.
fn take_finale(sections: [&mut Vec<Entry>; 3], renaming: &Renaming) -> Result<Vec<String>> {
    let functions = sections.iter().flat_map(|section| section.iter());
    let functions: Vec<(u32, String)> =
        functions.filter_map(|entry| Some((entry.id, renaming.restoration(&entry.sql)?))).collect();
    let is_between_staying_types =
        |cast: &Entry| cast.sql.split(')').next().is_some_and(|types| renaming.apply(types) == types);
    let late = leave_out(sections, |entry| {
        entry.id != ADDED && entry.is(&OF_THE_DATABASE) || entry.kind == "CAST" && is_between_staying_types(entry)
    });
    if let Some(table) = late.iter().find(|entry| entry.kind == "TABLE") {
        let table = table.describe();
        return Err(Error::user(format!(
            "{table} cannot be made beside the old one; drop that, and migrate without --overwrite"
        )));
    }
    let staged = functions.into_iter().filter(|(id, _)| late.iter().all(|entry| entry.id != *id)).map(|(_, sql)| sql);
    Ok(staged.chain(late.iter().map(|entry| entry.sql.clone())).filter(|sql| !sql.is_empty()).collect())
}

fn with_advice(error: Error, keep_owners: bool) -> Error {
    let is_about_roles = ["OWNER TO", "role", "ROLE"].iter().any(|word| error.to_string().contains(word));
    match keep_owners && is_about_roles {
        true => Error::new(error.kind(), format!("{error}. With --no-owner, all belongs to the user who migrates")),
        false => error,
    }
}

/// Default privileges from an earlier migration would go to every table that is made now. They come back at the end.
fn undone(defaults: &Entry) -> Entry {
    static CHANGE: LazyLock<Regex> = LazyLock::new(|| {
        let form = r#"^((?:[^"]|"[^"]*")*?) (GRANT|REVOKE) ([A-Z, ]+?) (?:TO|FROM) (.*?)(?: WITH GRANT OPTION)?;$"#;
        pattern(form)
    });
    let undo = |line| match CHANGE.captures(line)?.extract().1 {
        [start, "GRANT", rights, role] => Some(format!("{start} REVOKE {rights} FROM {role};")),
        [start, _, rights, role] => Some(format!("{start} GRANT {rights} TO {role};")),
    };
    Entry {
        id: ADDED,
        sql: defaults.sql.lines().rev().filter_map(undo).collect::<Vec<_>>().join("\n"),
        ..defaults.clone()
    }
}

fn names_of(entries: &[Entry]) -> Vec<String> {
    entries.iter().filter(|entry| entry.address != (0, 0)).map(Entry::describe).collect()
}

/// Takes out the entries that are `unwanted`, and all that need them.
fn leave_out<const N: usize>(sections: [&mut Vec<Entry>; N], unwanted: impl Fn(&Entry) -> bool) -> Vec<Entry> {
    let (mut gone, mut left_out) = (HashSet::new(), Vec::new());
    for section in sections {
        left_out.extend(section.extract_if(.., |entry| {
            (unwanted(entry) || entry.needs.iter().any(|id| gone.contains(id))) && gone.insert(entry.id)
        }));
    }
    left_out
}

/// What depends on an excluded table. `pg_dump` would write it all the same.
async fn orphans(source: &mut Connection, catalog: &Catalog) -> Result<HashSet<(u32, u32)>> {
    // A view depends on its tables through its rule, which is an internal part of it.
    let sql = format!(
        "WITH RECURSIVE gone(class, object) AS (SELECT 'pg_class'::regclass::oid, unnest({}) \
           UNION SELECT next.* FROM gone, LATERAL ( \
             SELECT classid, objid FROM pg_depend WHERE refclassid = class AND refobjid = object \
             UNION ALL SELECT refclassid, refobjid FROM pg_depend \
             WHERE classid = class AND objid = object AND deptype = 'i' AND class <> 'pg_attrdef'::regclass) AS next) \
         SELECT * FROM gone",
        oid_array(catalog.excluded.keys())
    );
    Ok(source.query(&sql).await?.rows.iter().map(|row| (row.number(0), row.number(1))).collect())
}

/// A sequence is in no snapshot. It is read after the copy, so that it is ahead of every row even after a resume.
/// One that `is_in_use` in the target is never set back.
async fn sequences(
    source: &mut Connection,
    pre: &[Entry],
    is_in_use: bool,
    renaming: Option<&Renaming>,
) -> Result<Vec<Script>> {
    let oids = oid_array(pre.iter().filter(|entry| entry.kind == "SEQUENCE").map(|entry| &entry.address.1));
    let sql = format!(
        "SELECT format('%I.%I', nspname, relname), has_sequence_privilege(c.oid, 'select') \
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid IN (SELECT unnest({oids}))"
    );
    let sequences = source.query(&sql).await?.rows;
    if let Some(closed) = sequences.iter().find(|row| !row.flag(1)) {
        return Err(Error::user(format!(
            "permission denied: the user may not SELECT from sequence {}",
            closed.text(0)
        )));
    }
    let read = |name: &str| {
        let unless_ahead = if is_in_use { " FROM %1$s WHERE last_value < %2$s" } else { "" };
        let statement = format!("'SELECT pg_catalog.setval(%L, %s, %L){unless_ahead}'");
        let in_target = renaming.map_or(name.to_owned(), |renaming| renaming.apply(name));
        format!("SELECT format({statement}, {}, last_value, is_called) FROM {name}", literal(&in_target))
    };
    let script = |rows: &[Record]| {
        let question = rows.iter().map(|row| read(row.text(0))).collect::<Vec<_>>().join(Script::UNION);
        Script { ask_source: Some(question), is_qualified: true, ..Script::default() }
    };
    Ok(sequences.chunks(SEQUENCES_PER_STEP).map(script).collect())
}

/// A table with no column to copy still has its number of rows.
async fn bare_rows(source: &mut Connection, tables: &BTreeMap<u32, SourceTable>) -> Result<Script> {
    let mut statements = Vec::new();
    for table in tables.values().filter(|table| table.schema.columns.iter().all(|column| column.is_generated)) {
        let rows: u64 = source.query(&format!("SELECT count(*) FROM ONLY {}", table.sql)).await?.last()?.number(0);
        statements.push(format!("INSERT INTO {} SELECT FROM generate_series(1, {rows})", table.sql));
    }
    Ok(Script::new(statements))
}
