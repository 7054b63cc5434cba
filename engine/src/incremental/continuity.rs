//! Refuses to go on from a watermark that says nothing of the job's present source or target.

use std::sync::Arc;

use drover_common::checkpoint::tracking::{Tracked, tracked_by};
use drover_common::location::{Likeness, Location};
use drover_common::work::StageKind;
use drover_common::{Error, Result};
use drover_connector_api::database::{Catalog, Probe};
use drover_connector_api::locate::Extent;

use super::{Incremental, Watermark};
use crate::end::{WriterEnd, WrittenDatabase};
use crate::route::{Checked, Route};

/// The database of a writer that has `createTable`.
pub struct CreatedTarget {
    database: Arc<WrittenDatabase>,
    catalog: &'static dyn Catalog,
}

impl CreatedTarget {
    pub fn of(writer: &WriterEnd) -> Option<Self> {
        let database = writer.database.clone().filter(|database| database.keys.create_table)?;
        Some(Self { database, catalog: writer.connector.catalog? })
    }

    /// The missing tables, but for those that the job itself empties or drops, as it may a staging table.
    async fn lost_tables(&self, route: &Route) -> Result<Vec<Location>> {
        let writes = route.sink.locate().await?;
        let wipes = writes.erasures.iter().filter(|erasure| erasure.extent == Extent::Whole);
        let wiped: Vec<&Location> = wipes.flat_map(|erasure| &erasure.locations).collect();
        let (mut session, mut lost) = (self.database.access.session(&[])?, Vec::new());
        for (table, location) in self.database.keys.tables.iter().zip(&writes.targets) {
            let probe = &mut Probe::new(&mut session, table.connection);
            if !wiped.contains(&location) && self.catalog.describe(probe, &table.name).await?.columns.is_empty() {
                lost.push(location.clone());
            }
        }
        Ok(lost)
    }
}

impl Incremental {
    /// `tracked` is what the watermark `name` has followed so far. Both have the job's own names for their positions.
    pub async fn check_continuity(
        &self,
        route: &Route,
        checked: &Checked,
        name: &str,
        watermark: &Watermark,
        tracked: &[Tracked],
    ) -> Result<()> {
        let creates = checked.target.before.iter().any(|stage| stage.kind == StageKind::CreateTable);
        let lost = match &self.0.created_target {
            Some(target) if creates && !watermark.tables.is_empty() => target.lost_tables(route).await?,
            _ => Vec::new(),
        };
        for (now, relation) in tracked_by(route.locate().await?).iter().zip(&self.0.relations) {
            let before = tracked.iter().find(|before| before.position == now.position);
            let Some((before, position)) = before.zip(watermark.tables.get(&now.position)) else { continue };
            let (old, new) = (&before.source.location, &now.source.location);
            // The job may rewrite its filter, but the same text must not come to mean other rows.
            let means_other_rows =
                position.selection == relation.selection && before.source.filter != now.source.filter;
            let change = match old.likeness(new) {
                Likeness::Different => Some(format!("{old}, but this job reads {new}")),
                _ if means_other_rows => Some(format!("{old} under another search path, role or session variable")),
                _ => None,
            };
            if let Some(change) = change.filter(|_| !self.0.options.has_moved) {
                return Err(Error::user(format!(
                    "the watermark {name} follows {change}, so rows would be passed over. Give this job an \
                     incremental.name of its own. If these are the same rows in a new place, run it once with \
                     incremental.moved set to true"
                )));
            }
            let has_copied = position.highest.is_some() || !position.seen.0.is_empty();
            let is_lost = |target: &&Location| lost.iter().any(|lost| lost.likeness(target) != Likeness::Different);
            if let Some(target) = before.target.as_ref().filter(is_lost).filter(|_| has_copied) {
                return Err(Error::user(format!(
                    "earlier runs copied rows into {target}, which is gone, and a new table would get only the newer \
                     rows. To copy them all again, run: drover watermark reset {name}. To go on without them, create \
                     the table yourself"
                )));
            }
        }
        Ok(())
    }
}
