//! Which of the target's tables a follower has to itself, so that other jobs can keep the rest of that database fresh.

use drover_common::Result;
use drover_common::footprint::Footprint;
use drover_connector_api::database::Probe;
use drover_connector_api::database::tables::ListedTable;
use drover_connector_api::migration::SourceTable;
use drover_connector_api::schema::TableSchema;
use drover_connector_api::sql::TargetTable;

use super::{Follower, Goal};
use crate::entries::full_name;

impl Follower {
    /// A migration claims its whole target. One with patterns now claims just the tables that they take.
    pub(crate) async fn narrow(&self, footprint: &mut Footprint) -> Result<()> {
        let (source, patterns) = (&self.ends.source, &self.ends.patterns);
        let Some(catalog) = source.connector.table_catalog.filter(|_| patterns.is_partial()) else { return Ok(()) };
        let listing = catalog.list(&mut Probe::new(&mut source.session(&[])?, 0)).await?;
        if let Some(division) = self.division.as_ref().filter(|_| self.goal != Goal::Release) {
            division.check(&self.ends, &listing)?;
        }
        let in_target = |listed: ListedTable| {
            let place = full_name(&listed);
            if !patterns.take(&[place.clone(), listed.name.clone()]) {
                return None;
            }
            let parts = listed.schema.iter().chain([&listed.name]);
            let sql = parts.map(|part| source.database.quote(part)).collect::<Vec<_>>().join(".");
            let schema = TableSchema { name: listed.name, ..TableSchema::default() };
            let table = SourceTable { sql, schema, ..SourceTable::default() };
            Some(TargetTable { connection: 0, name: self.ends.target_table(&table), place })
        };
        let mut keys = self.target.writer_keys()?;
        (keys.tables, keys.create_table) = (listing.tables.into_iter().filter_map(in_target).collect(), true);
        if keys.tables.is_empty() {
            return Ok(());
        }
        let writes = self.target.schema_target()?.sink(keys, &self.target.context)?.locate().await?;
        for claimed in [&mut footprint.written, &mut footprint.reserved, &mut footprint.erased] {
            if !claimed.is_empty() {
                *claimed = writes.written().cloned().collect();
            }
        }
        Ok(())
    }
}
