//! Brings the known tables up to date with the catalog, when the log is opened.

use std::collections::{BTreeMap, BTreeSet};

use drover_common::{Error, Result};
use drover_connector_api::changes::{Alteration, AlterationKind};
use drover_connector_api::migration::Migration;

use super::copies::Copies;
use super::differences::Differences;
use super::position::Lsn;
use super::site::Site;
use super::slot::Slot;
use super::tables::{self, Scope, Survey, Tables};
use crate::postgres::database::evolution;
use crate::postgres::literal;
use crate::postgres::net::{Connection, Record};
use crate::postgres::source::Whole;

/// The source's catalog, as a follower looks at it.
pub struct CatalogWatcher<'a> {
    pub site: &'a Site,
    pub connection: &'a mut Connection,
    pub scope: &'a Scope,
    pub slot: &'a Slot,
}

/// The tables as they are, and how they differ from the known ones.
pub struct CatalogState {
    pub survey: Survey,
    pub differences: Differences,
    /// The new tables that cannot be followed. The survey leaves them out.
    pub left_out: BTreeMap<u32, String>,
}

pub struct Resync {
    pub tables: Tables,
    pub alterations: Vec<Alteration>,
    pub copies: Option<Copies>,
    /// Transactions that commit from here on have the tables as they now are, or else the catalog has changed again.
    pub checked_at: Lsn,
}

impl CatalogWatcher<'_> {
    pub async fn look(&mut self, known: &Tables) -> Result<CatalogState> {
        let survey = self.scope.survey_now(self.site, self.connection, self.slot).await?;
        self.compare(known, survey).await
    }

    async fn compare(&mut self, known: &Tables, mut survey: Survey) -> Result<CatalogState> {
        let (broken, left_out): (BTreeMap<u32, String>, BTreeMap<u32, String>) =
            std::mem::take(&mut survey.problems).into_iter().partition(|(oid, _)| known.contains_key(oid));
        // A published table without a replica identity refuses the application's updates.
        for table in broken.keys().map(|oid| &survey.tables[oid]).filter(|table| table.membership != 0) {
            if let Err(error) = self.slot.unpublish(self.site, self.connection, table).await {
                tracing::warn!("{} is still published: {error}", table.sql);
            }
        }
        refuse_changed(&broken)?;
        survey.tables.retain(|oid, _| !left_out.contains_key(oid));
        for (oid, table) in &mut survey.tables {
            table.target_name = known.get(oid).map(|table| table.target_name.clone()).unwrap_or_default();
        }
        Ok(CatalogState { differences: Differences::between(known, &survey.tables, self.scope), survey, left_out })
    }

    pub async fn resync(&mut self, migration: &Migration<'_>, known: &Tables) -> Result<Resync> {
        let checked_at =
            Lsn::parse(self.connection.query("SELECT pg_current_wal_insert_lsn()").await?.last()?.text(0))?;
        let first = self.look(known).await?;
        if first.differences.is_empty() {
            return Ok(Resync { tables: first.survey.tables, alterations: Vec::new(), copies: None, checked_at });
        }
        for table in first.survey.tables.values().filter(|table| table.lacks_publishing()) {
            self.slot.publish_late(self.site, self.connection, table).await?;
        }
        let (splice, mut whole) = match first.differences.needs_snapshot() {
            true => {
                let mut replication = self.site.replicate(self.connection).await?;
                let (lsn, whole) = self.slot.create(self.site, &mut replication, migration.source, true).await?;
                (Some(lsn), whole)
            }
            false => (None, Whole::hold(migration.source, &[]).await?),
        };
        let mut survey = self.scope.survey(whole.connection(), self.slot).await?;
        // The next look finds what has been made meanwhile.
        survey.tables.retain(|oid, table| known.contains_key(oid) || !table.lacks_publishing());
        let CatalogState { mut survey, mut differences, .. } = self.compare(known, survey).await?;
        survey.refuse_unpublished()?;
        if splice.is_none() && differences.needs_snapshot() {
            return Err(Error::transient("the source's tables are being altered"));
        }
        let altered = differences.alterations.iter().map(|(oid, _)| oid);
        let involved: BTreeSet<u32> = altered.chain(&differences.copied).copied().collect();
        survey.catalog.only(|oid| involved.contains(&oid)).lock_taken(whole.connection(), true).await?;
        let mut alterations = Vec::new();
        for (oid, kind) in std::mem::take(&mut differences.alterations) {
            let change = Change { migration, scope: self.scope, known, oid, kind };
            alterations.push(change.describe(whole.connection(), &mut survey).await?);
        }
        let copies = splice.map(|lsn| Copies::new(whole, lsn, differences));
        Ok(Resync { tables: survey.tables, alterations, copies, checked_at: splice.unwrap_or(checked_at) })
    }
}

