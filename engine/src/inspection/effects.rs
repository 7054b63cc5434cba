//! What a job will do to its target besides adding rows: the SQL that it runs, and what that destroys.

use std::collections::{BTreeSet, HashMap};

use drover_common::Result;
use drover_common::job::Verify;
use drover_common::location::Location;
use drover_common::work::{Stage, Work};
use drover_connector_api::Plan;
use drover_connector_api::database::tables::ListedTable;
use drover_connector_api::database::{Access, Probe, Script};
use drover_connector_api::locate::{Erasure, Extent, Timing, Writes};
use drover_connector_api::sql::{name_parts, unquote};
use drover_proto::{CheckJobResponse, Excerpt};

use crate::end::Destination;
use crate::table_sinks::folder_name;
use crate::{Checked, Route};

/// Of each list, so that all of them fit into one reply.
const MOST_ITEMS: usize = 1000;
const MOST_BYTES: usize = 128 * 1024;

/// Fills in the lists of SQL and of losses.
pub async fn add(report: &mut CheckJobResponse, route: &Route, checked: &Checked, plan: &Plan) -> Result<()> {
    if route.settings.dry_run || route.settings.verify == Verify::Only {
        return Ok(());
    }
    if let Destination::Tables(written) = &route.written {
        let keys = &written.keys;
        report.pre_sql = excerpt(keys.tables.iter().flat_map(|table| keys.pre_sql(table)).map(|sql| sql.value));
        report.post_sql = excerpt(keys.tables.iter().flat_map(|table| keys.post_sql(table)).map(|sql| sql.value));
    }
    report.ddl_before = excerpt(statements(checked.target.before.iter().chain(&plan.before))?);
    report.ddl_after = excerpt(statements(&plan.after)?);

    report.appended = excerpt(route.locate().await?.appended.iter().map(Location::to_string));
    let writes = route.sink.locate().await?;
    let mut merged = writes.merged().to_vec();
    let Writes { targets, mut erasures, .. } = writes;
    match &route.written {
        Destination::Migrated(Some(target)) => {
            let database = targets.first().map(Location::to_string).unwrap_or_default();
            let tables = existing_among(&plan.made_tables, &Existing::in_database(target).await?);
            report.dropped = excerpt(tables.iter().map(|path| format!("{database}/{}", path.join("/"))));
            return Ok(());
        }
        Destination::Migrated(None) if !plan.made_tables.is_empty() => {
            erasures.iter_mut().for_each(|erasure| narrow_to_folders(erasure, &plan.made_tables));
        }
        Destination::Synced(target) if !erasures.is_empty() || !merged.is_empty() => {
            let existing = Existing::in_database(target).await?;
            erasures.retain(|erasure| erasure.locations.iter().any(|table| existing.may_have(&table.path)));
            merged.retain(|table| existing.may_have(&table.path));
        }
        _ => {}
    }
    let is_migration = matches!(route.written, Destination::Migrated(_));
    let is_replaced = |erasure: &Erasure| is_migration || erasure.timing == Timing::OnPublishing;
    let places = |is_meant: &dyn Fn(&Erasure) -> bool| {
        let locations = erasures.iter().filter(|erasure| is_meant(erasure)).flat_map(|erasure| &erasure.locations);
        excerpt(locations.map(Location::to_string).collect::<BTreeSet<_>>())
    };
    report.emptied = places(&|erasure| erasure.extent == Extent::Whole && !is_replaced(erasure));
    report.replaced = places(&|erasure| erasure.extent == Extent::Whole && is_replaced(erasure));
    report.reduced = places(&|erasure| erasure.extent == Extent::Part);
    report.at_risk = places(&|erasure| erasure.extent == Extent::Unknown);
    report.merged = excerpt(merged.iter().map(Location::to_string));
    Ok(())
}

/// Those that Drover wrote.
fn statements<'a>(stages: impl IntoIterator<Item = &'a Stage>) -> Result<Vec<String>> {
    let mut statements = Vec::new();
    for step in stages.into_iter().flat_map(|stage| &stage.tasks).filter_map(Work::as_step) {
        statements.extend(Script::of(step)?.into_iter().flat_map(|script| script.statements));
    }
    Ok(statements)
}

/// The parts of the names of those of `tables` that exist. Each is SQL.
fn existing_among(tables: &[String], existing: &Existing) -> BTreeSet<Vec<String>> {
    let path = |table: &String| name_parts(table).unwrap_or_else(|| vec![table]).into_iter().map(unquote).collect();
    tables.iter().map(path).filter(|path: &Vec<String>| existing.may_have(path)).collect()
}

/// A migration reserves its whole folder, but replaces only the folders of its own tables.
fn narrow_to_folders(erasure: &mut Erasure, tables: &[String]) {
    let below = |folder: &Location, table: &String| {
        let mut inner = folder.clone();
        inner.path.push(folder_name(table));
        inner
    };
    let folders = std::mem::take(&mut erasure.locations);
    erasure.locations =
        folders.iter().flat_map(|folder| tables.iter().map(move |table| below(folder, table))).collect();
}

/// A database's tables, by their names in lower case. `None` if they cannot be listed.
struct Existing(Option<HashMap<String, Vec<ListedTable>>>);

impl Existing {
    async fn in_database(target: &Access) -> Result<Self> {
        let Some(catalog) = target.connector.table_catalog else { return Ok(Self(None)) };
        let (mut session, mut by_name) = (target.session(&[])?, HashMap::<String, Vec<ListedTable>>::new());
        for table in catalog.list(&mut Probe::new(&mut session, 0)).await?.tables {
            by_name.entry(table.name.to_lowercase()).or_default().push(table);
        }
        Ok(Self(Some(by_name)))
    }

    /// `path` ends with a table's name, after its schema if it has one.
    fn may_have(&self, path: &[String]) -> bool {
        let (Some(by_name), [outer @ .., name]) = (&self.0, path) else { return true };
        let is_meant = |table: &ListedTable| match (&table.schema, outer.last()) {
            (Some(schema), Some(named)) => schema.to_lowercase() == named.to_lowercase(),
            (Some(_), None) => table.is_visible,
            (None, _) => true,
        };
        by_name.get(&name.to_lowercase()).is_some_and(|tables| tables.iter().any(is_meant))
    }
}

fn excerpt(items: impl IntoIterator<Item = String>) -> Option<Excerpt> {
    let (mut excerpt, mut bytes) = (Excerpt::default(), 0);
    for item in items {
        excerpt.total += 1;
        if excerpt.first.len() < MOST_ITEMS && bytes < MOST_BYTES {
            bytes += item.len();
            excerpt.first.push(item);
        }
    }
    Some(excerpt)
}
