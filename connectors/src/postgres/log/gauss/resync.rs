//! Brings the known tables up to date with the catalog, when the log is opened.

use drover_common::{Error, Result};
use drover_connector_api::changes::{Alteration, AlterationKind};
use drover_connector_api::migration::{Migration, Patterns, SourceTable};

use super::survey::Survey;
use super::{inventory, sequence_number, slot};
use crate::postgres::log::copies::Copies;
use crate::postgres::log::differences::Differences;
use crate::postgres::log::resync::refuse_changed;
use crate::postgres::log::site::Site;
use crate::postgres::log::slot::Slot;
use crate::postgres::log::tables::{self, Scope, Tables};
use crate::postgres::net::Connection;
use crate::postgres::source::Whole;

pub struct Resync {
    pub tables: Tables,
    pub alterations: Vec<Alteration>,
    pub copies: Option<Copies>,
}

/// A target gets translated tables, even another openGauss.
pub fn scope(patterns: &Patterns) -> Scope {
    Scope { patterns: patterns.clone(), is_same_system: false }
}

/// Gives the survey what only the known tables have. A new table that cannot be followed is left among its problems.
pub fn compare(known: &Tables, survey: &mut Survey, scope: &Scope) -> Differences {
    survey.tables.retain(|oid, _| known.contains_key(oid) || !survey.problems.contains_key(oid));
    for (oid, table) in &mut survey.tables {
        if let Some(old) = known.get(oid) {
            (table.target_name, table.copied_before) = (old.target_name.clone(), old.copied_before);
        }
    }
    Differences::between(known, &survey.tables, scope)
}

/// Fails if a known table can no longer be followed. Without a replica identity it would refuse the application's
/// updates for as long as it is published.
pub async fn look(
    site: &Site,
    connection: &mut Connection,
    slot: &Slot,
    scope: &Scope,
    known: &Tables,
) -> Result<Survey> {
    let survey = Survey::now(site, connection, &scope.patterns, slot).await?;
    let mut broken = survey.problems.clone();
    broken.retain(|oid, _| known.contains_key(oid));
    for table in broken.keys().map(|oid| &survey.tables[oid]).filter(|table| !table.lacks_publishing()) {
        slot.unpublish(site, connection, table).await?;
    }
    refuse_changed(&broken).map(|()| survey)
}

/// Any change of a table was DDL, which may have hidden writes to the others. So it copies all tables or none, and all
/// if the log `has_gap`.
pub async fn run(
    site: &Site,
    connection: &mut Connection,
    migration: &Migration<'_>,
    slot: &Slot,
    known: &Tables,
    has_gap: bool,
) -> Result<Resync> {
    let scope = scope(migration.patterns);
    let mut first = look(site, connection, slot, &scope, known).await?;
    let found = compare(known, &mut first, &scope);
    if found.is_empty() && !has_gap {
        return Ok(Resync { tables: first.tables, alterations: Vec::new(), copies: None });
    }
    for table in first.tables.values().filter(|table| table.lacks_publishing()) {
        // The lock waits for the transactions whose writes came before the table was published.
        let sql = format!("LOCK TABLE {0} IN SHARE MODE; ALTER PUBLICATION {slot} ADD TABLE ONLY {0}", table.sql);
        site.write(connection, &sql).await.map_err(|error| error.context(format!("publishing {}", table.sql)))?;
    }
    let (described, mut whole) = match found.alterations.is_empty() {
        true => (Vec::new(), Whole::hold(migration.source, &[]).await?),
        false => inventory(migration).await.map(|(inventory, whole)| (inventory.tables, whole))?,
    };
    let mut survey = Survey::read(whole.connection(), &scope.patterns, slot).await?;
    // The next look finds what has been made meanwhile.
    survey.tables.retain(|oid, table| known.contains_key(oid) || !table.lacks_publishing());
    let (mut differences, copied_before) = (compare(known, &mut survey, &scope), sequence_number(&mut whole).await?);
    let mut tables = survey.tables;
    tables::name_for_target(&mut tables, &described);
    tables.values_mut().for_each(|table| table.copied_before = copied_before);
    differences.copied = tables.keys().copied().collect();
    differences.emptied.clone_from(&differences.copied);
    let describe = |(oid, kind): (u32, AlterationKind)| {
        let table = match &kind {
            kind if kind.is_removal() => Some(known[&oid].source_table()),
            kind => described.iter().find(|table| table.sql == tables[&oid].sql).map(|table| for_target(table, kind)),
        };
        let table = table.ok_or_else(|| Error::transient("the source's tables are being altered"))?;
        Ok(Alteration { table, kind, statements: Vec::new() })
    };
    let alterations = std::mem::take(&mut differences.alterations).into_iter().map(describe).collect::<Result<_>>()?;
    let copies = Some(Copies::new(whole, slot::mark(site, connection).await?, differences));
    Ok(Resync { tables, alterations, copies })
}

/// The rows are copied again, so a new column needs no default, and must take the NULL that they have until then.
fn for_target(table: &SourceTable, kind: &AlterationKind) -> SourceTable {
    let mut table = table.clone();
    for column in
        table.schema.columns.iter_mut().filter(|column| *kind == AlterationKind::NewColumn(column.name.clone()))
    {
        (column.default, column.counter, column.is_nullable) = (None, None, true);
    }
    table
}