pub fn refuse_changed(problems: &BTreeMap<u32, String>) -> Result<()> {
    let advice = "The position is kept: mend or drop that in the source, and run the same command again";
    tables::refuse(problems).map_err(|error| Error::user(format!("{error}\n{advice}")))
}

struct Change<'a> {
    migration: &'a Migration<'a>,
    scope: &'a Scope,
    known: &'a Tables,
    oid: u32,
    kind: AlterationKind,
}

impl Change<'_> {
    async fn describe(self, connection: &mut Connection, survey: &mut Survey) -> Result<Alteration> {
        let Self { migration, scope, known, oid, kind } = self;
        if kind.is_removal() {
            return Ok(Alteration { table: known[&oid].source_table(), kind, statements: Vec::new() });
        }
        let tables = &survey.tables;
        if !scope.is_same_system {
            let family =
                survey.catalog.only(|member| tables.contains_key(&member) && scope.owner(tables, member) == oid);
            let mut table = evolution::neutral_table(connection, migration, &family).await?;
            if let AlterationKind::NewColumn(name) = &kind {
                for column in table.schema.columns.iter_mut().filter(|column| column.name == *name) {
                    // The target's rows must get NULL, as the source's did, or else are copied again.
                    (column.default, column.counter, column.is_nullable) = (None, None, true);
                }
            }
            tables::name_for_target(&mut survey.tables, std::slice::from_ref(&table));
            return Ok(Alteration { table, kind, statements: Vec::new() });
        }
        let (table, mut described) = (&tables[&oid], tables[&oid].source_table());
        let statements = match &kind {
            AlterationKind::NewColumn(name) | AlterationKind::WiderColumn(name) => {
                described.schema.columns =
                    vec![drover_connector_api::schema::Column { name: name.clone(), ..Default::default() }];
                match kind {
                    AlterationKind::NewColumn(_) => {
                        evolution::add_column(connection, (oid, &table.sql), name, filler(tables, oid, name)).await?
                    }
                    _ => evolution::retype_column(connection, (oid, &table.sql), name).await?,
                }
            }
            AlterationKind::RelabelledColumn(_) => label_checks(connection, oid).await?,
            _ => evolution::create_table(connection, &survey.catalog.taken[&oid], migration.keep_owners).await?,
        };
        Ok(Alteration { table: described, kind, statements })
    }
}

/// Statements that fail in a target whose enums have other labels than those of a table's columns, or in another order.
async fn label_checks(connection: &mut Connection, table: u32) -> Result<Vec<String>> {
    const LABELS: &str = "SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) FROM pg_enum";
    let sql = format!(
        "WITH RECURSIVE {} SELECT format('%I.%I', nspname, typname), ({LABELS} WHERE enumtypid = t.oid) FROM pg_type t \
         JOIN pg_namespace n ON n.oid = typnamespace WHERE typtype = 'e' AND t.oid IN (SELECT type FROM within)",
        tables::types_within(&table.to_string())
    );
    let check = |row: &Record| {
        let (name, labels) = (row.text(0), row.text(1));
        let problem = format!("rename the labels of {name} in the target too, so that they are {labels}");
        let (name, labels, problem) = (literal(name), literal(labels), literal(&problem));
        let is_other = format!("({LABELS} WHERE enumtypid = to_regtype({name})) <> {labels}");
        format!("DO {}", literal(&format!("BEGIN IF {is_other} THEN RAISE USING MESSAGE = {problem}; END IF; END")))
    };
    Ok(connection.query(&sql).await?.rows.iter().map(check).collect())
}

/// A partitioned table has no rows, so only its partitions know what theirs were given.
fn filler<'a>(tables: &'a Tables, oid: u32, column: &str) -> Option<&'a str> {
    let descends =
        |member: u32| std::iter::successors(Some(member), |oid| Some(tables.get(oid)?.parent)).any(|one| one == oid);
    let family = tables.iter().filter(|(member, _)| descends(**member));
    family
        .flat_map(|(_, table)| &table.columns)
        .filter(|other| other.name == column)
        .find_map(|column| column.filler.as_deref())
}
